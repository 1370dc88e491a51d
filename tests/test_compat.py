"""Tests of each assumption about another library's private interface."""

import threading
import warnings

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import pytest
from pytensor.graph import vectorize_graph
from pytensor.graph.traversal import ancestors

import zoo
from synthetic import simulate_ozone_surface
from zoo import _compat
from zoo.inference.bart import general, variable
from zoo.inference.settings import Sampling
from zoo.ops.recursions import solve_lower_bidiagonal

INPUTS, _, RESPONSE = simulate_ozone_surface(0, days=60)


def test_python_mode_fuses_per_draw_matrix_products():
    x, draws, matrix = pt.vector(), pt.matrix(), pytensor.shared(np.arange(6.0).reshape(3, 2))
    function = pytensor.function(
        [draws], vectorize_graph(matrix @ x, {x: draws}), mode=_compat.PYTHON_MODE
    )
    np.testing.assert_array_equal(function(np.eye(2)), matrix.get_value().T)
    products = [
        node
        for node in function.maker.fgraph.apply_nodes
        if "Dot" in repr(node.op) or "Matmul" in str(node.op)
    ]
    (product,) = products
    assert all(product.outputs[0].type.broadcastable[:-2])


def test_initial_point_transforms_overrides():
    with pm.Model() as model:
        pm.HalfNormal("sd")
    assert _compat.initial_point(model, {"sd": 3.0}) == {"sd_log__": pytest.approx(np.log(3))}


def test_pregrad_rewrites_stabilize_the_gradient():
    x = pt.scalar()
    (stable,) = _compat.stabilize_graphs([pt.log(pt.exp(x))])
    assert (
        pytensor.grad(stable, x).eval({x: 1000.0}, mode="FAST_COMPILE", on_unused_input="ignore")
        == 1
    )


def test_numba_function_runs_custom_ops_and_releases_the_gil():
    x = pt.vector()
    function = _compat.numba_function([x], [solve_lower_bidiagonal(x, x)])
    results = []
    thread = threading.Thread(target=lambda: results.append(function(np.array([2.0, 3.0]))))
    thread.start()
    thread.join()
    np.testing.assert_array_equal(results[0][0], [2, 7])
    assert function.targetoptions["nogil"]
    assert function.nopython_signatures


def test_nutpie_samples_a_plain_function():
    import nutpie

    model = _compat.create_nutpie_model(
        1,
        lambda x: (-((x[0] - 5) ** 2) / 2, 5 - x),
        lambda x: {"y": 2 * x},
        {"y": np.zeros(1)},
        lambda _: np.ones(1),
    )
    drawn = nutpie.sample(model, draws=500, chains=1, seed=0, progress_bar=False)
    assert drawn.posterior.y.mean() == pytest.approx(10, abs=0.6)


def test_formula_parser_returns_first_unconsumed_token():
    assert _compat.parse_formula_tree("a + b")[1] is None
    assert _compat.parse_formula_tree("a, b")[1] == ","
    with pytest.raises(SyntaxError):
        _compat.parse_formula_tree("a + (")


def build_bart_model(declare):
    with pm.Model() as model:
        trees = declare()
        pm.Normal("y", trees, pm.HalfNormal("sigma"), observed=RESPONSE)
    assert trees in ancestors([model["y"]])
    return model


def test_pm_sample_assigns_conjugate_bart_to_trees():
    model = build_bart_model(lambda: variable.declare("f", INPUTS, RESPONSE, 5, None))
    assignments = pm.sampling.mcmc.assign_step_methods(model)[1]
    assert assignments[zoo.ConjugateBART] == [model.rvs_to_values[model["f"]]]


def test_pgbart_accepts_sum_of_trees_and_stores_every_forest():
    model = build_bart_model(lambda: variable.declare("f", INPUTS, RESPONSE, 5, None))
    settings = Sampling(7, 10, 1, 1, 0, "", False, bart_sampler="pgbart")
    assert general.sample(model, "f", ["sigma"], settings)[1].sizes["draw"] == 7


def test_warnings_skip_a_hidden_frame():
    def warn_caller():
        warnings.warn("example", stacklevel=2)

    def call_through():
        warn_caller()

    _compat.hide_frame_from_warnings(call_through)
    with pytest.warns(UserWarning, match="example") as caught:
        call_through()
    assert caught[0].filename == __file__


def test_conjugate_bart_reads_pymc_bart_settings():
    import pymc_bart

    model = build_bart_model(lambda: pymc_bart.BART("f", INPUTS, RESPONSE, m=7, alpha=0.8, beta=3))
    bart = zoo.ConjugateBART(model=model).regressions["f"].bart
    assert (bart.n_trees, bart.alpha, bart.beta) == (7, 0.8, 3)
