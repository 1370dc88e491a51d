"""Common data errors raise, and the argument named in the message resolves each."""

import pickle

import numpy as np
import pandas as pd
import pytest

import data_loaders
import examples
import zoo
from examples import lagged
from synthetic import (
    KERNEL,
    LATENT,
    MEDIATION,
    NORMAL_DRAWS,
    simulate_heat_and_ozone,
    simulate_small_region,
)

DATA = simulate_heat_and_ozone()
EVERY_25TH = DATA.index % 25 == 0
HEALTH, MONITORS, AREAS = simulate_small_region()


def create_crossover_model(data, **arguments):
    return zoo.CaseCrossover(data, **examples.LAGS | arguments)


def create_mediation_model(data, **arguments):
    return zoo.Mediation(data, **MEDIATION | {"mediator_model": "linear"} | arguments)


def create_latent_model(health=HEALTH, monitors=MONITORS, **arguments):
    return zoo.LatentExposure(health, monitors, AREAS, **LATENT | arguments, covariance=KERNEL)


def fit_relative_risk(model):
    return zoo.relative_risk(model.fit(**NORMAL_DRAWS), per=10).table.iloc[-1]


def is_within_three_sds(row, truth):
    return abs(row["mean"] - truth) < 3 * row.sd


@pytest.mark.parametrize(
    ("declare", "column", "code"),
    [
        (lagged, "ozone", -999),
        (lagged, "visits", 8888),
        (create_crossover_model, "damp", 99.99),
        (create_mediation_model, "heat", -32768),
        (create_mediation_model, "ozone", 9.96921e36),
    ],
)
def test_missing_code_in_any_column_raises_unless_declared(declare, column, code):
    coded = DATA.assign(**{column: DATA[column].mask(EVERY_25TH, code)})
    with pytest.raises(ValueError, match=rf"missing=\{{'{column}': ") as exc_info:
        declare(coded)
    suggested_code = float(str(exc_info.value).split(": [")[1].split("]")[0])
    blank = declare(DATA.assign(**{column: DATA[column].mask(EVERY_25TH)}))
    assert str(declare(coded, missing={column: [suggested_code]}).rows) == str(blank.rows)


def test_declaring_missing_code_recovers_true_risk():
    coded = DATA.assign(ozone=DATA.ozone.mask(EVERY_25TH, -999))
    model = lagged(coded, confounders="damp + heat", lags=0, missing={"ozone": -999})
    assert is_within_three_sds(fit_relative_risk(model), np.exp(0.08))


def test_extreme_values_pass_and_as_given_skips_code_check():
    smoke = DATA.assign(ozone=DATA.ozone.mask(DATA.index == 40, 812.4))
    assert lagged(smoke).design["ozone"].max() == 812.4
    assert lagged(smoke.replace(812.4, 999), as_given="ozone").design["ozone"].max() == 999


def test_monitors_and_personal_exposures_are_validated():
    coded = MONITORS.assign(value=MONITORS.value.mask(MONITORS.index % 25 == 3, -999))
    with pytest.raises(ValueError, match=r"missing=\{'value'"):
        create_latent_model(monitors=coded)
    assert create_latent_model(monitors=coded, missing={"value": -999}).monitors.value.min() > -99
    personal = HEALTH[["date", "area"]].assign(value=HEALTH.ambient.mask(HEALTH.index == 9, 9999))
    with pytest.raises(ValueError, match=r"missing=\{'value'"):
        create_latent_model(personal=personal, exposure_model=zoo.Simulator())


@pytest.mark.parametrize("argument", [{"missing": {"Ozone": -999}}, {"as_given": ["Ozone"]}])
def test_unknown_column_in_missing_or_as_given_raises(argument):
    with pytest.raises(ValueError, match="Did you mean 'ozone'"):
        lagged(DATA, **argument)


def convert_to_utc(dates):
    return dates.dt.tz_localize("Australia/Sydney").dt.tz_convert("UTC")


