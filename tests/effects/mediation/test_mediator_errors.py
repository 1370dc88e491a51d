"""The g-formula with the mediators' empirical residuals, against known truths and brute force."""

from pathlib import Path

import numpy as np
import pytest
import statsmodels.api as sm
import xarray as xr

import inside
import mediator_studies as studies
import zoo
from comparing import assert_recovers
from synthetic import NORMAL_DRAWS
from zoo.design.splines import Basis
from zoo.effects.mediation.gformula import Counterfactuals
from zoo.effects.mediation.mediator_residuals import ExposureSmoother, compute_residuals
from zoo.fits.draws import get_draws, reduce_to_posterior_mean
from zoo.terms.mediator import Exposure

DATA = studies.simulate_study(studies.compute_smoke, seed=0, day_count=400)
DATA["dust"] = 0.3 * DATA.m + np.random.default_rng(0).gamma(2, np.exp(0.1 * (DATA.x - 10)))
DATA["shifted"] = DATA.m + np.random.default_rng(1).normal(10, 3, len(DATA))
LINEAR = zoo.Mediation(DATA, **studies.ROLES, mediator_model="linear", exposure_df=3, trees=20)
INDEPENDENT = LINEAR.replace(autocorrelation=False, mediator_errors="empirical")
FEW_DRAWS = NORMAL_DRAWS | {"draws": 30, "chains": 1}
CONTRAST = {"values": 31, "reference_value": 25}
SAVED = sorted((Path(__file__).parents[2] / "saved").glob("format-[12]-mediation*.nc"))


def build_counterfactuals(fit):
    """Use empirical errors, and equal weights in the average over days."""
    counterfactuals = Counterfactuals(zoo.model_from(fit).declaration, get_draws(fit), True)
    errors = counterfactuals.errors
    counterfactuals.draws.attrs["seed"] = None
    return counterfactuals, errors


def compute_fit_residuals(counterfactuals):
    no_contrasts = np.empty((len(counterfactuals.mediators[0].training_values), 0))
    draw_count = counterfactuals.draws.sizes["chain"] * counterfactuals.draws.sizes["draw"]
    return compute_residuals(counterfactuals.mediators, no_contrasts, draw_count).values


def compute_brute_force_mean(counterfactuals, draw, x, level, slope_bias=0.0):
    """Sum the risk over every pair of a day and a residual."""
    chunk = slice(draw, draw + 1)
    errors, single_draw = counterfactuals.errors, counterfactuals.draws.isel(draw=[draw])
    offsets = errors.compute_offsets(np.array([level]))[draw]
    residuals = compute_fit_residuals(counterfactuals) + offsets
    means = counterfactuals.create_joint_mean_function(np.array([level]))(chunk)
    log_risks = counterfactuals._compute_log_baseline(chunk).T
    for index, term in enumerate(counterfactuals.terms):
        values = means[index][0].T + counterfactuals.mediators[index].centre + residuals[index]
        coefficients = term.compute_coefficients(single_draw, np.array([x]))[0, 0] - slope_bias
        log_risks = log_risks + (term.evaluate_basis(values.ravel()) @ coefficients).reshape(
            values.shape
        )
    direct = (single_draw.exposure_effect.values.ravel() @ term.exposure.spline([x]).T).item()
    if "band_effect" in single_draw:
        band = np.searchsorted(term.exposure.quartiles, x, side="right")
        direct += np.r_[0, single_draw.band_effect.values.ravel()][band]
    return direct + np.log(np.mean(np.exp(log_risks) @ errors.compute_weights(chunk, level)[0]))


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"mediator_model": "bart"},
        {"mediator": "shifted", "mediator_df": 3, "interaction": "linear"},
        {"mediator": ["m", "dust"]},
        {"interaction": "quartiles", "exposure": "lag_mean(x, 0, 1)", "holdout": DATA.date[::7]},
    ],
    ids=["linear", "bart", "spline", "two mediators", "lag, bands and holdout"],
)
def test_nested_means_match_brute_force_and_effects_multiply_to_the_total(arguments):
    fit = LINEAR.replace(**arguments).fit(**FEW_DRAWS)
    counterfactuals, _ = build_counterfactuals(fit)
    x, x_mediator = np.array([25.0, 30, 25, 30]), np.array([25.0, 25, 30, 30])
    actual = counterfactuals.compute_nested_log_means(x, x_mediator)
    for draw in (0, 27):
        expected = [
            compute_brute_force_mean(counterfactuals, draw, *pair)
            for pair in zip(x, x_mediator, strict=True)
        ]
        np.testing.assert_allclose(actual[draw], expected, atol=1e-4)
    pnde, tnde, pnie, tnie, te = zoo.mediation_effects(fit).draws.transpose("effect", ...).values
    np.testing.assert_allclose(pnde * tnie, te, rtol=1e-12)
    np.testing.assert_allclose(tnde * pnie, te, rtol=1e-12)


