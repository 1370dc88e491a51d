"""The normal family, for measurements."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pymc as pm

from zoo.families.family import Family
from zoo.families.links import IDENTITY
from zoo.families.predictive import Measurements, Predictive
from zoo.priors import Parameter, Prior


class Normal(Family):
    name = "normal"
    link = IDENTITY
    is_count = False
    is_gaussian = True
    has_proportional_weights = True
    scale_name = "sigma"

    def create_distribution(self, mean: Any, scale: Any, trials: Any) -> Any:
        return pm.Normal.dist(mean, scale)

    def compute_variance(self, mean: Any, scale: Any, trials: Any) -> Any:
        return scale**2

    def declare(self, name: str, eta: Any, scale: Any, trials: Any, observed: Any) -> Any:
        return pm.Normal(name, eta, scale, observed=observed, dims="row")

    def create_scale_parameter(self, name: str, column: str) -> Parameter:
        return Parameter(name, f"residual sd of {column}", f"units of {column}", lower=0)

    def create_scale_prior(self, create_residual_sd_prior: Callable[[], Prior]) -> Prior:
        return create_residual_sd_prior()

    def compute_score(self, y: Any, eta: Any, scale: Any, trials: Any) -> np.ndarray:
        return (y - eta) / scale**2

    def compute_curvature(self, y: Any, eta: Any, scale: Any, trials: Any) -> np.ndarray:
        return np.full(len(y), scale**-2.0)

    def compute_log_curvature_slope(self, y: Any, eta: Any, scale: Any, trials: Any) -> Any:
        return np.zeros_like(eta)

    def create_predictive(self, eta: Any, scale: Any, trials: Any) -> Predictive:
        return Measurements(eta, scale**2)

    def create_integrated_predictive(
        self, eta_mean: Any, eta_variance: Any, scale: Any, trials: Any
    ) -> Predictive:
        return Measurements(eta_mean, eta_variance + scale**2)

    def compute_variance_factor(self, scale: Any) -> Any:
        return scale**2

    def compute_initial_eta(self, y: np.ndarray, trials: np.ndarray) -> np.ndarray:
        return y

    def compute_initial_scale(self, y: np.ndarray) -> float:
        return y.std() / 2

    def compute_typical_weight(self, y: np.ndarray, trials: np.ndarray) -> float:
        return 2 / y.var()

    def compute_max_step(self, eta: Any, scale: Any, trials: Any) -> Any:
        return np.inf
