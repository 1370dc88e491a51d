"""A table by date of one or more areas, with lagging and row selection."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np
import pandas as pd

from data_loaders.parsing.text import as_list
from zoo.arguments import format_values, validate_choice, validate_integer
from zoo.design import calendar, columns
from zoo.design.time_index import STEPS, TimeIndex
from zoo.recorded import Choices


class DailyTable:
    """The user's rows, sorted by area and date.

    Args:
        reads: The columns and calendar variables that a model uses. By default, every column.
        year_start: The month in which ``year`` and ``doy`` begin.
        lag_unit: The unit of every lag. Unless it is ``"day"``, it must be the rows' step.
        choices: Where knots and column types are recorded.
    """

    def __init__(
        self,
        frame: pd.DataFrame,
        date: str,
        area: str | None = None,
        country: str | None = None,
        *,
        reads: Iterable[str] | None = None,
        year_start: int = 1,
        lag_unit: str = "day",
        choices: Choices | None = None,
    ) -> None:
        dates = columns.parse_dates(columns.get_column(frame, date))
        areas = pd.Series("", index=frame.index)
        if area is not None:
            areas = columns.parse_labels(columns.get_column(frame, area))
        keys = pd.MultiIndex.from_arrays([areas, dates], names=["area", "date"])
        columns.raise_for_invalid_rows(
            dates,
            keys.duplicated(),
            "repeats a date" if area is None else f"repeats a date within one {area}",
            "Keep one row a day: add up counts, average exposures, or take one area at a time.",
        )
        order = np.lexsort((dates.to_numpy(), areas.to_numpy(str)))
        self.keys, self._source_rows = keys[order], order
        self.dates = dates.iloc[order]
        self.time_index, self.lag_unit = TimeIndex.from_keys(self.keys), lag_unit
        self._check_lag_unit(date, has_areas=area is not None)
        self.date, self.country, self.year_start = date, country, year_start
        self.choices = choices or Choices()
        self._frame = frame.iloc[order].copy()
        self._frame[date] = self.dates.to_numpy()
        self._key_columns = [date] if area is None else [date, area]
        self._declared_columns = list(frame.columns if reads is None else reads)
        for name in () if reads is None else self._declared_columns:
            if not self._is_from_date(name):
                columns.get_column(frame, name)

    def _check_lag_unit(self, date: str, has_areas: bool) -> None:
        validate_choice("lag_unit", self.lag_unit, STEPS)
        if self.lag_unit == "day" or self.lag_unit == self.time_index.step:
            return
        advice = f"Aggregate the table by {self.lag_unit}, or leave lag_unit out to count days."
        if self.time_index.step != "day":
            advice = f"Pass lag_unit={self.time_index.step!r}."
        elif self.lag_unit == self.time_index.approximate_step:
            advice = f"Date every row at the same point of its {self.lag_unit}, such as its start."
        raise ValueError(
            f"lag_unit={self.lag_unit!r} requires one row per {self.lag_unit}"
            f"{' in each area' if has_areas else ''}, but the dates in {date!r} do not have that "
            f"step: their median gap in days is {self.time_index.median_gap_days:g}. {advice}"
        )

    @property
    def sources(self) -> dict[str, str]:
        """A description of the source of each variable that the model uses."""
        return {
            name: f"from the date: {calendar.describe_variable(name, self.year_start)}"
            if self._is_from_date(name)
            else "a column of the data"
            for name in self._declared_columns
        }

    def _is_from_date(self, name: str) -> bool:
        return isinstance(name, str) and name in calendar.VARIABLE_DESCRIPTIONS and name not in self

    def __len__(self) -> int:
        return len(self.keys)

    def __contains__(self, name: str) -> bool:
        # A column of dates is often called "time", but in a formula that means the trend.
        return name in self._frame and not name == self.date == "time"

    def __getitem__(self, name: str) -> pd.Series:
        if self._is_from_date(name):
            return calendar.compute_variable(name, self.dates, self.country, self.year_start)
        values = columns.get_column(self._frame, name)
        if name not in (*self._key_columns, *self._declared_columns):
            raise ValueError(
                f"The model does not declare the column {name!r}, so a saved fit would lack it. "
                "List it among the columns in `prepare`."
            )
        return values

    def get_floats(self, name: str) -> np.ndarray:
        return columns.parse_numeric(self[name]).to_numpy()

    def lag(self, values: pd.Series, lag: int) -> pd.Series:
        """Return each row's value `lag` units of `lag_unit` earlier in the same area."""
        rows = self.time_index.find_earlier_rows(lag, self.lag_unit)
        return pd.Series(values.array.take(rows, allow_fill=True), values.index, name=values.name)

    def get_declared_frame(self) -> pd.DataFrame:
        """Return all rows of the columns that the model uses."""
        frame = self._frame.loc[
            :, self._frame.columns.isin([*self._key_columns, *self._declared_columns])
        ]
        if "holiday" in self._declared_columns:
            # Later releases of the holiday calendar must not change a saved fit.
            frame = frame.assign(holiday=self["holiday"].to_numpy())
        return frame.reset_index(drop=True)

    def restore_order(self, values: np.ndarray) -> np.ndarray:
        """Return one value for each of this table's rows in the order of the user's table."""
        return values[np.argsort(self._source_rows)]

    def with_values(self, values: Mapping[str, pd.Series]) -> pd.DataFrame:
        """Return the full table, with columns replaced by `values`, indexed by area and date."""
        replacements = {
            name: series.reindex(self.keys).to_numpy(float) for name, series in values.items()
        }
        return self._frame.assign(**replacements)

    def select(
        self,
        required: Mapping[str, np.ndarray],
        months: Iterable[int] | None,
        is_candidate: np.ndarray | None = None,
    ) -> Rows:
        """Return the rows in ``months`` at which no value in `required` is missing."""
        keep = np.ones(len(self), dtype=bool) if is_candidate is None else is_candidate
        dropped_counts = {}
        if months is not None:
            selected_months = [
                validate_integer("Each of months", month, 1, 12) for month in as_list(months)
            ]
            is_outside = keep & ~self.dates.dt.month.isin(selected_months).to_numpy()
            reason = f"outside months {format_values(selected_months)}"
            dropped_counts[reason], keep = int(is_outside.sum()), keep & ~is_outside
        for name, values in required.items():
            missing = pd.isna(values).reshape(len(self), -1).any(axis=1)
            dropped_counts[f"missing {name}"] = int((keep & missing).sum())
            keep = keep & ~missing
        dropped_counts = {reason: count for reason, count in dropped_counts.items() if count}
        return Rows(np.flatnonzero(keep), self.keys[keep].remove_unused_levels(), dropped_counts)


@dataclass(frozen=True)
class Rows:
    """The rows that a model uses, and the number dropped for each reason."""

    positions: np.ndarray
    keys: pd.MultiIndex
    dropped_counts: dict[str, int]

    def __len__(self) -> int:
        return len(self.positions)

    def __str__(self) -> str:
        reasons = "; ".join(f"{count:,} {reason}" for reason, count in self.dropped_counts.items())
        dropped_text = f"{sum(self.dropped_counts.values()):,} lost" + (
            f" ({reasons})" if reasons else ""
        )
        return f"{len(self):,} rows used, {dropped_text}"

    @property
    def dates(self) -> pd.DatetimeIndex:
        return self.keys.get_level_values("date")

    @property
    def areas(self) -> pd.Index:
        return self.keys.get_level_values("area")

    def require_min_count(self, min_count: int, advice: str) -> None:
        if len(self) < min_count:
            raise ValueError(
                f"Too few rows: {self}, but at least {min_count:,} are needed. {advice}"
            )
