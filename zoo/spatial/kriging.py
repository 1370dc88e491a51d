"""Kriging of the surface at unmonitored locations."""

from collections.abc import Mapping

import numpy as np
import scipy

from data_loaders.geography import compute_great_circle_km
from zoo.spatial.covariance import Covariance
from zoo.spatial.monitors.network import Network
from zoo.spatial.surface import Surface


def krige_at_coordinates(
    surface: Surface, draws: Mapping[str, np.ndarray], day: int, coordinates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the posterior mean and sd at ``coordinates`` on ``day``, in the readings' units.

    ``draws`` has each of the surface's variables on that day, by draw. Within a draw, the field is
    kriged from that day's readings and area means.
    """
    network, transform = surface.network, surface.network.transform
    is_on_day, site_count, area_count = network.day == day, len(network.sites), len(network.areas)
    observed_indices = np.r_[network.site[is_on_day], site_count + np.arange(area_count)]
    covariates = np.vstack(
        [network.covariates.values[is_on_day], np.nan_to_num(network.area_covariates[day])]
    )
    target_covariates = network.get_covariates(coordinates, day)
    distances = compute_great_circle_km(
        coordinates, np.vstack([network.site_coordinates[network.site[is_on_day]], network.points])
    )
    averaging_matrix = scipy.linalg.block_diag(np.eye(is_on_day.sum()), network.weights)
    if surface.has_site_effects:
        site_gain, site_residual_fraction = _compute_site_weights(
            network, surface.reference, coordinates
        )

    means, variances, last_kernel = [], [], None
    for index in range(len(draws["ambient"])):
        draw = {name: values[index] for name, values in draws.items()}
        covariance, coefficients = surface.get_covariance(draw), draw["surface_mean"]
        kernel = covariance.surface_variance, covariance.surface_range
        if kernel != last_kernel:
            joint = covariance.compute_field_covariance(network)[
                np.ix_(observed_indices, observed_indices)
            ]
            cross_covariance, last_kernel = (
                covariance.evaluate(distances) @ averaging_matrix.T,
                kernel,
            )
        error_variances = np.r_[
            np.full(is_on_day.sum(), covariance.monitor_variance), np.zeros(area_count)
        ]
        gain = cross_covariance @ np.linalg.inv(joint + np.diag(error_variances))

        level = draw.get("daily_level", 0)
        within_variance = covariance.compute_within_area_variance(network, coefficients)
        area_means = transform.invert_mean(draw["ambient"].astype(float), within_variance)
        field = (
            np.r_[network.transformed[is_on_day], area_means] - level - covariates @ coefficients
        )
        centre = target_covariates @ coefficients + level
        variance = (covariance.surface_variance - np.vecdot(gain, cross_covariance)).clip(0)
        if surface.has_site_effects:
            site_effects = np.r_[draw["site_effect"], draw["area_site_effect"]]
            field -= site_effects[observed_indices]
            centre += site_gain @ site_effects
            variance += (covariance.site_sd or 0) ** 2 * site_residual_fraction
        centre += gain @ np.nan_to_num(field)
        means.append(transform.compute_mean(centre, variance))
        variances.append(transform.compute_variance(centre, variance))
    return np.mean(means, axis=0), np.sqrt(np.var(means, axis=0) + np.mean(variances, axis=0))


def _compute_site_weights(
    network: Network, covariance: Covariance, coordinates: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return kriging weights on the site and area effects, and the residual variance fraction.

    The effects are centred, hence known only up to a constant, so this is ordinary kriging.
    """
    distances = compute_great_circle_km(
        coordinates, np.vstack([network.site_coordinates, network.points])
    )
    averaging_matrix = scipy.linalg.block_diag(np.eye(len(network.sites)), network.weights)
    cross_covariance = covariance.evaluate_site_correlation(network, distances) @ averaging_matrix.T
    cross_covariance = np.column_stack([cross_covariance, np.ones(len(coordinates))])
    system = np.pad(covariance.compute_site_correlation(network), (0, 1), constant_values=1)
    system[-1, -1] = 0
    weights = np.linalg.solve(system, cross_covariance.T).T
    return weights[:, :-1], (1 - np.vecdot(weights, cross_covariance)).clip(0)
