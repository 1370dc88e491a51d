"""The `exposure` argument of `attributable`, as a validated table of area, date and exposure.

If the model's exposure is an expression, the values are those of the column that it reads.
"""

from typing import Any

import numpy as np
import pandas as pd

from zoo.arguments import format_values
from zoo.design import columns
from zoo.effects.burden.days import Days

# Daily changes of a series in the right order correlate with the observed ones at least this much.
MIN_CHANGE_CORRELATION = 0.5
DATES_HINT = (
    "Pass exposure= as a Series with the dates as its index, or as a table with the model's own "
    "date, area and exposure columns."
)


def parse_scenario(observed: Days, exposure: Any) -> pd.DataFrame:
    table = _convert_to_table(observed, exposure)
    columns.raise_for_invalid_rows(
        table.exposure, np.isinf(table.exposure), "is infinite", "Leave it empty."
    )
    columns.raise_for_invalid_rows(
        table.date, table.duplicated(["area", "date"]), "repeats a date", DATES_HINT
    )
    if unknown := set(table.area.unique()) - set(observed.table.area.unique()):
        raise ValueError(
            f"The new exposure has areas that the fit lacks: {format_values(unknown, 5)}."
        )
    if table.exposure.isna().all():
        raise ValueError("exposure has no values.")
    return table


def _convert_to_table(observed: Days, exposure: Any) -> pd.DataFrame:
    name, (_, date, area) = observed.source_name, observed.names
    if isinstance(exposure, pd.Series) and isinstance(exposure.index, pd.MultiIndex):
        exposure = exposure.rename(name).reset_index()
    elif isinstance(exposure, pd.Series) and not pd.api.types.is_numeric_dtype(exposure.index):
        exposure = pd.DataFrame({date: exposure.index, name: exposure.to_numpy()})
    if np.ndim(exposure) < 2:
        return observed.table[["area", "date"]].assign(exposure=_parse_undated(observed, exposure))
    frame = columns.as_frame(exposure, date).reset_index(drop=True)
    areas = observed.table.area.iloc[0]
    if area is not None and (area in frame or observed.area_codes.any()):
        areas = columns.parse_labels(columns.get_column(frame, area))
    return pd.DataFrame(
        {
            "area": areas,
            "date": columns.parse_dates(columns.get_column(frame, date)),
            "exposure": columns.parse_numeric(columns.get_column(frame, name)),
        }
    )


def _parse_undated(observed: Days, exposure: Any) -> np.ndarray:
    """A fit stores its rows sorted, so accept only values that are evidently in that order."""
    row_count = len(observed.table)
    if np.shape(exposure) != (row_count,):
        raise ValueError(
            f"Without dates, exposure needs one value for each of the data's {row_count:,} rows. "
            + DATES_HINT
        )
    values = columns.parse_numeric(pd.Series(np.asarray(exposure), name=observed.source_name))
    pairs = pd.DataFrame({"observed": observed.source_values, "new": values}).dropna()
    if pairs.sort_values("observed").new.is_monotonic_increasing:
        return values.to_numpy()
    # Areas share their weather, so a correlation cannot show that they are in the right order.
    if not observed.area_codes.any():
        changes = pairs.diff()
        if changes.new.corr(changes.observed) > MIN_CHANGE_CORRELATION:
            return values.to_numpy()
    raise ValueError(
        "The new exposure has no dates and does not follow the observed one in order of area and "
        f"date, so its values may be in another order. {DATES_HINT}"
    )
