"""Colours, markers and subplot creation shared by all plots."""

from itertools import cycle
from typing import Any

import numpy as np

# The Okabe-Ito palette is colour-blind safe; markers distinguish series in greyscale.
COLOURS = ["#0072B2", "#D55E00", "#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000"]
MARKERS = "os^Dv<P*X"
GREY = "#666666"


def cycle_styles() -> Any:
    return zip(cycle(COLOURS), cycle(MARKERS))


def escape_mathtext(text: Any) -> str:
    """Escape dollar signs, so that Matplotlib does not parse ``text`` as mathtext."""
    return str(text).replace("$", r"\$")


def get_axes(count: int, ax: Any = None, across: int = 3, **options: Any) -> np.ndarray:
    """Return a flat array of ``count`` axes: ``ax`` if given, else those of a new figure."""
    if ax is not None:
        axes = np.ravel(ax)
        if len(axes) != count:
            raise ValueError(f"This plot has {count} panels, but ax has {len(axes)} axes.")
        return axes
    import matplotlib.pyplot as plt

    across = min(count, across)
    row_count = -(-count // across)
    options.setdefault("figsize", (max(5.5, 3.1 * across), 0.5 + 3.1 * row_count))
    _, grid = plt.subplots(row_count, across, squeeze=False, layout="constrained", **options)
    for unused_axis in grid.ravel()[count:]:
        unused_axis.remove()
    for panel in grid.ravel()[:count]:
        panel.spines[["top", "right"]].set_visible(False)
    return grid.ravel()[:count]
