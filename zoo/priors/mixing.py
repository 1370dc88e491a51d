"""The penalised-complexity prior of BYM2's mixing parameter, for arrays and for tensors.

The distance from independent effects, the root of twice the Kullback-Leibler divergence, has an
exponential prior that is truncated at the distance of purely structured effects. `eigenvalues` are
those of the structured effects' covariance on their constrained subspace.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy

from zoo.priors.custom import CustomDistribution

# Below this, x - log1p(x) loses its digits, and its series replaces it.
SERIES_THRESHOLD = 1e-4
_GRID = 1 / (1 + np.exp(-np.linspace(-16, 16, 801)))


def _compute_distance_ratio(mixing: Any, eigenvalues: Any, library: Any) -> Any:
    """Return the distance divided by `mixing`, which stays finite at zero."""
    excess = eigenvalues - 1
    x = mixing[..., None] * excess
    is_small = abs(x) < SERIES_THRESHOLD
    safe = library.where(is_small, 1.0, x)
    ratios = library.where(is_small, 1 / 2 - x / 3, (safe - library.log1p(safe)) / safe**2)
    return library.sqrt((excess**2 * ratios).sum(axis=-1))


def compute_distance(mixing: Any, eigenvalues: Any, library: Any = np) -> Any:
    return mixing * _compute_distance_ratio(mixing, eigenvalues, library)


def compute_log_density(mixing: Any, rate: Any, eigenvalues: Any, library: Any) -> Any:
    ratio, excess = _compute_distance_ratio(mixing, eigenvalues, library), eigenvalues - 1
    slope = (excess**2 / (1 + mixing[..., None] * excess)).sum(axis=-1) / (2 * ratio)
    max_distance = compute_distance(library.ones(()), eigenvalues, library)
    return library.log(-slope * rate / library.expm1(-rate * max_distance)) - rate * mixing * ratio


def find_rate(threshold: float, probability: float, eigenvalues: np.ndarray) -> float:
    """Return the rate at which the parameter is below `threshold` with `probability`."""
    distance, max_distance = compute_distance(np.array([threshold, 1]), eigenvalues)

    def compute_error(rate: float) -> float:
        ratios = scipy.special.exprel(-rate * np.array([distance, max_distance]))
        return distance * ratios[0] / (max_distance * ratios[1]) - probability

    return scipy.optimize.brentq(compute_error, -500 / max_distance, 500 / distance)


@dataclass(frozen=True, eq=False)
class MixingDensity:
    """The distribution in NumPy, on the logit scale."""

    rate: float
    eigenvalues: np.ndarray
    is_transformed = True

    def draw_values(self, rng: np.random.Generator, shape: Any) -> np.ndarray:
        masses = np.expm1(-self.rate * compute_distance(_GRID, self.eigenvalues))
        return np.interp(rng.random(shape), masses / masses[-1], _GRID)

    def compute_coordinates(self, natural: Any) -> Any:
        return scipy.special.logit(natural)

    def evaluate(self, coordinates: Any) -> tuple[Any, Any]:
        """Return the natural values, and the log density of `coordinates`."""
        natural = np.asarray(scipy.special.expit(coordinates))
        log_jacobian = 2 * scipy.special.log_expit(coordinates) - coordinates
        return natural, compute_log_density(natural, self.rate, self.eigenvalues, np) + log_jacobian


class PCMixing:
    """The distribution in PyMC. `threshold` and `probability` record how `rate` was chosen."""

    def __new__(
        cls,
        name: str,
        *,
        threshold: Any,
        probability: Any,
        rate: Any,
        eigenvalues: Any,
        **options: Any,
    ) -> Any:
        logit = pm.distributions.transforms.logodds
        return CustomDistribution(
            name, rate, eigenvalues, **_OPTIONS, default_transform=logit, **options
        )

    @classmethod
    def dist(
        cls, *, threshold: Any, probability: Any, rate: Any, eigenvalues: Any, **options: Any
    ) -> Any:
        return CustomDistribution.dist(rate, eigenvalues, **_OPTIONS, **options)


def _draw_mixing(rate: Any, eigenvalues: np.ndarray, rng: np.random.Generator, size: Any) -> Any:
    return MixingDensity(np.ravel(rate)[0], eigenvalues.ravel()).draw_values(rng, size)


def _build_logp(value: Any, rate: Any, eigenvalues: Any) -> Any:
    density = compute_log_density(value, rate, eigenvalues, pt)
    return pt.switch((value >= 0) & (value <= 1), density, -pt.inf)


def _build_support_point(rv: Any, size: Any, rate: Any, eigenvalues: Any) -> Any:
    return pt.full_like(rv, 0.5)


_OPTIONS: dict[str, Any] = {
    "random": _draw_mixing,
    "logp": _build_logp,
    "support_point": _build_support_point,
    "signature": "(),(n)->()",
    "class_name": "PCMixing",
}
