"""Numba decorators for the tree kernels, which allocate nothing and release the GIL."""

from typing import Any

import numpy as np
from numba import njit, types
from numba.extending import intrinsic

from zoo.ops.caching import compile_with_cache

CACHE_LINE_BYTES = 64
# Reference counting would dominate the run time, and unused wrappers the compile time.
_OPTIONS = {
    "nogil": True,
    "error_model": "numpy",
    "_nrt": False,
    "no_cfunc_wrapper": True,
    "fastmath": {"contract"},
}

kernel = compile_with_cache(**_OPTIONS)
# These two cannot be called from Python. Their code is cached with the kernel that calls them.
subroutine = njit(no_cpython_wrapper=True, **_OPTIONS)
vectorised = njit(
    no_cpython_wrapper=True, **_OPTIONS | {"fastmath": {"reassoc", "nsz", "contract"}}
)


@intrinsic
def prefer_wide_vectors(typing_context: Any) -> Any:
    """Let LLVM use 512-bit vectors in the calling function, if the processor has them."""

    def generate_code(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        # llvmlite's own ``add`` accepts no attribute that has a value.
        set.add(builder.function.attributes, '"prefer-vector-width"="512"')
        return context.get_dummy_value()

    return types.none(), generate_code


def allocate_aligned(*shape: int) -> np.ndarray:
    """Return ``float32`` zeros that start on a cache line, so that no vector store spans two."""
    byte_count = 4 * int(np.prod(shape))
    buffer = np.zeros(byte_count + CACHE_LINE_BYTES, np.uint8)
    start = -buffer.ctypes.data % CACHE_LINE_BYTES
    return buffer[start : start + byte_count].view(np.float32).reshape(shape)
