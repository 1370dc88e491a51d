"""Differences in the linear predictor between two exposure histories, by two routes.

The terms' own design matrices give them quickly. If a user's term reads an exposure too, the model
is declared again on each history, which gives the truth for any term.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from zoo.design.shapes import find_linear_span
from zoo.effects.counterfactuals.audit import compute_area_row_indices, compute_window_length
from zoo.effects.counterfactuals.differences import PredictorDifference, select_free_draws
from zoo.effects.counterfactuals.redeclaration import declare_counterfactual
from zoo.graph.declaration import Declaration
from zoo.terms.lags import LagTerms

# For each exposure, how much it increases.
type Increments = Mapping[LagTerms, float]


def list_lags(increments: Increments) -> np.ndarray:
    return np.unique(np.concatenate([terms.lags for terms in increments]))


class LogRatios(ABC):
    @abstractmethod
    def compute_for_increments(self, increments: Increments) -> np.ndarray:
        """Return log ratios by draw: at each of `list_lags`, then over all lags."""

    @abstractmethod
    def compute_by_lag(self, terms: LagTerms, x: np.ndarray, reference: float) -> np.ndarray:
        """Return log ratios of `x` against `reference`, with shape (draw, value, lag)."""


class MatrixLogRatios(LogRatios):
    """Uses the terms' design matrices, with each modifier at its value in `modifiers`."""

    def __init__(
        self, draws: Mapping[str, np.ndarray], modifiers: Mapping[str, Any] | None = None
    ) -> None:
        self._draws, self._modifiers = draws, modifiers

    def compute_for_increments(self, increments: Increments) -> np.ndarray:
        lags, by_lag = list_lags(increments), 0
        for terms, increment in increments.items():
            start, end = find_linear_span(terms.exposure, terms.exposure_basis, increment)
            history = np.where(lags[:, None] == terms.lags, end, start)
            by_lag += terms.compute_log_ratios(self._draws, history, start, self._modifiers)
        return np.c_[by_lag, np.sum(by_lag, axis=1)]

    def compute_by_lag(self, terms: LagTerms, x: np.ndarray, reference: float) -> np.ndarray:
        lag_count = len(terms.lags)
        history = np.where(np.eye(lag_count), x[:, None, None], reference).reshape(-1, lag_count)
        log_ratios = terms.compute_log_ratios(self._draws, history, reference, self._modifiers)
        return log_ratios.reshape(-1, len(x), lag_count)


class PredictorLogRatios(LogRatios):
    """Uses the whole linear predictor, and averages over the rows with their counts as weights."""

    def __init__(self, model: Any, draws: xr.Dataset) -> None:
        self.model, self.draws = model, select_free_draws(model.declaration, draws)
        outcome = model.declaration.responses["outcome"]
        counts = outcome.observed[outcome.training_rows]
        self._weights = counts / counts.sum()
        self._sustained: dict[tuple[str, float], np.ndarray] = {}

    @cached_property
    def observed(self) -> Declaration:
        return declare_counterfactual(self.model, {})

    def compute_for_increments(self, increments: Increments) -> np.ndarray:
        table = self.model.design.table
        baseline = {terms.exposure: table.get_floats(terms.exposure) for terms in increments}
        raised = {t.exposure: baseline[t.exposure] + amount for t, amount in increments.items()}
        by_lag = self._compute_impulse_responses(baseline, raised, list_lags(increments))
        return np.c_[by_lag, self._compute_mean_change(raised)]

    def compute_by_lag(self, terms: LagTerms, x: np.ndarray, reference: float) -> np.ndarray:
        baseline = {terms.exposure: reference}
        by_value = [
            self._compute_impulse_responses(baseline, {terms.exposure: value}, terms.lags)
            for value in x
        ]
        return np.stack(by_value, axis=1)

    def compute_sustained(self, exposure: str, x: np.ndarray) -> np.ndarray:
        """Return, by draw and value, the log ratio of a constant exposure to the observed one."""
        for value in x:
            if (exposure, value) not in self._sustained:
                self._sustained[exposure, value] = self._compute_mean_change({exposure: value})
        return np.column_stack([self._sustained[exposure, value] for value in x])

    def _compute_mean_change(self, columns: Mapping[str, Any]) -> np.ndarray:
        difference = PredictorDifference(declare_counterfactual(self.model, columns), self.observed)
        return difference.sum_over_rows(self.draws, self._weights[:, None])[:, 0]

    def _compute_impulse_responses(
        self, baseline: Mapping[str, Any], raised: Mapping[str, Any], lags: np.ndarray
    ) -> np.ndarray:
        """Return, by draw and lag, the change when one earlier row takes the `raised` values.

        Rows that are further apart than any term can read are raised together, phase by phase.
        """
        design, period = self.model.design, compute_window_length(self.model) + 1
        rows = design.rows.positions[design.training_rows]
        phases = compute_area_row_indices(self.model) % period
        lagged = [design.table.lag(pd.Series(phases, dtype=float), lag) for lag in lags]
        lag_phases = np.column_stack(lagged)[rows]
        unchanged = declare_counterfactual(self.model, baseline)
        total = np.zeros((self.draws.count, len(lags)))
        for phase in range(period):
            columns = {x: np.where(phases == phase, raised[x], baseline[x]) for x in baseline}
            difference = PredictorDifference(declare_counterfactual(self.model, columns), unchanged)
            weights = self._weights[:, None] * (lag_phases == phase)
            total += difference.sum_over_rows(self.draws, weights)
        return total
