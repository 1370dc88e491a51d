"""A Gaussian Markov random field: any design matrix times a vector with a sparse precision."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy
from pymc.logprob.transforms import Transform
from pytensor import shared

from zoo.graph.declaration import Declaration, get_current_declaration
from zoo.graph.term import LatentEffect
from zoo.precisions import Independent, Precision
from zoo.precisions.constrained import draw_constrained_normal
from zoo.precisions.validation import validate_precision
from zoo.priors import Parameter
from zoo.priors.custom import CustomDistribution
from zoo.terms.defaults import create_random_effect_sd_prior


def gmrf(
    name: str, design_matrix: Any, precision: Precision, *, labels: Sequence[Any] | None = None
) -> Any:
    """A matrix times a zero-mean normal vector with any sparse precision.

    The vector is named ``{name}_effect``, and each hyperparameter ``{name}_{hyperparameter}``.

    Args:
        name: A name for the term.
        design_matrix: A SciPy sparse matrix or an array, with a row for each row of the design and
            a column for each element of the vector.
        precision: The vector's prior, as a `zoo.Precision`.
        labels: A label for each element. By default they are numbered from 0.
    """
    declaration = get_current_declaration()
    matrix = _validate_design_matrix(design_matrix, precision, len(declaration.design))
    labels = range(precision.size) if labels is None else list(labels)
    if len(labels) != precision.size:
        raise ValueError(f"labels has {len(labels):,} values; expected {precision.size:,}.")
    note = f"{name}_effect ~ GMRF({', '.join(f'{name}_{x}' for x in precision.hyperparameters)})"
    tensor = declare_field(name, matrix, precision, labels, f"Σ {name}_effect × {name}", note)
    if type(precision) is not Independent and not declaration.design.is_counterfactual:
        names = {key: f"{name}_{key}" for key in precision.hyperparameters}
        validate_precision(precision, _select_test_points(declaration, names))
    declaration.redraw(declaration.pymc[f"{name}_effect"])
    return tensor


def declare_field(
    name: str, matrix: Any, precision: Precision, labels: Sequence[Any], text: str, note: str
) -> Any:
    """Declare `gmrf`'s term, with no validation and no step in simulations."""
    declaration = get_current_declaration()
    names, values = declare_hyperparameters(name, precision, f"{name}_effect")
    declaration.pymc.add_coord(f"{name}_level", labels)
    effect = _declare_vector(f"{name}_effect", precision, values, f"{name}_level")
    declaration.target_accept = max(declaration.target_accept, 0.9)
    indices, coefficients = _pad_rows(matrix)
    row_data = pm.Data(f"{name}_indices", indices), pm.Data(f"{name}_coefficients", coefficients)
    tensor = (effect[row_data[0]] * row_data[1]).sum(axis=-1)
    declaration.terms[tensor] = LatentEffect(
        name=effect.name,
        tensor=tensor,
        text=text,
        notes=(note,),
        row_data=row_data,
        size=precision.size,
        design_matrix=matrix,
        precision=precision,
        parameter_names=names,
    )
    return tensor


def declare_hyperparameters(
    prefix: str, precision: Precision, vector_name: str
) -> tuple[dict[str, str], dict[str, Any]]:
    """Return the name in the model and the tensor of each of the precision's hyperparameters."""
    declaration, values = get_current_declaration(), {}
    names = {key: f"{prefix}_{key}" for key in precision.hyperparameters}
    for key, (meaning, prior, lower, upper) in precision.hyperparameters.items():
        parameter = Parameter(names[key], f"{meaning} of {vector_name}", lower=lower, upper=upper)
        values[key] = declaration.prior(parameter, prior or create_random_effect_sd_prior())
    return names, values


def _validate_design_matrix(matrix: Any, precision: Any, row_count: int) -> scipy.sparse.csr_array:
    if not isinstance(precision, Precision):
        raise ValueError(f"precision must be a zoo.Precision; got {type(precision).__name__}.")
    matrix = scipy.sparse.csr_array(matrix, dtype=float, copy=True)
    if matrix.shape != (row_count, precision.size):
        raise ValueError(
            f"design_matrix has shape {matrix.shape}; expected {(row_count, precision.size)}, "
            "which is the number of rows used by the size of the precision."
        )
    if not np.isfinite(matrix.data).all():
        raise ValueError("design_matrix has missing or infinite values.")
    matrix.sum_duplicates()
    matrix.eliminate_zeros()
    return matrix


