"""Checks for common data errors, each of which would give a plausible but wrong result.

Each check passes or raises a ValueError that names the argument that resolves it.
"""

import numpy as np
import pandas as pd

from data_loaders.missing_codes import find_suspected_codes
from zoo.design import columns, periods
from zoo.design.time_index import TimeIndex

MAX_BLANK_FRACTION = 0.2


def format_as_given_advice(name: object, condition: str) -> str:
    return f"If {condition}, pass as_given=[{name!r}]."


def check_missing_codes(values: pd.Series) -> None:
    """Raise on missing-value codes such as -999, which bias a slope towards zero."""
    parsed = columns.coerce_to_floats(values)
    codes = find_suspected_codes(parsed)
    codes_text = ", ".join(f"{code:.7g}" for code in codes)
    columns.raise_for_invalid_rows(
        values,
        np.isin(parsed, codes),
        "has what looks like a code for a missing value, far from its other values",
        f"To treat those as missing, pass missing={{{values.name!r}: [{codes_text}]}}. "
        + format_as_given_advice(values.name, "they are real"),
    )


def check_spellings(values: pd.Series) -> None:
    """Raise if one area or category has two spellings, which would be fitted as two levels."""
    spellings = values.dropna().drop_duplicates().astype(object).astype(str).drop_duplicates()
    spellings = spellings.reset_index(drop=True)
    normalized = (
        spellings.str.strip().str.casefold().str.replace(r"^0*(\d+)(\.0+)?$", r"\1", regex=True)
    )
    if (repeated := normalized.duplicated()).any():
        first, second = spellings[normalized == normalized[repeated].iloc[0]].iloc[:2]
        raise ValueError(
            f"Column {values.name!r} has both {first!r} and {second!r}, which would count as two. "
            "Write them in one way; codes keep their leading zeros if they are read as text. "
            + format_as_given_advice(values.name, "they do differ")
        )


def check_blank_category(values: pd.Series) -> None:
    """Raise if over `MAX_BLANK_FRACTION` of a category is blank, which would drop those rows."""
    blank = values.isna()
    if blank.mean() > MAX_BLANK_FRACTION:
        raise ValueError(
            f"Column {values.name!r} holds categories, and is blank in {blank.sum():,} of "
            f"{len(values):,} rows, which would be dropped. If blank means an ordinary day, give "
            "it a level of its own with .fillna(), such as 'none'. "
            + format_as_given_advice(values.name, "those rows should be dropped")
        )


def check_lag_spacing(index: TimeIndex, lags: list[int], unit: str, date: str) -> None:
    """Raise if `lags`, which count `unit`, do not match the spacing of the rows."""
    if not any(lags):
        return
    if index.step == "month" and unit == "day":
        raise ValueError(
            "The rows are months or more apart. Lags count days and months differ in length, so "
            f"a lag of {max(lags)} would drop the rows of some months and keep others. Pass "
            "lag_unit='month' to count lags in months, or use lags=0 and no lag() in formulas. "
            + format_as_given_advice(date, "those rows should be dropped")
        )
    spacing = index.get_spacing(unit)
    if misaligned_lags := [lag for lag in lags if lag % spacing]:
        advice = f"Use multiples of {spacing}, such as lags=[0, {spacing}], or lags=0."
        if unit != index.step:
            advice += f" To count lags in {index.step}s, pass lag_unit={index.step!r}."
        raise ValueError(
            f"The rows are {spacing} {unit}s apart and lags count {unit}s, so no row has a lag of "
            f"{misaligned_lags[0]}. {advice}"
        )


def check_period_lengths(
    dates: pd.Series, index: TimeIndex, is_used: np.ndarray, expected: np.ndarray | None
) -> None:
    """Raise if the used rows are weeks or dekads of unequal length that `expected` ignores."""
    lengths = index.period_days[is_used]
    if index.step == "month" or len(np.unique(lengths)) < 2:
        return
    if expected is not None and periods.follows_period_lengths(index, expected):
        return
    median_length = np.median(index.period_days)
    columns.raise_for_invalid_rows(
        dates,
        is_used & (index.period_days != median_length),
        f"implies periods of unequal length, from {lengths.min():g} to {lengths.max():g} days, "
        f"and some counts do not cover {median_length:g} days",
        "Pass expected= with each row's number of days or person-days, or drop those rows. "
        + format_as_given_advice(dates.name, "every count covers the same number of days"),
    )


def check_not_function_of_exposure(
    values: pd.Series, exposures: np.ndarray, role: str, name: str
) -> None:
    """Raise if ``values`` is a function of the exposure, and so would absorb part of its effect.

    ``exposures`` has a column for each form of the exposure, such as each lag, and ``name`` is the
    column of the data that ``values`` come from.
    """
    if any(_is_function(values, exposure) for exposure in exposures.T):
        raise ValueError(
            f"The term {values.name!r} is a function of {role}, as its bands or its square would "
            "be. It would take part of the effect, and leave the reported one too small or too "
            "large. Remove it from the formula. "
            + format_as_given_advice(name, "you want only the effect that remains beside it")
        )


def _is_function(values: pd.Series, exposure: np.ndarray) -> bool:
    """Return whether `values`, sorted by `exposure`, has at most two turning points."""
    order = np.argsort(exposure, kind="stable")
    # Single precision makes ties of running means that differ only by rounding.
    ranks = np.unique(exposure[order].astype(np.float32), return_inverse=True)[1]
    if values.dtype.kind in "biuf":
        ordered = values.to_numpy(float)[order]
    else:
        ordered = pd.factorize(values.iloc[order])[0].astype(float)
    # Bands that were cut before the exposure was rounded are mixed at their edges.
    mixed = np.isin(ranks, ranks[1:][(np.diff(ranks) == 0) & (np.diff(ordered) != 0)])
    ordered = ordered[~mixed]
    if ranks[-1] < 10 or mixed.mean() > 0.25:
        return False
    # An indicator of a few days is a function of any exposure whose values are distinct.
    if len(ordered) - np.unique(ordered, return_counts=True)[1].max() < 10:
        return False
    steps = np.diff(ordered)
    turning_point_count = np.count_nonzero(np.diff(np.sign(steps[steps != 0])))
    return bool(turning_point_count <= 2)
