"""The base class of built-in and user-defined precisions."""

from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import scipy

from zoo.priors import Prior


class Hyperparameter(NamedTuple):
    """A scalar that a `Precision` depends on.

    Attributes:
        meaning: Its description in the table of priors.
        prior: Its default prior. None means that it is an sd in the units of the linear predictor,
            with the default prior of a random intercept's sd.
        lower: The lower bound, at which a user's prior is truncated.
        upper: The upper bound, with the same behaviour.
    """

    meaning: str
    prior: Prior | None = None
    lower: float | None = 0
    upper: float | None = None


class Entries(NamedTuple):
    """The nonzero entries in the lower triangles of a precision's matrices."""

    rows: np.ndarray
    columns: np.ndarray
    matrix_indices: np.ndarray
    values: np.ndarray


class Precision:
    """The precision of a zero-mean normal vector: a weighted sum of constant sparse matrices.

    With one matrix, the weight is ``sd**-2``. For any other weights, subclass this one, set
    ``hyperparameters``, and implement `compute_weights` and `compute_log_determinant`.

    Args:
        matrices: A list of symmetric matrices of one shape, sparse or dense.
        constraints: A matrix whose product with the vector is zero, such as one row of ones. The
            precision must be positive definite on the vectors that satisfy the constraints.

    Attributes:
        hyperparameters: Each `Hyperparameter`, by name.
    """

    hyperparameters: Mapping[str, Hyperparameter] = {"sd": Hyperparameter("sd")}

    def __init__(self, matrices: Sequence[Any], constraints: Any = None) -> None:
        if not isinstance(matrices, list | tuple) or not matrices:
            raise ValueError(
                f"matrices must be a list of one or more matrices; got {type(matrices).__name__}."
            )
        self.matrices = [scipy.sparse.coo_array(matrix, dtype=float) for matrix in matrices]
        self.size = self.matrices[0].shape[0]
        self.constraints = _orthonormalise_constraints(constraints, self.size)

    def compute_weights(self, values: Mapping[str, Any], library: Any) -> Any:
        """Return the weight of each matrix, given the hyperparameters' ``values`` by name.

        The values are numbers or tensors, and ``library`` is ``numpy`` or ``pytensor.tensor``.
        """
        return [values["sd"] ** -2]

    def compute_log_determinant(self, values: Mapping[str, Any], library: Any) -> Any:
        """Return the log determinant on the constrained subspace, up to a constant."""
        return self.rank * library.log(self.compute_weights(values, library)[0])

    @property
    def rank(self) -> int:
        """The dimension of the constrained subspace."""
        return self.size - len(self.constraints)

    @cached_property
    def entries(self) -> Entries:
        parts = []
        for index, matrix in enumerate(self.matrices):
            rows, columns = matrix.coords
            is_kept = (rows >= columns) & (matrix.data != 0)
            indices = np.full(is_kept.sum(), index)
            parts.append((rows[is_kept], columns[is_kept], indices, matrix.data[is_kept]))
        return Entries(*map(np.concatenate, zip(*parts, strict=True)))

    def compute_matrix(self, values: Mapping[str, float]) -> scipy.sparse.csr_array:
        """Return the precision matrix, given the hyperparameters' ``values`` by name."""
        weights = self.compute_weights(values, np)
        terms = (weight * x.tocsr() for weight, x in zip(weights, self.matrices, strict=True))
        return sum(terms, start=scipy.sparse.csr_array((self.size, self.size)))


def _orthonormalise_constraints(constraints: Any, size: int) -> np.ndarray:
    if constraints is None:
        return np.empty((0, size))
    if scipy.sparse.issparse(constraints):
        constraints = constraints.toarray()
    rows = np.atleast_2d(np.asarray(constraints, dtype=float))
    if rows.ndim != 2 or rows.shape[1] != size or not np.isfinite(rows).all():
        raise ValueError(
            f"constraints must be finite, with a row for each constraint and {size:,} columns; "
            f"got shape {rows.shape}."
        )
    norms = np.linalg.norm(rows, axis=1).clip(1e-150)
    return scipy.linalg.orth(rows.T / norms).T
