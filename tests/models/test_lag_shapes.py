"""Penalised splines, thresholds, strata and categorical modifiers."""

import numpy as np
import pandas as pd
import pytest
import scipy
import statsmodels.api as sm

import zoo
from comparing import assert_recovers
from synthetic import NORMAL_DRAWS
from zoo.design.shapes import build_uniform_basis

COMMON = {"outcome": "deaths", "exposure": "temp", "confounders": "1", "family": "poisson"}
PENALISED = {"lags": 8, "exposure_shape": zoo.PSpline(5), "lag_shape": zoo.PSpline(5)}
FIT_OPTIONS = NORMAL_DRAWS | {"draws": 2000}


def simulate_heat(day_count=900):
    """Each degree above 22 raises the log rate by 0.03 at lag 0, and 0.01 at lags 1 and 2."""
    rng = np.random.default_rng(23)
    temp = rng.normal(20, 5, day_count)
    log_rate = 4 + np.convolve(np.maximum(temp - 22, 0), [0.03, 0.01, 0.01])[:day_count]
    dates = pd.date_range("2001", periods=day_count)
    data = pd.DataFrame({"date": dates, "temp": temp, "deaths": rng.poisson(np.exp(log_rate))})
    return data.assign(wind=rng.choice(["calm", "east", "west"], day_count))


DATA = simulate_heat()


def declare_model(data=DATA, **arguments):
    return zoo.DistributedLag(data, **COMMON | {"autocorrelation": False} | arguments)


def fit_glm(columns):
    table = pd.concat([DATA.deaths, *columns], axis=1).dropna().to_numpy(float)
    return sm.GLM(table[:, 0], sm.add_constant(table[:, 1:]), sm.families.Poisson()).fit()


def assert_matches_glm(effects, result, weights):
    draws, test = np.log(effects.draws.values[..., -1]).ravel(), result.t_test(weights)
    assert draws.mean() == pytest.approx(test.effect.item(), abs=0.1 * test.sd.item())
    assert draws.std() == pytest.approx(test.sd.item(), rel=0.05)


def test_threshold_with_lag_strata_matches_glm():
    model = declare_model(lags=3, exposure_shape=zoo.Threshold(22), lag_shape=zoo.Strata([1, 3]))
    heat = (DATA.temp - 22).clip(lower=0)
    result = fit_glm([heat, heat.shift(1) + heat.shift(2), heat.shift(3)])
    effects = zoo.relative_risk(model.fit(**FIT_OPTIONS), per=2)
    assert_matches_glm(effects, result, [0, 2, 4, 2])
    assert "above the threshold of temp, 22" in effects.caption


def test_lower_threshold_gives_the_slope_below_it():
    fit = declare_model(lags=0, exposure_shape=zoo.Threshold(25, "below")).fit(**FIT_OPTIONS)
    assert_matches_glm(zoo.relative_risk(fit, per=1), fit_glm([DATA.temp.clip(upper=25)]), [0, 1])


def test_exposure_strata_match_glm_and_give_the_direct_burden():
    fit = declare_model(lags=0, exposure_shape=zoo.Strata([15, 25])).fit(**FIT_OPTIONS)
    result = fit_glm([DATA.temp.between(15, 25, "left"), DATA.temp >= 25])
    curve = zoo.exposure_response(fit, values=[25], reference_value=15)
    assert_matches_glm(curve, result, [0, -1, 1])
    expected = (1 - 1 / curve.draws.values).mean() * DATA.deaths[DATA.temp >= 25].sum()
    for direction in ("backward", "forward"):
        burden = zoo.attributable(fit, 20, {"hot": (24, None)}, direction=direction)
        assert burden.table["mean"][0] == pytest.approx(expected)


def test_categorical_modifier_matches_glm():
    fit = declare_model(lags=0, modifier="wind").fit(**FIT_OPTIONS)
    indicators = [DATA.wind == level for level in ("calm", "east", "west")]
    result = fit_glm([*indicators[1:], *(DATA.temp * x for x in indicators)])
    for level, weights in zip(("calm", "east", "west"), np.eye(6)[3:], strict=True):
        assert_matches_glm(zoo.relative_risk(fit, per=1, modifier_value=level), result, weights)
    average = zoo.relative_risk(fit, per=1)
    assert_matches_glm(average, result, np.r_[0, 0, 0, np.mean(indicators, axis=1)])
    assert "wind is averaged over the rows" in average.caption
    with pytest.raises(ValueError, match="modifier_value must be one of 'calm', 'east', 'west'"):
        zoo.relative_risk(fit, modifier_value="north")


