"""Pearson's dispersion, estimated jointly with any random effects."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from zoo.graph.response import Response
from zoo.graph.term import Intercept, Linear
from zoo.inference.blas import limit_blas_threads
from zoo.inference.latent_gaussian.approximation import Approximation
from zoo.inference.latent_gaussian.expansion import Expansion
from zoo.inference.latent_gaussian.hyperparameters import Hyperparameters
from zoo.inference.latent_gaussian.structure import Structure
from zoo.priors import Parameter, Prior, Priors

# A row whose fitted mean is below this fraction of the mean count is a structural zero, as at a
# clinic that is closed on Sundays. It carries no information about the dispersion.
STRUCTURAL_ZERO_FRACTION = 1e-5
# The search ends once the dispersion is below this fraction of its lower bound.
EARLY_STOP_FRACTION = 0.8


class _PearsonExpansion(Expansion):
    def compute_log_likelihood(self, scale: float) -> float:
        chi_square, is_included = _compute_chi_square(self._structure.y, self.eta)
        return -(chi_square / scale + is_included.sum() * np.log(scale)) / 2


def _compute_chi_square(y: np.ndarray, eta: np.ndarray) -> tuple[float, np.ndarray]:
    """Return Pearson's statistic, and a mask of the rows that are not structural zeros."""
    mean = np.exp(eta)
    is_included = (mean > STRUCTURAL_ZERO_FRACTION * y.mean()) | (y > 0)
    return float(np.sum((y - mean)[is_included] ** 2 / mean[is_included])), is_included


class _PearsonApproximation(Approximation):
    """Restricted maximum likelihood for the working normal model of a quasi-Poisson regression."""

    EXPANSION_TYPE, CORRECTS_SKEWNESS = _PearsonExpansion, False

    def _get_coefficient_priors(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """A very weak prior keeps the estimate finite for a level whose counts are all zero."""
        precisions = {x.name: 1e-8 * x.matrix.scales**2 for x in self.response.get_terms(Linear)}
        precisions |= {x.name: np.full(x.size, 1e-10) for x in self.response.get_terms(Intercept)}
        return {name: (np.zeros_like(x), x) for name, x in precisions.items()}

    def _create_hyperparameters(self, guesses: Mapping[str, float]) -> Hyperparameters:
        declared_priors, priors, scale = self.response.priors, Priors({}), str(self.response.scale)
        for name in set(guesses) - {scale}:
            priors.put(declared_priors.parameters[name], declared_priors[name])
        # Without random effects the estimate has a closed form, and needs no search.
        vague = Prior("LogNormal", mu=0, sigma=3) if len(priors) else Prior.from_value(1.0)
        priors.put(Parameter(scale, ""), vague)
        return Hyperparameters(priors, guesses)

    def _should_stop(self, coordinates: np.ndarray) -> bool:
        scale = self.response.get_scale(self.hyperparameters.evaluate(coordinates)[0])
        return scale < EARLY_STOP_FRACTION and scale < EARLY_STOP_FRACTION * self.lower_bound

    @cached_property
    def lower_bound(self) -> float:
        """An autoregression with near-zero persistence can absorb the Poisson noise."""
        response = self.response
        if not response.autoregressions:
            return 0.0
        terms = [term for term in response.terms if term not in response.autoregressions]
        structure = Structure.from_response(replace(response, terms=terms, cache={}))
        return min(1.0, _PearsonApproximation(structure).estimate())

    def estimate(self) -> float:
        structure = self.structure
        eta = structure.offset + structure.multiply(self.mode)
        chi_square, is_included = _compute_chi_square(structure.y, eta)
        # The trace of the hat matrix.
        parameter_count = self.weights[is_included] @ self.variances[1][is_included]
        if (row_count := is_included.sum()) - parameter_count < 0.5:
            raise ValueError(
                f"Too few rows: {row_count:,} training rows for {parameter_count:,.0f} parameters."
            )
        return float(chi_square / (row_count - parameter_count))


def get_pearson_fit(response: Response) -> _PearsonApproximation:
    if "pearson" not in response.cache:
        response.cache["pearson"] = _PearsonApproximation(Structure.get_cached(response))
    return response.cache["pearson"]


def pop_pearson_fit(response: Response) -> Approximation:
    """Remove the Pearson fit from the cache and return it, to warm-start `Approximation`."""
    get_pearson_fit(response)
    return response.cache.pop("pearson")


@limit_blas_threads
def compute_pearson_dispersion(response: Response) -> float:
    """Return the sum of squared Pearson residuals over the residual df, as in R's ``glm``."""
    if response.unhinted:
        raise ValueError(
            f"Pearson's dispersion does not support the term {response.unhinted[0].text}. Use "
            "family='negbinomial', or give the dispersion a prior."
        )
    fit = get_pearson_fit(response)
    estimate = fit.estimate()
    return estimate if estimate >= 1 else max(estimate, fit.lower_bound)
