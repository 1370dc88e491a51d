"""Choose a sampler for each part of a model.

A part takes a fast path only if hints cover every free variable in it. Any other part is sampled
from its declared density, so a missing hint costs time but does not change the posterior.
"""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from typing import Any

import numpy as np
import xarray as xr

from zoo.graph.declaration import Declaration
from zoo.graph.evaluation import find_free_ancestors
from zoo.graph.response import Response
from zoo.graph.term import GaussianEffect
from zoo.inference.latent_gaussian import laplace
from zoo.inference.latent_gaussian.approximation import Approximation
from zoo.inference.mcmc import gibbs, nuts, split_hmc
from zoo.inference.mcmc.compiling import Density
from zoo.inference.partition import Part, split_into_parts
from zoo.inference.reparameterization import preconditioning
from zoo.inference.reparameterization.whitening import Whitened
from zoo.inference.settings import Sampling, create_rng


@dataclass(frozen=True)
class Sampled:
    """Draws and the sampler's statistics by chain and draw, and which sampler ran on each part."""

    draws: Mapping[str, np.ndarray]
    samplers: Mapping[str, str]
    statistics: Mapping[str, np.ndarray] = field(default_factory=dict)
    forests: list[xr.Dataset] = field(default_factory=list)
    # For each part that tried the Laplace approximation, the result of its check.
    approximations: Mapping[str, Any] = field(default_factory=dict)

    def __or__(self, other: Sampled) -> Sampled:
        """Merge by draw index, which is valid because the parts share no parameter."""
        statistics = {**other.statistics, **self.statistics}
        if self.statistics and other.statistics:
            statistics["diverging"] = self.statistics["diverging"] | other.statistics["diverging"]
        draws, samplers = {**self.draws, **other.draws}, {**self.samplers, **other.samplers}
        approximations = {**self.approximations, **other.approximations}
        return Sampled(draws, samplers, statistics, self.forests + other.forests, approximations)


def sample(declaration: Declaration, sampling: Sampling) -> Sampled:
    parts = split_into_parts(declaration)

    @cache
    def sample_non_tree_parts() -> Sampled:
        sampled = Sampled({}, {})
        for part in parts:
            if not part.trees:
                sampled |= _sample_part(declaration, part, sampling)
        return sampled

    tree_samples = Sampled({}, {})
    for part in (part for part in parts if part.trees):
        from zoo.inference.bart.part import sample_trees

        # The other parts are sampled while the tree chains run in their own threads.
        draws, forests, sampler = sample_trees(
            declaration, part, replace(sampling, concurrent_task=sample_non_tree_parts)
        )
        tree_samples |= Sampled(draws, {part.title.lower(): sampler}, forests=[forests])
    return sample_non_tree_parts() | tree_samples


def _sample_part(declaration: Declaration, part: Part, sampling: Sampling) -> Sampled:
    key = part.title.lower()
    approximations: dict[str, Any] = {}

    def make_result(sampler: str, draws: Any, statistics: Any = None) -> Sampled:
        return Sampled(draws, {key: sampler}, statistics or {}, approximations=approximations)

    if part.is_one_regression and _is_conjugate(part.responses[0]):
        return make_result("gibbs", gibbs.sample(part.title, part.responses[0], sampling))
    if sampling.method in ("auto", "laplace"):
        draws, approximations[key] = _sample_laplace(declaration, part, sampling)
        if draws is not None:
            return make_result("laplace", draws)
    return make_result(*_sample_mcmc(declaration, part, sampling))


def _sample_mcmc(declaration: Declaration, part: Part, sampling: Sampling) -> tuple[str, Any, Any]:
    """Return the sampler's name, its draws and its statistics."""
    whitened = whiten(declaration, part)
    density = Density(whitened)
    if sampling.method != "nuts" and not whitened.unhinted:
        try:
            return "split_hmc", *split_hmc.sample(part.title, density, sampling)
        except split_hmc.SamplerDiagnosticError:
            pass
    return "nuts", *nuts.sample(part.title, density, sampling)


def whiten(declaration: Declaration, part: Part) -> Whitened:
    """A part's declared density, in the coordinates that it is sampled in."""
    model, free = declaration.pymc, set(part.free)
    daily = {term.name for response in part.responses for term in response.daily_terms}
    outputs = [name for name in part.free if name not in daily]
    for variable in model.deterministics:
        sources = {source.name for source in find_free_ancestors(model, variable)}
        if sources and sources <= free and variable.name not in declaration.unstored:
            outputs.append(variable.name)
    preconditioner = preconditioning.build_preconditioner(declaration, free, part.responses)
    return Whitened(model, part.factors, preconditioner, outputs, declaration.float32_variables)


def _is_conjugate(response: Response) -> bool:
    if not response.family.is_gaussian or response.get_terms(GaussianEffect):
        return False
    normal = all(response.priors.is_plain_normal(term.name) for term in response.terms)
    return normal and gibbs.get_conjugate_prior(response) is not None


def _sample_laplace(declaration: Declaration, part: Part, sampling: Sampling) -> laplace.Result:
    if unsupported_feature := _find_unsupported_laplace_feature(part):
        is_outcome = any(response.name == "outcome" for response in part.responses)
        if is_outcome and sampling.method == "laplace":
            raise ValueError(
                f"method='laplace' requires Gaussian latent terms; got {unsupported_feature}. "
                "Use method='auto'."
            )
        return laplace.Result(None, {"fallback_reason": f"the model has {unsupported_feature}"})
    rng, shape = create_rng(sampling.seed, part.title), (sampling.chains, sampling.draws)
    approximation = Approximation.get_cached(part.responses[0])
    draws, report = laplace.sample(approximation, shape[0] * shape[1], rng)
    if draws is not None:
        draws = {x: draws[x].reshape(*shape, *declaration.get_variable_shape(x)) for x in draws}
    return laplace.Result(draws, report)


def supports_laplace(declaration: Declaration) -> bool:
    """Return whether ``method="laplace"`` accepts the model."""
    parts = split_into_parts(declaration)
    outcome = next(x for x in parts if declaration.responses["outcome"] in x.responses)
    return _find_unsupported_laplace_feature(outcome) is None


def _find_unsupported_laplace_feature(part: Part) -> str | None:
    if not part.is_one_regression:
        return "a latent exposure, or a term that is not one of zoo.terms"
    (response,) = part.responses
    priors = response.priors
    for name in (term.name for term in response.terms):
        if not priors.is_plain_normal(name):
            return f"the prior {priors[name]!r} of {name}"
    approximation = Approximation.get_cached(response)
    if not approximation.hyperparameters.exact:
        return "a nested prior on an sd, a correlation or the dispersion"
    covered_names = {*approximation.structure.positions, *approximation.hyperparameters.names}
    for name in (name for name in part.free if name not in covered_names):
        return f"the variable {name}, which is not part of a term"
    return None
