import pandas as pd
import pytest

from data_loaders import area_means, population_means

MONITORS = pd.DataFrame(
    {
        "date": pd.to_datetime(["2020-01-01"] * 4 + ["2020-01-02"]),
        "site": ["a", "a", "b", "c", "c"],
        "county": ["Wake", "Wake", "Wake", "Orange", "Orange"],
        "value": [1, 3, 10, 7, None],
    }
)


def test_sites_have_equal_weight_and_empty_days_are_omitted():
    day = pd.Timestamp("2020-01-01")
    assert area_means(MONITORS).to_numpy().tolist() == [[day, "Orange", 7], [day, "Wake", 6]]


def test_sites_can_be_assigned_to_areas():
    assert area_means(MONITORS, by={"b": "Triangle", "c": "Triangle"}).value.tolist() == [8.5]
    with pytest.raises(ValueError, match="no readings: d"):
        area_means(MONITORS, by={"d": "Triangle"})


@pytest.mark.parametrize(
    ("column", "message"),
    [
        ("units", "'units' mixes x, y"),
        ("pollutant", "'pollutant' mixes x, y"),
        ("state", "share a name: Wake. Use by='fips'"),
    ],
)
def test_incompatible_readings_raise(column, message):
    with pytest.raises(ValueError, match=message):
        area_means(MONITORS.assign(**{column: list("xxyyy")}))


VALUES = pd.DataFrame(
    {
        "date": ["2005-12-31", "2005-12-31", "2006-01-01", "2006-01-01"],
        "zip": ["90001", "90002"] * 2,
        "ozone": [10, 20, 10, 20],
    }
)
POPULATION = pd.DataFrame(
    {"zip": [90001, 90002] * 2, "year": [2005, 2005, 2006, 2006], "population": [3, 1, 1, 4]}
)


def test_weights_vary_by_year():
    assert population_means(VALUES, POPULATION, "ozone").ozone.tolist() == [12.5, 18]
    fixed = POPULATION.iloc[:2].drop(columns="year")
    assert population_means(VALUES, fixed, "ozone").ozone.tolist() == [12.5, 12.5]


def test_zip_code_can_belong_to_several_areas():
    split = pd.DataFrame({"zip": [90001, 90002, 90002], "area": list("aab"), "population": 5})
    means = population_means(VALUES, split, "ozone")
    assert means[["area", "ozone"]].to_numpy().tolist() == [["a", 15]] * 2 + [["b", 20]] * 2


@pytest.mark.parametrize("values", [VALUES.iloc[1:], VALUES.assign(ozone=[None, 20, 10, 20])])
def test_missing_zip_code_is_not_treated_as_zero(values):
    with pytest.warns(UserWarning, match="ozone is left missing on 1 days"):
        assert population_means(values, POPULATION, "ozone").ozone.isna().tolist() == [True, False]
    partial = population_means(values, POPULATION, "ozone", min_coverage=0.25)
    assert partial.ozone.tolist() == [20, 18]


@pytest.mark.parametrize(
    ("values", "population", "message"),
    [
        (VALUES, POPULATION.iloc[:3], "no population for zip 90002 in 2006"),
        (VALUES.iloc[::2], POPULATION, "has zip 90002, but the values do not"),
        (pd.concat([VALUES, VALUES]), POPULATION, "repeats the date, place"),
    ],
)
def test_mismatched_tables_raise(values, population, message):
    with pytest.raises(ValueError, match=message):
        population_means(values, population, "ozone")


def test_missing_value_code_raises_before_averaging():
    values = pd.DataFrame({"date": "2020-01-01", "zip": ["a", "b"], "value": [10, -999]})
    people = pd.DataFrame({"zip": ["a", "b"], "population": [99, 1]})
    with pytest.raises(ValueError, match="code for missing"):
        area_means(values.assign(site=values.zip, county="Wake"))
    with pytest.raises(ValueError, match="code for missing"):
        population_means(values, people, "value")
    means = population_means(
        values, people, "value", min_coverage=0.9, replace={"value": {-999: None}}
    )
    assert means.value.tolist() == [10]
