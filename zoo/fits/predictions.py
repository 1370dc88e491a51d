"""A response's predictive distribution at a fit's draws, in row chunks to limit memory."""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import product
from typing import Any

import numpy as np
import xarray as xr

from data_loaders.parsing.text import as_list
from zoo.arguments import validate_choice
from zoo.families.predictive import Integrated, Predictive
from zoo.fits.draws import thin_draws
from zoo.graph.draws import Draws
from zoo.graph.response import Response
from zoo.inference.latent_gaussian.daily_effects import DailyEffects, draw_levels
from zoo.inference.settings import create_rng
from zoo.inference.threads import map_in_threads

ELEMENTS_PER_CHUNK = 2_000_000
# Quadrature makes about a hundred passes over a chunk, so the chunk must fit in the CPU cache.
INTEGRATED_ELEMENTS_PER_CHUNK = 24_000
# Integrating out the daily effects costs one factorisation per draw, and the result varies little
# between draws.
# The draw count is interpolated between these row counts.
INTEGRATED_DRAWS_BY_ROW_COUNT = {2_500: 1000, 5_000: 500, 40_000: 500, 100_000: 200}


def select_response_names(on: str | Sequence[str] | None, available: list[str]) -> list[str]:
    selected = available if on is None else list(dict.fromkeys(as_list(on)))
    for name in selected or [on]:
        validate_choice("on", name, available)
    return selected


def thin_for_integration(draws: xr.Dataset, responses: Sequence[Response]) -> xr.Dataset:
    """Return `draws`, thinned if daily effects must be integrated out at each draw."""
    if not any(response.autoregressions for response in responses):
        return draws
    row_counts, draw_counts = zip(*INTEGRATED_DRAWS_BY_ROW_COUNT.items(), strict=True)
    return thin_draws(draws, int(np.interp(len(responses[0].observed), row_counts, draw_counts)))


class Predictions:
    """A response's predictive distribution, by draw and row."""

    def __init__(self, response: Response, draws: xr.Dataset) -> None:
        self.response, self._draws = response, Draws(draws)

    def predict(self, rows: Any = slice(None)) -> Predictive:
        """Return the distribution given all parameters, drawing any missing daily effects once."""
        return self.response.predictive(self.completed, rows)

    def predict_left_out(self, rows: Any = slice(None)) -> Predictive | Integrated:
        """Return each row's distribution given the other rows, with daily effects marginalized."""
        if not self.response.autoregressions:
            return self.predict(rows)
        mean, variance = (values[:, rows].astype(float) for values in self._loo_moments)
        family, scales = self.response.family, self.response.get_scale_draws(self._draws)[:, None]
        return family.create_integrated_predictive(
            mean, variance, scales, self.response.trials[rows]
        )

    def map_chunks[R](
        self, function: Callable[[Any, np.ndarray], R], rows: np.ndarray, left_out: bool = False
    ) -> list[R]:
        """Return ``function(predictive, observed)`` for each chunk of `rows`."""
        predict, observed = (
            self.predict_left_out if left_out else self.predict,
            self.response.observed,
        )
        # Fill the shared caches here, so that the threads do not each compute them.
        predict(rows[:1])
        is_integrated = left_out and self.response.autoregressions
        element_count = INTEGRATED_ELEMENTS_PER_CHUNK if is_integrated else ELEMENTS_PER_CHUNK
        chunk_size = max(1, element_count // self._draws.count)
        chunks = [rows[start : start + chunk_size] for start in range(0, len(rows), chunk_size)]
        return map_in_threads(lambda chunk: function(predict(chunk), observed[chunk]), chunks)

    @cached_property
    def completed(self) -> Draws:
        """The draws, extended with draws of the autoregressions and the stratum levels."""
        response, draws = self.response, Draws(self._draws.dataset)
        series = [term for term in response.autoregressions if term.name not in draws]
        levels = [term for term in response.strata if term.name not in draws]
        if not series and not levels:
            return draws
        drawn: dict[str, np.ndarray] = {
            term.name: np.empty((draws.count, term.size), np.float32) for term in series
        }
        drawn |= {term.name: np.empty((draws.count, term.size)) for term in levels}
        labels = list(product(*(draws.dataset[name].values.tolist() for name in ("chain", "draw"))))
        seed = draws.dataset.attrs.get("seed") or 0

        def draw_effects(
            index: int, partial_mean: np.ndarray, hyperparameters: dict[str, float]
        ) -> None:
            # Seed by the chain and draw labels, so that a subset of the draws gets the same values.
            rng = create_rng(seed, f"daily {response.name} {labels[index][0]}", labels[index][1])
            values = self._daily_effects.draw(partial_mean, hyperparameters, rng) if series else {}
            for term in series:
                drawn[term.name][index] = values[term.name]
                partial_mean = partial_mean + np.where(
                    term.codes >= 0, values[term.name][term.codes], 0
                )
            for term in levels:
                scale = hyperparameters.get(str(response.scale), 1.0)
                drawn[term.name][index] = draw_levels(response, term, partial_mean, scale, rng)

        self._for_each_draw(draw_effects, [term.name for term in (*series, *response.strata)])
        draws.update(drawn)
        return draws

    @cached_property
    def _loo_moments(self) -> np.ndarray:
        moments = np.empty((2, self._draws.count, len(self.response.observed)), np.float32)

        def compute_loo_moments(
            index: int, partial_mean: np.ndarray, hyperparameters: dict[str, float]
        ) -> None:
            moments[:, index] = self._daily_effects.predict_left_out(partial_mean, hyperparameters)

        self._for_each_draw(compute_loo_moments, [term.name for term in self.response.daily_terms])
        return moments

    @cached_property
    def _daily_effects(self) -> DailyEffects:
        return DailyEffects(self.response)

    def _for_each_draw(
        self, function: Callable[[int, np.ndarray, dict[str, float]], None], without: list[str]
    ) -> None:
        """Call ``function(draw_index, partial_mean, hyperparameters)`` for each draw.

        ``partial_mean`` is the linear predictor excluding the terms named in `without`.
        """
        response, draws = self.response, self._draws
        names = [name for term in response.autoregressions for name in (term.sd, term.persistence)]
        scalars = {
            name: response.get_scalar_draws(name, draws)
            for name in (*names, response.scale)
            if name
        }

        def process_chunk(chunk: slice) -> None:
            means = response.compute_predictor(draws.take(chunk), without=without)
            for index, partial_mean in enumerate(means, chunk.start):
                function(
                    index,
                    partial_mean,
                    {name: float(values[index]) for name, values in scalars.items()},
                )

        first_chunk, *other_chunks = _iterate_chunks(
            draws.count, max(1, ELEMENTS_PER_CHUNK // 4 // len(response.observed))
        )
        # Run the first chunk serially: concurrent imports and loads of compiled code can race.
        process_chunk(first_chunk)
        map_in_threads(process_chunk, other_chunks)


def _iterate_chunks(count: int, size: int) -> Iterator[slice]:
    yield slice(0, 1)
    for start in range(1, count, size):
        yield slice(start, start + size)
