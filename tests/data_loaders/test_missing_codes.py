import numpy as np
import pandas as pd
import pytest

from data_loaders import chicago
from data_loaders.local_dates import lacks_local_date
from data_loaders.missing_codes import find_suspected_codes

CODES = [-999, -9999, 999, 9999, -99, 99.99, 999.9, 8888, -32768, 32767, 9.96921e36, 1e20, -3.4e38]


def simulate_pollution(days=1000):
    return np.random.default_rng(0).gamma(9, 1.1, days).round(1)


@pytest.mark.parametrize("precision", [np.float64, np.float32])
@pytest.mark.parametrize("every", [2, 25, 1000])
@pytest.mark.parametrize("code", CODES)
def test_common_code_is_detected(code, every, precision):
    values = simulate_pollution()
    values[::every] = code
    values[1] = np.nan
    assert find_suspected_codes(values.astype(precision)) == [float(precision(code))]


def test_multiple_codes_are_detected():
    values = simulate_pollution()
    values[:3] = [999, 9999, -99]
    assert find_suspected_codes(values) == [-99, 999, 9999]


@pytest.mark.parametrize(
    ("others", "code"),
    [
        (np.linspace(260, 310, 500), 99.9),  # kelvin
        (np.linspace(-55, 95, 500), -99),  # an Alaskan year in °F
        (np.append(simulate_pollution(), [310, 520]), 999),  # with wildfire outliers
        (np.arange(500) % 2, 99),
    ],
)
def test_a_repeated_code_is_found_among_wide_or_distant_values(others, code):
    assert find_suspected_codes(np.append(others, [code] * 10)) == [code]


@pytest.mark.parametrize(
    "values",
    [
        np.append(simulate_pollution(), [250.3, 812]),
        np.append(simulate_pollution(), [410, 640, 999]),
        np.append(np.random.default_rng(1).poisson(70, 3000), 99),
        np.append(np.random.default_rng(1).poisson(900, 3000), 999),
        np.append(np.linspace(1003, 1030, 200), 999.9),
        np.repeat([*range(10, 70, 2), 99], 365),  # one value for each area
        np.arange(1000) % 7 == 0,
        np.array([10, 20, 1e6, 1e8]),
        np.array([99, 99]),
        np.array([np.nan, np.inf]),
        np.array([]),
    ],
)
def test_valid_values_are_not_flagged(values):
    assert find_suspected_codes(values) == []


def test_constant_column_of_a_code_is_detected():
    assert find_suspected_codes(np.full(5, -999.0)) == [-999]


def test_chicago_has_no_code():
    for _, column in chicago().select_dtypes("number").items():
        assert find_suspected_codes(column.to_numpy(float)) == []


def test_only_times_in_utc_lack_a_local_date():
    sydney = pd.Series(pd.date_range("2020-01-01", periods=2, tz="Australia/Sydney"))
    london = pd.Series(pd.date_range("2020-01-01 12:00", periods=2, tz="Europe/London"))
    plain = sydney.dt.tz_localize(None)
    in_utc = sydney.dt.tz_convert("UTC")
    for times in (in_utc, in_utc.astype(str), in_utc.dt.strftime("%Y-%m-%dT%H:%M:%SZ")):
        assert lacks_local_date(times).all()
    both_seasons = pd.Series(["2020-03-28T12:00+00:00", "2020-03-29T12:00+01:00", None])
    for times in (sydney, london, plain, plain.dt.tz_localize("UTC"), both_seasons):
        assert not lacks_local_date(times).any()
