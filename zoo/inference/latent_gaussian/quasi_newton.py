"""BFGS for a low-dimensional log posterior that is expensive to evaluate.

Unlike SciPy's, it measures convergence in posterior sds, evaluates its finite differences in one
batch, and returns its inverse Hessian estimate to warm-start another search.
"""

from collections.abc import Callable

import numpy as np

# Maps points, one per row, to their log densities.
type LogDensities = Callable[[np.ndarray], np.ndarray]

MAX_STEP, FINITE_DIFFERENCE_STEP = 1.0, 1e-4
# The squared distance to the mode, in posterior sds, at which the search ends.
TOLERANCE = 0.05
# Upper bound on a coordinate's posterior sd.
MAX_COORDINATE_SD = 2.0


def maximise(
    evaluate: LogDensities,
    start: np.ndarray,
    covariance: np.ndarray,
    is_trusted: bool,
    should_stop: Callable[[np.ndarray], bool],
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mode and an approximate covariance, from initial ``start`` and ``covariance``.

    Unless ``is_trusted``, the search takes a few steps to test the initial ``covariance``.
    """
    position, value = start, evaluate(start[None])[0]
    gradient = _compute_gradient(evaluate, position, value)
    for iteration in range(200):
        step = covariance @ gradient
        is_converged = step @ gradient < TOLERANCE and (is_trusted or iteration > len(start))
        if is_converged or not step.any() or should_stop(position):
            break
        step *= min(1, MAX_STEP / np.abs(step).max())
        for _ in range(12):
            if (new_value := evaluate((position + step)[None])[0]) > value:
                break
            step /= 3
        else:
            break
        new_gradient = _compute_gradient(evaluate, position + step, new_value)
        change = gradient - new_gradient
        if (curvature := step @ change) > 0:
            projection = np.eye(len(step)) - np.outer(step, change) / curvature
            covariance = projection @ covariance @ projection.T + np.outer(step, step) / curvature
        else:
            covariance = 2 * covariance
        position, value, gradient = position + step, new_value, new_gradient
    return position, covariance


def _compute_gradient(evaluate: LogDensities, position: np.ndarray, value: float) -> np.ndarray:
    values = evaluate(position + FINITE_DIFFERENCE_STEP * np.eye(len(position)))
    return np.where(np.isfinite(values), values - value, 0) / FINITE_DIFFERENCE_STEP


def estimate_covariance_factor(
    evaluate: LogDensities, mode: np.ndarray, covariance: np.ndarray
) -> np.ndarray:
    """Return the principal axes of the inverse negative Hessian. ``covariance`` sets the steps."""
    if not len(mode):
        return np.empty((0, 0))
    steps = 0.3 * np.sqrt(covariance.diagonal()).clip(max=1)
    axes, (rows, columns) = np.diag(steps), np.tril_indices(len(mode), -1)
    offsets = np.vstack([0 * mode, axes, -axes, axes[rows] + axes[columns]])
    values = evaluate(mode + offsets)
    drops = (values[0] - values[1:]).clip(max=1e6)
    above, below, pairs = np.split(drops, [len(mode), 2 * len(mode)])
    curvature = np.diag(above + below)
    curvature[rows, columns] = pairs - above[rows] - above[columns]
    eigenvalues, eigenvectors = np.linalg.eigh(curvature / np.outer(steps, steps))
    return eigenvectors / np.sqrt(np.abs(eigenvalues).clip(MAX_COORDINATE_SD**-2))
