from dataclasses import replace

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import inside
import zoo
from comparing import assert_same_posterior
from direct import build_direct_model, kilometres
from synthetic import KERNEL, LATENT, SHORT_FIT_OPTIONS, simulate_small_region
from zoo.spatial.covariance import Covariance
from zoo.spatial.readings import Readings
from zoo.spatial.reml import RemlFit
from zoo.spatial.surface import Surface

HEALTH, MONITORS, AREAS = simulate_small_region(days=40)
MODEL = zoo.LatentExposure(
    HEALTH, MONITORS, AREAS, **LATENT, covariance=KERNEL, autocorrelation=False
)
COVARIANCE = ["surface_variance", "surface_range", "level_variance", "level_persistence"]


@pytest.fixture(scope="module")
def fit():
    return MODEL.fit(**SHORT_FIT_OPTIONS | {"draws": 2000})


@pytest.mark.study
@pytest.mark.slow
@pytest.mark.parametrize("sampled", [False, True], ids=["held", "sampled"])
def test_posterior_matches_direct_pymc_model(sampled):
    """The priors keep the variances away from zero, where the direct model has funnels."""
    true_values = dict(zip([*COVARIANCE, "monitor_variance"], [20, 80, 16, 0.6, 2], strict=True))
    priors = {
        name: zoo.Prior("LogNormal", mu=np.log(x), sigma=0.3) for name, x in true_values.items()
    }
    priors["level_persistence"] = zoo.Prior("Beta", alpha=6, beta=4)
    model = MODEL.with_priors(
        **priors | {name: true_values[name] for name in COVARIANCE if not sampled}
    )
    model = model.replace(site_effects=False)
    actual = model.fit(**SHORT_FIT_OPTIONS | {"draws": 2000}).posterior
    direct = pm.sample(
        2000,
        chains=2,
        cores=1,
        model=build_direct_model(model, centred=False),
        nuts_sampler="pymc",
        target_accept=0.9,
        init="adapt_diag",
        random_seed=1,
        progressbar=False,
        compute_convergence_checks=False,
    ).posterior
    for name in ("lag_effect", "intercept", "surface_mean", "simulator_variance", "date_sd"):
        assert_same_posterior(actual[name], direct[name])
    for name in ("monitor_variance", "dispersion", *COVARIANCE * sampled):
        assert_same_posterior(np.sqrt(actual[name]), np.sqrt(direct[name]))
    assert_same_posterior(actual.personal_exposure[:, :, :5], direct.personal_exposure[:, :, :5])


def test_covariance_is_fixed_only_if_precisely_estimated():
    sparse = zoo.LatentExposure(*simulate_small_region(days=365, sites=4, reporting=0.25), **LATENT)
    dense = zoo.LatentExposure(*simulate_small_region(days=700, sites=15, reporting=1), **LATENT)
    assert not sparse.priors.get_fixed_values()
    assert not dense.replace(sample_covariance=True).priors.get_fixed_values()
    for model in (dense, sparse.replace(sample_covariance=False)):
        assert list(model.priors.get_fixed_values()) == COVARIANCE
    assert list(sparse.replace(preset="paper").priors.get_fixed_values()) == COVARIANCE[:2]
    assert sparse.replace(covariance={"range_km": 80}).priors.get_fixed_values() == {
        "surface_range": 80
    }


@pytest.mark.parametrize("name", ["surface_variance", "monitor_variance", "level_variance"])
def test_covariance_estimate_follows_tight_prior_and_ignores_vague_prior(name):
    model = MODEL.replace(covariance=None)

    def estimate_with_prior(*distribution, **parameters):
        changed = model.with_priors(**{name: zoo.Prior(*distribution, **parameters)})
        return getattr(inside.feature(changed, Surface).reference, name)

    default_estimate = pytest.approx(
        getattr(inside.feature(model, Surface).reference, name), rel=0.05
    )
    for tiny in (0.01, 0.001):
        assert estimate_with_prior("InverseGamma", alpha=tiny, beta=tiny) == default_estimate
    assert estimate_with_prior("Gamma", alpha=0.01, beta=0.01) == default_estimate
    assert estimate_with_prior("Uniform", lower=0, upper=1e6) == default_estimate
    assert estimate_with_prior("LogNormal", mu=np.log(50), sigma=0.01) == pytest.approx(
        50, rel=0.02
    )


