"""`CustomDistribution` against a built-in distribution."""

import gc
import weakref
from functools import partial

import numpy as np
import pymc as pm
from scipy import stats

from zoo.priors.custom import CustomDistribution


def draw_normal(sigma, mu, rng, size):
    return rng.normal(mu, sigma, size)


def build_logp(sigma, value, mu):
    return pm.logp(pm.Normal.dist(mu, sigma), value)


def declare_normal(sigma):
    functions = {"logp": partial(build_logp, sigma), "random": partial(draw_normal, sigma)}
    with pm.Model(coords={"row": range(3)}):
        return CustomDistribution("x", 1.0, **functions, dims="row")


def test_variables_do_not_share_functions():
    for sigma, variable in [(sigma, declare_normal(sigma)) for sigma in (0.5, 2.0)]:
        actual = pm.logp(variable, np.arange(3.0)).eval(mode="FAST_COMPILE")
        np.testing.assert_allclose(actual, stats.norm(1, sigma).logpdf(np.arange(3)))
        draws, expected = (
            pm.draw(x, 2, random_seed=0, mode="FAST_COMPILE")
            for x in (variable, pm.Normal.dist(1, sigma, size=3))
        )
        np.testing.assert_allclose(draws, expected)


def test_functions_are_freed_with_the_model():
    reference = weakref.ref(declare_normal(1.0).owner.op.logp)
    gc.collect()
    assert reference() is None
