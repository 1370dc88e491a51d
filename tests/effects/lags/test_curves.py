from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import data_loaders
import examples
import inside
import zoo
from comparing import assert_recovers, assert_same_posterior
from synthetic import (
    NORMAL_DRAWS,
    SHORT_FIT_OPTIONS,
    counts,
    simulate_heat_and_ozone,
    simulate_small_region,
)
from zoo.fits.draws import get_draws
from zoo.terms.lags import LagTerms

R_RESULTS = pd.read_csv(Path(__file__).parents[2] / "r/dlnm.csv", dtype={"label": str})
DECAY = 0.006 * np.exp(-np.arange(11) / 3)


def assert_matches(actual, expected):
    actual, expected = actual.reset_index(drop=True), expected.reset_index(drop=True)
    assert ((actual["mean"] - expected["mean"]).abs() <= 0.25 * expected.sd).all()
    np.testing.assert_allclose(
        actual.upper - actual.lower, expected.upper - expected.lower, rtol=0.1
    )


@pytest.mark.parametrize("method", ["laplace", pytest.param("nuts", marks=pytest.mark.slow)])
def test_dlnms_temperature_model_matches_crosspred_and_the_attributable_fraction(method):
    model = zoo.DistributedLag(
        data_loaders.chicago(),
        outcome="death",
        exposure="temp",
        confounders="lag_mean(pm10, 0, 1) + ns(time, df=98, knots='all') + C(weekday)",
        lags=30,
        lag_shape=zoo.Spline(df=5),
        exposure_shape=zoo.Spline(df=6, knots="even", degree=3),
        autocorrelation=False,
    )
    fit = model.fit(method=method, random_seed=1, progressbar=False)
    risks = R_RESULTS.query("kind == 'risk'")
    actual = zoo.exposure_response(
        fit, values=risks.exposure.unique(), reference_value=21, lags=risks.label.unique()
    )
    assert_matches(actual.table, risks)
    assert_matches(
        zoo.attributable(fit, 21).table.query("effect == 'fraction'"),
        R_RESULTS.query("kind == 'fraction'"),
    )


def compute_quadratic_log_risk(x):
    return 0.002 * (x - 26) ** 2


@pytest.fixture(scope="module")
def nonlinear_study():
    """Risk is least at 26, and falls by thirds over lags 0 to 2."""
    data = simulate_heat_and_ozone(days=3000)
    log_risk = sum(
        compute_quadratic_log_risk(data.heat.shift(lag).bfill()) * (3 - lag) / 6 for lag in range(3)
    )
    data["visits"] = counts(np.random.default_rng(1), 200 * np.exp(log_risk), 1.3)
    shape = zoo.Spline(df=3, degree=2)
    model = zoo.DistributedLag(
        data,
        outcome="visits",
        exposure="heat",
        confounders="1",
        lags=2,
        exposure_shape=shape,
        autocorrelation=False,
    )
    return model, model.fit(**NORMAL_DRAWS | {"draws": 1000}), log_risk[2:]


def test_a_known_surface_and_its_least_risk_and_burden_are_recovered(nonlinear_study):
    model, fit, log_risk = nonlinear_study
    overall = zoo.exposure_response(fit, reference_value=26).table
    assert_recovers(overall, np.exp(compute_quadratic_log_risk(overall.exposure)))
    slices = zoo.lag_response(fit, reference_value=26).table
    assert_recovers(
        slices,
        np.exp(compute_quadratic_log_risk(slices.exposure) * (3 - slices.lag.astype(int)) / 6),
    )
    assert_recovers(zoo.least_risk(fit).table, 26)
    fraction = np.average(1 - np.exp(-log_risk), weights=model.data.visits[2:])
    assert_recovers(
        zoo.attributable(fit, 26).table[:2], [fraction * model.data.visits.sum(), fraction]
    )
    assert zoo.plot_lag_surface(fit).get_ylabel() == "Lag (days)"
    plt.close("all")
    with pytest.raises(ValueError, match="exposure_response"):
        zoo.relative_risk(fit)


