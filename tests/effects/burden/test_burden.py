import numpy as np
import pandas as pd
import pytest

import examples
import zoo
from synthetic import NORMAL_DRAWS, simulate_heat_and_ozone


def get_first_draw(burden, effect, range_name="all"):
    return burden.draws.sel(range=range_name, effect=effect).values[0, 0]


def test_number_is_scaled_to_all_cases_if_many_days_lack_a_full_history():
    data = simulate_heat_and_ozone(days=600)
    data.loc[::7, "ozone"] = np.nan
    fit = zoo.DistributedLag(data, **examples.LAGS | {"lags": 2}, autocorrelation=False).fit(
        **NORMAL_DRAWS
    )
    slopes = fit.posterior.lag_effect.values[0, 0]
    log_risk = sum(slope * (data.ozone.shift(lag) - 30) for lag, slope in enumerate(slopes))
    has_history = log_risk.notna()
    fraction = np.average(1 - np.exp(-log_risk[has_history]), weights=data.visits[has_history])

    burden = zoo.attributable(fit, 30)
    assert get_first_draw(burden, "fraction") == pytest.approx(fraction)
    assert get_first_draw(burden, "number") == pytest.approx(fraction * data.visits.sum())
    assert f"scaled to all {data.visits.sum():,}" in burden.caption


def test_the_number_counts_days_without_a_confounder_but_not_other_seasons():
    data = simulate_heat_and_ozone(days=900).astype({"visits": float})
    data.loc[::3, "damp"] = np.nan
    data.loc[::50, "visits"] = np.nan
    fit = zoo.CaseCrossover(data, **examples.LAGS, months=[6, 7, 8]).fit(**NORMAL_DRAWS)
    burden = zoo.attributable(fit, 30)
    summer = data.visits[data.date.dt.month.isin([6, 7, 8])].sum()
    assert get_first_draw(burden, "number") == pytest.approx(
        get_first_draw(burden, "fraction") * summer
    )


@pytest.fixture(scope="module")
def heat():
    data = simulate_heat_and_ozone(days=1096)
    data["visits"] = np.random.default_rng(0).poisson(200 * np.exp(0.002 * (data.heat - 24) ** 2))
    model = zoo.DistributedLag(
        data,
        outcome="visits",
        exposure="heat",
        confounders="1",
        lags=2,
        exposure_shape=zoo.Spline(df=2, degree=2),
        autocorrelation=False,
    )
    return data, model.fit(**NORMAL_DRAWS)


def fit_parabola(fit, lag="cumulative"):
    """Return the first draw's log risk against 24 as a quadratic through three points."""
    risks = zoo.exposure_response(fit, values=[20, 24, 30], reference_value=24, lags=lag).draws
    return np.polynomial.Polynomial.fit([20, 24, 30], np.log(risks.values[0, 0, 0]), 2)


def test_forward_attribution_weights_each_exposure_by_the_following_cases(heat):
    data, fit = heat
    following_cases = sum(
        data.visits.mask(data.index < 2).shift(-lag).fillna(0) for lag in range(3)
    )
    fractions = 1 - np.exp(-fit_parabola(fit)(data.heat))
    burden = zoo.attributable(fit, 24, direction="forward")
    for range_name, counted in {
        "all": True,
        "below": data.heat < 24,
        "above": data.heat >= 24,
    }.items():
        expected = np.average(fractions * counted, weights=following_cases)
        assert get_first_draw(burden, "fraction", range_name) == pytest.approx(expected, rel=1e-3)


def test_the_point_of_least_risk_can_be_the_reference(heat):
    burden = zoo.attributable(heat[1], "least_risk")
    reference = burden.draws.attrs["reference"]
    risks = zoo.exposure_response(heat[1], values=[20, 24, 30], reference_value=24).draws
    a, b, _ = np.polyfit([20, 24, 30], np.log(risks).mean(["chain", "draw", "lag"]), 2)
    assert reference == pytest.approx(-b / (2 * a), abs=0.03)  # half a step of the search
    assert burden.table.equals(zoo.attributable(heat[1], reference).table)


