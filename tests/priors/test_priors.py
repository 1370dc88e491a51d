from types import SimpleNamespace

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import examples
import inside
from synthetic import MCMC_OPTIONS, NORMAL_DRAWS, SHORT_FIT_OPTIONS
from zoo import Prior
from zoo.fits.draws import get_draws
from zoo.graph.draws import flatten_draws
from zoo.inference.mcmc import compiling

LAGS = examples.model("lags").replace(autocorrelation=False)


def create_tight_prior(model, draws, name):
    """Return a prior 2 posterior sds off and 1/1000 as wide, with its centre and a tolerance."""
    values = flatten_draws(draws, name)
    if model.priors.parameters[name].lower is None:
        centre, sd = values.mean(0) + 2 * values.std(0), values.std(0) / 1000
        return Prior("Normal", mu=centre, sigma=sd), centre, 5 * sd
    centre = 0.3 if name.endswith("persistence") else 1.2 * values.mean()
    return Prior("Uniform", lower=centre * 0.999, upper=centre * 1.001), centre, centre / 1000


@pytest.mark.slow
@pytest.mark.parametrize("kind", examples.MODEL_NAMES)
def test_tight_prior_determines_posterior_of_every_parameter(kind):
    """Replace all priors together, so that the sampler is compiled once for each model."""
    model, draws = examples.model(kind), get_draws(examples.fit(kind))
    expected = {
        name: create_tight_prior(model, draws, name)
        for name in model.priors
        if name != "mediator_mean"
    }
    constrained = model.with_priors(**{name: prior for name, (prior, _, _) in expected.items()})
    posterior = constrained.fit(
        **SHORT_FIT_OPTIONS | {"draws": 100, "chains": 1}
    ).posterior.to_dataset()
    for name, (_, centre, tolerance) in expected.items():
        np.testing.assert_array_less(
            np.abs(flatten_draws(posterior, name).mean(0) - centre), tolerance, name
        )


def test_bart_hyperparameters_affect_fitted_trees():
    model = examples.model("bart").replace(autocorrelation=False)

    def fit_and_summarize(**settings):
        fit = model.with_priors(mediator_mean=Prior("BART", **settings)).fit(**NORMAL_DRAWS)
        mean_sd = inside.predictive(model, get_draws(fit), "mediator").mean.std()
        return mean_sd, fit.forests.sizes["mediator_node"] / 600 / 30

    mean_sd, node_count = fit_and_summarize()
    assert fit_and_summarize(k=1000)[0] < mean_sd / 100
    assert fit_and_summarize(alpha=1e-200)[1] == 1
    assert fit_and_summarize(beta=0.5)[1] > 1.5 * node_count


@pytest.mark.parametrize("method", ["mcmc", "nuts", "laplace"])
@pytest.mark.xdist_group("lag_graph")
def test_normal_prior_gives_the_analytic_posterior(method):
    result = LAGS.maximum_likelihood()
    estimate, covariance = result.params.values[1:3], result.cov_params().values[1:3, 1:3]
    mu, sigma = np.array([0.01, -0.002]), np.array([0.002, 0.001])
    precision = np.linalg.inv(covariance) + np.diag(sigma**-2)
    mean = np.linalg.solve(precision, np.linalg.solve(covariance, estimate) + mu / sigma**2)
    sd = np.sqrt(np.diag(np.linalg.inv(precision)))
    model = LAGS.with_priors(lag_effect=Prior("Normal", mu=mu, sigma=sigma))
    draws = model.fit(**SHORT_FIT_OPTIONS | {"draws": 4000, "method": method}).posterior.lag_effect
    np.testing.assert_allclose((draws.mean(["chain", "draw"]) - mean) / sd, 0, atol=0.06)
    np.testing.assert_allclose(draws.std(["chain", "draw"]), sd, rtol=0.05)


def compute_scale_mixture_density(x):
    scales = np.geomspace(1e-7, 0.01, 2000)[:, None]
    weights = stats.halfnorm(scale=0.001).pdf(scales) * scales
    return np.sum(stats.norm(0, scales).pdf(x) * weights, axis=0)


@pytest.mark.parametrize(
    ("prior", "density"),
    [
        (Prior("HalfNormal", sigma=0.001), stats.halfnorm(scale=0.001).pdf),
        pytest.param(
            Prior("StudentT", nu=3, mu=0, sigma=0.0005),
            stats.t(3, scale=0.0005).pdf,
            marks=pytest.mark.slow,
        ),
        pytest.param(
            Prior("Normal", mu=0, sigma=Prior("HalfNormal", sigma=0.001)),
            compute_scale_mixture_density,
            marks=pytest.mark.slow,
        ),
    ],
    ids=["bounded", "heavy tails", "nested"],
)
def test_non_normal_priors_match_quadrature_and_laplace_raises(prior, density):
    model = LAGS.replace(lags=[1], priors={"lag_effect": prior})
    result = model.maximum_likelihood()
    grid = np.linspace(-0.006, 0.006, 24_000)
    weights = density(grid) * stats.norm(result.params.iloc[1], result.bse.iloc[1]).pdf(grid)
    mean = np.average(grid, weights=weights)
    sd = np.sqrt(np.average((grid - mean) ** 2, weights=weights))
    draws = model.fit(**SHORT_FIT_OPTIONS | {"draws": 4000}).posterior.lag_effect
    assert draws.mean() == pytest.approx(mean, abs=0.1 * sd)
    assert draws.std() == pytest.approx(sd, rel=0.1)
    with pytest.raises(ValueError, match="requires Gaussian latent terms"):
        model.fit(**NORMAL_DRAWS)


