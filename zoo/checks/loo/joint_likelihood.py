"""The joint log-likelihood of a response, which is what power-scaling raises to a power."""

import numpy as np
import xarray as xr

from zoo.graph.draws import Draws
from zoo.graph.response import Response
from zoo.inference.latent_gaussian.daily_effects import DailyEffects
from zoo.inference.threads import map_in_threads

ELEMENTS_PER_CHUNK = 500_000


def compute_joint_log_likelihood(response: Response, dataset: xr.Dataset) -> np.ndarray:
    """By draw, the fitted log density of all training rows, with daily terms integrated out."""
    draws, rows = Draws(dataset), response.training_rows
    daily_names = [term.name for term in response.daily_terms]
    daily_effects = DailyEffects(response) if daily_names else None
    names = [name for term in response.autoregressions for name in (term.sd, term.persistence)]
    scalars = {
        name: response.get_scalar_draws(name, draws) for name in (*names, response.scale) if name
    }
    scales = response.get_scale_draws(draws)

    totals = np.empty(draws.count)
    chunk_size = max(1, ELEMENTS_PER_CHUNK // len(response.observed))

    def process_chunk(start: int) -> None:
        predictors = response.compute_predictor(
            draws.take(slice(start, start + chunk_size)), without=daily_names
        )
        for index, predictor in enumerate(predictors, start):
            if daily_effects is None:
                totals[index] = response.family.compute_log_likelihood(
                    response.observed[rows], predictor[rows], scales[index], response.trials[rows]
                )
            else:
                values = {name: float(scalar[index]) for name, scalar in scalars.items()}
                totals[index] = daily_effects.compute_log_marginal(predictor, values)

    # Run the first chunk serially: concurrent imports and loads of compiled code can race.
    process_chunk(0)
    map_in_threads(process_chunk, range(chunk_size, draws.count, chunk_size))
    return totals
