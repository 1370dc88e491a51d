"""NumPy functions that are derived from a family's PyMC distribution."""

import threading
from typing import TYPE_CHECKING, Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
from cachetools import LRUCache
from pymc.pytensorf import reseed_rngs
from pytensor.graph.rewriting.basic import in2out, node_rewriter
from pytensor.graph.rewriting.utils import rewrite_graph
from pytensor.tensor.random.type import RandomType

from zoo._compat import INTERPRETED_MODE

if TYPE_CHECKING:
    from zoo.families.family import Family

# A PyTensor function keeps its inputs and outputs in shared storage, and compiling one changes
# the global configuration. So both hold this lock.
_lock = threading.RLock()
_cache: LRUCache[tuple[type, str], DerivedFunctions] = LRUCache(16)


def get_derived_functions(family: Family) -> DerivedFunctions:
    # The family itself is not a key, because its fields may be unhashable.
    key = type(family), repr(family)
    with _lock:
        if key not in _cache:
            _cache[key] = DerivedFunctions(family)
        return _cache[key]


class DerivedFunctions:
    """Each function is compiled on first use, in Python mode, which needs no compiler."""

    def __init__(self, family: Family) -> None:
        self._eta, self._scale = pt.dvector("eta"), pt.dvector("scale")
        self._trials = pt.dvector("trials")
        arguments = family.link.invert_tensor(self._eta), self._scale, self._trials
        with pm.Model(model=None) as model:
            self._distribution = family.create_distribution(*arguments)
        if model.named_vars or not isinstance(self._distribution, pt.TensorVariable):
            raise ValueError(
                f"{family.title}.create_distribution must return an unnamed PyMC distribution, "
                "such as pm.Poisson.dist(mean)."
            )
        self._variance = pt.as_tensor(family.compute_variance(*arguments))
        self.is_discrete = self._distribution.dtype.startswith("int")
        self._y = pt.vector("y", dtype=self._distribution.dtype)
        self._functions: dict[int | str, Any] = {}

    def compute_derivative(self, order: int, y: Any, eta: Any, scale: Any, trials: Any) -> Any:
        """Return the log density's derivative of this `order` with respect to `eta`."""
        with _lock:
            if order not in self._functions:
                self._functions[order] = self._compile(self._build_derivative(order), self._y)
            return _call_broadcast(self._functions[order], eta, scale, trials, y)

    def compute_variance(self, eta: Any, scale: Any, trials: Any) -> np.ndarray:
        with _lock:
            if "variance" not in self._functions:
                self._functions["variance"] = self._compile(self._variance)
            return _call_broadcast(self._functions["variance"], eta, scale, trials)

    def draw_values(self, eta: Any, scale: Any, trials: Any, rng: np.random.Generator) -> Any:
        with _lock:
            if "draw" not in self._functions:
                self._functions["draw"] = self._compile(self._distribution)
            function = self._functions["draw"]
            generators = [x for x in function.get_shared() if isinstance(x.type, RandomType)]
            reseed_rngs(generators, int(rng.integers(2**63)))
            return _call_broadcast(function, eta, scale, trials)

    def _build_derivative(self, order: int) -> Any:
        graph = pm.logp(self._distribution, self._y)
        for _ in range(order):
            # Rows are independent, so the gradient of the sum holds each row's derivative.
            gradient: Any = pytensor.grad(graph.sum(), self._eta, disconnected_inputs="ignore")
            graph = rewrite_graph(gradient, include=("canonicalize",))
        return rewrite_graph(graph, include=(), custom_rewrite=in2out(_vectorize_trigamma))

    def _compile(self, output: Any, *extra_inputs: Any) -> Any:
        inputs = [self._eta, self._scale, self._trials, *extra_inputs]
        # Outside any model, whose `check_bounds` would otherwise apply.
        with pm.Model(model=None):
            return pm.compile(
                inputs,
                output,
                mode=INTERPRETED_MODE,
                on_unused_input="ignore",
                allow_input_downcast=True,
            )


@node_rewriter([pt.tri_gamma])
def _vectorize_trigamma(fgraph: Any, node: Any) -> list[Any]:
    """In Python mode, ``tri_gamma`` loops over elements and ``polygamma`` does not."""
    return [pt.polygamma(1, node.inputs[0])]


def _call_broadcast(function: Any, *arguments: Any) -> np.ndarray:
    """Call a function of vectors on `arguments` of any shapes that broadcast."""
    arrays = np.broadcast_arrays(*arguments)
    # PyMC evaluates both branches of a switch, and the unused one may be undefined.
    with np.errstate(all="ignore"):
        values = function(*(array.ravel() for array in arrays))
    return np.broadcast_to(values, arrays[0].size).reshape(arrays[0].shape).copy()
