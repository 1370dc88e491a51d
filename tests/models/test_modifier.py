from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from statsmodels.api import families

import zoo
from synthetic import NORMAL_DRAWS, simulate_heat_and_ozone

ARGUMENTS = {"outcome": "visits", "exposure": "ozone", "lags": 1, "autocorrelation": False}


@pytest.fixture(scope="module")
def modified_study():
    data = simulate_heat_and_ozone(days=900)
    log_risk = (0.004 + 0.002 * data.damp) * (data.ozone - 40) + 0.1 * data.damp
    data["visits"] = np.random.default_rng(0).poisson(100 * np.exp(log_risk))
    model = zoo.DistributedLag(data, **ARGUMENTS, confounders="1", modifier="damp")
    return data, model, model.fit(**NORMAL_DRAWS | {"draws": 2000})


def test_a_modified_effect_and_its_contrast_match_a_regression_with_products(modified_study):
    data, _, fit = modified_study
    table = data.assign(before=data.ozone.shift())
    formula = "visits ~ (ozone + before) * damp"
    glm = smf.glm(formula, table, family=families.Poisson()).fit(scale="X2")
    low, high = (zoo.relative_risk(fit, per=1, modifier_value=value) for value in (-1, 1))
    change = "ozone:damp + before:damp"
    for actual, hypothesis in (
        (high, f"ozone + before + {change}"),
        (zoo.contrast(high, low), f"{change} + {change}"),
    ):
        exact, logs = glm.t_test(hypothesis), np.log(actual.draws.sel(lag="cumulative"))
        assert abs(logs.mean() - exact.effect.item()) < 0.1 * exact.sd.item()
        assert logs.std() == pytest.approx(exact.sd.item(), rel=0.06)
    assert "damp is at 1." in high.caption


def test_burden_uses_per_day_modifier_values(modified_study):
    data, _, fit = modified_study
    draw, centred = fit.posterior.isel(chain=0, draw=0), data.damp - data.damp[1:].mean()
    log_risk = sum(
        (draw.lag_effect.values[lag] + draw.lag_modifier.values[lag] * centred)
        * (data.ozone.shift(lag) - 30)
        for lag in (0, 1)
    )
    direct = np.average(1 - np.exp(-log_risk[1:]), weights=data.visits[1:])
    assert zoo.attributable(fit, 30).draws.values[0, 0, 0, 1] == pytest.approx(direct)
    with pytest.raises(ValueError, match="looks backwards"):
        zoo.attributable(fit, 30, direction="forward")
    with pytest.raises(ValueError, match="outside the data"):
        zoo.exposure_response(fit, modifier_value=50)


def test_modifier_main_effect_is_added_only_if_not_in_confounders(modified_study):
    model = modified_study[1]
    assert "modifier_effect" in model.priors
    assert "modifier_effect" not in model.replace(confounders="ns(damp, df=3)").priors
    assert "modifier_effect" not in model.replace(confounders="ns(time, 4)", modifier="time").priors


@pytest.mark.slow
def test_londons_small_areas_match_gnm_overall_and_by_deprivation(shared_data):
    model = zoo.CaseCrossover(
        pd.read_csv(shared_data / "england/london_small_areas.csv.gz"),
        outcome="deaths",
        exposure="tmean",
        area="area",
        strata=["year", "month"],
        confounders="ns(doy, df=3, knots='all'):C(year) + C(weekday)",
        lags=3,
        lag_shape=zoo.Spline(knots=[1]),
        exposure_shape=zoo.Spline(quantiles=[0.5, 0.9]),
        autocorrelation=False,
    )
    settings = {"method": "laplace", "random_seed": 1, "progressbar": False}
    overall, modified = model.fit(**settings), model.replace(modifier="deprivation").fit(**settings)
    from_r = pd.read_csv(Path(__file__).parents[1] / "r/small_areas.csv")
    for level, r in from_r.groupby("deprivation"):
        fit, value = (overall, None) if level == "all" else (modified, float(level))
        actual = zoo.exposure_response(
            fit, values=r.exposure, reference_value=16, modifier_value=value
        ).table.set_index(r.index)
        assert ((actual["mean"] - r["mean"]).abs() <= 0.25 * r.sd).all()
        np.testing.assert_allclose(actual.upper - actual.lower, r.upper - r.lower, rtol=0.1)
