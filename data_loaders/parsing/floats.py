"""Parsing of numbers with either decimal separator and optional thousands separators."""

import math
import re
from collections.abc import Callable, Iterable
from decimal import Decimal
from numbers import Real

import numpy as np
import pandas as pd

from data_loaders.parsing.column import SKIP_HINT, Column
from data_loaders.parsing.options import DECIMAL_SEPARATORS
from data_loaders.parsing.text import as_text

SUPPRESSED = re.compile(r"[<>≤≥]=? ?\d.*|\*+|suppressed", re.IGNORECASE)
WITH_UNIT = re.compile(r"-?[\d.,]+ ?(%|°[CF]?|pp[bm]|[µμu]g/m.|mm|mph|m/s)")
THOUSANDS = {".": ", '", ",": ". '"}
NUMBER_PATTERNS = {
    decimal: re.compile(
        rf"[-+]?(?=[{decimal}]?\d)(\d*|[1-9]\d{{0,2}}([{thousands}]\d{{3}})+)"
        rf"([{decimal}]\d*)?([eE][-+]?\d+)?"
    )
    for decimal, thousands in THOUSANDS.items()
}
TO_PYTHON = {
    separator: str.maketrans(separator, ".", thousands)
    for separator, thousands in THOUSANDS.items()
}
TYPOGRAPHY = str.maketrans(
    "\N{MINUS SIGN}\N{FULLWIDTH FULL STOP}\N{RIGHT SINGLE QUOTATION MARK}", "-.'"
)


def parse_float(value: object, decimal: str) -> float | None:
    """Parse ``value`` with the separator ``decimal``. Return None unless it is a finite number."""
    if isinstance(value, str):
        text = value if value.isascii() else value.translate(TYPOGRAPHY)
        if not NUMBER_PATTERNS[decimal].fullmatch(text):
            return None
        number = float(text.translate(TO_PYTHON[decimal]))
    elif isinstance(value, Real | Decimal):
        number = float(value)
    else:
        return None
    return number if math.isfinite(number) else None


def infer_decimal_separator(values: Iterable[object], default: str | None) -> str | None:
    """Return the decimal separator implied by ``values`` (by 12,5 but not 1,250), or ``default``.

    Return None if the values imply both, or imply neither and one has an ambiguous comma.
    """
    implied = set()
    for text in (value for value in values if isinstance(value, str)):
        candidates = [
            separator
            for separator in DECIMAL_SEPARATORS
            if parse_float(text, separator) is not None
        ]
        if len(candidates) == 1:
            implied.update(candidates)
        elif candidates and "," in text:
            default = None  # this comma may be a decimal separator, regardless of the delimiter
    return default if not implied else implied.pop() if len(implied) == 1 else None


def is_numeric_column(column: Column) -> bool:
    """Return whether a column is numeric. One number suffices, so a typo cannot make it text."""
    return all(value is None for value in column.values) or any(
        any(parse_float(value, separator) is not None for separator in DECIMAL_SEPARATORS)
        or SUPPRESSED.fullmatch(str(value))
        or WITH_UNIT.fullmatch(str(value))
        for value in column.values
    )


def parse_floats(column: Column, get_file_decimal: Callable[[], str | None]) -> pd.Series:
    """Parse ``column`` as floats. Call ``get_file_decimal`` only if the separator is ambiguous."""
    values = column.values
    separators = [column.options.decimal] if column.options.decimal else DECIMAL_SEPARATORS
    parsed = {
        separator: [parse_float(value, separator) for value in values] for separator in separators
    }
    best = min(parsed, key=lambda separator: parsed[separator].count(None))
    is_unparsed = [v is not None and n is None for v, n in zip(values, parsed[best], strict=True)]
    if any(is_unparsed):
        _raise_for_non_numeric(column, is_unparsed, best)

    valid_parses = [
        result for result in parsed.values() if result.count(None) == values.count(None)
    ]
    is_ambiguous = [len(set(floats)) > 1 for floats in zip(*valid_parses, strict=True)]
    if any(is_ambiguous):
        if separator := get_file_decimal():
            return _apply_replacements(column, parsed[separator], separator)
        column.raise_for_invalid_values(
            is_ambiguous,
            "has an ambiguous decimal or thousands separator",
            "Pass decimal='.' or decimal=','.",
        )
    return _apply_replacements(column, parsed[best], best)


def _apply_replacements(column: Column, floats: list[float | None], decimal: str) -> pd.Series:
    """Apply ``replace`` by value, so that 999 matches 999.00, and 999.9 matches its float32."""
    by_value = {}
    for old, new in column.options.get_replacements(str(column.cells.name)).items():
        if (code := parse_replacement(old, decimal)) is not None:
            by_value[code] = by_value[float(np.float32(code))] = new
    for i, number in enumerate(floats if by_value else []):
        if number in by_value and as_text(column.originals[i]) not in column.replacements:
            new = by_value[number]
            floats[i] = None if pd.isna(new) else parse_replacement(new, decimal)
            if floats[i] is None and not pd.isna(new):
                _raise_for_non_numeric(column, [j == i for j in range(len(floats))], decimal)
    return column.expand_to_rows(floats, float)


def parse_replacement(value: object, decimal: str) -> float | None:
    """Parse a number from ``replace``, in either the file's notation or Python's."""
    number = parse_float(value, decimal)
    return parse_float(value, ".") if number is None else number


def _raise_for_non_numeric(column: Column, is_unparsed: list[bool], decimal: str) -> None:
    example = column.texts[is_unparsed.index(True)]
    hint = f"replace={{{example!r}: None}} to make it missing, or a number instead of None"
    if SUPPRESSED.fullmatch(str(example)):
        column.raise_for_invalid_values(
            is_unparsed,
            "has a suppressed or censored value",
            f"Pass {hint}. Either can bias a result, so prefer the full data.",
        )
    column.raise_for_invalid_values(
        is_unparsed,
        f"has a non-numeric value (for decimal={decimal!r})",
        f"Correct it, or pass {hint}. {SKIP_HINT}",
    )
