"""Each estimand against simulation of its definition, under known structural equations."""

from functools import cache

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import inside
import zoo
from comparing import assert_recovers, assert_same_posterior
from synthetic import MEDIATION, NORMAL_DRAWS, counts, simulate_heat_and_ozone
from zoo.fits.draws import get_draws, get_stored_draws, reduce_to_posterior_mean
from zoo.graph.draws import flatten_draws
from zoo.terms.mediator import Exposure, MediatorTerm

LINEAR = MEDIATION | {
    "mediator_model": "linear",
    "confounders": "damp",
    "interaction": "linear",
    "exposure_df": 1,
}
SETTINGS = NORMAL_DRAWS | {"draws": 500}
LOW, HIGH, FIXED_MEDIATOR = 25.0, 31.0, 35.0
CONTRAST = {"values": HIGH, "reference_value": LOW}


class StructuralModel:
    """Ozone and dust share an error. An unmeasured confounder can affect ozone and visits."""

    def __init__(self, curvature=0.0, dust=0.0, confounder_slope=0.0, days=8000):
        self.curvature, self.dust_slope, self.confounder_slope = curvature, dust, confounder_slope
        rng = np.random.default_rng(0)
        self.damp = rng.normal(size=days)
        heat, errors = 25 + 4 * rng.normal(size=days) + self.damp, rng.normal(size=(3, days))
        ozone, dust = self.compute_mediators(heat, heat, errors)
        visits = counts(rng, self.compute_mean(heat, ozone, dust, errors), 1)
        columns = {"heat": heat, "ozone": ozone, "dust": dust, "damp": self.damp, "visits": visits}
        self.data = pd.DataFrame(columns).assign(date=pd.date_range("1980", periods=days))
        self.errors = stats.norm.ppf(stats.qmc.Sobol(3, rng=0).random(1024)).T[..., None]

    def compute_mediators(self, ozone_exposure, dust_exposure, errors):
        ozone = (
            40
            + 1.5 * (ozone_exposure - 25)
            + 3 * self.damp
            + 8 * (0.6 * errors[2] + 0.8 * errors[0])
        )
        return ozone, 20 + 0.8 * (dust_exposure - 25) - self.damp + 4 * errors[0] + 3 * errors[1]

    def compute_mean(self, heat, ozone, dust, errors):
        mediated = (0.02 + 0.002 * (heat - 25)) * (ozone - 40) + self.curvature * (ozone - 40) ** 2
        others = 0.01 * (heat - 25) + 0.1 * self.damp + self.confounder_slope * errors[2]
        return 300 * np.exp(mediated + self.dust_slope * (dust - 20) + others)

    def compute_nested_mean(self, heat, ozone_exposure, dust_exposure=None, fixed_ozone=None):
        ozone, dust = self.compute_mediators(
            ozone_exposure, dust_exposure or ozone_exposure, self.errors
        )
        return self.compute_mean(
            heat, ozone if fixed_ozone is None else fixed_ozone, dust, self.errors
        ).mean()

    def compute_natural_effects(self):
        rr, xr, rx, xx = (
            self.compute_nested_mean(x, mediator_exposure)
            for mediator_exposure in (LOW, HIGH)
            for x in (LOW, HIGH)
        )
        return np.array([xr / rr, xx / rx, rx / rr, xx / xr, xx / rr])

    def fit(self, **changes):
        return zoo.Mediation(self.data, **LINEAR | {"mediator_origin": 40} | changes).fit(
            **SETTINGS
        )


