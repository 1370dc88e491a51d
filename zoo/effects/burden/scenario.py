"""The cases that a new exposure series would give.

The observed cases contain the observed exposure's effect. Each draw divides that relative risk
out, which leaves a baseline, and multiplies the baseline by the new series' relative risk.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from zoo.design.time_index import (
    DAYS_PER_STEP,
    STEPS_PER_YEAR,
    TimeIndex,
    compute_offset,
    compute_season_index,
    floor_to_month,
    format_duration,
    shift_dates,
)
from zoo.effects.burden.days import MAX_GAP_DAYS, Days
from zoo.effects.burden.odds import compute_risk_ratios
from zoo.effects.burden.scenario_input import parse_scenario

# Maps `Days` and indices of counted rows to log ratios by draw and row, against the reference.
type LogRiskFunction = Callable[[Days, np.ndarray], np.ndarray]

KEYS = ["area", "date"]
# A series on other dates is the observed one, shifted, if it has this share of the observed rows
# and at least this correlation with them.
MIN_SHIFT_OVERLAP, MIN_SHIFT_CORRELATION = 0.99, 0.9
MAX_LEAD_IN_SHARE = 0.1
UNMATCHED = -1
# The days of a year beyond its 52 weeks, which a lag across New Year may also span.
MAX_LEFTOVER_DAYS = 2


@dataclass(frozen=True, eq=False)
class Scenario:
    """A new series and the observed rows that supply its baseline.

    Attributes:
        days: The new series, with cases that still contain the observed exposure's effect.
        source_indices: For each counted row of `days`, the index among the counted rows of
            `observed` that it corresponds to, or `UNMATCHED` if it takes a seasonal mean.
    """

    observed: Days
    days: Days
    source_indices: np.ndarray

    @classmethod
    def create(cls, observed: Days, exposure: Any) -> Scenario:
        series = parse_scenario(observed, exposure)
        unit = "day"
        if observed.time_index.step == "month":
            unit = "month"
            observed, series = _align_months(observed, series)
        shift = _find_date_shift(observed, series, unit)
        series["date"] = shift_dates(series.date, -shift, unit)
        table = _merge_observed_rows(observed, series)
        index = TimeIndex(table.date, table.area.to_numpy())
        observed_dates = observed.table.groupby("area").date
        first, last = (table.area.map(observed_dates.agg(limit)) for limit in ("min", "max"))
        is_outside = (table.date < first) | (table.date > last)
        _check_weekdays(observed, table[~is_outside])
        _check_interval(observed.time_index, index)
        table.loc[is_outside, "cases"] = _compute_seasonal_cases(
            observed, table[is_outside], index.period_days[is_outside]
        )
        table = table.assign(usable=is_outside | table.source_index.notna(), incomplete=False)
        if "probability" in observed.table:
            table["probability"] = _find_probabilities(observed, table)
        note = _describe_baseline(shift, unit, is_outside[table.cases.notna()])
        days = replace(observed, table=observed.apply_expression(table), note=note)
        _check_lead_in(observed, days)
        source_indices = table.source_index.fillna(UNMATCHED).to_numpy(int)[days.counted_rows]
        return cls(observed, days, source_indices)

    def iterate_case_ratios(
        self, compute_log_risks: LogRiskFunction, chunk_size: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield indices of counted rows, and expected cases / `days.cases` by draw."""
        areas = self.days.table.area.iloc[self.days.counted_rows]
        observed_areas = self.observed.table.area.iloc[self.observed.counted_rows]
        observed_indices = observed_areas.groupby(observed_areas.to_numpy()).indices
        is_matched = self.source_indices != UNMATCHED
        for chunk in split_indices(np.flatnonzero(is_matched), chunk_size):
            observed_risks = compute_log_risks(self.observed, self.source_indices[chunk])
            changes = compute_log_risks(self.days, chunk) - observed_risks
            yield chunk, compute_risk_ratios(changes, self.days.get_probabilities(chunk))
        seasons = _get_counted_seasons(self.days)
        for area, indices in areas.groupby(areas.to_numpy()).indices.items():
            indices = indices[~is_matched[indices] & (self.days.cases[indices] > 0)]
            if not len(indices):
                continue
            inverse_risks = self._average_inverse_risks(
                observed_indices[area], compute_log_risks, chunk_size
            )
            for chunk in split_indices(indices, chunk_size):
                to_baseline = inverse_risks[:, seasons[chunk]]
                if (probabilities := self.days.get_probabilities(chunk)) is not None:
                    probabilities = probabilities * to_baseline
                risks = compute_risk_ratios(compute_log_risks(self.days, chunk), probabilities)
                yield chunk, risks * to_baseline

    def _average_inverse_risks(
        self, indices: np.ndarray, compute_log_risks: LogRiskFunction, chunk_size: int
    ) -> np.ndarray:
        """Return one area's baseline / observed cases, by draw and step of the year."""
        from scipy import sparse

        observed, season_count = self.observed, STEPS_PER_YEAR[self.observed.step]
        dates = observed.table.date.iloc[observed.counted_rows[indices]]
        seasons, cases = compute_season_index(dates, observed.step), observed.cases[indices]
        cases_by_season = sparse.csr_array(
            (cases, (np.arange(len(indices)), seasons)), shape=(len(indices), season_count)
        )
        baseline: Any = 0
        for chunk in split_indices(np.arange(len(indices)), chunk_size):
            inverse_risks = compute_risk_ratios(
                -compute_log_risks(observed, indices[chunk]),
                observed.get_probabilities(indices[chunk]),
            )
            baseline += inverse_risks @ cases_by_season[chunk]
        totals = np.bincount(seasons, cases, season_count)
        # A step of the year that has no counted case takes the nearest one that has.
        available = np.flatnonzero(totals)
        distances = np.abs(np.arange(season_count)[:, None] - available)
        nearest = available[np.minimum(distances, season_count - distances).argmin(axis=1)]
        return baseline[:, nearest] / totals[nearest]


