"""Estimates for a weather station's missing days, from stations with a different climate."""

import numpy as np
import pandas as pd

MAX_CANDIDATE_COUNT = 20
MAX_DONOR_COUNT = 3
MIN_SHARED_DAYS = 10
# A non-negative quantity that is zero this often, such as precipitation, is scaled and not shifted.
MIN_ZERO_SHARE = 0.1
UPPER_BOUNDS = {"rhum": 100}
MONTH_COUNT = 12


def fill_station_gaps(readings: pd.DataFrame, distances: np.ndarray, name: str) -> pd.DataFrame:
    """Fill ``readings``, with dates in rows and stations in columns, from the nearest donors.

    ``distances`` has shape (station, station). Each donor is calibrated to the target station and
    weighted by its inverse mean squared error. A gap without a usable donor stays NaN.
    """
    values = np.asfortranarray(readings.to_numpy(float))
    months = pd.DatetimeIndex(readings.index).month.to_numpy() - 1
    observed = values[~np.isnan(values)]
    is_non_negative = observed.min() >= 0
    is_intermittent = is_non_negative and MIN_ZERO_SHARE <= (observed == 0).mean() < 1
    predict = _predict_by_ratio if is_intermittent else _predict_by_offset

    filled = values.copy()
    for index, target in enumerate(values.T):
        gaps = np.flatnonzero(np.isnan(target))
        totals, weight_sums, donor_counts = np.zeros((3, len(gaps)))
        candidates = np.argsort(distances[index], kind="stable")
        for donor_index in candidates[candidates != index][:MAX_CANDIDATE_COUNT]:
            donor = values[:, donor_index]
            is_fillable = (donor_counts < MAX_DONOR_COUNT) & ~np.isnan(donor[gaps])
            if not is_fillable.any():
                continue
            estimates = predict(target, donor, months)
            weight = _compute_weight(target, estimates, months)
            is_used = is_fillable & ~np.isnan(estimates[gaps]) & (weight > 0)
            totals[is_used] += weight * estimates[gaps[is_used]]
            weight_sums[is_used] += weight
            donor_counts[is_used] += 1
        means = totals / np.where(weight_sums > 0, weight_sums, np.nan)
        lower_bound = 0 if is_non_negative else -np.inf
        filled[gaps, index] = means.clip(lower_bound, UPPER_BOUNDS.get(name, np.inf))
    return pd.DataFrame(filled, readings.index, readings.columns)


def _predict_by_offset(target: np.ndarray, donor: np.ndarray, months: np.ndarray) -> np.ndarray:
    """Shift the donor by the mean difference in the same and the adjacent months of all years."""
    differences = target - donor
    is_shared = ~np.isnan(differences)
    counts = _sum_adjacent_months(np.bincount(months[is_shared], minlength=MONTH_COUNT))
    sums = _sum_adjacent_months(np.bincount(months[is_shared], differences[is_shared], MONTH_COUNT))
    offsets = sums / np.where(counts >= MIN_SHARED_DAYS, counts, np.nan)
    return donor + offsets[months]


def _predict_by_ratio(target: np.ndarray, donor: np.ndarray, months: np.ndarray) -> np.ndarray:
    """Scale the donor by the ratio of totals. A dry season has too few events for its own ratio."""
    is_shared = ~np.isnan(target - donor)
    if np.count_nonzero(donor[is_shared]) < MIN_SHARED_DAYS:
        return np.full(len(months), np.nan)
    return donor * target[is_shared].sum() / donor[is_shared].sum()


def _sum_adjacent_months(by_month: np.ndarray) -> np.ndarray:
    return by_month + np.roll(by_month, 1) + np.roll(by_month, -1)


def _compute_weight(target: np.ndarray, estimates: np.ndarray, months: np.ndarray) -> float:
    """Return the inverse mean squared error, or 0 if the target's monthly means predict better."""
    is_shared = ~np.isnan(target - estimates)
    if not is_shared.any():
        return 0
    target, estimates, months = target[is_shared], estimates[is_shared], months[is_shared]
    monthly_means = np.bincount(months, target)[months] / np.bincount(months)[months]
    error = np.mean((target - estimates) ** 2)
    epsilon = 1e-12
    if error > np.mean((target - monthly_means) ** 2) + epsilon:
        return 0
    return 1 / (error + epsilon)
