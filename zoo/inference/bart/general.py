"""BART in an arbitrary model: alternate PyMC step methods, and run the chains sequentially."""

from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from zoo import _compat
from zoo.inference.bart import forests
from zoo.inference.bart.conjugate import TUNE
from zoo.inference.bart.cuts import pad_cuts
from zoo.inference.bart.step import ConjugateBART
from zoo.inference.bart.trees import LEAF
from zoo.inference.bart.variable import get_bart
from zoo.inference.settings import Sampling, create_rng


def sample(
    model: pm.Model, trees: str, others: list[str], sampling: Sampling
) -> tuple[dict[str, np.ndarray], xr.Dataset]:
    """Return the variables ``others`` with shape (chain, draw, ...), and each draw's forest."""
    variables, bart = [model[name] for name in others], get_bart(model[trees])
    evaluate_variables = model.compile_fn(
        model.replace_rvs_by_values(variables),
        inputs=model.value_vars,
        on_unused_input="ignore",
        mode="FAST_COMPILE",
    )
    uses_pgbart, start = sampling.bart_sampler == "pgbart", _compat.initial_point(model, {})
    if any(variable.ndim for variable in variables):
        steps: list[Any] = [pm.NUTS(variables, model=model, initial_point=start)]
    else:
        steps = [pm.Slice([variable], model=model) for variable in variables]
    tune, values, chains = sampling.get_tune(TUNE), [], []
    with sampling.progress("Trees", tune + sampling.draws) as bar:
        for chain in range(sampling.chains):
            rng = create_rng(sampling.seed, "Trees", chain)
            # Create a step per chain, because pymc-bart would reuse the previous chain's forest.
            if uses_pgbart:
                seed = int(rng.integers(2**63))
                tree_step = _compat.create_pgbart_step(model, model[trees], bart, seed)
            else:
                tree_step = ConjugateBART([model[trees]], model=model)
            step, point, chain_forests = (
                pm.step_methods.CompoundStep([tree_step, *steps]),
                dict(start),
                [],
            )
            step.setup_chain(rng, tune, sampling.draws)
            for other in steps:
                other.tune = True
                if isinstance(other, pm.NUTS):
                    other.reset_tuning()
            for index in range(tune + sampling.draws):
                if index == tune:
                    step.stop_tuning()
                point, _ = step.step(point)
                bar.update()
                if index >= tune:
                    values.append(evaluate_variables(point))
                    chain_forests += [] if uses_pgbart else [tree_step.forests[trees]]
            if uses_pgbart:
                chain_forests = [
                    _merge_trees(x)
                    for x in _compat.iterate_pgbart_forests(tree_step, _convert_to_preorder)
                ]
            chains.append(forests.join(chain_forests))
    draws = {
        name: np.reshape(column, (sampling.chains, sampling.draws, *column[0].shape))
        for name, column in zip(others, zip(*values, strict=True), strict=True)
    }
    if uses_pgbart:
        return draws, _index_cuts(chains, _compat.compute_pgbart_offsets(bart.inputs))
    return draws, bart.to_dataset(chains)


def _merge_trees(trees: list[forests.Chain]) -> forests.Chain:
    variables, values, sizes = forests.join(trees)
    return forests.Chain(variables, values, sizes.sum(keepdims=True))


def _convert_to_preorder(variables: Any, cuts: Any, leaves: Any) -> forests.Chain:
    """Convert a tree from heap layout. Splits hold cut values until `_index_cuts` runs."""
    nodes, stack = [], [0]
    while stack:
        node = stack.pop()
        if np.isnan(cuts[node]):
            nodes.append((LEAF, leaves[node]))
        else:
            nodes.append((variables[node], cuts[node]))
            stack += [2 * node + 2, 2 * node + 1]
    node_variables, values = zip(*nodes, strict=True)
    return forests.Chain(
        np.array(node_variables, np.int16), np.array(values), np.array([len(nodes)])
    )


def _index_cuts(chains: list[forests.Chain], offsets: np.ndarray) -> xr.Dataset:
    """``offsets`` were added to the inputs, and are subtracted from the cuts."""
    variables, values, _ = forests.join(chains)
    cuts = [np.unique(values[variables == variable]) for variable in range(len(offsets))]
    for chain in chains:
        for variable, points in enumerate(cuts):
            splits = chain.variables == variable
            chain.values[splits] = np.searchsorted(points, chain.values[splits])
    compact = [chain._replace(values=chain.values.astype(np.float32)) for chain in chains]
    return forests.to_dataset(compact, pad_cuts(cuts) - offsets[:, None], centre=0.0, span=1.0)
