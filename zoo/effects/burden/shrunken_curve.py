"""One city's curve after pooling, with the rows over which its burden is summed."""

from dataclasses import dataclass

import numpy as np

from zoo.effects.burden.days import Days
from zoo.effects.lags.curve import Curve


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ShrunkenCurve(Curve):
    days: Days | None
    pooled_slopes: np.ndarray

    def get_days(self) -> Days:
        if self.days is None:
            raise ValueError("Exported estimates hold no counts, so they give no burden.")
        return self.days

    def compute_estimation_errors(self) -> np.ndarray:
        """Return only the pooled part of the error: shrinkage already discounts the city's."""
        slopes = self.pooled_slopes.reshape(len(self.pooled_slopes), -1)
        slopes = slopes - slopes.mean(axis=0)
        return slopes @ np.linalg.lstsq(slopes, super().compute_estimation_errors())[0]
