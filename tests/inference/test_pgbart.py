import numpy as np
import pymc as pm
import pytest

from zoo.inference.bart import forests, general, variable
from zoo.inference.settings import Sampling

RNG = np.random.default_rng(0)
INPUTS = np.column_stack(
    [RNG.integers(0, 2, 150), RNG.integers(-2, 3, 150), RNG.normal(size=150).round(1)]
)
RESPONSE = INPUTS @ [3, 1, 1] + RNG.normal(size=150)


def sample_forests(monkeypatch, seed, chains=1, inputs=INPUTS):
    """Return the sampler's own sums of trees, and the predictions of the stored forests."""
    with pm.Model() as model:
        trees = variable.declare("f", inputs, RESPONSE, 10, None)
        # The trees do not depend on `other`, so only their own seed can change them.
        pm.Normal("other")
        pm.Normal("y", trees, 1, observed=RESPONSE)
    sums, original = [], pm.step_methods.CompoundStep.step

    def record_step(self, point):
        point, statistics = original(self, point)
        sums.append(point["f"].copy())
        return point, statistics

    with monkeypatch.context() as patch:
        patch.setattr(pm.step_methods.CompoundStep, "step", record_step)
        sampling = Sampling(30, 30, chains, 1, seed, "", False, bart_sampler="pgbart")
        _, stored = general.sample(model, "f", ["other"], sampling)
    predictions = forests.create_predictor(stored, inputs)(slice(None))[:, 0]
    return np.reshape(sums, (chains, 60, -1))[:, 30:], predictions.reshape(chains, 30, -1)


def test_equal_seeds_give_equal_trees_with_an_indicator_input(monkeypatch):
    first, second = (sample_forests(monkeypatch, seed=1)[0] for _ in range(2))
    np.testing.assert_array_equal(first, second)


def test_draws_differ_between_seeds_and_chains(monkeypatch):
    one, _ = sample_forests(monkeypatch, seed=1, chains=2, inputs=INPUTS[:, 2:])
    other, _ = sample_forests(monkeypatch, seed=2, inputs=INPUTS[:, 2:])
    assert not np.allclose(one[0], one[1])
    assert not np.allclose(one[0], other[0])


def test_stored_forests_equal_the_sampled_sums_for_tied_inputs(monkeypatch):
    sums, predictions = sample_forests(monkeypatch, seed=1)
    assert predictions == pytest.approx(sums, abs=1e-4)
