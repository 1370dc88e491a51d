"""A column stored as its distinct values, so that each is cleaned and parsed once."""

import re
import unicodedata
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from data_loaders.parsing.options import Options
from data_loaders.parsing.text import as_text, format_list, normalize_text

MISSING_NAMES = {"na", "n/a", "n.a.", "#n/a", "<na>", "nan", "nat", "null", "missing", "no data"}
MISSING_TOKENS = MISSING_NAMES | {"", ".", "..", "-", "--", "–", "—", "?"}
POINT_ZERO = re.compile(r"^(\d+)\.0$")
SKIP_HINT = "Exclude a row of totals, units or notes with skip_rows=[...]."


class Column:
    """A column's cells, with the source name and row numbers for error messages."""

    def __init__(self, cells: pd.Series, source: str, options: Options) -> None:
        self.cells = cells
        self.source = source
        self.options = options
        replacements = options.get_replacements(str(cells.name))
        # In a float column, the code 1 is written as 1.0.
        as_floats = {
            f"{as_text(old)}.0": replacements[old]
            for old in replacements
            if not isinstance(old, str)
        }
        self.replacements = as_floats | {as_text(old): new for old, new in replacements.items()}

    @cached_property
    def _factorized(self) -> tuple[np.ndarray, Any]:
        return pd.factorize(self.cells, use_na_sentinel=False)

    @cached_property
    def values(self) -> list[Any]:
        """The distinct values, stripped, with ``None`` for every missing-value marker."""
        return [self._clean_value(value) for value in self.originals]

    @cached_property
    def originals(self) -> list[Any]:
        return self._factorized[1].tolist()

    @cached_property
    def texts(self) -> list[str | None]:
        return [None if value is None else as_text(value) for value in self.values]

    def expand_to_rows(self, parsed: Sequence[Any], dtype: Any) -> pd.Series:
        """Map ``parsed``, which has one item per distinct value, to the rows."""
        by_row = pd.Series(parsed, dtype=dtype).array.take(self._factorized[0])
        return pd.Series(by_row, index=self.cells.index, name=self.cells.name, copy=False)

    def raise_for_invalid_values(self, is_invalid: Sequence[bool], problem: str, hint: str) -> None:
        """Raise if any distinct value ``is_invalid``, and list the first rows that contain one."""
        if any(is_invalid):
            self.raise_for_invalid_rows(self.expand_to_rows(is_invalid, bool), problem, hint)

    def raise_for_invalid_rows(
        self, is_invalid: pd.Series | np.ndarray, problem: str, hint: str
    ) -> None:
        cells = self.cells[np.asarray(is_invalid)]
        if len(cells):
            rows = [f"row {row} ({as_text(cell)!r})" for row, cell in cells.iloc[:3].items()]
            more = f" and {len(cells) - 3:,} more" if len(cells) > 3 else ""
            raise ValueError(
                f"{self.source}: column {self.cells.name!r} {problem} in "
                f"{format_list(rows)}{more}. " + hint
            )

    def require_values(self) -> Column:
        """Raise if any row is missing a value. Return this column."""
        missing = [value is None for value in self.values]
        self.raise_for_invalid_values(missing, "has no value", f"Add the value. {SKIP_HINT}")
        return self

    def fill_missing(self, default: str) -> Column:
        cells = self.expand_to_rows([text or default for text in self.texts], "category")
        return Column(cells, self.source, self.options)

    def to_text(self) -> pd.Series:
        return self.expand_to_rows(self.texts, "str")

    def parse_labels(self) -> pd.Series:
        """Return the values as text, without the ".0" that integer codes have in a float column."""
        return self.expand_to_rows(
            [text and POINT_ZERO.sub(r"\1", text) for text in self.texts], "str"
        )

    def require_consistent_spelling(self) -> Column:
        """Raise if a name has two spellings, which would form two groups. Return this column."""
        names = [unicodedata.normalize("NFKC", t or "").casefold().rstrip(".") for t in self.texts]
        spelling_counts = Counter(name for name, _ in set(zip(names, self.texts, strict=True)))
        if conflict := next((name for name, count in spelling_counts.items() if count > 1), None):
            is_invalid = self.expand_to_rows([name == conflict for name in names], bool)
            self.raise_for_invalid_rows(
                is_invalid & ~self.cells.duplicated(),
                "has inconsistent spellings of one name",
                "Use one spelling, or pass replace={other: usual}.",
            )
        return self

    def map_categories(self, mapping: Mapping[str, Any], hint: str | None = None) -> pd.Series:
        """Look up each cell in ``mapping``, ignoring case. Raise for an unknown value."""
        lookup = {_normalize_label(label): category for label, category in mapping.items()}
        parsed = [lookup.get(_normalize_label(text)) for text in self.require_values().texts]
        self.raise_for_invalid_values(
            [category is None for category in parsed],
            "has an unknown value",
            hint
            or f"Use one of: {format_list(mapping, 20)}; or translate it with "
            f"replace={{{self.cells.name!r}: {{old: new}}}}. {SKIP_HINT}",
        )
        return self.expand_to_rows(parsed, None)

    def _clean_value(self, value: Any) -> Any:
        if self.replacements and as_text(value) in self.replacements:
            value = self.replacements[as_text(value)]
        elif isinstance(value, str):
            value = normalize_text(value)
            return None if value.casefold() in MISSING_TOKENS else value
        return None if pd.isna(value) else value


def _normalize_label(value: object) -> str:
    return POINT_ZERO.sub(r"\1", as_text(value).casefold())
