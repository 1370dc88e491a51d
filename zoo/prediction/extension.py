"""A fitted model, declared again on its own rows together with new ones."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zoo.arguments import format_values
from zoo.design import calendar, cleaning, columns
from zoo.design.daily import DailyTable
from zoo.design.design import Design, RowRoles
from zoo.fits import record
from zoo.graph.term import GroupEffect
from zoo.prediction.validation import check_time_step, check_values

MAX_NEW_ROW_COUNT = 100_000


@dataclass(frozen=True, eq=False)
class Extension:
    """``model`` has the fit's knots and priors, and ``rows`` index the rows to predict in it."""

    model: Any
    rows: np.ndarray
    cautions: list[str]


def parse_new_data(model: Any, new_data: Any) -> pd.DataFrame:
    """Return the columns of `new_data` that the model reads, indexed by area and date."""
    design = model.design
    frame = cleaning.clean_table(new_data, model.date, model.missing, model.timezone)
    if not 0 < len(frame) <= MAX_NEW_ROW_COUNT:
        raise ValueError(f"new_data must have 1 to {MAX_NEW_ROW_COUNT:,} rows; got {len(frame):,}.")
    table = DailyTable(frame, model.date, design.area_column)
    unknown_areas = table.keys.unique("area").difference(design.area.unique())
    if len(unknown_areas):
        raise ValueError(
            f"new_data has areas that were not fitted: {format_values(unknown_areas, 5)}."
        )
    if table.dates.min() < (first_date := design.table.dates.min()):
        raise ValueError(
            f"new_data begins on {table.dates.min():%Y-%m-%d}, before the fitted table's first "
            f"date, {first_date:%Y-%m-%d}."
        )
    names = [name for name in _get_stored_values(design) if name in frame]
    return table.get_declared_frame()[names].set_axis(table.keys)


def extend_model(model: Any, new_values: pd.DataFrame) -> Extension:
    """Declare `model` with the result of `parse_new_data` added to its table, or replacing rows."""
    design = model.design
    stored = _get_stored_values(design)
    values, cautions = _merge_values(model, stored, new_values)
    cautions += check_time_step(design, new_values.index)
    keys = {model.date: values.index.get_level_values("date")}
    if design.area_column is not None:
        keys[design.area_column] = values.index.get_level_values("area")
    arguments = {
        model.get_daily_table_name(): values.reset_index(drop=True).assign(**keys),
        "year_start": design.table.year_start,
        # Both tables are clean already.
        "timezone": None,
    }
    roles = RowRoles(fitted=design.training_keys, predicted=new_values.index)
    extended = record.redeclare_model(model, arguments, shared_formulas=(), row_roles=roles)
    _check_levels(model, extended)
    rows = np.flatnonzero(extended.design.rows.keys.isin(new_values.index))
    if len(rows) < len(new_values):
        reasons = extended.design.count_unusable_rows(new_values.index)
        text = "; ".join(f"{count:,} {reason}" for reason, count in reasons.items())
        if not len(rows):
            raise ValueError(f"No row of new_data can be predicted: {text}.")
        cautions.append(f"{len(new_values) - len(rows):,} rows have no prediction ({text}).")
    return Extension(extended, rows, cautions)


def _get_stored_values(design: Design) -> pd.DataFrame:
    frame = design.table.get_declared_frame().set_axis(design.table.keys)
    return frame.drop(columns=[design.date_column, design.area_column], errors="ignore")


def _merge_values(
    model: Any, stored: pd.DataFrame, new_values: pd.DataFrame
) -> tuple[pd.DataFrame, list[str]]:
    """Return both tables as one. A column that `new_values` omits keeps any stored values."""
    previous, cautions = stored.reindex(new_values.index), []
    has_new_rows = not new_values.index.isin(stored.index).all()
    updated = {}
    for name in stored:
        if name in new_values:
            updated[name] = _convert_like(stored[name], new_values[name])
            if name != model.outcome:
                cautions += check_values(model, stored[name], updated[name])
        elif name == model.outcome or not has_new_rows:
            updated[name] = previous[name]
        elif name == "holiday" and model.country is not None:
            dates = pd.Series(new_values.index.get_level_values("date"), new_values.index)
            updated[name] = calendar.compute_variable(name, dates, model.country)
        else:
            raise ValueError(f"new_data needs the column {name!r}, which the model reads.")
    updated[model.outcome] = updated[model.outcome].fillna(previous[model.outcome])
    merged = pd.concat([stored[~stored.index.isin(new_values.index)], pd.DataFrame(updated)])
    return merged, cautions


def _convert_like(stored: pd.Series, values: pd.Series) -> pd.Series:
    """Return `values` in the type of `stored`, so that both have the same levels."""
    if not isinstance(stored.dtype, pd.CategoricalDtype):
        return values if columns.is_categorical(stored) else columns.parse_numeric(values)
    is_unknown = values.notna() & ~values.isin(stored.cat.categories)
    columns.raise_for_invalid_rows(
        values, is_unknown, "has categories that were not fitted", "Use the fitted categories."
    )
    return values.astype(object).astype(stored.dtype)


def _check_levels(model: Any, extended: Any) -> None:
    """Raise unless each fitted parameter has the same elements, or is one that can gain levels."""
    fitted, new = model.declaration, extended.declaration
    extensible = {x.name for x in new.responses["outcome"].get_terms(GroupEffect)}
    for name in (variable.name for variable in new.pymc.free_RVs):
        dims = () if name in extensible else new.pymc.named_vars_to_dims.get(name, ())
        for dim in set(dims) - {"row", "outcome_date"}:
            labels, fitted_labels = new.pymc.coords[dim], fitted.pymc.coords.get(dim, ())
            if labels != fitted_labels:
                changed = sorted(map(str, set(labels) ^ set(fitted_labels)))
                raise ValueError(
                    f"new_data changes the levels of {name}: {format_values(changed, 5)}. The fit "
                    "has no estimate for a new level. For new years, use a trend such as "
                    "ns(time, df=...), or (1|year)."
                )
