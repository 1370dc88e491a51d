"""Pooling of odds ratios, several exposures, users' terms, and weekly rows."""

from functools import cache

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import zoo
from examples import LAGS, lagged
from synthetic import NORMAL_DRAWS, simulate_heat_and_ozone

COMMON_EFFECT = {"priors": {"tau": 0}, "independent": True}


class WithHighOzone(zoo.DistributedLag):
    def log_mean(self, d):
        return super().log_mean(d) + zoo.terms.linear("high_ozone", d["ozone"] > 45, "high ozone")


@cache
def fit_city(seed, kind):
    data = simulate_heat_and_ozone(seed, days=300).assign(tests=200)
    weekly = data.assign(date=pd.date_range("2001-01-01", periods=len(data), freq="7D"))
    if kind == "user term":
        return WithHighOzone(data, **LAGS, autocorrelation=False).fit(**NORMAL_DRAWS)
    arguments = {
        "daily": {"lags": 0},
        "binomial": {"lags": 0, "family": "binomial", "trials": "tests"},
        "two exposures": {"exposure": ["heat", "ozone"]},
        "weekly rows": {"data": weekly, "lags": 0},
        "weekly lags": {"data": weekly, "lags": [0, 1], "lag_unit": "week"},
    }
    return lagged(**{"data": data} | arguments[kind]).fit(**NORMAL_DRAWS)


def fit_cities(kind):
    return {"A": fit_city(0, kind), "B": fit_city(1, kind)}


def compute_risks(fits, **arguments):
    return {city: zoo.relative_risk(fit, **arguments) for city, fit in fits.items()}


def assert_is_precision_weighted_mean(pooled_draws, effects_by_city):
    """Compare cumulative log ratios with the closed form of a common-effect meta-analysis."""
    logs = [np.log(x.draws.sel(lag="cumulative")) for x in effects_by_city.values()]
    weights = [1 / x.var(("chain", "draw")) for x in logs]
    means = [x.mean(("chain", "draw")) for x in logs]
    expected = sum(w * mean for w, mean in zip(weights, means, strict=True)) / sum(weights)
    actual = np.log(pooled_draws.sel(lag="cumulative")).mean(("chain", "draw"))
    monte_carlo_error = (4000 * sum(weights)) ** -0.5
    assert (np.abs(actual - expected) < 4 * monte_carlo_error).all()


def round_trip(pooled, path):
    zoo.save(pooled, path)
    loaded = zoo.load(path)
    assert repr(loaded) == repr(pooled)
    return loaded


def test_odds_ratios_keep_their_name_through_pooling_and_saving(tmp_path):
    fits = fit_cities("binomial")
    odds_ratios = compute_risks(fits, per=10)
    pooled = zoo.pool(fits, **COMMON_EFFECT)
    curves = round_trip(pooled, tmp_path / "curves.nc")
    from_curves = zoo.relative_risk(curves, per=10)
    assert_is_precision_weighted_mean(from_curves.draws, odds_ratios)
    effects = round_trip(zoo.pool(odds_ratios), tmp_path / "effects.nc")
    for result in (curves.summary, from_curves, zoo.exposure_response(curves["A"], 0.9), effects):
        assert result.ratio_name == "Odds ratio"
        assert "Odds ratio" in repr(result)
        assert "relative risk" not in repr(result).lower()
    assert repr(zoo.attributable(curves, 30)) == repr(zoo.attributable(pooled, 30))


def test_odds_ratios_are_not_pooled_or_contrasted_with_relative_risks():
    fits = {"A": fit_city(0, "binomial"), "B": fit_city(1, "daily")}
    effects = compute_risks(fits, per=10)
    for inputs in (fits, effects):
        with pytest.raises(ValueError, match="'A' has odds ratios and 'B' has relative risks"):
            zoo.pool(inputs, check_exposures=False)
    with pytest.raises(ValueError, match="cannot be contrasted"):
        zoo.contrast(*effects.values())