def test_the_kriging_sensitivity_is_the_error_that_estimating_the_covariance_causes():
    truth = Covariance("exponential", 20.0, 80.0, 2.0, 16.0, 0.6)
    model = zoo.LatentExposure(
        *simulate_small_region(days=365, sites=8), **LATENT, site_effects=False
    )
    draw = {name: np.array([getattr(truth, name)]) for name in truth.hyperparameter_names}
    draw["surface_mean"] = np.array([15.0])
    rng, sensitivities, errors = np.random.default_rng(0), [], []
    for _ in range(25):
        network = replace(
            model.design.network,
            value=inside.feature(model, Surface).simulate(draw, rng)["readings"][0],
        )
        reml = RemlFit(network, truth, truth.hyperparameter_names)
        exact, estimated = (Readings(network, one).anomalies for one in (truth, reml.best))
        sensitivities.append(reml.kriging_sensitivity**2)
        errors.append(np.var(estimated - exact) / exact.var())
    assert np.mean(sensitivities) == pytest.approx(np.mean(errors), abs=3.5 * stats.sem(errors))


@pytest.mark.slow
def test_map_matches_dense_kriging_with_uninformative_counts():
    fixed_values = {"monitor_variance": 2, "level_variance": 9, "level_persistence": 0.7}
    tight = {
        "surface_mean": zoo.Prior("Normal", mu=15, sigma=1e-6),
        "lag_effect": zoo.Prior("Normal", sigma=1e-8),
    }
    model = MODEL.replace(site_effects=False).with_priors(**fixed_values, **tight)
    point = np.array([[-79.5, 36.4]])
    estimated = zoo.surface(
        model.fit(**SHORT_FIT_OPTIONS | {"draws": 2000}),
        "2001-01-10",
        pd.DataFrame(point, columns=["lon", "lat"]),
    )
    coordinates = np.vstack([MONITORS[["lon", "lat"]], point])
    day = np.r_[MONITORS.date.dt.day_of_year, 10]
    lags = np.abs(day[:, None] - day)
    covariance = 9 * 0.7**lags + (lags == 0) * 20 * np.exp(-kilometres(coordinates) / 80)
    gain = np.linalg.solve(covariance[:-1, :-1] + 2 * np.eye(len(MONITORS)), covariance[:-1, -1])
    sd = np.sqrt(29 - gain @ covariance[:-1, -1])
    assert estimated["mean"].item() == pytest.approx(
        15 + gain @ (MONITORS.value - 15), abs=0.2 * sd
    )
    assert estimated.sd.item() == pytest.approx(sd, rel=0.07)


def test_the_covariance_estimate_recovers_the_truth():
    health, monitors, areas = simulate_small_region(days=1500, sites=10)
    estimated = inside.feature(
        zoo.LatentExposure(health, monitors, areas, **LATENT), Surface
    ).reference
    truth = {
        "surface_variance": 20,
        "surface_range": 80,
        "monitor_variance": 2,
        "level_variance": 16,
        "level_persistence": 0.6,
    }
    assert {name: getattr(estimated, name) for name in truth} == pytest.approx(truth, rel=0.25)


@pytest.mark.slow
def test_other_units_give_the_same_relative_risks(fit):
    other = MODEL.replace(
        monitors=MONITORS.assign(value=MONITORS.value / 1000 + 5)[::-1],
        health=HEALTH[::-1],
        covariance={"variance": 20e-6, "range_km": 80},
    )
    assert inside.feature(other, Surface).reference.level_variance == pytest.approx(
        inside.feature(MODEL, Surface).reference.level_variance / 1e6, rel=1e-3
    )
    assert_same_posterior(
        *(
            zoo.relative_risk(f).draws
            for f in (fit, other.fit(**SHORT_FIT_OPTIONS | {"draws": 2000}))
        )
    )


