"""A normal random-effects meta-regression.

estimates[row] = slopes' x[row] + a deviation for each of its groups + error[row]
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from zoo.pooling.meta.hierarchy import Hierarchy, MarginalPrecision

CHAINS, DRAWS = 4, 1000
TAU_GRID_SIZE = 1000


@dataclass(frozen=True)
class MetaRegression:
    """The predictors and the groups of each row, and the priors."""

    x: np.ndarray
    hierarchy: Hierarchy
    prior_mean: np.ndarray  # of each column's slope
    prior_precision: np.ndarray  # zero for a flat prior
    # Each tau's log prior density, or its fixed value. By default it is a wide half-normal.
    tau: Callable[[np.ndarray], np.ndarray] | float | None = None

    def create_tau_grid(
        self, y: np.ndarray, variances: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return a grid of tau and its log prior masses. Axis 0 of each argument is the row."""
        if isinstance(self.tau, float):
            return np.array([self.tau]), np.zeros(1)
        scale = 2 * np.sqrt(max(y.var(axis=0).mean(), variances.mean()))
        edges = np.r_[0, np.geomspace(1e-3 * np.sqrt(variances.min()), 50 * scale, TAU_GRID_SIZE)]
        tau = (edges[:-1] + edges[1:]) / 2
        density = -((tau / scale) ** 2) / 2 if self.tau is None else self.tau(tau)
        if not np.isfinite(density).any():
            raise ValueError(f"The prior of tau has no mass between 0 and {edges[-1]:.3g}.")
        return tau, density + np.log(np.diff(edges))

    def draw_slopes(
        self, y: np.ndarray, precision: MarginalPrecision, rng: np.random.Generator
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return slopes fitted to each draw of perturbed estimates, and the weighted residuals."""
        noise = rng.standard_normal((len(y), self.x.shape[1], y.shape[2]))
        prior_precision = self.prior_precision[:, None]
        prior_rhs = prior_precision * self.prior_mean[:, None] + np.sqrt(prior_precision) * noise
        information = precision.compute_information(self.x, self.prior_precision)
        score = self.x.T @ precision.multiply(y) + prior_rhs
        slopes = np.linalg.solve(information, score.reshape(len(y), -1, 1)).reshape(score.shape)
        return slopes, precision.multiply(y - self.x @ slopes)


def compute_cdf(log_mass: np.ndarray) -> np.ndarray:
    total = np.cumsum(np.exp(log_mass - log_mass.max(axis=-1, keepdims=True)), axis=-1)
    return total / total[..., -1:]
