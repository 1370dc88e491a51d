"""Weakly informative default priors, scaled to the data so that they are invariant to units."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import scipy

from zoo.design.matrix import Matrix
from zoo.families import IDENTITY, LOG
from zoo.graph.declaration import Declaration
from zoo.graph.response import Response
from zoo.graph.term import GaussianEffect, GroupEffect, Intercept, Linear, PenalisedLinear
from zoo.priors import Prior

# The prior sd of the effect of a change of one column scale: on the scale of a log or a logit
# link, and in sds of the response for the identity link.
COUNT_SPREAD, MEASUREMENT_SPREAD = 2.5, 10
# As fractions of that sd: the prior scale of a date effect's sd, and the value that any other
# random effect's sd exceeds with this probability.
DATE_EFFECT_FRACTION, RANDOM_EFFECT_FRACTION, TAIL_PROBABILITY = 0.1, 0.4, 0.01
# Chipman, George and McCulloch's defaults for a residual sd.
NU, PROBABILITY_BELOW_OLS_SD = 3, 0.9


def create_weak_normal(matrix: Matrix, effect_sd: float = COUNT_SPREAD) -> Prior:
    # A counterfactual's column may be constant.
    scales = np.where(matrix.scales == 0, 1.0, matrix.scales)
    return Prior("Normal", mu=np.zeros_like(scales), sigma=effect_sd / scales)


def create_date_effect_sd_prior(effect_sd: float = COUNT_SPREAD) -> Prior:
    return Prior("HalfNormal", sigma=DATE_EFFECT_FRACTION * effect_sd)


def create_random_effect_sd_prior(effect_sd: float = COUNT_SPREAD) -> Prior:
    """Return the penalised-complexity prior, whose tail allows for the sds of an infection."""
    return Prior("Exponential", lam=-np.log(TAIL_PROBABILITY) / RANDOM_EFFECT_FRACTION / effect_sd)


def compute_intercept_sd(others: Sequence[Matrix], effect_sd: float) -> float:
    """Return a prior sd wide enough to offset columns with means far from zero, such as kelvins."""
    offsets = [effect_sd / matrix.scales * matrix.values.mean(axis=0) for matrix in others]
    return float(np.hypot(effect_sd, np.linalg.norm(np.concatenate([[], *offsets]))))


def create_residual_sd_prior(column: str, inputs: np.ndarray, response: np.ndarray) -> Prior:
    scale = compute_least_squares_sd(column, inputs, response)
    scale_factor = np.sqrt(scipy.special.chdtri(NU, PROBABILITY_BELOW_OLS_SD) / NU)
    return Prior("InverseChi", nu=NU, scale=scale * scale_factor)


def compute_least_squares_sd(column: str, inputs: np.ndarray, response: np.ndarray) -> float:
    """Return the residual sd of a least-squares regression, which may be rank-deficient."""
    input_sds = inputs.std(axis=0)
    standardized = (inputs - inputs.mean(axis=0)) / np.where(input_sds > 0, input_sds, 1)
    centred = response - response.mean()
    slopes, _, rank, _ = np.linalg.lstsq(standardized, centred, rcond=1e-9)
    sd = np.linalg.norm(centred - standardized @ slopes) / np.sqrt(max(1, len(response) - rank - 1))
    if not sd > 1e-7 * response.std():
        raise ValueError(f"{column!r} is constant, or collinear with the terms that predict it.")
    return float(sd)


def scale_default_priors(response: Response, declaration: Declaration) -> None:
    """Scale the default priors of the terms of `response`, which were declared before it."""
    link = response.family.link
    effect_sd, units = COUNT_SPREAD, f"{link.name} {response.column}"
    if link == IDENTITY:
        effect_sd = MEASUREMENT_SPREAD * response.observed[response.training_rows].std()
        units = f"units of {response.column}"

    def revise_prior(name: str, prior: Prior | None) -> None:
        parameter = declaration.priors.parameters[name]
        parameter = replace(parameter, units=f"{units} {parameter.units}".strip())
        declaration.priors.put(parameter, declaration.priors[name])
        if prior is not None:
            declaration.revise_default(name, prior)

    for linear in response.get_terms(Linear):
        if isinstance(linear, PenalisedLinear):
            revise_prior(linear.parameter_names["sd"], Prior.from_value(effect_sd))
            continue
        weak_prior = create_weak_normal(linear.matrix, effect_sd)
        if not declaration.priors.parameters[linear.name].dim:
            weak_prior = Prior("Normal", mu=0, sigma=weak_prior.parameters["sigma"][0])
        revise_prior(linear.name, None if declaration.priors[linear.name].is_nested else weak_prior)
    for effect in response.get_terms(GaussianEffect):
        is_temporal = isinstance(effect, GroupEffect) and (effect.is_by_date or effect.persistence)
        create_prior = create_date_effect_sd_prior if is_temporal else create_random_effect_sd_prior
        for name in effect.sd_names:
            revise_prior(name, create_prior(effect_sd))
    for intercept in response.get_terms(Intercept):
        sigma = compute_intercept_sd(
            [term.matrix for term in response.get_terms(Linear)], effect_sd
        )
        centres = _compute_crude_intercepts(response, intercept)
        if intercept.size == 1:
            revise_prior(intercept.name, Prior("Normal", mu=centres[0], sigma=sigma))
        else:
            revise_prior(
                intercept.name, Prior("Normal", mu=centres, sigma=np.full(len(centres), sigma))
            )


def _compute_crude_intercepts(response: Response, intercept: Intercept) -> np.ndarray:
    """Return each group's crude mean, on the scale of the link and without the offset."""
    family, rows = response.family, response.training_rows

    def sum_by_group(values: np.ndarray) -> np.ndarray:
        return np.bincount(intercept.codes[rows], values[rows], intercept.size)

    sizes = sum_by_group(np.ones(len(response.offset))).clip(1)
    if family.link == IDENTITY and not family.has_trials:
        return sum_by_group(response.observed - response.offset) / sizes
    # A pseudo-observation keeps the result finite for a group with no case.
    totals = sum_by_group(response.observed)
    if family.link == LOG and not family.has_trials:
        expected = np.exp(response.offset)
        pseudo_total = 0.5 if family.is_count else response.observed[rows].mean() / 2
        return np.log((totals + pseudo_total) / (sum_by_group(expected) + expected.mean() / 2))
    proportions = (totals + 0.5) / (sum_by_group(response.trials) + 1)
    return family.link.apply(proportions) - sum_by_group(response.offset) / sizes
