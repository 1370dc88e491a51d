"""Shapes of an effect over the exposure or the lags, other than regression splines."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from data_loaders.parsing.text import as_list
from zoo.arguments import format_values, validate_choice, validate_integer, validate_number
from zoo.design.splines import LINE, Basis, Spline
from zoo.recorded import Choices, Recorded

MAX_PSPLINE_DF = 50


class Penalty(NamedTuple):
    """Coordinates of a basis in which a roughness penalty is diagonal.

    Attributes:
        factor: Maps the coordinates to the coefficients of the basis.
        eigenvalues: Each coordinate's weight in the penalty, which is zero for a line.
    """

    factor: np.ndarray
    eigenvalues: np.ndarray


def build_uniform_basis(x: np.ndarray, knots: np.ndarray, degree: int = 3) -> Any:
    """Return sparse B-splines on evenly spaced `knots`, which continue beyond both ends."""
    from scipy.interpolate import BSpline

    margin = (knots[1] - knots[0]) * np.arange(1, degree + 1)
    padded = np.r_[knots[0] - margin[::-1], knots, knots[-1] + margin]
    return BSpline.design_matrix(x, padded, degree)


@dataclass(frozen=True)
class PSpline(Recorded):
    """A penalised spline: cubic B-splines on even knots, with a prior on their second differences.

    The smoothness is estimated, and the posterior integrates over it.

    Args:
        df: The number of coefficients, which is an upper limit on the curve's flexibility.
    """

    df: int = 10

    def __post_init__(self) -> None:
        validate_integer("df", self.df, 4, MAX_PSPLINE_DF)

    def fit(
        self,
        choices: Choices,
        label: str,
        x: np.ndarray,
        bounds: tuple[float, float],
        intercept: bool = False,
    ) -> Basis:
        return Spline(self.df, "even", 3).fit(choices, label, x, bounds, intercept)

    def compute_penalty(self, basis: Basis) -> Penalty:
        knots = np.array(basis.knots)
        grid = np.linspace(knots[0], knots[-1], 8 * len(knots))
        uniform = build_uniform_basis(grid, knots).toarray()
        size = uniform.shape[1]
        differences = np.diff(np.eye(size), 2, axis=0)
        eigenvalues, vectors = np.linalg.eigh(differences.T @ differences)
        # A saved fit needs the same coordinates everywhere, so fix the null space and the signs.
        eigenvalues[:2], vectors[:, :2] = 0, np.linalg.qr(np.vander(range(size), 2, True))[0]
        curves = uniform @ (vectors * np.sign(vectors[-1]))
        if not basis.intercept:
            eigenvalues, curves = eigenvalues[1:], (curves - curves[0])[:, 1:]
        return Penalty(np.linalg.lstsq(basis(grid), curves)[0], eigenvalues)


@dataclass(frozen=True)
class HingeBasis(Basis):
    """A column for each inner knot: the distance beyond it, on its side in ``sides``."""

    sides: tuple[str, ...] = ()

    @property
    def signs(self) -> np.ndarray:
        """Each column's slope beyond its knot."""
        return np.where(np.array(self.sides) == "above", 1, -1)

    def __call__(self, x: ArrayLike) -> np.ndarray:
        return np.maximum(self.signs * (np.asarray(x, float)[..., None] - self.knots[1:-1]), 0)


