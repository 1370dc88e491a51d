"""Conversion of polygons to weighted points, over which a model averages its pollution surface."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from data_loaders.geography import compute_weighted_centres
from data_loaders.outlines import read_outlines
from data_loaders.parsing.files import FilePath
from data_loaders.parsing.options import Options
from data_loaders.parsing.table import LATITUDE, LONGITUDE, Table, TableSource

MAX_GRID = 100


def read_areas(
    path: FilePath,
    name: str,
    *,
    where: Mapping[str, Any] | None = None,
    grid: int = 3,
    population: TableSource | None = None,
    **options: Any,
) -> pd.DataFrame:
    """Read GeoJSON or a shapefile as ``area``, ``lon``, ``lat`` and ``weight``.

    ``name`` is the field that names the areas, and ``where={"STATE": "37"}`` keeps some of them.
    Each area is split by a ``grid`` × ``grid`` mesh. Each part gives one point, weighted by its
    share of the land. With ``population``, a table of ``lon``, ``lat`` and ``population`` for
    small units such as census blocks, the points and weights are population-weighted instead.
    """
    if not 1 <= grid <= MAX_GRID:
        raise ValueError(f"grid must be from 1 to {MAX_GRID}, not {grid}.")
    parsed_options = Options(**options)
    residents = None if population is None else read_residents(population, parsed_options)
    areas = {}
    for area, outline in read_outlines(path, name, where or {}, parsed_options.encoding).items():
        cells = _create_mesh(outline, grid)
        points = (
            _weight_by_land(outline, cells)
            if residents is None
            else _weight_by_population(outline, cells, residents)
        )
        if points.empty:
            raise create_uninhabited_error(area)
        areas[area] = points.assign(weight=points.weight / points.weight.sum())
    return pd.concat(areas, names=["area"]).reset_index("area").reset_index(drop=True)


def create_uninhabited_error(names: str) -> ValueError:
    return ValueError(
        f"population= has no resident inside {names}. Check that lon and lat are not swapped, "
        "use smaller census units, or exclude the area with where=."
    )


def read_residents(source: TableSource, options: Options) -> pd.DataFrame:
    """Return ``lon`` and ``lat`` of the rows with a positive population, which is ``weight``."""
    table = Table.open(source, [*LONGITUDE, *LATITUDE, "population"], options)
    options.check_replaced_columns(table.names)
    return (
        table.parse_coordinates()
        .assign(weight=table.parse_bounded_floats("population"))
        .query("weight > 0")
    )


def _create_mesh(outline: Any, grid: int) -> np.ndarray:
    import shapely

    west, south, east, north = outline.bounds
    lon, lat = np.meshgrid(np.linspace(west, east, grid + 1), np.linspace(south, north, grid + 1))
    return shapely.box(lon[:-1, :-1], lat[:-1, :-1], lon[1:, 1:], lat[1:, 1:]).ravel()


def _weight_by_land(outline: Any, cells: np.ndarray) -> pd.DataFrame:
    import shapely

    pieces = shapely.intersection(outline, cells)
    pieces = pieces[shapely.area(pieces) > 0]
    centres = shapely.centroid(pieces)
    # The centroid of a concave or multipart polygon can lie outside it.
    points = np.where(shapely.contains(pieces, centres), centres, shapely.point_on_surface(pieces))
    lon, lat = shapely.get_coordinates(points).T
    land_area = shapely.area(pieces) * np.cos(np.radians(lat))
    return pd.DataFrame({"lon": lon, "lat": lat, "weight": land_area})


def _weight_by_population(outline: Any, cells: np.ndarray, residents: pd.DataFrame) -> pd.DataFrame:
    import shapely

    inside = residents[shapely.intersects_xy(outline, residents.lon, residents.lat)]
    points = shapely.points(inside.lon, inside.lat)
    _, cell_index = shapely.STRtree(cells).query_nearest(points, all_matches=False)
    centres = compute_weighted_centres(inside, inside.weight, cell_index)
    return centres.assign(weight=inside.weight.groupby(cell_index).sum())
