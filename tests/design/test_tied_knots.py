"""An error about tied knots names the column, and an argument that is accepted."""

import numpy as np
import pytest

import zoo
from synthetic import simulate_heat_and_ozone

DATA = simulate_heat_and_ozone(days=1000)
RNG = np.random.default_rng(0)
DATA["smoke"] = np.where(RNG.random(1000) < 0.1, RNG.gamma(2, 10, 1000), 0)
DATA["alert"] = (DATA.smoke > 0).astype(int)


@pytest.mark.parametrize(
    ("exposure", "advice", "shape"),
    [
        ("smoke", r"zoo.Spline\(df=4, knots='even'\)", zoo.Spline(df=4, knots="even")),
        ("alert", "None", None),
    ],
)
def test_tied_knots_of_an_exposure(exposure, advice, shape):
    arguments = {"outcome": "visits", "exposure": exposure, "confounders": "1"}
    with pytest.raises(ValueError, match=f"'{exposure}'.*exposure_shape={advice}"):
        zoo.DistributedLag(DATA, **arguments, exposure_shape="spline")
    assert len(zoo.DistributedLag(DATA, **arguments, exposure_shape=shape).rows) == 997


@pytest.mark.parametrize("term", ["crossbasis(smoke, lags=7{})", "ns(smoke, df=4{})"])
def test_tied_knots_of_a_confounder(term):
    arguments = {"outcome": "visits", "exposure": "heat"}
    with pytest.raises(ValueError, match=r"'smoke'.*Add knots='even'"):
        zoo.DistributedLag(DATA, **arguments, confounders=term.format(""))
    formula = term.format(", knots='even'")
    model = zoo.DistributedLag(DATA, **arguments, confounders=formula)
    knots = model.design.choices.made["knots"][formula]
    np.testing.assert_allclose(knots, np.linspace(0, DATA.smoke.max(), 5))


def test_tied_knots_in_a_mediation_model():
    arguments = {"outcome": "visits", "exposure": "smoke", "mediator": "ozone", "confounders": "1"}
    with pytest.raises(ValueError, match=r"'smoke'.*exposure_df=1"):
        zoo.Mediation(DATA, **arguments, mediator_model="linear")
    assert (
        len(zoo.Mediation(DATA, **arguments, mediator_model="linear", exposure_df=1).rows) == 1000
    )
