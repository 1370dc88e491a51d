import numpy as np
import pymc as pm
import pytest

import zoo
from synthetic import simulate_ozone_surface
from zoo.inference.bart import conjugate, forests, general, variable
from zoo.inference.bart.cuts import compute_cut_points
from zoo.inference.settings import Sampling

INPUTS, _, RESPONSE = simulate_ozone_surface(0, days=200)


def predict_by_traversal(forest_draws, draw, row):
    """One prediction, by reading the stored nodes one at a time."""
    span = slice(forest_draws.start.values.flat[draw], forest_draws.end.values.flat[draw])
    nodes = list(
        zip(forest_draws["variable"].values[span], forest_draws["value"].values[span], strict=True)
    )[::-1]
    cuts = forest_draws.cuts.values

    def evaluate_tree():
        variable, value = nodes.pop()
        if variable < 0:
            return float(value)
        left, right = evaluate_tree(), evaluate_tree()
        return left if row[variable] <= cuts[variable, int(value)] else right

    total = 0
    while nodes:
        total += evaluate_tree()
    return forest_draws.centre.item() + forest_draws.span.item() * total


def test_predictions_at_levels_match_traversal_of_deep_trees():
    bart = conjugate.Bart(INPUTS, RESPONSE, n_trees=8, beta=0.5)
    _, forest_draws = conjugate.sample(bart, 3, 0.3, Sampling(6, 300, 2, 1, 0, "", False), thin=50)
    levels = np.quantile(INPUTS[:, 0], [0, 0.2, 0.21, 0.6, 0.9, 1])
    rows = INPUTS[:15]
    actual = forests.create_predictor(forest_draws, rows, levels)(slice(None))
    expected = [
        [
            [predict_by_traversal(forest_draws, draw, np.r_[level, row[1:]]) for row in rows]
            for level in levels
        ]
        for draw in range(12)
    ]
    np.testing.assert_allclose(actual, expected, atol=1e-5)


def test_bins_stay_small_with_an_outlier():
    x = np.r_[np.random.default_rng(0).normal(size=999), 9999]
    assert np.bincount(np.searchsorted(compute_cut_points(x), x)).max() <= 20


def test_bins_are_invariant_to_units():
    x = np.arange(203.0)  # every second value lies on a cut
    bins = [np.searchsorted(compute_cut_points(v), v) for v in (x, x * 5 / 9 + 255.372, x / 1000)]
    np.testing.assert_array_equal(bins[0], bins[1])
    np.testing.assert_array_equal(bins[0], bins[2])


def make_small_model(mean=lambda f: f):
    with pm.Model() as model:
        trees = variable.declare("f", INPUTS, RESPONSE, 20, None)
        pm.Normal("y", mean(trees), pm.HalfNormal("sigma"), observed=RESPONSE)
    return model


@pytest.mark.parametrize("sampler", ["conjugate", "pgbart"])
def test_stored_forests_are_aligned_with_sigma_draws(sampler, monkeypatch):
    model, points = make_small_model(), []
    original = pm.step_methods.CompoundStep.step

    def record_step(self, point):
        point, statistics = original(self, point)
        points.append({name: np.array(value) for name, value in point.items()})
        return point, statistics

    monkeypatch.setattr(pm.step_methods.CompoundStep, "step", record_step)
    draws, forest_draws = general.sample(
        model, "f", ["sigma"], Sampling(25, 33, 2, 1, 0, "", False, bart_sampler=sampler)
    )
    post_tuning_points = points[33:58] + points[91:]
    predicted = forests.create_predictor(forest_draws, INPUTS)(slice(None))[:, 0]
    np.testing.assert_allclose(predicted, [point["f"] for point in post_tuning_points], atol=1e-4)
    np.testing.assert_allclose(
        np.log(draws["sigma"]).ravel(), [p["sigma_log__"] for p in post_tuning_points]
    )
    assert not np.allclose(predicted[24], predicted[49])


def test_step_raises_for_non_conjugate_likelihood():
    with make_small_model(lambda f: 2 * f), pytest.raises(ValueError, match="mean of one observed"):
        zoo.ConjugateBART()
