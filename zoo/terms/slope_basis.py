"""Coordinates of a spline in which independent normal coefficients give one prior on its slope."""

import numpy as np

from zoo.design.splines import Basis

# No spline has exactly the same prior sd at every point, unless its coefficients are collinear.
SD_TOLERANCE = 0.05
ITERATION_COUNT = 300
GRID_SIZE = 200


def compute_covariance_factor(slopes: np.ndarray) -> np.ndarray:
    """Return L such that every row of ``slopes @ L`` has norm 1, to within `SD_TOLERANCE`.

    ``slopes`` maps coefficients to the slope at each point, and must span a constant. L @ L.T is
    the maximum-entropy covariance with variances of at most 1, plus the smallest component common
    to all points that meets the tolerance.
    """
    point_count, size = slopes.shape
    orthonormal, r_factor = np.linalg.qr(slopes)
    weights = np.full(point_count, size / point_count)
    # The dual problem is a D-optimal design, which multiplicative updates solve.
    for _ in range(ITERATION_COUNT):
        covariance = np.linalg.inv(orthonormal.T * weights @ orthonormal)
        variances = np.vecdot(orthonormal @ covariance, orthonormal)
        weights *= variances
    min_variance, max_variance = variances.min(), variances.max()
    min_ratio = ((1 - SD_TOLERANCE) / (1 + SD_TOLERANCE)) ** 2
    common_variance = max(0, (min_ratio * max_variance - min_variance) / (1 - min_ratio))
    constant = orthonormal.sum(axis=0)
    covariance += common_variance * np.outer(constant, constant)
    middle_sd = np.sqrt(np.array([min_variance, max_variance]) + common_variance).mean()
    return np.linalg.solve(r_factor, np.linalg.cholesky(covariance)) / middle_sd


def compute_unit_slope(slopes: np.ndarray) -> np.ndarray:
    """Return the coefficients that give a slope of 1 at every point."""
    return np.linalg.lstsq(slopes, np.ones(len(slopes)))[0]


def compute_mean_slopes(curve: Basis, increment: float) -> np.ndarray:
    """Map coefficients to the mean slope over ``rise``, for every start that touches the data."""
    starts = np.linspace(curve.knots[0] - increment, curve.knots[-1], GRID_SIZE)
    # Knots can be much closer together than the grid's points.
    knot_indices = np.arange(len(curve.knots))
    near_knots = np.interp(np.linspace(0, knot_indices[-1], GRID_SIZE), knot_indices, curve.knots)
    starts = np.concatenate([starts, near_knots, near_knots - increment])
    return (curve(starts + increment) - curve(starts)) / increment
