"""Priors on the differences between neighbours: random walks and the intrinsic CAR."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import scipy

from zoo.precisions.precision import Precision


class IntrinsicField(NamedTuple):
    """A singular precision ``matrix``, and ``constraints`` that span its null space.

    Attributes:
        eigenvalues: Those of the covariance matrix on the constrained subspace.
    """

    matrix: Any
    constraints: np.ndarray
    eigenvalues: np.ndarray

    def replicate(self, count: int) -> tuple[Any, np.ndarray]:
        """Return the matrix and the constraints of `count` independent copies."""
        matrix = scipy.sparse.kron(scipy.sparse.eye_array(count), self.matrix, "coo")
        return matrix, np.kron(np.eye(count), self.constraints)

    def create_precision(self, count: int) -> Precision:
        matrix, constraints = self.replicate(count)
        return Precision([matrix], constraints)


def build_laplacian(size: int, pairs: np.ndarray, weights: np.ndarray) -> Any:
    """Return the matrix of the weighted sum of squared differences within `pairs`."""
    edges = scipy.sparse.coo_array((weights, tuple(pairs.T)), (size, size)).tocsr()
    return scipy.sparse.diags_array((edges + edges.T).sum(axis=1)) - edges - edges.T


def build_random_walk(positions: np.ndarray, order: int, period: float | None) -> IntrinsicField:
    """Return a walk of `order` 1 or 2 over sorted `positions`, which is cyclic with a `period`."""
    size, nodes = len(positions), np.arange(len(positions))
    gaps = np.diff(positions if period is None else np.r_[positions, positions[0] + period])
    gaps = gaps / gaps.mean()
    pairs = np.column_stack([nodes, (nodes + 1) % size])[: len(gaps)]
    matrix, constraints = build_laplacian(size, pairs, 1 / gaps).tocsr(), np.ones((1, size))
    if order == 2:
        # A row of the first-order matrix is the change in slope at a node.
        widths = np.bincount(pairs.ravel(), gaps.repeat(2)) / 2
        inner = slice(1, -1) if period is None else slice(None)
        matrix = matrix[inner].T @ scipy.sparse.diags_array(1 / widths[inner]) @ matrix[inner]
        if period is None:
            constraints = np.vstack([constraints, positions - positions.mean()])
    return IntrinsicField(matrix, constraints, np.empty(0))


def scale_field(field: IntrinsicField) -> IntrinsicField:
    """Scale the geometric mean of the marginal variances to 1 (Sørbye and Rue, 2014)."""
    eigenvalues, vectors = np.linalg.eigh(field.matrix.toarray())
    null_size = len(field.constraints)
    variances = 1 / eigenvalues[null_size:]
    scale = np.exp(np.log(vectors[:, null_size:] ** 2 @ variances).mean())
    return IntrinsicField(scale * field.matrix, field.constraints, variances / scale)


def build_car(size: int, pairs: np.ndarray) -> IntrinsicField:
    """Return the intrinsic CAR of a graph, scaled and constrained in each connected component.

    An island is a standard normal (Freni-Sterrantino, Ventrucci and Rue, 2018).
    """
    return _build_cached_car(size, pairs.astype(np.int64).tobytes())


# Scaling thousands of areas takes seconds, and every refit declares the model again.
@lru_cache(2)
def _build_cached_car(size: int, pair_bytes: bytes) -> IntrinsicField:
    pairs = np.frombuffer(pair_bytes, np.int64).reshape(-1, 2)
    laplacian = build_laplacian(size, pairs, np.ones(len(pairs))).tocsr()
    _, components = scipy.sparse.csgraph.connected_components(laplacian, directed=False)
    is_island = laplacian.diagonal() == 0
    scales, constraints, eigenvalues = np.zeros(size), [], [np.ones(is_island.sum())]
    for component in np.unique(components[~is_island]):
        nodes = np.flatnonzero(components == component)
        block = laplacian[nodes][:, nodes]
        scaled = scale_field(IntrinsicField(block, np.ones((1, len(nodes))), np.empty(0)))
        scales[nodes] = scaled.matrix[0, 0] / block[0, 0]
        constraints.append(components == component)
        eigenvalues.append(scaled.eigenvalues)
    matrix = scipy.sparse.diags_array(scales) @ laplacian
    matrix += scipy.sparse.diags_array(is_island.astype(float))
    return IntrinsicField(matrix, np.array(constraints, float), np.concatenate(eigenvalues))
