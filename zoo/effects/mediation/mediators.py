"""A mediator's fitted distribution at any exposure, as the g-formula needs it."""

from collections.abc import Callable, Sequence
from functools import cached_property

import numpy as np

from zoo.graph.declaration import Declaration
from zoo.graph.draws import Draws
from zoo.graph.term import Linear, Role, Trees
from zoo.terms.mediator import MediatorTerm, list_pathway_terms

# Maps a slice of the draws to the mean, minus `centre`, by draw, exposure level and row.
type MeanFunction = Callable[[slice], np.ndarray]
# Maps values of a mediator, minus `centre`, to the relative risk by draw, case and value.
type RiskFunction = Callable[[np.ndarray], np.ndarray]


def evaluate_exposure_terms(terms: Sequence[Linear], draws: Draws, x: np.ndarray) -> np.ndarray:
    """Return the sum of those `terms` that read only the exposure, with shape (draw, value)."""
    total = np.zeros((draws.count, len(x)))
    for term in (term for term in terms if term.role is Role.EXPOSURE):
        columns = term.build_columns(dict.fromkeys(term.input_columns, x))
        total += term.get_coefficients(draws) @ columns.T
    return total


class Mediator:
    def __init__(self, declaration: Declaration, term: MediatorTerm, draws: Draws) -> None:
        self._response = response = declaration.responses[term.name]
        self._draws, self._pathway_terms = draws, list_pathway_terms(declaration, term.name)
        self._link_terms = [x for x in self._pathway_terms if x.role is Role.MEDIATOR]
        self.centre = float(response.observed.mean())
        self.training_values = response.observed[response.training_rows]

    @cached_property
    def sd(self) -> np.ndarray:
        """The total error sd by draw, including the white noise and any autoregression."""
        response = self._response
        names = [response.scale, *(term.sd for term in response.autoregressions)]
        return np.sqrt(
            sum(response.get_scalar_draws(str(name), self._draws) ** 2 for name in names)
        )

    @cached_property
    def links(self) -> np.ndarray:
        """The slopes on the earlier mediators, with shape (draw, earlier mediator)."""
        slopes = [term.get_coefficients(self._draws) for term in self._link_terms]
        return np.hstack([np.empty((self._draws.count, 0)), *slopes])

    def compute_fitted_values(self, chunk: slice) -> np.ndarray:
        """Return the mean by draw and training row, without autoregression or earlier mediators."""
        response = self._response
        excluded = [term.name for term in (*self._link_terms, *response.autoregressions)]
        return response.compute_predictor(
            self._draws.take(chunk), response.training_index, without=excluded
        )

    def create_mean_function(self, levels: np.ndarray) -> MeanFunction:
        """Return a function for the training rows' means, earlier mediators at their centres."""
        response, rows = self._response, self._response.training_index
        trees = response.get_terms(Trees)
        excluded = [t.name for t in (*self._pathway_terms, *trees, *response.autoregressions)]

        def compute_invariant_mean(chunk: slice) -> np.ndarray:
            return response.compute_predictor(self._draws.take(chunk), rows, without=excluded)[
                :, None
            ]

        if not trees:
            shifts = evaluate_exposure_terms(self._pathway_terms, self._draws, levels).astype("f4")
            return lambda chunk: (
                (compute_invariant_mean(chunk) - self.centre).astype("f4") + shifts[chunk, :, None]
            )
        predict_trees = trees[0].predictor(
            self._draws.dataset, trees[0].inputs[rows], levels, self.centre
        )
        if all(term.name in excluded for term in response.terms) and not response.offset.any():
            return predict_trees
        return lambda chunk: predict_trees(chunk) + compute_invariant_mean(chunk).astype("f4")
