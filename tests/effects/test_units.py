"""`pool` and `contrast` raise for results whose exposures or units differ."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import data_loaders
import zoo
from synthetic import MEDIATION, NORMAL_DRAWS, simulate_heat_and_ozone
from zoo.effects.units import Variable, check_variables


@cache
def fit_city(seed, unit=None, scale=1.0, offset=0.0, exposure="heat", label=None):
    table = simulate_heat_and_ozone(seed, days=200).assign(tmean=lambda table: table.heat)
    table[exposure] = scale * table[exposure] + offset
    return zoo.DistributedLag(
        table,
        outcome="visits",
        exposure=exposure,
        confounders="damp",
        lags=0,
        autocorrelation=False,
        units={exposure: unit} if unit else None,
        labels={exposure: label} if label else None,
    ).fit(**NORMAL_DRAWS)


def compute_risks(fits):
    return {name: zoo.relative_risk(fit, per=5) for name, fit in fits.items()}


@pytest.mark.parametrize(
    ("fit_arguments", "message"),
    [
        ({"unit": "°F", "scale": 1.8, "offset": 32}, "declares '°C' and 'B' declares '°F'"),
        ({"unit": "K"}, "declares 'K'"),
        ({"exposure": "ozone"}, "has the exposure 'heat' and 'B' has 'ozone'"),
    ],
)
def test_different_declared_units_or_exposures_raise(fit_arguments, message):
    fits = {"A": fit_city(0, "°C"), "B": fit_city(1, **fit_arguments)}
    risks = compute_risks(fits)
    for results in (fits, risks):
        with pytest.raises(ValueError, match=message):
            zoo.pool(results)
    with pytest.raises(ValueError, match="check_exposures=False"):
        zoo.contrast(*risks.values())
    assert len(zoo.contrast(*risks.values(), check_exposures=False).table) == 2


def test_an_undeclared_unit_does_not_hide_a_conflict():
    with pytest.raises(ValueError, match="units of 'heat' differ"):
        zoo.pool({"A": fit_city(0), "B": fit_city(1, "°C"), "C": fit_city(1, "K")})


@pytest.mark.parametrize(("scale", "offset"), [(1.8, 32), (1, 273.15), (10, 0), (0.001, 0)])
@pytest.mark.parametrize("unit", [None, "°C"])
def test_different_exposure_scales_raise(scale, offset, unit):
    fits = {"A": fit_city(0, unit), "B": fit_city(1, unit), "C": fit_city(2, unit, scale, offset)}
    with pytest.raises(ValueError, match=r"scales of 'heat' differ.*'C'"):
        zoo.pool(fits)
    with pytest.raises(ValueError, match="scales of 'heat' differ"):
        zoo.pool({name: zoo.exposure_response(fit, 0.9) for name, fit in fits.items()})


def test_other_spellings_of_one_exposure_are_accepted():
    first = zoo.relative_risk(fit_city(0, "°C"), per=5)
    for fit in (fit_city(1, "deg C"), fit_city(1), fit_city(1, exposure="tmean", label="Heat")):
        assert len(zoo.contrast(first, zoo.relative_risk(fit, per=5)).table) == 2
    for units in (["µg/m³", "ug/m^3", "μg m-3", "µg m⁻³"], ["°C", "ºC", "degrees Celsius"]):
        variables = {unit: [Variable("x", "x", unit, 0, 1, 2, 1)] for unit in units}
        assert check_variables(variables, compare_scales=True) is None


def test_a_mediators_units_matter_only_for_effects_in_those_units():
    table, arguments = (
        simulate_heat_and_ozone(),
        {"mediator_model": "linear", "autocorrelation": False},
    )
    fits = [
        zoo.Mediation(table, **MEDIATION, **arguments, units={"ozone": unit}).fit(**NORMAL_DRAWS)
        for unit in ("ppb", "µg/m³")
    ]
    assert len(zoo.contrast(*(zoo.mediation_effects(fit, 0.9) for fit in fits)).table) == 5
    with pytest.raises(ValueError, match="units of 'ozone' differ"):
        zoo.contrast(*(zoo.mediator_response(fit, per=10) for fit in fits))


def test_pooled_results_keep_their_units():
    pooled = [zoo.pool({seed: fit_city(seed, unit) for seed in (0, 1)}) for unit in ("°C", "K")]
    with pytest.raises(ValueError, match="units of 'heat' differ"):
        zoo.contrast(*(zoo.relative_risk(item, per=5) for item in pooled))


def summarize_areas(table, area, column):
    return {
        name: [Variable.from_values(column, column, "units", values.dropna().to_numpy())]
        for name, values in table.groupby(area)[column]
    }


def test_real_climates_pass_in_one_unit_and_fail_in_two(shared_data):
    chicago = data_loaders.chicago().assign(year=lambda table: table.date.dt.year)
    studies = [
        *((chicago, "year", column) for column in ("temp", "o3", "pm10")),
        (pd.read_csv(shared_data / "england/regions.csv.gz"), "region", "tmean"),
        (pd.read_csv(shared_data / "italy/summers.csv.gz"), "area", "tmean"),
        (pd.read_csv(shared_data / "dengue/cases.csv"), "area", "tmin"),
    ]
    for table, area, column in studies:
        variables = summarize_areas(table, area, column)
        check_variables(variables, compare_scales=True)
        by_level = sorted(variables, key=lambda name: variables[name][0].upper_quartile)
        extremes = {name: variables[name] for name in (by_level[0], by_level[-1])}
        check_variables(extremes, compare_scales=True)
        if column.startswith("t"):
            is_converted = table[area] == by_level[0]
            mixed = table.assign(**{column: np.where(is_converted, 1.8, 1) * table[column]})
            mixed[column] += 32 * is_converted
            with pytest.raises(ValueError, match="scales"):
                check_variables(summarize_areas(mixed, area, column), compare_scales=True)
