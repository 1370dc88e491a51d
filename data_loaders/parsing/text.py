"""Conversion of cells and arguments to text, for matching and for error messages."""

import unicodedata
from collections.abc import Iterable
from typing import Any


def format_list(items: Iterable[object], max_count: int = 5) -> str:
    """Join the first ``max_count`` items, and append the number omitted."""
    items = list(items)
    joined = ", ".join(map(str, items[:max_count]))
    return joined if len(items) <= max_count else f"{joined} and {len(items) - max_count:,} more"


def as_text(value: object) -> str:
    """Convert a cell to text. A spreadsheet stores the code 37183 as 37183.0."""
    if isinstance(value, float) and value.is_integer():
        return str(int(value))
    return str(value).strip()


def normalize_text(text: str) -> str:
    """Collapse whitespace to single spaces, and apply Unicode NFC normalisation."""
    return unicodedata.normalize("NFC", " ".join(text.split()))


def as_list(value: Any) -> list[Any]:
    """Convert an argument that is one value or an iterable of values to a list."""
    return list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
