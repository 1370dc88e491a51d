"""Means of a function of distance over all pairs of points in two groups, from few distances.

Areas may have thousands of points, and a sampled kernel is averaged over them at every step. So
the function is interpolated in log distance, which for a Matérn kernel is exact to about 1e-11.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import scipy

LOG_SPACING, STENCIL = 0.02, np.arange(-2, 4)
# In km. Smaller distances are clipped to this, which is numerically zero for every kernel.
MIN_DISTANCE = 1e-15


@dataclass(frozen=True)
class PairMeans:
    distances: np.ndarray
    weights: Any  # sparse, by pair of groups and distance
    pair_indices: np.ndarray  # by group and group

    def compute_means(self, function: Callable[[np.ndarray], np.ndarray]) -> np.ndarray:
        """Return the mean of ``function`` of distance, with shape (group, group)."""
        return (self.weights @ function(self.distances))[self.pair_indices]

    @classmethod
    def from_distances(
        cls, distances: np.ndarray, group: np.ndarray, weight: np.ndarray
    ) -> PairMeans:
        """Build from the points' distance matrix. ``weight`` sums to 1 within each group."""
        group_count, first_node = (
            group.max() + 1,
            np.floor(np.log(MIN_DISTANCE) / LOG_SPACING) + STENCIL[0],
        )
        node_count = int(np.log(distances.max() + 1) / LOG_SPACING - first_node) + len(STENCIL)
        rows = []
        for group_index in range(group_count):
            is_in_group, is_up_to_group = group == group_index, group <= group_index
            position = (
                np.log(distances[np.ix_(is_in_group, is_up_to_group)].clip(MIN_DISTANCE))
                / LOG_SPACING
                - first_node
            )
            lower_node, pair_weights = (
                position.astype(int),
                np.outer(weight[is_in_group], weight[is_up_to_group]),
            )
            table = np.zeros((group_index + 1) * node_count)
            for step in STENCIL:
                node_weights = pair_weights.copy()
                for other in STENCIL[step != STENCIL]:
                    node_weights *= (position - lower_node - other) / (step - other)
                cells = group[is_up_to_group] * node_count + lower_node + step
                table += np.bincount(cells.ravel(), node_weights.ravel(), len(table))
            rows.append(scipy.sparse.csr_array(table.reshape(-1, node_count)))
        weights = scipy.sparse.vstack(rows, format="csr")
        used_nodes = np.unique(weights.indices)
        first, second = np.indices((group_count, group_count))
        max_group = np.maximum(first, second)
        pair_indices = max_group * (max_group + 1) // 2 + np.minimum(first, second)
        return cls(
            np.exp((used_nodes + first_node) * LOG_SPACING), weights[:, used_nodes], pair_indices
        )
