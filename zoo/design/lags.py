"""The arguments that specify lags, and the shape of an effect over them."""

from collections.abc import Mapping
from numbers import Integral
from typing import Any

import numpy as np

from data_loaders.parsing.text import as_list
from zoo.arguments import validate_choice, validate_integer
from zoo.design.formula.expressions import MAX_LAG, is_lagged
from zoo.design.shapes import SHAPE_TYPES
from zoo.design.splines import Spline

DEFAULT_MAX_LAG = 3


class _DefaultLags(int):
    """Lags that the user did not give, which `Model.replace` derives again for a new exposure."""


def apply_default_lags(lags: Any, exposures: list[str]) -> Any:
    """Fill in `lags`, or its missing keys. An average covers its lags already, so it gets 0."""
    if not (lags is None or isinstance(lags, _DefaultLags | Mapping)):
        return lags
    items = lags.items() if isinstance(lags, Mapping) else ()
    given = {name: value for name, value in items if not isinstance(value, _DefaultLags)}
    defaults = {name: _DefaultLags(0 if is_lagged(name) else DEFAULT_MAX_LAG) for name in exposures}
    if given or len(set(defaults.values())) > 1:
        return defaults | given
    return defaults[exposures[0]]


def parse_lags(lags: Any) -> np.ndarray:
    """Return sorted lags: 0 to `lags` for an integer, or the elements of a list."""
    parsed = [validate_integer("Each of lags", lag, 0, MAX_LAG) for lag in as_list(lags)]
    if isinstance(lags, Integral):
        return np.arange(parsed[0] + 1)
    if not parsed or len(set(parsed)) < len(parsed):
        raise ValueError(f"lags must name at least one lag, and each only once, not {lags!r}.")
    return np.sort(parsed)


def normalize_lags(lags: Any) -> Any:
    """Validate ``lags`` and return it in a serializable form."""
    validated = parse_lags(lags)
    if isinstance(lags, _DefaultLags):
        return lags
    return int(lags) if isinstance(lags, Integral) else tuple(validated.tolist())


def parse_shape(name: str, shape: Any, *others: str) -> Any:
    if not isinstance(shape, SHAPE_TYPES):
        subject = f"Unless it is a zoo.Spline, PSpline, Threshold or Strata, {name}"
        validate_choice(subject, shape, (None, "spline", *others))
    return Spline() if shape == "spline" else shape
