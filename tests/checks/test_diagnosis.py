import matplotlib.pyplot as plt
import numpy as np
import pytest

import data_loaders
import examples
import inside
import zoo
from synthetic import (
    MEDIATION,
    NORMAL_DRAWS,
    counts,
    persistent,
    simulate_heat_and_ozone,
    simulate_small_region,
)
from zoo.fits.draws import get_draws

DATA = simulate_heat_and_ozone()
MODEL = zoo.Mediation(DATA, **MEDIATION, mediator_model="linear")


def get_problems(model):
    return zoo.diagnose(model.fit(**NORMAL_DRAWS | {"draws": 1000})).problems


@pytest.mark.parametrize("seed", range(3))
def test_correct_model_passes_all_checks(seed):
    assert get_problems(MODEL.replace(data=simulate_heat_and_ozone(seed))).empty


def test_each_misspecification_fails_only_its_check():
    rng = np.random.default_rng(0)
    autocorrelated_counts = counts(rng, DATA.visits * np.exp(0.2 * persistent(rng, 500, 0.6)), 1)
    independent = MODEL.replace(autocorrelation=False)
    misspecified_models = {
        "dispersion": independent.replace(family="poisson"),
        "autocorrelation of the outcome": independent.replace(
            data=DATA.assign(visits=autocorrelated_counts)
        ),
        "autocorrelation of the mediator": independent.replace(
            data=DATA.assign(ozone=DATA.ozone + 8 * persistent(rng, 500, 0.8))
        ),
        "learning from the data": MODEL.with_priors(
            mediator_effect=zoo.Prior("Normal", mu=0.008, sigma=1e-4)
        ),
        "overlap": MODEL.replace(data=DATA.assign(damp=DATA.heat + rng.normal(0, 0.5, 500))),
    }
    for check, model in misspecified_models.items():
        assert list(get_problems(model).index) == [check]


def test_same_day_correlation_is_detected_without_date_effect():
    data = simulate_small_region(days=200, areas=6, shock=0.15)[0]
    model = zoo.DistributedLag(
        data,
        outcome="deaths",
        exposure="ambient",
        confounders="1",
        area="area",
        lags=1,
        date_effect=False,
        autocorrelation=False,
    )
    assert "date_effect=True" in get_problems(model).advice["same-day correlation"]


@pytest.mark.slow
def test_chicago_reports_influential_days_and_mediator_autocorrelation():
    model = zoo.Mediation(
        data_loaders.chicago(),
        outcome="death",
        exposure="temp",
        mediator="o3",
        months=range(5, 11),
        confounders="ns(dptp, df=6) + C(weekday) + ns(doy, df=6)*C(year)",
        autocorrelation=False,
    )
    problems = get_problems(model)
    assert "1995-07-15" in problems.advice["influential days"]
    assert "0.41" in problems.finding["autocorrelation of the mediator"]


@pytest.mark.slow
@pytest.mark.xdist_group("latent")
def test_latent_model_reports_prior_dominated_simulator_variance():
    fit = examples.fit("latent")
    assert "simulator_variance" in zoo.diagnose(fit).table.finding["learning from the data"]
    fit["sample_stats"]["diverging"] = fit.sample_stats.diverging | (fit.sample_stats.draw == 3)
    assert "divergences" in zoo.diagnose(fit).problems.index
    assert "divergences" in repr(zoo.relative_risk(fit))


def test_unconverged_parameter_is_reported_in_diagnosis_and_effects():
    fit = examples.fit("lags").copy(deep=True)
    fit.posterior.intercept[0] += 1
    assert "intercept" in zoo.diagnose(fit).problems.finding["convergence of parameters"]
    assert "not converged" in repr(zoo.relative_risk(fit))


@pytest.mark.parametrize("kind", examples.MODEL_NAMES)
def test_replicates_have_the_predictive_mean_and_variance(kind):
    fit = zoo.posterior_predictive(examples.fit(kind))
    for name, replicates in fit.posterior_predictive.data_vars.items():
        predictive = inside.predictive(examples.model(kind), get_draws(fit), name)
        errors = (replicates.values.reshape(2000, -1) - predictive.mean) / predictive.variance**0.5
        assert (errors.mean(), errors.var()) == pytest.approx((0, 1), abs=0.02)
        assert replicates.values.mean() == pytest.approx(
            fit.observed_data[name].values.mean(), rel=0.01
        )
    assert "predictive band" in zoo.plot_predictive(fit)[0].get_title()
    assert len(zoo.diagnose(fit).table) >= 7
    plt.close("all")
