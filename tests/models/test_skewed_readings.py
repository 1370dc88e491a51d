"""The transformed scale, site effects and site covariates, through the public API."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
import shapely

import zoo
from synthetic import KERNEL, LATENT, SHORT_FIT_OPTIONS, simulate_small_region
from zoo.checks.diagnostics.monitors import check_monitors
from zoo.fits import simulation
from zoo.spatial import scale

HEALTH, NORMAL, AREAS = simulate_small_region(days=200, sites=7)
OFFSETS = np.array([3, -4, 0, 1, -2, 2, 0])
# Subtract 3, so that some readings are negative.
SKEWED = NORMAL.assign(value=10 * np.exp((NORMAL.value + OFFSETS[NORMAL.site] - 15) / 11) - 3)
MODEL = zoo.LatentExposure(HEALTH, SKEWED, AREAS, **LATENT, autocorrelation=False)


def get_transform(model):
    return model.ambient_surface.network.transform


def build_point_estimate_draw(model):
    """Return the point estimates from the monitors as one draw of a fit."""
    surface = model.ambient_surface
    readings, draw = surface.readings, model.prior_predictive(1, 0).prior.to_dataset()
    values = {name: getattr(surface.reference, name) for name in surface.sampled}
    values |= {"surface_mean": readings.estimate_coefficients()[0], "lag_effect": 0, "intercept": 3}
    if surface.has_site_effects:
        values["site_effect"] = -readings.contrast[readings.site_columns]
    for name, value in values.items():
        draw[name].values[:] = value
    return draw.assign(model.priors.get_fixed_values())


@pytest.fixture(scope="module")
def fit():
    return MODEL.replace(surface="lon + lat").fit(**SHORT_FIT_OPTIONS)


def test_maximum_likelihood_selects_generating_transform():
    assert SKEWED.value.min() < 0
    assert get_transform(MODEL).name == "log"
    assert get_transform(MODEL).origin == pytest.approx(-3, abs=0.5)
    assert get_transform(MODEL.replace(monitors=NORMAL)).name == "identity"
    squared = NORMAL.assign(value=(NORMAL.value + 8) ** 2)
    assert get_transform(MODEL.replace(monitors=squared)).name != "identity"
    assert get_transform(MODEL.replace(transform="sqrt")).name == "sqrt"


def test_other_units_give_the_same_surface():
    other = MODEL.replace(monitors=SKEWED.assign(value=SKEWED.value / 1000 + 5))
    expected, actual = (
        model.ambient_surface.readings.estimated_ambient for model in (MODEL, other)
    )
    np.testing.assert_allclose((actual - 5) * 1000, expected, atol=0.01)


@pytest.mark.parametrize(
    "change",
    [
        {"covariance": KERNEL},
        {"priors": {"monitor_variance": zoo.Prior("InverseGamma", alpha=50, beta=100)}},
        {"priors": {"level_variance": 16}},
        {"priors": {"surface_mean": zoo.Prior("Normal", sigma=20)}},
    ],
)
def test_values_in_reading_units_select_identity_transform_or_warn(change):
    plain = MODEL.replace(**change)
    assert get_transform(plain).name == "identity"
    # The warning is issued first, and draws=0 then raises before any sampling.
    for model, message in (
        (plain, "transform defaults to 'identity'"),
        (plain.replace(transform="log"), "apply on the transformed scale"),
    ):
        with pytest.warns(UserWarning, match=message), pytest.raises(ValueError, match="draws"):
            model.fit(0)


def test_no_caution_if_transform_is_unambiguous():
    for model in (
        MODEL.replace(covariance=KERNEL, monitors=NORMAL),
        MODEL.replace(covariance=KERNEL, transform="identity"),
        MODEL.replace(preset="paper"),
    ):
        assert get_transform(model).name == "identity"
        assert (
            scale.format_prior_warning(
                model.ambient_surface.network, model._build_surface_settings()
            )
            is None
        )
    assert get_transform(MODEL.replace(covariance={"range_km": 80})).name == "log"


def test_simulated_readings_are_as_skewed_as_the_real_ones_and_match_their_ambient_level():
    rng, draw = np.random.default_rng(0), build_point_estimate_draw(MODEL)
    # Each study has its own site effects, so the two means differ by 14% in any one of them.
    simulations = [simulation.simulate_forward(MODEL.declaration, draw, rng) for _ in range(400)]
    readings, ambient = (
        np.array([result[name] for result in simulations]) for name in ("readings", "ambient")
    )
    probabilities = [0.05, 0.5, 0.95]
    spread = np.quantile(readings, probabilities, axis=1)
    assert (np.abs(spread.mean(1) - SKEWED.value.quantile(probabilities)) < 3 * spread.std(1)).all()
    assert ambient.mean() == pytest.approx(readings.mean(), rel=0.04)


@pytest.mark.parametrize("surface", ["lon + lat", "pressure"])
def test_data_can_be_drawn_from_the_priors_of_a_logarithmic_surface(surface):
    health = HEALTH.assign(pressure=np.random.default_rng(0).normal(1013, 3, len(HEALTH)))
    drawn = MODEL.replace(health=health, surface=surface).prior_predictive(50, 1)
    assert np.isfinite(drawn.prior_predictive.readings).all()
    np.testing.assert_allclose(drawn.prior.site_effect.sum("site"), 0, atol=1e-9)


def get_findings(model):
    return {
        x[0]: x[1:] for x in check_monitors(model.declaration, build_point_estimate_draw(model))
    }


def test_check_monitors_passes_correct_model_and_reports_misspecification():
    assert [ok for ok, *_ in get_findings(MODEL).values()] == [True, True]
    ok, _, advice = get_findings(MODEL.replace(transform="identity"))["monitors by level"]
    assert not ok
    assert "transform='log'" in advice
    ok, finding, advice = get_findings(MODEL.replace(site_effects=False))["monitors by site"]
    assert not ok
    assert "Site '1' reads" in finding
    assert "site_effects=True" in advice
    other_units = SKEWED.assign(value=(SKEWED.value + 3) * np.where(SKEWED.site == 4, 30, 1))
    ok, finding, _ = get_findings(MODEL.replace(monitors=other_units))["monitors by site"]
    assert not ok
    assert "Site '4' lies lastingly far above" in finding


def add_height(table):
    return table.assign(height=100 * (table.lat - 36) ** 2)


def test_an_area_takes_the_weighted_mean_of_a_site_covariate():
    areas = add_height(AREAS).assign(weight=[1, 3, 2, 1])
    model = MODEL.replace(monitors=add_height(SKEWED), areas=areas, surface="lon + height")
    network = model.design.network
    sites = add_height(SKEWED).groupby("site")[["lon", "height"]].first().to_numpy()
    centre = sites.mean(axis=0)
    for index, (_, area_points) in enumerate(areas.groupby("area")):
        expected = np.average(area_points[["lon", "height"]], 0, area_points.weight)
        np.testing.assert_allclose(network.area_covariates[7, index, 1:], expected - centre)
    np.testing.assert_allclose(network.covariates.values[:, 1:], sites[network.site] - centre)
    assert "height" in model.declared_tables()["areas"]


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"transform": "Log"}, "transform must be"),
        ({"site_effects": "yes"}, "site_effects must be"),
        ({"surface": "lon * lat"}, "'lon' must be a linear main effect"),
        ({"surface": "ns(lon, df=2)"}, "'lon' must be a linear main effect"),
        ({"surface": "height", "monitors": add_height(SKEWED)}, "both monitors and areas"),
        (
            {"surface": "x", "monitors": SKEWED.assign(x=SKEWED.value), "areas": AREAS.assign(x=1)},
            "missing or changes at",
        ),
    ],
)
def test_invalid_input_raises_at_declaration(change, message):
    with pytest.raises(ValueError, match=message):
        MODEL.replace(**change)


@pytest.mark.slow
def test_a_saved_fit_keeps_its_scale_and_its_map(fit, tmp_path, monkeypatch):
    points = pd.DataFrame({"lon": [-79.5, -79.1], "lat": [36.4, 36.9]})
    before = zoo.surface(fit, "2001-02-01", points)
    zoo.save(fit, tmp_path / "fit.nc")
    monkeypatch.setattr(scale, "SHIFTS", (5.0,))
    monkeypatch.setattr("zoo.fits.record._recent", {})
    pd.testing.assert_frame_equal(
        zoo.surface(zoo.load(tmp_path / "fit.nc"), "2001-02-01", points), before
    )
    assert zoo.diagnose(fit).table.ok[["monitors by level", "monitors by site"]].all()


@pytest.mark.slow
def test_map_has_outlines_and_no_overlapping_labels(fit):
    outlines = {"west": shapely.box(-80.2, 36, -79.5, 37), "east": shapely.box(-79.5, 36, -79, 37)}
    axes = zoo.plot_surface(fit, "2001-02-01", outlines=outlines)
    figure = axes[0].figure
    figure.canvas.draw()
    for axis in axes:
        assert len(axis.lines) == 2
        assert axis.get_xlim()[0] < -80.2
        assert not figure.legends[0].get_window_extent().overlaps(axis.get_tightbbox())
        labels = [label.get_window_extent() for label in axis.get_xticklabels()]
        assert all(label.count_overlaps(labels) == 1 for label in labels)
    plt.close(figure)
    with pytest.raises(ValueError, match="contain none of the areas"):
        zoo.plot_surface(fit, "2001-02-01", outlines={"far": shapely.box(0, 0, 1e5, 1e5)})
