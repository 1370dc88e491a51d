"""A response's distribution at given parameters, for scoring and simulation."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import scipy

if TYPE_CHECKING:
    from zoo.families.family import Family

QUADRATURE_NODE_COUNT = 5
# Limits for draws of counts, which can overflow int64 under weak priors.
MAX_LOG_MEAN, MAX_RATE = 35, 1e18
# From this argument, three terms of Stirling's series have an error below 1e-11.
MIN_STIRLING_ARGUMENT = 15


def compute_double_poisson_logp(
    y: Any, log_mean: Any, dispersion: Any, array_module: Any, gammaln: Any, mean: Any = None
) -> Any:
    """Return Efron's log density: in the mean, the Poisson log-likelihood over `dispersion`."""
    saturated = y * array_module.log(array_module.maximum(y, 1)) - y
    mean = array_module.exp(log_mean) if mean is None else mean
    fit = (y * log_mean - mean - saturated) / dispersion
    return fit - array_module.log(dispersion) / 2 + (saturated - gammaln(y + 1))


def compute_log_rising_factorial(size: np.ndarray, count: np.ndarray) -> np.ndarray:
    """Return gammaln(size + count) - gammaln(size), by Stirling's series where it is faster."""
    total = size + count
    if not np.all(size >= MIN_STIRLING_ARGUMENT):
        return scipy.special.gammaln(total) - scipy.special.gammaln(size)
    leading_terms = (size - 0.5) * np.log1p(count / size) + count * (np.log(total) - 1)
    return leading_terms + _compute_stirling_remainder(total) - _compute_stirling_remainder(size)


def _compute_stirling_remainder(x: np.ndarray) -> np.ndarray:
    inverse = 1 / x
    square = inverse**2
    return inverse * (1 / 12 - square * (1 / 360 - square * (1 / 1260)))


@dataclass(frozen=True)
class Counts:
    """Negative binomial with variance ``dispersion * mean``; Poisson if that is not above 1."""

    log_mean: np.ndarray
    dispersion: np.ndarray
    quasi: bool

    @property
    def name(self) -> str:
        if np.mean(self.dispersion > 1) > 0.5:
            return "negative binomial"
        return "Poisson, as the dispersion is not above 1" if self.quasi else "Poisson"

    @cached_property
    def mean(self) -> np.ndarray:
        return np.exp(self.log_mean)

    @property
    def variance(self) -> np.ndarray:
        return self.mean * self.dispersion

    def log_score(self, y: np.ndarray) -> np.ndarray:
        """Return the normalised log probability of `y`, for scoring predictions."""
        is_overdispersed = self.dispersion > 1 + 1e-6
        poisson = 0 if is_overdispersed.all() else y * self.log_mean - self.mean
        if not is_overdispersed.any():
            return poisson - scipy.special.gammaln(y + 1)
        excess = np.where(is_overdispersed, self.dispersion - 1, 1)
        size, log_dispersion = self.mean / excess, np.log1p(excess)
        score = compute_log_rising_factorial(size, y) - size * log_dispersion
        score += y * (np.log(excess) - log_dispersion)
        return (
            score if is_overdispersed.all() else np.where(is_overdispersed, score, poisson)
        ) - scipy.special.gammaln(y + 1)

    def log_likelihood(self, y: np.ndarray) -> np.ndarray:
        """Return the contribution of ``y`` to the log posterior."""
        if not self.quasi:
            return self.log_score(y)
        return compute_double_poisson_logp(
            y, self.log_mean, self.dispersion, np, scipy.special.gammaln, self.mean
        )

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        mean = np.exp(np.minimum(self.log_mean, MAX_LOG_MEAN))
        excess = np.maximum(self.dispersion - 1, 1e-12)
        return rng.poisson(np.minimum(rng.gamma(mean / excess, excess), MAX_RATE))


def draw_counts(eta: np.ndarray, dispersion: np.ndarray, rng: Any, size: Any) -> np.ndarray:
    """`Counts.draw`, with the signature of the ``random`` argument of `CustomDistribution`."""
    return Counts(np.broadcast_to(eta, size or eta.shape), dispersion, True).draw(rng)


@dataclass(frozen=True)
class Measurements:
    """A normal predictive distribution."""

    mean: np.ndarray
    variance: np.ndarray
    name = "normal"
    quasi = False

    def log_score(self, y: np.ndarray) -> np.ndarray:
        return -0.5 * ((y - self.mean) ** 2 / self.variance + np.log(2 * np.pi * self.variance))

    log_likelihood = log_score

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return rng.normal(self.mean, np.sqrt(self.variance))


