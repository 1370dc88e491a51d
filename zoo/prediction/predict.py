"""The posterior predictive distribution of the outcome at new or held-out rows."""

from typing import Any

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from zoo.arguments import format_values, validate_number
from zoo.effects.context import FitContext
from zoo.fits.draws import thin_draws
from zoo.fits.predictions import ELEMENTS_PER_CHUNK, Predictions
from zoo.graph.draws import Draws
from zoo.graph.term import AreaClusters, GroupEffect, Linear
from zoo.inference.settings import create_rng
from zoo.prediction.extension import Extension, extend_model, parse_new_data
from zoo.prediction.group_effects import extend_group_effects
from zoo.prediction.result import Prediction
from zoo.prediction.trend import Trend
from zoo.prediction.validation import check_outcome_scale
from zoo.recorded import is_user_class

# The number of posterior draws is interpolated between these numbers of rows.
DRAWS_BY_ROW_COUNT = {5_000: 2000, 100_000: 500}
MIN_COMPARED_ROW_COUNT = 10


def predict(idata: xr.DataTree, new_data: Any = None, ci_prob: float = 0.95) -> Prediction:
    """Predict the outcome on new dates, at new exposures, or on the dates in ``holdout``.

    Autoregressions are carried on from the fitted dates. Beyond those dates, a spline of time is
    continued as its trend and its average season.

    Args:
        idata: A fit of any model without strata.
        new_data: A table with the date, any area and the columns that the model reads. Lags reach
            back into the fitted table. The outcome is optional, and is only compared with the
            result. On a date of the fitted table, a column that is omitted keeps its values. By
            default the model's held-out rows are predicted.
        ci_prob: The probability inside each interval.
    """
    validate_number("ci_prob", ci_prob, above=0, below=1)
    context = FitContext(idata)
    model, response = context.model, context.outcome
    if response.strata:
        raise ValueError(
            "A case-crossover model conditions on each stratum's total, so it predicts no counts. "
            "Use zoo.DistributedLag."
        )
    if context.is_prior:
        raise ValueError("predict takes a fit. For the priors, use zoo.plot_predictive.")
    new_values = None if new_data is None else _parse_supported_data(model, new_data)
    extension = _select_holdout(model) if new_values is None else extend_model(model, new_values)
    row_counts, draw_counts = zip(*DRAWS_BY_ROW_COUNT.items(), strict=True)
    draw_count = int(np.interp(len(extension.model.design), row_counts, draw_counts))
    dataset = thin_draws(context.draws, draw_count)
    rng = create_rng(dataset.attrs.get("seed") or 0, "prediction")
    draws = Predictions(response, dataset).completed
    if new_values is not None:
        if is_user_class(type(model)):
            _check_fitted_rows_unchanged(model, new_values, draws.take(slice(2)))
        draws.update(extend_group_effects(model, extension.model, draws, rng))
    replicates, log_scores = _simulate_rows(extension, draws, rng)

    design = extension.model.design
    table = design.rows.keys[extension.rows].to_frame(index=False)[["date", "area"]]
    table["observed"] = extension.model.declaration.responses["outcome"].observed[extension.rows]
    table["mean"] = replicates.mean(axis=0, dtype=float)
    probabilities = [0.5, (1 - ci_prob) / 2, (1 + ci_prob) / 2]
    quantiles = np.quantile(replicates, probabilities, axis=0, method="inverted_cdf")
    table[["median", "lower", "upper"]] = quantiles.T.astype(float)
    table["log_score"] = log_scores
    cautions = [*_collect_area_cautions(model), *check_outcome_scale(table)]
    return Prediction(
        table=table.drop(columns=[] if design.area_column else "area"),
        draws=xr.DataArray(
            replicates.reshape(dataset.sizes["chain"], dataset.sizes["draw"], -1),
            {"chain": dataset.chain, "draw": dataset.draw},
            ("chain", "draw", "row"),
        ),
        outcome=context.outcome_name,
        ci_prob=ci_prob,
        cautions=[*context.cautions, *extension.cautions, *cautions],
        fitted_row_count=int(np.isin(extension.rows, design.training_rows).sum()),
    )


def _parse_supported_data(model: Any, new_data: Any) -> pd.DataFrame:
    response = model.declaration.responses["outcome"]
    if any(term.latent for term in response.get_terms(Linear)):
        raise ValueError(
            "A latent exposure is estimated only on the fitted dates, so it takes no new_data. "
            "Include the dates in the tables and in holdout=, and call zoo.predict(fit)."
        )
    return parse_new_data(model, new_data)


def _select_holdout(model: Any) -> Extension:
    rows = np.setdiff1d(np.arange(len(model.design)), model.design.training_rows)
    if not len(rows):
        raise ValueError("Pass new_data, or declare the model with dates in holdout=.")
    return Extension(model, rows, [])


