"""A methods paragraph, written from a fit's saved declaration."""

import json
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import xarray as xr

from zoo.effects import cautions
from zoo.fits.draws import get_stored_draws, is_prior
from zoo.fits.record import get_cached_model
from zoo.fits.serialization.migration import read_attributes
from zoo.inference.convergence import compute_ess_and_r_hat
from zoo.printing import make_printable
from zoo.reporting.model_description import describe_model, join_phrases
from zoo.reporting.references import format_references

SAMPLER_NAMES = {
    "laplace": "a nested Laplace approximation (Rue et al. 2009), with importance sampling of the "
    "hyperparameters",
    "split_hmc": "split Hamiltonian Monte Carlo (Shahbaba et al. 2014)",
    "nuts": "the No-U-Turn sampler (Hoffman and Gelman 2014)",
    "gibbs": "Gibbs sampling",
    "conjugate": "Bayesian backfitting of the trees",
    "pgbart": "particle Gibbs sampling of the trees",
}


def describe_methods(idata: xr.DataTree) -> str:
    """A paragraph for a paper's methods, as plain text.

    It gives the design, the rows, the knots and lags, the priors, the sampler, its diagnostics, the
    versions that made the fit, and references.
    """
    model, attributes = get_cached_model(idata), read_attributes(idata)
    if is_prior(idata):
        raise ValueError("describe_methods takes a fit; got draws from the prior.")
    sentences = [
        *describe_model(model),
        *_describe_sampling(json.loads(attributes["sampling"]), idata),
        _describe_convergence(model, idata),
        _describe_software(attributes),
    ]
    text = " ".join(sentences)
    return make_printable(f"{text} {format_references(text)}")


def _describe_sampling(settings: Mapping[str, Any], idata: xr.DataTree) -> Iterator[str]:
    samplers, reports = settings["samplers"], settings.get("approximations", {})
    for part, sampler in samplers.items():
        subject = f"The posterior of the {part}'s model" if len(samplers) > 1 else "The posterior"
        yield f"{subject} was sampled by {SAMPLER_NAMES.get(sampler, sampler)}."
        report = reports.get(part, {})
        if "fallback_reason" in report:
            yield f"A Laplace approximation was not used, because {report['fallback_reason']}."
        elif report.get("quantile_error"):
            yield (
                "Against the exact density, the approximation's error in the effects' medians and "
                f"limits was at most {max(report['quantile_error'], 0.001):.3f} posterior standard "
                "deviations."
            )
    sizes = get_stored_draws(idata).sizes
    text = f"We kept {sizes['chain'] * sizes['draw']:,} draws"
    if set(samplers.values()) != {"laplace"}:
        text += f" from {sizes['chain']} chain{'s' * (sizes['chain'] > 1)}"
        if settings.get("tune") is not None:
            text += f", after {settings['tune']:,} steps of warm-up"
    seed = settings.get("seed")
    yield f"{text}." if seed is None else f"{text}, with the random seed {seed}."


def _describe_convergence(model: Any, idata: xr.DataTree) -> str:
    draws = cautions.compute_identified_draws(model, get_stored_draws(idata))
    ess, r_hat = np.hstack([compute_ess_and_r_hat(values) for values in draws.values()])
    if np.isnan(ess).all():
        return "There were too few draws to assess convergence."
    text = (
        f"Over the parameters, R-hat was at most {np.nanmax(r_hat):.3f} and the effective sample "
        f"size was at least {np.nanmin(ess):,.0f}"
    )
    count = cautions.count_divergences(idata)
    return f"{text}." if count is None else f"{text}, with {count:,} divergent transitions."


def _describe_software(attributes: Mapping[str, Any]) -> str:
    """Fits in formats before 6 hold only the package's own version."""
    versions = json.loads(attributes.get("versions", "{}"))
    release = f"exposure-zoo {attributes.get('release', '')}".strip()
    libraries = [f"{name} {version}" for name, version in versions.items()] or ["PyMC"]
    return f"We used {release}, with {join_phrases(libraries)} (Abril-Pla et al. 2023)."
