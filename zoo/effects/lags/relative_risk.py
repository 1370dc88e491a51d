"""Relative risks at each lag, and summed over the lags."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from zoo.arguments import validate_choice
from zoo.design.shapes import HingeBasis, find_linear_span
from zoo.design.splines import Basis
from zoo.effects.context import FitContext, LaggedFitContext
from zoo.effects.increments import Per, format_increment, parse_per, resolve_increment
from zoo.effects.lags.ambient import compute_unadjusted_slopes
from zoo.effects.lags.areas import AreaContext, add_overall_probability, is_by_area
from zoo.effects.lags.curve import Curve, CurveCollection, HasCurve, get_pooled_curve
from zoo.effects.lags.lag_table import CUMULATIVE, describe_lag_table
from zoo.effects.lags.log_ratios import list_lags
from zoo.effects.result import Effects
from zoo.spatial.monitors.design import MonitoredDesign

AMBIENT = "ambient level"


def relative_risk(
    idata: HasCurve,
    per: Per = "iqr",
    scale: str = "exposure",
    ci_prob: float = 0.95,
    *,
    modifier_value: float | str | None = None,
    exposure: str | None = None,
    by: str | None = None,
) -> Effects:
    """Relative risk for a rise in exposure, at each lag and summed over lags within each draw.

    ``p_above_null`` in the table is the probability of harm. For ``family="binomial"`` the ratios
    are odds ratios, and are labelled so. With one `Threshold`, the rise is beyond it.

    Args:
        idata: A fit of a model with lags. Pooled fits, or one city of them, give the sum alone.
        per: The rise, in the exposure's units, or ``"iqr"`` for its interquartile range. A
            dictionary, such as ``{"pm10": 10, "o3": 10}``, gives the joint effect of those rises.
        scale: For `LatentExposure`: ``"exposure"``; ``"ambient"``, for a rise in the ambient
            level, propagated through the exposure model; or ``"ambient_slope"``, for the
            unadjusted slope of the paper's Figure 1, which is not an effect.
        ci_prob: The probability inside each interval.
        modifier_value: For a model with a ``modifier``, its value or its category. By default, its
            mean over the rows.
        exposure: Which of several exposures rises. By default the table has each in turn.
        by: ``"area"`` gives each area's own effect over all lags, with ``p_above_overall``. It
            needs ``random_slopes``, or a modifier that is constant within areas.
    """
    if is_by_area(idata, by):
        validate_choice("With by='area', scale", scale, ("exposure", "ambient"))
        amounts = parse_per(per, exposure)
        area_context = AreaContext(
            idata, modifier_value, None if None in amounts else list(amounts)
        )
        return _compute_area_risks(area_context, next(iter(amounts.values())), ci_prob)
    if isinstance(idata, CurveCollection | Curve):
        validate_choice("For pooled fits, scale", scale, ("exposure", "ambient"))
        curve = get_pooled_curve(idata, modifier_value, exposure)
        return _compute_pooled_linear_risk(curve, per, ci_prob)
    validate_choice("scale", scale, ("exposure", "ambient", "ambient_slope"))
    amounts = parse_per(per, exposure)
    is_joint = isinstance(per, Mapping)
    context = LaggedFitContext(idata, modifier_value, list(amounts) if is_joint else exposure)
    if not is_joint:
        amounts = {terms.exposure: amounts[exposure] for terms in context.selected}
    is_monitored = isinstance(context.design, MonitoredDesign)
    if scale == "ambient_slope" or (scale == "ambient" and is_monitored):
        return _compute_ambient_risk(idata, context, amounts, scale, ci_prob)
    if len(amounts) > 1 and not is_joint:
        return compute_separate_risks(context, amounts, ci_prob)
    increments = {
        terms: resolve_increment(terms.exposure, terms.values, amounts[terms.exposure])
        for terms in context.selected
    }
    ratios = np.exp(context.log_ratios.compute_for_increments(increments))
    labels, description, layout = describe_lag_table(
        context.model, list_lags(increments), {t.exposure: x for t, x in increments.items()}
    )
    description += "".join(_describe_threshold(x.exposure, x.exposure_basis) for x in increments)
    return context.create_effects(
        ratios, ["lag"], labels, description, ci_prob, {"scale": scale}, **layout
    )


def _describe_threshold(name: str, basis: Basis) -> str:
    if not isinstance(basis, HingeBasis):
        return ""
    return f" That holds {basis.sides[0]} the threshold of {name}, {basis.knots[1]:.5g}."


def _compute_area_risks(context: AreaContext, per: float | str, ci_prob: float) -> Effects:
    terms, (name, _, unit, values) = context.only_terms, context.exposure
    increment = resolve_increment(name, values, per)
    start, end = find_linear_span(name, terms.exposure_basis, increment)
    by_area, overall = context.compute_area_log_ratios(np.array([end]), start)
    effects = context.create_effects(
        np.exp(by_area),
        ["area", "lag"],
        {"area": list(context.areas), "lag": [CUMULATIVE], "per": increment},
        f"{context.ratio_name} of {context.outcome_name} in each area for a rise in {name} of "
        f"{format_increment(increment, unit)}, over all lags."
        + _describe_threshold(name, terms.exposure_basis),
        ci_prob,
        {"scale": "exposure"},
        x="area",
        x_label="",
        y_label=f"{context.ratio_name} per {format_increment(increment, unit, 3)}",
    )
    return add_overall_probability(effects, by_area, overall)


def compute_separate_risks(
    context: LaggedFitContext, amounts: Mapping[str, float | str], ci_prob: float = 0.95
) -> Effects:
    """Return each exposure's ratios in one table: by lag if they share lags, else cumulative."""
    display, first = context.model.display, context.selected[0]
    has_same_lags = all(np.array_equal(terms.lags, first.lags) for terms in context.selected)
    kept = slice(None) if has_same_lags else slice(-1, None)
    increments, log_ratios, rises, titles = {}, [], [], {}
    for terms in context.selected:
        name = terms.exposure
        increments[name] = increment = resolve_increment(name, terms.values, amounts[name])
        log_ratios.append(context.log_ratios.compute_for_increments({terms: increment})[:, kept])
        label, amount = display.get_label(name), format_increment(increment, display.get_unit(name))
        rises.append(f"in {label} of {amount}")
        titles[name] = f"{label}, per {amount}"
    labels = {
        "exposure": list(increments),
        "lag": [*map(str, first.lags), CUMULATIVE][kept],
        "per": ("exposure", list(increments.values())),
    }
    return context.create_effects(
        np.exp(np.stack(log_ratios, axis=1)),
        ["exposure", "lag"],
        labels,
        f"{context.ratio_name} of {context.outcome_name} for a rise {', or '.join(rises)}, with "
        "the other exposures held constant."
        + "".join(_describe_threshold(x.exposure, x.exposure_basis) for x in context.selected),
        ci_prob,
        {"scale": "exposure"},
        panel="exposure",
        titles=titles,
        x="lag",
        x_label=f"Lag ({context.design.lag_unit}s)",
    )


