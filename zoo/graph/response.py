"""A column that the model describes row by row, and the terms of its mean."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from zoo.families.family import Family
from zoo.families.predictive import Predictive
from zoo.graph.draws import Draws
from zoo.graph.evaluation import Evaluator
from zoo.graph.term import GroupEffect, Linear, Term, Trees
from zoo.priors import Priors


@dataclass(frozen=True, eq=False, kw_only=True)
class Response:
    """A modelled column. Arrays cover all design rows; the likelihood uses ``training_rows``.

    Attributes:
        offset: The sum of the mean's summands that depend on no parameter.
        scale: The name of the family's scale parameter, such as the dispersion, if it has one.
        row_trials: Each row's number of trials, if the family has them.
        days: Each row's date, as a number of days.
        cache: The samplers' intermediate results, kept until the end of a fit.
        warm_starts: Functions that return an initial value for its approximation, if any.
    """

    name: str
    column: str
    family: Family
    observed: np.ndarray
    training_rows: np.ndarray
    days: np.ndarray
    offset: np.ndarray
    terms: list[Term]
    scale: str | None
    priors: Priors
    evaluate: Evaluator
    row_trials: np.ndarray | None = None
    cache: dict[str, Any] = field(default_factory=dict)
    warm_starts: list[Callable[[], Any]] = field(default_factory=list)

    def get_terms[T: Term](self, term_type: type[T]) -> list[T]:
        return [term for term in self.terms if isinstance(term, term_type)]

    @cached_property
    def trials(self) -> np.ndarray:
        """Each row's number of trials, which is 1 if the family has none."""
        return np.ones(len(self.observed)) if self.row_trials is None else self.row_trials

    @property
    def training_index(self) -> np.ndarray | slice:
        """An index of the training rows: a slice if all rows are used, to avoid copies."""
        return self.training_rows if len(self.training_rows) < len(self.observed) else slice(None)

    @property
    def unhinted(self) -> list[Term]:
        return [term for term in self.terms if type(term) is Term]

    @property
    def autoregressions(self) -> list[GroupEffect]:
        return [term for term in self.get_terms(GroupEffect) if term.persistence]

    @property
    def strata(self) -> list[GroupEffect]:
        return [term for term in self.get_terms(GroupEffect) if term.sd is None]

    @property
    def daily_terms(self) -> list[GroupEffect]:
        """The terms that a fit does not store, but draws on demand given the other parameters."""
        return [*self.autoregressions, *self.strata]

    def compute_predictor(
        self, draws: Draws, rows: Any = slice(None), without: Collection[str] = ()
    ) -> np.ndarray:
        """Return the linear predictor by draw and row, excluding the terms in ``without``."""
        total = np.tile(self.offset[rows], (draws.count, 1))
        for term in self.terms:
            if term.name not in without:
                total += self.evaluate_term(term, draws, rows)
        return total

    def evaluate_term(self, term: Term, draws: Draws, rows: Any) -> np.ndarray:
        if isinstance(term, Trees) and f"{term.response}_cuts" in draws:
            origin = float(self.observed.mean())
            predict = term.predictor(draws.dataset, term.inputs[rows], None, origin)
            return predict(draws.part)[:, 0].astype(float) + origin
        if term in self.strata and term.name not in draws:
            # The graph conditions on each stratum's total, which requires all rows.
            return self.evaluate(term.tensor, draws)[:, rows]
        data = {variable: variable.get_value(borrow=True)[rows] for variable in term.row_data}
        if isinstance(term, Linear):
            sources = term.simulated_inputs.items()
            if simulated := {column: draws[name][0] for column, name in sources if name in draws}:
                data = {term.row_data[0]: term.build_columns(simulated)[rows]}
        value = self.evaluate(term.tensor, draws, data)
        return value if data else np.broadcast_to(value, (len(value), len(self.offset)))[:, rows]

    def get_scale(self, parameter_values: Mapping[str, float]) -> float:
        return 1.0 if self.scale is None else parameter_values[self.scale]

    def get_scale_draws(self, draws: Draws) -> np.ndarray:
        return (
            np.ones(draws.count) if self.scale is None else self.get_scalar_draws(self.scale, draws)
        )

    def get_scalar_draws(self, name: str, draws: Draws) -> np.ndarray:
        """Return a scalar parameter by draw, whether it is sampled or fixed."""
        return (
            draws[name]
            if name in draws
            else np.full(draws.count, self.priors.get_fixed_value(name))
        )

    def predictive(self, draws: Draws, rows: Any = slice(None)) -> Predictive:
        """Return the distribution by draw and row. `draws` must contain every term's values."""
        scales = self.get_scale_draws(draws)[:, None]
        return self.family.create_predictive(
            self.compute_predictor(draws, rows), scales, self.trials[rows]
        )
