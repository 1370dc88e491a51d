"""The surface's algebra against one dense covariance matrix of all the readings."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from direct import kilometres
from zoo.design.matrix import Matrix
from zoo.spatial import cross_validation
from zoo.spatial.covariance import Covariance
from zoo.spatial.monitors.network import Network
from zoo.spatial.monitors.transforms import Transform
from zoo.spatial.readings import Readings

SITE_COUNT = 6
FULL = Covariance("exponential", 12.0, 70.0, 2.0, 9.0, 0.6, 1.5, 0.4)
COVARIANCES = {
    "all parts": FULL,
    "no level": replace(FULL, level_variance=None, level_persistence=None),
    "no site effects": replace(FULL, site_sd=None, site_smoothness=None),
}
each_covariance = pytest.mark.parametrize("covariance", COVARIANCES.values(), ids=COVARIANCES)


def build_small_network():
    """Build a network with a date gap, a day with no reading, and a site that never reports."""
    rng = np.random.default_rng(0)
    days = pd.date_range("2001-01-01", periods=15).delete([5, 6])
    is_observed = rng.random((len(days), SITE_COUNT)) < 0.7
    is_observed[3] = is_observed[:, 2] = False
    day, site = np.nonzero(is_observed)
    coordinates, wind = (
        np.array([-80, 36]) + rng.random((SITE_COUNT + 4, 2)),
        rng.normal(size=len(days)),
    )
    by_day = np.column_stack([np.ones(len(days)), wind])
    value = rng.lognormal(2.5, 0.5, len(day))
    return Network(
        *(days, ["a", "b"], list("stuvwx"), coordinates[:SITE_COUNT], coordinates[SITE_COUNT:]),
        np.array([[0.3, 0.7, 0, 0], [0, 0, 0.5, 0.5]]),
        *(day, site, value, Matrix.from_unitless(by_day[day], ["Intercept", "wind"])),
        np.stack([by_day, by_day], axis=1),
        transform=Transform.from_readings("log", value, 0.2),
    )


NETWORK = build_small_network()
X, Z = NETWORK.covariates.values, NETWORK.transformed


def compute_dense_covariance(covariance, day, location):
    """Return the surface's covariance at ``day`` and ``location`` (sites, then points)."""
    distances = kilometres(np.vstack([NETWORK.site_coordinates, NETWORK.points]))
    max_distance, distances = distances.max(), distances[np.ix_(location, location)]
    dates = (NETWORK.days - NETWORK.days[0]).days.values[day]
    lags = np.abs(dates[:, None] - dates)
    total = (
        (lags == 0) * covariance.surface_variance * np.exp(-distances / covariance.surface_range)
    )
    if covariance.level_variance:
        total += covariance.level_variance * covariance.level_persistence**lags
    if covariance.site_sd:
        smooth = covariance.site_smoothness * np.exp(-2 * distances / max_distance)
        total += covariance.site_sd**2 * np.where(location[:, None] == location, 1, smooth)
    return total


def compute_reading_covariance(covariance):
    errors = covariance.monitor_variance * np.eye(len(Z))
    return compute_dense_covariance(covariance, NETWORK.day, NETWORK.site) + errors


def compute_restricted_likelihood(covariance, rows):
    """Return the log density of contrasts that do not depend on the coefficients."""
    contrasts = np.linalg.svd(X[rows])[0][:, X.shape[1] :]
    dense_covariance = (
        contrasts.T @ compute_reading_covariance(covariance)[np.ix_(rows, rows)] @ contrasts
    )
    return stats.multivariate_normal(cov=dense_covariance).logpdf(Z[rows] @ contrasts)


def predict_readings(covariance, is_held_out):
    """Return the ``is_held_out`` readings' conditional mean and variance, under a vague prior."""
    joint = compute_reading_covariance(covariance) + 1e8 * X @ X.T
    cross_covariance = joint[np.ix_(~is_held_out, is_held_out)]
    gain = np.linalg.solve(joint[np.ix_(~is_held_out, ~is_held_out)], cross_covariance).T
    return gain @ Z[~is_held_out], (
        joint[np.ix_(is_held_out, is_held_out)] - gain @ cross_covariance
    ).diagonal()


