from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import zoo
from comparing import assert_recovers
from synthetic import NORMAL_DRAWS

R_RESULTS_DIRECTORY = Path(__file__).parents[1] / "r"
CITY_PREDICTORS = pd.DataFrame(
    {"coast": ["no", "yes"] * 3, "height": [3, 1, 4, 1, 5, 9]}, list("ABCDEF")
)


def compute_log_risk(x, city):
    """The minimum is at 15 for inland cities. Coastal cities have an additional linear term."""
    return 0.001 * (x - 15) ** 2 + 0.004 * (CITY_PREDICTORS.coast[city] == "yes") * (x - 15)


def simulate_table(city, days=1000):
    """The cities share their weather and their epidemics, and differ in their mean temperature."""
    weather, epidemics = np.random.default_rng(0).normal(size=(2, days))
    rng = np.random.default_rng(ord(city))
    x = rng.uniform(12, 16) + 5 * weather + rng.normal(size=days)
    lagged = np.convolve(compute_log_risk(x, city), [0.6, 0.4])[:days]
    deaths = rng.poisson(400 * np.exp(lagged + 0.05 * epidemics))
    return pd.DataFrame({"date": pd.date_range("2001", periods=days), "deaths": deaths, "temp": x})


def fit_city(city, **arguments):
    arguments = {"exposure_shape": zoo.Spline(knots=[14], degree=2), "lags": 1} | arguments
    model = zoo.DistributedLag(
        simulate_table(city),
        outcome="deaths",
        exposure="temp",
        confounders="1",
        autocorrelation=False,
        **arguments,
    )
    return model.fit(**NORMAL_DRAWS | {"draws": 1000})


@pytest.fixture(scope="module")
def fits():
    return {city: fit_city(city) for city in CITY_PREDICTORS.index}


@pytest.fixture(scope="module")
def pooled(fits):
    return zoo.pool(fits, CITY_PREDICTORS[["coast"]])


def test_known_curves_and_a_categorical_predictor_are_recovered(pooled):
    x = np.array([5, 10, 25])
    for city in CITY_PREDICTORS.index:
        actual = zoo.exposure_response(pooled[city], values=x, reference_value=15)
        assert_recovers(actual.table, np.exp(compute_log_risk(x, city)))
    average = zoo.exposure_response(pooled, values=x, reference_value=15)
    assert_recovers(
        average.table, np.exp((compute_log_risk(x, "A") + compute_log_risk(x, "B")) / 2)
    )
    assert_recovers(zoo.least_risk(pooled["B"]).table, 13)
    assert_recovers(zoo.least_risk(pooled).table, 14)
    increments = pooled.table.query("city == 'pooled'").exposure.values - np.median(
        pooled.exposure_values
    )
    assert set(pooled.predictors.table.predictor) == {"coast[yes]"}
    assert_recovers(pooled.predictors.table, np.exp(0.004 * increments))


def test_with_no_heterogeneity_every_city_has_the_pooled_curve_whatever_its_range(fits):
    fixed = zoo.pool(fits, priors={"tau": 0}, independent=True)
    contrast = {"values": [3, 27], "reference_value": 15}
    common = zoo.exposure_response(fixed, **contrast).draws
    for city in fits:
        np.testing.assert_allclose(zoo.exposure_response(fixed[city], **contrast).draws, common)


def test_shared_noise_widens_the_pooled_interval_from_fits_and_from_effects(fits):
    """Half of each day's variance is shared, so the errors correlate at about a half."""
    contrast = {"values": [22], "reference_value": 15}
    effects = {city: zoo.exposure_response(fit, **contrast) for city, fit in fits.items()}
    unpooled_sd = np.mean([np.log(item.draws).std() for item in effects.values()])
    options = {"predictors": CITY_PREDICTORS[["coast"]], "priors": {"tau": 0}}
    for independent, correlation in ((True, 0), (False, 0.5)):
        from_curves = zoo.exposure_response(
            zoo.pool(fits, independent=independent, **options), **contrast
        )
        from_effects = zoo.pool(effects, independent=independent, **options).draws.sel(
            city="pooled"
        )
        for draws in (from_curves.draws, from_effects):
            expected = unpooled_sd * np.sqrt((1 + 5 * correlation) / 6)
            assert np.log(draws).std() == pytest.approx(expected, rel=0.15)


