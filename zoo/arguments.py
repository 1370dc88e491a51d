"""Validation of scalar arguments, with error messages that state the valid values."""

from collections.abc import Collection, Iterable
from difflib import get_close_matches
from numbers import Integral, Real
from typing import Any

import numpy as np


def validate_integer(name: str, value: Any, minimum: int, maximum: float = np.inf) -> int:
    is_integer = isinstance(value, Integral) and not isinstance(value, bool)
    if not (is_integer and minimum <= value <= maximum):
        bounds = f"of at least {minimum}" if maximum == np.inf else f"from {minimum} to {maximum:,}"
        raise ValueError(f"{name} must be a whole number {bounds}, not {value!r}.")
    return int(value)


def validate_number(name: str, value: Any, above: float = -np.inf, below: float = np.inf) -> float:
    is_number = isinstance(value, Real) and not isinstance(value, bool)
    if not (is_number and above < value < below):
        bounds = {"above": above, "below": below}
        limits = [f" {side} {bound:g}" for side, bound in bounds.items() if np.isfinite(bound)]
        raise ValueError(f"{name} must be a finite number{' and'.join(limits)}, not {value!r}.")
    return float(value)


def validate_choice(name: str, value: Any, options: Collection[Any]) -> None:
    if value not in list(options):
        raise ValueError(f"{name} must be one of {format_values(options)}, not {value!r}.")


def format_values(values: Iterable[Any], max_count: int = 30) -> str:
    items = [repr(value) for value in values]
    suffix = f" and {len(items) - max_count:,} more" if len(items) > max_count else ""
    return ", ".join(items[:max_count]) + suffix


def format_suggestion(name: Any, options: Iterable[Any]) -> str:
    options_by_lowercase = {str(option).lower(): option for option in options}
    matches = get_close_matches(str(name).lower(), options_by_lowercase, n=1)
    matches = matches or [text for text in options_by_lowercase if text.endswith(f"_{name}")]
    return f" Did you mean {options_by_lowercase[matches[0]]!r}?" if matches else ""
