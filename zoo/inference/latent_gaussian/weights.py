"""The log ratio of the declared posterior density to its Gaussian approximation.

The priors of the unknowns are normal in both, so the ratio is that of the likelihood to its
quadratic expansion.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from zoo.inference.latent_gaussian.approximation import Approximation, Solution

PILOT_PAIR_COUNT = 16
# A noisier estimate would cost more than a third of the hyperparameters' effective sample size.
MAX_ESTIMATOR_SD = 0.65

# Each maps the log ratios at an antithetic pair of draws to an estimate of the log of their mean.
# The first is unbiased. The second is a lower bound, whose odd terms cancel and add no noise.
ESTIMATORS: dict[str, Callable[[np.ndarray], np.ndarray]] = {
    "importance": lambda pair: np.logaddexp(pair[..., 0], pair[..., 1]),
    "variational": lambda pair: pair.mean(axis=-1),
}


class Weighting(NamedTuple):
    """How the hyperparameters' marginal density is corrected: a key of `ESTIMATORS`, or None."""

    estimator: str | None
    log_ratio_sd: float


def choose_weighting(approximation: Approximation, rng: np.random.Generator) -> Weighting:
    """Return the most accurate estimator that is precise enough, as measured at the mode."""
    if approximation.family.is_gaussian:
        return Weighting(None, 0.0)
    solution = approximation.solve_at(approximation.coordinates)
    with np.errstate(all="ignore"):
        pairs = draw_log_ratios(approximation, solution, PILOT_PAIR_COUNT, rng)
        names = (name for name, x in ESTIMATORS.items() if x(pairs).std() <= MAX_ESTIMATOR_SD)
        return Weighting(next(names, None), float(np.nan_to_num(pairs.std(), nan=1e300)))


def estimate_log_density(
    approximation: Approximation, solution: Solution, estimator: str, rng: np.random.Generator
) -> float:
    """Estimate the hyperparameters' log posterior density in the declared model."""
    (pair,) = draw_log_ratios(approximation, solution, 1, rng)
    return solution.log_density + float(ESTIMATORS[estimator](pair))


def draw_log_ratios(
    approximation: Approximation, solution: Solution, pair_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the log ratio at antithetic pairs of draws of all unknowns, with a row per pair."""
    structure, change = approximation.structure, approximation.compute_change(solution)
    ratios = np.empty((pair_count, 2))
    for pair in ratios:
        deviations = solution.factor.transform_normals(rng.standard_normal(structure.size))
        noise = structure.multiply(deviations)
        pair[:] = [_compute_log_ratio(approximation, solution, change + x) for x in (noise, -noise)]
    return ratios - approximation.compute_log_kernel(approximation.eta, solution.quadratic.scale)


def _compute_log_ratio(
    approximation: Approximation, solution: Solution, change: np.ndarray
) -> float:
    structure, quadratic = approximation.structure, solution.quadratic
    eta = approximation.eta + change
    # The declared density conditions on the strata's totals, which equals maximising over levels.
    for strata in approximation.response.strata:
        codes, weights = strata.codes[structure.rows], quadratic.weights
        totals, sums = np.bincount(codes, structure.y), np.bincount(codes, np.exp(eta))
        eta = eta + np.log(totals.clip(1e-12) / sums)[codes]
        slopes = np.bincount(codes, quadratic.score + quadratic.correction - weights * change)
        change = change + (slopes / np.bincount(codes, weights))[codes]
    return approximation.compute_log_kernel(eta, quadratic.scale) - quadratic.evaluate(change)
