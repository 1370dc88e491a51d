import json
import os
import subprocess
import sys

import pyproj
import pytest
import shapefile
import shapely

from data_loaders import read_outlines

CLOCKWISE_RING = [[0, 0], [0, 1], [1, 1], [0, 0]]


def write_shapefile(directory, name, ring=CLOCKWISE_RING, encoding="utf-8"):
    with shapefile.Writer(directory / "areas", encoding=encoding) as writer:
        writer.field("name", "C")
        writer.poly([ring])
        writer.record(name)
    (directory / "areas.prj").write_text(pyproj.CRS(4326).to_wkt("WKT1_ESRI"))
    return directory / "areas.shp"


@pytest.mark.parametrize(
    ("code_page", "encoding", "name"),
    [
        ("88591", "latin-1", "Doña Ana"),
        ("88592", "iso8859-2", "Łódź"),
        ("ANSI 1251", "cp1251", "Київ"),
        ("65001", "utf-8", "Łódź"),
    ],
)
def test_esri_code_pages(tmp_path, code_page, encoding, name):
    path = write_shapefile(tmp_path, name, encoding=encoding)
    path.with_suffix(".cpg").write_text(code_page)
    assert list(read_outlines(path, "name")) == [name]


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        ((179, -17, 180.00000000000006, -16), (179, -17, 180, -16)),
        ((-180.000001, -90.000001, -170, -80), (-180, -90, -170, -80)),
    ],
)
def test_rounding_beyond_the_coordinate_range_is_clipped(write_file, bounds, expected):
    feature = {"type": "Feature", "id": "A", "geometry": shapely.box(*bounds).__geo_interface__}
    assert read_outlines(write_file(json.dumps(feature), "a.geojson"), "id")["A"].bounds == expected


def test_readers_write_nothing_to_redirected_output(tmp_path, shared_data):
    path = write_shapefile(tmp_path, "A", ring=CLOCKWISE_RING[::-1])
    script = """
import sys
from data_loaders import area_means, read_aqs, read_grid, read_outlines
assert read_outlines(sys.argv[1], "name")["A"].area == 0.5
area_means(read_aqs("aqs/download_pm25_nc_2018.csv"))
read_grid("england/london_tmax_grid.nc", "england/london_areas.zip", "MSOA11CD")
"""
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))}
    process = subprocess.run(
        [sys.executable, "-c", script, path], cwd=shared_data, env=environment, capture_output=True
    )
    assert (process.returncode, process.stdout, process.stderr) == (0, b"", b"")
