import dataclasses

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
import xarray as xr
from scipy import stats
from scipy.interpolate import CubicSpline

import inside
import zoo
from comparing import assert_same_posterior
from marks import mark_slow
from synthetic import (
    MCMC_OPTIONS,
    MEDIATION,
    NORMAL_DRAWS,
    SHORT_FIT_OPTIONS,
    simulate_heat_and_ozone,
)
from zoo.effects.mediation.gformula import compute_log_average_risk
from zoo.fits.draws import get_draws, get_stored_draws
from zoo.inference.bart import forests
from zoo.inference.latent_gaussian.approximation import Approximation
from zoo.terms.mediator import Exposure, MediatorTerm

DATA = simulate_heat_and_ozone()
BART = zoo.Mediation(DATA, **MEDIATION)
LINEAR = BART.replace(mediator_model="linear")
# Equation 2 as the paper has it, on independent days.
BANDS = LINEAR.replace(mediator_origin="median", autocorrelation=False)


def test_normal_draws_are_those_of_a_quasi_poisson_glm():
    fit = BANDS.fit(**NORMAL_DRAWS | {"draws": 20_000})
    band = np.digitize(DATA.heat, DATA.heat.quantile([0.25, 0.5, 0.75]))
    slopes = np.eye(4)[band] * (DATA.ozone - DATA.ozone.median()).values[:, None]
    spline = inside.columns(LINEAR)["exposure_effect"]
    x = np.c_[slopes, spline, DATA.damp, pd.get_dummies(DATA.date.dt.day_name())].astype(float)
    glm = sm.GLM(DATA.visits.values, x, sm.families.Poisson()).fit(scale="X2")
    assert fit.constant_data.dispersion.item() == pytest.approx(glm.scale)
    draws = fit.posterior.mediator_effect.values.reshape(-1, 4)
    np.testing.assert_allclose((draws.mean(0) - glm.params[:4]) / glm.bse[:4], 0, atol=0.03)
    np.testing.assert_allclose(draws.std(0), glm.bse[:4], rtol=0.02)


@pytest.mark.parametrize("family", ["quasipoisson", "poisson", "negbinomial"])
@pytest.mark.slow
def test_exact_and_normal_draws_agree(family):
    model = LINEAR.replace(family=family)
    nuts, normal = (model.fit(**base | {"draws": 1000}) for base in (MCMC_OPTIONS, NORMAL_DRAWS))
    for name in ("mediator_effect", "exposure_effect"):
        assert_same_posterior(nuts.posterior[name], normal.posterior[name])


@pytest.mark.parametrize(
    "settings",
    [pytest.param(MCMC_OPTIONS, marks=pytest.mark.slow), NORMAL_DRAWS],
    ids=["exact", "normal"],
)
def test_the_dispersion_is_recovered(settings):
    # A latent process that hardly persists would take a share of it.
    model = LINEAR.replace(family="negbinomial", autocorrelation=False)
    dispersion = model.fit(**settings | {"draws": 1000}).posterior.dispersion
    assert abs(dispersion.mean() - 1.5) < 3 * dispersion.std()


@pytest.mark.slow
def test_the_fast_paths_agree_with_pm_sample_on_the_built_model():
    tight_prior = zoo.Prior("Normal", mu=0, sigma=0.002)
    model = BANDS.with_priors(
        mediator_effect=tight_prior, mediator_exposure_effect=zoo.Prior("Normal", sigma=3)
    )
    reference = pm.sample(
        1000,
        chains=2,
        cores=1,
        model=model.build(),
        nuts_sampler="pymc",
        random_seed=1,
        progressbar=False,
        init="adapt_diag",
    )
    fast = model.fit(**NORMAL_DRAWS | {"draws": 4000})
    assert set(reference.posterior.data_vars) == {
        *fast.posterior.data_vars,
        "log_mean",
        "mediator_mu",
    }
    for name in fast.posterior.data_vars:
        assert_same_posterior(fast.posterior[name], reference.posterior[name])


