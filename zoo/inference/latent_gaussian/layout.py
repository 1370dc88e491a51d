"""The storage of a symmetric matrix whose first columns are sparse and whose last are dense."""

from functools import cached_property
from itertools import count
from typing import Any

import numpy as np
import scipy

from zoo.inference.latent_gaussian.ordering import Ordering, estimate_factorisation_cost

ROWS_PER_CHUNK = 200_000


class Layout:
    """A matrix is one flat array: the entries of its sparse factor's pattern, then its border.

    The border has a row for each unknown. Its columns are the dense ones, of which only the upper
    triangle is read, and then one for a right-hand side.

    Attributes:
        pattern: As in `zoo.ops.sparse_cholesky`. It is empty if there is no sparse column.
        cost: The time of one factorisation, in indexed multiply-adds.
    """

    def __init__(self, ordering: Ordering, size: int) -> None:
        entries = ordering.factor_entries
        self.size, self.sparse_size = size, len(ordering.columns)
        self.dense_size, self.skipped_count = size - self.sparse_size, ordering.skipped_count
        self.sparse_entry_count = entries.nnz
        self.entry_count = entries.nnz + size * (self.dense_size + 1)
        self.cost = estimate_factorisation_cost(np.diff(entries.indptr), self.dense_size)
        self.pattern: Any = ()
        if self.sparse_size:
            from zoo.ops.sparse_cholesky import build_pattern

            self.pattern = build_pattern(entries)
        columns = np.repeat(np.arange(self.sparse_size), np.diff(entries.indptr))
        self._keys = columns * size + entries.indices

    def get_border(self, matrix: np.ndarray) -> np.ndarray:
        """Return a view of the border."""
        return matrix[self.sparse_entry_count :].reshape(self.size, self.dense_size + 1)

    def find_entries(self, rows: np.ndarray, columns: np.ndarray) -> np.ndarray:
        """Return the flat index of each entry."""
        low, high = np.minimum(rows, columns).astype(np.int64), np.maximum(rows, columns)
        indices = self.sparse_entry_count + low * (self.dense_size + 1) + high - self.sparse_size
        is_sparse = high < self.sparse_size
        indices[is_sparse] = self._keys.searchsorted((low * self.size + high)[is_sparse])
        return indices

    @cached_property
    def diagonal(self) -> np.ndarray:
        """The flat index of each diagonal entry."""
        return self.find_entries(np.arange(self.size), np.arange(self.size))

    def build_outer_products(self, design: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
        """Return a matrix whose rows hold the outer product of each row of ``design``."""
        starts = range(0, design.shape[0], ROWS_PER_CHUNK)
        chunks = [self._build_chunk(design[start : start + ROWS_PER_CHUNK]) for start in starts]
        return scipy.sparse.vstack(chunks, "csr")

    def _build_chunk(self, design: scipy.sparse.csr_array) -> scipy.sparse.csr_array:
        rows = np.repeat(np.arange(design.shape[0], dtype=np.int32), np.diff(design.indptr))
        first, parts = np.arange(design.nnz), []
        for distance in count():
            first = first[first + distance < design.indptr[rows[first] + 1]]
            second = first + distance
            entries = self.find_entries(design.indices[first], design.indices[second])
            products = design.data[first] * design.data[second]
            parts.append((products, rows[first], entries.astype(np.int32)))
            if not len(first):
                break
        values, *coords = map(np.concatenate, zip(*parts, strict=True))
        return scipy.sparse.csr_array((values, tuple(coords)), (design.shape[0], self.entry_count))