def split_indices(indices: np.ndarray, chunk_size: int) -> list[np.ndarray]:
    return [indices[start : start + chunk_size] for start in range(0, len(indices), chunk_size)]


def _get_counted_seasons(days: Days) -> np.ndarray:
    return compute_season_index(days.table.date.iloc[days.counted_rows], days.step)


def _align_months(observed: Days, series: pd.DataFrame) -> tuple[Days, pd.DataFrame]:
    """Date both tables at the start of each month, so that their conventions need not agree."""
    series = series.sort_values(KEYS, ignore_index=True)
    aligned = series.assign(date=floor_to_month(series.date))
    if aligned.duplicated(KEYS).any():
        _raise_for_interval(observed.time_index, TimeIndex(series.date, series.area.to_numpy()))
    table = observed.table.assign(date=floor_to_month(observed.table.date))
    return replace(observed, table=table), aligned


def _find_date_shift(observed: Days, series: pd.DataFrame, unit: str) -> int:
    """Return the offset of `series` in `unit` if it is the observed period on other dates, or 0."""
    original = observed.table[KEYS].assign(exposure=observed.source_values).dropna()
    new = series.dropna()
    shift = compute_offset(original.date.min(), new.date.min(), unit)
    if shift == 0:
        return 0

    def correlate(offset: int) -> float:
        pairs = original.merge(new.assign(date=shift_dates(new.date, -offset, unit)), on=KEYS)
        is_constant = min(pairs.exposure_x.nunique(), pairs.exposure_y.nunique()) < 2
        if is_constant or len(pairs) < MIN_SHIFT_OVERLAP * len(original):
            return 0
        return pairs.exposure_x.corr(pairs.exposure_y)

    is_shifted = correlate(shift) > max(MIN_SHIFT_CORRELATION, correlate(0))
    return shift if is_shifted else 0


def _merge_observed_rows(observed: Days, series: pd.DataFrame) -> pd.DataFrame:
    """Add the observed ``cases``, and each counted row's ``source_index``, to the series.

    Observed rows that the series omits within its period are added as missing exposures, so that
    dropping a row and leaving it empty give the same burden.
    """
    source_index = np.full(len(observed.table), np.nan)
    source_index[observed.counted_rows] = np.arange(len(observed.counted_rows))
    rows = observed.table[KEYS].assign(
        cases=observed.table.cases.where(observed.is_covered),
        source_index=source_index,
        observed_exposure=observed.source_values,
    )
    first, last, margin = series.date.min(), series.date.max(), pd.Timedelta(days=MAX_GAP_DAYS)
    is_unmeasured = rows.observed_exposure.isna() & rows.date.between(first - margin, last + margin)
    lag_days = observed.max_lag_days
    if lag_days and observed.lag_unit == "week" and not observed.time_index.has_fixed_spacing:
        lag_days += MAX_LEFTOVER_DAYS
    earliest_lag = first - pd.Timedelta(days=lag_days)
    in_period = rows.date.between(earliest_lag, last) | is_unmeasured
    rows = rows[in_period & rows.area.isin(series.area.unique())]
    table = series.merge(rows, how="outer", on=KEYS, indicator="origin")
    table = table.sort_values(KEYS, ignore_index=True)

    # Where the series has not begun or has a long gap, the observed exposure supplies its lags.
    is_missing = table.exposure.isna()
    measured_count = (~is_missing).groupby(table.area).cumsum()
    run_length = is_missing.groupby([table.area, measured_count]).transform("sum")
    is_long_gap = (measured_count == 0) | (run_length * DAYS_PER_STEP[observed.step] > MAX_GAP_DAYS)
    is_history = is_missing & is_long_gap & table.observed_exposure.notna()
    return table.assign(
        exposure=table.exposure.mask(is_history, table.observed_exposure),
        cases=table.cases.mask(is_history),
    )


