"""Ratios and differences of effects between two groups."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import xarray as xr

from zoo.arguments import format_values, validate_choice
from zoo.effects.builder import EffectsBuilder, replace_layout_labels
from zoo.effects.precision import select_labels
from zoo.effects.result import Effects
from zoo.effects.units import check_variables, decode_variables

# Every attribute of an effect's draws except these defines its contrast.
NON_CONTRAST_ATTRIBUTES = (
    *("model", "origin", "variables", "reference", "reference_quantile"),
    *("period_days", "area_count"),
)
# Two periods are equal if they differ by no more than one day or this fraction, as by leap days.
PERIOD_TOLERANCE = 0.003
# Weekly rows can move each end of a season by a week.
SEASON_TOLERANCE_DAYS = 14
CONTRAST_HINTS = {"per": ", with per= as a number", "ranges": ", with the same ranges="}


def contrast(
    first: Effects, second: Effects, ci_prob: float | None = None, *, check_exposures: bool = True
) -> Effects:
    """``first / second`` if the effects are ratios, and otherwise ``first - second``.

    ``p_above_null`` is the probability that the first is the larger. Effects from one fit, or from
    one result of `pool`, are compared draw by draw. Any others are taken to be independent.

    Args:
        first: One group's effects, such as the oldest age group's.
        second: The same helper's effects for the same contrast, in another group.
        ci_prob: The probability inside each interval. By default, that of ``first``.
        check_exposures: Whether to raise for exposures that differ in name, declared units or
            ``lag_unit``.
    """
    if not isinstance(first, Effects) or not isinstance(second, Effects):
        raise ValueError(
            "first and second must be Effects, such as zoo.relative_risk(fit, per=10), not fits; "
            f"got {type(first).__name__} and {type(second).__name__}."
        )
    if "model" in first.table or "model" in second.table:
        raise ValueError("first and second must not be results of zoo.combine.")
    are_ratios = first.scale == "ratio"
    if are_ratios != (second.scale == "ratio") or first.draws.dims != second.draws.dims:
        raise ValueError(
            "first and second must come from the same helper; got a "
            f"{first.scale} by {first.draws.dims[2:]} and a "
            f"{second.scale} by {second.draws.dims[2:]}."
        )
    validate_choice("check_exposures", check_exposures, (True, False))
    effects_by_name = {"first": first, "second": second}
    if check_exposures:
        variables = {
            name: decode_variables(item.draws.attrs) for name, item in effects_by_name.items()
        }
        check_variables(variables, compare_scales=False)
    if are_ratios:
        check_same_ratio({name: x.ratio_name for name, x in effects_by_name.items()}, "contrasted")
    check_same_contrast(effects_by_name, "contrasted", are_ratios)
    if "period_days" in first.draws.attrs:
        _check_same_period(first.draws.attrs, second.draws.attrs)
    return _build_contrast(first, second, ci_prob or first.ci_prob)


def _build_contrast(first: Effects, second: Effects, ci_prob: float) -> Effects:
    are_ratios = first.scale == "ratio"
    is_paired = _are_same_draws(first.draws, second.draws)
    draws, second_values = first.draws, second.draws.values
    if not is_paired:
        draws, second_values = _pair_randomly(first.draws, second.draws)
    values = draws.values / second_values if are_ratios else draws.values - second_values

    labels, unshared_dims = {}, {}
    for name, coord in draws.drop_vars(["chain", "draw"]).coords.items():
        if name in draws.dims or _have_equal_coordinate(draws, second.draws, str(name)):
            labels[str(name)] = coord.variable
        elif coord.dims:
            unshared_dims[str(name)] = coord.dims[-1]
    layout = replace_layout_labels(first.layout, unshared_dims)
    layout["y_label"] = f"{'Ratio' if are_ratios else 'Difference'}, first to second"
    description = (
        f"The first {'over' if are_ratios else 'less'} the second, "
        f"{'within each draw' if is_paired else 'taken to be independent'}. "
        f"[first] {first.description} [second] {second.description}"
    )
    cautions = [f"[first] {note}" for note in first.cautions]
    cautions += [f"[second] {note}" for note in second.cautions]
    builder = EffectsBuilder(
        sample_coords={"chain": draws.chain.values, "draw": draws.draw.values},
        attributes={key: value for key, value in draws.attrs.items() if key != "origin"},
        cautions=cautions,
        ratio_name=first.ratio_name,
    )
    result = builder.build(
        values.reshape(-1, *values.shape[2:]),
        list(map(str, draws.dims[2:])),
        labels,
        description,
        ci_prob,
        scale="ratio" if are_ratios else "difference",
        **layout,
    )
    return result.with_centre("mean" if first.centre == second.centre == "mean" else "median")


def _pair_randomly(first: xr.DataArray, second: xr.DataArray) -> tuple[xr.DataArray, np.ndarray]:
    """Return `first`, truncated to the draw count of `second`, and as many permuted draws of it."""
    values = second.values.reshape(-1, *second.shape[2:])
    first = first.isel(draw=slice(max(1, len(values) // first.sizes["chain"])))
    # Fits that were made from one seed may share a random stream.
    order = np.random.default_rng(0).permutation(len(values))
    return first, values[np.resize(order, first.shape[:2])]


def check_same_ratio(ratio_names: Mapping[str, str], verb: str) -> None:
    """Raise if the results' links differ, as those of odds ratios and relative risks do."""
    (first_name, first_ratio), *others = ratio_names.items()
    for name, ratio in others:
        if ratio != first_ratio:
            raise ValueError(
                f"{first_name!r} has {first_ratio.lower()}s and {name!r} has {ratio.lower()}s, so "
                f"they cannot be {verb}. Fit both with a family= that has the same link."
            )


