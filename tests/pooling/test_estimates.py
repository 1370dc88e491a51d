import io

import numpy as np
import pandas as pd
import pytest

import zoo
from outside import shared

FIT_OPTIONS = {"draws": 500, "chains": 1, "progressbar": False, "random_seed": 1}
HEAT_WEIGHTS = [-0.220439, -0.653729, 0.592391, 0.281777]


def load_estimates(name):
    return pd.read_csv(shared() / f"estimates/{name}.csv")


def assert_matches_mixmeta(row, mean, standard_error):
    assert abs(np.log(row["median"]) - mean) < 0.25 * standard_error
    assert np.log(row.upper / row.lower) == pytest.approx(3.92 * standard_error, rel=0.12)


@pytest.mark.parametrize(
    ("levels", "mean", "standard_error", "taus"),
    [
        (None, 0.003708, 0.000511, {"tau": 0.00493}),
        (["state", "city"], 0.003773, 0.00068, {"tau[state]": 0.00298, "tau[city]": 0.00402}),
    ],
)
def test_pooled_ozone_matches_mixmeta(levels, mean, standard_error, taus):
    with pytest.warns(UserWarning, match="10 rows have no estimate"):
        pooled = zoo.pool(zoo.Estimates(load_estimates("o3par")), levels=levels)
    assert_matches_mixmeta(pooled.table.set_index("city").loc["pooled"], mean, standard_error)
    actual = pooled.heterogeneity.table.set_index("measure")["median"]
    assert actual[list(taus)].to_dict() == pytest.approx(taus, rel=0.12)


def test_heat_by_age_matches_mixmeta_and_needs_a_level_for_cities(tmp_path):
    table = load_estimates("tmeanagepar")
    table["age"] = table.agecat.map({"under65": 60, "65to74": 70}).fillna(85)
    estimates = zoo.Estimates(table, contrasts={"heat": HEAT_WEIGHTS})
    with pytest.raises(ValueError, match=r"several rows.*levels=\['city'\]"):
        zoo.pool(estimates, ["age"])
    zoo.save(zoo.pool(estimates, ["age"], levels=["city"]), tmp_path / "pooled.nc")
    predicted = zoo.load(tmp_path / "pooled.nc").predict({"age": [60, 85]}).table
    assert_matches_mixmeta(predicted.iloc[0], 0.0564, 0.01)
    assert_matches_mixmeta(predicted.iloc[1], 0.1117, 0.0096)


def fit_city(seed, exposure_shape):
    rng = np.random.default_rng(seed)
    temp = rng.normal(15 + seed, 5, 400)
    deaths = rng.poisson(30 * np.exp(0.01 * temp))
    data = pd.DataFrame({"date": pd.date_range("2001", periods=400), "temp": temp, "y": deaths})
    options = {"confounders": "1", "exposure_shape": exposure_shape, "autocorrelation": False}
    return zoo.DistributedLag(data, outcome="y", exposure="temp", lags=1, **options).fit(
        **FIT_OPTIONS
    )


@pytest.mark.parametrize("exposure_shape", [None, "spline"])
def test_pooling_an_exported_file_equals_pooling_the_fits(exposure_shape, tmp_path):
    fits = {f"city {seed}": fit_city(seed, exposure_shape) for seed in range(4)}
    text = zoo.Estimates.from_fits(fits).table.to_csv(index=False)
    assert "2001" not in text.split("\n")[1].split("{")[1]
    pooled = zoo.pool(zoo.Estimates(pd.read_csv(io.StringIO(text))))
    zoo.save(pooled, tmp_path / "pooled.nc")
    expected = zoo.pool(fits, independent=True).table
    for actual in (pooled, zoo.load(tmp_path / "pooled.nc")):
        pd.testing.assert_frame_equal(actual.table, expected, rtol=1e-6)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"vcov": [0.1, -0.1, 0.1]}, "not positive definite"),
        ({"coef": [0.1, None, 0.1]}, "coef"),
        ({"city": ["a", "b", "a"]}, "several rows for"),
        ({"city": ["a", "b", "pooled"]}, "pooled"),
    ],
)
def test_invalid_estimates_are_refused(changes, message):
    table = pd.DataFrame({"city": list("abc"), "coef": [0.1, 0.2, 0.3], "vcov": 0.1} | changes)
    with pytest.raises(ValueError, match=message):
        zoo.pool(zoo.Estimates(table))