@pytest.mark.slow
def test_the_ambient_scale_passes_through_the_exposure_model():
    table = pd.DataFrame({"area": ["area 1", "area 0"], "intercept": [1, 2], "slope": [0.25, 0.5]})
    fit = (
        MODEL.replace(exposure_model=table)
        .with_priors(simulator_variance=zoo.Prior("Uniform", lower=0, upper=1e-8))
        .fit(**SHORT_FIT_OPTIONS)
    )
    ambient, exposure = fit.posterior.ambient, fit.posterior.personal_exposure
    np.testing.assert_allclose(exposure, [2, 1] + ambient.values * [0.5, 0.25], atol=1e-3)
    mean_slope = np.average([0.5, 0.25], weights=HEALTH.groupby("area").deaths.sum())
    personal, outdoors = (
        zoo.relative_risk(fit, 2, scale).draws for scale in ("exposure", "ambient")
    )
    np.testing.assert_allclose(outdoors, personal**mean_slope)
    np.testing.assert_allclose(
        zoo.area_exposures(fit).ambient, ambient.mean(["chain", "draw", "date"]), rtol=1e-4
    )


@pytest.mark.slow
def test_ambient_slope_matches_least_squares_and_is_labelled_noncausal(fit):
    slope = zoo.relative_risk(fit, per=1, scale="ambient_slope")
    draw = fit.posterior.isel(chain=1, draw=777)
    z, ambient = draw.personal_exposure.values, draw.ambient.values
    risk = (
        draw.intercept.values
        + draw.lag_effect.values[0] * z[1:]
        + draw.lag_effect.values[1] * z[:-1]
        + draw.date_effect.values[:, None]
    )
    risk -= np.log(HEALTH.groupby("area").deaths.mean().values)
    expected = np.polyfit(ambient[:-1].ravel(), risk.ravel(), 1)[0]
    assert np.log(slope.draws[1, 777].sel(lag="1")) == pytest.approx(expected, rel=1e-4)
    assert list(slope.table.lag) == ["0", "1"]
    assert "not an effect" in repr(slope)


def test_monitor_covariates_default_to_nearest_area():
    health = HEALTH.assign(wind=np.arange(len(HEALTH)))
    monitors = MONITORS.assign(wind=np.where(MONITORS.site == 2, -7.0, np.nan))
    network = MODEL.replace(health=health, monitors=monitors, surface="wind", lags=0).design.network
    nearest = (
        kilometres(np.vstack([network.site_coordinates, network.points]))[:5, 5:].argmin(axis=1)
        // 2
    )
    expected = np.where(network.site == 2, -7, 2 * network.day + nearest[network.site])
    np.testing.assert_array_equal(network.covariates.values[:, 1], expected)


@pytest.mark.slow
def test_paper_preset_applies_settings_and_warns_of_missing_days():
    paper = MODEL.replace(preset="paper", monitors=MONITORS[MONITORS.date != "2001-01-05"])
    assert paper.setting("family") == "poisson"
    assert set(paper.priors) == {
        "intercept",
        "lag_effect",
        "surface_mean",
        "monitor_variance",
        "surface_variance",
        "surface_range",
        "simulator_variance",
    }
    assert paper.priors["monitor_variance"] == zoo.Prior("InverseGamma", alpha=649, beta=1433.405)
    np.testing.assert_allclose(
        np.unique(np.exp(paper.declaration.responses["outcome"].offset)),
        np.sort(HEALTH.groupby("area").deaths.mean()),
    )
    assert paper.replace(family="negbinomial").setting("family") == "negbinomial"
    with pytest.warns(UserWarning, match="days have no reading"):
        paper.fit(**SHORT_FIT_OPTIONS | {"draws": 10, "tune": 20})


