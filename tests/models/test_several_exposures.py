"""Several exposures, and exposures that are averages, against R's numbers from r/exposures.R."""

from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import data_loaders
import examples
import zoo
from synthetic import NORMAL_DRAWS
from zoo.checks.placebo_exposures import PlaceboFactory

FROM_R = pd.read_csv(Path(__file__).parents[1] / "r/exposures.csv", index_col="name")
CHICAGO = data_loaders.chicago()[:1461]
SERIES = {
    "outcome": "death",
    "confounders": "ns(time, df=28) + ns(temp, df=3) + C(weekday)",
    "autocorrelation": False,
}
OPTIONS = NORMAL_DRAWS | {"draws": 2000}
MEAN = "lag_mean(pm10, 0, 1)"


@pytest.fixture(scope="module")
def fit():
    return zoo.DistributedLag(CHICAGO, exposure=["pm10", "o3"], lags=1, **SERIES).fit(**OPTIONS)


def assert_matches_r(effects, name, tolerance):
    row, expected = effects.table.iloc[-1], FROM_R.loc[name]
    assert abs(np.log(row["median"]) - expected.estimate) < tolerance * expected.se
    assert np.log(row.upper / row.lower) / 3.92 == pytest.approx(expected.se, rel=tolerance)


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("pm10", {"per": 10, "exposure": "pm10"}),
        ("o3", {"per": {"o3": 10}}),
        ("joint", {"per": {"pm10": 10, "o3": 5}}),
    ],
)
def test_two_pollutants_match_r(fit, name, arguments):
    assert_matches_r(zoo.relative_risk(fit, **arguments), name, 0.1)
    assert_matches_r(zoo.classical_risk(zoo.model_from(fit), **arguments), name, 1e-4)


def test_default_table_has_each_exposure(fit):
    both = zoo.relative_risk(fit, per=10)
    for name in ("pm10", "o3"):
        alone = zoo.relative_risk(fit, per=10, exposure=name).draws
        np.testing.assert_allclose(both.draws.sel(exposure=name), alone)
    assert len(both.wide()) == 6
    assert len(both.plot()) == 2
    assert len(zoo.diagnose(fit).table) > 5
    plt.close("all")


def test_joint_burden_matches_direct_sum(fit):
    rows = CHICAGO.assign(pm1=CHICAGO.pm10.shift(), o1=CHICAGO.o3.shift()).dropna(
        subset=["pm10", "pm1", "o3", "o1"]
    )
    slopes = [fit.posterior[name].values.reshape(-1, 2) for name in ("lag_effect", "lag2_effect")]
    by_exposure = slopes[0] @ (rows[["pm10", "pm1"]] - 20).T, slopes[1] @ (rows[["o3", "o1"]] - 9).T
    cases = {"o3": by_exposure[1], "both": sum(by_exposure)}
    references = {"o3": {"o3": 9}, "both": {"pm10": 20, "o3": 9}}
    for name, log_ratios in cases.items():
        expected = -np.expm1(-log_ratios.to_numpy()) @ rows.death.to_numpy() / rows.death.sum()
        actual = zoo.attributable(fit, references[name]).draws.sel(effect="fraction", range="all")
        np.testing.assert_allclose(actual.values.ravel(), expected, atol=1e-10)


@pytest.mark.parametrize(
    "helper", [zoo.exposure_response, zoo.least_risk, lambda fit: zoo.attributable(fit, 20)]
)
def test_helper_for_one_exposure_asks_which(fit, helper):
    with pytest.raises(ValueError, match="exposures"):
        helper(fit)


def test_average_matches_r_and_has_one_coefficient():
    effects = zoo.relative_risk(
        zoo.DistributedLag(CHICAGO, exposure=MEAN, **SERIES).fit(**OPTIONS), per=10
    )
    assert effects.table.lag.tolist() == ["0", "cumulative"]
    assert_matches_r(effects, "mean", 0.1)


def test_case_crossover_with_an_average_matches_r():
    arguments = SERIES | {"confounders": "ns(temp, df=3)", "family": "poisson"}
    model = zoo.CaseCrossover(CHICAGO, exposure=[MEAN, "o3"], lags=0, **arguments)
    effects = zoo.relative_risk(model.fit(**OPTIONS), per={MEAN: 10, "o3": 10})
    assert_matches_r(effects, "crossover", 0.1)


