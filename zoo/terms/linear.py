"""Intercepts, offsets and columns with coefficients."""

import re
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from zoo.design.matrix import Matrix
from zoo.graph.declaration import get_current_declaration
from zoo.graph.term import Intercept, Linear, Role, Term
from zoo.priors import Parameter, Prior
from zoo.priors.relative_risk import contains_relative_risk, format_relative_risk_error
from zoo.terms.defaults import create_weak_normal
from zoo.terms.groups import random_intercept
from zoo.terms.structured import declare_structured_term


def offset(values: np.ndarray, name: str = "log_expected") -> Any:
    """Known values, such as ``design.log_expected``, that have no coefficient."""
    declaration, tensor = get_current_declaration(), pm.Data(name, np.asarray(values, dtype=float))
    text = name.replace("_", " ") if np.any(values) else ""
    declaration.terms[tensor] = Term(name=name, tensor=tensor, text=text, role=Role.BASELINE)
    return tensor


def intercept(name: str = "intercept", by: Any = None, dim: str = "area") -> Any:
    """One intercept, or one for each value of ``by``, such as ``design.area``."""
    declaration = get_current_declaration()
    codes, levels = pd.factorize(np.zeros(len(declaration.design)) if by is None else by)
    meaning, text = "the value when every other term is zero", name
    parameter = Parameter(name, meaning, labels=["Intercept"])
    if len(levels) > 1:
        parameter = Parameter(name, f"{meaning}, by {dim}", dim=dim, labels=list(map(str, levels)))
        text = f"{name}[{dim}]"
    value = declaration.prior(parameter, Prior("Normal", mu=0, sigma=1))
    index = pm.Data(f"{name}_index", codes)
    tensor = value[index] if parameter.dim else pt.full(index.shape, value)
    declaration.terms[tensor] = Intercept(
        name=name, tensor=tensor, text=text, row_data=(index,), codes=codes, size=len(levels)
    )
    return tensor


def linear(
    name: str,
    columns: Matrix | np.ndarray,
    meaning: str | None = None,
    *,
    dim: str | None = None,
    within: np.ndarray | None = None,
) -> Any:
    """Columns times coefficients that have a weak normal prior, and a formula's random terms.

    One of a formula's terms may have a prior of its own, named as in ``confounders[holiday]``.

    Args:
        name: The name of the coefficients.
        columns: ``design.matrix(formula)``, or one column of numbers.
        meaning: A short description of the coefficients.
        dim: The name of their dimension.
        within: Each row's stratum. The columns are then centred within strata.
    """
    if not isinstance(columns, Matrix):
        values = np.asarray(columns, dtype=float).reshape(len(columns), 1)
        columns = Matrix(values, [name], values.std(axis=0))
    columns = centre_within_strata(columns, within)
    meaning = meaning or ("each confounder's term" if name == "confounders" else "its coefficient")
    dim = dim or ("confounder" if name == "confounders" else f"{name}_column")
    is_confounder = get_current_declaration().design.is_confounder_formula(columns.formula)
    role = Role.CONFOUNDER if is_confounder else Role.OTHER
    total: Any = 0
    for key, block in _split_by_prior(name, columns).items():
        parameter = Parameter(
            key, meaning, "per unit", dim if key == name else f"{key}_column", block.labels
        )
        total += declare_linear_block(
            parameter, block, role=role, text=block.formula or key, are_slopes=True
        )
    prefix = "" if name == "confounders" else f"{name.removesuffix('_confounders')}_"
    for term in columns.structured_terms:
        total += declare_structured_term(term, prefix)
    for group, levels in columns.groups.items():
        total += random_intercept(prefix + re.sub(r"\W+", "_", group), levels)
    return total


def centre_within_strata(matrix: Matrix, strata: np.ndarray | None) -> Matrix:
    """Subtract each stratum's means, except in a counterfactual, whose change they would cancel."""
    if strata is None or get_current_declaration().design.is_counterfactual:
        return matrix
    return matrix.centre_within(strata, "strata")


def declare_linear_block(
    parameter: Parameter,
    matrix: Matrix,
    *,
    text: str,
    role: Role = Role.EXPOSURE,
    default: Prior | None = None,
    data: Any = None,
    are_slopes: bool = False,
    **fields: Any,
) -> Any:
    """Declare one block of a regression, as a `Linear` term with any further `fields`.

    `data` is `matrix` as a PyMC variable, if that exists already. `are_slopes` says that each
    coefficient is a log ratio per unit, so that `Prior.relative_risk` applies.
    """
    declaration, name = get_current_declaration(), parameter.name
    if default is None:
        default = create_weak_normal(matrix) if parameter.dim else Prior("Normal", mu=0, sigma=1)
    if contains_relative_risk(chosen := declaration.priors.chosen.get(name)):
        _validate_slope_columns(name, matrix, chosen.per if chosen else None)
        if are_slopes:
            parameter = replace(parameter, unit_slope=1)
    coefficients = declaration.prior(parameter, default)
    if data is None:
        data = create_matrix_data(f"{name}_design", matrix)
    tensor = data @ pt.atleast_1d(coefficients)
    declaration.terms[tensor] = Linear(
        name=name,
        tensor=tensor,
        text=text,
        role=role,
        row_data=(data,),
        matrix=matrix,
        **fields,
    )
    return tensor


def _validate_slope_columns(name: str, matrix: Matrix, per: float | None) -> None:
    """Raise ValueError unless `Prior.relative_risk` suits the type of every column."""
    for label in matrix.labels:
        column_type = matrix.column_types.get(label, "slope")
        if column_type in ("basis", "product"):
            reason = f"{label!r} is a {column_type} column, whose coefficient is not a slope"
            raise ValueError(format_relative_risk_error(name, reason))
        if column_type == "indicator" and per not in (None, 1):
            reason = f"{label!r} is a category, which takes only per=1"
            raise ValueError(format_relative_risk_error(name, reason))


def create_matrix_data(name: str, matrix: Matrix) -> Any:
    """Create ``pm.Data`` without copying `matrix`, since these are a model's largest arrays."""
    data = pm.Data(name, matrix.values[:0])
    data.set_value(matrix.values, borrow=True)
    return data


def _split_by_prior(name: str, matrix: Matrix) -> dict[str, Matrix]:
    """Split `matrix` by prior name: ``name``, or ``name[term]`` if the user set that prior."""
    blocks, is_unassigned = {}, np.ones(len(matrix.labels), dtype=bool)
    terms = [re.sub(r"\[[^\[\]]*\](?=:|$)", "", label) for label in matrix.labels]
    for key in get_current_declaration().priors.chosen:
        if not (key.startswith(f"{name}[") and key.endswith("]")):
            continue
        requested = _normalize_label(key[len(name) + 1 : -1])
        is_match = is_unassigned & [
            requested in (_normalize_label(term), _normalize_label(label))
            for term, label in zip(terms, matrix.labels, strict=True)
        ]
        if not is_match.any():
            known = ", ".join(dict.fromkeys(terms))
            raise ValueError(f"The prior {key!r} names no term of {name}. They are {known}.")
        if "/" in key:
            raise ValueError(f"A fit cannot store the name {key!r}. Write ÷ in place of /.")
        blocks[key], is_unassigned = (
            replace(matrix.take(np.flatnonzero(is_match)), formula=""),
            is_unassigned & ~is_match,
        )
    if is_unassigned.any():
        return {
            name: matrix if is_unassigned.all() else matrix.take(np.flatnonzero(is_unassigned))
        } | blocks
    return blocks


def _normalize_label(text: str) -> str:
    return re.sub(r"[\s`]", "", text).replace("÷", "/")
