"""The Cholesky factor of one matrix, in loops that compile much faster than PyTensor's."""

import numpy as np

from zoo.ops.base import operator


@operator(2)
def cholesky(matrix: np.ndarray) -> np.ndarray:
    """Only the lower triangle is read."""
    factor = np.zeros(matrix.shape)
    for i in range(len(matrix)):
        for j in range(i + 1):
            total = matrix[i, j]
            for k in range(j):
                total -= factor[i, k] * factor[j, k]
            factor[i, j] = total / factor[j, j] if j < i else np.sqrt(total)
    return factor


@operator(2)
def _compute_cholesky_vjp(factor: np.ndarray, grad_factor: np.ndarray) -> np.ndarray:
    """Reverse mode of `cholesky`."""
    factor, grad_factor, grad_matrix = factor.copy(), grad_factor.copy(), np.zeros(factor.shape)
    for i in range(len(factor) - 1, -1, -1):
        for j in range(i, -1, -1):
            grad_entry = grad_factor[i, j] / factor[j, j]
            if j < i:
                for k in range(j + 1):
                    grad_factor[j, k] -= grad_entry * factor[i, k]
            for k in range(j):
                grad_factor[i, k] -= grad_entry * factor[j, k]
            grad_matrix[i, j] = grad_entry if j < i else grad_entry / 2
    return grad_matrix


cholesky.gradient(lambda _, outputs, cotangents: [_compute_cholesky_vjp(*outputs, *cotangents)])
