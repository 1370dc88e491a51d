"""The increment in a pollutant that a relative risk refers to."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo.arguments import validate_number

# A number, "iqr", or a dictionary of those by exposure.
type Per = float | str | Mapping[str, float | str]


def parse_per(per: Per, exposure: str | None) -> dict[Any, float | str]:
    """Return the arguments ``per`` and ``exposure`` as one dictionary by exposure."""
    if not isinstance(per, Mapping):
        return {exposure: per}
    if exposure is not None or not per:
        raise ValueError(
            "As a dictionary, per must name one or more exposures, and exposure must be None; "
            f"got per={per!r} and exposure={exposure!r}."
        )
    return dict(per)


def get_default_increment(observed: np.ndarray) -> float | str:
    """Return "iqr", or if the IQR is 0, the median distance of the other values from the tie.

    The IQR is 0 for an episodic exposure, such as a heat wave or smoke.
    """
    low, high = np.quantile(observed, [0.25, 0.75])
    if low < high:
        return "iqr"
    return float(np.median(np.abs(observed[observed != low] - low)))


def format_increment(increment: float, unit: str, digits: int = 4) -> str:
    """Format an increment with its unit."""
    return "1 unit" if (increment, unit) == (1, "units") else f"{increment:.{digits}g} {unit}"


def resolve_increment(name: str, observed: np.ndarray, per: float | str) -> float:
    if per == "iqr":
        increment = float(np.subtract(*np.quantile(observed, [0.75, 0.25])))
        if increment == 0:
            raise ValueError(f"The interquartile range of {name} is zero. Give per= as a number.")
        return increment
    increment = validate_number("per, unless it is 'iqr',", per, above=0)
    if increment > np.ptp(observed):
        warnings.warn(
            f"per={increment:g} exceeds the whole observed range of {name}, which is "
            f"{np.ptp(observed):.3g}. Check its units.",
            stacklevel=3,
        )
    return increment
