"""A few draws of a fit, in the forms that the helpers and plain PyMC each take."""

from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import xarray as xr

from zoo.fits.draws import get_draws
from zoo.graph.points import Point

DRAW_COUNT = 3
# On the scale of a log density or a log ratio. Some draws are stored in single precision.
TOLERANCE = 1e-4


class Comparison(NamedTuple):
    quantity: str
    error: float
    tolerance: float

    @classmethod
    def from_values(cls, quantity: str, actual: Any, expected: Any) -> Comparison:
        """The error is absolute for values up to 1, and relative beyond."""
        errors = np.abs(actual - expected) / np.maximum(np.abs(expected), 1)
        return cls(quantity, float(np.max(errors)), TOLERANCE)


class Sample:
    """The first `DRAW_COUNT` draws of `fit`.

    Attributes:
        fit: Those draws as a fit.
        posterior: Its posterior, with the lazy variables computed.
        draws: Its draws as the helpers read them, also with the lazy variables.
    """

    def __init__(self, model: Any, fit: xr.DataTree, seed: int) -> None:
        self.model, self.declaration, self.seed = model, model.declaration, seed
        selection = {"chain": [0], "draw": slice(DRAW_COUNT)}
        self.fit = fit.isel(selection, missing_dims="ignore")
        posterior = self.fit["posterior"].to_dataset().compute().drop_attrs()
        # The graph conditions on each stratum's total, where a fit draws the stratum's level.
        self.posterior = posterior.drop_vars(self.declaration.unstored, errors="ignore")
        self.draws = get_draws(self.fit).assign(self.posterior)

    @cached_property
    def built(self) -> pm.Model:
        return self.model.build()

    @cached_property
    def points(self) -> list[Point]:
        """Each draw's free variables."""
        names = [variable.name for variable in self.declaration.pymc.free_RVs]
        return [
            {name: self.posterior[name].values[0, index].astype(float) for name in names}
            for index in range(self.posterior.sizes["draw"])
        ]
