from dataclasses import replace

import numpy as np
import pytest
from scipy import stats

import data_loaders
import zoo
from synthetic import NORMAL_DRAWS
from validation.least_risk import simulate_model
from zoo.effects.burden.optimism import PERTURBATION_SCALE, estimate_optimism
from zoo.effects.lags.curve import get_curve


@pytest.fixture(scope="module")
def null_fit():
    return simulate_model(0, curvature=0).fit(**NORMAL_DRAWS)


@pytest.fixture(scope="module")
def bimodal_fit():
    """Chicago from 1990 to 1992, whose least risk lies either near 18 °C or at the upper limit."""
    data = data_loaders.chicago()
    return zoo.DistributedLag(
        data[data.date.dt.year.between(1990, 1992)],
        outcome="death",
        exposure="temp",
        lags=10,
        lag_shape="spline",
        exposure_shape=zoo.Spline(quantiles=[0.1, 0.75, 0.9]),
        confounders="ns(time, df=21) + C(weekday)",
        autocorrelation=False,
    ).fit(**NORMAL_DRAWS)


@pytest.mark.parametrize("fixture_name", ["null_fit", "bimodal_fit"])
def test_every_helper_uses_the_printed_least_risk(fixture_name, request):
    fit = request.getfixturevalue(fixture_name)
    least_risk = zoo.least_risk(fit)
    estimate = least_risk.table[least_risk.centre].item()
    assert float(least_risk.wide(6).iloc[0, 0].split()[0]) == pytest.approx(estimate, abs=1e-6)
    for effects in (
        zoo.attributable(fit, "least_risk"),
        zoo.exposure_response(fit, reference_value="least_risk"),
        zoo.exposure_response(fit, reference="least_risk"),
        zoo.lag_response(fit, reference_value="least_risk"),
    ):
        assert effects.draws.attrs["reference"] == estimate
    quantiles = np.linspace(0.01, 0.99, 50)
    curve = zoo.exposure_response(fit, quantiles, reference_value="least_risk")
    assert np.log(curve.draws).mean(["chain", "draw"]).min() > -1e-5


@pytest.mark.parametrize("z_score", [0, 0.5, 1, 6])
def test_the_optimism_of_a_line_has_its_closed_form(z_score):
    """The minimum of a line is at one end, which a perturbation flips if it flips the slope."""
    model = simulate_model(0, curvature=0).replace(exposure_shape=None, autocorrelation=False)
    curve = get_curve(model.fit(**NORMAL_DRAWS))
    slope_sd, standard_normal = 0.002, stats.norm.ppf((np.arange(4000) + 0.5) / 4000)
    curve = replace(curve, coefficients=slope_sd * (z_score + standard_normal[:, None]))
    density = stats.norm.pdf(z_score, scale=PERTURBATION_SCALE)
    expected = np.ptp(curve.create_search_grid()) * slope_sd * density
    assert estimate_optimism(curve).mean() == pytest.approx(expected, rel=0.01, abs=1e-12)


def test_the_correction_removes_the_bias_of_a_flat_curve(null_fit):
    """Brute force: each deviation of a draw is one replicate's estimate of a flat true curve."""
    curve = get_curve(null_fit)
    errors = curve.compute_estimation_errors()
    mean_basis = curve.basis(curve.exposure.values).mean(axis=0)
    uncorrected, corrected = [], []
    for estimate in errors[:300]:
        replicate = replace(curve, coefficients=estimate + errors[::2] - errors[::2].mean(axis=0))
        reference = np.array([replicate.find_least_risk()[0]])
        uncorrected.append((mean_basis - curve.basis(reference)[0]) @ estimate)
        corrected.append(uncorrected[-1] - estimate_optimism(replicate).mean())
    residual_bias = (1 - 1 / np.hypot(1, PERTURBATION_SCALE)) * np.mean(uncorrected)
    standard_error = np.std(corrected) / np.sqrt(len(corrected))
    assert np.mean(uncorrected) > 10 * standard_error
    assert np.mean(corrected) == pytest.approx(residual_bias, abs=3 * standard_error)


@pytest.mark.parametrize("direction", ["backward", "forward"])
def test_the_default_subtracts_the_optimism_but_not_at_the_reference(null_fit, direction):
    reference = zoo.least_risk(null_fit).table.estimate.item()
    ranges = {"all": (None, None), "near": (reference - 0.2, reference + 0.2)}
    corrected, fixed_reference = (
        zoo.attributable(null_fit, x, ranges, direction=direction)
        for x in ("least_risk", reference)
    )
    change = (
        (fixed_reference.draws - corrected.draws).sel(effect="fraction").mean(["chain", "draw"])
    )
    optimism = estimate_optimism(get_curve(null_fit)).mean()
    assert change.sel(range="all").item() == pytest.approx(optimism, rel=0.05)
    near_share = zoo.model_from(null_fit).data.temp.between(*ranges["near"]).mean()
    assert abs(change.sel(range="near")) < 0.1 * near_share * optimism
    assert "corrected for the choice" in corrected.caption


def test_r_assumptions_keep_the_uncorrected_burden(bimodal_fit):
    default = zoo.attributable(bimodal_fit, "least_risk")
    fixed_reference = zoo.attributable(bimodal_fit, default.draws.attrs["reference"])
    assert default.table.equals(fixed_reference.table)
    corrected = zoo.attributable(bimodal_fit, "least_risk", correct_optimism=True)
    assert corrected.table["mean"][0] < fixed_reference.table["mean"][0]
