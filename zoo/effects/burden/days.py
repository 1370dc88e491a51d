"""The rows over which a burden is summed: their cases, exposure histories and weights."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd

from zoo.design import columns
from zoo.design.daily import DailyTable
from zoo.design.design import Design
from zoo.design.formula.expressions import (
    evaluate,
    get_column_lags,
    list_formula_columns,
    parse_single_expression,
)
from zoo.design.time_index import (
    DAYS_PER_STEP,
    MAX_DAYS_PER_STEP,
    STEPS_PER_YEAR,
    TimeIndex,
    compute_season_index,
)

# The fitted rows do not represent the exposure in a longer gap, such as an unmonitored winter.
MAX_GAP_DAYS = 31


@dataclass(frozen=True, eq=False)
class Days:
    """Rows in order of area and date.

    A row is *counted* if it was fitted and has a full exposure history. It is *covered* if it is
    counted, or if the counted rows are scaled up to represent it.

    Attributes:
        table: ``area``, ``date``, ``exposure``, ``cases`` (missing outside the model's months),
            whether the row is ``usable``, and whether it is ``incomplete`` in a declared column.
            If the exposure is an expression of one column, ``source`` holds that column.
            With subjects, ``area`` holds their codes, and ``subject_area`` their areas.
        names: The model's columns of the exposure, the date and any area.
        note: A sentence on how the cases and exposures differ from those observed.
        lag_unit: The unit of `lags`, and of the lags in the exposure's expression.
    """

    table: pd.DataFrame
    lags: np.ndarray
    names: tuple[str, str, str | None]
    note: str = ""
    lag_unit: str = "day"

    @classmethod
    def from_design(cls, design: Design, exposure: str | None, lags: np.ndarray) -> Days:
        """Build from a model's design. `exposure` is None if the exposure is latent."""
        table = design.table
        usable = np.zeros(len(table), dtype=bool)
        usable[design.rows.positions[design.training_rows]] = True
        cases = np.full(len(table), np.nan)
        in_season = table.select({}, design.months).positions
        cases[in_season] = table.get_floats(design.outcome)[in_season]
        rows = table.keys.to_frame(index=False).assign(cases=cases, usable=usable)
        rows["incomplete"] = table.get_declared_frame().isna().any(axis=1).to_numpy()
        if exposure is None:
            # Every fitted row has a latent history, so no other row is needed.
            rows["exposure"], lags = 0.0, np.zeros(1, dtype=int)
        else:
            rows["exposure"] = columns.parse_numeric(design.get_table_column(exposure)).to_numpy()
            source, *other_sources = design.get_sources(exposure)
            if source != exposure and not (other_sources or columns.is_categorical(table[source])):
                rows["source"] = table.get_floats(source)
        if design.subject_column is not None:
            rows["subject_area"] = ""
            rows.loc[design.rows.positions, "subject_area"] = design.area.to_numpy()
            # A row that only supplies a lag takes the area of its subject's next fitted row.
            is_fitted = np.isin(np.arange(len(rows)), design.rows.positions)
            rows["subject_area"] = rows.subject_area.where(is_fitted).bfill().fillna("")
        names = exposure or "", design.date_column, design.area_column
        return cls(rows, lags, names, lag_unit=design.lag_unit)

    @property
    def is_latent(self) -> bool:
        return not self.names[0]

    @property
    def has_subjects(self) -> bool:
        return "subject_area" in self.table

    @property
    def has_expression(self) -> bool:
        return "source" in self.table

    @property
    def source_name(self) -> str:
        """The column that a scenario replaces: the exposure, or that which its expression reads."""
        return list_formula_columns(self.names[0])[0] if self.has_expression else self.names[0]

    @property
    def source_values(self) -> np.ndarray:
        return self.table.source.to_numpy() if self.has_expression else self.exposure

    @cached_property
    def max_lag_days(self) -> int:
        """An upper bound on the days from a row to the earliest source value in its history."""
        max_lag = int(self.lags.max())
        if self.has_expression:
            expression = parse_single_expression(self.names[0])
            max_lag += max(get_column_lags(expression, self.source_name))
        return max_lag * MAX_DAYS_PER_STEP[self.lag_unit]

    def apply_expression(self, table: pd.DataFrame) -> pd.DataFrame:
        """Evaluate the exposure's expression on a sorted `table` whose ``exposure`` is raw."""
        if not self.has_expression:
            return table
        date, area = "scenario date", "scenario area"
        frame = pd.DataFrame({date: table.date, area: table.area, self.source_name: table.exposure})
        inputs = DailyTable(frame, date, area, lag_unit=self.lag_unit)
        values = columns.parse_numeric(evaluate(parse_single_expression(self.names[0]), inputs))
        return table.assign(source=table.exposure, exposure=values)

    @property
    def counted_rows(self) -> np.ndarray:
        return self._history_indices[0]

    @property
    def lag_rows(self) -> np.ndarray:
        """Row indices by counted row and lag."""
        return self._history_indices[1]

    @cached_property
    def exposure(self) -> np.ndarray:
        """The exposure at every row."""
        return self.table.exposure.to_numpy()

    @cached_property
    def fitted_values(self) -> np.ndarray:
        """The exposure at the first lag of each counted row, from which quantiles are taken."""
        return self.exposure[self.lag_rows[:, 0]]

    @cached_property
    def history_rows(self) -> np.ndarray:
        """The rows whose exposure enters some counted row's history."""
        return np.flatnonzero(np.bincount(self.lag_rows.ravel()))

    def get_areas(self, rows: np.ndarray) -> np.ndarray:
        """Return the area at each of `rows`, which are indices into `table`."""
        return self.table["subject_area" if self.has_subjects else "area"].iloc[rows].to_numpy()

    def get_probabilities(self, indices: np.ndarray) -> np.ndarray | None:
        """Return the fitted probabilities at these counted rows, if ratios are odds ratios."""
        if "probability" not in self.table:
            return None
        return self.table["probability"].to_numpy()[self.counted_rows[indices]]

    @cached_property
    def cases(self) -> np.ndarray:
        """The cases at the counted rows."""
        return self.table.cases.to_numpy()[self.counted_rows]

    @cached_property
    def time_index(self) -> TimeIndex:
        return TimeIndex(self.table.date, self.table.area.to_numpy())

    @property
    def area_codes(self) -> np.ndarray:
        return self.time_index.area_codes

    @property
    def step(self) -> str:
        """The period of one row: "day", "week" or "month"."""
        return self.time_index.approximate_step

    @cached_property
    def is_covered(self) -> np.ndarray:
        """Whether each row's cases enter the total."""
        has_cases = self.table.cases.notna().to_numpy()
        is_counted = np.zeros(len(self.table), dtype=bool)
        is_counted[self.counted_rows] = True
        is_uncounted = has_cases & ~is_counted & ~self.is_lead_in
        run_ids = np.cumsum(is_counted | (np.diff(self.area_codes, prepend=-1) != 0))
        # Holdouts, and the lags of a few missing values, give long runs too, but are not gaps.
        is_incomplete = np.isnan(self.source_values) | self.table.incomplete.to_numpy()
        is_missing = is_uncounted & is_incomplete
        missing_counts = np.bincount(run_ids, is_missing)
        is_long = missing_counts * DAYS_PER_STEP[self.step] > MAX_GAP_DAYS
        is_gap = is_long & (2 * missing_counts > np.bincount(run_ids, is_uncounted))
        return has_cases & ~(is_uncounted & is_gap[run_ids])

    def compute_weights(self, stratify: bool, per_year: bool) -> np.ndarray:
        """Return the factor that scales each counted row's cases up to the covered rows' cases.

        With `stratify`, a row first represents the gaps in its own area and calendar month, since
        monitors often report more days in one season or area than in another.
        """
        covered_cases = np.where(self.is_covered, self.table.cases, 0)
        weights = np.ones(len(self.cases))
        if stratify:
            strata = 12 * self.area_codes + self.table.date.dt.month.to_numpy() - 1
            target = np.bincount(strata, np.where(self.is_lead_in, 0, covered_cases))
            counted_strata = strata[self.counted_rows]
            counted_cases = np.bincount(counted_strata, self.cases)[counted_strata]
            np.divide(target[counted_strata], counted_cases, out=weights, where=counted_cases > 0)
        weights *= covered_cases.sum() / (weights @ self.cases)
        if per_year:
            days = compute_season_index(self.table.date.iloc[self.counted_rows], "day")
            weights /= self._year_counts[self.area_codes[self.counted_rows], days]
        return weights

    def count_days(self, per_year: bool) -> float:
        """Return the days that an area covers on average: in all, or in one year."""
        if per_year:
            return np.count_nonzero(self._year_counts) / self.count_areas()
        return float(self.is_covered.sum() * DAYS_PER_STEP[self.step] / self.count_areas())

    def count_areas(self) -> int:
        return len(np.unique(self.area_codes[self.is_covered]))

    @cached_property
    def _year_counts(self) -> np.ndarray:
        """By area and day of the year, the number of years in which the record spans that day."""
        if self.time_index.step == "month":
            return self._count_years_by_month()
        keys = self.time_index.get_keys("day")[self.is_covered]
        intervals = np.diff(keys)
        is_break = intervals > MAX_GAP_DAYS
        # Weekly rows, or weekdays, begin and end a season on other dates in each year.
        margin = int(np.quantile(intervals[~is_break], 0.9)) - 1 if (~is_break).any() else 0
        padding = np.timedelta64(margin, "D")
        areas = self.area_codes[self.is_covered]
        all_dates = self.table.date.to_numpy("datetime64[D]")
        dates = all_dates[self.is_covered]
        earliest, latest = all_dates.min() - padding // 2, all_dates.max() + padding // 2
        starts, ends = np.r_[True, is_break], np.r_[is_break, True]
        counts = np.zeros((self.area_codes.max() + 1, STEPS_PER_YEAR["day"]))
        for area, first, last in zip(areas[starts], dates[starts], dates[ends], strict=True):
            # Beyond the whole record, full padding would overlap the same days of other years.
            start, end = max(first - padding, earliest), min(last + padding, latest)
            span = pd.date_range(start, end).to_series()
            days = compute_season_index(span, "day")
            is_repeated = np.diff(days, prepend=-1) == 0  # February 29
            counts[area] += np.bincount(days[~is_repeated], minlength=counts.shape[1])
        return counts

    def _count_years_by_month(self) -> np.ndarray:
        counts = np.zeros((self.area_codes.max() + 1, STEPS_PER_YEAR["month"]))
        months = compute_season_index(self.table.date[self.is_covered], "month")
        np.add.at(counts, (self.area_codes[self.is_covered], months), 1)
        common_year = pd.date_range("2001-01-01", "2001-12-31").to_series()
        return counts[:, compute_season_index(common_year, "month")]

    @cached_property
    def is_lead_in(self) -> np.ndarray:
        """Measured rows at the start of a record, which lack only their earlier lags."""
        keys = self.time_index.get_keys("day")
        counted_keys = keys[self.counted_rows]
        following = np.searchsorted(counted_keys, keys)
        padded_keys = np.r_[-np.inf, counted_keys, np.inf]
        days_to_next = padded_keys[following + 1] - keys
        gap_days = padded_keys[following + 1] - padded_keys[following]
        is_before_start = (days_to_next > 0) & (days_to_next <= self.max_lag_days)
        is_after_gap = gap_days > MAX_GAP_DAYS + self.max_lag_days
        return is_before_start & is_after_gap & ~np.isnan(self.source_values)

    @cached_property
    def _history_indices(self) -> tuple[np.ndarray, np.ndarray]:
        table, index = self.table, self.time_index
        rows = np.flatnonzero(table.usable & table.cases.notna())
        lag_rows = np.column_stack(
            [index.find_earlier_rows(lag, self.lag_unit)[rows] for lag in self.lags]
        )
        is_complete = ((lag_rows >= 0) & ~np.isnan(self.exposure)[lag_rows]).all(axis=1)
        if not table.cases.to_numpy()[rows[is_complete]].sum() > 0:
            raise ValueError("No row with a case has a full history of the exposure.")
        return rows[is_complete], lag_rows[is_complete]
