import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
from scipy.linalg import orth

import data_loaders
import inside
import zoo
from comparing import assert_same_posterior
from synthetic import NORMAL_DRAWS, SHORT_FIT_OPTIONS, simulate_small_region

CHICAGO = zoo.DistributedLag(
    data_loaders.chicago(),
    outcome="cvd",
    exposure="pm10",
    confounders="ns(time, df=98) + ns(temp, df=6) + ns(dptp, df=3) + C(weekday)",
    autocorrelation=False,
)
HEALTH = simulate_small_region(days=60, areas=4, shock=0.15, level=50)[0]
AREAS = zoo.DistributedLag(
    HEALTH,
    outcome="deaths",
    exposure="ambient",
    confounders="1",
    area="area",
    lags=1,
    autocorrelation=False,
)


@pytest.mark.parametrize("method", ["mcmc", "nuts", "laplace"])
@pytest.mark.xdist_group("lag_graph")
def test_matches_r(shared_data, method):
    r = pd.read_csv(shared_data.parent / "reference/chicago_lags.csv")
    fit = CHICAGO.fit(random_seed=1, method=method, progressbar=False)
    actual = zoo.relative_risk(fit, per=10).table
    assert len(CHICAGO.rows) == 4362
    assert fit.constant_data.dispersion.item() == pytest.approx(1.403, abs=5e-4)
    assert list(actual)[:3] == ["lag", "per", "mean"]
    assert list(actual.lag) == list(r.lag)
    assert ((actual["mean"] - r["mean"]).abs() <= 0.25 * r.sd).all()
    np.testing.assert_allclose(actual.upper - actual.lower, r.upper - r.lower, rtol=0.1)


def test_the_classical_fit_equals_r(shared_data):
    r = pd.read_csv(shared_data.parent / "reference/chicago_lags.csv")
    columns = ["mean", "sd", "lower", "upper"]
    np.testing.assert_allclose(
        zoo.classical_risk(CHICAGO, per=10).table[columns], r[columns], atol=1e-6
    )


@pytest.mark.parametrize("family", ["poisson", "negbinomial"])
def test_the_classical_fit_agrees_with_the_posterior_in_other_families(family):
    model = CHICAGO.replace(family=family, confounders="season(doy) + ns(time, df=4)", lags=[0, 2])
    classical = zoo.classical_risk(model)
    bayesian = zoo.relative_risk(model.fit(**NORMAL_DRAWS | {"draws": 2000}))
    assert_same_posterior(classical.draws, bayesian.draws)
    assert (
        list(zoo.combine({"ML": classical, "Bayes": bayesian}).table.lag)
        == ["0", "2", "cumulative"] * 2
    )


@pytest.mark.slow
def test_the_date_effect_agrees_with_a_plain_pymc_model():
    exposure = HEALTH.pivot(index="date", columns="area", values="ambient").values
    deaths = HEALTH.pivot(index="date", columns="area", values="deaths").values[1:]
    model = AREAS.replace(family="poisson")
    with pm.Model():
        level, slopes = pm.Normal("level", 4, 10, shape=4), pm.Normal("slopes", 0, 0.5, shape=2)
        shocks = pm.Normal("shocks", 0, pm.HalfNormal("date_sd", 0.25), shape=(59, 1))
        lagged = slopes[0] * (exposure[1:] - 15) + slopes[1] * (exposure[:-1] - 15)
        pm.Poisson("deaths", pm.math.exp(level + lagged + shocks), observed=deaths)
        expected = pm.sample(
            1500,
            chains=2,
            cores=1,
            nuts_sampler="pymc",
            init="adapt_diag",
            random_seed=1,
            progressbar=False,
            compute_convergence_checks=False,
        ).posterior
    for method in ("mcmc", "auto"):
        actual = model.fit(**SHORT_FIT_OPTIONS | {"draws": 1500}, method=method).posterior
        assert_same_posterior(actual.lag_effect, expected.slopes)
        assert_same_posterior(actual.date_sd, expected.date_sd)
        assert_same_posterior(actual.date_effect[..., :5], expected.shocks[:, :, :5, 0])


def test_a_shared_shock_is_not_counted_again_as_dispersion():
    data = simulate_small_region(days=600, areas=6, shock=0.1, level=200, dispersion=1.5)[0]
    assert AREAS.replace(data=data).priors.get_fixed_value("dispersion") == pytest.approx(
        1.5, rel=0.1
    )
    assert AREAS.replace(data=data, date_effect=False).priors.get_fixed_value("dispersion") > 3


def test_months_are_chosen_after_lags_are_taken():
    model = CHICAGO.replace(exposure="o3", months=[6], confounders="1")
    assert len(model.rows) == 14 * 30
    ozone = data_loaders.chicago().set_index("date").o3
    np.testing.assert_array_equal(
        model.design.history("o3").values[0], ozone["1987-05-29":"1987-06-01"][::-1]
    )


def test_sparse_schedule_error_suggests_alternatives():
    sparse = HEALTH.assign(ambient=HEALTH.ambient.where(HEALTH.date.dt.day_of_year % 3 == 0))
    with pytest.raises(ValueError, match=r"single lag.*LatentExposure"):
        AREAS.replace(data=sparse)
    assert len(AREAS.replace(data=sparse, lags=[1]).rows) == 4 * 19


def test_the_default_increment_is_the_interquartile_range_and_a_huge_one_warns():
    in_ppm = CHICAGO.replace(
        data=data_loaders.chicago().eval("ppm = o3 / 1000"), exposure="ppm", confounders="1", lags=0
    )
    fit = in_ppm.fit(**NORMAL_DRAWS)
    assert zoo.relative_risk(fit).table.per[0] == pytest.approx((26.624 - 11.960) / 1000, abs=1e-6)
    with pytest.warns(UserWarning, match="exceeds the whole observed range"):
        zoo.relative_risk(fit, per=1)
    with pytest.raises(ValueError, match="has no mediator"):
        zoo.mediation_effects(fit)


def test_polynomial_confounder_is_shift_invariant():
    data = data_loaders.chicago()[:1500]
    cubic = CHICAGO.replace(exposure="o3", lags={0}, confounders="temp + I(temp**2) + I(temp**3)")
    fits = (
        cubic.replace(data=d).fit(**NORMAL_DRAWS | {"draws": 4000})
        for d in (data, data.assign(temp=data.temp + 273.15))
    )
    assert_same_posterior(*(fit.posterior.lag_effect for fit in fits))


def test_per_area_trends_reduce_residual_degrees_of_freedom():
    model = AREAS.replace(
        data=simulate_small_region(days=300, areas=3)[0], confounders="ns(time, df=40) * C(area)"
    )
    assert len(model.priors.parameters["confounders"].labels) == 120
    x = np.c_[
        *inside.columns(model).values(),
        pd.get_dummies(model.design.area),
        pd.get_dummies(model.design.date),
    ].astype(float)
    glm = sm.GLM(model.design[model.outcome], orth(x), sm.families.Poisson()).fit(scale="X2")
    assert model.priors.get_fixed_value("dispersion") == pytest.approx(glm.scale, rel=0.03)
