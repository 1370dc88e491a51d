"""The pairs of areas whose outlines touch."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

METRES_PER_DEGREE = 111_000


def find_adjacency(outlines: Mapping[str, Any], tolerance: float = 1.0) -> pd.DataFrame:
    """Return a row for each pair of neighbours, as ``area`` and ``neighbor``.

    Areas are neighbours if they share a border or a corner, as in R's ``poly2nb``. An island has
    one row, whose ``neighbor`` is missing.

    Args:
        outlines: A Shapely polygon in degrees for each area, as `read_outlines` returns.
        tolerance: The widest gap between neighbours, in metres. Simplified outlines need more.
    """
    import shapely

    if not isinstance(outlines, Mapping) or not outlines:
        raise ValueError(
            "outlines must be a dictionary of polygons by area, from read_outlines(path, name); "
            f"got {type(outlines).__name__}."
        )
    if not 0 <= tolerance < np.inf:
        raise ValueError(f"tolerance must be a distance in metres, not {tolerance!r}.")
    for name, outline in outlines.items():
        if not isinstance(outline, shapely.Geometry) or not outline.area:
            raise ValueError(f"The outline of {name!r} must be a Shapely polygon.")
    names, polygons = np.array(list(map(str, outlines))), list(outlines.values())
    first, second = shapely.STRtree(polygons).query(
        polygons, "dwithin", tolerance / METRES_PER_DEGREE
    )
    is_pair = names[first] < names[second]
    pairs = pd.DataFrame({"area": names[first[is_pair]], "neighbor": names[second[is_pair]]})
    islands = pd.DataFrame({"area": np.delete(names, first[first != second])})
    table = pd.concat([pairs, islands]).astype("str")
    return table.sort_values(["area", "neighbor"], ignore_index=True)
