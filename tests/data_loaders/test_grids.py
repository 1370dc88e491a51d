import json

import numpy as np
import pandas as pd
import pyproj
import pytest
import shapely
import xarray as xr

from data_loaders import read_grid
from data_loaders.grids import cells, reader

# Both straddle Greenwich, and one has a hole and an island.
AREAS = {
    "Holed": shapely.MultiPolygon(
        [
            shapely.box(-2.3, 50.2, 1.4, 57.6).difference(shapely.box(-1, 52, 0.5, 54)),
            shapely.box(2.1, 51, 2.8, 51.7),
        ]
    ),
    "Wedge": shapely.Polygon([(-3.1, 49.3), (3.3, 50.1), (-0.4, 58.2)]),
}
LON, LAT = np.arange(-5.0, 6), np.arange(47.0, 61)
LAMBERT = "+proj=lcc +lat_1=45 +lat_2=60 +lat_0=54 +lon_0=-12 +x_0=-700000 +R=6370000"
ROTATED = {
    "grid_mapping_name": "rotated_latitude_longitude",
    "grid_north_pole_latitude": 39.25,
    "grid_north_pole_longitude": -162.0,
}


def make_grid(x=LON, y=LAT, steps=3, names=("lat", "lon"), units="days since 2020-02-27"):
    values = np.random.default_rng(0).uniform(10, 30, (steps, len(y), len(x)))
    return xr.Dataset(
        {"tmax": (("time", *names), values, {"units": "degC"})},
        {"time": ("time", np.arange(steps), {"units": units}), names[0]: y, names[1]: x},
    )


@pytest.fixture
def read_grids(tmp_path, write_file):
    def write_and_read(*grids, areas=AREAS, engine="h5netcdf", **arguments):
        paths = [tmp_path / f"grid{index}.nc" for index in range(len(grids))]
        for grid, path in zip(grids, paths, strict=True):
            grid.to_netcdf(path, engine=engine)
        features = [
            {"type": "Feature", "properties": {"n": name}, "geometry": shape.__geo_interface__}
            for name, shape in areas.items()
        ]
        outlines = write_file(json.dumps({"features": features}), "areas.geojson")
        return read_grid(paths, outlines, "n", **arguments)

    return write_and_read


def sample_nearest_cells(grid, lon, lat, crs=4326):
    """Return the values of the nearest cell, with one column for each point."""
    x, y = pyproj.Transformer.from_crs(4326, crs, always_xy=True).transform(lon, lat)
    _, y_name, x_name = grid.tmax.dims
    nearest = {x_name: xr.DataArray(x), y_name: xr.DataArray(y)}
    return grid.tmax.sel(nearest, method="nearest").to_numpy()


def compute_reference_means(grid, crs=4326):
    """Return each area's mean over points distributed uniformly on the sphere."""
    from scipy.stats import qmc

    lon, sine = qmc.scale(qmc.Sobol(2, seed=0).random_base2(18), [-4, 0.75], [4, 0.86]).T
    lat = np.degrees(np.arcsin(sine))
    means = []
    for outline in AREAS.values():
        inside = shapely.contains_xy(outline, lon, lat)
        means.extend(np.nanmean(sample_nearest_cells(grid, lon[inside], lat[inside], crs), axis=1))
    return means


def assert_close(table, expected):
    np.testing.assert_allclose(table.value, expected, atol=0.01)


def make_projected_grid(crs, step):
    to_grid = pyproj.Transformer.from_crs(4326, crs, always_xy=True)
    west, south, east, north = to_grid.transform_bounds(-6, 47, 6, 60)
    grid = make_grid(np.arange(west, east, step), np.arange(south, north, step), names=("y", "x"))
    lon, lat = to_grid.transform(*np.meshgrid(grid.x, grid.y), direction="INVERSE")
    return grid, {"lon": (("y", "x"), lon), "lat": (("y", "x"), lat)}


def add_grid_mapping(grid, attributes):
    return grid.assign(crs=((), 0, attributes), tmax=grid.tmax.assign_attrs(grid_mapping="crs"))


def test_london(shared_data):
    directory = shared_data / "england"
    table = read_grid(
        directory / "london_tmax_grid.nc", directory / "london_areas.zip", name="MSOA11CD"
    )
    assert (table.area.nunique(), table.date.nunique(), table.value.count()) == (983, 184, 180_872)
    assert round(table.value.mean(), 3) == 23.708
    assert round(table.set_index(["area", "date"]).value["E02000001", "2006-07-19"], 2) == 34.31


