"""Candidate cut points for each covariate."""

import numpy as np

UNIFORM_CUT_COUNT = 100
DENSE_BIN_FRACTION = 0.05


def compute_cut_points(x: np.ndarray) -> np.ndarray:
    """Return all midpoints if ``x`` has few values, else a uniform grid refined in dense bins."""
    distinct = np.unique(x)
    midpoints = (distinct[:-1] + distinct[1:]) / 2
    # With epsilon, a value equal to a cut goes left regardless of rounding in its units.
    epsilon = 1e-9 * np.ptp(x)
    if len(midpoints) <= UNIFORM_CUT_COUNT:
        return midpoints + epsilon
    uniform_cuts = np.linspace(distinct[0], distinct[-1], UNIFORM_CUT_COUNT + 2)[1:-1] + epsilon
    # An outlier or a long tail would otherwise leave most rows with no cut between them.
    is_dense = np.bincount(
        np.searchsorted(uniform_cuts, x), minlength=UNIFORM_CUT_COUNT + 1
    ) > DENSE_BIN_FRACTION * len(x)
    percentiles = np.quantile(x, np.arange(1, 100) / 100, method="lower")
    midpoint_indices = np.unique(
        np.searchsorted(distinct[:-1], percentiles).clip(max=len(midpoints) - 1)
    )
    bin_indices = np.searchsorted(uniform_cuts, distinct)
    in_dense_bin = is_dense[bin_indices[midpoint_indices]] & (
        bin_indices[midpoint_indices] == bin_indices[midpoint_indices + 1]
    )
    return np.sort(
        np.concatenate([uniform_cuts, midpoints[midpoint_indices[in_dense_bin]] + epsilon])
    )


def pad_cuts(cuts: list[np.ndarray]) -> np.ndarray:
    """Return an array with one row of cuts per variable, padded with infinity."""
    table = np.full((len(cuts), max(1, *map(len, cuts))), np.inf)
    for row, points in zip(table, cuts, strict=True):
        row[: len(points)] = points
    return table


def bin_rows(table: np.ndarray, inputs: np.ndarray) -> np.ndarray:
    """Return the number of cuts below each input value, with shape (variable, row)."""
    return np.array([np.searchsorted(cuts, x) for cuts, x in zip(table, inputs.T, strict=True)])
