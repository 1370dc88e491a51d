"""Invariants of every built-in or user-defined model: results agree with the PyMC graph."""

import pickle

import matplotlib.pyplot as plt
import numpy as np
import psutil
import pymc as pm
import pytest
import xarray as xr

import examples
import zoo
from marks import mark_slow
from zoo.checks.conformance.check_model import CHECKS
from zoo.families.predictive import Counts
from zoo.fits.draws import get_draws
from zoo.fits.simulation import simulate_forward
from zoo.graph.term import Linear
from zoo.terms.lags import LagTerms

every_model = pytest.mark.parametrize("kind", mark_slow(examples.ALL_MODEL_NAMES, "small areas"))
WITHOUT_COMPILING = {"mode": "FAST_COMPILE"}


def select_draws(kind, count):
    return examples.fit(kind).posterior.to_dataset().isel(chain=[1], draw=slice(count)).load()


@every_model
def test_each_free_variable_of_the_graph_is_in_the_posterior(kind):
    built, posterior = examples.model(kind).build(), select_draws(kind, 5)
    shapes = built.eval_rv_shapes() if kind == "small areas" else {}
    for variable in built.free_RVs:
        values = posterior[variable.name]
        assert (values.std("draw") > 0).any() or values.ndim == 2
        dims = built.named_vars_to_dims.get(variable.name, ())
        expected = shapes.get(variable.name, [len(built.coords[dim]) for dim in dims])
        assert values.shape[2:] == tuple(expected)
    assert "log_mean" in built.named_vars
    assert {"exposure", "personal_exposure"} & set(built.named_vars)


@every_model
def test_check_model_passes(kind):
    table = zoo.check_model(examples.fit(kind))
    assert table.index.unique("check").tolist() == list(CHECKS)


@pytest.mark.parametrize(
    "arguments",
    [
        {"exposure": ["lag_mean(ozone, 0, 1)", "heat"], "modifier": "damp", "confounders": "1"},
        {"exposure_shape": "spline", "family": "negbinomial2", "holdout": "2001-02-03"},
    ],
)
def test_check_model_fits_a_declared_model(arguments):
    table = zoo.check_model(examples.lagged(examples.DAILY[:100], **arguments))
    assert table.index.unique("check").tolist() == list(CHECKS)


def inflate(function):
    return lambda *arguments, **options: 1.05 * function(*arguments, **options)


@pytest.mark.parametrize(
    ("owner", "name", "check"),
    [
        (Linear, "get_coefficients", "log density"),
        (Counts, "log_likelihood", "pointwise likelihood"),
        (Counts, "draw", "simulation"),
        (LagTerms, "compute_log_ratios", "counterfactual effects"),
    ],
)
def test_check_model_detects_a_five_percent_error(owner, name, check, monkeypatch):
    fit = examples.fit("lags")
    monkeypatch.setattr(owner, name, inflate(getattr(owner, name)))
    with pytest.raises(AssertionError, match=check):
        zoo.check_model(fit)


def test_simulated_counts_follow_the_simulated_mediator():
    model, rng = examples.model("linear").replace(interaction=None), np.random.default_rng(0)
    draw = get_draws(model.prior_predictive(1, 0))
    parameter_values = {
        "intercept": 12,
        "mediator_effect": 0.01,
        "mediator_intercept": 40,
        "dispersion": 1,
    }
    draw = draw.map(lambda x: 0 * x + parameter_values.get(x.name, 1e-9)).assign(mediator_sigma=5.0)
    new = simulate_forward(model.declaration, draw, rng)
    assert np.polyfit(new["mediator"], np.log(new["outcome"]), 1)[0] == pytest.approx(
        0.01, abs=2e-4
    )


@every_model
def test_fit_stores_only_declared_columns_and_round_trips(kind, tmp_path):
    model, fit = examples.model(kind), examples.fit(kind)
    with pytest.raises(ValueError, match="does not declare the column 'private'"):
        model.design["private"]
    zoo.save(fit, tmp_path / "fit.nc")
    assert b"private" not in (tmp_path / "fit.nc").read_bytes()
    loaded = zoo.load(tmp_path / "fit.nc")
    assert repr(zoo.model_from(loaded).priors) == repr(model.priors)
    for other in (loaded, pickle.loads(pickle.dumps(fit))):
        subsets = (tree.isel(draw=slice(5, 50), missing_dims="ignore") for tree in (other, fit))
        xr.testing.assert_identical(*subsets)
    assert not zoo.diagnose(loaded).table.empty
    assert np.isfinite(zoo.loo(loaded).elpd)


@pytest.mark.parametrize("kind", [*examples.MODEL_NAMES, "added term"])
def test_effects_and_plots_take_prior_draws(kind):
    model = examples.model(kind)
    drawn = model.prior_predictive(40, random_seed=0)
    effects = model.effects(drawn)
    assert "Prior medians" in effects.caption
    assert (effects.table.upper > 1.5 * effects.table.lower).any()
    zoo.plot_predictive(drawn)
    plt.close("all")


def test_relative_risk_prior_has_requested_interval():
    model = examples.model("lags").with_priors(lag_effect=zoo.Prior.relative_risk(0.9, 1.2, per=10))
    table = zoo.relative_risk(model.prior_predictive(1000, 0), per=10).table
    np.testing.assert_allclose(table[["lower", "upper"]][:2], [[0.9, 1.2]] * 2, rtol=0.02)


@pytest.mark.parametrize("kind", ["bart", "linear", "lags", "crossover"])
def test_pymc_draws_the_prior_of_a_built_model_and_no_process_starts(kind):
    before = len(psutil.Process().children())
    built = examples.model(kind).replace(holdout="2001-02-03").build()
    drawn = pm.sample_prior_predictive(3, built, random_seed=0, compile_kwargs=WITHOUT_COMPILING)
    assert drawn.prior_predictive.outcome.shape == (1, 3, len(built.coords["row"]))
    assert drawn.prior.date_effect.std() > 0
    assert len(psutil.Process().children()) == before