def test_the_burden_by_city_is_the_direct_sum_and_adds_up_to_the_total(pooled):
    burden = zoo.attributable(pooled, "least_risk", correct_optimism=False)
    assert burden.table.city.unique().tolist() == [*CITY_PREDICTORS.index, "total"]
    attributable_cases = burden.draws.sel(effect="number")
    np.testing.assert_allclose(
        attributable_cases[:, :, :-1].sum("city"), attributable_cases.sel(city="total")
    )
    np.testing.assert_allclose(
        attributable_cases[..., 1:].sum("range"), attributable_cases.sel(range="all")
    )
    data, least_risk = simulate_table("C"), burden.draws.least_risk.sel(city="C").item()
    assert least_risk == pytest.approx(15, abs=1)
    risks = zoo.exposure_response(pooled["C"], values=data.temp[1:-1], reference_value=least_risk)
    following_cases = data.deaths.rolling(2).mean().to_numpy()[2:]
    fraction = np.average(1 - 1 / risks.draws.values[0, :5, 0], axis=1, weights=following_cases)
    actual = attributable_cases.sel(city="C", range="all")[0, :5]
    np.testing.assert_allclose(actual, fraction * data.deaths.sum(), rtol=0.01)
    single_city = zoo.attributable(pooled["C"], "least_risk", correct_optimism=False)
    np.testing.assert_allclose(single_city.draws.sel(effect="number", range="all")[0, :5], actual)


def test_pooled_burden_recovers_the_truth_under_a_scenario_per_city(pooled):
    warmer = {
        city: simulate_table(city).set_index("date").temp + 2 for city in CITY_PREDICTORS.index
    }
    with pytest.raises(ValueError, match=r"In A: .*extrapolate=True"):
        zoo.attributable(pooled, 15, exposure=warmer)
    with pytest.raises(ValueError, match="every city: 'B'"):
        zoo.attributable(pooled, 15, exposure={"A": warmer["A"]})
    burden = zoo.attributable(pooled, 15, {"hot": (15, None)}, exposure=warmer, extrapolate=True)
    truths = [
        np.average(
            (x > 15) * -np.expm1(-compute_log_risk(x, city)),
            weights=np.exp(compute_log_risk(x, city)),
        )
        for city, x in warmer.items()
    ]
    assert_recovers(burden.table.query("effect == 'fraction'")[:-1], truths)


def test_pooled_linear_curves_match_pooled_cumulative_risks():
    lines = {city: fit_city(city, exposure_shape=None) for city in "ABC"}
    from_curves = zoo.pool(lines)
    by_lag = zoo.pool({city: zoo.relative_risk(fit, per=10) for city, fit in lines.items()})
    for city, row in by_lag.table.query("lag == 'cumulative'").set_index("city").iterrows():
        actual = zoo.relative_risk(from_curves[city], per=10).table.iloc[0]
        assert abs(actual["median"] - row["median"]) < 0.12 * row.sd
        assert actual.upper - actual.lower == pytest.approx(row.upper - row.lower, rel=0.15)
    assert len(from_curves.plot().get_yticks()) == 4
    plt.close("all")


def test_pool_is_reproducible_and_different_inputs_use_different_random_streams(fits, pooled):
    np.testing.assert_array_equal(
        zoo.pool(fits, CITY_PREDICTORS[["coast"]]).city_draws, pooled.city_draws
    )
    first, second = (zoo.pool({city: fits[city] for city in part}) for part in ("ABC", "DEF"))
    assert abs(
        np.corrcoef(first.regression_draws[:, 0, 0], second.regression_draws[:, 0, 0])[0, 1]
    ) < 4 / np.sqrt(4000)


def test_pooled_curves_and_effects_round_trip_through_a_file(fits, pooled, tmp_path):
    zoo.save(pooled, tmp_path / "curves.nc")
    loaded = zoo.load(tmp_path / "curves.nc")
    assert repr(loaded) == repr(pooled)
    assert repr(zoo.attributable(loaded, 15)) == repr(zoo.attributable(pooled, 15))
    effects = {city: zoo.exposure_response(fit, [0.1, 0.9]) for city, fit in fits.items()}
    points = zoo.pool(effects, CITY_PREDICTORS)
    zoo.save(points, tmp_path / "effects.nc")
    loaded = zoo.load(tmp_path / "effects.nc")
    assert loaded.draws.identical(points.draws)
    assert repr([loaded, loaded.predictors]) == repr([points, points.predictors])
    assert len(loaded.plot(exposure_quantile=0.9).get_yticks()) == 7
    plt.close("all")


