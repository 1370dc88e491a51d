"""A normal distribution under linear constraints, from the Cholesky factor of its precision."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy

from zoo.inference.latent_gaussian.layout import Layout


class Factor:
    """The normal with precision H and mean ``H⁻¹ rhs``, given ``constraints @ x == 0``.

    With ``H = L @ L.T``, the whitened coordinates are ``L.T @ x``. The sparse columns are
    factorised by Numba, and their Schur complement by LAPACK.

    Args:
        matrix: H and ``rhs`` in ``layout``. It is overwritten.

    Attributes:
        dense_cholesky: The factor of the dense unknowns' marginal precision, before constraints.
        log_determinant: That of H on the constrained subspace.

    Raises:
        LinAlgError: If H is not positive definite.
    """

    def __init__(self, layout: Layout, matrix: np.ndarray, constraints: np.ndarray) -> None:
        self._layout, split = layout, layout.sparse_size
        self._values, border = matrix[: layout.sparse_entry_count], layout.get_border(matrix)
        self._top, corner = border[:split], border[split:]
        self.log_determinant = 0.0
        if split:
            from zoo.ops import sparse_cholesky

            self._kernels = sparse_cholesky
            sparse_cholesky.factorise(self._values, layout.pattern, np.empty(split))
            self.log_determinant -= 2 * np.log(self._values[layout.diagonal[:split]]).sum()
            if not np.isfinite(self.log_determinant):
                raise np.linalg.LinAlgError("The precision is not positive definite.")
            if layout.dense_size:
                corner -= (self._solve_sparse(self._top).T @ self._top)[:-1]
            else:
                self._solve_sparse(self._top[:, 0])
        # LAPACK's wrapper is several times faster than NumPy's, which copies across strides.
        self.dense_cholesky, status = scipy.linalg.lapack.dpotrf(corner[:, :-1].T, lower=True)
        if status:
            raise np.linalg.LinAlgError("The precision is not positive definite.")
        self.log_determinant += 2 * np.log(self.dense_cholesky.diagonal()).sum()

        self._constraint_basis = constraints.T
        if len(constraints):
            self._constraint_basis, triangle = np.linalg.qr(self._solve_lower(constraints.T))
            self.log_determinant += 2 * np.log(np.abs(triangle.diagonal())).sum()
        dense_mean = self._solve_dense(corner[:, -1])
        self.whitened_mean = self._project(np.concatenate([self._top[:, -1], dense_mean]))

    @cached_property
    def mean(self) -> np.ndarray:
        return self._solve_upper(self.whitened_mean)

    def solve(self, rhs: np.ndarray) -> np.ndarray:
        """Return the covariance matrix times ``rhs``, which is a vector or a matrix."""
        return self.transform_normals(self._solve_lower(rhs))

    def transform_normals(self, standard: np.ndarray) -> np.ndarray:
        """Map standard normals, a vector or one draw per column, to deviations from the mean.

        A matrix may omit the first ``layout.skipped_count`` unknowns, and the result then does.
        """
        return self._solve_upper(self._project(standard))

    def draw_last_unknowns(self, count: int, rng: np.random.Generator) -> np.ndarray:
        """Return draws by column of all but the first ``layout.skipped_count`` unknowns."""
        mean = self.whitened_mean[self._layout.skipped_count :, None]
        return self.transform_normals(mean + rng.standard_normal((len(mean), count)))

    def compute_sparse_response(self, dense_deviations: np.ndarray) -> np.ndarray:
        """Return the change in the sparse unknowns' conditional mean, before constraints."""
        return self._solve_sparse(self._top[:, :-1] @ -dense_deviations, transposed=True)

    def compute_covariances(self) -> np.ndarray:
        """Return the entries of the covariance matrix that the layout stores."""
        layout, split = self._layout, self._layout.sparse_size
        covariances = np.zeros(layout.entry_count)
        if split:
            # The gradient of the log determinant is the inverse, doubled off the diagonal.
            inverse, diagonal = covariances[: len(self._values)], layout.diagonal[:split]
            inverse[diagonal] = self._values[diagonal]
            self._kernels.pull_back_factor(self._values, layout.pattern, inverse, np.empty(split))
            inverse[diagonal] *= 2
        if layout.dense_size:
            dense = self._solve_dense(np.eye(layout.dense_size), transposed=True)
            self._add_products(covariances, np.vstack([self.compute_sparse_response(dense), dense]))
        if self._constraint_basis.size:
            self._add_products(covariances, self._solve_upper(self._constraint_basis), -1)
        return covariances

    def _add_products(self, matrix: np.ndarray, loadings: np.ndarray, sign: int = 1) -> None:
        """Add ``sign * loadings @ loadings.T`` to ``matrix``."""
        layout = self._layout
        layout.get_border(matrix)[:, :-1] += loadings @ (sign * loadings[layout.sparse_size :].T)
        if layout.sparse_size:
            rows = np.ascontiguousarray(loadings)
            self._kernels.add_row_products(matrix, *layout.pattern[:2], rows, float(sign))

    def _project(self, whitened: np.ndarray) -> np.ndarray:
        if not self._constraint_basis.size:
            return whitened
        basis = self._constraint_basis[-len(whitened) :]
        return whitened - basis @ (basis.T @ whitened)

    def _solve_lower(self, rhs: np.ndarray) -> np.ndarray:
        solution, split = np.array(rhs, order="C"), self._layout.sparse_size
        sparse = self._solve_sparse(solution[:split])
        solution[split:] = self._solve_dense(solution[split:] - self._top[:, :-1].T @ sparse)
        return solution

    def _solve_upper(self, rhs: np.ndarray) -> np.ndarray:
        solution, split = np.array(rhs, order="C"), len(rhs) - self._layout.dense_size
        if self._layout.dense_size:
            solution[split:] = self._solve_dense(solution[split:], transposed=True)
            solution[:split] -= self._top[len(self._top) - split :, :-1] @ solution[split:]
        self._solve_sparse(solution[:split], transposed=True)
        return solution

    def _solve_sparse(self, x: np.ndarray, transposed: bool = False) -> np.ndarray:
        """Solve in place, and return ``x``."""
        if not x.size:
            return x
        kernel: Any
        if x.ndim == 1:
            kernel = self._kernels.solve_transposed if transposed else self._kernels.solve
        elif transposed:
            kernel = self._kernels.solve_columns_transposed
        else:
            kernel = self._kernels.solve_columns
        kernel(self._values, *self._layout.pattern[:2], x)
        return x

    def _solve_dense(self, rhs: np.ndarray, transposed: bool = False) -> np.ndarray:
        if not rhs.size:
            return rhs
        return scipy.linalg.lapack.dtrtrs(self.dense_cholesky, rhs, lower=True, trans=transposed)[0]
