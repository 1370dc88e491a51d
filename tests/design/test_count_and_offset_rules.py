"""Suppressed counts, running totals and logged offsets raise, and valid tables do not."""

import numpy as np
import pandas as pd
import pytest

import zoo
from synthetic import NORMAL_DRAWS
from validation.valid_tables import GENERATORS, find_validation_error

ARGUMENTS = {"outcome": "cases", "exposure": "pm", "lags": 0, "confounders": "1"}


def simulate_table(mean=7, frequency="D", row_count=1500):
    rng = np.random.default_rng(0)
    pm = rng.gamma(4, 5, row_count)
    dates = pd.date_range("2000-01-01", periods=row_count, freq=frequency)
    cases = rng.poisson(mean * np.exp(0.01 * (pm - 20)))
    return pd.DataFrame({"date": dates, "pm": pm, "cases": cases})


def assert_rejected(data, column, message, **arguments):
    with pytest.raises(ValueError, match=rf"{message}.*as_given=\['{column}'\]"):
        zoo.DistributedLag(data, **ARGUMENTS, **arguments)
    model = zoo.DistributedLag(data, **ARGUMENTS, **arguments, as_given=[column])
    assert len(model.rows) == data.cases.count()


@pytest.mark.parametrize(("mean", "threshold"), [(7, 10), (2, 5)])
@pytest.mark.parametrize("replacement", [np.nan, 0])
def test_suppressed_counts_raise_when_zeros_are_published(mean, threshold, replacement):
    data = simulate_table(mean)
    data["cases"] = data.cases.mask(data.cases.between(1, threshold - 1), replacement)
    data.loc[0, "cases"] = 0
    assert_rejected(data, "cases", "suppressed")


@pytest.mark.parametrize(("threshold", "message"), [(1, "a count of 0"), (5, "suppressed")])
def test_one_remaining_low_count_does_not_disable_the_rule(threshold, message):
    data = simulate_table(threshold)
    exception = data.index[data.cases == threshold - 1][0]
    assert_rejected(data[(data.cases >= threshold) | (data.index == exception)], "cases", message)


@pytest.mark.parametrize("mean", [0.3, 8, 5000])
@pytest.mark.parametrize("period", ["all", "Y", "Y-JUN", "M"])
def test_running_totals_raise(period, mean):
    data = simulate_table(mean)
    groups = np.zeros(len(data)) if period == "all" else data.date.dt.to_period(period)
    assert_rejected(data.assign(cases=data.cases.groupby(groups).cumsum()), "cases", r"\.diff\(\)")


def test_monthly_totals_that_reset_each_fiscal_year_raise():
    data = simulate_table(5, "MS", 180)
    totals = data.cases.groupby(data.date.dt.to_period("Y-MAR")).cumsum()
    assert_rejected(data.assign(cases=totals), "cases", "running total")


def test_running_totals_with_corrections_in_one_area_raise():
    data = simulate_table()
    totals = data.cases.cumsum() - 20 * (data.index % 100 == 99)
    data = pd.concat([data.assign(area="north"), data.assign(area="south", cases=totals)])
    assert_rejected(data, "cases", "in area 'south'", area="area")


def simulate_attendance():
    rng, data = np.random.default_rng(1), simulate_table()
    attendance = np.exp(7 + 0.01 * (data.pm - 20) + rng.normal(0, 0.2, len(data))).round()
    return data.assign(attendance=attendance, cases=rng.poisson(0.02 * attendance))


@pytest.mark.parametrize("logarithm", [np.log, np.log10, np.log1p])
@pytest.mark.parametrize("decimals", [2, 14])
def test_logged_offset_raises(logarithm, decimals):
    data = simulate_attendance()
    data["offset"] = logarithm(data.attendance).round(decimals)
    assert_rejected(data, "offset", "looks like a logarithm", expected="offset")


def test_logged_populations_of_areas_raise():
    rng = np.random.default_rng(2)
    populations = np.exp(rng.uniform(9, 13, 60))
    data = pd.concat(
        simulate_table(row_count=30).assign(
            area=index, offset=np.log(population), cases=rng.poisson(1e-4 * population, 30)
        )
        for index, population in enumerate(populations)
    )
    assert_rejected(data, "offset", "looks like a logarithm", expected="offset", area="area")


def test_logged_seasonal_expected_counts_raise():
    data = simulate_table()
    data["offset"] = 3.5 + 0.2 * np.cos(2 * np.pi * data.index / 365.25)
    data["cases"] = np.random.default_rng(3).poisson(np.exp(data.offset))
    assert_rejected(data, "offset", "looks like a logarithm", expected="offset")


def test_offset_that_is_named_as_a_logarithm_raises():
    data = simulate_table().assign(log_population=12.35)
    assert_rejected(data, "log_population", "its name", expected="log_population")


def test_denominator_in_hundreds_gives_the_true_risk():
    data = simulate_attendance()
    data["hundreds"] = data.attendance / 200
    model = zoo.DistributedLag(data, **ARGUMENTS, expected="hundreds", autocorrelation=False)
    risk = zoo.relative_risk(model.fit(**NORMAL_DRAWS), per=10).table.iloc[-1]
    assert abs(risk["median"] - 1) < 3 * risk.sd


@pytest.mark.parametrize("name", GENERATORS)
def test_simulated_valid_tables_are_accepted(name):
    assert [error for seed in range(10) if (error := find_validation_error(name, seed))] == []