def _select_test_points(declaration: Declaration, names: dict[str, str]) -> list[dict[str, float]]:
    """Return the priors' lower tertiles, and that point with each value at its upper tertile."""
    tertiles = {
        key: declaration.priors.compute_quantiles(name, [1 / 3, 2 / 3])
        for key, name in names.items()
    }
    first = {key: float(values[0]) for key, values in tertiles.items()}
    return [first, *(first | {key: float(values[1])} for key, values in tertiles.items())]


def _pad_rows(matrix: scipy.sparse.csr_array) -> tuple[np.ndarray, np.ndarray]:
    """Return each row's column indices and values, padded with zeros to one length."""
    counts = np.diff(matrix.indptr)
    is_entry = np.arange(max(counts.max(), 1)) < counts[:, None]
    indices, values = np.zeros(is_entry.shape, np.int32), np.zeros(is_entry.shape)
    indices[is_entry], values[is_entry] = matrix.indices, matrix.data
    return indices, values


def _declare_vector(name: str, precision: Precision, values: dict[str, Any], dim: str) -> Any:
    """The op takes the precision as arrays, because PyTensor caches every op for good."""
    weights = precision.compute_weights(values, pt)
    weights = pt.stack(weights) if isinstance(weights, list | tuple) else weights
    rows, columns, matrix_indices, entries = map(shared, precision.entries)
    return CustomDistribution(
        name,
        weights[matrix_indices] * entries,
        *(rows, columns, shared(precision.constraints)),
        precision.compute_log_determinant(values, pt),
        logp=_build_logp,
        random=_draw_vectors,
        support_point=_build_support_point,
        signature="(m),(m),(m),(c,n),()->(n)",
        class_name="GMRF",
        default_transform=_Subspace(precision.constraints) if len(precision.constraints) else None,
        dims=dim,
    )


def _build_support_point(
    rv: Any, size: Any, entries: Any, rows: Any, columns: Any, constraints: Any, _: Any
) -> Any:
    return pt.zeros(constraints.shape[-1:])


def _build_logp(
    value: Any, entries: Any, rows: Any, columns: Any, constraints: Any, log_determinant: Any
) -> Any:
    squares = (1 + pt.neq(rows, columns)) * entries * value[rows] * value[columns]
    rank = constraints.shape[1] - constraints.shape[0]
    return (log_determinant - squares.sum() - rank * np.log(2 * np.pi)) / 2


def _draw_vectors(
    entries: np.ndarray,
    rows: np.ndarray,
    columns: np.ndarray,
    constraints: np.ndarray,
    _: Any,
    rng: np.random.Generator,
    size: Any,
) -> np.ndarray:
    shape = np.broadcast_shapes(entries.shape[:-1], tuple(size or ()))
    entries = np.broadcast_to(entries, (*shape, entries.shape[-1]))
    *_, constraint_count, length = constraints.shape
    coords = rows.ravel(), columns.ravel()
    constraints = constraints.reshape(constraint_count, length)
    draws = np.empty((*shape, length))
    for index in np.ndindex(shape):
        lower = scipy.sparse.csr_array((entries[index], coords), (length, length))
        draws[index] = draw_constrained_normal(
            lower + scipy.sparse.triu(lower.T, 1), constraints, rng
        )
    return draws


class _Subspace(Transform):
    """Orthonormal coordinates of the vectors that satisfy ``constraints``.

    The basis is a product of Householder reflections, ``I - vectors @ mixing @ vectors.T``.
    """

    name, ndim_supp = "subspace", 1

    def __init__(self, constraints: np.ndarray) -> None:
        (packed, scales), _ = scipy.linalg.qr(constraints.T, mode="raw")
        self._count = len(constraints)
        self._vectors = np.tril(packed, -1) + np.eye(*packed.shape)
        products = np.triu(self._vectors.T @ self._vectors, 1)
        self._mixing = np.linalg.solve(
            scales[:, None] * products + np.eye(self._count), np.diag(scales)
        )

    def forward(self, value: Any, *inputs: Any) -> Any:
        return self._reflect(value, self._mixing)[..., self._count :]

    def backward(self, value: Any, *inputs: Any) -> Any:
        padded = pt.concatenate([pt.zeros((*value.shape[:-1], self._count)), value], axis=-1)
        return self._reflect(padded, self._mixing.T)

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.zeros_like(value.sum(axis=-1))

    def _reflect(self, value: Any, mixing: np.ndarray) -> Any:
        return value - pt.dot(pt.dot(value, self._vectors @ mixing), self._vectors.T)