@pytest.mark.slow
def test_the_step_method_on_the_built_model_agrees_with_the_fast_path():
    model = BART.replace(confounders="damp", interaction=None, exposure_df=1, autocorrelation=False)
    with model.build() as built:
        step = zoo.ConjugateBART([built["mediator_mean"]])
        reference = pm.sample(
            1500,
            tune=500,
            chains=8,
            cores=2,
            step=step,
            random_seed=1,
            progressbar=False,
            compute_convergence_checks=False,
        )
    fast = model.fit(
        1500, tune=500, chains=40, thin=1, method="laplace", random_seed=1, progressbar=False
    )
    assert_same_posterior(fast.posterior.mediator_sigma, reference.posterior.mediator_sigma)
    # Trees mix slowly, so the Monte Carlo error comes from many chains of the same length.
    actual = inside.predictive(model, get_draws(fast), "mediator", np.arange(5)).mean.reshape(
        40, 1500, 5
    )
    expected = reference.posterior.mediator_mean.values[..., :5]
    error = actual.mean(axis=1).std(axis=0, ddof=1) * np.sqrt(1 / 8 + 1 / 40)
    np.testing.assert_array_less(np.abs(actual.mean((0, 1)) - expected.mean((0, 1))) / error, 4.5)
    np.testing.assert_allclose(expected.std((0, 1)), actual.std((0, 1)), rtol=0.15)
    assert not np.array_equal(*expected[:2])


@pytest.mark.slow
def test_pgbart_gives_effects_near_those_of_the_conjugate_sampler():
    independent = BART.replace(autocorrelation=False)
    actual, expected = (
        zoo.mediation_effects(
            independent.fit(**NORMAL_DRAWS, bart_sampler=name), quantiles=0.9
        ).table
        for name in ("conjugate", "pgbart")
    )
    assert ((actual["mean"] - expected["mean"]).abs() < 1.5 * actual.sd).all()
    with pytest.raises(ValueError, match="with the default k"):
        BART.with_priors(mediator_mean=zoo.Prior("BART", k=3)).fit(
            **NORMAL_DRAWS, bart_sampler="pgbart"
        )


@pytest.mark.parametrize(
    "model",
    [
        BART,
        BANDS,
        LINEAR.replace(interaction="quartiles"),
        LINEAR.replace(interaction="linear"),
        LINEAR.replace(interaction=None),
    ],
    ids=[
        "bart",
        "the paper's bands",
        "bands with main effects",
        "linear interaction",
        "no interaction",
    ],
)
def test_equation_3_agrees_with_simulated_counterfactuals(model):
    """One draw with steep slopes, repeated: its noise term alone moves risks by up to 38%."""
    fit = model.replace(mediator_errors="normal").fit(**NORMAL_DRAWS | {"draws": 2000, "chains": 1})
    posterior, interaction = get_stored_draws(fit), model.setting("interaction")
    for name in posterior.data_vars:
        posterior[name][:] = posterior[name].values[:, :1]
    slopes = {"quartiles": [0.02, -0.03, 0.01, 0.08], "linear": [0.02, 0.008], None: 0.08}
    slopes["spline"] = [0.02, -0.03, 0.01, 0.08]
    posterior["mediator_effect"][:] = slopes[interaction]
    posterior["mediator_sigma"][:] = 10.0
    if "mediator_date_sd" in posterior:
        posterior["mediator_sigma"][:], posterior["mediator_date_sd"][:] = 6.0, 8.0
    knots = np.quantile(DATA.heat, np.linspace(0, 1, 4))
    draw = posterior.isel(chain=0, draw=0)
    if model is BART:
        for name in ("mediator_start", "mediator_end"):
            fit.forests[name][:] = fit.forests[name].values[0, 0]
    low, high = DATA.heat.quantile([0.5, 0.95])
    weekday = pd.get_dummies(DATA.date.dt.day_of_week).to_numpy(float)
    covariates = np.c_[DATA.damp, weekday[:, 1:]]
    noise = 10 * stats.norm.ppf(stats.qmc.Sobol(len(DATA), rng=0).random(4096))

    def simulate_mediator(x):
        if model is BART:
            inputs = np.c_[np.full(len(DATA), x), DATA.damp, weekday]
            return (
                forests.create_predictor(
                    forests.select_response(fit.forests.to_dataset(), "mediator"), inputs
                )(slice(1))[0, 0]
                + noise
            )
        curve = inside.feature(model, Exposure).spline(x) @ draw.mediator_exposure_effect.values
        return (
            draw.mediator_intercept.item()
            + curve
            + covariates @ draw.mediator_confounders.values
            + noise
        )

    def compute_mean_count(x, m):
        slope = {
            "quartiles": 0.08 if x == high else 0.01,
            "linear": 0.02 + 0.008 * (x - low),
            None: 0.08,
            "spline": CubicSpline(knots, slopes["spline"], bc_type="natural")(x),
        }
        curve = inside.feature(model, Exposure).spline(x) @ draw.exposure_effect.values
        if "band_effect" in draw:
            curve += draw.band_effect.sel(upper_band="Q4" if x == high else "Q3").item()
        mediator_term = slope[interaction] * (m - DATA.ozone.median())
        return np.exp(curve + mediator_term + covariates @ draw.confounders.values).mean()

    y00, y10, y01, y11 = (
        compute_mean_count(x, simulate_mediator(level))
        for level in (low, high)
        for x in (low, high)
    )
    table = zoo.mediation_effects(fit, quantiles=0.95).table
    np.testing.assert_allclose(
        table["mean"], [y10 / y00, y11 / y01, y01 / y00, y11 / y10, y11 / y00], rtol=3e-3
    )


