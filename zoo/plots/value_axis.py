"""The scale and limits of an axis of estimates, such that a few large rows do not hide the rest."""

from typing import Any

import numpy as np
import pandas as pd

from zoo.plots.style import GREY

MAX_OUTLIER_FRACTION = 0.25
# Rows that together span less than this fraction of an axis cannot be read.
MIN_READABLE_FRACTION = 0.06
# Panels of ratios that span a larger factor share no axis.
MAX_SHARED_RATIO = 30
MAX_LABEL_COUNT = 6
ARROW_MARKERS = {"x": ("<", ">"), "y": ("v", "^")}


def find_outliers(table: pd.DataFrame, null: float) -> np.ndarray:
    """Mark the fewest rows without which the other rows are readable."""
    lower, upper = table.lower.to_numpy(), table.upper.to_numpy()
    center = np.median(table["mean"]) if np.isnan(null) else null
    order = np.argsort(-np.maximum(upper - center, center - lower))
    full_span = np.ptp([center, lower.min(), upper.max()])
    is_outlier = np.zeros(len(table), dtype=bool)
    for count in range(1, max(1, int(MAX_OUTLIER_FRACTION * len(table))) + 1):
        kept = order[count:]
        if np.count_nonzero(upper[kept] > lower[kept]) < 2:
            break
        span = np.ptp([center, lower[kept].min(), upper[kept].max()])
        if span < MIN_READABLE_FRACTION * full_span:
            is_outlier[order[:count]] = True
            full_span = span
    return is_outlier


def _needs_log_scale(table: pd.DataFrame, null: float) -> bool:
    # Draws from a weak prior can underflow to zero.
    return bool(null == 1 and table.lower.min() > 1e-150)


def is_wide_ratio(table: pd.DataFrame, null: float) -> bool:
    return (
        _needs_log_scale(table, null) and table.upper.max() > MAX_SHARED_RATIO * table.lower.min()
    )


def scale_value_axis(
    axis: Any, table: pd.DataFrame, null: float, is_outlier: np.ndarray, direction: str = "y"
) -> None:
    """Fit the axis to all rows but the outliers, which get an arrow and their values as text.

    The column ``at`` of ``table`` is each row's position along the other axis.
    """
    from zoo.plots.ticks import set_ratio_scale

    visible = table[~is_outlier]
    is_log = _needs_log_scale(visible, null)
    if is_log:
        set_ratio_scale(axis, direction)
    elif getattr(axis, f"get_{direction}scale")() == "linear":
        axis.ticklabel_format(axis=direction, useOffset=False)
    if not is_outlier.any():
        return
    low, high = np.nanmin([null, visible.lower.min()]), np.nanmax([null, visible.upper.max()])
    if is_log:
        factor = (high / low) ** 0.15
        low, high = low / factor, high * factor
    else:
        margin = 0.15 * (high - low)
        low, high = low - margin, high + margin
    axis.set(**{f"{direction}lim": (low, high)})
    _mark_outliers(axis, table[is_outlier], low, high, direction)


def _format_interval(estimate: float, lower: float, upper: float) -> str:
    """Use three significant digits, or more if the interval is narrow beside its estimate."""
    ratio = abs(estimate) / (upper - lower) if upper > lower else 1
    digits = 3 + int(np.log10(max(ratio, 1)))
    return f"{estimate:.{digits}g} ({lower:.{digits}g}, {upper:.{digits}g})"


def _mark_outliers(axis: Any, rows: pd.DataFrame, low: float, high: float, direction: str) -> None:
    is_vertical = direction == "y"
    label_counts = {low: 0, high: 0}
    for position, estimate, lower, upper in rows[["at", "mean", "lower", "upper"]].to_numpy(float):
        edges = [edge for edge, exceeds in ((high, upper > high), (low, lower < low)) if exceeds]
        for edge in edges:
            point = (position, edge) if is_vertical else (edge, position)
            marker = ARROW_MARKERS[direction][int(edge == high)]
            axis.plot(*point, marker, color=GREY, clip_on=False, scalex=False, scaley=False)
        if not edges or len(rows) > MAX_LABEL_COUNT:
            continue
        edge = low if estimate < low else edges[0]
        inward = -1 if edge == high else 1
        if is_vertical:
            is_right = position > np.mean(axis.get_xlim())
            offset = -6 if is_right else 6, inward * (7 + 10 * label_counts[edge])
        else:
            is_right, offset = edge == high, (6 * inward, 6)
        label_counts[edge] += 1
        axis.annotate(
            _format_interval(estimate, lower, upper),
            (position, edge) if is_vertical else (edge, position),
            xytext=offset,
            textcoords="offset points",
            ha="right" if is_right else "left",
            va="center",
            fontsize="small",
        )
