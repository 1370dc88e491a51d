"""Daily station weather from the US National Oceanic and Atmospheric Administration."""

import calendar
import dataclasses
import re
import warnings
from collections.abc import Iterable
from pathlib import PurePath
from typing import Any, NamedTuple

import pandas as pd

from data_loaders.parsing.column import Column
from data_loaders.parsing.files import File, FilePath
from data_loaders.parsing.floats import parse_floats
from data_loaders.parsing.header import normalize_name
from data_loaders.parsing.options import Options
from data_loaders.parsing.table import LONGITUDE, Table
from data_loaders.parsing.text import as_list, format_list


class Quantity(NamedTuple):
    """Units (standard = metric × scale + offset) and physically valid range of a quantity."""

    metric: str
    standard: str
    scale: float
    offset: float
    ghcn_per_metric: int
    valid_range: tuple[float, float]

    def convert(self, values: pd.Series, units: str, to: str) -> pd.Series:
        if units == "ghcn":
            return self.convert(values / self.ghcn_per_metric, "metric", to)
        if units == to:
            return values
        if to == "metric":
            return (values - self.offset) / self.scale
        return values * self.scale + self.offset


TEMPERATURE = Quantity("°C", "°F", 1.8, 32, 10, (-95, 60))
SNOW = Quantity("mm", "in", 1 / 25.4, 0, 1, (0, 15_000))
# NOAA's name for each element that is read, with its column here.
ELEMENTS = {
    "TMAX": ("tmax", TEMPERATURE),
    "TMIN": ("tmin", TEMPERATURE),
    "TAVG": ("tavg", TEMPERATURE),
    "AWND": ("wind", Quantity("m/s", "mph", 1 / 0.44704, 0, 10, (0, 80))),
    "RHAV": ("rhum", Quantity("%", "%", 1, 0, 1, (0, 100))),
    "PRCP": ("prcp", Quantity("mm", "in", 1 / 25.4, 0, 10, (0, 2000))),
    "SNOW": ("snow", SNOW),
    "SNWD": ("snow_depth", SNOW),
}
STATED_UNITS = {
    **dict.fromkeys(["degreesfahrenheit", "inches", "milesperhour"], "standard"),
    **dict.fromkeys(["degreescelsius", "millimeters", "mm", "meterspersecond"], "metric"),
}
MISSING_CODES = [-9999, 9999]
LONG_COLUMNS = ["id", "date", "element", "data_value", "m_flag", "q_flag", "s_flag", "obs_time"]
LONG_ROW = re.compile(rb"[^\w\n]*\w[\w-]{10}\W+\d{8}\W+[A-Za-z]\w{3}\W")
ELEMENT_NAME = re.compile(r"(?i)(?!date|name)[a-z]\w{3}( ?\(.*)?")
DLY_LINE = re.compile(r"([\w-]{11})(\d{4})(\d\d)(\w{4})((?:[ \d-]{5}.{3}){31})")


