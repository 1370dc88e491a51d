"""The difference in a response's linear predictor between two declarations, at the same draws."""

from collections.abc import Collection, Iterator
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from zoo.graph.declaration import Declaration
from zoo.graph.draws import Draws
from zoo.graph.term import Linear

ELEMENTS_PER_CHUNK = 2_000_000


def select_free_draws(declaration: Declaration, draws: xr.Dataset) -> Draws:
    """Drop the stored deterministics, which would not respond to a counterfactual."""
    names = [variable.name for variable in declaration.pymc.deterministics]
    return Draws(draws.drop_vars(names, errors="ignore"))


class PredictorDifference:
    """The linear predictor of `first` minus that of `second`, at the training rows.

    Terms named in `excluded` are left out. Intercepts, random effects and trees are equal in both.
    """

    def __init__(
        self,
        first: Declaration,
        second: Declaration,
        response_name: str = "outcome",
        excluded: Collection[str] = (),
    ) -> None:
        self._responses = first.responses[response_name], second.responses[response_name]
        self._rows = rows = self._responses[0].training_rows
        self._offset = (self._responses[0].offset - self._responses[1].offset)[rows]
        self.columns: dict[Linear, np.ndarray] = {}
        for term, other in zip(*(x.get_terms(Linear) for x in self._responses), strict=True):
            if term.name in excluded or term.matrix.values is other.matrix.values:
                continue
            if (columns := (term.matrix.values - other.matrix.values)[rows]).any():
                self.columns[term] = columns

    def evaluate(self, draws: Draws, indices: Any = slice(None)) -> np.ndarray:
        """Return the difference by draw, at `indices` into the training rows."""
        total = np.tile(self._offset[indices], (draws.count, 1))
        for term, columns in self.columns.items():
            total += term.get_coefficients(draws) @ columns[indices].T
        for chunk, values in self._iterate_graph_terms(draws):
            total[chunk] += values[:, indices]
        return total

    def sum_over_rows(self, draws: Draws, weights: np.ndarray) -> np.ndarray:
        """Return ``evaluate(draws) @ weights``, without holding every draw at every row."""
        total = np.tile(self._offset @ weights, (draws.count, 1))
        for term, columns in self.columns.items():
            total += term.get_coefficients(draws) @ (columns.T @ weights)
        for chunk, values in self._iterate_graph_terms(draws):
            total[chunk] += values @ weights
        return total

    def _iterate_graph_terms(self, draws: Draws) -> Iterator[tuple[slice, np.ndarray]]:
        """Yield slices of the draws, each with one signed term that is written in plain PyMC."""
        size = max(1, ELEMENTS_PER_CHUNK // len(self._rows))
        for sign, response in zip((1, -1), self._responses, strict=True):
            for term, start in product(response.unhinted, range(0, draws.count, size)):
                chunk = slice(start, start + size)
                values = response.evaluate(term.tensor, draws.take(chunk))
                shape = len(values), len(response.offset)
                by_row = np.broadcast_to(values.reshape(len(values), -1), shape)
                yield chunk, sign * by_row[:, self._rows]
