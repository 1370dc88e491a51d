import numpy as np
import pandas as pd
import pytest

import zoo
from validation.pooled import simulate_ar1

FIT_OPTIONS = {"draws": 1000, "chains": 1, "cores": 1, "progressbar": False, "random_seed": 1}


def declare_model(confounding=0.0, **arguments):
    """The exposure has a slope of 0.02 at lags 0 and 1, and shares the persistent cause `u`."""
    rng, day_count = np.random.default_rng(0), 600
    u = simulate_ar1(rng, (day_count,), 0.9)
    x = 10 + 2 * u + 2 * rng.normal(size=day_count)
    y = rng.poisson(np.exp(4 + 0.02 * (x + np.roll(x, 1)) + confounding * u))
    data = pd.DataFrame({"date": pd.date_range("2001", periods=day_count), "x": x, "y": y, "u": u})
    defaults = {"outcome": "y", "exposure": "x", "lags": 1, "confounders": "1"}
    shuffled = data.sample(frac=1, random_state=0)
    return zoo.DistributedLag(shuffled, **defaults | arguments, autocorrelation=False)


def test_each_analysis_matches_its_classical_fit_at_the_main_increment():
    model = declare_model(labels={"x": "<b>$o_3$"})
    sceptic = {"sceptic": {"lag_effect": zoo.Prior("Normal", mu=0, sigma=1e-4)}}
    result = zoo.run_sensitivity_analysis(model, lags=[0, 30], priors=sceptic, **FIT_OPTIONS)
    table = result.table.set_index("analysis")
    assert list(table.index) == [
        "main analysis",
        "lags = 0",
        "lags = 30",
        "sceptic",
        "negative control",
    ]
    assert table.is_main.tolist() == [True, False, False, False, False]
    increment = np.ptp(np.quantile(model.design["x"], [0.25, 0.75]))
    for name, lags in {"main analysis": 1, "lags = 0": 0, "lags = 30": 30}.items():
        slopes = model.replace(lags=lags).maximum_likelihood().params.filter(like="lag_effect")
        assert abs(table["median"][name] - np.exp(increment * slopes.sum())) < 0.2 * table.sd[name]
    assert table["median"]["sceptic"] == pytest.approx(1, abs=0.005)
    assert table.elpd_diff["lags = 0"] < -3 * table.dse["lags = 0"]
    assert np.isnan(table.elpd_diff["lags = 30"])
    days = model.data.sort_values("date")
    control = model.replace(data=days.assign(tomorrow=days.x.shift(-1)), confounders="tomorrow")
    expected = np.exp(increment * control.maximum_likelihood().params.iloc[-1])
    actual = table.loc["negative control"]
    assert abs(actual["median"] - expected) < 0.2 * actual.sd
    assert "<b>" not in result._repr_html_()
    axis = result.plot()
    axis.figure.canvas.draw()
    assert axis.get_xscale() == "log"
    assert [x.get_text() for x in axis.get_yticklabels()] == list(table.index)


@pytest.mark.parametrize("exposure_shape", [None, "spline"])
def test_the_negative_control_detects_a_persistent_confounder(exposure_shape):
    model = declare_model(0.2, exposure_shape=exposure_shape)
    confounded, adjusted = (
        zoo.run_sensitivity_analysis(x, loo=False, **FIT_OPTIONS).table.iloc[-1]
        for x in (model, model.replace(confounders="u"))
    )
    assert confounded.lower > 1
    # Without confounding, the control's z-score is standard normal.
    assert abs(adjusted["median"] - 1) < 3 * adjusted.sd


def test_a_curve_and_a_line_are_compared_at_one_contrast():
    options = FIT_OPTIONS | {"loo": False, "negative_control": False}
    shapes = ["spline", zoo.Threshold(13)]
    table = zoo.run_sensitivity_analysis(declare_model(), exposure_shape=shapes, **options).table
    assert table["effect"].str.contains("against").all()
    line, spline, threshold = table.groupby("analysis", sort=False).last().itertuples()
    assert abs(line.median - spline.median) < 3 * spline.sd
    assert threshold.lower > 1


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"confounders": ["absent"]}, "In the analysis 'confounders = absent'"),
        ({"lags": [2, 2]}, "Two analyses have the name"),
        ({"priors": {"lag_effect": zoo.Prior("Normal")}}, "priors must list dictionaries"),
        ({"lags": range(101)}, "limit is 100"),
        ({"lag": [2]}, "no argument 'lag'.*'lags'"),
    ],
)
def test_invalid_variations_are_refused_before_any_fit(arguments, message):
    with pytest.raises(ValueError, match=message):
        zoo.run_sensitivity_analysis(declare_model(), **arguments)
