"""The cases that are attributable to an exposure."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, cast

import numpy as np
import pandas as pd

from zoo.arguments import format_values
from zoo.effects.burden.attribution import (
    AreaForwardAttribution,
    BackwardAttribution,
    CaseChunks,
    ForwardAttribution,
    PredictorAttribution,
    Reference,
)
from zoo.effects.burden.days import MAX_GAP_DAYS, Days
from zoo.effects.burden.optimism import AreaWeightedCurve, OptimismCorrection
from zoo.effects.burden.options import BurdenOptions
from zoo.effects.burden.scenario import Scenario, split_indices
from zoo.effects.burden.shrunken_curve import ShrunkenCurve
from zoo.effects.cautions import merge_city_cautions
from zoo.effects.context import LaggedFitContext
from zoo.effects.lags.areas import is_by_area
from zoo.effects.lags.curve import (
    LEAST_RISK,
    TOTAL,
    BaseCurve,
    Curve,
    CurveCollection,
    HasCurve,
    create_curve,
)
from zoo.effects.result import Effects

EFFECTS = ["number", "fraction"]

# Indices of counted rows, and the ratio of their expected to their observed cases.
type RatioChunks = Iterable[tuple[np.ndarray, np.ndarray]]


def attributable(
    idata: HasCurve,
    reference: float | str | Mapping[str, float | str],
    ranges: Mapping[str, tuple[float | None, float | None]] | None = None,
    ci_prob: float = 0.95,
    *,
    direction: str | None = None,
    exposure: Any = None,
    extrapolate: bool = False,
    per_year: bool = False,
    correct_optimism: bool | None = None,
    by: str | None = None,
) -> Effects:
    """The ``number`` and ``fraction`` of cases that a constant ``reference`` exposure averts.

    The fraction comes from the days that were fitted. The number is that fraction of the observed
    cases in the model's ``months``. It includes days that lack a full history, but not gaps of
    over 31 days, such as the winters of a monitor that runs only in summer.

    Args:
        idata: A fit of a model with lags, pooled fits, or one city's shrunken curve. Pooled fits
            give each city's burden under its shrunken curve, and then the ``"total"``.
        reference: The exposure to compare with, in its own units, or ``"least_risk"`` for the
            estimate of `least_risk`. For a fit with several exposures, it is a dictionary:
            ``{"o3": 20}`` gives the burden of one, and ``{"o3": 20, "pm10": 10}`` of both together.
        ranges: Names for ranges ``(low, high)``, closed below and open above; None is no bound.
            Each counts only exposures in it. By default: all, below and above the reference.
            Backward risks multiply, so the ranges sum to the total only approximately.
        ci_prob: The probability inside each interval.
        direction: ``"backward"``, the default for a fit, attributes each day's cases to the
            exposures at its lags. ``"forward"`` attributes the cases that follow a day to its
            exposure. It needs only the cumulative curve, so pooled curves support only it.
        exposure: A new series in place of the observed one, such as a warmer climate: a Series
            indexed by date, a table with the model's columns, or a value for each row of the data
            in order of area and date. For pooled fits, a dictionary of these by city. The cases
            are then those that the model expects under that series.
        extrapolate: Whether the reference and a new series may lie outside the fitted exposures.
            The log risk is then extrapolated linearly.
        per_year: Whether the number is for an average year, so that periods of different lengths
            can be contrasted.
        correct_optimism: Whether to remove the upward bias that comes from choosing
            ``"least_risk"`` on the same data. By default it is removed, except under R's
            assumptions: ``autocorrelation=False`` and, for pooled fits, ``independent=True``.
        by: ``"area"`` gives the burden in each area of a fit, under any slopes of its own.
    """
    references = dict(reference) if isinstance(reference, Mapping) else {}
    first_reference = next(iter(references.values()), reference)
    if len(references) > 1:
        if ranges is not None or LEAST_RISK in references.values():
            raise ValueError("For a joint burden, each reference must be a number, with no ranges.")
        ranges = {"all": (None, None)}
    if references and isinstance(idata, CurveCollection | Curve):
        raise ValueError("Pooled curves have one exposure, so reference cannot be a dictionary.")
    options = BurdenOptions.parse(
        first_reference, ranges, direction, extrapolate, per_year, correct_optimism
    )
    options = replace(options, by_area=is_by_area(idata, by))
    if isinstance(idata, CurveCollection | Curve) and direction == "backward":
        raise ValueError("Pooling keeps only the cumulative curve, so use direction='forward'.")
    if isinstance(idata, CurveCollection):
        return _summarize_cities(idata, options, exposure, ci_prob)
    curve: BaseCurve
    if isinstance(idata, Curve):
        if not isinstance(idata, ShrunkenCurve):
            raise ValueError("The pooled curve has no cases. Give the whole result, or one city.")
        curve, burden = idata, _compute_burden(idata, idata.get_days(), options, exposure)
    else:
        context = BurdenContext(idata, exposure=list(references) or None)
        curve, burden = _compute_fit_burden(context, options, exposure, references)
    reference_text = f"{burden.reference:.5g}"
    if options.reference == LEAST_RISK:
        reference_text += ", the estimated point of least risk"
    attributes = {"reference": burden.reference, **_create_attributes([burden], options)}
    for name, value in list(references.items())[1:]:
        reference_text += (
            f", and to {context.model.display.get_label(name)} differing from {value:.5g}"
        )
        attributes[f"reference of {name}"] = value
    labels: dict[str, Any] = {"effect": EFFECTS, "range": options.range_names}
    dims, layout = ["range", "effect"], {"x": "range", "x_label": f"Range of {curve.exposure.name}"}
    if options.by_area:
        labels, dims = {"area": burden.areas, **labels}, ["area", *dims]
        layout = {"x": "area", "x_label": "", "series": "range"}
    effects = curve.create_effects(
        burden.stack_effects(),
        dims,
        labels,
        burden.describe(curve, options, reference_text),
        ci_prob,
        attributes,
        **layout,
        **_create_layout(curve, options),
    )
    return replace(effects, cautions=[*effects.cautions, *burden.cautions])


class BurdenContext(LaggedFitContext):
    """A fit whose effect is evaluated at each row, and not summarised over the rows."""

    def describe_rows(self) -> str:
        text = " Each area has its own slopes." if self.area_slopes else ""
        if self.user_terms:
            text += f" It includes {' and '.join(self.user_terms)}."
        elif self.modifier is not None:
            text += f" Each row has its own {self.modifier.name}."
        return text


@dataclass(frozen=True)
class Burden:
    """One city's attributable cases.

    Attributes:
        attributable_cases: Attributable cases, with shape (draw, range).
        total_cases: All cases by draw. They vary only under a new series.
        areas: If there are any, both of those arrays have an axis for them after the draws.
        counted_fraction: The share of those cases that lies on rows with complete data.
        excluded_cases: Cases in long gaps, which are not part of `total_cases`.
    """

    attributable_cases: np.ndarray
    total_cases: np.ndarray
    areas: list[str]
    counted_fraction: float
    excluded_cases: float
    days: Days
    reference: float
    direction: str
    cautions: list[str]

    def stack_effects(self) -> np.ndarray:
        fractions = self.attributable_cases / self.total_cases[..., None].clip(1e-300)
        return np.stack([self.attributable_cases, fractions], axis=-1)

    def describe(self, curve: BaseCurve, options: BurdenOptions, reference_text: str) -> str:
        total, unit = self.total_cases.mean(axis=0).sum(), " a year" if options.per_year else ""
        verb = "expected" if self.days.note else "counted"
        text = (
            f"Of {total:,.0f}{unit} {verb} in {curve.outcome}, those attributable to "
            f"{curve.exposure.name} differing from {reference_text}, looking {self.direction}s."
            f"{options.describe_ranges()}{self.days.note}"
        )
        if options.should_correct_optimism(curve):
            text += " The burden is corrected for the choice of the reference on the same data."
        if round(self.counted_fraction * total) < round(total):
            text += (
                f" The fraction is from the {self.counted_fraction * total:,.0f} on days with "
                f"complete data, and the number is scaled to all {total:,.0f}."
            )
        if self.excluded_cases:
            text += (
                f" It excludes {self.excluded_cases:,.0f} in gaps of over {MAX_GAP_DAYS} days "
                "without complete data."
            )
        return text


def _compute_fit_burden(
    context: LaggedFitContext, options: BurdenOptions, exposure: Any, references: Mapping[str, Any]
) -> tuple[BaseCurve, Burden]:
    first, *others = context.selected
    if others and not references:
        raise ValueError(
            "This fit has several exposures, so reference must be a dictionary that names one or "
            f"more, such as {{{first.exposure!r}: {options.reference!r}}}."
        )
    curve, is_forward = create_curve(context, first), options.direction == "forward"
    if is_forward or exposure is not None:
        _raise_unless_one_curve(context)
    if exposure is not None:
        _raise_if_held_exposure_changes(context, exposure)
    other_references, cautions = [], []
    for terms in others:
        other_options = replace(options, reference=references[terms.exposure])
        value, notes = other_options.resolve_reference(create_curve(context, terms))
        other_references.append(value)
        cautions += notes
    attribute: Callable[[Reference], Any] | None = None
    if not is_forward:
        kind = PredictorAttribution if context.user_terms else BackwardAttribution
        attribute = partial(kind, context, other_references=other_references)
    elif context.area_slopes:
        attribute = partial(AreaForwardAttribution, context, cast(Curve, curve))
    searched = curve
    if first in context.area_slopes and isinstance(curve, Curve):
        searched = AreaWeightedCurve.from_curve(curve, context, context.area_slopes[first])
    burden = _compute_burden(searched, context.create_days(first), options, exposure, attribute)
    return curve, replace(burden, cautions=[*burden.cautions, *cautions])


def _raise_unless_one_curve(context: LaggedFitContext) -> None:
    """A forward burden and a new series both need the effect to be one curve at every row."""
    if context.user_terms:
        obstacle = f"{' and '.join(context.user_terms)}, which changes with the exposure"
    elif len(context.selected) > 1:
        obstacle = "a joint burden"
    elif context.modifier or not context.only_terms.is_measured:
        obstacle = "a latent exposure or a modifier"
    else:
        return
    raise ValueError(f"With {obstacle}, the burden looks backwards and takes no new series.")


def _raise_if_held_exposure_changes(context: LaggedFitContext, scenario: Any) -> None:
    """A scenario changes one exposure, so it must not imply new values of another."""
    name = context.only_terms.exposure
    changed_columns = {*context.design.get_sources(name), *getattr(scenario, "columns", ())}
    for held in context.held_exposures:
        if shared := changed_columns & set(context.design.get_sources(held)):
            raise ValueError(
                f"A new series changes only {name!r}, but exposure= also gives new values of "
                f"{format_values(sorted(shared))}, which the exposure {held!r} reads. If that is "
                "another column, drop it from exposure=."
            )


def _compute_burden(
    curve: BaseCurve,
    days: Days,
    options: BurdenOptions,
    exposure: Any,
    create_attribution: Callable[[Reference], Any] | None = None,
) -> Burden:
    """`create_attribution` gives the direction, which by default is forwards."""
    if days.has_subjects and (exposure is not None or options.per_year):
        raise ValueError("With subject=, the burden takes neither exposure= nor per_year=True.")
    value, cautions = options.resolve_reference(curve)
    scenario, correction = None, None
    if exposure is not None:
        scenario = Scenario.create(days, exposure)
        cautions += options.check_scenario_range(scenario)
        days = scenario.days
    if options.should_correct_optimism(curve):
        exposures = curve.exposure.values if days.is_latent else days.fitted_values
        correction = OptimismCorrection.create(curve, value, exposures)
    reference = Reference(value, correction)
    create_attribution = create_attribution or partial(ForwardAttribution, cast(Curve, curve))
    attribution = create_attribution(reference)
    ratio_chunks: RatioChunks
    if scenario is None:
        chunks = split_indices(np.arange(len(days.cases)), attribution.chunk_size)
        ratio_chunks = ((indices, np.ones(len(indices))) for indices in chunks)
    else:
        ratio_chunks = scenario.iterate_case_ratios(
            attribution.compute_log_risks, attribution.chunk_size
        )
    weighted_cases = days.cases * days.compute_weights(not curve.is_classical, options.per_year)
    codes, areas = np.zeros(len(days.cases), int), []
    if options.by_area:
        codes, names = pd.factorize(days.get_areas(days.counted_rows), sort=True)
        if (areas := list(names)) == [""]:
            raise ValueError("by='area' requires a model that was declared with area=.")
    bounds = options.get_bounds(reference.value)
    total_cases = np.zeros((attribution.draw_count, codes.max() + 1))
    attributable_cases = np.zeros((*total_cases.shape, len(bounds)))

    def iterate_cases(code: int, chunks: RatioChunks) -> CaseChunks:
        for indices, ratios in chunks:
            cases = ratios * weighted_cases[indices]
            total_cases[:, code] += cases.sum(axis=-1)
            probabilities = days.get_probabilities(indices)
            yield indices, cases, None if probabilities is None else ratios * probabilities

    for code, area_chunks in _split_by_area(ratio_chunks, codes) if areas else [(0, ratio_chunks)]:
        attributable_cases[:, code] += attribution.sum_attributable_cases(
            days, iterate_cases(code, area_chunks), bounds
        )
    all_cases = days.table.cases
    return Burden(
        attributable_cases=attributable_cases if areas else attributable_cases[:, 0],
        total_cases=total_cases if areas else total_cases[:, 0],
        areas=areas,
        counted_fraction=days.cases.sum() / all_cases[days.is_covered].sum(),
        excluded_cases=all_cases[~days.is_covered].sum(),
        days=days,
        reference=reference.value,
        direction=attribution.direction,
        cautions=cautions,
    )


def _split_by_area(chunks: RatioChunks, codes: np.ndarray) -> Iterator[tuple[int, RatioChunks]]:
    for indices, ratios in chunks:
        for code in np.unique(codes[indices]):
            is_in_area = codes[indices] == code
            yield code, [(indices[is_in_area], ratios[..., is_in_area])]


def _summarize_cities(
    pooled: CurveCollection, options: BurdenOptions, exposure: Any, ci_prob: float
) -> Effects:
    series = dict.fromkeys(pooled)
    if exposure is not None:
        series = {str(k): x for k, x in exposure.items()} if isinstance(exposure, Mapping) else {}
        if missing := [city for city in pooled if series.get(city) is None]:
            raise ValueError(
                "Give exposure as a dictionary with a series for every city: "
                f"{format_values(missing, 5)}."
            )
    burdens = {}
    for name in pooled:
        curve = cast(ShrunkenCurve, pooled[name])
        try:
            burdens[name] = _compute_burden(curve, curve.get_days(), options, series[name])
        except ValueError as error:
            raise ValueError(f"In {name}: {error}") from None
    city_burdens = list(burdens.values())
    total = _sum_burdens(city_burdens)
    labels: dict[str, Any] = {
        "city": [*burdens, TOTAL],
        "range": options.range_names,
        "effect": EFFECTS,
    }
    reference_text = f"{total.reference:.5g}"
    if options.reference == LEAST_RISK:
        reference_text = "each city's estimated point of least risk"
        labels["least_risk"] = (
            "city",
            [*(city_burden.reference for city_burden in city_burdens), np.nan],
        )
    effects = pooled.effects(
        "Each city's burden is under its shrunken curve.",
        np.stack([city_burden.stack_effects() for city_burden in (*city_burdens, total)], axis=1),
        ["city", "range", "effect"],
        labels,
        total.describe(curve, options, reference_text),
        ci_prob,
        _create_attributes(city_burdens, options),
        x="city",
        x_label="",
        series="range",
        **_create_layout(curve, options),
    )
    cautions = merge_city_cautions(
        {name: city_burden.cautions for name, city_burden in burdens.items()}
    )
    return replace(effects, cautions=[*effects.cautions, *cautions])


def _sum_burdens(city_burdens: Sequence[Burden]) -> Burden:
    case_counts = [city_burden.total_cases.mean() for city_burden in city_burdens]
    notes = "".join(dict.fromkeys(city_burden.days.note for city_burden in city_burdens))
    return replace(
        city_burdens[0],
        attributable_cases=np.sum(
            [city_burden.attributable_cases for city_burden in city_burdens], axis=0
        ),
        total_cases=np.sum([city_burden.total_cases for city_burden in city_burdens], axis=0),
        counted_fraction=np.average(
            [city_burden.counted_fraction for city_burden in city_burdens], weights=case_counts
        ),
        excluded_cases=sum(city_burden.excluded_cases for city_burden in city_burdens),
        days=replace(city_burdens[0].days, note=notes),
    )


def _create_attributes(burdens: Sequence[Burden], options: BurdenOptions) -> dict[str, Any]:
    """Return the attributes that `contrast` checks before it subtracts two burdens."""
    return {
        "direction": burdens[0].direction,
        "ranges": options.list_fixed_bounds(),
        "per_year": int(options.per_year),
        "period_days": [burden.days.count_days(options.per_year) for burden in burdens],
        "area_count": sum(burden.days.count_areas() for burden in burdens),
    }


def _create_layout(curve: BaseCurve, options: BurdenOptions) -> dict[str, Any]:
    y_label = f"Attributable {curve.outcome}" + (" a year" if options.per_year else "")
    return {"scale": "difference", "panel": "effect", "share_y": False, "y_label": y_label}
