"""Gaussian conditioning on each day's readings, under a covariance that changes at every step."""

from typing import Any, NamedTuple

import numpy as np
import pytensor.tensor as pt

from zoo.ops.base import compiled, operator, unsigned
from zoo.ops.triangles import (
    LANES,
    compute_factor_vjp,
    factor,
    get_packed_index,
    solve,
    solve_transposed,
    subtract_product,
)


class Schedule(NamedTuple):
    """Days in groups of `LANES` patterns of reporting sites. Padding is -1."""

    sites: np.ndarray  # (group, position, lane)
    days: np.ndarray  # (batch, lane); a group has several batches if its patterns recur
    starts: np.ndarray  # index of each group's first batch, then the total batch count
    first_reading: np.ndarray  # index of each day's first reading

    @classmethod
    def from_readings(cls, day: np.ndarray, site: np.ndarray) -> Schedule:
        """Build a schedule from each reading's ``day`` and ``site``, sorted by day, then site."""
        is_observed = np.zeros((day.max() + 1, site.max() + 1), dtype=bool)
        is_observed[day, site] = True
        first_reading = np.searchsorted(day, np.arange(len(is_observed)))
        patterns, pattern_indices = np.unique(is_observed, axis=0, return_inverse=True)
        sites_and_days = [
            (np.flatnonzero(pattern), np.flatnonzero(pattern_indices == index))
            for index, pattern in enumerate(patterns)
            if pattern.any()
        ]
        # A frequent pattern occupies one lane while the others are idle, so it may be split.
        limits = [2**power for power in range(len(is_observed).bit_length())]
        return min(
            (cls(*_assign_lanes(sites_and_days, n), first_reading) for n in limits),
            key=cls._estimate_cost,
        )

    def _estimate_cost(self) -> int:
        """Return the approximate number of multiplications."""
        sizes = (self.sites >= 0).any(axis=2).sum(axis=1)
        return int(np.sum(sizes**2 * (sizes + 10 + 5 * np.diff(self.starts))))