def test_the_bootstrap_has_the_spread_of_dirichlet_weights():
    risk = np.random.default_rng(0).gamma(2, size=30)
    averages = np.exp(
        compute_log_average_risk(
            20_000, lambda _: np.zeros((25, 30)), lambda _: [np.log(risk)], seed=0
        )
    )
    assert averages.mean() == pytest.approx(risk.mean(), rel=0.005)
    assert averages.var() == pytest.approx(risk.var() / 31, rel=0.05)


@pytest.mark.parametrize("model", [BART, LINEAR], ids=["bart", "linear"])
@pytest.mark.slow
def test_effects_are_invariant_to_units_and_row_order(model):
    other = DATA.assign(
        heat=DATA.heat * 1.8 + 491.67, ozone=DATA.ozone / 1000, damp=9 * DATA.damp + 300
    )
    changed = model.replace(data=other.sample(frac=1, random_state=0))
    for name, unit in (("exposure_effect", 1), ("mediator_effect", 1000)):
        actual, expected = (inside.columns(m)[name] for m in (model, changed))
        np.testing.assert_allclose(actual, expected * unit, atol=1e-9)
    settings = NORMAL_DRAWS | {"draws": 2000, "chains": 4}
    assert_same_posterior(
        *(zoo.mediation_effects(m.fit(**settings)).draws for m in (model, changed))
    )


@pytest.mark.parametrize("method", mark_slow(["mcmc", "nuts", "laplace"], "mcmc", "nuts"))
def test_seeded_fit_is_invariant_to_cores_and_row_order(method):
    settings = SHORT_FIT_OPTIONS | {"draws": 50, "tune": 50, "chains": 3, "method": method}
    first = BART.fit(**settings, cores=1)
    xr.testing.assert_identical(first, BART.replace(data=DATA[::-1]).fit(**settings, cores=3))
    another = BART.fit(**settings | {"random_seed": 2})
    for name in first.posterior.data_vars:
        assert not np.array_equal(first.posterior[name], another.posterior[name])
        assert not np.array_equal(*first.posterior[name].values[:2])


def test_preset_sets_origin_and_argument_overrides_it():
    def find_mediator_term(**arguments):
        return inside.feature(BART.replace(**arguments), MediatorTerm)

    assert find_mediator_term().origin == DATA.ozone.median()
    assert find_mediator_term(preset="paper").origin == 0
    assert find_mediator_term(preset="paper", mediator_origin=35).origin == 35
    assert find_mediator_term().exposure.interaction == "spline"
    for paper in (BART.replace(preset="paper"), BART.replace(mediator_origin=35)):
        assert paper.priors.parameters["mediator_effect"].labels == ["Q1", "Q2", "Q3", "Q4"]
        assert "band_effect" not in paper.priors


@pytest.mark.parametrize("exposure_df", [1, 2, 4, 5, 6])
@pytest.mark.parametrize("interaction", ["default", "quartiles", "linear"])
def test_column_space_is_invariant_to_mediator_origin(exposure_df, interaction):
    """Measured from any other value, its columns change by a combination of the other columns."""
    model = LINEAR.replace(exposure_df=exposure_df, interaction=interaction)
    term, columns = inside.feature(model, MediatorTerm), inside.columns(model)
    change = dataclasses.replace(term, origin=0).build_design_matrix(
        {"heat": term.exposure.values, "ozone": term.values}
    ) - columns.pop("mediator_effect")
    others = np.column_stack([np.ones(len(change)), *columns.values()])
    np.testing.assert_allclose(others @ np.linalg.lstsq(others, change)[0], change, atol=1e-8)


