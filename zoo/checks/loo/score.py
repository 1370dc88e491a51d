"""Out-of-sample predictive scores of a fit."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from zoo.arguments import format_values, validate_integer
from zoo.families.predictive import compute_score_and_likelihood
from zoo.fits.draws import get_draws, get_fit_settings
from zoo.fits.predictions import Predictions, select_response_names, thin_for_integration
from zoo.fits.protocol import DeclaredModel
from zoo.fits.record import get_cached_model
from zoo.graph.draws import Draws, flatten_draws
from zoo.graph.response import Response
from zoo.inference.convergence import compute_mean_ess
from zoo.inference.psis import compute_smoothed_weights

MIN_DRAW_COUNT = 100
PSIS_METHOD = "PSIS-LOO"


@dataclass(frozen=True, eq=False, repr=False)
class Score:
    """Expected log predictive density, for each area-day and in all. Higher is better.

    Attributes:
        pointwise: By area and date, ``elpd``, the in-sample ``lpd`` and ``pareto_k``.
        good_k: The largest Pareto k at which an estimate can be trusted, for this many draws.
        method: How days were left out.
        scored: Each response that was scored, and under which distribution.
    """

    pointwise: pd.DataFrame
    good_k: float
    method: str
    scored: str

    @property
    def elpd_i(self) -> pd.Series:
        return self.pointwise["elpd"]

    @property
    def pareto_k(self) -> pd.Series:
        return self.pointwise["pareto_k"]

    @property
    def elpd(self) -> float:
        return float(self.elpd_i.sum())

    @property
    def se(self) -> float:
        return compute_standard_error(self.elpd_i)

    @property
    def p(self) -> float:
        """The effective number of parameters."""
        return float(self.pointwise["lpd"].sum() - self.elpd)

    @property
    def at_fault(self) -> pd.Series:
        """The Pareto k of each day whose estimate cannot be trusted: NaN first, then the worst."""
        if self.method != PSIS_METHOD:
            return self.pareto_k.iloc[:0]
        is_reliable = self.pareto_k <= self.good_k
        return self.pareto_k[~is_reliable].sort_values(ascending=False, na_position="first")

    def __repr__(self) -> str:
        lines = [
            f"{self.method} of {len(self.pointwise):,} rows ({self.scored})",
            f"elpd {self.elpd:,.1f} (se {self.se:,.1f}), effective parameters {self.p:,.1f}",
        ]
        if len(self.at_fault):
            undefined = "undefined or " if self.at_fault.isna().any() else ""
            lines.append(
                f"Pareto k is {undefined}above {self.good_k:.2g} on "
                f"{format_days(self.at_fault.index)}, so those estimates are unreliable. Use "
                "folds=10, which refits."
            )
        elif self.pareto_k.notna().any():
            lines.append(
                f"Pareto k is at most {self.pareto_k.max():.2f}: the estimate is reliable."
            )
        return "\n".join(lines)

    def _repr_html_(self) -> str:
        return f"<pre style='white-space: pre-wrap'>{html.escape(repr(self))}</pre>"


def loo(
    idata: xr.DataTree,
    on: str | Sequence[str] | None = None,
    *,
    folds: int | None = None,
    block_days: int = 7,
    progressbar: bool = True,
) -> Score:
    """Leave each area-day out, by Pareto-smoothed importance sampling (PSIS).

    Args:
        idata: Any fit.
        on: ``"outcome"`` or ``"mediator"``. By default, the sum of all that the model has.
        folds: Refit this many times instead, assigning blocks of days to folds round-robin.
        block_days: The days in a block. All areas leave a block out together.
        progressbar: Whether refits show progress.
    """
    model = get_cached_model(idata)
    declared = model.declaration.responses
    responses = [declared[name] for name in select_response_names(on, list(declared))]
    draws, rows = thin_for_integration(get_draws(idata), responses), model.design.training_rows
    draw_count = draws.sizes["chain"] * draws.sizes["draw"]
    if draw_count < MIN_DRAW_COUNT:
        raise ValueError(
            f"LOO needs at least {MIN_DRAW_COUNT} draws, and this fit has {draw_count}."
        )
    if folds is None:
        method, smooth = (
            PSIS_METHOD,
            partial(_compute_psis, _compute_relative_efficiency(model, draws)),
        )
        parts = [
            np.hstack(Predictions(response, draws).map_chunks(smooth, rows, left_out=True))
            for response in responses
        ]
        # The responses share no parameter, so each is reweighted alone, which is more stable.
        elpd, lpd, _ = np.sum(parts, axis=0)
        pareto_k = np.max([part[2] for part in parts], axis=0)
    else:
        method = f"{folds}-fold cross-validation in blocks of {block_days} days"
        settings = get_fit_settings(idata) | {"progressbar": progressbar}
        elpd = _compute_kfold_elpd(model, [r.name for r in responses], settings, folds, block_days)
        lpd = sum(compute_log_predictive_density(response, draws, rows) for response in responses)
        pareto_k = np.full(len(elpd), np.nan)
    pointwise = pd.DataFrame(
        {"elpd": elpd, "lpd": lpd, "pareto_k": pareto_k}, index=model.design.training_keys
    )
    scored = "; ".join(_format_distribution(response, draws) for response in responses)
    return Score(pointwise, min(0.7, 1 - 1 / np.log10(draw_count)), method, scored)


def _format_distribution(response: Response, draws: xr.Dataset) -> str:
    predictive = response.family.create_predictive(
        np.zeros(1), response.get_scale_draws(Draws(draws)), 1
    )
    return f"{response.name}: {predictive.name}"


def compute_log_predictive_density(
    response: Response, draws: xr.Dataset, rows: np.ndarray
) -> np.ndarray:
    predictions = Predictions(response, thin_for_integration(draws, [response]))
    chunks = predictions.map_chunks(
        lambda fit, y: _log_mean_exp(fit.log_score(y)), rows, left_out=True
    )
    return np.concatenate(chunks)


def _compute_relative_efficiency(model: DeclaredModel, draws: xr.Dataset) -> float:
    """Return the named parameters' mean effective sample size per draw, as in ArviZ."""
    shape = draws.sizes["chain"], draws.sizes["draw"]
    sampled = [name for name in model.priors if name in draws and "draw" in draws[name].dims]
    values = np.concatenate(
        [flatten_draws(draws, name).reshape(*shape, -1) for name in sampled], axis=2
    )
    return float(np.nanmean(compute_mean_ess(values)) / np.prod(shape))


