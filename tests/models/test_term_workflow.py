"""Every smooth, spatial and individual term, through the whole workflow."""

from concurrent.futures import ThreadPoolExecutor
from functools import cache

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import data_loaders
import zoo
from comparing import assert_same_posterior
from synthetic import NORMAL_DRAWS
from zoo.checks.conformance.check_model import CHECKS
from zoo.fits import record

DISTRICTS = data_loaders.synthetic_districts(2, 3)
DATA = DISTRICTS.summers.query("date < '2021-08-10'").assign(
    wind=lambda x: np.where(x.date.dt.day % 3, "east", "west"), pair=lambda x: x.area < "D0004"
)
COMMON = {
    "outcome": "deaths",
    "exposure": "temp",
    "confounders": "1",
    "lags": 0,
    "autocorrelation": False,
}
AREAS = {"area": "area", "date_effect": False, "family": "poisson"}
SPATIAL = AREAS | {"adjacency": data_loaders.find_adjacency(DISTRICTS.outlines)}
ARGUMENTS = {
    "surface": AREAS
    | {
        "lags": 5,
        "exposure_shape": zoo.PSpline(4),
        "lag_shape": zoo.PSpline(4),
        "modifier": "wind",
    },
    "steps": AREAS
    | {"lags": 2, "exposure_shape": zoo.Strata([22, 26]), "lag_shape": zoo.Threshold(2, "below")},
    "walks": AREAS
    | {"confounders": "s(time, df=6) + rw1(weekday, cyclic=True, by=pair) + (1|area:month)"},
    "spatial": SPATIAL
    | {"confounders": "bym2(area)", "random_slopes": "bym2", "exposure_shape": zoo.Threshold(24)},
    "subjects": {"subject": "area", "strata": "month", "confounders": "rw2(weekday)"},
}
SWAPPED_PRIORS = {
    "surface": ("lag_surface_lag_sd", zoo.Prior("Uniform", lower=0.3, upper=0.4)),
    "walks": ("s_time_sd", zoo.Prior("Uniform", lower=0.3, upper=0.4)),
    "spatial": ("bym2_area_mixing", zoo.Prior("Uniform", lower=0.3, upper=0.4)),
    "subjects": ("rw2_weekday_sd", zoo.Prior("Uniform", lower=0.3, upper=0.4)),
}
every_kind = pytest.mark.parametrize("kind", ARGUMENTS)


@cache
def declare_model(kind):
    model_type = zoo.CaseCrossover if kind == "subjects" else zoo.DistributedLag
    return model_type(DATA, **COMMON | ARGUMENTS[kind])


@cache
def fit_model(kind):
    return declare_model(kind).fit(**NORMAL_DRAWS | {"draws": 1000})


def compute_effect(fit):
    return zoo.exposure_response(fit, values=[21, 27], reference_value=25)


@every_kind
def test_check_model_passes(kind):
    assert zoo.sampling_report(fit_model(kind)).sampler.tolist() == ["laplace"]
    assert zoo.check_model(fit_model(kind)).index.unique("check").tolist() == list(CHECKS)


@every_kind
def test_saved_fit_gives_the_same_effects_and_checks(kind, tmp_path):
    zoo.save(fit_model(kind), tmp_path / "fit.nc")
    loaded = zoo.load(tmp_path / "fit.nc")
    assert zoo.model_from(loaded).priors == declare_model(kind).priors
    record._recent.clear()
    pd.testing.assert_frame_equal(
        compute_effect(loaded).table, compute_effect(fit_model(kind)).table
    )
    assert zoo.loo(loaded).at_fault.empty
    assert zoo.diagnose(loaded).table.ok["convergence of parameters"]


@pytest.mark.parametrize("kind", SWAPPED_PRIORS)
def test_swapped_prior_is_honoured(kind):
    name, prior = SWAPPED_PRIORS[kind]
    draws = declare_model(kind).with_priors(**{name: prior}).fit(**NORMAL_DRAWS).posterior[name]
    assert 0.3 <= draws.min() < draws.max() <= 0.4


@every_kind
def test_simulation_study_recovers_its_truth(kind):
    with ThreadPoolExecutor(1) as executor:
        options = {"executor": executor, "progressbar": False, "draws": 100}
        study = zoo.simulation_study(
            fit_model(kind), declare_model(kind), replicates=3, effect=compute_effect, **options
        )
    assert study.failures.empty
    estimates = study.estimates
    np.testing.assert_array_less(
        np.abs(estimates["mean"] - estimates.truth), estimates.upper - estimates.lower
    )


@pytest.mark.slow
@pytest.mark.parametrize("kind", ["surface", "spatial"])
def test_pm_sample_agrees_with_the_default_method(kind):
    model = declare_model(kind)
    with model.build():
        idata = pm.sample(1000, tune=700, chains=2, cores=1, random_seed=1, progressbar=False)
    fits = model.attach(idata), fit_model(kind)
    assert_same_posterior(*(np.log(compute_effect(fit).draws) for fit in fits))
