import pandas as pd
import pytest

from data_loaders import daily_counts, read_daily


@pytest.fixture
def read_dates(write_file):
    def write_and_read(timestamps, **arguments):
        path = write_file("date,deaths\n" + "".join(f"{timestamp},3\n" for timestamp in timestamps))
        return read_daily(path, **arguments).date.dt.strftime("%Y-%m-%d").tolist()

    return write_and_read


def test_death_records_with_compact_dates(write_file):
    path = write_file(
        '"DTOBITO";"CAUSABAS"\n"30012018";"I219"\n"31012018";"I64"\n"01022018";"I500"\n'
    )
    counts = daily_counts(path, "CAUSABAS", icd10="I00-I99", date="DTOBITO", date_order="dmy")
    assert counts.date.tolist() == list(pd.date_range("2018-01-30", periods=3))
    assert counts["count"].tolist() == [1, 1, 1]


@pytest.mark.parametrize(
    ("timestamps", "date_order"),
    [
        (["01202012", "02012012"], None),
        (["20012012", "01022012"], None),
        (["20012012", "1022012"], "dmy"),
        (["1202012", "2012012"], "mdy"),
        (["20120120", "20120201"], None),
    ],
)
def test_compact_dates_in_each_order(read_dates, timestamps, date_order):
    assert read_dates(timestamps, date_order=date_order) == ["2012-01-20", "2012-02-01"]


def test_ambiguous_compact_dates_require_date_order(read_dates):
    with pytest.raises(ValueError, match="date_order='mdy' or date_order='dmy'"):
        read_dates(["01022018", "02022018"])


@pytest.mark.parametrize("time", ["T00:00:00Z", " 00:00:00+00:00", " 00:00 UTC"])
def test_timezone_does_not_shift_dates_at_utc_midnight(read_dates, time):
    dates = ["2020-07-01", "2020-07-02"]
    assert read_dates([date + time for date in dates], timezone="America/Chicago") == dates


def test_timezone_does_not_shift_datetimes_at_utc_midnight():
    records = pd.DataFrame({"date": pd.date_range("2020-07-01", periods=2, tz="UTC"), "dx": "I21"})
    counts = daily_counts(records, "dx", icd10="I21", timezone="America/Lima")
    assert counts.date.tolist() == list(pd.date_range("2020-07-01", periods=2))


@pytest.mark.parametrize(
    "timestamps", [["2020-07-01T00:00Z", "2020-07-01T01:00Z"], ["2020-06-30T19:00-05:00"] * 2]
)
def test_instants_at_utc_midnight_are_converted(read_dates, timestamps):
    assert read_dates(timestamps, timezone="America/Chicago") == ["2020-06-30"] * 2


def test_dates_at_utc_midnight_with_one_instant_raise(read_dates):
    timestamps = [f"2020-07-0{day}T00:00Z" for day in range(1, 9)] + ["2020-07-09T13:00Z"]
    with pytest.raises(ValueError, match=r"'2020-07-09T13:00Z' is not.*timezone='UTC'"):
        read_dates(timestamps, timezone="America/Chicago")
    assert read_dates(timestamps, timezone="UTC") == [text[:10] for text in timestamps]
