"""Date arithmetic on a table's rows: their step, their earlier rows and their period lengths."""

from functools import cached_property
from typing import NamedTuple, Self

import numpy as np
import pandas as pd

STEPS = ("day", "week", "month")
DAYS_PER_YEAR = 365.25
DAYS_PER_STEP = {"day": 1, "week": 7, "month": DAYS_PER_YEAR / 12}
MAX_DAYS_PER_STEP = {"day": 1, "week": 7, "month": 31}
STEPS_PER_YEAR = {"day": 365, "week": 52, "month": 12}
# A month ends on day 28 to 31, and its middle and its first working day vary no more.
MAX_DAY_OF_MONTH_RANGE = 3
# Weeks that restart each year or month have a few gaps that are not multiples of 7 days.
MIN_WHOLE_WEEK_FRACTION = 0.7
# A case and its referent days lie in one month.
MAX_REFERENT_SET_SIZE = 5
# Half-months, dekads and pentads divide a month into 2, 3 and 6 rows.
MAX_ROWS_PER_MONTH = 6
# Added to the keys once for each area, so that no lag reaches another area.
AREA_KEY_OFFSET = 2**32


class TimeAxis(NamedTuple):
    """Integer positions of dates on an axis that all areas share, and the size of one step."""

    positions: np.ndarray
    spacing: int
    spacing_text: str