@pytest.mark.xdist_group("lag_graph")
def test_changing_hyperparameters_data_lags_or_terms_does_not_recompile(monkeypatch):
    LAGS.fit(**MCMC_OPTIONS)
    monkeypatch.setattr(compiling, "_compile", None)
    changed = LAGS.with_priors(lag_effect=Prior("Normal", mu=0.1, sigma=1e-6), dispersion=3)
    replacements = {"data": LAGS.data[20:], "lags": 4, "confounders": "ns(damp, df=3)"}
    fit = changed.replace(**replacements).fit(**MCMC_OPTIONS)
    np.testing.assert_allclose(fit.posterior.lag_effect.mean(["chain", "draw"]), 0.1, atol=1e-4)


def test_random_walk_and_vague_inverse_gamma_are_accepted():
    walk = Prior("GaussianRandomWalk", sigma=0.5, init_dist=Prior("Normal", sigma=1e-6))
    vague = Prior("InverseGamma", alpha=0.001, beta=0.001)
    prior_draws = LAGS.with_priors(lag_effect=walk).prior_predictive(1000, 0).prior
    np.testing.assert_allclose(prior_draws.lag_effect.std(["chain", "draw"]), [0, 0.5], atol=0.05)
    assert LAGS.with_priors(dispersion=vague).priors["dispersion"] == vague


def test_relative_risk_prior_has_the_stated_interval():
    prior = Prior.relative_risk(0.95, 1.05, per=10).parameters
    interval = stats.norm(prior["mu"], prior["sigma"]).interval(0.95)
    np.testing.assert_allclose(np.exp(10 * np.array(interval)), [0.95, 1.05])


def test_inverse_chi_is_the_root_of_a_scaled_inverse_chi_square():
    sd, variance = Prior("InverseChi", nu=3, scale=2).dist(), stats.invgamma(1.5, scale=6)
    assert np.exp(pm.logp(sd, 1.7).eval(mode="FAST_COMPILE")) == pytest.approx(
        variance.pdf(1.7**2) * 3.4
    )
    draws = pm.draw(sd, 2000, random_seed=0, mode="FAST_COMPILE")
    assert stats.kstest(draws**2, variance.cdf).pvalue > 1e-3


def test_unknown_distribution_or_parameter_raises():
    with pytest.raises(ValueError, match="Did you mean 'Normal'"):
        Prior("normal")
    with pytest.raises(ValueError, match="no parameter 'sd'"):
        Prior("Normal", sd=5)


def test_prior_from_pymc_extras_is_accepted_and_none_restores_the_default():
    inner = SimpleNamespace(
        distribution="HalfNormal", parameters={"sigma": 1}, dims=(), transform=None
    )
    outer = SimpleNamespace(
        distribution="Normal", parameters={"sigma": inner}, dims=("lag",), transform=None
    )
    model = LAGS.with_priors(lag_effect=outer)
    assert repr(model.priors["lag_effect"]) == "Normal(sigma=HalfNormal(sigma=1))"
    assert model.with_priors(lag_effect=None).priors["lag_effect"] == LAGS.priors["lag_effect"]


def test_prior_is_truncated_at_parameter_bounds():
    model = LAGS.replace(family="negbinomial").with_priors(
        dispersion=Prior("Normal", mu=1, sigma=1)
    )
    assert model.prior_predictive(200, 0).prior.dispersion.min() > 1


@pytest.mark.parametrize(
    ("priors", "message"),
    [
        (
            {"lag_efect": Prior("Normal")},
            "Did you mean 'lag_effect'.*intercept, lag_effect, confounders",
        ),
        ({"lag_effect": Prior("Normal", sigma=-1)}, "cannot be the prior of lag_effect"),
        ({"lag_effect": Prior("Normal", sigma=0)}, "cannot be the prior of lag_effect"),
        ({"lag_effect": Prior("Normal", sigma=[1, 2, 3])}, "which has 2 values"),
        ({"lag_effect": Prior("Poisson", mu=1)}, "continuous"),
        ({"lag_effect": 0.1}, "cannot be fixed"),
        ({"lag_effect": Prior("BART")}, "must be of the same kind"),
        ({"dispersion": -1}, "between 0"),
        ({"dispersion": "wide"}, "not a prior"),
    ],
)
def test_invalid_prior_raises_at_declaration(priors, message):
    with pytest.raises(ValueError, match=message):
        LAGS.with_priors(**priors)


@pytest.mark.parametrize("kind", examples.MODEL_NAMES)
def test_prior_predictive_draws_vary_and_follow_replaced_prior(kind):
    model = examples.model(kind)
    name = "lag_effect" if "lag_effect" in model.priors else "exposure_effect"
    prior_draws = model.with_priors(
        **{name: Prior("Normal", mu=0.01, sigma=1e-6)}
    ).prior_predictive(40, 0)
    np.testing.assert_allclose(prior_draws.prior[name], 0.01, atol=1e-5)
    assert prior_draws.prior_predictive.outcome.shape == (1, 40, len(model.rows))
    assert prior_draws.prior_predictive.outcome.std("draw").max() > 0
    if kind == "bart":
        trees, span = prior_draws.prior.mediator_mean, np.ptp(inside.observed(model)["mediator"])
        assert trees.std("draw").mean() == pytest.approx(span / 4, rel=0.3)
        assert (trees.std("row") > 0).all()