def test_mediator_covariates_apply_only_to_mediator():
    model = LINEAR.replace(mediator_covariates="lag(ozone, 1)")
    posterior = model.fit(**NORMAL_DRAWS).posterior
    assert "lag(ozone, 1)" in posterior.covariate
    assert "lag(ozone, 1)" not in posterior.confounder
    assert "499 rows used, 1 lost (1 missing lag(ozone, 1))" in repr(model)


def test_expected_counts_are_an_offset():
    scaled = BANDS.replace(data=DATA.assign(people=1e6), expected="people")
    reference, offset = (
        Approximation.get_cached(m.declaration.responses["outcome"]) for m in (BANDS, scaled)
    )
    change = reference.mode - offset.mode
    change[reference.structure.positions["intercept"]] -= np.log(1e6)
    np.testing.assert_allclose(change, 0, atol=1e-4)


def test_model_is_immutable_and_copies_data():
    data = DATA.copy()
    model = zoo.Mediation(data, **MEDIATION)
    data["visits"] = 0
    np.testing.assert_array_equal(inside.observed(model.replace(trees=5))["outcome"], DATA.visits)
    with pytest.raises(dataclasses.FrozenInstanceError):
        model.trees = 5


def corrupt_cell(column, value, row=7):
    return {
        "data": DATA.assign(**{column: DATA[column].astype(object).mask(DATA.index == row, value)})
    }


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"confounders": "damp, C(weekday)"}, "would be ignored"),
        ({"mediator_covariates": "damp) + (doy"}, "would be ignored"),
        ({"mediator": "Ozone"}, "no column 'Ozone'. Did you mean 'ozone'"),
        (corrupt_cell("ozone", "<5"), "'ozone' has text.*row 7: '<5'"),
        (corrupt_cell("damp", "n/a"), "'damp' has text.*row 7: 'n/a'"),
        (corrupt_cell("heat", np.inf), "'heat' is infinite.*row 7"),
        (corrupt_cell("visits", -1), "'visits' has negative counts.*row 7"),
        (corrupt_cell("visits", 2.5), "'visits' has fractional counts.*row 7"),
        (corrupt_cell("date", DATA.date[6]), "repeats a date.*row 7: 2001-01-07"),
        (corrupt_cell("date", None), "'date' has missing values"),
        (corrupt_cell("date", "01/02/2001"), "not year-month-day"),
        ({"data": DATA.assign(damp=3)}, "'damp' is constant"),
        ({"data": DATA.assign(heat=3)}, "'heat' is constant"),
        ({"data": DATA.assign(ozone=3)}, "'ozone' is constant"),
        ({"data": DATA.assign(visits=0)}, "'visits' is constant"),
        ({"data": DATA[:300], "confounders": "C(year)"}, r"'C\(year\)' is constant"),
        ({"confounders": "damp + I(2 * damp + 1)"}, "collinear with 'damp'"),
        ({"data": DATA.assign(damp=DATA.heat + 273)}, "collinear"),
        ({"confounders": "heat:C(weekday)"}, "already the exposure"),
        ({"confounders": "lag_mean(ozone, 0, 2)"}, "already the mediator"),
        ({"data": DATA[:14]}, "Too few rows"),
        ({"data": DATA[:100], "months": [7]}, "Too few rows.*100 outside months"),
        ({"months": [0]}, "from 1 to 12"),
        ({"mediator": "heat"}, "three different columns"),
        ({"family": "gaussian"}, "family must be one of"),
        ({"mediator_model": "forest"}, "mediator_model must be one of"),
        ({"trees": 0}, "trees must be a whole number"),
        ({"data": "visits.csv"}, "read_daily"),
    ],
)
def test_invalid_input_raises_at_declaration(change, message):
    with pytest.raises(ValueError, match=message):
        BART.replace(**change)


def test_holding_out_a_factor_level_matches_dropping_it():
    model, late = LINEAR.replace(confounders="damp * C(year)"), DATA.date.dt.year == 2002
    dropped = model.replace(data=DATA[~late], confounders="damp")
    held = model.replace(holdout=DATA.date[late])
    fits = (m.fit(**NORMAL_DRAWS | {"draws": 1000}) for m in (dropped, held))
    one, other = (zoo.mediation_effects(fit, values=31, reference_value=25.5).table for fit in fits)
    np.testing.assert_allclose(one.sd, other.sd, rtol=0.15)
