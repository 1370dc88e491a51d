"""The groups that ArviZ's own LOO and power-scaling functions read."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import xarray as xr
from pymc.model.transform.conditioning import remove_value_transforms
from pytensor.graph import vectorize_graph

from zoo._compat import INTERPRETED_MODE
from zoo.checks.loo.joint_likelihood import compute_joint_log_likelihood
from zoo.fits.draws import get_draws
from zoo.fits.predictions import Predictions, select_response_names
from zoo.fits.record import get_cached_model
from zoo.priors import Priors


def add_log_likelihood(idata: xr.DataTree, on: str | Sequence[str] | None = None) -> xr.DataTree:
    """Attach ``log_likelihood`` and ``log_prior`` to a fit, in place, and return it.

    Then ``az.loo``, ``az.compare`` and ``az.psense_summary`` work on it. The log-likelihood is one
    variable, summed over the responses ``on``. Each row holds the density by which `zoo.loo` scores
    it, given the other rows, plus an equal share of a correction. The correction makes the sum
    over rows the fitted joint log-likelihood, up to a constant, as power-scaling requires.
    """
    model, draws = get_cached_model(idata), get_draws(idata)
    declared, rows = model.declaration.responses, model.design.training_rows
    responses = select_response_names(on, list(declared))
    scores = (
        Predictions(declared[name], draws).map_chunks(
            lambda fit, y: fit.log_score(y), rows, left_out=True
        )
        for name in responses
    )
    joint = sum(compute_joint_log_likelihood(declared[name], draws) for name in responses)
    pointwise = _match_joint(sum(map(np.hstack, scores)), joint)
    total = pointwise.reshape(-1, draws.sizes["draw"], len(rows))
    coords = {"chain": draws.chain, "draw": draws.draw, **idata["observed_data"].coords}
    idata["log_likelihood"] = xr.Dataset(
        {"_and_".join(responses): (("chain", "draw", "row"), total)}, coords
    )
    idata["log_prior"] = compute_log_prior(model.priors, draws)
    return idata


def _match_joint(pointwise: Any, joint: Any) -> np.ndarray:
    """Add to ``pointwise`` (draw, row) so that its row sum differs from ``joint`` by a constant.

    ArviZ reads one array for both LOO and power-scaling. The correction has mean zero over draws,
    so it moves the total elpd only by about the number of parameters over the number of rows.
    """
    correction = joint - np.nansum(pointwise, axis=1)
    row_corrections = (correction - correction.mean()) / np.isfinite(pointwise).sum(axis=1)
    return pointwise + row_corrections[:, None]


def compute_log_prior(priors: Priors, draws: xr.Dataset) -> xr.Dataset:
    with pm.Model(model=None) as declared:
        for name in priors:
            if name in draws and priors[name].distribution != "BART":
                priors.declare(name)
    untransformed = remove_value_transforms(declared)
    names = [variable.name for variable in untransformed.free_RVs]
    values = {
        variable: pt.as_tensor(draws[name].transpose("chain", "draw", ...).values)
        for name, variable in zip(names, untransformed.value_vars, strict=True)
    }
    terms = vectorize_graph([term.sum() for term in untransformed.logp(sum=False)], values)
    shape = draws.sizes["chain"], draws.sizes["draw"]
    results = zip(names, pytensor.function([], terms, mode=INTERPRETED_MODE)(), strict=True)
    return xr.Dataset(
        {name: (("chain", "draw"), np.broadcast_to(result, shape)) for name, result in results},
        {"chain": draws.chain, "draw": draws.draw},
    )
