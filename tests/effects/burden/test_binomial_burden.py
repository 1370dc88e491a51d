"""Burdens from odds ratios, for a common outcome, against the true probabilities."""

import numpy as np
import pandas as pd
import pytest
from scipy.special import expit

import zoo
from comparing import assert_recovers
from synthetic import NORMAL_DRAWS

DATES, TRIALS = pd.date_range("2001-01-01", periods=730), 400
HEAT = np.random.default_rng(0).normal(20, 5, len(DATES))
ALL = {"all": (None, None)}


def compute_probability(heat):
    return expit(0.08 * (heat - 15))


@pytest.fixture(scope="module")
def fit():
    cases = np.random.default_rng(1).binomial(TRIALS, compute_probability(HEAT))
    data = pd.DataFrame({"date": DATES, "heat": HEAT, "cases": cases, "tests": TRIALS})
    names = {"outcome": "cases", "exposure": "heat", "trials": "tests", "confounders": "1"}
    model = zoo.DistributedLag(data, **names, lags=0, family="binomial", autocorrelation=False)
    return model.fit(**NORMAL_DRAWS)


def compute_true_burden(heat):
    excess = compute_probability(heat) - compute_probability(15)
    return [TRIALS * excess.sum(), excess.sum() / compute_probability(heat).sum()]


@pytest.mark.parametrize("direction", ["backward", "forward"])
def test_burden_is_the_excess_probability(fit, direction):
    assert_recovers(zoo.attributable(fit, 15, ALL, direction=direction), compute_true_burden(HEAT))


@pytest.mark.parametrize("direction", ["backward", "forward"])
@pytest.mark.parametrize("start", ["2001-01-01", "2050-01-01"])
def test_scenario_is_the_excess_probability_under_the_new_series(fit, direction, start):
    warmer = pd.Series(HEAT[::-1] + 4, pd.date_range(start, periods=len(DATES)))
    burden = zoo.attributable(fit, 15, ALL, direction=direction, exposure=warmer, extrapolate=True)
    assert_recovers(burden, compute_true_burden(warmer.to_numpy()))


def test_unchanged_scenario_gives_the_observed_burden(fit):
    unchanged = zoo.attributable(fit, 15, exposure=pd.Series(HEAT, DATES))
    np.testing.assert_allclose(unchanged.draws, zoo.attributable(fit, 15).draws, rtol=1e-9)


def test_e_value_of_a_common_outcome_uses_the_square_root(fit):
    effects = zoo.relative_risk(fit, per=10)
    with pytest.raises(ValueError, match="rare"):
        zoo.e_values(effects)
    for rare, ratio in {True: np.exp(0.8), False: np.exp(0.4)}.items():
        expected = ratio + np.sqrt(ratio * (ratio - 1))
        assert zoo.e_values(effects, rare=rare).e_value[0] == pytest.approx(expected, rel=0.03)