LAYOUTS = {
    "plain": lambda grid: grid,
    "north to south": lambda grid: grid.isel(lat=slice(None, None, -1)),
    "0 to 360": lambda grid: grid.assign_coords(lon=grid.lon % 360),
    "0 to 360, sorted": lambda grid: grid.assign_coords(lon=grid.lon % 360).sortby("lon"),
    "time last": lambda grid: grid.transpose("lon", "lat", "time"),
    "backwards in time": lambda grid: grid.isel(time=slice(None, None, -1)),
    "one level": lambda grid: grid.expand_dims(height=[2.0]),
    "with a mask": lambda grid: grid.assign(land=grid.tmax.isel(time=0, drop=True) * 0),
    "known by units": lambda grid: grid.assign_coords(
        lon=grid.lon.assign_attrs(units="degrees_east"),
        lat=grid.lat.assign_attrs(units="degrees_north"),
    ).rename(lon="i", lat="j", time="day"),
}


@pytest.mark.parametrize("engine", ["scipy", "h5netcdf"])
@pytest.mark.parametrize("arrange", LAYOUTS.values(), ids=LAYOUTS)
def test_a_grid_in_degrees_equals_brute_force(read_grids, arrange, engine):
    table = read_grids(arrange(make_grid()), engine=engine)
    assert_close(table, compute_reference_means(make_grid()))
    assert table.area.tolist() == ["Holed"] * 3 + ["Wedge"] * 3
    assert table.date.tolist() == list(pd.date_range("2020-02-27", periods=3)) * 2
    assert table.attrs["units"] == {"value": "degC"}


@pytest.mark.parametrize("end", [359, 360], ids=["once round", "first column repeated"])
def test_global_grid_wraps_in_longitude(read_grids, end):
    grid = make_grid(np.arange(-180.0, 180))
    lon = np.arange(end + 1.0)
    shifted = grid.sel(lon=(lon + 180) % 360 - 180).assign_coords(lon=lon)
    assert_close(read_grids(shifted), compute_reference_means(grid))
    halves = shapely.MultiPolygon(
        [shapely.box(179.5, 50, 180, 50.4), shapely.box(-180, 50, -179.5, 50.4)]
    )
    for dataset in (grid, shifted):
        table = read_grids(dataset, areas={"Fiji": halves}, min_coverage=1)
        np.testing.assert_allclose(table.value, grid.tmax.sel(lon=-180, lat=50))


@pytest.mark.parametrize(
    ("crs", "step"),
    [(pyproj.CRS(LAMBERT), 60e3), (pyproj.CRS(3857), 90e3), (pyproj.CRS.from_cf(ROTATED), 0.6)],
    ids=["Lambert", "Mercator", "rotated pole"],
)
def test_a_projected_grid_equals_brute_force(read_grids, crs, step):
    grid, coordinates = make_projected_grid(crs, step)
    expected = compute_reference_means(grid, crs)
    assert_close(
        read_grids(add_grid_mapping(grid, crs.to_cf()).assign_coords(coordinates)), expected
    )
    assert_close(read_grids(grid, crs=crs), expected)
    with pytest.raises(ValueError, match=r"does not state its projection.*crs="):
        read_grids(grid)


def test_axes_in_kilometres(read_grids):
    grid, coordinates = make_projected_grid(LAMBERT, 60e3)
    mapping = pyproj.CRS(LAMBERT).to_cf() | {"false_easting": -700.0}
    del mapping["crs_wkt"]
    in_km = grid.assign_coords({a: (grid[a] / 1000).assign_attrs(units="km") for a in "xy"})
    assert_close(
        read_grids(add_grid_mapping(in_km, mapping)), compute_reference_means(grid, LAMBERT)
    )
    with pytest.raises(ValueError, match="puts the cells elsewhere"):
        read_grids(in_km.assign_coords(coordinates), crs=3035)


def test_curvilinear_grid_without_projection(read_grids):
    grid, coordinates = make_projected_grid(LAMBERT, 40e3)
    coordinates["lon"] = (("y", "x"), coordinates["lon"][1] % 360)
    assert_close(
        read_grids(grid.drop_vars(["x", "y"]).assign(coordinates)),
        compute_reference_means(grid, LAMBERT),
    )


def test_cell_bounds_override_midpoints(read_grids):
    grid = make_grid(np.array([0.0, 1.0]))
    grid["edges"] = (("lon", "side"), [[-0.5, 0.9], [0.9, 1.5]])
    grid.lon.attrs["bounds"] = "edges"
    table = read_grids(grid, areas={"a": shapely.box(0.6, 49.9, 1, 50.1)})
    np.testing.assert_allclose(table.value, grid.tmax.sel(lat=50).to_numpy() @ [0.75, 0.25])


