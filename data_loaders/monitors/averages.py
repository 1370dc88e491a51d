"""Daily averages over monitors and over small areas."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from data_loaders.measurements import parse_measurements, raise_for_missing_codes
from data_loaders.monitors.site_levels import compute_adjusted_means
from data_loaders.parsing.options import Options
from data_loaders.parsing.table import Table, TableSource
from data_loaders.parsing.text import as_list, format_list


def area_means(
    monitors: pd.DataFrame, by: str | Mapping[str, str] = "county", *, method: str = "adjusted"
) -> pd.DataFrame:
    """Average the monitors of each area on each day, as ``date``, ``area`` and ``value``.

    ``by`` is the column that names the areas, or a mapping from the sites to use to their areas.
    ``method="adjusted"`` removes each site's level first, so that the mean does not depend on
    which sites report. ``method="simple"`` averages the readings as they are, as the PM2.5 paper
    does. A day without a reading has no row.
    """
    if method not in ("adjusted", "simple"):
        raise ValueError(f"method must be 'adjusted' or 'simple', not {method!r}.")
    if not isinstance(by, str):
        sites = dict(by)
        if unknown := sorted(set(sites) - set(monitors["site"])):
            raise ValueError(f"by= names sites that have no readings: {format_list(unknown)}.")
        monitors = monitors.assign(area=monitors["site"].map(sites)).dropna(subset="area")
        by = "area"
    table = Table(monitors, "monitors", Options())
    _check_one_quantity(table)
    readings = pd.DataFrame(
        {
            "area": table.parse_areas(by),
            "date": table.parse_dates("date"),
            "site": table.parse_labels("site"),
            "value": parse_measurements(table, "value"),
        }
    )
    if table.find_column(by) == table.find_column("county") and table.find_column("state"):
        states = table.parse_labels("state").groupby(readings.area.to_numpy()).nunique()
        if len(shared := states.index[states > 1]):
            raise ValueError(
                f"Counties in different states share a name: {format_list(shared)}. Use by='fips'."
            )
    site_days = readings.dropna().groupby(["area", "date", "site"]).value.mean()
    means = site_days.groupby(["area", "date"]).mean().reset_index()[["date", "area", "value"]]
    if method == "adjusted" and len(means):
        means["value"] = _adjust_for_sites(site_days)
    return means


def _adjust_for_sites(site_days: pd.Series) -> np.ndarray:
    """Return the mean for each area and date of ``site_days``, in sorted order."""
    area_codes, date_codes, site_codes = site_days.index.codes
    areas, _, sites = site_days.index.levels
    values, means = site_days.to_numpy(), []
    for rows in np.split(np.arange(len(values)), np.flatnonzero(np.diff(area_codes)) + 1):
        dates, date_index = np.unique(date_codes[rows], return_inverse=True)
        area_sites, site_index = np.unique(site_codes[rows], return_inverse=True)
        readings = np.full((len(dates), len(area_sites)), np.nan)
        readings[date_index, site_index] = values[rows]
        area = areas[area_codes[rows[0]]]
        means.append(compute_adjusted_means(readings, sites[area_sites], area))
    return np.concatenate(means)


def population_means(
    values: TableSource,
    population: TableSource,
    columns: str | Iterable[str],
    *,
    place: str = "zip",
    min_coverage: float = 1,
    **options: Any,
) -> pd.DataFrame:
    """Average daily values over small spatial units, such as ZIP codes, weighted by population.

    ``values`` has ``date``, ``place`` and ``columns``. ``population`` has ``place`` and
    ``population``; with a ``year`` column the weights change each year, and with an ``area``
    column each area gets its own average. A day's average is missing if the places that have a
    value hold less than ``min_coverage`` of the people.
    """
    if not 0 <= min_coverage <= 1:
        raise ValueError(f"min_coverage must be from 0 to 1, not {min_coverage}.")
    columns = as_list(columns)
    daily = Table.open(values, ["date", place, *columns], Options(**options))
    daily_rows = daily.require_unique_rows(
        date=daily.parse_dates("date"), place=daily.parse_labels(place)
    )
    census = Table.open(population, [place, "population", "year", "area"], daily.options)
    daily.options.check_replaced_columns([*daily.names, *census.names])
    people = _read_population(census, place)
    keys = ["place", "year"] if "year" in people else ["place"]
    daily_rows = daily_rows.assign(
        year=daily_rows.date.dt.year,
        **{f"value {name}": daily.parse_floats(name) for name in columns},
    )
    for name in columns:
        raise_for_missing_codes(daily, name, daily_rows[f"value {name}"])
    if absent := sorted(set(people.place[people.share > 0]) - set(daily_rows.place)):
        raise ValueError(
            f"The population table has {place} {format_list(absent)}, but the values do not. "
            "Check for lost leading zeros, or remove those places from the population table."
        )
    rows = daily_rows.merge(people, on=keys, how="left")
    if len(unweighted := rows.loc[rows.share.isna(), keys].drop_duplicates()):
        names = (" in ".join(map(str, row)) for row in unweighted.to_numpy())
        raise ValueError(
            f"There is no population for {place} {format_list(names)}. "
            "Add it, or remove those values."
        )

    groups = ["area", "date"] if "area" in people else ["date"]
    by, share = [rows[name] for name in groups], rows.share
    means = {}
    for name in columns:
        value = rows[f"value {name}"]
        coverage = share.where(value.notna()).groupby(by).sum()
        is_covered = coverage >= min_coverage - 1e-9
        means[name] = ((share * value).groupby(by).sum() / coverage).where(is_covered)
        if not is_covered.all():
            warnings.warn(
                f"{name} is left missing on {(~is_covered).sum():,} days when some places have no "
                "value. Lower min_coverage to average over the places that have one.",
                stacklevel=2,
            )
    return pd.DataFrame(means).reset_index()[[*reversed(groups), *columns]]


def _read_population(table: Table, place: str) -> pd.DataFrame:
    keys = {"place": table.parse_labels(place)}
    if table.find_column("year"):
        keys["year"] = table.parse_bounded_floats("year").astype(int)
    if table.find_column("area") and table.find_column("area") != table.find_column(place):
        keys["area"] = table.parse_areas()
    people = table.parse_bounded_floats("population")
    group_keys = [keys[name] for name in ("area", "year") if name in keys]
    total = people.groupby(group_keys).transform("sum") if group_keys else people.sum()
    return table.require_unique_rows(**keys).assign(share=people / total)


def _check_one_quantity(monitors: Table) -> None:
    for name in filter(monitors.find_column, ["pollutant", "measure", "units"]):
        if len(distinct_values := monitors.get_column(name).to_text().dropna().unique()) > 1:
            raise ValueError(
                f"monitors: column {name!r} mixes {format_list(distinct_values)}, which cannot "
                "be averaged. Choose one, as in "
                f"monitors[monitors[{name!r}] == {distinct_values[0]!r}]."
            )
