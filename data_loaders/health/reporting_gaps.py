"""Detection of periods in which an area submitted no records, as opposed to having no events."""

import numpy as np
import pandas as pd

# Under a Poisson model, a run with this expected count is empty with probability exp(-25).
MAX_EXPECTED_RECORDS = 25


def find_reporting_gaps(counts: np.ndarray, min_rates: np.ndarray) -> np.ndarray:
    """Return a mask of the implausible runs of zeros in ``counts``, of shape (area, day).

    An area's daily rate is its mean count outside the gaps, and at least its ``min_rates`` entry.
    """
    is_gap = np.zeros(counts.shape, bool)
    for area_index, area_counts in enumerate(counts):
        edges = np.concatenate([[-1], np.flatnonzero(area_counts), [len(area_counts)]])
        run_lengths = np.diff(edges) - 1
        record_count, day_count = area_counts.sum(), len(area_counts)
        # Longest first, because each gap that is excluded raises the rate on the remaining days.
        while day_count:
            rate = max(record_count / day_count, min_rates[area_index])
            max_run_index = run_lengths.argmax()
            if run_lengths[max_run_index] * rate <= MAX_EXPECTED_RECORDS:
                break
            is_gap[area_index, edges[max_run_index] + 1 : edges[max_run_index + 1]] = True
            day_count -= run_lengths[max_run_index]
            run_lengths[max_run_index] = 0
    return is_gap


def raise_for_gaps(is_gap: np.ndarray, calendar: pd.DatetimeIndex, areas: pd.Index) -> None:
    area_indices = np.flatnonzero(is_gap.any(axis=1))
    if not len(area_indices):
        return
    area = areas[area_indices[0]]
    changes = np.flatnonzero(np.diff(is_gap[area_indices[0]], prepend=False, append=False))
    first, last = calendar[changes[0]], calendar[changes[1] - 1]
    others = f" In all, {len(area_indices):,} areas have gaps." if len(area_indices) > 1 else ""
    raise ValueError(
        f"There is no record of any cause{f' in {area}' if area else ''} from {first:%Y-%m-%d} to "
        f"{last:%Y-%m-%d}, which looks like missing data.{others} Pass gaps='drop' to omit such "
        "periods, or gaps='zero' if they truly had no events. If the file covers only some dates, "
        "list them in days=. If an area's code changed, merge the codes with replace=."
    )
