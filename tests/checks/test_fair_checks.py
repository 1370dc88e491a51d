"""Checks must fail when a result is unreliable, and only then."""

import json

import numpy as np
import pandas as pd
import pytest

import data_loaders
import examples
import zoo
from synthetic import NORMAL_DRAWS, counts, simulate_heat_and_ozone

INDEPENDENT = examples.LAGS | {"autocorrelation": False, "confounders": "heat + damp", "lags": 0}
DATA = simulate_heat_and_ozone()


def fit_model(data=DATA, model_class=zoo.DistributedLag, **arguments):
    return model_class(data, **INDEPENDENT | arguments).fit(**NORMAL_DRAWS)


def get_finding(fit, name, effects=None):
    return zoo.diagnose(fit, effects).table.loc[name]


@pytest.mark.parametrize("family", ["quasipoisson", "poisson"])
@pytest.mark.parametrize("level", [0.1, 0.5])
def test_case_crossover_poisson_counts_pass_dispersion_check(level, family):
    data = simulate_heat_and_ozone(days=1461, level=level, dispersion=1)
    finding = get_finding(fit_model(data, zoo.CaseCrossover, family=family), "dispersion")
    assert finding.ok
    assert float(finding.finding.split(" times")[0].split()[-1]) == pytest.approx(1, abs=0.15)


def test_nonconstant_dispersion_is_detected():
    rng = np.random.default_rng(0)
    data = simulate_heat_and_ozone(days=1500).assign(size=np.tile([5, 5, 500], 500))
    by_size = data.assign(visits=rng.poisson(rng.gamma(50, data["size"] / 50)))
    unusual = (data.ozone - 1.5 * data.heat - 3 * data.damp - 2.5).abs() > 8
    noisy, plain = (counts(rng, np.full(1500, 60), dispersion) for dispersion in (6, 1))
    by_exposure = data.assign(visits=np.where(unusual, noisy, plain))
    for fit in (fit_model(by_size, expected="size"), fit_model(by_exposure)):
        finding = get_finding(fit, "dispersion")
        assert not finding.ok
        assert "too narrow. One dispersion" in finding.advice


@pytest.mark.parametrize("size", [1, 40], ids=["heat wave", "smoke"])
def test_sparse_exposure_passes_overlap_check(size):
    rng = np.random.default_rng(0)
    episodes = (rng.random(500) < 0.1) * rng.integers(1, size + 1, 500)
    finding = get_finding(fit_model(DATA.assign(ozone=episodes)), "overlap")
    assert finding.ok
    assert "comparable days at 0" in finding.finding


def test_episodes_that_the_confounders_determine_have_no_overlap():
    wave = DATA.index % 10 == 0
    data = DATA.assign(ozone=wave, damp=wave + DATA.damp / 20)
    assert not get_finding(fit_model(data), "overlap").ok


def test_seasonal_temperature_passes_overlap_check():
    data = data_loaders.chicago().head(1461)
    arguments = {"outcome": "death", "exposure": "temp", "confounders": "ns(time, df=28)"}
    for shape in (None, "spline"):
        assert get_finding(fit_model(data, **arguments, exposure_shape=shape), "overlap").ok


def test_diagnose_raises_for_effects_of_another_fit():
    fit = fit_model()
    matching_effects, other_data = zoo.relative_risk(fit), fit_model(simulate_heat_and_ozone(1))
    others = [zoo.relative_risk(other) for other in (fit_model(confounders="damp"), other_data)]
    for effects in (*others, zoo.combine({"own": matching_effects})):
        with pytest.raises(ValueError, match="this fit alone"):
            zoo.diagnose(fit, effects)
    assert zoo.diagnose(fit, matching_effects).ok


def test_effects_match_their_fit_after_save_and_load(tmp_path):
    zoo.save(fit := fit_model(), tmp_path / "fit.nc")
    assert zoo.diagnose(zoo.load(tmp_path / "fit.nc"), zoo.relative_risk(fit)).ok


def simulate_smoke(rng, x):
    burning = rng.random(len(x)) < 1 / (1 + np.exp(1.5 - 0.25 * (x - 25)))
    return np.where(burning, rng.gamma(2, 20, len(x)), 0)


