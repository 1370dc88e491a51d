"""Validation of an outcome's counts.

``keys`` are each count's area and date, in that order. ``trials`` is each count's upper bound,
which is infinite unless the outcome is binomial.
"""

import numpy as np
import pandas as pd
import scipy

from zoo.design.time_index import TimeIndex
from zoo.design.validation.rules import format_as_given_advice

# A count with this expected frequency is absent by chance from one table in a thousand.
MIN_EXPECTED_FREQUENCY = 7
# Each row that is observed below a threshold raises the required expected frequency by this much.
FREQUENCY_PER_EXCEPTION = 10
MIN_THRESHOLD_FREQUENCY = 10
# Published running totals have a few downward corrections.
MAX_DECREASES_PER_INCREASE = 0.05
MIN_INCREASE_COUNT = 20
# No epidemic rises on this many steps without a decrease, however large its counts.
CONCLUSIVE_INCREASE_COUNT = 150
MIN_EXPECTED_DECREASE_COUNT = 10


def check_low_counts(
    counts: pd.Series, keys: pd.MultiIndex, trials: np.ndarray | float = np.inf
) -> None:
    """Raise if zero counts were omitted or small counts suppressed, which biases a risk."""
    is_observed = counts.notna().to_numpy()
    if not is_observed.any():
        return
    trials = np.broadcast_to(trials, len(counts))
    frequencies = counts.value_counts().sort_index()
    absent_count = TimeIndex.from_keys(keys[is_observed]).count_absent_rows()
    zero_count = int(frequencies.get(0, 0))
    lower_counts = frequencies.cumsum() - frequencies
    for threshold, lower_count in lower_counts[frequencies >= MIN_THRESHOLD_FREQUENCY].items():
        if threshold == 1:
            exception_count, candidate_count = zero_count, absent_count
        else:
            # Agencies often publish true zeros, and some write a suppressed count as zero.
            exception_count = int(lower_count) - zero_count
            candidate_count = absent_count + zero_count
        margin = FREQUENCY_PER_EXCEPTION * exception_count
        if threshold == 0 or candidate_count < MIN_EXPECTED_FREQUENCY / 2 + margin:
            continue
        frequency, next_frequency = frequencies[threshold], frequencies.get(threshold + 1, 0)
        is_rounded_or_binary = next_frequency == 0 and (threshold > 1 or zero_count > 0)
        if is_rounded_or_binary or frequency < margin:
            continue
        # Chao's lower bound on the frequency of threshold - 1, for any mixture of Poisson counts.
        bound = threshold / (threshold + 1) * frequency * (frequency - 1) / (next_frequency + 1)
        # Binomial counts vary less, and not at all where they reach the number of trials.
        min_failure_count = max(trials[counts.to_numpy() == threshold].min() - threshold, 0)
        bound *= 1 - 1 / (min_failure_count + 1)
        if bound >= MIN_EXPECTED_FREQUENCY + margin:
            raise ValueError(
                _format_low_count_error(counts, int(threshold), exception_count, absent_count)
            )


def _format_low_count_error(
    counts: pd.Series, threshold: int, exception_count: int, absent_count: int
) -> str:
    if threshold == 1:
        cause = (
            "groupby().size() and merge leave out the days with no case. Give every day a row, "
            "with its exposure and a count of 0, as data_loaders.daily_counts does."
        )
    else:
        cause = "Small counts seem to have been suppressed. Use the full counts, or larger areas."
    lower = f"lower in only {exception_count:,}" if exception_count else "never lower"
    if threshold > 1 and (zero_count := (counts == 0).sum()):
        lower += f", apart from {zero_count:,} zeros"
    return (
        f"Column {counts.name!r} is {threshold} in {(counts == threshold).sum():,} rows but "
        f"{lower}, and {absent_count:,} days have no count. Without the low counts a risk is "
        f"biased. {cause} " + format_as_given_advice(counts.name, "no low count was removed")
    )


def check_not_cumulative(
    counts: pd.Series, keys: pd.MultiIndex, trials: np.ndarray | float = np.inf
) -> None:
    """Raise if the counts are running totals, including totals that reset each month or year."""
    is_observed = counts.notna().to_numpy()
    values, areas = counts.to_numpy(float)[is_observed], keys.codes[0][is_observed]
    months = keys.get_level_values("date").to_numpy("datetime64[M]").astype(int)[is_observed]
    trials = np.broadcast_to(trials, len(counts))[is_observed]
    variances = values * (1 - values / trials.clip(1)).clip(1e-12)
    # A step from zero is no evidence: in a line list, each case may follow its referent days.
    is_step = (np.diff(areas) == 0) & (values[:-1] > 0)
    changes, starts_month = np.diff(values), np.diff(months) != 0
    # In a monthly table every step starts a month, so only a yearly reset can be excluded.
    calendar_months = months[1:] % 12
    reset_counts = np.bincount(
        calendar_months[is_step & starts_month & (changes < 0)], minlength=12
    )
    starts_year = starts_month & (calendar_months == reset_counts.argmax())
    for is_reset in (starts_year, starts_month):
        kept = is_step & ~is_reset
        if kept.sum() < MIN_INCREASE_COUNT:
            continue
        increases, decreases, expected = _count_changes(
            variances[:-1][kept], changes[kept], areas[1:][kept]
        )
        has_enough_evidence = (increases >= CONCLUSIVE_INCREASE_COUNT) | (
            expected >= MIN_EXPECTED_DECREASE_COUNT + 5 * decreases
        )
        is_cumulative = (
            has_enough_evidence
            & (increases >= MIN_INCREASE_COUNT)
            & (decreases <= MAX_DECREASES_PER_INCREASE * increases)
        )
        if not is_cumulative.any():
            continue
        index = is_cumulative.argmax()
        where = f" in area {keys.levels[0][index - 1]!r}" if index else ""
        frequency = "almost never" if decreases[index] else "never"
        raise ValueError(
            f"Column {counts.name!r} looks like a running total{where}: apart from resets at the "
            f"start of a month or year, it increases {increases[index]:,.0f} times and {frequency} "
            "decreases. Take differences with .diff(), within each area and each period between "
            "resets. " + format_as_given_advice(counts.name, "each row counts only new cases")
        )


def _count_changes(variances: np.ndarray, changes: np.ndarray, areas: np.ndarray) -> np.ndarray:
    """Count increases, decreases, and the decreases that sampling noise would give.

    Column 0 is the total, and the other columns are by area.
    """
    # An epidemic with large counts also rises steadily, so allow for the local trend.
    trend = np.convolve(np.pad(changes, 2, "symmetric"), np.full(5, 1 / 5), "valid")
    probabilities = scipy.special.ndtr(-(trend + 0.5) / np.sqrt(2 * variances))
    by_area = np.array([np.bincount(areas, x) for x in (changes > 0, changes < 0, probabilities)])
    return np.column_stack([by_area.sum(axis=1), by_area])
