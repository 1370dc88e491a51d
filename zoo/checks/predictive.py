"""Posterior predictive replicates, and plots of them against the observed data."""

from typing import Any

import numpy as np
import xarray as xr

from zoo.arguments import validate_choice
from zoo.families import LOG
from zoo.fits.draws import get_draws, is_prior, thin_draws
from zoo.fits.predictions import Predictions
from zoo.fits.record import get_cached_model
from zoo.graph.response import Response
from zoo.inference.settings import create_rng
from zoo.plots import fields
from zoo.plots.style import get_axes


def posterior_predictive(idata: xr.DataTree) -> xr.DataTree:
    """Attach a ``posterior_predictive`` group to a fit, in place, and return it.

    Each response is drawn at the observed values of its predictors.
    """
    model, draws = get_cached_model(idata), get_draws(idata)
    group = xr.Dataset(
        coords={"chain": draws.chain, "draw": draws.draw, **idata["observed_data"].coords}
    )
    for name, response in model.declaration.responses.items():
        values = _draw_replicates(response, draws, response.training_rows)
        group[name] = (
            ("chain", "draw", "row"),
            values.reshape(-1, draws.sizes["draw"], values.shape[1]),
        )
    idata["posterior_predictive"] = group
    return idata


def _draw_replicates(response: Response, draws: xr.Dataset, rows: np.ndarray) -> np.ndarray:
    rng = create_rng(draws.attrs["seed"], f"predictive {response.name}")
    # Drawn sequentially, outside the worker threads, so that the seed determines the result.
    return np.hstack(
        [fit.draw(rng) for fit in Predictions(response, draws).map_chunks(lambda fit, _: fit, rows)]
    )


def plot_predictive(
    idata: xr.DataTree, on: str = "outcome", area: Any = None, ax: Any = None
) -> Any:
    """A response over time inside its 95% predictive band, and its distribution beside replicates'.

    It also takes the result of ``model.prior_predictive()``. Of several areas, the first is shown
    unless ``area`` names another. Returns the two axes.
    """
    model, draws = get_cached_model(idata), thin_draws(get_draws(idata), 500)
    validate_choice("on", on, model.declaration.responses)
    response, (area, rows) = (
        model.declaration.responses[on],
        model.design.get_area_training_rows(area),
    )
    replicates, observed = _draw_replicates(response, draws, rows), response.observed[rows]
    band, label = (
        np.quantile(replicates, [0.025, 0.975], axis=0),
        model.display.get_label(response.column),
    )
    coverage = np.mean((band[0] <= observed) & (observed <= band[1]))
    title = f"{area} {coverage:.0%} of days lie in the 95% predictive band".strip()
    estimate = np.median(replicates, axis=0) if is_prior(idata) else replicates.mean(axis=0)
    series_axis, quantile_axis = get_axes(2, ax, figsize=(12, 3.8), width_ratios=[5, 2])
    fields.plot_series(model.rows.dates[rows], estimate, band, title, label, observed, series_axis)
    fields.plot_quantiles(observed, replicates, label, quantile_axis)
    if is_prior(idata) and response.family.link == LOG:
        # Weak priors predict counts over many orders of magnitude.
        series_axis.set_yscale("symlog")
        quantile_axis.set(xscale="symlog", yscale="symlog")
    return np.array([series_axis, quantile_axis])
