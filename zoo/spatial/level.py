"""Reparameterisation of the region-wide daily level, a stationary autoregression."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import shared

from zoo.inference.reparameterization.whitening import Reparameterisation
from zoo.precisions.autoregression import compute_innovation_parameters
from zoo.spatial.covariance import compute_correlation
from zoo.spatial.readings import Readings


def build_reparameterisation(readings: Readings, is_kernel_fixed: bool) -> Reparameterisation:
    """Approximately whiten the level's conditional posterior, which removes the funnel.

    Each day's readings are reduced to one weighted mean, with weights that are optimal under the
    covariance of ``readings``. If the kernel is sampled, that mean's variance depends on it.
    """
    from zoo.ops.recursions import compute_pivots, solve_lower_bidiagonal, solve_upper_bidiagonal

    network, daily = readings.network, readings.daily
    information = daily.by_day[:, 0]
    has_reading = information > 0
    inverse_information = 1 / np.where(has_reading, information, 1)[:, None]
    means = daily.by_day * inverse_information
    weights = network.scatter_by_day_and_site(daily.solved[:, 0]) * inverse_information

    def compute_mean_precision(get_value: Any) -> Any:
        if is_kernel_fixed:
            return shared(information.copy())
        scaled_distances = shared(network.site_distances.copy()) / get_value("surface_range")
        site_weights, site_correlation = (
            shared(weights),
            compute_correlation(readings.covariance.kernel, scaled_distances, pt),
        )
        variance = get_value("surface_variance") * (
            site_weights @ site_correlation * site_weights
        ).sum(axis=1)
        variance += get_value("monitor_variance") * shared(np.sum(weights**2, axis=1))
        return shared(1.0 * has_reading) / (variance + shared(1.0 * ~has_reading))

    def transform_level(standard_normals: Any, get_value: Any) -> tuple[Any, Any]:
        hyperparameters = get_value("level_variance") ** 0.5, get_value("level_persistence")
        ar_coefficient, innovation = compute_innovation_parameters(
            *hyperparameters, shared(network.gaps), pt
        )
        precision, off_diagonal = (
            compute_mean_precision(get_value),
            (-ar_coefficient / innovation)[1:],
        )
        diagonal = compute_pivots(
            (1 / innovation + precision)[:-1].inc(-off_diagonal * ar_coefficient[1:]), off_diagonal
        )
        multipliers = -off_diagonal / diagonal[:-1]
        residual_offset = shared(means[:, -1] + daily.centre * means[:, 0])
        terms = means[:, : readings.site_columns.start].copy()
        residual = residual_offset - shared(terms) @ get_value("surface_mean")
        if readings.covariance.site_sd is not None:
            residual -= shared(weights) @ get_value("site_effect")
        score = solve_lower_bidiagonal(precision * residual, multipliers)
        level = solve_upper_bidiagonal(
            score / diagonal + standard_normals / pt.sqrt(diagonal), multipliers
        )
        return level, -pt.log(diagonal).sum() / 2

    return transform_level
