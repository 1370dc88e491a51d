"""The latent autoregression, against R, dense algebra and exact sampling."""

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from scipy import stats

import data_loaders
import examples
import inside
import zoo
from inside import samplers
from synthetic import (
    MEDIATION,
    NORMAL_DRAWS,
    SHORT_FIT_OPTIONS,
    counts,
    persistent,
    simulate_heat_and_ozone,
    simulate_small_region,
)
from zoo import Prior, terms
from zoo.checks.placebo import Placebo
from zoo.fits.draws import get_draws, reduce_to_posterior_mean
from zoo.inference.latent_gaussian.approximation import Approximation
from zoo.inference.latent_gaussian.daily_effects import DailyEffects
from zoo.inference.latent_gaussian.influence import compute_covariances, compute_influence

CHICAGO = zoo.DistributedLag(
    data_loaders.chicago(),
    outcome="death",
    exposure="o3",
    confounders="ns(time, df=98) + ns(temp, df=6) + C(weekday)",
)


def simulate_autocorrelated_counts(seed=0, days=400, sd=0.15, level=60):
    data, rng = simulate_heat_and_ozone(seed, days), np.random.default_rng([21, seed])
    log_risk = 0.005 * (data.ozone - 40) + sd * persistent(rng, days, 0.7)
    return data.assign(visits=counts(rng, level * np.exp(log_risk), 1))


@pytest.mark.parametrize("method", ["laplace", pytest.param("mcmc", marks=pytest.mark.slow)])
def test_matches_glmmtmb(shared_data, method):
    r = pd.read_csv(shared_data.parent / "reference/chicago_persistent.csv")
    model = CHICAGO.replace(family="poisson", autocorrelation="ar1")
    fit = model.fit(random_seed=1, method=method, progressbar=False)
    actual = zoo.relative_risk(fit, per=10).table
    assert ((actual["mean"] - r["mean"]).abs() <= 0.25 * r.sd).all()
    np.testing.assert_allclose(actual.upper - actual.lower, r.upper - r.lower, rtol=0.1)
    table = zoo.parameters(fit, ["date_sd", "date_persistence"])
    assert (np.abs(table["mean"] - [0.052, 0.749]) < 0.5 * table.sd).all()


def test_autocorrelation_adds_under_half_to_file_size(tmp_path):
    for name, model in {"on": CHICAGO, "off": CHICAGO.replace(autocorrelation=False)}.items():
        zoo.save(model.fit(**NORMAL_DRAWS), tmp_path / name)
    assert (tmp_path / "on").stat().st_size < 1.5 * (tmp_path / "off").stat().st_size


class Series(zoo.Model):
    data: pd.DataFrame

    def prepare(self):
        return self.select(self.data, area="area")

    def declare(self, d):
        mean = terms.intercept() + terms.linear("confounders", d.matrix(self.confounders))
        terms.observe("outcome", "normal", mean + terms.date_effects(), self.outcome)


FIXED_PARAMETERS = {
    "date_sd": 2.0,
    "date_persistence": 0.5,
    "slow_sd": 1.0,
    "slow_persistence": 0.9,
    "area_date_sd": 1.5,
    "area_date_persistence": 0.7,
    "sigma": 1.2,
}


def build_irregular_series(spacing):
    """Three areas, with gaps, and the covariance of their rows written out in full."""
    data = simulate_small_region(days=30, areas=3)[0].sample(frac=0.7, random_state=0)
    data["date"] = data.date.min() + spacing * (data.date - data.date.min())
    model = Series(
        data, outcome="ambient", confounders="deaths", family="normal", priors=FIXED_PARAMETERS
    )
    d = model.design
    steps = np.abs(np.subtract.outer(*[(d.date - d.date[0]).days.values] * 2)) / spacing
    same_area = np.equal.outer(*[pd.factorize(d.area)[0]] * 2)
    daily = 4 * 0.5**steps + 0.9**steps + 2.25 * 0.7**steps * same_area
    return model, daily


