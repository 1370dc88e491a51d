"""The tree sampler against enumeration of every tree on a small grid."""

from collections import Counter
from itertools import product

import numpy as np
import pytest
from scipy import special, stats

from zoo.inference.bart import backfitting, conjugate, errors, forests, trees
from zoo.inference.settings import Sampling


def enumerate_trees(ranges, alpha, beta, depth=0):
    """Return (preorder, prior probability, leaf boxes) per tree, for cut ranges [low, high)."""
    splittable_variables = [v for v, (low, high) in enumerate(ranges) if low < high]
    split_probability = alpha / (1 + depth) ** beta if splittable_variables else 0
    results = [((None,), 1 - split_probability, [ranges])]
    for v in splittable_variables:
        low, high = ranges[v]
        for cut in range(low, high):
            left, right = (
                enumerate_trees((*ranges[:v], side, *ranges[v + 1 :]), alpha, beta, depth + 1)
                for side in ((low, cut), (cut + 1, high))
            )
            rule_probability = split_probability / len(splittable_variables) / (high - low)
            results += [
                (((v, cut), *a[0], *b[0]), rule_probability * a[1] * b[1], a[2] + b[2])
                for a, b in product(left, right)
            ]
    return results


def iterate_tree_structures(chain):
    """Yield each tree's preorder, in the format of `enumerate_trees`."""
    tree, pending_count = [], 1
    for variable, value in zip(chain.variables.tolist(), chain.values.tolist(), strict=True):
        tree.append(None if variable < 0 else (variable, int(value)))
        pending_count += -1 if variable < 0 else 1
        if not pending_count:
            yield tuple(tree)
            tree, pending_count = [], 1


def assert_frequencies(sampled, exact):
    """A chi-square test of nearly independent draws, with the rare trees pooled."""
    sampled = Counter(sampled)
    assert set(sampled) <= set(exact)
    expected = np.array(list(exact.values())) * sampled.total()
    observed, rare = np.array([sampled[key] for key in exact]), expected < 20
    cells = [np.r_[x[~rare], x[rare].sum()] if rare.any() else x for x in (observed, expected)]
    assert len(cells[0]) > 10
    assert stats.chisquare(*cells).pvalue > 1e-3


def make_grid(sizes, repeats=1):
    return np.array(list(product(*map(range, sizes))) * repeats, float)


@pytest.fixture(autouse=True)
def raise_shift_rate(monkeypatch):
    """On these small grids the default rate would leave the cut shifts almost untested."""
    monkeypatch.setattr(conjugate, "choose_shift_rate", lambda _: 0.25)


@pytest.mark.parametrize(("sizes", "beta"), [((4, 2), 2.0), ((3, 2, 2), 1.0), ((6,), 0.5)])
def test_sampler_reproduces_tree_prior_with_flat_likelihood(sizes, beta):
    inputs = make_grid(sizes)
    bart = conjugate.Bart(inputs, np.linspace(-1, 1, len(inputs)), n_trees=1000, beta=beta)
    sampler = conjugate.Sampler(bart, np.random.default_rng(0))
    _, chain = sampler.advance(15, sigma=np.inf, thin=1000)
    exact = enumerate_trees(tuple((0, size - 1) for size in sizes), 0.95, beta)
    assert_frequencies(
        iterate_tree_structures(chain), {tree: probability for tree, probability, _ in exact}
    )
    leaves = chain.values[chain.variables < 0]
    assert stats.kstest(leaves, stats.norm(0, 0.5 / 2 / np.sqrt(1000)).cdf).pvalue > 1e-3


def test_draw_prior_has_expected_mean_and_covariance():
    inputs, rng = make_grid((4, 2)), np.random.default_rng(0)
    bart = conjugate.Bart(inputs, np.linspace(10, 30, 8), n_trees=20, k=4)
    draws = np.array([bart.draw_prior(rng)[0] for _ in range(4000)])
    # The covariance of two points is proportional to the probability that they share a leaf.
    shared = sum(
        p * compute_same_leaf_matrix(inputs, boxes)
        for _, p, boxes in enumerate_trees(((0, 3), (0, 1)), 0.95, 2)
    )
    np.testing.assert_allclose(np.cov(draws.T) / (10 / 4) ** 2, shared, atol=0.08)
    np.testing.assert_allclose(draws.mean(0), 20, atol=0.16)


def compute_same_leaf_matrix(inputs, boxes):
    low, high = np.moveaxis(np.array(boxes), 2, 0)
    member = ((low <= inputs[:, None]) & (inputs[:, None] <= high)).all(axis=2).astype(float)
    return member @ member.T


