"""The conjugate tree sampler as a PyMC step method."""

from typing import Any

import numpy as np
import pymc as pm
from pymc.step_methods.compound import BlockedStep, Competence
from pymc.util import get_random_generator
from pytensor.graph.traversal import ancestors

from zoo import _compat
from zoo.graph.evaluation import evaluate_constant
from zoo.inference.bart import forests
from zoo.inference.bart.conjugate import Bart, Sampler
from zoo.inference.bart.variable import SumOfTreesRV, get_bart

# A split persists for many sweeps, and a sweep costs far less than the other step methods.
SWEEPS_PER_STEP = 10


def find_indicator_columns(inputs: np.ndarray) -> np.ndarray:
    return np.isin(inputs, (0, 1)).all(axis=0)


def _is_bart(variable: Any) -> bool:
    op = variable.owner.op
    return isinstance(op, SumOfTreesRV) or _compat.get_pymc_bart_settings(op) is not None


class ConjugateBART(BlockedStep):
    """A PyMC step method for a sum of trees that is part of the mean of a normal response.

    ``pm.sample`` selects it automatically for a model from ``build()``. For a ``pymc_bart.BART``
    variable, use ``pm.sample(step=zoo.ConjugateBART())``. Other step methods sample the other
    variables. Each draw's forests are stored in the statistic ``forests``, which ``attach`` reads.
    """

    name = "conjugate_bart"
    stats_dtypes_shapes: Any = {"tree_nodes": (int, []), "forests": (object, [])}  # noqa: RUF012

    def __init__(
        self, vars: Any = None, *, model: pm.Model | None = None, rng: Any = None, **_: Any
    ) -> None:
        model = pm.modelcontext(model)
        variables = [item for item in model.free_RVs if _is_bart(item)]
        if vars is not None:
            requested = vars if isinstance(vars, list | tuple) else [vars]
            variables = [model.values_to_rvs.get(item, item) for item in requested]
        if not variables or not all(map(_is_bart, variables)):
            raise ValueError("ConjugateBART samples only BART variables, and needs at least one.")
        self.vars = [model.rvs_to_values[variable] for variable in variables]
        self.regressions = {item.name: _Regression(model, item) for item in variables}
        self.setup_chain(get_random_generator(rng), 0, 0)

    @staticmethod
    def competence(var: Any, has_grad: bool) -> Competence:
        is_sum_of_trees = isinstance(var.owner.op, SumOfTreesRV)
        return Competence.IDEAL if is_sum_of_trees else Competence.INCOMPATIBLE

    def setup_chain(self, rng: Any, tune: int, draws: int) -> None:
        super().setup_chain(rng, tune, draws)
        self._samplers: dict[str, Sampler] = {}

    def step(self, point: dict[str, np.ndarray]) -> tuple[dict[str, np.ndarray], list[Any]]:
        self.forests = {}
        for name, regression in self.regressions.items():
            # Created lazily, so that it uses the generator of the process that runs the chain.
            if name not in self._samplers:
                self._samplers[name] = Sampler(regression.bart, self.rng)
            sampler, (mean, sigma) = self._samplers[name], regression.mean_and_sigma(point)
            sampler.set_offset(mean - point[name])
            _, self.forests[name] = sampler.advance(1, sigma.item(), thin=SWEEPS_PER_STEP)
            point = point | {name: sampler.fitted()}
        nodes = sum(forest.sizes[0] for forest in self.forests.values())
        return point, [{"tree_nodes": nodes, "forests": forests.to_text(self.forests)}]


class _Regression:
    """The single normal response whose mean is a sum of trees plus other terms."""

    def __init__(self, model: pm.Model, variable: Any) -> None:
        others = [item for item in model.basic_RVs + model.potentials if item is not variable]
        dependents = [item for item in others if variable in ancestors([item])]
        unsupported_error = ValueError(
            "ConjugateBART needs the BART variable to be added to the mean of one observed Normal "
            "with one sigma, and to be used nowhere else. For other models use pymc-bart's sampler."
        )
        if len(dependents) != 1 or dependents[0] not in model.observed_RVs:
            raise unsupported_error
        if not isinstance(dependents[0].owner.op, pm.Normal):
            raise unsupported_error
        mean, sigma = dependents[0].owner.op.dist_params(dependents[0].owner)
        if not all(sigma.type.broadcastable) or variable in ancestors([sigma]):
            raise unsupported_error
        self.bart = _create_bart(variable, evaluate_constant(model.rvs_to_values[dependents[0]]))
        self.mean_and_sigma = model.compile_fn(
            model.replace_rvs_by_values([mean, sigma]),
            inputs=model.value_vars,
            on_unused_input="ignore",
            mode="FAST_COMPILE",
        )
        point = _compat.initial_point(model, {})
        change = np.random.default_rng(0).normal(size=point[variable.name].shape)
        perturbed = point | {variable.name: point[variable.name] + change}
        mean_change = self.mean_and_sigma(perturbed)[0] - self.mean_and_sigma(point)[0]
        if mean_change.shape != change.shape or not np.allclose(mean_change, change):
            raise unsupported_error


def _create_bart(variable: Any, response: np.ndarray) -> Bart:
    op = variable.owner.op
    if isinstance(op, SumOfTreesRV):
        return get_bart(variable)
    settings, inputs = (
        _compat.get_pymc_bart_settings(op),
        evaluate_constant(op.dist_params(variable.owner)[0]),
    )
    assert settings is not None
    one_hot = np.array(settings["split_rules"] or "") == "OneHotSplit"
    if (
        settings["response"] != "constant"
        or settings["split_prior"].size
        or (one_hot & ~find_indicator_columns(inputs)).any()
    ):
        raise ValueError(
            "ConjugateBART takes no response= or split_prior=, and OneHotSplit only on 0 or 1."
        )
    return Bart(inputs, response, settings["m"], settings["alpha"], settings["beta"])


_compat.prefer_step_method(ConjugateBART)
