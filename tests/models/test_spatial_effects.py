"""BYM2 effects and slopes, effects by area, and their maps."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import data_loaders
import zoo
from comparing import assert_recovers
from synthetic import NORMAL_DRAWS

DISTRICTS = data_loaders.synthetic_districts(3, 4, years=4)
ADJACENCY = data_loaders.find_adjacency(DISTRICTS.outlines)


def declare_heat(data=DISTRICTS.summers, **arguments):
    defaults = {
        "outcome": "deaths",
        "exposure": "temp",
        "area": "area",
        "lags": 0,
        "confounders": "1",
        "exposure_shape": zoo.Threshold(24),
        "random_slopes": "bym2",
        "adjacency": ADJACENCY,
        "autocorrelation": False,
    }
    return zoo.DistributedLag(data, **defaults | arguments)


@cache
def fit_heat():
    return declare_heat().fit(**NORMAL_DRAWS)


def drop_area(area):
    return ADJACENCY[(area != ADJACENCY).all(axis=1)]


def test_effects_by_area_recover_each_slope():
    effects = zoo.relative_risk(fit_heat(), per=1, by="area")
    assert effects.table.area.tolist() == DISTRICTS.heat_slopes.index.tolist()
    assert_recovers(effects, np.exp(DISTRICTS.heat_slopes.to_numpy()))
    overall = zoo.relative_risk(fit_heat(), per=1).draws.sel(lag="cumulative")
    expected = (effects.draws > overall).mean(["chain", "draw"])
    np.testing.assert_allclose(effects.table.p_above_overall, expected.values.ravel())
    assert "p_above_overall" not in effects.wide().index.names


def test_curves_by_area_agree_with_the_slopes():
    curves = zoo.exposure_response(fit_heat(), values=[20, 27], reference_value=22, by="area")
    slopes = zoo.relative_risk(fit_heat(), per=3, by="area")
    np.testing.assert_allclose(curves.draws.sel(exposure=27), slopes.draws)
    np.testing.assert_allclose(curves.draws.sel(exposure=20), 1)


@pytest.mark.parametrize("direction", ["backward", "forward"])
def test_burden_by_area_equals_a_direct_sum(direction):
    burden = zoo.attributable(fit_heat(), 24, direction=direction, by="area").draws.sel(range="all")
    ratios = zoo.relative_risk(fit_heat(), per=1, by="area").draws
    for area, rows in DISTRICTS.summers.groupby("area"):
        heat = (rows.temp - 24).clip(lower=0).to_numpy()
        expected = (1 - ratios.sel(area=area).values ** -heat) @ rows.deaths.to_numpy()
        np.testing.assert_allclose(burden.sel(area=area, effect="number"), expected)
        np.testing.assert_allclose(
            burden.sel(area=area, effect="fraction"), expected / rows.deaths.sum()
        )


def test_scenario_by_area_sums_to_the_total():
    warmer = DISTRICTS.summers.assign(temp=DISTRICTS.summers.temp + 1)
    total, by_area = (
        zoo.attributable(fit_heat(), 24, exposure=warmer, extrapolate=True, by=by).draws
        for by in (None, "area")
    )
    np.testing.assert_allclose(by_area.sel(effect="number").sum("area"), total.sel(effect="number"))


def test_modifier_of_areas_is_evaluated_per_area():
    data = DISTRICTS.summers.assign(coast=np.where(DISTRICTS.summers.area < "D0005", "yes", "no"))
    fit = declare_heat(data, modifier="coast", random_slopes=False).fit(**NORMAL_DRAWS)
    by_area = zoo.relative_risk(fit, per=1, by="area").draws
    for area, level in {"D0001": "yes", "D0012": "no"}.items():
        expected = zoo.relative_risk(fit, per=1, modifier_value=level).draws.sel(lag=["cumulative"])
        np.testing.assert_allclose(by_area.sel(area=area), expected)


def test_declaration_ignores_the_order_and_the_direction_of_pairs():
    pairs = pd.DataFrame(
        np.vstack([ADJACENCY.to_numpy()[::-1, ::-1], ADJACENCY]), columns=["a", "b"]
    )
    fit = declare_heat(DISTRICTS.summers.sample(frac=1, random_state=0), adjacency=pairs).fit(
        **NORMAL_DRAWS
    )
    np.testing.assert_allclose(
        fit.posterior.lag_area_high_effect, fit_heat().posterior.lag_area_high_effect
    )


def test_island_and_area_without_rows_get_effects():
    island = zoo.relative_risk(
        declare_heat(adjacency=drop_area("D0006")).fit(**NORMAL_DRAWS), per=1, by="area"
    )
    assert_recovers(island, np.exp(DISTRICTS.heat_slopes.to_numpy()))
    fit = declare_heat(DISTRICTS.summers.query("area != 'D0001'")).fit(**NORMAL_DRAWS)
    assert_recovers(
        zoo.relative_risk(fit, per=1, by="area"), np.exp(DISTRICTS.heat_slopes[1:].to_numpy())
    )
    sds = fit.posterior.lag_area_high_effect.std(["chain", "draw"]).values
    assert sds[0] > sds[1:12].max()


@pytest.mark.parametrize(
    ("adjacency", "message"),
    [
        (None, "requires the model's argument adjacency="),
        (
            ADJACENCY.replace("D0003", "d3"),
            "only the data have the areas 'D0003', and only adjacency has 'd3'",
        ),
        (ADJACENCY.assign(length=1), "two columns"),
        (pd.DataFrame({"a": ["D0001"], "b": [None]}), "at least one pair"),
        (pd.DataFrame({"a": range(5001), "b": range(1, 5002)}), "at most 5,000 areas"),
        (pd.DataFrame(np.transpose(np.triu_indices(500, 1))), "at most 100,000 pairs"),
    ],
)
def test_invalid_adjacency_raises(adjacency, message):
    with pytest.raises(ValueError, match=message):
        declare_heat(adjacency=adjacency)


def test_by_area_raises_if_the_areas_share_one_effect():
    fit = declare_heat(random_slopes=False).fit(**NORMAL_DRAWS)
    with pytest.raises(ValueError, match="random_slopes='iid' or 'bym2'"):
        zoo.relative_risk(fit, per=1, by="area")


def test_infection_model_recovers_the_lagged_effects_under_the_defaults():
    model = zoo.DistributedLag(
        DISTRICTS.infections,
        outcome="cases",
        exposure="temp",
        area="area",
        expected="population",
        lags=[1, 2],
        lag_unit="month",
        family="negbinomial2",
        adjacency=ADJACENCY,
        confounders="rw2(month, cyclic=True) + bym2(area, by=year)",
    )
    fit = model.fit(**NORMAL_DRAWS)
    assert zoo.sampling_report(fit).sampler.tolist() == ["laplace"]
    assert_recovers(zoo.relative_risk(fit, per=1), np.exp([0.1, 0.05, 0.15]))
    structured = fit.posterior.bym2_area_year_effect.values[..., 48:].reshape(-1, 4, 12)
    np.testing.assert_allclose(structured.sum(axis=2), 0, atol=1e-6)


def test_map_colours_each_outline_by_its_estimate():
    effects = zoo.relative_risk(fit_heat(), per=1, by="area")
    outlines = {"elsewhere": DISTRICTS.outlines["D0001"]} | dict(
        reversed(DISTRICTS.outlines.items())
    )
    for axis, column in zip(
        zoo.plot_map(effects, outlines), ("median", "p_above_overall"), strict=True
    ):
        values = axis.collections[0].get_array()
        assert values.mask[0]
        np.testing.assert_allclose(values[1:], effects.table[column][::-1])
    burden = zoo.attributable(fit_heat(), 24, by="area")
    values = zoo.plot_map(burden, DISTRICTS.outlines, effect="number").collections[0].get_array()
    np.testing.assert_allclose(
        values, burden.table.query("range == 'all' and effect == 'number'")["mean"]
    )
    with pytest.raises(ValueError, match="outlines lacks the areas 'D0002'"):
        zoo.plot_map(effects, {"D0001": DISTRICTS.outlines["D0001"]})
    plt.close("all")
