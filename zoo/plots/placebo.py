"""The z-scores of a placebo test."""

from typing import Any

import numpy as np
import scipy

from zoo.plots.style import COLOURS, GREY, get_axes


def plot_placebo(shifts: Any, z: Any, ci_prob: float, ax: Any = None) -> Any:
    shift_axis, quantile_axis = axes = get_axes(
        2, ax, sharey=True, figsize=(9, 3.6), width_ratios=[3, 2]
    )
    limit = scipy.special.ndtri((1 + ci_prob) / 2)
    shift_axis.axhspan(-limit, limit, color=COLOURS[5], alpha=0.25, linewidth=0)
    shift_axis.plot(shifts, z, "o", color=COLOURS[0], markersize=3.5)
    shift_axis.set(
        title=f"{ci_prob:.0%} should lie in the band",
        xlabel="Shift of the exposure (dates of the table)",
        ylabel="z-score of the placebo's effect",
    )
    expected = scipy.special.ndtri((np.arange(len(z)) + 0.5) / len(z))
    quantile_axis.plot(expected, expected, color=GREY, linewidth=0.8, linestyle="--")
    quantile_axis.plot(expected, np.sort(z), "o", color=COLOURS[0], markersize=3.5)
    quantile_axis.set(title="They should follow the line", xlabel="Quantile of a standard normal")
    return axes
