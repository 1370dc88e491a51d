"""The translations in docs/from-r.md, against R's numbers from r/from_r.R."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import data_loaders
import zoo

FROM_R = pd.read_csv(Path(__file__).parent / "r/from_r.csv", index_col=["case", "label"])
LAPLACE = {"method": "laplace", "random_seed": 1, "progressbar": False}
SERIES = {
    "outcome": "death",
    "confounders": "ns(time, 98, knots='all') + C(weekday)",
    "autocorrelation": False,
}
SHAPES = {
    "ns": zoo.Spline(knots=[-5, 10, 22]),
    "bs": zoo.Spline(quantiles=[0.1, 0.75, 0.9], degree=2),
}
CONTRAST = {"values": 28, "reference_value": 20}


def compare_with_r(actual, r, centre="mean"):
    """Return, by row, the distance in R's sds and the ratio of the interval widths."""
    assert len(actual) == len(r)
    actual = actual.set_index(r.index)
    return (actual[centre] - r["mean"]).abs() / r.sd, (actual.upper - actual.lower) / (
        r.upper - r.lower
    )


def assert_matches(actual, r, centre="mean"):
    distances, widths = compare_with_r(actual, r, centre)
    assert (distances <= 0.25).all()
    assert widths.between(0.9, 1.1).all()


def test_integer_lags():
    model = zoo.DistributedLag(data_loaders.chicago(), exposure="o3", lags=3, **SERIES)
    assert_matches(zoo.relative_risk(model.fit(**LAPLACE), per=10).table, FROM_R.loc["integer"])
    assert_matches(zoo.classical_risk(model, per=10).table, FROM_R.loc["integer"])


@pytest.fixture(scope="module", params=SHAPES)
def crossbasis(request):
    model = zoo.DistributedLag(
        data_loaders.chicago(),
        exposure="temp",
        lags=30,
        lag_shape=zoo.Spline(df=5),
        exposure_shape=SHAPES[request.param],
        **SERIES,
    )
    return model.fit(**LAPLACE), lambda case: FROM_R.loc[f"{request.param} {case}"]


def test_crosspred(crossbasis):
    fit, r = crossbasis
    overall = zoo.exposure_response(
        fit, values=r("overall").index.astype(float), reference_value=21
    )
    assert_matches(overall.table, r("overall"))
    assert_matches(zoo.lag_response(fit, values=30, reference_value=21).table, r("lags"))


def test_least_risk_matches_r(crossbasis):
    fit, r = crossbasis
    assert_matches(zoo.least_risk(fit).table, r("least"))


@pytest.mark.parametrize("direction", ["backward", "forward"])
def test_attrdl(crossbasis, direction):
    fit, r = crossbasis
    actual = zoo.attributable(fit, reference=21, direction=direction).table
    assert_matches(actual.query("range == 'all' and effect == 'fraction'"), r(direction[:4]))


def test_gnm_on_sparse_counts_needs_its_subset():
    data = data_loaders.chicago()
    data["rare"] = (data.resp - 13).clip(lower=0)
    model = zoo.CaseCrossover(
        data, outcome="rare", exposure="temp", confounders="1", lags=0, autocorrelation=False
    )
    actual = zoo.relative_risk(model.fit(**LAPLACE), per=10).table.tail(1)
    assert_matches(actual, FROM_R.loc["gnm subset"])
    assert compare_with_r(actual, FROM_R.loc["gnm whole"])[1].item() > 1.1


@pytest.fixture(scope="module")
def summers():
    """Treat each summer as a city: return the effects and a table of mean temperatures."""
    data = data_loaders.chicago()
    years = data[data.date.dt.month.between(5, 9)].groupby(data.date.dt.year)
    arguments = SERIES | {"exposure": "temp", "lags": 0, "confounders": "C(weekday)"}
    effects = {
        year: zoo.relative_risk(zoo.DistributedLag(days, **arguments).fit(**LAPLACE), per=10)
        for year, days in years
    }
    return effects, years.temp.mean().to_frame("warmth")


def compute_pooled_and_city_effects(summers, **options):
    pooled = zoo.pool(*summers, independent=True, **options)
    cities, slopes = (
        x.table.drop_duplicates(by, keep="last")
        for x, by in [(pooled, "city"), (pooled.predictors, "predictor")]
    )
    return pd.concat([cities[:1], slopes]), cities[1:]


def test_mixmeta_with_tau_fixed_at_r_estimate(summers):
    """With tau held at R's estimate the models are the same, so the usual criterion applies."""
    tau = FROM_R.loc["tau"]["mean"].item()
    coefficients, cities = compute_pooled_and_city_effects(summers, priors={"tau": tau})
    assert_matches(coefficients, FROM_R.loc["mixmeta"])
    assert_matches(cities, FROM_R.loc["blup exact"])
    # The intervals of blup itself do not match: it overstates their variance.
    assert (compare_with_r(cities, FROM_R.loc["blup"])[1] < 1).all()


def test_mixmeta_with_tau_unknown(summers):
    """Averaging over tau moves the weights, so means get half an sd. It widens intervals about as
    a t on 11 degrees of freedom would, by 12%, which with the usual 10% allows up to 25%."""
    coefficients, cities = compute_pooled_and_city_effects(summers)
    distances, widths = compare_with_r(coefficients, FROM_R.loc["mixmeta"])
    assert (distances <= 0.5).all()
    assert widths.between(0.9, 1.25).all()
    assert (compare_with_r(cities, FROM_R.loc["blup"])[0] <= 0.5).all()


@pytest.fixture(scope="module")
def mediation_fit():
    return zoo.Mediation(
        data_loaders.chicago(),
        outcome="death",
        exposure="temp",
        mediator="o3",
        confounders="dptp",
        months=range(5, 10),
        mediator_model="linear",
        exposure_df=1,
        interaction="linear",
        autocorrelation=False,
    ).fit(**LAPLACE)


def test_cmest(mediation_fit):
    r, cde_options = FROM_R.loc["cmest"], CONTRAST | {"mediator_value": 20}
    assert_matches(
        zoo.controlled_direct_effect(mediation_fit, **cde_options).table, r.loc[["Rcde"]]
    )
    assert_matches(zoo.mediation_effects(mediation_fit, **CONTRAST).table, r["Rpnde":"Rte"])
    # ERintref does not match: docs/from-r.md describes two errors in CMAverse's formulas.
    parts = zoo.four_way_decomposition(mediation_fit, **cde_options).table.set_index("effect")
    assert_matches(parts.loc[["CDE", "INTmed", "PIE"]], r.loc[["ERcde", "ERintmed", "ERpnie"]])
    assert_matches(
        zoo.proportion_mediated(mediation_fit, **CONTRAST).table, r.loc[["pm"]], "median"
    )


def test_mediate(mediation_fit):
    draws = zoo.mediation_effects(mediation_fit, **CONTRAST).draws
    direct, indirect, total = (draws.sel(effect=x).values.ravel() for x in ("PNDE", "PNIE", "TE"))
    # ADE and ACME, control and then treated, as shares of the mean count at the control.
    shares = np.array([direct - 1, total - indirect, indirect - 1, total - direct])
    lower, upper = np.quantile(shares, [0.025, 0.975], axis=1)
    actual = pd.DataFrame({"mean": shares.mean(axis=1), "lower": lower, "upper": upper})
    assert_matches(actual, FROM_R.loc["mediate"])
    treated = FROM_R.loc["proportion"].loc[["treated"]]
    assert_matches(zoo.proportion_mediated(mediation_fit, **CONTRAST).table, treated, "median")
