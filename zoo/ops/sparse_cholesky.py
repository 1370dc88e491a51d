"""The Cholesky factor of a sparse matrix on a fixed pattern, its solves and its gradient.

A symmetric matrix or its lower factor is a flat array of the pattern's entries, by column. A column
starts with its diagonal entry, of which a factor stores the reciprocal.
"""

from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy
from pytensor import shared

from zoo.ops.base import compiled, compiled_in_order, inlined, operator, unsigned

# The start of each column and the row of each entry. Then, for the entries left of the diagonal in
# order of rows: the start of each row, the index of each entry, and the end of that entry's column.
type Pattern = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray, np.ndarray]

# Beyond a spline's support, solved values decay geometrically. Unless flushed to zero, they and
# their products become subnormal numbers, which are about 100 times slower on many processors.
UNDERFLOW_THRESHOLD = 1e-100


@inlined
def _flush_to_zero(value: float) -> float:
    return 0.0 if abs(value) < UNDERFLOW_THRESHOLD else value


@compiled
def list_factor_entries(
    starts: np.ndarray, columns: np.ndarray, work: np.ndarray, out: np.ndarray, max_count: int
) -> int:
    """Return the number of entries in the factor of a CSR matrix, or stop above ``max_count``.

    If ``out`` has room, it receives their columns by row. ``work`` has three rows of -1, and
    receives each column's parent in the elimination tree, and the end of each row in ``out``.
    """
    count = 0
    for row in range(len(starts) - 1):
        work[2, row] = row
        for entry in range(starts[row], starts[row + 1]):
            column = np.int64(columns[entry])
            while column < row and work[2, column] != row:
                if count < len(out):
                    out[count] = column
                count += 1
                work[2, column] = row
                if work[0, column] < 0:
                    work[0, column] = row
                column = work[0, column]
        if count < len(out):
            out[count] = row
        count += 1
        work[1, row] = count
        if count > max_count:
            break
    return count


def build_pattern(factor_entries: scipy.sparse.csc_array) -> Pattern:
    """Index the entries of a lower factor, which must include all fill-in."""
    factor_entries.sort_indices()
    starts, rows = factor_entries.indptr, factor_entries.indices
    columns = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    entries = np.flatnonzero(rows != columns)
    entries = entries[np.argsort(rows[entries], kind="stable")]
    row_starts = np.searchsorted(rows[entries], np.arange(len(starts)))
    arrays: Any = starts, rows, row_starts, entries, starts[columns[entries] + 1]
    return tuple(array.astype(np.uint32) for array in arrays)


@compiled_in_order
def factorise(values: np.ndarray, pattern: Pattern, work: np.ndarray) -> None:
    """Replace ``values`` by its factor. ``work`` has an element for each column."""
    starts, rows, row_starts, row_entries, column_ends = pattern
    for column in range(len(work)):
        start, end = starts[column], starts[column + 1]
        for entry in range(start, end):
            work[rows[unsigned(entry)]] = values[unsigned(entry)]
        for index in range(row_starts[column], row_starts[column + 1]):
            first = row_entries[unsigned(index)]
            multiplier = values[first]
            for entry in range(first, column_ends[unsigned(index)]):
                work[rows[unsigned(entry)]] -= multiplier * values[unsigned(entry)]
        # In this form, the square root and the reciprocal execute in parallel.
        values[start] = inverse = np.sqrt(work[column]) * (1 / work[column])
        for entry in range(start + 1, end):
            values[unsigned(entry)] = _flush_to_zero(work[rows[unsigned(entry)]] * inverse)


@compiled_in_order
def solve(factor: np.ndarray, starts: np.ndarray, rows: np.ndarray, x: np.ndarray) -> None:
    """Replace ``x`` by the inverse of the factor times ``x``."""
    for column in range(len(x)):
        x[column] = solved = _flush_to_zero(x[column] * factor[starts[column]])
        for entry in range(starts[column] + 1, starts[column + 1]):
            x[rows[unsigned(entry)]] -= factor[unsigned(entry)] * solved


@compiled_in_order
def solve_transposed(
    factor: np.ndarray, starts: np.ndarray, rows: np.ndarray, x: np.ndarray
) -> None:
    """Like `solve`, for the transpose of the factor."""
    for column in range(len(x) - 1, -1, -1):
        start, total = starts[unsigned(column)], x[unsigned(column)]
        for entry in range(start + 1, starts[unsigned(column + 1)]):
            total -= factor[unsigned(entry)] * x[rows[unsigned(entry)]]
        x[unsigned(column)] = _flush_to_zero(total * factor[start])


@compiled
def solve_columns(factor: np.ndarray, starts: np.ndarray, rows: np.ndarray, x: np.ndarray) -> None:
    """`solve` for each column of ``x``."""
    width = x.shape[1]
    for column in range(len(x)):
        source, inverse = x[column], factor[starts[column]]
        for index in range(width):
            source[index] = _flush_to_zero(source[index] * inverse)
        for entry in range(starts[column] + 1, starts[column + 1]):
            target, value = x[rows[unsigned(entry)]], factor[unsigned(entry)]
            for index in range(width):
                target[index] -= value * source[index]


