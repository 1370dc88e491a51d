"""Priors with hyperparameters, against importance sampling under a normal likelihood."""

import numpy as np
import pytest
from scipy import stats

import examples
from synthetic import MCMC_OPTIONS, simulate_heat_and_ozone
from zoo import Prior

MODEL = examples.model("lags").replace(
    data=simulate_heat_and_ozone(), lags=5, autocorrelation=False
)
DRAW_COUNT = 200_000


def create_hierarchical_prior(centered):
    mu, sigma = Prior("Normal", mu=0, sigma=0.005), Prior("HalfNormal", sigma=0.005)
    return Prior("Normal", mu=mu, sigma=sigma, centered=centered)


def draw_hierarchical_hyperparameters(rng):
    return rng.normal(0, 0.005, (DRAW_COUNT, 1)), np.abs(rng.normal(0, 0.005, (DRAW_COUNT, 1)))


def draw_horseshoe_hyperparameters(rng):
    scales = 0.001 * rng.standard_cauchy((DRAW_COUNT, 1)) * rng.standard_cauchy((DRAW_COUNT, 6))
    slab = stats.invgamma(2, scale=2 * 0.02**2).rvs((DRAW_COUNT, 1), rng)
    return 0, np.sqrt(slab * scales**2 / (slab + scales**2))


@pytest.mark.parametrize(
    ("prior", "draw_hyperparameters"),
    [
        (create_hierarchical_prior(True), draw_hierarchical_hyperparameters),
        (create_hierarchical_prior(False), draw_hierarchical_hyperparameters),
        (Prior("Horseshoe", scale=0.001, slab_scale=0.02), draw_horseshoe_hyperparameters),
    ],
    ids=["hierarchical", "non-centred", "horseshoe"],
)
@pytest.mark.slow
def test_posterior_matches_importance_sampling_without_divergences(prior, draw_hyperparameters):
    result = MODEL.maximum_likelihood()
    estimate, covariance = result.params.values[1:7], result.cov_params().values[1:7, 1:7]
    mu, sd = (
        np.broadcast_to(x, (DRAW_COUNT, 6)) for x in draw_hyperparameters(np.random.default_rng(0))
    )
    total = covariance + sd[..., None] ** 2 * np.eye(6)
    solved = np.linalg.solve(total, (estimate - mu)[..., None])[..., 0]
    weights = np.exp(-(np.vecdot(estimate - mu, solved) + np.linalg.slogdet(total)[1]) / 2)
    means, variances = mu + sd**2 * solved, sd**2 - sd**4 * np.linalg.inv(total).diagonal(0, 1, 2)
    mean = np.average(means, 0, weights)
    expected_sd = np.sqrt(np.average(variances + (means - mean) ** 2, 0, weights))

    fit = MODEL.with_priors(lag_effect=prior).fit(**MCMC_OPTIONS | {"draws": 3000})
    assert not fit.sample_stats.diverging.any()
    draws = fit.posterior.lag_effect
    np.testing.assert_allclose((draws.mean(["chain", "draw"]) - mean) / expected_sd, 0, atol=0.1)
    np.testing.assert_allclose(draws.std(["chain", "draw"]), expected_sd, rtol=0.1)


def test_non_centred_prior_declares_offset_and_round_trips():
    model = MODEL.with_priors(lag_effect=create_hierarchical_prior(False))
    built = model.build()
    assert built["lag_effect"] in built.deterministics
    assert built["lag_effect_offset"] in built.free_RVs
    assert (
        Prior.from_dict(model.priors["lag_effect"].to_dict())
        == create_hierarchical_prior(False)
        != create_hierarchical_prior(True)
    )
    with pytest.raises(ValueError, match="centered=False requires"):
        Prior("Gamma", alpha=1, beta=1, centered=False)


def test_horseshoe_raises_without_slab_scale():
    with pytest.raises(ValueError, match="slab_scale, the size of a large one"):
        Prior("Horseshoe", scale=0.001)
