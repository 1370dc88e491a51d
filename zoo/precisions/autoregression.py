"""The algebra of a stationary first-order autoregression, for arrays and for tensors.

A value's gap type is 0 at the start of a series, and otherwise 1 plus the index of its gap in
``gaps``.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy
from pytensor import shared

from zoo.precisions.precision import Hyperparameter, Precision
from zoo.priors import Prior

ANY_PERSISTENCE = Prior("Beta", alpha=2, beta=2)


class Autoregression(Precision):
    """``steps`` is each value's distance from the previous one, or infinity at a series' start."""

    hyperparameters: Mapping[str, Hyperparameter] = {
        "sd": Hyperparameter("stationary sd"),
        "persistence": Hyperparameter("correlation one step apart", ANY_PERSISTENCE, 0, 1),
    }

    def __init__(self, steps: np.ndarray) -> None:
        self.gaps, gap_types = index_distinct_gaps(steps)
        self.gap_counts = np.bincount(gap_types, minlength=len(self.gaps) + 1)
        by_type = [np.flatnonzero(gap_types == x) for x in range(len(self.gap_counts))]

        def build_matrix(rows: np.ndarray, columns: np.ndarray) -> scipy.sparse.coo_array:
            return scipy.sparse.coo_array((np.ones(len(rows)), (rows, columns)), (len(steps),) * 2)

        # The three terms of the squared innovation, (x[i] - coefficient * x[i - 1]) ** 2.
        super().__init__(
            [
                *(build_matrix(i, i) for i in by_type),
                *(build_matrix(np.r_[i, i - 1], np.r_[i - 1, i]) for i in by_type[1:]),
                *(build_matrix(i - 1, i - 1) for i in by_type[1:]),
            ]
        )

    def compute_weights(self, values: Mapping[str, Any], library: Any) -> Any:
        coefficient, variance = self._compute_innovations(values, library)
        ratio = (coefficient / variance)[1:]
        return library.concatenate([1 / variance, -ratio, ratio * coefficient[1:]])

    def compute_log_determinant(self, values: Mapping[str, Any], library: Any) -> Any:
        variance = self._compute_innovations(values, library)[1]
        return -(self.gap_counts * library.log(variance)).sum()

    def _compute_innovations(self, values: Mapping[str, Any], library: Any) -> tuple[Any, Any]:
        # In a graph, a shared variable lets other data reuse the compiled code.
        gaps = self.gaps if library is np else shared(self.gaps)
        return compute_innovation_parameters(values["sd"], values["persistence"], gaps, library)


def index_distinct_gaps(steps: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the distinct finite steps, and each value's gap type."""
    gaps = np.unique(steps[np.isfinite(steps)])
    return gaps, np.where(np.isfinite(steps), np.searchsorted(gaps, steps) + 1, 0)


def compute_innovation_parameters(
    sd: Any, persistence: Any, gaps: Any, library: Any = np
) -> tuple[Any, Any]:
    """Return the autoregressive coefficient and the innovation variance of each gap type."""
    coefficient = library.concatenate([library.zeros(1), persistence**gaps])
    return coefficient, sd**2 * (1 - coefficient**2)


def compute_tridiagonal_precision(
    coefficient: Any, variance: Any, gap_types: Any, library: Any = np
) -> tuple[Any, Any]:
    """Return the diagonal and the off-diagonal of the precision matrix."""
    next_contribution = library.concatenate(
        [(coefficient**2 / variance)[gap_types[1:]], library.zeros(1)]
    )
    return (1 / variance)[gap_types] + next_contribution, (-coefficient / variance)[gap_types[1:]]
