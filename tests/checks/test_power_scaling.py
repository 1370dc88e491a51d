import arviz as az
import numpy as np
import pytest
from scipy import stats

import examples
import zoo
from synthetic import NORMAL_DRAWS, simulate_heat_and_ozone
from zoo import terms

DRAWS = NORMAL_DRAWS | {"draws": 500}


def simulate_drift(day_count):
    rng, drift = np.random.default_rng(0), np.zeros(day_count)
    for day in range(1, day_count):
        drift[day] = 0.9 * drift[day - 1] + 0.08 * rng.normal()
    data = simulate_heat_and_ozone(days=day_count)
    return data.assign(visits=rng.poisson(60 * np.exp(drift)), level=100 * drift + data.damp)


def get_row_sum(fit):
    (values,) = fit["log_likelihood"].data_vars.values()
    return values.sum("row").values.ravel()


class NormalSeries(zoo.Model):
    data: object

    def prepare(self):
        return self.select(self.data)

    def declare(self, d):
        mean = terms.intercept() + terms.date_effects("ar1")
        terms.observe("outcome", "normal", mean, self.outcome)


def test_the_row_sum_equals_the_dense_normal_likelihood():
    data = simulate_drift(80)
    data = data.drop(index=[20, 21, 50])
    model = NormalSeries(
        data, outcome="level", confounders="1", family="normal", holdout=[data.date[5]]
    )
    fit = zoo.add_log_likelihood(model.fit(**NORMAL_DRAWS | {"draws": 50}))
    training = data.drop(index=5)
    distances = np.abs(np.subtract.outer(training.index.values, training.index.values))
    names = "intercept", "date_sd", "date_persistence", model.declaration.responses["outcome"].scale
    expected = [
        stats.multivariate_normal.logpdf(
            training.level - intercept,
            cov=sd**2 * persistence**distances + sigma**2 * (distances == 0),
        )
        for intercept, sd, persistence, sigma in zip(
            *(fit.posterior[name].values.ravel() for name in names), strict=True
        )
    ]
    assert np.ptp(get_row_sum(fit) - expected) < 1e-6 < np.ptp(expected)


@pytest.mark.parametrize(
    ("kind", "arguments", "priors"),
    [
        (zoo.DistributedLag, {"family": "poisson"}, {}),
        (zoo.DistributedLag, {"family": "negbinomial"}, {"dispersion": 1.5}),
        (zoo.DistributedLag, {"autocorrelation": False}, {"dispersion": 0.5}),
        (zoo.CaseCrossover, {}, {}),
    ],
    ids=["poisson", "negbinomial", "underdispersed", "strata"],
)
def test_the_row_sum_plus_the_log_prior_is_the_log_posterior(kind, arguments, priors):
    """With the scalars fixed the posterior is normal, so its log density is -Mahalanobis / 2."""
    model = kind(simulate_drift(400), **examples.LAGS, **arguments)
    scalars = {"date_sd": 0.05, "date_persistence": 0.5, "slow_sd": 0.15, "slow_persistence": 0.9}
    fixed = {name: value for name, value in scalars.items() if name in model.priors}
    fit = zoo.add_log_likelihood(model.with_priors(**fixed, **priors).fit(**DRAWS))
    names = list(fit["log_prior"].data_vars)
    draws = np.hstack([fit.posterior[name].values.reshape(1000, -1) for name in names])
    centred = draws - draws.mean(axis=0)
    distances = np.vecdot(centred @ np.linalg.inv(np.cov(centred.T)), centred)
    log_posterior = get_row_sum(fit) + sum(fit["log_prior"][n].values.ravel() for n in names)
    # The covariance of 1,000 draws has a relative error of sqrt(2 / 1000) = 4.5% on each axis.
    assert np.polyfit(distances, log_posterior, 1)[0] == pytest.approx(-0.5, rel=0.1)
    assert np.corrcoef(distances, log_posterior)[0, 1] < -0.98


def test_arviz_loo_still_agrees_under_autocorrelation():
    fit = zoo.DistributedLag(simulate_drift(400), **examples.LAGS, family="poisson").fit(**DRAWS)
    expected = zoo.loo(fit)
    actual = az.loo(zoo.add_log_likelihood(fit), pointwise=True)
    # The correction moves the total by about the number of parameters over the number of rows.
    assert actual.elpd == pytest.approx(expected.elpd, abs=0.1)
    np.testing.assert_allclose(actual.elpd_i, expected.elpd_i, atol=0.01)
