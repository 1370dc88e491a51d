"""Splines: their one specification, and their bases, which are those of R's ``ns`` and ``bs``."""

from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from data_loaders.parsing.text import as_list
from zoo.arguments import validate_choice, validate_integer, validate_number
from zoo.recorded import Choices, Recorded


@dataclass(frozen=True)
class Basis:
    """A natural cubic spline, or a B-spline if `degree` is set. It extrapolates linearly.

    With a degree of 0, the columns indicate intervals that are closed on the left.
    """

    knots: tuple[float, ...]  # including the boundary knots
    degree: int | None = None
    intercept: bool = False

    def __call__(self, x: ArrayLike) -> np.ndarray:
        from scipy.interpolate import BSpline

        if self.degree == 0:
            intervals = np.searchsorted(self.knots[1:-1], np.asarray(x), "right")
            return np.eye(len(self.knots) - 1)[intervals, 0 if self.intercept else 1 :]
        degree, low, high = self.degree or 3, self.knots[0], self.knots[-1]
        padded = np.concatenate([[low] * degree, self.knots, [high] * degree])
        columns = np.eye(len(padded) - degree - 1)[:, 0 if self.intercept else 1 :]
        basis, x = BSpline(padded, columns, degree), np.asarray(x, dtype=float)
        # A polynomial diverges beyond the boundary knots, so extrapolate linearly.
        clipped = np.clip(x, low, high)
        values, is_outside = basis(clipped), x != clipped
        values[is_outside] += (x - clipped)[is_outside, None] * basis(clipped[is_outside], nu=1)
        if self.degree is not None:
            return values
        # Keep the combinations that have no curvature at either end.
        rotation, _ = np.linalg.qr(basis([low, high], nu=2).T, mode="complete")
        return values @ rotation[:, 2:]

    def evaluate_difference(self, x: np.ndarray, reference: float) -> np.ndarray:
        return self(x) - self(np.array([reference]))


# The identity basis: its only column is the exposure.
LINE = Basis((0.0, 1.0), degree=1)


