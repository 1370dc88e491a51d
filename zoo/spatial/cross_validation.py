"""Cross-validation of monitor readings by kriging."""

from dataclasses import replace

import numpy as np
import pandas as pd
import scipy

from zoo.spatial.covariance import Covariance
from zoo.spatial.monitors.network import Network
from zoo.spatial.readings import DailyProducts, Readings
from zoo.spatial.reml import RemlFit, compute_site_sd_scale

# Quadrature nodes for the posterior of site_sd, in standard errors of log(site_sd).
QUADRATURE_NODES = np.linspace(-4, 4, 17)
BISECTION_COUNT = 40


def leave_sites_out(network: Network, start: Covariance, free: list[str]) -> pd.DataFrame:
    """Predict each site's readings from a covariance and a mean fitted without that site."""
    predicted = np.empty((len(network.value), 4))
    for site in network.observed_sites:
        predicted[network.site == site] = _predict_held_out_site(network, site, start, free)
    table = network.keys.to_frame(index=False).assign(value=network.value)
    return table.join(pd.DataFrame(predicted, columns=["mean", "sd", "lower", "upper"]))


def leave_readings_out(readings: Readings) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and variance of each transformed reading given all the others."""
    network = readings.network
    centre, variance = np.empty((2, len(network.value)))
    for site in network.observed_sites:
        is_site, kriging = network.site == site, _Kriging(readings, site)
        errors, fit_variance = kriging.compute_errors(readings)
        # Standard leave-one-out correction for regression: divide by 1 - leverage.
        leverage = fit_variance / kriging.variance
        centre[is_site] = network.transformed[is_site] - errors / (1 - leverage)
        variance[is_site] = kriging.variance / (1 - leverage)
    return centre, variance


def _predict_held_out_site(
    network: Network, site: int, start: Covariance, free: list[str]
) -> np.ndarray:
    """Return the predictive mean, sd and 95% limits of each reading of ``site``, untransformed."""
    is_site, transform = network.site == site, network.transform
    training_network = network.select_readings(~is_site)
    estimate = RemlFit(training_network, start, free).best
    if "site_sd" in free:
        fits, weights = _fit_site_sd_grid(training_network, estimate)
    else:
        fits, weights = [Readings(training_network, estimate)], np.ones(1)

    kriging = _Kriging(Readings(network, estimate), site)
    errors, fit_variances = np.stack([kriging.compute_errors(fit) for fit in fits], axis=1)
    centres, variances = network.transformed[is_site] - errors, kriging.variance + fit_variances
    means = transform.compute_mean(centres, variances)
    mean = weights @ means
    sd = np.sqrt(weights @ (transform.compute_variance(centres, variances) + (means - mean) ** 2))
    limits = [
        _compute_mixture_quantile(p, weights, centres, np.sqrt(variances)) for p in (0.025, 0.975)
    ]
    return np.column_stack([mean, sd, *map(transform.inverse, limits)])


def _fit_site_sd_grid(network: Network, estimate: Covariance) -> tuple[list[Readings], np.ndarray]:
    """Return fits on a grid of site_sd, and their posterior weights.

    With few sites, site_sd is too uncertain for a plug-in estimate.
    """
    standard_error = RemlFit(network, estimate, ["site_sd"]).covariance_factor.item()
    sds = np.exp(estimate.get_coordinates(["site_sd"]) + standard_error * QUADRATURE_NODES)
    daily = DailyProducts(network, estimate)
    fits = [Readings(network, replace(estimate, site_sd=sd), daily) for sd in sds]
    # The default half-normal prior, as a density of the logarithm.
    log_prior = np.log(sds) - (sds / compute_site_sd_scale(network)) ** 2 / 2
    return fits, scipy.special.softmax(log_prior + [fit.compute_log_likelihood() for fit in fits])


def _compute_mixture_quantile(
    probability: float, weights: np.ndarray, centres: np.ndarray, sds: np.ndarray
) -> np.ndarray:
    """Bisect for each column's normal-mixture quantile, between its components' quantiles."""
    component_quantiles = centres + sds * scipy.special.ndtri(probability)
    low, high = component_quantiles.min(axis=0), component_quantiles.max(axis=0)
    for _ in range(BISECTION_COUNT):
        middle = (low + high) / 2
        too_low = weights @ scipy.special.ndtr((middle - centres) / sds) < probability
        low, high = np.where(too_low, middle, low), np.where(too_low, high, middle)
    return (low + high) / 2


class _Kriging:
    """One site's design rows minus their kriging predictions from the same day's other readings.

    ``variance`` is the kriging error variance when the surface's mean is known.
    """

    def __init__(self, readings: Readings, site: int) -> None:
        network, daily = readings.network, readings.daily
        # The site's row of a day's inverse covariance is proportional to its kriging weights.
        inverse_rows = np.zeros((len(network.days), len(network.sites)))
        for batch, inverses in zip(network.batches, daily.inverses, strict=True):
            day_indices, position = np.nonzero(batch.patterns[batch.pattern_indices] == site)
            pattern = batch.pattern_indices[day_indices]
            cells = batch.days[day_indices, None], batch.patterns[pattern]
            inverse_rows[cells] = inverses[pattern, position]
        is_site = network.site == site
        self._days, self._centre = network.day[is_site], daily.centre
        self.variance = 1 / inverse_rows[self._days, site]
        design = daily.solved[is_site]
        if readings.covariance.site_sd is not None:
            design = np.column_stack([design[:, :-1], inverse_rows[self._days], design[:, -1]])
        self._design = design * self.variance[:, None]

    def compute_errors(self, fit: Readings) -> tuple[np.ndarray, np.ndarray]:
        """Return the kriging errors under the mean of ``fit``, and the variance that it adds."""
        level_loadings = self._design[:, 0]
        design = self._design - level_loadings[:, None] * fit.level_response[self._days]
        design[:, -1] += level_loadings * (self._centre - fit.daily.centre)
        variance = level_loadings**2 * fit.level_variances[self._days] + fit.compute_fit_variance(
            design
        )
        return design @ fit.contrast, variance
