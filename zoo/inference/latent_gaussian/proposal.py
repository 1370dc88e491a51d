"""A mixture of Student t distributions, fitted to weighted points for importance sampling."""

from typing import NamedTuple

import numpy as np
import scipy

DEGREES_OF_FREEDOM = 6
MAX_COMPONENT_COUNT, ITERATION_COUNT = 4, 12
# A component takes at least this many effective points per dimension.
POINTS_PER_DIMENSION = 5
# The weights are tempered until they have this many effective points per dimension.
MIN_POINTS_PER_DIMENSION = 4
# A further, wider component explores the tails and bounds the weights.
WIDE_FRACTION, WIDE_SCALE = 0.1, 2


class Proposal(NamedTuple):
    """Each component's probability, location, and Cholesky factor of its scale matrix."""

    probabilities: np.ndarray
    locations: np.ndarray
    factors: np.ndarray

    def draw_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        components = resample_systematically(self.probabilities, count, rng)
        standard = rng.standard_normal((count, self.locations.shape[1]))
        standard /= np.sqrt(rng.chisquare(DEGREES_OF_FREEDOM, (count, 1)) / DEGREES_OF_FREEDOM)
        return self.locations[components] + np.matvec(self.factors[components], standard)

    def compute_component_log_densities(self, points: np.ndarray) -> np.ndarray:
        """Return the joint log density by component and point, up to a constant."""
        deviations = points - self.locations[:, None]
        standard = deviations @ np.linalg.inv(self.factors).mT
        log_kernels = np.log1p(np.vecdot(standard, standard) / DEGREES_OF_FREEDOM)
        log_scales = np.log(self.probabilities) - np.linalg.slogdet(self.factors)[1]
        return log_scales[:, None] - (DEGREES_OF_FREEDOM + points.shape[1]) / 2 * log_kernels


def fit_proposal(points: np.ndarray, log_weights: np.ndarray, rng: np.random.Generator) -> Proposal:
    """Fit the mixture by expectation-maximisation, with shrinkage towards the pooled spread."""
    dimension = points.shape[1]
    for exponent in 0.8 ** np.arange(60):
        weights = scipy.special.softmax(exponent * log_weights)
        if compute_effective_size(weights) >= MIN_POINTS_PER_DIMENSION * dimension:
            break
    size = compute_effective_size(weights)
    count = int(np.clip(size // (POINTS_PER_DIMENSION * dimension), 1, MAX_COMPONENT_COUNT))
    overall = np.atleast_2d(np.cov(points.T, aweights=weights))
    centres = points[resample_systematically(weights, count, rng)]
    factors = np.tile(np.linalg.cholesky(overall), (count, 1, 1))
    proposal = Proposal(np.full(count, 1 / count), centres, factors)
    prior_count = dimension + 2
    for _ in range(ITERATION_COUNT if count > 1 else 1):
        memberships = scipy.special.softmax(proposal.compute_component_log_densities(points), 0)
        masses = memberships * weights * size + 1e-12
        totals = masses.sum(axis=1)
        locations = masses @ points / totals[:, None]
        deviations = points - locations[:, None]
        scatter = (deviations * masses[..., None]).mT @ deviations
        pooled = (scatter.sum(axis=0) + prior_count * overall) / (size + prior_count)
        scatter += prior_count * pooled
        factors = np.linalg.cholesky(scatter / (totals + prior_count)[:, None, None])
        proposal = Proposal(totals / totals.sum(), locations, factors)
    return Proposal(
        np.r_[(1 - WIDE_FRACTION) * proposal.probabilities, WIDE_FRACTION],
        np.vstack([proposal.locations, weights @ points]),
        np.concatenate([proposal.factors, [WIDE_SCALE * np.linalg.cholesky(overall)]]),
    )


def compute_effective_size(weights: np.ndarray) -> float:
    return float(weights.sum() ** 2 / (weights @ weights))


def resample_systematically(
    weights: np.ndarray, count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return ``count`` indices, in which equal indices are adjacent."""
    ends = weights.cumsum()
    return ends.searchsorted((np.arange(count) + rng.random()) / count * ends[-1], "right")
