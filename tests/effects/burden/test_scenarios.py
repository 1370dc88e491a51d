"""Burdens under a new exposure series, and contrasts between burdens, against known truths."""

from functools import cache

import numpy as np
import pandas as pd
import pytest

import zoo
from synthetic import NORMAL_DRAWS, persistent

ALL = {"all": (None, None)}
SLOPES = np.array([0.003, 0.002, 0.001])
ARGUMENTS = {"outcome": "deaths", "exposure": "pm", "lags": 2, "autocorrelation": False}


def compute_risk(pm):
    return np.exp(np.convolve(pm, SLOPES)[: len(pm)])


@cache
def simulate_table(seed=0, day_count=1461):
    """The exposure and the baseline both have a season, and the baseline has a trend."""
    rng = np.random.default_rng([3, seed])
    dates = pd.date_range("2012-01-01", periods=day_count)
    season = np.cos(2 * np.pi * dates.day_of_year.to_numpy() / 365.25)
    pm = np.exp(2.8 + 0.3 * season + 0.4 * persistent(rng, day_count, 0.6))
    trend = np.linspace(-0.1, 0.1, day_count)
    baseline = 20_000 * (1 + seed) * np.exp(0.2 * season + trend)
    deaths = rng.poisson(baseline * compute_risk(pm))
    columns = {"pm": pm, "season": season, "baseline": baseline, "deaths": deaths}
    return pd.DataFrame({"date": dates, **columns})


def fit_table(table, **arguments):
    arguments = ARGUMENTS | {"confounders": "season + time"} | arguments
    return zoo.DistributedLag(table, **arguments).fit(**NORMAL_DRAWS)


@cache
def get_fit(seed=0):
    return fit_table(simulate_table(seed))


def compute_burden(fit, exposure=None, **options):
    return zoo.attributable(fit, 0, ALL, exposure=exposure, extrapolate=True, **options)


def get_number(burden):
    return burden.table.query("effect == 'number'")["mean"].iloc[-1]


def compute_true_number(table, pm):
    return np.sum(table.baseline * (compute_risk(pm) - 1))


@pytest.mark.parametrize("direction", ["backward", "forward"])
@pytest.mark.parametrize("factor", [0.5, 2])
@pytest.mark.parametrize("shift", ["0D", "14610D"])
def test_scaling_the_exposure_recovers_the_true_change(direction, factor, shift):
    table, fit = simulate_table(), get_fit()
    series = factor * table.set_index("date").pm.shift(freq=shift)
    burdens = [compute_burden(fit, x, direction=direction) for x in (series, None)]
    expected = compute_true_number(table, factor * table.pm) - compute_true_number(table, table.pm)
    assert get_number(zoo.contrast(*burdens)) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("factor", [0.5, 2])
def test_scaling_pooled_exposures_recovers_the_true_change(factor):
    pooled = zoo.pool({seed: get_fit(seed) for seed in range(3)})
    tables = {seed: simulate_table(seed) for seed in range(3)}
    scaled = {seed: table.assign(pm=factor * table.pm) for seed, table in tables.items()}
    change = zoo.contrast(compute_burden(pooled, scaled), compute_burden(pooled))
    expected = sum(
        compute_true_number(table, factor * table.pm) - compute_true_number(table, table.pm)
        for table in tables.values()
    )
    assert get_number(change) == pytest.approx(expected, rel=0.03)


@pytest.mark.parametrize("direction", ["backward", "forward"])
def test_an_unrelated_series_takes_the_mean_baseline_for_the_season(direction):
    table, pm = simulate_table(), 1.5 * simulate_table(1).pm
    series = pd.Series(pm.to_numpy(), table.date + pd.Timedelta(days=14610))
    burden = compute_burden(get_fit(), series, direction=direction)
    baseline = table.baseline.groupby(table.date.dt.strftime("%m-%d")).transform("mean")
    expected = compute_true_number(table.assign(baseline=baseline), pm)
    assert get_number(burden) == pytest.approx(expected, rel=0.03)
    assert "mean baseline for the time of year" in burden.caption


