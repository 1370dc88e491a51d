from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest

import examples
import zoo
from zoo.checks.placebo import PlaceboFactory

DATES = pd.date_range("2012-01-01", periods=1461)
SUMMER = range(5, 10)
ARGUMENTS = {"outcome": "y", "exposure": "x", "confounders": "1", "autocorrelation": False}


def simulate_series(seed=0):
    """A seasonal exposure with a strong effect."""
    rng = np.random.default_rng(seed)
    x = 12 - 14 * np.cos(np.arange(1461) * 2 * np.pi / 365.25) + rng.normal(0, 3, 1461)
    return pd.DataFrame({"date": DATES, "x": x, "y": rng.poisson(50 * np.exp(0.002 * x))})


def mask_winter(data, column="x"):
    return data.assign(**{column: data[column].where(data.date.dt.month.isin(SUMMER))})


def run_placebo(model, **options):
    with ThreadPoolExecutor(1) as executor:
        return zoo.placebo_test(
            model, 10, draws=200, executor=executor, progressbar=False, **options
        )


def declare_placebos(model):
    placebos = PlaceboFactory(model)
    return [placebos.build_shifted_model(length) for length in placebos.choose_shifts(10)]


def test_a_summer_only_exposure_keeps_every_row_in_every_shift():
    model = zoo.DistributedLag(mask_winter(simulate_series()), **ARGUMENTS, lags=0, months=SUMMER)
    assert {len(placebo.rows) for placebo in declare_placebos(model)} == {4 * 153}
    result = run_placebo(model)
    assert len(result.table) == 10
    assert result.ok


def test_a_summer_only_mediator_keeps_every_row():
    data = mask_winter(simulate_series().assign(m=simulate_series(1).x), "m")
    model = zoo.Mediation(data, **ARGUMENTS, mediator="m", mediator_model="linear", months=SUMMER)
    assert {len(placebo.rows) for placebo in declare_placebos(model)} == {4 * 153}


def test_areas_with_different_seasons_keep_their_rows_and_share_shifts():
    series = simulate_series()
    data = pd.concat([mask_winter(series).assign(area="a"), series.assign(area="b")])
    model = zoo.DistributedLag(data, **ARGUMENTS, lags=0, months=SUMMER, area="area")
    for placebo in declare_placebos(model):
        assert len(placebo.rows) == len(model.rows)
        np.testing.assert_allclose(*placebo.design["x"].reshape(2, -1))


def test_a_complete_series_rotates_its_anomalies_over_all_dates():
    data = simulate_series()
    placebos = PlaceboFactory(zoo.DistributedLag(data, **ARGUMENTS, lags=0, months=SUMMER))
    assert placebos.choose_shifts(3) == [100, 730, 1361]
    angles = np.outer(DATES.day_of_year, [1, 2, 3]) * 2 * np.pi / 365.25
    basis = np.column_stack([np.ones(1461), np.sin(angles), np.cos(angles)])
    anomalies = data.x - basis @ np.linalg.lstsq(basis, data.x)[0] + data.x.mean()
    np.testing.assert_allclose(placebos.build_shifted_model(730).data.x, np.roll(anomalies, 730))


def test_monitor_readings_are_shifted_with_their_schedule():
    model = examples.model("latent")
    shifted = PlaceboFactory(model).build_shifted_model(7).monitors
    dates = pd.DatetimeIndex(model.monitors.date.unique()).sort_values()
    assert (shifted.date == dates[(dates.get_indexer(model.monitors.date) + 7) % len(dates)]).all()


@pytest.mark.parametrize("months", [None, SUMMER], ids=["all year", "summer"])
def test_fixed_knots_stay_at_their_quantiles_of_the_exposure(months):
    data = simulate_series()
    fitted = data.x[data.date.dt.month.isin(months or range(1, 13))]
    knots = np.quantile(fitted, [0.1, 0.75, 0.9])
    shape = zoo.Spline(knots=knots.tolist())
    model = zoo.DistributedLag(data, **ARGUMENTS, lags=0, exposure_shape=shape, months=months)
    for placebo in declare_placebos(model):
        fractions = (placebo.data.x.to_numpy()[:, None] < knots).mean(axis=0)
        np.testing.assert_allclose(fractions, [0.1, 0.75, 0.9], atol=0.005)
        assert abs(np.corrcoef(placebo.data.x, data.x)[0, 1]) < 0.1
    assert len(run_placebo(model).table) == 20
