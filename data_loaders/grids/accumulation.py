"""Variables such as precipitation, whose values are totals over a period before the timestamp."""

from __future__ import annotations

import re
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

if TYPE_CHECKING:
    import xarray as xr

SINCE_00UTC = "since_00utc"
NO_ACCUMULATION = "none"
PERIOD = re.compile(r"[1-9]\d*(h|min)")
# Files from ECMWF's grib_to_netcdf have no GRIB_stepType, so only the name and units identify them.
NON_NEGATIVE_NAMES = {"tp", "cp", "lsp", "sf", "ro", "sro", "ssrd", "strd", "fdir", "uvb"}
SIGNED_NAMES = {"e", "pev", "ssr", "str", "sshf", "slhf"}
ECMWF_UNITS = {"m", "m of water equivalent", "J m**-2"}
# Packing makes a running total decrease slightly. This is relative to the largest value.
PACKING_TOLERANCE = 0.01
# Per-step totals do not increase this many times without one decrease.
MIN_INCREASE_COUNT = 12


def validate_accumulation(accumulation: str | None) -> None:
    if accumulation in (None, SINCE_00UTC, NO_ACCUMULATION) or PERIOD.fullmatch(str(accumulation)):
        return
    raise ValueError(
        f"accumulation must be a period such as '1h', {SINCE_00UTC!r} or {NO_ACCUMULATION!r}, "
        f"not {accumulation!r}."
    )


def raise_if_accumulated(variable: xr.DataArray, steps: pd.DataFrame, source: str) -> None:
    """Require ``accumulation`` for an accumulated variable whose periods the file omits."""
    has_ecmwf_name = variable.name in NON_NEGATIVE_NAMES | SIGNED_NAMES
    is_accumulated = variable.attrs.get("GRIB_stepType") == "accum" or (
        has_ecmwf_name and variable.attrs.get("units") in ECMWF_UNITS
    )
    if is_accumulated and steps.start.hasnans:
        raise ValueError(
            f"{source}: {variable.name!r} is accumulated, but the file does not state over which "
            "period. Pass accumulation='1h' if each value is the total of the hour before its "
            f"timestamp (ERA5), accumulation={SINCE_00UTC!r} if it is a running total from 00 UTC "
            f"(ERA5-Land), or accumulation={NO_ACCUMULATION!r} if it is already the total of its "
            "own date."
        )


def set_accumulation_bounds(steps: pd.DataFrame, accumulation: str) -> pd.DataFrame:
    """Set ``start`` and ``end`` to the period that each step covers once it is de-accumulated."""
    end = steps.end.fillna(steps.time)
    spacings = end.drop_duplicates().sort_values().diff().dropna()
    day = pd.Timedelta(days=1)
    if accumulation == SINCE_00UTC:
        period = min(spacings.min(), day) if len(spacings) else day
        if day % period or ((end - end.dt.normalize()) % period).any():
            raise ValueError(
                f"accumulation={SINCE_00UTC!r} requires evenly spaced steps that include 00 UTC, "
                "which holds the previous day's total. Download those steps."
            )
    else:
        period = pd.Timedelta(accumulation)
        if period > day or (len(spacings) and spacings.min() != period):
            raise ValueError(
                f"accumulation={accumulation!r} must be at most '24h' and equal the grid's time "
                f"step, which is {spacings.min()}. Download every step, or correct accumulation=."
            )
    return steps.assign(start=end - period, end=end)


def compute_increments(totals: np.ndarray, steps: pd.DataFrame) -> np.ndarray:
    """Difference running totals of shape (step, cell). NaN where the previous step is absent."""
    increments = np.diff(totals, axis=0, prepend=np.nan)
    increments[steps.start != steps.end.shift()] = np.nan
    is_reset = (steps.start == steps.start.dt.normalize()).to_numpy()
    increments[is_reset] = totals[is_reset]
    return increments


def check_accumulation(
    values: np.ndarray, steps: pd.DataFrame, name: str, accumulation: str
) -> None:
    """Raise if a non-negative quantity contradicts ``accumulation``: the error is about 12-fold."""
    if name not in NON_NEGATIVE_NAMES:
        return
    totals = np.nansum(values, axis=1)
    cell_counts = pd.Series(np.isfinite(values).sum(axis=1), steps.index)
    is_comparable = (
        (steps.start == steps.end.shift())
        & (steps.start != steps.start.dt.normalize())
        & (cell_counts == cell_counts.shift())
    )
    changes = np.diff(totals, prepend=np.nan)[is_comparable]
    tolerance = PACKING_TOLERANCE * totals.max()
    decrease_count, increase_count = (changes < -tolerance).sum(), (changes > tolerance).sum()
    if accumulation == SINCE_00UTC and decrease_count > increase_count / 4 and decrease_count > 1:
        raise ValueError(
            f"{name!r} decreases within a UTC day, so it is not a running total. For ERA5, pass "
            "accumulation='1h'."
        )
    if accumulation != SINCE_00UTC and not decrease_count and increase_count >= MIN_INCREASE_COUNT:
        raise ValueError(
            f"{name!r} never decreases within a UTC day, so it is a running total. For ERA5-Land, "
            f"pass accumulation={SINCE_00UTC!r}."
        )
