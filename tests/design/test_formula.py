import numpy as np
import pandas as pd
import pytest

import data_loaders
from zoo.design.daily import DailyTable
from zoo.design.formula.formula import Formula
from zoo.recorded import Choices

CHICAGO = data_loaders.chicago()


def build_matrix(text, data=CHICAGO, **options):
    table = DailyTable(data, "date", **options)
    formula = Formula(text, table)
    return formula.matrix(table.select(formula.get_required_values(), None).positions)


# From tests/r/formulas.R.
@pytest.mark.parametrize(
    ("text", "rank", "residual_sum_of_squares"),
    [
        ("ns(dptp, df=6) + weekday + ns(doy, df=6)*factor(year)", 110, 792681.6757),
        ("temp:weekday", 8, 1031637.7436),
        ("weekday:factor(month)", 84, 934364.2750),
        ("temp + temp:weekday + I(temp**2)", 9, 1022360.1795),
        ("ns(temp, 3):weekday", 22, 987122.4909),
        ("(temp + dptp)*weekday", 21, 1024539.7763),
        ("weekday*factor(month)*temp", 168, 890561.3632),
        ("ns(temp, 2):ns(dptp, 3)", 7, 1002676.1865),
        ("weekday + weekday:factor(month)", 84, 934364.2750),
        ("temp:dptp:weekday + temp:dptp", 8, 1073398.2796),
        ("dptp:temp + weekday:temp:dptp", 8, 1073398.2796),
        ("temp:weekday:factor(month) + temp:weekday", 85, 1008663.2122),
        ("weekday:factor(year) + weekday:factor(month)", 175, 871909.6198),
        ("temp:weekday + temp:factor(month)", 19, 1024685.8083),
    ],
)
def test_column_space_matches_r_with_full_rank(text, rank, residual_sum_of_squares):
    x = np.column_stack([np.ones(len(CHICAGO)), build_matrix(text).values])
    assert x.shape[1] == rank
    assert np.linalg.lstsq(x, CHICAGO.death)[1][0] == pytest.approx(
        residual_sum_of_squares, rel=1e-8
    )


def test_labels_match_columns():
    actual = build_matrix("ns(dptp, df=2)*C(weekday) + temp:C(year)")
    columns = dict(zip(actual.labels, actual.values.T, strict=True))
    friday, year = CHICAGO.date.dt.day_name() == "Friday", CHICAGO.date.dt.year
    np.testing.assert_array_equal(columns["C(weekday)[Friday]"], friday)
    np.testing.assert_array_equal(columns["temp:C(year)[1998]"], CHICAGO.temp * (year == 1998))
    np.testing.assert_array_equal(
        columns["ns(dptp, df=2)[2]:C(weekday)[Friday]"], columns["ns(dptp, df=2)[2]"] * friday
    )


def test_terms_that_differ_only_by_parentheses_are_distinct():
    actual = build_matrix("I((temp + dptp) * o3) + I(temp + dptp * o3)")
    temp, dptp, o3 = CHICAGO.temp, CHICAGO.dptp, CHICAGO.o3
    np.testing.assert_allclose(actual.values.T, [(temp + dptp) * o3, temp + dptp * o3])


def test_lags_use_dates_within_area_despite_gaps_and_row_order():
    days = pd.to_datetime(["2000-01-01", "2000-01-02", "2000-01-03", "2000-01-05", "2000-01-06"])
    data = pd.DataFrame({"date": [*days, *days], "area": [*"aaaaabbbbb"], "x": np.arange(10.0)})
    table = DailyTable(data.sample(frac=1, random_state=0), "date", "area")
    lagged, mean = Formula("lag(x, 1) + lag_mean(x, 0, 2)", table).get_required_values().values()
    nan = np.nan
    np.testing.assert_array_equal(lagged, [nan, 0, 1, nan, 3, nan, 5, 6, nan, 8])
    np.testing.assert_array_equal(mean, [nan, nan, 1, nan, nan, nan, nan, 6, nan, nan])


