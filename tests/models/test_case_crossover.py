import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import data_loaders
import examples
import zoo
from comparing import assert_same_posterior
from marks import mark_slow
from synthetic import NORMAL_DRAWS

# From tests/r/gnm.R: log relative risks per 10 at lags 0 and 1 and their sum, and standard errors.
GNM = np.array(
    [[0.0015787650, -0.0007685217, 0.0008102433], [0.002972589, 0.002798168, 0.003250053]]
)
MODEL = examples.model("crossover")


@pytest.mark.parametrize("method", mark_slow(["mcmc", "laplace"], "mcmc"))
def test_matches_gnm_on_chicago(method):
    model = zoo.CaseCrossover(
        data_loaders.chicago(),
        outcome="death",
        exposure="o3",
        confounders="ns(temp, df=4)",
        lags=1,
        autocorrelation=False,
    )
    fit = model.fit(method=method, random_seed=1, progressbar=False)
    logs = np.log(zoo.relative_risk(fit, per=10).draws)
    assert fit.constant_data.dispersion.item() == pytest.approx(1.317772, rel=1e-5)
    np.testing.assert_allclose((logs.mean(["chain", "draw"]) - GNM[0]) / GNM[1], 0, atol=0.1)
    np.testing.assert_allclose(logs.std(["chain", "draw"]), GNM[1], rtol=0.05)


@pytest.mark.parametrize("autocorrelation", [False, True])
def test_matches_regression_with_stratum_indicators(autocorrelation):
    crossover = MODEL.replace(autocorrelation=autocorrelation)
    indicators = {"confounders": "damp + C(month):C(weekday)", "autocorrelation": autocorrelation}
    regression = zoo.DistributedLag(MODEL.data, **examples.LAGS | indicators)
    if not autocorrelation:
        assert crossover.priors.get_fixed_value("dispersion") == pytest.approx(
            regression.priors.get_fixed_value("dispersion"), rel=1e-4
        )
    fits = [model.fit(**NORMAL_DRAWS | {"draws": 2000}) for model in (crossover, regression)]
    assert_same_posterior(*(fit.posterior.lag_effect for fit in fits))
    assert zoo.compare(dict(enumerate(fits))).elpd_diff.min() > -1.5


def test_strata_with_no_case_or_one_day_are_dropped_and_counted():
    data = MODEL.data[:121]
    is_empty_stratum = (data.date.dt.month == 2) & (data.date.dt.day_of_week == 0)
    model = MODEL.replace(data=data.assign(visits=data.visits.mask(is_empty_stratum, 0)))
    assert "5 missing a case or a second day in its stratum" in str(model.rows)


def test_term_constant_within_strata_raises():
    with pytest.raises(ValueError, match="constant within strata"):
        MODEL.replace(confounders="C(weekday)")


def test_strata_lie_within_areas():
    """Each area has its own level in each month, which rises with its exposure in that month."""
    rng, days = np.random.default_rng(0), pd.date_range("2001-01-01", periods=120)
    data = pd.MultiIndex.from_product([range(12), days], names=["area", "date"]).to_frame(
        index=False
    )
    level = rng.normal(size=(12, 5))[data.area, data.date.dt.month]
    data["x"] = level + rng.normal(size=len(data))
    data["y"] = rng.poisson(5 * np.exp(0.5 * level + 0.05 * data.x))
    common = {"outcome": "y", "exposure": "x", "confounders": "1", "lags": 0, "area": "area"}
    model = zoo.CaseCrossover(data, **common, strata="month", autocorrelation=False)
    indicators = pd.get_dummies(data.area * 100 + data.date.dt.month)
    glm = sm.GLM(data.y.values, np.c_[data.x, indicators].astype(float), sm.families.Poisson()).fit(
        scale="X2"
    )
    slope = model.fit(**NORMAL_DRAWS | {"draws": 2000}).posterior.lag_effect
    assert slope.mean() == pytest.approx(glm.params[0], abs=0.1 * glm.bse[0])
    assert slope.std() == pytest.approx(glm.bse[0], rel=0.05)


def test_loo_raises_if_fold_contains_whole_stratum():
    with pytest.raises(ValueError, match="whole stratum"):
        zoo.loo(examples.fit("crossover"), folds=2, block_days=40, progressbar=False)
