import numpy as np
import pandas as pd
import pytest
from scipy import stats

import data_loaders
import zoo
from validation.pooled import simulate_ar1
from zoo.prediction.group_effects import fill_autoregression

FIT_OPTIONS = {"draws": 1000, "chains": 1, "progressbar": False, "random_seed": 1}
LINE = {"outcome": "y", "exposure": "x", "lags": 1, "confounders": "1"}


def simulate_areas(area_count=1, day_count=300, sd=0.0, frequency="D"):
    rng, shape = np.random.default_rng(0), (area_count, day_count)
    x = rng.normal(10, 3, shape)
    log_rates = 4 + 0.02 * x + 0.01 * np.roll(x, 1, axis=1) + sd * simulate_ar1(rng, shape, 0.9)
    dates = pd.date_range("2001", periods=day_count, freq=frequency)
    keys = pd.MultiIndex.from_product([list("abcdef")[:area_count], dates], names=["area", "date"])
    values = {"x": x, "y": rng.poisson(np.exp(log_rates)), "z": rng.normal(size=shape)}
    return pd.DataFrame({name: x.ravel() for name, x in values.items()}, keys).reset_index()


def split_dates(data, count):
    is_new = data.date.isin(np.sort(data.date.unique())[-count:])
    return data[~is_new], data[is_new]


@pytest.fixture(scope="module")
def line_fit():
    past, _ = split_dates(simulate_areas(), 20)
    model = zoo.DistributedLag(past, **LINE, family="poisson", autocorrelation=False)
    return model.fit(**FIT_OPTIONS)


def test_unknown_levels_have_the_conditional_normal_distribution():
    times, is_known = np.array([0, 1, 3, 4, 8, 9, 0, 2]), np.array([0, 1, 0, 0, 1, 0, 0, 1], bool)
    series = np.repeat([0, 1], [6, 2])
    covariance = 4 * 0.8 ** np.abs(times[:, None] - times) * (series[:, None] == series)
    steps = np.where(np.diff(series, prepend=-1), np.inf, np.diff(times, prepend=0))
    values = np.zeros((40_000, len(times)))
    values[:, is_known] = [1, -2, 3]
    fill_autoregression(values, is_known, steps, 2, 0.8, np.random.default_rng(0))
    gain = np.linalg.solve(covariance[np.ix_(is_known, is_known)], covariance[is_known]).T
    np.testing.assert_allclose(values.mean(axis=0), gain @ [1, -2, 3], atol=0.04)
    np.testing.assert_allclose(
        np.cov(values.T), covariance - gain @ covariance[is_known], atol=0.08
    )


def test_predictions_equal_a_poisson_mixture_whose_lags_reach_into_the_fit(line_fit):
    data = simulate_areas()
    _, future = split_dates(data, 20)
    table = zoo.predict(line_fit, future.sample(frac=1, random_state=0)).table
    posterior = line_fit["posterior"].isel(chain=0)
    history = np.array([data.x[-20:], data.x.shift()[-20:]])
    rates = np.exp(
        posterior["intercept"].values[:, None] + posterior["lag_effect"].values @ history
    )
    assert list(table.date) == list(future.date)
    np.testing.assert_allclose(table["mean"], rates.mean(axis=0), atol=1.2)
    expected = np.log(stats.poisson.pmf(future.y, rates).mean(axis=0))
    np.testing.assert_allclose(table.log_score, expected, atol=1e-6)
    np.testing.assert_allclose(stats.poisson.cdf(table.upper, rates).mean(axis=0), 0.975, atol=0.02)


def test_new_outcomes_inform_no_prediction():
    past, future = split_dates(simulate_areas(sd=0.2), 20)
    fit = zoo.DistributedLag(past, **LINE).fit(**FIT_OPTIONS)
    prediction, without = (zoo.predict(fit, x) for x in (future, future.drop(columns="y")))
    np.testing.assert_array_equal(prediction.draws, without.draws)
    assert without.table.log_score.isna().all()
    # The autoregression is carried forward, so the first day is the most certain.
    sds = np.log(prediction.draws).std(["chain", "draw"]).values
    assert sds[0] < 0.8 * sds[-1]
    with pytest.raises(ValueError, match="needs observed counts"):
        without.sum_excess()


def test_new_exposures_on_fitted_dates_scale_the_prediction(line_fit):
    past, _ = split_dates(simulate_areas(), 20)
    base, raised = (zoo.predict(line_fit, past[["date"]].assign(x=past.x + k)) for k in (0, 2))
    expected = zoo.relative_risk(line_fit, per=2).table["median"].iloc[-1]
    assert raised.table["mean"].sum() / base.table["mean"].sum() == pytest.approx(expected, 0.002)
    assert "1 rows have no prediction (1 missing x at some lag)" in repr(base)
    assert "outside the fitted range" in repr(raised)
    with pytest.raises(ValueError, match="rows were fitted"):
        base.sum_excess()