def test_sensitivity_applies_the_causal_slope_to_the_whole_distribution():
    fit = LINEAR.fit(**FEW_DRAWS)
    counterfactuals, _ = build_counterfactuals(fit)
    x, x_mediator = np.array([30.0, 30]), np.array([25.0, 30])
    unadjusted = counterfactuals.compute_nested_log_means(x, x_mediator)
    slopes = counterfactuals.terms[0].compute_coefficients(counterfactuals.draws, x)[..., 0]
    all_confounding = counterfactuals.compute_nested_log_means(x, x_mediator, bias=slopes)
    np.testing.assert_allclose(all_confounding, unadjusted[:, [1, 1]], atol=1e-5)

    adjusted = counterfactuals.compute_nested_log_means(
        x, x_mediator, bias=np.full_like(slopes, 0.004)
    )
    expected = [
        compute_brute_force_mean(counterfactuals, 0, 30.0, level, 0.004) for level in x_mediator
    ]
    np.testing.assert_allclose(np.diff(adjusted[0]), np.diff(expected), atol=1e-4)


def test_a_mediator_without_an_effect_has_no_interventional_effect():
    fit = LINEAR.replace(mediator=["m", "dust"]).fit(**FEW_DRAWS)
    fit.posterior.mediator2_effect[:] = 0
    draws = zoo.interventional_effects(fit, **CONTRAST).draws
    np.testing.assert_allclose(draws.sel(effect=["through dust", "remainder"]), 1, atol=1e-5)
    total_indirect = zoo.mediation_effects(fit, **CONTRAST).draws.sel(effect="TNIE")
    np.testing.assert_allclose(draws.sel(effect="through m"), total_indirect, rtol=1e-5)


def test_smoother_weights_match_least_squares_with_redundant_covariates():
    x, levels = DATA.x.to_numpy(), np.array([15.0, 25, 34])
    spline, covariates = (
        Basis(tuple(np.quantile(x, np.linspace(0, 1, 5)))),
        DATA[["season", "dust"]].to_numpy(),
    )
    redundant = np.c_[covariates, 1e6 * (1 - DATA.season), np.ones(len(x))]
    smoother = ExposureSmoother.fit(spline, x, redundant)
    design = np.c_[Basis(spline.knots, intercept=True)(x), covariates]
    targets = np.c_[
        Basis(spline.knots, intercept=True)(levels), np.tile(covariates.mean(axis=0), (3, 1))
    ]
    weights = smoother.compute_coordinates(levels) @ smoother.columns.T
    np.testing.assert_allclose(weights, targets @ np.linalg.pinv(design), atol=1e-10)


