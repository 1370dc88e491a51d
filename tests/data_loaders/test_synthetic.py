import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

from data_loaders import north_carolina
from data_loaders.geography import compute_great_circle_km

LOCATIONS = ["outdoors", "residential", "office", "school", "store", "vehicle", "restaurant", "bar"]


@pytest.fixture(scope="module")
def study():
    return north_carolina()


@pytest.fixture(scope="module")
def long_study():
    return north_carolina(days=10_000)


def test_study_matches_paper_size_and_is_labelled_synthetic(study):
    assert len(study.health) == 7 * 1096
    assert study.health.date.agg(["min", "max"]).tolist() == list(
        pd.to_datetime(["1999-01-01", "2001-12-31"])
    )
    assert study.health.notna().all(axis=None)
    assert set(study.areas.area) == set(study.census.area) == set(study.health.area)
    assert (study.diaries[LOCATIONS].sum(axis=1) == 1440).all()
    assert "Synthetic" in repr(study)
    assert study.health.attrs["synthetic"]


def test_monitors_follow_three_schedules_with_gaps(study):
    sites = study.monitors.groupby(["county", "site"]).date
    interval = sites.agg(lambda dates: dates.diff().min().days).astype(int)
    assert len(interval) == 35
    assert set(interval) == {1, 3, 6}
    assert (sites.size() < 1096 / interval).all()
    min_interval = interval.groupby("county").min().reindex(study.health.area.unique())
    assert list(min_interval.index[min_interval == 1]) == ["Durham", "Guilford", "Wake"]
    assert list(min_interval.index[min_interval.isna()]) == ["Johnston", "Randolph"]


def test_study_is_deterministic_given_seed(study):
    pd.testing.assert_frame_equal(north_carolina(seed=0).health, study.health)
    assert not north_carolina(seed=1).health.equals(study.health)


def test_readings_have_the_stated_mean_and_covariance(long_study):
    monitors, truth = long_study.monitors, long_study.truth
    angle = 2 * np.pi * monitors.date.dt.day_of_year / 365.25
    design = monitors[["tmax", "wind"]].assign(
        intercept=1, sine=np.sin(angle), cosine=np.cos(angle)
    )
    theta = pd.Series(truth["surface_mean"])
    fit = sm.OLS(monitors.value, design[theta.index]).fit(
        cov_type="cluster", cov_kwds={"groups": pd.factorize(monitors.date)[0]}
    )
    assert (abs(fit.params - theta) < 4 * fit.bse).all()

    residuals = monitors.assign(value=monitors.value - design @ theta)
    wide = residuals.pivot(index="date", columns="site", values="value")
    sites = monitors.groupby("site")[["lon", "lat"]].first()
    distance = compute_great_circle_km(sites[["lon", "lat"]], sites[["lon", "lat"]])[0, 1:]
    differences = wide.iloc[:, 1:].sub(wide.iloc[:, 0], axis=0)
    variogram = truth["monitor_variance"] + 54 * (1 - np.exp(-distance / 610))
    error = differences.var() / 2 / variogram - 1
    assert (abs(error) < 4 * np.sqrt(2 / differences.count())).all()


def test_exposure_is_table_2_applied_to_the_diaries_of_the_population(long_study):
    diaries, truth = long_study.diaries, long_study.truth
    a = [0, 0.0049, 3.6, 6.8, 9, 33, 9.8, 9.8]
    b = [1, 0.578, 0.18, 0.6, 0.74, 0.26, 1, 1]
    coefficients = pd.DataFrame(
        {
            "a": diaries[LOCATIONS] @ a + 10 * diaries.smoking + 5 * diaries.cooking,
            "b": diaries[LOCATIONS] @ b,
        }
    )
    groups = long_study.census.query("area == 'Wake'")
    matched = [
        coefficients[
            (diaries.sex == group.sex)
            & (diaries.employed == group.employed)
            & diaries.age.between(group.age_min, group.age_max)
        ].mean()
        for group in groups.itertuples()
    ]
    intercept, slope = np.average(matched, axis=0, weights=groups["count"]) / 1440
    ambient, exposure = (truth[k].query("area == 'Wake'").value for k in ("ambient", "exposure"))
    noise = exposure - intercept - slope * ambient
    assert abs(noise.mean()) < 4 * noise.sem()
    assert noise.var() == pytest.approx(truth["simulator_variance"], rel=4 * np.sqrt(2 / 10_000))


def test_poisson_regression_on_true_exposure_recovers_lag_effects(long_study):
    health = long_study.health.merge(long_study.truth["exposure"])
    lagged = [
        health.groupby("area")[name].shift(lag).rename(f"{name}{lag}")
        for name in ("value", "tmax", "rhum")
        for lag in range(4)
    ]
    angle = 2 * np.pi * health.date.dt.day_of_year / 365.25
    design = pd.concat([*lagged, pd.get_dummies(health.date.dt.day_of_week, dtype=float)], axis=1)
    design = design.assign(sin=np.sin(angle), cos=np.cos(angle), time=health.index % 10_000 / 1e4)
    fit = sm.GLM(
        health.deaths, design, sm.families.Poisson(), exposure=health.expected, missing="drop"
    ).fit()
    assert (abs(fit.params.iloc[:4] - long_study.truth["lag_effect"]) < 4 * fit.bse.iloc[:4]).all()
    assert fit.pearson_chi2 / fit.df_resid == pytest.approx(1, abs=0.03)
