"""Check the residuals for misspecified variance and unmodelled correlation."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from zoo.checks.diagnostics.finding import Finding
from zoo.checks.diagnostics.overlap import regress_exposure
from zoo.design.time_index import TimeIndex
from zoo.fits.predictions import Predictions
from zoo.graph.response import Response


def check_residuals(model: Any, draws: xr.Dataset) -> Iterator[Finding]:
    """Within a draw, residuals under a correct model are independent with variance 1."""
    keys = model.design.training_keys
    index = TimeIndex.from_keys(keys)
    dates, previous_row = index.align_dates(), index.find_previous_rows()
    periods = "days" if index.median_gap_days == 1 else "rows"
    for name, response in model.declaration.responses.items():
        column, rows = model.display.get_label(response.column), response.training_rows
        parts = Predictions(response, draws).map_chunks(_get_moments, rows)
        means, variances = np.concatenate(parts, axis=2)
        if is_conditional := bool(response.strata and response.family.is_count):
            means, variances, odds = _condition_on_totals(response, means, variances)
        residuals = response.observed[rows] - means
        errors = residuals / np.sqrt(variances)
        variance = np.mean(errors**2)
        if name == "outcome":
            yield _check_dispersion(model, np.mean(residuals**2, axis=0), variances.mean(axis=0))
        if (has_previous := previous_row >= 0).any():
            current, previous = errors[:, has_previous], errors[:, previous_row[has_previous]]
            correlation = np.mean(current * previous) / np.sqrt(
                np.mean(current**2) * np.mean(previous**2)
            )
            if is_conditional:
                # A fixed total gives two days of one stratum a known negative correlation.
                strata = response.strata[0].codes[rows]
                shares_stratum = strata[has_previous] == strata[previous_row[has_previous]]
                correlation += np.mean(
                    shares_stratum * np.sqrt(odds[has_previous] * odds[previous_row[has_previous]])
                )
            yield Finding(
                f"autocorrelation of the {name}",
                abs(correlation) < max(0.1, 3 / np.sqrt(has_previous.sum())),
                f"Residuals of {column} on neighbouring {periods} correlate at {correlation:.2f}.",
                _get_autocorrelation_advice(response),
            )
        if dates.has_duplicates and model.design.subject_column is None:
            by_date = pd.DataFrame(errors.T).groupby(dates)
            pair_count = np.sum(by_date.size() * (by_date.size() - 1))
            correlation = (np.sum(by_date.sum().to_numpy() ** 2) - np.sum(errors**2)) / (
                pair_count * len(errors) * variance
            )
            # With many areas, even a slight correlation narrows the intervals a good deal.
            inflation = correlation * pair_count / len(keys)
            yield Finding(
                "same-day correlation",
                correlation < 3 * np.sqrt(2 / pair_count) or inflation < 0.1,
                f"Residuals of two areas on one date correlate at {correlation:.3f}.",
                _get_same_day_advice(model),
            )


def _get_moments(predictive: Any, _: np.ndarray) -> np.ndarray:
    return np.array(np.broadcast_arrays(predictive.mean, predictive.variance))


def _condition_on_totals(
    response: Response, means: np.ndarray, variances: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return multinomial means and variances by draw and row, and each row's odds in its stratum.

    The level of a stratum with few cases is so uncertain that Pearson residuals about its draws
    have a positive mean, which would look like a correlation between any two rows.
    """
    rows = response.training_rows
    strata, means = response.strata[0].codes[rows], means.clip(1e-300)
    totals = np.bincount(strata, response.observed[rows])[strata]
    shares = np.array([mean / np.bincount(strata, mean)[strata] for mean in means])
    dispersions = variances / means
    # After a holdout, a stratum may have one row or no case. Its residuals are then zero.
    variances = (dispersions * totals * shares * (1 - shares)).clip(1e-12)
    mean_shares = shares.mean(axis=0)
    return totals * shares, variances, mean_shares / (1 - mean_shares).clip(1e-12)


def _check_dispersion(model: Any, squares: np.ndarray, variances: np.ndarray) -> Finding:
    """Compare ``squares`` (squared residuals) with ``variances``, both posterior means by row.

    Pearson's estimate is the mean of their ratios, so that mean is 1 for any data. An interval's
    correct width depends on the ratio of their sums, especially on days of high exposure leverage.
    """
    outcome = model.declaration.responses["outcome"]
    ratio, is_misspecified = _compute_variance_ratio(squares, variances, tolerance=1.1)
    label = model.display.get_label(outcome.column)
    finding = f"The variance of {label} about the fit is {ratio:.2f} times the model's"
    if regression := regress_exposure(model.declaration):
        leverage = np.subtract(*regression[:2])[outcome.training_rows] ** 2
        weighted_ratio, is_weighted_misspecified = _compute_variance_ratio(
            leverage * squares, leverage * variances, 1.25
        )
        finding += f", and {weighted_ratio:.2f} times on the days that tell most about the exposure"
        if is_weighted_misspecified:
            ratio, is_misspecified = weighted_ratio, True
    if family_advice := outcome.family.get_dispersion_advice():
        advice_detail = family_advice
    elif outcome.scale in model.priors.chosen:
        advice_detail = f"Restore its estimate with with_priors({outcome.scale}=None)."
    else:
        advice_detail = (
            "One dispersion does not suit all the rows. Fit areas, seasons or periods that differ "
            "in their noise separately, and combine them with zoo.pool."
        )
    advice = f"Intervals are too {'narrow' if ratio > 1 else 'wide'}. {advice_detail}"
    return Finding("dispersion", not is_misspecified, f"{finding}.", advice)


def _compute_variance_ratio(
    squares: np.ndarray, variances: np.ndarray, tolerance: float
) -> tuple[float, bool]:
    """Return the ratio of sums, and whether it is beyond ``tolerance`` and 3 standard errors."""
    ratio = squares.sum() / variances.sum()
    # The empirical standard error is too small when the ratio is low by chance, so the
    # normal-theory value is a lower bound.
    empirical_error = np.linalg.norm(squares - ratio * variances) / squares.sum()
    standard_error = max(empirical_error, np.sqrt(2) * np.linalg.norm(variances) / variances.sum())
    return ratio, bool(abs(np.log(ratio)) > max(np.log(tolerance), 3 * standard_error))


def _get_autocorrelation_advice(response: Response) -> str:
    formula = "confounders" if response.name == "outcome" else "mediator_covariates"
    terms = f"more df for time or season, or lagged weather, in {formula}."
    if response.autoregressions:
        return f"That is beyond what the model's autoregression takes up. Try {terms}"
    return f"Intervals assume none. Use autocorrelation=True, or try {terms}"


def _get_same_day_advice(model: Any) -> str:
    if hasattr(model, "date_effect") and not model.setting("date_effect"):
        return "Intervals are too narrow. Use date_effect=True."
    return "Intervals are too narrow. Add a term for what the areas share, such as their weather."
