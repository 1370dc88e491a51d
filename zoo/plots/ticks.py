"""A logarithmic axis with plain labels. Importing this module imports Matplotlib."""

from collections.abc import Sequence
from typing import Any

from matplotlib import ticker

# Up to these factors between the limits, ticks are evenly spaced numbers, or else 1, 2 and 5.
MAX_LINEAR_FACTOR, MAX_SUBDIVIDED_FACTOR = 5, 300


class RatioLocator(ticker.Locator):
    """Round ticks for a logarithmic axis, which may span only a few percent."""

    def __call__(self) -> Sequence[float]:
        assert self.axis is not None
        return self.tick_values(*sorted(self.axis.get_view_interval()))

    def tick_values(self, vmin: float, vmax: float) -> Sequence[float]:
        if vmax <= MAX_LINEAR_FACTOR * vmin:
            return ticker.MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]).tick_values(vmin, vmax)
        subdivisions = (1, 2, 5) if vmax <= MAX_SUBDIVIDED_FACTOR * vmin else (1,)
        return ticker.LogLocator(subs=subdivisions, numticks=6).tick_values(vmin, vmax)

    def nonsingular(self, v0: float, v1: float) -> tuple[float, float]:
        return (v0 / 1.05, v1 * 1.05) if v0 == v1 else (v0, v1)


def set_ratio_scale(axes: Any, direction: str) -> None:
    """Make the ``"x"`` or the ``"y"`` axis logarithmic."""
    axes.set(**{f"{direction}scale": "log"})
    set_ratio_ticks(getattr(axes, f"{direction}axis"))


def set_ratio_ticks(axis: Any) -> None:
    axis.set_major_locator(RatioLocator())
    axis.set_minor_locator(ticker.NullLocator())
    axis.set_major_formatter(ticker.FuncFormatter(lambda value, _: f"{value:.8g}"))
