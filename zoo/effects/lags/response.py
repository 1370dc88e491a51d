"""Relative risk as a function of exposure and lag."""

from dataclasses import replace
from typing import Any

import numpy as np
import xarray as xr

from data_loaders.parsing.text import as_list
from zoo.arguments import validate_choice
from zoo.effects.context import LaggedFitContext
from zoo.effects.contrasts import Contrasts, FloatValues
from zoo.effects.lags.areas import AreaContext, add_overall_probability, is_by_area
from zoo.effects.lags.curve import (
    CURVE_QUANTILES,
    LEAST_RISK,
    SEARCH_QUANTILES,
    BaseCurve,
    Curve,
    CurveCollection,
    HasCurve,
    create_curve,
    get_curve,
)
from zoo.effects.result import Effects, get_ratio_centre
from zoo.plots import fields

PLOTTED_DRAW_COUNT = 1000
AREA_QUANTILES = (0.01, 0.1, 0.25, 0.5, 0.75, 0.9, 0.99)


def exposure_response(
    idata: HasCurve,
    quantiles: FloatValues = None,
    values: FloatValues = None,
    reference_quantile: float | None = None,
    reference_value: float | str | None = None,
    lags: Any = "cumulative",
    ci_prob: float = 0.95,
    *,
    reference: float | str | None = None,
    modifier_value: float | str | None = None,
    exposure: str | None = None,
    by: str | None = None,
) -> Effects:
    """Relative risk along the exposure: over all lags, or at each of ``lags``.

    By default it runs from the 0.001 to the 0.999 quantile, against the median. Pooled fits give
    the pooled curve, and ``pooled[city]`` a city's shrunken curve, over all lags. For a model with
    a ``modifier``, the curve is at ``modifier_value``, by default the modifier's mean. Of several
    exposures, ``exposure`` names the one to vary.

    ``reference_value``, or ``reference`` as in `attributable`, is an exposure in its own units or
    ``"least_risk"`` for the estimate of `least_risk`.

    ``by="area"`` gives each area's own curve over all lags, as in `relative_risk`. Quantiles and
    the reference are those of all areas together.
    """
    default_quantiles = AREA_QUANTILES if is_by_area(idata, by) else CURVE_QUANTILES
    curve, lag_labels = (
        get_curve(idata, modifier_value, exposure),
        [str(lag) for lag in as_list(lags)],
    )
    contrasts, cautions = _choose_contrasts(
        curve, default_quantiles, quantiles, values, reference_quantile, reference_value, reference
    )
    if is_by_area(idata, by):
        validate_choice("With by='area', lags", lag_labels, [["cumulative"]])
        effects = _compute_area_curves(
            AreaContext(idata, modifier_value, exposure), contrasts, ci_prob
        )
        return replace(effects, cautions=[*effects.cautions, *cautions])
    by_lag = {"cumulative": curve.compute_log_ratios(contrasts.values, contrasts.reference)}
    if set(lag_labels) != {"cumulative"}:
        if isinstance(idata, CurveCollection | Curve):
            raise ValueError(f"Pooling keeps only the cumulative curve; got lags={lags!r}.")
        context = LaggedFitContext(idata, modifier_value, exposure)
        lag_log_risks = context.log_ratios.compute_by_lag(
            context.only_terms, contrasts.values, contrasts.reference
        )
        by_lag = {
            str(lag): lag_log_risks[..., i] for i, lag in enumerate(context.only_terms.lags)
        } | by_lag
    for lag in lag_labels:
        validate_choice("Each of lags", lag, by_lag)
    log_risks = [by_lag[lag] for lag in lag_labels]
    effects = curve.create_effects(
        np.exp(np.stack(log_risks, axis=1)),
        ["lag", contrasts.dim],
        {"lag": lag_labels, **contrasts.labels},
        f"{curve.ratio_name} of {curve.outcome} at {contrasts}.",
        ci_prob,
        contrasts.baseline,
        panel="lag",
        x="exposure",
        x_label=contrasts.label,
        y_label=contrasts.format_ratio_label(curve.ratio_name),
    )
    effects = effects.with_percentiles(curve.exposure.values)
    return replace(effects, cautions=[*effects.cautions, *cautions])


def _compute_area_curves(context: AreaContext, contrasts: Contrasts, ci_prob: float) -> Effects:
    by_area, overall = context.compute_area_log_ratios(contrasts.values, contrasts.reference)
    effects = context.create_effects(
        np.exp(by_area)[:, :, None],
        ["area", "lag", contrasts.dim],
        {"area": list(context.areas), "lag": ["cumulative"], **contrasts.labels},
        f"{context.ratio_name} of {context.outcome_name} in each area at {contrasts}.",
        ci_prob,
        contrasts.baseline,
        series="area",
        x="exposure",
        x_label=contrasts.label,
        y_label=contrasts.format_ratio_label(context.ratio_name),
    )
    return add_overall_probability(effects, by_area, overall)


