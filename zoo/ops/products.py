"""Matrix-vector products for sparse design matrices."""

from typing import Any

import numpy as np
from pytensor import shared

from zoo.ops.base import operator

# Rows per block, chosen so that the block's output stays in the L1 cache.
ROWS_PER_BLOCK = 1024
# Shorter runs of zeros cost less to multiply than to skip.
MAX_ZERO_RUN_LENGTH = 32


@operator(1)
def _multiply_runs(
    x: np.ndarray, values: np.ndarray, runs: np.ndarray, shape: np.ndarray
) -> np.ndarray:
    out, values, offset = np.zeros(shape[0]), np.ascontiguousarray(values), 0
    for run in range(len(runs)):
        weight, first, length = x[runs[run, 0]], runs[run, 1], runs[run, 2]
        rows, entries = out[first : first + length], values[offset : offset + length]
        for row in range(length):
            rows[row] += entries[row] * weight
        offset += length
    return out


@operator(1)
def _multiply_runs_transposed(
    y: np.ndarray, values: np.ndarray, runs: np.ndarray, shape: np.ndarray
) -> np.ndarray:
    out, offset = np.zeros(shape[1]), 0
    y, values = np.ascontiguousarray(y), np.ascontiguousarray(values)
    for run in range(len(runs)):
        total, first, length = 0.0, runs[run, 1], runs[run, 2]
        rows, entries = y[first : first + length], values[offset : offset + length]
        for row in range(length):
            total += entries[row] * rows[row]
        out[runs[run, 0]] += total
        offset += length
    return out


_multiply_runs.gradient(
    lambda inputs, _, cotangents: [_multiply_runs_transposed(*cotangents, *inputs[1:])]
)


def multiply_design_matrix(matrix: np.ndarray, x: Any) -> Any:
    """Return ``matrix @ x``, skipping long runs of zeros in time splines and interactions."""
    runs, values = [], []
    for block_start in range(0, len(matrix), ROWS_PER_BLOCK):
        for column, entries in enumerate(matrix[block_start : block_start + ROWS_PER_BLOCK].T):
            rows = np.flatnonzero(entries)
            for run in np.split(rows, 1 + np.flatnonzero(np.diff(rows) > MAX_ZERO_RUN_LENGTH)):
                if len(run):
                    values.append(entries[run[0] : run[-1] + 1])
                    runs.append((column, block_start + run[0], len(values[-1])))
    data = np.concatenate([[], *values]), np.array(runs, int).reshape(-1, 3), np.array(matrix.shape)
    return _multiply_runs(x, *(shared(array, borrow=True) for array in data))
