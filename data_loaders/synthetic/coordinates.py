"""The counties, area points and monitors of the synthetic study. The monitors are fictitious."""

import numpy as np
import pandas as pd

# The paper's counties, with their populations in the 2000 census.
POPULATION = {
    "Alamance": 130_800,
    "Chatham": 49_329,
    "Durham": 223_314,
    "Guilford": 421_048,
    "Johnston": 121_965,
    "Randolph": 130_454,
    "Wake": 627_846,
}
# Longitude and latitude of the centre, and the days between readings at each monitor.
COUNTIES: dict[str, tuple[float, float, list[int]]] = {
    "Alamance": (-79.41, 36.08, [3]),
    "Buncombe": (-82.53, 35.60, [3]),
    "Cabarrus": (-80.59, 35.41, [3]),
    "Caswell": (-79.32, 36.41, [6]),
    "Catawba": (-81.25, 35.70, [3]),
    "Chatham": (-79.28, 35.70, [6]),
    "Cumberland": (-78.91, 35.06, [3, 6]),
    "Davidson": (-80.20, 35.82, [3]),
    "Duplin": (-77.99, 34.92, [6]),
    "Durham": (-78.90, 36.00, [1]),
    "Edgecombe": (-77.64, 35.92, [3]),
    "Forsyth": (-80.24, 36.11, [1, 3]),
    "Gaston": (-81.17, 35.28, [3]),
    "Guilford": (-79.85, 36.05, [1, 3]),
    "Haywood": (-82.96, 35.52, [3]),
    "Johnston": (-78.37, 35.53, []),
    "Lenoir": (-77.63, 35.25, [3]),
    "McDowell": (-82.04, 35.69, [3]),
    "Mecklenburg": (-80.83, 35.23, [1, 1, 3]),
    "Mitchell": (-82.14, 35.98, [6]),
    "Montgomery": (-79.90, 35.34, [6]),
    "New Hanover": (-77.90, 34.20, [3]),
    "Onslow": (-77.37, 34.71, [3]),
    "Orange": (-79.10, 36.01, [3]),
    "Pasquotank": (-76.25, 36.29, [6]),
    "Pitt": (-77.39, 35.59, [3]),
    "Randolph": (-79.81, 35.75, []),
    "Robeson": (-79.11, 34.66, [3]),
    "Swain": (-83.45, 35.42, [6]),
    "Wake": (-78.67, 35.80, [1, 3]),
    "Wayne": (-78.00, 35.36, [3]),
}
# In degrees from the centre of a county.
POINT_OFFSETS = np.array([[-0.08, -0.08], [-0.08, 0.08], [0.08, -0.08], [0.08, 0.08]])
MONITOR_OFFSETS = np.array([[0.02, 0.03], [-0.09, -0.04], [0.07, -0.1]])


def create_area_points() -> pd.DataFrame:
    rows = [
        (area, *np.round(COUNTIES[area][:2] + offset, 2))
        for area in POPULATION
        for offset in POINT_OFFSETS
    ]
    return pd.DataFrame(rows, columns=["area", "lon", "lat"])


def create_monitor_sites() -> pd.DataFrame:
    rows = [
        (
            f"synthetic-{county}-{i + 1}",
            county,
            *np.round((lon, lat) + MONITOR_OFFSETS[i], 2),
            interval,
        )
        for county, (lon, lat, intervals) in COUNTIES.items()
        for i, interval in enumerate(intervals)
    ]
    return pd.DataFrame(rows, columns=["site", "county", "lon", "lat", "interval"])
