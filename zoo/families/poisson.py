"""The Poisson family."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from zoo.families.family import Family
from zoo.families.predictive import Counts, Predictive

INITIAL_DISPERSION = 1.3


class LinearVarianceFamily(Family):
    """Counts whose variance is the scale times the mean."""

    is_count = True
    has_proportional_weights = True
    supports_strata = True

    def compute_variance(self, mean: Any, scale: Any, trials: Any) -> Any:
        return scale * mean

    def compute_score(self, y: Any, eta: Any, scale: Any, trials: Any) -> np.ndarray:
        return self.compute_score_and_weight(y, eta, scale, trials)[0]

    def compute_curvature(self, y: Any, eta: Any, scale: Any, trials: Any) -> np.ndarray:
        return self.compute_score_and_weight(y, eta, scale, trials)[1]

    def compute_log_curvature_slope(self, y: Any, eta: Any, scale: Any, trials: Any) -> Any:
        return np.ones_like(eta)

    def compute_score_and_weight(
        self, y: Any, eta: Any, scale: Any, trials: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's score and IRLS weight, from the mean and variance alone."""
        mean = np.exp(eta)
        return (y - mean) / scale, mean / scale

    def compute_log_kernel(self, y: Any, eta: Any, scale: float, trials: Any) -> float:
        return float(y @ eta - np.exp(eta).sum()) / scale

    def create_predictive(self, eta: Any, scale: Any, trials: Any) -> Predictive:
        return Counts(eta, scale, self.is_quasi)

    def compute_variance_factor(self, scale: Any) -> Any:
        return scale

    def compute_initial_scale(self, y: np.ndarray) -> float:
        return INITIAL_DISPERSION

    def compute_typical_weight(self, y: np.ndarray, trials: np.ndarray) -> float:
        return y.mean()

    def fit_maximum_likelihood(
        self,
        y: np.ndarray,
        x: pd.DataFrame,
        offset: np.ndarray,
        trials: np.ndarray,
        options: Mapping[str, Any],
    ) -> Any:
        import statsmodels.api as sm

        model = sm.GLM(y, x, sm.families.Poisson(), offset=offset)
        return model.fit(scale="X2" if self.is_quasi else None, **options)


class Poisson(LinearVarianceFamily):
    name = "poisson"

    def create_distribution(self, mean: Any, scale: Any, trials: Any) -> Any:
        return pm.Poisson.dist(mean)

    def declare(self, name: str, eta: Any, scale: Any, trials: Any, observed: Any) -> Any:
        return pm.Poisson(name, pt.exp(eta), observed=observed, dims="row")

    def get_dispersion_advice(self) -> str | None:
        return "Use family='quasipoisson'."
