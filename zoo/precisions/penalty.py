"""The precision of a penalised lag curve or surface, in coordinates that make it diagonal."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy
from pytensor import shared

from zoo.precisions.precision import Hyperparameter, Precision


class DiagonalPenalty(Precision):
    """The sum of diagonal matrices, each divided by the square of its own hyperparameter.

    Args:
        diagonals: Each matrix's diagonal, by the name of its hyperparameter.
    """

    def __init__(
        self, diagonals: Mapping[str, np.ndarray], hyperparameters: Mapping[str, Hyperparameter]
    ) -> None:
        super().__init__([scipy.sparse.diags_array(x) for x in diagonals.values()])
        self._diagonals, self.hyperparameters = diagonals, hyperparameters

    def compute_weights(self, values: Mapping[str, Any], library: Any) -> Any:
        return [values[key] ** -2 for key in self._diagonals]

    def compute_diagonal(self, values: Mapping[str, Any], library: Any) -> Any:
        # In a graph, a shared variable lets other data reuse the compiled code.
        convert: Any = np.asarray if library is np else shared
        return sum(convert(x) / values[key] ** 2 for key, x in self._diagonals.items())

    def compute_log_determinant(self, values: Mapping[str, Any], library: Any) -> Any:
        return library.log(self.compute_diagonal(values, library)).sum()
