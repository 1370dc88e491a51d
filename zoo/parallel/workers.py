"""Maps a job over keys, on local processes or any ``concurrent.futures`` executor."""

import threading
import traceback
import warnings
from collections.abc import Callable, Generator, Iterator, Sequence
from concurrent.futures import FIRST_COMPLETED, BrokenExecutor, Executor, Future, wait
from contextlib import contextmanager
from functools import lru_cache
from itertools import islice
from typing import Any, NamedTuple

import cloudpickle

from zoo.arguments import validate_integer
from zoo.fits import record
from zoo.inference.blas import single_blas_thread
from zoo.inference.progress import Progress
from zoo.inference.threads import count_available_cores, limit_cores

# Enough to keep a cluster busy, without a copy of the job queued for every key.
MAX_QUEUED_TASKS = 256
# PyTensor's graph construction is not thread-safe, so the jobs in one process run serially.
_job_lock = threading.Lock()


class Failure(NamedTuple):
    message: str

    @classmethod
    def from_exception(cls, error: BaseException) -> Failure:
        return cls("".join(traceback.format_exception_only(error)).strip())


def run(
    job: Callable[[Any], Any],
    keys: Sequence[Any],
    executor: Executor | None,
    cores: int | None,
    title: str,
    progressbar: bool,
) -> Generator[tuple[int, Any]]:
    """Yield each key's index and its result or `Failure`, in order of completion.

    On KeyboardInterrupt, the results that are ready are yielded before it is raised again.
    """
    # cloudpickle can send a function defined in a notebook to any executor's workers.
    pickled_job, pending = cloudpickle.dumps(job), enumerate(keys)
    running: dict[Future[Any], int] = {}
    bar = Progress(title, len(keys), progressbar)
    with bar, _open_pool(executor, cores) as (pool, capacity):
        try:
            while True:
                for index, key in islice(pending, capacity - len(running)):
                    running[_submit(pool, pickled_job, cloudpickle.dumps(key))] = index
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    bar.update()
                    yield running[future], _get_result(future)
                    del running[future]
        except KeyboardInterrupt:
            for future, index in running.items():
                # A terminal also interrupts the workers, whose jobs then hold that exception.
                if future.done() and not future.cancelled() and future.exception() is None:
                    yield index, future.result()
            raise
        finally:
            for future in running if executor else ():
                future.cancel()


def attach_finished(interrupt: KeyboardInterrupt, finished: Any) -> None:
    """Keep partial results on the interrupt. A subclass would change the process's exit status."""
    vars(interrupt)["finished"] = finished
    interrupt.add_note(
        "Completed results are in this exception's `finished` attribute. In a notebook or at the "
        "prompt, read `sys.last_value.finished`."
    )


def _submit(pool: Executor, pickled_job: bytes, key: bytes) -> Future[Any]:
    try:
        return pool.submit(_run_job, pickled_job, key)
    except BrokenExecutor as error:
        failed_future: Future[Any] = Future()
        failed_future.set_exception(error)
        return failed_future


def _get_result(future: Future[Any]) -> Any:
    """Return the result or a `Failure`, so that one error does not discard the other results."""
    try:
        return future.result()
    except BrokenExecutor:
        return Failure(
            "A worker process ended abruptly, as happens when memory runs out. Try again with "
            "fewer cores or fewer draws."
        )
    except (Exception, SystemExit) as error:
        return Failure.from_exception(error)


@contextmanager
def _open_pool(executor: Any, cores: int | None) -> Iterator[tuple[Executor, int]]:
    """Yield an executor and the maximum number of jobs to submit to it at a time."""
    if executor is not None:
        if hasattr(executor, "get_executor"):  # a Dask client is not an executor, but has one
            executor = executor.get_executor(pure=False)
        yield executor, MAX_QUEUED_TASKS
        return
    worker_count = count_available_cores() if cores is None else validate_integer("cores", cores, 1)
    pool = _IsolatedProcessExecutor()
    try:
        yield pool, worker_count
    finally:
        pool.kill()


class _IsolatedProcessExecutor(Executor):
    """One pool for each process, because a process that dies fails every job in its pool."""

    def __init__(self) -> None:
        self._latest_job: dict[Any, Future[Any]] = {}
        # Loky restarts a worker whose memory has grown, as after compilation. No job is lost.
        warnings.filterwarnings("ignore", "A worker (stopped|was restarted)", module="loky")

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        # Unlike the standard library's, these processes need no main guard in the user's script.
        from loky import ProcessPoolExecutor

        for pool in [pool for pool, job in self._latest_job.items() if job.done()]:
            try:
                self._latest_job[pool] = pool.submit(function, *args, **kwargs)
                return self._latest_job[pool]
            except BrokenExecutor:
                del self._latest_job[pool]
                pool.shutdown(kill_workers=True)
        pool = ProcessPoolExecutor(1)
        self._latest_job[pool] = pool.submit(function, *args, **kwargs)
        return self._latest_job[pool]

    def kill(self) -> None:
        for pool in self._latest_job:
            pool.shutdown(kill_workers=True)


@lru_cache(maxsize=1)
def _load_job(pickled_job: bytes) -> Callable[[Any], Any]:
    return cloudpickle.loads(pickled_job)


def _run_job(pickled_job: bytes, key: bytes) -> Any:
    with _job_lock, single_blas_thread(), limit_cores(1):
        try:
            return _load_job(pickled_job)(cloudpickle.loads(key))
        except Exception as error:
            return Failure.from_exception(error)
        finally:
            record.trim_model_cache()
