"""Weather for each area, from its nearest station."""

import warnings
from collections.abc import Iterable

import numpy as np
import pandas as pd

from data_loaders.geography import compute_great_circle_km, compute_weighted_centres
from data_loaders.measurements import parse_measurements
from data_loaders.parsing.options import Options
from data_loaders.parsing.table import Table
from data_loaders.parsing.text import as_list, format_list
from data_loaders.weather.gap_filling import fill_station_gaps

MAX_FILLED_SHARE = 0.2


def nearest_weather(
    areas: pd.DataFrame,
    weather: pd.DataFrame,
    columns: str | Iterable[str],
    *,
    max_km: float = 100,
    method: str = "adjusted",
) -> pd.DataFrame:
    """Give each area the ``columns`` of the station nearest its centre that measures them all.

    ``weather`` has ``date``, ``station``, ``lon`` and ``lat``. With ``method="adjusted"``, a gap
    is estimated from the stations of nearby areas, corrected for the difference in climate. With
    ``method="simple"`` it takes the mean of the other areas, as in the PM2.5 paper. A gap that
    cannot be estimated stays missing. Returns ``date``, ``area``, the columns, ``station``,
    ``distance_km`` and ``filled``, which marks the rows with a filled gap.
    """
    if method not in ("adjusted", "simple"):
        raise ValueError(f"method must be 'adjusted' or 'simple', not {method!r}.")
    columns = as_list(columns)
    table = Table(weather, "weather", Options())
    days = table.require_unique_rows(
        date=table.parse_dates("date"), station=table.parse_labels("station")
    )
    values = pd.DataFrame({name: parse_measurements(table, name) for name in columns})
    measures_all = values.notna().groupby(days.station).any().all(axis=1)
    if not measures_all.any():
        raise ValueError(
            f"No station measures all of {format_list(columns)}. Request each column separately."
        )
    stations = table.parse_coordinates().groupby(days.station).last()[measures_all]

    centres = _compute_area_centres(Table(areas, "areas", Options()))
    kilometres = compute_great_circle_km(centres[["lon", "lat"]], stations[["lon", "lat"]])
    distance = pd.DataFrame(kilometres, centres.index, stations.index)
    nearest = pd.DataFrame(
        {"station": distance.idxmin(axis=1), "distance_km": distance.min(axis=1)}
    )
    if len(too_distant := nearest.distance_km[nearest.distance_km > max_km]):
        raise ValueError(
            "No station is near "
            f"{format_list(f'{area} ({km:.0f} km)' for area, km in too_distant.items())}. "
            "Check that lon and lat are not swapped, add stations, or raise max_km."
        )

    calendar = days[["date"]].drop_duplicates().sort_values("date")
    rows = nearest.reset_index().merge(calendar, how="cross")
    rows = rows.merge(pd.concat([days, values], axis=1), on=["station", "date"], how="left")
    if method == "simple":
        estimates = rows.groupby("date")[columns].transform("mean")
    else:
        estimates = _estimate_from_donors(rows, columns, nearest.station, stations)
    rows["filled"] = (rows[columns].isna() & estimates.notna()).any(axis=1)
    rows[columns] = rows[columns].fillna(estimates)
    share = rows.groupby("area").filled.mean()
    if len(excessive := share[share > MAX_FILLED_SHARE]):
        warnings.warn(
            "Other areas supply the weather of "
            f"{format_list(f'{area} on {part:.0%} of days' for area, part in excessive.items())}. "
            "Consider leaving out the stations with short records.",
            stacklevel=2,
        )
    return rows[["date", "area", *columns, "station", "distance_km", "filled"]]


def _estimate_from_donors(
    rows: pd.DataFrame, columns: list[str], area_stations: pd.Series, coordinates: pd.DataFrame
) -> pd.DataFrame:
    """``rows`` holds the same dates for each area, in the order of ``area_stations``."""
    stations, first_areas, station_index = np.unique(
        area_stations, return_index=True, return_inverse=True
    )
    points = coordinates.loc[stations, ["lon", "lat"]]
    distances = compute_great_circle_km(points, points)
    dates = rows.date.iloc[: len(rows) // len(area_stations)]
    estimates = {}
    for name in columns:
        by_area = rows[name].to_numpy().reshape(len(area_stations), len(dates))
        filled = fill_station_gaps(pd.DataFrame(by_area[first_areas].T, dates), distances, name)
        estimates[name] = filled.to_numpy().T[station_index].ravel()
    return pd.DataFrame(estimates, rows.index)


def _compute_area_centres(table: Table) -> pd.DataFrame:
    points = table.parse_coordinates()
    weight = (
        table.parse_bounded_floats("weight")
        if table.find_column("weight")
        else pd.Series(1, points.index)
    )
    return compute_weighted_centres(points, weight, table.parse_areas().rename("area"))
