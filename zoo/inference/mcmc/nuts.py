"""The No-U-Turn sampler, by nutpie."""

from contextlib import suppress
from typing import Any

import numpy as np

from zoo import _compat
from zoo.inference.mcmc.compiling import Density
from zoo.inference.settings import Sampling, create_rng

# After whitening, little adaptation is needed.
TUNE = 300
_STATISTICS = ["diverging", "depth", "maxdepth_reached", "n_steps", "step_size", "energy", "logp"]


def sample(
    title: str, density: Density, sampling: Sampling
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """The outputs and the sampler's statistics, by chain and draw."""
    import nutpie

    tune, finished = sampling.get_tune(TUNE), [0]
    if tune < 20:
        raise ValueError(f"tune must be at least 20 for NUTS, not {tune}.")

    def draw_initial_position(seed: int) -> np.ndarray:
        return np.random.default_rng(seed).uniform(-1, 1, density.size)

    def record_progress(chains: list[Any]) -> None:
        finished[0] = sum(chain.finished_draws for chain in chains)

    with sampling.progress(title, tune + sampling.draws) as bar:
        # In blocking mode, nutpie returns a partial trace on an interrupt.
        sampler = nutpie.sample(
            _compat.create_nutpie_model(
                density.size, density, density.outputs, density.example, draw_initial_position
            ),
            draws=sampling.draws,
            tune=tune,
            chains=sampling.chains,
            cores=sampling.cores,
            seed=int(create_rng(sampling.seed, title).integers(2**63)),
            save_warmup=False,
            progress_bar=False,
            progress_callback=record_progress,
            blocking=False,
            target_accept=sampling.target_accept,
        )
        trace = None
        try:
            while trace is None:
                with suppress(TimeoutError):
                    trace = sampler.wait(timeout=0.2)
                bar.update(finished[0] - bar.n)
        except KeyboardInterrupt:
            sampler.cancel()
            raise
        bar.update(bar.total - bar.n)
    draws = {name: trace.posterior[name].values for name in density.example}
    return draws, {name: trace.sample_stats[name].values for name in _STATISTICS}
