"""Checks of a precision's matrices, rank and log determinant, before it enters a model."""

from collections.abc import Mapping, Sequence

import numpy as np

from zoo.precisions.constrained import MIN_EIGENVALUE, factorise_bordered, solve_bordered
from zoo.precisions.precision import Precision

LOG_DETERMINANT_TOLERANCE = 0.02


def validate_precision(precision: Precision, points: Sequence[Mapping[str, float]]) -> None:
    """Raise ValueError unless ``precision`` is a proper prior at each of ``points``."""
    title, shape = type(precision).__name__, (precision.size, precision.size)
    for index, matrix in enumerate(precision.matrices):
        is_valid = matrix.shape == shape and np.isfinite(matrix.data).all()
        if not is_valid or abs(matrix - matrix.T).max() > 1e-10 * abs(matrix).max():
            raise ValueError(
                f"{title}: matrices[{index}] must be finite and symmetric, with shape {shape}; "
                f"got shape {matrix.shape}."
            )
    weight_count = len(precision.compute_weights(points[0], np))
    if weight_count != len(precision.matrices):
        raise ValueError(
            f"{title}.compute_weights returns {weight_count} weights for "
            f"{len(precision.matrices)} matrices. Several matrices require a subclass."
        )
    errors = [
        precision.compute_log_determinant(values, np) - _compute_log_determinant(precision, values)
        for values in points
    ]
    if not np.ptp(errors) <= LOG_DETERMINANT_TOLERANCE:
        raise ValueError(
            f"{title}.compute_log_determinant does not match its matrices: its error varies by "
            f"{np.ptp(errors):.3g} between values of {', '.join(points[0])}."
        )


def _compute_log_determinant(precision: Precision, values: Mapping[str, float]) -> float:
    """Return the log determinant on the constrained subspace, from the bordered matrix."""
    matrix = precision.compute_matrix(values)
    scale, size = abs(matrix.diagonal()).max(), precision.size
    error = ValueError(
        f"{type(precision).__name__} is not positive definite at {dict(values)}, given its "
        f"{len(precision.constraints)} constraints. Add a constraint for each direction that it "
        "does not penalise, such as the mean and the linear trend of a second-order random walk."
    )
    try:
        factor = factorise_bordered(matrix / scale, precision.constraints)
    except RuntimeError:
        raise error from None
    # Inverse iteration converges to the eigenvalue that is nearest to zero.
    vector = np.random.default_rng(0).standard_normal(size)
    for _ in range(3):
        vector = solve_bordered(factor, vector)
        vector /= np.linalg.norm(vector)
    if not vector @ (matrix @ vector) > MIN_EIGENVALUE * scale or matrix.diagonal().min() < 0:
        raise error
    return np.log(np.abs(factor.U.diagonal())).sum() + precision.rank * np.log(scale)
