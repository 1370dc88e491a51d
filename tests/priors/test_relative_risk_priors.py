"""`Prior.relative_risk` has its stated interval on every basis, or raises."""

import numpy as np
import pytest

import zoo
from synthetic import MEDIATION, NORMAL_DRAWS, simulate_heat_and_ozone
from zoo.recorded import Choices
from zoo.terms.slope_basis import compute_covariance_factor, compute_mean_slopes

DATA = simulate_heat_and_ozone(days=300)
ARGUMENTS = {"outcome": "visits", "exposure": "heat", "lags": 14, "autocorrelation": False}
LOWER, UPPER, INCREMENT = 0.95, 1.25, 3
PRIOR = zoo.Prior.relative_risk(LOWER, UPPER, per=INCREMENT)
MEAN, SD = np.log(LOWER * UPPER) / 2, np.log(UPPER / LOWER) / 2 / 1.96
DRAW_COUNT = 1000
SURFACE = {"lag_shape": zoo.Spline(df=5), "exposure_shape": zoo.Spline(quantiles=[0.1, 0.75, 0.9])}


def create_model(confounders="1", **arguments):
    return zoo.DistributedLag(DATA, **ARGUMENTS | arguments, confounders=confounders)


def assert_stated_distribution(ratios, tolerance):
    """Allow the documented tolerance of the sd, and four Monte Carlo standard errors."""
    logs = np.log(ratios.values).reshape(DRAW_COUNT, -1)
    np.testing.assert_allclose(logs.mean(axis=0), MEAN, atol=4 * SD / np.sqrt(DRAW_COUNT))
    np.testing.assert_allclose(logs.std(axis=0), SD, rtol=tolerance + 4 / np.sqrt(2 * DRAW_COUNT))


@pytest.mark.parametrize(
    ("name", "arguments", "tolerance"),
    [
        ("lag_effect", {}, 0),
        ("lag_curve", {"lag_shape": zoo.Spline(df=5)}, 0.05),
        ("lag_curve", {"lag_shape": zoo.Spline(df=4, degree=3)}, 0.05),
        ("lag_curve", {"lag_shape": "spline", "modifier": "damp"}, 0.05),
    ],
)
def test_interval_holds_at_each_lag(name, arguments, tolerance):
    draws = create_model(**arguments, priors={name: PRIOR}).prior_predictive(DRAW_COUNT, 0)
    assert_stated_distribution(zoo.relative_risk(draws, per=INCREMENT).draws[..., :-1], tolerance)


@pytest.mark.parametrize(
    ("arguments", "tolerance"),
    [(SURFACE, 0.1), ({"lags": 2, "exposure_shape": zoo.Spline(df=4, degree=2)}, 0.05)],
)
def test_interval_holds_from_any_value_of_a_surface(arguments, tolerance):
    model = create_model(**arguments, priors={"lag_surface": PRIOR})
    draws, lags = model.prior_predictive(DRAW_COUNT, 0), list(range(model.lags + 1))
    for start in (12, 19, 24, 27, 30):
        risks = zoo.exposure_response(
            draws, values=[start + INCREMENT], reference_value=start, lags=lags
        )
        assert_stated_distribution(risks.draws, tolerance)


@pytest.mark.parametrize("spline", [zoo.Spline(df=3), zoo.Spline(df=8), zoo.Spline(6, degree=1)])
@pytest.mark.parametrize("rise", [0.1, 3, 20])
def test_sd_of_a_spline_is_within_its_tolerance_between_grid_points(spline, rise):
    low, high = DATA.heat.min(), DATA.heat.max()
    curve = spline.fit(Choices(), "heat", DATA.heat, (low, high))
    factor = compute_covariance_factor(compute_mean_slopes(curve, rise))
    starts = np.linspace(low, high - rise, 997)
    sds = np.linalg.norm((curve(starts + rise) - curve(starts)) @ factor, axis=1) / rise
    np.testing.assert_allclose(sds, 1, atol=0.055)


def test_vague_prior_matches_default_fit_and_round_trips(tmp_path):
    default = create_model(**SURFACE)
    model = default.with_priors(lag_surface=zoo.Prior.relative_risk(0.1, 10, per=INCREMENT))
    fit = model.fit(**NORMAL_DRAWS)
    zoo.save(fit, tmp_path / "fit.nc")
    restored = zoo.model_from(zoo.load(tmp_path / "fit.nc"))
    assert restored.priors["lag_surface"] == model.priors["lag_surface"]
    np.testing.assert_array_equal(
        *(item.declaration.pymc["exposure"].get_value() for item in (restored, model))
    )
    expected, actual = (
        np.log(zoo.exposure_response(item, values=[20, 30], reference_value=25).draws)
        for item in (default.fit(**NORMAL_DRAWS), fit)
    )
    difference = (actual - expected).mean(["chain", "draw"])
    assert (abs(difference) < 0.25 * expected.std(["chain", "draw"])).all()


def test_record_without_per_keeps_its_prior_on_the_coefficients():
    record = {key: value for key, value in PRIOR.to_dict().items() if key != "per"}
    prior = zoo.Prior.from_dict(record)
    model, default = create_model(**SURFACE, priors={"lag_surface": prior}), create_model(**SURFACE)
    assert model.priors["lag_surface"] == prior
    np.testing.assert_array_equal(
        *(item.declaration.pymc["exposure"].get_value() for item in (model, default))
    )


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("intercept", {}),
        ("dispersion", {}),
        ("lag_step", {"lag_shape": "random_walk"}),
        ("lag_modifier", {"modifier": "damp"}),
        ("confounders", {"confounders": "ozone + ns(damp, df=3)"}),
        ("confounders[season(doy)]", {"confounders": "season(doy)"}),
        ("confounders[damp:ozone]", {"confounders": "damp * ozone"}),
        ("confounders[C(weekday)]", {"confounders": "C(weekday)"}),
    ],
)
def test_parameter_that_is_not_a_slope_raises(name, arguments):
    with pytest.raises(ValueError, match=r"Prior.relative_risk cannot be .*priors="):
        create_model(**arguments, priors={name: PRIOR})


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("exposure_effect", {}),
        ("mediator_effect", {"mediator_df": 3}),
        ("mediator_effect", {"interaction": "linear"}),
        ("mediator_confounders[damp]", {}),
    ],
)
def test_mediation_parameter_that_is_not_a_slope_raises(name, arguments):
    with pytest.raises(ValueError, match=r"Prior.relative_risk cannot be .*priors="):
        zoo.Mediation(DATA, **MEDIATION, mediator_model="linear", **arguments, priors={name: PRIOR})


def test_surface_raises_for_nested_prior_or_per_above_data_range():
    with pytest.raises(ValueError, match="priors="):
        create_model(**SURFACE, priors={"lag_surface": zoo.Prior("Normal", mu=PRIOR, sigma=0.01)})
    with pytest.raises(ValueError, match="smaller per="):
        create_model(**SURFACE, priors={"lag_surface": zoo.Prior.relative_risk(1, 2, per=100)})


def test_slopes_of_confounders_and_mediators_take_the_prior_unchanged():
    by_level = zoo.Prior.relative_risk(LOWER, UPPER, per=1)
    priors = {
        "mediator_effect": PRIOR,
        "confounders[damp]": PRIOR,
        "confounders[C(weekday)]": by_level,
    }
    model = zoo.Mediation(DATA, **MEDIATION, mediator_model="linear", priors=priors)
    assert {name: model.priors[name] for name in priors} == priors
