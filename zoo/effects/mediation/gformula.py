"""The mediation g-formula: nested counterfactual means, averaged by the Bayesian bootstrap."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import scipy
import xarray as xr

from zoo.effects.mediation.empirical_errors import EmpiricalErrors
from zoo.effects.mediation.mediator_residuals import ExposureSmoother, compute_residuals
from zoo.effects.mediation.mediators import Mediator, evaluate_exposure_terms
from zoo.effects.mediation.normal_errors import NormalErrors
from zoo.effects.mediation.user_terms import UserTerms
from zoo.graph.declaration import Declaration
from zoo.graph.draws import Draws
from zoo.graph.term import Intercept, Linear, Trees
from zoo.inference.settings import create_rng
from zoo.inference.threads import map_in_threads
from zoo.terms.mediator import MediatorTerm, list_pathway_terms

# Small enough for a chunk's arrays to stay in cache. It also fixes which weights a draw gets.
DRAWS_PER_CHUNK = 25


def compute_log_average_risk(
    draw_count: int,
    compute_log_baseline: Callable[[slice], np.ndarray],
    log_risks: Callable[[slice], Iterator[np.ndarray]],
    seed: int | None,
) -> np.ndarray:
    """Return log(mean over days of baseline * risk), with shape (draw, risk).

    One draw uses one set of Dirichlet weights for every risk, so ratios of the results multiply
    exactly. If `seed` is None, days have equal weights.
    """

    def average_chunk(start: int) -> np.ndarray:
        chunk = slice(start, start + DRAWS_PER_CHUNK)
        baseline = compute_log_baseline(chunk)
        max_baseline = baseline.max(axis=1, keepdims=True)
        weights = np.ones(baseline.shape, np.float32)
        if seed is not None:
            create_rng(seed, "bootstrap", start).standard_exponential(out=weights, dtype=np.float32)
        total = weights.sum(axis=1, dtype=float, keepdims=True)
        weights *= np.exp((baseline - max_baseline).astype(np.float32))
        with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
            sums = [np.vecdot(np.exp(risk, out=risk), weights) for risk in log_risks(chunk)]
            logs = np.log(np.column_stack(sums) / total)
            if not np.isfinite(logs).all():
                # Draws from a weak prior can exceed the range of single precision.
                log_sums = [
                    scipy.special.logsumexp(risk + np.log(weights), axis=-1)
                    for risk in log_risks(chunk)
                ]
                logs = np.column_stack(log_sums) - np.log(total)
        return logs + max_baseline

    return np.concatenate(map_in_threads(average_chunk, range(0, draw_count, DRAWS_PER_CHUNK)))


class Counterfactuals:
    """Mean counts at given exposures, as logs by draw, over the training rows.

    The autoregression of the counts is independent of the rest, so it cancels in every ratio.
    With ``use_residuals`` the mediators' errors have their empirical distribution, not a normal.
    """

    def __init__(
        self,
        declaration: Declaration,
        draws: xr.Dataset,
        use_residuals: bool = False,
        user_terms: UserTerms | None = None,
    ) -> None:
        self.draws, self._arrays = draws, Draws(draws)
        self.terms, self._outcome = declaration.find(MediatorTerm), declaration.responses["outcome"]
        self.mediators = [Mediator(declaration, term, self._arrays) for term in self.terms]
        self._exposure, self._use_residuals = self.terms[0].exposure, use_residuals
        self._first_response = declaration.responses[self.terms[0].name]
        self._declaration, self._user_terms = declaration, user_terms
        self._pathway_terms = list_pathway_terms(declaration, "outcome")

    @cached_property
    def errors(self) -> NormalErrors | EmpiricalErrors:
        """The distribution of the mediators' errors."""
        if not self._use_residuals:
            return NormalErrors(self.mediators)
        rows, exposure = self._first_response.training_rows, self._exposure
        covariates = self._collect_covariates()
        smoother = ExposureSmoother.fit(exposure.spline, exposure.values[rows], covariates)
        residuals = compute_residuals(self.mediators, smoother.contrasts, self._arrays.count)
        days = self._first_response.days[rows]
        return EmpiricalErrors(residuals, smoother, days, self.draws.attrs["seed"])

    def compute_nested_log_means(
        self,
        x: np.ndarray,
        x_mediator: np.ndarray,
        bias: Any = None,
        reference: float | None = None,
    ) -> np.ndarray:
        """Return ``log E[Y(x, M(x_mediator))]`` by draw and pair.

        With a column each in ``x_mediator``, several mediators may have different exposures. The
        dependence between their errors is then that at the exposure ``reference``.
        """
        levels = np.broadcast_to(x_mediator.reshape(len(x), -1), (len(x), len(self.terms)))
        mediated_log_means = self._compute_mediated_log_means(x, levels, bias, reference)
        return evaluate_exposure_terms(self._pathway_terms, self._arrays, x) + mediated_log_means

    def compute_controlled_log_means(
        self, x: np.ndarray, mediator_values: Sequence[float]
    ) -> np.ndarray:
        """Return ``log E[Y(x, m)]``, with each mediator fixed at its `mediator_values` entry."""
        mediated_log_risk = sum(
            t.compute_log_risk(self.draws, x, m)
            for t, m in zip(self.terms, mediator_values, strict=True)
        )
        zero_log_risk = np.zeros(len(self._outcome.training_rows), np.float32)
        levels = x[:1] if self._user_terms is None else x
        baseline = self._average_over_days(lambda _: (zero_log_risk.copy() for _ in levels), levels)
        return (
            evaluate_exposure_terms(self._pathway_terms, self._arrays, x)
            + mediated_log_risk
            + baseline
        )

    def _compute_log_baseline(self, chunk: slice) -> np.ndarray:
        """Return the sum of the outcome's terms that depend on no exposure or mediator."""
        outcome = self._outcome
        excluded = [term.name for term in (*self._pathway_terms, *outcome.autoregressions)]
        return outcome.compute_predictor(
            self._arrays.take(chunk), outcome.training_index, without=excluded
        )

    def _compute_mediated_log_means(
        self, x: np.ndarray, x_mediators: np.ndarray, bias: Any, reference: float | None
    ) -> np.ndarray:
        """Return the mediated part of the log mean, with shape (draw, pair).

        The outcome has exposure ``x``, and each mediator has its column of ``x_mediators``.

        ``bias`` is the part of a single mediator's slope that is confounding, by draw and pair.
        """
        levels = np.unique(x_mediators if bias is None else np.r_[x_mediators.ravel(), x])
        level_indices = np.searchsorted(levels, x_mediators)
        # Exposures in one band share the mediator's effect, and so share their average over days.
        case_keys = np.c_[self._exposure.compute_slope_weights(x), level_indices]
        if self._user_terms is not None:
            case_keys = np.c_[case_keys, x]
        _, cases, case_indices = np.unique(
            case_keys if bias is None else np.c_[np.arange(len(x))], True, True, axis=0
        )
        means = self.create_joint_mean_function(levels)
        coefficients = [term.compute_coefficients(self.draws, x[cases]) for term in self.terms]
        if self.terms[0].spline is not None:
            risks = self._integrate_spline(means, coefficients[0], levels, level_indices[cases, 0])
            return self._average_over_days(risks, x[cases])[:, case_indices]

        slopes = np.concatenate(coefficients, axis=2)
        float32_slopes = slopes.astype(np.float32)[..., None]

        def iterate_log_risks(chunk: slice) -> Iterator[np.ndarray]:
            chunk_means = means(chunk)
            for case, pair in enumerate(cases):
                risk = chunk_means[0][:, level_indices[pair, 0]] * float32_slopes[chunk, case, 0]
                for j in range(1, len(chunk_means)):
                    risk += (
                        chunk_means[j][:, level_indices[pair, j]] * float32_slopes[chunk, case, j]
                    )
                if bias is not None:
                    mean_shift = (
                        chunk_means[0][:, level_indices[pair, 0]]
                        - chunk_means[0][:, np.searchsorted(levels, x[pair])]
                    )
                    risk -= bias[chunk, pair, None] * mean_shift
                yield risk

        centres = np.array(
            [m.centre - t.origin for m, t in zip(self.mediators, self.terms, strict=True)]
        )
        if bias is None:
            log_mgf = self._compute_log_mgf(slopes, x_mediators[cases], reference)
        else:
            # Only the causal part of the slope responds to a change in the errors' distribution.
            causal_slopes = slopes - bias[..., None]
            log_mgf = self.errors.compute_log_mgf(slopes, x)
            log_mgf += self.errors.compute_log_mgf(causal_slopes, x_mediators[:, 0])
            log_mgf -= self.errors.compute_log_mgf(causal_slopes, x)
        return (self._average_over_days(iterate_log_risks, x[cases]) + slopes @ centres + log_mgf)[
            :, case_indices
        ]

    def _average_over_days(
        self, log_risks: Callable[[slice], Iterator[np.ndarray]], x: np.ndarray
    ) -> np.ndarray:
        """Average each of `log_risks`, at which the outcome has the exposure in `x`."""
        draw_count = self._arrays.count
        if self._user_terms is not None:
            compute_shifts, unshifted = (
                self._user_terms.create_shift_function("outcome", x),
                log_risks,
            )

            def log_risks(chunk: slice) -> Iterator[np.ndarray]:
                return map(
                    np.add, unshifted(chunk), compute_shifts(chunk).swapaxes(0, 1), strict=True
                )

        return compute_log_average_risk(
            draw_count, self._compute_log_baseline, log_risks, self.draws.attrs["seed"]
        )

    def create_joint_mean_function(self, levels: np.ndarray) -> Callable[[slice], list[np.ndarray]]:
        """Return a function for each mediator's mean minus its centre, by draw, level and row."""
        mean_functions = [mediator.create_mean_function(levels) for mediator in self.mediators]
        shift_functions = [
            self._user_terms.create_shift_function(term.name, levels)
            for term in self.terms
            if self._user_terms is not None
        ]
        links = [mediator.links.astype(np.float32) for mediator in self.mediators]

        def compute_means(chunk: slice) -> list[np.ndarray]:
            chunk_means = [mean_function(chunk) for mean_function in mean_functions]
            for index, compute_shifts in enumerate(shift_functions):
                chunk_means[index] = chunk_means[index] + compute_shifts(chunk)
            for later, link in enumerate(links):
                for earlier in range(later):
                    chunk_means[later] += link[chunk, earlier, None, None] * chunk_means[earlier]
            return chunk_means

        return compute_means

    def _compute_log_mgf(
        self, slopes: np.ndarray, levels: np.ndarray, reference: float | None
    ) -> np.ndarray:
        """Return ``log E[exp(slopes @ errors)]``, given an exposure for each case and mediator.

        Where a case's exposures differ, each error has its marginal distribution at its own
        exposure, and the errors' dependence is that at ``reference``.
        """
        is_mixed = np.ptp(levels, axis=1) > 0
        if not is_mixed.any():
            return self.errors.compute_log_mgf(slopes, levels[:, 0])
        if reference is None:
            raise ValueError("reference is required if the mediators have different exposures.")
        joint_levels = np.where(is_mixed, reference, levels[:, 0])
        total = self.errors.compute_log_mgf(slopes, joint_levels)
        for index, indicator in enumerate(np.eye(len(self.terms))):
            marginal_slopes = np.tile(slopes[:, is_mixed] * indicator, (1, 2, 1))
            marginal_levels = np.r_[levels[is_mixed, index], joint_levels[is_mixed]]
            logs = self.errors.compute_log_mgf(marginal_slopes, marginal_levels)
            at_marginal_level, at_reference = np.split(logs, 2, axis=1)
            total[:, is_mixed] += at_marginal_level - at_reference
        return total

    def _integrate_spline(
        self,
        means: Callable[[slice], list[np.ndarray]],
        coefficients: np.ndarray,
        levels: np.ndarray,
        level_indices: np.ndarray,
    ) -> Callable[[slice], Iterator[np.ndarray]]:
        """Return the log risks of a mediator's spline, integrated over the mediator's error."""
        (term,), (mediator,), errors = self.terms, self.mediators, self.errors

        def compute_log_risks(chunk: slice) -> Iterator[np.ndarray]:
            def compute_risks(values: np.ndarray) -> np.ndarray:
                return np.exp(coefficients[chunk] @ term.evaluate_basis(values + mediator.centre).T)

            (row_means,) = means(chunk)
            mean_range = float(row_means.min()), float(row_means.max())
            tables = errors.integrate_risks(chunk, compute_risks, mean_range, levels[level_indices])
            for index, (grids, risks) in zip(level_indices, tables, strict=True):
                by_draw = zip(row_means[:, index], grids, np.log(risks), strict=True)
                yield np.array(
                    [np.interp(draw_means, grid, logs) for draw_means, grid, logs in by_draw]
                )

        return compute_log_risks

    def _collect_covariates(self) -> np.ndarray:
        """Return the columns, at the training rows, that the residuals' distribution may vary with.

        Trees have no design matrix, so they take their inputs and the outcome's confounders.
        """
        response, excluded = self._first_response, set()
        for name in ("outcome", response.name):
            excluded |= {term.name for term in list_pathway_terms(self._declaration, name)}
            if self._user_terms is not None:
                excluded |= {*self._user_terms.list_linear_names(name, self._exposure.values.max())}
        trees = response.get_terms(Trees)
        linear = [*response.get_terms(Linear), *(self._outcome.get_terms(Linear) if trees else ())]
        blocks = [term.matrix.values for term in linear if term.name not in excluded]
        blocks += [term.inputs[:, 1:] for term in trees]
        blocks += [np.eye(term.size)[term.codes] for term in response.get_terms(Intercept)]
        return np.hstack([np.empty((len(response.observed), 0)), *blocks])[response.training_rows]
