"""Gibbs sampler for BART with linear terms, an autoregression or any prior on sigma."""

from collections.abc import Callable
from typing import Any

import numpy as np
import xarray as xr
from numba import int64

from zoo.graph.response import Response
from zoo.graph.term import GroupEffect, Linear, Trees
from zoo.inference.bart import conjugate, errors, forests, trees
from zoo.inference.bart.compiling import kernel
from zoo.inference.bart.cut_shifts import shift_cuts
from zoo.inference.latent_gaussian.hyperparameters import Hyperparameters
from zoo.inference.mcmc import gibbs
from zoo.inference.settings import Sampling

SWEEPS_PER_TUNING_STEP, TUNING_RATE = 4, 0.25
MIN_COVARIANCE_STEP_COUNT = 40
# A Metropolis step costs one pass over the rows, so a short series gets more steps per sweep.
ROWS_PER_SWEEP, STEPS_PER_SWEEP_RANGE = 6000, (3, 16)


class Backfitting:
    """``is_applicable`` is true if the sampler supports every term and prior of the response."""

    def __init__(self, response: Response, bart: conjugate.Bart) -> None:
        self._bart, rows, priors = bart, response.training_rows, response.priors
        self._linear, groups = response.get_terms(Linear), response.get_terms(GroupEffect)
        self._offset, response_sd = response.offset[rows], bart.response.std()
        self._names: list[str | None] = [response.scale, None, None]
        guesses, steps = {str(response.scale): response_sd / 2}, np.full(len(rows), np.inf)
        self.is_applicable = len(response.terms) == len(self._linear) + len(groups) + 1
        self.is_applicable &= len(response.get_terms(Trees)) == 1 and len(groups) <= 1
        self.is_applicable &= all(
            t.name in priors and priors.is_plain_normal(t.name) for t in self._linear
        )
        for term in groups:
            # Requires one series with one value per row. Held-out rows only lengthen its gaps.
            if term.steps is None or not np.array_equal(term.codes, np.arange(len(term.codes))):
                self.is_applicable = False
                continue
            self.is_applicable &= bool(np.isfinite(term.steps[1:]).all())
            self._names[1:] = term.sd, term.persistence
            guesses |= {str(term.sd): response_sd / 4, str(term.persistence): 0.5}
            steps[1:] = np.diff(np.cumsum(np.r_[0, term.steps[1:].clip(max=1e9)])[rows])
        self._hyperparameters = Hyperparameters(priors, guesses)
        self.is_applicable &= self._hyperparameters.exact
        if self.is_applicable:
            self._problem = errors.tabulate_priors(self._hyperparameters, self._names, steps)
            self._x = np.hstack(
                [np.empty((len(rows), 0)), *(t.matrix.values[rows] for t in self._linear)]
            )
            mean, sd = np.hstack(
                [np.empty((2, 0)), *(priors.approximate_as_normal(t.name) for t in self._linear)]
            )
            self._prior = mean, sd**-2.0

    def sample(
        self, title: str, sampling: Sampling, thin: int
    ) -> tuple[dict[str, np.ndarray], xr.Dataset]:
        tune = sampling.get_tune(conjugate.TUNE)

        def run_chain(_: int, rng: np.random.Generator, report: Callable[[int], None]) -> Any:
            chain = _Chain(self, rng, report)
            chain.warm_up(tune)
            return chain.advance(sampling.draws, thin)

        # Load the compiled code with one update, because concurrent imports can conflict.
        _Chain(self, np.random.default_rng(0), lambda _: None).advance(1, 1)
        chains = sampling.run_chains(title, tune + sampling.draws * thin, run_chain)
        coordinates, slopes = (np.array([chain[field] for chain in chains]) for field in (0, 1))
        draws = {
            str(name): np.interp(coordinates[..., index], errors.GRID, self._problem.values[index])
            for index, name in enumerate(self._names)
            if name in self._hyperparameters.names
        }
        ends = np.cumsum([len(term.matrix.labels) for term in self._linear], dtype=int)
        draws |= dict(zip((t.name for t in self._linear), np.split(slopes, ends, 2), strict=False))
        return draws, self._bart.to_dataset([chain[2] for chain in chains])


