"""The influence function: each row's contribution to each coefficient."""

from collections.abc import Collection

import numpy as np

from zoo.graph.response import Response
from zoo.graph.term import GroupEffect
from zoo.inference.latent_gaussian.approximation import Approximation


def compute_influence(response: Response, names: Collection[str]) -> dict[str, np.ndarray]:
    """Return each training row's contribution to the error of each coefficient block in ``names``.

    The estimate is a weighted sum of the rows' working responses, with weights that account for any
    autoregression. A row contributes its weight times its residual, which includes the daily
    effects.
    """
    approximation = Approximation.get_cached(response)
    structure = approximation.structure
    daily = np.zeros(structure.size)
    for term in response.get_terms(GroupEffect):
        if term.persistence or term.is_by_date:
            positions = structure.positions[term.name]
            daily[positions] = approximation.mode[positions]
    residuals = approximation.score + approximation.weights * structure.multiply(daily)
    return {
        name: structure.multiply(compute_covariances(approximation, positions)) * residuals[:, None]
        for name, positions in structure.positions.items()
        if name in names
    }


def compute_covariances(approximation: Approximation, positions: np.ndarray) -> np.ndarray:
    """Return the posterior covariance of every unknown with those at ``positions``."""
    unit_vectors = np.zeros((approximation.structure.size, len(positions)))
    unit_vectors[positions, np.arange(len(positions))] = 1
    return approximation.factor.solve(unit_vectors)
