"""Check overlap: the variation of the exposure that remains given the confounders."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from zoo.checks.diagnostics.finding import Finding
from zoo.effects.result import Effects
from zoo.graph.declaration import Declaration
from zoo.graph.term import Intercept, Linear, Role
from zoo.terms.lags import LagTerms
from zoo.terms.mediator import Exposure

MIN_OVERLAP_FRACTION = 0.1


def _build_adjustment_matrix(declaration: Declaration, exposure: np.ndarray) -> np.ndarray:
    """Return columns that predict ``exposure`` as the intercepts, strata and confounders do."""
    outcome = declaration.responses["outcome"]
    groups = [term.codes for term in outcome.get_terms(Intercept)]
    groups += [term.codes for term in outcome.strata]
    means = [pd.Series(exposure).groupby(codes).transform("mean") for codes in groups]
    confounders = [t.matrix.values for t in outcome.get_terms(Linear) if t.role is Role.CONFOUNDER]
    return np.column_stack([np.ones(len(exposure)), *means, *confounders])


def regress_exposure(
    declaration: Declaration,
) -> tuple[np.ndarray, np.ndarray, float] | None:
    """Return the exposure by row, its prediction from the confounders, and the residual sd."""
    exposures = [terms.get_history()[:, 0] for terms in declaration.find(LagTerms)]
    exposures += [exposure.values for exposure in declaration.find(Exposure)]
    if not exposures:
        return None
    exposure, predictors = exposures[0], _build_adjustment_matrix(declaration, exposures[0])
    predictors = predictors / np.linalg.norm(predictors, axis=0).clip(1e-150)
    slopes, _, rank, _ = np.linalg.lstsq(predictors, exposure)
    expected = predictors @ slopes
    sd = np.linalg.norm(exposure - expected) / np.sqrt(max(len(exposure) - rank, 1))
    return exposure, expected, float(sd)


def check_overlap(declaration: Declaration, effects: Effects) -> Iterator[Finding]:
    if not (regression := regress_exposure(declaration)):
        return
    exposure, expected, sd = regression
    low, high = np.quantile(exposure, [0.25, 0.75])
    if low == high or len(np.unique(exposure)) == 2:
        fraction, finding = _compute_episode_overlap(exposure, expected)
    else:
        fraction, finding = _compute_step_overlap(
            exposure, expected, 2.5 * sd, (high - low) / 2, effects
        )
    yield Finding(
        "overlap",
        fraction >= MIN_OVERLAP_FRACTION,
        finding,
        "The confounders all but determine the exposure, so the effect rests on the model's shape "
        "more than on comparable days. Drop a confounder that measures nearly the same thing.",
    )


def _compute_episode_overlap(exposure: np.ndarray, expected: np.ndarray) -> tuple[float, str]:
    """Return the fraction of exposed days with comparable unexposed days, and a message.

    For an exposure that is absent on most days, such as a heat wave or smoke.
    """
    is_exposed = exposure > exposure.min()
    fraction = np.mean(expected[is_exposed] <= np.quantile(expected[~is_exposed], 0.99))
    return float(fraction), (
        f"Given the confounders, {fraction:.0%} of the days with an exposure above "
        f"{exposure.min():.4g} have comparable days at {exposure.min():.4g}."
    )


def _compute_step_overlap(
    exposure: np.ndarray, expected: np.ndarray, max_residual: float, step: float, effects: Effects
) -> tuple[float, str]:
    """Return the minimum overlap of a level with one ``step`` nearer the reference, and a message.

    Distant levels, such as midwinter cold and mild, never overlap, but a curve links them through
    adjacent levels that do.
    """
    reference, levels = np.median(exposure) - step / 2, np.array([np.median(exposure) + step / 2])
    if "exposure" in effects.table and "reference" in effects.draws.attrs:
        reference, levels = effects.draws.attrs["reference"], effects.table["exposure"].unique()
    # Extreme levels are rare for any confounder values, which their intervals already reflect.
    levels = np.clip(levels, *np.quantile(exposure, [0.05, 0.95]))
    nearer = levels - np.clip(levels - reference, -step, step)
    at_level, at_nearer = (np.abs(x[:, None] - expected) < max_residual for x in (levels, nearer))
    fractions = np.sum(at_level & at_nearer, axis=1) / at_level.sum(axis=1).clip(1)
    min_index = fractions.argmin()
    return float(fractions[min_index]), (
        f"Given the confounders, an exposure of {nearer[min_index]:.4g} is plausible on "
        f"{fractions[min_index]:.0%} of the days on which {levels[min_index]:.4g} is."
    )
