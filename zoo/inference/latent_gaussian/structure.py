"""The design matrix of a latent Gaussian response, with its unknowns in elimination order."""

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import scipy

from zoo.design.matrix import MAX_COLUMN_COUNT, MAX_ELEMENT_COUNT
from zoo.graph.response import Response
from zoo.graph.term import (
    GaussianEffect,
    Intercept,
    LatentEffect,
    Linear,
    Term,
    build_indicator_matrix,
)
from zoo.inference.latent_gaussian.layout import Layout
from zoo.inference.latent_gaussian.ordering import order_columns
from zoo.inference.threads import map_in_threads

type GaussianTerm = Linear | Intercept | LatentEffect

ELEMENTS_PER_CHUNK = 1_000_000
MIN_THREADED_COST = 300_000
# Up to this many unknowns, dense algebra is fast enough, and avoids loading Numba.
MAX_ALL_DENSE_SIZE = 250
# A column of a linear term, such as a spline of time, is sparse if few of its rows are nonzero.
# With many rows, the products of such columns would take more memory than they save time.
MAX_SPARSE_COLUMN_DENSITY, MAX_SPARSE_COLUMN_ROW_COUNT = 0.1, 200_000
# A latent term with more entries in a row, such as a penalised surface, has a dense design matrix.
MAX_SPARSE_ROW_LENGTH = 30