@pytest.mark.parametrize(
    "form",
    [
        lambda times: times,
        lambda times: times.dt.strftime("%Y-%m-%dT%H:%M:%SZ"),
        lambda times: times.astype("timestamp[us, tz=UTC][pyarrow]"),
    ],
    ids=["datetimes", "text", "arrow"],
)
def test_times_in_utc_need_a_time_zone(form):
    data = DATA.assign(date=form(convert_to_utc(DATA.date)))
    with pytest.raises(ValueError, match="timezone="):
        lagged(data)
    assert lagged(data, timezone="Australia/Sydney").rows.keys.equals(lagged(DATA).rows.keys)


def test_utc_monitor_times_align_with_dates_stored_as_utc_midnight():
    health = HEALTH.assign(date=HEALTH.date.dt.tz_localize("UTC"))
    evenings = (MONITORS.date + pd.Timedelta(hours=22)).dt.tz_localize("America/New_York")
    monitors = MONITORS.assign(date=evenings.dt.tz_convert("UTC"))
    with pytest.raises(ValueError, match="timezone="):
        create_latent_model(health, monitors)
    model = create_latent_model(health, monitors, timezone="America/New_York")
    assert model.rows.keys.equals(create_latent_model().rows.keys)
    assert model.declared_tables()["monitors"].equals(
        create_latent_model().declared_tables()["monitors"]
    )


def test_omitted_zero_count_days_raise():
    rare = simulate_heat_and_ozone(level=0.7, dispersion=1)
    after_left_merge = rare.assign(visits=rare.visits.replace(0, np.nan))
    for data in (rare[rare.visits > 0], after_left_merge):
        for declare in (lagged, create_crossover_model):
            with pytest.raises(ValueError, match=r"no case.*as_given=\['visits'\]"):
                declare(data, lags=0)
    assert len(lagged(after_left_merge, lags=0, as_given=["visits"]).rows) == sum(rare.visits > 0)


def test_suppressed_small_counts_raise():
    data = simulate_heat_and_ozone(level=12)
    with pytest.raises(ValueError, match="suppressed"):
        lagged(data.assign(visits=data.visits.mask(data.visits < 10)))


@pytest.mark.parametrize("level", [0.5, 3, 6, 12, 60])
def test_days_that_are_absent_for_other_reasons_pass(level):
    for seed in range(4):
        data = simulate_heat_and_ozone(seed, level=level, dispersion=1)
        weekdays = data[data.date.dt.day_of_week < 5]
        assert len(lagged(weekdays, lags=0).rows) == len(weekdays)


@pytest.mark.parametrize(
    ("levels", "term"), [(["Easter", "New Year"], "feast"), ([1, 2], "C(lag(feast, 1))")]
)
def test_mostly_blank_category_raises(levels, term):
    data = DATA.assign(feast=pd.Series(levels * 10, index=DATA.index[EVERY_25TH]))
    with pytest.raises(ValueError, match=r"blank in 4.. of .*as_given=\['feast'\]"):
        lagged(data, confounders=term)
    assert len(lagged(data, confounders=term, lags=0, as_given=["feast"]).rows) == 20


