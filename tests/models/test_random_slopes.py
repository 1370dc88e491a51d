import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import zoo
from synthetic import NORMAL_DRAWS, persistent
from zoo import terms
from zoo.effects.counterfactuals.redeclaration import declare_counterfactual
from zoo.fits import record
from zoo.fits.fitting import derive_stream_seed

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved"
ARGUMENTS = {"outcome": "cases", "exposure": "pm", "area": "area", "confounders": "1", "lags": 2}
INDEPENDENT = {"autocorrelation": False, "date_effect": False, "random_slopes": "iid"}


def simulate_areas(area_count=12, day_count=120):
    """The areas' slopes differ at lag 0 only, by several standard errors."""
    rng, tables = np.random.default_rng(0), []
    for index in range(area_count):
        pm, heat = (20 + 6 * persistent(rng, day_count, 0.7) for _ in range(2))
        log_risk = rng.normal(0.01, 0.006) * (pm - 20) + rng.normal(0, 0.004) * (heat - 20)
        columns = {
            "date": pd.date_range("2012-01-01", periods=day_count),
            "area": f"area {index}",
            "deprivation": index / (area_count - 1),
            "pm": pm,
            "heat": heat,
            "cases": rng.poisson(500 * np.exp(log_risk)),
        }
        tables.append(pd.DataFrame(columns))
    return pd.concat(tables, ignore_index=True)


DATA = simulate_areas()


def declare_model(data=DATA, model_class=zoo.DistributedLag, **arguments):
    return model_class(data, **ARGUMENTS | arguments)


@pytest.fixture(scope="module")
def fit():
    return declare_model(**INDEPENDENT).fit(**NORMAL_DRAWS)


def evaluate_predictor(model, fit, **columns):
    """Return the first draw's linear predictor from the PyMC graph, with `columns` replaced."""
    table = model.design.table
    replaced = {name: change(table.get_floats(name)) for name, change in columns.items()}
    declaration = declare_counterfactual(model, replaced)
    response, draw = declaration.responses["outcome"], fit.posterior.isel(chain=0, draw=0)
    total = sum(term.tensor for term in response.terms if term not in response.daily_terms)
    point = {variable: draw[variable.name].values for variable in declaration.pymc.free_RVs}
    return total.eval(point, mode="FAST_COMPILE", on_unused_input="ignore")


@pytest.mark.parametrize(
    ("arguments", "has_slopes"),
    [
        ({"modifier": "deprivation"}, True),
        ({"modifier": "deprivation", "model_class": zoo.CaseCrossover}, True),
        ({"modifier": "deprivation", "random_slopes": False}, False),
        ({"modifier": "deprivation", "autocorrelation": False}, False),
        ({"modifier": "deprivation", "autocorrelation": True, "preset": "paper"}, False),
        ({"modifier": "heat"}, False),
        ({}, False),
        ({"random_slopes": "iid", "preset": "paper"}, True),
    ],
)
def test_default_is_on_only_for_a_modifier_that_is_constant_within_areas(arguments, has_slopes):
    assert ("lag_area_sd" in declare_model(**arguments).priors) == has_slopes


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"random_slopes": True}, "random_slopes must be one of"),
        ({"data": DATA[DATA.area == "area 0"]}, "at least 2 areas; the rows used have 1"),
        ({"data": DATA[DATA.area == "area 0"], "area": None}, "at least 2 areas"),
        ({"exposure": "deprivation", "lags": 0, "as_given": "deprivation"}, "to vary within areas"),
    ],
)
def test_invalid_declarations_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        declare_model(**INDEPENDENT | arguments)


