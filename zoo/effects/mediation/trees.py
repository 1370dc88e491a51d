"""What a sum of trees learnt: its partial dependence on the exposure, and its inputs' use."""

from dataclasses import replace

import numpy as np
import xarray as xr

from zoo.arguments import validate_choice
from zoo.effects.context import FitContext
from zoo.effects.result import Effects, combine
from zoo.fits.draws import get_fit_settings, thin_draws
from zoo.graph.draws import Draws
from zoo.graph.response import Response
from zoo.graph.term import Linear, Trees
from zoo.terms.mediator import MediatorTerm

GRID_QUANTILES, GRID_SIZE = (0.01, 0.99), 40
DRAW_COUNT, DRAWS_PER_CHUNK = 1000, 20


def partial_dependence(
    idata: xr.DataTree, mediator: str | None = None, ci_prob: float = 0.95, *, linear: bool = True
) -> Effects:
    """A mediator's mean if every day had one exposure and kept its own covariates.

    Args:
        idata: A fit of `Mediation`.
        mediator: The mediator's column. By default, the first.
        ci_prob: The probability inside each interval.
        linear: Whether to show the curve of ``mediator_model="linear"`` beside that of the trees.
            That model is then fitted.
    """
    validate_choice("linear", linear, (True, False))
    context = FitContext(idata)
    model, term = context.model, _select_mediator(context, mediator)
    effects = _compute_partial_dependence(context, term, ci_prob)
    has_trees = context.declaration.responses[term.name].get_terms(Trees)
    if not (linear and has_trees and hasattr(model, "mediator_model")):
        return effects
    # The outcome's priors do not affect a mediator, and those of trees do not apply.
    kept_priors = {k: v for k, v in model.priors.chosen.items() if not k.endswith("_mean")}
    linear_model = model.replace_without_validation(mediator_model="linear", priors=kept_priors)
    settings = {"random_seed": get_fit_settings(idata)["random_seed"], "progressbar": False}
    linear_context = FitContext(linear_model.fit(**settings))
    linear_effects = _compute_partial_dependence(linear_context, term, ci_prob)
    return combine({"trees": effects, "linear": linear_effects})


def _select_mediator(context: FitContext, mediator: str | None) -> MediatorTerm:
    terms = {x.column: x for x in context.require_features(MediatorTerm, "which has no mediator.")}
    validate_choice("mediator", mediator := mediator or next(iter(terms)), terms)
    return terms[mediator]


def _compute_partial_dependence(context: FitContext, term: MediatorTerm, ci_prob: float) -> Effects:
    context.draws = thin_draws(context.draws, DRAW_COUNT)
    response, exposure = context.declaration.responses[term.name], term.exposure
    low, high = np.quantile(exposure.values, GRID_QUANTILES)
    grid = np.unique(np.linspace(low, high, GRID_SIZE))
    means = _compute_mean_curves(response, Draws(context.draws), exposure.name, grid)
    display = context.model.display
    effects = context.create_effects(
        means,
        ["exposure"],
        {"exposure": grid},
        f"Mean {display.format_with_unit(term.column)} at each {display.get_label(exposure.name)}, "
        "averaged over the days' other covariates.",
        ci_prob,
        scale="value",
        x="exposure",
        x_label=display.format_with_unit(exposure.name),
        y_label=display.format_with_unit(term.column),
    )
    return effects.with_percentiles(exposure.values)


def _compute_mean_curves(
    response: Response, draws: Draws, exposure: str, grid: np.ndarray
) -> np.ndarray:
    """Return the mean over the training rows by draw and `grid` value, without autoregressions."""
    rows, curves = response.training_rows, np.zeros((draws.count, len(grid)))
    curves += response.offset[rows].mean()
    for term in (term for term in response.terms if term not in response.autoregressions):
        if isinstance(term, Trees):
            validate_choice("The first input of the trees", term.input_names[0], [exposure])
            origin = float(response.observed.mean())
            predict = term.predictor(draws.dataset, term.inputs[rows], grid, origin)
            for start in range(0, draws.count, DRAWS_PER_CHUNK):
                chunk = slice(start, start + DRAWS_PER_CHUNK)
                curves[chunk] += predict(chunk).mean(axis=2, dtype=float) + origin
        elif isinstance(term, Linear) and exposure in term.inputs:
            inputs = ({exposure: np.full(len(response.observed), x)} for x in grid)
            columns = np.array([term.build_columns(x)[rows].mean(axis=0) for x in inputs])
            curves += term.get_coefficients(draws) @ columns.T
        else:
            curves += response.evaluate_term(term, draws, rows).mean(axis=1, keepdims=True)
    return curves


def variable_inclusion(
    idata: xr.DataTree, mediator: str | None = None, ci_prob: float = 0.95
) -> Effects:
    """Each input's share of the trees' splits, in descending order.

    The prior gives every input the same share. With many trees, inputs that have no effect keep
    much of theirs, so a high share shows relevance better than a low one shows irrelevance.

    Args:
        idata: A fit with trees.
        mediator: The column that the trees model. By default, the first.
        ci_prob: The probability inside each interval.
    """
    context = FitContext(idata)
    responses = context.declaration.responses.values()
    terms = {response.column: x for response in responses for x in response.get_terms(Trees)}
    if not terms:
        raise ValueError("This fit has no trees. Use mediator_model='bart'.")
    validate_choice("mediator", mediator := mediator or next(iter(terms)), terms)
    term, display = terms[mediator], context.model.display
    variables, starts, ends = (
        context.draws[f"{term.response}_{name}"].values.ravel()
        for name in ("variable", "start", "end")
    )
    # A leaf has the variable -1.
    counts = np.array(
        [
            np.bincount(variables[start:end] + 1, minlength=len(term.input_names) + 1)[1:]
            for start, end in zip(starts, ends, strict=True)
        ]
    )
    shares = counts / counts.sum(axis=1, keepdims=True).clip(1)
    order = np.argsort(-shares.mean(axis=0))
    effects = context.create_effects(
        shares[:, order],
        ["input"],
        {"input": [display.get_label(term.input_names[index]) for index in order]},
        f"Each input's share of the splits in the trees of {display.get_label(mediator)}. Under "
        f"the prior, each has about {1 / len(order):.3f}.",
        ci_prob,
        scale="value",
        x="input",
        x_label="",
        y_label="Share of splits",
    )
    # The trees' structure mixes far more slowly than their sum, and is only descriptive.
    return replace(effects, cautions=context.cautions)
