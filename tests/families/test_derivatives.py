"""Closed forms against the functions derived from PyMC, and quadrature against a fine grid."""

from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pymc as pm
import pytest
from scipy import stats
from scipy.special import expit, logsumexp

import zoo
from user_families import BetaBinomial, Gamma
from zoo.families import get_family
from zoo.families.derived import get_derived_functions

Y = np.array([0.0, 1, 1, 7, 40, 900])
TRIALS = np.array([1.0, 1, 30, 7, 200, 1000])
ETA = np.array([-2.0, 0.3, 0.8, 2.1, 3.5, 6.7])
SCALES = {"poisson": 1.0, "binomial": 1.0, "negbinomial2": 4.0, "normal": 2.5}


@pytest.mark.parametrize("name", SCALES)
def test_closed_forms_match_derived_functions(name):
    family, scale = get_family(name), SCALES[name]
    trials = TRIALS if family.has_trials else np.ones(len(Y))
    derived, arguments = get_derived_functions(family), (Y, ETA, scale, trials)
    curvature = family.compute_curvature(*arguments)
    predictive = family.create_predictive(ETA, np.array(scale), trials)
    derivatives = [
        predictive.log_likelihood(Y),
        family.compute_score(*arguments),
        -curvature,
        -curvature * family.compute_log_curvature_slope(*arguments),
    ]
    for order, actual in enumerate(derivatives):
        expected = derived.compute_derivative(order, *arguments)
        np.testing.assert_allclose(actual, expected, rtol=1e-6, atol=1e-8)
    np.testing.assert_allclose(predictive.variance, derived.compute_variance(ETA, scale, trials))
    assert family.is_count == derived.is_discrete


@pytest.mark.parametrize(
    ("family", "scale", "distribution"),
    [
        ("binomial", 1.0, stats.binom(TRIALS, expit(ETA))),
        ("negbinomial2", 0.3, stats.nbinom(0.3, 0.3 / (0.3 + np.exp(ETA)))),
        ("negbinomial2", 1e15, stats.poisson(np.exp(ETA))),
        (BetaBinomial(), 9.0, stats.betabinom(TRIALS.astype(int), 9 * expit(ETA), 9 * expit(-ETA))),
    ],
)
def test_density_moments_and_draws_match_scipy(family, scale, distribution):
    family, draw_count = get_family(family), 20_000
    trials = TRIALS if family.has_trials else np.ones(len(Y))
    with pm.Model(coords={"row": range(len(Y))}) as model:
        family.declare("y", ETA, np.array(scale), trials, Y.astype(int))
    assert list(model.coords) == ["row"]
    declared = model.logp(sum=False)[0].eval(mode="FAST_COMPILE")
    predictive = family.create_predictive(ETA, np.array(scale), trials)
    for actual in (declared, predictive.log_score(Y)):
        np.testing.assert_allclose(actual, distribution.logpmf(Y), atol=2e-5)
    np.testing.assert_allclose(predictive.mean, distribution.mean())
    np.testing.assert_allclose(predictive.variance, distribution.var())

    rng = np.random.default_rng(0)
    draws = family.draw_values(np.tile(ETA, (draw_count, 1)), scale, trials, rng)
    for quantile in (0.1, 0.5, 0.9):
        cut = np.quantile(draws, quantile, axis=0).round()
        errors = np.mean(draws <= cut, axis=0) - distribution.cdf(cut)
        np.testing.assert_array_less(np.abs(errors), 4 * np.sqrt(0.25 / draw_count))


@pytest.mark.parametrize("sd", [0.05, 0.7])
@pytest.mark.parametrize(
    ("family", "scale"), [("binomial", 1.0), ("negbinomial2", 4.0), (Gamma(), 6.0)]
)
def test_quadrature_matches_grid_integration(family, scale, sd):
    family = get_family(family)
    trials = TRIALS if family.has_trials else np.ones(len(Y))
    y = Y if family.is_count else Y + 0.2
    # With the binomial family, the last rows are many sds from their predicted values.
    grid = ETA + sd * np.linspace(-70, 70, 14_001)[:, None]
    log_densities = family.compute_log_density(y, grid, scale, trials)
    log_weights = stats.norm(ETA, sd).logpdf(grid) + np.log(sd / 100)
    integrated = family.create_integrated_predictive(ETA, np.full(len(Y), sd**2), scale, trials)
    expected = logsumexp(log_densities + log_weights, axis=0)
    np.testing.assert_allclose(integrated.log_score(y), expected, rtol=0, atol=2e-3)


def test_derived_functions_are_thread_safe():
    def evaluate(seed):
        rng = np.random.default_rng(seed)
        y = Gamma().draw_values(np.zeros(5000), 3.0, 1, rng)
        return Gamma().compute_score(y, 0.1 * seed, 3.0, 1)

    with ThreadPoolExecutor(4) as executor:
        concurrent = list(executor.map(evaluate, range(16)))
    np.testing.assert_array_equal(concurrent, [evaluate(seed) for seed in range(16)])
    assert not np.allclose(np.corrcoef(concurrent)[0, 1], 1, atol=0.5)


def test_named_variable_is_rejected_as_distribution():
    class Named(zoo.Family):
        def create_distribution(self, mean, scale, trials):
            return pm.Poisson("y", mean)

        def compute_variance(self, mean, scale, trials):
            return mean

    with pytest.raises(ValueError, match="must return an unnamed PyMC distribution"):
        Named().compute_log_density(Y, ETA, 1, 1)