def _compute_psis(relative_efficiency: float, predictive: Any, y: np.ndarray) -> np.ndarray:
    """Return elpd, the in-sample log density and Pareto k for each row."""
    score, fitted = compute_score_and_likelihood(predictive, y)
    # Weights use the fitted likelihood, which for quasi-Poisson differs from the scored density.
    weights, pareto_k = compute_smoothed_weights(
        np.negative(fitted.T, order="C"), relative_efficiency
    )
    max_log = score.max(axis=0)
    densities = np.exp(score - max_log)
    loo_densities = np.einsum("rs,sr->r", weights, densities).clip(np.finfo(float).tiny)
    return np.array(
        [max_log + np.log(loo_densities), max_log + np.log(densities.mean(axis=0)), pareto_k]
    )


def _compute_kfold_elpd(
    model: DeclaredModel,
    responses: list[str],
    settings: dict[str, Any],
    folds: int,
    block_days: int,
) -> np.ndarray:
    validate_integer("folds", folds, 2)
    validate_integer("block_days", block_days, 1)
    rows = model.design.training_rows
    dates = model.design.date[rows]
    # Blocks start from a fixed epoch, so that fits with different rows share their folds.
    fold_indices = (dates - pd.Timestamp("1970-01-05")).days // block_days % folds
    elpd = np.zeros(len(dates))
    for fold in fold_indices.unique():
        is_held_out = fold_indices == fold
        reduced = model.replace(holdout=[*model.holdout, *dates[is_held_out].unique()])
        draws = get_draws(reduced.fit(**settings))
        for name in responses:
            elpd[is_held_out] += compute_log_predictive_density(
                reduced.declaration.responses[name], draws, rows[is_held_out]
            )
        if not np.isfinite(elpd).all():
            keys = model.design.training_keys[~np.isfinite(elpd)]
            raise ValueError(
                f"With folds={folds} and block_days={block_days}, a whole stratum is left out, so "
                f"the model cannot predict {format_days(keys)}. Use more folds or a smaller "
                "block_days."
            )
    return elpd


def _log_mean_exp(values: np.ndarray) -> np.ndarray:
    max_log = values.max(axis=0)
    return max_log + np.log(np.exp(values - max_log).mean(axis=0))


def compute_standard_error(pointwise: pd.Series) -> float:
    return float(np.sqrt(len(pointwise) * pointwise.var(ddof=0)))


def format_days(keys: pd.Index, max_count: int = 4) -> str:
    names = [f"{area} {date:%Y-%m-%d}".strip() for area, date in keys]
    return format_values(names, max_count).replace("'", "")
