import numpy as np
import pandas as pd
import pytest

from data_loaders import daily_counts

DATES = pd.date_range("2004-01-01", "2007-12-31")
RECODED = {"9900015": DATES[DATES < "2006"].repeat(5), "990001": DATES[DATES >= "2006"].repeat(5)}


def count_deaths(dates_by_area, **arguments):
    records = pd.concat(
        pd.DataFrame({"date": dates, "area": area, "cause": "I219"})
        for area, dates in dates_by_area.items()
    )
    return daily_counts(records, "cause", icd10="I00-I99", area="area", **arguments)


@pytest.mark.parametrize("days", [None, DATES])
def test_changed_area_code_gives_no_zeros(days):
    with pytest.raises(ValueError, match=r"in 990001 from 2004-01-01 to 2005-12-31.*gaps='drop'"):
        count_deaths(RECODED, days=days)
    counts = count_deaths(RECODED, days=days, gaps="drop")
    assert counts["count"].tolist() == [5] * len(DATES)
    merged = count_deaths(RECODED, days=days, replace={"area": {"9900015": "990001"}})
    assert merged["count"].tolist() == [5] * len(DATES)


def test_area_that_reports_only_outside_days_gives_no_zeros():
    days = DATES[DATES.year == 2004]
    with pytest.raises(ValueError, match="in 990001 from 2004-01-01 to 2004-12-31"):
        count_deaths(RECODED, days=days)
    assert set(count_deaths(RECODED, days=days, gaps="drop").area) == {"9900015"}


def test_every_reporting_gap_is_dropped():
    summers = DATES[DATES.month.isin([6, 7, 8])]
    delivered = summers[(summers.year != 2005) & (summers.strftime("%Y-%m") != "2007-07")]
    records = {"a": summers.repeat(2), "b": delivered.repeat(2)}
    with pytest.raises(ValueError, match="in b from 2005-06-01 to 2005-08-31"):
        count_deaths(records, days=summers)
    counts = count_deaths(records, days=summers, gaps="drop")
    assert counts.query("area == 'b'").date.tolist() == delivered.tolist()


@pytest.mark.parametrize("gaps", ["raise", "drop"])
def test_areas_with_rare_events_keep_their_zeros(gaps):
    rng = np.random.default_rng(0)
    rates = np.geomspace(0.001, 2, 300)
    records = {f"area {rate}": DATES.repeat(rng.poisson(rate, len(DATES))) for rate in rates}
    records["one accident"] = DATES[[10] * 8]
    counts = count_deaths(records, days=DATES, gaps=gaps)
    assert len(counts) == len(DATES) * sum(len(dates) > 0 for dates in records.values())


def test_gaps_can_be_declared_true_zeros():
    counts = count_deaths(RECODED, gaps="zero")
    assert counts["count"].value_counts().to_dict() == {0: len(DATES), 5: len(DATES)}
    with pytest.raises(ValueError, match="gaps must be one of"):
        count_deaths(RECODED, gaps="ignore")
