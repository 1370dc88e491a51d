"""The density that is sampled, and the maps, against dense Gaussian algebra."""

import numpy as np
import pandas as pd
import pymc as pm
import pytensor
import pytest
import scipy
from scipy import stats

import inside
import zoo
from direct import kilometres
from synthetic import KERNEL, LATENT, simulate_small_region
from zoo.inference.mcmc import compiling
from zoo.ops.base import Operator
from zoo.spatial import kriging

SITE_COUNT = 5
CASES = {
    "plain and held": {"covariance": KERNEL, "site_effects": False},
    "log and held": {"transform": "log", "sample_covariance": False},
    "sqrt and sampled": {"transform": "sqrt", "surface": "season(doy) + lon"},
}


def build_irregular_model(**arguments):
    """Build a model with days without readings, a gap in health, and two colocated monitors."""
    health, monitors, areas = simulate_small_region(days=14, reporting=0.45)
    first = monitors.query("site == 0").iloc[0][["lon", "lat"]].to_numpy(float)
    monitors.loc[monitors.site == 1, ["lon", "lat"]] = first
    return zoo.LatentExposure(
        health[~health.date.between("2001-01-06", "2001-01-08")],
        monitors[monitors.date != "2001-01-03"],
        areas.assign(weight=[1, 3, 2, 1]),
        **LATENT | {"surface": "season(doy)"} | arguments,
        family="poisson",
        date_effect=False,
        autocorrelation=False,
    )


def compute_covariances(surface, coordinates, parameters):
    """Return the field and site-effect covariances of the sites and then ``coordinates``."""
    distances = kilometres(np.vstack([surface.network.site_coordinates, coordinates]))
    max_distance = kilometres(
        np.vstack([surface.network.site_coordinates, surface.network.points])
    ).max()
    field = parameters["surface_variance"] * np.exp(-distances / parameters["surface_range"])
    if "site_sd" not in parameters:
        return field, 0 * field
    smooth = surface.reference.site_smoothness
    local = (1 - smooth) * np.diag(np.arange(len(distances)) < SITE_COUNT)
    return field, parameters["site_sd"] ** 2 * (
        smooth * np.exp(-2 * distances / max_distance) + local
    )


def compute_within_area_variance(surface, parameters):
    """Return the expected variance of the surface over each area's points."""
    network = surface.network
    field, site_covariance = (
        x[SITE_COUNT:, SITE_COUNT:]
        for x in compute_covariances(surface, network.points, parameters)
    )
    trend = network.points[:, 0] * (
        parameters["surface_mean"][-1] if network.point_covariates else 0
    )
    area_mean_variances = (
        network.weights @ (field + site_covariance) @ network.weights.T
    ).diagonal()
    trend_variance = network.weights @ trend**2 - (network.weights @ trend) ** 2
    return (
        parameters["surface_variance"]
        + parameters.get("site_sd", 0) ** 2
        - area_mean_variances
        + trend_variance
    )


def build_centring_matrix(size):
    """Return the matrix that subtracts the mean over the sites from each of ``size`` values."""
    return np.eye(size) - (np.arange(size) < SITE_COUNT) / SITE_COUNT


