import pandas as pd
import pytest

from data_loaders import is_holiday


def test_holidays_differ_by_country_and_include_observed_days():
    dates = pd.Series(["2015-07-03", "2015-07-04", "2015-07-14", "2015-07-15"], index=list("abcd"))
    assert is_holiday(dates, "US").to_dict() == {"a": True, "b": True, "c": False, "d": False}
    assert is_holiday(dates, "fr").tolist() == [False, False, True, False]
    assert is_holiday(["2015-01-06"], "DE", "BY").tolist() == [True]


@pytest.mark.parametrize(
    ("date", "country", "message"),
    [("2015-01-01", "Atlantis", "ISO 3166"), ("1850-12-25", "DE", "known only from")],
)
def test_unsupported_country_or_year_raises(date, country, message):
    with pytest.raises(ValueError, match=message):
        is_holiday([date], country)


def test_holiday_in_over_two_thirds_of_regions_is_national():
    days = pd.date_range("2015-01-01", "2022-12-31")
    assert is_holiday(days, "GB").equals(is_holiday(days, "GB", "ENG"))
    assert is_holiday(["2019-04-22", "2019-08-26"], "GB").all()
    assert not is_holiday(["2019-04-22"], "GB", "SCT").any()
    assert is_holiday(["2019-04-19"], "CH").all()  # Good Friday, in all but two cantons
    assert not is_holiday(["2019-01-06"], "DE").any()