def test_strata_are_categories_and_other_months_may_be_blank():
    data = DATA.assign(spell=(DATA.index // 10).where(DATA.date.dt.month <= 4))
    with pytest.raises(ValueError, match="'spell' holds categories"):
        create_crossover_model(data, strata=["spell"])
    assert len(create_crossover_model(data, strata=["spell"], months=[1, 2, 3, 4]).rows) > 200


@pytest.mark.parametrize(
    ("frequency", "arguments"),
    [("MS", {"lags": [0, 31]}), ("QE", {"lags": 0, "confounders": "lag(damp, 92)"})],
)
def test_daily_lags_raise_for_monthly_table(frequency, arguments):
    data = DATA.head(100).assign(date=pd.date_range("1990-01-01", periods=100, freq=frequency))
    with pytest.raises(ValueError, match=r"months differ in length.*lags=0"):
        lagged(data, **arguments)
    assert len(lagged(data, lags=0).rows) == 100


def test_weekly_table_error_suggests_valid_lags():
    data = DATA.assign(date=pd.date_range("1990-01-01", periods=500, freq="W"))
    with pytest.raises(ValueError, match=r"7 days apart.*lags=\[0, 7\]"):
        lagged(data, lags=[1])
    assert len(lagged(data, lags=[0, 7]).rows) == 499


@pytest.mark.parametrize("spellings", [("01001", 1001), ("Wake", "WAKE"), ("37", "37.0")])
def test_inconsistent_label_spellings_raise(spellings):
    data = DATA.assign(county=[spellings[0]] * 250 + [spellings[1]] * 250)
    for arguments in ({"area": "county"}, {"confounders": "C(county)"}):
        with pytest.raises(ValueError, match=r"count as two.*as_given=\['county'\]"):
            lagged(data, **arguments)
    assert lagged(data, area="county", as_given=["county"]).rows.areas.nunique() == 2


@pytest.mark.parametrize(
    ("made", "term"),
    [
        (pd.qcut(DATA.ozone, 4), "made"),
        (pd.qcut(DATA.ozone, 3, labels=["low", "usual", "high"]).astype(str), "C(made)"),
        ((DATA.ozone - 40) ** 2, "ns(made, df=2)"),
        (DATA.ozone.shift(1) > 50, "made"),
        (DATA.ozone.rolling(2).mean() > 50, "made"),
    ],
    ids=["bands", "named bands", "square", "yesterday", "running mean"],
)
def test_confounder_derived_from_exposure_raises(made, term):
    data = DATA.assign(made=made)
    with pytest.raises(ValueError, match=r"function of .*'ozone'.*as_given=\['made'\]"):
        lagged(data, confounders=f"damp + {term}")
    assert len(lagged(data, confounders=f"damp + {term}", as_given=["made"]).rows) == 499


def test_bands_of_rounded_exposure_or_mediator_raise():
    data = DATA.assign(bands=pd.qcut(DATA.ozone, 3), ozone=DATA.ozone.round())
    for declare in (lagged, create_mediation_model):
        with pytest.raises(ValueError, match=r"function of .*'ozone'"):
            declare(data, confounders="bands")


def test_confounders_correlated_with_exposure_pass():
    data = DATA.assign(
        near=DATA.ozone + 0.5 * DATA.damp,
        bands=pd.qcut(DATA.ozone, 4),
        one_day=DATA.index == 7,
        index=DATA.index,
    )
    assert len(lagged(data, confounders="near + lag(bands, 2) + one_day + index").rows) == 498
    binary = data.assign(ozone=data.ozone > 50)
    assert len(lagged(binary, confounders="index + one_day").rows) == 499


def test_saved_fit_loads_without_validation(monkeypatch, tmp_path):
    data = DATA.assign(ozone=DATA.ozone.mask(EVERY_25TH, -999))
    with monkeypatch.context() as earlier_release:
        earlier_release.setattr(
            "zoo.design.validation.rules.find_suspected_codes", lambda values: []
        )
        zoo.save(lagged(data).fit(**NORMAL_DRAWS), tmp_path / "fit.nc")
    fit = zoo.load(tmp_path / "fit.nc")
    model = zoo.model_from(fit)
    assert model.design["ozone"].min() == -999
    assert len(pickle.loads(pickle.dumps(model)).rows) == 499
    assert np.isfinite(zoo.loo(fit, folds=2, progressbar=False).elpd)
    with pytest.raises(ValueError, match="missing="):
        model.replace(data=data.tail(400))


def test_simulated_data_are_not_validated():
    model = lagged(DATA)
    counts = pd.Series(model.design["visits"], model.rows.keys)
    counts.iloc[3] = 999
    assert model.replace_observations({"outcome": counts}).design["visits"].max() == 999


def test_chicago_passes_in_every_role():
    data = data_loaders.chicago()
    measured = ["temp", "dptp", "rhum", "pm10", "o3"]
    for outcome in ("death", "cvd", "resp"):
        for exposure in measured:
            others = " + ".join(name for name in measured if name != exposure)
            model = lagged(data, outcome=outcome, exposure=exposure, confounders=others, lags=3)
            assert len(model.rows) > 3000