def test_cumulative_contrast_matches_a_regression_of_per_area_slopes():
    """In a balanced design, a flat prior on the sd gives Student's t with areas - 3 degrees."""
    slopes = []
    for _, rows in DATA.groupby("deprivation"):
        x = np.column_stack([np.ones(len(rows)), *(rows.pm.shift(lag) for lag in range(3))])
        slopes.append(np.linalg.lstsq(x[2:], np.log(rows.cases[2:]))[0][1:].sum())
    regression = stats.linregress(DATA.deprivation.unique(), slopes)
    degrees = len(slopes) - 3
    half_width = stats.t.ppf(0.975, degrees) * regression.stderr * np.sqrt(1 + 1 / degrees)

    model = declare_model(**INDEPENDENT, modifier="deprivation")
    fit = model.fit(**NORMAL_DRAWS | {"draws": 4000})
    high, low = (zoo.relative_risk(fit, per=1, modifier_value=value) for value in (1, 0))
    actual = np.log(zoo.contrast(high, low).table[["median", "lower", "upper"]].iloc[-1])
    assert abs(actual["median"] - regression.slope) < 0.15 * regression.stderr
    assert (actual.upper - actual.lower) / 2 == pytest.approx(half_width, rel=0.1)
    assert "average area" in high.caption


@pytest.mark.parametrize(
    "arguments",
    [
        {"lag_shape": "random_walk"},
        {"exposure_shape": "spline", "lags": 5, "lag_shape": zoo.Spline(df=3)},
        {"model_class": zoo.CaseCrossover, "exposure": ["heat", "pm"]},
    ],
)
def test_columns_do_not_depend_on_units_or_origin(arguments):
    tables = DATA, DATA.assign(pm=273 + DATA.pm / 100)
    first, second = (declare_model(data, **INDEPENDENT | arguments) for data in tables)
    names = [name for name in first.priors if "_area_" in name]
    assert len(names) == 2 * len(first.design.lags)
    assert all(first.priors[name] == second.priors[name] for name in names)
    for term, other in zip(
        *(x.declaration.responses["outcome"].terms for x in (first, second)), strict=True
    ):
        if "_area_" in term.name:
            assert abs(term.design_matrix - other.design_matrix).max() < 1e-6


def test_deviation_is_the_change_in_the_cumulative_slope_per_sd(fit):
    model, draw = zoo.model_from(fit), fit.posterior.isel(chain=0, draw=0)
    actual = evaluate_predictor(model, fit, pm=lambda x: x + 1) - evaluate_predictor(model, fit)
    deviations = draw.lag_area_effect.to_series()[model.design.area] / model.design["pm"].std()
    np.testing.assert_allclose(actual, draw.lag_effect.values.sum() + deviations, atol=1e-9)
    cumulative = zoo.relative_risk(fit, per=1).draws.values[0, 0, -1]
    assert np.log(cumulative) == pytest.approx(draw.lag_effect.values.sum())


class WithHinge(zoo.DistributedLag):
    def log_mean(self, d):
        return super().log_mean(d) + terms.linear("hinge", d["pm"] > 25)


@pytest.mark.parametrize(
    "arguments",
    [
        {"exposure": ["pm", "heat"], "exposure_shape": {"pm": "spline"}, "modifier": "deprivation"},
        {"model_class": zoo.CaseCrossover, "lag_shape": zoo.Spline(df=2)},
        {"model_class": WithHinge},
    ],
)
def test_backward_burden_matches_the_graph_at_the_reference(arguments):
    model = declare_model(**INDEPENDENT | arguments)
    fit, references = model.fit(**NORMAL_DRAWS), dict.fromkeys(model.design.lags, 15)
    counterfactual = evaluate_predictor(model, fit, **dict.fromkeys(references, lambda _: 15))
    fractions = 1 - np.exp(counterfactual - evaluate_predictor(model, fit))
    burden = zoo.attributable(fit, references)
    expected = np.average(fractions, weights=model.design["cases"])
    assert burden.draws.values[0, 0, 0, 1] == pytest.approx(expected)
    assert "Each area has its own slopes." in burden.caption


