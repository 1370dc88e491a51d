"""Checks that new rows are of the same kind as the fitted ones. Each returns any cautions."""

from typing import Any

import numpy as np
import pandas as pd

from zoo.design import columns
from zoo.design.design import Design
from zoo.design.time_index import TimeIndex, format_duration

# A larger factor between fitted and new populations or counts suggests other units.
MAX_SCALE_FACTOR = 3


def check_time_step(design: Design, keys: pd.MultiIndex) -> list[str]:
    """Raise unless the rows at `keys` continue the fitted weeks or months."""
    fitted, new = design.outcome_time_index, TimeIndex.from_keys(keys)
    has_gaps = len(new.compute_gaps("day")) > 0
    if fitted.step == "day":
        if has_gaps and new.median_gap_days > fitted.median_gap_days + 1:
            return [
                "the rows of new_data are far apart, but each is taken to cover one fitted step."
            ]
        return []
    merged = TimeIndex.from_keys(design.table.keys[design.outcome_positions].union(keys))
    is_same_step = (merged.step, merged.stride) == (fitted.step, fitted.stride)
    if not is_same_step or (has_gaps and new.step != fitted.step):
        raise ValueError(
            f"Each fitted row covers {format_duration(fitted.stride, fitted.step)}, and the last "
            f"is dated {fitted.dates.max():%Y-%m-%d}. new_data must have such rows, dated at the "
            f"same point of the {fitted.step}; its first date is {new.dates.min():%Y-%m-%d}, and "
            f"its median gap in days is {new.median_gap_days:g}."
        )
    return []


def check_values(model: Any, stored: pd.Series, values: pd.Series) -> list[str]:
    """Raise for `values` that suggest other units than `stored`, or a missing-value code."""
    if columns.is_categorical(stored) or stored.name in model.as_given:
        return []
    fitted = columns.parse_numeric(stored)
    advice = (
        "Check its units, and empty any cell that holds a missing-value code. If the values are "
        f"right, fit the model with as_given=[{stored.name!r}]."
    )
    if stored.name in (model.expected, model.trials):
        by_area = fitted.groupby(level="area").agg(["min", "max"])
        low, high = by_area.loc[values.index.get_level_values("area")].to_numpy().T
        is_invalid = (values < low / MAX_SCALE_FACTOR) | (values > high * MAX_SCALE_FACTOR)
        problem = f"of new_data is beyond its area's fitted range by a factor of {MAX_SCALE_FACTOR}"
        columns.raise_for_invalid_rows(values, is_invalid, problem, advice)
        return []
    if _is_time_index(fitted) and fitted.nunique() > fitted.index.levshape[1] / 2:
        if not _is_time_index(pd.concat([fitted, values])):
            raise ValueError(
                f"Column {stored.name!r} rises with the date in the fitted rows, and new_data must "
                f"continue it. It was {fitted.max():.6g} on the last fitted date."
            )
        return []
    low, high = fitted.min(), fitted.max()
    distances = np.maximum(low - values, values - high)
    problem = f"of new_data is far outside the fitted range, {low:.4g} to {high:.4g}"
    columns.raise_for_invalid_rows(values, (distances > high - low) & (high > low), problem, advice)
    if not (count := (distances > 0).sum()):
        return []
    label = model.display.get_label(stored.name)
    return [f"{label} is outside the fitted range, {low:.4g} to {high:.4g}, in {count:,} rows."]


def check_outcome_scale(table: pd.DataFrame) -> list[str]:
    observed, predicted = table.dropna(subset="observed")[["observed", "mean"]].sum()
    if predicted < 30 or 1 / MAX_SCALE_FACTOR < observed / predicted < MAX_SCALE_FACTOR:
        return []
    return [
        f"the observed total is {observed / predicted:.2g} times the predicted one. Check that the "
        "rows cover the same period and population as the fitted ones."
    ]


def _is_time_index(values: pd.Series) -> bool:
    return is_function_of_time(values.to_numpy(), values.index.get_level_values("date"))


def is_function_of_time(values: np.ndarray, dates: pd.Index) -> bool:
    """Return whether `values` have one value for each date, and never fall as the date rises."""
    table = pd.DataFrame({"day": dates.to_numpy("datetime64[D]").astype(float), "value": values})
    table = table.dropna().drop_duplicates().sort_values("day")
    if table.day.duplicated().any() or not table.value.is_monotonic_increasing:
        return False
    return table.value.nunique() > 2
