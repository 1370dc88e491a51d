"""Parsing of dates in one consistent format. Field order and century are never guessed."""

import re
from datetime import date, timedelta

import pandas as pd

from data_loaders.local_dates import convert_to_timezone, lacks_local_date
from data_loaders.parsing.column import SKIP_HINT, Column
from data_loaders.parsing.options import DATE_ORDERS
from data_loaders.parsing.periods import MONTHS, parse_period_texts

DATE_DTYPE = "datetime64[us]"
TIME = r"(?i)[ T:]\d{1,2}:\d\d(:\d\d(\.\d+)?)? ?([ap]m)? ?(z|utc|gmt|[-+]\d\d(:?\d\d)?)?$"
WEEKDAY_OR_ORDINAL = re.compile(r"^(mon|tue|wed|thu|fri|sat|sun)[a-z]*|(?<=\d)(st|nd|rd|th)\b")
DAY_COUNT = re.compile(r"-?\d{1,5}(\.\d+)?")


def parse_dates(column: Column, allow_periods: bool = False) -> pd.Series:
    """Return the calendar date of each row, without its time of day.

    With `allow_periods`, ISO weeks and months become their first days.
    """
    if pd.api.types.is_datetime64_dtype(column.cells) and not column.cells.hasnans:
        return column.cells.dt.normalize().astype(DATE_DTYPE)
    column.require_values()
    if allow_periods and (first_days := parse_period_texts(column)):
        return column.expand_to_rows(first_days, DATE_DTYPE)
    timestamps = pd.Series(column.texts, dtype="str")
    if column.options.timezone:
        timestamps = convert_to_timezone(timestamps, column.options.timezone)
    has_zone = isinstance(column.cells.dtype, pd.DatetimeTZDtype) and not column.options.timezone
    column.raise_for_invalid_values(
        lacks_local_date(pd.Series(column.values) if has_zone else timestamps).tolist(),
        "has a time in UTC, which may fall on another day locally,",
        "Name the local time zone, such as timezone='America/Chicago'.",
    )
    codes, date_texts = pd.factorize(timestamps.str.replace(TIME, "", regex=True))
    days = column.expand_to_rows(pd.Categorical.from_codes(codes, date_texts), "category")
    day_column = Column(days, column.source, column.options)
    return day_column.expand_to_rows(_parse_date_texts(day_column), DATE_DTYPE)


def _parse_date_texts(column: Column) -> list[date | None]:
    texts, options = [str(text) for text in column.texts], column.options
    if all(DAY_COUNT.fullmatch(text) for text in texts):
        if options.date_origin is None:
            column.raise_for_invalid_values(
                [True] * len(texts),
                "has a number instead of a date",
                "If it is a day count, pass its epoch: date_origin='1899-12-30' for Excel, "
                "'1960-01-01' for SAS and Stata, or '1970-01-01' for R.",
            )
        origin = date.fromisoformat(str(options.date_origin))
        return [origin + timedelta(days=float(text) // 1) for text in texts]

    orders = [options.date_order] if options.date_order else DATE_ORDERS
    if options.date_order in ("dmy", "mdy"):  # stored as a number, 01022018 loses its leading zero
        texts = [text.zfill(8) if re.fullmatch(r"\d{7}", text) else text for text in texts]
    parts = [_split_date_fields(text) for text in texts]
    dates_by_order = {
        order: [_build_date(fields, order, options.last_year or 2068) for fields in parts]
        for order in orders
    }
    best_order = min(dates_by_order, key=lambda order: dates_by_order[order].count(None))
    column.raise_for_invalid_values(
        [day is None for day in dates_by_order[best_order]],
        f"has an invalid date (for date_order={best_order!r})",
        f"Use one date format, such as 2024-01-31, or check date_order=. {SKIP_HINT}",
    )
    valid_orders = {order: days for order, days in dates_by_order.items() if None not in days}
    column.raise_for_invalid_values(
        [len(set(days)) > 1 for days in zip(*valid_orders.values(), strict=True)],
        "has an ambiguous order of day, month and year",
        f"Pass {' or '.join(f'date_order={order!r}' for order in valid_orders)}.",
    )
    column.raise_for_invalid_values(
        [options.last_year is None and max(map(len, filter(str.isdigit, p))) < 4 for p in parts],
        "has a two-digit year, whose century is unknown,",
        "Pass the latest possible year, such as last_year=2025.",
    )
    return dates_by_order[best_order]


def _split_date_fields(text: str) -> list[str]:
    if re.fullmatch(r"\d{8}", text):
        # Digits 5 and 6 are either a month, up to 12, or a century, from 17.
        if text[4:6] <= "12":
            return [text[:4], text[4:6], text[6:]]
        return [text[:2], text[2:4], text[4:]]
    return re.findall(r"\d+|[^\W\d_]+", WEEKDAY_OR_ORDINAL.sub("", text.casefold()))


def _build_date(fields: list[str], order: str, last_year: int) -> date | None:
    if len(fields) != 3:
        return None
    year, month, day = (fields[order.index(letter)] for letter in "ymd")
    try:
        if len(year) == 2:
            year = str(last_year - (last_year - int(year)) % 100)
        parsed = date(int(year), MONTHS.get(month) or int(month), int(day))
    except ValueError, OverflowError:
        return None
    return parsed if 1700 < parsed.year < 2200 else None
