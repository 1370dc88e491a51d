"""Sentences that describe a declared model: its design, rows, terms, knots and priors."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from zoo.design.formula.syntax import parse
from zoo.design.shapes import HingeBasis
from zoo.design.splines import Basis
from zoo.graph.term import AreaClusters, GaussianEffect, GroupEffect, Trees
from zoo.models.latent_exposure import LatentExposure
from zoo.precisions.bym2 import Bym2
from zoo.recorded import is_user_class
from zoo.terms.lags import LagTerms
from zoo.terms.mediator import MediatorTerm
from zoo.terms.modifier import Modifier
from zoo.terms.random_slopes import AreaSlopes

FAMILY_NAMES = {
    "quasipoisson": "quasi-Poisson",
    "poisson": "Poisson",
    "negbinomial": "negative binomial (variance proportional to the mean)",
    "negbinomial2": "negative binomial (variance quadratic in the mean)",
}
# More knots are summarised, if each is within this fraction of a spacing from an even grid.
MAX_LISTED_KNOT_COUNT, EVEN_SPACING_TOLERANCE = 12, 0.02


def describe_model(model: Any) -> Iterator[str]:
    yield _describe_design(model)
    yield from _describe_rows(model)
    for terms in model.declaration.find(LagTerms):
        yield _describe_lags(model, terms)
    if isinstance(model, LatentExposure):
        yield _describe_surface(model)
    yield from _describe_mediation(model)
    yield from _describe_adjustment(model)
    yield from _describe_latent_effects(model)
    if knots := model.design.choices.made["knots"]:
        phrases = [f"for {label}, {_format_knots(values)}" for label, values in knots.items()]
        yield f"The knots, with the boundaries, were: {'; '.join(phrases)}."
    phrases = [
        f"{name} ({x.meaning}), {model.priors[name]!r}"
        for name, x in model.priors.parameters.items()
    ]
    yield f"The priors were: {'; '.join(phrases)}."
    if is_user_class(type(model)):
        yield f"In full, the model was: {'; '.join(map(str.strip, model.declaration.equations))}."


def join_phrases(phrases: Sequence[str]) -> str:
    *others, last = phrases
    return f"{', '.join(others)} and {last}" if others else last


def _describe_design(model: Any) -> str:
    design, response = model.design, model.declaration.responses["outcome"]
    family = FAMILY_NAMES.get(response.family.name, response.family.name)
    index = design.outcome_time_index
    step = index.step
    if index.stride > 1 and step != "day":
        step = f"periods of {index.stride} {step}s"
    start = f"We modelled {model.display.get_label(model.outcome)} by {step}"
    if not response.strata:
        return f"{start} with a Bayesian {family} time-series regression."
    citation = "Gasparrini 2021" if design.subject_column else "Armstrong et al. 2014"
    units = ["subject"] if design.subject_column else ["area"] * bool(design.area_column)
    return (
        f"{start} in a self-matched design, with a Bayesian conditional {family} regression within "
        f"strata of {join_phrases([*units, *design.strata_columns])} ({citation})."
    )


def _describe_rows(model: Any) -> Iterator[str]:
    design, keys = model.design, model.design.training_keys
    dates, units = keys.get_level_values("date"), []
    if design.subject_column:
        units.append(f"{len(keys.unique('area')):,} subjects")
    if (area_count := design.area.nunique()) > 1:
        units.append(f"{area_count:,} areas")
    source = f" of {' in '.join(units)}" if units else ""
    yield (
        f"The fit used {len(keys):,} of {len(design.table):,} rows{source}, from "
        f"{dates.min():%Y-%m-%d} to {dates.max():%Y-%m-%d}."
    )
    counts = design.rows.dropped_counts | {"held out": len(design) - len(keys)}
    if reasons := [f"{count:,} {reason}" for reason, count in counts.items() if count]:
        yield f"The others were: {'; '.join(reasons)}."


def _describe_lags(model: Any, terms: LagTerms) -> str:
    lags = terms.lags.tolist()
    lag_text = f"lag{'s' * (len(lags) > 1)} {join_phrases(list(map(str, lags)))}"
    if len(lags) > 2 and np.all(np.diff(lags) == 1):
        lag_text = f"lags {lags[0]} to {lags[-1]}"
    shape = "a line"
    if terms.is_curve:
        shape = _describe_basis(terms.exposure_basis, "exposure" in terms.penalties)
    text = (
        f"The effect of {model.display.format_with_unit(terms.exposure)} at {lag_text} (in "
        f"{model.design.lag_unit}s) was {shape} in the exposure"
    )
    if len(lags) == 1:
        return f"{text}."
    citation = "Gasparrini et al. 2017" if terms.penalties else "Gasparrini 2011"
    if "step" in terms.bases:
        return f"{text}, and a random walk over the lags ({citation})."
    if terms.lag_basis is None:
        return f"{text}, unconstrained over the lags ({citation})."
    lag_shape = _describe_basis(terms.lag_basis, "lag" in terms.penalties)
    return f"{text}, and {lag_shape} over the lags ({citation})."


def _describe_basis(basis: Basis, is_penalised: bool) -> str:
    if isinstance(basis, HingeBasis):
        pairs = zip(basis.sides, basis.knots[1:-1], strict=True)
        return join_phrases([f"a line {side} {knot:g}" for side, knot in pairs])
    if basis.degree == 0:
        return "a step function"
    name = "natural cubic spline" if basis.degree is None else f"B-spline of degree {basis.degree}"
    column_count = basis(np.array(basis.knots[:1])).shape[1]
    return f"a {'penalised ' * is_penalised}{name} with {column_count} coefficients"


def _describe_surface(model: LatentExposure) -> str:
    design = model.design
    return (
        "The exposure was latent (Holloman et al. 2004). The monitors' readings, on the "
        f"{design.network.transform.name} scale, were noisy observations of a Gaussian-process "
        f"surface with the mean {model.setting('surface')}. Each area's average of that surface "
        f"gave its exposure through the model {design.exposure_model!r}. The equations were: "
        f"{'; '.join(map(str.strip, model.declaration.equations))}."
    )


def _describe_mediation(model: Any) -> Iterator[str]:
    declaration, display = model.declaration, model.display
    for index, term in enumerate(declaration.find(MediatorTerm)):
        exposure, mediator = term.exposure, display.format_with_unit(term.column)
        if index == 0:
            yield (
                f"The effect of {display.format_with_unit(exposure.name)} was "
                f"{_describe_basis(exposure.spline, False)}, and was split into natural direct and "
                "indirect effects by the g-formula (arXiv:2602.16970)."
            )
        shape = "a line" if term.spline is None else _describe_basis(term.spline, False)
        variation = {
            "spline": "varied smoothly with the exposure",
            "linear": "varied linearly with the exposure",
            "quartiles": "differed between the exposure's quartiles, cut at "
            + _format_knots(exposure.quartiles),
            None: "was the same at every exposure",
        }[exposure.interaction]
        yield f"The effect of the mediator {mediator} was {shape}, which {variation}."
        response = declaration.responses[term.name]
        mean = "a linear regression"
        if response.get_terms(Trees):
            mean = "Bayesian additive regression trees (Chipman et al. 2010)"
        inputs = " + ".join(x.text for x in response.terms)
        errors = "autocorrelated" if response.autoregressions else "independent"
        yield f"That mediator was modelled by {mean}, as {inputs}, with {errors} errors."
    if declaration.find(MediatorTerm) and hasattr(model, "mediator_errors"):
        yield f"The effects took the mediator's errors as {model.setting('mediator_errors')}."


def _describe_adjustment(model: Any) -> Iterator[str]:
    design, declaration = model.design, model.declaration
    for modifier in declaration.find(Modifier):
        manner = "linearly with" if modifier.levels is None else "between the categories of"
        yield f"The effect varied {manner} {model.display.get_label(modifier.name)}."
    if parse(model.confounders):
        yield f"We adjusted for {model.confounders}."
    if model.expected is not None:
        yield f"The log of {model.display.get_label(model.expected)} was an offset."
    if design.has_period_offset:
        yield "An offset allowed for the months' lengths."
    if model.trials is not None:
        yield f"The number of trials was {model.display.get_label(model.trials)}."


def _describe_latent_effects(model: Any) -> Iterator[str]:
    declaration, response = model.declaration, model.declaration.responses["outcome"]
    for slopes in declaration.find(AreaSlopes):
        label = model.display.get_label(slopes.lag_terms.exposure)
        yield f"Each area had a random deviation from the common effect of {label}."
    if any(isinstance(x.precision, Bym2) for x in response.get_terms(GaussianEffect)):
        yield "Spatial effects had the BYM2 prior over neighbouring areas (Riebler et al. 2016)."
    shared_count = sum(term.is_by_date for term in response.autoregressions)
    processes = {1: ["a first-order autoregression"], 2: ["a fast and a slow autoregression"]}
    phrases = processes.get(shared_count, [])
    if len(response.autoregressions) > shared_count:
        phrases.append("autoregressions of single areas")
    if phrases:
        yield f"Residual serial correlation was modelled by {', and '.join(phrases)}."
    elif any(term.is_by_date for term in response.get_terms(GroupEffect)):
        yield "The areas shared an independent random effect on each date."
    elif not declaration.find(AreaClusters) and not response.unhinted:
        yield "The rows were taken as independent, given these terms."
    if declaration.find(AreaClusters):
        unit = "subject" if model.design.subject_column and not model.design.area_column else "area"
        yield (
            "Where the coefficients had normal priors, their draws were widened by a sandwich "
            f"estimate, clustered by {unit} and by block of dates (Cameron et al. 2011)."
        )


def _format_knots(knots: Any) -> str:
    if len(knots) > MAX_LISTED_KNOT_COUNT:
        grid, spacing = np.linspace(knots[0], knots[-1], len(knots), retstep=True)
        if np.abs(grid - knots).max() <= EVEN_SPACING_TOLERANCE * spacing:
            return f"{len(knots)} evenly spaced from {knots[0]:.5g} to {knots[-1]:.5g}"
    return join_phrases([f"{knot:.5g}" for knot in knots])
