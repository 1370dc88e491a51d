"""Estimates with their intervals."""

import textwrap
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from zoo.plots.style import GREY, cycle_styles, escape_mathtext, get_axes
from zoo.plots.value_axis import find_outliers, is_wide_ratio, scale_value_axis

# With more points than this, intervals are drawn as a band.
MAX_BAR_COUNT = 30
MAX_TICK_COUNT = 12
MAX_LEGEND_ROW_COUNT = 14
MAX_LABEL_LENGTH = 36
# A panel whose intervals span less than this fraction of a shared axis is unreadable.
MIN_SPAN_FRACTION = 0.25
# On a numeric axis, series at one value are drawn side by side within this width, in points.
MAX_DODGE_WIDTH, MAX_DODGE_STEP = 10, 3.5
# As a fraction of the axis.
MIN_MARK_SPACING = 0.075


def plot_intervals(
    table: pd.DataFrame,
    *,
    x: str,
    x_label: str,
    y_label: str,
    null: float,
    panel: str | None = None,
    series: str | None = None,
    share_y: bool = True,
    titles: Mapping[str, str] | None = None,
    behind: pd.DataFrame | None = None,
    percentiles: Mapping[float, float] | None = None,
    ax: Any = None,
) -> Any:
    """Plot ``mean``, ``lower`` and ``upper`` against ``x``. Returns an axis or an array of them.

    Each series of the table ``behind`` is a thin line through its means. ``percentiles`` gives the
    value of ``x`` at each percentile to mark.
    """
    parts = dict(list(table.groupby(panel, sort=False))) if panel else {"": table}
    spans = [part.upper.max() - part.lower.min() for part in parts.values()]
    has_similar_spans = min(spans) >= MIN_SPAN_FRACTION * (table.upper.max() - table.lower.min())
    names = list(table[series].unique()) if series else [""]
    x_positions = pd.Series(table[x].unique(), table[x].unique())
    is_numeric = pd.api.types.is_numeric_dtype(x_positions)
    if not is_numeric:
        x_positions = pd.Series(np.arange(len(x_positions)), x_positions.index)
    outliers = {title: find_outliers(part, null) for title, part in parts.items()}
    if is_numeric and len(x_positions) > MAX_BAR_COUNT:
        # The tail of a curve is part of its shape.
        outliers = {title: np.zeros(len(part), dtype=bool) for title, part in parts.items()}
    is_rescaled = any(
        outliers[title].any() or is_wide_ratio(part, null) for title, part in parts.items()
    )
    axes = get_axes(len(parts), ax, sharey=share_y and has_similar_spans and not is_rescaled)
    for axis, (title, part) in zip(axes, parts.items(), strict=True):
        axis.axhline(null, color=GREY, linewidth=0.8, linestyle="--")
        if behind is not None:
            background = behind[behind[panel] == title] if panel else behind
            background = background.assign(
                at=background[x] if is_numeric else background[x].map(x_positions)
            )
            # Many lines are fainter, and all lie under the band, so that it stays visible.
            alpha = np.clip(10 / background[series].nunique(), 0.04, 0.5)
            style = {"color": GREY, "lw": 0.6, "alpha": alpha, "zorder": 0.5, "gid": "behind"}
            for _, rows in background.sort_values("at").groupby(series):
                axis.plot(rows["at"], rows["mean"], **style)
        for order, (name, (colour, marker)) in enumerate(zip(names, cycle_styles(), strict=False)):
            rows = part[part[series] == name] if series else part
            rows = rows.assign(at=x_positions[rows[x]].to_numpy()).sort_values("at")
            if is_numeric and len(rows) > MAX_BAR_COUNT:
                alpha = 0.2 if behind is None else 0.45
                axis.fill_between(
                    rows["at"], rows.lower, rows.upper, color=colour, alpha=alpha, lw=0
                )
                axis.plot(rows["at"], rows["mean"], color=colour, gid="estimate")
                continue
            shift = (order - (len(names) - 1) / 2) / len(names)
            positions = rows["at"] if is_numeric else rows["at"] + 0.5 * shift
            bars = np.column_stack([rows.lower, rows.upper, np.full(len(rows), np.nan)])
            lines = axis.plot(np.repeat(positions.to_numpy(), 3), bars.ravel(), color=colour)
            lines += axis.plot(
                positions, rows["mean"], marker, color=colour, markersize=4.5, gid="estimate"
            )
            if is_numeric and shift:
                _dodge_lines(
                    axis,
                    lines,
                    shift
                    * min(MAX_DODGE_WIDTH, MAX_DODGE_STEP * len(names), 100 / len(x_positions)),
                )
        if percentiles and is_numeric:
            _mark_percentiles(axis, percentiles)
        if is_numeric and len(names) > 1 and _can_label_all_ticks(x_positions):
            axis.set_xticks(x_positions, [f"{value:.4g}" for value in x_positions])
        if (
            not is_numeric
            and len(x_positions) > MAX_TICK_COUNT
            and str(x_positions.index[0]).isdigit()
        ):
            ticks = x_positions.iloc[
                [*range(0, len(x_positions) - len(x_positions) // 6, len(x_positions) // 6), -1]
            ]
            axis.set_xticks(ticks, map(escape_mathtext, ticks.index))
        elif not is_numeric:
            is_crowded = sum(len(str(name)) + 2 for name in x_positions.index) > 45
            rotation_options = {"rotation": 45, "ha": "right"} if is_crowded else {}
            axis.set_xticks(
                x_positions, map(escape_mathtext, x_positions.index), **rotation_options
            )
            axis.set_xlim(-0.5, len(x_positions) - 0.5)
        axis.set(
            title=escape_mathtext(format_panel_title(panel, title, titles)),
            xlabel=escape_mathtext(x_label),
        )
        scale_value_axis(
            axis, part.assign(at=x_positions[part[x]].to_numpy()), null, outliers[title]
        )
        # Panels of one quantity need one y label per row, even if their scales differ.
        is_repeat = ax is None and share_y and not axis.get_subplotspec().is_first_col()
        if axis is axes[0] or (axis.yaxis.get_tick_params()["labelleft"] and not is_repeat):
            axis.set_ylabel(wrap_label(y_label))
    if series:
        handles = [line for line in axes[0].lines if line.get_gid() == "estimate"][-len(names) :]
        if behind is not None:
            handles.append(next(line for line in axes[0].lines if line.get_gid() == "behind"))
            names.append(f"each {series}")
        add_outside_legend(axes, handles, names)
    return axes if len(axes) > 1 else axes[0]


def _mark_percentiles(axis: Any, percentiles: Mapping[float, float]) -> None:
    """Mark percentiles above the x axis. Those that would overlap or lie outside are omitted."""
    low, high = axis.get_xlim()
    previous, transform = -np.inf, axis.get_xaxis_transform()
    for percentile, value in percentiles.items():
        if low <= value <= high and value - previous > MIN_MARK_SPACING * (high - low):
            style = {"color": GREY, "fontsize": "x-small", "gid": "percentile", "ha": "center"}
            axis.text(value, 0, f"{percentile:g}%\n|", transform=transform, va="bottom", **style)
            previous = value


def _dodge_lines(axis: Any, lines: list[Any], points: float) -> None:
    """Offset lines on the page, so that bars do not hide each other and keep their x values."""
    from matplotlib.transforms import offset_copy

    transform = offset_copy(axis.transData, axis.get_figure(root=True), x=points, units="points")
    for line in lines:
        line.set_transform(transform)


def _can_label_all_ticks(values: pd.Series) -> bool:
    """Whether every value can have a tick label without overlap."""
    return bool(np.all(np.diff(np.sort(values)) >= np.ptp(values) / MAX_TICK_COUNT * 1.5))


def write_cautions(axes: Any, cautions: Sequence[str]) -> Any:
    """Write ``cautions`` below the figure, and return ``axes``."""
    if cautions:
        figure = np.ravel(axes)[0].figure
        width = int(14 * figure.get_figwidth())
        text = "\n".join(textwrap.fill(f"Caution: {note}", width) for note in cautions)
        figure.supxlabel(text, fontsize="small", parse_math=False)
    return axes


def add_outside_legend(axes: np.ndarray, handles: list[Any], names: list[Any]) -> None:
    """Add a legend outside the data: beside a single panel, or above the first of several."""
    from matplotlib.transforms import offset_copy

    first = axes[0]
    if len(axes) == 1:
        location_options: dict[str, Any] = {"loc": "upper left", "bbox_to_anchor": (1, 1)}
        column_count = -(-len(names) // MAX_LEGEND_ROW_COUNT)
    else:
        over_title = offset_copy(first.transAxes, first.get_figure(root=True), y=16, units="points")
        location_options = {
            "loc": "lower left",
            "bbox_to_anchor": (0, 1),
            "bbox_transform": over_title,
        }
        column_count = max(1, MAX_LABEL_LENGTH // (max(len(str(name)) for name in names) + 5))
    # Labels are passed explicitly, because Matplotlib hides those that start with an underscore.
    labels = [escape_mathtext(textwrap.fill(str(name), MAX_LABEL_LENGTH)) for name in names]
    style = {"frameon": False, "fontsize": "small", "columnspacing": 0.8, "handletextpad": 0.3}
    legend = first.legend(handles, labels, ncols=column_count, **style, **location_options)
    for handle in legend.legend_handles:
        handle.set_alpha(1)


def wrap_label(label: str) -> str:
    """Wrap ``label`` to `MAX_LABEL_LENGTH`, with no line break inside "95% interval"."""
    lines = textwrap.fill(label.replace("% ", "%\N{NO-BREAK SPACE}"), MAX_LABEL_LENGTH)
    return escape_mathtext(lines.replace("\N{NO-BREAK SPACE}", " "))


def format_panel_title(
    label: str | None, value: Any, titles: Mapping[str, str] | None = None
) -> str:
    """Return the title for the rows in which column ``label`` equals ``value``."""
    if titles and str(value) in titles:
        return titles[str(value)]
    text = f"{value:.4g}" if isinstance(value, float) else str(value)
    if label is None or label == "effect":
        return text
    if label == "exposure_quantile":
        return f"At the {text} quantile"
    if value == "cumulative":
        return "Over all lags"
    return f"{label.replace('_', ' ').capitalize()} {text}"