@pytest.mark.parametrize("cells", [100, 10**6], ids=["in chunks", "at once"])
@pytest.mark.parametrize("spacing", [1, 7], ids=["daily", "weekly"])
def test_the_sparse_algebra_is_generalised_least_squares(spacing, cells, monkeypatch):
    monkeypatch.setattr("zoo.inference.latent_gaussian.structure.ELEMENTS_PER_CHUNK", cells)
    monkeypatch.setattr("zoo.inference.latent_gaussian.structure.MAX_ALL_DENSE_SIZE", 0)
    model, daily = build_irregular_series(spacing)
    response, d = model.declaration.responses["outcome"], model.design
    x, y, covariance = (
        np.c_[d["deaths"], np.ones(len(d))],
        d["ambient"],
        daily + 1.44 * np.eye(len(d)),
    )
    approximation = Approximation.get_cached(response)
    positions = [approximation.structure.positions[x][0] for x in ("confounders", "intercept")]
    prior_mean = approximation.prior.mean[positions]
    precision = x.T @ np.linalg.solve(covariance, x)
    precision += np.diag(approximation.prior.precision[positions])
    weights = np.linalg.solve(precision, np.linalg.solve(covariance, x).T)
    mode = prior_mean + weights @ (y - x @ prior_mean)
    covariances = compute_covariances(approximation, positions)[positions]
    np.testing.assert_allclose(np.linalg.inv(covariances), precision)
    np.testing.assert_allclose(approximation.mode[positions], mode)
    np.testing.assert_allclose(
        compute_influence(response, ["confounders"])["confounders"][:, 0],
        weights[0] * (y - x @ mode),
        atol=1e-9,
    )

    # Each row given all the others.
    inverse = np.linalg.inv(covariance)
    mean, variance = DailyEffects(response).predict_left_out(x @ mode, FIXED_PARAMETERS)
    np.testing.assert_allclose(mean, y - inverse @ (y - x @ mode) / inverse.diagonal())
    np.testing.assert_allclose(variance + 1.44, 1 / inverse.diagonal())


def test_graph_density_and_daily_draws_match_dense_covariance():
    model, daily = build_irregular_series(1)
    dates = model.design.date.unique().sort_values()
    steps = np.abs(np.subtract.outer(*[(dates - dates[0]).days.values] * 2))
    values = np.random.default_rng(0).normal(size=len(dates))
    logp = pm.logp(model.declaration.pymc["date_effect"], values).eval(mode="FAST_COMPILE")
    assert logp == pytest.approx(stats.multivariate_normal(cov=4 * 0.5**steps).logpdf(values))

    fixed = {
        "intercept": Prior("Normal", mu=15, sigma=1e-6),
        "confounders": Prior("Normal", sigma=1e-9),
    }
    model = model.with_priors(**fixed)
    means = (
        inside.predictive(model, get_draws(model.fit(**NORMAL_DRAWS | {"draws": 1000}))).mean - 15
    )
    gain = daily @ np.linalg.inv(daily + 1.44 * np.eye(len(daily)))
    sds = np.sqrt(np.diag(daily - gain @ daily))
    errors = (means.mean(axis=0) - gain @ (model.design["ambient"] - 15)) / sds
    np.testing.assert_allclose(errors, 0, atol=4.5 / np.sqrt(2000))
    np.testing.assert_allclose(means.std(axis=0), sds, rtol=0.08)


@pytest.mark.parametrize(
    "arguments",
    [
        {},
        {"data": simulate_autocorrelated_counts(level=2, sd=0.3)},
        {"data": simulate_autocorrelated_counts(days=2100)[::7], "lags": 0},
        {"months": [1, 6, 7, 8]},
    ],
    ids=["large counts", "small counts", "weekly", "seasons"],
)
def test_laplace_agrees_with_exact_draws(arguments):
    model = zoo.DistributedLag(simulate_autocorrelated_counts(), **examples.LAGS).replace(
        **arguments
    )
    laplace, exact = (
        model.fit(**SHORT_FIT_OPTIONS | {"draws": 2000, "method": x}) for x in ("auto", "mcmc")
    )
    assert samplers(laplace) == {"outcome": "laplace"}
    actual, expected = (zoo.relative_risk(fit).table for fit in (laplace, exact))
    assert ((actual["mean"] - expected["mean"]).abs() < 0.15 * expected.sd).all()
    np.testing.assert_allclose(actual.sd, expected.sd, rtol=0.1)
    assert zoo.loo(laplace).elpd == pytest.approx(zoo.loo(exact).elpd, abs=1.5)


