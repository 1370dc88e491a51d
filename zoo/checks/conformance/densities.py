"""The densities that the fast samplers and LOO use, against PyMC's."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from zoo.checks.conformance.sample import Comparison, Sample
from zoo.checks.loo.densities import compute_log_prior
from zoo.graph.draws import Draws
from zoo.graph.response import Response
from zoo.graph.term import GaussianEffect, Intercept, LatentEffect, Linear


def compare_log_densities(sample: Sample) -> Iterator[Comparison]:
    """Compare each factor that a fast sampler takes from the priors' table and the terms."""
    draws = Draws(sample.draws)
    log_priors = compute_log_prior(sample.model.priors, sample.draws)
    actual = {str(name): values.values[0] for name, values in log_priors.items()}
    for response in sample.declaration.responses.values():
        for term in response.get_terms(GaussianEffect):
            if term.precision is not None:
                actual[term.name] = _compute_latent_log_prior(response, term, draws)
    free_names = {variable.name for variable in sample.built.free_RVs}
    names = [name for name in actual if name in free_names]
    expected = _compute_with_pymc(pm.stats.compute_log_prior, sample, var_names=names)
    for name in names:
        totals = expected[name].values.reshape(draws.count, -1).sum(axis=1)
        yield Comparison.from_values(f"prior of {name}", actual[name], totals)

    expected = _compute_with_pymc(pm.compute_log_likelihood, sample)
    for name, response in sample.declaration.responses.items():
        rows, totals = response.training_rows, np.empty(draws.count)
        predictors, scales = _sum_hinted_terms(response, draws), response.get_scale_draws(draws)
        for index, (predictor, scale) in enumerate(zip(predictors, scales, strict=True)):
            totals[index] = response.family.compute_log_likelihood(
                response.observed[rows], predictor[rows], scale, response.trials[rows]
            )
        # The difference, since a relative error would hide a fault in a long series.
        difference = totals - expected[name].values[0].sum(axis=1)
        yield Comparison.from_values(f"likelihood of {name}", difference / np.sqrt(len(rows)), 0)


def compare_pointwise_likelihoods(sample: Sample) -> Iterator[Comparison]:
    expected = _compute_with_pymc(pm.compute_log_likelihood, sample)
    for name, response in sample.declaration.responses.items():
        rows = response.training_rows
        predictive = response.predictive(Draws(sample.draws), rows)
        actual = predictive.log_likelihood(response.observed[rows])
        yield Comparison.from_values(name, actual, expected[name].values[0])


def _compute_with_pymc(function: Any, sample: Sample, **options: Any) -> xr.Dataset:
    return function(
        xr.DataTree.from_dict({"posterior": sample.posterior}),
        model=sample.built,
        extend_inferencedata=False,
        progressbar=False,
        compile_kwargs={"mode": "FAST_COMPILE"},
        **options,
    )


def _sum_hinted_terms(response: Response, draws: Draws) -> np.ndarray:
    """Return the linear predictor by draw and row, from the hints wherever a term has one."""
    total = np.tile(response.offset, (draws.count, 1))
    for term in response.terms:
        if isinstance(term, Linear) and term.latent is None:
            total += term.get_coefficients(draws) @ term.matrix.values.T
        elif isinstance(term, Intercept) and term.name in draws:
            total += draws[term.name].reshape(draws.count, -1)[:, term.codes]
        elif isinstance(term, LatentEffect) and term.name in draws:
            total += draws[term.name] @ term.design_matrix.T
        else:
            total += response.evaluate_term(term, draws, slice(None))
    return total


def _compute_latent_log_prior(response: Response, term: GaussianEffect, draws: Draws) -> np.ndarray:
    precision, totals = term.precision, np.empty(draws.count)
    assert precision is not None
    by_draw = {key: response.get_scalar_draws(x, draws) for key, x in term.parameter_names.items()}
    for index, levels in enumerate(draws[term.name].astype(float)):
        values = {key: x[index] for key, x in by_draw.items()}
        squares = levels @ (precision.compute_matrix(values) @ levels)
        totals[index] = (precision.compute_log_determinant(values, np) - squares) / 2
    return totals - precision.rank * np.log(2 * np.pi) / 2
