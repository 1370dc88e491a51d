"""Evaluation of a PyMC graph, vectorized over draws."""

import threading
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from pytensor.graph import vectorize_graph
from pytensor.graph.traversal import ancestors
from pytensor.scalar import Add
from pytensor.tensor.elemwise import Elemwise

from zoo._compat import PYTHON_MODE
from zoo.graph.draws import Draws


def iterate_summands(tensor: Any, known: Mapping[Any, Any]) -> Iterator[Any]:
    """Yield the summands of `tensor`. Tensors in ``known`` are not decomposed."""
    op = tensor.owner and tensor.owner.op
    if tensor not in known and isinstance(op, Elemwise) and isinstance(op.scalar_op, Add):
        for item in tensor.owner.inputs:
            yield from iterate_summands(item, known)
    else:
        yield tensor


def find_free_ancestors(model: pm.Model, tensor: Any) -> list[Any]:
    """Return the free variables that `tensor` depends on. Traversal stops at observed ones."""
    blockers = [variable for variable in model.observed_RVs if variable is not tensor]
    reachable = set(ancestors([tensor], blockers))
    return [variable for variable in model.free_RVs if variable in reachable]


class Evaluator:
    """Evaluates a tensor at each draw. Named variables that are in the draws are read from them."""

    def __init__(self, model: pm.Model) -> None:
        self._model = model
        self._functions: dict[Any, tuple[Any, list[str]]] = {}
        # A PyTensor function stores its inputs, so it is not thread-safe.
        self._lock = threading.Lock()

    def __call__(
        self, tensor: Any, draws: Draws, data: Mapping[Any, np.ndarray] | None = None
    ) -> np.ndarray:
        """Return `tensor` by draw. ``data`` overrides data variables, e.g. with a row subset."""
        data, model = data or {}, self._model
        provided = [v for v in (*model.basic_RVs, *model.deterministics) if v.name in draws]
        if tensor in provided:
            return draws[tensor.name]
        key = tensor, *provided, *data
        with self._lock:
            if key not in self._functions:
                self._functions[key] = self._compile(tensor, provided, draws, list(data))
            function, names = self._functions[key]
            value = function(*(draws[name] for name in names), *data.values())
        return value if names else np.broadcast_to(value, (draws.count, *value.shape))

    def _compile(
        self, tensor: Any, provided: list[Any], draws: Draws, data: list[Any]
    ) -> tuple[Any, list[str]]:
        model = self._model
        reachable = set(ancestors([tensor], [*provided, *model.basic_RVs]))
        if missing := [v.name for v in model.free_RVs if v in reachable and v not in provided]:
            raise ValueError(f"The draws lack {', '.join(missing)}, which this model has.")
        batched = {
            # Keep the stored dtype, so that large float32 variables are not copied to float64.
            v: pt.tensor(dtype=draws[v.name].dtype, shape=(None, *v.type.shape))
            for v in provided
            if v in reachable
        }
        inputs = batched | {variable: variable.type() for variable in data}
        observed = {v: model.rvs_to_values[v] for v in model.observed_RVs if v in reachable}
        if replacements := observed | inputs:
            tensor = vectorize_graph(tensor, replacements)
        function = pytensor.function(
            list(inputs.values()),
            tensor,
            mode=PYTHON_MODE,
            allow_input_downcast=True,
            on_unused_input="ignore",
        )
        return function, [variable.name for variable in batched]


def evaluate_constant(tensor: Any) -> np.ndarray:
    """Evaluate a tensor that depends only on data."""
    if hasattr(tensor, "get_value"):
        return tensor.get_value()
    return pytensor.function([], tensor, mode=PYTHON_MODE)()
