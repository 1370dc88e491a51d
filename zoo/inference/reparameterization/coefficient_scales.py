"""How the coefficients' posterior sds change with the sd and the correlation of the daily effects.

A slow autoregression and a spline of time explain the same variation, so the posterior sds of the
spline's coefficients grow with the autoregression's. Fixed scales would produce a funnel.

Each direction of the coefficients is estimated by a weighted sum of the rows. An autoregression
adds to that sum's variance in proportion to its spectral density, at the frequency of the weights.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import shared

from zoo.graph.term import GroupEffect, LatentEffect
from zoo.inference.latent_gaussian.approximation import Approximation


def compute_axis_scales(
    approximation: Approximation, terms: list[LatentEffect], covariance_factor: np.ndarray
) -> tuple[np.ndarray, Callable[[Callable[[Any], Any]], Any]]:
    """Return a rotation of ``covariance_factor``, and a function for the sd along each column.

    ``covariance_factor`` is that of the coefficients, at the hyperparameters' mode. The sds are a
    function of the hyperparameters.
    """
    hyperparameters = approximation.hyperparameters
    parameter_values = approximation.parameter_values
    variances = dict(
        zip(hyperparameters.names, np.sum(approximation.covariance_factor**2, axis=1), strict=True)
    )
    errors, term_matrices = approximation.factor.compute_sparse_response(covariance_factor), []
    rotation_matrix = np.zeros((covariance_factor.shape[1],) * 2)
    for term in terms:
        assert term.precision is not None
        term_errors = errors[approximation.structure.positions[term.name]]
        precision = term.precision.compute_matrix(term.select_hyperparameters(parameter_values))
        weights = precision @ term_errors
        term_matrices.append((term, term_errors.T @ weights, weights.T @ weights))
        rotation_matrix += sum(variances.get(x, 0) for x in term.sd_names) * term_matrices[-1][1]
    rotation = np.linalg.eigh(rotation_matrix)[1]

    parts, noise = [], np.ones(len(rotation))
    for term, variance_matrix, norms in term_matrices:
        term_variance, norm = (
            np.vecdot(rotation.T, (x @ rotation).T).clip(1e-300) for x in (variance_matrix, norms)
        )
        cosine = np.zeros(len(term_variance))
        if isinstance(term, GroupEffect) and term.persistence is not None:
            rho, density = (
                parameter_values[term.persistence],
                term_variance / norm / parameter_values[str(term.sd)] ** 2,
            )
            cosine = ((1 + rho**2 - (1 - rho**2) / density) / (2 * rho)).clip(-1, 1)
        parts.append(
            (
                term,
                term_variance
                / _compute_spectral_density(term, parameter_values.__getitem__, cosine),
                cosine,
            )
        )
        noise -= term_variance

    def compute_sds(get_value: Callable[[Any], Any]) -> Any:
        variance = shared(noise.clip(1e-3))
        if (scale := approximation.response.scale) is not None:
            factor_at_mode, factor = build_variance_factors(approximation, get_value(scale))
            variance = variance / factor_at_mode * factor
        for term, size, cosine in parts:
            variance += shared(size) * _compute_spectral_density(term, get_value, shared(cosine))
        return pt.sqrt(variance)

    return rotation, compute_sds


def build_variance_factors(approximation: Approximation, scale: Any) -> tuple[Any, Any]:
    """Return tensors for the divisor of the rows' weights, at the mode and at ``scale``.

    If the divisor differs between rows, that of a typical row suffices for preconditioning.
    """
    family, weights = approximation.family, approximation.weights
    if family.has_proportional_weights:
        factor = family.compute_variance_factor
        return shared(np.array(factor(approximation.scale))), factor(scale)
    mean = shared(np.array(family.link.invert(np.average(approximation.eta, weights=weights))))
    trials = shared(np.array(np.average(approximation.structure.trials, weights=weights)))
    return (
        family.compute_variance(mean, shared(np.array(approximation.scale)), trials),
        family.compute_variance(mean, scale, trials),
    )


def _compute_spectral_density(
    term: LatentEffect, get_value: Callable[[Any], Any], cosine: Any
) -> Any:
    if not isinstance(term, GroupEffect) or term.persistence is None:
        return get_value(term.sd_names[0]) ** 2 if term.sd_names else 1.0
    rho = get_value(term.persistence)
    return get_value(term.sd) ** 2 * (1 - rho**2) / ((1 - rho) ** 2 + 2 * rho * (1 - cosine))
