"""Share of each area's land or population in each grid cell."""

from typing import Any

import numpy as np
import pandas as pd

from data_loaders.areas import create_uninhabited_error
from data_loaders.grids.bounds import to_unit_vectors
from data_loaders.grids.cells import Cells
from data_loaders.parsing.optional import import_optional
from data_loaders.parsing.text import format_list

# Straight edges curve under projection, so they are first split into segments of about 2 km.
SEGMENT_DEGREES = 0.02


def compute_cell_shares(
    cells: Cells, outlines: dict[str, Any], residents: pd.DataFrame | None
) -> pd.DataFrame:
    """Return a table of ``area`` (as an index), ``row``, ``column`` and ``share``.

    An area's shares sum to less than one if part of it is off the grid.
    """
    transformer = import_optional("pyproj").Transformer.from_crs(4326, cells.crs, always_xy=True)
    if residents is None:
        return _compute_land_shares(cells, outlines, transformer)
    return _compute_population_shares(cells, outlines, residents, transformer)


def _compute_land_shares(cells: Cells, outlines: dict[str, Any], transformer: Any) -> pd.DataFrame:
    import shapely

    _check_antimeridian(outlines)
    shapes = shapely.segmentize(list(outlines.values()), SEGMENT_DEGREES)
    shapes = shapely.transform(shapes, transformer.transform, interleaved=False)
    # Points far outside the projection's domain are transformed to infinity.
    shapes[~np.isfinite(shapely.bounds(shapes)).all(axis=1)] = shapely.Polygon()
    shapes = shapely.make_valid(shapes, method="structure", keep_collapsed=False)

    rows, columns, polygons = cells.find_intersecting(tuple(shapely.total_bounds(shapes)))
    area, cell = shapely.STRtree(polygons).query(shapes, predicate="intersects")
    # Intersection is slow, so skip interior cells, which are the majority on a fine grid.
    shapely.prepare(shapes)
    pieces = polygons[cell]
    on_border = ~shapely.contains_properly(shapes[area], pieces)
    pieces[on_border] = shapely.intersection(shapes[area[on_border]], pieces[on_border])
    has_area = shapely.area(pieces) > 0
    area, cell, pieces = area[has_area], cell[has_area], pieces[has_area]

    planar_area = shapely.area(pieces)
    land_area = planar_area * _compute_area_scale(pieces, transformer)
    on_grid = np.bincount(area, planar_area)[area] / shapely.area(shapes)[area]
    share = on_grid * land_area / np.bincount(area, land_area)[area]
    return pd.DataFrame({"area": area, "row": rows[cell], "column": columns[cell], "share": share})


def _check_antimeridian(outlines: dict[str, Any]) -> None:
    """Raise for an edge that crosses the antimeridian: 179 to -179 would span 358 degrees."""
    import shapely

    for name, outline in outlines.items():
        for ring in shapely.get_rings(shapely.get_parts(outline)):
            jumps = np.abs(np.diff(shapely.get_coordinates(ring)[:, 0]))
            if ((jumps > 180) & (jumps < 360)).any():
                raise ValueError(f"{name} crosses the 180th meridian. Split its outline there.")


def _compute_area_scale(pieces: np.ndarray, transformer: Any) -> np.ndarray:
    """Return spherical area per unit of planar area at each of ``pieces``, up to a constant."""
    import shapely

    x, y = shapely.get_coordinates(shapely.centroid(pieces)).T
    step = 1e-4 if transformer.target_crs.is_geographic else 1.0
    centre, along_x, along_y = (
        to_unit_vectors(*transformer.transform(x + dx, y + dy, direction="INVERSE"))
        for dx, dy in [(0, 0), (step, 0), (0, step)]
    )
    return np.linalg.norm(np.cross(along_x - centre, along_y - centre), axis=-1)


def _compute_population_shares(
    cells: Cells, outlines: dict[str, Any], residents: pd.DataFrame, transformer: Any
) -> pd.DataFrame:
    import shapely

    tree = shapely.STRtree(shapely.points(residents.lon, residents.lat))
    area, resident_index = tree.query(list(outlines.values()), predicate="intersects")
    inhabited = set(area)
    if empty := [name for index, name in enumerate(outlines) if index not in inhabited]:
        raise create_uninhabited_error(format_list(empty))
    lon, lat, weight = residents[["lon", "lat", "weight"]].to_numpy()[resident_index].T
    share = weight / np.bincount(area, weight)[area]

    points = shapely.points(*transformer.transform(lon, lat))
    rows, columns, polygons = cells.find_intersecting(tuple(shapely.total_bounds(points)))
    point, cell = shapely.STRtree(polygons).query(points, predicate="intersects")
    # A point on a cell boundary is split equally between the adjacent cells.
    share = share[point] / np.bincount(point)[point]
    return pd.DataFrame(
        {"area": area[point], "row": rows[cell], "column": columns[cell], "share": share}
    )