def _simulate_rows(
    extension: Extension, draws: Draws, rng: np.random.Generator
) -> tuple[np.ndarray, np.ndarray]:
    """Return replicates by draw and row, and each observation's log predictive probability."""
    response, rows = extension.model.declaration.responses["outcome"], extension.rows
    trend = Trend(extension.model.design, response)
    _check_walk_levels(extension, trend)
    _check_categories_fitted(extension, trend)
    predictor = trend.compute_correction(draws, rows, int(rng.integers(2**63)))
    scales = response.get_scale_draws(draws)[:, None]
    replicates, log_scores = np.empty(predictor.shape, np.float32), np.empty(len(rows))
    step = max(1, ELEMENTS_PER_CHUNK // draws.count)
    for chunk in (slice(start, start + step) for start in range(0, len(rows), step)):
        eta = predictor[:, chunk] + response.compute_predictor(draws, rows[chunk])
        predictive = response.family.create_predictive(eta, scales, response.trials[rows[chunk]])
        replicates[:, chunk] = predictive.draw(rng)
        scores = predictive.log_score(response.observed[rows[chunk]])
        log_scores[chunk] = scipy.special.logsumexp(scores, axis=0) - np.log(draws.count)
    return replicates, np.where(np.isnan(response.observed[rows]), np.nan, log_scores)


def _check_walk_levels(extension: Extension, trend: Trend) -> None:
    """Raise if a random walk, other than one of time, has no level at a new value."""
    design = extension.model.design
    for formula in design.formulas_read:
        for term in design.matrix(formula).structured_terms:
            if term.function in ("rw1", "rw2") and not trend.includes(term.text):
                unknown = np.setdiff1d(term.values.to_numpy()[extension.rows], term.knots)
                if len(unknown):
                    raise ValueError(
                        f"{term.text} has no level for {format_values(unknown.tolist(), 5)} in "
                        f"new_data. Use the fitted values, or fit s({term.values.name})."
                    )


def _check_categories_fitted(extension: Extension, trend: Trend) -> None:
    """Raise if a row has a category, or a product with one, that occurs in no training row."""
    response = extension.model.declaration.responses["outcome"]
    for matrix in (term.matrix for term in response.get_terms(Linear) if term.matrix.formula):
        indices = [
            index
            for index, label in enumerate(matrix.labels)
            if matrix.column_types.get(label) in ("indicator", "product")
            if not trend.includes(label)
        ]
        values = np.column_stack([np.ones(len(matrix.values)), matrix.values[:, indices]])
        values /= np.abs(values).max(axis=0).clip(1e-300)
        fitted = values[response.training_rows]
        null_space = scipy.linalg.null_space(fitted.T @ fitted, 1e-12)
        is_unfitted = np.abs(values[extension.rows] @ null_space).sum(axis=1) > 1e-3
        if is_unfitted.any():
            date = extension.model.design.date[extension.rows[is_unfitted][0]]
            raise ValueError(
                f"On {date:%Y-%m-%d}, {matrix.formula} has a category that occurs only in holdout, "
                "and so has no estimate. For years, use ns(time, df=...) or (1|year)."
            )


def _check_fitted_rows_unchanged(model: Any, new_values: pd.DataFrame, draws: Draws) -> None:
    """Raise if later rows change the predictor of earlier ones, as centring on a mean does."""
    dates, new_dates = model.design.date, new_values.index.get_level_values("date")
    if np.sum(dates < new_dates.min()) < MIN_COMPARED_ROW_COUNT:
        new_values = new_values[new_dates > np.sort(new_dates)[(len(new_dates) - 1) // 2]]
    if new_values.empty:
        return
    extended = extend_model(model, new_values).model
    rows = np.flatnonzero(dates < new_values.index.get_level_values("date").min())
    new_rows = extended.design.rows.keys.get_indexer(model.design.rows.keys[rows])
    response, new_response = (x.declaration.responses["outcome"] for x in (model, extended))
    names = [term.name for term in response.get_terms(GroupEffect)]
    try:
        actual = new_response.compute_predictor(draws, new_rows, names)
    except (ValueError, TypeError, IndexError) as error:
        raise ValueError(
            f"{type(model).__name__} has a parameter whose size depends on the rows. Include the "
            "new dates in the table and in holdout=, and call zoo.predict(fit)."
        ) from error
    if not np.allclose(actual, response.compute_predictor(draws, rows, names), atol=1e-8):
        raise ValueError(
            f"In {type(model).__name__}, new_data would change the fitted rows' terms, as a column "
            "that is scaled by its own mean or sd does. Use fixed numbers there, or include the "
            "new dates in the table and in holdout=, and call zoo.predict(fit)."
        )


def _collect_area_cautions(model: Any) -> list[str]:
    if not model.declaration.find(AreaClusters):
        return []
    return ["some areas have no autoregression of their own, so sums over dates may be too narrow."]