def _compute_ambient_risk(
    idata: xr.DataTree,
    context: LaggedFitContext,
    amounts: Mapping[str, float | str],
    scale: str,
    ci_prob: float,
) -> Effects:
    unadjusted_slopes = compute_unadjusted_slopes(idata) if scale == "ambient_slope" else None
    design, terms = context.design, context.only_terms
    increment = resolve_increment(AMBIENT, design.network.value, amounts[terms.exposure])
    labels, description, layout = describe_lag_table(
        context.model, terms.lags, {AMBIENT: increment}
    )
    create_effects = context.create_effects
    if unadjusted_slopes is None:
        # Areas and days differ in slope, so the average is weighted by their counts.
        slopes = design.exposure_lines[1].ravel()[design.cells]
        by_lag = context.log_ratios.compute_for_increments({terms: increment})[:, :-1]
        by_lag = by_lag * np.average(slopes, 0, context.outcome.observed)
        log_ratios = np.c_[by_lag, by_lag.sum(axis=1)]
    else:
        label = context.model.display.get_label(AMBIENT)
        log_ratios, labels["lag"] = increment * unadjusted_slopes, labels["lag"][:-1]
        description = (
            f"Ratio of the fitted risk of {context.outcome_name} between days {increment:.4g} "
            f"apart in {label}. It is not adjusted for season or "
            "weather, so it is not an effect."
        )
        layout["y_label"] = f"Unadjusted risk ratio per {increment:.3g}"
        # The conditions of an effect do not apply to this ratio.
        create_effects = FitContext(idata).create_effects
    return create_effects(
        np.exp(log_ratios), ["lag"], labels, description, ci_prob, {"scale": scale}, **layout
    )


def _compute_pooled_linear_risk(curve: Curve, per: Any, ci_prob: float) -> Effects:
    name, _, unit, values = curve.exposure
    increment = resolve_increment(name, values, per)
    start, end = find_linear_span(name, curve.basis, increment)
    return curve.create_effects(
        np.exp(curve.compute_log_ratios(np.array([end]), start)),
        ["lag"],
        {"lag": [CUMULATIVE], "per": increment},
        f"{curve.ratio_name} of {curve.outcome} for a rise in {name} of "
        f"{format_increment(increment, unit)}.{_describe_threshold(name, curve.basis)}",
        ci_prob,
        x="lag",
        x_label="",
        y_label=f"{curve.ratio_name} per {format_increment(increment, unit, 3)}",
    )
