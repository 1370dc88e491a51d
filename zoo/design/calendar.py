"""Calendar variables derived from the date."""

from calendar import month_name
from collections.abc import Collection

import numpy as np
import pandas as pd

VARIABLE_DESCRIPTIONS = {
    "weekday": "day of the week",
    "month": "month, 1 to 12",
    "doy": "day of the year",
    "year": "calendar year",
    "time": "days since the first date",
    "holiday": "1 on a public holiday",
}
WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]


def find_year_start(months: Collection[int]) -> int:
    """Return the first month of a year that keeps the season in `months` contiguous."""
    present = sorted(months)
    if len(present) == 12 or not {1, 12} <= set(present):
        return 1
    return present[np.diff(present).argmax() + 1]


def compute_variable(
    name: str, dates: pd.Series, country: str | None, year_start: int = 1
) -> pd.Series:
    years = dates.dt.year - (dates.dt.month < year_start)
    match name:
        case "weekday":
            values = pd.Categorical.from_codes(dates.dt.day_of_week, WEEKDAYS)
        case "doy":
            start_months = ((years.to_numpy(int) - 1970) * 12 + year_start - 1).astype(
                "datetime64[M]"
            )
            values = (dates - start_months.astype("datetime64[s]")).dt.days + 1
        case "year":
            values = years
        case "time":
            values = (dates - dates.min()).dt.days
        case "holiday":
            values = _is_holiday(dates, country)
        case _:
            values = getattr(dates.dt, name)
    return pd.Series(values, index=dates.index, name=name)


def describe_variable(name: str, year_start: int) -> str:
    if year_start == 1 or name not in ("doy", "year"):
        return VARIABLE_DESCRIPTIONS[name]
    start = f"1 {month_name[year_start]}"
    return f"day of a year that begins on {start}" if name == "doy" else f"year from {start}"


def _is_holiday(dates: pd.Series, country: str | None) -> np.ndarray:
    from data_loaders import is_holiday

    if country is None:
        raise ValueError(
            "`holiday` needs a country: pass country='US', say, or add a column named 'holiday'."
        )
    code, _, region = str(country).partition("-")
    return is_holiday(dates.to_numpy(), code, region or None).to_numpy(int)