def _find_probabilities(observed: Days, table: pd.DataFrame) -> pd.Series:
    """Return each row's fitted probability, or else its area's mean at that time of year."""
    counted = observed.table.iloc[observed.counted_rows].reset_index(drop=True)
    probabilities = counted.probability
    by_season = probabilities.groupby([counted.area, _get_counted_seasons(observed)]).mean()
    keys = pd.MultiIndex.from_arrays([table.area, compute_season_index(table.date, observed.step)])
    seasonal = pd.Series(by_season.reindex(keys).to_numpy(), table.index)
    by_area = table.area.map(probabilities.groupby(counted.area).mean())
    return table.source_index.map(probabilities).fillna(seasonal).fillna(by_area)


def _compute_seasonal_cases(
    observed: Days, rows: pd.DataFrame, period_days: np.ndarray
) -> np.ndarray:
    """Return the area's mean observed cases for each row's step of the year, or else NaN."""
    covered = observed.table[observed.is_covered]
    gap_days = TimeIndex(covered.date, covered.area.to_numpy()).median_gap_days
    if len(rows) and gap_days > 1.5 * observed.time_index.median_gap_days:
        raise ValueError(
            f"The fit has an outcome only every {gap_days:g} days, and rows between them, so "
            "exposure= cannot go beyond the fitted dates. Fit a table with a row per outcome."
        )
    seasons = compute_season_index(covered.date, observed.step)
    observed_days = observed.time_index.period_days[observed.is_covered]
    if observed.time_index.step != "week":
        # Only in weekly rows do the periods at one time of year differ much in length.
        observed_days, period_days = np.ones(len(covered)), np.ones(len(rows))
    totals = covered[["cases"]].assign(days=observed_days).groupby([covered.area, seasons]).sum()
    rates = totals.cases / totals.days
    keys = [rows.area, compute_season_index(rows.date, observed.step)]
    # A week of the year can lie in two months, and a clinic may close at weekends.
    is_observed_period = rows.date.dt.month.isin(covered.date.dt.month.unique())
    if observed.step == "day":
        is_observed_period &= rows.date.dt.day_of_week.isin(covered.date.dt.day_of_week.unique())
    means = rates.reindex(pd.MultiIndex.from_arrays(keys)).to_numpy() * period_days
    return np.where(is_observed_period, means, np.nan)


def _check_interval(observed: TimeIndex, new: TimeIndex) -> None:
    if len(new) == new.area_codes.max() + 1:
        return
    is_same = new.approximate_step == observed.approximate_step
    if observed.step == "month":
        is_same = is_same and new.stride == observed.stride
    elif observed.approximate_step == "week":
        is_same = new.median_gap_days == observed.median_gap_days
    if not is_same:
        _raise_for_interval(observed, new)


def _raise_for_interval(observed: TimeIndex, new: TimeIndex) -> None:
    raise ValueError(
        f"The fit's rows are {observed.median_gap_days:g} days apart, but those of exposure are "
        f"{new.median_gap_days:g}. Pass exposure= with the fit's interval."
    )


def _check_weekdays(observed: Days, table: pd.DataFrame) -> None:
    """Raise if a new week in the observed period, `table`, overlaps an observed week."""
    if observed.time_index.step != "week":
        return
    is_new = table.origin == "left_only"
    follows_observed_row = (table.origin == "right_only").shift(fill_value=False)
    gap_days = table.groupby("area").date.diff().dt.days
    if (is_overlapping := is_new & follows_observed_row & (gap_days < 7)).any():
        raise ValueError(
            f"exposure has a week dated {table.date[is_overlapping].iloc[0]:%Y-%m-%d}, between "
            "two of the fit's weeks. Within the fitted period, pass exposure= on the fit's dates."
        )


def _check_lead_in(observed: Days, days: Days) -> None:
    """Raise if too many rows lack earlier lags, since they take the other rows' fraction."""
    observed_share, share = (x.is_lead_in[x.is_covered].mean() for x in (observed, days))
    if share > observed_share + MAX_LEAD_IN_SHARE:
        raise ValueError(
            f"{share:.0%} of the new series' rows lack their earlier lags. Pass exposure= for "
            f"whole years, or for a period at least {10 * observed.max_lag_days} days long."
        )


def _describe_baseline(shift: int, unit: str, is_outside: pd.Series) -> str:
    seasonal = "the mean baseline for the time of year"
    observed = "the baseline of the same date in the data"
    if shift:
        direction = "earlier" if shift > 0 else "later"
        observed = (
            f"the baseline of the date {format_duration(abs(shift), unit)} {direction} in the data"
        )
    baseline = seasonal if is_outside.all() else observed
    if is_outside.any() and not is_outside.all():
        baseline += f", or beyond the data {seasonal}"
    return f" The exposure is a new series, and each row has {baseline}."