@pytest.mark.parametrize(
    ("mediator", "slope", "ok"),
    [
        (simulate_smoke, 0.01, False),
        (lambda rng, x: 2 * x + rng.normal(0, 10 * np.exp(0.1 * (x - 25))), 0.01, False),
        (lambda rng, x: 2 * x + rng.normal(0, 10 * np.exp(0.1 * (x - 25))), 0, True),
        (lambda rng, x: 2 * x + rng.normal(0, 10, len(x)), 0.01, True),
    ],
    ids=["smoke", "fanning out", "harmless", "even"],
)
def test_mediator_heteroscedasticity_fails_only_if_it_affects_the_effect(mediator, slope, ok):
    rng = np.random.default_rng(0)
    x = rng.normal(25, 4, 3000)
    data = pd.DataFrame(
        {"date": pd.date_range("2010", periods=3000), "x": x, "m": mediator(rng, x)}
    )
    data["y"] = rng.poisson(25 * np.exp(slope * data.m))
    roles = {"outcome": "y", "exposure": "x", "mediator": "m", "confounders": "1"}
    model = zoo.Mediation(data, **roles, mediator_model="linear", autocorrelation=False)
    fit = model.fit(**NORMAL_DRAWS)
    effects = zoo.mediation_effects(fit, values=[31], reference_value=25)
    finding = get_finding(fit, "spread of the mediator", effects)
    assert finding.ok == ok, finding.finding


def test_mediator_convergence_uses_total_residual_sd():
    fit = examples.fit("linear").copy(deep=True)
    posterior = fit.posterior
    total_sd = np.hypot(posterior.mediator_sigma, posterior.mediator_date_sd).values
    covariance = (posterior.mediator_date_sd**2 * posterior.mediator_date_persistence).values
    posterior.mediator_sigma[0] /= 10
    variance = total_sd[0] ** 2 - posterior.mediator_sigma.values[0] ** 2
    posterior.mediator_date_sd[0] = np.sqrt(variance)
    posterior.mediator_date_persistence[0] = covariance[0] / variance
    assert get_finding(fit, "convergence of parameters").ok
    assert not zoo.mediation_effects(fit).cautions
    posterior.mediator_date_sd[0] *= 2
    assert "residual sd of ozone" in zoo.mediation_effects(fit).caption


@pytest.mark.parametrize(("used", "advice"), [(0.95, "target_accept=0.99"), (0.99, "Loosen")])
def test_divergence_advice_depends_on_current_target_accept(used, advice):
    fit = fit_model()
    sampling = json.loads(fit.declaration.sampling) | {"target_accept": used}
    fit["declaration"].attrs["sampling"] = json.dumps(sampling)
    fit["sample_stats"] = (fit.posterior.intercept > 0).to_dataset(name="diverging")
    for text in (get_finding(fit, "divergences").advice, zoo.relative_risk(fit).caption):
        assert advice in text
        assert "target_accept=0.95" not in text


@pytest.mark.parametrize("kept", [58, 400])
def test_compare_refits_to_shared_rows(kept):
    data = DATA.assign(copy=DATA.damp.where(DATA.index < kept))
    fits = {"all": fit_model(data), "few": fit_model(data, confounders="heat + copy")}
    table = zoo.compare(fits, progressbar=False)
    assert table.refitted.to_dict() == {"all": True, "few": False}
    assert table.rows_left_out.to_dict() == {"all": 500 - kept, "few": 0}
    # On the same rows the models are identical, so they differ only by Monte Carlo error.
    assert table.elpd_diff.abs().max() < 1
    assert f"Fitted to {kept} of 500 rows." in zoo.relative_risk(fits["few"]).caption
    both = zoo.combine({name: zoo.relative_risk(fit, per=10) for name, fit in fits.items()})
    assert f"500 of 500 rows [all]; {kept} of 500 rows [few]" in both.caption


def test_compare_raises_if_shared_rows_are_too_few():
    data = DATA.assign(late=DATA.index > 300, copy=DATA.damp.where(DATA.index < 58))
    fits = {"all": fit_model(data, confounders="late"), "few": fit_model(data, confounders="copy")}
    with pytest.raises(ValueError, match="500 rows, but the fits share only 58"):
        zoo.compare(fits)