def test_four_way_controlled_and_proportion_mediated_recover_the_truth():
    structural_model = StructuralModel()
    fit, compute_nested_mean = structural_model.fit(), cache(structural_model.compute_nested_mean)
    base, controlled = (
        compute_nested_mean(LOW, LOW),
        compute_nested_mean(HIGH, LOW, fixed_ozone=FIXED_MEDIATOR)
        - compute_nested_mean(LOW, LOW, fixed_ozone=FIXED_MEDIATOR),
    )
    parts = [
        controlled,
        compute_nested_mean(HIGH, LOW) - base - controlled,
        compute_nested_mean(HIGH, HIGH)
        - compute_nested_mean(HIGH, LOW)
        - compute_nested_mean(LOW, HIGH)
        + base,
        compute_nested_mean(LOW, HIGH) - base,
        compute_nested_mean(HIGH, HIGH) - base,
    ]
    decomposition = zoo.four_way_decomposition(fit, mediator_value=FIXED_MEDIATOR, **CONTRAST)
    assert_recovers(decomposition, np.array(parts) / base)
    assert (decomposition.table.sd < 0.02).all()
    np.testing.assert_allclose(
        decomposition.draws[..., :4].sum("effect"), decomposition.draws[..., 4], atol=1e-12
    )
    direct = zoo.controlled_direct_effect(fit, mediator_value=FIXED_MEDIATOR, **CONTRAST)
    assert_recovers(
        direct,
        compute_nested_mean(HIGH, LOW, fixed_ozone=FIXED_MEDIATOR)
        / compute_nested_mean(LOW, LOW, fixed_ozone=FIXED_MEDIATOR),
    )
    share = zoo.proportion_mediated(fit, **CONTRAST)
    assert_recovers(
        share,
        (compute_nested_mean(HIGH, HIGH) - compute_nested_mean(HIGH, LOW))
        / (compute_nested_mean(HIGH, HIGH) - base),
    )
    assert not share.cautions


def test_proportion_mediated_is_reported_as_the_median():
    share = zoo.proportion_mediated(
        zoo.Mediation(simulate_heat_and_ozone(), **LINEAR).fit(**SETTINGS), 0.6
    )
    median = np.median(share.draws)
    assert share.wide(6).iloc[0, 0].startswith(f"{median:.6f} (")
    assert share.plot().lines[-1].get_ydata() == pytest.approx([median])
    assert "Posterior medians" in share.caption


def test_proportion_mediated_has_a_caution_if_the_total_effect_is_null():
    data = simulate_heat_and_ozone().assign(visits=np.random.default_rng(0).poisson(50, 500))
    assert "meaningless" in repr(
        zoo.proportion_mediated(zoo.Mediation(data, **LINEAR).fit(**SETTINGS))
    )


def test_sensitivity_curve_corrects_for_a_known_confounder():
    structural_model = StructuralModel(confounder_slope=0.1)
    fit, truth = structural_model.fit(), structural_model.compute_natural_effects()[[0, 3]]
    curve = zoo.mediation_sensitivity(fit, np.exp(0.1), [0, 0.6], **CONTRAST)
    naive, corrected = curve.table[:2], curve.table[2:]
    assert (np.abs(corrected["mean"] - truth) < 3.5 * corrected.sd).all()
    assert (np.abs(naive["mean"] - truth) > 6 * naive.sd).all()
    unadjusted = zoo.mediation_effects(fit, **CONTRAST).draws.sel(effect=["PNDE", "TNIE"])
    np.testing.assert_allclose(curve.draws[:, :, :1], unadjusted, rtol=1e-6)


def test_e_values_are_the_strength_at_which_the_bias_factor_equals_the_ratio():
    effects = zoo.mediation_effects(
        zoo.Mediation(simulate_heat_and_ozone(), **LINEAR).fit(**SETTINGS), [0.1, 0.51, 0.9]
    )
    table = zoo.e_values(effects)
    strength = table.e_value
    np.testing.assert_allclose(
        strength**2 / (2 * strength - 1), np.maximum(table["median"], 1 / table["median"])
    )
    above, below = table.lower > 1, table.upper < 1
    limit = np.where(above, table.lower, np.where(below, 1 / table.upper, 1))
    np.testing.assert_allclose(table.e_value_interval**2 / (2 * table.e_value_interval - 1), limit)
    assert above.any()
    assert below.any()


@pytest.mark.slow
def test_mediator_spline_recovers_a_nonlinear_effect_and_a_linear_term_does_not():
    structural_model = StructuralModel(curvature=-0.0006)
    truth = structural_model.compute_natural_effects()
    assert_recovers(zoo.mediation_effects(structural_model.fit(mediator_df=8), **CONTRAST), truth)
    line = zoo.mediation_effects(structural_model.fit(), **CONTRAST).table
    assert (np.abs(line["mean"] - truth) > 3.5 * line.sd).any()


