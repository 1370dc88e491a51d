"""The negative binomial family whose variance is ``dispersion * mean`` (NB1)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import scipy

from zoo.families.family import CURVATURE_FLOOR_DIVISOR
from zoo.families.poisson import LinearVarianceFamily
from zoo.families.predictive import draw_counts
from zoo.priors import Prior
from zoo.priors.custom import CustomDistribution


class NegativeBinomial(LinearVarianceFamily):
    name, title = "negbinomial", "NegBinomial"
    scale_name, scale_meaning, scale_units = "dispersion", "variance over mean", "ratio"
    scale_bounds = (1, None)
    # The inverse of the dispersion is uniform from 0 to 1.
    scale_prior = Prior("Pareto", alpha=1, m=1)

    def create_distribution(self, mean: Any, scale: Any, trials: Any) -> Any:
        return pm.NegativeBinomial.dist(n=mean / (scale - 1), p=1 / scale)

    def declare(self, name: str, eta: Any, scale: Any, trials: Any, observed: Any) -> Any:
        options = {"dtype": "int64", "class_name": self.title, "observed": observed, "dims": "row"}
        return CustomDistribution(name, eta, scale, logp=_build_logp, random=draw_counts, **options)

    def compute_log_kernel(self, y: Any, eta: Any, scale: float, trials: Any) -> float:
        return self.compute_log_likelihood(y, eta, scale, trials)

    def compute_score(self, y: Any, eta: Any, scale: Any, trials: Any) -> np.ndarray:
        if scale < 1 + 1e-6:
            return super().compute_score(y, eta, scale, trials)
        size = np.exp(eta) / (scale - 1)
        return size * (
            scipy.special.digamma(y + size) - scipy.special.digamma(size) - np.log(scale)
        )

    def compute_curvature(self, y: Any, eta: Any, scale: Any, trials: Any) -> np.ndarray:
        step = 1e-3
        above, below = (self.compute_score(y, eta + x, scale, trials) for x in (step, -step))
        # At a count far above its mean, the log-likelihood is not concave.
        floor = super().compute_curvature(y, eta, scale, trials) / CURVATURE_FLOOR_DIVISOR
        return np.maximum((below - above) / (2 * step), floor)

    def fit_maximum_likelihood(
        self,
        y: np.ndarray,
        x: pd.DataFrame,
        offset: np.ndarray,
        trials: np.ndarray,
        options: Mapping[str, Any],
    ) -> Any:
        import statsmodels.api as sm

        poisson = super().fit_maximum_likelihood(y, x, offset, trials, options)
        start = [*poisson.params, max(poisson.pearson_chi2 / poisson.df_resid - 1, 0.01)]
        model = sm.NegativeBinomial(y, x, loglike_method="nb1", offset=offset)
        return model.fit(start, method="newton", maxiter=100, disp=False, **options)


def _build_logp(value: Any, eta: Any, dispersion: Any) -> Any:
    """A faster form of the log density of `NegativeBinomial.create_distribution`."""
    from zoo.ops.gamma import compute_log_rising_factorial

    size, value = pt.broadcast_arrays(pt.exp(eta) / (dispersion - 1), value)
    rising = compute_log_rising_factorial(size.ravel(), value.ravel())[0].reshape(size.shape)
    log_probability = pt.log(dispersion - 1) - pt.log(dispersion)
    return rising + value * log_probability - size * pt.log(dispersion) - pt.gammaln(value + 1)
