"""The sparse engine, against dense algebra and numerical integration."""

import arviz as az
import numpy as np
import pandas as pd
import pymc as pm
import pytest
import scipy

import zoo
from inside import samplers
from user_precisions import Leroux, SmoothTrend, create_second_order_walk
from validation.many_areas import simulate_areas
from zoo import Prior, terms
from zoo.graph.term import AreaClusters, Role
from zoo.inference import planner
from zoo.inference.latent_gaussian.approximation import Approximation
from zoo.inference.latent_gaussian.clusters import add_cluster_variance

OPTIONS = {"random_seed": 1, "progressbar": False}
AREA_COUNT = 40
RING = 2 * np.eye(AREA_COUNT) - sum(np.roll(np.eye(AREA_COUNT), x, axis=0) for x in (1, -1))


class Fields(zoo.Model):
    data: pd.DataFrame

    def prepare(self):
        return self.select(self.data, area="area", columns=["x"])

    def declare(self, d):
        days, areas = (np.eye(x.max() + 1)[x] for x in (d["time"].astype(int), d.area.astype(int)))
        mean = terms.intercept() + terms.linear("confounders", d.matrix(self.confounders))
        mean += terms.gmrf("walk", days, create_second_order_walk(days.shape[1]))
        mean += terms.gmrf("slope", areas * d["x"][:, None], Leroux(RING))
        terms.observe("outcome", "normal", mean, self.outcome)


