"""Coordinates for blocks of coefficients, whatever their priors.

Under a hierarchical prior, a block is standardised by its posterior given its hyperparameters. The
coordinates then scale with the prior, which removes the funnel.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy
from pytensor import shared

from zoo.graph.declaration import Declaration
from zoo.inference.reparameterization.whitening import Normal, Preconditioner, Reparameterisation
from zoo.priors import Prior
from zoo.priors.checking import draw_prior_samples
from zoo.priors.variables import Declared


def build_coefficient_coordinates(
    declaration: Declaration, normal: Normal, prior_mean: np.ndarray, prior_precision: np.ndarray
) -> Preconditioner:
    """``normal`` approximates the posterior under normal priors of this mean and precision."""
    priors, preconditioner = declaration.priors, Preconditioner(normals=[normal])
    for name, span in normal.spans.items():
        declared, prior = declaration.declared.get(name), priors.get(name)
        if declared is None or (prior is not None and priors.is_plain_normal(name)):
            continue
        if declared.normal is None:
            preconditioner |= _initialise_near_mode(declaration, name, normal.mode[span])
            continue
        # The likelihood's information about this block, with the other blocks integrated out.
        precision = np.linalg.inv(np.linalg.inv(normal.precision)[span, span])
        information = precision - np.diag(prior_precision[span])
        rhs = precision @ normal.mode[span] - prior_precision[span] * prior_mean[span]
        preconditioner |= _precondition_hierarchical(name, declared, prior, information, rhs)
    return preconditioner


def _initialise_near_mode(declaration: Declaration, name: str, mode: np.ndarray) -> Preconditioner:
    priors, prior = declaration.priors, declaration.priors[name]
    if not prior.centered or (prior.is_nested and prior.distribution != "Truncated"):
        return Preconditioner()
    shape = -1 if priors.parameters[name].dim else ()
    return Preconditioner(starts={name: priors.find_nearest_draws(name, mode).reshape(shape)})


def _precondition_hierarchical(
    name: str, declared: Declared, prior: Prior | None, information: np.ndarray, rhs: np.ndarray
) -> Preconditioner:
    assert declared.normal is not None
    mean, sd = declared.normal
    mu = None if prior is None else prior.parameters.get("mu")
    eigenvalues, axes = np.linalg.eigh(information)
    eigenvalues = eigenvalues.clip(0)
    has_one_sd = pt.as_tensor(sd).ndim == 0
    leading: dict[tuple[str, ...], Reparameterisation] = {}
    if has_one_sd and isinstance(mu, Prior) and _is_plain_scalar(mu):
        leading[(f"{name}_mu",)] = _reparameterise_common_mean(
            mu, sd, eigenvalues, axes.sum(axis=0), rhs @ axes
        )

    def reparameterise(standard: Any, get_value: Any) -> tuple[Any, Any]:
        centre, spread = (get_value(x) * shared(np.ones(len(rhs))) for x in (mean, sd))
        scaled_rhs = spread * (shared(rhs) - shared(information) @ centre)
        if has_one_sd:
            variance = 1 / (1 + shared(eigenvalues) * spread**2)
            rotated = variance * (shared(axes.T.copy()) @ scaled_rhs) + pt.sqrt(variance) * standard
            offset, log_jacobian = shared(axes) @ rotated, pt.log(variance).sum() / 2
        else:
            offset, log_jacobian = _transform_with_vector_sd(
                information, spread, scaled_rhs, standard
            )
        if declared.free is declared.tensor:
            return centre + spread * offset, log_jacobian + pt.log(spread).sum()
        return offset, log_jacobian

    return Preconditioner(leading=leading | {(declared.free.name,): reparameterise})


def _is_plain_scalar(prior: Prior) -> bool:
    is_unbounded = prior.distribution in ("Normal", "StudentT", "Cauchy", "Laplace", "Logistic")
    return is_unbounded and prior.centered and not (prior.dims or prior.is_nested)


def _reparameterise_common_mean(
    prior: Prior, sd: Any, eigenvalues: np.ndarray, ones: np.ndarray, rhs: np.ndarray
) -> Reparameterisation:
    """Reparameterise a block's prior mean given ``sd``. Arrays use the information's eigenbasis."""
    low, middle, high = np.quantile(draw_prior_samples(prior), [0.16, 0.5, 0.84])
    prior_precision = np.array((2 / (high - low)) ** 2)

    def reparameterise(standard: Any, get_value: Any) -> tuple[Any, Any]:
        weights = shared(ones) / (1 + shared(eigenvalues) * get_value(sd) ** 2)
        precision = weights @ shared(eigenvalues * ones) + shared(prior_precision)
        mean = (weights @ shared(rhs) + shared(prior_precision * middle)) / precision
        return mean + standard / pt.sqrt(precision), -pt.log(precision) / 2

    return reparameterise


def _transform_with_vector_sd(
    information: np.ndarray, sd: Any, rhs: Any, standard: Any
) -> tuple[Any, Any]:
    from zoo.ops.sparse_cholesky import build_pattern, transform_by_precision

    pattern = build_pattern(scipy.sparse.csc_array(np.tri(len(information))))
    columns, rows = np.triu_indices(len(information))
    matrix = shared(information[rows, columns]) * sd[shared(rows)] * sd[shared(columns)]
    return transform_by_precision(matrix + shared(1.0 * (rows == columns)), pattern, rhs, standard)