def test_autoregression_recovers_parameters_and_whitens_residuals():
    model = zoo.DistributedLag(
        simulate_autocorrelated_counts(days=3000), **examples.LAGS, autocorrelation="ar1"
    )
    fit = model.fit(**NORMAL_DRAWS)
    table = zoo.parameters(fit, ["date_sd", "date_persistence"])
    assert (np.abs(table["mean"] - [0.15, 0.7]) < 3.5 * table.sd).all()
    assert model.priors.get_fixed_value("dispersion") == pytest.approx(1, abs=0.2)
    assert zoo.diagnose(fit).table.ok["autocorrelation of the outcome"]
    independent = model.replace(autocorrelation=False).fit(**NORMAL_DRAWS)
    table = zoo.compare({"on": fit, "off": independent})
    assert table.elpd_diff["off"] < -5 * table.dse["off"]


@pytest.mark.parametrize(("largest", "has_area_process"), [(3, False), (300, True)])
def test_per_area_processes_depend_on_largest_area_counts(largest, has_area_process):
    keys = pd.MultiIndex.from_product([range(400), pd.date_range("2001", periods=60)])
    data, rng = keys.to_frame(index=False, name=["area", "date"]), np.random.default_rng(0)
    data["x"] = rng.normal(size=len(data))
    data["y"] = rng.poisson(np.where(data.area == 0, largest, 3))
    model = zoo.DistributedLag(
        data, outcome="y", exposure="x", area="area", confounders="1", lags=0
    )
    assert ("area_date_sd" in model.priors) == has_area_process
    assert "date_sd" in model.priors
    other = np.where(data.area == 0, 303 - largest, 3)
    simulated = model.replace_observations(
        {"outcome": pd.Series(rng.poisson(other), model.design.rows.keys)}
    )
    assert list(simulated.priors) == list(model.priors)


def test_daily_effects_do_not_depend_on_draw_selection():
    effects = examples.fit("lags").posterior.date_effect
    np.testing.assert_array_equal(effects[1, 5:9, 3].values, effects.values[1, 5:9, 3])
    assert "date_effect" not in reduce_to_posterior_mean(examples.fit("lags")).posterior


def test_trees_with_an_autoregression_agree_with_a_linear_mediator_on_its_errors():
    data, rng = simulate_heat_and_ozone(days=1500), np.random.default_rng([23, 0])
    data["ozone"] += 8 * persistent(rng, len(data), 0.8)
    model = zoo.Mediation(data, **MEDIATION | {"trees": 100}, holdout=data.date[::9])
    names = ["mediator_sigma", "mediator_date_sd", "mediator_date_persistence"]
    trees, linear = (
        zoo.parameters(m.fit(**NORMAL_DRAWS | {"draws": 500}), names)
        for m in (model, model.replace(mediator_model="linear"))
    )
    assert (np.abs(trees["mean"] - [6, 8, 0.8]) < 3.5 * trees.sd).all()
    assert (np.abs(trees["mean"] - linear["mean"]) < 1.5 * linear.sd).all()


def test_different_models_get_independent_streams_from_one_seed():
    model = examples.model("lags")
    rng = np.random.default_rng(0)
    older = model.replace(data=model.data.assign(visits=rng.binomial(model.data.visits, 0.5)))
    for one, other in ((model, older), (model, model.with_priors(dispersion=1.3))):
        draws = [
            m.fit(**NORMAL_DRAWS).posterior.lag_effect[..., 0].values.ravel() for m in (one, other)
        ]
        assert abs(np.corrcoef(*draws)[0, 1]) < 4 / np.sqrt(600)
    again = model.replace(units={"ozone": "ppb"}).fit(**NORMAL_DRAWS)
    assert again.posterior.lag_effect.equals(model.fit(**NORMAL_DRAWS).posterior.lag_effect)