def create_fields(day_count):
    rng = np.random.default_rng(day_count)
    dates = pd.date_range("2001", periods=day_count).repeat(2)
    areas = rng.integers(AREA_COUNT // 2, size=len(dates)) * 2 + np.arange(len(dates)) % 2
    x, y = rng.normal(size=(2, len(dates)))
    data = pd.DataFrame({"date": dates, "area": areas, "x": x, "y": y + x})
    return Fields(data, outcome="y", confounders="time + x", family="normal", as_given="area")


def compute_dense_posterior(approximation, values):
    """Return the unknowns' mean and covariance and the log evidence, in a null-space basis."""
    structure, prior = approximation.structure, approximation.prior
    design, precision = np.zeros((len(structure.y), structure.size)), np.diag(prior.precision)
    for term in structure.terms:
        positions = structure.positions[term.name]
        if term in structure.latent_terms:
            matrix = term.precision.compute_matrix(term.select_hyperparameters(values))
            precision[np.ix_(positions, positions)] = matrix.toarray()
            design[:, positions] = term.design_matrix.toarray()
        else:
            design[:, positions] = 1 if term.name == "intercept" else term.matrix.values
    basis, variance = scipy.linalg.null_space(structure.constraints), values["sigma"] ** 2
    x, residuals = design @ basis, structure.y - design @ prior.mean
    prior_precision = basis.T @ precision @ basis
    covariance = np.linalg.inv(prior_precision + x.T @ x / variance)
    shift = covariance @ x.T @ residuals / variance
    evidence = np.linalg.slogdet(prior_precision)[1] + np.linalg.slogdet(covariance)[1]
    evidence -= residuals @ (residuals - x @ shift) / variance + len(x) * np.log(variance)
    return prior.mean + basis @ shift, basis @ covariance @ basis.T, evidence / 2, design


@pytest.mark.parametrize("day_count", [60, 260], ids=["dense", "sparse"])
def test_constrained_posterior_and_evidence_match_dense_algebra(day_count):
    approximation = Approximation.get_cached(
        create_fields(day_count).declaration.responses["outcome"]
    )
    structure, errors = approximation.structure, []
    assert (structure.layout.sparse_size > 0) == (day_count > 60)
    for values in ([0.01, 0.5, 0.3, 1.0], [0.1, 0.2, 0.9, 0.7]):
        values = dict(zip(["walk_sd", "slope_sd", "slope_mixing", "sigma"], values, strict=True))
        mean, covariance, evidence, design = compute_dense_posterior(approximation, values)
        solution = approximation.solve_for(values, 0)
        factor, sds = solution.factor, np.sqrt(covariance.diagonal())
        actual_mean = approximation.expansion.origin + factor.mean
        np.testing.assert_allclose(actual_mean / sds, mean / sds, atol=1e-4)
        root = factor.transform_normals(np.eye(structure.size)) / sds[:, None]
        np.testing.assert_allclose(root @ root.T, covariance / np.outer(sds, sds), atol=1e-4)
        np.testing.assert_allclose(
            structure.compute_row_variances(factor.compute_covariances()),
            np.vecdot(design @ covariance, design),
            rtol=1e-4,
        )
        errors.append(solution.log_density - evidence)
    assert errors[0] == pytest.approx(errors[1], abs=1e-4)


def simulate_counts(day_count, level, seed=0, sd=0.0):
    rng = np.random.default_rng(seed)
    x, days = rng.normal(size=day_count), np.arange(day_count)
    log_mean = 0.1 * x + 0.3 * np.sin(days / 40) + sd * rng.normal(size=day_count)
    dates = pd.date_range("2001", periods=day_count)
    return pd.DataFrame({"date": dates, "x": x, "y": rng.poisson(level * np.exp(log_mean))})


def create_model(data, model_type=zoo.DistributedLag, **arguments):
    defaults = {"confounders": "1", "lags": 0, "autocorrelation": False, "family": "poisson"}
    return model_type(data, outcome="y", exposure="x", **defaults | arguments)


def get_report(fit):
    return zoo.sampling_report(fit).loc["outcome"]


def test_user_random_walk_takes_the_fast_path_and_passes_the_shared_checks():
    model = create_model(simulate_counts(400, 50), SmoothTrend, confounders="time")
    fit = model.fit(**OPTIONS)
    assert samplers(fit) == {"outcome": "laplace"}
    trend = fit.posterior.trend_effect.values.reshape(4000, -1)
    np.testing.assert_allclose(trend @ np.vander(np.arange(58), 2), 0, atol=1e-7)
    truth = scipy.signal.detrend(0.3 * np.sin((7 * np.arange(58) + 3) / 40))
    assert (np.abs(trend.mean(axis=0) - truth) < 4 * trend.std(axis=0)).all()
    assert trend.std(axis=0).mean() < 0.04
    assert zoo.check_model(model) is not None


@pytest.mark.parametrize(
    ("create_precision", "message"),
    [
        (lambda x: zoo.Precision(x.matrices, np.ones(x.size)), "not positive definite"),
        (lambda x: zoo.Precision(x.matrices), "not positive definite"),
        (lambda x: zoo.Precision(x.matrices * 2, x.constraints), "1 weights for 2 matrices"),
        (lambda x: zoo.Precision([np.tri(x.size)]), "symmetric"),
        (lambda x: zoo.Precision([np.eye(x.size + 1)]), "design_matrix has shape"),
        (lambda x: x.matrices[0], "must be a zoo.Precision"),
    ],
)
def test_invalid_precision_is_rejected(create_precision, message, monkeypatch):
    precision = create_precision(create_second_order_walk(15))
    monkeypatch.setattr("user_precisions.create_second_order_walk", lambda size: precision)
    with pytest.raises(ValueError, match=message):
        create_model(simulate_counts(100, 50), SmoothTrend)


def test_wrong_log_determinant_is_rejected(monkeypatch):
    monkeypatch.setattr(Leroux, "compute_log_determinant", zoo.Precision.compute_log_determinant)
    with pytest.raises(ValueError, match="does not match its matrices"):
        create_fields(60)


def compute_exact_quantiles(data):
    """Return the slope's quantiles and sd, with a flat intercept integrated out in closed form."""
    slopes = np.linspace(-4, 4, 8001)
    log_sums = scipy.special.logsumexp(np.outer(slopes, data.x), axis=1)
    log_prior = -((slopes * data.x.std(ddof=0) / 2.5) ** 2) / 2
    masses = scipy.special.softmax(slopes * (data.x @ data.y) - data.y.sum() * log_sums + log_prior)
    sd = np.sqrt(masses @ (slopes - masses @ slopes) ** 2)
    return np.interp([0.025, 0.5, 0.975], masses.cumsum() - masses / 2, slopes), sd


@pytest.mark.parametrize("case_count", [12, 40, 150])
def test_reported_quantile_error_matches_numerical_integration(case_count, monkeypatch):
    monkeypatch.setattr("zoo.inference.latent_gaussian.laplace.MAX_QUANTILE_ERROR", np.inf)
    data = simulate_counts(300, 5).assign(x=lambda d: (d.index % 10 == 0) * 1.0)
    data.loc[data.x == 1, "y"] = np.bincount(np.arange(case_count) % 30, minlength=30)
    fit = create_model(data).fit(**OPTIONS, draws=200_000, chains=1)
    expected, sd = compute_exact_quantiles(data)
    actual = np.quantile(fit.posterior.lag_effect, [0.025, 0.5, 0.975])
    assert get_report(fit).quantile_error == pytest.approx(
        np.abs(actual - expected).max() / sd, abs=0.025
    )


def test_hyperparameter_draws_match_quadrature_and_report_their_monte_carlo_error():
    data = simulate_counts(120, 3, sd=0.4).assign(day=np.arange(120))
    narrow = {name: Prior("Normal", mu=0, sigma=1e-6) for name in ("intercept", "lag_effect")}
    model = create_model(data.assign(rate=3.0), confounders="(1|day)", expected="rate")
    model = model.with_priors(**narrow, day_sd=Prior("HalfNormal", sigma=0.5))
    nodes, weights = np.polynomial.hermite_e.hermegauss(60)
    sds = np.linspace(0.001, 1.2, 600)
    masses = scipy.stats.poisson.pmf(data.y.values[:, None, None], 3 * np.exp(np.outer(sds, nodes)))
    masses = scipy.special.softmax(np.log(masses @ weights).sum(axis=0) - 2 * sds**2)
    mean = masses @ sds
    scores = []
    for seed in range(12):
        draws = model.fit(random_seed=seed, progressbar=False).posterior.day_sd.values
        assert az.ess(draws) > 300
        assert draws.std() == pytest.approx(np.sqrt(masses @ (sds - mean) ** 2), rel=0.15)
        scores.append((draws.mean() - mean) / az.mcse(draws))
    assert np.sqrt(np.mean(np.square(scores))) < 1.7


class WithPrediction(zoo.DistributedLag):
    def declare(self, d):
        super().declare(d)
        pm.Normal("next_slope", pm.modelcontext(None)["lag_effect"].sum(), 1)


def create_defeating_model(name):
    data = simulate_counts(140, 5)
    match name:
        case "closed on Sundays":
            closed = data.assign(y=data.y * (data.date.dt.day_of_week < 6))
            return create_model(closed, confounders="C(weekday)")
        case "rare exposure":
            rare = data.assign(
                x=(data.index % 47 == 0) * 1.0, y=data.y.mask(data.index % 47 == 0, 4)
            )
            return create_model(rare)
        case "sparse groups":
            counts = simulate_counts(600, 0.1, sd=2).assign(day=np.arange(600))
            return create_model(counts, confounders="(1|day)").with_priors(day_sd=2.0)
        case "bounded slope":
            return create_model(data).with_priors(lag_effect=Prior("HalfNormal", sigma=1))
    return create_model(data, WithPrediction)


@pytest.mark.parametrize(
    ("name", "reason"),
    [
        ("closed on Sundays", "confounders has a skewness"),
        ("rare exposure", "interval would have an error"),
        ("sparse groups", "day_effect has a skewness"),
        ("bounded slope", "HalfNormal"),
        ("extra variable", "next_slope"),
    ],
)
def test_default_method_falls_back_and_records_why(name, reason, monkeypatch):
    # This test is of the decision, and compiling each model's sampler would take a minute.
    monkeypatch.setattr(planner, "_sample_mcmc", lambda *_: ("nuts", {}, {}))
    report = get_report(create_defeating_model(name).fit(**OPTIONS))
    assert report.sampler == "nuts"
    assert reason in report.fallback_reason


def test_result_does_not_depend_on_the_number_of_threads(monkeypatch):
    monkeypatch.setattr("zoo.inference.latent_gaussian.structure.MIN_THREADED_COST", 0)
    model = create_model(simulate_counts(200, 20), autocorrelation="ar1", family="negbinomial2")
    one, two = (model.fit(100, cores=cores, **OPTIONS).posterior for cores in (1, 2))
    np.testing.assert_array_equal(one.lag_effect, two.lag_effect)


@pytest.mark.parametrize("residual_sd", [0.15, 0])
def test_many_areas_have_the_larger_of_clustered_and_independent_errors(residual_sd):
    model = simulate_areas(400, 0, residual_sd).replace(lags=0, date_effect=False)
    data = model.data
    actual = model.fit(**OPTIONS).posterior.lag_effect.std()
    # The slope is zero, so the fitted means are the areas' means.
    means, x = (data.groupby("area")[name].transform("mean") for name in ("y", "pm"))
    x = data.pm - x
    information, scores = means @ x**2, (x * (data.y - means)).groupby(data.area).sum()
    independent = np.sqrt(np.mean((data.y - means) ** 2 / means) / information)
    clustered = np.sqrt(scores @ scores) / information
    assert (clustered > 1.3 * independent) == (residual_sd > 0)
    blocks = (data.date.rank(method="dense") - 1) * 40 // data.date.nunique()
    by_cell = (x * (data.y - means)).groupby([blocks, data.area]).sum()
    between_areas = max(0, 40 * by_cell.groupby(level=0).sum().var(ddof=0) - by_cell @ by_cell)
    expected = np.hypot(max(clustered, independent), np.sqrt(between_areas) / information)
    assert actual == pytest.approx(expected, rel=0.05)


def test_shocks_that_a_region_shares_widen_the_interval():
    """Both the exposure and the residuals are the same throughout each of two regions."""
    rng, area_count, day_count = np.random.default_rng(0), 60, 200
    x, shocks = rng.normal(size=(2, 2, day_count)).repeat(area_count // 2, axis=1)
    keys = pd.MultiIndex.from_product([range(area_count), pd.date_range("2001", periods=day_count)])
    data = keys.to_frame(False, ["area", "date"]).assign(
        x=x.ravel(), y=rng.poisson(100 * np.exp(0.1 * shocks)).ravel()
    )
    arguments = {"lags": 0, "confounders": "1", "area": "area", "date_effect": False}
    fit = zoo.DistributedLag(data, outcome="y", exposure="x", **arguments).fit(**OPTIONS)
    # The slope's true sd is that of a regression on 2 series, and not on 60.
    assert fit.posterior.lag_effect.std() == pytest.approx(0.1 / np.sqrt(2 * day_count), rel=0.3)


def test_cluster_variance_of_a_random_walk_over_lags_matches_that_of_free_lags():
    sds = []
    for lag_shape in (None, "random_walk"):
        model = simulate_areas(300, 0).replace(lags=5, lag_shape=lag_shape, date_effect=False)
        declaration = model.declaration
        response, (clusters,) = declaration.responses["outcome"], declaration.find(AreaClusters)
        blocks = [term for term in response.terms if term.role == Role.EXPOSURE]
        zeros = {term.name: np.zeros((1, 4000, len(term.matrix.labels))) for term in blocks}
        noise = zeros | add_cluster_variance(
            response, clusters.codes, clusters.codes, zeros, np.random.default_rng(0)
        )
        ones = {"pm": np.array([[1.0] * 6, [0.0] * 6])}
        changes = [noise[x.name][0] @ np.subtract(*x.build_columns(ones)) for x in blocks]
        sds.append(sum(changes).std())
    assert sds[1] == pytest.approx(sds[0], rel=0.15)


def test_cluster_variance_warns_if_the_prior_rules_it_out():
    model = simulate_areas(30, 0).with_priors(lag_effect=Prior("HalfNormal", sigma=1))
    response, codes = model.declaration.responses["outcome"], np.zeros(len(model.design), int)
    with pytest.warns(UserWarning, match="prior of lag_effect"):
        assert add_cluster_variance(response, codes, codes, {}, np.random.default_rng(0)) == {}


class Series(zoo.Model):
    data: pd.DataFrame

    def prepare(self):
        return self.select(self.data)

    def declare(self, d):
        terms.observe("outcome", "normal", terms.intercept() + terms.date_effects("ar1"), "y")


@pytest.mark.parametrize("unit", [1, 1e15])
def test_ridge_of_a_white_noise_response_matches_quadrature_in_any_unit(unit):
    y = np.random.default_rng(0).normal(size=120)
    data = pd.DataFrame({"date": pd.date_range("2001", periods=len(y)), "y": y * unit})
    priors = {name: Prior("HalfNormal", sigma=unit) for name in ("date_sd", "sigma")}
    priors["intercept"] = Prior("Normal", mu=0, sigma=1e-6 * unit)
    fit = Series(data, outcome="y", confounders="1", family="normal", priors=priors).fit(**OPTIONS)
    assert get_report(fit).sampler == "laplace"

    sds, log_masses = np.linspace(0.01, 1.59, 80), []
    for persistence in np.linspace(0.01, 0.99, 50):
        values, axes = np.linalg.eigh(scipy.linalg.toeplitz(persistence ** np.arange(len(y))))
        variances = sds[:, None, None] ** 2 * values + sds[:, None] ** 2
        log_likelihood = -((y @ axes) ** 2 / variances + np.log(variances)).sum(axis=2) / 2
        log_prior = np.log(persistence * (1 - persistence)) - np.add.outer(sds**2, sds**2) / 2
        log_masses.append(log_likelihood + log_prior)
    masses = scipy.special.softmax(log_masses).sum(axis=(0, 2))
    draws = fit.posterior.date_sd.values / unit
    assert draws.mean() == pytest.approx(masses @ sds, abs=3.5 * az.mcse(draws))
