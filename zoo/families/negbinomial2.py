"""The negative binomial family whose variance is ``mean + mean**2 / size`` (NB2)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import scipy

from zoo.families.family import Family
from zoo.families.predictive import MAX_LOG_MEAN, MAX_RATE
from zoo.priors import Prior
from zoo.priors.custom import CustomDistribution

# A larger size is treated as this one. The distribution is then Poisson in effect, and a
# difference of log gamma functions would lose its precision.
MAX_SIZE = 1e9
MIN_CLASSICAL_SIZE, VARIANCE_TOLERANCE, MAX_ITERATION_COUNT = 1e-4, 1e-4, 25


class NegativeBinomial2(Family):
    name, title = "negbinomial2", "NegBinomial2"
    is_count = True
    scale_name, scale_meaning = "size", "size, in variance = mean + mean**2 / size"
    # The extra coefficient of variation, 1 / sqrt(size), is HalfNormal(1).
    scale_prior = Prior("InverseGamma", alpha=0.5, beta=0.5)

    def create_distribution(self, mean: Any, scale: Any, trials: Any) -> Any:
        return pm.NegativeBinomial.dist(mu=mean, alpha=scale)

    def compute_variance(self, mean: Any, scale: Any, trials: Any) -> Any:
        return mean + mean**2 / scale

    def declare(self, name: str, eta: Any, scale: Any, trials: Any, observed: Any) -> Any:
        options = {"dtype": "int64", "class_name": self.title, "observed": observed, "dims": "row"}
        return CustomDistribution(
            name, eta, scale, logp=_build_logp, random=_draw_counts, **options
        )

    def compute_log_density(self, y: Any, eta: Any, scale: Any, trials: Any) -> np.ndarray:
        size = np.minimum(scale, MAX_SIZE)
        log_odds = eta - np.log(size)
        log_coefficient = -np.log(y + size) - scipy.special.betaln(size, y + 1)
        return log_coefficient + y * log_odds - (y + size) * np.logaddexp(0, log_odds)

    def compute_score(self, y: Any, eta: Any, scale: Any, trials: Any) -> np.ndarray:
        mean = np.exp(eta)
        return (y - mean) / (1 + mean / scale)

    def compute_curvature(self, y: Any, eta: Any, scale: Any, trials: Any) -> np.ndarray:
        mean = np.exp(eta)
        return mean * (1 + y / scale) / (1 + mean / scale) ** 2

    def compute_log_curvature_slope(self, y: Any, eta: Any, scale: Any, trials: Any) -> Any:
        return np.tanh((np.log(scale) - eta) / 2)

    def compute_moments(self, eta: Any, scale: Any, trials: Any) -> tuple[np.ndarray, np.ndarray]:
        mean = np.exp(eta)
        return mean, self.compute_variance(mean, scale, trials)

    def draw_values(self, eta: Any, scale: Any, trials: Any, rng: np.random.Generator) -> Any:
        return _draw_counts(eta, scale, rng, None)

    def compute_initial_scale(self, y: np.ndarray) -> float:
        """A moment estimate from successive differences, which removes seasons and area means."""
        excess = max(np.mean(np.diff(y) ** 2) / 2 - y.mean(), y.mean() / 10)
        return float(np.mean(y**2) / excess)

    def compute_typical_weight(self, y: np.ndarray, trials: np.ndarray) -> float:
        return float(np.mean(y / (1 + y / self.compute_initial_scale(y))))

    def fit_maximum_likelihood(
        self,
        y: np.ndarray,
        x: pd.DataFrame,
        offset: np.ndarray,
        trials: np.ndarray,
        options: Mapping[str, Any],
    ) -> Any:
        """Alternate between the coefficients and the size, as R's ``MASS::glm.nb`` does."""
        import statsmodels.api as sm

        result, size = sm.GLM(y, x, sm.families.Poisson(), offset=offset).fit(), MAX_SIZE
        for _ in range(MAX_ITERATION_COUNT):
            previous_size, size = size, self._estimate_size(y, np.log(result.mu))
            model = sm.GLM(y, x, sm.families.NegativeBinomial(alpha=1 / size), offset=offset)
            previous_mean, result = result.mu, model.fit(np.asarray(result.params), **options)
            # Near the Poisson limit the size is undetermined, so the test is on the variances.
            variance_ratios = (1 + result.mu / size) / (1 + previous_mean / previous_size)
            if np.abs(np.log(variance_ratios)).max() < VARIANCE_TOLERANCE:
                return result
        raise ValueError(
            f"The classical estimate of size did not converge in {MAX_ITERATION_COUNT} "
            f"iterations; its last value was {size:.3g}. Use model.fit()."
        )

    def _estimate_size(self, y: np.ndarray, eta: np.ndarray) -> float:
        def compute_loss(log_size: float) -> float:
            return -self.compute_log_likelihood(y, eta, np.exp(log_size), 1)

        # At the upper bound, no row's variance exceeds its mean by more than 0.001%.
        bounds = np.log(MIN_CLASSICAL_SIZE), eta.max() + np.log(1e5)
        return float(np.exp(scipy.optimize.minimize_scalar(compute_loss, bounds=bounds).x))


def _build_logp(value: Any, eta: Any, size: Any) -> Any:
    """A faster and more precise form of the log density of `create_distribution`."""
    from zoo.ops.gamma import compute_log_rising_factorial

    size = pt.minimum(size, MAX_SIZE)
    log_odds = eta - pt.log(size)
    sizes, counts = pt.broadcast_arrays(size, value)
    rising = compute_log_rising_factorial(sizes.ravel(), counts.ravel())[0].reshape(sizes.shape)
    kernel = value * log_odds - (value + size) * pt.softplus(log_odds)
    return rising + kernel - pt.gammaln(value + 1)


def _draw_counts(eta: np.ndarray, shape: np.ndarray, rng: Any, size: Any) -> np.ndarray:
    """`shape` is the family's size parameter, and `size` is PyMC's name for the output's shape."""
    mean = np.exp(np.minimum(eta, MAX_LOG_MEAN))
    return rng.poisson(np.minimum(rng.gamma(shape, mean / shape, size), MAX_RATE))