def test_a_strong_threshold_effect_recovers_the_true_change():
    rng = np.random.default_rng(0)
    dates = pd.date_range("2012-01-01", periods=1461)
    temperature = 12 - 10 * np.cos(np.arange(1461) * 2 * np.pi / 365.25) + rng.normal(0, 3, 1461)
    heat, warmer = (temperature - 21).clip(0), (temperature - 19).clip(0)
    deaths = rng.poisson(10_000 * np.exp(0.1 * heat))
    table = pd.DataFrame({"date": dates, "pm": heat, "deaths": deaths})
    fit = fit_table(table, lags=0, confounders="1")
    change = zoo.contrast(compute_burden(fit, pd.Series(warmer, dates)), compute_burden(fit))
    expected = np.sum(10_000 * (np.exp(0.1 * warmer) - np.exp(0.1 * heat)))
    assert get_number(change) == pytest.approx(expected, rel=0.03)


@cache
def get_irregular_study(kind):
    tables = [simulate_table(seed).assign(area=name) for seed, name in enumerate(["south", "east"])]
    table = pd.concat(tables, ignore_index=True)
    rng = np.random.default_rng(1)
    if kind == "weekly":
        table = table[table.date.dt.day_of_week == 0]
        return table, fit_table(table, area="area", lags=[0, 7])
    if kind == "summer":
        table = table.assign(pm=table.pm.where(table.date.dt.month.between(5, 9)))
    table = table.assign(
        pm=table.pm.mask(rng.random(len(table)) < 0.05),
        season=table.season.mask(rng.random(len(table)) < 0.05),
    ).sample(frac=0.97, random_state=1)
    return table, fit_table(table, area="area", autocorrelation=kind == "gaps")


@pytest.mark.parametrize("direction", ["backward", "forward"])
@pytest.mark.parametrize("kind", ["gaps", "summer", "weekly"])
def test_an_unchanged_exposure_changes_nothing_on_any_dates(kind, direction):
    table, fit = get_irregular_study(kind)
    observed = compute_burden(fit, direction=direction)
    for shift in [0, 1, *np.random.default_rng(0).integers(-20_000, 20_000, 3)]:
        scenario = table.assign(date=table.date + pd.Timedelta(days=shift))
        for rows in (scenario, scenario.dropna(subset="pm")):
            change = zoo.contrast(compute_burden(fit, rows, direction=direction), observed)
            np.testing.assert_allclose(change.draws, 0, atol=1e-9 * get_number(observed))


def test_appending_a_day_at_the_reference_leaves_the_burden_unchanged():
    table = simulate_table()
    fit = fit_table(table, lags=0)
    extra_day = pd.Series([0.0], [pd.Timestamp("2016-01-01")])
    extended = pd.concat([table.set_index("date").pm, extra_day])
    change = zoo.contrast(compute_burden(fit, extended), compute_burden(fit))
    assert get_number(change) == pytest.approx(0, abs=1e-6)


def test_a_scenario_must_have_the_rows_of_the_fit():
    table, fit = get_irregular_study("weekly")
    daily = simulate_table().assign(area="south")
    with pytest.raises(ValueError, match="rows are 7 days apart"):
        compute_burden(fit, daily)
    with pytest.raises(ValueError, match="same areas"):
        zoo.contrast(compute_burden(fit, table[table.area == "south"]), compute_burden(fit))


def test_undated_values_in_another_order_raise():
    # The areas have the same daily changes, and "south" comes first but sorts last.
    south = simulate_table().assign(area="south")
    table = pd.concat([south, south.assign(area="north", pm=south.pm + 1)], ignore_index=True)
    fit = fit_table(table, area="area", date_effect=False)
    with pytest.raises(ValueError, match="another order"):
        compute_burden(fit, table.pm)
    sorted_values = table.sort_values(["area", "date"]).pm
    np.testing.assert_allclose(compute_burden(fit, sorted_values).draws, compute_burden(fit).draws)
    with pytest.raises(ValueError, match="another order"):
        compute_burden(get_fit(), simulate_table().pm[::-1].to_numpy())


