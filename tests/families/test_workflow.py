"""New and user-defined families in the whole workflow."""

import json
import pickle
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from scipy import stats
from scipy.special import expit

import zoo
from comparing import assert_same_posterior
from user_families import BetaBinomial, Gamma, StudentT
from zoo import terms
from zoo.inference.latent_gaussian.approximation import Approximation

SLOPE, ROW_COUNT = 0.03, 300
LAPLACE = {"method": "laplace", "draws": 100, "chains": 2, "random_seed": 1, "progressbar": False}
ARGUMENTS = {
    "binomial": {"outcome": "positive", "trials": "tests", "family": "binomial"},
    "binary": {"outcome": "event", "trials": "one", "family": "binomial"},
    "negbinomial2": {"outcome": "visits", "family": "negbinomial2"},
    "gamma": {"outcome": "cost", "family": Gamma()},
    "betabinomial": {"outcome": "clustered", "trials": "tests", "family": BetaBinomial()},
}


def simulate_data():
    rng = np.random.default_rng(0)
    x, tests = rng.normal(20, 8, ROW_COUNT), rng.integers(5, 200, ROW_COUNT)
    daily = 0.06 * np.convolve(rng.normal(size=ROW_COUNT + 29), 0.85 ** np.arange(30), "valid")
    eta = SLOPE * (x - 20) + daily
    probability = expit(eta - 1)
    columns = {
        "date": pd.date_range("2001-01-01", periods=ROW_COUNT),
        "x": x,
        "tests": tests,
        "one": 1,
        "positive": rng.binomial(tests, probability),
        "event": rng.binomial(1, probability),
        "clustered": rng.binomial(tests, rng.beta(30 * probability, 30 * (1 - probability))),
        "visits": rng.poisson(rng.gamma(15, 40 * np.exp(eta) / 15)),
        "cost": rng.gamma(15, 0.002 * np.exp(eta) / 15),
        "level": 300 * eta + 50 * rng.standard_t(7, ROW_COUNT),
    }
    return pd.DataFrame(columns)


DATA = simulate_data()


def create_model(case, data=DATA, **arguments):
    defaults = {"exposure": "x", "confounders": "1", "lags": [0], "autocorrelation": "ar1"}
    return zoo.DistributedLag(data, **defaults | ARGUMENTS[case] | arguments)


@cache
def get_fit(case):
    return create_model(case).fit(**LAPLACE)


def get_sampler(fit):
    return json.loads(fit.declaration.sampling)["samplers"]["outcome"]


@pytest.mark.parametrize("case", ["binomial", "binary", "negbinomial2", "gamma"])
def test_laplace_recovers_slope_and_replicates_match_data(case):
    fit = zoo.posterior_predictive(get_fit(case).copy())
    assert get_sampler(fit) == "laplace"
    slopes = fit.posterior.lag_effect.values
    assert abs(slopes.mean() - SLOPE) < 3.5 * slopes.std()
    observed = DATA[ARGUMENTS[case]["outcome"]]
    for statistic in (np.mean, np.std):
        replicated = statistic(fit.posterior_predictive.outcome.values, axis=2)
        assert abs(statistic(observed) - replicated.mean()) < 3 * replicated.std()


def test_compare_prefers_the_true_family():
    binomial, betabinomial = (
        create_model(case, outcome="clustered", autocorrelation=False).fit(**LAPLACE)
        for case in ("binomial", "betabinomial")
    )
    assert zoo.loo(betabinomial).elpd > zoo.loo(binomial).elpd + 100
    table = zoo.compare({"binomial": binomial, "betabinomial": betabinomial})
    assert table.index[0] == "betabinomial"


@pytest.mark.parametrize("case", ["binomial", "gamma"])
def test_loo_and_log_likelihood_match_scipy_with_holdout(case):
    holdout = DATA.date[10:60:2]
    fit = create_model(case, autocorrelation=False, holdout=holdout).fit(**LAPLACE)
    rows, posterior = DATA[~DATA.date.isin(holdout)], fit.posterior
    eta = posterior.intercept.values.reshape(-1, 1)
    eta = eta + posterior.lag_effect.values.reshape(-1, 1) * rows.x.values
    if case == "binomial":
        expected = stats.binom(rows.tests.values, expit(eta)).logpmf(rows.positive.values)
    else:
        shape = posterior["shape"].values.reshape(-1, 1)
        expected = stats.gamma(shape, scale=np.exp(eta) / shape).logpdf(rows.cost.values)
    actual = zoo.add_log_likelihood(fit).log_likelihood.outcome.values
    np.testing.assert_allclose(actual.reshape(expected.shape), expected, atol=1e-8)
    np.testing.assert_allclose(zoo.loo(fit).pointwise.lpd, np.log(np.exp(expected).mean(axis=0)))


def test_user_family_matches_statsmodels():
    fit = create_model("gamma", autocorrelation=False).fit(**LAPLACE | {"draws": 1000})
    family = sm.families.Gamma(sm.families.links.Log())
    expected = sm.GLM(DATA.cost, sm.add_constant(DATA.x), family).fit()
    slopes = fit.posterior.lag_effect.values
    assert slopes.mean() == pytest.approx(expected.params.x, abs=0.15 * expected.bse.x)
    assert slopes.std() == pytest.approx(expected.bse.x, rel=0.1)
    assert fit.posterior["shape"].mean() == pytest.approx(1 / expected.scale, rel=0.1)


