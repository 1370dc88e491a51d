"""A fit must not open under a subclass that was edited since."""

from pathlib import Path

import numpy as np
import pymc as pm
import pytest

import examples
import user_models
import zoo
from synthetic import NORMAL_DRAWS, simulate_heat_and_ozone
from zoo import terms
from zoo.recorded import Recorded

DATA = simulate_heat_and_ozone(days=150)
LAGS = examples.LAGS | {"autocorrelation": False}
SAVED = Path(__file__).parents[1] / "saved/subclasses"


def declare_model(build_term):
    class Edited(zoo.DistributedLag):
        def prepare(self):
            return super().prepare().including("heat")

        def log_mean(self, d):
            return super().log_mean(d) + build_term(d)

    return Edited(DATA, **LAGS)


def build_threshold_term(d, threshold):
    return terms.linear("heat_slope", (d["heat"] - threshold).clip(0))


def build_penalized_term(d, weight):
    slope = pm.Normal("slope")
    pm.Potential("penalty", -weight * slope**2)
    return slope * d["heat"]


def build_random_walk(d, drift):
    sd, start = pm.HalfNormal("walk_sd", 0.01), pm.Normal.dist()
    return pm.GaussianRandomWalk("walk", drift / 1e4, sd, init_dist=start, shape=len(d))


EDITS = {
    "random walk": (build_random_walk, "density of walk"),
    "threshold": (build_threshold_term, "linear predictor of outcome"),
    "shifted rows": (lambda d, x: terms.linear("shifted", np.roll(d["heat"], x)), "predictor"),
    "plain prior": (lambda d, x: pm.HalfNormal("slope", 1 / x) * d["heat"], "density of slope"),
    "potential": (build_penalized_term, "potential penalty"),
}


@pytest.mark.parametrize("edit", EDITS)
def test_edit_raises_and_the_restored_class_opens_the_fit(edit, tmp_path):
    build_term, message = EDITS[edit]
    model = declare_model(lambda d: build_term(d, 25))
    zoo.save(model.prior_predictive(2, random_seed=1), tmp_path / "fit.nc")
    declare_model(lambda d: build_term(d, 26))
    with pytest.raises(ValueError, match=f"differ in the .*{message}"):
        zoo.model_from(zoo.load(tmp_path / "fit.nc"))
    restored = declare_model(lambda d: build_term(d, 25))
    assert type(zoo.model_from(zoo.load(tmp_path / "fit.nc"))) is type(restored)


def test_rounding_is_not_an_edit():
    fit = declare_model(lambda d: terms.linear("slope", d["heat"])).fit(**NORMAL_DRAWS)
    rounded = declare_model(lambda d: terms.linear("slope", d["heat"].astype(np.float32)))
    assert type(zoo.model_from(fit)) is type(rounded)


def test_fits_of_two_versions_do_not_share_a_cached_model():
    """Reversing a column changes neither the equations nor the priors."""
    is_early = np.arange(len(DATA) - 1) < 64
    first = declare_model(lambda d: terms.offset(0.5 * is_early, "known")).fit(**NORMAL_DRAWS)
    expected = zoo.loo(first).elpd
    declare_model(lambda d: terms.offset(0.5 * is_early[::-1], "known")).fit(**NORMAL_DRAWS)
    assert zoo.loo(first).elpd == expected


@pytest.mark.parametrize(
    ("build_term", "message"),
    [
        (lambda d: terms.linear("heat_wave", d["wave"] * (d["time"] > 50)), "term heat_wave"),
        (lambda d: terms.linear("heat_wave", 1 - d["wave"]), "term intercept"),
        (lambda d: 2 * terms.linear("heat_wave", d["wave"]), r"f\(heat_wave\)"),
    ],
)
def test_edit_is_detected_in_format_2(build_term, message, monkeypatch):
    # Defining the class below registers it, so the original is restored afterwards.
    monkeypatch.setitem(Recorded.classes, "user.WithHeatWaves", user_models.WithHeatWaves)

    class WithHeatWaves(user_models.WithHeatWaves):
        def log_mean(self, d):
            return zoo.DistributedLag.log_mean(self, d) + build_term(d)

    with pytest.raises(ValueError, match=f"differ in .*{message}"):
        zoo.model_from(zoo.load(SAVED / "format-2-added-term.nc"))
