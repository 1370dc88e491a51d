"""Aggregation of a grid to daily means by area."""

from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from data_loaders.areas import read_residents
from data_loaders.grids.accumulation import (
    NO_ACCUMULATION,
    SINCE_00UTC,
    check_accumulation,
    compute_increments,
    raise_if_accumulated,
    set_accumulation_bounds,
    validate_accumulation,
)
from data_loaders.grids.days import assign_days
from data_loaders.grids.field import Field, open_netcdf
from data_loaders.grids.weights import compute_cell_shares
from data_loaders.health.records import MAX_AREA_DAYS
from data_loaders.measurements import find_unhandled_codes
from data_loaders.outlines import read_outlines
from data_loaders.parsing.files import FilePath
from data_loaders.parsing.floats import parse_replacement
from data_loaders.parsing.options import Options
from data_loaders.parsing.table import TableSource
from data_loaders.parsing.text import as_list, as_text, format_list

ELEMENTS_PER_CHUNK = 4_000_000
# Each propagates NaN, so a cell with a missing step is missing for that day.
REDUCERS: dict[str, np.ufunc] = {
    "mean": np.add,
    "max": np.maximum,
    "min": np.minimum,
    "sum": np.add,
}
# Tolerance for rounding in shares that should sum to 1.
SHARE_TOLERANCE = 1e-6
DEFAULT_MIN_COVERAGE = 0.5
# Empty cells are usually sea, whereas the part of an area beyond the grid's edge is inhabited.
DEFAULT_MIN_SHARE_ON_GRID = 0.99


def read_grid(
    path: FilePath | Iterable[FilePath],
    areas: FilePath,
    name: str,
    *,
    variable: str | None = None,
    where: Mapping[str, Any] | None = None,
    population: TableSource | None = None,
    min_coverage: float | None = None,
    daily: str | None = None,
    accumulation: str | None = None,
    select: Mapping[str, Any] | None = None,
    crs: Any = None,
    **options: Any,
) -> pd.DataFrame:
    """Average a grid in one or several CF NetCDF files over areas: ``date``, ``area``, ``value``.

    ``areas`` is GeoJSON or a shapefile, with ``name`` and ``where`` as in `read_areas`. A cell is
    weighted by the land that it shares with the area or, given a ``population`` table of ``lon``,
    ``lat`` and ``population``, by the area's people who live in it. Empty cells are left out, and
    a day is missing if the rest hold less than ``min_coverage`` of the weight, by default half. An
    area must lie on the grid: 99% of it by default, or ``min_coverage`` if that is given.

    ``variable`` picks one of several variables, and ``select={"level": 1000}`` one value of a
    further dimension. A grid with several times a day needs ``daily`` (``"mean"``, ``"max"``,
    ``"min"`` or ``"sum"``) and ``timezone``. ``crs`` gives a projection that the file does not
    state. Values keep the file's units, which are in ``.attrs["units"]``.

    An accumulated variable without time bounds needs ``accumulation``: a period such as ``"1h"``
    for totals that end at the timestamp (ERA5), ``"since_00utc"`` for running totals (ERA5-Land),
    or ``"none"`` for values that are already the totals of their own dates.
    """
    min_share_on_grid = DEFAULT_MIN_SHARE_ON_GRID if min_coverage is None else min_coverage
    min_coverage = DEFAULT_MIN_COVERAGE if min_coverage is None else min_coverage
    if not 0 <= min_coverage <= 1:
        raise ValueError(f"min_coverage must be from 0 to 1, not {min_coverage}.")
    validate_accumulation(accumulation)
    if daily not in (None, *REDUCERS):
        raise ValueError(f"daily must be one of {tuple(REDUCERS)}, not {daily!r}.")
    if not (paths := as_list(path)):
        raise ValueError("path is an empty list. Check the directory and the glob pattern.")
    parsed_options = Options(**options)
    outlines = dict(
        sorted(read_outlines(areas, name, where or {}, parsed_options.encoding).items())
    )
    residents = (
        None
        if population is None
        else read_residents(population, replace(parsed_options, replace={}))
    )

    with ExitStack() as files:
        fields = [
            Field.find(
                files.enter_context(open_netcdf(p)), Path(p).name, variable, select or {}, crs
            )
            for p in paths
        ]
        _check_compatible_fields(fields)
        parsed_options.check_replaced_columns([str(fields[0].values.name)])
        steps = assign_days(_collect_steps(fields, accumulation), daily, parsed_options.timezone)
        dates = pd.DatetimeIndex(steps.date.unique())
        if len(outlines) * len(dates) > MAX_AREA_DAYS:
            raise ValueError(
                f"{len(outlines):,} areas on {len(dates):,} days are over the limit of "
                f"{MAX_AREA_DAYS:,} rows. Read fewer files, or fewer areas with where=."
            )
        shares = compute_cell_shares(fields[0].cells, outlines, residents)
        on_grid = np.bincount(shares.area, shares.share, len(outlines))
        _check_coverage(list(outlines), on_grid, min_share_on_grid, "lies on the grid")
        means, coverage = _compute_area_means(
            fields, steps, shares, daily or "mean", accumulation, parsed_options
        )

    _check_coverage(list(outlines), coverage.max(axis=1), min_coverage, "ever has a value")
    means[coverage < min_coverage - SHARE_TOLERANCE] = np.nan
    result = pd.DataFrame(
        {
            "date": np.tile(dates, len(outlines)),
            "area": pd.Index(list(outlines)).repeat(len(dates)),
            "value": means.ravel(),
        }
    )
    result.attrs["units"] = {"value": fields[0].units}
    return result


