"""The autoregressions and the strata's levels, given one draw of every other parameter.

A fit does not store these values, which would be far larger than all other parameters. Their
conditional distribution is nearly normal, and exactly normal for the normal family.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from zoo.graph.response import Response
from zoo.graph.term import GroupEffect
from zoo.inference.latent_gaussian.factor import Factor
from zoo.inference.latent_gaussian.prior import FLAT_SD, JointPrior
from zoo.inference.latent_gaussian.structure import Structure

# Newton's method converges quadratically, so a step this small leaves an error near its square.
STEP_TOLERANCE = 0.1
# A log-determinant is first-order in the error of the mode, so the marginal needs a closer one.
MARGINAL_STEP_TOLERANCE = 1e-4


class _Conditional(NamedTuple):
    factor: Factor
    # By row: the linear predictor at the mode, and the last expansion's weight and score there.
    predictor: np.ndarray
    weights: np.ndarray
    scores: np.ndarray


class DailyEffects:
    """``base_predictor`` is the sum of a response's other terms at every row, for one draw."""

    def __init__(self, response: Response) -> None:
        self._response, terms = response, response.daily_terms
        self._structure = Structure(response, terms, slice(None))
        self._prior = JointPrior(self._structure, {})
        self._is_training = np.zeros(len(response.observed))
        self._is_training[response.training_rows] = 1
        self._first_predictor: np.ndarray | None = None

    def draw(
        self,
        base_predictor: np.ndarray,
        parameter_values: Mapping[str, float],
        rng: np.random.Generator,
    ) -> dict[str, np.ndarray]:
        """One draw of each autoregression."""
        response, structure = self._response, self._structure
        factor, predictor, weights, _ = self._find_mode(base_predictor, parameter_values)
        values = factor.mean + factor.transform_normals(rng.standard_normal(structure.size))
        if not response.family.is_gaussian:
            # The distribution is skewed: the mean of a log rate lies below its mode.
            log_slopes = response.family.compute_log_curvature_slope(
                response.observed, predictor, response.get_scale(parameter_values), response.trials
            )
            variances = structure.compute_row_variances(factor.compute_covariances())
            values += factor.solve(structure.compute_totals(-weights * log_slopes * variances / 2))
        return {x.name: values[structure.positions[x.name]] for x in response.autoregressions}

    def predict_left_out(
        self, base_predictor: np.ndarray, parameter_values: Mapping[str, float]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the leave-one-out mean and variance of each row's linear predictor."""
        factor, predictor, weights, scores = self._find_mode(base_predictor, parameter_values)
        variances = self._structure.compute_row_variances(factor.compute_covariances())
        variances /= np.maximum(1 - weights * variances, 1e-6)
        mean = predictor - variances * scores
        if self._response.strata:
            # The mean is undefined for a stratum whose days are all held out.
            mean = np.where(variances < FLAT_SD, mean, np.nan)
        return mean, variances

    def compute_log_marginal(
        self, base_predictor: np.ndarray, parameter_values: Mapping[str, float]
    ) -> float:
        """Laplace's approximation to the log-likelihood with the daily terms integrated out."""
        response, rows = self._response, self._response.training_rows
        factor, predictor, *_ = self._find_mode(
            base_predictor, parameter_values, True, self._first_predictor
        )
        # The mode differs little between draws, so the first one is a good start for the others.
        if self._first_predictor is None:
            self._first_predictor = predictor
        log_likelihood = response.family.compute_log_likelihood(
            response.observed[rows],
            predictor[rows],
            response.get_scale(parameter_values),
            response.trials[rows],
        )
        log_ratio = self._prior.compute_log_determinant(parameter_values) - factor.log_determinant
        squares = self._prior.compute_quadratic_form(factor.mean, parameter_values)
        return float(log_likelihood + (log_ratio - squares) / 2)

    def _find_mode(
        self,
        base_predictor: np.ndarray,
        parameter_values: Mapping[str, float],
        is_exact: bool = False,
        start: np.ndarray | None = None,
    ) -> _Conditional:
        """Take clipped Newton steps, which need no density and so cost less than a line search."""
        response, structure, family = self._response, self._structure, self._response.family
        scale = response.get_scale(parameter_values)
        effects = np.zeros(len(base_predictor)) if start is None else start - base_predictor
        for strata in response.strata:
            totals, sums = _sum_observed_and_expected(response, strata, base_predictor + effects)
            effects += np.log(totals / np.where(sums > 0, sums, totals))[strata.codes]
        max_step = family.compute_max_step(base_predictor, scale, response.trials)
        tolerance = MARGINAL_STEP_TOLERANCE if is_exact else STEP_TOLERANCE
        prior_matrix = np.zeros(structure.layout.entry_count)
        self._prior.add_to(prior_matrix, parameter_values)
        for _ in range(50):
            arguments = response.observed, base_predictor + effects, scale, response.trials
            if is_exact:
                derivatives = family.compute_score(*arguments), family.compute_curvature(*arguments)
            else:
                derivatives = family.compute_score_and_weight(*arguments)
            scores, weights = (x * self._is_training for x in derivatives)
            matrix = structure.compute_information(weights) + prior_matrix
            rhs = structure.compute_totals(scores + weights * effects)
            structure.layout.get_border(matrix)[:, -1] = rhs
            factor = Factor(structure.layout, matrix, structure.constraints)
            step = structure.multiply(factor.mean) - effects
            predictor = base_predictor + effects + step
            if family.is_gaussian or np.abs(step * self._is_training / max_step).max() < tolerance:
                break
            # A count far above its mean would make a full step overshoot.
            effects = effects + step.clip(-max_step, max_step)
        return _Conditional(factor, predictor, weights, scores - weights * step)


def _sum_observed_and_expected(
    response: Response, strata: GroupEffect, base_predictor: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    rows = response.training_rows
    totals = np.bincount(strata.codes[rows], response.observed[rows], strata.size).clip(0.5)
    return totals, np.bincount(strata.codes[rows], np.exp(base_predictor[rows]), strata.size)


def draw_levels(
    response: Response,
    strata: GroupEffect,
    base_predictor: np.ndarray,
    scale: float,
    rng: np.random.Generator,
) -> np.ndarray:
    """Each stratum's log rate, from its exact posterior under a flat prior."""
    totals, sums = _sum_observed_and_expected(response, strata, base_predictor)
    rates = rng.gamma(totals / scale, scale).clip(1e-300)
    return np.log(rates / np.where(sums > 0, sums, np.nan))