def test_the_quadrature_agrees_with_brute_force_in_one_draw():
    structural_model = StructuralModel(curvature=-0.0006, days=500)
    truth = reduce_to_posterior_mean(structural_model.fit(mediator_df=4))
    model, draw = zoo.model_from(truth), get_draws(truth)
    noise = (
        np.hypot(draw.mediator_sigma, draw.mediator_date_sd).item()
        * stats.norm.ppf((np.arange(2000) + 0.5) / 2000)[:, None]
    )

    def compute_nested_mean(x, mediator_exposure):
        shift = (
            inside.feature(model, Exposure).spline(mediator_exposure)
            @ flatten_draws(draw, "mediator_exposure_effect")[0]
        )
        ozone = (
            draw.mediator_intercept.item()
            + shift
            + draw.mediator_confounders.item() * structural_model.damp
            + noise
        )
        term = inside.feature(model, MediatorTerm)
        mediated = (
            term.evaluate_basis(ozone.ravel())
            @ term.compute_coefficients(draw, np.array([x]))[0, 0]
        )
        direct = (
            inside.feature(model, Exposure).spline(x) @ flatten_draws(draw, "exposure_effect")[0]
            + draw.confounders.item() * structural_model.damp
        )
        return np.exp(mediated.reshape(ozone.shape) + direct).mean()

    rr, xr, rx, xx = (
        compute_nested_mean(x, mediator_exposure)
        for mediator_exposure in (LOW, HIGH)
        for x in (LOW, HIGH)
    )
    actual = zoo.mediation_effects(truth, **CONTRAST).table["mean"]
    np.testing.assert_allclose(actual, [xr / rr, xx / rx, rx / rr, xx / xr, xx / rr], rtol=1e-4)


@pytest.mark.slow
def test_a_spline_with_one_df_is_the_papers_model():
    model = zoo.Mediation(simulate_heat_and_ozone(), **MEDIATION)
    line, spline = model.fit(**SETTINGS), model.replace(mediator_df=1).fit(**SETTINGS)
    # The same draws in both, with the slopes turned into coefficients of the spline's one column.
    slope = np.diff(
        inside.feature(zoo.model_from(spline), MediatorTerm).evaluate_basis(np.arange(2.0)).ravel()
    )
    linear_draws = get_stored_draws(line)
    coefficients = spline.posterior.mediator_effect.copy(
        data=linear_draws.mediator_effect.values / slope
    )
    spline["posterior"] = linear_draws.assign(mediator_effect=coefficients)
    spline["forests"] = line.forests.to_dataset()
    spline.declaration.attrs["sampling"] = line.declaration.sampling
    actual = [zoo.mediation_effects(fit, 0.9).draws for fit in (line, spline)]
    np.testing.assert_allclose(*actual, atol=1e-3)


@pytest.mark.parametrize("mediator_model", ["linear", "bart"])
@pytest.mark.slow
def test_two_mediators_recover_the_joint_and_interventional_effects(mediator_model, tmp_path):
    structural_model = StructuralModel(dust=0.03, days=3000)
    fit = structural_model.fit(
        mediator=["ozone", "dust"],
        mediator_origin=[40, 20],
        mediator_model=mediator_model,
        trees=200,
    )
    zoo.save(fit, tmp_path / "two.nc")
    fit = zoo.load(tmp_path / "two.nc")
    link = fit.posterior.mediator2_link
    assert abs(link.mean() - 4 * 8 * 0.8 / 64) < 3.5 * link.std()
    assert_recovers(
        zoo.mediation_effects(fit, **CONTRAST), structural_model.compute_natural_effects()
    )
    baseline = structural_model.compute_nested_mean(HIGH, LOW, LOW)
    ozone, dust, both = (
        structural_model.compute_nested_mean(HIGH, *mediator_exposure) / baseline
        for mediator_exposure in ((HIGH, LOW), (LOW, HIGH), (HIGH, HIGH))
    )
    table = zoo.interventional_effects(fit, **CONTRAST).table.set_index("effect")
    assert table["mean"]["remainder"] == pytest.approx(1, abs=0.002)
    table = table.drop("remainder")
    np.testing.assert_array_less(np.abs(table["mean"] - [ozone, dust, both]), 3.5 * table.sd)
    assert "mediator2: normal" in repr(zoo.loo(fit))


def test_the_errors_correlation_enters_equation_3():
    """With steep slopes it moves the direct effect by 9%; the order of the mediators does not."""
    structural_model = StructuralModel(dust=0.3, days=500)
    fits = [
        structural_model.fit(mediator=names, mediator_origin=None, family="poisson")
        for names in (["ozone", "dust"], ["dust", "ozone"])
    ]
    first, second = (zoo.mediation_effects(fit, **CONTRAST) for fit in fits)
    assert_same_posterior(first.draws, second.draws)
    assert_recovers(first, structural_model.compute_natural_effects())
    assert first.table.sd[0] < 0.02