def test_pooled_curve_is_plotted_as_lines_with_the_legend_outside_the_axes(fits, pooled):
    effects = zoo.pool({city: zoo.exposure_response(fits[city]) for city in "ABC"})
    for result, cities in ((pooled, 6), (effects, 3)):
        axis = result.plot()
        axis.figure.canvas.draw()
        lengths = [len(line.get_xdata()) for line in axis.lines if line.get_gid()]
        assert lengths == [63] * (cities + 1)
        assert not axis.get_legend().get_window_extent().overlaps(axis.bbox)
    by_lag = [zoo.lag_response(fits[city]) for city in "AB"]
    for result in (zoo.pool(dict(enumerate(by_lag))), zoo.contrast(*by_lag)):
        titles = [axis.get_title() for axis in result.plot()]
        assert titles == ["At the 0.01 quantile", "At the 0.99 quantile"]
    assert len(pooled.plot(exposure_quantile=0.95).get_yticks()) == 7
    plt.close("all")
    # A curve's draws are smooth, so that sums along it have the correct variance.
    logs = np.log(effects.draws.sel(city="pooled", lag="cumulative")).values.reshape(4000, -1)
    assert np.corrcoef(logs[:, 10], logs[:, 11])[0, 1] > 0.95


def test_incompatible_fits_and_unsupported_arguments_raise(fits, pooled):
    for shape, message in (
        (zoo.Spline(df=2), "degree or their number of knots"),
        (zoo.Spline(knots=[20], degree=2), "neither the same values nor the same quantiles"),
    ):
        with pytest.raises(ValueError, match=message):
            zoo.pool({"A": fits["A"], "B": fit_city("B", exposure_shape=shape)})
    with pytest.raises(ValueError, match="direction='forward'"):
        zoo.attributable(pooled, 15, direction="backward")
    with pytest.raises(ValueError, match="only the cumulative curve"):
        zoo.exposure_response(pooled, lags=0)
    with pytest.raises(ValueError, match="at least 4 cities"):
        zoo.pool({city: fits[city] for city in "ABC"}, CITY_PREDICTORS)
    with pytest.raises(ValueError, match="independent=True"):
        zoo.pool({city: zoo.exposure_response(pooled[city], 0.9) for city in "AB"})


@pytest.mark.slow
@pytest.mark.filterwarnings("error::UserWarning")
def test_the_two_stage_study_of_ten_regions_matches_dlnm_and_mixmeta(shared_data):
    regions = pd.read_csv(shared_data / "england/regions.csv.gz").groupby("region")
    fits = {
        name: zoo.DistributedLag(
            data,
            outcome="deaths",
            exposure="tmean",
            confounders="ns(time, df=112, knots='all') + C(weekday)",
            lags=21,
            lag_shape=zoo.Spline(df=5),
            exposure_shape=zoo.Spline(quantiles=[0.1, 0.75, 0.9], degree=2),
            autocorrelation=False,
        ).fit(method="laplace", random_seed=1, progressbar=False)
        for name, data in regions
    }
    pooled = zoo.pool(fits, regions.tmean.agg(["mean", np.ptp]), independent=True)
    r_results = pd.read_csv(R_RESULTS_DIRECTORY / "regions_curves.csv")
    contrast = {"quantiles": r_results.exposure_quantile.unique(), "reference_quantile": 0.75}
    actual = pd.concat(
        [zoo.exposure_response(pooled[x], **contrast).table for x in r_results.region.unique()]
    )
    distances = np.abs(actual["mean"].to_numpy() - r_results["mean"]) / r_results.sd
    assert distances.mean() < 0.35
    assert distances.max() < 1
    burden = zoo.attributable(pooled, "least_risk", direction="forward").table
    total = burden.query("city == 'total' and effect == 'fraction'")["mean"]
    # R's total fractions and their sds: all, below and above the point of least risk.
    means, sds = np.array([[0.089261, 0.086199, 0.003062], [0.0028852, 0.002844, 0.0002087]])
    assert (np.abs(total - means) < sds / 2).all()
