"""The limit of one BLAS thread, under which every public computation runs.

The matrices are small, so more BLAS threads only spin and compete with the samplers' own threads.
"""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache, wraps
from typing import Any, NamedTuple

from threadpoolctl import ThreadpoolController

from zoo import _compat


class _Controllers(NamedTuple):
    """The BLAS libraries, by the scope of their thread count."""

    process_wide: ThreadpoolController
    thread_local: ThreadpoolController


@cache
def _find_controllers() -> _Controllers:
    """Cached, because listing the loaded libraries takes milliseconds."""
    import scipy.linalg  # noqa: F401  (SciPy's BLAS must be loaded before the libraries are listed)

    blas = ThreadpoolController().select(user_api="blas")
    thread_local = blas.select(internal_api="mkl", threading_layer="openmp")
    paths = [x.filepath for x in blas.lib_controllers if x not in thread_local.lib_controllers]
    return _Controllers(blas.select(filepath=paths), thread_local)


class _ProcessLimit:
    """Reference-counted: the first thread to enter sets it, and the last to exit restores it."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._reference_count = 0
        self._limiter: Any = None

    def __enter__(self) -> None:
        with self._lock:
            if self._reference_count == 0:
                self._limiter = _find_controllers().process_wide.limit(limits=1)
                _compat.release_blas_ownership(_find_controllers().process_wide)
            self._reference_count += 1

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._reference_count -= 1
            if self._reference_count == 0:
                self._limiter.restore_original_limits()
                _compat.release_blas_ownership(_find_controllers().process_wide)


_process_limit = _ProcessLimit()


@contextmanager
def single_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, and restore the caller's setting. Reentrant and thread-safe."""
    with _process_limit, _find_controllers().thread_local.limit(limits=1):
        yield


def limit_worker_thread() -> None:
    """Initializer for a pool's thread, which does not inherit thread-local limits."""
    _find_controllers().thread_local.limit(limits=1)


def limit_blas_threads[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Decorator for `single_blas_thread` that leaves the ``stacklevel`` of warnings valid."""

    @wraps(function)
    def call_with_limit(*args: P.args, **kwargs: P.kwargs) -> R:
        with single_blas_thread():
            return function(*args, **kwargs)

    _compat.hide_frame_from_warnings(call_with_limit)
    return call_with_limit
