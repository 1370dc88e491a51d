"""Compile a log density once, and reuse it for any data and any prior parameter values."""

from collections.abc import Hashable, Sequence
from typing import Any

import numpy as np
import pytensor
from cachetools import LRUCache
from pytensor.compile import SharedVariable
from pytensor.graph import Constant
from pytensor.graph.replace import graph_replace
from pytensor.graph.rewriting.basic import MergeOptimizer
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.graph.traversal import io_toposort
from pytensor.tensor import TensorType
from pytensor.tensor.math import Dot

from zoo import _compat
from zoo.inference.reparameterization.whitening import Whitened

_compiled: LRUCache[Hashable, Any] = LRUCache(32)


class Density:
    """A callable that returns the log density and its gradient at a position.

    It releases the GIL, so chains run in parallel threads. Passing it to nutpie instead of a PyMC
    model avoids wrappers that take many seconds to compile in every process.
    """

    def __init__(self, whitened: Whitened) -> None:
        position = whitened.position
        graphs: Any = [whitened.logp, *whitened.outputs.values()]
        # Merge PyMC's per-term copies of common subgraphs, which hoisting would make distinct.
        graphs = rewrite_graph(graphs, include=(), custom_rewrite=MergeOptimizer())
        graphs, data = _hoist_data_subgraphs(position, _use_sparse_products(graphs))
        key = _compute_cache_key(position, graphs)
        if key not in _compiled:
            _compiled[key] = _compile(position, list(data), graphs)
        self._function, self._data = _compiled[key], tuple(data.values())
        self._types = {
            name: "f4" if name in whitened.float32_names else "f8" for name in whitened.outputs
        }
        self.size = whitened.size
        self.example = self.outputs(np.zeros(self.size))

    def __call__(self, position: np.ndarray) -> tuple[float, np.ndarray]:
        return self.with_outputs(position)[:2]

    def with_outputs(self, position: np.ndarray) -> tuple[float, np.ndarray, list[np.ndarray]]:
        """The outputs come in the order of `example`, and may be views of the position."""
        logp, gradient, *outputs = self._function(position, *self._data)
        return float(logp), gradient, outputs

    def outputs(self, position: np.ndarray) -> dict[str, np.ndarray]:
        results = zip(self._types.items(), self.with_outputs(position)[2], strict=True)
        return {name: np.array(value, dtype, order="C") for (name, dtype), value in results}


def _compile(position: Any, data: list[Any], graphs: list[Any]) -> Any:
    logp, *outputs = _compat.stabilize_graphs(graphs)
    # The caller copies the outputs when it needs them, so they are borrowed here.
    borrowed_outputs = [pytensor.Out(output, borrow=True) for output in outputs]
    inputs = [pytensor.In(item, borrow=True, mutable=False) for item in (position, *data)]
    results = [logp, pytensor.grad(logp, position), *borrowed_outputs]
    return _compat.numba_function(inputs, results)


def _use_sparse_products(graphs: Sequence[Any]) -> list[Any]:
    """The same graphs, with a faster form of each product of a data matrix and a vector."""
    from zoo.ops.products import multiply_design_matrix

    replacements: dict[Any, Any] = {}
    for node in io_toposort([], graphs):
        inputs = [replacements.get(item, item) for item in node.inputs]
        if (
            isinstance(getattr(node.op, "core_op", node.op), Dot)
            and isinstance(inputs[0], SharedVariable)
            and inputs[1].type.shape[1:] == (1,)
        ):
            matrix = inputs[0].get_value(borrow=True)
            outputs = [multiply_design_matrix(matrix, inputs[1][:, 0])[:, None]]
        else:
            outputs = node.clone_with_new_inputs(inputs).outputs
        replacements.update(zip(node.outputs, outputs, strict=True))
    return [replacements.get(graph, graph) for graph in graphs]


def _hoist_data_subgraphs(position: Any, graphs: Sequence[Any]) -> tuple[list[Any], dict[Any, Any]]:
    """Precompute subgraphs that depend on data but not on ``position``, and make them inputs."""
    position_dependent, frontier = {position}, {}
    data_dependent: set[Any] = set()
    for node in io_toposort([], graphs):
        data_dependent.update(item for item in node.inputs if isinstance(item, SharedVariable))
        is_tensor = all(isinstance(item.type, TensorType) for item in node.outputs)
        if position_dependent.intersection(node.inputs) or (
            data_dependent.intersection(node.inputs) and not is_tensor
        ):
            position_dependent.update(node.outputs)
            frontier.update(dict.fromkeys(item for item in node.inputs if item in data_dependent))
        elif data_dependent.intersection(node.inputs):
            data_dependent.update(node.outputs)
    with np.errstate(all="ignore"):
        borrowed_outputs: Any = [pytensor.Out(item, borrow=True) for item in frontier]
        values = pytensor.function([], borrowed_outputs, mode="FAST_COMPILE")()
    inputs = {item: item.type(f"data_{index}") for index, item in enumerate(frontier)}
    # Numba would recompile for an array that is strided or read-only.
    arrays = [np.require(value, requirements=["C", "W"]) for value in values]
    data = dict(zip(inputs.values(), arrays, strict=True))
    return graph_replace(list(graphs), inputs), data


def _compute_cache_key(position: Any, graphs: Sequence[Any]) -> Hashable:
    """Return a key that two graphs share only if they are the same function of named inputs."""
    identifiers: dict[Any, Hashable] = {position: position.type}

    def get_identifier(item: Any) -> Hashable:
        if item in identifiers:
            return identifiers[item]
        return item.signature() if isinstance(item, Constant) else (item.name, item.type)

    steps = []
    for node in io_toposort([], graphs):
        steps.append((node.op, *map(get_identifier, node.inputs)))
        identifiers.update({item: (len(steps), index) for index, item in enumerate(node.outputs)})
    return *steps, *map(get_identifier, graphs)
