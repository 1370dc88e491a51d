"""Cholesky factors and triangular solves for many small matrices at once.

Factorising one small matrix is latency-bound, because each step depends on the last. So `LANES`
matrices are processed together, in loops that compile to vector instructions. An array has a row
per entry of the lower triangle, ordered by `get_packed_index`, and a column per matrix.
"""

import numpy as np

from zoo.ops.base import inlined, unsigned

LANES = 32


@inlined
def get_packed_index(i: int, j: int) -> int:
    return i * (i + 1) // 2 + j


@inlined
def subtract_product(
    out: np.ndarray, row: int, a: np.ndarray, a_row: int, b: np.ndarray, b_row: int
) -> None:
    """``out[row] -= a[a_row] * b[b_row]``."""
    index, a_index, b_index = unsigned(row), unsigned(a_row), unsigned(b_row)
    # Over a constant number of lanes, the compiler would unroll this loop and not vectorise it.
    for lane in range(out.shape[1]):
        out[index, lane] -= a[a_index, lane] * b[b_index, lane]


@inlined
def divide(out: np.ndarray, row: int, divisor: np.ndarray, divisor_row: int) -> None:
    index, divisor_index = unsigned(row), unsigned(divisor_row)
    for lane in range(out.shape[1]):
        out[index, lane] /= divisor[divisor_index, lane]


@inlined
def factor(cholesky: np.ndarray, size: int) -> None:
    """Replace matrices by their Cholesky factors."""
    for i in range(size):
        for j in range(i + 1):
            entry = get_packed_index(i, j)
            for k in range(j):
                subtract_product(
                    cholesky,
                    entry,
                    cholesky,
                    get_packed_index(i, k),
                    cholesky,
                    get_packed_index(j, k),
                )
            if j < i:
                divide(cholesky, entry, cholesky, get_packed_index(j, j))
            else:
                for lane in range(LANES):
                    cholesky[entry, lane] = np.sqrt(cholesky[entry, lane])


@inlined
def compute_factor_vjp(cholesky: np.ndarray, gradient: np.ndarray, size: int) -> None:
    """Reverse mode of `factor`: convert ``gradient`` in place to the input's lower triangle."""
    for i in range(size - 1, -1, -1):
        for j in range(i, -1, -1):
            entry = get_packed_index(i, j)
            divide(gradient, entry, cholesky, get_packed_index(j, j))
            for k in range(j):
                subtract_product(
                    gradient,
                    get_packed_index(i, k),
                    gradient,
                    entry,
                    cholesky,
                    get_packed_index(j, k),
                )
            if j < i:
                for k in range(j + 1):
                    subtract_product(
                        gradient,
                        get_packed_index(j, k),
                        gradient,
                        entry,
                        cholesky,
                        get_packed_index(i, k),
                    )
            else:
                for lane in range(LANES):
                    gradient[entry, lane] /= 2


@inlined
def solve(cholesky: np.ndarray, x: np.ndarray, size: int) -> None:
    for i in range(size):
        for k in range(i):
            subtract_product(x, i, cholesky, get_packed_index(i, k), x, k)
        divide(x, i, cholesky, get_packed_index(i, i))


@inlined
def solve_transposed(cholesky: np.ndarray, x: np.ndarray, size: int) -> None:
    for i in range(size - 1, -1, -1):
        divide(x, i, cholesky, get_packed_index(i, i))
        for k in range(i):
            subtract_product(x, k, cholesky, get_packed_index(i, k), x, i)
