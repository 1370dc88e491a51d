"""Split Hamiltonian Monte Carlo (Shahbaba, Lan, Johnson and Neal, 2014).

After whitening, a posterior is close to a standard normal, under which the dynamics are an exact
rotation. The declared gradient is needed only for the residual potential, so a few steps cross the
posterior in any dimension. A Metropolis step keeps the chain exact.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from zoo.inference.convergence import compute_ess_and_r_hat
from zoo.inference.mcmc.compiling import Density
from zoo.inference.settings import Sampling

TUNE, MIN_TUNING_STEPS = 200, 50
QUARTER_TURN = np.pi / 2
# The fractions of the warm-up after which each coordinate's centre and scale are re-estimated.
RESET_FRACTIONS = (0.25, 0.5, 0.8)
# Beyond these limits the posterior is too far from normal, and NUTS performs better.
MAX_STEP_COUNT, DIVERGENCE_THRESHOLD, MIN_ESS_FRACTION = 16, 1000, 0.02
MONITORED_COORDINATE_COUNT = 300
# In the tails, -x * d(logp)/dx is 7 for a normal, 5 for an exponential and at most 2 for a Cauchy
# distribution, which fixed-length trajectories would fail to explore.
MIN_TAIL_DECAY = 2.8


class SamplerDiagnosticError(Exception):
    """The posterior is too far from normal for this sampler."""


class _State(NamedTuple):
    position: np.ndarray
    logp: float
    gradient: np.ndarray
    outputs: list[np.ndarray]


def sample(
    title: str, density: Density, sampling: Sampling
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray]]:
    """Return outputs and statistics by chain and draw, or raise `SamplerDiagnosticError`."""
    tune, shape = sampling.get_tune(TUNE), (sampling.chains, sampling.draws)
    if tune < MIN_TUNING_STEPS:
        raise SamplerDiagnosticError
    draws = {n: np.empty((*shape, *x.shape), x.dtype) for n, x in density.example.items()}
    statistics = {name: np.empty(shape) for name in ("acceptance_rate", "step_size", "logp")}
    statistics |= {"n_steps": np.empty(shape, int), "diverging": np.zeros(shape, bool)}
    # The first coordinates are the hyperparameters and coefficients, which mix the slowest.
    monitored = np.empty((2, *shape, min(MONITORED_COORDINATE_COUNT, density.size)))

    def run_chain(index: int, rng: np.random.Generator, report: Callable[[int], None]) -> None:
        chain = _Chain(density, rng, sampling.target_accept)
        chain.warm_up(tune, report)
        while not collect_draws(index, chain, report):
            chain.reduce_step_size()

    def collect_draws(index: int, chain: _Chain, report: Callable[[int], None]) -> bool:
        """Store the chain's draws. Return False at the first divergence."""
        for draw in range(sampling.draws):
            error, steps = chain.advance()
            if not error < DIVERGENCE_THRESHOLD:
                report(-draw)
                return False
            for values, output in zip(draws.values(), chain.state.outputs, strict=True):
                values[index, draw] = output
            row = np.exp(-max(error, 0)), chain.step_size, chain.state.logp, steps
            for values, value in zip(statistics.values(), row, strict=False):
                values[index, draw] = value
            monitored[:, index, draw] = (
                chain.state.position[:MONITORED_COORDINATE_COUNT],
                chain.state.gradient[:MONITORED_COORDINATE_COUNT],
            )
            report(1)
        return True

    sampling.run_chains(title, tune + sampling.draws, run_chain)
    if sampling.draws >= 100 and not (
        _has_sufficient_ess(monitored[0]) and _has_light_tails(*monitored)
    ):
        raise SamplerDiagnosticError
    return draws, statistics


def _has_sufficient_ess(positions: np.ndarray) -> bool:
    """Check the ESS of the most autocorrelated coordinates. Heavy tails and funnels lower it."""
    centred = positions - positions.mean(axis=(0, 1))
    autocorrelation = np.mean(centred[:, 1:] * centred[:, :-1], axis=(0, 1)) / centred.var(
        axis=(0, 1)
    )
    ess, _ = compute_ess_and_r_hat(positions[..., np.argsort(autocorrelation)[-5:]])
    return bool(ess.min() >= MIN_ESS_FRACTION * positions[..., 0].size)


