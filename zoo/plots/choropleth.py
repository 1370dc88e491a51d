"""Maps in which each area's outline is filled by its value."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from zoo.plots.intervals import wrap_label
from zoo.plots.maps import choose_map_layout
from zoo.plots.style import escape_mathtext, get_axes

MISSING_COLOUR = "#CCCCCC"


class MapPanel(NamedTuple):
    """``values`` by area. The colours diverge from ``null`` if it is within their ``limits``."""

    values: pd.Series
    label: str
    title: str
    null: float
    limits: tuple[float, float] | None = None


def plot_choropleths(outlines: Mapping[str, Any], panels: Sequence[MapPanel], ax: Any) -> Any:
    """Draw each of `panels` over `outlines`, which are Shapely polygons in degrees."""
    import shapely
    from matplotlib import colormaps
    from matplotlib.collections import PathCollection
    from matplotlib.colors import CenteredNorm, Normalize

    west, south, east, north = shapely.total_bounds(list(outlines.values()))
    aspect_ratio = 1 / np.cos(np.radians((south + north) / 2))
    layout = choose_map_layout(aspect_ratio * (north - south) / (east - west), len(panels))
    axes, paths = get_axes(len(panels), ax, **layout), list(map(_build_path, outlines.values()))
    for axis, panel in zip(axes, panels, strict=True):
        low, high = panel.limits or (panel.values.min(), panel.values.max())
        is_diverging = low < panel.null < high
        half_range = max(high - panel.null, panel.null - low)
        polygons = PathCollection(
            paths,
            array=np.ma.masked_invalid(panel.values.reindex(list(outlines))),
            cmap=colormaps["RdBu_r" if is_diverging else "viridis"].with_extremes(
                bad=MISSING_COLOUR
            ),
            norm=CenteredNorm(panel.null, half_range) if is_diverging else Normalize(low, high),
            edgecolors="#555555",
            linewidths=min(0.6, 4 / np.sqrt(len(paths))),
        )
        axis.add_collection(polygons)
        axis.set(xlim=(west, east), ylim=(south, north), aspect=aspect_ratio)
        axis.set_title(escape_mathtext(panel.title), size="medium")
        axis.set_axis_off()
        inset = axis.inset_axes([1.04, 0, 0.04, 1])
        bar = axis.figure.colorbar(polygons, cax=inset, label=wrap_label(panel.label))
        bar.ax.ticklabel_format(useOffset=False)
    return axes if len(axes) > 1 else axes[0]


def _build_path(outline: Any) -> Any:
    """Holes must wind the other way from exteriors, or Matplotlib fills them."""
    import shapely
    from matplotlib.path import Path

    parts = [shapely.geometry.polygon.orient(x) for x in shapely.get_parts(outline)]
    rings = [Path(shapely.get_coordinates(x), closed=True) for x in shapely.get_rings(parts)]
    return Path.make_compound_path(*rings)
