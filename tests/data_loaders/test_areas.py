import json
import shutil

import numpy as np
import pandas as pd
import pyproj
import pytest
import shapefile
import shapely

from data_loaders import read_areas

SQUARE = shapely.box(-80, 35, -79, 36)
STATE_PLANE = pyproj.CRS("EPSG:2264")


@pytest.fixture
def write_geojson(write_file):
    def write(*areas, **members):
        features = [
            {"type": "Feature", "properties": fields, "geometry": shape.__geo_interface__}
            for fields, shape in areas
        ]
        return write_file(json.dumps({"features": features} | members), "areas.geojson")

    return write


def project_shape(shape):
    transformer = pyproj.Transformer.from_crs(4326, STATE_PLANE, always_xy=True)
    return shapely.transform(shape, transformer.transform, interleaved=False)


def test_real_county_centroids_match_census_centres(shared_data):
    areas = read_areas(shared_data / "areas" / "nc_counties.geojson", name="id")
    census = pd.read_csv(shared_data / "areas" / "nc_population_2000.csv", dtype={"fips": str})
    centres = areas[["lon", "lat"]].mul(areas.weight, axis=0).groupby(areas.area).sum()
    offset = np.hypot(*(centres - census.set_index("fips")[["lon", "lat"]]).to_numpy().T)
    assert len(centres) == 100
    assert np.median(offset) < 0.05
    np.testing.assert_allclose(areas.groupby("area").weight.sum(), 1)
    cook = read_areas(shared_data / "areas" / "cook_county.geojson", name="NAME")
    assert set(cook.area) == {"Cook"}


def test_points_avoid_holes_and_are_weighted_by_land_area(write_geojson):
    ring = SQUARE - shapely.box(-79.9, 35.1, -79.1, 35.9)
    islands = shapely.union(shapely.box(0, 0, 1, 1), shapely.box(5, 0, 8, 1))
    path = write_geojson(({"n": "ring"}, ring), ({"n": "islands"}, islands))
    point = read_areas(path, "n", grid=1).iloc[0]
    assert shapely.contains_xy(ring, point.lon, point.lat)
    points = read_areas(path, "n", grid=4, where={"n": "islands"})
    assert points.weight[points.lon < 1].sum() == pytest.approx(0.25)


def test_population_determines_points_and_weights(write_geojson):
    people = pd.DataFrame(
        {"lon": [-79.9, -79.7, -79.1, -70], "lat": 35.2, "population": [30, 10, 60, 1000]}
    )
    path = write_geojson(({"n": "a"}, SQUARE))
    points = read_areas(path, "n", population=people)
    np.testing.assert_allclose(points[["lon", "weight"]], [[-79.85, 0.4], [-79.1, 0.6]])
    with pytest.raises(ValueError, match=r"no resident inside a"):
        read_areas(path, "n", population=people.assign(lat=-35.2))


@pytest.fixture
def shapefile_path(tmp_path):
    path = tmp_path / "shapes" / "areas.shp"
    with shapefile.Writer(path, encoding="cp1252") as writer:
        writer.field("NAME", "C")
        writer.shape(project_shape(SQUARE).__geo_interface__)
        writer.record("Doña Ana")
    path.with_suffix(".prj").write_text(STATE_PLANE.to_wkt("WKT1_ESRI"))
    path.with_suffix(".cpg").write_text("1252")
    return path


def test_projected_files_give_the_same_points(write_geojson, shapefile_path, tmp_path):
    expected = read_areas(write_geojson(({"NAME": "Doña Ana"}, SQUARE)), "NAME")
    crs = {"type": "name", "properties": {"name": "urn:ogc:def:crs:EPSG::2264"}}
    for path in [
        shapefile_path,
        shutil.make_archive(tmp_path / "zipped", "zip", shapefile_path.parent),
        write_geojson(({"NAME": "Doña Ana"}, project_shape(SQUARE)), crs=crs),
    ]:
        pd.testing.assert_frame_equal(read_areas(path, "name"), expected, atol=1e-4)


def test_shapefile_without_prj_raises(shapefile_path):
    shapefile_path.with_suffix(".prj").unlink()
    with pytest.raises(ValueError, match=r"its \.prj"):
        read_areas(shapefile_path, "NAME")


@pytest.mark.parametrize(
    ("areas", "message"),
    [
        ([({"n": "Orange"}, SQUARE)] * 2, "share a n: Orange"),
        ([({"title": "a"}, SQUARE)], "no field 'n'.*title"),
        ([({"n": "a"}, SQUARE), ({"n": None}, SQUARE)], "feature 2 has no n"),
        ([({"n": "a"}, project_shape(SQUARE))], "not in degrees"),
        ([({"n": "a"}, SQUARE.centroid)], "a is not a polygon"),
        ([], "no GeoJSON features"),
    ],
)
def test_invalid_outlines_raise(write_geojson, areas, message):
    with pytest.raises(ValueError, match=message):
        read_areas(write_geojson(*areas), "n")


def write_squares(path, names):
    with shapefile.Writer(path) as writer:
        writer.field("NAME", "C")
        for index, name in enumerate(names):
            writer.shape(shapely.box(index, 0, index + 1, 1).__geo_interface__)
            writer.record(name)
    path.with_suffix(".prj").write_text(pyproj.CRS(4326).to_wkt("WKT1_ESRI"))
    return path


@pytest.mark.parametrize(
    ("deleted", "left"), [("one", {"two": 1.5, "six": 2.5}), ("two", {"one": 0.5, "six": 2.5})]
)
def test_outline_of_deleted_record_is_skipped(tmp_path, deleted, left):
    path = write_squares(tmp_path / "areas.shp", ["one", "two", "six"])
    table = path.with_suffix(".dbf")
    table.write_bytes(table.read_bytes().replace(f" {deleted}".encode(), f"*{deleted}".encode()))
    assert read_areas(path, "NAME", grid=1).set_index("area").lon.to_dict() == left


def test_record_and_shape_count_mismatch_raises(tmp_path):
    path = write_squares(tmp_path / "areas.shp", ["one", "two", "six"])
    shorter = write_squares(tmp_path / "other.shp", ["two", "six"])
    shutil.copy(shorter.with_suffix(".dbf"), path.with_suffix(".dbf"))
    with pytest.raises(ValueError, match="3 outlines but 2 rows"):
        read_areas(path, "NAME")