def test_population_weights_equal_brute_force(read_grids):
    grid, _ = make_projected_grid(LAMBERT, 60e3)
    draws = np.random.default_rng(1).uniform([-4, 49, 0], [4, 59, 5000], (400, 3))
    people = pd.DataFrame(draws, columns=["lon", "lat", "population"])
    expected = []
    for outline in AREAS.values():
        inside = people[shapely.contains_xy(outline, people.lon, people.lat)]
        values = sample_nearest_cells(grid, inside.lon.to_numpy(), inside.lat.to_numpy(), LAMBERT)
        expected.extend(np.average(values, axis=1, weights=inside.population))
    np.testing.assert_allclose(read_grids(grid, crs=LAMBERT, population=people).value, expected)
    with pytest.raises(ValueError, match="population= has no resident inside Holed, Wedge"):
        read_grids(grid, crs=LAMBERT, population=people.assign(lon=20))


PACKED = {"dtype": "int16", "scale_factor": 0.001, "add_offset": 20.0, "_FillValue": -32767}


@pytest.mark.parametrize(
    ("gap", "encoding", "attributes", "arguments"),
    [
        (np.nan, PACKED, {}, {}),
        (50, PACKED, {"valid_range": np.int16([-10_000, 10_000])}, {}),
        (50, PACKED, {"valid_range": np.float32([10, 30])}, {}),
        (-5, {}, {"valid_min": 0.0}, {}),
        (-9999, {"_FillValue": None}, {"missing_value": -9999.0}, {}),
        (9.969209968386869e36, {"dtype": "float32"}, {}, {}),
        (-999.9, {"dtype": "float32"}, {}, {"replace": {-999.9: None}}),
    ],
)
def test_missing_cells_are_excluded(read_grids, gap, encoding, attributes, arguments):
    grid = make_grid()
    grid.tmax[1:, 4:7, 3:6] = np.nan
    stored = grid.fillna(gap)
    stored.tmax.attrs, stored.tmax.encoding = attributes, encoding
    assert_close(read_grids(stored, **arguments), compute_reference_means(grid))


def test_undeclared_missing_value_code_raises(read_grids):
    grid = make_grid()
    grid.tmax[1, 4, 5] = -999
    with pytest.raises(ValueError, match=r"replace=\{-999: None\}"):
        read_grids(grid)


def test_a_day_with_too_few_cells_is_missing(read_grids):
    grid = make_grid()
    grid.tmax[1, :10] = np.nan
    assert read_grids(grid).value.isna().tolist() == [False, True, False] * 2
    assert read_grids(grid, min_coverage=0).value.notna().all()
    with pytest.raises(ValueError, match=r"Holed \(\d+%\), Wedge \(\d+%\) ever has a value"):
        read_grids(grid.isel(time=[1]))


def test_areas_outside_the_grid_raise(read_grids):
    partly_outside, fully_outside = shapely.box(5, 49.9, 7, 50.1), shapely.box(100, 0, 101, 1)
    with pytest.raises(ValueError, match=r"a \(25%\), b \(0%\) lies on the grid"):
        read_grids(make_grid(), areas={"a": partly_outside, "b": fully_outside})
    with pytest.raises(ValueError, match=r"b \(0%\) lies on the grid"):
        read_grids(make_grid(), areas={"b": fully_outside}, min_coverage=0)
    table = read_grids(make_grid(), areas={"a": partly_outside}, min_coverage=0.2)
    np.testing.assert_allclose(table.value, make_grid().tmax.sel(lon=5, lat=50))


def test_variable_and_level_selection(read_grids):
    grid = make_grid()
    levels = xr.concat([grid - 8, grid], pd.Index([850, 1000], name="level"))
    both = levels.assign(tmin=levels.tmax - 5)
    with pytest.raises(ValueError, match=r"'tmax', 'tmin'.*variable="):
        read_grids(both)
    with pytest.raises(ValueError, match=r"select=\{'level': ...\}, from: 850, 1000"):
        read_grids(both, variable="tmax")
    assert_close(
        read_grids(both, variable="tmax", select={"level": 1000}), compute_reference_means(grid)
    )


def test_multiple_files_are_concatenated(read_grids):
    grid = make_grid()
    pd.testing.assert_frame_equal(
        read_grids(grid.isel(time=2), grid.isel(time=[0, 1])), read_grids(grid)
    )
    later = make_grid(units="days since 2021-01-01")
    for other, message in [
        (grid, "several values for 2020-02-27"),
        (later.assign_coords(lon=LON + 0.5), "different cells"),
        (later.assign(tmax=later.tmax.assign_attrs(units="K")), "in degC, but .* in K"),
    ]:
        with pytest.raises(ValueError, match=message):
            read_grids(grid, other)