def _assign_lanes(
    sites_and_days: list[tuple[np.ndarray, np.ndarray]], limit: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    lanes = [
        (sites, days[first : first + limit])
        for sites, days in sites_and_days
        for first in range(0, len(days), limit)
    ]
    lanes.sort(key=lambda lane: (len(lane[1]), len(lane[0])), reverse=True)
    starts = np.cumsum([0] + [len(days) for _, days in lanes[::LANES]])
    max_site_count = max(len(sites) for sites, _ in lanes)
    all_sites = np.full((len(starts) - 1, max_site_count, LANES), -1)
    all_days = np.full((starts[-1], LANES), -1)
    for index, (sites, days) in enumerate(lanes):
        group, lane = divmod(index, LANES)
        all_sites[group, : len(sites), lane] = sites
        all_days[starts[group] : starts[group] + len(days), lane] = days
    return all_sites, all_days, starts


@compiled
def _count_sites(sites: np.ndarray) -> int:
    size = 0
    while size < len(sites) and sites[size].max() >= 0:
        size += 1
    return size


@compiled
def _factor_covariances(
    covariance: np.ndarray,
    conditional_covariance: np.ndarray,
    sites: np.ndarray,
    size: int,
    out: np.ndarray,
) -> None:
    """Write the Cholesky factors of both covariances, and their sum. Pad with the identity."""
    for i in range(size):
        for j in range(i + 1):
            entry, padding = get_packed_index(i, j), 1.0 if i == j else 0.0
            for lane in range(LANES):
                row_site, column_site = (
                    unsigned(max(sites[i, lane], 0)),
                    unsigned(max(sites[j, lane], 0)),
                )
                out[0, entry, lane] = (
                    covariance[row_site, column_site] if sites[i, lane] >= 0 else padding
                )
                out[1, entry, lane] = (
                    conditional_covariance[row_site, column_site]
                    if sites[i, lane] >= 0
                    else padding
                )
    factor(out[0], size)
    factor(out[1], size)
    for entry in range(get_packed_index(size, 0)):
        for lane in range(LANES):
            out[2, entry, lane] = out[0, entry, lane] + out[1, entry, lane]


@compiled
def _gather(
    table: np.ndarray, days: np.ndarray, sites: np.ndarray, size: int, out: np.ndarray
) -> None:
    for i in range(size):
        for lane in range(LANES):
            day, site = days[lane], sites[i, lane]
            out[i, lane] = table[day, site] if day >= 0 and site >= 0 else 0.0


@compiled
def _scatter(
    values: np.ndarray, days: np.ndarray, sites: np.ndarray, size: int, table: np.ndarray
) -> None:
    for i in range(size):
        for lane in range(LANES):
            day, site = days[lane], sites[i, lane]
            if day >= 0 and site >= 0:
                table[day, site] = values[i, lane]


@operator(1, 2, 3, 3)
def condition(
    covariance: np.ndarray,
    conditional_covariance: np.ndarray,
    residuals: np.ndarray,
    expected: np.ndarray,
    sites: np.ndarray,
    days: np.ndarray,
    starts: np.ndarray,
    first_reading: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Return each day's log density, without its constant, and weights to update an area draw.

    A prior draw of the area means, plus their covariance with the sites times these weights, is a
    draw given the readings. That is Andrews' square-root update, which factorises only the
    reporting sites, for any number of areas. The last two outputs are intermediates for the
    gradient.

    Args:
        covariance: The readings' covariance, (site, site). Only its lower triangle is read.
        conditional_covariance: The readings' covariance given the area means.
        residuals: The readings minus their mean.
        expected: The residuals' mean given the prior draw, with shape (day, site).
        sites: This and the following arguments are the fields of a `Schedule`.
    """
    max_site_count = sites.shape[1]
    logp, weights = np.zeros(len(expected)), np.zeros(expected.shape)
    whitened, scaled_expected = (
        np.empty((len(days), max_site_count, LANES)),
        np.empty((len(days), max_site_count, LANES)),
    )
    factors, x = (
        np.empty((3, get_packed_index(max_site_count, 0), LANES)),
        np.empty((max_site_count, LANES)),
    )
    cholesky, factor_sum, log_determinant = factors[0], factors[2], np.empty(LANES)
    for group in range(len(sites)):
        group_sites = sites[group]
        size = _count_sites(group_sites)
        _factor_covariances(covariance, conditional_covariance, group_sites, size, factors)
        log_determinant[:] = 0
        for i in range(size):
            for lane in range(LANES):
                log_determinant[lane] += np.log(cholesky[get_packed_index(i, i), lane])
        for batch in range(starts[group], starts[group + 1]):
            w, s = whitened[batch], scaled_expected[batch]
            for lane in range(LANES):
                day = days[batch, lane]
                for i in range(size):
                    has_reading = day >= 0 and group_sites[i, lane] >= 0
                    w[i, lane] = residuals[first_reading[day] + i] if has_reading else 0.0
            _gather(expected, days[batch], group_sites, size, s)
            solve(cholesky, w, size)
            solve(factor_sum, s, size)
            for lane in range(LANES):
                squares = 0.0
                for i in range(size):
                    squares += w[i, lane] ** 2
                    x[i, lane] = w[i, lane] - s[i, lane]
                if days[batch, lane] >= 0:
                    logp[days[batch, lane]] = -log_determinant[lane] - squares / 2
            solve_transposed(cholesky, x, size)
            _scatter(x, days[batch], group_sites, size, weights)
    return logp, weights, whitened, scaled_expected


@operator(2, 2, 1, 2)
def _compute_condition_vjp(
    grad_logp: np.ndarray,
    grad_weights: np.ndarray,
    weights: np.ndarray,
    whitened: np.ndarray,
    scaled_expected: np.ndarray,
    covariance: np.ndarray,
    conditional_covariance: np.ndarray,
    residuals: np.ndarray,
    sites: np.ndarray,
    days: np.ndarray,
    starts: np.ndarray,
    first_reading: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    """Reverse mode of `condition`. ``grad_x`` is the gradient with respect to ``x``."""
    max_site_count = sites.shape[1]
    grad_covariance, grad_conditional = np.zeros(covariance.shape), np.zeros(covariance.shape)
    grad_residuals, grad_expected = np.zeros(len(residuals)), np.zeros(weights.shape)
    factors, grad_factors = (
        np.empty((3, get_packed_index(max_site_count, 0), LANES)),
        np.empty((2, get_packed_index(max_site_count, 0), LANES)),
    )
    cholesky, factor_sum, grad_cholesky, grad_factor_sum = (
        factors[0],
        factors[2],
        grad_factors[0],
        grad_factors[1],
    )
    vectors, grad_density = np.empty((4, max_site_count, LANES)), np.empty(LANES)
    x, grad_r, grad_e, weight = vectors[0], vectors[1], vectors[2], vectors[3]
    for group in range(len(sites)):
        group_sites = sites[group]
        size = _count_sites(group_sites)
        _factor_covariances(covariance, conditional_covariance, group_sites, size, factors)
        grad_factors[:, : get_packed_index(size, 0)] = 0
        for batch in range(starts[group], starts[group + 1]):
            w, s = whitened[batch], scaled_expected[batch]
            for lane in range(LANES):
                grad_density[lane] = grad_logp[days[batch, lane]] if days[batch, lane] >= 0 else 0.0
            _gather(weights, days[batch], group_sites, size, weight)
            _gather(grad_weights, days[batch], group_sites, size, x)
            solve(cholesky, x, size)
            for i in range(size):
                for lane in range(LANES):
                    grad_r[i, lane] = x[i, lane] - grad_density[lane] * w[i, lane]
                    grad_e[i, lane] = -x[i, lane]
                    grad_cholesky[get_packed_index(i, i), lane] -= (
                        grad_density[lane] / cholesky[get_packed_index(i, i), lane]
                    )
            solve_transposed(cholesky, grad_r, size)
            solve_transposed(factor_sum, grad_e, size)
            for lane in range(LANES):
                day = days[batch, lane]
                for i in range(size):
                    if day >= 0 and group_sites[i, lane] >= 0:
                        grad_residuals[first_reading[day] + i] = grad_r[i, lane]
            _scatter(grad_e, days[batch], group_sites, size, grad_expected)
            for i in range(size):
                for j in range(i + 1):
                    subtract_product(grad_factor_sum, get_packed_index(i, j), grad_e, i, s, j)
                    subtract_product(grad_cholesky, get_packed_index(i, j), weight, i, x, j)
                    subtract_product(grad_cholesky, get_packed_index(i, j), grad_r, i, w, j)
        for entry in range(get_packed_index(size, 0)):
            for lane in range(LANES):
                grad_cholesky[entry, lane] += grad_factor_sum[entry, lane]
        compute_factor_vjp(cholesky, grad_cholesky, size)
        compute_factor_vjp(factors[1], grad_factor_sum, size)
        for i in range(size):
            for j in range(i + 1):
                for lane in range(LANES):
                    if group_sites[i, lane] >= 0:
                        row_site, column_site = (
                            unsigned(group_sites[i, lane]),
                            unsigned(group_sites[j, lane]),
                        )
                        grad_covariance[row_site, column_site] += grad_cholesky[
                            get_packed_index(i, j), lane
                        ]
                        grad_conditional[row_site, column_site] += grad_factor_sum[
                            get_packed_index(i, j), lane
                        ]
    return grad_covariance, grad_conditional, grad_residuals, grad_expected


@condition.gradient
def _(inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
    filled = [pt.zeros_like(outputs[i]) if cotangents[i] is None else cotangents[i] for i in (0, 1)]
    return list(_compute_condition_vjp(*filled, *outputs[1:], *inputs[:3], *inputs[4:]))
