"""Draws from the nested Laplace approximation, which checks its own accuracy.

The hyperparameters are drawn by adaptive importance sampling (Cornuet et al., 2012), with weights
from the declared density. Given them, the other unknowns are normal.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import scipy

from zoo.inference.convergence import MIN_ESS
from zoo.inference.latent_gaussian import accuracy, weights
from zoo.inference.latent_gaussian.approximation import Approximation
from zoo.inference.latent_gaussian.normal_scores import NormalScores
from zoo.inference.latent_gaussian.proposal import (
    Proposal,
    compute_effective_size,
    fit_proposal,
    resample_systematically,
)
from zoo.inference.psis import compute_smoothed_weights

# The largest error, in posterior sds, of a reported quantity's median and limits.
MAX_QUANTILE_ERROR = 0.1
# For any other unknown: the skewness of a log Poisson rate that is estimated from 8 cases.
MAX_SKEWNESS = 0.35
# For an autoregression, which no helper reports: that of a rate estimated from 2 cases.
MAX_AUTOREGRESSION_SKEWNESS = 0.7
MAX_PARETO_K = 0.7
# The hyperparameters' target effective sample size, as a fraction of the draws, and its minimum.
TARGET_ESS_FRACTION, MIN_TARGET_ESS = 0.125, 150
# If a factorisation takes more multiply-adds, the target falls in proportion.
MAX_FULL_TARGET_COST = 2e7
MIN_EFFICIENCY, POINTS_PER_DIMENSION, PRIOR_FRACTION = 0.1, 16, 0.35
# If the corrections' sd is below this among the first points, they move no hyperparameter's mean
# by more than this many sds, and are omitted. Points further below the mode are not counted.
MAX_IGNORED_CORRECTION, TRIAL_POINT_COUNT, TYPICAL_LOG_DENSITY_RANGE = 0.1, 30, 8
# A point keeps some draws, so that few points need a second factorisation after resampling.
MAX_KEPT_DRAW_COUNT, MAX_KEPT_ELEMENT_COUNT = 16, 10_000_000


class Result(NamedTuple):
    """``draws`` is None if the approximation failed its check, and ``report`` then says why."""

    draws: dict[str, np.ndarray] | None
    report: dict[str, Any]


class _Point(NamedTuple):
    parameter_values: Mapping[str, float]
    log_density: float
    # The difference that the declared likelihood makes to ``log_density``.
    correction: float
    draws: np.ndarray


def sample(approximation: Approximation, count: int, rng: np.random.Generator) -> Result:
    """Return ``count`` draws, by name, of all but the daily effects and the strata's levels.

    Draws that share their hyperparameters are adjacent, so that their autocorrelation gives the
    right effective sample size.
    """
    report = _check_normality(approximation)
    if "fallback_reason" in report:
        return Result(None, report)
    sampler = _Sampler(approximation, count, rng)
    point_weights, weight_report = sampler.compute_point_weights()
    report |= weight_report
    if "fallback_reason" in report:
        return Result(None, report)
    order = rng.permutation(len(point_weights))
    indices = order[resample_systematically(point_weights[order], count, rng)]
    return Result(sampler.collect_draws(indices), report)


def _check_normality(approximation: Approximation) -> dict[str, Any]:
    if approximation.family.is_gaussian:
        return {"skewness": 0.0, "quantile_error": 0.0}
    skewness = accuracy.compute_skewness(approximation)
    positions = approximation.structure.positions
    by_term = {name: float(skewness[x].max()) for name, x in positions.items()}
    limits = dict.fromkeys(positions, MAX_SKEWNESS) | {
        term.name: MAX_AUTOREGRESSION_SKEWNESS for term in approximation.response.autoregressions
    }
    name = max(by_term, key=lambda x: np.nan_to_num(by_term[x] / limits[x], nan=np.inf))
    report: dict[str, Any] = {"skewness": float(skewness.max())}
    if not by_term[name] <= limits[name]:
        reason = f"{name} has a skewness of {by_term[name]:.2g}, above {limits[name]}"
        return report | {"fallback_reason": reason}
    report["quantile_error"] = error = accuracy.estimate_quantile_error(approximation, skewness)
    if error > MAX_QUANTILE_ERROR:
        report["fallback_reason"] = (
            f"an effect's interval would have an error of {error:.2g} sd, above "
            f"{MAX_QUANTILE_ERROR}"
        )
    return report


class _Sampler:
    def __init__(self, approximation: Approximation, count: int, rng: np.random.Generator) -> None:
        self._approximation, self._rng = approximation, rng
        self._structure = structure = approximation.structure
        self._points: list[_Point] = []
        cost_fraction = min(1, MAX_FULL_TARGET_COST / structure.point_cost)
        self._target_ess = max(MIN_TARGET_ESS, TARGET_ESS_FRACTION * count * cost_fraction)
        stored_size = structure.size - structure.layout.skipped_count
        max_kept_count = MAX_KEPT_ELEMENT_COUNT // (stored_size * self._target_ess + 1)
        self._kept_count = int(min(MAX_KEPT_DRAW_COUNT, max_kept_count))
        self._estimator: str | None = None
        self._scores = NormalScores(approximation)

    def compute_point_weights(self) -> tuple[np.ndarray, dict[str, Any]]:
        """Return the weights of enough points to meet the target, and a report on them."""
        approximation = self._approximation
        if not len(approximation.coordinates):
            self._points = [_Point(approximation.parameter_values, 0, 0, np.empty((0, 0)))]
            return np.ones(1), {}
        self._estimator, log_ratio_sd = weights.choose_weighting(approximation, self._rng)
        log_weights = self._adapt_proposal()
        if _is_mostly_undefined(log_weights):
            reason = "the density is not finite at most hyperparameters"
            return log_weights, {"fallback_reason": reason}
        point_weights = scipy.special.softmax(log_weights)
        ess, pareto_k = compute_effective_size(point_weights), _estimate_pareto_k(log_weights)
        report: dict[str, Any] = {
            "weighting": self._estimator,
            "log_weight_sd": log_ratio_sd,
            "point_count": len(log_weights),
            "hyperparameter_ess": ess,
            "pareto_k": pareto_k,
        }
        if ess < MIN_ESS or not pareto_k <= MAX_PARETO_K:
            report["fallback_reason"] = (
                f"the hyperparameters' weights have a Pareto k of {pareto_k:.2f} and an effective "
                f"sample size of {ess:.0f}"
            )
        return point_weights, report

    def _adapt_proposal(self) -> np.ndarray:
        """Evaluate rounds of points, each from a refitted proposal. Return their log weights."""
        proposal, dimension = self._create_first_proposal(), len(self._approximation.coordinates)
        rounds, coordinates = [], np.empty((0, dimension))
        size = max(TRIAL_POINT_COUNT, POINTS_PER_DIMENSION * (dimension + 1))
        while True:
            rounds.append((size, proposal))
            coordinates = np.vstack([coordinates, proposal.draw_points(size, self._rng)])
            if self._estimator and not self._points:
                self._points = self._evaluate_points(coordinates[:TRIAL_POINT_COUNT])
                self._estimator = None if self._has_negligible_corrections() else self._estimator
            self._points += self._evaluate_points(coordinates[len(self._points) :])
            log_weights = self._compute_log_weights(coordinates, rounds)
            is_last = len(coordinates) >= self._target_ess / MIN_EFFICIENCY
            if is_last or _is_mostly_undefined(log_weights):
                return log_weights
            ess = compute_effective_size(scipy.special.softmax(log_weights))
            if ess >= self._target_ess and _estimate_pareto_k(log_weights) <= MAX_PARETO_K:
                return log_weights
            proposal = fit_proposal(coordinates, log_weights, self._rng)
            size = int(np.clip(1.3 * (self._target_ess - ess), 30, len(coordinates) // 3 + 30))

    def _create_first_proposal(self) -> Proposal:
        """Return Laplace's approximation to the hyperparameters, mixed with their prior.

        The prior finds mass that is far from the mode, as on a ridge. The data always identify the
        family's scale given the others, so that stays near its mode.
        """
        approximation = self._approximation
        mode = approximation.coordinates
        factor = self._scores.shear.invert_steps(approximation.covariance_factor)
        sds = np.linalg.norm(factor, axis=1)
        lower, centre, upper = (self._scores.convert_coordinates(mode + x) for x in (-sds, 0, sds))
        factor = factor * ((upper - lower) / (2 * sds))[:, None]
        is_scale = np.array(approximation.hyperparameters.names) == approximation.response.scale
        conditional_sds = 1 / np.linalg.norm(np.linalg.inv(factor), axis=0)
        prior_factor = np.diag(np.where(is_scale, 2 * conditional_sds, 1))
        return Proposal(
            np.array([1 - PRIOR_FRACTION, PRIOR_FRACTION]),
            np.array([centre, centre * is_scale]),
            np.array([factor, prior_factor]),
        )

    def _compute_log_weights(
        self, coordinates: np.ndarray, rounds: list[tuple[int, Proposal]]
    ) -> np.ndarray:
        """Every point is weighted against the mixture of all rounds' proposals."""
        by_component = [
            np.log(n) + x.compute_component_log_densities(coordinates) for n, x in rounds
        ]
        log_densities = np.array([point.log_density for point in self._points])
        if self._estimator is not None:
            log_densities += [point.correction for point in self._points]
        log_densities[~np.isfinite(log_densities)] = -np.inf
        return log_densities - np.logaddexp.reduce(np.vstack(by_component))

    def _evaluate_points(self, coordinates: np.ndarray) -> list[_Point]:
        approximation = self._approximation

        def evaluate_point(task: tuple[Any, np.random.Generator]) -> _Point:
            (parameter_values, log_prior), rng = task
            try:
                with np.errstate(all="ignore"):
                    solution = approximation.solve_for(parameter_values, log_prior)
                    log_density, correction = approximation.compute_log_density(solution), 0.0
                    if self._estimator is not None:
                        estimate = weights.estimate_log_density(
                            approximation, solution, self._estimator, rng
                        )
                        correction = estimate - log_density
                    draws = solution.factor.draw_last_unknowns(self._kept_count, rng)
            except np.linalg.LinAlgError:
                return _Point(parameter_values, -np.inf, 0, np.empty((0, 0)))
            return _Point(parameter_values, log_density, correction, draws)

        points = self._scores.evaluate_points(coordinates)
        tasks = zip(points, self._rng.spawn(len(points)), strict=True)
        return self._structure.map_points(evaluate_point, list(tasks))

    def _has_negligible_corrections(self) -> bool:
        log_densities, corrections = np.array([point[1:3] for point in self._points]).T
        is_typical = log_densities > np.nanmax(log_densities) - TYPICAL_LOG_DENSITY_RANGE
        return is_typical.mean() > 0.4 and corrections[is_typical].std() < MAX_IGNORED_CORRECTION

    def collect_draws(self, indices: np.ndarray) -> dict[str, np.ndarray]:
        """Return one draw for each of ``indices`` into the points, which are in runs."""
        approximation, structure = self._approximation, self._structure

        def draw_unknowns(task: tuple[np.ndarray, np.random.Generator]) -> np.ndarray:
            run, rng = task
            point = self._points[run[0]]
            if len(run) <= point.draws.shape[1]:
                return point.draws[:, : len(run)]
            factor = approximation.solve_for(point.parameter_values, 0).factor
            return factor.draw_last_unknowns(len(run), rng)

        runs = np.split(indices, np.flatnonzero(np.diff(indices)) + 1)
        tasks = list(zip(runs, self._rng.spawn(len(runs)), strict=True))
        unknowns, draws = np.hstack(structure.map_points(draw_unknowns, tasks)), {}
        for term in structure.terms:
            if term not in approximation.response.daily_terms:
                positions = structure.positions[term.name]
                deviations = unknowns[positions - structure.layout.skipped_count].T
                draws[term.name] = approximation.expansion.origin[positions] + deviations
        for name in approximation.hyperparameters.names:
            draws[name] = np.array([x.parameter_values[name] for x in self._points])[indices]
        return draws


def _is_mostly_undefined(log_weights: np.ndarray) -> bool:
    return bool(np.isfinite(log_weights).sum() < len(log_weights) / 4)


def _estimate_pareto_k(log_weights: np.ndarray) -> float:
    return float(compute_smoothed_weights(log_weights[None, np.isfinite(log_weights)], 1)[1][0])
