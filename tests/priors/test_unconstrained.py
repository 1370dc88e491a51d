"""Priors on the unconstrained scale, against PyMC's graphs and SciPy."""

import numpy as np
import pytest
from scipy import stats

from zoo import Prior
from zoo.priors.checking import draw_from_graph, draw_prior_samples
from zoo.priors.closed_forms import find_closed_form
from zoo.priors.unconstrained import GraphDensity, UnconstrainedPrior


@pytest.mark.parametrize(
    "prior",
    [
        Prior("HalfNormal", sigma=0.3),
        Prior("LogNormal", mu=1, sigma=3),
        Prior("Uniform", lower=0.8, upper=0.995),
    ],
    ids=repr,
)
def test_closed_form_equals_pymc(prior):
    closed_form, graph = find_closed_form(prior), GraphDensity(prior)
    coordinates = np.linspace(-12, 12, 25)
    natural, log_density = graph.evaluate(coordinates)
    np.testing.assert_allclose(closed_form.evaluate(coordinates), [natural, log_density])
    np.testing.assert_allclose(closed_form.compute_coordinates(natural), coordinates, atol=1e-8)
    for size in (None, 3):
        np.testing.assert_allclose(draw_prior_samples(prior, size), draw_from_graph(prior, size))


@pytest.mark.parametrize(
    ("prior", "distribution"),
    [
        (Prior("HalfNormal", sigma=2), stats.halfnorm(scale=2)),
        (Prior("HalfNormal", tau=4), stats.halfnorm(scale=0.5)),
        (Prior("Gamma", alpha=2, beta=4), stats.gamma(2, scale=0.25)),
    ],
)
def test_log_density_includes_the_jacobian(prior, distribution):
    unconstrained, coordinates = UnconstrainedPrior(prior), np.linspace(-4, 1, 6)
    natural = np.exp(coordinates)
    expected = np.array([natural, distribution.logpdf(natural) + coordinates])
    np.testing.assert_allclose(unconstrained(coordinates), expected, rtol=1e-6)
    assert unconstrained(-4.0) == pytest.approx(expected[:, 0])
    assert unconstrained.coordinate(2) == pytest.approx(np.log(2))
