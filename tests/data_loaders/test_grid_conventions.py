"""CF and ECMWF metadata that determine a grid's dates, cells and missing values."""

import json

import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
import xarray as xr
from numpy.testing import assert_allclose

from data_loaders import read_grid
from data_loaders.grids import reader

AREA = shapely.box(0.2, 0.2, 0.8, 0.8)
ACCUMULATED = {"units": "m", "GRIB_stepType": "accum"}
UTC_SUM = {"daily": "sum", "timezone": "UTC"}


@pytest.fixture
def read_series(tmp_path, write_file):
    def write_and_read(*grids, area=AREA, engine="h5netcdf", **arguments):
        paths = [tmp_path / f"grid{index}.nc" for index in range(len(grids))]
        for grid, path in zip(grids, paths, strict=True):
            grid.to_netcdf(path, engine=engine)
        feature = {"type": "Feature", "id": "A", "geometry": area.__geo_interface__}
        table = read_grid(paths, write_file(json.dumps(feature), "area.geojson"), "id", **arguments)
        return table.set_index(table.date.dt.strftime("%m-%d")).value

    return write_and_read


def make_uniform_grid(values, hours, attributes=None, *, bounds=None, name="v", since="2021-07-01"):
    cube = np.tile(np.asarray(values)[:, None, None], (1, 2, 2))
    grid = xr.Dataset(
        {name: (("time", "lat", "lon"), cube, attributes)},
        {
            "time": ("time", hours, {"units": f"hours since {since}"}),
            "lat": [0.0, 1],
            "lon": [0.0, 1],
        },
    )
    if bounds is not None:
        grid["time_bounds"] = (("time", "side"), bounds)
        grid.time.attrs["bounds"] = "time_bounds"
    return grid


def make_rain(step_hours=1):
    """Return timestamps in hours, each step's rain, and running totals from 00 UTC."""
    hours = np.arange(step_hours, 24 * 5 + 1, step_hours)
    rain = np.random.default_rng(0).exponential(1, len(hours))
    return hours, rain, rain.reshape(5, -1).cumsum(axis=1).ravel()


def test_running_totals_give_daily_sums(read_series):
    totals = np.r_[np.arange(25.0), np.zeros(48)]
    grid = make_uniform_grid(totals, np.arange(73), ACCUMULATED, name="tp")
    with pytest.raises(ValueError, match=r"'tp' is accumulated.*accumulation="):
        read_series(grid, daily="max", timezone="UTC")
    result = read_series(grid, accumulation="since_00utc", **UTC_SUM)
    assert result.dropna().to_dict() == {"07-01": 24, "07-02": 0, "07-03": 0}


@pytest.mark.parametrize("daily", ["sum", "max", "mean"])
@pytest.mark.parametrize("accumulation", ["1h", "since_00utc"])
def test_accumulations_give_local_days_across_files_and_blocks(
    read_series, monkeypatch, accumulation, daily
):
    monkeypatch.setattr(reader, "ELEMENTS_PER_CHUNK", 100)
    hours, rain, totals = make_rain()
    values = rain if accumulation == "1h" else totals
    grid = make_uniform_grid(values, hours, ACCUMULATED, name="tp")
    files = grid.isel(time=slice(40, None)), grid.isel(time=slice(40))
    result = read_series(*files, accumulation=accumulation, daily=daily, timezone="America/Chicago")
    expected = getattr(rain[5:101].reshape(4, 24), daily)(axis=1)
    assert_allclose(result, [np.nan, *expected, np.nan])
    assert result.index[1] == "07-01"


def test_missing_running_total_invalidates_only_dependent_days(read_series):
    hours, rain, totals = make_rain(3)
    # This step ends the local 1 July, and is the baseline of the first step of 2 July.
    grid = make_uniform_grid(totals, hours, ACCUMULATED).drop_sel(time=30)
    result = read_series(grid, accumulation="since_00utc", daily="sum", timezone="Etc/GMT+6")
    assert result.dropna().to_dict() == pytest.approx(
        {"07-03": rain[18:26].sum(), "07-04": rain[26:34].sum()}
    )


@pytest.mark.parametrize(
    ("accumulation", "first_date"), [("since_00utc", "06-30"), ("24h", "06-30"), ("none", "07-01")]
)
def test_daily_accumulations_require_their_convention(read_series, accumulation, first_date):
    grid = make_uniform_grid([3.0, 1.0], [0, 24], {"units": "J m**-2"}, name="ssrd")
    with pytest.raises(ValueError, match="accumulation="):
        read_series(grid)
    result = read_series(grid, accumulation=accumulation)
    assert (result.index[0], result.tolist()) == (first_date, [3, 1])


