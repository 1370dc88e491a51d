"""Case-crossover models of individuals."""

import numpy as np
import pandas as pd
import pytest
import scipy

import data_loaders
import zoo
from comparing import assert_recovers
from synthetic import NORMAL_DRAWS

SLOPES = np.array([0.05, 0.02])
COMMON = {"outcome": "case", "exposure": "pm", "subject": "id", "confounders": "1", "lags": 1}


def simulate_line_list(count=400):
    """Each person has their own exposures, and one event on a day chosen by its rate."""
    rng, dates = np.random.default_rng(5), pd.date_range("2014-12-31", "2015-06-30")
    names = [f"patient-{index}" for index in range(count)]
    exposures = pd.DataFrame(rng.normal(20, 5, (count, len(dates))), names, dates)
    utility = SLOPES[0] * exposures.iloc[:, 1:] + SLOPES[1] * exposures.iloc[:, :-1].to_numpy()
    cases = (utility + rng.gumbel(size=utility.shape)).idxmax(axis=1)
    return cases.rename_axis("id").reset_index(name="date"), exposures


CASES, EXPOSURES = simulate_line_list()


def build_rows(lags=1):
    rows = data_loaders.add_referent_days(CASES, subject="id", lags=lags)
    return rows.merge(EXPOSURES.stack().rename_axis(["id", "date"]).reset_index(name="pm"))


def simulate_case_time_series(count=150, day_count=90):
    """Recurrent events, with a rate that differs between people and months."""
    rng = np.random.default_rng(6)
    dates = pd.date_range("2015-01-01", periods=day_count)
    pm = rng.normal(20, 5, (count, day_count))
    log_rates = rng.normal(-3.5, 0.5, (count, 3))[:, dates.month - 1]
    log_rates += SLOPES[0] * pm + SLOPES[1] * np.roll(pm, 1, axis=1)
    keys = pd.MultiIndex.from_product([range(count), dates], names=["id", "date"])
    return pd.DataFrame(
        {"case": rng.poisson(np.exp(log_rates)).ravel(), "pm": pm.ravel().round(2)}, keys
    ).reset_index()


def test_line_list_matches_the_conditional_logistic_posterior_by_brute_force():
    grid = np.stack(np.meshgrid(*np.linspace(SLOPES - 0.07, SLOPES + 0.07, 57).T), axis=-1).reshape(
        -1, 2
    )
    log_likelihood = np.zeros(len(grid))
    for name, date in CASES.itertuples(index=False):
        days = [
            x
            for x in pd.date_range(date.replace(day=1), periods=date.days_in_month)
            if x.weekday() == date.weekday()
        ]
        series = EXPOSURES.loc[name]
        utilities = grid @ [series[days].to_numpy(), series.shift(1)[days].to_numpy()]
        log_likelihood += utilities[:, days.index(date)] - scipy.special.logsumexp(
            utilities, axis=1
        )
    weights, values = scipy.special.softmax(log_likelihood), np.c_[grid, grid.sum(axis=1)]
    mean = weights @ values
    sd = np.sqrt(weights @ (values - mean) ** 2)
    model = zoo.CaseCrossover(build_rows(), **COMMON, autocorrelation=False)
    fit = model.fit(**NORMAL_DRAWS | {"draws": 4000})
    draws = np.log(zoo.relative_risk(fit, per=1).draws.values).reshape(-1, 3)
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - mean), 0.05 * sd)
    np.testing.assert_allclose(draws.std(axis=0), sd, rtol=0.03)


def test_case_time_series_matches_gnm():
    """From gnm(case ~ pm + pm1, eliminate=factor(paste(id, month)), family=poisson)."""
    estimates, errors = np.array([[0.05378846, 0.01757696], [0.004615919, 0.004619625]])
    model = zoo.CaseCrossover(
        simulate_case_time_series(), **COMMON, strata=["year", "month"], autocorrelation=False
    )
    draws = model.fit(**NORMAL_DRAWS | {"draws": 4000}).posterior.lag_effect.values.reshape(-1, 2)
    np.testing.assert_array_less(np.abs(draws.mean(axis=0) - estimates), 0.05 * errors)
    np.testing.assert_allclose(draws.std(axis=0), errors, rtol=0.03)


def test_subjects_get_no_process_and_no_same_day_alarm():
    fit = zoo.CaseCrossover(build_rows(), **COMMON).fit(**NORMAL_DRAWS)
    assert [name for name in fit.posterior if name.endswith("_sd")] == ["date_sd", "slow_sd"]
    assert_recovers(zoo.relative_risk(fit, per=1), np.exp([*SLOPES, SLOPES.sum()]))
    diagnosis = zoo.diagnose(fit)
    assert "same-day correlation" not in diagnosis.table.index
    assert diagnosis.ok, diagnosis


def test_saved_fit_holds_no_identifier(tmp_path):
    rows = build_rows().set_index("id", drop=False).rename_axis(None)
    fit = zoo.CaseCrossover(rows, **COMMON, autocorrelation=False).fit(**NORMAL_DRAWS)
    zoo.save(fit, tmp_path / "fit.nc")
    loaded = zoo.load(tmp_path / "fit.nc")
    assert b"patient" not in (tmp_path / "fit.nc").read_bytes()
    assert zoo.model_from(loaded).data["id"].dtype.kind == "i"
    pd.testing.assert_frame_equal(*(zoo.relative_risk(x).table for x in (fit, loaded)))


def test_codes_follow_neither_the_identifiers_nor_the_order_of_rows():
    data = simulate_case_time_series()
    codes = zoo.CaseCrossover(data, **COMMON, autocorrelation=False).data["id"]
    assert abs(codes.corr(data["id"])) < 0.3
    relabelled = data.assign(id=1000 - data["id"]).sample(frac=1, random_state=0)
    other_codes = zoo.CaseCrossover(relabelled, **COMMON, autocorrelation=False).data["id"]
    pd.testing.assert_series_equal(other_codes.sort_index(), codes)


def test_subjects_within_areas_give_a_burden_by_area():
    rows = build_rows().assign(town=lambda x: "town " + x["id"].str[-1])
    model = zoo.CaseCrossover(
        rows, **COMMON, area="town", random_slopes="iid", autocorrelation=False
    )
    burden = zoo.attributable(model.fit(**NORMAL_DRAWS), 20, by="area").draws.sel(range="all")
    assert burden.area.values.tolist() == [f"town {index}" for index in range(10)]
    np.testing.assert_allclose(burden.sel(effect="number") / burden.sel(effect="fraction"), 40)


@pytest.mark.parametrize("rows", [build_rows(lags=0), build_rows().query("case == 1")])
def test_missing_referent_or_lag_rows_raise(rows):
    with pytest.raises(ValueError, match="add_referent_days"):
        zoo.CaseCrossover(rows, **COMMON)


def test_too_many_subjects_raise():
    rows = pd.DataFrame(
        {"id": np.arange(1_000_001), "date": pd.Timestamp("2015"), "case": 1, "pm": 1.0}
    )
    with pytest.raises(ValueError, match="the limit is 1,000,000"):
        zoo.CaseCrossover(rows, **COMMON)