class _Chain:
    def __init__(
        self, model: Backfitting, rng: np.random.Generator, report: Callable[[int], None]
    ) -> None:
        self._model, self._rng, self._report = model, rng, report
        self._trees = conjugate.Sampler(model._bart, rng)
        self._trees.set_offset(model._offset)
        self._is_sampled = np.isin(np.array(model._names, str), model._hyperparameters.names)
        self._slopes, row_count = np.zeros(model._x.shape[1]), len(model._x)
        self._errors = errors.create_state(
            np.diag(self._is_sampled / np.sqrt(row_count)), row_count
        )
        self._steps_per_sweep = int(np.clip(ROWS_PER_SWEEP // row_count, *STEPS_PER_SWEEP_RANGE))

    def warm_up(self, sweeps: int) -> None:
        """Tune the Metropolis proposal: its scale at every step, and its covariance twice."""
        step_count, history = -(-sweeps // SWEEPS_PER_TUNING_STEP), np.empty((0, 3))
        for end in (step_count // 2, 4 * step_count // 5, step_count):
            if len(history) >= MIN_COVARIANCE_STEP_COUNT:
                covariance = np.cov(history[len(history) // 3 :].T) + 1e-8 * np.eye(3)
                self._errors.proposal[:] = (
                    np.linalg.cholesky(covariance) * self._is_sampled[:, None]
                )
            if end > len(history):
                draws = self.advance(end - len(history), SWEEPS_PER_TUNING_STEP, TUNING_RATE)
                history = np.vstack([history, draws[0]])

    def advance(
        self, draw_count: int, thin: int, tuning_rate: float = 0.0
    ) -> tuple[np.ndarray, np.ndarray, forests.Chain]:
        """Return draws of the hyperparameters' coordinates, the slopes and the forest."""
        coordinates, slopes = np.empty((draw_count, 3)), np.empty((draw_count, len(self._slopes)))
        sampler, forest_chunks = self._trees, []
        step_count = max(thin, SWEEPS_PER_TUNING_STEP) * self._steps_per_sweep
        # Slopes are drawn in NumPy, between calls.
        draws_per_call = 1 if len(self._slopes) else conjugate.MAX_DRAWS_PER_CALL
        for start in range(0, draw_count, draws_per_call):
            chunk = coordinates[start : start + draws_per_call]
            ends = np.empty(len(chunk), np.int64)
            _advance(
                *(self._rng, sampler.problem, sampler.state, self._model._bart.span),
                *(self._model._problem, self._errors, thin, step_count, tuning_rate),
                *(chunk, ends, sampler.variables, sampler.values),
            )
            forest_chunks.append(sampler.copy_forests(ends))
            if len(self._slopes):
                self._update_slopes()
                slopes[start] = self._slopes
            self._report(len(chunk) * thin)
        return coordinates, slopes, forests.join(forest_chunks)

    def _update_slopes(self) -> None:
        """As for the hyperparameters, the autoregression is integrated out of this draw."""
        model, state = self._model, self._errors
        series = np.vstack([state.residuals + model._x @ self._slopes, model._x.T]).copy("C")
        for row in series:
            errors.compute_prediction_errors(state.factor, row, row)
        series *= np.sqrt(state.factor[errors.PRECISION])
        mean, precision = gibbs.compute_conditional(series[1:].T, series[0], *model._prior, 1.0)
        precision_cholesky = np.linalg.cholesky(precision).T
        normals = self._rng.standard_normal(len(mean))
        self._slopes = mean + np.linalg.solve(precision_cholesky, normals)
        self._trees.set_offset(model._offset + model._x @ self._slopes)


@kernel
def _advance(
    rng: np.random.Generator,
    tree_problem: trees.Problem,
    tree_state: trees.State,
    span: float,
    error_problem: errors.Problem,
    error_state: errors.State,
    thin: int,
    metropolis_step_count: int,
    tuning_rate: float,
    coordinates: np.ndarray,
    ends: np.ndarray,
    variables: np.ndarray,
    values: np.ndarray,
) -> None:
    """Fill ``coordinates`` with draws ``thin`` sweeps apart, and ``ends`` with forest end indices.

    Each sweep fits the white part of the residuals, in units of ``span``, and leaves the rest.
    """
    residuals, white_noise = error_state.residuals, error_state.white_noise
    trees.reset_residual(tree_problem, tree_state)
    for row in range(len(residuals)):
        residuals[row] = span * tree_state.residual[row]
    end = int64(0)
    for draw in range(len(ends)):
        errors.update_parameters(
            rng, error_problem, error_state, metropolis_step_count, tuning_rate
        )
        noise_variance = errors.factor_components(error_problem, error_state)
        precision = span * span / noise_variance
        for _ in range(thin):
            errors.draw_white_part(rng, error_state, noise_variance)
            for row in range(len(residuals)):
                tree_state.residual[row] = white_noise[row] / span
            trees.run_sweep(rng, tree_problem, tree_state, precision)
            shift_cuts(rng, tree_problem, tree_state, precision)
            for row in range(len(residuals)):
                residuals[row] += span * tree_state.residual[row] - white_noise[row]
        for index in range(3):
            coordinates[draw, index] = error_state.coordinates[index]
        end = ends[draw] = trees.write_forest(tree_state, variables, values, end)