@dataclass(frozen=True)
class Spline(Recorded):
    """A smooth curve over lags or over the exposure.

    Args:
        df: The number of coefficients. It is ignored if the knots or quantiles are listed.
        knots: The inner knots, or how to space them: ``"quantile"`` (the default for an
            exposure), ``"even"``, or ``"log"`` (the default for lags, closer together near lag 0).
        degree: By default a natural cubic spline; with a degree, a B-spline.
        quantiles: The inner knots as quantiles of the exposure, such as ``[0.1, 0.75, 0.9]``.
    """

    df: int = 4
    knots: Any = None
    degree: int | None = None
    quantiles: Any = None

    def __post_init__(self) -> None:
        validate_integer("df", self.df, 1)
        if self.degree is not None:
            validate_integer("degree", self.degree, 1, 5)
        if self.knots is None or isinstance(self.knots, str):
            validate_choice("knots", self.knots, (None, "quantile", "even", "log"))
        else:
            self._set_fields(
                knots=tuple(sorted(validate_number("Each knot", x) for x in as_list(self.knots)))
            )
        if self.quantiles is not None:
            if self.knots is not None:
                raise ValueError("Give a spline its knots or its quantiles, not both.")
            fractions = [
                validate_number("Each quantile", x, above=0, below=1)
                for x in as_list(self.quantiles)
            ]
            self._set_fields(quantiles=tuple(sorted(fractions)))

    def fit(
        self,
        choices: Choices,
        label: str,
        x: np.ndarray,
        bounds: tuple[float, float],
        intercept: bool = False,
    ) -> Basis:
        """Return the basis with the knots recorded under `label`, or else place them among `x`."""
        knots = choices.get_or_compute(
            "knots", label, lambda: self.compute_knots(repr(label), x, *bounds, intercept)
        )
        return Basis(tuple(knots), self.degree, intercept)

    def fit_as_in_r(
        self, choices: Choices, label: str, name: str, x: np.ndarray, advice: str
    ) -> Basis:
        """As `fit` on the range of the column `name`, but moving tied knots as R's ``ns`` does.

        `advice` names the caller's argument that avoids tied knots.
        """
        knots = choices.get_or_compute(
            "knots", label, lambda: self._compute_r_knots(name, x, advice)
        )
        return Basis(tuple(knots), self.degree)

    def _compute_r_knots(self, name: str, x: np.ndarray, advice: str) -> list[float]:
        distinct = np.unique(x)
        if len(distinct) == 1:
            raise ValueError(f"{name!r} is constant in the rows used, so it has no spline.")
        if len(distinct) <= self.df:
            raise ValueError(
                f"Too few rows or values: a spline of {name!r} with df={self.df} needs "
                f"{self.df + 1} distinct values, and the rows used have {len(distinct)}. Lower df."
            )
        low, high = distinct[[0, -1]]
        if isinstance(self.knots, tuple):
            if not (np.diff([low, *self.knots, high]) > 0).all():
                raise ValueError(
                    f"The knots of the spline of {name!r} must differ, and lie between {low:g} and "
                    f"{high:g}; got {list(self.knots)}."
                )
            return [float(low), *self.knots, float(high)]
        inner = self._compute_spaced_knots(x, low, high, intercept=False)
        if len(inner):
            if not len(interior := inner[(inner > low) & (inner < high)]):
                raise ValueError(
                    f"Nearly all values of {name!r} are at its ends, so no knot falls between "
                    f"them. {advice}"
                )
            # A knot that ties with a boundary moves an eighth of the way to the next.
            inner[inner == low] += (interior[0] - low) / 8
            inner[inner == high] -= (high - interior[-1]) / 8
        return np.r_[low, inner, high].tolist()

    def compute_knots(
        self, name: str, x: np.ndarray, low: float, high: float, intercept: bool
    ) -> list[float]:
        """Return all knots, including boundaries. `intercept` is true only for a lag spline."""
        if self.quantiles is not None:
            inner = np.quantile(x, self.quantiles)
        elif isinstance(self.knots, tuple):
            inner = np.array(self.knots)
        else:
            inner = self._compute_spaced_knots(x, low, high, intercept)
        knots = np.r_[low, inner, high]
        if not (np.diff(knots) > 0).all():
            listed_knots = ", ".join(f"{knot:.4g}" for knot in inner)
            raise ValueError(
                f"The spline of {name} has knots at [{listed_knots}], but knots must differ and "
                f"lie between {low:g} and {high:g}. {self._format_knot_advice(x, intercept)}"
            )
        return knots.tolist()

    def _format_knot_advice(self, x: np.ndarray, is_over_lags: bool) -> str:
        argument = "lag_shape" if is_over_lags else "exposure_shape"
        # With the model's intercept, an exposure spline needs one more distinct value.
        df = min(Spline().df, len(np.unique(x)) - (not is_over_lags))
        if df < 2:
            return f"It has too few distinct values for a curve. Pass {argument}=None."
        return f"Pass {argument}=zoo.Spline(df={df}, knots='even'), or list other knots."

    def _compute_spaced_knots(
        self, x: np.ndarray, low: float, high: float, intercept: bool
    ) -> np.ndarray:
        count = self.df - (self.degree or 1) - intercept
        if count < 0:
            raise ValueError(f"This spline needs df of at least {self.df - count}.")
        fractions = np.linspace(0, 1, count + 2)[1:-1]
        spacing = self.knots or ("log" if intercept else "quantile")
        if spacing == "quantile":
            return np.quantile(x, fractions)
        if spacing == "even":
            return low + fractions * (high - low)
        if not intercept:
            raise ValueError("knots='log' is for lags. For an exposure, list the knots.")
        return low + np.exp(fractions * (1 + np.log(high - low)) - 1)
