"""Detection of an ``expected`` column that is already a logarithm, as R's ``offset()`` takes."""

import re
from typing import NamedTuple

import numpy as np
import pandas as pd

from zoo.design import columns
from zoo.design.validation.rules import format_as_given_advice

# The logarithm of the world's population is 23.
MAX_LOGARITHM = 23
LOG_BASES = (np.e, 10)
LOG_NAME = re.compile(r"(^|[^a-z])(log|ln)(pop[a-z]*|exp[a-z]*)?([^a-z]|$)", re.IGNORECASE)
MIN_CLUSTER_COUNT = 10
MIN_Z_SCORE = 5
SLOPE_TOLERANCE = 0.25
TOTAL_TOLERANCE = 0.05
ADVICE = "expected= takes the denominator itself, not its logarithm: pass np.exp of the column."


class Slope(NamedTuple):
    """Change in the log count per unit of ``expected``."""

    estimate: float
    standard_error: float


def could_be_logarithm(expected: pd.Series) -> bool:
    return bool(expected.abs().max() <= MAX_LOGARITHM and (expected % 1 > 0).any())


def check_offset_values(expected: pd.Series) -> None:
    """Raise if the name or the values alone identify a logarithm."""
    if not could_be_logarithm(expected):
        return
    if (expected < 0).mean() > 0.05:
        columns.raise_for_invalid_rows(expected, expected < 0, "is not above zero", ADVICE)
    if LOG_NAME.search(str(expected.name)):
        _raise_logged_offset(expected, "its name says so")
    distinct = expected.unique()
    for base in LOG_BASES:
        powers = base**distinct
        # The tolerance allows for the 15 digits that R writes. Above 2e9 it would match by chance.
        is_integer = np.isclose(powers, powers.round(), rtol=2e-13, atol=0)
        if is_integer.all() and 2 <= powers.max() < 2e9:
            _raise_logged_offset(expected, "its antilogarithms are all whole numbers")


def check_offset_slope(
    expected: pd.Series, counts: np.ndarray, keys: pd.MultiIndex, covariates: np.ndarray
) -> None:
    """Raise if the counts are proportional to exp(expected), and clearly not to ``expected``.

    A population and a rate can share a trend by chance. So the evidence is the change from row to
    row, the differences between many areas, or a trend together with matching totals.
    """
    values, areas = expected.to_numpy(), pd.factorize(keys.codes[0])[0]
    sizes = np.bincount(areas)
    area_counts, area_values = (np.bincount(areas, x) / sizes for x in (counts, values))
    weights = np.sqrt(area_counts)[areas]
    response = (counts - area_counts[areas]) / weights.clip(1e-9)
    predictors = np.column_stack([values, covariates])
    predictors -= pd.DataFrame(predictors).groupby(areas).transform("mean").to_numpy()
    predictors *= weights[:, None]
    periods = keys.get_level_values("date").to_numpy("datetime64[D]").astype(int) // 14

    same_area = np.diff(areas) == 0
    differences = np.diff(predictors, axis=0)[same_area], np.diff(response)[same_area]
    slopes = [_estimate_slope(*differences, periods[1:][same_area])]
    if abs(counts.sum() / np.exp(values).sum() - 1) < TOTAL_TOLERANCE:
        slopes.append(_estimate_slope(predictors[:, :1], response, periods))
    if (has_cases := area_counts > 0).any():
        between = np.column_stack([area_values, np.ones(len(sizes))])[has_cases]
        slopes.append(
            _estimate_slope(between, np.log(area_counts[has_cases]), np.flatnonzero(has_cases))
        )

    proportional_slope = 1 / values.mean()
    for estimate, standard_error in filter(None, slopes):
        excess = estimate - proportional_slope
        is_too_steep = excess > max(MIN_Z_SCORE * standard_error, 1.5 * proportional_slope)
        if is_too_steep and np.isclose(estimate, np.log(LOG_BASES), rtol=SLOPE_TOLERANCE).any():
            _raise_logged_offset(
                expected,
                f"the counts vary as its power {estimate / proportional_slope:.1f}, not in "
                "proportion to it",
            )


def _estimate_slope(
    predictors: np.ndarray, response: np.ndarray, clusters: np.ndarray
) -> Slope | None:
    """Regress on all columns, and return the first one's slope with a cluster-robust error."""
    if len(response) < predictors.shape[1] + MIN_CLUSTER_COUNT:
        return None
    targets = np.column_stack([predictors[:, 0], response])
    others = predictors[:, 1:] / np.linalg.norm(predictors[:, 1:], axis=0).clip(1e-150)
    x, y = (targets - others @ np.linalg.lstsq(others, targets)[0]).T
    information = np.bincount(clusters - clusters.min(), x**2)
    if information.sum() < 1e-12:
        return None
    # A few steps in a population, as at each New Year, cannot support a robust standard error.
    if information.sum() ** 2 / np.sum(information**2) < MIN_CLUSTER_COUNT:
        return None
    estimate = x @ y / information.sum()
    scores = np.bincount(clusters - clusters.min(), x * (y - estimate * x))
    return Slope(estimate, np.linalg.norm(scores) / information.sum())


def _raise_logged_offset(expected: pd.Series, evidence: str) -> None:
    raise ValueError(
        f"Column {expected.name!r} looks like a logarithm: {evidence}. {ADVICE} "
        + format_as_given_advice(expected.name, "it is the denominator")
    )
