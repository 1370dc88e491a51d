"""Solves and draws for a sparse precision that may be singular outside its constraints."""

from typing import Any

import numpy as np
import scipy

# Relative to the largest diagonal entry. Rounding gives a singular matrix about 1e-16.
MIN_EIGENVALUE = 1e-14


def factorise_bordered(matrix: Any, constraints: np.ndarray) -> Any:
    """Return the LU factorisation of `matrix` bordered by `constraints`, as for a constrained mean.

    Raises:
        RuntimeError: If `matrix` is singular on the constrained subspace.
    """
    rows = scipy.sparse.csr_array(constraints)
    bordered = scipy.sparse.block_array([[matrix, rows.T], [rows, None]], format="csc")
    return scipy.sparse.linalg.splu(bordered, permc_spec="MMD_AT_PLUS_A", diag_pivot_thresh=0.01)


def solve_bordered(factor: Any, rhs: np.ndarray) -> np.ndarray:
    """Return the constrained covariance matrix times `rhs`."""
    return factor.solve(np.r_[rhs, np.zeros(factor.shape[0] - len(rhs))])[: len(rhs)]


def draw_constrained_normal(
    matrix: Any, constraints: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw a zero-mean normal vector with the precision `matrix`, given ``constraints @ x == 0``.

    If b has the covariance `matrix`, the constrained solution of ``matrix @ x = b`` is such a draw.
    """
    size, scale = matrix.shape[0], matrix.diagonal().max()
    ridge = MIN_EIGENVALUE * bool(len(constraints)) * scipy.sparse.eye_array(size)
    # Without pivoting, this is L @ D @ L.T in a symmetric permutation.
    root = scipy.sparse.linalg.splu(
        (matrix / scale + ridge).tocsc(),
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )
    noise = np.sqrt(root.U.diagonal().clip(0) / scale) * rng.standard_normal(size)
    factor = factorise_bordered(matrix / scale, constraints) if len(constraints) else root
    return solve_bordered(factor, (root.L @ noise)[root.perm_r])
