"""The exposure levels and the reference of a contrast. All must lie within the data's range."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from data_loaders.parsing.text import as_list
from zoo.arguments import validate_number
from zoo.effects.context import Exposure

type FloatValues = Sequence[float] | np.ndarray | float | None

ALL_QUANTILES = np.arange(5, 100, 5) / 100
MAX_LEVEL_COUNT = 1000
# A value that a larger share of the rows have is a point mass, not a tie from rounding.
MIN_TIED_SHARE = 0.25


@dataclass(frozen=True)
class Contrasts:
    name: str
    label: str  # includes the unit
    unit: str
    values: np.ndarray
    quantiles: np.ndarray
    by_value: bool
    reference: float
    reference_quantile: float
    reference_by_value: bool

    @classmethod
    def choose(
        cls,
        exposure: Exposure,
        default_quantiles: Any,
        quantiles: Any = None,
        values: Any = None,
        reference_quantile: Any = None,
        reference_value: Any = None,
    ) -> Contrasts:
        """Choose the levels of a curve, which may include the reference.

        If ties put every default quantile at the reference, as for a rare exposure, the levels are
        the reference and the default quantiles of the other values. With ``reference_quantile``
        they are kept, because pooling aligns cities by quantile.
        """
        arguments = quantiles, values, reference_quantile, reference_value
        contrasts = cls._from_arguments(exposure, default_quantiles, *arguments)
        if any(argument is not None for argument in (quantiles, values, reference_quantile)):
            return contrasts
        if not contrasts._is_degenerate(exposure.values):
            return contrasts
        levels = np.r_[contrasts.reference, contrasts._find_other_levels(exposure.values)]
        return contrasts._replace_levels(exposure.values, levels)

    @classmethod
    def choose_against_reference(
        cls,
        exposure: Exposure,
        default_quantiles: Any,
        quantiles: Any = None,
        values: Any = None,
        reference_quantile: Any = None,
        reference_value: Any = None,
    ) -> Contrasts:
        """Choose the levels of a table of effects, whose defaults must differ from the reference.

        An exposure with two values compares the higher with the lower by default. If ties put every
        default quantile at the reference, the levels are those quantiles of the other values.
        """
        observed, distinct = exposure.values, np.unique(exposure.values)
        has_default_levels = quantiles is None and values is None
        is_binary = len(distinct) == 2
        if is_binary and reference_quantile is None and reference_value is None:
            argument_names = "quantiles", "values"
            levels, _ = _resolve_levels(
                exposure.name, observed, quantiles, values, 1, *argument_names
            )
            # The median may be the level itself, or halfway between the two values.
            reference = distinct[1] if (levels == distinct[0]).all() else distinct[0]
            if np.median(observed) != reference and len(levels) == 1:
                reference_value = reference
        arguments = quantiles, values, reference_quantile, reference_value
        contrasts = cls._from_arguments(exposure, default_quantiles, *arguments)
        if has_default_levels and (is_binary or contrasts._is_degenerate(observed)):
            return contrasts._replace_levels(observed, contrasts._find_other_levels(observed))
        if has_default_levels and (contrasts.values == contrasts.reference).all():
            raise ValueError(
                f"The default level of {exposure.name!r} equals the reference, "
                f"{contrasts.reference:g}. Pass quantiles= or values=."
            )
        return contrasts

    @classmethod
    def _from_arguments(
        cls,
        exposure: Exposure,
        default_quantiles: Any,
        quantiles: Any,
        values: Any,
        reference_quantile: Any,
        reference_value: Any,
    ) -> Contrasts:
        name, observed = exposure.name, exposure.values
        levels = _resolve_levels(
            name, observed, quantiles, values, default_quantiles, "quantiles", "values"
        )
        (reference, *extra_references), (quantile, *_) = _resolve_levels(
            name,
            observed,
            reference_quantile,
            reference_value,
            0.5,
            "reference_quantile",
            "reference_value",
        )
        if extra_references:
            raise ValueError(f"Give one reference, not {1 + len(extra_references)}.")
        return cls(
            name,
            exposure.label,
            exposure.unit,
            *levels,
            values is not None,
            reference,
            quantile,
            reference_value is not None,
        )

    def _is_degenerate(self, observed: np.ndarray) -> bool:
        """Return whether ties at the reference include every level."""
        tied_share = np.mean(observed == self.reference)
        return bool((self.values == self.reference).all() and MIN_TIED_SHARE < tied_share < 1)

    def _find_other_levels(self, observed: np.ndarray) -> np.ndarray:
        """Return ``quantiles`` of the observed values that differ from the reference."""
        others = observed[observed != self.reference]
        return np.quantile(others, self.quantiles, method="inverted_cdf")

    def _replace_levels(self, observed: np.ndarray, levels: np.ndarray) -> Contrasts:
        values, quantiles = _resolve_levels(
            self.name, observed, None, np.unique(levels), None, "", "values"
        )
        return replace(self, values=values, quantiles=quantiles, by_value=True)

    @property
    def dim(self) -> str:
        return "exposure" if self.by_value else "exposure_quantile"

    @property
    def labels(self) -> dict[str, Any]:
        return {
            "exposure_quantile": (self.dim, self.quantiles),
            "exposure": (self.dim, self.values),
        }

    @property
    def baseline(self) -> dict[str, float]:
        return {"reference": self.reference, "reference_quantile": self.reference_quantile}

    @property
    def axis(self) -> dict[str, str]:
        label = self.label if self.by_value else f"Quantile of {self.name}"
        return {"x": self.dim, "x_label": label}

    def format_ratio_label(self, ratio_name: str) -> str:
        reference_text = (
            self.format_with_unit(self.reference)
            if self.reference_by_value
            else f"the {self.reference_rank_text}"
        )
        return f"{ratio_name} against {reference_text}"

    def format_with_unit(self, value: float, digits: int = 5) -> str:
        text = f"{value:.{digits}g}"
        return text if self.unit == "units" else f"{text} {self.unit}"

    @property
    def reference_rank_text(self) -> str:
        quantile = self.reference_quantile
        return "median" if quantile == 0.5 else f"{quantile:.3g} quantile"

    def __str__(self) -> str:
        return (
            f"each level of {self.label} against {self.reference:.5g} "
            f"(its {self.reference_rank_text})"
        )


def check_within_range(argument: str, value: Any, name: str, observed: np.ndarray) -> float:
    (checked_value,), _ = _resolve_levels(
        name, observed, None, validate_number(argument, value), None, argument, argument
    )
    return checked_value


def _resolve_levels(
    name: str, observed: np.ndarray, quantiles: Any, values: Any, default: Any, *arguments: str
) -> tuple[np.ndarray, np.ndarray]:
    """Return (values, quantiles), given either. A value's quantile is its empirical CDF."""
    if quantiles is not None and values is not None:
        raise ValueError(f"Give {arguments[0]} or {arguments[1]}, not both.")
    argument = arguments[values is not None]
    raw_levels = next(item for item in (values, quantiles, default) if item is not None)
    levels = np.array(
        list(dict.fromkeys(validate_number(argument, item) for item in as_list(raw_levels)))
    )
    if not 0 < len(levels) <= MAX_LEVEL_COUNT:
        raise ValueError(f"{argument} must hold from 1 to {MAX_LEVEL_COUNT:,} numbers.")
    low, high = (0, 1) if values is None else (observed.min(), observed.max())
    if len(outside := levels[(levels < low) | (levels > high)]):
        range_text = f"{name!r} runs from {low:g} to {high:g} in the rows used"
        range_text = (
            "quantiles run from 0 to 1, so write 0.95 for 95%" if values is None else range_text
        )
        raise ValueError(f"{argument} has {outside[0]:g}, which is outside the data: {range_text}.")
    if values is not None:
        return levels, np.searchsorted(np.sort(observed), levels, side="right") / len(observed)
    # np.arange can give 0.7499999999999999, which would fall in the band below 0.75.
    levels = levels.round(12)
    return np.quantile(observed, levels), levels
