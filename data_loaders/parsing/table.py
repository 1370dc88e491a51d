"""A table from a file or a DataFrame, whose columns are found by name and parsed on request."""

from collections.abc import Collection
from copy import copy
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd

from data_loaders.parsing import delimited
from data_loaders.parsing.column import Column
from data_loaders.parsing.dates import parse_dates
from data_loaders.parsing.files import File, FilePath
from data_loaders.parsing.floats import infer_decimal_separator, parse_floats
from data_loaders.parsing.header import normalize_name
from data_loaders.parsing.options import Options
from data_loaders.parsing.text import format_list, normalize_text
from data_loaders.parsing.typed import has_typed_format, read_typed, reset_named_index

type TableSource = FilePath | pd.DataFrame

LONGITUDE = ("lon", "longitude", "site longitude")
LATITUDE = ("lat", "latitude", "site latitude")


class Table:
    """Cells with column names. The index holds the row numbers used in error messages."""

    def __init__(
        self,
        cells: pd.DataFrame,
        source: str,
        options: Options,
        *,
        title: str = "",
        default_decimal: str | None = ".",
    ) -> None:
        self.source = source
        self.options = options
        self.title = title
        self.default_decimal = default_decimal
        self.cells = _normalize_columns(_drop_non_data_rows(cells, options.skip_rows))
        if self.cells.empty:
            raise ValueError(f"{source} has no rows of data. Check the export or the download.")

    @classmethod
    def open(
        cls,
        source: TableSource | File,
        expected: Collection[str],
        options: Options,
        *,
        only_expected: bool = False,
        has_header: bool = True,
    ) -> Self:
        """Read ``source``. ``expected`` lists possible column names, used to find the header."""
        if isinstance(source, pd.DataFrame):
            return cls(reset_named_index(source), "The table", options)
        file = source if isinstance(source, File) else File.read(source)
        if has_typed_format(file):
            cells, title = read_typed(file, expected, options)
            return cls(cells, file.name, options, title=title, default_decimal=None)
        data = file.encode_utf8(options.encoding)
        delimiter = delimited.sniff_delimiter(data)
        cells, title = delimited.read_cells(
            data, file.name, delimiter, expected, options.skip_rows, only_expected, has_header
        )
        default_decimal = "." if delimiter == "," else None
        return cls(cells, file.name, options, title=title, default_decimal=default_decimal)

    @property
    def names(self) -> list[str]:
        return list(self.cells.columns)

    def find_column(self, *aliases: str) -> str | None:
        """Return the actual column name for the first of ``aliases`` that matches, or None."""
        for alias in aliases:
            matches = [name for name in self.names if name == alias]
            matches = matches or [
                name for name in self.names if normalize_name(name) == normalize_name(alias)
            ]
            if len(matches) > 1:
                raise ValueError(
                    f"{self.source} has several columns named {alias!r}. Rename all but one."
                )
            if matches:
                return matches[0]
        return None

    def get_column(self, *aliases: str) -> Column:
        name = self.find_column(*aliases)
        if name is None:
            raise ValueError(
                f"{self.source} has no column named {' or '.join(map(repr, aliases))}. "
                f"Add or rename one. Columns read: {format_list(self.names, 30)}."
            )
        return Column(self.cells[name], self.source, self.options)

    def find_distinct_rows(self, names: Collection[str]) -> tuple[Self, np.ndarray]:
        """Return the first row of each combination of ``names``, and each row's index in those."""
        # Adjacent rows are mostly equal, so group only the first row of each run.
        starts_run = np.arange(len(self.cells)) == 0
        for name in names:
            cells = self.cells[name].array
            starts_run[1:] |= np.asarray(cells[1:] != cells[:-1])
        runs = self.cells[starts_run]
        combination = runs.groupby(list(names), sort=False, dropna=False).ngroup()
        first_rows = copy(self)
        first_rows.cells = runs[~combination.duplicated().to_numpy()]
        return first_rows, combination.to_numpy()[starts_run.cumsum() - 1]

    def parse_labels(self, *aliases: str) -> pd.Series:
        """Return a column as text. Raise if a value is missing."""
        return self.get_column(*aliases).require_values().parse_labels()

    def parse_areas(self, name: str = "area") -> pd.Series:
        return self.get_column(name).require_values().require_consistent_spelling().parse_labels()

    def parse_dates(self, *aliases: str) -> pd.Series:
        return parse_dates(self.get_column(*aliases))

    def parse_floats(self, *aliases: str) -> pd.Series:
        return parse_floats(self.get_column(*aliases), lambda: self._decimal)

    def parse_bounded_floats(
        self, *aliases: str, low: float = 0, high: float = np.inf
    ) -> pd.Series:
        """Return a column as floats. Raise if a value is missing or outside [low, high]."""
        column = self.get_column(*aliases).require_values()
        values = parse_floats(column, lambda: self._decimal)
        column.raise_for_invalid_rows(
            ~values.between(low, high), f"is not between {low:g} and {high:g}", "Correct it."
        )
        return values

    def require_unique_rows(self, **keys: pd.Series) -> pd.DataFrame:
        """Return the parsed columns ``keys`` as a DataFrame. Raise if a row is duplicated."""
        rows = pd.DataFrame(keys)
        if len(duplicates := rows[rows.duplicated()]):
            raise ValueError(
                f"{self.source}: row {format_list(duplicates.index)} repeats the "
                f"{format_list(keys)} of an earlier row ({format_list(duplicates.iloc[0])}). "
                "Keep one row for each."
            )
        return rows

    def parse_coordinates(self) -> pd.DataFrame:
        return pd.DataFrame(
            {
                "lon": self.parse_bounded_floats(*LONGITUDE, low=-180, high=180),
                "lat": self.parse_bounded_floats(*LATITUDE, low=-90, high=90),
            }
        )

    @cached_property
    def _decimal(self) -> str | None:
        """The decimal separator inferred from all columns."""
        columns = (Column(cells, self.source, self.options) for _, cells in self.cells.items())
        return infer_decimal_separator(
            (v for column in columns for v in column.values), self.default_decimal
        )


def _is_blank(cells: pd.Series) -> np.ndarray:
    if cells.dtype.kind != "O":
        return cells.isna().to_numpy()
    return (cells.isna() | (cells.astype("str").str.strip() == "")).to_numpy()


def _drop_non_data_rows(cells: pd.DataFrame, skip_rows: Collection[int]) -> pd.DataFrame:
    blank = np.arange(len(cells))
    for _, column in cells.items():
        if len(blank):
            blank = blank[_is_blank(column.iloc[blank])]
    is_dropped = cells.index.isin(list(skip_rows))
    is_dropped[blank] = True
    return cells[~is_dropped] if is_dropped.any() else cells


def _normalize_columns(cells: pd.DataFrame) -> pd.DataFrame:
    """Strip the column names. An unnamed column is dropped if empty, and otherwise numbered."""
    names = [normalize_text(str(name)) for name in cells.columns]
    kept_indices = [
        i for i, name in enumerate(names) if name or not _is_blank(cells.iloc[:, i]).all()
    ]
    return cells.iloc[:, kept_indices].set_axis(
        [names[i] or f"column {i + 1}" for i in kept_indices], axis=1
    )
