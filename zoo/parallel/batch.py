"""Parallel fitting of many models, such as one per city or per prior."""

import secrets
from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from contextlib import closing
from typing import Any

import xarray as xr

from zoo.inference.settings import create_rng
from zoo.model import Model
from zoo.parallel import workers
from zoo.recorded import Recorded


class FitsFailed(RuntimeError):
    """Some fits failed. ``finished`` holds the others, so that their work is not lost."""

    def __init__(self, failures: Mapping[str, str], finished: Any) -> None:
        reasons = "\n".join(f"  {name}: {message}" for name, message in failures.items())
        super().__init__(f"These fits failed; the rest are in this error's `finished`:\n{reasons}")
        self.failures, self.finished = failures, finished

    def __reduce__(self) -> tuple[Any, ...]:
        # By default pickle would call the constructor with the message alone.
        return type(self), (self.failures, self.finished), vars(self)


def fit_many(
    models: Mapping[str, Model],
    *,
    effect: Callable[[xr.DataTree], Any] | None = None,
    executor: Executor | None = None,
    cores: int | None = None,
    random_seed: int | None = None,
    progressbar: bool = True,
    **fit: Any,
) -> dict[str, Any]:
    """Fit declared models in parallel, one per core.

    Args:
        models: Models by name. Each one's seed comes from ``random_seed`` and its name alone. In
            place of a model, a function of no arguments may declare it in the worker.
        effect: A helper to apply to each fit, whose result is returned in place of the fit.
        executor: Any ``concurrent.futures`` executor, or a Dask client. By default, local cores.
        cores: How many local cores to use. By default, all.
        random_seed: An integer.
        progressbar: Whether to show progress.
        **fit: Other arguments of ``fit``.

    Raises:
        FitsFailed: If any fit fails. Its ``finished`` holds the other results by name.
        KeyboardInterrupt: On Ctrl-C, with the completed results by name in ``finished``.
    """
    if not isinstance(models, Mapping) or not all(
        isinstance(m, Recorded) or callable(m) for m in models.values()
    ):
        raise ValueError("models must be a dictionary from names to declared models or functions.")
    seed = secrets.randbits(63) if random_seed is None else random_seed

    def fit_model(key: tuple[str, Model]) -> Any:
        fit_seed = int(create_rng(seed, f"fit {key[0]}").integers(2**63))
        model = key[1]() if callable(key[1]) else key[1]
        idata = model.fit(**fit, random_seed=fit_seed, progressbar=False)
        return idata if effect is None else effect(idata)

    completed: dict[int, Any] = {}
    results = workers.run(fit_model, list(models.items()), executor, cores, "Fits", progressbar)
    try:
        with closing(results):
            for index, result in results:
                completed[index] = result
    except KeyboardInterrupt as interrupt:
        workers.attach_finished(interrupt, _split_results(list(models), completed)[0])
        raise
    finished, failures = _split_results(list(models), completed)
    if failures:
        raise FitsFailed(failures, finished)
    return finished


def _split_results(
    names: list[str], completed: Mapping[int, Any]
) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the results and the failures' messages, each in the order of ``names``."""
    finished, failures = {}, {}
    for index, result in sorted(completed.items()):
        if isinstance(result, workers.Failure):
            failures[names[index]] = result.message
        else:
            finished[names[index]] = result
    return finished, failures
