"""Smooths, random walks and BYM2 effects, as Gaussian Markov random fields."""

import re
from collections.abc import Sequence
from typing import Any

import numpy as np
import pandas as pd
import scipy

from zoo.design.adjacency import AreaGraph
from zoo.design.formula.structured import StructuredTerm
from zoo.graph.declaration import get_current_declaration
from zoo.graph.term import build_indicator_matrix
from zoo.precisions.bym2 import Bym2
from zoo.precisions.intrinsic import build_car, build_random_walk, scale_field
from zoo.terms.gmrf import declare_field

MAX_LEVEL_COUNT = 200_000
# Each constraint is a dense vector over the levels.
MAX_CONSTRAINT_ELEMENT_COUNT = 20_000_000


def declare_structured_term(term: StructuredTerm, prefix: str) -> Any:
    """Declare a formula's term, with a name such as ``rw1_month`` or ``bym2_area_year``."""
    parts = [term.function, term.values.name, *([] if term.groups is None else [term.groups.name])]
    name = prefix + re.sub(r"\W+", "_", "_".join(map(str, parts))).strip("_")
    if term.function != "bym2":
        return _declare_random_walk(name, term)
    graph = get_current_declaration().design.build_area_graph(term.values, term.text)
    matrix = build_indicator_matrix(graph.areas.get_indexer(term.values), len(graph.areas))
    return declare_bym2(name, matrix, graph, term.text, term.groups)


def declare_bym2(
    name: str, matrix: Any, graph: AreaGraph, text: str, groups: pd.Series | None = None
) -> Any:
    """Declare `matrix`, which has a column for each area of `graph`, times BYM2 effects."""
    field = build_car(len(graph.areas), graph.pairs)
    matrix, labels, group_count = _replicate_by_group(matrix, graph.areas, groups)
    _check_size(text, 2 * len(labels), group_count * len(field.constraints))
    matrix.resize(matrix.shape[0], 2 * len(labels))
    labels += [f"{label} (structured part)" for label in labels]
    note = f"{name}_effect ~ BYM2({name}_sd, {name}_mixing)"
    tensor = declare_field(name, matrix, Bym2(field, group_count), labels, text, note)
    declaration = get_current_declaration()
    declaration.redraw(declaration.pymc[f"{name}_effect"])
    return tensor


def _declare_random_walk(name: str, term: StructuredTerm) -> Any:
    """A simulation keeps the fitted curve, since a new walk could be far from any real one."""
    matrix, labels = term.build_design_matrix(), [f"{x:.10g}" for x in term.knots]
    if term.function == "s":
        size = matrix.shape[1]
        field = build_random_walk(np.arange(size), 2, None if term.period is None else size)
        labels, prior = [str(index + 1) for index in range(size)], "PSpline"
    else:
        field = scale_field(build_random_walk(term.knots, term.order, term.period))
        prior = f"RW{term.order}"
    matrix, labels, group_count = _replicate_by_group(matrix, labels, term.groups)
    _check_size(term.text, len(labels), group_count * len(field.constraints))
    note = f"{name}_effect ~ {prior}({name}_sd)"
    return declare_field(name, matrix, field.create_precision(group_count), labels, term.text, note)


def _replicate_by_group(
    matrix: Any, labels: Sequence[str], groups: pd.Series | None
) -> tuple[Any, list[str], int]:
    """Return the design matrix and labels with a set of levels per group, and the group count."""
    if groups is None:
        return matrix, list(labels), 1
    levels, width = groups.cat.categories, matrix.shape[1]
    _check_size(f"A term with by={groups.name}", len(levels) * width, 0)
    shifts = width * groups.cat.codes.to_numpy(int).repeat(np.diff(matrix.indptr))
    entries = matrix.data, matrix.indices + shifts, matrix.indptr
    replicated = scipy.sparse.csr_array(entries, (matrix.shape[0], len(levels) * width))
    return replicated, [f"{level}: {label}" for level in levels for label in labels], len(levels)


def _check_size(text: str, level_count: int, constraint_count: int) -> None:
    if level_count > MAX_LEVEL_COUNT:
        raise ValueError(
            f"{text} has {level_count:,} levels, and the limit is {MAX_LEVEL_COUNT:,}. Use fewer "
            "groups in by=."
        )
    if level_count * constraint_count > MAX_CONSTRAINT_ELEMENT_COUNT:
        raise ValueError(
            f"{text} has {level_count:,} levels and {constraint_count:,} constraints, whose "
            f"product is above the limit of {MAX_CONSTRAINT_ELEMENT_COUNT:,}. Use fewer groups."
        )
