"""Geometry of a grid's cells, as polygons in the grid's coordinate reference system."""

from __future__ import annotations

from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from data_loaders.grids.bounds import (
    compute_corners,
    compute_edges,
    repair_corners,
    wrap_longitudes,
)
from data_loaders.parsing.optional import import_optional

if TYPE_CHECKING:
    import xarray as xr

MAX_CELLS = 3_000_000
# Lower-case units and names that identify each coordinate.
LONGITUDE = {"degrees_east", "degree_east", "degrees_e", "degree_e", "longitude", "lon", "nav_lon"}
LATITUDE = {"degrees_north", "degree_north", "degrees_n", "degree_n", "latitude", "lat", "nav_lat"}
X = {"projection_x_coordinate", "grid_longitude", "x", "easting", "rlon"}
Y = {"projection_y_coordinate", "grid_latitude", "y", "northing", "rlat"}
METRES_PER_UNIT = {
    **dict.fromkeys(["m", "meter", "meters", "metre", "metres"], 1.0),
    **dict.fromkeys(["km", "kilometer", "kilometers", "kilometre", "kilometres"], 1000.0),
}

type Bounds = tuple[float, float, float, float]


@dataclass(frozen=True)
class Cells:
    """``x`` and ``y`` hold two edges for each column and row, or four corners for each cell."""

    dims: tuple[str, str]
    crs: Any
    x: np.ndarray
    y: np.ndarray

    def equals(self, other: Cells) -> bool:
        if (self.dims, self.crs) != (other.dims, other.crs):
            return False
        return all(
            left.shape == right.shape and np.allclose(left, right, rtol=1e-6, equal_nan=True)
            for left, right in [(self.x, other.x), (self.y, other.y)]
        )

    def find_intersecting(self, bounds: Bounds) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """Return the row indices, column indices and polygons of the cells that meet ``bounds``."""
        # Longitude is periodic, so a grid from 0 to 360 also covers -360 to 0.
        shifts = (-360, 0, 360) if self.crs.is_geographic else (0,)
        rows, columns, polygons = zip(
            *(self._find_shifted(bounds, shift) for shift in shifts), strict=True
        )
        return np.concatenate(rows), np.concatenate(columns), np.concatenate(polygons)

    def _find_shifted(
        self, bounds: Bounds, shift: float
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        import shapely

        west, south, east, north = bounds
        x, y = self.x + shift, self.y
        in_x = (x.max(axis=-1) >= west) & (x.min(axis=-1) <= east)
        in_y = (y.max(axis=-1) >= south) & (y.min(axis=-1) <= north)
        if x.ndim == 3:
            rows, columns = np.argwhere(in_x & in_y).T
            _check_cell_count(len(rows))
            corners = np.stack([x[rows, columns], y[rows, columns]], axis=-1)
            # The hull does not depend on the order in which a file lists the corners.
            return rows, columns, shapely.convex_hull(shapely.linestrings(corners))
        _check_cell_count(int(in_x.sum()) * int(in_y.sum()))
        rows, columns = np.argwhere(np.outer(in_y, in_x)).T
        return rows, columns, shapely.box(x[columns, 0], y[rows, 0], x[columns, 1], y[rows, 1])


def _check_cell_count(count: int) -> None:
    if count > MAX_CELLS:
        raise ValueError(
            f"The areas span {count:,} cells, which is over the limit of {MAX_CELLS:,}. "
            "Read a region at a time, with where=."
        )


def find_cells(dataset: xr.Dataset, variable: xr.DataArray, crs: Any, source: str) -> Cells:
    """Build the cells from 1D longitude and latitude, projected axes, or 2D coordinates."""
    pyproj = import_optional("pyproj")
    wgs84 = pyproj.CRS("EPSG:4326")
    lon, lat = (_find_coordinate(dataset, variable, names, 1) for names in (LONGITUDE, LATITUDE))
    x, y = (_find_coordinate(dataset, variable, names, 1) for names in (X, Y))
    cell_lon, cell_lat = (_find_coordinate(dataset, variable, n, 2) for n in (LONGITUDE, LATITUDE))

    if lon is not None and lat is not None and crs is None and not _is_rotated(dataset, variable):
        return _build_rectangular_cells(dataset, lon, lat, wgs84, source)
    x, y = lon if x is None else x, lat if y is None else y
    if x is not None and y is not None:
        grid_crs = _resolve_crs(dataset, variable, x, crs, source)
        if grid_crs is not None and (
            grid_crs.is_projected or grid_crs.is_derived or cell_lon is None
        ):
            cells = _build_rectangular_cells(dataset, x, y, grid_crs, source)
            if cell_lon is not None and cell_lat is not None:
                _check_projection(cells, cell_lon, cell_lat, source)
            return cells
    if cell_lon is not None and cell_lat is not None:
        return _build_curvilinear_cells(dataset, cell_lon, cell_lat, wgs84, source)
    if x is None or y is None:
        raise ValueError(
            f"{source} has no coordinates for {variable.name!r}, whose dimensions are "
            f"{list(variable.dims)}. It needs lon and lat, or x and y with a projection."
        )
    raise ValueError(
        f"{source} does not state its projection. Pass crs=, such as crs='EPSG:27700'."
    )


def _find_coordinate(
    dataset: xr.Dataset, variable: xr.DataArray, names: set[str], ndim: int
) -> xr.DataArray | None:
    for name, item in dataset.variables.items():
        labels = [name, item.attrs.get("standard_name"), item.attrs.get("units")]
        is_named = not names.isdisjoint(str(label).lower() for label in labels)
        if is_named and item.ndim == ndim and set(item.dims) <= set(variable.dims):
            return dataset[name]
    return None


def _get_grid_mapping(dataset: xr.Dataset, variable: xr.DataArray) -> dict[str, Any]:
    name = str(variable.attrs.get("grid_mapping", "")).partition(":")[0].strip()
    return dict(dataset[name].attrs) if name in dataset.variables else {}


def _is_rotated(dataset: xr.Dataset, variable: xr.DataArray) -> bool:
    """Detect a rotated pole. Some regional models still name such axes lon and lat."""
    return (
        _get_grid_mapping(dataset, variable).get("grid_mapping_name")
        == "rotated_latitude_longitude"
    )


def _resolve_crs(
    dataset: xr.Dataset, variable: xr.DataArray, x: xr.DataArray, crs: Any, source: str
) -> Any:
    pyproj = import_optional("pyproj")
    mapping = _get_grid_mapping(dataset, variable)
    # CF gives the false origin in the units of the axes, but pyproj assumes metres.
    for name in mapping.keys() & {"false_easting", "false_northing"}:
        mapping[name] = float(mapping[name]) * METRES_PER_UNIT.get(_get_units(x), 1)
    # pyproj ignores the latitude of the origin unless the single parallel is given twice.
    is_lambert = mapping.get("grid_mapping_name") == "lambert_conformal_conic"
    if is_lambert and "latitude_of_projection_origin" in mapping:
        parallels = np.atleast_1d(mapping.get("standard_parallel", []))
        if len(parallels) == 1 and parallels.dtype.kind in "fiu":
            mapping["standard_parallel"] = (float(parallels[0]),) * 2
    try:
        if crs is not None:
            return pyproj.CRS(crs)
        return pyproj.CRS.from_cf(mapping) if mapping else None
    except (pyproj.exceptions.CRSError, KeyError) as error:
        raise ValueError(
            f"The projection of {source} cannot be read ({error}). "
            "Pass crs=, such as crs='EPSG:27700'."
        ) from error


def _get_units(axis: xr.DataArray) -> str:
    return str(axis.attrs.get("units", "")).strip().lower()


def _build_rectangular_cells(
    dataset: xr.Dataset, x: xr.DataArray, y: xr.DataArray, crs: Any, source: str
) -> Cells:
    if x.dims == y.dims:
        raise ValueError(
            f"{source} contains a list of points, but a two-dimensional grid is required."
        )
    dims = str(y.dims[0]), str(x.dims[0])
    x_edges = compute_edges(dataset, x, source, is_longitude=crs.is_geographic)
    y_edges = compute_edges(dataset, y, source, is_longitude=False)
    if crs.is_geographic:
        if np.abs(y.to_numpy()).max() > 90.001:
            raise ValueError(
                f"{source}: {y.name!r} is not in degrees. Pass its projection as crs=."
            )
        return Cells(dims, crs, x_edges, y_edges.clip(-90, 90))
    crs_unit = crs.axis_info[0].unit_conversion_factor
    scale = METRES_PER_UNIT.get(_get_units(x), crs_unit) / crs_unit
    return Cells(dims, crs, x_edges * scale, y_edges * scale)


def _check_projection(cells: Cells, lon: xr.DataArray, lat: xr.DataArray, source: str) -> None:
    """Raise if the projection and ``lon``/``lat`` differ by over one cell at either end corner."""
    to_grid = import_optional("pyproj").Transformer.from_crs(4326, cells.crs, always_xy=True)
    for index in (0, -1):
        corner = dict.fromkeys(cells.dims, index)
        x, y = to_grid.transform(float(lon.isel(corner)), float(lat.isel(corner)))
        x_edges, y_edges = cells.x[index], cells.y[index]
        if cells.crs.is_geographic:
            x = wrap_longitudes(x, x_edges.mean())
        if abs(x - x_edges.mean()) > np.ptp(x_edges) or abs(y - y_edges.mean()) > np.ptp(y_edges):
            raise ValueError(
                f"{source}: the projection puts the cells elsewhere than {lon.name!r} and "
                f"{lat.name!r} do. Pass the correct crs=, or pass crs='EPSG:4326' to use "
                "the longitudes and latitudes."
            )


def _build_curvilinear_cells(
    dataset: xr.Dataset, lon: xr.DataArray, lat: xr.DataArray, crs: Any, source: str
) -> Cells:
    dims = str(lon.dims[0]), str(lon.dims[1])
    _check_size(lon, source)
    centre_lon, centre_lat = (c.transpose(*dims).to_numpy().astype(float) for c in (lon, lat))
    names = [coordinate.attrs.get("bounds") for coordinate in (lon, lat)]
    if not all(name in dataset.variables for name in names):
        return Cells(dims, crs, *compute_corners(centre_lon, centre_lat))
    x, y = (dataset[name].transpose(*dims, ...).to_numpy().astype(float) for name in names)
    return Cells(dims, crs, *repair_corners(x, y, centre_lon, centre_lat))


def _check_size(lon: xr.DataArray, source: str) -> None:
    if min(lon.shape) < 2 or lon.size > MAX_CELLS:
        raise ValueError(
            f"{source} has {lon.shape[0]:,} by {lon.shape[1]:,} cells. Without a projection, a "
            f"grid needs two rows and two columns, and at most {MAX_CELLS:,} cells. Pass crs=."
        )
