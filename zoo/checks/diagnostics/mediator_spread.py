"""Check whether heteroscedasticity of the mediator affects the indirect effect.

With ``mediator_errors="normal"`` the error variance is constant. The risk is convex in the
mediator, so a larger variance raises the mean count and the standard error of the mediator's mean.
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from zoo.checks.diagnostics.finding import Finding
from zoo.design.time_index import DAYS_PER_STEP
from zoo.effects.mediation.natural import mediation_effects
from zoo.effects.mediation.pathways import uses_empirical_errors
from zoo.effects.result import Effects
from zoo.fits.draws import get_draws, thin_draws
from zoo.fits.record import get_cached_model
from zoo.graph.draws import Draws
from zoo.graph.response import Response
from zoo.terms.mediator import MediatorTerm

NEIGHBOUR_FRACTION, STEPS_PER_BLOCK = 0.2, 14
# The indirect effect's true error may exceed its reported sd by this factor.
TOLERANCE = 1.1


class LocalResiduals(NamedTuple):
    """A mediator's residuals on the days nearest an exposure, and nearest the reference."""

    level: float
    reference: float
    at_level: np.ndarray
    at_reference: np.ndarray
    overall_variance: float
    z_score: float


def check_mediator_spread(idata: xr.DataTree, effects: Effects) -> Iterator[Finding]:
    declaration = get_cached_model(idata).declaration
    block_days = STEPS_PER_BLOCK * DAYS_PER_STEP[declaration.design.outcome_time_index.step]
    for term in declaration.find(MediatorTerm):
        response = declaration.responses[term.name]
        residuals = _compute_marginal_residuals(response, get_draws(idata))
        exposure = term.exposure.values[response.training_rows]
        reference, levels = np.median(exposure), np.quantile(exposure, [0.95])
        if "exposure" in effects.table and "reference" in effects.draws.attrs:
            reference, levels = effects.draws.attrs["reference"], effects.table["exposure"]
        blocks = response.days[response.training_rows] // block_days
        extreme_levels = (levels.min(), levels.max())
        candidates = [
            _compute_local_residuals(residuals, exposure, blocks, level, reference)
            for level in extreme_levels
        ]
        yield _build_finding(idata, term, max(candidates, key=lambda local: abs(local.z_score)))


def _compute_marginal_residuals(response: Response, draws: xr.Dataset) -> np.ndarray:
    """Return residuals including autoregressive terms, which the g-formula averages over too."""
    rows, autoregression_names = (
        response.training_rows,
        [term.name for term in response.autoregressions],
    )
    means = response.compute_predictor(
        Draws(thin_draws(draws, 100)), rows, without=autoregression_names
    )
    residuals = response.observed[rows] - means.mean(axis=0)
    return residuals - residuals.mean()


def _compute_local_residuals(
    residuals: np.ndarray, exposure: np.ndarray, blocks: np.ndarray, level: float, reference: float
) -> LocalResiduals:
    near_level, near_reference = (
        distance <= np.quantile(distance, NEIGHBOUR_FRACTION)
        for distance in (np.abs(exposure - level), np.abs(exposure - reference))
    )
    weights = near_level / near_level.sum() - near_reference / near_reference.sum()
    squares = residuals**2
    group_mean = np.where(near_level, squares[near_level].mean(), squares[near_reference].mean())
    # Summed within blocks of rows, because the residuals are autocorrelated.
    standard_error = np.linalg.norm(
        pd.Series(weights * (squares - group_mean)).groupby(blocks).sum()
    )
    z_score = weights @ squares / standard_error if standard_error > 0 else 0.0
    near = residuals[near_level], residuals[near_reference]
    return LocalResiduals(level, reference, *near, squares.mean(), z_score)


def _build_finding(idata: xr.DataTree, term: MediatorTerm, local: LocalResiduals) -> Finding:
    get_label = get_cached_model(idata).display.get_label
    finding = (
        f"The residual sd of {get_label(term.column)} is {local.at_level.std():.3g} where "
        f"{get_label(term.exposure.name)} is near {local.level:.4g}, and "
        f"{local.at_reference.std():.3g} near {local.reference:.4g}."
    )
    factor = 1.0
    if uses_empirical_errors(get_cached_model(idata), get_draws(idata)):
        finding += " The effects use the residuals' distribution at each exposure."
    elif abs(local.z_score) > 3:
        bias, factor = _estimate_effect_error(idata, term, local)
        finding += (
            f" The model takes one spread, which leaves out a factor of about {np.exp(bias):.4f} "
            f"from the indirect effect there, whose error is about {factor:.1f} times its sd."
        )
    return Finding(
        f"spread of the {term.name}",
        factor < TOLERANCE,
        finding,
        "The mediator is not normal with one variance, so the indirect and total effects are "
        "unreliable. Fit again with mediator_errors='empirical'.",
    )


def _estimate_effect_error(
    idata: xr.DataTree, term: MediatorTerm, local: LocalResiduals
) -> tuple[float, float]:
    """Return the log indirect effect's bias, and the ratio of its RMSE to its reported sd."""
    draws, level = get_draws(idata), np.array([local.level])
    centre, sd = term.values.mean(), np.sqrt(local.overall_variance)
    low, high = (term.compute_log_risk(draws, level, centre + side * sd / 2) for side in (-1, 1))
    slopes = (high - low).ravel() / sd
    at_level, at_reference = (
        np.log(np.mean(np.exp(slopes.mean() * (residuals - residuals.mean()))))
        for residuals in (local.at_level, local.at_reference)
    )
    bias = at_level - at_reference

    effects = mediation_effects(idata, values=[local.level], reference_value=local.reference)
    indirect = np.log(effects.draws.sel(effect="TNIE").values.ravel())
    # The effect's variance that the slope does not explain is due to the mediator regression.
    mediator_fraction = 1 - np.corrcoef(indirect, slopes)[0, 1] ** 2
    local_variance = (local.at_level.var() + local.at_reference.var()) / 2
    variance_ratio = local_variance / local.overall_variance
    mse_ratio = 1 + mediator_fraction * (variance_ratio - 1) + bias**2 / indirect.var()
    return float(bias), float(np.sqrt(mse_ratio))
