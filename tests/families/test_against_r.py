"""The binomial and negbinomial2 families, against R's numbers from r/families.R."""

import json
from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import data_loaders
import zoo

R_DIRECTORY = Path(__file__).parents[1] / "r"
FROM_R = pd.read_csv(R_DIRECTORY / "families.csv", index_col="case")
ARGUMENTS = {
    "chicago negbinomial2": {"outcome": "death"},
    "chicago binomial": {"outcome": "cvd", "trials": "death"},
    "areas negbinomial2": {"outcome": "visits"},
    "areas binomial": {"outcome": "positive", "trials": "tests"},
}


@cache
def create_model(case):
    source, family = case.split()
    arguments = ARGUMENTS[case] | {"family": family, "lags": 1, "autocorrelation": False}
    if source == "chicago":
        confounders = "ns(time, df=28) + ns(temp, df=4) + C(weekday)"
        return zoo.DistributedLag(
            data_loaders.chicago(), exposure="o3", confounders=confounders, **arguments
        )
    data = pd.read_csv(R_DIRECTORY / "families_areas.csv")
    return zoo.DistributedLag(
        data, exposure="x", confounders="1", area="area", date_effect=False, **arguments
    )


def assert_matches_r(effects, case, tolerance):
    """Compare estimates in units of R's standard errors, and the standard errors by ratio."""
    table, expected = effects.table, FROM_R.loc[case]
    errors = (np.log(table["median"].values) - expected.log_ratio.values) / expected.se.values
    np.testing.assert_array_less(np.abs(errors), tolerance)
    np.testing.assert_allclose(table.sd / table["median"], expected.se, rtol=tolerance / 2)


@pytest.mark.parametrize("case", ARGUMENTS)
def test_classical_risk_matches_r(case):
    assert_matches_r(zoo.classical_risk(create_model(case), per=10), case, 1e-3)


def test_clustered_binomial_standard_errors_match_r():
    model = create_model("areas binomial").replace(date_effect=True)
    assert_matches_r(zoo.classical_risk(model, per=10), "clustered", 1e-3)


@pytest.mark.parametrize("case", ARGUMENTS)
@pytest.mark.parametrize(
    ("method", "sampler"),
    [
        ("laplace", "laplace"),
        pytest.param("mcmc", "split_hmc", marks=[pytest.mark.slow, pytest.mark.study]),
    ],
)
def test_posterior_matches_r(case, method, sampler):
    fit = create_model(case).fit(method=method, random_seed=1, progressbar=False)
    assert json.loads(fit.declaration.sampling)["samplers"] == {"outcome": sampler}
    assert_matches_r(zoo.relative_risk(fit, per=10), case, 0.15)
    expected = FROM_R.loc[case].iloc[0]
    if case.endswith("negbinomial2"):
        # Maximum likelihood ignores the coefficients' degrees of freedom, so its size is larger.
        sizes = fit.posterior["size"].values
        assert 0 < expected["size"] - np.median(sizes) < expected.size_se
        assert sizes.std() == pytest.approx(expected.size_se, rel=0.25)
