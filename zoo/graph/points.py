"""Evaluating a PyMC graph at one point: a mapping from variable names to values."""

from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from zoo._compat import PYTHON_MODE
from zoo.graph.evaluation import evaluate_constant

type Point = Mapping[str, np.ndarray]


def compile_point_function(
    model: pm.Model, tensors: Sequence[Any], names: Collection[str]
) -> Callable[[Point], list[np.ndarray]]:
    """Compile `tensors` as a function of the variables in `names`, at the observed data."""
    outputs = [pt.as_tensor(tensor) for tensor in tensors]
    given = [x for x in (*model.free_RVs, *model.deterministics) if x.name in names]
    reachable = set(ancestors(outputs, [*given, *model.basic_RVs]))
    if missing := [x.name for x in model.free_RVs if x in reachable and x not in given]:
        raise ValueError(f"The point has no value for {', '.join(missing)}.")
    inputs = [variable for variable in given if variable in reachable]
    observed = [variable for variable in model.observed_RVs if variable in reachable]
    data = [evaluate_constant(model.rvs_to_values[variable]) for variable in observed]
    function = pytensor.function(
        [*inputs, *observed],
        outputs,
        mode=PYTHON_MODE,
        allow_input_downcast=True,
        on_unused_input="ignore",
    )

    def evaluate_point(point: Point) -> list[np.ndarray]:
        with np.errstate(all="ignore"):
            return function(*(point[variable.name] for variable in inputs), *data)

    return evaluate_point


def evaluate_at_point(model: pm.Model, tensors: Sequence[Any], point: Point) -> list[np.ndarray]:
    return compile_point_function(model, tensors, point)(point)
