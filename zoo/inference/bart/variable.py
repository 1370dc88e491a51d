"""A sum of trees as a PyMC variable. Unlike pymc-bart's, declaring it starts no process."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import xarray as xr
from pytensor.tensor.random.op import RandomVariable

from zoo.graph.declaration import Declaration
from zoo.graph.evaluation import evaluate_constant
from zoo.graph.term import Trees
from zoo.inference.bart import forests
from zoo.inference.bart.conjugate import Bart


class SumOfTreesRV(RandomVariable):
    """Takes the parameters of `Bart`. A draw is an exact sum of trees from the prior."""

    name = "BART"
    signature = "(n,p),(n),(),(),(),()->(n)"
    dtype = "float64"
    _print_name = ("BART", "\\operatorname{BART}")

    @classmethod
    def rng_fn(cls, rng: np.random.Generator, *arguments: Any) -> np.ndarray:
        inputs, response, *prior_values, size = arguments
        bart = _create_bart(inputs.reshape(inputs.shape[-2:]), response.ravel(), *prior_values)
        draws = [bart.draw_prior(rng)[0] for _ in np.ndindex(*(size or ()))]
        return np.reshape(draws, (*(size or ()), -1))


class SumOfTrees(pm.Continuous):
    rv_op = SumOfTreesRV()

    def support_point(rv: Any, size: Any, inputs: Any, response: Any, *_: Any) -> Any:
        return pt.full_like(rv, response.mean())

    def logp(value: Any, *_: Any) -> Any:
        """The prior is on the trees, and the step method applies it."""
        return pt.zeros(value.shape[:-1])


def declare(
    name: str, inputs: np.ndarray, response: np.ndarray, trees: int, dim: str | None, **prior: float
) -> Any:
    """``prior`` holds ``alpha``, ``beta`` and ``k``."""
    from zoo.inference.bart import step  # noqa: F401  (it makes itself the default of pm.sample)

    bart = Bart(inputs, response, trees, **prior)
    data = pm.Data(f"{name}_inputs", inputs), pm.Data(f"{name}_scaled_to", response)
    # Create an Op per variable, because pymc-bart's sampler stores its state on the Op.
    prior_values = map(np.float64, (bart.alpha, bart.beta, bart.k))
    _, variable = SumOfTreesRV()(
        *data, trees, *prior_values, rng=pt.random.shared_rng(seed=None), return_next_rng=True
    )
    return pm.modelcontext(None).register_rv(variable, name, dims=dim)


def get_bart(variable: Any) -> Bart:
    return _create_bart(*map(evaluate_constant, variable.owner.op.dist_params(variable.owner)))


def build_forest_dataset(
    declaration: Declaration, term: Trees, chains: list[forests.Chain]
) -> xr.Dataset:
    """Return a term's forests in the format that a fit stores."""
    dataset = get_bart(declaration.pymc[term.name]).to_dataset(chains)
    return forests.add_response_prefix(dataset.assign_coords(input=term.input_names), term.response)


def _create_bart(inputs: np.ndarray, response: np.ndarray, trees: Any, *prior_values: Any) -> Bart:
    return Bart(inputs, response, int(trees.item()), *(value.item() for value in prior_values))
