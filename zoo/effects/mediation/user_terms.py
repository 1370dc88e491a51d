"""How a user's own terms change a mediation model's linear predictors at a given exposure."""

from typing import Any

import numpy as np
import xarray as xr

from zoo.effects.counterfactuals.differences import PredictorDifference, select_free_draws
from zoo.effects.counterfactuals.redeclaration import declare_counterfactual, list_source_columns
from zoo.graph.declaration import Declaration
from zoo.terms.mediator import MediatorTerm, list_pathway_terms


class UserTerms:
    """The terms that read the exposure, other than those of `zoo.Mediation` itself."""

    def __init__(self, model: Any, draws: xr.Dataset) -> None:
        self._model, self._draws = model, select_free_draws(model.declaration, draws)
        self._exposure = model.declaration.find(MediatorTerm)[0].exposure.name
        self._observed = declare_counterfactual(model, {})
        self._declarations: dict[float, Declaration] = {}

    def create_shift_function(self, response_name: str, levels: np.ndarray) -> Any:
        """Return a map from a slice of the draws to changes by draw, level and training row."""
        distinct, indices = np.unique(levels, return_inverse=True)
        differences = [self._create_difference(response_name, level) for level in distinct]

        def compute_shifts(chunk: slice) -> np.ndarray:
            shifts = [difference.evaluate(self._draws.take(chunk)) for difference in differences]
            return np.stack(shifts, axis=1).astype(np.float32)[:, indices]

        return compute_shifts

    def list_linear_names(self, response_name: str, level: float) -> list[str]:
        """Return the names of the response's linear terms that differ from those at `level`."""
        return [term.name for term in self._create_difference(response_name, level).columns]

    def _create_difference(self, response_name: str, level: float) -> PredictorDifference:
        if level not in self._declarations:
            sources = list_source_columns(self._model.design, [self._exposure])
            declaration = declare_counterfactual(self._model, dict.fromkeys(sources, level))
            if not np.allclose(declaration.design[self._exposure], level):
                raise ValueError(
                    "Terms of your own that read the exposure need it to be a column, or a lag or "
                    f"a mean of one; got {self._exposure!r}."
                )
            self._declarations[level] = declaration
        excluded = [term.name for term in list_pathway_terms(self._observed, response_name)]
        return PredictorDifference(
            self._declarations[level], self._observed, response_name, excluded
        )
