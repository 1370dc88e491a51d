import re
from importlib.metadata import version

import numpy as np
import pytest

import data_loaders
import zoo
from synthetic import LATENT, simulate_small_region
from zoo.terms.lags import LagTerms

FIT_OPTIONS = {"draws": 100, "chains": 1, "progressbar": False, "random_seed": 1}
DAYS = data_loaders.chicago()[:400]
COMMON = {"outcome": "death", "exposure": "temp", "confounders": "ns(time, df=14) + ns(dptp, df=3)"}


def declare_spatial_slopes():
    districts = data_loaders.synthetic_districts(3, 3, 2)
    return zoo.DistributedLag(
        districts.summers,
        outcome="deaths",
        exposure="temp",
        area="area",
        lags=[0, 2],
        confounders="rw1(weekday)",
        exposure_shape=zoo.Threshold(24),
        random_slopes="bym2",
        adjacency=data_loaders.find_adjacency(districts.outlines),
        autocorrelation=False,
    )


def declare_subjects():
    cases = DAYS[40:].sample(300, random_state=0)[["date"]].assign(id=range(300))
    rows = data_loaders.add_referent_days(cases, subject="id", lags=1)
    arguments = {"outcome": "case", "exposure": "temp", "lags": 1, "confounders": "1"}
    return zoo.CaseCrossover(rows.merge(DAYS), **arguments, subject="id", autocorrelation=False)


DESIGNS = {
    "dlnm": lambda: zoo.DistributedLag(
        DAYS, **COMMON, lags=10, lag_shape="spline", exposure_shape="spline", modifier="rhum"
    ),
    "penalized framework": lambda: zoo.DistributedLag(
        DAYS, **COMMON, lags=10, lag_shape=zoo.PSpline(5), autocorrelation=False
    ),
    "Conditional Poisson": lambda: zoo.CaseCrossover(
        DAYS, **COMMON | {"confounders": "1"}, lags=5, lag_shape=zoo.Strata([1, 3])
    ),
    "case time series": declare_subjects,
    "disease mapping": declare_spatial_slopes,
    "BART": lambda: zoo.Mediation(DAYS, **COMMON, mediator="o3", trees=10, autocorrelation=False),
}


def assert_describes_fit(text, model):
    for label, knots in model.design.choices.made["knots"].items():
        phrase = re.search(rf"for {re.escape(label)}, (.*?)(;|\. The priors)", text)[1]
        values = list(map(float, re.findall(r"-?\d[\d.e+-]*", phrase)))
        if "evenly spaced" in phrase:
            values = np.linspace(values[1], values[2], int(values[0]))
        np.testing.assert_allclose(values, knots, atol=0.002 * np.ptp(knots))
    for terms in model.declaration.find(LagTerms):
        phrase = re.search(r"at lags? (.*?) \(in", text)[1]
        lags = list(map(int, re.findall(r"\d+", phrase)))
        assert list(range(lags[0], lags[1] + 1) if "to" in phrase else lags) == list(terms.lags)
    for name, (prior, meaning, _) in model.priors.table.iterrows():
        assert f"{name} ({meaning}), {prior}" in text
    assert f"used {len(model.design.training_rows):,} of" in text
    assert f"PyMC {version('pymc')}" in text


@pytest.mark.parametrize("reference", DESIGNS)
def test_the_paragraph_has_each_knot_lag_and_prior(reference, tmp_path):
    model = DESIGNS[reference]()
    fit = model.fit(**FIT_OPTIONS, tune=50)
    text = zoo.describe_methods(fit)
    assert_describes_fit(text, model)
    assert reference in text.split("References:")[1]
    zoo.save(fit, tmp_path / "fit.nc")
    assert zoo.describe_methods(zoo.load(tmp_path / "fit.nc")) == text


@pytest.mark.slow
def test_the_paragraph_of_a_latent_exposure_has_each_knot_lag_and_prior():
    model = zoo.LatentExposure(*simulate_small_region(), **LATENT, autocorrelation=False)
    text = zoo.describe_methods(model.fit(**FIT_OPTIONS, tune=100))
    assert_describes_fit(text, model)
    assert "Holloman" in text


def test_labels_stay_text_and_reach_the_diagnosis():
    labels = {"temp": "<i>{0}</i> $T$ %s", "death": "all-cause mortality"}
    fit = zoo.DistributedLag(DAYS, **COMMON, labels=labels, autocorrelation=False).fit(
        **FIT_OPTIONS
    )
    text = zoo.describe_methods(fit)
    assert type(text) is str
    assert labels["temp"] in text
    findings = " ".join(zoo.diagnose(fit).table.finding)
    assert labels["death"] in findings
    assert not re.search(r"\bdeath\b", findings)
