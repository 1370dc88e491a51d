import json
from pathlib import Path

import numpy as np
import pytest

from zoo.design.splines import Spline
from zoo.recorded import Choices

R_REFERENCE = json.loads((Path(__file__).parents[1] / "r/splines.json").read_text())


def fit_basis(x, df, knots=None):
    return Spline(df, knots).fit_as_in_r(Choices(), "ns(x)", "x", x, "")


@pytest.mark.parametrize("case", R_REFERENCE)
def test_basis_matches_r_for_interpolation_and_extrapolation(case):
    reference = R_REFERENCE[case]
    knots = "even" if case == "even" else "quantile"
    spline = fit_basis(np.array(reference["x"], float), reference["df"], knots)
    np.testing.assert_allclose(
        spline(reference["x"] + reference["new"]).ravel(), reference["basis"], rtol=0, atol=1e-10
    )


@pytest.mark.parametrize("seed", range(10))
def test_basis_does_not_depend_on_units(seed):
    rng = np.random.default_rng(seed)
    x, df = rng.gamma(3, size=200).round(1), int(rng.integers(1, 9))
    rescaled = 10 ** rng.uniform(-3, 3) * (x + rng.uniform(-300, 300))
    bases = [fit_basis(values, df)(values) for values in (x, rescaled)]
    np.testing.assert_allclose(*bases, atol=1e-9)