def test_two_sites_need_a_covariance_and_a_monitor_prior():
    two = MONITORS[MONITORS.site < 2]
    for covariance in (None, KERNEL):
        with pytest.raises(ValueError, match="At most 2 sites report together"):
            MODEL.replace(monitors=two, covariance=covariance)
    MODEL.replace(
        monitors=two, priors={"monitor_variance": zoo.Prior("InverseGamma", alpha=50, beta=100)}
    )


def test_later_prior_or_covariance_takes_precedence():
    model = MODEL.with_priors(surface_range=50)
    assert model.priors.get_fixed_value("surface_range") == 50
    assert model.replace(covariance=KERNEL).priors.get_fixed_value("surface_range") == 80


def test_user_parameters_may_take_the_names_of_omitted_terms():
    class ExtendedModel(zoo.LatentExposure):
        def log_mean(self, d, exposure):
            variance = zoo.terms.prior("level_variance", 1, "variance of the shift", lower=0)
            shift = pm.Normal("daily_level", sigma=variance**0.5)
            return super().log_mean(d, exposure) + shift

    skewed = MONITORS.assign(value=np.exp(MONITORS.value / 5))
    arguments = LATENT | {"daily_level": False, "autocorrelation": False}
    expected = zoo.LatentExposure(HEALTH, skewed, AREAS, **arguments).ambient_surface
    model = ExtendedModel(HEALTH, skewed, AREAS, **arguments, priors={"level_variance": 0.01})
    assert expected.network.transform.name != "identity"
    assert model.ambient_surface.network.transform == expected.network.transform
    assert "daily_level" not in model.declaration.collapsed | model.declaration.redrawn


def swap_coordinates(table):
    return table.rename(columns={"lon": "lat", "lat": "lon"})


def shift_to_europe(table):
    return table.assign(lon=table.lon + 90, lat=table.lat + 10)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"monitors": swap_coordinates(MONITORS)}, "lon and lat swapped in monitors"),
        ({"areas": swap_coordinates(AREAS)}, "lon and lat swapped in areas"),
        (
            {"monitors": swap_coordinates(MONITORS), "areas": swap_coordinates(AREAS)},
            "lon and lat swapped",
        ),
        (
            {
                "monitors": swap_coordinates(shift_to_europe(MONITORS)),
                "areas": shift_to_europe(AREAS),
            },
            "lon and lat swapped",
        ),
        ({"areas": AREAS[:2]}, "'area 1' is in health but not in areas"),
        ({"health": HEALTH[::2]}, "'area 1' is in areas but not in health"),
        (
            {"monitors": MONITORS.assign(date=MONITORS.date + pd.Timedelta(days=900))},
            "no dates in common",
        ),
        (
            {"monitors": MONITORS.assign(units=np.where(MONITORS.site > 1, "ppm", "ppb"))},
            "'units' of monitors must have one value",
        ),
        ({"monitors": pd.concat([MONITORS, MONITORS[:1]])}, "repeats a date within one site"),
        (
            {"monitors": MONITORS.assign(lon=MONITORS.lon + (MONITORS.index == 3))},
            "several coordinates",
        ),
        ({"monitors": MONITORS.assign(units="ppm"), "preset": "paper"}, "only for PM2.5"),
        ({"areas": AREAS.assign(weight=[1, 1, 0, 0])}, "sums to zero"),
        ({"covariance": {"sill": 3}}, "covariance must be a dictionary"),
        ({"covariance": {"variance": -3}}, "one number between 0"),
        ({"health": HEALTH.assign(deaths=HEALTH.deaths[::2])}, "'area 1' has no usable row"),
        ({"surface": "wind"}, "no column 'wind'"),
        ({"lags": [1, 1]}, "only once"),
        ({"lag_unit": "week"}, "requires lag_unit='day'.*got 'week'"),
    ],
)
def test_invalid_input_raises_at_declaration(change, message):
    with pytest.raises(ValueError, match=message):
        MODEL.replace(**change)
