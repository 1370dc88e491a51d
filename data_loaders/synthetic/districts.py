"""Synthetic counts in a grid of districts, for the examples of spatial effects."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

CELL_DEGREES, DISTRICTS_PER_REGION, MAX_DISTRICT_COUNT = 0.1, 20, 5_000


@dataclass(frozen=True, repr=False)
class SyntheticDistricts:
    """Synthetic data on square districts. None of it describes a real place.

    Attributes:
        outlines: A Shapely polygon for each district.
        summers: Daily ``deaths`` and ``temp`` by ``area``, from June to August of two years.
        heat_slopes: Each district's true log relative risk for a degree above 24, on the same day.
        infections: Monthly ``cases``, ``population``, ``region`` and ``temp`` by ``area``. The true
            log relative risk for a degree is 0.1 one month later, and 0.05 two months later.
    """

    outlines: dict[str, Any]
    summers: pd.DataFrame
    heat_slopes: pd.Series
    infections: pd.DataFrame


def synthetic_districts(
    rows: int = 5, columns: int = 8, years: int = 6, seed: int = 0
) -> SyntheticDistricts:
    """Simulate heat deaths and infections on a grid, with ``years`` of infections."""
    import shapely

    if not (min(rows, columns, years) >= 2 and rows * columns <= MAX_DISTRICT_COUNT):
        raise ValueError(
            f"rows, columns and years must be at least 2, with at most {MAX_DISTRICT_COUNT:,} "
            f"districts; got rows={rows}, columns={columns} and years={years}."
        )
    rng, shape = np.random.default_rng(seed), (rows, columns)
    south, west = CELL_DEGREES * np.indices(shape).reshape(2, -1)
    names = pd.Index([f"D{index + 1:04}" for index in range(rows * columns)], name="area")
    boxes = shapely.box(west, south, west + CELL_DEGREES, south + CELL_DEGREES)
    slopes = pd.Series(0.04 + 0.015 * _draw_field(rng, shape), names, name="slope")
    return SyntheticDistricts(
        outlines=dict(zip(names, boxes, strict=True)),
        summers=_simulate_summers(rng, slopes),
        heat_slopes=slopes,
        infections=_simulate_infections(rng, names, shape, years),
    )


def _draw_field(rng: np.random.Generator, shape: tuple[int, int]) -> np.ndarray:
    """Return values with a variance near 1, of which 80% is smooth in space."""
    smooth = scipy.ndimage.gaussian_filter(rng.standard_normal(shape), 1.5)
    return (0.9 * (smooth - smooth.mean()) / smooth.std() + 0.45 * rng.normal(size=shape)).ravel()


def _draw_series(rng: np.random.Generator, length: int, persistence: float) -> np.ndarray:
    values = rng.standard_normal(length)
    for index in range(1, length):
        values[index] = (
            persistence * values[index - 1] + np.sqrt(1 - persistence**2) * values[index]
        )
    return values


def _simulate_summers(rng: np.random.Generator, slopes: pd.Series) -> pd.DataFrame:
    dates = pd.date_range("2021-06-01", "2022-08-31", name="date")
    dates = dates[dates.month.isin([6, 7, 8])]
    shape = len(slopes), len(dates)
    temp = (24 + 3 * _draw_series(rng, len(dates), 0.7) + rng.normal(size=shape)).round(1)
    log_rates = slopes.to_numpy()[:, None] * np.maximum(temp - 24, 0)
    log_rates += rng.normal(3, 0.3, (len(slopes), 1)) + 0.03 * _draw_series(rng, len(dates), 0.8)
    columns = {"deaths": rng.poisson(np.exp(log_rates)).ravel(), "temp": temp.ravel()}
    return pd.DataFrame(columns, pd.MultiIndex.from_product([slopes.index, dates])).reset_index()


def _simulate_infections(
    rng: np.random.Generator, names: pd.Index, shape: tuple[int, int], years: int
) -> pd.DataFrame:
    dates = pd.date_range("2001-01-01", periods=12 * years, freq="MS", name="date")
    regions, size = np.arange(len(names)) // DISTRICTS_PER_REGION, (len(names), len(dates))
    angles = 2 * np.pi * np.arange(len(dates)) / 12
    temp = 20 + 3 * np.cos(angles) + _draw_series(rng, len(dates), 0.5) + rng.normal(size=size)
    temp, population = temp.round(1), rng.lognormal(11, 0.5, (len(names), 1)).round()
    log_rates = 0.8 * np.cos(angles - rng.normal(2, 0.5, regions.max() + 1)[regions, None]) - 8.5
    log_rates += 0.1 * np.roll(temp - 20, 1, axis=1) + 0.05 * np.roll(temp - 20, 2, axis=1)
    by_year = np.column_stack([0.6 * _draw_field(rng, shape) for _ in range(years)])
    log_rates += by_year.repeat(12, axis=1) + 0.2 * _draw_series(rng, len(dates), 0.7)
    mean = population * np.exp(log_rates) * dates.days_in_month.to_numpy() / 30
    columns = {
        "region": np.repeat([f"R{index + 1:02}" for index in regions], len(dates)),
        "cases": rng.poisson(rng.gamma(3, mean / 3)).ravel(),
        "population": population.repeat(len(dates)),
        "temp": temp.ravel(),
    }
    return pd.DataFrame(columns, pd.MultiIndex.from_product([names, dates])).reset_index()