class Structure:
    """The columns of ``terms`` at ``rows``. Vectors of unknowns are in the order of ``layout``.

    Args:
        sparse_terms: The terms to factorise as sparse. By default each column goes where it is
            fastest. Otherwise each of the other terms has consecutive unknowns.

    Attributes:
        positions: The indices of each term's unknowns, by its name.
        sparse_design: The design matrix, except for its dense columns, which are the last.
        constraints: Rows whose products with the unknowns are zero.
    """

    def __init__(
        self,
        response: Response,
        terms: Sequence[GaussianTerm],
        rows: np.ndarray | slice,
        sparse_terms: Collection[Term] | None = None,
    ) -> None:
        self.response, self.terms, self.rows = response, list(terms), rows
        self.y, self.offset = response.observed[rows], response.offset[rows]
        self.trials = response.trials[rows]
        self.latent_terms = [x for x in terms if isinstance(x, GaussianEffect) and x.precision]
        sizes = [len(x.matrix.labels) if isinstance(x, Linear) else x.size for x in terms]
        self.size, is_automatic = sum(sizes), sparse_terms is None
        ends = np.cumsum([0, *sizes])
        self.positions = {
            term.name: np.arange(*span) for term, span in zip(terms, pairwise(ends), strict=True)
        }
        split_columns = is_automatic and len(self.y) <= MAX_SPARSE_COLUMN_ROW_COUNT
        parts = [_split_design_matrix(term, rows, split_columns, sparse_terms) for term in terms]
        is_dense = np.concatenate([np.empty(0, bool), *(part[2] for part in parts)])
        empty = scipy.sparse.csr_array((len(self.y), 0))
        design = scipy.sparse.hstack([empty, *(part[0] for part in parts)], "csr")

        is_stored = np.repeat([term not in response.daily_terms for term in terms], sizes)
        # The daily effects alone are factorised at every draw, which repays loading Numba.
        is_sparse = ~is_dense & (self.size > MAX_ALL_DENSE_SIZE or not is_stored.any())
        if sparse_terms is not None:
            is_sparse = np.repeat([term in sparse_terms for term in terms], sizes).astype(bool)
        graph = self._build_graph(design, is_sparse)
        ordering = order_columns(graph, is_sparse, is_stored, not is_automatic)
        self.layout = Layout(ordering, self.size)
        _check_size(self.layout)
        others = np.setdiff1d(np.flatnonzero(~is_dense), ordering.columns)
        new_positions = np.argsort(np.r_[ordering.columns, others, np.flatnonzero(is_dense)])
        self.positions = {name: new_positions[x] for name, x in self.positions.items()}
        indices = new_positions.astype(design.indices.dtype)[design.indices]
        self.sparse_design = scipy.sparse.csr_array(
            (design.data, indices, design.indptr), design.shape
        )
        # Cached, because SciPy would rebuild a transpose for every product.
        self._sparse_design_transposed = self.sparse_design.T
        self._dense_width = int(is_dense.sum())
        self._dense_blocks = [part[1] for part in parts if part[1].size]
        if len(self._dense_blocks) > 1 and split_columns:
            # With many rows, this would copy the largest arrays of a study.
            self._dense_blocks = [np.hstack(self._dense_blocks)]
        self.constraints = self._stack_constraints()

    @classmethod
    def from_response(
        cls, response: Response, sparse_terms: Collection[Term] | None = None
    ) -> Structure:
        """Return the structure of the training rows. Terms with no hint are left out."""
        terms = [x for x in response.terms if isinstance(x, Linear | Intercept | LatentEffect)]
        return cls(response, terms, response.training_index, sparse_terms)

    @classmethod
    def get_cached(cls, response: Response) -> Structure:
        if "structure" not in response.cache:
            response.cache["structure"] = cls.from_response(response)
        return response.cache["structure"]

    def _build_graph(self, design: Any, is_sparse: np.ndarray) -> scipy.sparse.csr_array:
        """Return the nonzero entries of the posterior precision among ``is_sparse`` columns."""
        if not is_sparse.any():
            return scipy.sparse.csr_array((self.size, self.size), dtype=bool)
        entries = is_sparse[design.indices], design.indices, design.indptr
        incidence = scipy.sparse.csr_array(entries, design.shape)
        graph = incidence.T.tocsr() @ incidence
        for term in self.latent_terms:
            assert term.precision is not None
            rows, columns = (self.positions[term.name][x] for x in term.precision.entries[:2])
            coords = np.r_[rows, columns], np.r_[columns, rows]
            graph += scipy.sparse.csr_array((np.ones(2 * len(rows), bool), coords), graph.shape)
        return graph

    def _stack_constraints(self) -> np.ndarray:
        blocks = [np.empty((0, self.size))]
        for term in self.latent_terms:
            assert term.precision is not None
            blocks.append(np.zeros((len(term.precision.constraints), self.size)))
            blocks[-1][:, self.positions[term.name]] = term.precision.constraints
        return np.vstack(blocks)

    @property
    def point_cost(self) -> float:
        """The multiply-adds that one value of the hyperparameters takes."""
        return self.layout.cost + len(self.y) * (self._dense_width + 10)

    def map_points[T, R](self, function: Callable[[T], R], points: Sequence[T]) -> list[R]:
        """Apply ``function``, in threads if each call spends enough time outside the GIL."""
        if self.point_cost < MIN_THREADED_COST or len(points) < 2:
            return [function(point) for point in points]
        return map_in_threads(function, points)

    def multiply(self, unknowns: np.ndarray) -> np.ndarray:
        """Return the design matrix times ``unknowns``, which is a vector or a matrix."""
        total, start = self.sparse_design @ unknowns, self.size - self._dense_width
        for block in self._dense_blocks:
            total += block @ unknowns[start : start + block.shape[1]]
            start += block.shape[1]
        return total

    def compute_totals(self, values: np.ndarray) -> np.ndarray:
        """Return the transposed design matrix times ``values``, which has one value per row."""
        totals = self._sparse_design_transposed @ values
        if self._dense_width:
            totals[-self._dense_width :] = np.concatenate([values @ x for x in self._dense_blocks])
        return totals

    def compute_information(self, weights: np.ndarray) -> np.ndarray:
        """Return ``A.T @ diag(weights) @ A`` in the layout, where A is the design matrix."""
        information, width = self._outer_products[1] @ weights, self._dense_width
        block = self.layout.get_border(information)[:, -width - 1 : -1]
        for rows, sparse, dense in self._iterate_chunks():
            weighted = dense * weights[rows, None]
            block += sparse.T @ weighted
            block[-width:] += dense.T @ weighted
        return information

    def compute_row_variances(self, covariances: np.ndarray) -> np.ndarray:
        """Return the variance of each row's linear predictor, from `Factor.compute_covariances`."""
        doubled, width = 2 * covariances, self._dense_width
        doubled[self.layout.diagonal] = covariances[self.layout.diagonal]
        variances = self._outer_products[0] @ doubled
        block = np.ascontiguousarray(self.layout.get_border(covariances)[:, -width - 1 : -1])
        for rows, sparse, dense in self._iterate_chunks():
            variances[rows] += np.vecdot(2 * (sparse @ block) + dense @ block[-width:], dense)
        return variances

    @cached_property
    def _outer_products(self) -> tuple[Any, Any]:
        """The outer product of each row of ``sparse_design``, and the transpose of that matrix."""
        products = self.layout.build_outer_products(self.sparse_design)
        return products, products.T

    def _iterate_chunks(self) -> Iterator[tuple[slice, Any, np.ndarray]]:
        """Yield rows and the sparse and dense columns at them, if there are dense columns."""
        if not self._dense_width:
            return
        step = max(1, ELEMENTS_PER_CHUNK // self._dense_width)
        for start in range(0, len(self.y), step):
            rows = slice(start, start + step)
            sparse = self.sparse_design if step >= len(self.y) else self.sparse_design[rows]
            yield rows, sparse, np.hstack([block[rows] for block in self._dense_blocks])


def _check_size(layout: Layout) -> None:
    if layout.dense_size > MAX_COLUMN_COUNT or layout.entry_count > MAX_ELEMENT_COUNT:
        raise ValueError(
            f"The model is too large: it has {layout.dense_size:,} coefficients, and its precision "
            f"has {layout.entry_count:,} entries. The limits are {MAX_COLUMN_COUNT:,} and "
            f"{MAX_ELEMENT_COUNT:,}. Fit each area separately, and use zoo.pool."
        )


def _split_design_matrix(
    term: GaussianTerm, rows: Any, split_columns: bool, sparse_terms: Collection[Term] | None
) -> tuple[scipy.sparse.csr_array, np.ndarray, np.ndarray]:
    """Return all columns with the dense ones left empty, the dense columns, and their mask."""
    if isinstance(term, Linear):
        values = term.matrix.values[rows]
    else:
        if isinstance(term, Intercept):
            matrix = build_indicator_matrix(term.codes[rows], term.size)
        else:
            matrix = term.design_matrix if isinstance(rows, slice) else term.design_matrix[rows]
        if matrix.nnz <= MAX_SPARSE_ROW_LENGTH * matrix.shape[0] or term in (sparse_terms or ()):
            return matrix, np.empty((matrix.shape[0], 0)), np.zeros(term.size, dtype=bool)
        values, split_columns = matrix.toarray(), False
    is_dense = np.ones(values.shape[1], dtype=bool)
    if split_columns:
        is_dense = np.count_nonzero(values, axis=0) > MAX_SPARSE_COLUMN_DENSITY * len(values)
    if is_dense.all():
        return scipy.sparse.csr_array(values.shape), values, is_dense
    coords = np.nonzero((values != 0) & ~is_dense)
    sparse = scipy.sparse.csr_array((values[coords], coords), values.shape)
    return sparse, np.ascontiguousarray(values[:, is_dense]), is_dense
