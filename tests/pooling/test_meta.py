import numpy as np
import pandas as pd
import pytest
from scipy import linalg, stats

from zoo.inference.convergence import compute_ess_and_r_hat
from zoo.pooling.meta import posterior as meta
from zoo.pooling.meta.covariance_gibbs import SHAPE_DF
from zoo.pooling.meta.hierarchy import Hierarchy, MarginalPrecision
from zoo.pooling.meta.regression import MetaRegression
from zoo.pooling.meta.sampling_errors import SamplingErrors


def create_cities(count):
    return Hierarchy.from_labels(pd.DataFrame({"city": map(str, range(count))}))


def create_flat_regression(x, tau=None):
    return MetaRegression(x, create_cities(len(x)), np.zeros(x.shape[1]), np.zeros(x.shape[1]), tau)


def assert_mean(draws, expected):
    ess = compute_ess_and_r_hat(draws.reshape(meta.CHAINS, meta.DRAWS, 1))[0].item()
    assert abs(draws.mean() - expected) < 4 * draws.std() / np.sqrt(ess)


def create_exchangeable_errors(covariance, city_count, correlation):
    covariance_factor = np.linalg.cholesky(covariance)
    return SamplingErrors(
        np.tile(covariance, (city_count, 1, 1)),
        np.sqrt(correlation) * np.repeat(covariance_factor.T[:, None], city_count, axis=1),
        np.sqrt(1 - correlation) * np.tile(covariance_factor, (city_count, 1, 1)),
    )


@pytest.mark.parametrize("correlation", [0, 0.4])
def test_the_multivariate_draws_agree_with_importance_sampling_of_the_dense_model(correlation):
    """With equal covariances and one correlation, the model is exact for correlated cities too."""
    rng, city_count, draw_count = np.random.default_rng(0), 6, 40_000
    within = np.array([[1, 0.5], [0.5, 2]])
    x = np.column_stack([np.ones(city_count), np.linspace(-1, 1, city_count)])
    y = rng.normal(size=(city_count, 2)) * [2.5, 1]

    tau = 2 * np.abs(rng.normal(size=(draw_count, 1, 1)))
    loadings = tau * rng.normal(size=(draw_count, 2, 2)) * np.sqrt((SHAPE_DF - 2) / 2)
    between = (
        loadings @ stats.invwishart(SHAPE_DF + 1, np.eye(2)).rvs(draw_count, rng) @ loadings.mT
    )
    shared = np.kron(correlation + (1 - correlation) * np.eye(city_count), within)
    design = np.kron(x, np.eye(2))
    # A wide normal prior approximates the flat one.
    prior = np.kron(np.eye(city_count), between) + 1e6 * design @ design.T
    inverse = np.linalg.inv(prior + shared)
    weights = np.exp((np.linalg.slogdet(inverse)[1] - inverse @ y.ravel() @ y.ravel()) / 2)
    means = y.ravel() - inverse @ y.ravel() @ shared
    variances = np.linalg.diagonal(shared - shared @ inverse @ shared)
    mean = np.average(means, 0, weights)
    variance = np.average(variances + (means - mean) ** 2, 0, weights)

    regression = create_flat_regression(x, lambda tau: -((tau / 2) ** 2) / 2)
    samples = meta.sample_multivariate(
        regression, y, create_exchangeable_errors(within, city_count, correlation), rng
    )
    for actual, expected in zip(
        samples.city_effects.reshape(-1, 2 * city_count).T, mean, strict=True
    ):
        assert_mean(actual, expected)
    np.testing.assert_allclose(samples.city_effects.var(axis=0).ravel(), variance, rtol=0.12)
    for j in range(2):
        expected = np.average(np.sqrt(between[:, j, j]), 0, weights)
        assert_mean(np.sqrt(samples.between[:, 0, j]), expected)


def test_correlated_cities_give_the_closed_form_variance_of_the_mean():
    y, rng = np.arange(20.0)[:, None], np.random.default_rng(0)
    errors = create_exchangeable_errors(np.array([[4.0]]), 20, 0.3)
    mean = meta.sample_by_quantity(
        create_flat_regression(np.ones((20, 1)), 1.0), y, errors, rng
    ).slopes
    assert_mean(mean, y.mean())
    assert mean.var() == pytest.approx((1 + 4 * (1 + 19 * 0.3)) / 20, rel=0.09)


def test_a_normal_prior_on_the_mean_gives_the_conjugate_posterior():
    y, variances = np.array([[1.0], [3], [2]]), np.array([1.0, 2, 4])
    regression = MetaRegression(
        np.ones((3, 1)), create_cities(3), np.array([-1.0]), np.array([2.0]), 0.0
    )
    errors = SamplingErrors.independent(variances[:, None, None])
    samples = meta.sample_by_quantity(regression, y, errors, np.random.default_rng(0))
    precision = 2 + np.sum(1 / variances)
    assert_mean(samples.slopes, (y[:, 0] @ (1 / variances) - 2) / precision)
    assert samples.slopes.var() == pytest.approx(1 / precision, rel=0.09)


def test_errors_keep_each_covariance_and_correlate_only_where_dates_are_shared():
    rng, weeks = np.random.default_rng(0), 8000
    covariance = np.array([[1, 0.5, 1.5], [0.5, 2, 2.5], [1.5, 2.5, 4]])  # the third is the sum
    to_quantities = np.linalg.cholesky(covariance[:2, :2]).T @ [[1, 0, 1], [0, 1, 1]]
    common = rng.normal(size=(weeks, 2))
    influences = [
        pd.DataFrame(
            (common + rng.normal(size=(weeks, 2))) @ to_quantities, start + np.arange(weeks)
        )
        for start in (0, 0, weeks)
    ]
    errors = SamplingErrors.from_influence(np.array([covariance] * 3), influences)
    np.testing.assert_allclose(errors.correlation, 0.5 / 3, atol=0.025)
    samples = errors.draw(4000, rng)
    np.testing.assert_allclose(samples[..., 2], samples[..., 0] + samples[..., 1], atol=1e-6)
    np.testing.assert_allclose(np.cov(samples[:, 0].T), covariance, rtol=0.2)
    expected = [[1, 0.5, 0], [0.5, 1, 0], [0, 0, 1]]
    np.testing.assert_allclose(np.corrcoef(samples[..., 2].T), expected, atol=0.08)


@pytest.mark.parametrize("rows_per_city", [1, 2])
def test_the_nested_precision_equals_the_dense_inverse(rows_per_city):
    rng = np.random.default_rng(0)
    cities = np.repeat(np.arange(7), rows_per_city)
    labels = pd.DataFrame({"state": cities // 3, "city": cities}).sample(frac=1, random_state=0)
    factors = rng.normal(size=(len(labels) + 2, 2, 2))
    between, within = np.split(factors @ factors.mT, [2])
    precision = MarginalPrecision(
        Hierarchy.from_labels(labels.astype(str)), within, between[:, None]
    )
    covariance = linalg.block_diag(*within)
    for codes, matrix in zip(labels.to_numpy().T, between, strict=True):
        covariance += np.kron(codes[:, None] == codes, matrix)

    y, x = rng.normal(size=(2, len(labels), 2))
    design = np.kron(x, np.eye(2))
    np.testing.assert_allclose(
        precision.multiply(y[None]).ravel(), np.linalg.solve(covariance, y.ravel())
    )
    np.testing.assert_allclose(
        precision.compute_log_determinant(), np.linalg.slogdet(covariance)[1]
    )
    np.testing.assert_allclose(
        precision.compute_information(x, np.zeros(2))[0],
        design.T @ np.linalg.solve(covariance, design),
    )
