import numpy as np
import pandas as pd
import pytest

from data_loaders import add_referent_days


@pytest.mark.parametrize("lags", [0, 2, 10])
def test_rows_match_an_enumeration_of_the_calendar(lags):
    rng = np.random.default_rng(lags)
    dates = pd.Timestamp("2019-12-01") + pd.to_timedelta(rng.integers(0, 120, 200), "D")
    cases = pd.DataFrame(
        {"id": rng.integers(0, 30, 200), "date": dates}, index=rng.permutation(200)
    )
    expected = {}
    for subject, date in cases.itertuples(index=False):
        for day in pd.date_range(date.replace(day=1), periods=date.days_in_month):
            if day.weekday() == date.weekday():
                expected[subject, day] = expected.get((subject, day), 0) + (day == date)
    for subject, day in list(expected):
        for earlier in pd.date_range(end=day, periods=lags + 1):
            expected.setdefault((subject, earlier), -1)
    rows = add_referent_days(cases.assign(age=2 * cases["id"]), subject="id", lags=lags)
    assert len(rows) == len(expected)
    assert rows.set_index(["id", "date"])["case"].fillna(-1).to_dict() == expected
    assert (rows.age == 2 * rows["id"]).all()


def test_dates_may_be_text_or_have_a_time_of_day():
    cases = pd.DataFrame({"id": ["a"], "when": ["2024-02-29 23:30"]})
    for table in (cases, cases.astype({"when": "datetime64[s]"})):
        rows = add_referent_days(table, "id", date="when")
        assert rows.when.dt.day.tolist() == [1, 8, 15, 22, 29]
        assert rows["case"].tolist() == [0, 0, 0, 0, 1]


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({"case": [0]}, {}, "values other than 1"),
        ({"id": [None]}, {}, "'id' is missing in 1 rows"),
        ({"date": ["03/04/2024"]}, {}, "ambiguous"),
        ({}, {"lags": -1}, "lags must be a whole number"),
        ({}, {"date": "day"}, "one column 'day'"),
    ],
)
def test_invalid_cases_raise(columns, options, message):
    with pytest.raises(ValueError, match=message):
        add_referent_days(
            pd.DataFrame({"id": [1], "date": ["2024-01-01"]} | columns), "id", **options
        )
