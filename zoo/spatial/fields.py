"""Two exact forms of the readings' density, with the spatial field integrated out.

Given a day's readings, the field's area means are Gaussian: their conditional mean plus a factor of
their conditional covariance times standard normals. Each form takes the readings' residuals from
all terms except the field, and the standard normals by (day, area). It returns the readings' log
density and the field's area means.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy
from pytensor import shared

from zoo.spatial.covariance import JITTER, Covariance, compute_correlation
from zoo.spatial.monitors.network import Network


def build_joint_covariance(
    network: Network, kernel: str, variance: Any, kernel_range: Any, monitor_variance: Any
) -> Any:
    """Return the joint covariance of the field's area means and then the readings."""
    pairs, area_count = network.pair_means, len(network.areas)
    entries = pairs.weights.tocoo()
    values = compute_correlation(kernel, shared(pairs.distances) / kernel_range, pt)
    terms = shared(entries.data) * values[shared(entries.col.astype(int))]
    means = shared(np.zeros(entries.shape[0]))[shared(entries.row.astype(int))].inc(terms)
    is_area = np.arange(len(pairs.pair_indices)) < area_count
    joint = means[shared(np.roll(pairs.pair_indices, area_count, (0, 1)))] + shared(
        np.diag(JITTER * is_area)
    )
    return variance * joint + monitor_variance * shared(np.diag(1.0 * ~is_area))


def marginalise_sampled_kernel(
    network: Network, joint: Any, residuals: Any, standard_normals: Any
) -> tuple[Any, Any]:
    """General form: factorises the covariance of each reporting pattern at every evaluation."""
    from zoo.ops.cholesky import cholesky
    from zoo.ops.conditioning import Schedule, condition

    schedule = Schedule.from_readings(network.day, network.site)
    area_count, factor = shared(np.array(len(network.areas))), cholesky(joint)
    conditional_factor = factor[area_count:, area_count:]
    logp, weights, *_ = condition(
        joint[area_count:, area_count:],
        conditional_factor @ conditional_factor.T,
        residuals,
        standard_normals @ factor[area_count:, :area_count].T,
        *map(shared, schedule),
    )
    field = (
        standard_normals @ factor[:area_count, :area_count].T
        + weights @ joint[area_count:, :area_count]
    )
    constant = shared(np.array(len(network.value) * np.log(2 * np.pi) / 2))
    return logp.sum() - constant, field


def marginalise_fixed_kernel(
    network: Network,
    reference: Covariance,
    monitor_variance: Any,
    residuals: Any,
    standard_normals: Any,
) -> tuple[Any, Any]:
    """Form for a fixed kernel: needs no factorisation during sampling.

    The area means are parameterised at the reference monitor variance. Another variance changes
    only the density of the readings given those means, which is diagonal in the eigenbasis of their
    conditional covariance.
    """
    from zoo.ops.blocks import multiply_blocks

    site_count, joint = len(network.sites), reference.compute_field_covariance(network)
    # The area means are this factor times independent standard normals, the whitened means.
    factor = np.linalg.cholesky(joint[site_count:, site_count:])
    loadings = scipy.linalg.solve_triangular(factor, joint[site_count:, :site_count], lower=True).T
    conditional_covariance = joint[:site_count, :site_count] - loadings @ loadings.T
    blocks, block_starts, eigenvalues, log_jacobian = _build_blocks(
        network, loadings, conditional_covariance, reference.monitor_variance
    )
    reading_starts = np.searchsorted(network.day, np.arange(len(network.days) + 1))
    conditional_residuals, whitened = multiply_blocks(
        residuals, standard_normals, *map(shared, (blocks, block_starts, reading_starts))
    )
    variances = shared(eigenvalues) + monitor_variance
    # Replace the density of `standard_normals`, already in the model, with that of `whitened`.
    deviance = (conditional_residuals**2 / variances + pt.log(variances)).sum() + (
        whitened**2 - standard_normals**2
    ).sum()
    constant = log_jacobian - len(network.value) * np.log(2 * np.pi) / 2
    return shared(np.array(constant)) - deviance / 2, whitened @ shared(factor.T.copy())


def _build_blocks(
    network: Network,
    loadings: np.ndarray,
    conditional_covariance: np.ndarray,
    monitor_variance: float,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Build each day's map from (residuals, normals) to (conditional residuals, whitened means).

    A conditional residual is a residual minus its expectation given the area means, in the
    eigenbasis of the conditional covariance. Returns the flattened maps, each day's offset in them,
    each conditional residual's eigenvalue, and the log Jacobian from the standard normals to the
    whitened means.
    """
    blocks, starts, offset = [], np.empty(len(network.days), dtype=int), 0
    eigenvalues, log_jacobian = np.empty(len(network.value)), 0.0
    for days, rows, patterns, pattern_indices in network.batches:
        reading_count, pattern_loadings = patterns.shape[1], loadings[patterns]
        pattern_covariance = conditional_covariance[patterns[:, :, None], patterns[:, None]]
        gain = np.linalg.solve(
            pattern_loadings @ pattern_loadings.mT
            + pattern_covariance
            + monitor_variance * np.eye(reading_count),
            pattern_loadings,
        ).mT
        posterior_factor = np.linalg.cholesky(np.eye(loadings.shape[1]) - gain @ pattern_loadings)
        whitening_map = np.concatenate([gain, posterior_factor], axis=2)
        values, vectors = np.linalg.eigh(pattern_covariance)
        residual_map = vectors.mT @ (
            np.eye(reading_count, whitening_map.shape[2]) - pattern_loadings @ whitening_map
        )
        maps = np.concatenate([residual_map, whitening_map], axis=1)
        blocks.append(maps.ravel())
        starts[days], eigenvalues[rows] = (
            offset + pattern_indices * maps[0].size,
            values[pattern_indices],
        )
        offset += maps.size
        log_jacobian += np.log(posterior_factor.diagonal(0, 1, 2))[pattern_indices].sum()
    return np.concatenate(blocks), starts, eigenvalues.clip(0), log_jacobian
