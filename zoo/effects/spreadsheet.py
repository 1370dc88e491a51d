"""A table whose names a spreadsheet will not turn into formulas, numbers or dates."""

import re
from typing import Any

import pandas as pd

MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
FORMULA = r"\s*[=+\-@].*"
NUMBER_OR_DATE = rf"[\d.][\d\s.,:/%e+-]*|{MONTH}[ /-]?\d+|\d+[ /-]?{MONTH}"
AUTO_CONVERTED_PATTERN = re.compile(f"{FORMULA}|{NUMBER_OR_DATE}", re.IGNORECASE | re.DOTALL)
# A lag such as "3" becomes a number too, but one that displays identically.
ROUND_TRIP_NUMBER_PATTERN = re.compile(r"-?(0|[1-9]\d{0,10})(\.\d*[1-9])?")


class PublishedTable(pd.DataFrame):
    """A DataFrame whose ``to_csv`` puts an apostrophe before a name such as 01001, 5-14 or =A."""

    @property
    def _constructor(self) -> type[PublishedTable]:
        return PublishedTable

    def to_csv(self, *args: Any, **kwargs: Any) -> Any:
        table = pd.DataFrame(self).rename(index=_escape_text, columns=_escape_text)
        table = table.rename_axis(index=_escape_text, columns=_escape_text)
        # After `reset_index` the names are cells.
        table = table.map(lambda cell: cell if _is_estimate(cell) else _escape_text(cell))
        return table.to_csv(*args, **kwargs)


def _is_estimate(cell: Any) -> bool:
    return isinstance(cell, str) and bool(re.fullmatch(r"[-\d.]+ \([-\d.]+, [-\d.]+\)", cell))


def _escape_text(name: Any) -> Any:
    if (
        isinstance(name, str)
        and AUTO_CONVERTED_PATTERN.fullmatch(name)
        and not ROUND_TRIP_NUMBER_PATTERN.fullmatch(name)
    ):
        return f"'{name}"
    return name
