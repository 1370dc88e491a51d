"""Diagnostic checks of a fit, with a finding and advice for each."""

import html
import textwrap
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from zoo.arguments import format_values
from zoo.checks.diagnostics.finding import Finding
from zoo.checks.diagnostics.mediator_spread import check_mediator_spread
from zoo.checks.diagnostics.monitors import check_monitors
from zoo.checks.diagnostics.overlap import check_overlap
from zoo.checks.diagnostics.residuals import check_residuals
from zoo.checks.diagnostics.sampling import check_sampling
from zoo.effects.cautions import list_sampled_parameters
from zoo.effects.counterfactuals.audit import UnsupportedTermError
from zoo.effects.fitted import compute_parameter_effects
from zoo.effects.lags.lag_window import run_lag_window_tests
from zoo.effects.main import compute_main_effects
from zoo.effects.precision import format_row_labels
from zoo.effects.result import Effects
from zoo.fits.draws import compute_draws_digest, get_draws, get_stored_draws, thin_draws
from zoo.fits.predictions import Predictions, thin_for_integration
from zoo.fits.record import get_cached_model
from zoo.graph.draws import flatten_draws


@dataclass(frozen=True, eq=False, repr=False)
class Diagnosis:
    """``table`` has one row per check: ``ok``, ``finding`` and, for a problem, ``advice``."""

    table: pd.DataFrame

    @property
    def problems(self) -> pd.DataFrame:
        return self.table[~self.table.ok]

    @property
    def ok(self) -> bool:
        return self.problems.empty

    def _format_lines(self) -> Iterator[tuple[str, str]]:
        for check, ok, finding, advice in self.table.sort_values("ok", kind="stable").itertuples():
            yield f"{'Fine' if ok else 'Problem'}, {check}:", f"{finding} {advice}".strip()

    def __repr__(self) -> str:
        return "\n".join(
            textwrap.fill(" ".join(line), 100, subsequent_indent="    ")
            for line in self._format_lines()
        )

    def _repr_html_(self) -> str:
        items = "".join(
            f"<li><b>{html.escape(a)}</b> {html.escape(b)}</li>" for a, b in self._format_lines()
        )
        return f"<ul class='tex2jax_ignore'>{items}</ul>"


def diagnose(idata: xr.DataTree, effects: Effects | None = None) -> Diagnosis:
    """Check the sampler, the residuals, and the assumptions behind the effects.

    Args:
        idata: Any fit.
        effects: The effects of this fit that you report. By default, its model's main effects.
    """
    model, draws = get_cached_model(idata), get_draws(idata)
    effects = _compute_default_effects(idata) if effects is None else effects
    if not isinstance(effects, Effects) or not _match_origin(effects, draws):
        raise ValueError("effects must come from this fit alone, as zoo.relative_risk(fit) does.")
    findings = [
        *check_sampling(idata, effects),
        *check_residuals(model, thin_draws(draws, 100)),
        *_check_lag_windows(model, idata),
        *check_monitors(model.declaration, draws),
        _check_influence(model, draws, effects),
        _check_prior_dominance(model, idata, effects),
        *check_overlap(model.declaration, effects),
        *check_mediator_spread(idata, effects),
    ]
    table = pd.DataFrame(findings).set_index("check")
    return Diagnosis(table.assign(advice=table.advice.mask(table.ok, "")))


def _compute_default_effects(idata: xr.DataTree) -> Effects:
    try:
        return compute_main_effects(idata)
    except UnsupportedTermError:
        # The effect helpers raise for this fit, so the user reports its parameters instead.
        return compute_parameter_effects(idata)


def _match_origin(effects: Effects, draws: xr.Dataset) -> bool:
    if "model" in effects.table:
        return False
    if effects.origin is not None:
        return effects.origin == compute_draws_digest(draws)
    # Pooled effects and user-built summaries have no origin digest.
    return "city" not in effects.table and all(
        effects.draws.sizes[name] == draws.sizes[name] for name in ("chain", "draw")
    )


def _check_lag_windows(model: Any, idata: xr.DataTree) -> Iterator[Finding]:
    for test in run_lag_window_tests(model, idata):
        yield Finding("length of the lags", not test.is_truncated, test.finding, test.advice)