class TimeIndex:
    """The dates of rows that are sorted by area and date. By default there is one area."""

    def __init__(self, dates: pd.Index | pd.Series, areas: np.ndarray | None = None) -> None:
        self.dates = pd.DatetimeIndex(dates)
        self.area_codes = np.zeros(len(dates), int) if areas is None else pd.factorize(areas)[0]
        self._days = _count_since_epoch(self.dates, "D")
        self._is_same_area = np.diff(self.area_codes) == 0
        self._keys: dict[str, np.ndarray] = {}

    @classmethod
    def from_keys(cls, keys: pd.MultiIndex) -> Self:
        return cls(keys.get_level_values("date"), keys.codes[0])

    def __len__(self) -> int:
        return len(self.dates)

    # The step.

    @cached_property
    def step(self) -> str:
        """The calendar unit that the rows follow: "month", "week", or otherwise "day"."""
        if len(self._gap_days) == 0:
            return "day"
        if self._is_monthly():
            return "month"
        return "week" if self._is_weekly() else "day"

    @cached_property
    def stride(self) -> int:
        """The steps from one row to the next, such as 2 for fortnights or 3 for quarters."""
        return _compute_gcd(self.compute_gaps(self.step))

    @cached_property
    def median_gap_days(self) -> float:
        return float(np.median(self._gap_days)) if len(self._gap_days) else 1.0

    @property
    def approximate_step(self) -> str:
        """The longest step that fits in the median gap, for irregular rows too."""
        if self.median_gap_days < 7:
            return "day"
        return "week" if self.median_gap_days < 28 else "month"

    @property
    def has_fixed_spacing(self) -> bool:
        """Whether a step is always the same number of days, unlike a month or a 53rd week."""
        return self.step == "day" or (self.step == "week" and not (self._gap_days % 7).any())

    def get_spacing(self, unit: str) -> int:
        """Return the distance between consecutive rows in `unit`: `step`, or "day" for weeks."""
        return self.stride * (1 if unit == self.step else MAX_DAYS_PER_STEP[self.step])

    def compute_gaps(self, unit: str) -> np.ndarray:
        """Return the distances in `unit` between consecutive rows of an area."""
        return np.diff(self.get_keys(unit))[self._is_same_area]

    def count_absent_rows(self) -> int:
        return int(np.sum(self.compute_gaps(self.step) // self.stride - 1))

    @cached_property
    def _gap_days(self) -> np.ndarray:
        return self.compute_gaps("day")

    def _is_monthly(self) -> bool:
        if self.compute_gaps("month").min() == 0:
            return False
        day_of_month = pd.Series(self.dates.day).groupby(self.area_codes)
        return bool((day_of_month.max() - day_of_month.min()).max() <= MAX_DAY_OF_MONTH_RANGE)

    def _is_weekly(self) -> bool:
        if np.mean(self._gap_days % 7 == 0) < MIN_WHOLE_WEEK_FRACTION:
            return False
        # In a line list each subject's days are a week apart, but they are single days.
        has_short_series = np.median(np.bincount(self.area_codes)) <= MAX_REFERENT_SET_SIZE
        return not (has_short_series and np.ptp(self._days % 7) > 0)

    # Lags.

    def get_keys(self, unit: str) -> np.ndarray:
        """Return increasing integers whose differences within an area count `unit`."""
        if unit not in self._keys:
            if unit == "week":
                positions = self._count_weeks()
            else:
                positions = self._days if unit == "day" else _count_since_epoch(self.dates, "M")
            self._keys[unit] = self.area_codes * AREA_KEY_OFFSET + positions
        return self._keys[unit]

    def find_earlier_rows(self, lag: int, unit: str) -> np.ndarray:
        """Return the index of the row that is `lag` units earlier in the same area, or -1."""
        keys = self.get_keys(unit)
        rows = np.searchsorted(keys, keys - lag)
        rows[keys[rows] != keys - lag] = -1
        return rows

    def find_previous_rows(self) -> np.ndarray:
        """Return the index of the row of the previous period in the same area, or -1."""
        if self.step != "day" or not self._divides_months():
            return self.find_earlier_rows(self.stride, self.step)
        is_adjacent = self._is_same_area & (np.diff(self._days) <= self._max_division_days)
        return np.r_[-1, np.where(is_adjacent, np.arange(len(self) - 1), -1)]

    def _count_weeks(self) -> np.ndarray:
        """Number the weeks. A short week, such as the 53rd of a year, counts as one."""
        gaps = np.diff(self._days)
        week_counts = np.rint(gaps / 7).astype(int).clip(1)
        # A gap of 8 or 9 days after a 53rd week means that the next year's first week is absent.
        week_counts += (self.dates.day_of_year[:-1] >= 365) & np.isin(gaps, (8, 9))
        return np.r_[0, np.cumsum(week_counts * self._is_same_area)]

    # Alignment of areas.

    def align_dates(self) -> pd.DatetimeIndex:
        """Return dates that are equal for the same week or month of different areas."""
        if self.step == "month":
            return floor_to_month(self.dates)
        if self.step == "day" or not self.has_fixed_spacing:
            return self.dates
        days_from_first_weekday = (self._days - self._days[0] + 3) % 7 - 3
        return self.dates - days_from_first_weekday.astype("timedelta64[D]")

    def build_axis(self, dates: pd.DatetimeIndex, step: str) -> TimeAxis:
        """Place `dates`, which may be unsorted and repeated, on an axis that counts `step`."""
        if step == "month":
            months = _count_since_epoch(dates, "M")
            spacing = _compute_gcd(months - months.min())
            return TimeAxis(months, spacing, format_duration(spacing, "month"))
        days = _count_since_epoch(dates, "D")
        spacing = _compute_gcd(days - days.min())
        if step == "week" and spacing % 7:
            distinct = TimeIndex(self.dates.append(dates).unique().sort_values())
            if not self.has_fixed_spacing and distinct.step == "week":
                weeks = distinct.get_keys("week")[distinct.dates.get_indexer(dates)]
                return TimeAxis(weeks, 1, format_duration(1, "week"))
            # The areas' weeks start on different weekdays, which are fractions of a step apart.
            spacing = self.get_spacing("day")
        return TimeAxis(days, spacing, format_duration(spacing, "day"))

    # Period lengths.

    @cached_property
    def period_days(self) -> np.ndarray:
        """The days that each row covers. Where the dates do not tell, all rows have one value."""
        if self.step == "month":
            return self._count_days_in_months()
        if self._divides_months():
            return self._measure_periods(self.median_gap_days, self._max_division_days)
        if self.step == "day" or self.has_fixed_spacing:
            return np.full(len(self), float(self.get_spacing("day")))
        if ((self.dates.day_of_year - 1) % 7 == 0).all():
            days_left = 366 + self.dates.is_leap_year - self.dates.day_of_year.to_numpy()
            return np.minimum(days_left, 7.0)
        # A gap of over 7 days may be that of a short week that was dropped.
        return self._measure_periods(7, 7)

    def _count_days_in_months(self) -> np.ndarray:
        if self.stride == 1:
            return self.dates.days_in_month.to_numpy(float)
        if self.stride != 3:
            return np.full(len(self), self.stride * DAYS_PER_STEP["month"])
        # A quarter is dated at its start, its middle or its end.
        months_since_start = np.digitize(self.dates.day, [10, 20]).astype("timedelta64[M]")
        starts = self.dates.to_numpy("datetime64[M]") - months_since_start
        ends = starts + np.timedelta64(3, "M")
        return (ends.astype("datetime64[D]") - starts.astype("datetime64[D]")).astype(float)

    def _divides_months(self) -> bool:
        """Return whether the rows fall on the same few days of each month, as dekads do."""
        if self.median_gap_days < 5 or self.median_gap_days > 16:
            return False
        inner_dates = self.dates[~self.dates.is_month_end]
        has_several_months = self.dates.month.nunique() > 2
        return has_several_months and inner_dates.day.nunique() <= MAX_ROWS_PER_MONTH

    @property
    def _max_division_days(self) -> float:
        """The last division of a month takes its remaining days."""
        return self.median_gap_days + MAX_DAY_OF_MONTH_RANGE

    def _measure_periods(self, default_days: float, max_days: float) -> np.ndarray:
        """Take lengths from the gaps. A gap above `max_days` has absent rows, and tells nothing."""
        gaps = np.diff(self._days)
        lengths = np.where(self._is_same_area & (gaps <= max_days), gaps, default_days)
        unusual = np.flatnonzero(lengths != default_days)
        boundaries = self.dates[np.r_[unusual, unusual + 1]]
        if boundaries.is_month_end.sum() > boundaries.is_month_start.sum():
            return np.r_[default_days, lengths].astype(float)  # rows are dated by their last day
        return np.r_[lengths, default_days].astype(float)


def floor_to_month(dates: pd.Index | pd.Series) -> pd.DatetimeIndex:
    return pd.DatetimeIndex(dates.to_numpy("datetime64[M]").astype("datetime64[s]"))


def compute_offset(start: pd.Timestamp, end: pd.Timestamp, unit: str) -> int:
    """Return the number of calendar days or months from `start` to `end`."""
    if unit == "month":
        return 12 * (end.year - start.year) + end.month - start.month
    return (end - start).days


def shift_dates(dates: pd.Series, count: int, unit: str) -> pd.Series:
    return dates + pd.DateOffset(**{f"{unit}s": count})


def compute_season_index(dates: pd.Series, step: str) -> np.ndarray:
    """Return each date's day, week or month of the year, from 0. February 29 counts as the 28th."""
    if step == "month":
        return dates.dt.month.to_numpy() - 1
    day = dates.dt.day_of_year.to_numpy() - 1
    day = day - (dates.dt.is_leap_year.to_numpy() & (day >= 59))
    return day if step == "day" else np.minimum(day // 7, STEPS_PER_YEAR["week"] - 1)


def format_duration(count: int, unit: str) -> str:
    return f"a {unit}" if count == 1 else f"{count:,} {unit}s"


def _count_since_epoch(dates: pd.DatetimeIndex, numpy_unit: str) -> np.ndarray:
    return dates.to_numpy(f"datetime64[{numpy_unit}]").astype(np.int64)


def _compute_gcd(distances: np.ndarray) -> int:
    return max(1, int(np.gcd.reduce(distances)))
