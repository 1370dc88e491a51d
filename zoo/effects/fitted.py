"""A fit's parameters and fitted values."""

from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from data_loaders.parsing.text import as_list
from zoo.arguments import validate_choice
from zoo.effects.context import FitContext, LaggedFitContext
from zoo.effects.result import Effects, get_ratio_centre
from zoo.fits.draws import thin_draws
from zoo.graph.draws import flatten_draws
from zoo.graph.term import Role, Trees
from zoo.plots import fields


def parameters(idata: xr.DataTree, names: Any = None, ci_prob: float = 0.95) -> pd.DataFrame:
    """A row for each sampled parameter, as in the PM2.5 paper's Table 3.

    By default it omits the coefficients of confounders. ``mcse`` is the Monte Carlo error of
    the mean, and the other columns are those of an effect's table.
    """
    table = compute_parameter_effects(idata, names, ci_prob).table.set_index("parameter")
    table.insert(3, "mcse", table.sd / np.sqrt(table.ess))
    return table.rename(columns={"p_above_null": "p_above_zero"})


def compute_parameter_effects(
    idata: xr.DataTree, names: Any = None, ci_prob: float = 0.95
) -> Effects:
    context = FitContext(idata)
    priors, draws = context.model.priors, context.draws
    sampled = [name for name in priors if name in draws and "draw" in draws[name].dims]
    omitted = {
        term.name
        for term in context.declaration.terms.values()
        if term.role is Role.CONFOUNDER or isinstance(term, Trees)
    }
    default_names = [name for name in sampled if name not in omitted]
    labels: list[str] = []
    values = []
    for name in default_names if names is None else as_list(names):
        validate_choice("names", name, sampled)
        parameter, samples = priors.parameters[name], flatten_draws(draws, name)
        is_single = not parameter.dim or list(parameter.labels) == [name]
        labels += [name] if is_single else [f"{name}[{label}]" for label in parameter.labels]
        values.append(samples.reshape(len(samples), -1))
    layout = {"scale": "difference", "x": "parameter", "x_label": "", "y_label": "Value"}
    description = f"Parameters of the model of {context.outcome_name}."
    return context.create_effects(
        np.hstack(values),
        ["parameter"],
        {"parameter": labels},
        description,
        ci_prob,
        None,
        **layout,
    )


def plot_risk(idata: xr.DataTree, area: Any = None, ax: Any = None) -> Any:
    """An area's fitted relative risk on each day, confounders included: that paper's Figure 2."""
    context = LaggedFitContext(idata)
    model = context.model
    area, rows = context.design.get_area_training_rows(area)
    risk = np.exp(context.compute_log_relative_risk(thin_draws(context.draws, 1000), rows))
    band = np.quantile(risk, [0.025, 0.975], axis=0)
    label = f"Relative risk of {context.outcome_name} (95% interval)"
    estimate = getattr(np, get_ratio_centre(model))(risk, axis=0)
    return fields.plot_series(model.rows.dates[rows], estimate, band, area, label, ax=ax)
