import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import digamma, gammaln

from zoo.families import predictive
from zoo.families.predictive import Counts
from zoo.families.registry import FAMILIES
from zoo.ops.gamma import compute_log_rising_factorial

Y = np.arange(4000)


@pytest.mark.parametrize("mean", [0.05, 0.7, 4, 300])
@pytest.mark.parametrize("dispersion", [0.8, 1, 1.0001, 1.4, 6])
def test_log_score_is_normalized_with_expected_mean_and_variance(mean, dispersion):
    probabilities = np.exp(Counts(np.log([mean]), np.array([dispersion]), quasi=True).log_score(Y))
    assert probabilities.sum() == pytest.approx(1)
    assert probabilities @ Y == pytest.approx(mean)
    assert probabilities @ (Y - mean) ** 2 == pytest.approx(mean * max(dispersion, 1))


@pytest.mark.parametrize("dispersion", [0.8, 2.5])
def test_draws_follow_the_scoring_density(dispersion):
    counts = Counts(np.full(100_000, np.log(1.5)), np.array([dispersion]), quasi=True)
    frequencies = np.bincount(counts.draw(np.random.default_rng(0)).clip(max=7))
    probabilities = np.exp(Counts(counts.log_mean[:1], counts.dispersion, True).log_score(Y[:7]))
    assert (
        stats.chisquare(frequencies, 100_000 * np.r_[probabilities, 1 - probabilities.sum()]).pvalue
        > 1e-3
    )


@pytest.mark.parametrize("family", ["poisson", "quasipoisson", "negbinomial"])
def test_declared_logp_matches_predictive_log_likelihood(family):
    y, mean = np.array([0, 1, 5, 40, 3000]), np.array([0.3, 2, 4, 55, 2900])
    dispersion = np.array(1.0 if family == "poisson" else 2.5)
    with pm.Model(coords={"row": range(5)}) as model:
        FAMILIES[family].declare("y", np.log(mean), dispersion, 1.0, y)
    declared = model.logp(sum=False)[0].eval(mode="FAST_COMPILE")
    np.testing.assert_allclose(
        declared, Counts(np.log(mean), dispersion, family == "quasipoisson").log_likelihood(y)
    )
    if family == "negbinomial":
        np.testing.assert_allclose(declared, stats.nbinom(mean / 1.5, 0.4).logpmf(y))
    if family == "quasipoisson":
        saturated = stats.poisson(y).logpmf(y)
        scaled = (stats.poisson(mean).logpmf(y) - saturated) / 2.5
        np.testing.assert_allclose(declared, scaled + saturated - np.log(2.5) / 2)


def test_log_rising_factorial_matches_scipy():
    rng = np.random.default_rng(0)
    x, counts = 10 ** rng.uniform(-4, 5, 5000), (10 ** rng.uniform(-0.5, 4, 5000)).astype(int)
    values, slopes = compute_log_rising_factorial.loop(x, counts)
    np.testing.assert_allclose(values, gammaln(x + counts) - gammaln(x), rtol=1e-9, atol=1e-9)
    np.testing.assert_allclose(slopes, digamma(x + counts) - digamma(x), rtol=1e-8, atol=1e-13)


@pytest.mark.parametrize("size", [0.3, 15, 400, 1e9])
def test_log_rising_factorial_equals_a_sum_of_logs(size):
    expected = np.r_[0, np.log(size + np.arange(500)).cumsum()]
    actual = predictive.compute_log_rising_factorial(np.array([size]), np.arange(501))
    np.testing.assert_allclose(actual, expected, rtol=1e-12, atol=1e-10)
