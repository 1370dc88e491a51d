"""Forward simulation from a declared model."""

from collections.abc import Collection
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import xarray as xr

from zoo.fits import fitting
from zoo.fits.protocol import DeclaredModel
from zoo.graph.declaration import Declaration
from zoo.graph.draws import Draws, iterate_draws
from zoo.graph.evaluation import find_free_ancestors
from zoo.graph.term import Trees
from zoo.inference.settings import create_rng


def simulate_forward(
    declaration: Declaration,
    draw: xr.Dataset,
    rng: np.random.Generator,
    fixed_names: Collection[str] = (),
) -> dict[str, np.ndarray]:
    """Simulate data and latent variables from one `draw` of the parameters.

    Random effects and latent exposures are redrawn, unless they are named in `fixed_names`.
    """
    graph, stale = declaration.pymc, set()
    for variable in graph.deterministics:
        sources = {source.name for source in find_free_ancestors(graph, variable)}
        if sources & declaration.redrawn and variable.name not in declaration.unstored:
            stale.add(variable.name)
    values = Draws(draw.drop_vars(stale, errors="ignore"))
    simulated: dict[str, np.ndarray] = {}
    for step in declaration.simulation:
        simulated |= {name: x for name, x in step(values, rng).items() if name not in fixed_names}
        values.update(simulated)
    return {name: x[0] for name, x in simulated.items()}


def simulate(
    model: DeclaredModel,
    draw: xr.Dataset,
    rng: np.random.Generator,
    fixed_names: Collection[str] = (),
) -> dict[str, pd.Series]:
    """Simulate each observed variable, as a Series by variable name."""
    simulated = simulate_forward(model.declaration, draw, rng, fixed_names)
    return convert_to_series(model.declaration, simulated)


def convert_to_series(
    declaration: Declaration, simulated: dict[str, np.ndarray]
) -> dict[str, pd.Series]:
    return {
        name: pd.Series(simulated[name], x.index) for name, x in declaration.observations.items()
    }


def prior_predictive(model: DeclaredModel, draw_count: int, random_seed: Any) -> xr.DataTree:
    declaration, seed = model.declaration, fitting.resolve_seed(random_seed)
    derived_seed = fitting.derive_stream_seed(model, seed)
    rng, constants = create_rng(derived_seed, "prior"), model.priors.get_fixed_values()
    arrays, forests = _draw_graph_variables(declaration, draw_count, rng), []
    for term in (term for term in declaration.terms.values() if isinstance(term, Trees)):
        from zoo.inference.bart import variable
        from zoo.inference.bart.forests import join

        bart = variable.get_bart(declaration.pymc[term.name])
        sums, drawn = zip(*(bart.draw_prior(rng) for _ in range(draw_count)), strict=True)
        arrays[term.name] = np.array([sums])
        forests.append(variable.build_forest_dataset(declaration, term, [join(drawn)]))

    parameters = xr.merge(
        [fitting.build_dataset(declaration, arrays, 1, draw_count), *forests], compat="override"
    )
    with np.errstate(over="ignore", invalid="ignore", divide="ignore"):
        simulations = [
            simulate_forward(declaration, x, rng, arrays)
            for x in iterate_draws(parameters.assign(constants))
        ]
    simulated = {
        name: np.array([[simulation[name] for simulation in simulations]])
        for name in simulations[0]
    }
    rows, predicted = declaration.design.training_rows, xr.Dataset()
    for name, (dim, _, _) in declaration.observations.items():
        values = simulated.pop(name)
        predicted[name] = ("chain", "draw", dim), values[..., rows] if dim == "row" else values

    prior = fitting.build_dataset(declaration, arrays | simulated, 1, draw_count)
    groups = {
        "prior": prior,
        "prior_predictive": predicted.assign_coords(chain=[0], draw=prior.draw, row=rows),
    }
    sampling = {"seed": seed, "stream_seed": derived_seed, "samplers": {}}
    idata = fitting.build_tree(model, sampling, groups, forests)
    for name, (dim, _, values) in declaration.observations.items():
        if dim != "row":
            idata["observed_data"][name] = xr.DataArray(values, dims=dim)
    return idata


def _draw_graph_variables(
    declaration: Declaration, draw_count: int, rng: np.random.Generator
) -> dict[str, np.ndarray]:
    """Draw the graph's variables, except trees, collapsed variables and their descendants."""
    graph = declaration.pymc
    excluded = {term.name for term in declaration.terms.values() if isinstance(term, Trees)}
    excluded |= declaration.collapsed
    variables = [
        variable
        for variable in (*graph.free_RVs, *graph.deterministics)
        if variable.name not in declaration.unstored
        and not excluded & {source.name for source in find_free_ancestors(graph, variable)}
    ]
    # A few hundred draws take less time than compiling would.
    drawn = pm.draw(variables, draw_count, random_seed=rng, mode="FAST_COMPILE")
    shape = (1, 1) if draw_count == 1 else (1,)
    return {v.name: x.reshape(*shape, *x.shape) for v, x in zip(variables, drawn, strict=True)}