@pytest.mark.parametrize("exposure", ["heat", "ozone"])
def test_exposure_argument_selects_the_curve(exposure, tmp_path):
    fits = fit_cities("two exposures")
    pooled = round_trip(zoo.pool(fits, exposure=exposure, **COMMON_EFFECT), tmp_path / "pooled.nc")
    assert_is_precision_weighted_mean(
        zoo.relative_risk(pooled, per=10).draws, compute_risks(fits, per=10, exposure=exposure)
    )
    assert f"a rise in {exposure}" in pooled.caption
    assert "adjusted for" in pooled.caption


def test_missing_or_mismatched_exposure_raises():
    fits = fit_cities("two exposures")
    with pytest.raises(ValueError, match=r"In A: .*exposure='ozone'"):
        zoo.pool(fits)
    with pytest.raises(ValueError, match="pass it to the helper"):
        zoo.pool(compute_risks(fits, per=10), exposure="ozone")
    with pytest.raises(ValueError, match="differ in 'per'"):
        zoo.pool(compute_risks(fits))
    heat = zoo.relative_risk(fits["A"], per=10, exposure="heat")
    ozone = zoo.relative_risk(fits["B"], per=10, exposure="ozone")
    with pytest.raises(ValueError, match="has the exposure 'heat'"):
        zoo.pool({"A": heat, "B": ozone})


@pytest.mark.parametrize("per", [10, {"heat": 5, "ozone": 10}], ids=["separate", "joint"])
def test_effects_of_several_exposures_pool_contrast_and_combine(per, tmp_path):
    effects = compute_risks(fit_cities("two exposures"), per=per)
    first, second = (item.table for item in effects.values())
    common = zoo.pool(effects, **COMMON_EFFECT)
    assert_is_precision_weighted_mean(common.draws.sel(city="pooled"), effects)
    pooled = round_trip(zoo.pool(effects), tmp_path / "pooled.nc")
    np.testing.assert_allclose(pooled.draws[..., :-1].prod("lag"), pooled.draws[..., -1])
    contrast, combined = zoo.contrast(*effects.values()), zoo.combine(effects)
    np.testing.assert_allclose(
        np.log(contrast.draws).mean(("chain", "draw")),
        np.log(effects["A"].draws / effects["B"].draws).mean(("chain", "draw")),
    )
    assert combined.table["median"].tolist() == [*first["median"], *second["median"]]
    for result in (pooled, pooled.heterogeneity, contrast, combined):
        assert set(result.table.per) == set(first.per)
        assert len(result.wide()) == len(result.table)
        result.plot()
    plt.close("all")


def test_fits_with_a_user_term_pool_only_as_effects():
    fits = fit_cities("user term")
    with pytest.raises(ValueError, match=r"In A: .*high_ozone"):
        zoo.pool(fits)
    effects = compute_risks(fits, per=10)
    pooled = zoo.pool(effects, **COMMON_EFFECT)
    assert_is_precision_weighted_mean(pooled.draws.sel(city="pooled"), effects)
    assert "errors correlate" in zoo.pool(effects).caption


@pytest.mark.parametrize(
    ("kind", "message"),
    [("weekly rows", "time step is 'a day' in 'A'"), ("weekly lags", "lag_unit is 'day' in 'A'")],
)
def test_different_time_units_raise_or_warn(kind, message):
    fits = {"A": fit_city(0, "daily"), "B": fit_city(1, kind)}
    for inputs in (fits, compute_risks(fits, per=10)):
        with pytest.raises(ValueError, match=message):
            zoo.pool(inputs)
    with pytest.warns(UserWarning, match="models differ.*week"):
        zoo.pool(fits, check_exposures=False, independent=True)


def test_lag_unit_survives_saving(tmp_path):
    pooled = zoo.pool(fit_cities("weekly lags"))
    loaded = round_trip(pooled, tmp_path / "pooled.nc")
    assert loaded["A"].days.lag_unit == "week"
    assert repr(zoo.attributable(loaded, 30)) == repr(zoo.attributable(pooled, 30))
