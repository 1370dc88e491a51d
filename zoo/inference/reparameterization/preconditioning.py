"""Build the sampling coordinates of a response's parameters from its terms' hints."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt
import scipy
from pytensor import shared

from zoo.graph.declaration import Declaration
from zoo.graph.evaluation import find_free_ancestors
from zoo.graph.response import Response
from zoo.graph.term import GroupEffect, Intercept, LatentEffect, LatentNormal, Linear
from zoo.inference.latent_gaussian.approximation import Approximation
from zoo.inference.latent_gaussian.prior import FLAT_SD
from zoo.inference.latent_gaussian.structure import Structure
from zoo.inference.reparameterization import coefficient_scales, shrinkage
from zoo.inference.reparameterization.whitening import Normal, Preconditioner, Reparameterisation

# Up to this many levels, a random intercept is whitened jointly with the coefficients.
MAX_DENSE_LEVEL_COUNT = 100


class LazyPreconditioner(NamedTuple):
    """A term's lazily built preconditioner, for the model part that contains ``variable``."""

    variable: str
    make: Callable[[], Preconditioner]


def build_preconditioner(
    declaration: Declaration, names: set[str], responses: list[Response]
) -> Preconditioner:
    """``names`` are the part's free variables."""
    preconditioner = Preconditioner()
    for hint in declaration.find(LazyPreconditioner):
        if hint.variable in names:
            preconditioner |= hint.make()
    # If responses share a term, only the first response is approximated.
    covered_names: set[str] = set()
    approximations = []
    for response in responses:
        if not covered_names & (term_names := {term.name for term in response.terms}):
            approximations.append(_approximate_response(response))
            covered_names |= term_names
    for latent in declaration.find(LatentNormal):
        if latent.name in names:
            preconditioner |= Preconditioner(
                trailing={
                    (latent.name,): _reparameterise_latent(declaration, latent, approximations)
                },
                shifts=_build_intercept_shifts(declaration, latent, responses),
            )
    for approximation in approximations:
        preconditioner |= _precondition_hyperparameters(approximation) | _precondition_coefficients(
            declaration, approximation
        )
        preconditioner |= _precondition_sparse_effects(approximation)
    return preconditioner


def _approximate_response(response: Response) -> Approximation:
    """Return an approximation in which each term is either all dense or all sparse."""
    sparse_terms = [term for term in response.get_terms(LatentEffect) if _is_sparse(term)]
    start = response.cache.get("approximation")
    if start is None and response.warm_starts:
        start = response.warm_starts[0]()
    return Approximation(Structure.from_response(response, sparse_terms), start)


def _list_sparse_terms(response: Response) -> list[LatentEffect]:
    return [x for x in response.get_terms(LatentEffect) if x.precision and _is_sparse(x)]


def _is_sparse(term: LatentEffect) -> bool:
    if isinstance(term, GroupEffect) and term.sd is not None and term.persistence is None:
        return term.size > MAX_DENSE_LEVEL_COUNT or term.is_by_date
    # A constrained term keeps the coordinates of its own transform.
    return term.precision is None or not len(term.precision.constraints)


def _precondition_hyperparameters(approximation: Approximation) -> Preconditioner:
    hyperparameters, parameter_values = (
        approximation.hyperparameters,
        approximation.parameter_values,
    )
    if not hyperparameters.names:
        return Preconditioner()
    covariance_factor = hyperparameters.spreads[:, None] * approximation.covariance_factor
    starts = {name: parameter_values[name] for name in hyperparameters.names}
    warps = {
        term.sd: _build_sd_warp(approximation, term)
        for term in approximation.response.get_terms(GroupEffect)
        if term.sd in starts
    }
    return Preconditioner(starts, {tuple(hyperparameters.names): covariance_factor}, warps)


