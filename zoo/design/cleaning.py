"""The arguments of every model in normal form, with ``missing`` and ``timezone`` applied."""

from collections.abc import Mapping
from typing import Any
from zoneinfo import available_timezones

import numpy as np
import pandas as pd

from data_loaders.local_dates import convert_to_timezone
from data_loaders.parsing.text import as_list
from zoo.arguments import format_suggestion, validate_integer, validate_number
from zoo.design import columns


def clean_arguments(arguments: Mapping[str, Any]) -> dict[str, Any]:
    """Return the normal form of each argument of `zoo.Model` that has one, and of each table."""
    date, timezone = arguments["date"], arguments["timezone"]
    if arguments["year_start"] is not None:
        validate_integer("year_start", arguments["year_start"], 1, 12)
    cleaned: dict[str, Any] = {
        "months": _parse_months(arguments["months"]),
        "missing": validate_missing_codes(arguments["missing"] or {}),
        "as_given": tuple(as_list(arguments["as_given"] or ())),
        "holdout": _parse_holdout(arguments["holdout"], timezone),
        "units": _parse_column_mapping("units", arguments["units"], "{'temp': '°C'}"),
        "labels": _parse_column_mapping("labels", arguments["labels"], "{'o3': 'ozone'}"),
    }
    if cleaned["missing"] or timezone or cleaned["as_given"]:
        for name, table in arguments.items():
            if len(getattr(table, "columns", ())):
                cleaned[name] = clean_table(table, date, cleaned["missing"], timezone)
    if "data" in arguments:
        cleaned["data"] = columns.as_frame(cleaned.get("data", arguments["data"]), date)
    return cleaned


def _parse_months(months: Any) -> tuple[int, ...] | None:
    if months is None:
        return None
    if not (parsed := tuple(as_list(months))):
        raise ValueError(
            "months is empty, as range(11, 4) is. For a season that spans New Year, list its "
            "months: [11, 12, 1, 2, 3]."
        )
    return parsed


def _parse_holdout(holdout: Any, timezone: str | None) -> tuple[str, ...]:
    dates = pd.Series(as_list(holdout), name="holdout", dtype=object)
    if dates.empty and timezone is None:
        return ()
    if timezone is not None:
        dates = convert_to_local_times(dates, timezone)
    return tuple(columns.parse_dates(dates).dt.strftime("%Y-%m-%d"))


def _parse_column_mapping(argument: str, value: Any, example: str) -> dict[str, str]:
    if not isinstance(value or {}, Mapping):
        raise ValueError(f"{argument} must be a dictionary by column, such as {example}.")
    return {str(name): str(text) for name, text in (value or {}).items()}


def validate_missing_codes(missing: Any) -> dict[str, tuple[float, ...]]:
    if not isinstance(missing, Mapping):
        raise ValueError("missing must be a dictionary by column, such as {'pm25': [-999]}.")
    return {
        name: tuple(validate_number("Each code in missing", code) for code in as_list(codes))
        for name, codes in missing.items()
    }


def mask_missing_codes(
    frame: pd.DataFrame, missing: Mapping[str, tuple[float, ...]]
) -> pd.DataFrame:
    """Return `frame` with the codes in `missing` set to NaN. Absent columns are skipped."""
    masked = {}
    for name in (name for name in missing if name in frame):
        values = columns.get_column(frame, name)
        # Many files hold 999.9 in single precision, as 999.900024.
        is_code = np.isclose(
            columns.coerce_to_floats(values)[:, None], missing[name], rtol=2e-7, atol=0
        )
        masked[name] = values.mask(is_code.any(axis=1))
    return frame.assign(**masked)


def convert_to_local_times(values: pd.Series, timezone: str) -> pd.Series:
    """Convert zone-aware times to local times in ``timezone``. Plain dates are unchanged."""
    if timezone not in (known_zones := available_timezones()):
        raise ValueError(
            f"timezone must name a zone, such as 'Australia/Sydney', not {timezone!r}."
            f"{format_suggestion(timezone, known_zones)}"
        )
    text = values.astype("str").str.strip().reset_index(drop=True)
    local_times = convert_to_timezone(text, timezone)
    return values if local_times.equals(text) else local_times.set_axis(values.index)


def clean_table(
    table: Any, date: str, missing: Mapping[str, tuple[float, ...]], timezone: str | None
) -> pd.DataFrame:
    frame = columns.as_frame(table)
    # A model's secondary tables name their date column "date", whatever `date` is.
    names = [name for name in (date, "date") if name in frame or name in frame.index.names]
    date = names[0] if names else date
    frame = mask_missing_codes(columns.as_frame(frame, date), missing)
    if timezone is not None and date in frame:
        frame[date] = convert_to_local_times(columns.get_column(frame, date), timezone)
    return frame