@pytest.mark.parametrize(("sizes", "count"), [((4, 2), 1), ((2, 2), 2), ((3,), 2)])
def test_sampler_reproduces_exact_posterior_of_trees_sigma_and_fit(sizes, count):
    rng = np.random.default_rng(1)
    # One cell has no row, so some leaves are empty.
    inputs = np.array([row for row in make_grid(sizes, 3) if len(sizes) == 1 or row.any()])
    response = 0.5 * inputs[:, 0] - 0.8 * inputs[:, -1] ** 2 + rng.normal(size=len(inputs))
    centre, span, nu, scale = (response.max() + response.min()) / 2, np.ptp(response), 3, 0.7
    options = enumerate_trees(tuple((0, size - 1) for size in sizes), 0.95, 2)
    variances = np.geomspace(0.02, 60, 400)
    prior = stats.invgamma(nu / 2, scale=nu * scale**2 / 2).pdf(variances) * variances
    exact, sigma, fit = {}, 0, 0
    for forest in product(options, repeat=count):
        signal = (
            (span / 4) ** 2
            / count
            * sum(compute_same_leaf_matrix(inputs, tree[2]) for tree in forest)
        )
        eigenvalues, axes = np.linalg.eigh(signal)
        rotated, total = (response - centre) @ axes, eigenvalues + variances[:, None]
        weight = np.exp(-0.5 * np.sum(rotated**2 / total + np.log(total), axis=1)) * prior
        weight *= np.prod([tree[1] for tree in forest])
        exact[tuple(tree[0] for tree in forest)] = weight.sum()
        sigma += weight @ np.sqrt(variances)
        fit += axes @ (weight @ (eigenvalues / total) * rotated)
    evidence = sum(exact.values())

    bart = conjugate.Bart(inputs, response, n_trees=count)
    settings = Sampling(10_000, 100, 2, 2, 1, "", False)
    sigmas, forest_draws = conjugate.sample(bart, nu, scale, settings, thin=400)
    sampled = list(
        iterate_tree_structures(
            forests.Chain(forest_draws["variable"].values, forest_draws["value"].values, None)
        )
    )
    by_forest = zip(*(sampled[i::count] for i in range(count)), strict=True)
    assert_frequencies(by_forest, {key: value / evidence for key, value in exact.items()})
    assert abs(sigmas.mean() - sigma / evidence) < 4 * sigmas.std() / np.sqrt(sigmas.size)
    fits = forests.create_predictor(forest_draws, inputs)(slice(None))[:, 0].astype(float)
    error = np.abs(fits.mean(0) - centre - fit / evidence)
    assert (error < 4 * fits.std(0) / np.sqrt(len(fits))).all()


def test_sampler_reproduces_exact_posterior_with_autoregression():
    rng, inputs = np.random.default_rng(2), make_grid((4, 2), 2)
    days = np.cumsum(rng.choice([1.0, 1.0, 1.0, 4.0], len(inputs)))
    response = 0.7 * inputs[:, 0] - inputs[:, 1] + rng.normal(size=len(inputs))
    bart = conjugate.Bart(inputs, response, n_trees=1)
    # Each parameter has a standard normal prior on its coordinate.
    tables = np.array(
        [0.5 * np.exp(errors.GRID / 3), 0.8 * np.exp(errors.GRID / 3), special.expit(errors.GRID)]
    )
    log_priors = np.tile(-(errors.GRID**2) / 2, (3, 1))

    indices = np.array(list(product(range(140, 276, 15), repeat=3))).T
    sigma, sd, persistence = np.take_along_axis(tables, indices, axis=1)[..., None, None]
    noise = sigma**2 * np.eye(len(days)) + sd**2 * persistence ** np.abs(days[:, None] - days)
    centered, exact, weights = response - bart.centre, {}, 0
    for tree, probability, boxes in enumerate_trees(((0, 3), (0, 1)), 0.95, 2):
        covariance = noise + (bart.span / 4) ** 2 * compute_same_leaf_matrix(inputs, boxes)
        deviance = np.linalg.solve(covariance, centered) @ centered
        deviance += np.linalg.slogdet(covariance)[1] + np.sum(errors.GRID[indices] ** 2, axis=0)
        tree_weights = probability * np.exp(-deviance / 2)
        exact[tree], weights = tree_weights.sum(), weights + tree_weights

    problem = errors.create_problem(tables, log_priors, np.diff(days, prepend=-np.inf))
    sampler, state = conjugate.Sampler(bart, rng), errors.create_state(np.eye(3), len(days))
    coordinates, ends, sampled = np.empty((50, 50, 3)), np.empty(50, np.int64), []
    for chunk in coordinates:
        backfitting._advance(
            *(rng, sampler.problem, sampler.state, bart.span, problem, state, 250, 60, 0.0),
            *(chunk, ends, sampler.variables, sampler.values),
        )
        sampled += iterate_tree_structures(sampler.copy_forests(ends))
    assert_frequencies(sampled, {tree: value / weights.sum() for tree, value in exact.items()})
    draws = coordinates.reshape(-1, 3)
    error = draws.mean(axis=0) - errors.GRID[indices] @ weights / weights.sum()
    assert (np.abs(error) < 4 * draws.std(axis=0) / np.sqrt(len(draws))).all()


def test_tree_at_max_node_count_keeps_consistent_predictions():
    rng = np.random.default_rng(0)
    inputs = rng.random((3000, 2))
    response = np.sin(40 * inputs[:, 0]) + np.sin(40 * inputs[:, 1])
    bart = conjugate.Bart(inputs, response, n_trees=1, beta=0.5)
    sampler = conjugate.Sampler(bart, rng)
    _, chain = sampler.advance(1, sigma=0.05, thin=20_000)
    assert trees.MAX_NODE_COUNT - 10 < chain.sizes[0] <= trees.MAX_NODE_COUNT
    stored = forests.create_predictor(bart.to_dataset([chain]), inputs)(slice(None))[0, 0]
    np.testing.assert_allclose(stored, sampler.fitted(), atol=1e-3)
