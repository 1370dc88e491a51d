"""Pareto-smoothed importance sampling against ArviZ's."""

import numpy as np
import pytest
from arviz_stats.base import array_stats

from zoo.inference.psis import compute_smoothed_weights


@pytest.mark.filterwarnings("ignore:Input contains infinite")
@pytest.mark.parametrize(("draw_count", "efficiency"), [(100, 1.0), (1000, 0.1), (4000, 1.3)])
def test_weights_and_pareto_k_equal_arviz(draw_count, efficiency):
    rng = np.random.default_rng(0)
    log_ratios = rng.standard_t(8, (40, draw_count)) * np.geomspace(1e-4, 30, 40)[:, None]
    # Constant, constant in the tail, tied in the tail, and not finite.
    log_ratios[0], log_ratios[1] = 3, np.minimum(log_ratios[1], 0)
    log_ratios[2] = np.linspace(0, 1, draw_count) > 0.98
    log_ratios[3, 0], log_ratios[4, 0] = np.nan, -np.inf
    expected_logs, expected_k = array_stats.psislw(-log_ratios, r_eff=efficiency)
    weights, pareto_k = compute_smoothed_weights(log_ratios, efficiency)
    assert np.isnan(pareto_k[:5]).all()
    np.testing.assert_allclose(pareto_k, expected_k, atol=1e-9)
    np.testing.assert_allclose(weights, np.exp(expected_logs), rtol=1e-8, atol=1e-300)