def _check_compatible_fields(fields: list[Field]) -> None:
    first = fields[0]
    for field in fields[1:]:
        if (field.values.name, field.units) != (first.values.name, first.units):
            raise ValueError(
                f"{first.source} has {first.values.name!r} in {first.units}, but {field.source} "
                f"has {field.values.name!r} in {field.units}. Read them separately."
            )
        if not field.cells.equals(first.cells):
            raise ValueError(
                f"{first.source} and {field.source} have different cells. Read them separately."
            )


def _collect_steps(fields: list[Field], accumulation: str | None) -> pd.DataFrame:
    """Return the times of all files, with the indices ``field`` and ``step`` that locate each."""
    times = {index: field.times for index, field in enumerate(fields)}
    steps = pd.concat(times, names=["field", "step"]).reset_index()
    if accumulation is None:
        for field in fields:
            raise_if_accumulated(field.values, field.times, field.source)
    elif accumulation != NO_ACCUMULATION:
        return set_accumulation_bounds(steps, accumulation)
    return steps


def _check_coverage(
    names: list[str], coverage: np.ndarray, min_coverage: float, condition: str
) -> None:
    invalid_indices = np.flatnonzero(
        ~(coverage >= max(min_coverage - SHARE_TOLERANCE, SHARE_TOLERANCE))
    )
    if len(invalid_indices):
        raise ValueError(
            f"Too little of "
            f"{format_list(f'{names[i]} ({coverage[i]:.0%})' for i in invalid_indices)} "
            f"{condition}. Check that the grid covers this region, leave those areas out with "
            f"where=, or pass min_coverage= below {min_coverage} to average over the part that is "
            "covered."
        )


def _compute_area_means(
    fields: list[Field],
    steps: pd.DataFrame,
    shares: pd.DataFrame,
    daily: str,
    accumulation: str | None,
    options: Options,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the mean and total share of the non-missing cells, each of shape (area, day)."""
    from scipy import sparse

    cell_indices, cell_index = np.unique(
        shares[["row", "column"]].to_numpy(), axis=0, return_inverse=True
    )
    rows, columns = cell_indices.T
    weights = sparse.csr_array((shares.share, (shares.area, cell_index)))
    window_size = int(np.ptp(rows) + 1) * int(np.ptp(columns) + 1)
    totals, coverages = [], []
    for block in _iter_day_blocks(steps, ELEMENTS_PER_CHUNK // window_size):
        # A running total is differenced against the step before the block.
        overlap = int(accumulation == SINCE_00UTC and block.index[0] > 0)
        extended = steps.loc[block.index[0] - overlap : block.index[-1]].reset_index(drop=True)
        values = np.empty((len(extended), len(cell_indices)))
        for field_index, part in extended.groupby("field"):
            field = fields[field_index]
            values[part.index] = _replace_missing_codes(
                field.read(part.step.to_numpy(), rows, columns), field, options
            )
        if accumulation is not None and accumulation != NO_ACCUMULATION:
            check_accumulation(values, extended, str(fields[0].values.name), accumulation)
        if accumulation == SINCE_00UTC:
            values = compute_increments(values, extended)[overlap:]
        values[~block.is_complete] = np.nan
        _, starts, counts = np.unique(block.date, return_index=True, return_counts=True)
        by_day = REDUCERS[daily].reduceat(values, starts).T
        if daily == "mean":
            by_day /= counts
        totals.append(weights @ np.nan_to_num(by_day))
        coverages.append(weights @ np.isfinite(by_day).astype(float))
    coverage = np.hstack(coverages)
    return np.hstack(totals) / np.where(coverage > 0, coverage, np.nan), coverage


def _iter_day_blocks(steps: pd.DataFrame, max_steps: int) -> Iterator[pd.DataFrame]:
    """Yield blocks of whole days, across files, with at most ``max_steps`` steps or one day."""
    day, _ = pd.factorize(steps.date)
    days_per_block = max(1, max_steps // np.bincount(day).max())
    for _, block in steps.groupby(day // days_per_block):
        yield block


def _replace_missing_codes(values: np.ndarray, field: Field, options: Options) -> np.ndarray:
    """Apply ``replace``, and raise for any missing-value code that the file does not declare."""
    name, replaced = str(field.values.name), values.copy()
    for old, new in options.get_replacements(name).items():
        if (code := parse_replacement(old, ".")) is not None:
            replaced[(values == code) | (values == np.float32(code))] = (
                np.nan if new is None else new
            )
    if codes := find_unhandled_codes(replaced, options, name):
        code_text = as_text(codes[0])
        raise ValueError(
            f"{field.source}: {name!r} has {code_text}, a suspected code for missing values. "
            f"replace={{{code_text}: None}} makes it missing, and "
            f"replace={{{code_text}: {code_text}}} keeps it."
        )
    return replaced
