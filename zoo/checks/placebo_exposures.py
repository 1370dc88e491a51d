"""The models of a placebo test: one model's exposure, deseasonalised and shifted in time."""

import numpy as np
import pandas as pd

from zoo.design import columns
from zoo.design.design import Design
from zoo.design.shapes import get_fixed_knots
from zoo.design.time_index import DAYS_PER_YEAR, MAX_DAYS_PER_STEP, TimeIndex
from zoo.fits.record import get_arguments
from zoo.model import Model
from zoo.spatial.monitors.design import MonitoredDesign
from zoo.terms.lags import CrossBasis, LagTerms
from zoo.terms.mediator import Exposure, MediatorTerm

HARMONIC_COUNT, MIN_SHIFT_DAYS = 3, 100
# A shift that is within the fitted lags would leave the true exposure in the model.
MIN_DAYS_BEYOND_LAGS = 31


class PlaceboFactory:
    """A model's deseasonalised exposure and mediators, on a grid of dates by area or site."""

    def __init__(self, model: Model) -> None:
        declaration, design = model.declaration, model.design
        if design.subject_column is not None:
            raise ValueError(
                "The placebo test shifts an area's series of exposures, so it does not support "
                f"subject={design.subject_column!r}. Test a model of the daily counts."
            )
        self._model, self._argument = model, model.get_daily_table_name()
        self._table, group_column = design.data, design.area_column
        exposures = [terms.exposure for terms in declaration.find(LagTerms)]
        exposures += [exposure.name for exposure in declaration.find(Exposure)]
        names = [source for exposure in exposures for source in design.get_sources(exposure)]
        self._min_shift_days = _compute_min_shift_days(design, exposures)
        names += [term.column for term in declaration.find(MediatorTerm)]
        if isinstance(design, MonitoredDesign):
            self._argument, self._table, group_column = "monitors", design.monitors, "site"
            names = ["value"]
        if not names:
            raise ValueError("The placebo test needs a model with a lagged exposure or a mediator.")
        self._date = model.date if model.date in self._table else "date"

        dates = pd.DatetimeIndex(columns.parse_dates(self._table[self._date]))
        values = {name: columns.parse_numeric(self._table[name]).to_numpy() for name in names}
        groups = np.zeros(len(dates), int)
        if group_column:
            groups = pd.factorize(self._table[group_column])[0]
        is_observed = np.isfinite(list(values.values())).all(axis=0)
        # Sites inform one surface, so a reading at any site counts for all.
        areas = np.zeros_like(groups) if isinstance(design, MonitoredDesign) else groups
        self._is_shifted = _select_monitored_rows(dates, areas, is_observed, design.date)

        grid_dates = dates
        if not isinstance(design, MonitoredDesign):
            aligned_dates = design.table.time_index.align_dates().to_numpy()
            grid_dates = pd.DatetimeIndex(design.table.restore_order(aligned_dates))
        self._date_indices, self._dates = pd.factorize(grid_dates[self._is_shifted], sort=True)
        dates, self._groups = dates[self._is_shifted], groups[self._is_shifted]
        self._anomalies = {}
        for name, column in values.items():
            original = column[self._is_shifted]
            anomalies = _remove_season(original, dates, self._groups)
            if _has_fixed_knots(model, name):
                fitted = np.where(dates.isin(design.date), original, np.nan)
                anomalies = _match_quantiles(anomalies, fitted, self._groups)
            self._anomalies[name] = anomalies

    def choose_shifts(self, count: int) -> list[int]:
        """Return ``count`` shifts, in monitored dates, each of at least `MIN_SHIFT_DAYS` days."""
        min_shift = int(np.ceil(self._min_shift_days / TimeIndex(self._dates).median_gap_days))
        if len(self._dates) - 2 * min_shift + 1 < count:
            raise ValueError(
                f"shifts={count} of at least {self._min_shift_days} days need "
                f"{2 * min_shift + count - 1} dates, and the months with an exposure have "
                f"{len(self._dates)}. Ask for fewer shifts, or use a longer series."
            )
        return (
            np.linspace(min_shift, len(self._dates) - min_shift, count).round().astype(int).tolist()
        )

    def build_shifted_model(self, length: int) -> Model:
        shifted_indices = (self._date_indices + length) % len(self._dates)
        if self._argument == "monitors":
            # The monitoring schedule is shifted with the readings.
            readings = self._table[self._is_shifted]
            table = readings.assign(**self._anomalies, **{self._date: self._dates[shifted_indices]})
            return self._model.replace_without_validation(monitors=table)
        shifted_columns = {}
        for name, values in self._anomalies.items():
            grid = np.full((len(self._dates), self._groups.max() + 1), np.nan)
            grid[shifted_indices, self._groups] = values
            # No row may keep its true exposure.
            shifted_columns[name] = np.full(len(self._table), np.nan)
            shifted_columns[name][self._is_shifted] = grid[self._date_indices, self._groups]
        return self._model.replace_without_validation(
            **{self._argument: self._table.assign(**shifted_columns)}
        )


