"""Forest plots: of cities that were pooled, and of analyses that are compared."""

import textwrap
from collections.abc import Mapping
from typing import Any

import pandas as pd

from zoo.plots.intervals import add_outside_legend, format_panel_title, wrap_label
from zoo.plots.style import COLOURS, GREY, cycle_styles, escape_mathtext, get_axes
from zoo.plots.value_axis import find_outliers, scale_value_axis

MAX_NAME_LENGTH, MAX_PANEL_COUNT = 44, 12


def plot_forest(
    pooled: pd.DataFrame,
    unpooled: pd.DataFrame,
    overall: str,
    title: str,
    label: str,
    titles: Mapping[str, str] | None = None,
    ax: Any = None,
) -> Any:
    """Plot each city's unpooled and shrunken estimates, above the ``overall`` estimate.

    Cities are sorted by their shrunken estimate of the last effect, with the largest first.
    """
    shrunken = pooled[pooled.city != overall].groupby("city", sort=False)["mean"].last()
    cities = [*shrunken.sort_values(ascending=False, kind="stable").index, overall]
    effects = list(pooled["effect"].unique()) if "effect" in pooled else [""]
    size = max(5.5, 3.2 * len(effects)), 1.8 + 0.22 * len(cities)
    axes = get_axes(len(effects), ax, across=5, sharey=True, figsize=size)
    for axis, effect in zip(axes, effects, strict=True):
        axis.axvline(1, color=GREY, linewidth=0.8, linestyle="--")
        tables = {
            "own": unpooled,
            "shrunken": pooled[pooled.city != overall],
            overall: pooled[pooled.city == overall],
        }
        for (name, table), shift, (colour, marker) in zip(
            tables.items(), (-0.15, 0.15, 0), cycle_styles(), strict=False
        ):
            rows = table[table["effect"] == effect] if effect else table
            positions = rows["city"].map(cities.index) + shift
            axis.hlines(positions, rows.lower, rows.upper, color=colour)
            axis.plot(rows["mean"], positions, marker, color=colour, markersize=4.5, label=name)
        axis.set_yticks(range(len(cities)), map(escape_mathtext, cities))
        axis.set(
            title=escape_mathtext(
                f"{format_panel_title('effect', effect, titles)}\n{title}".strip()
            ),
            xlabel=wrap_label(label),
            ylim=(len(cities), -1),
        )
        plotted_rows = pd.concat([unpooled.assign(shift=-0.15), pooled.assign(shift=0.15)])
        plotted_rows = plotted_rows[plotted_rows["effect"] == effect] if effect else plotted_rows
        plotted_rows = plotted_rows.assign(
            at=plotted_rows["city"].map(cities.index).to_numpy(float) + plotted_rows["shift"]
        )
        scale_value_axis(axis, plotted_rows, 1, find_outliers(plotted_rows, 1), "x")
    add_outside_legend(axes, *axes[0].get_legend_handles_labels())
    return axes if len(axes) > 1 else axes[0]


def plot_analyses(
    table: pd.DataFrame, main: str, control: str, label: str, null: float, ax: Any = None
) -> Any:
    """Plot each ``analysis`` in the table's order, with a panel for each ``effect``."""
    names = list(table.analysis.unique())
    parts = dict(list(table.groupby("effect", sort=False)))
    if len(parts) > MAX_PANEL_COUNT:
        raise ValueError(
            f"The plot takes at most {MAX_PANEL_COUNT} effects; got {len(parts)}. Pass an effect= "
            "that returns fewer."
        )
    labels = [textwrap.fill(name, MAX_NAME_LENGTH) for name in names]
    row_height = 0.14 + 0.16 * max(text.count("\n") + 1 for text in labels)
    row_count = -(-len(parts) // 3)
    size = 4 + 3 * min(len(parts), 3), row_count * (1.4 + row_height * len(names))
    axes = get_axes(len(parts), ax, sharey=True, figsize=size)
    styles = {main: (COLOURS[1], "D"), control: (GREY, "s")}
    for axis, (title, part) in zip(axes, parts.items(), strict=True):
        rows = part.assign(at=part.analysis.map(names.index).astype(float))
        axis.axvline(null, color=GREY, linewidth=0.8, linestyle="--")
        for name, position, estimate, lower, upper in rows[
            ["analysis", "at", "mean", "lower", "upper"]
        ].itertuples(index=False):
            colour, marker = styles.get(name, (COLOURS[0], "o"))
            if name == main:
                axis.axvspan(lower, upper, color=colour, alpha=0.1, lw=0)
            axis.hlines(position, lower, upper, color=colour)
            axis.plot(estimate, position, marker, color=colour, markersize=5)
        axis.set_yticks(range(len(names)), map(escape_mathtext, labels))
        axis.set(xlabel=wrap_label(label), ylim=(len(names) - 0.5, -0.5))
        axis.set_title(wrap_label(str(title)), fontsize="medium")
        scale_value_axis(axis, rows, null, find_outliers(rows, null), "x")
    return axes if len(axes) > 1 else axes[0]
