"""The covariance of a surface in space and time."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import scipy

from zoo.precisions.autoregression import compute_innovation_parameters
from zoo.spatial.monitors.network import Network

# Each Matérn correlation is (1 + b x + c x²) exp(-x), at x = a × distance / range.
KERNELS = {"exponential": (1, 0, 0), "matern32": (3**0.5, 1, 0), "matern52": (5**0.5, 1, 1 / 3)}
# Relative to the surface variance. Allows coincident areas, or a coincident area and monitor.
JITTER = 1e-9
# Range of the site effects' smooth component, as a fraction of the maximum distance. It is fixed
# because one realisation of the site effects cannot identify both range and variance.
SITE_RANGE = 0.5
_PROPORTIONS = ("level_persistence", "site_smoothness")


def compute_correlation(kernel: str, scaled_distances: Any, library: Any = np) -> Any:
    """Evaluate the Matérn correlation at distance / range, for arrays or tensors."""
    rate, linear, square = KERNELS[kernel]
    x = rate * scaled_distances
    return library.exp(-x) * (1 + x * (linear + x * square))


@dataclass(frozen=True)
class Covariance:
    """Hyperparameters, named as the model's parameters; None for an omitted component.

    ``site_smoothness`` is the fraction of the site effects' variance that is spatially correlated.
    The remainder is independent between sites.
    """

    kernel: str
    surface_variance: float
    surface_range: float
    monitor_variance: float
    level_variance: float | None = None
    level_persistence: float | None = None
    site_sd: float | None = None
    site_smoothness: float | None = None

    @property
    def hyperparameter_names(self) -> list[str]:
        return [name for name, value in vars(self).items() if isinstance(value, float)]

    def get_coordinates(self, names: Sequence[str]) -> np.ndarray:
        return np.array([unconstrain(name, getattr(self, name)) for name in names])

    def replace_coordinates(self, names: Sequence[str], coordinates: np.ndarray) -> Covariance:
        hyperparameters: dict[str, Any] = {
            name: float(scipy.special.expit(x) if name in _PROPORTIONS else np.exp(x))
            for name, x in zip(names, coordinates, strict=True)
        }
        return replace(self, **hyperparameters)

    def evaluate(self, distances: np.ndarray) -> np.ndarray:
        return self.surface_variance * compute_correlation(
            self.kernel, distances / self.surface_range
        )

    def compute_reading_covariance(self, network: Network) -> np.ndarray:
        return self.evaluate(network.site_distances) + self.monitor_variance * np.eye(
            len(network.sites)
        )

    def compute_field_covariance(self, network: Network) -> np.ndarray:
        """Return the joint covariance of the field at the sites and then its area means."""
        means = network.pair_means.compute_means(self.evaluate)
        is_area = np.arange(len(means)) >= len(network.sites)
        return means + np.diag(JITTER * self.surface_variance * is_area)

    def compute_level_innovations(self, gaps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each day's autoregressive coefficient and innovation variance."""
        return compute_innovation_parameters(
            (self.level_variance or 0) ** 0.5, self.level_persistence or 0, gaps
        )

    def evaluate_site_correlation(self, network: Network, distances: np.ndarray) -> np.ndarray:
        """Return the correlation of site effects at distinct locations ``distances`` apart."""
        return (self.site_smoothness or 0) * np.exp(-distances / (SITE_RANGE * network.extent))

    def compute_site_correlation(self, network: Network, with_areas: bool = True) -> np.ndarray:
        """Return the correlation matrix of the site effects and then of their area means."""
        if with_areas:
            matrix = network.pair_means.compute_means(
                lambda distances: self.evaluate_site_correlation(network, distances)
            )
        else:
            matrix = self.evaluate_site_correlation(network, network.site_distances)
        # The independent component averages to zero over an area.
        is_site = np.arange(len(matrix)) < len(network.sites)
        return matrix + np.diag(np.where(is_site, 1 - (self.site_smoothness or 0), JITTER))

    def compute_site_factor(self, network: Network, with_areas: bool = True) -> np.ndarray:
        """Return the map from standard normals to unit-sd site effects, centred over the sites.

        Centring assigns the network's mean level to the intercept, which the readings identify.
        """
        factor = np.linalg.cholesky(self.compute_site_correlation(network, with_areas))
        return factor - factor[network.observed_sites].mean(axis=0)

    def compute_within_area_variance(
        self, network: Network, coefficients: np.ndarray
    ) -> np.ndarray:
        """Return the variance of the surface about each area's mean."""
        site_count = len(network.sites)
        field_variance = (
            self.surface_variance - self.compute_field_covariance(network).diagonal()[site_count:]
        )
        site_variance = (self.site_sd or 0) ** 2 * (
            1 - self.compute_site_correlation(network).diagonal()[site_count:]
        )
        return (
            field_variance
            + site_variance
            + network.weights @ (network.point_offsets @ coefficients) ** 2
        )


def unconstrain(name: str, values: Any) -> Any:
    """Map hyperparameter ``name`` to the unconstrained scale of the optimiser and the sampler."""
    return scipy.special.logit(values) if name in _PROPORTIONS else np.log(values)
