"""Which sampler drew each part of a fit, and why."""

import json

import pandas as pd
import xarray as xr

from zoo.fits.record import read_attributes

COLUMNS = [
    "sampler",
    "fallback_reason",
    "quantile_error",
    "skewness",
    "hyperparameter_ess",
    "pareto_k",
    "point_count",
    "log_weight_sd",
    "weighting",
]


def sampling_report(idata: xr.DataTree) -> pd.DataFrame:
    """Return the sampler of each part of a fit, and the result of the Laplace method's check.

    A part that tried that method and then used MCMC has a ``fallback_reason``. A value that was not
    computed is missing.
    """
    settings = json.loads(read_attributes(idata)["sampling"])
    approximations = settings.get("approximations", {})
    rows = {
        part: {"sampler": sampler, **approximations.get(part, {})}
        for part, sampler in settings.get("samplers", {}).items()
    }
    return pd.DataFrame(list(rows.values()), pd.Index(rows, name="part"), COLUMNS)
