"""Plain ``pm.sample()`` on ``build()``, and its draws back through ``attach``."""

from functools import partial

import numpy as np
import pymc as pm
import pytensor
import pytest

import data_loaders
import examples
import zoo
from comparing import assert_same_posterior
from synthetic import SHORT_FIT_OPTIONS
from zoo.fits.draws import get_draws
from zoo.graph.draws import Draws
from zoo.graph.term import Trees

# Real summers, with temperature in kelvins and ozone in ppb.
CHICAGO = (
    data_loaders.chicago()
    .query("'1996-05-25' <= date <= '1996-09-30'")
    .eval("temp = temp + 273.15")
)
LAGS = {"outcome": "death", "exposure": "temp", "confounders": "o3", "lags": 1}
MEDIATION = {"outcome": "death", "exposure": "temp", "mediator": "o3", "confounders": "dptp"}
SHORT_RUN = {"tune": 50, "chains": 1, "cores": 1, "random_seed": 1, "progressbar": False}
MODELS = {
    "lags": lambda: zoo.DistributedLag(CHICAGO, **LAGS),
    "crossover": lambda: zoo.CaseCrossover(CHICAGO, **LAGS),
    "linear": lambda: zoo.Mediation(CHICAGO, **MEDIATION, exposure_df=2, mediator_model="linear"),
    "bart": lambda: zoo.Mediation(CHICAGO, **MEDIATION, exposure_df=2, trees=30),
    "latent": lambda: examples.model("latent"),
}


def sample_with_pymc(model, draws=1000, **options):
    return pm.sample(
        draws, chains=2, model=model.build(), random_seed=1, progressbar=False, **options
    )


def sample_in_python_mode(draws, **options):
    """A few draws take less time to evaluate in Python than their graph takes to compile."""
    with pytensor.config.change_flags(mode="FAST_COMPILE"):
        return pm.sample(draws, nuts_sampler="pymc", **SHORT_RUN | options)


@pytest.mark.slow
@pytest.mark.parametrize(
    "kind",
    [
        pytest.param(x, marks=() if x in ("lags", "crossover") else pytest.mark.study)
        for x in MODELS
    ],
)
def test_plain_pymc_converges_and_gives_the_effects_of_fit(kind):
    model = MODELS[kind]()
    plain_draws, options = 1000, {"draws": 2000}
    if kind == "bart":
        # The smallest indirect effect has a kurtosis near 35. Its sd needs this many draws for
        # the bound of 15% to be three Monte Carlo errors.
        plain_draws, options = 8000, {"draws": 20_000, "thin": 4}
    attached = model.attach(sample_with_pymc(model, plain_draws))
    pymc_effects, fit_effects = (
        model.effects(attached),
        model.effects(model.fit(**SHORT_FIT_OPTIONS | options)),
    )
    assert pymc_effects.table.r_hat.max() < 1.05
    assert_same_posterior(pymc_effects.draws, fit_effects.draws)
    assert np.isfinite(zoo.loo(attached).elpd)
    if isinstance(model, zoo.Mediation):
        # A mediator's error sd and its autoregression make a mild funnel, as the manual says.
        attached = model.attach(sample_with_pymc(model, target_accept=0.95))
    assert attached.sample_stats.diverging.mean() < 0.01


@pytest.mark.slow
def test_attach_assigns_forests_to_each_mediator():
    data = CHICAGO.dropna(subset="pm10")
    arguments = MEDIATION | {"mediator": ["o3", "pm10"], "exposure_df": 1, "interaction": None}
    model = zoo.Mediation(data, **arguments, trees=5, autocorrelation=False)
    drawn = sample_with_pymc(model, 5, tune=5, compute_convergence_checks=False)
    fit = model.attach(drawn)
    for response in ("mediator", "mediator2"):
        declared, name = model.declaration.responses[response], f"{response}_mean"
        (term,) = declared.get_terms(Trees)
        draws = Draws(get_draws(fit).drop_vars(name, errors="ignore"))
        predicted = declared.evaluate_term(term, draws, declared.training_rows)
        np.testing.assert_allclose(predicted, drawn.posterior[name].values.reshape(10, -1), 1e-4)


@pytest.fixture(scope="module")
def sampled():
    model = examples.model("lags").replace(autocorrelation=False)
    return model, sample_in_python_mode(20, model=model.build(), chains=2)


def test_attached_draws_are_a_fit_that_can_be_saved(sampled, tmp_path):
    model, idata = sampled
    zoo.save(model.attach(idata), tmp_path / "fit.nc")
    risk = zoo.relative_risk(zoo.load(tmp_path / "fit.nc"), per=1)
    np.testing.assert_allclose(np.log(risk.draws[..., :2]), idata.posterior.lag_effect)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"autocorrelation": True}, "they lack"),
        ({"confounders": "1"}, "this one has no"),
        ({"lags": [0, 2]}, "other labels"),
        ({"exposure": "heat"}, "arguments, priors or data differ"),
        ({"priors": {"lag_effect": zoo.Prior("Normal", sigma=0.01)}}, "priors or data differ"),
    ],
)
def test_attach_raises_for_draws_of_another_model(sampled, change, message):
    model, idata = sampled
    with pytest.raises(ValueError, match=f"another model.*{message}"):
        model.replace(**change).attach(idata)


def test_attach_raises_for_modified_graph(sampled):
    model, idata = sampled
    for group, name, message in (
        ("constant_data", "exposure", "changed"),
        ("posterior", "log_mean", "function"),
    ):
        changed = idata.copy()
        changed[group][name] = changed[group][name] + 1
        with pytest.raises(ValueError, match=message):
            model.attach(changed)


@pytest.mark.parametrize(
    "extend",
    [
        lambda slopes: pm.Potential("penalty", -1e7 * (slopes**2).sum()),
        lambda slopes: pm.Normal("earlier_study", slopes[0], 1e-3, observed=0.0),
    ],
    ids=["potential", "observation"],
)
def test_attach_raises_if_the_built_model_was_extended(sampled, extend):
    model, _ = sampled
    with model.build() as built:
        extend(built["lag_effect"])
        idata = sample_in_python_mode(20, step=pm.Metropolis(mode="FAST_COMPILE"))
    with pytest.raises(ValueError, match=r"another model.*was added"):
        model.attach(idata)


@pytest.mark.parametrize("sampler", [pytest.param("nutpie", marks=pytest.mark.slow), "pymc"])
def test_attach_raises_if_a_copy_of_the_built_model_has_another_density(sampled, sampler):
    model, _ = sampled
    sample_with_nutpie = partial(pm.sample, nuts_sampler="nutpie", **SHORT_RUN)
    sample_draws = sample_with_nutpie if sampler == "nutpie" else sample_in_python_mode
    unchanged = sample_draws(20, model=model.build().copy())
    assert "lag_effect" in model.attach(unchanged).posterior
    with model.build().copy() as copy:
        pm.Potential("penalty", -1e3 * (copy["lag_effect"] ** 2).sum())
        idata = sample_draws(20)
    with pytest.raises(ValueError, match=r"another model.*log density"):
        model.attach(idata)