def test_restricted_likelihood_matches_dense_computation():
    actual = [Readings(NETWORK, case).compute_log_likelihood() for case in COVARIANCES.values()]
    expected = [
        compute_restricted_likelihood(case, np.arange(len(Z))) for case in COVARIANCES.values()
    ]
    np.testing.assert_allclose(np.diff(actual), np.diff(expected))


@each_covariance
def test_each_reading_is_predicted_from_all_the_others(covariance):
    actual = cross_validation.leave_readings_out(Readings(NETWORK, covariance))
    expected = np.hstack(
        [predict_readings(covariance, case) for case in np.eye(len(Z), dtype=bool)]
    )
    np.testing.assert_allclose(actual, expected, rtol=1e-5)


@each_covariance
def test_each_site_is_predicted_from_the_others_in_the_readings_units(covariance):
    actual = cross_validation.leave_sites_out(NETWORK, covariance, [])
    origin, typical = NETWORK.transform.origin, NETWORK.transform.typical
    for site in set(NETWORK.site):
        mean, variance = predict_readings(covariance, is_site := NETWORK.site == site)
        width = typical - origin
        distribution = stats.lognorm(
            variance**0.5 / width, origin, width * np.exp((mean - typical) / width)
        )
        expected = np.column_stack(
            [distribution.mean(), distribution.std(), *distribution.interval(0.95)]
        )
        np.testing.assert_allclose(
            actual[is_site][["mean", "sd", "lower", "upper"]], expected, 1e-5
        )


def test_intervals_integrate_over_site_sd():
    """Compare with a fine grid of site_sd, under its half-normal prior."""
    actual, is_site = (
        cross_validation.leave_sites_out(NETWORK, FULL, ["site_sd"]),
        NETWORK.site == 0,
    )
    sds = np.linspace(0.01, 15, 300)
    covariances = [replace(FULL, site_sd=sd) for sd in sds]
    weights = np.exp([compute_restricted_likelihood(case, ~is_site) for case in covariances])
    weights *= stats.halfnorm(scale=Z[~is_site].std() / 2).pdf(sds)
    means, variances = np.stack([predict_readings(case, is_site) for case in covariances], axis=1)
    for limit, probability in (("lower", 0.025), ("upper", 0.975)):
        cdf_values = stats.norm(means, variances**0.5).cdf(
            NETWORK.transform.forward(actual[is_site][limit])
        )
        np.testing.assert_allclose(np.average(cdf_values, 0, weights), probability, atol=1e-3)


@pytest.mark.parametrize("name", ["sqrt", "log"])
def test_the_ambient_level_is_the_mean_of_the_back_transformed_surface(name):
    """Compare with surfaces simulated on a fine mesh and back-transformed pointwise."""
    rng, transform = np.random.default_rng(1), Transform.from_readings(name, NETWORK.value, 0.2)
    points = np.array([-80, 36]) + rng.random((300, 2))
    network = replace(
        NETWORK,
        areas=["a"],
        points=points,
        weights=np.full((1, 300), 1 / 300),
        point_covariates={"wind": 10 * (points[:, 0] + 80)},
    )
    distances = kilometres(points)
    dense_covariance = 12 * np.exp(-distances / 70) + 2.25 * 0.4 * np.exp(
        -2 * distances / network.extent
    )
    surfaces = rng.multivariate_normal(
        np.zeros(300), dense_covariance + 2.25 * 0.6 * np.eye(300), 4000
    )
    surfaces += 10 + 0.6 * network.point_covariates["wind"]
    truth, centres = transform.inverse(surfaces).mean(axis=1), surfaces.mean(axis=1)
    actual = transform.compute_mean(
        centres, FULL.compute_within_area_variance(network, np.array([10, 0.6]))
    )
    naive_bias = np.mean(truth - transform.inverse(centres))
    assert naive_bias > 0.15
    assert abs(np.mean(truth - actual)) < 0.03 * naive_bias
