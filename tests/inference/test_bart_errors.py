"""The BART error model, compared with dense linear algebra."""

import numpy as np
import pytest
from numba import njit
from scipy import stats

from zoo.inference.bart import errors

DAYS = np.array([0, 1, 2, 3, 7, 8, 30, 31, 33])
RESIDUALS = 3 * np.random.default_rng(0).normal(size=len(DAYS))
PARAMETER_CASES = pytest.mark.parametrize(
    "parameters", [(1.6, 6.3, 0.5), (2.0, 0.5, 0.95), (0.1, 3.0, 0.02), (1.0, 2.0, -0.6)]
)


def create_problem(days, parameters):
    values = np.tile(np.array(parameters)[:, None], errors.GRID_POINT_COUNT)
    return errors.create_problem(values, np.zeros_like(values), np.diff(days, prepend=-np.inf))


def compute_covariance(days, sigma, sd, persistence):
    return sigma**2 * np.eye(len(days)) + sd**2 * persistence ** np.abs(days[:, None] - days)


@njit
def draw_white_parts(rng, problem, state, draws):
    noise_variance = errors.factor_components(problem, state)
    for draw in draws:
        errors.draw_white_part(rng, state, noise_variance)
        for row in range(len(draw)):
            draw[row] = state.white_noise[row]
    return noise_variance


@PARAMETER_CASES
@pytest.mark.parametrize("unit", [1e-9, 1.0, 1e9])
def test_factor_gives_marginal_density(parameters, unit):
    # Long enough for the running determinant to be rescaled.
    days = np.r_[DAYS, np.arange(40, 400)]
    sigma, sd, persistence = parameters[0] * unit, parameters[1] * unit, parameters[2]
    series = unit * np.random.default_rng(0).normal(size=len(days))
    factor, problem = np.empty((3, len(days))), create_problem(days, parameters)
    deviance = errors.factor_covariance(problem, sigma**2, sd, persistence, factor)
    deviance += errors.compute_prediction_errors(factor, series, np.empty(len(days)))
    covariance = compute_covariance(days, sigma, sd, persistence)
    expected = stats.multivariate_normal(cov=covariance).logpdf(series)
    assert -(deviance + len(days) * np.log(2 * np.pi)) / 2 == pytest.approx(expected, rel=1e-10)


@PARAMETER_CASES
def test_white_noise_has_exact_conditional_distribution(parameters):
    count, state = 20_000, errors.create_state(np.eye(3), len(DAYS))
    state.residuals[:] = RESIDUALS
    draws, problem = np.empty((count, len(DAYS))), create_problem(DAYS, parameters)
    noise = draw_white_parts(np.random.default_rng(1), problem, state, draws)
    assert noise > parameters[0] ** 2
    gain = noise * np.linalg.inv(compute_covariance(DAYS, *parameters))
    covariance_factor = np.linalg.cholesky(noise * (np.eye(len(DAYS)) - gain))
    standard = np.linalg.solve(covariance_factor, (draws - gain @ RESIDUALS).T)
    np.testing.assert_allclose(standard.mean(axis=1), 0, atol=4 / np.sqrt(count))
    np.testing.assert_allclose(np.cov(standard), np.eye(len(DAYS)), atol=6 / np.sqrt(count))


def test_white_noise_equals_residuals_without_autoregression():
    state, draws = errors.create_state(np.eye(3), len(DAYS)), np.empty((1, len(DAYS)))
    state.residuals[:] = RESIDUALS
    problem = create_problem(DAYS, (2.0, 0.0, 0.0))
    assert draw_white_parts(np.random.default_rng(1), problem, state, draws) == 4
    np.testing.assert_array_equal(draws[0], RESIDUALS)