def test_shapes_by_exposure_survive_saving_and_ignore_order(tmp_path):
    arguments = {
        "lags": {"heat": 4, "ozone": 1},
        "lag_shape": {"heat": zoo.Spline(df=3)},
        "exposure_shape": {"heat": zoo.Spline(df=2)},
        "modifier": "damp",
    }
    tables = []
    for names in (["heat", "ozone"], ["ozone", "heat"]):
        zoo.save(examples.lagged(exposure=names, **arguments).fit(**OPTIONS), tmp_path / "fit.nc")
        fit = zoo.load(tmp_path / "fit.nc")
        curve = zoo.exposure_response(fit, [0.1, 0.9], exposure="heat", modifier_value=1)
        tables.append(pd.concat([curve.table, zoo.relative_risk(fit, exposure="ozone").table]))
    assert ((tables[0]["mean"] - tables[1]["mean"]).abs() < 0.1 * tables[0].sd).all()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"exposure": []}, "one or more different"),
        ({"exposure": ["ozone", "ozone"]}, "one or more different"),
        ({"exposure": ["ozone", "lag_mean(ozone, 0, 1)"]}, "both read 'ozone'"),
        ({"exposure": "lag_mean(visits, 0, 1)"}, "the outcome"),
        ({"exposure": "lag_mean(damp, 0, 1)"}, "already the exposure"),
        ({"exposure": ["ozone", "heat"], "lags": {"ozon": 1}}, "Each key of lags"),
    ],
)
def test_invalid_exposures_raise(arguments, message):
    with pytest.raises(ValueError, match=message):
        examples.lagged(**arguments)


def test_average_over_overlapping_lags_is_accepted():
    assert "lag_effect" in examples.lagged(exposure="lag_mean(ozone, 0, 1)", lags=2).priors


def test_default_lags_follow_a_replaced_exposure():
    names = {"outcome": "visits", "confounders": "1", "autocorrelation": False}
    average = "lag_mean(ozone, 0, 1)"
    model = zoo.DistributedLag(examples.DAILY, exposure=[average, "heat"], **names).with_priors()
    assert model.lags == {average: 0, "heat": 3}
    assert model.replace(exposure="ozone").lags == 3
    assert model.replace(exposure="ozone").replace(exposure=average).lags == 0
    assert model.replace(lags=0).replace(exposure="ozone").lags == 0


def test_preset_and_labels_reach_every_exposure():
    model = examples.lagged(
        exposure=["heat", "lag_mean(ozone, 0, 1)"], preset="paper", labels={"ozone": "O₃"}
    )
    assert model.priors["lag2_effect"] == model.priors["lag_effect"]
    assert "lag_mean(O₃, 0, 1)" in zoo.relative_risk(model.fit(**NORMAL_DRAWS)).caption


def test_scenario_that_would_change_another_exposure_raises(fit):
    with pytest.raises(ValueError, match="also gives new values of 'o3'"):
        zoo.attributable(fit, {"pm10": 20}, exposure=CHICAGO)
    overlapping = examples.lagged(exposure=["ozone", "lag_mean(ozone, 1, 2)"], lags=0)
    series = examples.DAILY.set_index("date").ozone
    with pytest.raises(ValueError, match="also gives new values of 'ozone'"):
        zoo.attributable(overlapping.fit(**NORMAL_DRAWS), {"ozone": 40}, exposure=series)


def test_projection_of_weekly_counts_among_daily_rows_raises():
    data = examples.DAILY.assign(visits=examples.DAILY.visits.where(examples.DAILY.index % 7 == 6))
    fit = examples.lagged(data, exposure="lag_mean(ozone, 0, 6)", lags=0).fit(**NORMAL_DRAWS)
    future = pd.Series(data.ozone.to_numpy()[::-1], pd.date_range("2050-01-01", periods=len(data)))
    with pytest.raises(ValueError, match="only every 7 days"):
        zoo.attributable(fit, 40, exposure=future, extrapolate=True)


def test_placebo_keeps_fixed_knots_of_one_exposure_within_its_range():
    data = CHICAGO[:730]
    shapes = {"lags": 0, "exposure_shape": {"temp": zoo.Spline(knots=[-8, 10, 26])}}
    model = zoo.DistributedLag(
        data, outcome="death", exposure=["temp", "o3"], confounders="1", **shapes
    )
    shifted = PlaceboFactory(model).build_shifted_model(200).data
    assert shifted.temp.min() < -8 < 26 < shifted.temp.max()
