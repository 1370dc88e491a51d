"""Misuse of a model or a fit raises an error that names the cause."""

import io

import pytest

import examples
import zoo
from examples import lagged
from synthetic import NORMAL_DRAWS, simulate_heat_and_ozone, simulate_small_region

DATA = simulate_heat_and_ozone()


def test_reordered_or_subset_draws_raise():
    fit = lagged(lags=11).fit(**NORMAL_DRAWS)
    by_area = lagged(
        simulate_small_region()[0],
        outcome="deaths",
        exposure="ambient",
        confounders="1",
        area="area",
        date_effect=False,
    ).fit(**NORMAL_DRAWS)
    for original, edit in [
        (fit, lambda draws: draws.sortby("lag")),
        (fit, lambda draws: draws.isel(lag=[0, 1])),
        (by_area, lambda draws: draws.sortby("area", ascending=False)),
    ]:
        edited = original.copy()
        edited["posterior"] = edit(original.posterior.to_dataset())
        with pytest.raises(ValueError, match="after sorting or selecting"):
            zoo.relative_risk(edited)
    assert zoo.relative_risk(fit.isel(draw=slice(100))).draws.sizes["draw"] == 100


@pytest.mark.parametrize("kind", ["lags", "linear"])
def test_a_model_prints_in_cp1252(kind, monkeypatch):
    model = examples.model(kind)
    output = io.TextIOWrapper(io.BytesIO(), "cp1252", write_through=True)
    monkeypatch.setattr("sys.stdout", output)
    print(model, model.replace(units={"ozone": "μg/m³ of O₃"}))
    assert output.buffer.getvalue().count(b"rows used") == 2


def test_dates_may_be_in_a_column_called_time():
    model = lagged(DATA.rename(columns={"date": "time"}), date="time", confounders="ns(time, df=3)")
    assert model.design["time"].tolist() == list(range(1, 500))
    assert len(zoo.model_from(model.fit(**NORMAL_DRAWS)).rows) == 499


def test_empty_months_and_multiindex_columns_raise():
    with pytest.raises(ValueError, match=r"months is empty.*\[11, 12, 1, 2, 3\]"):
        lagged(months=range(11, 4))
    with pytest.raises(ValueError, match="several levels"):
        lagged(DATA.groupby("date").agg({"visits": ["sum"], "ozone": ["mean"], "damp": ["mean"]}))


def test_a_narrow_interval_is_shown_with_enough_decimals():
    fit = lagged(simulate_heat_and_ozone(level=1e6, dispersion=1), confounders="heat + damp").fit(
        **NORMAL_DRAWS
    )
    estimate, lower, upper = zoo.relative_risk(fit, per=1).wide().iloc[-1, 0].split()
    assert float(lower.strip("(,")) < float(estimate) < float(upper.strip(")"))
