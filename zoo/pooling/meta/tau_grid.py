"""The posterior of one quantity's sd at each level, on a grid."""

from itertools import product

import numpy as np
import scipy

from zoo.pooling.meta.hierarchy import MarginalPrecision
from zoo.pooling.meta.regression import MetaRegression, compute_cdf

# By the number of levels: the cells along each axis of their joint grid.
CELL_COUNTS = {2: 50, 3: 20}
NEGLIGIBLE_MASS = 1e-4
ELEMENTS_PER_CHUNK = 500_000


def compute_tau_quantiles(
    regression: MetaRegression, y: np.ndarray, variances: np.ndarray, probabilities: np.ndarray
) -> np.ndarray:
    """Map uniform `probabilities` to draws of tau, with shape (draw, level)."""
    tau, log_prior = regression.create_tau_grid(y, variances)
    level_count = len(regression.hierarchy.names)
    axes = [np.arange(len(tau))] * level_count
    # With several levels, a coarse grid first finds where the mass lies.
    for _ in range(1 if level_count == 1 else 2):
        cell_count = CELL_COUNTS.get(level_count, len(tau))
        cells = [_split_axis(axis, tau, cell_count) for axis in axes]
        merged = [np.array([_merge_cell(tau[x], log_prior[x]) for x in axis]) for axis in cells]
        points, log_masses = np.array(list(product(*merged))).transpose(2, 0, 1)
        chunks = np.array_split(points, len(points) * len(y) // ELEMENTS_PER_CHUNK + 1)
        log_posterior = log_masses.sum(axis=1) + np.concatenate(
            [_compute_log_likelihood(regression, y, variances, chunk) for chunk in chunks]
        )
        masses = scipy.special.softmax(log_posterior).reshape(list(map(len, cells)))
        axes = [_trim_axis(axis, np.moveaxis(masses, i, 0)) for i, axis in enumerate(cells)]
    return points[np.searchsorted(compute_cdf(log_posterior), probabilities)]


def _split_axis(indices: np.ndarray, tau: np.ndarray, count: int) -> list[np.ndarray]:
    """Group `indices` into `tau` into cells that are even in a low power of it."""
    if len(indices) <= count:
        return list(indices[:, None])
    roots = tau[indices] ** 0.3
    starts = np.searchsorted(roots, np.linspace(roots[0], roots[-1], count + 1)[1:-1])
    return np.split(indices, np.unique(starts))


def _merge_cell(tau: np.ndarray, log_masses: np.ndarray) -> tuple[float, float]:
    """Return a cell's prior mean and its log prior mass."""
    if len(tau) == 1 or not np.isfinite(log_masses).any():
        return tau[0], log_masses[0]
    weights = np.exp(log_masses - log_masses.max())
    return weights @ tau / weights.sum(), log_masses.max() + np.log(weights.sum())


def _trim_axis(cells: list[np.ndarray], masses: np.ndarray) -> np.ndarray:
    """Return the indices in the cells that have mass, and in their neighbours."""
    kept = np.flatnonzero(masses.reshape(len(cells), -1).sum(axis=1) > NEGLIGIBLE_MASS)
    return np.concatenate(cells[max(kept[0] - 1, 0) : kept[-1] + 2])


def _compute_log_likelihood(
    regression: MetaRegression, y: np.ndarray, variances: np.ndarray, points: np.ndarray
) -> np.ndarray:
    """Integrate out the slopes and the deviations, at each row of `points`."""
    between = [tau[:, None, None] ** 2 for tau in points.T]
    precision = MarginalPrecision(regression.hierarchy, variances[:, None, None], between)
    x, centred = regression.x, (y - regression.x @ regression.prior_mean)[:, None]
    information = precision.compute_information(x, regression.prior_precision)
    slopes = np.linalg.solve(information, x.T @ precision.multiply(centred))
    residuals = centred - x @ slopes
    deviance = np.sum(residuals * precision.multiply(residuals), axis=(1, 2))
    deviance += slopes[..., 0] ** 2 @ regression.prior_precision
    return -(deviance + precision.compute_log_determinant() + np.linalg.slogdet(information)[1]) / 2