@pytest.mark.parametrize("column", ["pm", "season"])
@pytest.mark.parametrize("period", ["summers", "last two years"])
def test_the_number_excludes_long_gaps(column, period):
    table = simulate_table()
    is_kept = table.date.dt.month.between(5, 9) if period == "summers" else table.date >= "2014"
    burden = compute_burden(fit_table(table.assign(**{column: table[column].where(is_kept)})))
    expected = np.sum((table.baseline * (compute_risk(table.pm) - 1))[is_kept])
    assert get_number(burden) == pytest.approx(expected, rel=0.03)
    assert "It excludes" in burden.caption


def test_number_adjusts_for_less_frequent_monitoring_in_winter():
    table = simulate_table()
    deaths = np.random.default_rng(0).poisson(table.baseline * np.exp(0.006 * table.pm))
    is_reported = table.date.dt.month.between(4, 9) | (table.index % 6 == 0)
    sampled = table.assign(deaths=deaths, pm=table.pm.where(is_reported))
    fit = fit_table(sampled, lags=0, autocorrelation=True)
    monthly_mean = np.expm1(0.006 * sampled.pm).groupby(table.date.dt.month).transform("mean")
    expected = np.sum(table.baseline * monthly_mean)
    assert get_number(compute_burden(fit)) == pytest.approx(expected, rel=0.03)


def test_unequal_periods_are_contrasted_only_per_year():
    series, fit = simulate_table().set_index("date").pm, get_fit()
    longer = pd.Series(np.tile(series, 3), pd.date_range("2040-01-01", periods=3 * len(series)))
    for scenario in (longer, series["2015":]):
        with pytest.raises(ValueError, match="per_year=True"):
            zoo.contrast(compute_burden(fit, scenario), compute_burden(fit))
    annual = compute_burden(fit, per_year=True)
    assert get_number(annual) == pytest.approx(get_number(compute_burden(fit)) / 4)
    change = zoo.contrast(compute_burden(fit, longer, per_year=True), annual)
    assert abs(get_number(change)) < 0.01 * get_number(annual)
    with pytest.raises(ValueError, match="differ in 'per_year'"):
        zoo.contrast(annual, compute_burden(fit))
    summer = compute_burden(fit, series["2015-05":"2015-09"], per_year=True)
    with pytest.raises(ValueError, match="days of the year"):
        zoo.contrast(summer, annual)


def test_contrast_raises_for_fits_of_unequal_periods():
    shorter = fit_table(simulate_table().iloc[:731])
    with pytest.raises(ValueError, match="731 and 1,461 days"):
        zoo.contrast(compute_burden(shorter), compute_burden(get_fit()))


@pytest.mark.parametrize("other_range", [(35, None), (20, 60)])
def test_ranges_with_one_name_must_have_the_same_bounds(other_range):
    first, second = (
        zoo.attributable(get_fit(), 10, {"high": x}) for x in [(20, None), other_range]
    )
    assert "'high', it is at least 20" in first.caption
    with pytest.raises(ValueError, match="differ in 'ranges'"):
        zoo.contrast(first, second)


def test_contrast_raises_for_default_ranges_with_different_references():
    with pytest.raises(ValueError, match="same ranges="):
        zoo.contrast(*(zoo.attributable(get_fit(), reference) for reference in (10, 20)))


@pytest.mark.parametrize("kind", ["scattered", "holdout"])
def test_scattered_missing_values_and_holdouts_are_not_gaps(kind):
    table = simulate_table()
    if kind == "holdout":
        fit = fit_table(table, holdout=table.date[365:730])
    else:
        is_missing = np.random.default_rng(0).random(len(table)) < 0.08
        fit = fit_table(table.assign(pm=table.pm.mask(is_missing)), lags=21)
    burden = compute_burden(fit).draws.sel(range="all")
    total = burden.sel(effect="number") / burden.sel(effect="fraction")
    np.testing.assert_allclose(total, table.deaths.sum())


