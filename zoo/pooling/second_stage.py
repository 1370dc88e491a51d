"""The meta-regression of the cities' estimates: its predictors, priors and sampling errors."""

import hashlib
import json
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor

from zoo._compat import INTERPRETED_MODE
from zoo.arguments import validate_choice
from zoo.effects.influence import Influence
from zoo.inference.settings import create_rng
from zoo.pooling.meta.hierarchy import Hierarchy, sum_by_group
from zoo.pooling.meta.posterior import MetaDraws
from zoo.pooling.meta.regression import MetaRegression
from zoo.pooling.meta.sampling_errors import SamplingErrors
from zoo.pooling.predictors import PredictorCoding
from zoo.priors import Prior

MIN_DRAW_COUNT = 100
MIN_WEEK_COUNT = 20

type Sampler = Callable[[MetaRegression, np.ndarray, SamplingErrors, Any], MetaDraws]


@dataclass(frozen=True)
class Estimate:
    """One city's posterior, which the second stage takes to be normal."""

    mean: np.ndarray
    covariance: np.ndarray
    influence: pd.DataFrame | None

    @classmethod
    def from_draws(cls, city: str, draws: np.ndarray, influence: Influence | None) -> Estimate:
        """Summarize `draws`, which has shape (draw, quantity)."""
        if len(draws) < MIN_DRAW_COUNT:
            raise ValueError(
                f"{city!r} has {len(draws)} draws, and pooling needs at least {MIN_DRAW_COUNT}."
            )
        covariance = np.atleast_2d(np.cov(draws.T))
        return cls(draws.mean(axis=0), covariance, None if influence is None else influence.weekly)

    def transform(self, matrix: np.ndarray) -> Estimate:
        """Return the estimate of ``matrix @ quantities``."""
        influence = None if self.influence is None else self.influence @ matrix.T
        return Estimate(matrix @ self.mean, matrix @ self.covariance @ matrix.T, influence)


@dataclass(frozen=True)
class SecondStageResult:
    """A second stage's draws, with their description and cautions."""

    draws: MetaDraws
    covariances: np.ndarray  # of each row's estimate
    city_estimates: list[Estimate]  # each city's rows combined, before pooling
    origin: str
    description: str
    cautions: list[str]


class SecondStage:
    """The arguments of `zoo.pool`, validated."""

    def __init__(
        self,
        row_names: list[str],
        hierarchy: Hierarchy,
        predictors: pd.DataFrame,
        priors: Mapping[str, Any],
        independent: bool,
        seed: int,
    ) -> None:
        self.row_names, self.independent, self._seed = row_names, independent, seed
        self.coding = PredictorCoding.from_table(predictors)
        self.x, self.predictor_names = (
            self.coding.build_matrix(predictors),
            list(self.coding.centres),
        )
        for name in priors:
            validate_choice("The name of each prior", name, ("mean", "predictors", "tau"))
        if "predictors" in priors and not self.predictor_names:
            raise ValueError("priors has the key 'predictors', but predictors= has no columns.")
        self.priors = {name: Prior.from_value(prior) for name, prior in priors.items()}
        mean = _parse_normal_prior("mean", self.priors.get("mean"), 1)
        slopes = _parse_normal_prior(
            "predictors", self.priors.get("predictors"), len(self.predictor_names)
        )
        prior_means, precisions = np.c_[mean, slopes]
        self.regression = MetaRegression(
            self.x, hierarchy, prior_means, precisions, _parse_tau_prior(self.priors.get("tau"))
        )

    def run(self, sampler: Sampler, estimates: Sequence[Estimate]) -> SecondStageResult:
        y = np.array([estimate.mean for estimate in estimates])
        errors, cautions = self._estimate_errors(estimates)
        # Two results from one seed, such as two age groups', must not share a random stream.
        priors = {name: prior.to_dict() for name, prior in self.priors.items()}
        settings = json.dumps(
            [self.row_names, priors, self.independent, self._seed], sort_keys=True
        )
        # Single precision, so that the rounding of a CSV file leaves the stream unchanged.
        inputs = settings.encode() + np.hstack([y, self.x]).astype(np.float32).tobytes()
        origin = hashlib.sha256(inputs).hexdigest()[:16]
        draws = sampler(self.regression, y, errors, create_rng(self._seed, f"pool {origin}"))
        hierarchy = self.regression.hierarchy
        description = f"Pooled over {len(hierarchy.cities)} cities, "
        if hierarchy.has_repeated_rows or len(hierarchy.names) > 1:
            levels = " within each ".join(reversed(hierarchy.names))
            description = f"Pooled with a random effect for each {levels}, over {len(y)} estimates "
        if self.independent:
            description += "taken to be independent"
        else:
            description += f"whose errors correlate at {errors.correlation.mean():z.2f} on average"
        by_city = _combine_rows(hierarchy, estimates)
        return SecondStageResult(draws, errors.covariances, by_city, origin, description, cautions)

    def _estimate_errors(self, estimates: Sequence[Estimate]) -> tuple[SamplingErrors, list[str]]:
        covariances = np.array([estimate.covariance for estimate in estimates])
        if self.independent:
            return SamplingErrors.independent(covariances), []
        influences = []
        for city, estimate in zip(self.row_names, estimates, strict=True):
            if estimate.influence is None:
                raise ValueError(
                    f"The effects of {city!r} were not computed directly from a fit, so their "
                    "correlation with other cities' is unknown. If the cities share no dates or "
                    "are far apart, pass independent=True."
                )
            influences.append(estimate.influence)
        cautions = []
        if (week_count := np.median([len(table) for table in influences])) < MIN_WEEK_COUNT:
            cautions.append(
                f"with only {week_count:.0f} weeks in a city, the correlation between cities is "
                "poorly estimated, and the intervals may be too narrow."
            )
        return SamplingErrors.from_influence(covariances, influences), cautions


