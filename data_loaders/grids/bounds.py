"""Cell boundaries: the file's bounds where they are valid, or else derived from the centres."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:
    import xarray as xr

# A step this many times its neighbour means that cells are absent, not that they are wider.
MAX_STEP_RATIO = 1.9
# Allowance for rounding in stated bounds, as a fraction of the cell's width.
BOUNDS_TOLERANCE = 0.05


def compute_edges(
    dataset: xr.Dataset, axis: xr.DataArray, source: str, *, is_longitude: bool
) -> np.ndarray:
    """Return each cell's lower and upper edge: the file's bounds, or midpoints between centres."""
    centres = axis.to_numpy().astype(float)
    unique_indices = np.arange(len(centres))
    if is_longitude:
        # A global grid may repeat its first column at the end. The copy gets no edges.
        _, unique_indices = np.unique(centres.round(4) % 360, return_index=True)
        centres = _unwrap_longitudes(centres)
    edges = np.full((len(centres), 2), np.nan)
    invalid_bounds = ""
    if axis.attrs.get("bounds") in dataset.variables:
        file_bounds = (
            dataset[axis.attrs["bounds"]].transpose(*axis.dims, ...).to_numpy().astype(float)
        )
        if is_longitude:
            file_bounds = wrap_longitudes(file_bounds, centres[:, None])
        edges[unique_indices] = np.sort(file_bounds)[unique_indices]
        if _contains_centre(
            edges[unique_indices], centres[unique_indices]
        ).all() and not _has_overlaps(edges[unique_indices]):
            return edges
        invalid_bounds = f" The bounds in {axis.attrs['bounds']!r} do not match the cell centres."
    order = unique_indices[np.argsort(centres[unique_indices])]
    steps = np.diff(centres[order])
    is_even = (steps[1:] < MAX_STEP_RATIO * steps[:-1]) & (steps[:-1] < MAX_STEP_RATIO * steps[1:])
    if len(steps) == 0 or not (steps > 0).all() or not is_even.all():
        raise ValueError(
            f"{source}: {axis.name!r} has one value, or has gaps or repeats, so the size of its "
            "cells is unknown. Use the whole grid, or a file that states the cells' bounds."
            + invalid_bounds
        )
    padded = np.pad(centres[order], 1, "reflect", reflect_type="odd")
    boundaries = (padded[:-1] + padded[1:]) / 2
    edges[order] = np.column_stack([boundaries[:-1], boundaries[1:]])
    return edges


def _unwrap_longitudes(lon: np.ndarray) -> np.ndarray:
    """Return longitudes as a contiguous range, so that 358, 359, 0 and 1 are adjacent."""
    sorted_lon = np.unique(lon % 360)
    max_gap_index = np.diff(sorted_lon, prepend=sorted_lon[-1] - 360).argmax()
    return np.where(lon % 360 < sorted_lon[max_gap_index], lon % 360, lon % 360 - 360)


def wrap_longitudes(lon: np.ndarray, reference: np.ndarray) -> np.ndarray:
    """Shift ``lon`` by multiples of 360 to within 180 degrees of ``reference``."""
    return lon - 360 * np.round((lon - reference) / 360)


def compute_corners(lon: np.ndarray, lat: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each corner as the mean of four centres, in 3D to avoid longitude wraparound."""
    centres = np.pad(
        to_unit_vectors(lon, lat), [(1, 1), (1, 1), (0, 0)], "reflect", reflect_type="odd"
    )
    mesh = centres[:-1, :-1] + centres[:-1, 1:] + centres[1:, 1:] + centres[1:, :-1]
    corners = np.stack([mesh[:-1, :-1], mesh[:-1, 1:], mesh[1:, 1:], mesh[1:, :-1]], axis=2)
    x, y, z = np.moveaxis(corners, -1, 0)
    corner_lon = wrap_longitudes(np.degrees(np.arctan2(y, x)), lon[..., None])
    return corner_lon, np.degrees(np.arctan2(z, np.hypot(x, y)))


def to_unit_vectors(lon: np.ndarray, lat: np.ndarray) -> np.ndarray:
    lon, lat = np.radians(lon), np.radians(lat)
    return np.stack([np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)], axis=-1)


def repair_corners(
    x: np.ndarray, y: np.ndarray, lon: np.ndarray, lat: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Replace the stated corners ``x`` and ``y`` of each cell that does not contain its centre."""
    x = wrap_longitudes(x, lon[..., None])
    is_valid = _contains_centre(x, lon) & _contains_centre(y, lat)
    if is_valid.all():
        return x, y
    derived_x, derived_y = compute_corners(lon, lat)
    if x.shape != derived_x.shape:
        return derived_x, derived_y
    return np.where(is_valid[..., None], x, derived_x), np.where(is_valid[..., None], y, derived_y)


def _contains_centre(bounds: np.ndarray, centres: np.ndarray) -> np.ndarray:
    lower, upper = bounds.min(axis=-1), bounds.max(axis=-1)
    tolerance = BOUNDS_TOLERANCE * (upper - lower)
    return (lower < upper) & (centres >= lower - tolerance) & (centres <= upper + tolerance)


def _has_overlaps(edges: np.ndarray) -> bool:
    lower, upper = edges[np.argsort(edges[:, 0])].T
    return bool((upper[:-1] - lower[1:] > BOUNDS_TOLERANCE * (upper - lower)[:-1]).any())
