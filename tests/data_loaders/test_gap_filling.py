import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from data_loaders import nearest_weather

DATES = pd.date_range("2018-01-01", "2020-12-31")
IS_GAP = np.arange(len(DATES)) % 10 == 0
SEASON = -np.cos(2 * np.pi * DATES.day_of_year.to_numpy() / 365)


def fill_gaps(target, donor, is_gap=IS_GAP, column="tmax", **arguments):
    """Return the rows of the target's area on the days that were removed from its station."""
    areas = pd.DataFrame({"area": ["target", "donor"], "lon": [-117, -116.5], "lat": 34})
    stations = [
        pd.DataFrame({"date": DATES, "station": area, "lon": lon, "lat": 34, column: values})
        for area, lon, values in zip(
            areas.area, areas.lon, [np.where(is_gap, np.nan, target), donor], strict=True
        )
    ]
    result = nearest_weather(areas, pd.concat(stations), column, **arguments)
    return result[result.area == "target"][is_gap]


def test_filled_values_are_calibrated_to_target_station():
    result = fill_gaps(25.0, 42.0)
    assert_allclose(result.tmax, 25)
    assert result.filled.all()


def test_simple_method_copies_the_other_areas():
    assert_allclose(fill_gaps(25.0, 42.0, method="simple").tmax, 42)
    with pytest.raises(ValueError, match="method must be"):
        fill_gaps(25.0, 42.0, method="median")


def test_offset_varies_by_season():
    anomalies = np.random.default_rng(0).normal(0, 4, len(DATES))
    coast, inland = 18 + 4 * SEASON + anomalies, 20 + 12 * SEASON + anomalies
    errors = fill_gaps(coast, inland).tmax - coast[IS_GAP]
    # The true offset has an amplitude of 8, so it changes by up to 2.1 in half a month.
    assert errors.abs().max(skipna=False) < 2.5


def test_precipitation_is_scaled_and_keeps_its_dry_days():
    rain = np.random.default_rng(0).normal(-2, 8, len(DATES)).clip(0)
    assert_allclose(fill_gaps(0.4 * rain, rain, column="prcp").prcp, 0.4 * rain[IS_GAP])


@pytest.mark.parametrize(("column", "offset", "bound"), [("wind", -20, 0), ("rhum", 20, 100)])
def test_estimates_stay_within_physical_bounds(column, offset, bound):
    donor = np.random.default_rng(0).uniform(30, 70, len(DATES))
    result = fill_gaps(donor + offset, np.where(IS_GAP, bound, donor), column=column)
    assert_allclose(result[column], bound)


def test_uncorrelated_donor_leaves_gaps_missing():
    target, donor = np.random.default_rng(0).normal(20, 4, (2, len(DATES)))
    result = fill_gaps(target, donor)
    assert result.tmax.isna().all()
    assert not result.filled.any()


@pytest.mark.filterwarnings("ignore:Other areas supply")
def test_season_without_shared_days_stays_missing():
    result = fill_gaps(25.0, 42.0, is_gap=~DATES.month.isin([6, 7, 8]) & (DATES.month != 4))
    is_calibrated = result.date.dt.month.isin([3, 5, 9])
    assert_allclose(result.tmax[is_calibrated], 25)
    assert result.tmax[~is_calibrated].isna().all()
