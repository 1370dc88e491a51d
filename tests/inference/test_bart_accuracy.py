import numpy as np
import pytest

from synthetic import simulate_ozone_surface
from zoo.inference.bart import conjugate, forests
from zoo.inference.settings import Sampling
from zoo.terms.defaults import create_residual_sd_prior

# dbarts 0.9-33 on the same ten data sets, as tests/benchmarks/bart.py prints it.
DBARTS_RMSE = 0.113622


def test_rmse_matches_dbarts_and_intervals_cover_truth():
    errors, coverage = [], []
    for seed in range(10):
        inputs, truth, response = simulate_ozone_surface(seed)
        prior = create_residual_sd_prior("", inputs, response).parameters
        settings = Sampling(2000, 1000, 1, 1, 1, "", False)
        _, forest_draws = conjugate.sample(
            conjugate.Bart(inputs, response), **prior, sampling=settings
        )
        draws = forests.create_predictor(forest_draws, inputs)(slice(None))[:, 0]
        lower, upper = np.quantile(draws, [0.025, 0.975], axis=0)
        errors.append(np.sqrt(np.mean((draws.mean(0) - truth) ** 2)))
        coverage.append(np.mean((lower < truth) & (truth < upper)))
    assert np.mean(errors) == pytest.approx(DBARTS_RMSE, rel=0.05)
    assert np.mean(coverage) >= 0.93
