"""The labels, description and layout of a table of ratios by lag."""

from typing import Any, NamedTuple

import numpy as np

from zoo.arguments import format_values
from zoo.effects.increments import format_increment

CUMULATIVE = "cumulative"


class LagTable(NamedTuple):
    labels: dict[str, Any]
    description: str
    layout: dict[str, Any]


def describe_lag_table(model: Any, lags: np.ndarray, increments: dict[str, float]) -> LagTable:
    """Describe the ratios for a simultaneous rise in each of the named exposures."""
    ratio_name = model.declaration.responses["outcome"].family.link.ratio_name
    display, unit = model.display, model.design.lag_unit
    lags_text = "all of them"
    if not (np.diff(lags) == 1).all():
        lags_text = f"lags {format_values(lags.tolist())} alone"
    if unit != "day":
        lags_text += f". Lags count {unit}s"
    rises = " together with ".join(
        f"a rise in {display.get_label(name)} of {format_increment(amount, display.get_unit(name))}"
        for name, amount in increments.items()
    )
    per: Any
    if len(increments) == 1:
        ((name, per),) = increments.items()
        y_label = f"{ratio_name} per {format_increment(per, display.get_unit(name), 3)}"
    else:
        per = " and ".join(f"{name} {amount:.6g}" for name, amount in sorted(increments.items()))
        y_label = f"Joint {ratio_name.lower()}"
    return LagTable(
        {"lag": [*map(str, lags), CUMULATIVE], "per": per},
        f"{ratio_name} of {display.get_label(model.outcome)} for {rises}, at each lag and over "
        f"{lags_text}.",
        {"x": "lag", "x_label": f"Lag ({unit}s)", "y_label": y_label},
    )
