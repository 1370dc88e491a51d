"""Maps of effects by area."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from zoo.arguments import format_values, validate_choice
from zoo.effects.lags.curve import POOLED, TOTAL
from zoo.effects.precision import OVERALL_PROBABILITY
from zoo.effects.result import NULL_VALUES, Effects
from zoo.plots.choropleth import MapPanel, plot_choropleths
from zoo.plots.intervals import write_cautions


def plot_map(effects: Effects, outlines: Mapping[str, Any], ax: Any = None, **labels: Any) -> Any:
    """Map each area's estimate, and the probability that it exceeds the overall effect.

    Args:
        effects: A result with ``by="area"``, or pooled effects whose cities are areas.
        outlines: A Shapely polygon by area, as `data_loaders.read_outlines` returns. An outline
            with no estimate is grey.
        ax: Matplotlib axes to draw on, one for each map.
        **labels: Which of each area's rows to map, such as ``exposure_quantile=0.99``. By default
            it is the last, or for a burden the fraction in the first range.
    """
    dims = set(effects.draws.dims) if isinstance(effects, Effects) else set()
    if not dims & {"area", "city"} or "model" in dims:
        raise ValueError(
            "effects must be one result by area, such as zoo.relative_risk(fit, per=1, by='area')."
        )
    key = "area" if "area" in dims else "city"
    rows, selection = _select_rows(effects, key, labels)
    rows = rows.set_index(key).drop([POOLED, TOTAL] if key == "city" else [], errors="ignore")
    if not isinstance(outlines, Mapping):
        raise ValueError("outlines must be a dictionary by area, from data_loaders.read_outlines.")
    polygons = {str(name).strip(): outline for name, outline in outlines.items()}
    if missing := [area for area in rows.index if area not in polygons]:
        raise ValueError(
            f"outlines lacks the areas {format_values(missing, 5)}. It has "
            f"{format_values(polygons, 5)}."
        )
    label, null = effects.layout["y_label"], NULL_VALUES[effects.scale]
    panels = [MapPanel(rows[effects.centre], label, selection, null)]
    if OVERALL_PROBABILITY in rows:
        title = "Above the overall effect"
        panels.append(MapPanel(rows[OVERALL_PROBABILITY], "Probability", title, 0.5, (0, 1)))
    return write_cautions(plot_choropleths(polygons, panels, ax), effects.cautions)


def _select_rows(effects: Effects, key: str, labels: Mapping[str, Any]) -> tuple[pd.DataFrame, str]:
    """Return one row for each area, and a title that names the labels that select them."""
    rows, coords, parts = effects.table, effects.draws.coords, []
    for name in labels:
        validate_choice("Each label", name, set(map(str, coords)) - {"chain", "draw", key})
    for dim in (dim for dim in effects.draws.dims[2:] if dim != key):
        given = [name for name in labels if coords[name].dims == (dim,)]
        name = given[0] if given else str(dim)
        levels = rows[name].unique().tolist()
        level = labels.get(name, levels[0 if name == "range" else -1])
        validate_choice(name, level, levels)
        rows = rows[rows[name] == level]
        if len(levels) > 1:
            text = f"{level:.4g}" if isinstance(level, float | np.floating) else level
            parts.append(f"{name.replace('_', ' ')}: {text}")
    return rows, "; ".join(parts) or "Estimate"