def test_the_burden_agrees_with_simulated_counterfactual_counts(nonlinear_study):
    """Counts are simulated at the observed heat, and with heat capped at the reference."""
    model, fit, _ = nonlinear_study
    draws, rng = get_draws(fit).isel(chain=[0], draw=[7]), np.random.default_rng(0)
    terms = inside.feature(model, LagTerms)
    cooler = terms.source._replace(values=np.minimum(terms.get_history(), 26))
    cooled = replace(terms, source=cooler).list_blocks()[0].matrix.values
    mean = np.exp(draws.intercept.item() + cooled @ draws.lag_surface.values.ravel())
    factual = inside.predictive(model, draws, "outcome").mean[0]
    averted = (
        1 - rng.poisson(mean, (300, len(mean))).sum() / rng.poisson(factual, (300, len(mean))).sum()
    )
    actual = zoo.attributable(fit, 26, {"hot": (26, None)}).draws.sel(
        range="hot", effect="fraction"
    )[0, 7]
    assert actual == pytest.approx(averted, abs=5e-4)


def test_linear_cross_basis_matches_the_unconstrained_lag_model():
    unconstrained, settings = examples.model("lags"), NORMAL_DRAWS | {"draws": 2000}
    smooth = unconstrained.replace(exposure_shape=zoo.Spline(df=1), lag_shape=zoo.Spline(df=2))
    for helper in (lambda fit: zoo.lag_response(fit), lambda fit: zoo.attributable(fit, 40)):
        assert_same_posterior(
            *(helper(model.fit(**settings)).draws for model in (unconstrained, smooth))
        )


@pytest.mark.parametrize("shape", ["spline", "random_walk"])
@pytest.mark.slow
def test_a_smooth_lag_curve_recovers_the_truth_better_than_free_lags(shape):
    data = simulate_small_region(days=700, areas=1, level=20, effect=DECAY)[0]
    free = zoo.DistributedLag(data, outcome="deaths", exposure="ambient", confounders="1", lags=10)
    fit = free.replace(lag_shape=shape).fit(**SHORT_FIT_OPTIONS | {"draws": 1000})
    smooth, truth = zoo.relative_risk(fit, per=1), np.exp([*DECAY, DECAY.sum()])
    assert not smooth.cautions
    assert_recovers(smooth.table, truth)
    # Smoothing moves risk between lags, and preserves their sum.
    errors = [
        np.sum((table["mean"] - truth)[:-1] ** 2)
        for table in (smooth.table, zoo.classical_risk(free, per=1).table)
    ]
    assert errors[0] < errors[1]


def test_random_walk_with_a_wide_step_prior_matches_the_unconstrained_lag_model():
    unconstrained, settings = (
        examples.model("lags").replace(lags=[0, 1, 4]),
        NORMAL_DRAWS | {"draws": 2000},
    )
    walk = unconstrained.replace(lag_shape="random_walk").with_priors(
        lag_step=zoo.Prior("Normal", sigma=1)
    )
    assert_same_posterior(
        *(zoo.relative_risk(model.fit(**settings)).draws for model in (unconstrained, walk))
    )


@pytest.mark.study
@pytest.mark.slow
@pytest.mark.parametrize("shape", ["spline", "random_walk"])
def test_the_latent_model_takes_smooth_lags_and_gives_a_burden(shape):
    health, monitors, areas = simulate_small_region(days=400, level=100, effect=DECAY)
    model = zoo.LatentExposure(
        health, monitors, areas, outcome="deaths", confounders="1", lags=10, lag_shape=shape
    )
    fit = model.fit(**SHORT_FIT_OPTIONS)
    assert_recovers(zoo.relative_risk(fit, per=1).table, np.exp([*DECAY, DECAY.sum()]))
    ambient = health.pivot(index="date", columns="area", values="ambient").values
    log_risk = sum(slope * (np.roll(ambient, lag, axis=0) - 10) for lag, slope in enumerate(DECAY))
    assert_recovers(
        zoo.attributable(fit, 10).table[1:2],
        np.average(1 - np.exp(-log_risk).ravel(), weights=health.deaths),
    )


@pytest.mark.study
@pytest.mark.slow
def test_personal_measurements_identify_the_exposure_models_error():
    health, monitors, areas = simulate_small_region(days=200, effect=[0])
    rng = np.random.default_rng(0)
    true_exposure = health.assign(value=health.ambient + rng.normal(0, 3, len(health)))
    personal = pd.concat([true_exposure] * 3).assign(
        value=lambda t: t.value + rng.normal(0, 2, len(t))
    )
    model = zoo.LatentExposure(
        health, monitors, areas, outcome="deaths", confounders="1", lags=0, personal=personal
    )
    fit = model.fit(**SHORT_FIT_OPTIONS | {"draws": 500})
    table = zoo.parameters(fit, ["simulator_variance", "personal_variance"])
    assert_recovers(table, [9, 4])
    assert table.sd.iloc[0] < model.priors.approximate_as_normal("simulator_variance")[1][0] / 3
    assert len(zoo.model_from(fit).personal) == 1200