def _combine_rows(hierarchy: Hierarchy, estimates: Sequence[Estimate]) -> list[Estimate]:
    """Return each city's precision-weighted mean of its rows."""
    if not hierarchy.has_repeated_rows:
        return list(estimates)
    precisions, codes = np.linalg.inv([x.covariance for x in estimates]), hierarchy.codes[-1]
    covariances = np.linalg.inv(sum_by_group(precisions, codes, 0))
    totals = sum_by_group(np.matvec(precisions, [x.mean for x in estimates]), codes, 0)
    return [Estimate(x @ total, x, None) for x, total in zip(covariances, totals, strict=True)]


def compute_heterogeneity(between: np.ndarray, within: np.ndarray | float) -> np.ndarray:
    """Replace axis 1 of the variances `between`, the level, by the measures of heterogeneity.

    Those are tau and I2 for all levels together, and then each level's tau if there are several.
    """
    total = between.sum(axis=1, keepdims=True)
    by_level = [np.sqrt(between)] if between.shape[1] > 1 else []
    return np.concatenate([np.sqrt(total), total / (total + within), *by_level], axis=1)


def compute_typical_variance(variances: np.ndarray) -> np.ndarray:
    """Return Higgins and Thompson's typical within-city variance."""
    weights = 1 / variances.clip(1e-24)
    total = weights.sum(axis=0)
    return (len(weights) - 1) / (total - np.sum(weights**2, axis=0) / total)


def _parse_normal_prior(name: str, prior: Prior | None, size: int) -> np.ndarray:
    """Return the means and the precisions of `prior`, with shape (2, size)."""
    if prior is None or prior.distribution == "Flat":
        return np.zeros((2, size))
    if prior.distribution != "Normal" or prior.is_nested or set(prior.parameters) - {"mu", "sigma"}:
        raise ValueError(
            f"The prior of {name} must be Flat, or Normal with numeric mu and sigma; got {prior}."
        )
    mu, sigma = prior.parameters.get("mu", 0.0), prior.parameters.get("sigma", 1.0)
    if {np.size(mu), np.size(sigma)} - {1, size} or np.min(sigma) <= 0:
        raise ValueError(f"The prior of {name} needs a positive sigma, and 1 or {size} values.")
    return np.array([np.full(size, mu), np.full(size, sigma) ** -2.0])


def _parse_tau_prior(prior: Prior | None) -> Callable[[np.ndarray], np.ndarray] | float | None:
    if prior is None:
        return None
    if prior.distribution == "DiracDelta":
        if not 0 <= (value := float(prior.parameters["c"])) < np.inf:
            raise ValueError(f"A fixed tau must be finite and non-negative; got {value:g}.")
        return value
    nested = prior.is_nested and prior.distribution != "Truncated"
    if nested or any(np.ndim(value) for value in prior.parameters.values()):
        raise ValueError(f"The prior of tau must have scalar parameters; got {prior}.")
    return partial(_compute_log_density, prior)


def _compute_log_density(prior: Prior, values: np.ndarray) -> np.ndarray:
    with pytensor.config.change_flags(mode=INTERPRETED_MODE), np.errstate(all="ignore"):
        return pm.logp(prior.dist(), values).eval()
