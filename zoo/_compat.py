"""Every use of another library's private or undocumented interface.

Each assumption has a test in ``tests/inference``, and ``pyproject.toml`` bounds each library
to the versions for which they hold.
"""

from collections.abc import Callable, Iterator, Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.distributions.distribution import _support_point
from pymc.initial_point import make_initial_point_fn
from pymc.logprob.abstract import _logprob
from pymc.pytensorf import rewrite_pregrad
from pytensor.compile.mode import FAST_COMPILE, Mode
from pytensor.graph.rewriting.basic import in2out
from pytensor.tensor.rewriting.math import local_batched_matmul_to_core_matmul_with_reshape

# No compilation. The only rewrite fuses the per-draw matrix products into a single product.
PYTHON_MODE = Mode("py", in2out(local_batched_matmul_to_core_matmul_with_reshape))
# FAST_COMPILE without its linker, which builds or loads a C extension even when it does not use it.
INTERPRETED_MODE = Mode("py", FAST_COMPILE.provided_optimizer)


def initial_point(model: pm.Model, starts: Mapping[Any, Any]) -> dict[str, np.ndarray]:
    """Return the initial point on the transformed scale. `starts` holds untransformed overrides."""
    with pytensor.config.change_flags(mode=INTERPRETED_MODE):
        return make_initial_point_fn(model=model, overrides=dict(starts))(0)


def stabilize_graphs(graphs: list[Any]) -> list[Any]:
    """Apply the stabilizing rewrites that PyMC applies before it takes a gradient."""
    return rewrite_pregrad(graphs)


def numba_function(inputs: list[Any], outputs: list[Any]) -> Callable[..., Any]:
    """Compile with PyTensor and return the underlying Numba function, set to release the GIL."""
    jit_function = pm.compile(inputs, outputs, mode="NUMBA", on_unused_input="ignore").vm.jit_fn
    jit_function.targetoptions["nogil"] = True
    return jit_function


def register_with_numba(op_class: type, function_and_key: Callable[..., tuple[Any, int]]) -> None:
    """Register the Numba implementation of `op_class`, and its disk cache key, with PyTensor."""
    from pytensor.link.numba.dispatch.basic import register_funcify_default_op_cache_key

    register_funcify_default_op_cache_key(op_class)(function_and_key)


def register_distribution(
    op_class: type, logp: Callable[..., Any], support_point: Callable[..., Any]
) -> None:
    """Register functions that, unlike the methods of a ``pm.Distribution``, receive the op."""
    _logprob.register(op_class)(logp)
    _support_point.register(op_class)(support_point)


def extend_numba_cache_stamp(dispatcher: Any, checksum: int) -> None:
    """Make Numba discard a function's cache entries that were saved under another checksum."""
    index_file = dispatcher._cache._cache_file
    index_file._source_stamp = index_file._source_stamp, checksum


def hide_frame_from_warnings(function: Any) -> None:
    """Exclude a wrapper's frame from the ``stacklevel`` of the warnings that it encloses.

    CPython does not count a frame whose file name contains ``importlib._bootstrap``.
    """
    filename = f"<{function.__code__.co_name}, skipped by warnings like importlib._bootstrap>"
    function.__code__ = function.__code__.replace(co_filename=filename)


def release_blas_ownership(controller: Any) -> None:
    """Allow another thread to set OpenBLAS's thread count.

    threadpoolctl ignores other threads until the one that last set the count exits a limit.
    """
    with controller.limit(limits=None):
        pass


def create_nutpie_model(
    size: int, density: Any, outputs: Any, example: Mapping[str, np.ndarray], start: Any
) -> Any:
    """Wrap Python functions of a position vector as a model for ``nutpie.sample``."""
    from nutpie.compiled_pyfunc import from_pyfunc

    return from_pyfunc(
        size,
        make_logp_fn=lambda: density,
        make_expand_fn=lambda *_: outputs,
        expanded_dtypes=[value.dtype for value in example.values()],
        expanded_shapes=[value.shape for value in example.values()],
        expanded_names=list(example),
        make_initial_point_fn=start,
    )


def prefer_step_method(method: type) -> None:
    """Put `method` first in ``STEP_METHODS``, whose order breaks ties in competence."""
    if method not in pm.sampling.mcmc.STEP_METHODS:
        pm.sampling.mcmc.STEP_METHODS.insert(0, method)


def parse_formula_tree(formula: str) -> tuple[Any, str | None]:
    """Return formulae's syntax tree and the first unconsumed token, or None if there is none."""
    from formulae.parser import ParseError, Parser
    from formulae.scanner import ScanError, Scanner

    try:
        parser = Parser(Scanner(formula).scan(add_intercept=False))
        tree = parser.parse()
    except (ScanError, ParseError) as error:
        raise SyntaxError(str(error)) from None
    return tree, None if parser.at_end() else parser.peek().lexeme


def get_pymc_bart_settings(op: Any) -> dict[str, Any] | None:
    """Return the settings of a ``pymc_bart.BART`` op, or None for any other op."""
    if not hasattr(op, "all_trees"):
        return None
    return {
        n: getattr(op, n) for n in ("m", "alpha", "beta", "response", "split_prior", "split_rules")
    }


def create_pgbart_step(model: pm.Model, variable: Any, bart: Any, seed: int) -> Any:
    """Create a PGBART step for the sum-of-trees `variable`. PGBART reads its settings from the op.

    The trees are stored in a list, where pymc-bart would start a process to store them.
    """
    from bartrs import PGBART
    from bartrs.bartrs import PyBartSettings, PySampler

    inputs = np.asfortranarray(bart.inputs + compute_pgbart_offsets(bart.inputs))
    vars(variable.owner.op).update(
        X=inputs,
        Y=bart.response,
        m=bart.n_trees,
        alpha=bart.alpha,
        beta=bart.beta,
        response="constant",
        split_prior=np.array([]),
        # OneHotSplit draws from a hash set, whose order no seed controls.
        split_rules=["ContinuousSplit"] * inputs.shape[1],
        all_trees=[],
    )
    step = PGBART([variable], model=model)
    # PGBART has no argument for the seed, and always gives its sampler 0.
    step.pg_bart = PySampler.init(
        x=inputs,
        y=bart.response,
        model=step.compiled_pymc_model.get_function_pointer(),
        settings=PyBartSettings(**step._settings_params, seed=seed),
    )
    return step


def compute_pgbart_offsets(inputs: np.ndarray) -> np.ndarray:
    """Return the per-column offsets of PGBART's inputs, and therefore of its split values.

    bartrs jitters a column of integers, which would let a tree separate rows with equal values.
    """
    return np.where((inputs % 1 == 0).all(axis=0), 0.5, 0.0)


def iterate_pgbart_forests[T](
    step: Any, convert: Callable[[Any, Any, Any], T]
) -> Iterator[list[T]]:
    """Yield each draw's forest, from pymc-bart's initial forest and per-draw tree replacements.

    ``convert`` receives a tree as arrays in heap order: split variables, split values (NaN at a
    leaf) and leaf values.
    """

    def convert_tree(tree: Any) -> T:
        return convert(tree.split_var, tree.split_val, tree.leaf_val)

    forest = [convert_tree(tree) for tree in step.pg_bart.baseline_forest]
    for start_index, replacements in step.pg_bart.all_batches:
        for index, tree in enumerate(replacements, start_index):
            forest[index % len(forest)] = convert_tree(tree)
        yield forest
