"""Time-stratified referent days for a list of cases (Janes, Sheppard and Lumley, 2005)."""

from numbers import Integral

import numpy as np
import pandas as pd

from data_loaders.parsing.options import Options
from data_loaders.parsing.table import Table

MAX_LAG, MAX_ROW_COUNT = 366, 50_000_000
# Another day of the same month and weekday is at most four weeks away.
WEEK_OFFSETS = np.arange(-4, 5)


def add_referent_days(
    cases: pd.DataFrame, subject: str, *, date: str = "date", outcome: str = "case", lags: int = 0
) -> pd.DataFrame:
    """Add each case's referent days: the other days of its month that fall on its weekday.

    Merge the exposure into the result by date, and give it to ``zoo.CaseCrossover(subject=)``.

    Args:
        cases: A row for each event. Its other columns, such as age or area, are copied to the added
            rows, so it must not hold the exposure yet.
        subject: The column that identifies each person, who may have several events.
        date: The column of the events' dates.
        outcome: The name of the new column: the number of events, which is 0 on a referent day.
        lags: The model's last lag. The days that supply only lagged exposures are added too, with a
            missing outcome.
    """
    _validate_arguments(cases, subject, date, outcome, lags)
    days = Table.open(cases[[date]], [date], Options()).parse_dates(date).to_numpy("datetime64[D]")
    candidates = days[:, None] + 7 * WEEK_OFFSETS
    is_in_month = candidates.astype("datetime64[M]") == days.astype("datetime64[M]")[:, None]
    events, weeks = np.nonzero(is_in_month)
    # The days between referents overlap when the lags exceed a week.
    rows = pd.DataFrame(
        {
            "subject": pd.factorize(cases[subject])[0][events].repeat(lags + 1),
            "day": (candidates[events, weeks, None] - np.arange(lags + 1)).ravel(),
            "event": events.repeat(lags + 1),
            "count": np.outer(WEEK_OFFSETS[weeks] == 0, [1, *[np.nan] * lags]).ravel(),
        }
    )
    # Where a subject's events share a day, it takes the columns of an event on that day.
    by_day = rows.sort_values("count", ascending=False, kind="stable").groupby(["subject", "day"])
    counts = by_day["count"].sum(min_count=1)
    result = cases.iloc[by_day["event"].first()].reset_index(drop=True)
    result[date] = counts.index.get_level_values("day")
    result[outcome] = counts.to_numpy(float if lags else int)
    return result


def _validate_arguments(
    cases: pd.DataFrame, subject: str, date: str, outcome: str, lags: int
) -> None:
    if not isinstance(cases, pd.DataFrame) or cases.empty:
        raise ValueError("cases must be a pandas DataFrame with a row for each event.")
    for name in (subject, date):
        if list(cases.columns).count(name) != 1:
            raise ValueError(f"cases must have one column {name!r}; got {list(cases.columns)}.")
    if outcome in cases and not (cases[outcome] == 1).all():
        raise ValueError(
            f"cases has a column {outcome!r} with values other than 1. Keep one row for each "
            "event, or pass another name as outcome=."
        )
    if missing_count := cases[subject].isna().sum():
        raise ValueError(f"Column {subject!r} is missing in {missing_count:,} rows of cases.")
    if not isinstance(lags, Integral) or isinstance(lags, bool) or not 0 <= int(lags) <= MAX_LAG:
        raise ValueError(f"lags must be a whole number from 0 to {MAX_LAG}, not {lags!r}.")
    if 5 * len(cases) * (lags + 1) > MAX_ROW_COUNT:
        raise ValueError(
            f"{len(cases):,} cases with lags={lags} could need over {MAX_ROW_COUNT:,} rows, which "
            "is the limit. Count the cases by area and day with daily_counts."
        )
