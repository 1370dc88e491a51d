"""Checks of longitudes and latitudes."""

import numpy as np
import pandas as pd

from data_loaders.geography import compute_great_circle_km
from zoo.design import columns

# No study population is south of this latitude, but the Americas are if lon and lat are swapped.
MIN_LATITUDE = -60
MAX_MONITOR_DISTANCE_KM = 500


def parse_coordinates(frame: pd.DataFrame, table: str) -> np.ndarray:
    """Return validated coordinates in degrees, with shape (row, 2) for (lon, lat)."""
    lon, lat = (columns.parse_required_numeric(frame, name) for name in ("lon", "lat"))
    advice = f"Are lon and lat swapped in {table}, or not in degrees?"
    columns.raise_for_invalid_rows(
        lat, ~lat.between(MIN_LATITUDE, 90), f"is not a latitude in [{MIN_LATITUDE}, 90]", advice
    )
    columns.raise_for_invalid_rows(
        lon, ~lon.between(-180, 360), "is not a longitude in [-180, 360]", advice
    )
    return np.column_stack([(lon + 180) % 360 - 180, lat]).round(10)


def check_monitor_distance(sites: np.ndarray, points: np.ndarray, names: pd.Series) -> None:
    distances = compute_great_circle_km(points, sites).min(axis=1)
    swapped_distances = compute_great_circle_km(points[:, ::-1], sites).min(axis=1)
    is_too_far = (distances > MAX_MONITOR_DISTANCE_KM) | (
        (distances > 100) & (swapped_distances < distances / 10)
    )
    columns.raise_for_invalid_rows(
        names,
        is_too_far,
        f"has points up to {distances.max():,.0f} km from the nearest monitor",
        "Are lon and lat swapped in monitors or in areas, or is a minus sign missing?",
    )
