"""Settings common to all samplers, and the chain runner."""

import threading
import zlib
from collections.abc import Callable
from concurrent.futures import FIRST_EXCEPTION, CancelledError, wait
from dataclasses import dataclass, field

import numpy as np
from tqdm import tqdm

from zoo.inference.progress import Progress
from zoo.inference.threads import create_thread_pool


def create_rng(seed: int, purpose: str, index: int = 0) -> np.random.Generator:
    """Return a generator determined only by the arguments, not by thread scheduling."""
    return np.random.default_rng([zlib.crc32(purpose.encode()), index, seed])


@dataclass(frozen=True)
class Sampling:
    draws: int
    tune: int | None
    chains: int
    cores: int
    seed: int
    method: str
    progressbar: bool
    target_accept: float = 0.8
    bart_sampler: str = "conjugate"
    thin: int | None = None
    # Another sampler's work. It runs before this one's progress bar, concurrently with its threads.
    concurrent_task: Callable[[], object] = field(default=lambda: None)

    def __post_init__(self) -> None:
        if not 0 < self.target_accept < 1:
            raise ValueError(f"target_accept must be between 0 and 1, not {self.target_accept}.")

    def get_tune(self, default: int) -> int:
        return default if self.tune is None else self.tune

    def progress(self, title: str, steps_per_chain: int) -> tqdm:
        self.concurrent_task()
        return Progress(title, steps_per_chain * self.chains, self.progressbar)

    def run_chains[R](
        self,
        title: str,
        steps_per_chain: int,
        chain: Callable[[int, np.random.Generator, Callable[[int], None]], R],
    ) -> list[R]:
        """Run ``chain(index, rng, report)`` for each chain. ``report`` takes a step count."""
        stop, step_counts = threading.Event(), [0] * self.chains

        def run_chain(index: int) -> R:
            def report(steps: int) -> None:
                if stop.is_set():
                    raise CancelledError
                step_counts[index] += steps

            return chain(index, create_rng(self.seed, title, index), report)

        with create_thread_pool(self.cores) as pool:
            if self.cores == 1:
                self.concurrent_task()
            try:
                futures = [pool.submit(run_chain, index) for index in range(self.chains)]
                with self.progress(title, steps_per_chain) as bar:
                    pending = set(futures)
                    while pending:
                        finished, pending = wait(pending, 0.1, FIRST_EXCEPTION)
                        bar.update(sum(step_counts) - bar.n)
                        for future in finished:
                            future.result()
                    bar.update(bar.total - bar.n)
            finally:
                stop.set()
        return [future.result() for future in futures]
