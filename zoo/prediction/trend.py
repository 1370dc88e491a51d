"""Smooth functions of time, continued beyond the fitted dates and across long gaps.

A spline of time follows the season, so the line by which it extrapolates soon runs away. Each draw
of the fitted curve is instead taken as a linear trend, annual harmonics and a stationary
autoregression, and is continued by conditional simulation of that process.
"""

from typing import Any

import numpy as np
import pandas as pd

from zoo.design.design import Design
from zoo.design.time_index import DAYS_PER_YEAR
from zoo.graph.draws import Draws
from zoo.graph.response import Response
from zoo.graph.term import LatentEffect, Linear
from zoo.prediction.group_effects import fill_autoregression
from zoo.prediction.validation import is_function_of_time

HARMONIC_COUNT = 3
# With a shorter series, a trend cannot be told from the season, and the mean is a constant.
MIN_SEASONAL_DAYS = 700
# Within a longer gap between fitted dates, a spline is determined mostly by its prior.
MAX_GAP_DAYS = 45
MIN_NODE_SPACING_DAYS, MAX_NODE_COUNT = 7, 800


class Trend:
    """The sum of a response's terms that are splines, smooths or random walks of time."""

    def __init__(self, design: Design, response: Response) -> None:
        self._design, self._response = design, response
        self._texts: list[str] = []
        self._unsupported_texts: list[str] = []
        self._is_by_area = False
        for formula in map(design.formula, design.formulas_read):
            for text, values, others in formula.list_smooth_inputs(design.rows.positions):
                if not is_function_of_time(values.to_numpy(), design.date):
                    continue
                self._texts.append(text)
                self._is_by_area |= bool(others)
                if any(x.groupby(design.area.to_numpy()).nunique().max() > 1 for x in others):
                    self._unsupported_texts.append(text)

    def includes(self, text: str) -> bool:
        return any(item in text for item in self._texts)

    def evaluate(self, draws: Draws, rows: np.ndarray) -> np.ndarray:
        """Return the terms as they are declared, by draw and row."""
        total = np.zeros((draws.count, len(rows)))
        for term in self._response.get_terms(Linear):
            indices = np.flatnonzero(list(map(self.includes, term.matrix.labels)))
            if len(indices):
                values = term.matrix.values[np.ix_(rows, indices)]
                total += term.get_coefficients(draws)[:, indices] @ values.T
        for effect in self._response.get_terms(LatentEffect):
            if effect.text in self._texts:
                total += draws[effect.name] @ effect.design_matrix[rows].T
        return total

    def compute_correction(self, draws: Draws, rows: np.ndarray, seed: int) -> np.ndarray:
        """Return, by draw and row, the continued curve minus the declared one."""
        correction, days = np.zeros((draws.count, len(rows))), self._response.days
        if not self._texts:
            return correction
        groups = pd.factorize(self._design.area)[0] * self._is_by_area
        training = self._design.training_rows
        for group in np.unique(groups[rows]):
            fitted = training[groups[training] == group]
            fitted_days, first_indices = np.unique(days[fitted], return_index=True)
            is_target = (groups[rows] == group) & _is_unsupported(fitted_days, days[rows])
            if not is_target.any():
                continue
            if self._unsupported_texts:
                raise ValueError(
                    f"{self._unsupported_texts[0]} cannot be continued beyond the fitted dates, "
                    "because it is multiplied by a variable other than the area."
                )
            nodes = _select_nodes(fitted_days)
            curves = self.evaluate(draws, fitted[first_indices[nodes]])
            target_days, inverse = np.unique(days[rows[is_target]], return_inverse=True)
            # One seed for all areas, since their trends have much in common.
            rng = np.random.default_rng(seed)
            continued = continue_curves(fitted_days[nodes], curves, target_days, rng)
            correction[:, is_target] = continued[:, inverse] - self.evaluate(draws, rows[is_target])
        return correction


def _is_unsupported(fitted_days: np.ndarray, days: np.ndarray) -> np.ndarray:
    """Return whether each of `days` is beyond `fitted_days`, or in a long gap between them."""
    gaps = np.diff(fitted_days, prepend=-np.inf, append=np.inf)
    return (gaps[fitted_days.searchsorted(days)] > MAX_GAP_DAYS) & ~np.isin(days, fitted_days)


def _select_nodes(days: np.ndarray) -> np.ndarray:
    """Return the indices of a thinned set of `days`, which includes both sides of each long gap."""
    spacing = max(MIN_NODE_SPACING_DAYS, np.ptp(days) // MAX_NODE_COUNT)
    regular = np.unique((days - days[0]) // spacing, return_index=True)[1]
    gaps = np.flatnonzero(np.diff(days) > MAX_GAP_DAYS)
    return np.unique(np.r_[regular, gaps, gaps + 1, len(days) - 1])


def continue_curves(
    days: np.ndarray, curves: np.ndarray, target_days: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return `curves`, with shape (draw, day), at `target_days`, with the forecast's own error."""
    basis, target_basis = (_build_mean_basis(x, days) for x in (days, target_days))
    projection = np.linalg.pinv(basis, rtol=1e-4)
    # A draw's own deviations mirror those of the daily effects, which are forecast separately.
    mean_curve = curves.mean(axis=0)
    residuals = mean_curve - basis @ projection @ mean_curve
    persistence = _estimate_persistence(days, residuals)
    correlations, target_correlations = (
        persistence ** np.abs(x[:, None] - days) for x in (days, target_days)
    )
    kriging_weights = np.linalg.solve(correlations, target_correlations.T).T
    weights = kriging_weights + (target_basis - kriging_weights @ basis) @ projection

    # The same forecast of a simulated process gives its error, with that of the fitted mean.
    all_days = np.union1d(days, target_days)
    noise: Any = np.zeros((len(curves), len(all_days)))
    steps, is_known = np.diff(all_days, prepend=-np.inf), np.zeros(len(all_days), bool)
    fill_autoregression(noise, is_known, steps, residuals.std(), persistence, rng)
    fitted_noise, target_noise = (noise[:, all_days.searchsorted(x)] for x in (days, target_days))
    return (curves - fitted_noise) @ weights.T + target_noise


def _build_mean_basis(days: np.ndarray, fitted_days: np.ndarray) -> np.ndarray:
    if (span := np.ptp(fitted_days)) < MIN_SEASONAL_DAYS:
        return np.ones((len(days), 1))
    angles = np.outer(2 * np.pi * days / DAYS_PER_YEAR, np.arange(1, HARMONIC_COUNT + 1))
    line = (days - fitted_days.mean()) / span
    return np.column_stack([np.ones(len(days)), line, np.sin(angles), np.cos(angles)])


def _estimate_persistence(days: np.ndarray, residuals: np.ndarray) -> float:
    """Return the daily correlation of an AR(1) that falls to 1/e where `residuals` do."""
    for lag in range(1, len(days)):
        if np.mean(residuals[lag:] * residuals[:-lag]) <= np.mean(residuals**2) / np.e:
            break
    return float(np.exp(-1 / np.median(days[lag:] - days[:-lag])))
