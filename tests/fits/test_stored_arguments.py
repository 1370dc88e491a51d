"""A fit stores what its model reads, with its types, and nothing else of the user's data."""

import datetime
from typing import Any

import numpy as np
import pandas as pd
import polars as pl
import pytest

import examples
import zoo
from synthetic import KERNEL, LATENT, NORMAL_DRAWS, simulate_heat_and_ozone
from zoo import terms

DATA = simulate_heat_and_ozone(days=100)
LAGS = examples.LAGS | {"autocorrelation": False}
SECRET = "CONFIDENTIAL"
ONSETS = pd.DatetimeIndex(DATA.date[20:40], name="onset")
NAMES = [f"{SECRET}-{index}" for index in range(len(ONSETS))]
WARDS = pd.Categorical(["A", "B"] * 10, [SECRET, "A", "B"])


def declare_model(argument, read_column=lambda extra, d: d["time"]):
    class WithArgument(zoo.DistributedLag):
        extra: Any

        def log_mean(self, d):
            return super().log_mean(d) + terms.linear("added", read_column(self.extra, d))

    return WithArgument(DATA, **LAGS, extra=argument)


def save_and_rebuild(model, directory):
    """Return the text of the saved file, and the model that it declares."""
    path = directory / "fit.nc"
    zoo.save(model.prior_predictive(2, random_seed=1), path)
    return path.read_bytes().decode("latin-1"), zoo.model_from(zoo.load(path))


def get_added_column(model):
    return model.declaration.pymc["added_design"].get_value()


LINE_LIST = pd.DataFrame({"onset": ONSETS, "name": NAMES, "ward": WARDS, SECRET: 1.0})
EXTRA_TABLES = {
    "columns": (LINE_LIST, lambda x, d: d.date.isin(x.onset)),
    "unread index": (LINE_LIST.set_index("name"), lambda x, d: d.date.isin(x["onset"])),
    "read index": (LINE_LIST.set_index("onset"), lambda x, d: d.date.isin(x.index)),
    "one index level": (
        LINE_LIST.set_index(["name", "onset"]),
        lambda x, d: d.date.isin(x.index.get_level_values("onset")),
    ),
    "categories": (LINE_LIST, lambda x, d: d.date.isin(x.query("ward == 'A'").onset)),
    "row count": (LINE_LIST, lambda x, d: d["time"] > len(x)),
    "unstorable column": (LINE_LIST.assign(shape=object()), lambda x, d: d.date.isin(x.onset)),
    "zoned dates": (
        LINE_LIST.assign(onset=ONSETS.tz_localize("Asia/Tokyo")),
        lambda x, d: d.date.isin(x.onset.dt.tz_localize(None)),
    ),
    "Series values": (pd.Series(ONSETS, NAMES), lambda x, d: d.date.isin(x)),
    "Series index": (pd.Series(NAMES, ONSETS), lambda x, d: d.date.isin(x.index)),
}


@pytest.mark.parametrize("name", EXTRA_TABLES)
def test_extra_table_is_stored_without_its_unread_parts(name, tmp_path):
    model = declare_model(*EXTRA_TABLES[name])
    text, rebuilt = save_and_rebuild(model, tmp_path)
    assert SECRET not in text
    np.testing.assert_array_equal(get_added_column(rebuilt), get_added_column(model))


def test_effects_do_not_record_the_index_of_a_series():
    fit = declare_model(*EXTRA_TABLES["Series values"]).fit(**NORMAL_DRAWS)
    assert SECRET not in str(zoo.relative_risk(fit).draws.attrs)


def test_subclass_can_choose_the_stored_columns(tmp_path):
    class WithWards(zoo.DistributedLag):
        line_list: pd.DataFrame

        def declared_tables(self):
            return super().declared_tables() | {"line_list": self.line_list[["ward"]]}

    text, rebuilt = save_and_rebuild(WithWards(DATA, **LAGS, line_list=LINE_LIST), tmp_path)
    assert SECRET not in text
    assert list(rebuilt.line_list.ward) == list(WARDS)


def test_table_that_cannot_be_restored_raises_before_sampling():
    table = LINE_LIST.copy()
    table.attrs["start"] = 30
    model = declare_model(table, lambda x, d: d["time"] > x.attrs["start"])
    with pytest.raises(ValueError, match="argument extra cannot be stored"):
        model.fit(**NORMAL_DRAWS)


def add_secrets(table, *categorical_names):
    table = table.assign(**{SECRET: SECRET}).set_axis([f"{SECRET}{i}" for i in range(len(table))])
    for name in categorical_names:
        table[name] = table[name].astype(str).astype("category").cat.add_categories(SECRET)
    table.attrs["source"] = SECRET
    return table


def test_daily_table_is_stored_without_unused_categories_index_or_attrs(tmp_path):
    data = add_secrets(DATA.assign(clinic="General", shift=["a", "b"] * 50), "clinic", "shift")
    model = zoo.DistributedLag(data, **LAGS | {"confounders": "shift"}, area="clinic")
    assert SECRET not in save_and_rebuild(model, tmp_path)[0]


def test_tables_of_a_latent_exposure_are_stored_without_unread_parts(tmp_path):
    traits = {"sex": "female", "employed": True}
    diaries = pd.DataFrame({"outdoors": [40, 140], "residential": [1400, 1300], "age": 40} | traits)
    census = examples.AREAS[["area"]].assign(age_min=21, age_max=60, count=100, **traits)
    personal = examples.HEALTH[["date", "area"]][30:34].assign(value=[9.0, 12, 15, 11])
    model = zoo.LatentExposure(
        add_secrets(examples.HEALTH, "area"),
        add_secrets(examples.MONITORS, "site"),
        add_secrets(examples.AREAS, "area"),
        **LATENT,
        covariance=KERNEL,
        exposure_model=zoo.Simulator(add_secrets(diaries, "sex"), add_secrets(census, "area")),
        personal=add_secrets(personal, "area"),
    )
    assert SECRET not in save_and_rebuild(model, tmp_path)[0]


@pytest.mark.parametrize(
    "value",
    [
        pd.Timestamp("2013-01-01"),
        pd.Timestamp("2013-07-01 12:30", tz="Europe/Rome"),
        datetime.date(2013, 1, 1),
        np.datetime64("2013-01-01"),
        pd.Timedelta(days=3),
        pd.Period("2013-01"),
        {2012: 1.5, pd.Timestamp("2013-01-01"): 2.5},
        {"north", "south"},
        np.arange(6.0).reshape(2, 3),
        ONSETS.to_numpy(),
        ONSETS.rename(None),
    ],
    ids=lambda value: type(value).__name__,
)
def test_ordinary_argument_is_restored_with_its_type(value, tmp_path):
    restored = save_and_rebuild(declare_model(value), tmp_path)[1].extra
    assert type(restored) is type(value)
    assert repr(np.asarray(restored).dtype) == repr(np.asarray(value).dtype)
    assert np.all(restored == value)


@pytest.mark.parametrize(
    "value", [np.log, [LINE_LIST], pl.DataFrame({"x": [1]})], ids=["function", "list", "Polars"]
)
def test_unstorable_argument_raises_at_declaration(value):
    with pytest.raises(ValueError, match="argument extra cannot be stored"):
        declare_model(value)