@pytest.mark.parametrize("direction", ["backward", "forward"])
def test_the_observed_series_in_any_form_gives_the_observed_burden(heat, direction):
    data, fit = heat
    observed, shuffled = zoo.attributable(fit, 24, direction=direction), data.sample(frac=1)
    for series in (data.heat, data.heat.tolist(), shuffled, shuffled.set_index("date").heat):
        actual = zoo.attributable(fit, 24, direction=direction, exposure=series)
        np.testing.assert_allclose(actual.draws, observed.draws)
    with pytest.raises(ValueError, match="another order"):
        zoo.attributable(fit, 24, exposure=shuffled.heat)
    with pytest.raises(ValueError, match="1,096 rows"):
        zoo.attributable(fit, 24, exposure=data.heat[1:])


def test_scenario_is_extrapolated_linearly_and_only_if_extrapolate_is_true(heat):
    data, fit = heat
    warmer, max_heat = data.heat + 6, data.heat.max()
    with pytest.raises(ValueError, match="extrapolate=True"):
        zoo.attributable(fit, 24, exposure=warmer)
    log_risk = observed_log_risk = 0
    for lag in range(3):
        curve, x = fit_parabola(fit, lag), warmer.shift(lag).to_numpy()[2:]
        log_risk += curve(np.minimum(x, max_heat)) + curve.deriv()(max_heat) * np.maximum(
            x - max_heat, 0
        )
        observed_log_risk += curve(data.heat.shift(lag).to_numpy()[2:])
    cases = data.visits[2:] * np.exp(log_risk - observed_log_risk)
    burden = zoo.attributable(fit, 24, exposure=warmer, extrapolate=True)
    expected = np.average(1 - np.exp(-log_risk), weights=cases)
    assert get_first_draw(burden, "fraction") == pytest.approx(expected)
    assert "extrapolated" in burden.caption
    with pytest.raises(ValueError, match="extrapolate=True"):
        zoo.attributable(fit, 0)
    assert "extrapolated" in zoo.attributable(fit, 0, extrapolate=True).caption


def test_a_series_on_other_dates_takes_the_mean_baseline_for_the_season(heat):
    data, fit = heat
    july = pd.Series(30.0, pd.date_range("2080-07-01", "2080-07-31"))
    log_risk = sum(fit_parabola(fit, lag)(data.heat.shift(lag)) for lag in range(3))
    # The first two days of the new series lack a history, so the others are scaled up.
    is_july = data.date.dt.month == 7
    is_counted = is_july & (data.date.dt.day > 2)
    scale = data.visits[is_july].sum() / data.visits[is_counted].sum()
    baseline = scale * (data.visits * np.exp(-log_risk))[is_counted].sum() / 3
    expected = baseline * np.expm1(fit_parabola(fit)(30))
    assert get_first_draw(zoo.attributable(fit, 24, exposure=july), "number") == pytest.approx(
        expected
    )


def test_scenario_table_uses_each_areas_exposure_history():
    data = pd.concat(
        [simulate_heat_and_ozone(seed, days=200).assign(area=seed) for seed in (2, 10)]
    )
    model = zoo.DistributedLag(data, **examples.LAGS | {"autocorrelation": False}, area="area")
    fit = model.fit(**NORMAL_DRAWS)
    capped = data.assign(ozone=data.ozone.clip(upper=45))
    lag0_slope, lag1_slope = fit.posterior.lag_effect.values[0, 0]
    log_risk = lag0_slope * (capped.ozone - 30) + lag1_slope * (
        capped.groupby("area").ozone.shift() - 30
    )
    observed = lag0_slope * (data.ozone - 30) + lag1_slope * (
        data.groupby("area").ozone.shift() - 30
    )
    cases = data.visits * np.exp(log_risk - observed)
    expected = np.average(1 - np.exp(-log_risk.dropna()), weights=cases.dropna())
    burden = zoo.attributable(fit, 30, exposure=capped.sort_values("date"))
    assert get_first_draw(burden, "fraction") == pytest.approx(expected)