def test_fixed_penalties_give_the_penalised_regression_in_b_splines():
    sds = {"lag_surface_exposure_sd": 0.01, "lag_surface_lag_sd": 0.003}
    fit = declare_model(**PENALISED, priors=sds).fit(**FIT_OPTIONS)
    knots = np.linspace(DATA.temp.min(), DATA.temp.max(), 4)
    lag_basis = build_uniform_basis(np.arange(9.0), np.linspace(0, 8, 3)).toarray()
    centring = scipy.linalg.null_space(np.ones((1, 6)))

    def build_columns(history):
        by_lag = build_uniform_basis(history.ravel(), knots).toarray().reshape(*history.shape, 6)
        return ((by_lag @ centring).mT @ lag_basis).reshape(len(history), -1)

    exposure_steps, lag_steps = np.diff(centring, 2, axis=0), np.diff(np.eye(5), 2, axis=0)
    penalty = np.kron(exposure_steps.T @ exposure_steps, np.eye(5)) / 0.01**2
    penalty += np.kron(np.eye(5), lag_steps.T @ lag_steps) / 0.003**2 + np.eye(25) / 2.5**2
    history = np.lib.stride_tricks.sliding_window_view(DATA.temp.to_numpy(), 9)[:, ::-1]
    x, y = sm.add_constant(build_columns(history)), DATA.deaths[8:].to_numpy()
    precision, mode = scipy.linalg.block_diag(0, penalty), np.r_[4, np.zeros(25)]
    for _ in range(8):
        mean = np.exp(x @ mode)
        covariance = np.linalg.inv(x.T * mean @ x + precision)
        mode += covariance @ (x.T @ (y - mean) - precision @ mode)
    weights = np.r_[0, np.subtract(*build_columns(np.outer([30, 20], np.ones(9))))]
    sd = np.sqrt(weights @ covariance @ weights)
    draws = np.log(zoo.exposure_response(fit, values=30, reference_value=20).draws.values)
    assert draws.mean() == pytest.approx(weights @ mode, abs=0.1 * sd)
    assert draws.std() == pytest.approx(sd, rel=0.05)


@pytest.mark.parametrize(("offset", "scale"), [(273.15, 1), (32, 1.8), (0, -1)])
def test_penalised_surface_is_invariant_to_the_units_and_the_sign(offset, scale):
    data = DATA.assign(temp=offset + scale * DATA.temp)
    curves = [
        zoo.exposure_response(
            declare_model(table, **PENALISED).fit(**NORMAL_DRAWS | {"draws": 1000}),
            values=a + b * 30,
            reference_value=a + b * 20,
        ).table.iloc[0]
        for table, a, b in ((DATA, 0, 1), (data, offset, scale))
    ]
    assert curves[1]["mean"] == pytest.approx(curves[0]["mean"], abs=0.2 * curves[0].sd)
    assert curves[1].sd == pytest.approx(curves[0].sd, rel=0.1)


def test_penalised_lags_recover_the_effect_of_a_threshold():
    model = declare_model(lags=10, exposure_shape=zoo.Threshold(22), lag_shape=zoo.PSpline())
    table = zoo.relative_risk(model.fit(**NORMAL_DRAWS), per=1).table
    assert_recovers(table.iloc[[0, -1]], np.exp([0.03, 0.05]))


@pytest.mark.parametrize(
    "shape", [zoo.Threshold(22), zoo.Strata([18, 24]), zoo.PSpline(4)], ids=repr
)
def test_pooled_shape_keeps_its_curve_when_saved(shape, tmp_path):
    parts = {index: DATA[300 * index : 300 * (index + 1)] for index in range(3)}
    models = {name: declare_model(x, lags=2, exposure_shape=shape) for name, x in parts.items()}
    if isinstance(shape, zoo.PSpline):
        # Its knots are evenly spaced, so the cities need the same range.
        models = {
            k: x.replace(data=x.data.assign(temp=x.data.temp.clip(10, 30)))
            for k, x in models.items()
        }
    pooled = zoo.pool({name: model.fit(**NORMAL_DRAWS) for name, model in models.items()})
    zoo.save(pooled, tmp_path / "pooled.nc")
    tables = [
        zoo.exposure_response(x, values=27, reference_value=20).table
        for x in (pooled, zoo.load(tmp_path / "pooled.nc"))
    ]
    pd.testing.assert_frame_equal(*tables)
    assert_recovers(tables[0], np.exp(0.25))


def test_relative_risk_prior_holds_beyond_a_threshold():
    prior = zoo.Prior.relative_risk(0.9, 1.2, per=2)
    model = declare_model(
        lags=0, exposure_shape=zoo.Threshold(18, "below"), priors={"lag_surface": prior}
    )
    table = zoo.relative_risk(model.prior_predictive(1000, 0), per=2).table
    np.testing.assert_allclose(table[["lower", "upper"]].iloc[0], [0.9, 1.2], rtol=0.02)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"exposure_shape": zoo.Threshold(295)}, "No value of 'temp' is above the threshold 295"),
        ({"exposure_shape": zoo.Strata([20, 90])}, "leave an interval with no value of 'temp'"),
        ({"lag_shape": zoo.Strata([1, 9])}, "no value of 'lags of temp'"),
        ({"modifier": "label", "data": DATA.assign(label=DATA.date.astype(str))}, "limit is 50"),
    ],
)
def test_invalid_shape_or_modifier_raises(arguments, message):
    with pytest.raises(ValueError, match=message):
        declare_model(**arguments)


def test_classical_fit_raises_for_a_penalty():
    with pytest.raises(ValueError, match="classical fit does not support"):
        declare_model(**PENALISED).maximum_likelihood()
