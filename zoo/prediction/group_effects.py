"""Draws of autoregressions and random intercepts at levels that the fit did not have."""

from typing import Any

import numpy as np
import pandas as pd

from zoo.graph.draws import Draws
from zoo.graph.term import GroupEffect


def extend_group_effects(
    model: Any, extended: Any, draws: Draws, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Return each `GroupEffect` of the `extended` model by draw and level, given fitted `draws`."""
    response = model.declaration.responses["outcome"]
    fitted_terms = {term.name: term for term in response.get_terms(GroupEffect)}
    fitted_rows = model.design.rows.keys.get_indexer(extended.design.rows.keys)
    effects = {}
    for term in extended.declaration.responses["outcome"].get_terms(GroupEffect):
        assert term.sd is not None
        sds = response.get_scalar_draws(term.sd, draws)
        if term.persistence is None:
            (dim,) = model.declaration.pymc.named_vars_to_dims[term.name]
            fitted_labels, labels = (x.declaration.pymc.coords[dim] for x in (model, extended))
            levels = pd.Index(fitted_labels).get_indexer(pd.Index(labels))
            values = draws[term.name][:, levels]
            values[:, levels < 0] = sds[:, None] * rng.normal(size=(len(sds), sum(levels < 0)))
        else:
            levels, is_shared = np.full(term.size, -1), (fitted_rows >= 0) & (term.codes >= 0)
            levels[term.codes[is_shared]] = fitted_terms[term.name].codes[fitted_rows[is_shared]]
            values = draws[term.name][:, levels]
            persistences = response.get_scalar_draws(term.persistence, draws)
            assert term.steps is not None
            fill_autoregression(values, levels >= 0, term.steps, sds, persistences, rng)
        effects[term.name] = values
    return effects


def fill_autoregression(
    values: np.ndarray,
    is_known: np.ndarray,
    steps: np.ndarray,
    sds: Any,
    persistences: Any,
    rng: np.random.Generator,
) -> None:
    """Draw the unknown columns of `values` in place, from an AR(1) given the known columns.

    `values` has shape (draw, level). `steps` is each level's distance from the previous one, or
    infinity at the start of a series.
    """
    known = np.flatnonzero(is_known)
    series, positions = np.isinf(steps).cumsum(), np.nan_to_num(steps, posinf=0).cumsum()
    for index in np.flatnonzero(~is_known):
        # By the Markov property, only the previous value and the next known one matter.
        position = known.searchsorted(index)
        following = known[position] if position < len(known) else index
        distance = np.inf
        if following > index and series[following] == series[index]:
            distance = positions[following] - positions[index]
        before, after = persistences ** steps[index], persistences**distance
        divisor = 1 - (before * after) ** 2
        mean = before * (1 - after**2) * values[:, index - 1]
        mean += after * (1 - before**2) * values[:, following]
        variance = sds**2 * (1 - before**2) * (1 - after**2) / divisor
        values[:, index] = mean / divisor + np.sqrt(variance) * rng.standard_normal(len(values))
