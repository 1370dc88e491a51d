"""Restricted maximum likelihood (REML) estimate of the covariance, and its uncertainty."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from itertools import combinations
from typing import NamedTuple

import numpy as np
import scipy
from cachetools import LRUCache

from zoo.spatial.covariance import Covariance, unconstrain
from zoo.spatial.monitors.network import Network
from zoo.spatial.readings import DailyProducts, Readings

# Sd of a penalty about the initial guess, on the unconstrained scale. With few readings, it keeps
# the estimates away from the boundaries.
WEAK_PENALTY_SD = 2.0
MAX_SEARCH_DISTANCE = 9.0
FINITE_DIFFERENCE_STEP = 0.01
QUANTILE_LEVELS, MIN_VAGUE_SD = (0.005, 0.5, 0.995), 1.5


class SplitNormalPenalty(NamedTuple):
    """Approximation of a prior on the unconstrained scale. A vague side has an infinite sd."""

    median: float = 0
    sd_below: float = np.inf
    sd_above: float = np.inf

    @classmethod
    def from_quantiles(cls, name: str, quantiles: np.ndarray) -> SplitNormalPenalty:
        """Fit to a prior's quantiles at `QUANTILE_LEVELS`. A vague prior's median is ignored."""
        with np.errstate(all="ignore"):
            low, median, high = unconstrain(name, quantiles)
            sds = np.array([median - low, high - median]) / scipy.special.ndtri(QUANTILE_LEVELS[-1])
        is_informative = (sds > 0) & (sds < MIN_VAGUE_SD)
        return (
            cls(median, *np.where(is_informative, sds, np.inf)) if is_informative.any() else cls()
        )


def compute_site_sd_scale(network: Network) -> float:
    """Return the scale of the default half-normal prior of site_sd."""
    return float(network.transformed.std()) / 2


def guess_covariance(
    network: Network, kernel: str, *, daily_level: bool, site_effects: bool
) -> Covariance:
    total_variance = float(network.transformed.var())
    initial = Covariance(kernel, total_variance, network.extent, total_variance / 20)
    if daily_level:
        half = total_variance / 2
        initial = replace(
            initial, surface_variance=half, level_variance=half, level_persistence=0.5
        )
    if site_effects:
        initial = replace(initial, site_sd=compute_site_sd_scale(network) / 2, site_smoothness=0.5)
    return initial


@dataclass(frozen=True)
class RemlFit:
    """REML fit of the ``free`` hyperparameters, with the others fixed as in ``start``."""

    network: Network
    start: Covariance
    free: list[str]
    penalties: Mapping[str, SplitNormalPenalty] = field(default_factory=dict)

    @cached_property
    def _initial_coordinates(self) -> np.ndarray:
        initial = guess_covariance(
            self.network,
            self.start.kernel,
            daily_level=self.start.level_variance is not None,
            site_effects=self.start.site_sd is not None,
        )
        return initial.get_coordinates(self.free)

    @cached_property
    def _penalty_parameters(self) -> np.ndarray:
        return np.array([self.penalties.get(name, SplitNormalPenalty()) for name in self.free]).T

    @cached_property
    def _products_cache(self) -> LRUCache[tuple[float, ...], DailyProducts]:
        """Cache of `DailyProducts`, which most finite-difference steps leave unchanged."""
        return LRUCache(4)

    def _fit_readings(self, coordinates: np.ndarray) -> Readings:
        covariance = self.start.replace_coordinates(self.free, coordinates)
        key = covariance.surface_variance, covariance.surface_range, covariance.monitor_variance
        if key not in self._products_cache:
            self._products_cache[key] = DailyProducts(self.network, covariance)
        return Readings(self.network, covariance, self._products_cache[key])

    def _compute_loss(self, coordinates: np.ndarray) -> float:
        median, sd_below, sd_above = self._penalty_parameters
        z_scores = (coordinates - median) / np.where(coordinates < median, sd_below, sd_above)
        penalty = (
            np.sum(z_scores**2 + ((coordinates - self._initial_coordinates) / WEAK_PENALTY_SD) ** 2)
            / 2
        )
        return float(penalty - self._fit_readings(coordinates).compute_log_likelihood())

    @cached_property
    def best(self) -> Covariance:
        from scipy.optimize import minimize

        if not self.free:
            return self.start
        start_coordinates = self.start.get_coordinates(self.free)
        # Centre and scale the loss, so that the optimisation does not depend on the units.
        start_loss, scale = self._compute_loss(start_coordinates), len(self.network.value) / 10
        median, sd_below, sd_above = self._penalty_parameters
        low = np.minimum(
            self._initial_coordinates - MAX_SEARCH_DISTANCE,
            np.where(sd_above < np.inf, median - 1, np.inf),
        )
        high = np.maximum(
            self._initial_coordinates + MAX_SEARCH_DISTANCE,
            np.where(sd_below < np.inf, median + 1, -np.inf),
        )
        result = minimize(
            lambda x: (self._compute_loss(x) - start_loss) / scale,
            start_coordinates,
            method="L-BFGS-B",
            bounds=np.column_stack([low, high]),
            options={"ftol": 1e-7, "gtol": 1e-4, "eps": 1e-6},
        )
        return self.start.replace_coordinates(self.free, result.x)

    @cached_property
    def covariance_factor(self) -> np.ndarray:
        """L such that L @ L.T is the covariance of `best`, on the unconstrained scale."""
        optimum, steps = (
            self.best.get_coordinates(self.free),
            FINITE_DIFFERENCE_STEP * np.eye(len(self.free)),
        )
        optimum_loss = self._compute_loss(optimum)

        def compute_curvature(step: np.ndarray) -> float:
            return (
                self._compute_loss(optimum + step)
                + self._compute_loss(optimum - step)
                - 2 * optimum_loss
            ) / FINITE_DIFFERENCE_STEP**2

        hessian = np.diag([compute_curvature(step) for step in steps])
        for i, j in combinations(range(len(steps)), 2):
            mixed_curvature = compute_curvature(steps[i] + steps[j]) - hessian[i, i] - hessian[j, j]
            hessian[i, j] = hessian[j, i] = mixed_curvature / 2
        values, axes = np.linalg.eigh(hessian)
        return axes / np.sqrt(values.clip(WEAK_PENALTY_SD**-2)) @ axes.T

    @cached_property
    def kriging_sensitivity(self) -> float:
        """Sd of the kriged area anomalies due to estimation error, relative to their total sd.

        An effect is a slope on the anomalies, so this bounds its relative error from that source.
        """
        optimum = self.best.get_coordinates(self.free)
        anomalies = self._fit_readings(optimum).anomalies
        changes = [
            np.var(self._fit_readings(optimum + error).anomalies - anomalies)
            for error in self.covariance_factor.T
        ]
        return float(np.sqrt(np.sum(changes) / anomalies.var()))