def set_time(grid, values=None, **attributes):
    values = grid.time.to_numpy() if values is None else values
    return grid.assign_coords(time=("time", values, grid.time.attrs | attributes))


def add_time_bounds(grid, before, after):
    periods = np.column_stack([grid.time - before, grid.time + after])
    return set_time(grid.assign(period=(("time", "side"), periods)), bounds="period")


@pytest.mark.parametrize(
    ("grid", "days"),
    [
        (set_time(make_grid(), calendar="noleap"), [27, 28, 1]),
        (set_time(make_grid(), [0.5, 1.5, 2.5]), [27, 28, 29]),
        (set_time(make_grid(), [0, 0.9999999, 2]), [27, 28, 29]),
        (make_grid(units="days since 2020-02-27 00:00:00 +10:00"), [27, 28, 29]),
        (add_time_bounds(make_grid(), 1, 0), [26, 27, 28]),
        (add_time_bounds(make_grid(), 0, 1), [27, 28, 29]),
    ],
)
def test_dates(read_grids, grid, days):
    assert read_grids(grid).date.dt.day.tolist() == days * 2


@pytest.mark.parametrize("daily", ["mean", "max", "min"])
@pytest.mark.parametrize("since", ["2020-03-06 00:00", "2020-03-05 18:00 -06:00"])
def test_hourly_values_are_aggregated_to_local_days_per_cell(read_grids, monkeypatch, daily, since):
    monkeypatch.setattr(reader, "ELEMENTS_PER_CHUNK", 5000)
    hours = make_grid(steps=120, units=f"hours since {since}")
    local = pd.date_range("2020-03-06", periods=120, freq="h", tz="UTC").tz_convert("US/Central")
    by_day = hours.assign_coords(time=local.day).groupby("time")
    # The 5th and the 10th are incomplete, and the 8th is complete with 23 hours.
    expected = np.reshape(compute_reference_means(getattr(by_day, daily)()), (2, 6))
    expected[:, [0, -1]] = np.nan
    files = hours.isel(time=slice(48)), hours.isel(time=slice(48, None))
    table = read_grids(*files, daily=daily, timezone="America/Chicago")
    assert table.date.dt.day.tolist() == [5, 6, 7, 8, 9, 10] * 2
    assert_close(table, expected.ravel())


@pytest.mark.parametrize(
    ("grid", "arguments", "message"),
    [
        (set_time(make_grid(), calendar="360_day"), {}, "360_day calendar"),
        (set_time(make_grid(), [0, 31, 60]), {}, "one value a month"),
        (add_time_bounds(make_grid(), 0, 8), {}, "more than a day"),
        (make_grid(units="months since 2020-01-01"), {}, "times in grid0.nc cannot be read"),
        (make_grid(units="day number"), {}, "needs one time coordinate"),
        (make_grid(units="hours since 2020-01-01"), {"daily": "max"}, "timezone="),
        (make_grid(units="hours since 2020-01-01"), {"timezone": "UTC"}, "daily='mean'"),
        (make_grid(), {"timezone": "America/Chicago"}, "Omit timezone="),
        (make_grid().drop_isel(lon=4), {}, "has gaps"),
        (make_grid().drop_vars(["lon", "lat"]), {}, "has no coordinates"),
        (make_grid(), {"select": {"level": 1}}, "select= names 'level'"),
        (make_grid(), {"areas": {"a": shapely.box(-179, 50, 179, 51)}}, "180th meridian"),
    ],
)
def test_invalid_input_raises(read_grids, grid, arguments, message):
    with pytest.raises(ValueError, match=message):
        read_grids(grid, **arguments)


def test_corrupt_file_raises(write_file):
    area = {"type": "Feature", "id": "a", "geometry": AREAS["Wedge"].__geo_interface__}
    outlines = write_file(json.dumps(area), "areas.geojson")
    complete = bytes(make_grid().to_netcdf(engine="scipy"))
    for content in (b"date,value\n", complete[: len(complete) // 2]):
        with pytest.raises(ValueError, match="cannot be read as NetCDF"):
            read_grid(write_file(content, "grid.nc"), outlines, "id")


@pytest.mark.parametrize(("module", "limit"), [(cells, "MAX_CELLS"), (reader, "MAX_AREA_DAYS")])
def test_size_limits(read_grids, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 5)
    with pytest.raises(ValueError, match="over the limit of 5"):
        read_grids(make_grid())