def _choose_contrasts(
    curve: BaseCurve,
    default_quantiles: Any,
    quantiles: Any = None,
    values: Any = None,
    reference_quantile: Any = None,
    reference_value: Any = None,
    reference: Any = None,
) -> tuple[Contrasts, list[str]]:
    """`Contrasts.choose`, with ``"least_risk"`` as a reference. Also returns any cautions."""
    if reference is not None:
        if reference_value is not None:
            raise ValueError("Give reference or reference_value, not both.")
        reference_value = reference
    cautions: list[str] = []
    if isinstance(reference_value, str):
        validate_choice("Unless it is a number, reference_value", reference_value, [LEAST_RISK])
        reference_value, cautions = curve.find_least_risk()
    contrasts = Contrasts.choose(
        curve.exposure, default_quantiles, quantiles, values, reference_quantile, reference_value
    )
    return contrasts, cautions


def lag_response(
    idata: xr.DataTree,
    quantiles: FloatValues = None,
    *,
    ci_prob: float = 0.95,
    modifier_value: float | str | None = None,
    exposure: str | None = None,
    **contrast: FloatValues | str,
) -> Effects:
    """Relative risk at each lag, for a few exposures: by default the 0.01 and 0.99 quantiles.

    It takes ``values`` and the other arguments as `exposure_response` does.
    """
    context = LaggedFitContext(idata, modifier_value, exposure)
    contrasts, cautions = _choose_contrasts(
        create_curve(context), [0.01, 0.99], quantiles, **contrast
    )
    effects = context.create_effects(
        np.exp(
            context.log_ratios.compute_by_lag(
                context.only_terms, contrasts.values, contrasts.reference
            )
        ),
        [contrasts.dim, "lag"],
        {**contrasts.labels, "lag": list(map(str, context.only_terms.lags))},
        f"{context.ratio_name} of {context.outcome_name} at {contrasts}, lag by lag.",
        ci_prob,
        contrasts.baseline,
        panel="exposure",
        titles={str(x): f"At {contrasts.format_with_unit(x, 4)}" for x in contrasts.values},
        x="lag",
        x_label=f"Lag ({context.design.lag_unit}s)",
        y_label=contrasts.format_ratio_label(context.ratio_name),
    )
    return replace(effects, cautions=[*effects.cautions, *cautions])


def plot_lag_surface(
    idata: xr.DataTree, ax: Any = None, *, exposure: str | None = None, **reference: float | str
) -> Any:
    """Relative risk over exposure and lag. It takes a reference as `exposure_response` does."""
    context = LaggedFitContext(idata, exposure=exposure)
    curve, terms = create_curve(context), context.only_terms
    x = np.linspace(terms.values.min(), terms.values.max(), curve.GRID_SIZE // 4)
    contrasts, _ = _choose_contrasts(curve, None, values=x, **reference)
    log_ratios = context.log_ratios.compute_by_lag(terms, x, contrasts.reference)
    label = f"{context.ratio_name} against {contrasts.format_with_unit(contrasts.reference, 4)}"
    step = max(1, len(log_ratios) // PLOTTED_DRAW_COUNT)
    ratios = getattr(np, get_ratio_centre(context.model))(np.exp(log_ratios[::step]), axis=0)
    axis = fields.plot_ratios(x, terms.lags, ratios, contrasts.label, label, ax)
    axis.set_ylabel(f"Lag ({context.design.lag_unit}s)")
    return axis


def least_risk(
    idata: HasCurve,
    between: Any = SEARCH_QUANTILES,
    ci_prob: float = 0.95,
    *,
    modifier_value: float | str | None = None,
    exposure: str | None = None,
) -> Effects:
    """The exposure at which the cumulative risk is lowest.

    The ``estimate`` in its table is the minimum of the posterior mean curve, which is also what
    ``reference="least_risk"`` means. The other columns summarise each draw's own minimum.
    ``between`` gives the quantiles to search, since few days inform a spline's tails. It takes a
    fit, pooled fits, or a city's shrunken curve.
    """
    curve = get_curve(idata, modifier_value, exposure)
    x = curve.create_search_grid(between)
    minimum_indices = curve.compute_log_ratios(x, x[0]).argmin(axis=1)
    effects = curve.create_effects(
        x[minimum_indices, None],
        ["effect"],
        {"effect": ["least risk"]},
        f"The {curve.exposure.name} of least risk of {curve.outcome}, from {x[0]:.4g} to "
        f"{x[-1]:.4g}.",
        ci_prob,
        scale="value",
        x="effect",
        x_label="",
        y_label=curve.exposure.label,
    )
    effects = replace(
        effects,
        table=effects.table.assign(estimate=curve.find_least_risk(between)[0]),
        centre="estimate",
        estimates="Minima of the mean curve",
    )
    if (boundary_fraction := np.isin(minimum_indices, (0, len(x) - 1)).mean()) <= 0.05:
        return effects
    caution = f"in {boundary_fraction:.0%} of draws the risk is lowest at an end of the search."
    return replace(effects, cautions=[*effects.cautions, caution])