def _build_sd_warp(approximation: Approximation, term: GroupEffect) -> Reparameterisation:
    """Return a map from linear steps to a step in log sd, which makes the posterior more normal.

    The data identify the sd of an autoregression's innovations, so the step applies to that sd. If
    they bound it only from above, its log has a long left tail and a sharp right cutoff. A softplus
    instead of the exponential reduces that asymmetry.
    """
    hyperparameters, name, start = approximation.hyperparameters, term.persistence, 2.0
    size = np.logaddexp(0, start)
    rate = size / scipy.special.expit(start)

    def compute_log_sd_ratio(persistence: Any, library: Any = np) -> Any:
        return library.log1p(-(persistence**2)) / 2

    def warp(steps: Any, get_value: Callable[[Any], Any]) -> tuple[Any, Any]:
        step, change = steps[term.sd], 0.0
        if name in hyperparameters.names:
            index = hyperparameters.names.index(name)
            coordinate = approximation.coordinates[index]
            log_ratio, perturbed_log_ratio = (
                compute_log_sd_ratio(hyperparameters.evaluate_parameter(index, x)[0])
                for x in (coordinate, coordinate + 1e-3)
            )
            slope = (perturbed_log_ratio - log_ratio) / (1e-3 * hyperparameters.spreads[index])
            step = step + shared(np.array(slope)) * steps[name]
            change = compute_log_sd_ratio(get_value(name), pt) - shared(np.array(log_ratio))
        inner = start + rate * step
        log_size = pt.log(pt.softplus(inner))
        return log_size - np.log(size) - change, (
            np.log(rate) - pt.softplus(-inner) - log_size
        ).sum()

    return warp


def _precondition_coefficients(
    declaration: Declaration, approximation: Approximation
) -> Preconditioner:
    structure, first = approximation.structure, approximation.structure.layout.sparse_size
    ends = sorted((x[0], x[-1] + 1, name) for name, x in structure.positions.items())
    spans = {name: slice(start - first, end - first) for start, end, name in ends if start >= first}
    cholesky = approximation.factor.dense_cholesky
    normal = Normal(spans, approximation.mode[first:], cholesky @ cholesky.T)
    if terms := _list_sparse_terms(approximation.response):
        scales = partial(coefficient_scales.compute_axis_scales, approximation, terms)
        normal = normal._replace(scales=scales)
    matrix = np.zeros(structure.layout.entry_count)
    approximation.prior.add_to(matrix, approximation.parameter_values)
    prior = approximation.prior.mean[first:], matrix[structure.layout.diagonal[first:]]
    return shrinkage.build_coefficient_coordinates(declaration, normal, *prior)


def _precondition_sparse_effects(approximation: Approximation) -> Preconditioner:
    """Precondition the sparse effects by their Gaussian approximation given all other parameters.

    The graph conditions on the strata's levels, but the precision is sparse only if it includes
    them. So they are sampled as auxiliary variables, whose conditional normal density leaves the
    posterior of the other parameters unchanged.
    """
    response, structure = approximation.response, approximation.structure
    terms = _list_sparse_terms(response)
    if not terms:
        return Preconditioner()
    layout, rows, weights = structure.layout, response.training_rows, approximation.weights
    working = approximation.eta - structure.offset + approximation.score / weights.clip(1e-300)
    others = [term.tensor for term in response.terms if term not in (*terms, *response.strata)]
    parameters = [name for x in structure.latent_terms for name in x.parameter_names.values()]
    information = approximation.expansion.information[: layout.sparse_entry_count]
    design = structure.sparse_design[:, : layout.sparse_size].tocoo()
    row_indices, positions = (shared(x.astype(np.uint32)) for x in design.coords)

    def reparameterise(standard: Any, get_value: Callable[[Any], Any]) -> tuple[list[Any], Any]:
        from zoo.ops.sparse_cholesky import transform_by_precision

        ratio = 1.0
        if response.scale is not None:
            factor_at_mode, factor = coefficient_scales.build_variance_factors(
                approximation, get_value(response.scale)
            )
            ratio = factor_at_mode / factor
        base_predictor = sum(get_value(tensor) for tensor in others) + shared(
            np.zeros(len(response.days))
        )
        if len(rows) < len(response.days):
            base_predictor = base_predictor[shared(rows)]
        residuals = shared(working) - base_predictor
        products = shared(design.data * weights[design.row]) * residuals[row_indices]
        rhs = ratio * shared(np.zeros(layout.sparse_size))[positions].inc(products)
        prior = approximation.prior.build_entry_tensor(
            {name: get_value(name) for name in parameters}, len(information)
        )
        effects, log_jacobian = transform_by_precision(
            ratio * shared(information) + prior, layout.pattern, rhs, standard
        )
        for strata in response.strata:
            residuals = residuals[row_indices].inc(shared(-design.data) * effects[positions])
            levels, codes = effects[shared(structure.positions[strata.name])], strata.codes[rows]
            level_precision = ratio * shared(np.bincount(codes, weights, strata.size)) + FLAT_SD**-2
            slopes = (-levels / FLAT_SD**2)[shared(codes)].inc(ratio * shared(weights) * residuals)
            log_jacobian += (pt.log(level_precision) - slopes**2 / level_precision).sum() / 2
        return [effects[shared(structure.positions[term.name])] for term in terms], log_jacobian

    names = tuple(term.name for term in terms)
    auxiliary = sum(strata.size for strata in response.strata)
    return Preconditioner(trailing={names: reparameterise}, auxiliary={names: auxiliary})


