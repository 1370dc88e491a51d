import numpy as np
import pandas as pd
import pytest
import shapely

from data_loaders import find_adjacency, read_outlines


def test_borders_and_corners_touch_and_an_island_has_no_neighbour():
    outlines = {
        "west": shapely.box(0, 0, 1, 1),
        "east": shapely.box(1, 0, 2, 1),
        "corner": shapely.box(2, 1, 3, 2),
        "island": shapely.box(0, 1.001, 0.5, 2),
    }
    pairs = find_adjacency(outlines).fillna("").to_numpy().tolist()
    assert pairs == [["corner", "east"], ["east", "west"], ["island", ""]]
    assert ["island", "west"] in find_adjacency(outlines, tolerance=200).to_numpy().tolist()


def test_wake_county_has_its_seven_neighbours(shared_data):
    table = find_adjacency(read_outlines(shared_data / "areas/nc_counties.geojson", "NAME"))
    neighbours = set(np.ravel(table[table.eq("Wake").any(axis=1)])) - {"Wake"}
    assert neighbours == {
        "Chatham",
        "Durham",
        "Franklin",
        "Granville",
        "Harnett",
        "Johnston",
        "Nash",
    }


@pytest.mark.parametrize("outlines", ["areas.geojson", {}, {"a": pd.DataFrame()}])
def test_invalid_outlines_raise(outlines):
    with pytest.raises(ValueError, match="polygon"):
        find_adjacency(outlines)
