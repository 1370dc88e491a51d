"""The joint normal prior of a structure's unknowns, given the hyperparameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy
from pytensor import shared

from zoo.graph.term import LatentEffect
from zoo.inference.latent_gaussian.structure import Structure

# A flat prior is approximated by a normal with this sd, so a stratum with no cases stays finite.
FLAT_SD = 1000.0
# Constraints are applied after factorising, so the unconstrained matrix must be invertible. This
# fraction of a constrained term's mean information is added to its diagonal.
RIDGE_FRACTION = 1e-9


class JointPrior:
    """The latent terms' precisions, plus the diagonal ``precision`` of the other unknowns.

    Attributes:
        mean: Each unknown's prior mean.
        precision: Each unknown's prior precision, or zero if it depends on hyperparameters.
        indices: The flat indices, in the layout, of the nonzero entries of the joint precision.
    """

    def __init__(
        self, structure: Structure, normals: Mapping[str, tuple[np.ndarray, np.ndarray]]
    ) -> None:
        """``normals`` has the prior mean and precision of each block of coefficients, by name."""
        layout, self._terms = structure.layout, structure.latent_terms
        self.mean, self.precision = np.zeros(layout.size), np.full(layout.size, FLAT_SD**-2)
        for name, (mean, precision) in normals.items():
            positions = structure.positions[name]
            self.mean[positions], self.precision[positions] = mean, precision

        self._precisions: list[Any] = [term.precision for term in self._terms]
        ridge, parts, weight_count = np.zeros(layout.size), [], 1
        for term, term_precision in zip(self._terms, self._precisions, strict=True):
            positions = structure.positions[term.name]
            self.precision[positions] = 0
            rows, columns, matrix_indices, values = term_precision.entries
            weight_indices = weight_count + matrix_indices
            parts.append((positions[rows], positions[columns], weight_indices, values))
            weight_count += len(term_precision.matrices)
            if isinstance(term, LatentEffect) and len(term_precision.constraints):
                family, squares = structure.response.family, term.design_matrix.data**2
                weight = family.compute_typical_weight(structure.y, structure.trials)
                ridge[positions] = RIDGE_FRACTION * weight * squares.sum() / term.size
        diagonal = np.arange(layout.size)
        parts.append((diagonal, diagonal, np.zeros_like(diagonal), self.precision + ridge))

        rows, columns, weight_indices, values = map(np.concatenate, zip(*parts, strict=True))
        self.indices, first, inverse = np.unique(
            layout.find_entries(rows, columns), return_index=True, return_inverse=True
        )
        self._rows, self._columns = rows[first], columns[first]
        self._weights_to_entries = scipy.sparse.csr_array(
            (values, (inverse, weight_indices)), (len(self.indices), weight_count)
        )

    def compute_entries(self, parameter_values: Mapping[str, float]) -> np.ndarray:
        """Return the joint precision at ``indices``."""
        weights = np.concatenate([[1.0], *self._list_weights(parameter_values, np)])
        return self._weights_to_entries @ weights

    def build_entry_tensor(self, parameter_values: Mapping[str, Any], count: int) -> Any:
        """Return the first ``count`` entries of the flat joint precision, as a tensor."""
        weights = [pt.ones(1), *map(pt.as_tensor, self._list_weights(parameter_values, pt))]
        # Few entries are distinct, so they are looked up in a table whose first row is zero.
        rows = self._weights_to_entries[: self.indices.searchsorted(count)]
        hashes = rows @ np.random.default_rng(0).uniform(1, 2, rows.shape[1])
        _, first, inverse = np.unique(hashes, return_index=True, return_inverse=True)
        table = np.vstack([np.zeros(rows.shape[1]), rows[first].toarray()])
        table_indices = np.zeros(count, np.uint32)
        table_indices[self.indices[: len(inverse)]] = inverse + 1
        return (shared(table) * pt.concatenate(weights)).sum(axis=1)[shared(table_indices)]

    def compute_log_determinant(self, parameter_values: Mapping[str, float]) -> float:
        """Return the log determinant of the joint precision, up to a constant."""
        return sum(
            precision.compute_log_determinant(term.select_hyperparameters(parameter_values), np)
            for term, precision in zip(self._terms, self._precisions, strict=True)
        )

    def compute_quadratic_form(
        self, unknowns: np.ndarray, parameter_values: Mapping[str, float]
    ) -> float:
        deviations = unknowns - self.mean
        products = deviations[self._rows] * deviations[self._columns]
        products[self._rows != self._columns] *= 2
        return self.compute_entries(parameter_values) @ products

    def _list_weights(self, parameter_values: Mapping[str, Any], library: Any) -> list[Any]:
        return [
            precision.compute_weights(term.select_hyperparameters(parameter_values), library)
            for term, precision in zip(self._terms, self._precisions, strict=True)
        ]

    def add_to(self, matrix: np.ndarray, parameter_values: Mapping[str, float]) -> None:
        """Add the joint precision to a matrix in the layout."""
        matrix[self.indices] += self.compute_entries(parameter_values)
