"""Maps of a surface, with its monitors and areas."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from zoo.plots.style import escape_mathtext, get_axes

MAX_AREA_LABEL_COUNT = 15
# In inches: the maximum size of one map, and the width of a longitude label.
MAX_MAP_WIDTH, MAX_MAP_HEIGHT, LABEL_WIDTH = 6.2, 4.4, 0.8


def plot_map(
    grid: pd.DataFrame,
    sites: np.ndarray,
    readings: np.ndarray,
    areas: Mapping[str, np.ndarray],
    outlines: Sequence[np.ndarray],
    title: str,
    units: str,
    ax: Any = None,
) -> Any:
    """Map ``mean`` and ``sd`` on a ``lon``-``lat`` grid. A site with no reading is a cross.

    ``areas`` maps each name to its label position. Each of ``outlines`` is a (lon, lat) polyline.
    """
    aspect_ratio = 1 / np.cos(np.radians(grid.lat.mean()))
    axes = get_axes(
        2, ax, **choose_map_layout(aspect_ratio * np.ptp(grid.lat) / np.ptp(grid.lon), 2)
    )
    has_reading = np.isfinite(readings)
    mean = _draw_surface(
        axes[0], grid, "mean", "viridis", escape_mathtext(f"Mean ({units})"), readings[has_reading]
    )
    _draw_surface(
        axes[1], grid, "sd", "cividis", escape_mathtext(f"Standard deviation ({units})"), []
    )
    fills = {"c": readings[has_reading], "norm": mean.norm, "cmap": mean.cmap}, {"c": "white"}
    for axis, fill in zip(axes, fills, strict=True):
        for line in outlines:
            axis.plot(
                *line.T,
                color="white",
                linewidth=0.7,
                path_effects=_create_stroke_effect("black", 1.4),
            )
        marker_style = {"s": 30, "edgecolors": "black", "linewidths": 0.7, "zorder": 4}
        axis.scatter(*sites[has_reading].T, **fill, **marker_style, label="Monitor with a reading")
        if not has_reading.all():
            axis.scatter(
                *sites[~has_reading].T,
                c="white",
                marker="X",
                **marker_style,
                label="No reading that day",
            )
        axis.set_aspect(aspect_ratio)
    if 1 < len(areas) <= MAX_AREA_LABEL_COUNT:
        for name, position in areas.items():
            centred = {"ha": "center", "va": "center", "zorder": 3}
            axes[1].text(
                *position,
                escape_mathtext(name),
                size=7,
                path_effects=_create_stroke_effect("white", 2),
                **centred,
            )
    axes[0].set_title(f"Ambient level on {title}", size="medium")
    axes[1].set_title("Its uncertainty", size="medium")
    _add_legend(axes[1], owns_figure=ax is None)
    for axis in axes:
        _label_degrees(axis)
    return axes


def choose_map_layout(height_to_width: float, count: int) -> dict[str, Any]:
    """Return subplot options that stack wide maps vertically, and others horizontally."""
    if height_to_width < 0.6:
        return {
            "across": 1,
            "figsize": (MAX_MAP_WIDTH + 1.8, count * MAX_MAP_WIDTH * height_to_width + 1.7),
        }
    width = min(MAX_MAP_HEIGHT / height_to_width, 3.4)
    return {"figsize": (count * (width + 1.8), width * height_to_width + 1.1)}


def _draw_surface(
    axis: Any, grid: pd.DataFrame, column: str, colour_map: str, label: str, extra_values: Any
) -> Any:
    values = grid.pivot(index="lat", columns="lon", values=column)
    colour_values = np.r_[grid[column].dropna(), extra_values]
    mesh = axis.pcolormesh(
        *(values.columns, values.index, values),
        cmap=colour_map,
        vmin=colour_values.min(),
        vmax=colour_values.max(),
        shading="gouraud",
        rasterized=True,
    )
    axis.set(xlim=values.columns[[0, -1]], ylim=values.index[[0, -1]])
    axis.spines[:].set_visible(True)
    # An inset keeps the bar as tall as the map, whatever the map's shape.
    bar = axis.figure.colorbar(mesh, cax=axis.inset_axes([1.04, 0, 0.04, 1]), label=label)
    bar.ax.tick_params(labelsize="small")
    return mesh


def _create_stroke_effect(colour: str, width: float) -> list[Any]:
    from matplotlib.patheffects import withStroke

    return [withStroke(linewidth=width, foreground=colour)]


def _add_legend(axis: Any, *, owns_figure: bool) -> None:
    """Add the legend below the maps, where it covers no data."""
    style = {"frameon": False, "fontsize": "small"}
    if owns_figure:
        entries = axis.get_legend_handles_labels()
        axis.figure.legend(*entries, loc="outside lower center", ncols=2, **style)
    else:
        axis.legend(loc="upper center", bbox_to_anchor=(0.5, 0), borderaxespad=2.5, **style)


def _label_degrees(axis: Any) -> None:
    """Label the axes in degrees, with at most as many ticks as fit the rendered size."""
    from matplotlib.ticker import MaxNLocator

    axis.apply_aspect()
    inches = axis.get_window_extent().size / axis.figure.dpi
    for scale, tick_capacity, signs in zip(
        (axis.xaxis, axis.yaxis), inches / LABEL_WIDTH, ("WE", "SN"), strict=True
    ):
        scale.set_major_locator(
            MaxNLocator(max(int(tick_capacity), 1), steps=[1, 2, 5], min_n_ticks=1)
        )
        scale.set_major_formatter(lambda x, _, signs=signs: f"{abs(x):g}°{signs[int(x >= 0)]}")
    axis.tick_params(labelsize="small")
