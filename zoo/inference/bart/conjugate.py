"""BART with a normal likelihood, sampled by conjugate backfitting."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import xarray as xr
from numba import int64

from zoo.inference.bart import forests, trees
from zoo.inference.bart.compiling import kernel
from zoo.inference.bart.cut_shifts import choose_shift_rate, shift_cuts
from zoo.inference.bart.cuts import bin_rows, compute_cut_points, pad_cuts
from zoo.inference.settings import Sampling

TUNE = 1000
MAX_DRAWS_PER_CALL = 50


@dataclass(frozen=True)
class Bart:
    """BART data and prior.

    A node at depth d splits with probability ``alpha / (1 + d)**beta``. The response's range spans
    ``k`` prior standard deviations of the sum of trees on either side of its midpoint.
    """

    inputs: np.ndarray
    response: np.ndarray
    n_trees: int = 200
    alpha: float = 0.95
    beta: float = 2.0
    k: float = 2.0

    @cached_property
    def cuts(self) -> np.ndarray:
        return pad_cuts([compute_cut_points(x) for x in self.inputs.T])

    @cached_property
    def span(self) -> float:
        return float(np.ptp(self.response))

    @cached_property
    def centre(self) -> float:
        return float(self.response.min() + self.span / 2)

    @cached_property
    def problem(self) -> trees.Problem:
        counts = np.isfinite(self.cuts).sum(axis=1)
        if not counts.all() or self.span == 0:
            raise ValueError(
                f"The response and every input of BART must vary; got a response range of "
                f"{self.span:g} and constant input columns {np.flatnonzero(counts == 0).tolist()}."
            )
        bins = bin_rows(self.cuts, self.inputs).astype(np.uint8)
        return trees.Problem(
            bins=bins,
            cuts=counts,
            response=(self.response - self.centre) / self.span,
            split_probability=self.alpha / (1.0 + np.arange(trees.MAX_NODE_COUNT)) ** self.beta,
            leaf_variance=(0.5 / self.k) ** 2 / self.n_trees,
            sorted_rows=np.argsort(bins[0], kind="stable"),
            bin_ends=np.cumsum(np.bincount(bins[0], minlength=counts[0] + 1)),
            shifts_per_cut=choose_shift_rate(counts),
        )

    def draw_prior(self, rng: np.random.Generator) -> tuple[np.ndarray, forests.Chain]:
        """Draw a forest from the prior. Return its sum at each row, and the forest."""
        state, capacity = (
            trees.create_stumps(self.n_trees, len(self.response)),
            self.n_trees * trees.MAX_NODE_COUNT,
        )
        variables, values = np.empty(capacity, np.int16), np.empty(capacity, np.float32)
        fitted = np.zeros(len(self.response))
        end = trees.grow_from_prior(rng, self.problem, state, variables, values, fitted)
        forest = forests.Chain(variables[:end].copy(), values[:end].copy(), np.array([end]))
        return self.centre + self.span * fitted, forest

    def to_dataset(self, chains: list[forests.Chain]) -> xr.Dataset:
        return forests.to_dataset(chains, self.cuts, self.centre, self.span)


class Sampler:
    """The forest state of one chain, and the buffers to which its draws are written."""

    def __init__(self, bart: Bart, rng: np.random.Generator) -> None:
        self._bart, self._rng, self.problem = bart, rng, bart.problem
        self.state = trees.create_stumps(bart.n_trees, len(bart.response))
        capacity = MAX_DRAWS_PER_CALL * bart.n_trees * trees.MAX_NODE_COUNT
        self.variables, self.values = np.empty(capacity, np.int16), np.empty(capacity, np.float32)

    def advance(
        self, draws: int, sigma: float, nu: float = 0, scale: float = 0, thin: int = 1
    ) -> tuple[np.ndarray, forests.Chain]:
        """Draw sigma and the forest up to MAX_DRAWS_PER_CALL times. ``nu=0`` fixes sigma."""
        if draws > MAX_DRAWS_PER_CALL:
            raise ValueError(
                f"draws must be at most {MAX_DRAWS_PER_CALL} in one call; got {draws}."
            )
        span, sigmas, ends = self._bart.span, np.empty(draws), np.empty(draws, np.int64)
        _advance(
            self._rng,
            self.problem,
            self.state,
            *(float(sigma) / span, float(nu), float(scale) / span),
            *(sigmas, ends, self.variables, self.values, thin),
        )
        return sigmas * span, self.copy_forests(ends)

    def copy_forests(self, ends: np.ndarray) -> forests.Chain:
        """Return the forests that a kernel wrote to ``variables`` and ``values``."""
        variables, values = self.variables[: ends[-1]].copy(), self.values[: ends[-1]].copy()
        return forests.Chain(variables, values, np.diff(ends, prepend=0))

    def set_offset(self, offset: np.ndarray) -> None:
        """Fit ``response - offset`` in subsequent sweeps."""
        problem = self._bart.problem
        self.problem = problem._replace(response=problem.response - offset / self._bart.span)

    def fitted(self) -> np.ndarray:
        return self._bart.centre + self._bart.span * (self.problem.response - self.state.residual)


@kernel
def _advance(
    rng: np.random.Generator,
    problem: trees.Problem,
    state: trees.State,
    sigma: float,
    nu: float,
    scale: float,
    sigmas: np.ndarray,
    ends: np.ndarray,
    variables: np.ndarray,
    values: np.ndarray,
    thin: int,
) -> None:
    """Fill ``sigmas`` with draws ``thin`` sweeps apart, and ``ends`` with forest end indices.

    The variance has a scaled inverse chi-square prior, or stays at ``sigma`` if ``nu`` is zero.
    """
    trees.reset_residual(problem, state)
    rows, end = len(problem.response), int64(0)
    for draw in range(len(sigmas)):
        for _ in range(thin):
            trees.run_sweep(rng, problem, state, 1 / (sigma * sigma))
            shift_cuts(rng, problem, state, 1 / (sigma * sigma))
            if nu > 0:
                squares = nu * scale * scale
                for row in range(rows):
                    squares += state.residual[row] * state.residual[row]
                sigma = np.sqrt(squares / rng.chisquare(nu + rows))
        sigmas[draw] = sigma
        end = ends[draw] = trees.write_forest(state, variables, values, end)


def sample(
    bart: Bart, nu: float, scale: float, sampling: Sampling, thin: int = 1, title: str = "Trees"
) -> tuple[np.ndarray, xr.Dataset]:
    """Return sigma (chain, draw) and the forests, for a scaled inverse chi-square variance."""
    tune = sampling.get_tune(TUNE)

    def run_chain(
        _: int, rng: np.random.Generator, report: Callable[[int], None]
    ) -> tuple[np.ndarray, forests.Chain]:
        sampler, sigma = Sampler(bart, rng), bart.response.std()
        for start in range(0, tune, MAX_DRAWS_PER_CALL):
            sweeps = min(MAX_DRAWS_PER_CALL, tune - start)
            sigma = sampler.advance(1, sigma, nu, scale, thin=sweeps)[0][0]
            report(sweeps)
        sigmas, forest_chunks = [], []
        for start in range(0, sampling.draws, MAX_DRAWS_PER_CALL):
            count = min(MAX_DRAWS_PER_CALL, sampling.draws - start)
            sigma_draws, forest_chunk = sampler.advance(count, sigma, nu, scale, thin)
            sigma = sigma_draws[-1]
            sigmas.append(sigma_draws)
            forest_chunks.append(forest_chunk)
            report(count * thin)
        return np.concatenate(sigmas), forests.join(forest_chunks)

    # Load the compiled code with one sweep, because concurrent imports can conflict.
    Sampler(bart, np.random.default_rng(0)).advance(1, bart.span)
    chains = sampling.run_chains(title, tune + sampling.draws * thin, run_chain)
    return np.array([sigmas for sigmas, _ in chains]), bart.to_dataset([f for _, f in chains])