@dataclass(frozen=True)
class Pointwise:
    """The distribution that a family's own pointwise functions define."""

    family: Family
    eta: np.ndarray
    scale: np.ndarray
    trials: np.ndarray
    quasi = False

    @property
    def name(self) -> str:
        return self.family.name

    @property
    def mean(self) -> np.ndarray:
        return self._moments[0]

    @property
    def variance(self) -> np.ndarray:
        return self._moments[1]

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        return self.family.compute_moments(self.eta, self.scale, self.trials)

    def log_score(self, y: np.ndarray) -> np.ndarray:
        return self.family.compute_log_density(y, self.eta, self.scale, self.trials)

    log_likelihood = log_score

    def draw(self, rng: np.random.Generator) -> np.ndarray:
        return self.family.draw_values(self.eta, self.scale, self.trials, rng)


@dataclass(frozen=True)
class Integrated:
    """A family whose linear predictor is normal, integrated over it by adaptive quadrature."""

    family: Family
    eta_mean: np.ndarray
    eta_variance: np.ndarray
    scale: np.ndarray
    trials: np.ndarray

    @property
    def quasi(self) -> bool:
        return self.family.is_quasi

    def log_score(self, y: np.ndarray) -> np.ndarray:
        return self.integrate(y, lambda predictive: [predictive.log_score(y)])[0]

    def log_likelihood(self, y: np.ndarray) -> np.ndarray:
        return self.integrate(y, lambda predictive: [predictive.log_likelihood(y)])[0]

    def integrate(
        self, y: np.ndarray, compute_log_densities: Callable[[Predictive], Sequence[np.ndarray]]
    ) -> list[np.ndarray]:
        """Return the log of the integral of each density, all at the same nodes."""
        mean, precision = self.eta_mean, 1 / self.eta_variance.clip(1e-12)
        centre, sd = self._approximate_posterior(y, precision)
        offset, minus_half_precision = centre - mean, -0.5 * precision
        terms = []
        for node, log_weight in zip(*_get_quadrature_rule(), strict=True):
            deviation = offset + sd * node
            log_ratio = deviation**2 * minus_half_precision + log_weight
            predictive = self.family.create_predictive(mean + deviation, self.scale, self.trials)
            terms.append([density + log_ratio for density in compute_log_densities(predictive)])
        jacobian = sd * np.sqrt(precision)
        return [_sum_in_log_space(list(by_node), jacobian) for by_node in zip(*terms, strict=True)]

    def _approximate_posterior(
        self, y: np.ndarray, precision: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the mode and the sd of the linear predictor given `y`, by Newton's method."""
        family, mean = self.family, self.eta_mean
        centre, max_step = mean, family.compute_max_step(mean, self.scale, self.trials)
        for _ in range(30):
            score, weight = family.compute_score_and_weight(y, centre, self.scale, self.trials)
            gradient, variance = score - (centre - mean) * precision, 1 / (precision + weight)
            step = variance * gradient
            centre = centre + step.clip(-max_step, max_step)
            if not (step * gradient > 0.1).any():
                break
        return centre, np.sqrt(variance)


@cache
def _get_quadrature_rule() -> tuple[np.ndarray, np.ndarray]:
    """Return Gauss-Hermite nodes, and the logs of their weights over the normal kernel."""
    nodes, weights = np.polynomial.hermite_e.hermegauss(QUADRATURE_NODE_COUNT)
    return nodes, np.log(weights / weights.sum()) + nodes**2 / 2


def _sum_in_log_space(terms: list[np.ndarray], factor: np.ndarray) -> np.ndarray:
    """Return log(factor * sum(exp(terms))), where the central term is near the largest."""
    central_term = terms.pop(len(terms) // 2)
    total = sum((np.exp(term - central_term) for term in terms), start=1)
    return central_term + np.log(total * factor)


def compute_score_and_likelihood(
    predictive: Predictive | Integrated, y: np.ndarray
) -> Sequence[np.ndarray]:
    """Return ``log_score`` and ``log_likelihood``, sharing the work that they have in common."""
    if not predictive.quasi:
        return [predictive.log_score(y)] * 2
    if isinstance(predictive, Integrated):
        return predictive.integrate(y, lambda at_node: compute_score_and_likelihood(at_node, y))
    return [predictive.log_score(y), predictive.log_likelihood(y)]


type Predictive = Counts | Measurements | Pointwise