@pytest.mark.parametrize("months", [None, [7], [12, 1, 2]])
@pytest.mark.parametrize("rows", ["weekly", "fortnightly", "weekdays"])
def test_the_annual_number_of_whole_years_is_their_mean(rows, months):
    table = simulate_table(day_count=3653)
    is_kept = {
        "weekly": table.index % 7 == 0,
        "fortnightly": table.index % 14 == 0,
        "weekdays": table.date.dt.day_of_week < 5,
    }
    fit = fit_table(table[is_kept[rows]], lags=0, months=months, confounders="1")
    annual = get_number(compute_burden(fit, per_year=True))
    assert annual == pytest.approx(get_number(compute_burden(fit)) / 10, rel=0.01)


def test_the_annual_number_weights_each_season_once():
    table = simulate_table().iloc[:900]
    fit = fit_table(table, lags=0)
    slope = fit.posterior.lag_effect.values[0, 0, 0]
    attributable_cases = -table.deaths * np.expm1(-slope * table.pm)
    day = table.date.dt.strftime("%m-%d").replace("02-29", "02-28")
    year_counts = table.date.dt.year.groupby(day).transform("nunique")
    actual = compute_burden(fit, per_year=True).draws.sel(effect="number", range="all")[0, 0]
    assert actual.item() == pytest.approx(np.sum(attributable_cases / year_counts))


@pytest.mark.parametrize("months", [[8], [1, 2]])
def test_part_of_the_observed_period_takes_its_earlier_lags_from_the_data(months):
    table, fit = simulate_table(), get_fit()
    is_kept = table.date.dt.month.isin(months) & (table.date > "2013")
    slopes = fit.posterior.lag_effect.values[0, 0]
    attributable_cases = -table.deaths * np.expm1(-np.convolve(table.pm, slopes)[: len(table)])
    actual = compute_burden(fit, table[is_kept]).draws.sel(effect="number", range="all")[0, 0]
    assert actual.item() == pytest.approx(attributable_cases[is_kept].sum())


def test_short_series_on_other_dates_raises():
    with pytest.raises(ValueError, match="lack their earlier lags"):
        compute_burden(get_fit(), pd.Series(20.0, pd.date_range("2050-07-01", periods=8)))


def test_an_area_with_a_shorter_record_keeps_its_burden_in_other_years():
    full = pd.concat([simulate_table(seed).assign(area=seed) for seed in (0, 1)])
    is_observed = (full.area == 0) | (full.date < "2014")
    fit = fit_table(full[is_observed], area="area", date_effect=False)
    year = full[full.date.dt.year == 2015]
    expected = sum(compute_true_number(rows, rows.pm) for _, rows in year.groupby("area"))
    # The second area's baseline comes from 2012 and 2013, and so lacks the trend of 13%.
    assert 0.85 * expected < get_number(compute_burden(fit, year)) < expected


@pytest.mark.parametrize("rows", ["weekly July", "weekdays"])
def test_future_dates_keep_the_months_and_weekdays_of_the_fit(rows):
    table, future = simulate_table(day_count=3653), simulate_table(1, day_count=3653)
    future = future.assign(date=future.date + pd.Timedelta(days=18_263))
    if rows == "weekdays":
        fit = fit_table(table[table.date.dt.day_of_week < 5], lags=0)
        expected = np.sum(future.date.dt.day_of_week < 5)
    else:
        fit, future = fit_table(table[::7], lags=0, months=[7], confounders="1"), future[::7]
        expected = 7 * np.sum(future.date.dt.month == 7)
    assert compute_burden(fit, future).draws.attrs["period_days"] == [expected]