@pytest.mark.parametrize("closed", ["month > 5 and month < 11", "weekday == 6"])
def test_structural_zeros_do_not_reduce_dispersion(closed):
    data = simulate_heat_and_ozone(days=1461, level=4, dispersion=2)
    is_closed = data.assign(month=data.date.dt.month, weekday=data.date.dt.day_of_week).eval(closed)
    data["visits"] = data.visits.mask(is_closed, 0)
    model = zoo.DistributedLag(
        data, **examples.LAGS | {"confounders": "C(month) + C(weekday)", "lags": 0}
    )
    x = pd.get_dummies(
        pd.DataFrame({"m": data.date.dt.month, "w": data.date.dt.day_of_week})[~is_closed].astype(
            str
        ),
        drop_first=True,
    )
    x = sm.add_constant(x.assign(ozone=data.ozone).astype(float))
    scale = sm.GLM(data.visits[~is_closed], x, sm.families.Poisson()).fit(scale="X2").scale
    assert model.replace(autocorrelation=False).priors.get_fixed_value(
        "dispersion"
    ) == pytest.approx(scale, rel=1e-3)
    assert model.priors.get_fixed_value("dispersion") == pytest.approx(scale, rel=0.1)


@pytest.mark.parametrize("given", ["months", "rows"])
def test_a_season_that_spans_new_year_is_one_year(given):
    data, summer = simulate_heat_and_ozone(days=1200), [11, 12, 1, 2, 3]
    arguments = (
        {"months": summer} if given == "months" else {"data": data[data.date.dt.month.isin(summer)]}
    )
    model = zoo.DistributedLag(data, **examples.LAGS | {"confounders": "doy + C(year)"}).replace(
        **arguments
    )
    d = model.design
    point = d.date.get_indexer(
        pd.to_datetime(["2001-11-02", "2001-12-31", "2002-01-01", "2002-11-02"])
    )
    assert d["doy"][point].tolist() == [2, 61, 62, 2]
    assert d["year"][point].tolist() == [2001, 2001, 2001, 2002]
    assert model.replace(year_start=1).design["doy"][point].tolist() == [306, 365, 1, 306]


@pytest.mark.parametrize("cases", [0, 1])
def test_laplace_falls_back_with_few_cases(cases):
    data = simulate_heat_and_ozone(days=1461, level=0.2, dispersion=1)
    data["wave"] = (data.index % 100 == 50).astype(int)
    data["visits"] = data.visits.mask(data.wave == 1, 0).mask(data.index == 50, cases)
    model = zoo.DistributedLag(
        data,
        outcome="visits",
        exposure="wave",
        confounders="1",
        lags=0,
        family="poisson",
        autocorrelation=False,
    )
    fit = model.fit(**NORMAL_DRAWS | {"draws": 3000})
    assert samplers(fit)["outcome"] != "laplace"
    # With the intercept integrated out, the cases on the 15 days are binomial.
    slope, total = np.linspace(-120, 5, 20_000), data.visits.sum()
    density = cases * slope - total * np.log(1446 + 15 * np.exp(slope))
    density += stats.norm(0, model.priors["lag_effect"].parameters["sigma"]).logpdf(slope)
    cdf = np.cumsum(np.exp(density - density.max()))
    upper = np.interp(0.975, cdf / cdf[-1], slope)
    assert np.mean(fit.posterior.lag_effect.values < upper) == pytest.approx(0.975, abs=0.015)


@pytest.mark.slow
def test_the_placebo_test_finds_intervals_that_are_too_narrow():
    rng, data = np.random.default_rng([22, 0]), simulate_autocorrelated_counts(days=2500)
    data["ozone"] = 40 + 10 * persistent(rng, len(data), 0.8)
    model = zoo.DistributedLag(data, **examples.LAGS)
    options = {"shifts": 40, "draws": 300, "cores": 1, "progressbar": False}
    narrow = zoo.placebo_test(model.replace(autocorrelation=False), **options)
    assert not narrow.ok
    assert "too narrow" in repr(narrow)
    calibrated = zoo.placebo_test(model, **options)
    assert calibrated.ok
    assert 0.65 < calibrated.z_sd < 1.35 < narrow.z_sd
    assert len(calibrated.plot()) == 2
    plt.close("all")


def test_correlated_shifts_reduce_effective_count():
    def compute_effective_shifts(correlation):
        z = persistent(np.random.default_rng(0), 2000, correlation)
        return Placebo(pd.DataFrame({"shift": range(2000), "z": z}), 0.95).effective_shifts

    assert compute_effective_shifts(0) > 1500
    assert compute_effective_shifts(0.9) == pytest.approx(2000 * (1 - 0.81) / (1 + 0.81), rel=0.5)
