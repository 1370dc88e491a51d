"""Decoding of a grid's time coordinate and its bounds."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from data_loaders.parsing.dates import DATE_DTYPE
from data_loaders.parsing.optional import import_optional

if TYPE_CHECKING:
    import xarray as xr

DAY = pd.Timedelta(days=1)
# Calendars that contain only valid Gregorian dates. The last two have no 29 February.
CALENDARS = {"standard", "gregorian", "proleptic_gregorian", "noleap", "365_day"}
OFFSET = re.compile(r"(?<=\d)(:\d\d?(?:\.\d*)?) ?([-+])(\d\d?):?(\d\d)?$")


def find_time(dataset: xr.Dataset, variable: xr.DataArray, source: str) -> xr.DataArray:
    """Return the time coordinate, which is a scalar in some single-day files."""
    times = [
        dataset[name]
        for name, item in dataset.variables.items()
        if " since " in str(item.attrs.get("units", "")).lower()
        and item.ndim <= 1
        and set(item.dims) <= set(variable.dims)
        and item.attrs.get("standard_name") != "forecast_reference_time"
    ]
    times = [time for time in times if time.name in variable.dims] or times
    if len(times) != 1:
        raise ValueError(
            f"{source} needs one time coordinate for {variable.name!r}, with units such as "
            f"'days since 2000-01-01', but has {len(times)}. Add or correct it."
        )
    return times[0]


def read_times(dataset: xr.Dataset, time: xr.DataArray, source: str) -> pd.DataFrame:
    """Return each step's ``time``, ``start`` and ``end`` in UTC, and the file's ``utc_offset``.

    ``start`` and ``end`` are NaT for a step without valid time bounds.
    """
    units, offset = str(time.attrs["units"]).strip(), pd.Timedelta(0)
    if match := OFFSET.search(units):
        offset = pd.Timedelta(hours=int(match[3]), minutes=int(match[4] or 0))
        offset = -offset if match[2] == "-" else offset
        units = OFFSET.sub(r"\1", units)
    calendar = str(time.attrs.get("calendar", "standard")).lower()
    if calendar not in CALENDARS:
        raise ValueError(
            f"{source} uses the {calendar} calendar, whose days are not real dates. Convert it "
            "first, for example with xarray's convert_calendar."
        )
    times = _decode_times(time.to_numpy(), units, calendar, source)
    start = end = pd.DatetimeIndex([pd.NaT] * len(times), dtype=DATE_DTYPE)
    if time.attrs.get("bounds") in dataset.variables:
        bounds = dataset[time.attrs["bounds"]].transpose(*time.dims, ...).to_numpy().reshape(-1, 2)
        start, end = (
            _decode_times(values, units, calendar, source) for values in np.sort(bounds).T
        )
        if (end - start).min() > DAY + pd.Timedelta(hours=1):
            raise ValueError(f"{source} contains averages over more than a day. Use daily values.")
        # Without leap years, a period that ends on 1 March seems to include 29 February.
        if calendar in {"noleap", "365_day"}:
            spans_leap_day = start.is_leap_year & (start.month == 2) & (end.month == 3)
            end = end.where(~spans_leap_day, end - DAY)
        # Subsetting tools can leave bounds that are zero, or relative to another reference date.
        is_valid = (start < end) & (times >= start - DAY) & (times <= end + DAY)
        start, end = start.where(is_valid), end.where(is_valid)
    utc_times = pd.DataFrame({"time": times, "start": start, "end": end}) - offset
    return utc_times.astype(DATE_DTYPE).assign(utc_offset=offset)


def _decode_times(values: np.ndarray, units: str, calendar: str, source: str) -> pd.DatetimeIndex:
    cftime = import_optional("cftime")
    try:
        times = cftime.num2date(np.atleast_1d(values), units, calendar)
        timestamps = pd.to_datetime([time.isoformat() for time in times], format="ISO8601")
    except (ValueError, OverflowError, AttributeError) as error:
        raise ValueError(
            f"The times in {source} cannot be read ({error}). It needs a time for every step, "
            "in days, hours, minutes or seconds since a date."
        ) from error
    # Round off floating-point error in fractional days, so that midnight does not become 23:59.
    return timestamps.round("min")
