"""Weekly and monthly rows through the models and helpers."""

from functools import cache
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import data_loaders
import zoo
from synthetic import NORMAL_DRAWS, persistent
from zoo.checks.placebo_exposures import PlaceboFactory

TESTS_DIRECTORY = Path(__file__).parents[1]
UNITS = {"weeks": "week", "year weeks": "week", "months": "month"}
ALL_VALUES = {"all": (None, None)}


def aggregate_chicago(rows):
    daily = data_loaders.chicago().iloc[: 5110 if rows == "weeks" else None]
    keys = {
        "weeks": np.arange(len(daily)) // 7,
        "year weeks": [daily.date.dt.year, (daily.date.dt.day_of_year - 1) // 7],
        "months": daily.date.dt.to_period("M"),
    }
    table = daily.groupby(keys[rows]).agg(
        date=("date", "first"),
        death=("death", "sum"),
        o3=("o3", "mean"),
        temp=("temp", "mean"),
        days=("date", "size"),
    )
    return table.reset_index(drop=True)


@cache
def create_model(rows):
    return zoo.DistributedLag(
        aggregate_chicago(rows),
        outcome="death",
        exposure="o3",
        lags=2,
        lag_unit=UNITS[rows],
        expected="days" if rows == "year weeks" else None,
        confounders="ns(lag_mean(temp, 0, 1), df=3) + ns(time, df=5) + season(doy)",
        autocorrelation=False,
    )


@cache
def get_fit(rows, **arguments):
    return create_model(rows).replace(**arguments).fit(**NORMAL_DRAWS)


def compute_burden(fit, exposure=None, **options):
    burden = zoo.attributable(fit, 15, ALL_VALUES, exposure=exposure, extrapolate=True, **options)
    return burden.draws.sel(effect="number").values.ravel()


def get_steps(model):
    return model.declaration.responses["outcome"].autoregressions[0].steps[1:]


@pytest.mark.parametrize("rows", UNITS)
def test_lags_match_r(rows):
    """The expected values are from r/time_steps.R, with offset(log(days))."""
    expected = pd.read_csv(TESTS_DIRECTORY / "r/time_steps.csv").query("rows == @rows")
    classical = create_model(rows).maximum_likelihood()
    names = [f"lag_effect[{lag}]" for lag in expected.lag]
    assert classical.nobs == expected.row_count.iloc[0]
    np.testing.assert_allclose(classical.params[names], expected.slope, rtol=1e-5)
    np.testing.assert_allclose(classical.bse[names], expected.se, rtol=1e-4)
    slopes = get_fit(rows).posterior["lag_effect"].mean(["chain", "draw"]).values
    assert (np.abs(slopes - expected.slope) < 0.2 * expected.se).all()


@pytest.mark.parametrize("rows", UNITS)
def test_persistence_is_per_row(rows):
    model = create_model(rows).replace(autocorrelation=True)
    assert set(get_steps(model)) == {1}
    with_gap = model.replace(data=model.data.drop(index=20), lags=0, confounders="1")
    assert np.flatnonzero(get_steps(with_gap) == 2).tolist() == [19]


@pytest.mark.parametrize("rows", UNITS)
def test_residual_correlation_is_that_of_consecutive_rows(rows):
    fit = get_fit(rows, confounders="1")
    residuals = zoo.model_from(fit).maximum_likelihood().resid_pearson
    finding = zoo.diagnose(fit).problems.finding["autocorrelation of the outcome"]
    correlation = float(finding.rstrip(".").split()[-1])
    assert correlation == pytest.approx(pd.Series(residuals).autocorr(), abs=0.03)


def test_areas_whose_weeks_start_on_different_weekdays():
    table = aggregate_chicago("weeks")[:150]
    later = table.assign(date=table.date + pd.Timedelta(days=2), area="b")
    model = create_model("weeks").replace(
        data=pd.concat([table.assign(area="a"), later]), area="area", autocorrelation=True
    )
    assert len(model.rows) == 2 * 148
    np.testing.assert_allclose(get_steps(model)[:2], [2 / 7, 5 / 7])
    assert "area_date_persistence" in model.priors
    assert len(PlaceboFactory(model).build_shifted_model(31).rows) == 2 * 148


def test_placebo_shifts_exceed_monthly_lags():
    assert PlaceboFactory(create_model("months").replace(lags=6)).choose_shifts(5)[0] > 6


@pytest.mark.parametrize("rows", UNITS)
def test_burden_matches_a_direct_sum(rows):
    fit, data = get_fit(rows), create_model(rows).data
    slopes = fit.posterior["lag_effect"].values.reshape(-1, 3)
    history = np.column_stack([data.o3.shift(lag) for lag in range(3)])[2:]
    fractions = -np.expm1(-slopes @ (history - 15).T) @ data.death[2:] / data.death[2:].sum()
    np.testing.assert_allclose(compute_burden(fit), fractions * data.death.sum())
    series = data.set_index("date").o3
    np.testing.assert_allclose(compute_burden(fit, series), compute_burden(fit))
    annual = compute_burden(fit, per_year=True).mean()
    assert annual == pytest.approx(compute_burden(fit).mean() / 14, rel=0.01)


def test_monthly_scenarios_need_not_share_the_dates_of_the_fit():
    fit, series = get_fit("months"), create_model("months").data.set_index("date").o3
    month_ends = series.shift(freq="ME")
    for scenario in (series.to_period("M"), month_ends, month_ends.shift(601, freq="ME")):
        np.testing.assert_allclose(compute_burden(fit, scenario), compute_burden(fit))
    with pytest.raises(ValueError, match="the fit's interval"):
        compute_burden(fit, series.resample("D").ffill())


def test_a_weekly_scenario_between_the_fitted_weeks_raises():
    series = create_model("weeks").data.set_index("date").o3
    with pytest.raises(ValueError, match="between two of the fit's weeks"):
        compute_burden(get_fit("weeks"), series[100:200].shift(3, freq="D"))


@pytest.mark.parametrize("rows", ["weeks", "months"])
def test_a_scenario_gives_the_column_that_an_expression_reads(rows):
    fit, data = get_fit(rows, exposure="lag_mean(o3, 0, 1)", lags=0), create_model(rows).data
    series = data.set_index("date").o3
    np.testing.assert_allclose(compute_burden(fit, series), compute_burden(fit))
    new = series.where(series < 20, 20)
    slopes = fit.posterior["lag_effect"].values.reshape(-1, 1)
    observed_risk, new_risk = (
        np.exp(slopes * (x.rolling(2).mean().to_numpy()[1:] - 15)) for x in (series, new)
    )
    excess = (new_risk - 1) / observed_risk @ data.death[1:]
    scale = data.death.sum() / data.death[1:].sum()
    np.testing.assert_allclose(compute_burden(fit, new), excess * scale)
    shifted = PlaceboFactory(zoo.model_from(fit)).build_shifted_model(20)
    assert abs(shifted.data.o3.corr(data.o3)) < 0.3


def test_omitted_monthly_lags_are_reported():
    rng, dates = np.random.default_rng(0), pd.date_range("1990-01-01", periods=300, freq="MS")
    pm = pd.Series(20 + 8 * persistent(rng, 300, 0.3))
    means = dates.days_in_month * 50 * np.exp(0.01 * pm.rolling(3, min_periods=1).mean())
    data = pd.DataFrame({"date": dates, "pm": pm, "cases": rng.poisson(means)})
    model = zoo.DistributedLag(
        data, outcome="cases", exposure="pm", lags=0, confounders="1", autocorrelation=False
    )
    (caution,) = zoo.relative_risk(model.fit(**NORMAL_DRAWS)).cautions
    assert "lag_unit='month' and lags=" in caution
    corrected = model.replace(lags=2, lag_unit="month")
    assert not zoo.relative_risk(corrected.fit(**NORMAL_DRAWS)).cautions


def test_a_monthly_fit_in_format_3_keeps_its_structure():
    """test_storage.py compares its stored results."""
    model = zoo.model_from(zoo.load(TESTS_DIRECTORY / "saved/format-3-monthly.nc"))
    assert not model.design.needs_offset
    assert set(get_steps(model)) == {28, 29, 30, 31}
    assert "offset includes log(days" in repr(model.replace(lags=0))