def _check_same_period(first: Mapping[Any, Any], second: Mapping[Any, Any]) -> None:
    """A burden's number is a sum over days and areas, so both must sum over as many."""
    is_same_fit = "origin" in first and first["origin"] == second.get("origin")
    if is_same_fit and first["area_count"] != second["area_count"]:
        raise ValueError(
            f"The burdens cover {first['area_count']:,} and {second['area_count']:,} areas of one "
            "fit, so they cannot be contrasted. Pass exposure= with the same areas to both."
        )
    for first_days, second_days in zip(first["period_days"], second["period_days"], strict=True):
        tolerance = SEASON_TOLERANCE_DAYS if first["per_year"] else PERIOD_TOLERANCE * first_days
        if abs(first_days - second_days) <= max(1, tolerance):
            continue
        unit, hint = "", "Pass per_year=True to zoo.attributable for both."
        if first["per_year"]:
            unit, hint = " of the year", "Use the same months= or the same dates in exposure=."
        raise ValueError(
            f"The burdens cover {first_days:,.0f} and {second_days:,.0f} days{unit}, so their "
            f"numbers cannot be contrasted. {hint}"
        )


def check_same_contrast(
    effects_by_name: Mapping[str, Effects], verb: str, reference: bool = True
) -> None:
    """Raise if contrasts differ. Either exposures or quantiles must match, not both."""
    (first_name, first), *others = effects_by_name.items()
    first_definition = _get_contrast_definition(first)
    for name, item in others:
        other_definition = _get_contrast_definition(item)
        if differing_keys := [
            key
            for key in {*first_definition, *other_definition}
            if first_definition.get(key) != other_definition.get(key)
        ]:
            hint = "".join(CONTRAST_HINTS.get(key, "") for key in differing_keys)
            raise ValueError(
                f"The contrasts of {first_name!r} and {name!r} differ in "
                f"{format_values(sorted(differing_keys))}, so they cannot be {verb}. "
                f"Compute the same contrast for each{hint}."
            )
    references = [
        {round(item.draws.attrs.get(key, 0), 9) for item in effects_by_name.values()}
        for key in ("reference", "reference_quantile")
    ]
    if reference and all(len(distinct_values) > 1 for distinct_values in references):
        raise ValueError(f"The contrasts differ in their reference, so they cannot be {verb}.")


def _get_contrast_definition(effects: Effects) -> dict[str, object]:
    labels = select_labels(effects.table).round(9)
    definition = {
        name: labels[name].tolist() for name in labels if name in (*effects.draws.dims, "per")
    }
    attributes = effects.draws.attrs
    return definition | {
        key: attributes[key] for key in attributes if key not in NON_CONTRAST_ATTRIBUTES
    }


def _have_equal_coordinate(
    first_draws: xr.DataArray, second_draws: xr.DataArray, label: str
) -> bool:
    return label in second_draws.coords and first_draws[label].variable.equals(
        second_draws[label].variable
    )


def _are_same_draws(first_draws: xr.DataArray, second_draws: xr.DataArray) -> bool:
    if "origin" not in first_draws.attrs or first_draws.attrs["origin"] != second_draws.attrs.get(
        "origin"
    ):
        return False
    return all(_have_equal_coordinate(first_draws, second_draws, dim) for dim in ("chain", "draw"))
