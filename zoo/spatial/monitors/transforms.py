"""Box-Cox transforms that make skewed readings closer to normal, and their inverses."""

from dataclasses import dataclass
from typing import Any

import numpy as np

TRANSFORMS = ("identity", "sqrt", "log")


@dataclass(frozen=True)
class Transform:
    """The square root or logarithm of reading - ``origin``.

    It is rescaled so that ``typical`` is a fixed point with slope 1. The transformed scale
    therefore has the readings' units, and approximates the identity near ``typical``.
    """

    name: str = "identity"
    origin: float = 0.0
    typical: float = 1.0

    @classmethod
    def from_readings(cls, name: str, readings: np.ndarray, shift: float) -> Transform:
        """Set origin = min - shift * (mean - min) of ``readings``.

        With the geometric mean as ``typical``, the readings' log Jacobians sum to zero, so
        likelihoods under different transforms are directly comparable.
        """
        if name == "identity":
            return cls()
        origin = readings.min() - shift * (readings.mean() - readings.min())
        return cls(name, float(origin), float(origin + np.exp(np.log(readings - origin).mean())))

    def __str__(self) -> str:
        if self.name == "identity":
            return "reading"
        sign = "+" if self.origin < 0 else "-"
        return f"{self.name}(reading {sign} {abs(self.origin):.3g})"

    @property
    def width(self) -> float:
        return self.typical - self.origin

    def forward(self, readings: np.ndarray) -> np.ndarray:
        return self.invert_mean(readings, 0)

    def inverse(self, values: np.ndarray) -> np.ndarray:
        return self.compute_mean(values, 0)

    def compute_mean(self, centre: Any, variance: Any, library: Any = np) -> Any:
        """Return the mean of a back-transformed normal, for arrays or tensors."""
        return compute_back_transformed_mean(
            self.name, self.origin, self.width, centre, variance, library
        )

    def invert_mean(self, mean: np.ndarray, variance: Any) -> np.ndarray:
        """Return the centre of the normal whose back-transform has this ``mean``."""
        if self.name == "identity":
            return mean
        ratio, scaled_variance = (mean - self.origin) / self.width, variance / self.width**2
        if self.name == "log":
            return self.typical + self.width * (np.log(ratio) - scaled_variance / 2)
        square = ratio - scaled_variance / 4
        return self.typical + 2 * self.width * (np.sign(square) * np.sqrt(np.abs(square)) - 1)

    def compute_variance(self, centre: np.ndarray, variance: np.ndarray) -> np.ndarray:
        """Return the variance of a back-transformed normal."""
        if self.name == "identity":
            return variance
        if self.name == "log":
            above_origin = self.compute_mean(centre, variance) - self.origin
            return above_origin**2 * np.expm1(variance / self.width**2)
        root = 1 + (centre - self.typical) / (2 * self.width)
        return root**2 * variance + variance**2 / (8 * self.width**2)


def compute_back_transformed_mean(
    name: str, origin: Any, width: Any, centre: Any, variance: Any, library: Any
) -> Any:
    if name == "identity":
        return centre
    scaled_centre, scaled_variance = (centre - origin) / width - 1, variance / width**2
    if name == "log":
        return origin + width * library.exp(scaled_centre + scaled_variance / 2)
    # A signed square keeps the transform invertible for rare values below the origin.
    root = 1 + scaled_centre / 2
    return origin + width * (root * library.abs(root) + scaled_variance / 4)
