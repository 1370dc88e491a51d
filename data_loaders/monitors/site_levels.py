"""Daily means over monitoring sites that differ in level and report on different days."""

from itertools import combinations

import numpy as np
import pandas as pd

from data_loaders.parsing.text import format_list

# With fewer shared days, the error of an estimated difference exceeds a typical difference.
MIN_SHARED_DAYS = 5
# Unlinked groups of sites are compared if each has this many days.
MIN_COMPARED_DAYS = 30
# Upper bound on the difference of their means, in standard deviations of the daily values.
MAX_UNLINKED_DIFFERENCE = 1.5


def compute_adjusted_means(readings: np.ndarray, sites: pd.Index, area: str) -> np.ndarray:
    """Return each day's mean of ``readings``, of shape (day, site) with NaN where there is none.

    Site levels are estimated from the days that sites share, and removed before averaging. Each
    group of sites that is linked by shared days keeps the long-run mean of its simple averages.
    """
    from scipy.sparse.csgraph import connected_components

    is_observed = ~np.isnan(readings)
    if is_observed.all():
        return readings.mean(axis=1)
    shared_days = is_observed.T @ is_observed.astype(float)
    group_count, groups = connected_components(shared_days >= MIN_SHARED_DAYS, directed=False)
    totals = np.zeros(len(readings))
    group_means = {}
    for group in range(group_count):
        site_counts = is_observed[:, groups == group].sum(axis=1)
        days = site_counts > 0
        means = _fit_day_effects(readings[np.ix_(days, groups == group)])
        totals[days] += site_counts[days] * means
        if len(means) >= MIN_COMPARED_DAYS:
            group_means[format_list(sites[groups == group], 3)] = means
    _check_unlinked_groups(group_means, area)
    lower_bound = 0 if np.nanmin(readings) >= 0 else -np.inf
    return np.maximum(totals / is_observed.sum(axis=1), lower_bound)


def _fit_day_effects(readings: np.ndarray) -> np.ndarray:
    """Use site offsets or site ratios, whichever leave the smaller squared error."""
    simple_means = np.nanmean(readings, axis=1)
    is_observed = ~np.isnan(readings)
    if is_observed.all():
        return simple_means
    weights = is_observed / is_observed.sum(axis=1, keepdims=True)

    offsets = _estimate_offsets(readings - simple_means[:, None], weights)
    additive = simple_means - weights @ offsets
    additive_error = np.nansum((readings - additive[:, None] - offsets) ** 2)

    ratios = _estimate_ratios(readings, weights)
    if ratios is not None:
        proportional = simple_means / (weights @ ratios)
        proportional_error = np.nansum((readings - proportional[:, None] * ratios) ** 2)
        if (
            proportional_error < additive_error
            and min(proportional.mean(), simple_means.mean()) > 0
        ):
            return proportional * simple_means.mean() / proportional.mean()
    return additive - additive.mean() + simple_means.mean()


def _estimate_offsets(deviations: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Least squares for reading = day effect + site offset, with the day effects eliminated."""
    is_observed = weights > 0
    laplacian = np.diag(is_observed.sum(axis=0)) - weights.T @ is_observed
    # The offsets are determined up to a constant. Adding 1 to each element makes them sum to zero.
    return np.linalg.solve(laplacian + 1, np.nansum(deviations, axis=0))


def _estimate_ratios(readings: np.ndarray, weights: np.ndarray) -> np.ndarray | None:
    """Return ratios such that each site's rescaled total equals that of its days' means.

    The equations are linear in the inverse ratios, and take no logarithm, so readings may be zero
    or negative. Returns None if they have no positive solution.
    """
    shared_totals = np.nan_to_num(readings).T @ weights
    np.fill_diagonal(shared_totals, 0)
    if (shared_totals.sum(axis=1) <= 0).any():
        return None
    shared_totals /= shared_totals.max()
    laplacian = np.diag(shared_totals.sum(axis=1)) - shared_totals.T
    inverse_ratios, _, rank, _ = np.linalg.lstsq(laplacian + 1, np.ones(len(laplacian)))
    if rank < len(laplacian) or inverse_ratios.min() < 1e-6:
        return None
    return 1 / inverse_ratios


def _check_unlinked_groups(group_means: dict[str, np.ndarray], area: str) -> None:
    """Raise if unlinked groups differ in mean, because site and time effects are confounded."""
    for (sites, means), (other_sites, other_means) in combinations(group_means.items(), 2):
        pooled_sd = np.sqrt((means.var() + other_means.var()) / 2)
        if abs(means.mean() - other_means.mean()) > MAX_UNLINKED_DIFFERENCE * pooled_sd + 1e-9:
            raise ValueError(
                f"In {area}, the mean is {means.mean():.3g} at {sites} but "
                f"{other_means.mean():.3g} at {other_sites}. These sites share fewer than "
                f"{MIN_SHARED_DAYS} days, so their levels cannot be compared. Select sites with "
                "by={site: area}, or pass method='simple' if the exposure itself changed."
            )
