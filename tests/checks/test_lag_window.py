"""`diagnose` and the effect's cautions both report an effect beyond the maximum fitted lag."""

import numpy as np
import pandas as pd
import pytest

import zoo
from synthetic import NORMAL_DRAWS, persistent
from zoo.effects.lags.lag_window import run_lag_window_tests

CHECK = "length of the lags"


def simulate_table(seed=0, frequency="D", shape=lambda x: 0.01 * (x - 20), row_count=2000):
    """The effect is spread evenly over lags of 0 to 11 rows."""
    rng = np.random.default_rng(seed)
    pm = pd.Series(20 + 8 * persistent(rng, row_count, 0.6))
    log_risk = shape(pm).rolling(12, min_periods=1).mean() + 0.04 * persistent(rng, row_count, 0.8)
    dates = pd.date_range("2000-01-01", periods=row_count, freq=frequency)
    return pd.DataFrame({"date": dates, "pm": pm, "cases": rng.poisson(100 * np.exp(log_risk))})


def fit_model(data, kind=zoo.DistributedLag, **arguments):
    return kind(data, outcome="cases", exposure="pm", confounders="1", **arguments).fit(
        **NORMAL_DRAWS
    )


def test_the_default_lags_are_reported_and_longer_lags_recover_the_effect():
    data = simulate_table()
    fit = fit_model(data)
    (caution,) = zoo.relative_risk(fit, per=10).cautions
    advice = zoo.diagnose(fit).problems.advice[CHECK]
    assert "lags=" in advice
    assert advice in caution
    fit = fit_model(data, lags=11)
    risk = zoo.relative_risk(fit, per=10)
    assert not risk.cautions
    assert zoo.diagnose(fit).table.ok[CHECK]
    assert abs(risk.table["median"].iloc[-1] - np.exp(0.1)) < 3 * risk.table.sd.iloc[-1]


@pytest.mark.parametrize("kind", [zoo.DistributedLag, zoo.CaseCrossover])
def test_areas_gaps_and_row_order_are_respected(kind):
    data = pd.concat(simulate_table(seed, row_count=1200).assign(area=seed) for seed in range(3))
    data = data[data.date.dt.month.between(3, 10)].sample(frac=1, random_state=0)
    for lags, caution_count in [(3, 1), (11, 0)]:
        fit = fit_model(data, kind, area="area", lags=lags, autocorrelation=False)
        assert len(zoo.relative_risk(fit).cautions) == caution_count


def test_a_curve_whose_slopes_cancel_is_reported():
    data = simulate_table(shape=lambda x: 0.02 * abs(x - 20))
    fit = fit_model(data, exposure_shape="spline", autocorrelation=False)
    (caution,) = zoo.exposure_response(fit, values=[30], reference_value=20).cautions
    assert "lags=" in caution


def test_weekly_rows_get_lags_in_multiples_of_seven():
    fit = fit_model(simulate_table(frequency="W"), lags=[0, 7], autocorrelation=False)
    (caution,) = zoo.relative_risk(fit).cautions
    assert ", 7) or more" in caution


def test_an_unmodelled_season_is_not_a_delayed_effect():
    data = simulate_table(shape=lambda x: 0 * x)
    angles = 2 * np.pi * data.index / 365.25
    data["pm"] += 10 * np.cos(angles)
    data["cases"] = (data.cases * np.exp(0.3 * np.cos(angles - 0.5))).round()
    assert not zoo.relative_risk(fit_model(data, autocorrelation=False)).cautions


def test_omitted_lags_of_a_binomial_outcome_are_reported():
    data = simulate_table().assign(tests=200)
    log_odds = 1 + 0.02 * (data.pm - 20).rolling(12, min_periods=1).mean()
    data["cases"] = np.random.default_rng(1).binomial(200, 1 / (1 + np.exp(-log_odds)))
    arguments = {"family": "binomial", "trials": "tests", "autocorrelation": False}
    for lags, is_truncated in ((3, True), (11, False)):
        fit = fit_model(data, lags=lags, **arguments)
        (result,) = run_lag_window_tests(zoo.model_from(fit), fit)
        assert result.is_truncated == is_truncated
