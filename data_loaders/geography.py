"""Distances and centres on the Earth's surface."""

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

EARTH_RADIUS_KM = 6371.0


def compute_great_circle_km(origins: ArrayLike, destinations: ArrayLike) -> np.ndarray:
    """Return distances of shape (origin, destination). Each input row is (lon, lat)."""
    lon, lat = np.radians(np.asarray(origins)).T[:, :, None]
    to_lon, to_lat = np.radians(np.asarray(destinations)).T
    haversine = (
        np.sin((to_lat - lat) / 2) ** 2
        + np.cos(lat) * np.cos(to_lat) * np.sin((to_lon - lon) / 2) ** 2
    )
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(np.minimum(haversine, 1)))


def compute_weighted_centres(
    points: pd.DataFrame, weight: pd.Series, group: ArrayLike
) -> pd.DataFrame:
    """Return the weighted mean ``lon`` and ``lat`` of each group of nearby points."""
    moments = points[["lon", "lat"]].mul(weight, axis=0).groupby(group).sum()
    return moments.div(weight.groupby(group).sum(), axis=0)
