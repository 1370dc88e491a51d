"""Plots of point densities, daily series, quantiles and ratio surfaces."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from zoo.plots.style import COLOURS, GREY, escape_mathtext, get_axes


def plot_point_densities(
    point_sets: Mapping[str, tuple[np.ndarray, np.ndarray, float]],
    x_label: str,
    y_label: str,
    note: str,
    ax: Any = None,
) -> Any:
    """Plot a 2D histogram per panel, with a line of the given slope through its mean."""
    axes = get_axes(
        len(point_sets), ax, across=2 if len(point_sets) <= 4 else 3, sharex=True, sharey=True
    )
    for axis, (title, (x, y, slope)) in zip(axes, point_sets.items(), strict=True):
        limits = np.quantile([x, y], [0.001, 0.999], axis=1).T
        axis.hist2d(x, y, bins=70, range=limits, cmap="Greys", rasterized=True)
        axis.plot(limits[0], y.mean() + slope * (limits[0] - x.mean()), color=COLOURS[1])
        axis.set(
            title=f"{title}: slope {slope:.2g}", xlabel=escape_mathtext(x_label), ylabel=y_label
        )
    axes[0].figure.supxlabel(note, fontsize="small")
    return axes


def plot_series(
    dates: pd.DatetimeIndex,
    estimate: np.ndarray,
    band: np.ndarray,
    title: str,
    y_label: str,
    observed: np.ndarray | None = None,
    ax: Any = None,
) -> Any:
    """Plot a daily line and band, with gaps at missing days and a rule at each new year."""
    from matplotlib.dates import ConciseDateFormatter

    (axis,) = get_axes(1, ax, figsize=(10, 3.6))
    daily = pd.DataFrame({"middle": estimate, "low": band[0], "high": band[1]}, dates)
    gaps = daily.index.to_series().diff()
    # A row of missing values breaks the line, wherever a day, a week or a month is absent.
    breaks = gaps.index[gaps > 1.5 * gaps.median()] - pd.Timedelta(days=1)
    daily = daily.reindex(daily.index.union(breaks))
    axis.fill_between(daily.index, daily.low, daily.high, color=COLOURS[5], alpha=0.5, lw=0)
    axis.plot(daily.index, daily.middle, color=COLOURS[0], linewidth=0.7)
    if observed is not None:
        axis.plot(dates, observed, ".", color="black", markersize=1.5 if len(dates) > 400 else 4)
    for new_year in pd.date_range(dates.min(), dates.max(), freq="YS"):
        axis.axvline(new_year, color=GREY, linewidth=0.5)
    axis.xaxis.set_major_formatter(ConciseDateFormatter(axis.xaxis.get_major_locator()))
    axis.set(title=escape_mathtext(title), ylabel=escape_mathtext(y_label))
    return axis


def plot_quantiles(observed: np.ndarray, replicates: np.ndarray, label: str, ax: Any) -> None:
    """Draw a Q-Q plot of ``observed`` against ``replicates``."""
    low, median, high = np.quantile(np.sort(replicates, axis=1), [0.025, 0.5, 0.975], axis=0)
    ax.fill_between(median, low, high, color=COLOURS[5], alpha=0.5, lw=0, label="95% of replicates")
    ax.plot(median, np.sort(observed), ".", color="black", markersize=2.5, label="observed")
    ax.set(
        title="Quantiles",
        xlabel=escape_mathtext(f"Replicated {label}"),
        ylabel=escape_mathtext(f"Observed {label}"),
    )
    ax.legend(frameon=False, fontsize="small")


def plot_ratios(
    x: np.ndarray, lags: np.ndarray, ratios: np.ndarray, x_label: str, label: str, ax: Any
) -> Any:
    """Plot ``ratios`` by value and lag, on a diverging colour map centred at 1."""
    from matplotlib.colors import LogNorm
    from matplotlib.ticker import MaxNLocator

    from zoo.plots.ticks import set_ratio_ticks

    (axis,) = get_axes(1, ax, figsize=(6.5, 4.2))
    limit = np.exp(np.abs(np.log(ratios)).max().clip(1e-9, 200))
    norm = LogNorm(1 / limit, limit)
    mesh = axis.pcolormesh(x, lags, ratios.T, cmap="RdBu_r", norm=norm, rasterized=True)
    set_ratio_ticks(axis.figure.colorbar(mesh, ax=axis, label=escape_mathtext(label)).ax.yaxis)
    axis.yaxis.set_major_locator(MaxNLocator(integer=True, min_n_ticks=1))
    axis.set(xlabel=escape_mathtext(x_label), ylabel="Lag (days)")
    return axis