@pytest.mark.parametrize(
    "arguments",
    [
        {"modifier": "z", "random_slopes": "iid", "confounders": "(1|month) + s(z, df=5)"},
        {"exposure_shape": "spline", "area_intercepts": False, "confounders": "ns(time, df=3)"},
    ],
)
def test_new_rows_leave_the_predictions_of_fitted_rows_unchanged(arguments, tmp_path):
    past, future = split_dates(simulate_areas(3, 130), 30)
    model = zoo.DistributedLag(past, **LINE | arguments, area="area", autocorrelation=False)
    zoo.save(model.fit(**FIT_OPTIONS), tmp_path / "fit.nc")
    fit = zoo.load(tmp_path / "fit.nc")
    new_data = pd.concat([past, future.assign(x=future.x + 4, z=future.z + 1)])
    scores = zoo.predict(fit, new_data).table.set_index(["area", "date"]).log_score
    expected = zoo.loo(fit).pointwise["lpd"]
    np.testing.assert_allclose(scores[expected.index], expected, atol=1e-5)


def test_a_spline_of_time_does_not_run_away_and_a_known_excess_is_recovered():
    data = data_loaders.chicago().query("date < '1993'")
    past, future = split_dates(data, 366)
    model = zoo.DistributedLag(
        past, outcome="death", exposure=None, confounders="ns(time, df=35) + C(weekday)"
    )
    prediction = zoo.predict(model.fit(**FIT_OPTIONS), future.assign(death=future.death + 20))
    table = prediction.table
    assert (
        (table.lower <= future.death.values) & (future.death.values <= table.upper)
    ).mean() > 0.9
    assert ((table.upper - table.lower) / (3.92 * np.sqrt(table["mean"]))).max() < 2.5
    excess = prediction.sum_excess().table.iloc[0]
    assert 0 < excess.lower < 20 * 366 < excess.upper
    assert prediction.sum_excess("month").table["mean"].sum() == pytest.approx(excess["mean"])
    assert len(prediction.plot().lines[0].get_xdata()) == 366


def test_held_out_rows_agree_with_the_same_rows_as_new_data():
    data = simulate_areas(2, 150, sd=0.2, frequency="W")
    past, future = split_dates(data, 8)
    model = zoo.DistributedLag(past, **LINE, area="area", lag_unit="week")
    held_out = zoo.predict(
        model.replace(data=data, holdout=future.date.unique()).fit(**FIT_OPTIONS)
    )
    new = zoo.predict(model.fit(**FIT_OPTIONS), future)
    for name in ("lower", "median", "upper"):
        np.testing.assert_allclose(held_out.table[name], new.table[name], rtol=0.12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x: x.drop(columns="x"), "needs the column 'x'"),
        (lambda x: x.assign(x=-999.0), "far outside the fitted range"),
        (lambda x: x.assign(date=x.date - pd.Timedelta(days=900)), "before the fitted table"),
        (lambda x: x[5::2], "No row of new_data.*missing x at some lag"),
        (lambda x: pd.concat([x, x]), "repeats a date"),
        (lambda x: None, "Pass new_data"),
    ],
)
def test_unusable_new_data_are_refused(line_fit, change, message):
    with pytest.raises(ValueError, match=message):
        zoo.predict(line_fit, change(split_dates(simulate_areas(), 20)[1]))


def test_a_new_level_of_a_fixed_effect_is_refused():
    past, future = split_dates(simulate_areas(), 40)
    model = zoo.DistributedLag(past, **LINE | {"confounders": "C(month)"}, autocorrelation=False)
    with pytest.raises(ValueError, match=r"changes the levels of confounders: 'C\(month\)\[10\]'"):
        zoo.predict(model.fit(**FIT_OPTIONS), future)
    for month in (1, 3):
        held_out = model.replace(holdout=past.date[past.date.dt.month == month])
        with pytest.raises(ValueError, match="occurs only in holdout"):
            zoo.predict(held_out.fit(**FIT_OPTIONS))


@pytest.mark.parametrize(("fitted_step", "new_step"), [("ME", "MS"), ("W", "D"), ("W", "MS")])
def test_rows_of_another_step_or_scale_are_refused(fitted_step, new_step):
    data = simulate_areas(1, 60, frequency=fitted_step).assign(population=5e4, t=range(60))
    past, future = split_dates(data, 6)
    arguments = {"lags": 0, "confounders": "t", "expected": "population", "autocorrelation": False}
    fit = zoo.DistributedLag(past, **LINE | arguments).fit(**FIT_OPTIONS)
    assert len(zoo.predict(fit, future).table) == 6
    changes = {
        "must have such rows": {"date": pd.date_range(future.date.min(), periods=6, freq=new_step)},
        "by a factor of 3": {"population": 50},
        "must continue it": {"t": range(6)},
    }
    for message, columns in changes.items():
        with pytest.raises(ValueError, match=message):
            zoo.predict(fit, future.assign(**columns))


class CentredCovariateModel(zoo.DistributedLag):
    def prepare(self):
        return super().prepare().including("z")

    def log_mean(self, d):
        return super().log_mean(d) + zoo.terms.linear("z_effect", d["z"] - d["z"].mean())


def test_a_term_that_depends_on_all_rows_is_refused():
    past, future = split_dates(simulate_areas(), 20)
    fit = CentredCovariateModel(past, **LINE, autocorrelation=False).fit(**FIT_OPTIONS)
    for new_data in (future, past.assign(z=past.z + 1)):
        with pytest.raises(ValueError, match="would change the fitted rows' terms"):
            zoo.predict(fit, new_data)
