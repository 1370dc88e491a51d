"""A model declared again on a table with hypothetical values, under its own knots and priors."""

import warnings
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from zoo.design.design import Design
from zoo.fits.record import redeclare_model
from zoo.graph.declaration import Declaration
from zoo.terms.mediator import MediatorTerm


def declare_counterfactual(
    model: Any, columns: Mapping[str, Any], other_tables: Mapping[str, Any] | None = None
) -> Declaration:
    """Declare `model` with `columns` replaced: each by a number, or by a value for every table row.

    Missing values stay missing, so the rows are the same.
    """
    design, table, replaced = model.design, model.design.table, {}
    for name, values in columns.items():
        is_missing = np.isnan(table.get_floats(name))
        replaced[name] = table.restore_order(np.where(is_missing, np.nan, values))
    tables = {model.get_daily_table_name(): design.data.assign(**replaced), **(other_tables or {})}
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return redeclare_model(model, tables, _list_constant_formulas(model)).declaration


def list_source_columns(design: Design, names: Iterable[str]) -> list[str]:
    """Return the table's columns behind `names`, such as ``temp`` for ``lag(temp, 1)``."""
    return list(dict.fromkeys(source for name in names for source in design.get_sources(name)))


def _list_constant_formulas(model: Any) -> list[str]:
    """Return the confounder formulas to hold constant. They may read other lags of an exposure."""
    design, lags_read = model.design, []
    for name in design.lags:
        lags_read += design.get_source_lags(name).items()
    for term in model.declaration.find(MediatorTerm):
        lags_read += [*design.get_sources(term.exposure.name).items(), (term.column, {0})]
    constant_formulas = []
    for text in filter(design.is_confounder_formula, design.formulas):
        try:
            for source, lags in lags_read:
                design.formula(text).raise_if_uses_column(source, "the exposure", lags)
        except ValueError:
            continue
        constant_formulas.append(text)
    return constant_formulas
