"""Draws from a meta-regression.

The heterogeneity, which is the deviations' covariance, is drawn with all else integrated out. The
rest is then drawn exactly by Matheron's rule: subtract simulated deviations and errors from the
estimates, and fit the remainder.

The simulated errors have every correlation between cities, but the weights use only its average.
Weights from a noisy correlation matrix would cancel the shared error only spuriously.
"""

from dataclasses import dataclass

import numpy as np

from zoo.pooling.meta.covariance_gibbs import sample_covariance_factors
from zoo.pooling.meta.hierarchy import MarginalPrecision, sum_by_group
from zoo.pooling.meta.regression import CHAINS, DRAWS, MetaRegression
from zoo.pooling.meta.sampling_errors import SamplingErrors, factor_covariance
from zoo.pooling.meta.tau_grid import compute_tau_quantiles

# The draws of the other parameters for each retained step of the Gibbs sampler.
DRAWS_PER_STEP = 2
DRAWS_PER_CHUNK = 250
MAX_CORRELATION = 0.95


@dataclass(frozen=True)
class MetaDraws:
    """Posterior draws. Axis 0 of each array is the draw, with the chains concatenated."""

    slopes: np.ndarray  # by predictor and quantity
    city_effects: np.ndarray  # true values at a city's mean predictors, by city and quantity
    between: np.ndarray  # the heterogeneity's variance, by level and quantity


def sample_by_quantity(
    regression: MetaRegression, y: np.ndarray, errors: SamplingErrors, rng: np.random.Generator
) -> MetaDraws:
    """Sample each quantity's exact posterior, drawing correlated quantities jointly.

    With few cities and many quantities, a full covariance is not identified, and its prior would
    dominate the heterogeneity of the one quantity that is reported.
    """
    hierarchy, quantity_count = regression.hierarchy, y.shape[1]
    variances = np.linalg.diagonal(errors.covariances).clip(1e-24)
    independent_variances = variances * (1 - errors.correlation.clip(0, MAX_CORRELATION))
    probabilities = rng.random(CHAINS * DRAWS)
    by_quantity = zip(y.T, independent_variances.T, strict=True)
    tau = np.stack([compute_tau_quantiles(regression, *x, probabilities) for x in by_quantity], 2)
    correlation_factor = _compute_correlation_factor(regression.x, y, errors.covariances)
    draws = _allocate_draws(regression, tau**2)
    for chunk in _split_draws(CHAINS * DRAWS):
        roots = tau[chunk].swapaxes(0, 1)[..., None] * correlation_factor
        deviations = _draw_deviations(regression, roots, rng)
        perturbed = y - deviations - errors.draw(DRAWS_PER_CHUNK, rng)
        # One seed for all quantities, so that a normal prior's noise leaves a curve smooth.
        seed = rng.integers(2**63)
        for index in range(quantity_count):
            part = np.s_[..., index : index + 1]
            between = draws.between[chunk, :, index].T[..., None, None]
            precision = MarginalPrecision(
                hierarchy, independent_variances[part][..., None], between
            )
            draws.slopes[chunk][part], draws.city_effects[chunk][part] = _condition_on_estimates(
                regression,
                perturbed[part],
                deviations[part],
                precision,
                np.random.default_rng(seed),
            )
    return draws


def sample_multivariate(
    regression: MetaRegression, y: np.ndarray, errors: SamplingErrors, rng: np.random.Generator
) -> MetaDraws:
    """Sample with unstructured covariances between groups, whose prior mean is tau² × identity."""
    if y.shape[1] == 1:
        return sample_by_quantity(regression, y, errors, rng)
    within = errors.covariances * (1 - errors.correlation.mean().clip(0, MAX_CORRELATION))
    all_roots = sample_covariance_factors(regression, y, within, DRAWS // DRAWS_PER_STEP, rng)
    variances = np.sum(all_roots**2, axis=-1).swapaxes(0, 1)
    draws = _allocate_draws(regression, variances.repeat(DRAWS_PER_STEP, axis=0))
    for chunk in _split_draws(all_roots.shape[1]):
        roots = all_roots[:, chunk]
        precision = MarginalPrecision(regression.hierarchy, within, roots @ roots.mT)
        for repeat in range(DRAWS_PER_STEP):
            deviations = _draw_deviations(regression, roots, rng)
            part = np.s_[repeat::DRAWS_PER_STEP]
            perturbed = y - deviations - errors.draw(len(deviations), rng)
            draws.slopes[part][chunk], draws.city_effects[part][chunk] = _condition_on_estimates(
                regression, perturbed, deviations, precision, rng
            )
    return draws


def _allocate_draws(regression: MetaRegression, between: np.ndarray) -> MetaDraws:
    draw_count, _, quantity_count = between.shape
    return MetaDraws(
        np.empty((draw_count, regression.x.shape[1], quantity_count)),
        np.empty((draw_count, len(regression.hierarchy.cities), quantity_count)),
        between,
    )


def _draw_deviations(
    regression: MetaRegression, roots: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw each row's total deviation from its prior. `roots` are by level and then draw."""
    by_level = [
        (rng.standard_normal((len(root), codes.max() + 1, root.shape[-1])) @ root.mT)[:, codes]
        for codes, root in zip(regression.hierarchy.codes, roots, strict=True)
    ]
    return np.sum(by_level, axis=0)


def _condition_on_estimates(
    regression: MetaRegression,
    perturbed: np.ndarray,
    deviations: np.ndarray,
    precision: MarginalPrecision,
    rng: np.random.Generator,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the slopes and the cities' effects, given the prior draw of the `deviations`."""
    hierarchy, rows = regression.hierarchy, regression.hierarchy.first_rows
    slopes, residuals = regression.draw_slopes(perturbed, precision, rng)
    effects = hierarchy.average_by_city(regression.x) @ slopes + deviations[:, rows]
    for codes, covariance in zip(hierarchy.codes, precision.between, strict=True):
        effects += (sum_by_group(residuals, codes, 1) @ covariance)[:, codes[rows]]
    return slopes, effects


def _compute_correlation_factor(
    x: np.ndarray, y: np.ndarray, covariances: np.ndarray
) -> np.ndarray:
    """Factor the quantities' between-city correlation, regularized by one mean error covariance."""
    residuals = y - x @ np.linalg.lstsq(x, y)[0]
    covariance_factor = factor_covariance(residuals.T @ residuals + covariances.mean(axis=0))
    return covariance_factor / np.linalg.norm(covariance_factor, axis=1, keepdims=True).clip(1e-300)


def _split_draws(draw_count: int) -> list[slice]:
    return [
        slice(start, start + DRAWS_PER_CHUNK) for start in range(0, draw_count, DRAWS_PER_CHUNK)
    ]