@pytest.mark.parametrize(
    ("is_running", "step_hours", "accumulation", "message"),
    [
        (True, 1, "1h", "never decreases.*since_00utc"),
        (False, 1, "since_00utc", "not a running total"),
        (False, 6, "1h", "equal the grid's time step"),
        (False, 1, "hourly", "accumulation must be"),
    ],
)
def test_wrong_accumulation_raises(read_series, is_running, step_hours, accumulation, message):
    hours, rain, totals = make_rain(step_hours)
    grid = make_uniform_grid(totals if is_running else rain, hours, ACCUMULATED, name="tp")
    with pytest.raises(ValueError, match=message):
        read_series(grid, accumulation=accumulation, **UTC_SUM)


def test_time_bounds_define_the_summed_periods(read_series):
    hours, rain, totals = make_rain(6)
    expected = rain.reshape(5, 4).sum(axis=1)
    grid = make_uniform_grid(rain, hours, ACCUMULATED, bounds=np.c_[hours - 6, hours])
    assert_allclose(read_series(grid, **UTC_SUM), expected)
    with pytest.raises(ValueError, match="overlap or leave gaps"):
        read_series(grid.isel(time=slice(None, None, 2)), **UTC_SUM)
    running = make_uniform_grid(totals, hours, bounds=np.c_[(hours - 1) // 24 * 24, hours])
    with pytest.raises(ValueError, match=r"running totals.*accumulation="):
        read_series(running, **UTC_SUM)
    assert_allclose(read_series(running, accumulation="since_00utc", **UTC_SUM), expected)


def test_grib_maximum_belongs_to_the_hour_before_its_timestamp(read_series):
    hours = np.arange(1.0, 49)
    grid = make_uniform_grid(hours, hours, {"GRIB_stepType": "max"})
    assert read_series(grid, daily="max", timezone="UTC").to_dict() == {"07-01": 24, "07-02": 48}


@pytest.mark.parametrize("position", [0, 0.5, 1])
@pytest.mark.parametrize(
    ("start_hour", "step_hours", "arguments", "expected"),
    [
        (6, 24, {}, 0),
        (-10, 24, {}, 0),
        (-10, 24, {"timezone": "Australia/Sydney"}, 0),
        (12, 24, {"timezone": "America/Chicago"}, 0),
        (-12, 24, {"timezone": "Asia/Tokyo"}, 0),
        (0, 6, {"daily": "mean", "timezone": "America/Chicago"}, 2.5),
    ],
)
def test_dates_follow_time_bounds(
    read_series, position, start_hour, step_hours, arguments, expected
):
    starts = start_hour + step_hours * np.arange(9)
    bounds = np.c_[starts, starts + step_hours]
    grid = make_uniform_grid(np.arange(9.0), starts + position * step_hours, bounds=bounds)
    assert read_series(grid, **arguments)["07-01"] == expected


def test_noon_to_noon_bounds_require_timezone(read_series):
    grid = make_uniform_grid([1.0, 2.0], [36, 60], bounds=[[12, 36], [36, 60]])
    with pytest.raises(ValueError, match=r"noon to noon.*timezone="):
        read_series(grid)


def test_zero_time_bounds_are_ignored(read_series):
    grid = make_uniform_grid([1.0, 2.0], [24, 48], bounds=np.zeros((2, 2)))
    assert read_series(grid).to_dict() == {"07-02": 1, "07-03": 2}


def test_time_bounds_in_a_calendar_without_leap_days(read_series):
    starts = 24 * np.arange(3)
    bounds = np.c_[starts, starts + 24]
    grid = make_uniform_grid([1.0, 2, 3], starts + 12, bounds=bounds, since="2020-02-27")
    grid.time.attrs["calendar"] = "noleap"
    assert read_series(grid).to_dict() == {"02-27": 1, "02-28": 2, "03-01": 3}


@pytest.mark.parametrize(
    ("timezone", "first_date"),
    [
        ("Europe/Oslo", "2019-01-01"),
        ("Europe/London", "2019-03-29"),
        ("Pacific/Auckland", "2019-04-05"),
        ("Asia/Kolkata", "2019-06-01"),
    ],
)
def test_local_midnight_timestamps_require_their_timezone(read_series, timezone, first_date):
    dates = pd.date_range(first_date, periods=5, tz=timezone)
    hours = (dates.tz_convert(None) - pd.Timestamp("2018-01-01")) / pd.Timedelta(hours=1)
    grid = make_uniform_grid(np.arange(5.0), hours, since="2018-01-01")
    for arguments in ({}, {"timezone": "America/Chicago"}):
        with pytest.raises(ValueError, match=r"local midnight.*timezone="):
            read_series(grid, **arguments)
    assert list(read_series(grid, timezone=timezone).index) == list(dates.strftime("%m-%d"))


def test_utc_keeps_the_dates_of_evening_timestamps(read_series):
    grid = make_uniform_grid([1.0, 2.0], [23, 47])
    assert read_series(grid, timezone="UTC").to_dict() == {"07-01": 1, "07-02": 2}


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
@pytest.mark.parametrize(
    ("stored", "attributes", "expected"),
    [
        (
            np.int16([1000, -32767, 1200]),
            {"scale_factor": 0.001, "add_offset": 290.0},
            [291, 291.2],
        ),
        (np.int32([10, -2147483647, 12]), {"scale_factor": 1e-8}, [1e-7, 1.2e-7]),
        (
            np.int8([100, -6, 90]),
            {"_Unsigned": "true", "valid_range": np.int8([0, 100])},
            [100, 90],
        ),
        (np.int8([-56, -1, 9]), {"_Unsigned": "true", "valid_range": np.int8([0, -6])}, [200, 9]),
        (np.int8([-56, -1, 9]), {"valid_range": np.int16([0, 250])}, [200, 9]),
        (np.int16([10, 500, 20]), {"scale_factor": -0.5, "valid_max": np.int16(100)}, [-5, -10]),
        (np.int16([-32767, 5, 0]), {"scale_factor": 0.001, "_FillValue": 5}, [-32.767, 0]),
    ],
)
def test_invalid_integers_are_missing(read_series, engine, stored, attributes, expected):
    result = read_series(make_uniform_grid(stored, [0, 24, 48], attributes), engine=engine)
    assert_allclose(result, [expected[0], np.nan, expected[1]])


def make_longitude_grid():
    """Each cell holds its own longitude."""
    lon, lat = np.arange(0.5, 5), np.arange(-1.5, 2)
    return xr.Dataset(
        {"v": (("time", "lat", "lon"), np.broadcast_to(lon, (1, 4, 5)))},
        {"time": ("time", [0], {"units": "days since 2020-01-01"}), "lat": lat, "lon": lon},
    )


@pytest.mark.parametrize(
    "bounds",
    [
        np.zeros((5, 2)),
        np.full((5, 2), np.nan),
        np.c_[0:5, 1:6][::-1],
        np.c_[0:5, 1:6] + 1,
        np.c_[np.zeros(5), 1:6],
    ],
    ids=["zero", "missing", "reversed", "shifted", "overlapping"],
)
def test_invalid_cell_bounds_are_derived_from_centres(read_series, bounds):
    grid = make_longitude_grid().assign(lon_bounds=(("lon", "side"), bounds))
    grid.lon.attrs["bounds"] = "lon_bounds"
    assert_allclose(read_series(grid, area=shapely.box(1, 0, 3, 1)), 2)
    with pytest.raises(ValueError, match="'lon_bounds' do not match"):
        read_series(grid.isel(lon=[0, 1, 4]))


def test_invalid_corners_are_derived_from_centres(read_series):
    grid = make_longitude_grid().rename(lon="i", lat="j")
    for name, centres in zip(["lon", "lat"], np.meshgrid(grid.i, grid.j), strict=True):
        grid[name] = (("j", "i"), centres, {"bounds": f"{name}_bounds"})
        grid[f"{name}_bounds"] = (("j", "i", "corner"), np.zeros((4, 5, 4)))
    assert_allclose(read_series(grid, area=shapely.box(1, 0, 3, 1)), 2, atol=0.001)


@pytest.mark.parametrize(("parallel", "origin"), [(45, 47), (-30, -32), (45, 45)])
def test_lambert_with_one_parallel_uses_its_origin(read_series, parallel, origin):
    axis = np.arange(-600e3, 600e3, 10e3)
    projection = pyproj.Proj(
        proj="lcc", lat_1=parallel, lat_2=parallel, lat_0=origin, lon_0=10, R=6371229
    )
    _, latitudes = projection(*np.meshgrid(axis, axis), inverse=True)
    mapping = {
        "grid_mapping_name": "lambert_conformal_conic",
        "standard_parallel": float(parallel),
        "latitude_of_projection_origin": float(origin),
        "longitude_of_central_meridian": 10.0,
        "earth_radius": 6371229.0,
    }
    grid = xr.Dataset(
        {"v": (("time", "y", "x"), [latitudes], {"grid_mapping": "crs"}), "crs": ((), 0, mapping)},
        {"time": ("time", [0], {"units": "days since 2020-01-01"}), "x": axis, "y": axis},
    )
    area = shapely.box(9.8, parallel - 0.2, 10.2, parallel + 0.2)
    assert_allclose(read_series(grid, area=area), parallel, atol=0.01)


def test_area_beyond_the_edge_requires_min_coverage(read_series):
    area = shapely.box(0, 0, 10, 1)
    with pytest.raises(ValueError, match=r"A \(50%\) lies on the grid.*min_coverage="):
        read_series(make_longitude_grid(), area=area)
    assert_allclose(read_series(make_longitude_grid(), area=area, min_coverage=0.5), 2.5)


def test_population_beyond_the_edge_requires_min_coverage(read_series):
    grid, area = make_longitude_grid(), shapely.box(0, 0, 10, 1)
    people = pd.DataFrame({"lon": [1.5, 8], "lat": 0.5, "population": [90, 10]})
    with pytest.raises(ValueError, match=r"A \(90%\) lies on the grid"):
        read_series(grid, area=area, population=people)
    assert_allclose(read_series(grid, area=area, population=people.iloc[:1]), 1.5)