def _has_light_tails(positions: np.ndarray, gradients: np.ndarray) -> bool:
    if positions[..., 0].size < 1000:
        # Too few draws lie in the tails for this test.
        return True
    x, slope = (values.reshape(-1, values.shape[-1]) for values in (positions, gradients))
    decay_rates = np.take_along_axis(
        -slope * (x - np.median(x, axis=0)), np.argsort(x, axis=0), axis=0
    )
    count = len(x) // 100
    tails = np.hstack([decay_rates[:count], decay_rates[-count:]])
    return bool(np.all(tails.mean(0) + 3 * tails.std(0) / count**0.5 > MIN_TAIL_DECAY))


class _Chain:
    def __init__(self, density: Density, rng: np.random.Generator, target_accept: float) -> None:
        self._density, self._rng, self._target = density, rng, target_accept
        self._centre, self._scale = np.zeros(density.size), np.ones(density.size)
        self.step_size = QUARTER_TURN / 4
        position = rng.uniform(-1, 1, density.size)
        self.state = _State(position, *density.with_outputs(position))
        if not np.isfinite(self.state.logp):
            raise SamplerDiagnosticError

    def warm_up(self, steps: int, report: Callable[[int], None]) -> None:
        resets, log_steps = {int(fraction * steps) for fraction in RESET_FRACTIONS}, []
        sums, count, last_divergence = np.zeros((4, self._density.size)), 0, 0
        for step in range(1, steps + 1):
            error = self.advance()[0]
            last_divergence = last_divergence if error < DIVERGENCE_THRESHOLD else step
            acceptance = np.exp(-max(error, 0)) if np.isfinite(error) else 0.0
            count += 1
            self.step_size *= np.exp((acceptance - self._target) / (count + 3) ** 0.6)
            self.step_size = np.clip(
                self.step_size, QUARTER_TURN / (4 * MAX_STEP_COUNT), QUARTER_TURN
            )
            log_steps.append(np.log(self.step_size))
            position, _, gradient, _ = self.state
            sums += position, position**2, gradient, gradient**2
            if step in resets:
                self._standardise(sums / count, count)
                sums, count = 0 * sums, 0
            report(1)
        self.step_size = float(np.exp(np.mean(log_steps[-count:])))
        self.reduce_step_size(1 if last_divergence < steps / 2 else 2)

    def reduce_step_size(self, factor: float = 2) -> None:
        self.step_size /= factor
        if self.step_size < QUARTER_TURN / MAX_STEP_COUNT:
            raise SamplerDiagnosticError

    def _standardise(self, means: np.ndarray, count: int) -> None:
        """For a normal coordinate, any two distinct draws give its centre and scale exactly."""
        position, squares, gradient, gradient_squares = means
        with np.errstate(all="ignore"):
            scale = ((squares - position**2) / (gradient_squares - gradient**2)) ** 0.25
        if count >= 10 and np.all((scale > 1e-6) & (scale < 1e6)):
            self._centre, self._scale = position + scale**2 * gradient, scale

    def advance(self) -> tuple[float, int]:
        """Run one transition. Return its energy error and the number of gradient evaluations."""
        total_angle = QUARTER_TURN * self._rng.uniform(0.8, 1.3)
        steps = int(np.ceil(total_angle / self.step_size))
        angle, state = total_angle / steps, self.state
        cosine, sine = np.cos(angle), np.sin(angle)
        x: Any = (state.position - self._centre) / self._scale
        momentum = self._rng.standard_normal(len(x))
        initial_energy = momentum @ momentum / 2 - state.logp
        with np.errstate(all="ignore"):
            for step in range(steps):
                momentum += (angle if step else angle / 2) * (self._scale * state.gradient + x)
                x, momentum = cosine * x + sine * momentum, cosine * momentum - sine * x
                position = self._centre + self._scale * x
                state = _State(position, *self._density.with_outputs(position))
                if not np.isfinite(state.logp):
                    return np.inf, step + 1
            momentum += angle / 2 * (self._scale * state.gradient + x)
            error = float(momentum @ momentum / 2 - state.logp - initial_energy)
        if self._rng.standard_exponential() > error:
            self.state = state
        return error, steps
