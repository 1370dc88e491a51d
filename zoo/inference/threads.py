"""Thread pools within one process."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar

from zoo.inference.blas import limit_worker_thread, single_blas_thread

_core_limit: ContextVar[int | None] = ContextVar("core_limit", default=None)


@contextmanager
def limit_cores(count: int) -> Iterator[None]:
    """Set the number of threads that computations in this context use."""
    token = _core_limit.set(count)
    try:
        yield
    finally:
        _core_limit.reset(token)


def count_available_cores() -> int:
    """The limit in force, or else the cores that the CPU affinity and a container quota allow."""
    from loky import cpu_count

    return _core_limit.get() or cpu_count()


def map_in_threads[T, R](function: Callable[[T], R], items: Iterable[T]) -> list[R]:
    if (count := count_available_cores()) == 1:
        with single_blas_thread():
            return [function(item) for item in items]
    with create_thread_pool(count) as pool:
        return list(pool.map(function, items))


@contextmanager
def create_thread_pool(count: int) -> Iterator[ThreadPoolExecutor]:
    """Yield a thread pool that cancels pending tasks on an error or interrupt."""
    with single_blas_thread():
        pool = ThreadPoolExecutor(count, initializer=limit_worker_thread)
        try:
            yield pool
        finally:
            pool.shutdown(cancel_futures=True)
