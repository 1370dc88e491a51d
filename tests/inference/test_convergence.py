"""ESS and R-hat against ArviZ's."""

import numpy as np
import pytest
from arviz_stats.base import array_stats

from zoo.inference import convergence


def simulate_chains(chain_count, draw_count):
    """Antithetic, independent and persistent series, and series with ties or unequal chains."""
    rng = np.random.default_rng(0)
    persistence = np.repeat([-0.9, -0.3, 0, 0.5, 0.99], 4)
    draws = rng.normal(size=(chain_count, draw_count, len(persistence)))
    for index in range(1, draw_count):
        draws[:, index] += persistence * draws[:, index - 1]
    chain_indices = np.arange(chain_count)[:, None, None]
    variants = [
        draws,
        draws.round(),
        draws + chain_indices,
        np.exp(draws * (1 + chain_indices) / 9),
    ]
    return np.concatenate(variants, axis=2)


@pytest.mark.parametrize("shape", [(4, 500), (2, 101), (1, 203), (3, 8), (2, 11)])
def test_ess_and_r_hat_equal_arviz(shape):
    draws = simulate_chains(*shape)
    series = np.moveaxis(draws, 2, 0)
    ess, r_hat = convergence.compute_ess_and_r_hat(draws)
    np.testing.assert_allclose(ess, array_stats.ess(series), rtol=1e-9)
    np.testing.assert_allclose(
        convergence.compute_mean_ess(draws), array_stats.ess(series, method="mean"), rtol=1e-9
    )
    if len(draws) == 1:
        series = series[..., :-1].reshape(len(series), 2, -1)
    np.testing.assert_allclose(r_hat, array_stats.rhat(series), rtol=1e-9)


def test_constant_quantity_has_nan_ess_and_r_hat():
    draws = simulate_chains(2, 50)[..., :3]
    draws[..., 1] = 4
    for values in convergence.compute_ess_and_r_hat(draws):
        assert np.isnan(values).tolist() == [False, True, False]
