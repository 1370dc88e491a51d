"""One variable of one NetCDF file, whose values stay on disk until they are needed."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import numpy as np
import pandas as pd

from data_loaders.grids.cells import LATITUDE, LONGITUDE, Cells, find_cells
from data_loaders.grids.packing import decode_values
from data_loaders.grids.times import find_time, read_times
from data_loaders.parsing.files import FilePath
from data_loaders.parsing.text import format_list

if TYPE_CHECKING:
    import xarray as xr

# GRIB statistics over the period that ends at the timestamp, such as ERA5's hourly maximum.
PERIOD_STEP_TYPES = {"avg", "max", "min"}


def open_netcdf(path: FilePath) -> xr.Dataset:
    """Open a file lazily, with its values as stored: neither masked nor unpacked."""
    import xarray as xr

    path = Path(path).expanduser()
    with path.open("rb") as file:
        engine = "scipy" if file.read(3) == b"CDF" else "h5netcdf"
    try:
        return xr.open_dataset(
            path,
            engine=engine,
            mask_and_scale=False,
            decode_times=False,
            decode_timedelta=False,
            cache=False,
        )
    except Exception as error:  # each engine has its own exceptions for a damaged file
        raise ValueError(
            f"{path.name} cannot be read as NetCDF 3 or 4 ({error}). Unzip it, convert it to "
            "NetCDF 4, or download it again."
        ) from error


@dataclass(frozen=True)
class Field:
    source: str
    values: xr.DataArray
    time_dim: str | None
    times: pd.DataFrame
    cells: Cells

    @classmethod
    def find(
        cls,
        dataset: xr.Dataset,
        source: str,
        variable: str | None,
        select: Mapping[str, Any],
        crs: Any,
    ) -> Self:
        stored = _select_variable(dataset, variable, source)
        dataset = _decode_coordinates(dataset, stored)
        values = dataset[stored.name]
        cells = find_cells(dataset, values, crs, source)
        time = find_time(dataset, values, source)
        extra_dims = [str(dim) for dim in values.dims if dim not in (*time.dims, *cells.dims)]
        values = _select_layer(values, extra_dims, select, source)
        time_dim = str(time.dims[0]) if time.dims else None
        times = read_times(dataset, time, source)
        times["ends_at_timestamp"] = values.attrs.get("GRIB_stepType") in PERIOD_STEP_TYPES
        return cls(source, values, time_dim, times, cells)

    @property
    def units(self) -> str | None:
        return self.values.attrs.get("units")

    def read(self, steps: np.ndarray, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the values with shape (step, cell), and NaN where they are missing."""
        row_dim, column_dim = self.cells.dims
        window: dict[str, Any] = {
            row_dim: slice(rows.min(), rows.max() + 1),
            column_dim: slice(columns.min(), columns.max() + 1),
        }
        if self.time_dim:
            window[self.time_dim] = steps
        # Load before transposing, because xarray would otherwise index element by element.
        block = self.values.variable.isel(window).load().transpose(..., row_dim, column_dim)
        values = block.to_numpy()[..., rows - rows.min(), columns - columns.min()]
        return decode_values(values.reshape(len(steps), len(rows)), self.values.attrs)


def _decode_coordinates(dataset: xr.Dataset, stored: xr.DataArray) -> xr.Dataset:
    """Mask and unpack every variable except ``stored``, which `decode_values` handles."""
    import xarray as xr

    # Other fields are not read, and xarray warns about any that has two fill values.
    fields = [
        name
        for name, item in dataset.data_vars.items()
        if set(item.dims) >= set(stored.dims) and item.ndim > 2
    ]
    coordinates = dataset.drop_vars({*fields, stored.name})
    decoded = xr.decode_cf(coordinates, decode_times=False, decode_timedelta=False)
    return decoded.assign({stored.name: stored.variable})


def _select_variable(dataset: xr.Dataset, name: str | None, source: str) -> xr.DataArray:
    bounds = {item.attrs.get("bounds") for item in dataset.variables.values()}
    candidates = [
        str(candidate)
        for candidate, item in dataset.data_vars.items()
        if item.ndim >= 2
        and item.dtype.kind in "fiu"
        and candidate not in bounds
        and str(candidate).lower() not in LONGITUDE | LATITUDE
    ]
    if name is None:  # exclude variables without a time dimension, such as masks and elevation
        candidates = [
            candidate for candidate in candidates if dataset[candidate].ndim > 2
        ] or candidates
    if name is None and len(candidates) == 1:
        return dataset[candidates[0]]
    if name in candidates:
        return dataset[name]
    if not candidates:
        raise ValueError(f"{source} contains no gridded variable. Check the download.")
    raise ValueError(
        f"{source} contains {format_list(map(repr, candidates), 30)}. Select one with variable=."
    )


def _select_layer(
    values: xr.DataArray, dims: list[str], select: Mapping[str, Any], source: str
) -> xr.DataArray:
    """Select one index, such as a height or an ensemble member, along each of ``dims``."""
    if unknown := [dim for dim in select if dim not in dims]:
        raise ValueError(
            f"select= names {format_list(map(repr, unknown))}, but apart from time and space, "
            f"{values.name!r} in {source} has only the dimensions {dims}."
        )
    for dim in dims:
        labels = values[dim].to_numpy()
        indices = np.flatnonzero(labels == select[dim]) if dim in select else range(len(labels))
        if len(indices) != 1:
            raise ValueError(
                f"{source}: {values.name!r} has the dimension {dim!r}. Choose one value with "
                f"select={{{dim!r}: ...}}, from: {format_list(labels, 20)}."
            )
        values = values.isel({dim: indices[0]})
    return values
