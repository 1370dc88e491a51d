import numpy as np
import pandas as pd
import pytest

import zoo

FIT_OPTIONS = {"draws": 300, "tune": 300, "chains": 1, "progressbar": False, "random_seed": 1}
ARGUMENTS = {"outcome": "y", "exposure": "x", "confounders": "w + noise", "autocorrelation": False}


def simulate_days():
    """The mediator's mean is 3 w plus a step of 6 at x = 5, and `w` is correlated with `x`."""
    rng, count = np.random.default_rng(0), 600
    x, noise = rng.uniform(0, 10, count), rng.normal(size=count)
    w = 0.2 * x + rng.normal(size=count)
    m = 6 * (x > 5) + 3 * w + rng.normal(size=count)
    columns = {"x": x, "w": w, "noise": noise, "m": m, "y": rng.poisson(50, count)}
    return pd.DataFrame(columns).assign(date=pd.date_range("2001", periods=count))


@pytest.fixture(scope="module")
def tree_fit():
    return zoo.Mediation(simulate_days(), **ARGUMENTS, mediator="m", trees=20).fit(**FIT_OPTIONS)


def test_partial_dependence_recovers_a_step_that_the_linear_model_smooths(tree_fit):
    effects = zoo.partial_dependence(tree_fit)
    table = effects.table
    errors = (table["mean"] - 6 * (table.exposure > 5) - 3 * simulate_days().w.mean()).abs()
    assert errors.groupby(table.model).median()["trees"] < 0.3
    assert errors.groupby(table.model).mean().idxmin() == "trees"
    assert errors.groupby(table.model).median()["linear"] < 0.6
    assert any(text.get_gid() == "percentile" for text in effects.plot().texts)


def test_an_input_with_no_effect_has_the_lowest_inclusion(tree_fit):
    table = zoo.variable_inclusion(tree_fit).table
    assert table["input"].iloc[-1] == "noise"
    assert table["mean"].sum() == pytest.approx(1)


def test_a_mediation_fit_predicts_and_has_a_sensitivity_table(tree_fit):
    data = simulate_days()
    new_data = data[:10].assign(date=pd.date_range(data.date.max(), periods=11)[1:])
    np.testing.assert_allclose(zoo.predict(tree_fit, new_data).table["mean"], 50, rtol=0.06)
    result = zoo.run_sensitivity_analysis(tree_fit, exposure_df=[2], cores=1, progressbar=False)
    assert result.table.groupby("analysis", sort=False).size().tolist() == [3, 3, 1]
    assert len(result.plot()) == 3


class PymcBartModel(zoo.DistributedLag):
    def log_mean(self, d):
        import pymc_bart

        return super().log_mean(d) + pymc_bart.BART("f", d["x"][:, None], np.log(d["y"]), m=5)


@pytest.mark.slow
def test_a_pymc_bart_variable_is_refused_when_the_model_is_declared():
    with pytest.raises(ValueError, match=r"f is a pymc_bart\.BART variable.*sum_of_trees"):
        PymcBartModel(simulate_days(), **ARGUMENTS)
