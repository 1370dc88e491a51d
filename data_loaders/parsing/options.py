"""The keyword arguments that every table reader takes."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from data_loaders.parsing.header import normalize_name
from data_loaders.parsing.text import format_list

DATE_ORDERS = ("ymd", "mdy", "dmy")
DECIMAL_SEPARATORS = (".", ",")


@dataclass(frozen=True, kw_only=True)
class Options:
    """Options that resolve ambiguities in a file. A reader's error names the one to set."""

    date_order: str | None = None
    last_year: int | None = None
    date_origin: str | None = None
    timezone: str | None = None
    decimal: str | None = None
    replace: Mapping[Any, Any] = field(default_factory=dict)
    skip_rows: Collection[int] = ()
    sheet: str | None = None
    encoding: str | None = None

    def __post_init__(self) -> None:
        for name, allowed in {"date_order": DATE_ORDERS, "decimal": DECIMAL_SEPARATORS}.items():
            if getattr(self, name) not in (None, *allowed):
                raise ValueError(f"{name} must be one of {allowed}, not {getattr(self, name)!r}.")
        if min(self.skip_rows, default=1) < 1:
            raise ValueError(f"skip_rows must be row numbers from 1, not {self.skip_rows!r}.")
        if self.last_year is not None and self.last_year < 1000:
            raise ValueError(f"last_year must have four digits, not {self.last_year}.")

    def get_replacements(self, column: str) -> dict[Any, Any]:
        """Return the entries of ``replace`` for all columns, plus those nested under ``column``."""
        nested = {
            normalize_name(name): new
            for name, new in self.replace.items()
            if isinstance(new, Mapping)
        }
        general = {old: new for old, new in self.replace.items() if not isinstance(new, Mapping)}
        return general | dict(nested.get(normalize_name(column), {}))

    def check_replaced_columns(self, names: Collection[str]) -> None:
        """Raise if ``replace`` names an unknown column, whose codes would stay in the data."""
        for name, new in self.replace.items():
            if isinstance(new, Mapping) and normalize_name(name) not in map(normalize_name, names):
                raise ValueError(
                    f"replace= names {name!r}, which is none of the columns read: "
                    f"{format_list(dict.fromkeys(names), 30)}."
                )