def _reparameterise_latent(
    declaration: Declaration, latent: LatentNormal, approximations: list[Approximation]
) -> Reparameterisation:
    """Centre the errors on their conditional mean, to decorrelate them from the slopes."""
    size, score_loadings = int(np.prod(declaration.get_variable_shape(latent.name))), {}
    for approximation in approximations:
        response, score = approximation.response, approximation.score
        for term in response.get_terms(Linear):
            if term.latent is not None and term.latent.variable == latent.name:
                cells = term.latent.cells[response.training_rows]
                by_lag = np.column_stack([np.bincount(at_lag, score, size) for at_lag in cells.T])
                score_loadings[term.name] = by_lag @ term.latent.basis

    def reparameterise(standard: Any, get_value: Callable[[Any], Any]) -> tuple[Any, Any]:
        ones, sd = (
            shared(np.ones(declaration.get_variable_shape(latent.name))),
            get_value(latent.sd),
        )
        log_jacobian = shared(np.array(size)) * pt.log(sd).mean()
        sd = (sd * ones).ravel() if sd.ndim else sd
        errors = standard + sum(
            shared(loading) @ get_value(name) * sd for name, loading in score_loadings.items()
        )
        return (get_value(latent.mean) * ones).ravel() + sd * errors, log_jacobian

    return reparameterise


def _build_intercept_shifts(
    declaration: Declaration, latent: LatentNormal, responses: list[Response]
) -> dict[str, Any]:
    """Shift each intercept by its rows' mean latent exposure, to remove a posterior ridge."""
    upstream = {
        source.name for source in find_free_ancestors(declaration.pymc, pt.as_tensor(latent.mean))
    }
    shifts = {}
    for response in responses:
        linear, intercepts = response.get_terms(Linear), response.get_terms(Intercept)
        slopes = [term for term in linear if term.latent and term.latent.variable == latent.name]
        if slopes and intercepts and not upstream & {term.name for term in response.terms}:
            shifts[intercepts[0].name] = partial(
                _compute_intercept_shift, latent, intercepts[0], slopes
            )
    return shifts


def _compute_intercept_shift(
    latent: LatentNormal,
    intercept: Intercept,
    slopes: list[Linear],
    get_value: Callable[[Any], Any],
) -> Any:
    codes, shift = intercept.codes, 0
    row_weights = 1 / np.bincount(codes)[codes]
    for term in slopes:
        assert term.latent is not None
        column_means = np.zeros((intercept.size, len(term.matrix.labels)))
        np.add.at(column_means, codes, row_weights[:, None] * term.matrix.values)
        # Every lag has nearly the same mean as the first.
        row_means = get_value(latent.mean).ravel()[shared(term.latent.cells[:, 0].copy())]
        means = shared(np.zeros(intercept.size))[shared(codes)].inc(shared(row_weights) * row_means)
        coefficients = pt.atleast_1d(get_value(term.name))
        total = (shared(term.latent.basis.sum(axis=0)) * coefficients).sum()
        shift += shared(column_means) @ coefficients - means * total
    return shift
