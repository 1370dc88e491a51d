"""Fits ranked by how well they predict the same observations."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from zoo.checks.loo.score import compute_standard_error, format_days, loo
from zoo.fits.draws import get_fit_settings
from zoo.fits.predictions import select_response_names
from zoo.fits.record import get_cached_model

# Maximum fraction of unshared rows, because more training rows alone improve predictions.
MAX_EXTRA_ROW_FRACTION = 0.02
# ArviZ's thresholds, below which the error of elpd_diff is not approximately normal.
MIN_ROW_COUNT, MIN_ELPD_DIFFERENCE = 100, 4


def compare(
    fits: Mapping[str, xr.DataTree], on: str | Sequence[str] | None = None, **options: Any
) -> pd.DataFrame:
    """Rank fits by `loo`, on the area-days and responses that they all share.

    A fit with over 2% of its rows outside those is first fitted again to them, with the same
    settings, so that no fit wins by having seen more data.

    Args:
        fits: Fits by name, of any models.
        on: ``"outcome"`` or ``"mediator"``. By default, the sum of all that the fits share.
        **options: ``folds``, ``block_days`` and ``progressbar``, as for `loo`.

    Returns:
        One row per fit, best first. ``elpd_diff`` is ``elpd`` minus the best, with standard error
        ``dse``; a difference under about twice that is inconclusive. ``rows`` were scored and
        ``rows_left_out`` were not, because another fit lacks them. ``refitted`` says
        whether the score is of a new fit without them. ``warning`` is true if Pareto k
        is too high or NaN on any, and ``days_at_fault`` names them. ``diag_diff`` is ArviZ's
        caution that ``dse`` is unreliable: ``N < 100``, ``|elpd_diff| < 4`` or empty.
    """
    if not isinstance(fits, Mapping) or len(fits) < 2:
        raise ValueError("fits must map names to two or more fits, as in {'bart': a, 'linear': b}.")
    tables = _get_observed_tables(fits)
    first, *others = tables
    responses = select_response_names(
        on, [r for r in tables[first] if all(r in t for t in tables.values())]
    )
    common = pd.concat(tables, axis=1, join="inner").index
    if common.empty:
        raise ValueError("These fits have no area-day in common, so they cannot be compared.")
    for name in others:
        for response in responses:
            first_values, other_values = (
                tables[key][response].loc[common] for key in (first, name)
            )
            if (differs := ~np.isclose(first_values, other_values, rtol=1e-9, atol=0)).any():
                raise ValueError(
                    f"{first!r} and {name!r} observe different values of the {response}, on "
                    f"{format_days(common[differs])}. Scores of different data cannot be compared."
                    + ("" if response == "outcome" else " Use on='outcome'.")
                )

    row_counts = {name: len(table) for name, table in tables.items()}
    refit_names = [
        name for name in fits if len(common) < (1 - MAX_EXTRA_ROW_FRACTION) * row_counts[name]
    ]
    if refit_names:
        progressbar = options.get("progressbar", True)
        fits = dict(fits)
        for name in refit_names:
            fits[name] = _refit(name, fits[name], tables[name].index.isin(common), progressbar)
        tables = _get_observed_tables(fits)
        common = pd.concat(tables, axis=1, join="inner").index

    scores = {}
    for name, idata in fits.items():
        full_score = loo(idata, responses, **options)
        pointwise = full_score.pointwise.set_axis(tables[name].index).loc[common]
        scores[name] = replace(full_score, pointwise=pointwise)
    ranked = sorted(scores.items(), key=lambda item: -item[1].elpd)
    best = ranked[0][1]
    rows = {
        name: {
            "rank": rank,
            "elpd": score.elpd,
            "elpd_diff": score.elpd - best.elpd,
            "dse": compute_standard_error(score.elpd_i - best.elpd_i),
            "diag_diff": _diagnose_difference(score.elpd - best.elpd, len(common)) if rank else "",
            "se": score.se,
            "p": score.p,
            "rows": len(common),
            "rows_left_out": row_counts[name] - len(common),
            "refitted": name in refit_names,
            "max_pareto_k": score.pareto_k.max(skipna=False),
            "warning": len(score.at_fault) > 0,
            "days_at_fault": format_days(score.at_fault.index, max_count=3),
            "scored": score.scored,
        }
        for rank, (name, score) in enumerate(ranked)
    }
    return pd.DataFrame.from_dict(rows, orient="index")


def _diagnose_difference(elpd_difference: float, row_count: int) -> str:
    if row_count < MIN_ROW_COUNT:
        return f"N < {MIN_ROW_COUNT}"
    if abs(elpd_difference) < MIN_ELPD_DIFFERENCE:
        return f"|elpd_diff| < {MIN_ELPD_DIFFERENCE}"
    return ""


def _get_observed_tables(fits: Mapping[str, xr.DataTree]) -> dict[str, pd.DataFrame]:
    """Return each fit's observed responses, by area and date."""
    tables = {}
    for name, idata in fits.items():
        model = get_cached_model(idata)
        responses = model.declaration.responses.items()
        values = {key: response.observed[response.training_rows] for key, response in responses}
        tables[name] = pd.DataFrame(values, model.design.training_keys)
    # A single-area model may have an empty area name.
    unnamed = any(table.index[0][0] == "" for table in tables.values())
    if unnamed and all(len(table.index.unique("area")) == 1 for table in tables.values()):
        return {name: table.rename(lambda _: "", level="area") for name, table in tables.items()}
    return tables


def _refit(name: str, idata: xr.DataTree, is_shared: np.ndarray, progressbar: bool) -> xr.DataTree:
    """Refit to the rows in ``is_shared``. The other rows still supply lagged exposures."""
    model = get_cached_model(idata)
    design = model.design
    outcome = pd.Series(design[model.outcome][design.training_rows], design.training_keys)
    table = design.table.with_values({model.outcome: outcome[is_shared]})
    try:
        reduced = model.replace_without_validation(**{model.get_daily_table_name(): table})
    except ValueError as error:
        raise ValueError(
            f"{name!r} was fitted to {len(is_shared):,} rows, but the fits share only "
            f"{is_shared.sum():,}, and it cannot be fitted to those alone. {error} Otherwise "
            "declare the models with lags=, months= and confounders= that keep the same rows."
        ) from None
    return reduced.fit(**get_fit_settings(idata), progressbar=progressbar)