def test_knots_use_selected_rows():
    kept = CHICAGO.dropna(subset="rhum")
    choices = Choices()
    build_matrix("rhum + ns(temp, df=2)", choices=choices)
    knots = choices.made["knots"]["ns(temp, df=2)"]
    np.testing.assert_allclose(knots, kept.temp.quantile([0, 0.5, 1]))


def test_comparison_propagates_missing_values():
    assert len(build_matrix("I(pm10 > 30)").values) == CHICAGO.pm10.notna().sum()


def test_column_names_may_contain_special_characters():
    data = CHICAGO.rename(columns={"temp": "PM2.5", "dptp": "rosée (°F): ~max"})
    actual = build_matrix("PM2.5 + `rosée (°F): ~max`", data)
    assert actual.labels == ["PM2.5", "rosée (°F): ~max"]
    np.testing.assert_array_equal(actual.values, CHICAGO[["temp", "dptp"]])


def test_column_overrides_calendar_variable_and_holiday_requires_country():
    actual = build_matrix("doy", CHICAGO.assign(doy=CHICAGO.temp))
    np.testing.assert_array_equal(actual.values[:, 0], CHICAGO.temp)
    holiday = pd.Series(build_matrix("holiday", country="US").values[:, 0], CHICAGO.date)
    assert holiday["1995-07-03":"1995-07-05"].tolist() == [0, 1, 0]
    with pytest.raises(ValueError, match="country="):
        build_matrix("holiday")


def test_season_is_the_yearly_sine_and_cosine():
    angle = 2 * np.pi * CHICAGO.date.dt.day_of_year / 365.25
    np.testing.assert_allclose(build_matrix("season(doy)").values.T, [np.sin(angle), np.cos(angle)])


def test_raw_inputs_are_untransformed_columns_and_indicators():
    table = DailyTable(CHICAGO, "date")
    raw = Formula("ns(log(dptp + 50), df=3)*C(weekday) + lag(temp, 1)", table).get_raw_inputs(
        [5, 6, 7]
    )
    assert list(raw) == [
        "dptp",
        "weekday[Tuesday]",
        "weekday[Wednesday]",
        "weekday[Thursday]",
        "lag(temp, 1)",
    ]
    np.testing.assert_array_equal(raw["dptp"], CHICAGO.dptp[5:8])


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("temp, dptp", "would be ignored"),
        ("temp) + dptp", "would be ignored"),
        ("temp dptp", "would be ignored"),
        ("death ~ temp", "right-hand side"),
        ("~ temp", "right-hand side"),
        ("temp + (temp|year)", "Random effects"),
        ("temp:(1|year)", "Random effects"),
        ("temp + offset(dptp)", "expected="),
        ("temp - dptp", "cannot be removed"),
        ("0 + temp", "intercept always stays"),
        ("temp**2", "not a term|not arithmetic"),
        ("temp*temp", "by itself"),
        ("temp/dptp", "not arithmetic"),
        ("I(-temp**2)", "needs brackets"),
        ("I(temp^2)", "Cannot read"),
        ("temp +", "Cannot read"),
        ("`temp", "backtick"),
        ("np.log(temp)", "no function 'np.log'"),
        ("temp.to_csv('x')", "no function"),
        ("ns(temp)", "takes the arguments"),
        ("ns(temp, df=3, df=4)", "takes the arguments"),
        ("ns(temp, df=2.5)", "whole number"),
        ("lag(temp, -1)", "not negative"),
        ("lag(ns(temp, 3), 1)", "inside another function"),
        ("log(temp)", "undefined"),
        ("Temp", "Did you mean 'temp'"),
        ("C(time)*temp", "Too few rows"),
        ("date", "holds dates"),
        ("", "must be text"),
    ],
)
def test_invalid_formula_raises(text, message):
    with pytest.raises(ValueError, match=message):
        build_matrix(text)


def test_raw_inputs_include_each_comparison_of_text_column():
    table = DailyTable(CHICAGO[:3].assign(sky=["rain", "snow", "sun"]), "date")
    raw = Formula("I(sky == 'rain') + I(sky == 'snow')", table).get_raw_inputs([0, 1, 2])
    np.testing.assert_array_equal([*raw.values()], np.eye(3)[:2])
