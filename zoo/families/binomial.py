"""The binomial family, with a logit link."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import scipy

from zoo.families.family import Family
from zoo.families.links import LOGIT
from zoo.priors.custom import CustomDistribution


class Binomial(Family):
    name = "binomial"
    link = LOGIT
    is_count = True
    has_trials = True

    def create_distribution(self, mean: Any, scale: Any, trials: Any) -> Any:
        return pm.Binomial.dist(trials, mean)

    def compute_variance(self, mean: Any, scale: Any, trials: Any) -> Any:
        return trials * mean * (1 - mean)

    def declare(self, name: str, eta: Any, scale: Any, trials: Any, observed: Any) -> Any:
        options = {"dtype": "int64", "class_name": self.title, "observed": observed, "dims": "row"}
        return CustomDistribution(
            name, eta, trials, logp=_build_logp, random=_draw_counts, **options
        )

    def get_dispersion_advice(self) -> str | None:
        return (
            "The binomial family has no dispersion. Under autocorrelation=True, the default, daily "
            "effects absorb extra variation. Otherwise write a beta-binomial zoo.Family."
        )

    def compute_log_density(self, y: Any, eta: Any, scale: Any, trials: Any) -> np.ndarray:
        log_coefficient = -np.log1p(trials) - scipy.special.betaln(trials - y + 1, y + 1)
        return log_coefficient + y * eta - trials * np.logaddexp(0, eta)

    def compute_score(self, y: Any, eta: Any, scale: Any, trials: Any) -> np.ndarray:
        return y - trials * LOGIT.invert(eta)

    def compute_curvature(self, y: Any, eta: Any, scale: Any, trials: Any) -> np.ndarray:
        return trials * LOGIT.differentiate(eta)

    def compute_log_curvature_slope(self, y: Any, eta: Any, scale: Any, trials: Any) -> Any:
        return -np.tanh(eta / 2)

    def compute_moments(self, eta: Any, scale: Any, trials: Any) -> tuple[np.ndarray, np.ndarray]:
        return trials * LOGIT.invert(eta), trials * LOGIT.differentiate(eta)

    def draw_values(self, eta: Any, scale: Any, trials: Any, rng: np.random.Generator) -> Any:
        return _draw_counts(eta, trials, rng, None)

    def compute_typical_weight(self, y: np.ndarray, trials: np.ndarray) -> float:
        return float(y.mean() * (1 - y.mean() / trials.mean()))

    def fit_maximum_likelihood(
        self,
        y: np.ndarray,
        x: pd.DataFrame,
        offset: np.ndarray,
        trials: np.ndarray,
        options: Mapping[str, Any],
    ) -> Any:
        import statsmodels.api as sm

        counts = np.column_stack([y, trials - y])
        return sm.GLM(counts, x, sm.families.Binomial(), offset=offset).fit(**options)


def _build_logp(value: Any, eta: Any, trials: Any) -> Any:
    """Unlike PyMC's, it has a finite gradient where the probability rounds to 0 or 1."""
    log_coefficient = (
        pt.gammaln(trials + 1) - pt.gammaln(value + 1) - pt.gammaln(trials - value + 1)
    )
    return log_coefficient + value * eta - trials * pt.softplus(eta)


def _draw_counts(eta: np.ndarray, trials: np.ndarray, rng: Any, size: Any) -> np.ndarray:
    return rng.binomial(np.asarray(trials).astype(np.int64), LOGIT.invert(eta), size)