def _compute_min_shift_days(design: Design, exposures: list[str]) -> int:
    last_lags = [max(lags) for name in exposures for lags in design.get_source_lags(name).values()]
    lag_days = max(last_lags, default=0) * MAX_DAYS_PER_STEP[design.lag_unit]
    return max(MIN_SHIFT_DAYS, lag_days + MIN_DAYS_BEYOND_LAGS)


def _select_monitored_rows(
    dates: pd.DatetimeIndex,
    areas: np.ndarray,
    is_observed: np.ndarray,
    fitted_dates: pd.DatetimeIndex,
) -> np.ndarray:
    """Mask of the rows in months that every area monitors, or that are monitored and fitted.

    Shifting through any other month would move its missing values onto the fitted rows.
    """
    months = dates.to_period("M")
    by_month_and_area = pd.Series(is_observed).groupby([months, areas]).any().groupby(level=0)
    in_any_area, in_all_areas = by_month_and_area.any(), by_month_and_area.all()
    is_fitted = in_any_area.index.isin(fitted_dates.to_period("M"))
    return months.isin(in_any_area.index[in_all_areas | (in_any_area & is_fitted)])


def _remove_season(values: np.ndarray, dates: pd.DatetimeIndex, groups: np.ndarray) -> np.ndarray:
    """Each group keeps its mean, so that the values stay in their usual range."""
    anomalies = values.astype(float)
    angles = (
        np.outer(dates.day_of_year, np.arange(1, HARMONIC_COUNT + 1)) * 2 * np.pi / DAYS_PER_YEAR
    )
    basis = np.column_stack([np.ones(len(values)), np.sin(angles), np.cos(angles)])
    for group in np.unique(groups):
        rows = (groups == group) & np.isfinite(values)
        if rows.any():
            season = basis[rows] @ np.linalg.lstsq(basis[rows], values[rows], rcond=1e-6)[0]
            anomalies[rows] -= season - season.mean()
    return anomalies


def _has_fixed_knots(model: Model, exposure: str) -> bool:
    """Whether the curve in ``exposure`` has its knots from a shape that lists their values."""
    arguments = list(get_arguments(model).values())
    arguments += [x for value in arguments if isinstance(value, dict) for x in value.values()]
    fixed_knots = list(map(get_fixed_knots, arguments))
    return any(
        exposure in model.design.get_sources(terms.exposure)
        and terms.curve.knots[1:-1] in fixed_knots
        for terms in model.declaration.find(CrossBasis)
    )


def _match_quantiles(values: np.ndarray, target: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Within each group, replace ``values`` by the quantiles of ``target`` at their ranks.

    Removing the season narrows the range, which would leave fixed knots outside it.
    """
    matched = values.copy()
    for group in np.unique(groups):
        rows = (groups == group) & np.isfinite(values)
        sample = np.sort(target[rows & np.isfinite(target)])
        if len(sample):
            ranks = values[rows].argsort(kind="stable").argsort()
            matched[rows] = sample[(2 * ranks + 1) * len(sample) // (2 * len(ranks))]
    return matched
