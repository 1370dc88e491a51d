import numpy as np
import pandas as pd
import pytest

from data_loaders import nearest_weather

AREAS = pd.DataFrame(
    {"area": list("aabc"), "lon": [-80, -79, -79, -78], "lat": 35, "weight": [9, 1, 1, 1]}
)


def make_weather(**tmax):
    longitudes = {"west": -80, "rain gauge": -79.9, "middle": -79.4, "east": -78}
    dates = pd.date_range("2020-01-01", periods=5)
    return pd.concat(
        pd.DataFrame(
            {"date": dates, "station": name, "lon": lon, "lat": 35, "tmax": tmax.get(name, np.nan)}
        )
        for name, lon in longitudes.items()
    )


def test_nearest_station_with_data_is_used_and_gaps_are_filled():
    stations = make_weather(
        west=[1, None, 1, 1, None], middle=[2, 2, 2, 2, None], east=[3] * 4 + [None]
    )
    result = nearest_weather(AREAS, stations, "tmax", method="simple")
    assert result.groupby("area").station.first().tolist() == ["west", "middle", "east"]
    first = result[result.area == "a"]
    np.testing.assert_equal(first.tmax.to_numpy(), [1, 2.5, 1, 1, np.nan])
    assert first.filled.tolist() == [False, True, False, False, False]
    assert first.distance_km[0] == pytest.approx(0.1 * 111.195 * np.cos(np.radians(35)), rel=1e-4)


def test_high_filled_share_warns():
    stations = make_weather(west=[1] + [None] * 4, middle=2, east=3)
    with pytest.warns(UserWarning, match="a on 80% of days"):
        nearest_weather(AREAS, stations, "tmax", method="simple")


def test_swapped_coordinates_raise():
    swapped = AREAS.rename(columns={"lon": "lat", "lat": "lon"})
    with pytest.raises(ValueError, match=r"No station is near a .*swapped"):
        nearest_weather(swapped, make_weather(west=1), "tmax")
