"""The validated arguments of `attributable`."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from data_loaders.parsing.text import as_list
from zoo.arguments import validate_choice, validate_number
from zoo.effects.burden.attribution import Range
from zoo.effects.burden.scenario import Scenario
from zoo.effects.contrasts import check_within_range
from zoo.effects.lags.curve import LEAST_RISK, BaseCurve


@dataclass(frozen=True)
class BurdenOptions:
    reference: float | str
    ranges: Mapping[str, Range] | None
    direction: str | None
    extrapolate: bool
    per_year: bool
    correct_optimism: bool | None
    by_area: bool = False

    @classmethod
    def parse(
        cls,
        reference: Any,
        ranges: Any,
        direction: str | None,
        extrapolate: bool,
        per_year: bool,
        correct_optimism: bool | None,
    ) -> BurdenOptions:
        validate_choice("direction", direction, (None, "backward", "forward"))
        validate_choice("extrapolate", extrapolate, (True, False))
        validate_choice("per_year", per_year, (True, False))
        validate_choice("correct_optimism", correct_optimism, (None, True, False))
        if isinstance(reference, str):
            validate_choice("Unless it is a number, reference", reference, [LEAST_RISK])
        if ranges is not None:
            if not (isinstance(ranges, Mapping) and ranges):
                raise ValueError(
                    f"ranges must be a dictionary by name, such as {{'hot': (25, None)}}; "
                    f"got {ranges!r}."
                )
            ranges = {str(name): _parse_range(name, bounds) for name, bounds in ranges.items()}
        return cls(reference, ranges, direction, extrapolate, per_year, correct_optimism)

    @property
    def range_names(self) -> list[str]:
        return list(self.ranges or ["all", "below", "above"])

    def get_bounds(self, reference: float) -> list[Range]:
        if self.ranges is not None:
            return list(self.ranges.values())
        return [(-np.inf, np.inf), (-np.inf, reference), (reference, np.inf)]

    def list_fixed_bounds(self) -> list[float]:
        """Return the ranges' bounds, except those that follow an estimated reference."""
        if self.ranges is not None:
            return [bound for bounds in self.ranges.values() for bound in bounds]
        return [] if isinstance(self.reference, str) else [float(self.reference)]

    def describe_ranges(self) -> str:
        descriptions = []
        for name, (low, high) in (self.ranges or {}).items():
            limits = [f"at least {low:.5g}"] if np.isfinite(low) else []
            limits += [f"below {high:.5g}"] if np.isfinite(high) else []
            if limits:
                descriptions.append(f" In the range {name!r}, it is {' and '.join(limits)}.")
        return "".join(descriptions)

    def should_correct_optimism(self, curve: BaseCurve) -> bool:
        if self.reference != LEAST_RISK:
            return False
        return not curve.is_classical if self.correct_optimism is None else self.correct_optimism

    def resolve_reference(self, curve: BaseCurve) -> tuple[float, list[str]]:
        """Return the reference as a number, and any cautions about it."""
        if self.reference == LEAST_RISK:
            return curve.find_least_risk()
        name, values = curve.exposure.name, curve.exposure.values
        value = validate_number("reference", self.reference)
        if self.extrapolate and not values.min() <= value <= values.max():
            caution = "the reference lies outside the data, so the risk is extrapolated."
            return value, [caution]
        try:
            return check_within_range("reference", value, name, values), []
        except ValueError as error:
            raise ValueError(f"{error} To go beyond them, pass extrapolate=True.") from None

    def check_scenario_range(self, scenario: Scenario) -> list[str]:
        """Raise if `scenario` exceeds the fitted range; with `extrapolate`, return a caution."""
        fitted = scenario.observed.exposure[scenario.observed.history_rows]
        x = scenario.days.exposure[scenario.days.history_rows]
        low, high = fitted.min(), fitted.max()
        outside_count = np.sum((x < low) | (x > high))
        if not outside_count:
            return []
        message = (
            f"the new exposure runs from {x.min():.4g} to {x.max():.4g}, and on {outside_count:,} "
            f"of {len(x):,} days lies outside the fitted {low:.4g} to {high:.4g}"
        )
        if not self.extrapolate:
            raise ValueError(
                f"{message.capitalize()}. To continue the log risk in a straight line, pass "
                "extrapolate=True."
            )
        return [f"{message}, where the risk is extrapolated."]


def _parse_range(name: str, bounds: Any) -> Range:
    if len(as_list(bounds)) != 2:
        raise ValueError(f"The range {name!r} must be a pair (low, high).")
    low, high = (
        open_end if x in (None, open_end) else validate_number(name, x)
        for x, open_end in zip(bounds, (-np.inf, np.inf), strict=True)
    )
    if low >= high:
        raise ValueError(f"The range {name!r} must run from low to high; got {bounds!r}.")
    return low, high
