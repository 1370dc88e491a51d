import pickle

import numpy as np
import pytensor
import pytensor.tensor as pt
import pytest
from scipy import sparse, stats

from zoo.ops import sparse_cholesky
from zoo.ops.blocks import multiply_blocks
from zoo.ops.cholesky import cholesky
from zoo.ops.conditioning import Schedule, condition
from zoo.ops.products import multiply_design_matrix
from zoo.ops.recursions import compute_pivots, solve_lower_bidiagonal, solve_upper_bidiagonal


def test_design_product_and_gradient_match_dense():
    rng = np.random.default_rng(0)
    matrix = rng.normal(size=(2500, 9)) * (rng.random((2500, 9)) < np.geomspace(1e-3, 1, 9))
    matrix[-1] = matrix[:, 3] = 0
    x, point, weights = pt.vector(), rng.normal(size=9), rng.normal(size=2500)
    product = multiply_design_matrix(matrix, x)
    outputs = [product, pytensor.grad(product @ weights, x)]
    value, gradient = pytensor.function([x], outputs, mode="FAST_COMPILE")(point)
    np.testing.assert_allclose(value, matrix @ point)
    np.testing.assert_allclose(gradient, weights @ matrix)


def evaluate(graph):
    return graph.eval(mode="FAST_COMPILE")


def assert_gradient(function, *points):
    rng = np.random.default_rng(1)
    pytensor.gradient.verify_grad(function, points, 1, rng, 1e-7, mode="FAST_COMPILE")


def test_the_recursions_solve_a_tridiagonal_system():
    diagonal, off_diagonal, x = np.random.default_rng(0).uniform(-1, 1, (3, 7))
    diagonal, off_diagonal = diagonal + 4, off_diagonal[1:]

    def solve(diagonal, off_diagonal, x):
        pivot_values = compute_pivots(diagonal, off_diagonal)
        multipliers = -off_diagonal / pivot_values[:-1]
        return solve_upper_bidiagonal(
            solve_lower_bidiagonal(x, multipliers) / pivot_values, multipliers
        )

    matrix = np.diag(diagonal) + np.diag(off_diagonal, 1) + np.diag(off_diagonal, -1)
    np.testing.assert_allclose(
        evaluate(solve(diagonal, off_diagonal, x)), np.linalg.solve(matrix, x)
    )
    assert_gradient(solve, diagonal, off_diagonal, x)


def test_condition_maps_prior_draws_to_posterior_draws():
    """Uses two areas and six sites, with more patterns than lanes and one frequent pattern."""
    rng = np.random.default_rng(0)
    is_observed = np.vstack(
        [rng.random((70, 6)) < 0.5, np.ones((40, 6), bool), np.zeros((2, 6), bool)]
    )
    joint, readings = np.cov(rng.normal(size=(8, 20))), rng.normal(size=is_observed.shape)

    def compute_conditional(joint, readings, standard):
        factor = cholesky(joint)
        conditional_factor, prior = factor[2:, 2:], standard @ factor[:, :2].T
        schedule = Schedule.from_readings(*np.nonzero(is_observed))
        logp, weights, *_ = condition(
            joint[2:, 2:],
            conditional_factor @ conditional_factor.T,
            readings,
            prior[:, 2:],
            *schedule,
        )
        return pt.concatenate([logp[:, None], prior[:, :2] + weights @ joint[2:, :2]], axis=1)

    # With standard normals of zero, and then along each axis.
    at_zero, *perturbed = (
        evaluate(
            compute_conditional(
                pt.as_tensor(joint), readings[is_observed], np.tile(standard, (len(is_observed), 1))
            )
        )
        for standard in np.eye(3)[:, 1:]
    )
    for day, reported in enumerate(is_observed):
        sites, y = 2 + np.flatnonzero(reported), readings[day, reported]
        site_covariance, cross_covariance = joint[np.ix_(sites, sites)], joint[sites, :2]
        gain = np.linalg.solve(site_covariance, cross_covariance).T
        deviations = np.array([result[day, 1:] - at_zero[day, 1:] for result in perturbed])
        logp = stats.multivariate_normal(cov=site_covariance).logpdf(y) if len(y) else 0
        np.testing.assert_allclose(at_zero[day], [logp + len(y) * np.log(2 * np.pi) / 2, *gain @ y])
        np.testing.assert_allclose(
            deviations.T @ deviations, joint[:2, :2] - gain @ cross_covariance
        )
    assert_gradient(
        compute_conditional, joint, readings[is_observed], rng.normal(size=(len(is_observed), 2))
    )


def test_multiply_blocks_and_gradient_match_dense():
    """Uses two areas. The first and last days share a block; the middle day has no reading."""
    rng = np.random.default_rng(0)
    reading_block, area_block = rng.normal(size=(5, 5)), np.tril(rng.normal(size=(2, 2)))
    reading_block[3, 4] = 0
    layout = (
        np.r_[reading_block.ravel(), area_block.ravel()],
        np.array([0, 25, 0]),
        np.array([0, 3, 3, 6]),
    )
    readings, areas = rng.normal(size=6), rng.normal(size=(3, 2))

    def product(readings, areas):
        new_readings, new_areas = multiply_blocks(readings, areas, *layout)
        return pt.concatenate([new_readings, new_areas.ravel()])

    first, last = (
        reading_block @ np.r_[readings[:3], areas[0]],
        reading_block @ np.r_[readings[3:], areas[2]],
    )
    expected = np.r_[first[:3], last[:3], first[3:], area_block @ areas[1], last[3:]]
    np.testing.assert_allclose(evaluate(product(readings, areas)), expected)
    assert_gradient(product, readings, areas)


def test_an_operator_survives_pickling():
    """As when `pm.sample` sends a built model to other processes."""
    assert pickle.loads(pickle.dumps(condition)) is condition


@pytest.mark.parametrize("density", [0, 0.2, 0.5, 1])
def test_sparse_transform_and_gradient_match_dense(density):
    rng = np.random.default_rng(0)
    lower = np.tril(rng.uniform(-1, 1, (7, 7)) * (rng.random((7, 7)) < density), -1)
    matrix = lower + lower.T + 9 * np.eye(7)
    inverse, factor = np.linalg.inv(matrix), np.linalg.cholesky(matrix)
    pattern = sparse_cholesky.build_pattern(sparse.csc_array(factor))
    entries, (rhs, standard) = matrix[np.nonzero(factor.T)], rng.normal(size=(2, 7))

    def transform(entries, rhs, standard):
        return sparse_cholesky.transform_by_precision(entries, pattern, rhs, standard)

    value, log_jacobian = map(evaluate, transform(entries, rhs, standard))
    np.testing.assert_allclose(value, inverse @ rhs + np.linalg.solve(factor.T, standard))
    assert log_jacobian == pytest.approx(-np.linalg.slogdet(matrix)[1] / 2)
    assert_gradient(lambda *x: pt.add(*transform(*x)), entries, rhs, standard)