def test_residuals_and_the_sd_of_the_mean_match_hc2():
    fit = INDEPENDENT.fit(**NORMAL_DRAWS | {"draws": 4000, "chains": 1})
    counterfactuals, errors = build_counterfactuals(fit)
    spline, levels = inside.feature(INDEPENDENT, Exposure).spline, np.array([25.0, 31])
    design = np.c_[spline(DATA.x), DATA.season, np.ones(len(DATA))]
    ols = sm.OLS(DATA.m.to_numpy(), design).fit(cov_type="HC2")
    expected = ols.resid / np.sqrt(1 - ols.get_influence().hat_matrix_diag)
    actual = compute_fit_residuals(counterfactuals)[0]
    np.testing.assert_allclose(actual, expected, atol=0.02 * expected.std())

    # The derivative of the log MGF at zero is the mean of the error.
    error_means = errors.compute_log_mgf(np.full((4000, 2, 1), 1e-4), levels) / 1e-4
    means = counterfactuals.mediators[0].create_mean_function(levels)(slice(None)).mean(axis=2)
    contrast = np.r_[np.diff(spline(levels), axis=0)[0], 0, 0]
    expected_sd = np.sqrt(contrast @ ols.cov_params() @ contrast)
    assert np.diff(means + error_means).std() == pytest.approx(expected_sd, rel=0.05)
    assert np.diff(means).std() < 0.9 * expected_sd


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ({}, "empirical"),
        ({"preset": "paper"}, "normal"),
        ({"preset": "paper", "autocorrelation": True}, "normal"),
        ({"autocorrelation": False}, "normal"),
        ({"preset": "paper", "mediator_errors": "empirical"}, "empirical"),
    ],
)
def test_default_mediator_errors(arguments, expected):
    assert LINEAR.replace(**arguments).setting("mediator_errors") == expected


def test_unknown_mediator_errors_raise():
    with pytest.raises(ValueError, match="mediator_errors must be one of"):
        LINEAR.replace(mediator_errors="gamma")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"mediator_df": 2}, "mediator_df=2.*'m'"),
        ({"exposure": "m", "mediator": "x"}, "exposure_df=3.*'m'"),
    ],
)
def test_a_spline_of_tied_values_raises_and_names_the_argument(arguments, message):
    with pytest.raises(ValueError, match=message):
        LINEAR.replace(data=DATA.assign(m=DATA.m.mask(DATA.m < 40, 0)), **arguments)


@pytest.mark.parametrize("path", SAVED, ids=lambda path: path.stem)
def test_older_formats_keep_normal_errors(path):
    assert zoo.model_from(zoo.load(path)).setting("mediator_errors") == "normal"


def test_a_saved_fit_reproduces_its_effects(tmp_path):
    fit = LINEAR.replace(mediator_model="bart").fit(**FEW_DRAWS)
    zoo.save(fit, tmp_path / "fit.nc")
    loaded = zoo.load(tmp_path / "fit.nc")
    assert zoo.model_from(loaded).setting("mediator_errors") == "empirical"
    xr.testing.assert_equal(zoo.mediation_effects(loaded).draws, zoo.mediation_effects(fit).draws)


def test_prior_draws_and_simulation_truths_use_the_normal_errors_that_they_simulate():
    for idata in (
        LINEAR.prior_predictive(20, random_seed=1),
        reduce_to_posterior_mean(LINEAR.fit(**FEW_DRAWS)),
    ):
        normal = Counterfactuals(LINEAR.declaration, get_draws(idata), use_residuals=False)
        expected = np.diff(
            normal.compute_nested_log_means(np.array([31.0, 31]), np.array([25.0, 31]))
        ).ravel()
        actual = zoo.mediation_effects(idata, **CONTRAST).draws.sel(effect="TNIE").values.ravel()
        np.testing.assert_allclose(np.log(actual), expected, rtol=1e-5)


def test_diagnose_reports_unequal_spread_only_with_normal_errors():
    data = studies.simulate_study(studies.compute_smoke, seed=0)
    findings = {}
    for errors in ("empirical", "normal"):
        fit = INDEPENDENT.replace(data=data, mediator_errors=errors).fit(**NORMAL_DRAWS)
        findings[errors] = zoo.diagnose(fit).table.loc["spread of the mediator"]
    assert findings["empirical"].ok
    assert not findings["normal"].ok
    assert "mediator_errors='empirical'" in findings["normal"].advice


def test_a_confounder_of_the_variance_gives_no_indirect_effect():
    data = studies.simulate_study(studies.compute_seasonal_smoke, 0, 20_000, seasonality=6)
    fit = INDEPENDENT.replace(data=data).fit(**NORMAL_DRAWS)
    effects = zoo.mediation_effects(fit, values=30, reference_value=20)
    assert_recovers(effects.table.query("effect == 'TNIE'"), 1)