def test_forward_burden_uses_each_areas_cumulative_slope(fit):
    design, draw = zoo.model_from(fit).design, fit.posterior.isel(chain=0, draw=0)
    deviations = draw.lag_area_effect.to_series()[design.area].to_numpy() / design["pm"].std()
    slopes = draw.lag_effect.values.sum() + deviations
    fractions = 1 - np.exp(-slopes[:, None] * (design.history("pm").values - 15))
    expected = np.average(fractions.mean(axis=1), weights=design["cases"])
    actual = zoo.attributable(fit, 15, direction="forward").draws.values[0, 0, 0, 1]
    assert actual == pytest.approx(expected)


@pytest.mark.parametrize("direction", ["backward", "forward"])
def test_scenario_in_one_area_uses_that_areas_slopes(fit, direction):
    model, draw = zoo.model_from(fit), fit.posterior.isel(chain=0, draw=0)
    scenario = DATA[["date", "area"]].assign(pm=DATA.pm + 2 * (DATA.area == "area 3"))
    burden = zoo.attributable(fit, 15, direction=direction, exposure=scenario, extrapolate=True)
    number, fraction = burden.draws.values[0, 0, 0]
    deviation = draw.lag_area_effect.to_series()["area 3"] / model.design["pm"].std()
    ratio = np.exp(2 * (draw.lag_effect.values.sum() + deviation))
    expected = np.average(
        np.where(model.design.area == "area 3", ratio, 1), 0, model.design["cases"]
    )
    assert number / fraction / DATA.cases.sum() == pytest.approx(expected)


def test_unsupported_helpers_raise(fit):
    with pytest.raises(ValueError, match="random_slopes=False"):
        zoo.classical_risk(declare_model(modifier="deprivation"))
    with pytest.raises(ValueError, match="each area has its own curve"):
        zoo.pool(dict.fromkeys("ABC", fit))


def test_few_areas_give_a_caution(fit):
    model = declare_model(simulate_areas(area_count=3), **INDEPENDENT, lags=0)
    assert "with only 3 areas" in zoo.relative_risk(model.fit(**NORMAL_DRAWS)).cautions[-1]
    assert not zoo.relative_risk(fit).cautions


def test_saved_fit_gives_the_same_burden(fit, tmp_path):
    expected = zoo.attributable(fit, 15).table
    zoo.save(fit, tmp_path / "fit.nc")
    record._recent.clear()
    pd.testing.assert_frame_equal(
        zoo.attributable(zoo.load(tmp_path / "fit.nc"), 15).table, expected
    )


@pytest.mark.parametrize("name", ["area-modifier", "case-crossover"])
def test_format_4_model_has_no_random_slopes_after_replace(name):
    model = zoo.model_from(zoo.load(SAVED_DIRECTORY / f"format-4-{name}.nc"))
    assert "lag_area_sd" not in model.replace(lags=0).priors
    assert "lag_area_sd" in model.replace(random_slopes=None).priors


def test_format_4_model_has_its_stored_seed():
    fit = zoo.load(SAVED_DIRECTORY / "format-4-binomial.nc")
    expected = json.loads(fit.declaration.sampling)["stream_seed"]
    assert derive_stream_seed(zoo.model_from(fit), 1) == expected


def test_check_model_passes_with_random_slopes(fit):
    table = zoo.check_model(fit)
    assert (table.error <= table.tolerance).all()


def test_optimism_of_the_least_risk_ignores_the_uncertainty_between_areas():
    # Deviations that cancel over the cases leave the burden's error, and so its optimism, alone.
    model = declare_model(**INDEPENDENT, lags=0, exposure_shape=zoo.Spline(df=3))
    optimisms = []
    for variant in (model, model.replace(random_slopes=False, family="poisson")):
        fit = variant.fit(**NORMAL_DRAWS)
        fractions = [
            zoo.attributable(fit, "least_risk", correct_optimism=flag).table["mean"].iloc[-1]
            for flag in (False, True)
        ]
        optimisms.append(np.subtract(*fractions))
    assert optimisms[0] == pytest.approx(optimisms[1], abs=0.003)
