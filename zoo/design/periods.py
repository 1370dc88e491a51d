"""Tests of whether counts, or their denominators, are proportional to the rows' period lengths."""

import numpy as np
import scipy

from zoo.design.time_index import TimeIndex

# The slope of log values on log lengths is 1 if they are proportional, and 0 if unrelated.
SLOPE_THRESHOLD = 0.5
SIGNIFICANCE_LEVEL = 0.001
MIN_CALENDAR_MONTH_COUNT = 2


def needs_month_offset(index: TimeIndex, counts: np.ndarray, expected: np.ndarray | None) -> bool:
    """Return whether the offset of monthly `counts` should include the months' lengths."""
    if index.step != "month" or np.ptp(index.period_days) == 0:
        return False
    lengths = _compute_second_differences(index, index.period_days)
    responses = _compute_second_differences(index, counts)
    if expected is not None:
        denominators = _compute_second_differences(index, expected)
        if (fit := _estimate_slope(lengths, denominators)) is None:
            return not follows_period_lengths(index, expected)
        if fit[0] > SLOPE_THRESHOLD:
            return False
        responses = responses - denominators
    if (fit := _estimate_slope(lengths, responses)) is None:
        return True
    slope, p_value = fit
    # A slope far below zero is a sharp seasonal peak in February, and not a standardized month.
    return not (abs(slope) < SLOPE_THRESHOLD and p_value < SIGNIFICANCE_LEVEL)


def follows_period_lengths(index: TimeIndex, values: np.ndarray) -> bool:
    """Return whether `values` change with the period's length from one row to the next."""
    with np.errstate(divide="ignore", invalid="ignore"):
        changes = np.diff(np.log(values))
    is_valid = np.isfinite(changes) & (np.diff(index.area_codes) == 0)
    length_changes = np.diff(np.log(index.period_days))[is_valid]
    sum_of_squares = length_changes @ length_changes
    return bool(length_changes @ changes[is_valid] > SLOPE_THRESHOLD * sum_of_squares)


def _compute_second_differences(index: TimeIndex, values: np.ndarray) -> np.ndarray:
    """Return second differences of log totals by calendar month, which remove a smooth season.

    Totals over areas and years avoid the bias in the logarithm of a small count.
    """
    previous_rows = index.find_previous_rows()
    last = np.flatnonzero((previous_rows >= 0) & (previous_rows[previous_rows] >= 0))
    middle = previous_rows[last]
    months = index.dates.month.to_numpy()[middle] - 1
    before, during, after = (
        np.bincount(months, values[rows], 12) for rows in (previous_rows[middle], middle, last)
    )
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.log(before * after / during**2)


def _estimate_slope(x: np.ndarray, y: np.ndarray) -> tuple[float, float] | None:
    """Regress through the origin. Return the slope, and a one-sided p-value against slope 1."""
    is_valid = np.isfinite(x) & np.isfinite(y)
    x, y = x[is_valid], y[is_valid]
    if len(x) < MIN_CALENDAR_MONTH_COUNT or not x.any():
        return None
    slope, degrees_of_freedom = x @ y / (x @ x), len(x) - 1
    # Second differences of independent errors alternate in sign, as those of the lengths do,
    # which about doubles the slope's variance.
    variance = 2 * np.sum((y - slope * x) ** 2) / degrees_of_freedom / (x @ x)
    t_statistic = (slope - 1) / np.sqrt(max(variance, 1e-300))
    return float(slope), float(scipy.special.stdtr(degrees_of_freedom, t_statistic))
