"""The elimination order of a sparse symmetric matrix, and its split into sparse and dense parts."""

from typing import NamedTuple

import numpy as np
import scipy

MAX_FACTOR_ENTRY_COUNT = 30_000_000
# The time of a multiply-add in BLAS and in a solve for many columns, relative to an indexed one.
BLAS_COST, COLUMN_SOLVE_COST = 0.04, 0.25

# An alias is lazy. A named tuple evaluates its annotations, which would import scipy.sparse.
type _SparseColumns = scipy.sparse.csc_array


class Ordering(NamedTuple):
    """The columns that are factorised as a sparse matrix.

    Attributes:
        columns: Their indices, in elimination order.
        factor_entries: The nonzero entries of their factor.
        skipped_count: The number of leading columns that a draw of the stored columns omits.
    """

    columns: np.ndarray
    factor_entries: _SparseColumns
    skipped_count: int


def order_columns(
    graph: scipy.sparse.csr_array, is_sparse: np.ndarray, is_stored: np.ndarray, is_final: bool
) -> Ordering:
    """Order the columns in ``is_sparse``. Unless ``is_final``, drop those that are faster dense."""
    if not is_final:
        is_sparse = _drop_dense_columns(graph, is_sparse)
    columns = np.flatnonzero(is_sparse)
    if not len(columns):
        return Ordering(columns, scipy.sparse.csc_array((0, 0)), 0)
    columns = columns[_order_by_minimum_degree(graph[columns][:, columns])]
    entries, parents = _find_factor_entries(graph[columns][:, columns])
    size = len(columns) if is_final else _choose_sparse_size(entries, len(is_sparse))

    # A column's draw needs those of its ancestors in the elimination tree, and no others. Moving
    # them to the end does not change the fill-in.
    is_needed = np.zeros(size, dtype=bool)
    for column in np.flatnonzero(is_stored[columns[:size]]):
        while 0 <= column < size and not is_needed[column]:
            is_needed[column], column = True, parents[column]
    order = np.argsort(is_needed, kind="stable")
    return Ordering(columns[order], entries[order][:, order].tocsc(), size - int(is_needed.sum()))


def estimate_factorisation_cost(column_lengths: np.ndarray, dense_count: int) -> float:
    """Return the time of one factorisation, in indexed multiply-adds."""
    lengths = column_lengths.astype(float)
    blas_count = (len(lengths) + dense_count / 3) * dense_count**2 / 2
    solve_count = lengths.sum() * dense_count
    return lengths @ lengths / 2 + COLUMN_SOLVE_COST * solve_count + BLAS_COST * blas_count


def _drop_dense_columns(graph: scipy.sparse.csr_array, is_sparse: np.ndarray) -> np.ndarray:
    """Drop the densest columns in stages, since each stage lowers the others' degrees."""
    while is_sparse.any():
        degrees = (graph @ is_sparse.astype(np.int32)) * is_sparse
        threshold = 10 * np.sqrt(is_sparse.sum())
        if degrees.max() <= threshold:
            break
        is_sparse = is_sparse & (degrees <= max(threshold, 0.9 * degrees.max()))
    return is_sparse


def _order_by_minimum_degree(graph: scipy.sparse.csr_array) -> np.ndarray:
    """SciPy exposes this ordering only through a factorisation, so use one that drops all fill."""
    matrix = graph.astype(float) + scipy.sparse.diags_array(np.diff(graph.indptr) * 1e3 + 1.0)
    incomplete = scipy.sparse.linalg.spilu(
        matrix.tocsc(),
        drop_tol=1,
        fill_factor=1,
        permc_spec="MMD_AT_PLUS_A",
        diag_pivot_thresh=0,
        options={"SymmetricMode": True},
    )
    return np.argsort(incomplete.perm_c)


def _find_factor_entries(
    graph: scipy.sparse.csr_array,
) -> tuple[scipy.sparse.csr_array, np.ndarray]:
    """Return the nonzero entries of the factor, and each column's parent, or -1 for a root."""
    from zoo.ops.sparse_cholesky import list_factor_entries

    arrays, count = (graph.indptr.astype(np.int64), graph.indices.astype(np.int32)), 0
    # The first pass counts the entries, and the second lists them.
    for _ in range(2):
        work, columns = np.full((3, graph.shape[0]), -1), np.empty(count, np.int32)
        count = list_factor_entries(*arrays, work, columns, MAX_FACTOR_ENTRY_COUNT)
        if count > MAX_FACTOR_ENTRY_COUNT:
            raise ValueError(
                "The model is too large: too many strata and latent effects overlap. Use "
                "autocorrelation=False, or fit each area separately and use zoo.pool."
            )
    data = np.ones(count, dtype=bool), columns, np.r_[0, work[1]]
    return scipy.sparse.csr_array(data, graph.shape), work[0]


def _choose_sparse_size(entries: scipy.sparse.csr_array, total_size: int) -> int:
    """Return the number of leading columns to keep sparse, since fill-in makes the last dense."""
    size = entries.shape[0]
    candidates = size - np.unique(np.r_[0, np.geomspace(min(16, size), size, 30).astype(int)])

    def estimate_cost(sparse_size: int) -> float:
        lengths = np.bincount(entries.indices[: entries.indptr[sparse_size]])
        return estimate_factorisation_cost(lengths, total_size - sparse_size)

    return int(min(candidates, key=estimate_cost))
