import pytest

from data_loaders import read_daily


def read_dates(tmp_path, text, **options):
    (tmp_path / "counts.csv").write_text(text)
    return read_daily(tmp_path / "counts.csv", **options).date.dt.strftime("%Y-%m-%d").tolist()


@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [
        ("2020-W53", "2021-W01", ["2020-12-28", "2021-01-04"]),
        ("2020W1", "2020w02", ["2019-12-30", "2020-01-06"]),
        ("2020-W01-7", "2020-W02-7", ["2020-01-05", "2020-01-12"]),
        ("2020-12", "2021-1", ["2020-12-01", "2021-01-01"]),
        ("2020M12", "2021M01", ["2020-12-01", "2021-01-01"]),
        ("Dec 2020", "January 2021", ["2020-12-01", "2021-01-01"]),
        ("12/2020", "01/2021", ["2020-12-01", "2021-01-01"]),
    ],
)
def test_period_becomes_its_first_day(tmp_path, first, second, expected):
    assert read_dates(tmp_path, f"date,cases\n{first},1\n{second},2\n") == expected


def test_year_and_period_may_be_two_columns(tmp_path):
    text = "year,ISO week,month,cases\n2020,53,12,1\n2021,1,1,2\n"
    assert read_dates(tmp_path, text, date=["year", "iso_week"]) == ["2020-12-28", "2021-01-04"]
    assert read_dates(tmp_path, text, date=["year", "month"]) == ["2020-12-01", "2021-01-01"]


@pytest.mark.parametrize(
    ("values", "message"),
    [
        (["2021-W52", "2021-W53"], "invalid ISO week"),
        (["2021-12", "2021-13"], "invalid month"),
        (["2021-W01", "2021-W02", "2021-01-18"], "invalid ISO week"),
    ],
)
def test_invalid_period_raises(tmp_path, values, message):
    with pytest.raises(ValueError, match=message):
        read_dates(tmp_path, "date,cases\n" + "".join(f"{x},1\n" for x in values))
