"""Each week's influence on an effect, from which pooling estimates correlations between cities."""

from collections.abc import Callable
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from zoo.graph.draws import flatten_draws
from zoo.graph.term import NUISANCE_ROLES, Linear, Trees
from zoo.inference.latent_gaussian.influence import compute_influence


class Influence:
    """Weekly influence, computed on first access or on pickling, which omits the fit."""

    def __init__(self, table_or_factory: Callable[[], pd.DataFrame] | pd.DataFrame | None) -> None:
        self._table_or_factory = table_or_factory

    @classmethod
    def from_draws(
        cls, model: Any, draws: xr.Dataset, compute_quantities: Callable[[], np.ndarray]
    ) -> Influence:
        """`compute_quantities` returns values by draw, with the chains concatenated."""
        return cls(lambda: compute_weekly_influence(model, draws, compute_quantities()))

    @property
    def weekly(self) -> pd.DataFrame | None:
        """A table with a row per week number and a column per quantity."""
        if not isinstance(self._table_or_factory, pd.DataFrame | None):
            self._table_or_factory = self._table_or_factory()
        return self._table_or_factory

    def __reduce__(self) -> tuple[Any, ...]:
        try:
            return Influence, (self.weekly,)
        except ValueError:
            # If the mode is not found, the effects still pickle; `pool` reports the missing part.
            return Influence, (None,)


def compute_weekly_influence(model: Any, draws: xr.Dataset, quantities: np.ndarray) -> pd.DataFrame:
    """Propagate the coefficients' influence by regressing `quantities` on the coefficients.

    That is exact for a quantity that is linear in the coefficients, as a log relative risk is.
    """
    tables, coefficients = [], []
    for response in model.declaration.responses.values():
        # A sum of trees has no coefficients, so a mediator's model contributes only if linear.
        if response.get_terms(Trees):
            continue
        weeks = response.days[response.training_rows] // 7
        names = [
            term.name
            for term in response.get_terms(Linear)
            if term.name in draws and term.role not in NUISANCE_ROLES
        ]
        for name, by_row in compute_influence(response, names).items():
            tables.append(pd.DataFrame(by_row).groupby(weeks).sum())
            coefficients.append(flatten_draws(draws, name).reshape(len(quantities), -1))
    weekly, x = pd.concat(tables, axis=1).fillna(0), np.column_stack(coefficients)
    sds = x.std(axis=0).clip(1e-300)
    slopes = np.linalg.lstsq((x - x.mean(axis=0)) / sds, quantities)[0]
    return pd.DataFrame(weekly.to_numpy() / sds @ slopes, weekly.index)
