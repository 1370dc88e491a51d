"""The three-level model on real monitors, and at the paper's size."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import data_loaders
import zoo
from synthetic import PAPER_CONFOUNDERS, SHORT_FIT_OPTIONS
from validation import real_monitors

COUNTIES = ["Alamance", "Chatham", "Durham", "Guilford", "Johnston", "Randolph", "Wake"]


@pytest.fixture(scope="module")
def national(shared_data):
    return data_loaders.read_aqs(shared_data / "aqs/daily_88101_1999.zip")


@pytest.fixture(scope="module")
def carolina(shared_data, national):
    """Real monitors and outlines. Deaths rise 1% a unit of the monitors' mean on the day before."""
    monitors = national[national.state == "North Carolina"]
    areas = data_loaders.read_areas(
        shared_data / "areas/nc_counties.geojson", "NAME", where={"NAME": COUNTIES}
    )
    nearby = monitors[monitors.county.isin(COUNTIES)].groupby("date").value.mean()
    yesterday = (
        nearby.reindex(pd.date_range("1999-01-01", "1999-12-31")).interpolate().shift().bfill()
    )
    rng = np.random.default_rng(0)
    health = pd.concat(
        pd.DataFrame(
            {
                "date": yesterday.index,
                "area": name,
                "deaths": rng.poisson(size * np.exp(0.01 * yesterday)),
            }
        )
        for size, name in enumerate(COUNTIES, start=2)
    )
    return zoo.LatentExposure(health, monitors, areas, outcome="deaths", confounders="C(weekday)")


@pytest.mark.study
@pytest.mark.slow
def test_north_carolina_monitors_recover_simulated_effect(carolina):
    risk = zoo.relative_risk(carolina.fit(**SHORT_FIT_OPTIONS), per=10)
    assert not risk.cautions
    assert (np.abs(risk.table["mean"] - np.exp([0, 0.1, 0, 0, 0.1])) < 3.5 * risk.table.sd).all()


@pytest.fixture(scope="module")
def scores(national):
    return cache(
        lambda region: [
            real_monitors.score_predictions(
                real_monitors.declare_model(national, region, **arguments)
            )
            for arguments in ({}, real_monitors.UNTRANSFORMED)
        ]
    )


@pytest.mark.parametrize("region", ["King County", "Los Angeles County"])
def test_each_monitor_is_predicted_from_the_others_even_on_polluted_days(scores, region):
    default, plain = scores(region)
    assert 0.92 <= default["overall"] <= 0.98
    assert plain["highest tenth"] < 0.88 <= default["highest tenth"]
    assert default["rmse"] < 1.08 * plain["rmse"]


def test_each_monitor_is_predicted_from_the_others_on_clean_days(scores):
    """King County does not meet this target, as the validation page reports."""
    assert scores("Los Angeles County")[0]["lowest quarter"] >= 0.88


@pytest.mark.study
@pytest.mark.slow
def test_cook_countys_monitors_run_with_chicagos_deaths(shared_data, national):
    monitors = national[(national.state == "Illinois") & (national.county == "Cook")]
    areas = data_loaders.read_areas(shared_data / "areas/cook_county.geojson", "NAME")
    health = data_loaders.chicago().assign(area="Cook")
    confounders = "ns(time, df=7) + ns(temp, df=3) + C(weekday)"
    model = zoo.LatentExposure(health, monitors, areas, outcome="cvd", confounders=confounders)
    fit = model.fit(**SHORT_FIT_OPTIONS | {"draws": 1000})
    assert len(set(model.design.network.day)) == 104
    assert not zoo.relative_risk(fit).cautions
    spread = fit.posterior.ambient.std(["chain", "draw"]).values.ravel()
    has_reading = np.isin(np.arange(len(spread)), model.design.network.day)
    assert np.median(spread[has_reading]) < np.median(spread[~has_reading]) / 3
    means = monitors.groupby("date").value.mean()
    assert (
        np.corrcoef(fit.posterior.ambient.mean(["chain", "draw"])[has_reading, 0], means)[0, 1]
        > 0.95
    )


@pytest.mark.study
@pytest.mark.slow
@pytest.mark.parametrize("preset", [None, "paper"])
def test_fit_recovers_parameters_at_paper_size(preset):
    study = data_loaders.north_carolina()
    model = zoo.LatentExposure(
        *(study.health, study.monitors, study.areas),
        outcome="deaths",
        confounders=PAPER_CONFOUNDERS,
        surface="tmax + wind + season(doy)",
        exposure_model=zoo.Simulator(study.diaries, study.census),
        preset=preset,
    )
    fit = model.fit(random_seed=1, progressbar=False)
    table = zoo.parameters(
        fit, ["intercept", "lag_effect", "simulator_variance", "monitor_variance", "surface_mean"]
    )
    effects = table.filter(regex="lag_effect|surface_mean", axis=0)
    z_scores = (
        effects["mean"] - [*study.truth["lag_effect"], *study.truth["surface_mean"].values()]
    ) / effects.sd
    print(
        f"R-hat {table.r_hat.max():.4f}, ESS {table.ess.min():.0f}, largest miss "
        f"{z_scores.abs().max():.2f} sd"
    )
    assert table.r_hat.max() <= 1.01
    assert table.ess.min() >= 400
    assert not fit.sample_stats.diverging.any()
    assert z_scores.abs().max() < 3.5
    if preset:
        assert 1.6495 < table["mean"]["monitor_variance"] < 2.212