@dataclass(frozen=True)
class Threshold(Recorded):
    """No effect on one side of a threshold, and a line on the other.

    Args:
        value: The threshold. A pair, such as ``[10, 24]``, gives one line below the first and
            another above the second.
        side: For one threshold, where the line lies: ``"above"`` or ``"below"``.
    """

    value: Any
    side: str = "above"

    def __post_init__(self) -> None:
        values = sorted(validate_number("Each threshold", x) for x in as_list(self.value))
        if len(values) not in (1, 2):
            raise ValueError(f"value must be one threshold or two, not {self.value!r}.")
        validate_choice("side", self.side, ("above", "below"))
        self._set_fields(value=values[0] if len(values) == 1 else tuple(values))

    def fit(
        self,
        choices: Choices,
        label: str,
        x: np.ndarray,
        bounds: tuple[float, float],
        intercept: bool = False,
    ) -> Basis:
        values = as_list(self.value)
        sides = (self.side,) if len(values) == 1 else ("below", "above")

        def compute_knots() -> list[float]:
            for value, side in zip(values, sides, strict=True):
                if not (x > value if side == "above" else x < value).any():
                    raise ValueError(
                        f"No value of {label!r} is {side} the threshold {value:g}: they run from "
                        f"{x.min():g} to {x.max():g}. Check the threshold's units."
                    )
            return [float(min(bounds[0], values[0])), *values, float(max(bounds[1], values[-1]))]

        knots = choices.get_or_compute("knots", label, compute_knots)
        return HingeBasis(tuple(knots), degree=1, sides=sides)


@dataclass(frozen=True)
class Strata(Recorded):
    """An effect that is constant within intervals.

    Args:
        breaks: The value at which each interval but the first begins. Over lags, ``[1, 4]`` gives
            lag 0, lags 1 to 3, and the lags from 4.
    """

    breaks: Any

    def __post_init__(self) -> None:
        breaks = sorted(validate_number("Each of breaks", x) for x in as_list(self.breaks))
        if not breaks:
            raise ValueError(f"breaks must have at least one value, not {self.breaks!r}.")
        self._set_fields(breaks=tuple(breaks))

    def fit(
        self,
        choices: Choices,
        label: str,
        x: np.ndarray,
        bounds: tuple[float, float],
        intercept: bool = False,
    ) -> Basis:
        def compute_knots() -> list[float]:
            if len(np.unique(np.searchsorted(self.breaks, x, "right"))) <= len(self.breaks):
                raise ValueError(
                    f"The breaks {format_values(self.breaks)} leave an interval with no value of "
                    f"{label!r}, which runs from {x.min():g} to {x.max():g}."
                )
            return [float(bounds[0]), *self.breaks, float(bounds[1])]

        return Basis(tuple(choices.get_or_compute("knots", label, compute_knots)), 0, intercept)


type Shape = Spline | PSpline | Threshold | Strata

SHAPE_TYPES = (Spline, PSpline, Threshold, Strata)


def encode_basis(basis: Basis) -> dict[str, Any]:
    """Return `basis` as JSON data, under the keys that files hold."""
    record = {"knots": list(basis.knots), "degree": basis.degree, "intercept": basis.intercept}
    return record | ({"sides": list(basis.sides)} if isinstance(basis, HingeBasis) else {})


def decode_basis(record: Mapping[str, Any]) -> Basis:
    if "sides" in record:
        return HingeBasis(tuple(record["knots"]), degree=1, sides=tuple(record["sides"]))
    return Basis(tuple(record["knots"]), degree=record["degree"], intercept=record["intercept"])


def find_linear_span(name: str, basis: Basis, increment: float) -> tuple[float, float]:
    """Return two values of the exposure `name`, `increment` apart, between which it has a line."""
    if isinstance(basis, HingeBasis) and len(basis.sides) == 1:
        start = basis.knots[1] - (increment if basis.sides == ("below",) else 0)
        return start, start + increment
    if basis != LINE:
        raise ValueError(
            f"The effect of {name} is a curve, so it has no single relative risk per unit. Use "
            "zoo.exposure_response, or name another exposure in exposure=."
        )
    return 0, increment


def get_fixed_knots(shape: Any) -> tuple[float, ...] | None:
    """Return the inner knots of a shape that lists their values, and otherwise None."""
    match shape:
        case Spline(knots=tuple(knots)) | Strata(breaks=knots):
            return knots
        case Threshold():
            return tuple(as_list(shape.value))
    return None
