"""One model refitted with other arguments, one at a time."""

from collections.abc import Callable, Mapping
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from zoo.arguments import format_suggestion, validate_choice
from zoo.checks.loo import score
from zoo.checks.loo.comparison import MAX_EXTRA_ROW_FRACTION
from zoo.effects.result import Effects
from zoo.fits.draws import get_fit_settings
from zoo.fits.fitting import FIT_ARGUMENTS
from zoo.fits.record import get_arguments, get_cached_model, model_from
from zoo.model import Model
from zoo.parallel.batch import FitsFailed, fit_many
from zoo.reporting.headline import Headline, summarize_effects
from zoo.reporting.negative_control import CONTROL, declare_negative_control
from zoo.reporting.sensitivity_result import MAIN, Sensitivity

MAX_ANALYSIS_COUNT = 100


class Analysis(NamedTuple):
    """What a worker returns. ``pointwise`` has the outcome and its LOO score by area and date."""

    effects: Effects
    row_count: int
    pointwise: pd.DataFrame | None


def run_sensitivity_analysis(
    model: Model | xr.DataTree,
    *,
    per: float | None = None,
    effect: Callable[[xr.DataTree], Effects] | None = None,
    negative_control: bool = True,
    loo: bool = True,
    **arguments: Any,
) -> Sensitivity:
    """Refit a model with one argument changed at a time, and give one table and one forest plot.

    Args:
        model: The main analysis: a declared model, or a fit, whose settings are then used again.
        per: For an effect that is a line, the rise in the exposure.
        effect: The helper that turns a fit into effects. By default, a line's cumulative effect is
            for the main analysis's interquartile range, a curve's is at its 0.01 and 0.99 quantiles
            against its median, and a mediation's effects are at its 0.95 quantile.
        negative_control: Whether to add the next day's exposure to the main model, and report its
            effect, which is null unless something confounds it. With weekly or monthly rows it is
            the next row's. It is reported at the default contrast, whatever ``effect`` is.
        loo: Whether to score each analysis against the main one, if they share 98% of their rows.
        **arguments: For any argument of the model, a list of other values, as in ``lags=[1, 7]``,
            or a dictionary of them by name, as in ``priors={"sceptic": {"lag_effect": ...}}``.
            Other arguments go to `fit_many` and ``fit``.

    Raises:
        FitsFailed: If any fit fails. Its ``finished`` holds the other analyses' effects by name.
    """
    validate_choice("negative_control", negative_control, (True, False))
    validate_choice("loo", loo, (True, False))
    if isinstance(model, xr.DataTree):
        model, arguments = model_from(model), get_fit_settings(model) | arguments
    if not isinstance(model, Model):
        raise ValueError(f"model must be a declared model or a fit; got {type(model).__name__}.")
    known_names = [*get_arguments(model), *FIT_ARGUMENTS, "executor"]
    for name in arguments.keys() - known_names:
        suggestion = format_suggestion(name, known_names)
        raise ValueError(f"The model and its fit have no argument {name!r}.{suggestion}")
    variations = {name: x for name, x in arguments.items() if name in get_arguments(model)}
    options = {name: x for name, x in arguments.items() if name not in variations}
    models, cautions = {MAIN: model, **_declare_variants(model, variations)}, []
    headline = Headline.from_model(model, per, models.values())
    control = None
    if negative_control:
        try:
            control = declare_negative_control(model, headline)
            models[CONTROL] = control.model
        except ValueError as error:
            cautions.append(f"there is no negative control. {error}")
    compute_effects = effect or headline.compute_effects

    def analyze_fit(idata: xr.DataTree) -> Analysis:
        if control is not None and control.column in get_cached_model(idata).design.table:
            return _analyze_fit(control.compute_effects, False, idata)
        return _analyze_fit(partial(summarize_effects, compute_effects), loo, idata)

    try:
        analyses = fit_many(models, effect=analyze_fit, **options)
    except FitsFailed as error:
        finished = {name: analysis.effects for name, analysis in error.finished.items()}
        raise FitsFailed(error.failures, finished) from None
    details = {name: _compare_with_main(x, analyses[MAIN]) for name, x in analyses.items()}
    return Sensitivity.from_effects(
        {name: analysis.effects for name, analysis in analyses.items()},
        pd.DataFrame.from_dict(details, orient="index"),
        cautions,
    )


def _declare_variants(model: Model, variations: Mapping[str, Any]) -> dict[str, Model]:
    """Declare every variant before any is fitted, so that an invalid one fails at once."""
    named_values = [
        (name, argument, value)
        for argument, values in variations.items()
        for name, value in _name_values(argument, values)
    ]
    names = [MAIN, CONTROL, *(name for name, _, _ in named_values)]
    if len(named_values) > MAX_ANALYSIS_COUNT:
        raise ValueError(f"The limit is {MAX_ANALYSIS_COUNT} analyses; got {len(named_values):,}.")
    for name in (name for name in names if names.count(name) > 1):
        raise ValueError(f"Two analyses have the name {name!r}. Name them in a dictionary.")
    variants = {}
    for name, argument, value in named_values:
        if argument == "priors" and not isinstance(value, Mapping):
            raise ValueError(
                "priors must list dictionaries of priors, or name them, as in "
                "{'sceptic': {'lag_effect': zoo.Prior(...)}}."
            )
        try:
            is_priors = argument == "priors"
            variants[name] = (
                model.with_priors(**value) if is_priors else model.replace(**{argument: value})
            )
        except ValueError as error:
            raise ValueError(f"In the analysis {name!r}: {error}") from error
    return variants


def _name_values(argument: str, values: Any) -> list[tuple[str, Any]]:
    if isinstance(values, Mapping):
        return [(str(name), value) for name, value in values.items()]
    if isinstance(values, np.ndarray | range):
        values = np.asarray(values).tolist()
    values = values if isinstance(values, list | tuple) else [values]
    if any(isinstance(value, pd.DataFrame | pd.Index | pd.Series) for value in values):
        raise ValueError(f"Name each value of {argument}, as in {argument}={{'name': value}}.")
    return [(f"{argument} = {value}", value) for value in values]


def _analyze_fit(
    compute_effects: Callable[[xr.DataTree], Effects], needs_loo: bool, idata: xr.DataTree
) -> Analysis:
    observed, pointwise = np.asarray(idata["observed_data"]["outcome"]), None
    if needs_loo:
        result = score.loo(idata, "outcome", progressbar=False)
        is_unreliable = result.pointwise.index.isin(result.at_fault.index)
        pointwise = result.pointwise.assign(observed=observed, is_unreliable=is_unreliable)
    return Analysis(compute_effects(idata), len(observed), pointwise)


def _compare_with_main(analysis: Analysis, main: Analysis) -> dict[str, Any]:
    """Return the row count, and the difference in LOO if both fits have nearly the same rows."""
    details = {"rows": analysis.row_count, "elpd_diff": np.nan, "dse": np.nan, "loo_warning": False}
    if analysis.pointwise is None or main.pointwise is None:
        return details
    variant, reference = analysis.pointwise.align(main.pointwise, join="inner", axis=0)
    min_count = (1 - MAX_EXTRA_ROW_FRACTION) * max(analysis.row_count, main.row_count)
    if len(variant) < min_count or not np.array_equal(variant.observed, reference.observed):
        return details
    differences = variant.elpd - reference.elpd
    return details | {
        "elpd_diff": differences.sum(),
        "dse": score.compute_standard_error(differences),
        "loo_warning": bool(variant.is_unreliable.any() or reference.is_unreliable.any()),
    }