def _check_influence(model: Any, draws: xr.Dataset, effects: Effects) -> Finding:
    """Approximate a day's influence by the effect's covariance with its log-likelihood."""
    responses, rows = list(model.declaration.responses.values()), model.design.training_rows
    thinned = thin_for_integration(thin_draws(draws, 4000), responses)
    values = effects.draws.sel(draw=thinned.draw).values.reshape(-1, len(effects.table))
    scaled_effects = _standardise(values) / len(values)

    def compute_covariances(predictive: Any, y: np.ndarray) -> np.ndarray:
        return predictive.log_likelihood(y).T @ scaled_effects

    influence = sum(
        np.vstack(
            Predictions(response, thinned).map_chunks(compute_covariances, rows, left_out=True)
        )
        for response in responses
    )
    by_date = (
        pd.DataFrame(influence, columns=format_row_labels(effects.table))
        .groupby(model.design.date[rows])
        .sum()
        .abs()
    )
    max_influence = by_date.max(axis=1).sort_values(ascending=False)
    # The threshold is higher for a short series, where each day has more influence.
    influential_dates = max_influence.index[
        max_influence > max(0.5, 20 / np.sqrt(len(max_influence)))
    ]
    days = format_values(influential_dates.strftime("%Y-%m-%d"), max_count=6).replace("'", "")
    return Finding(
        "influential days",
        influential_dates.empty,
        f"Without {max_influence.index[0]:%Y-%m-%d}, an effect ({by_date.max().idxmax()}) would "
        f"move by about {max_influence.iloc[0]:.2f} of its sd.",
        f"The effects lean on {days}. Check the values on and just before those days for errors. "
        "If they are real, report the effects also with those dates in holdout=.",
    )


def _check_prior_dominance(model: Any, idata: xr.DataTree, effects: Effects) -> Finding:
    """Report parameters whose posterior is close to the prior; fail if the effects depend on it."""
    posterior, uninformed_names, affects_effects = get_stored_draws(idata), [], False
    responses = model.declaration.responses.values()
    persistences = {term.persistence for x in responses for term in x.autoregressions}
    for name in list_sampled_parameters(model, posterior):
        if name in persistences:
            # Without autocorrelation, persistence is unidentified and affects nothing.
            continue
        values = flatten_draws(posterior, name)
        low, high = np.quantile(values, [0.16, 0.84], axis=0)
        prior_mean, prior_sd = model.priors.approximate_as_normal(name)
        is_uninformed = ((high - low) / 2 > 0.7 * prior_sd) & (
            np.abs((high + low) / 2 - prior_mean) < prior_sd
        )
        if not is_uninformed.any():
            continue
        count_suffix = (
            ""
            if is_uninformed.all()
            else f" ({is_uninformed.sum()} of its {is_uninformed.size} values)"
        )
        uninformed_names.append(name + count_suffix)
        # A tight prior hides any correlation with the effects, so a user-set prior always counts.
        uninformed_draws = values.reshape(len(values), -1)[:, is_uninformed.ravel()]
        affects_effects |= name in model.priors.chosen or _correlates_with_effects(
            uninformed_draws, effects
        )
    finding = "The data inform every parameter."
    if uninformed_names:
        ending = "." if affects_effects else ", but the effects hardly move with that."
        finding = f"The posterior mostly repeats the prior of {', '.join(uninformed_names)}{ending}"
    return Finding(
        "learning from the data",
        not affects_effects,
        finding,
        "The data say little about that. See whether the effects depend on it, with "
        "zoo.prior_sensitivity.",
    )


def _correlates_with_effects(parameters: np.ndarray, effects: Effects) -> bool:
    """Return whether any parameter explains over 25% of the variance of any effect."""
    values = effects.draws.values.reshape(len(parameters), -1)
    correlations = _standardise(parameters).T @ _standardise(values)
    return bool(np.abs(correlations).max() / len(parameters) > 0.5)


def _standardise(draws: np.ndarray) -> np.ndarray:
    return (draws - draws.mean(axis=0)) / np.maximum(draws.std(axis=0), 1e-300)