@pytest.mark.parametrize("arguments", CASES.values(), ids=CASES)
def test_log_density_and_gradient_agree_with_dense_gaussian_algebra(arguments):
    model = build_irregular_model(**arguments)
    surface, whitened = model.ambient_surface, inside.whitened(model)
    network, fixed_values = surface.network, model.priors.get_fixed_values()
    assert surface.is_kernel_fixed == (arguments.get("transform") != "sqrt")
    days = (network.days - network.days[0]).days.values
    averaging_matrix = scipy.linalg.block_diag(np.eye(SITE_COUNT), network.weights)
    logp_and_gradient, outputs = (
        pytensor.function([whitened.position], graphs, mode="FAST_COMPILE")
        for graphs in (
            [whitened.logp, pytensor.grad(whitened.logp, whitened.position)],
            list(whitened.outputs.values()),
        )
    )

    def compute_natural_values(position):
        """Return the quantities whose joint density `compute_dense_logp` gives."""
        parameters = dict(zip(whitened.outputs, outputs(position), strict=True))
        del parameters["ambient_standard"]
        within_variance = compute_within_area_variance(surface, fixed_values | parameters)
        parameters["area_means"] = network.transform.invert_mean(
            parameters.pop("ambient"), within_variance
        )
        if surface.has_site_effects:
            # The first site's effect follows from the others, and one direction moves no effect.
            assert parameters["site_effect"].sum() == pytest.approx(0, abs=1e-9)
            parameters["lasting"] = np.r_[
                parameters.pop("site_effect")[1:], parameters.pop("area_site_effect")
            ]
            parameters["idle"] = np.linalg.svd(surface.site_effects.basis[0])[2][
                -1
            ] @ parameters.pop("site_standard")
        return parameters

    def compute_dense_logp(position):
        """Return the joint log density of the data and those quantities, plus the log Jacobian."""
        parameters = fixed_values | compute_natural_values(position)
        field, site_covariance = (
            averaging_matrix @ x @ averaging_matrix.T
            for x in compute_covariances(surface, network.points, parameters)
        )
        level = parameters["level_variance"] * parameters["level_persistence"] ** np.abs(
            days[:, None] - days
        )
        logp, site_effects = (
            stats.multivariate_normal(cov=level).logpdf(parameters["daily_level"]),
            np.zeros(7),
        )
        if surface.has_site_effects:
            centred = (build_centring_matrix(7) @ site_covariance @ build_centring_matrix(7).T)[
                1:, 1:
            ]
            logp += (
                stats.multivariate_normal(cov=centred).logpdf(parameters["lasting"])
                - parameters["idle"] ** 2 / 2
            )
            site_effects = np.r_[
                -parameters["lasting"][: SITE_COUNT - 1].sum(), parameters["lasting"]
            ]
        for day in range(len(days)):
            is_on_day = network.day == day
            indices = [*network.site[is_on_day], 5, 6]
            x = np.vstack([network.covariates.values[is_on_day], network.area_covariates[day]])
            noise = np.diag([parameters["monitor_variance"]] * is_on_day.sum() + [0, 0])
            mean = (
                x @ parameters["surface_mean"]
                + parameters["daily_level"][day]
                + site_effects[indices]
            )
            normal = stats.multivariate_normal(mean, field[np.ix_(indices, indices)] + noise)
            logp += normal.logpdf(
                np.r_[network.transformed[is_on_day], parameters["area_means"][day]]
            )
        ambient = network.transform.compute_mean(
            parameters["area_means"], compute_within_area_variance(surface, parameters)
        )
        logp += (
            stats.norm(ambient, parameters["simulator_variance"] ** 0.5)
            .logpdf(parameters["personal_exposure"])
            .sum()
        )
        exposure = pd.DataFrame(parameters["personal_exposure"], network.days, network.areas)
        for (area, date), deaths in model.health.set_index(["area", "date"]).deaths.items():
            history = [exposure[area][date - pd.Timedelta(days=lag)] for lag in (0, 1)]
            log_mean = parameters["intercept"][int(area[-1])] + parameters["lag_effect"] @ history
            logp += stats.poisson.logpmf(deaths, np.exp(log_mean))
        for name in set(model.priors) - set(fixed_values):
            logp += (
                pm.logp(model.priors[name].dist(), parameters[name]).eval(mode="FAST_COMPILE").sum()
            )
        return logp + np.linalg.slogdet(compute_jacobian(position))[1]

    def compute_jacobian(position):
        def flatten(x):
            return np.concatenate([np.ravel(value) for value in compute_natural_values(x).values()])

        steps = 1e-4 * np.eye(whitened.size)
        return (
            np.array([flatten(position + step) - flatten(position - step) for step in steps]) / 2e-4
        )

    base_point, other_point, direction = np.random.default_rng(0).normal(size=(3, whitened.size))
    forward_point, backward_point = base_point + 1e-3 * direction, base_point - 1e-3 * direction
    expected = np.array(
        [compute_dense_logp(x) for x in (forward_point, backward_point, other_point)]
    )
    # The two differ by a constant: the log Jacobian of the coefficients' linear whitening.
    assert (
        np.ptp(
            [logp_and_gradient(x)[0] for x in (forward_point, backward_point, other_point)]
            - expected
        )
        < 1e-4
    )
    slope = (expected[0] - expected[1]) / 2e-3
    assert logp_and_gradient(base_point)[1] @ direction == pytest.approx(slope, rel=1e-3, abs=1e-3)


