"""Wrap a Numba function and its gradient as a PyTensor operation."""

from collections.abc import Callable
from functools import cache
from importlib import import_module
from typing import Any

import numpy as np
import pytensor.tensor as pt
from numba import njit
from pytensor.gradient import DisconnectedType, grad_not_implemented
from pytensor.graph import Apply, Op

from zoo._compat import register_with_numba
from zoo.ops.caching import compile_with_cache, compute_source_checksum

_OPTIONS = {"nogil": True, "error_model": "numpy", "fastmath": {"reassoc", "contract"}}
compiled = compile_with_cache(**_OPTIONS)
inlined = njit(forceinline=True, **_OPTIONS)
# For short sums, which the compiler would otherwise vectorise, at several times the cost.
compiled_in_order = compile_with_cache(**_OPTIONS | {"fastmath": {"contract"}})


@inlined
def unsigned(index: int) -> np.uint64:
    """Cast ``index`` to unsigned, so that Numba omits the negative-index check."""
    return np.uint64(index)


class Operator(Op):
    """A PyTensor Op that must be bound to a module-level name, by which it is pickled."""

    __props__ = ("name",)

    def __init__(self, function: Any, dimensions: tuple[int, ...]) -> None:
        self.name, self.__module__ = function.__name__, function.__module__
        self.loop, self._dimensions = compiled(function), dimensions
        self._rule: Callable[..., list[Any]] | None = None

    def __reduce__(self) -> tuple[Any, ...]:
        return _load_operator, (self.__module__, self.name)

    def make_node(self, *inputs: Any) -> Apply:
        _register_operators()
        outputs = [pt.tensor(shape=(None,) * count) for count in self._dimensions]
        return Apply(self, [pt.as_tensor(item) for item in inputs], outputs)

    def perform(self, node: Apply, inputs: Any, output_storage: Any) -> None:
        results = self.loop(*inputs)
        results = results if isinstance(results, tuple) else [results]
        for cell, result in zip(output_storage, results, strict=True):
            cell[0] = result

    def gradient(self, rule: Callable[..., list[Any]]) -> None:
        """Register ``rule(inputs, outputs, cotangents)``, which returns gradients.

        They correspond to the leading inputs. The remaining inputs have no gradient.
        """
        self._rule = rule

    def pullback(self, inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
        if self._rule is None:
            raise NotImplementedError(f"{self.name} has no gradient.")
        used = [None if isinstance(c.type, DisconnectedType) else c for c in cotangents]
        gradients = self._rule(inputs, outputs, used)
        return [
            pt.specify_shape(gradients[index], item.type.shape)
            if index < len(gradients)
            else grad_not_implemented(self, index, item)
            for index, item in enumerate(inputs)
        ]


def operator(*dimensions: int) -> Callable[[Any], Any]:
    """Decorate a function of arrays, given the number of dimensions of each of its results."""
    return lambda function: Operator(function, dimensions)


def _get_numba_function(op: Operator, **_: Any) -> tuple[Any, int]:
    # The checksum keeps PyTensor's disk cache from serving an older release's code.
    return op.loop, compute_source_checksum(op.loop.py_func)


@cache
def _register_operators() -> None:
    """Deferred until an operator is in a graph, because it imports PyTensor's Numba backend."""
    register_with_numba(Operator, _get_numba_function)


def _load_operator(module: str, name: str) -> Operator:
    _register_operators()
    return getattr(import_module(module), name)
