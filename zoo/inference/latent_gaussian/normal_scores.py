"""The coordinates in which the importance sampler proposes hyperparameters."""

from collections.abc import Mapping

import numpy as np
import scipy

from zoo.inference.latent_gaussian.approximation import Approximation

# Offsets from the posterior mode, dense near it, at which the scores are tabulated.
_OFFSETS = np.sinh(np.linspace(-5, 5, 2001))


class NormalScores:
    """Coordinates in which each prior is nearly a standard normal.

    The log of an sd that may be zero has a long left tail, which no longer needs a wide proposal in
    these coordinates. The map is piecewise linear, and its Jacobian is exact.
    """

    def __init__(self, approximation: Approximation) -> None:
        self._hyperparameters, self._tables = approximation.hyperparameters, []
        self.shear = VarianceShear(approximation)
        for index, coordinate in enumerate(approximation.coordinates):
            grid = coordinate + _OFFSETS
            midpoints = (grid[1:] + grid[:-1]) / 2
            masses = self.shear.compute_log_prior(index, midpoints) + np.log(np.diff(grid))
            masses -= np.logaddexp.reduce(masses)
            below = np.logaddexp.accumulate(masses)[:-1]
            above = np.logaddexp.accumulate(masses[::-1])[::-1][1:]
            scores = np.sign(above - below) * scipy.special.ndtri_exp(np.minimum(below, above))
            is_increasing = scores > np.maximum.accumulate(np.r_[-np.inf, scores[:-1] + 1e-9])
            self._tables.append((grid[1:-1][is_increasing], scores[is_increasing]))

    def convert_coordinates(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the scores of one point, which is given before the shear."""
        pairs = zip(coordinates, self._tables, strict=True)
        return np.array([np.interp(coordinate, *table) for coordinate, table in pairs])

    def evaluate_points(self, points: np.ndarray) -> list[tuple[dict[str, float], float]]:
        """Return the values and the log prior density of each row of scores."""
        coordinates, log_jacobians = np.empty(points.shape), np.zeros(len(points))
        for index, (grid, scores) in enumerate(self._tables):
            coordinates[:, index] = np.interp(points[:, index], scores, grid)
            log_slopes = np.r_[-np.inf, np.log(np.diff(grid) / np.diff(scores)), -np.inf]
            log_jacobians += log_slopes[scores.searchsorted(points[:, index])]
        evaluated = self._hyperparameters.evaluate_points(self.shear.apply(coordinates))
        return [
            (values, log_prior + log_jacobian)
            for (values, log_prior), log_jacobian in zip(evaluated, log_jacobians, strict=True)
        ]


class VarianceShear:
    """For a normal response, a map from the total sd and ratios of sds to the sds themselves.

    An autoregression with no persistence is more noise, so the posterior has a thin, curved ridge
    on which the total variance is constant. This map straightens it, has a unit Jacobian, and
    leaves the mode in place. For any other response it is the identity.
    """

    def __init__(self, approximation: Approximation) -> None:
        self._approximation, response = approximation, approximation.response
        self._hyperparameters, names = (
            approximation.hyperparameters,
            approximation.hyperparameters.names,
        )
        self._sd_indices: list[int] = []
        if approximation.family.is_gaussian and response.scale in names:
            self._scale_index = names.index(str(response.scale))
            self._sd_indices = [
                names.index(x.sd) for x in response.autoregressions if x.sd in names
            ]

    def compute_log_prior(self, index: int, coordinates: np.ndarray) -> np.ndarray:
        """Return a log density whose tails resemble those of one coordinate before the shear."""
        approximation, hyperparameters = self._approximation, self._hyperparameters
        if index not in self._sd_indices:
            return hyperparameters.evaluate_parameter(index, coordinates)[1]
        # The log of a ratio of two sds has a long tail on both sides.
        ratio = approximation.parameter_values[hyperparameters.names[index]] / approximation.scale
        offsets = hyperparameters.spreads[index] * (coordinates - approximation.coordinates[index])
        return scipy.special.log_expit(np.outer([-1, 1], np.log(ratio) + offsets)).sum(axis=0)

    def apply(self, points: np.ndarray) -> np.ndarray:
        if not self._sd_indices:
            return points
        points = points.copy()
        points[:, self._scale_index] += self._compute_scale_shifts(points)
        points[:, self._sd_indices] += self._compute_sd_shifts(points)
        return points

    def invert_steps(self, steps: np.ndarray) -> np.ndarray:
        """Return steps from the mode, one per column, as they are before the shear."""
        if not self._sd_indices:
            return steps
        mode, fraction = self._approximation.coordinates, 1e-3
        points = mode + fraction * steps.T
        points[:, self._sd_indices] -= self._compute_sd_shifts(points)
        points[:, self._scale_index] -= self._compute_scale_shifts(points)
        return (points - mode).T / fraction

    def _compute_scale_shifts(self, points: np.ndarray) -> np.ndarray:
        """The shifts that keep the total variance. They do not depend on the scale."""
        evaluated = self._hyperparameters.evaluate_points(points)
        totals = np.array([self._sum_variances(values) for values, _ in evaluated])
        ratios = self._sum_variances(self._approximation.parameter_values) / totals
        return np.log(ratios) / 2 / self._hyperparameters.spreads[self._scale_index]

    def _compute_sd_shifts(self, points: np.ndarray) -> np.ndarray:
        """The shifts that keep each sd's ratio to the scale. They depend only on the scale."""
        index, spreads = self._scale_index, self._hyperparameters.spreads
        changes = spreads[index] * (points[:, index] - self._approximation.coordinates[index])
        return changes[:, None] / spreads[self._sd_indices]

    def _sum_variances(self, values: Mapping[str, float]) -> float:
        """Return the innovations' variances plus the residual variance at the mode."""
        total = self._approximation.scale**2
        for term in self._approximation.response.autoregressions:
            total += values[str(term.sd)] ** 2 * (1 - values[str(term.persistence)] ** 2)
        return total