class Regression(zoo.Model):
    data: object

    def prepare(self):
        return self.select(self.data)

    def declare(self, d):
        mean = terms.intercept() + terms.linear("confounders", d.matrix(self.confounders))
        mean += terms.date_effects(self.setting("autocorrelation"))
        terms.observe("outcome", self.setting("family"), mean, self.outcome)


def test_loo_with_autoregression_is_invariant_to_units():
    arguments = {"outcome": "level", "confounders": "x", "family": "normal"}
    small, large = (
        zoo.loo(Regression(DATA.assign(level=DATA.level * unit), **arguments).fit(**LAPLACE))
        for unit in (0.01, 10)
    )
    assert large.elpd == pytest.approx(small.elpd - ROW_COUNT * np.log(1000), abs=2)


def test_marginal_density_falls_as_family_becomes_too_precise():
    # At a low outlier, the quadratic expansion exceeds the saturated log-likelihood.
    data = DATA.assign(cost=DATA.cost.where(DATA.index != 5, DATA.cost[5] / 10))
    approximation = Approximation.get_cached(
        create_model("gamma", data).declaration.responses["outcome"]
    )
    assert approximation.hyperparameters.names == ["date_sd", "date_persistence", "shape"]
    points = approximation.coordinates + np.array([[0, 0, 0], [4, 0, 12]])
    at_mode, distant = approximation.compute_log_densities(points)
    assert -np.inf < distant < at_mode


def test_user_family_with_argument_saves_loads_and_pickles(tmp_path):
    model = Regression(
        DATA, outcome="level", confounders="x", family=StudentT(nu=7), autocorrelation=False
    )
    fit = model.fit(**LAPLACE)
    slopes = fit.posterior.confounders.values
    assert abs(slopes.mean() - 300 * SLOPE) < 3.5 * slopes.std()
    zoo.save(fit, tmp_path / "fit.nc")
    loaded = zoo.load(tmp_path / "fit.nc")
    # Doctest collection imports the module a second time, so the classes may differ.
    assert repr(zoo.model_from(loaded).family) == "StudentT(nu=7)"
    assert zoo.loo(loaded).elpd == pytest.approx(zoo.loo(fit).elpd)
    assert pickle.loads(pickle.dumps(model)).family == StudentT(nu=7)


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize("case", ["binomial", "negbinomial2", "gamma"])
def test_simulation_study_recovers_the_true_slope(case):
    options = {"method": "laplace", "draws": 50, "chains": 2, "progressbar": False}
    study = zoo.simulation_study(
        get_fit(case), {case: create_model(case)}, replicates=2, random_seed=1, cores=1, **options
    )
    assert study.failures.empty
    estimates = study.estimates
    assert (abs(estimates["mean"] - estimates.truth) < 4 * estimates.sd).all()


@pytest.mark.parametrize("case", ["binomial", "betabinomial"])
def test_prior_predictive_respects_trials(case):
    replicates = create_model(case).prior_predictive(20, 1).prior_predictive.outcome.values
    assert (replicates <= DATA.tests.values).all()
    assert replicates.max() > 100


@pytest.mark.parametrize(
    ("value", "message"),
    [
        (150.5, "negative or fractional trials"),
        (-1, "negative or fractional trials"),
        (1, "fewer trials than 'positive' has cases"),
    ],
)
def test_invalid_trials_raise(value, message):
    data = DATA.astype({"tests": float})
    data.loc[data.positive.idxmax(), "tests"] = value
    with pytest.raises(ValueError, match=message):
        create_model("binomial", data)


def test_zero_trials_raise_and_missing_trials_supply_lags():
    data = DATA.astype({"tests": float})
    data.loc[5, ["tests", "positive"]] = 0
    with pytest.raises(ValueError, match="has zero trials"):
        create_model("binomial", data)
    data.loc[5, "tests"] = np.nan
    assert len(create_model("binomial", data, lags=1).design) == ROW_COUNT - 2


def test_unsupported_uses_of_a_family_raise():
    with pytest.raises(ValueError, match="outside the support of family='Gamma'"):
        create_model("gamma", DATA.assign(cost=DATA.cost.where(DATA.index != 5, 0)))
    with pytest.raises(ValueError, match=r"pass Gamma\(\)"):
        create_model("gamma", family=Gamma)
    with pytest.raises(ValueError, match="family='Gamma' has no classical fit"):
        zoo.classical_risk(create_model("gamma"))


@pytest.mark.slow
@pytest.mark.study
@pytest.mark.parametrize("case", ["binomial", "binary", "negbinomial2", "gamma"])
def test_laplace_matches_mcmc_with_autoregression(case):
    options = LAPLACE | {"draws": 2000}
    laplace, mcmc = (create_model(case).fit(**options | {"method": x}) for x in ("laplace", "mcmc"))
    assert (get_sampler(laplace), get_sampler(mcmc)) == ("laplace", "split_hmc")
    assert_same_posterior(laplace.posterior.lag_effect, mcmc.posterior.lag_effect)


@pytest.mark.slow
@pytest.mark.study
def test_user_family_builds_and_attaches():
    model = create_model("gamma", autocorrelation=False)
    with model.build():
        sampled = pm.sample(500, tune=500, chains=2, cores=1, random_seed=1, progressbar=False)
    laplace = model.fit(**LAPLACE | {"draws": 2000})
    assert_same_posterior(model.attach(sampled).posterior.lag_effect, laplace.posterior.lag_effect)
