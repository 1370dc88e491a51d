"""Posterior summaries and plots of the ambient surface in a latent-exposure fit."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from zoo.design import columns
from zoo.effects.context import FitContext, LaggedFitContext
from zoo.fits.draws import thin_draws
from zoo.graph.draws import flatten_draws
from zoo.plots import fields, maps
from zoo.spatial import kriging
from zoo.spatial.monitors import geography
from zoo.spatial.surface import Surface

MAP_GRID_SIZE, MIN_DRAW_COUNT = 60, 200
# Large grids use MIN_DRAW_COUNT draws. Fewer points use as many as MAX_DISTANCE_COUNT allows.
MAX_DISTANCE_COUNT, MAX_DRAW_COUNT = 50_000_000, 4000


class SurfaceFitContext(LaggedFitContext):
    """A fit whose exposure comes from a surface."""

    def __init__(self, idata: xr.DataTree) -> None:
        (self.surface,) = FitContext(idata).require_features(
            Surface, "which has no ambient surface."
        )
        super().__init__(idata)


def area_exposures(idata: xr.DataTree) -> pd.DataFrame:
    """Each area's mean ambient level, exposure and demographics: the PM2.5 paper's Table 4."""
    context = SurfaceFitContext(idata)
    means = context.draws[["ambient", "personal_exposure"]].mean(["chain", "draw"]).mean("date")
    compute_demographics = context.design.exposure_model.compute_demographics(
        context.design.exposure_setting
    )
    return (
        means.to_pandas()
        .astype(float)
        .rename(columns={"personal_exposure": "exposure"})
        .join(compute_demographics)
    )


def surface(idata: xr.DataTree, date: Any, points: Any = None) -> pd.DataFrame:
    """The ambient surface's posterior ``mean`` and ``sd`` on one day.

    ``points`` is a table of ``lon`` and ``lat``; by default, a grid over the monitors and areas.
    A point takes the surface's covariates from the nearest area, apart from ``lon`` and ``lat``.
    """
    context = SurfaceFitContext(idata)
    network = context.design.network
    if points is None:
        points = _create_grid(network.site_coordinates, network.points)
    coordinates = geography.parse_coordinates(columns.as_frame(points), "points")
    day = _get_day_index(network, date)
    draw_budget = MAX_DISTANCE_COUNT // (len(coordinates) * len(network.distances))
    draws = thin_draws(
        context.draws.isel(date=day), np.clip(draw_budget, MIN_DRAW_COUNT, MAX_DRAW_COUNT)
    )
    by_draw = {name: flatten_draws(draws, name) for name in context.surface.variables}
    mean, sd = kriging.krige_at_coordinates(context.surface, by_draw, day, coordinates)
    return pd.DataFrame(
        {"lon": coordinates[:, 0], "lat": coordinates[:, 1], "mean": mean, "sd": sd}
    )


def _create_grid(*coordinates: np.ndarray) -> pd.DataFrame:
    stacked_coordinates = np.vstack(coordinates)
    margin = 0.05 * np.ptp(stacked_coordinates, axis=0).max() + 0.01
    axes = np.linspace(
        stacked_coordinates.min(axis=0) - margin,
        stacked_coordinates.max(axis=0) + margin,
        MAP_GRID_SIZE,
    )
    lon, lat = np.meshgrid(*axes.T)
    return pd.DataFrame({"lon": lon.ravel(), "lat": lat.ravel()})


def _extract_boundaries(outlines: Any, network: Any) -> list[np.ndarray]:
    """Return the boundaries of the Shapely polygons in `outlines`, as arrays of (lon, lat)."""
    import shapely

    shapes = [shape for _, shape in outlines.items()] if hasattr(outlines, "items") else []
    if not shapes or not all(isinstance(shape, shapely.Geometry) for shape in shapes):
        raise ValueError("outlines must map names to polygons, as data_loaders.read_outlines does.")
    if not shapely.intersects(shapes, shapely.MultiPoint(network.points)).any():
        raise ValueError(
            "outlines contain none of the areas. They must be in degrees of lon and lat."
        )
    return [shapely.get_coordinates(line) for line in shapely.get_parts(shapely.boundary(shapes))]


def _get_day_index(network: Any, date: Any) -> int:
    (day,) = network.days.get_indexer(columns.parse_dates(pd.Series([date], name="date")))
    if day < 0:
        raise ValueError(
            f"{date} is not among the modelled days, which lie between "
            f"{network.days[0]:%Y-%m-%d} and {network.days[-1]:%Y-%m-%d}."
        )
    return day


def plot_surface(idata: xr.DataTree, date: Any, ax: Any = None, *, outlines: Any = None) -> Any:
    """Map the surface's mean and sd on one day, with the monitors. Returns the two axes.

    ``outlines`` are polygons to draw, by name, such as `data_loaders.read_outlines` returns.
    """
    model = SurfaceFitContext(idata).model
    network, day = model.design.network, _get_day_index(model.design.network, date)
    readings = np.full(len(network.sites), np.nan)
    readings[network.site[network.day == day]] = network.value[network.day == day]
    lines = [] if outlines is None else _extract_boundaries(outlines, network)
    return maps.plot_map(
        surface(idata, date, _create_grid(network.site_coordinates, network.points, *lines)),
        network.site_coordinates,
        readings,
        dict(zip(network.areas, network.weights @ network.points, strict=True)),
        lines,
        f"{network.days[day]:%Y-%m-%d}",
        model.design.units,
        ax,
    )


def _compute_ambient_and_risk(
    context: SurfaceFitContext, draws: xr.Dataset
) -> tuple[np.ndarray, np.ndarray]:
    """Return ambient levels with shape (draw, day * area) and log relative risks (draw, row)."""
    ambient = flatten_draws(draws, "ambient")
    return ambient.reshape(len(ambient), -1), context.compute_log_relative_risk(draws, slice(None))


def _fit_slopes(ambient: np.ndarray, risk: np.ndarray, cells: np.ndarray) -> np.ndarray:
    slopes = []
    for lag_cells in cells.T:
        level = ambient[:, lag_cells].astype(float)
        level -= level.mean(axis=1, keepdims=True)
        slopes.append(np.vecdot(level, risk) / np.vecdot(level, level))
    return np.column_stack(slopes)


def compute_unadjusted_slopes(idata: xr.DataTree) -> np.ndarray:
    """Return least-squares slopes of log relative risk on ambient level, by draw and lag."""
    context = SurfaceFitContext(idata)
    slopes = []
    for chain in range(context.draws.sizes["chain"]):
        for start in range(0, context.draws.sizes["draw"], MIN_DRAW_COUNT):
            chunk = context.draws.isel(chain=[chain], draw=slice(start, start + MIN_DRAW_COUNT))
            slopes.append(
                _fit_slopes(*_compute_ambient_and_risk(context, chunk), context.design.cells)
            )
    return np.concatenate(slopes)


def plot_ambient_risk(idata: xr.DataTree, ax: Any = None) -> Any:
    """Ambient level against log relative risk at each lag: the paper's Figure 1."""
    context = SurfaceFitContext(idata)
    model = context.model
    ambient, risk = _compute_ambient_and_risk(context, thin_draws(context.draws, MIN_DRAW_COUNT))
    slopes = _fit_slopes(ambient, risk, context.design.cells).mean(axis=0)
    scatter_data = {
        f"Lag {lag}": (ambient[:, cells].ravel(), risk.ravel(), slope)
        for lag, cells, slope in zip(
            context.only_terms.lags, context.design.cells.T, slopes, strict=True
        )
    }
    note = "The lines are not adjusted for season or weather: they are not effects."
    return fields.plot_point_densities(
        scatter_data, f"Ambient level ({model.design.units})", "Log relative risk", note, ax
    )
