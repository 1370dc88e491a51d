"""Readers for user-supplied tables in common formats."""

import re
from collections.abc import Iterable
from typing import Any

import pandas as pd

from data_loaders.exports import strip_export_metadata
from data_loaders.measurements import raise_for_missing_codes
from data_loaders.parsing.column import Column
from data_loaders.parsing.dates import DATE_DTYPE, parse_dates
from data_loaders.parsing.files import File, FilePath
from data_loaders.parsing.floats import is_numeric_column
from data_loaders.parsing.header import normalize_name
from data_loaders.parsing.options import Options
from data_loaders.parsing.table import Table, TableSource
from data_loaders.parsing.text import as_list, format_list

type Names = str | Iterable[str]

IDENTIFIERS = {"area", "site", "station", "county", "zip", "zipcode", "zcta", "fips", "geoid"}
DAY_OF_YEAR = {"doy", "dayofyear", "yday", "jday", "julian", "julianday"}
# A column that is named only "week" may count CDC's weeks, which differ from ISO's.
PERIOD_SEPARATORS = {"month": "-", "isoweek": "-W"}
# Codes that a float would corrupt: those with leading zeros, or with 16 or more digits.
CODE = re.compile(r"0\d{2,}|\d{16,}")


def read_table(
    path: FilePath, *, columns: Names = (), text: Names = (), **options: Any
) -> pd.DataFrame:
    """Read a CSV, TSV, Excel, Parquet, Stata, SAS or R table.

    ``columns`` picks some, whatever their letter case and spacing in the file, and returns them
    under the names given. A column with any number must have only numbers and missing values,
    unless ``text`` names it. Codes with leading zeros, and identifiers such as ``area`` and
    ``zip``, stay text.
    """
    columns, text = as_list(columns), as_list(text)
    table = _open_table(path, [*columns, *text], Options(**options))
    return _convert_columns(table, columns or table.names, text).reset_index(drop=True)


def read_daily(
    path: FilePath, *, date: Names = "date", columns: Names = (), text: Names = (), **options: Any
) -> pd.DataFrame:
    """Read a table as `read_table` does, with its dates parsed into a first column ``date``.

    ``date`` names the file's column of dates, its three columns of year, month and day, or its
    two columns of year and day of the year, ISO week or month. An ISO week, such as ``2024-W05``,
    becomes its Monday, and a month, such as ``2024-01``, its first day.
    """
    date, columns, text = as_list(date), as_list(columns), as_list(text)
    table = _open_table(path, [*date, *columns, *text], Options(**options))
    dates = _parse_date_columns(table, date)
    parsed = table.find_column(*date) if len(date) == 1 else None
    other_columns = [name for name in columns or table.names if table.find_column(name) != parsed]
    if "date" in other_columns:
        raise ValueError(f"{table.source} has a column 'date' as well as {date}. Rename it.")
    daily = _convert_columns(table, other_columns, text)
    daily.insert(0, "date", dates)
    return daily.reset_index(drop=True)


def _open_table(source: TableSource, expected: list[str], options: Options) -> Table:
    if isinstance(source, pd.DataFrame):
        table = Table.open(source, expected, options)
    else:
        table = Table.open(
            strip_export_metadata(File.read(source), options.timezone), expected, options
        )
    options.check_replaced_columns(table.names)
    return table


def _parse_date_columns(table: Table, names: list[str]) -> pd.Series:
    hint = (
        "Pass the date column as date=, or pass date=['year', 'month', 'day'] or "
        "date=['year', 'doy'], ['year', 'month'] or ['year', 'iso_week']."
    )
    if absent := [name for name in names if not table.find_column(name)]:
        raise ValueError(
            f"{table.source} has no column {format_list(map(repr, absent))} among {table.names}. "
            + hint
        )
    # Only the column name distinguishes a day of the year from a month or a week.
    if len(names) == 2 and normalize_name(names[1]) in DAY_OF_YEAR:
        return _parse_day_of_year(table, *names)
    if len(names) == 2 and (separator := PERIOD_SEPARATORS.get(normalize_name(names[1]))):
        year, period = map(table.parse_labels, names)
        periods = (year + separator + period).rename("-".join(names))
        return parse_dates(Column(periods, table.source, Options()), allow_periods=True)
    if len(names) not in (1, 3):
        raise ValueError(f"date={names} does not identify a day. {hint}")
    if len(names) == 1:
        return parse_dates(table.get_column(names[0]), allow_periods=True)
    year, month, day = map(table.parse_labels, names)
    joined = (year + "-" + month + "-" + day).rename("-".join(names))
    order = Options(date_order="ymd", last_year=table.options.last_year)
    return parse_dates(Column(joined, table.source, order))


def _parse_day_of_year(table: Table, year_name: str, day_name: str) -> pd.Series:
    years = table.parse_bounded_floats(year_name, low=1701, high=2199)
    days = table.parse_bounded_floats(day_name, low=1, high=366)
    new_year = pd.to_datetime(years.astype(int).astype("str"), format="%Y")
    dates = new_year + pd.to_timedelta(days // 1 - 1, unit="D")
    table.get_column(day_name).raise_for_invalid_rows(
        dates.dt.year != years, "is not a day of its year", "Correct the day or the year."
    )
    return dates.astype(DATE_DTYPE)


def _convert_columns(table: Table, names: list[str], text: list[str]) -> pd.DataFrame:
    text_columns = {table.get_column(name).cells.name for name in text}
    columns = {
        name: table.get_column(name).to_text()
        if table.find_column(name) in text_columns
        else _convert_column(table, name)
        for name in names
    }
    return pd.DataFrame(columns, index=table.cells.index)


def _convert_column(table: Table, name: str) -> pd.Series:
    column = table.get_column(name)
    if column.cells.dtype.kind == "M":
        return column.cells
    tokens = {text.casefold() for text in column.texts if text}
    if tokens and tokens <= {"true", "false"}:
        flags = [text and text.casefold() == "true" for text in column.texts]
        return column.expand_to_rows(flags, "boolean" if None in flags else bool)
    has_codes = any(isinstance(v, str | int) and CODE.fullmatch(str(v)) for v in column.values)
    is_factor = column.cells.dtype == "category" and column.cells.cat.categories.dtype == "str"
    if normalize_name(name) in IDENTIFIERS:
        return (
            column.require_consistent_spelling().parse_labels()
            if normalize_name(name) == "area"
            else column.parse_labels()
        )
    if has_codes or is_factor or not is_numeric_column(column):
        return column.to_text()
    try:
        values = table.parse_floats(name)
    except ValueError as error:
        raise ValueError(f"{error} If the column contains labels, pass text=[{name!r}].") from None
    raise_for_missing_codes(table, name, values)
    is_integer = ((values % 1 == 0) & (values.abs() < 2**53)).all()
    return values.astype(int) if is_integer else values
