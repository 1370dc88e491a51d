"""Pareto-smoothed importance sampling (Vehtari et al. 2024), for many rows at once.

The results equal those of ArviZ, which loops over the rows.
"""

import numpy as np
import scipy

MIN_TAIL_SIZE = 5
# The prior of Pareto k has the weight of this many draws at 0.5.
PRIOR_DRAW_COUNT = 10


def compute_smoothed_weights(
    log_ratios: np.ndarray, relative_efficiency: float
) -> tuple[np.ndarray, np.ndarray]:
    """Return normalised weights for `log_ratios` (row, draw), and each row's Pareto k.

    If a row is not finite, too short or constant in its tail, it is not smoothed and its k is NaN.
    """
    draw_count = log_ratios.shape[1]
    first_index = draw_count - _compute_tail_size(draw_count, relative_efficiency) - 1
    if first_index < 0:
        return scipy.special.softmax(log_ratios, axis=1), np.full(len(log_ratios), np.nan)
    # The tail in increasing order, preceded by the largest draw outside it.
    indices = np.argpartition(log_ratios, first_index, axis=1)[:, first_index:]
    rows = np.arange(len(log_ratios))[:, None]
    indices = indices[rows, np.argsort(log_ratios[rows, indices], axis=1)]
    with np.errstate(all="ignore"):
        log_ratios = log_ratios - log_ratios[rows, indices[:, -1:]]
        weights = np.exp(log_ratios)
        smoothed, pareto_k = _smooth_tails(log_ratios[rows, indices])
        pareto_k[~np.isfinite(log_ratios).all(axis=1)] = np.nan
        is_smoothed = np.isfinite(pareto_k)
        weights[rows[is_smoothed], indices[is_smoothed, 1:]] = smoothed[is_smoothed]
        return weights / weights.sum(axis=1, keepdims=True), pareto_k


def _compute_tail_size(draw_count: int, relative_efficiency: float) -> int:
    if draw_count * relative_efficiency > 225:
        return max(MIN_TAIL_SIZE, int(3 * np.sqrt(draw_count / relative_efficiency)))
    return max(MIN_TAIL_SIZE, draw_count // 5)


def _smooth_tails(sorted_logs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return fitted quantiles of the ratios above the first column, and Pareto k.

    Each row of `sorted_logs` increases to 0.
    """
    cutoffs, tails = sorted_logs[:, :1], sorted_logs[:, 1:]
    pareto_k, scales = _fit_generalized_pareto(-np.exp(tails) * np.expm1(cutoffs - tails))
    pareto_k[-tails[:, 0] < np.finfo(float).eps] = np.nan
    probabilities = np.arange(0.5, tails.shape[1]) / tails.shape[1]
    shapes = pareto_k[:, None]
    exceedances = scales[:, None] * np.expm1(-shapes * np.log1p(-probabilities)) / shapes
    return np.minimum(np.exp(cutoffs) + exceedances, 1), pareto_k


def _fit_generalized_pareto(exceedances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the shape and the scale of each sorted row, by Zhang and Stephens (2009)."""
    count = exceedances.shape[1]
    grid_size, quartiles = 30 + int(np.sqrt(count)), exceedances[:, int(count / 4 - 0.5)]
    offsets = 1 - np.sqrt(grid_size / np.arange(0.5, grid_size))
    # The candidates for -shape / scale, and the profile likelihood of each.
    grid = 1 / exceedances[:, -1:] + offsets / (3 * quartiles[:, None])
    grid_shapes = np.log1p(-grid[..., None] * exceedances[:, None]).mean(axis=2)
    log_likelihood = count * (np.log(-grid / grid_shapes) - grid_shapes - 1)
    weights = np.exp(log_likelihood - log_likelihood.max(axis=1, keepdims=True))
    estimates = (grid * weights).sum(axis=1) / weights.sum(axis=1)
    shapes = np.log1p(-estimates[:, None] * exceedances).mean(axis=1)
    pareto_k = (count * shapes + PRIOR_DRAW_COUNT / 2) / (count + PRIOR_DRAW_COUNT)
    pareto_k[np.isnan(pareto_k)] = np.inf
    pareto_k[quartiles <= exceedances[:, 0]] = np.nan
    return pareto_k, -shapes / estimates