@compiled
def solve_columns_transposed(
    factor: np.ndarray, starts: np.ndarray, rows: np.ndarray, x: np.ndarray
) -> None:
    """`solve_transposed` for each column of ``x``, which may hold only the last rows."""
    width, first = x.shape[1], len(starts) - 1 - len(x)
    for column in range(len(starts) - 2, first - 1, -1):
        target, inverse = x[column - first], factor[starts[column]]
        for entry in range(starts[column] + 1, starts[column + 1]):
            source, value = x[rows[unsigned(entry)] - first], factor[unsigned(entry)]
            for index in range(width):
                target[index] -= value * source[index]
        for index in range(width):
            target[index] = _flush_to_zero(target[index] * inverse)


@compiled
def add_row_products(
    values: np.ndarray, starts: np.ndarray, rows: np.ndarray, loadings: np.ndarray, weight: float
) -> None:
    """Add ``weight * loadings @ loadings.T`` to ``values``, at the entries of the pattern."""
    for column in range(len(starts) - 1):
        first = loadings[column]
        for entry in range(starts[column], starts[column + 1]):
            second, total = loadings[rows[unsigned(entry)]], 0.0
            for index in range(len(first)):
                total += first[index] * second[index]
            values[unsigned(entry)] += weight * total


@compiled_in_order
def pull_back_factor(
    factor: np.ndarray, pattern: Pattern, cotangent: np.ndarray, work: np.ndarray
) -> None:
    """Reverse mode of `factorise`: convert ``cotangent`` in place from the factor to the matrix.

    On the diagonal, ``cotangent`` refers to the factor's entry and not to its reciprocal.
    """
    starts, rows, row_starts, row_entries, column_ends = pattern
    for column in range(len(work) - 1, -1, -1):
        start = starts[unsigned(column)]
        inverse, grad_diagonal = factor[start], cotangent[start]
        for entry in range(start + 1, starts[unsigned(column + 1)]):
            grad_entry = cotangent[unsigned(entry)] * inverse
            cotangent[unsigned(entry)] = work[rows[unsigned(entry)]] = grad_entry
            grad_diagonal -= grad_entry * factor[unsigned(entry)]
        cotangent[start] = work[unsigned(column)] = grad_diagonal * inverse / 2
        for index in range(row_starts[unsigned(column)], row_starts[unsigned(column + 1)]):
            first = row_entries[unsigned(index)]
            multiplier, total = factor[first], 0.0
            for entry in range(first, column_ends[unsigned(index)]):
                grad_entry = work[rows[unsigned(entry)]]
                cotangent[unsigned(entry)] -= grad_entry * multiplier
                total += grad_entry * factor[unsigned(entry)]
            cotangent[first] -= total


@operator(1, 1, 1, 1)
def _transform_normals(
    matrix: np.ndarray,
    rhs: np.ndarray,
    standard: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    row_starts: np.ndarray,
    row_entries: np.ndarray,
    column_ends: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]:
    factor, forward_solution, value = matrix.copy(), rhs.copy(), np.empty(len(rhs))
    factorise(factor, (starts, rows, row_starts, row_entries, column_ends), value)
    solve(factor, starts, rows, forward_solution)
    # Take one log per 16 entries, whose product stays well within floating-point range.
    log_jacobian, product = np.zeros(1), 1.0
    for index in range(len(rhs)):
        value[index] = forward_solution[index] + standard[index]
        product *= factor[starts[index]]
        if index % 16 == 15 or index == len(rhs) - 1:
            log_jacobian[0] += np.log(product)
            product = 1.0
    solve_transposed(factor, starts, rows, value)
    return value, log_jacobian, factor, forward_solution


@operator(1, 1, 1)
def _transform_normals_vjp(
    grad_value: np.ndarray,
    grad_log_jacobian: np.ndarray,
    value: np.ndarray,
    factor: np.ndarray,
    forward_solution: np.ndarray,
    starts: np.ndarray,
    rows: np.ndarray,
    row_starts: np.ndarray,
    row_entries: np.ndarray,
    column_ends: np.ndarray,
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    grad_standard = grad_value.copy()
    solve(factor, starts, rows, grad_standard)
    grad_rhs = grad_standard.copy()
    solve_transposed(factor, starts, rows, grad_rhs)
    cotangent = np.empty(len(factor))
    for column in range(len(value)):
        start = starts[column]
        for entry in range(start, starts[column + 1]):
            row = rows[unsigned(entry)]
            cotangent[unsigned(entry)] = (
                -value[row] * grad_standard[column] - grad_rhs[row] * forward_solution[column]
            )
        cotangent[start] -= grad_log_jacobian[0] * factor[start]
    pattern = starts, rows, row_starts, row_entries, column_ends
    pull_back_factor(factor, pattern, cotangent, np.empty(len(value)))
    return cotangent, grad_rhs, grad_standard


@_transform_normals.gradient
def _(inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
    filled = [
        pt.zeros_like(outputs[i]) if cotangents[i] is None else cotangents[i] for i in range(2)
    ]
    return list(_transform_normals_vjp(*filled, outputs[0], *outputs[2:], *inputs[3:]))


def transform_by_precision(
    matrix: Any, pattern: Pattern, rhs: Any, standard: Any
) -> tuple[Any, Any]:
    """Map ``standard`` normals to a normal with precision ``matrix`` and mean ``matrix⁻¹ rhs``.

    All but ``pattern`` are tensors. Return the value and the log Jacobian of the map.
    """
    value, log_jacobian, *_ = _transform_normals(matrix, rhs, standard, *map(shared, pattern))
    return value, log_jacobian[0]
