"""The step, lags and period lengths of rows, compared with pandas' own calendar arithmetic."""

import numpy as np
import pandas as pd
import pytest

from zoo.design.design import Design
from zoo.design.time_index import TimeIndex
from zoo.design.validation import screening

DAYS = pd.date_range("2014-01-01", "2019-12-31")
MONTHS = pd.period_range("2000-01", periods=120, freq="M")
MONTH_DATES = {
    "start": MONTHS.to_timestamp(),
    "middle": MONTHS.to_timestamp() + pd.to_timedelta(MONTHS.days_in_month // 2, "D"),
    "end": MONTHS.to_timestamp(how="end").normalize(),
    "period": MONTHS,
}
UNEQUAL_PERIODS = {
    "year weeks": [DAYS.year, (DAYS.day_of_year - 1) // 7],
    "split weeks": [DAYS.year, DAYS.strftime("%U")],
    "dekads": [DAYS.year, DAYS.month, np.minimum((DAYS.day - 1) // 10, 2)],
}


def aggregate_days(kind, label="first"):
    daily = pd.DataFrame({"date": DAYS, "cases": np.random.default_rng(0).poisson(30, len(DAYS))})
    table = daily.groupby(UNEQUAL_PERIODS[kind]).agg(
        date=("date", label), cases=("cases", "sum"), day_count=("date", "size")
    )
    return table.reset_index(drop=True)


def create_design(data, as_given=(), **arguments):
    design = Design(data=data, outcome="cases", **arguments)
    screening.validate_design_columns(design, as_given)
    return design


@pytest.mark.parametrize(
    ("frequency", "step", "stride"),
    [
        ("D", "day", 1),
        ("B", "day", 1),
        ("6D", "day", 6),
        ("30D", "day", 30),
        ("W", "week", 1),
        ("28D", "week", 4),
        ("ME", "month", 1),
        ("BMS", "month", 1),
        ("QS", "month", 3),
        ("YS", "month", 12),
    ],
)
def test_step_and_stride(frequency, step, stride):
    index = TimeIndex(pd.date_range("2001-01-01", periods=40, freq=frequency).delete([5, 6, 20]))
    assert (index.step, index.stride) == (step, stride)


@pytest.mark.parametrize("label", MONTH_DATES)
def test_monthly_lags_follow_the_calendar_within_areas(label):
    table = pd.DataFrame({"date": MONTH_DATES[label], "cases": 5, "x": np.arange(120.0)})
    data = pd.concat([table.drop(index=50).assign(area="a"), table[7:].assign(area="b")])
    design = create_design(
        data.sample(frac=1, random_state=0),
        area_column="area",
        lags={"x": [0, 2]},
        formulas=["lag_mean(x, 0, 1)"],
        lag_unit="month",
    )
    x = design.history("x").values
    assert x[:, 0].tolist() == [*range(2, 50), *range(53, 120), *range(9, 120)]
    np.testing.assert_array_equal(x[:, 1], x[:, 0] - 2)
    np.testing.assert_array_equal(design.matrix("lag_mean(x, 0, 1)").values[:, 0], x[:, 0] - 0.5)


@pytest.mark.parametrize("label", ["first", "last"])
@pytest.mark.parametrize("kind", UNEQUAL_PERIODS)
def test_unequal_periods_raise_unless_allowed_for(kind, label):
    data = aggregate_days(kind, label).assign(population=1e5)
    median_days = data.day_count.median()
    first_date = data.date[data.day_count != median_days].iloc[1]
    for expected in (None, "population"):
        with pytest.raises(ValueError, match=f"unequal length.*{first_date:%Y-%m-%d}.*expected="):
            create_design(data, expected=expected)
    index = create_design(data, expected="day_count").outcome_time_index
    np.testing.assert_array_equal(index.period_days[1:-1], data.day_count[1:-1])
    np.testing.assert_array_equal(index.find_previous_rows(), data.index - 1)
    assert len(create_design(data, as_given=["date"])) == len(data)
    has_median_length = data.day_count == median_days
    assert len(create_design(data[has_median_length])) == has_median_length.sum()
    assert (
        len(create_design(data.assign(cases=data.cases.where(has_median_length))))
        == has_median_length.sum()
    )


def test_an_absent_first_week_has_no_lag_to_week_53():
    dates = pd.DatetimeIndex(aggregate_days("year weeks").date).drop("2015-01-01")
    previous_rows = TimeIndex(dates).find_earlier_rows(1, "week")
    assert dates[previous_rows < 0].strftime("%Y-%m-%d").tolist() == ["2014-01-01", "2015-01-08"]


@pytest.mark.parametrize(
    ("frequency", "lag_unit", "message"),
    [
        ("D", "week", "requires one row per week.*Aggregate"),
        ("W", "month", "Pass lag_unit='week'"),
        ("MS", "week", "Pass lag_unit='month'"),
        ("MS", "months", "lag_unit must be"),
        ("MS", "day", "Pass lag_unit='month'"),
        ("W", "day", "pass lag_unit='week'"),
        ("QS", "month", "3 months apart"),
    ],
)
def test_lag_unit_must_match_the_rows(frequency, lag_unit, message):
    dates = pd.date_range("2001-01-01", periods=40, freq=frequency)
    data = pd.DataFrame({"date": dates, "cases": 5, "x": np.arange(40.0)})
    for lags in ({"x": 1}, {"lag(x, 1)": 0}):
        with pytest.raises(ValueError, match=message):
            create_design(data, lags=lags, lag_unit=lag_unit)


def simulate_months(rate, follows_lengths=True, area_count=1, peak=0.0):
    days = MONTHS.days_in_month.to_numpy()
    season = np.exp(0.15 * np.cos(np.pi * MONTHS.month / 6) + peak * (MONTHS.month == 2))
    means = rate * season * (days if follows_lengths else 30)
    table = pd.DataFrame({"date": MONTHS, "mean": means, "person_days": 1e4 * days})
    table = table.assign(population=1e4 * 1.02 ** (MONTHS.year - 2000), trials=1e6)
    data = table.merge(pd.Series(range(area_count), name="area"), how="cross")
    return data.assign(cases=np.random.default_rng(0).poisson(data["mean"]))


@pytest.mark.parametrize(
    ("simulation", "arguments", "has_offset"),
    [
        ({"rate": 100}, {}, True),
        ({"rate": 100}, {"expected": "population"}, True),
        ({"rate": 0.003, "area_count": 300}, {}, True),
        ({"rate": 100, "peak": 0.4}, {}, True),
        ({"rate": 100, "follows_lengths": False}, {}, False),
        ({"rate": 1}, {"expected": "person_days"}, False),
        ({"rate": 1}, {"expected": "mean"}, False),
        ({"rate": 100}, {"trials": "trials"}, False),
        ({"rate": 100}, {"outcome_is_count": False}, False),
    ],
)
def test_month_lengths_enter_the_offset_once(simulation, arguments, has_offset):
    design = create_design(simulate_months(**simulation), area_column="area", **arguments)
    expected = np.log(design[design.expected]) if design.expected else np.zeros(len(design))
    if has_offset:
        expected += np.log(design.date.days_in_month / (365.25 / 12))
    np.testing.assert_allclose(design.log_expected, expected)
    assert design.needs_offset == (has_offset or "expected" in arguments)


@pytest.mark.parametrize("frequency", ["QS", "QE"])
def test_quarter_lengths_are_calendar_days(frequency):
    index = TimeIndex(pd.date_range("2003-01-01", periods=8, freq=frequency))
    assert index.period_days.tolist() == [90, 91, 92, 92, 91, 91, 92, 92]


@pytest.mark.parametrize(("trial_count", "probability"), [(1, 0.5), (3, 0.97), (20, 0.995)])
def test_binomial_counts_with_gaps_pass_screening(trial_count, probability):
    rng = np.random.default_rng(0)
    cases = rng.binomial(trial_count, probability, len(DAYS))
    data = pd.DataFrame({"date": DAYS, "cases": cases, "trials": trial_count})
    data = data.sample(frac=0.7, random_state=0)
    assert len(create_design(data, trials="trials")) == len(data)