@pytest.mark.parametrize(
    ("case", "costly"), [("log and held", "multiply_blocks"), ("sqrt and sampled", "condition")]
)
def test_gradient_evaluates_the_readings_operator_once(case, costly, monkeypatch):
    def count_operator_nodes(inputs, outputs):
        function = pytensor.function(inputs, outputs, "FAST_COMPILE", on_unused_input="ignore")
        nodes = function.maker.fgraph.apply_nodes
        raise StopIteration([x.op.name for x in nodes if isinstance(x.op, Operator)].count(costly))

    monkeypatch.setattr(compiling._compat, "numba_function", count_operator_nodes)
    with pytest.raises(StopIteration, match=r"^1$"):
        compiling.Density(inside.whitened(build_irregular_model(**CASES[case])))


def test_the_map_of_a_transformed_surface_agrees_with_dense_kriging():
    """Uses exact posterior draws, given the readings alone, of the variables that a fit stores."""
    model = build_irregular_model(transform="log", surface="lon", sample_covariance=False)
    surface, day, point = model.ambient_surface, 5, np.array([[-79.1, 36.4]])
    network, rng, draw_count = surface.network, np.random.default_rng(0), 3000
    parameters = vars(surface.reference) | {"site_sd": 2.5, "surface_mean": np.array([14.0, 4.0])}
    averaging_matrix = scipy.linalg.block_diag(np.eye(SITE_COUNT), network.weights, 1)
    field, site_covariance = compute_covariances(
        surface, np.vstack([network.points, point]), parameters
    )
    site_covariance[-1, -1] = parameters["site_sd"] ** 2
    field, site_covariance = (
        averaging_matrix @ field @ averaging_matrix.T,
        averaging_matrix @ site_covariance @ averaging_matrix.T,
    )
    longitudes = (
        averaging_matrix @ np.vstack([network.site_coordinates, network.points, point])[:, 0]
    )

    # The unknowns are the daily levels, then the site effects, and then each day's field.
    days = (network.days - network.days[0]).days.values
    level = parameters["level_variance"] * parameters["level_persistence"] ** np.abs(
        days[:, None] - days
    )
    prior = scipy.linalg.block_diag(
        level,
        build_centring_matrix(8) @ site_covariance @ build_centring_matrix(8).T,
        *[field] * len(days),
    )
    by_day, by_location = np.eye(len(days)).repeat(8, axis=0), np.tile(np.eye(8), (len(days), 1))
    to_surface = np.hstack([by_day, by_location, np.eye(len(by_day))]).reshape(len(days), 8, -1)
    trend, observation_matrix = (
        14 + 4 * (longitudes - longitudes[:SITE_COUNT].mean()),
        to_surface[network.day, network.site],
    )
    reading_covariance = observation_matrix @ prior @ observation_matrix.T + parameters[
        "monitor_variance"
    ] * np.eye(len(observation_matrix))
    gain = np.linalg.solve(reading_covariance, observation_matrix @ prior).T
    mean, covariance = (
        gain @ (network.transformed - trend[network.site]),
        prior - gain @ observation_matrix @ prior,
    )
    unknowns = rng.multivariate_normal(mean, covariance, draw_count, check_valid="ignore")

    area_means = trend[5:7] + unknowns @ to_surface[day, 5:7].T
    draws = {
        name: np.repeat([parameters[name]], draw_count, 0)
        for name in (*surface.sampled, "surface_mean")
    }
    draws |= {
        "daily_level": unknowns[:, day],
        "site_effect": unknowns[:, len(days) :][:, :5],
        "area_site_effect": unknowns[:, len(days) :][:, 5:7],
        "ambient": network.transform.compute_mean(
            area_means, compute_within_area_variance(surface, parameters)
        ),
    }
    actual_mean, actual_sd = kriging.krige_at_coordinates(surface, draws, day, point)

    row = to_surface[day, 7]
    normal = stats.norm(trend[7] + row @ mean, np.sqrt(row @ covariance @ row))
    readings = network.transform.inverse(normal.ppf((np.arange(20_000) + 0.5) / 20_000))
    assert actual_mean.item() == pytest.approx(
        readings.mean(), abs=4 * readings.std() / draw_count**0.5
    )
    assert actual_sd.item() == pytest.approx(readings.std(), rel=0.02)