def read_noaa(
    path: FilePath | Iterable[FilePath],
    *,
    units: str | None = None,
    to: str | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Read Climate Data Online, Past Weather or GHCN-Daily files, as one row a station-day.

    Returns ``date`` and ``station``, and those that the files have of ``lon``, ``lat``, ``tmax``,
    ``tmin``, ``tavg``, ``wind``, ``rhum``, ``prcp``, ``snow`` and ``snow_depth``.

    ``units`` is for files that do not state theirs: ``"standard"`` (°F, mph, inches), ``"metric"``
    (°C, m/s, mm) or ``"ghcn"`` (NOAA's archive, in tenths). The result keeps the file's system,
    metric for the archive, unless ``to`` names the other. ``.attrs["units"]`` has units by column.
    """
    if units not in (None, "standard", "metric", "ghcn") or to not in (None, "standard", "metric"):
        raise ValueError(
            "units must be 'standard', 'metric' or 'ghcn', and to must be 'standard' or 'metric'; "
            f"got units={units!r} and to={to!r}."
        )
    parsed_options = Options(**options)
    parts: list[Readings] = []
    names = []
    for file_path in as_list(path):
        table = _open_table(File.read(file_path), parsed_options)
        parts += (
            _read_long_format(table)
            if table.find_column("element")
            else _read_wide_format(table, units)
        )
        names += table.names
    parsed_options.check_replaced_columns(
        [*names, *(str(part.column.cells.name) for part in parts)]
    )
    if not parts:
        raise ValueError(
            f"No file in {path!r} has any of NOAA's columns {format_list(ELEMENTS, 8)}."
        )
    systems = {"standard" if part.units == "standard" else "metric" for part in parts}
    if to is None and len(systems) > 1:
        raise ValueError("The files mix metric and standard units. Choose one with to=.")
    to = to or systems.pop()
    weather = _merge_station_days(
        pd.concat([part.to_frame(to) for part in parts], ignore_index=True)
    )
    weather.attrs["units"] = {
        name: getattr(quantity, to) for name, quantity in ELEMENTS.values() if name in weather
    }
    return weather


class Readings(NamedTuple):
    """One element in one file, still in the file's units."""

    element: str
    units: str
    days: pd.DataFrame
    column: Column
    values: pd.Series
    failed_check: pd.Series

    def to_frame(self, to: str) -> pd.DataFrame:
        name, quantity = ELEMENTS[self.element]
        if self.failed_check.any():
            warnings.warn(
                f"{self.column.source}: {self.failed_check.sum():,} values of {self.element} "
                "failed NOAA's quality checks, and are left missing.",
                stacklevel=3,
            )
        values = self.values.mask(self.failed_check | self.values.isin(MISSING_CODES))
        is_invalid = ~quantity.convert(values, self.units, "metric").between(*quantity.valid_range)
        if self.units == "ghcn":
            is_invalid |= values % 1 != 0
        self.column.raise_for_invalid_rows(
            is_invalid & values.notna(),
            f"has a value that is impossible in {self.units} units",
            "Check units= if the file does not fix them. If the value is an error, "
            f"replace={{{self.column.cells.name!r}: {{value: None}}}} makes it missing.",
        )
        return self.days.assign(**{name: quantity.convert(values, self.units, to)})


def _open_table(file: File, options: Options) -> Table:
    if file.suffix == ".dly":
        return Table(_parse_dly(file, options), file.name, options)
    if LONG_ROW.match(file.content):
        return Table.open(file, LONG_COLUMNS, options, has_header=False)
    return Table.open(file, ["station", *LONG_COLUMNS, *ELEMENTS], options)


def _read_wide_format(table: Table, units: str | None) -> list[Readings]:
    """Read the wide format, with one row per day and one column per element."""
    days = pd.DataFrame({"date": table.parse_dates("date"), "station": _get_station(table)})
    if table.find_column(*LONGITUDE):
        days = days.join(table.parse_coordinates())
    parts = []
    for name in table.names:
        element, _, label = name.partition("(")
        if (element := element.strip().upper()) not in ELEMENTS:
            continue
        column_units = STATED_UNITS.get(normalize_name(label)) if label else units
        if column_units is None or units not in (None, column_units):
            raise ValueError(_format_units_error(table.source, name, units))
        failed = _find_failed_checks(table, name, element)
        parts.append(
            Readings(
                element,
                column_units,
                days,
                table.get_column(name),
                table.parse_floats(name),
                failed,
            )
        )
    if not parts:
        raise ValueError(f"{table.source} has none of NOAA's columns {format_list(ELEMENTS, 8)}.")
    return parts


def _find_failed_checks(table: Table, name: str, element: str) -> pd.Series:
    """Return a mask of the rows with a quality flag. A blank flag means that all checks passed."""
    if attributes := table.find_column(f"{element}_ATTRIBUTES"):
        return table.get_column(attributes).to_text().str.match(r"[^,]*, *[^, ]")
    if (index := _find_quality_flag_indices(table).get(name)) is None:
        return pd.Series(False, table.cells.index)
    flags = Column(table.cells.iloc[:, index], table.source, table.options).to_text()
    return flags.notna() & (flags != "9999")


def _find_quality_flag_indices(table: Table) -> dict[str, int]:
    """Map each element to its quality flag's column index. Older exports repeat the flag names."""
    indices: dict[str, int] = {}
    element = ""
    for index, name in enumerate(table.names):
        if "flag" not in normalize_name(name):
            element = name
        elif re.search("q(uality)?flag", normalize_name(name)):
            if element in indices or not ELEMENT_NAME.fullmatch(element):
                raise ValueError(
                    f"{table.source}: {name!r} in column {index + 1} does not follow its "
                    "element. Read the file with its columns in the order exported."
                )
            indices[element] = index
    return indices


def _format_units_error(source: str, column: str, units: str | None) -> str:
    if "(" in column:
        return (
            f"{source}: the units of {column!r} are unknown, or differ from units={units!r}. "
            "Leave out units= for a file that states them, and convert with to=."
        )
    return (
        f"{source} does not state its units. Pass units='standard' (°F, mph, inches) or 'metric' "
        "(°C, m/s, mm) as chosen in the order, or 'ghcn' for a file from the archive (tenths)."
    )


def _get_station(table: Table) -> pd.Series | str:
    if table.find_column("station"):
        return table.parse_labels("station").str.removeprefix("GHCND:")
    in_title = re.search(r"\(([\w-]{11})\)", table.title)
    return in_title[1] if in_title else PurePath(table.source).stem


def _read_long_format(table: Table) -> list[Readings]:
    """Read the GHCN-Daily long format, with one row per day and element, and fixed units."""
    days = pd.DataFrame(
        {"date": table.parse_dates("date"), "station": table.parse_labels("id", "station")}
    )
    elements = table.parse_labels("element").str.upper()
    table.get_column("element").raise_for_invalid_rows(
        elements.str.len() != 4, "has an invalid element code", "Correct it."
    )
    failed, cells = (
        table.get_column("q_flag").to_text().notna(),
        table.get_column("data_value").cells,
    )
    parts = []
    for element in ELEMENTS:
        if (rows := elements == element).any():
            # Name the column after the element, so that replace= can target this element alone.
            replace = table.options.get_replacements("data_value") | table.options.get_replacements(
                element
            )
            options = dataclasses.replace(table.options, replace=replace)
            column = Column(cells[rows].rename(element), table.source, options)
            values = parse_floats(column, lambda: table.default_decimal)
            parts.append(Readings(element, "ghcn", days[rows], column, values, failed[rows]))
    return parts


def _parse_dly(file: File, options: Options) -> pd.DataFrame:
    """Parse fixed-width lines of one month each: a value and three flags for each of 31 days."""
    rows = []
    for line_number, line in enumerate(file.decode_text(options.encoding).splitlines(), start=1):
        if not line.strip():
            continue
        # Editors trim the blank flags at the end of a line.
        match = DLY_LINE.fullmatch(line.rstrip().ljust(269)) if len(line) >= 266 else None
        if not match:
            raise ValueError(
                f"{file.name}: line {line_number} is truncated or misaligned. Download it again."
            )
        station, year, month, element, fields = match.groups()
        if element in ELEMENTS:
            for day in range(calendar.monthrange(int(year), int(month))[1]):
                field, date = fields[8 * day : 8 * day + 8], f"{year}-{month}-{day + 1}"
                rows.append((line_number, station, date, element, field[:5], field[6]))
    columns = ["line", "id", "date", "element", "data_value", "q_flag"]
    return pd.DataFrame(rows, columns=columns).set_index("line")


def _merge_station_days(rows: pd.DataFrame) -> pd.DataFrame:
    names = [name for name, _ in ELEMENTS.values() if name in rows]
    days = rows.groupby(["station", "date"])
    conflicts = (days[names].max() - days[names].min() > 1e-6).any(axis=1)
    if conflicts.any():
        labels = (f"{station} on {date:%Y-%m-%d}" for station, date in conflicts.index[conflicts])
        raise ValueError(
            f"There are different values for {format_list(labels)}. Keep one download."
        )
    weather = days.last().reset_index()
    if "lon" in weather:  # copy a station's coordinates to rows from files that lack them
        weather[["lon", "lat"]] = weather.groupby("station")[["lon", "lat"]].transform("last")
    return weather[[name for name in ("date", "station", "lon", "lat", *names) if name in weather]]
