import json

import numpy as np
import pytest
from scipy import stats

import examples
from comparing import assert_same_posterior
from synthetic import MCMC_OPTIONS, SHORT_FIT_OPTIONS
from zoo.inference.convergence import compute_ess_and_r_hat
from zoo.inference.mcmc import split_hmc
from zoo.inference.settings import Sampling


class Target:
    """The minimal density interface that the sampler requires."""

    def __init__(self, size, density):
        self.size, self._density, self.example = size, density, {"x": np.zeros(size)}

    def with_outputs(self, x):
        return *self._density(x), [x]


def sample_target(target, seed=0):
    return split_hmc.sample("", target, Sampling(1000, None, 4, 1, seed, "mcmc", False))[0]["x"]


def assert_matches_distribution(draws, distribution):
    """Check the median and both tail quantiles, within 4.5 Monte Carlo standard errors."""
    for probability in (0.025, 0.5, 0.975):
        below = 1.0 * (draws < distribution.ppf(probability))
        ess = np.nan_to_num(compute_ess_and_r_hat(below[..., None])[0].item(), nan=below.size)
        assert abs(below.mean() - probability) < 4.5 * np.sqrt(
            probability * (1 - probability) / ess
        )


def test_split_hmc_is_exact_for_scaled_skewed_density():
    draws = sample_target(
        Target(20, lambda x: (np.sum(3 * x / 5 - np.exp(x / 5)), (3 - np.exp(x / 5)) / 5))
    )
    for column in range(3):
        assert_matches_distribution(draws[..., column], stats.loggamma(3, scale=5))


def evaluate_funnel(x):
    squares = x[1:] @ x[1:] * np.exp(-x[0])
    slope = -x[0] / 9 - 4.5 + squares / 2
    return -(x[0] ** 2) / 18 - 4.5 * x[0] - squares / 2, np.r_[slope, -x[1:] * np.exp(-x[0])]


def evaluate_cauchy(x):
    return -np.log1p(x**2).sum(), -2 * x / (1 + x**2)


@pytest.mark.parametrize("seed", range(10))
@pytest.mark.parametrize(
    ("target", "first"),
    [(Target(10, evaluate_funnel), stats.norm(0, 3)), (Target(3, evaluate_cauchy), stats.cauchy())],
)
def test_split_hmc_is_exact_or_raises_for_funnel_and_heavy_tails(target, first, seed):
    try:
        draws = sample_target(target, seed)
    except split_hmc.SamplerDiagnosticError:
        return
    assert_matches_distribution(draws[..., 0], first)


@pytest.mark.xdist_group("lag_graph")
def test_fit_records_sampler_and_falls_back_to_nuts(monkeypatch):
    model = examples.model("lags").replace(autocorrelation=False)
    assert json.loads(model.fit(**MCMC_OPTIONS).declaration.sampling)["samplers"] == {
        "outcome": "split_hmc"
    }
    monkeypatch.setattr(split_hmc, "MIN_ESS_FRACTION", 10)
    assert json.loads(model.fit(**MCMC_OPTIONS).declaration.sampling)["samplers"] == {
        "outcome": "nuts"
    }


@pytest.mark.parametrize(
    "kind",
    [
        "lags",
        "crossover",
        "latent",
        # This case fails: in chains this long, split HMC hands one part over to NUTS.
        pytest.param("linear", marks=pytest.mark.study),
    ],
)
@pytest.mark.slow
def test_split_hmc_matches_nuts(kind):
    model = examples.model(kind)
    split_draw_count = 12_000 if kind == "linear" else 3000
    split = model.fit(**SHORT_FIT_OPTIONS | {"draws": split_draw_count}, method="mcmc")
    nuts = model.fit(**SHORT_FIT_OPTIONS | {"draws": 3000}, method="nuts")
    assert set(json.loads(split.declaration.sampling)["samplers"].values()) == {"split_hmc"}
    for name in (name for name in model.priors if name in nuts.posterior):
        split_draws, nuts_draws = (
            fit.posterior[name].values.reshape(2, fit.posterior.sizes["draw"], -1)
            for fit in (split, nuts)
        )
        assert_same_posterior(split_draws, nuts_draws)
        for cut in np.quantile(nuts_draws, [0.025, 0.975], axis=(0, 1)):
            split_below, nuts_below = 1.0 * (split_draws < cut), 1.0 * (nuts_draws < cut)
            error = np.sqrt(
                0.025
                * 0.975
                * sum(1 / compute_ess_and_r_hat(x)[0] for x in (split_below, nuts_below))
            )
            np.testing.assert_array_less(
                np.abs(split_below.mean((0, 1)) - nuts_below.mean((0, 1))), 4.5 * error
            )
