"""The validation rules accept every real data file."""

import pandas as pd
import pytest

import data_loaders
import zoo
from zoo.design import columns
from zoo.design.design import Design
from zoo.design.validation import count_rules, rules, screening

FILES = {
    "aqs/api_wake_2016.json": {},
    "aqs/daily_88101_1999.zip": {},
    "aqs/daily_88101_2012_excerpt.csv": {},
    "aqs/download_ozone_bronx_2018.csv": {},
    "aqs/download_pm25_nc_2018.csv": {},
    "noaa/cdo_los_angeles_resaved.csv": {"units": "standard", "last_year": 2025},
    "noaa/cdo_sitka.csv": {"units": "standard"},
    "noaa/past_weather_raleigh_resaved.csv": {"last_year": 2025},
}


def validate_and_count_rows(data, outcome, exposure, confounders, area=None):
    design = Design(
        data=data, outcome=outcome, lags={exposure: 3}, formulas=[confounders], area_column=area
    )
    screening.validate_design_columns(design, ())
    screening.validate_confounders(design, {exposure: "the exposure"}, ())
    return len(design)


@pytest.mark.parametrize("name", FILES)
def test_monitors_and_weather_pass_combined_and_per_location(shared_data, name):
    read = data_loaders.read_aqs if name.startswith("aqs") else data_loaders.read_noaa
    table = read(shared_data / name, **FILES[name])
    location_column = "site" if "site" in table else "station"
    measured = table.select_dtypes("number").columns.difference(["lon", "lat"])
    assert len(measured) > 0
    assert len(columns.parse_dates(table.date)) == len(table)
    rules.check_spellings(table[location_column])
    for part in (table, *(rows for _, rows in table.groupby(location_column))):
        for column in measured:
            rules.check_missing_codes(part[column])


def test_mediation_sample_passes(shared_data):
    data = pd.read_csv(shared_data / "la_sample.csv")
    roles = {"outcome": "visits", "exposure": "tmax", "mediator": "ozone"}
    model = zoo.Mediation(data, **roles, confounders="humidity + C(holiday) + C(year)")
    assert len(model.rows) == 2208


@pytest.mark.parametrize(
    ("name", "area", "confounders"),
    [("regions", "region", "ns(time, df=3)"), ("london_small_areas", "area", "deprivation")],
)
def test_england_passes_combined_and_per_area(shared_data, name, area, confounders):
    data = pd.read_csv(shared_data / f"england/{name}.csv.gz", parse_dates=["date"])
    assert validate_and_count_rows(data, "deaths", "tmean", confounders, area) > 0.95 * len(data)
    for _, rows in data.groupby(area):
        keys = pd.MultiIndex.from_frame(rows[[area, "date"]])
        count_rules.check_low_counts(rows.deaths, keys)
        count_rules.check_not_cumulative(rows.deaths, keys)
        rules.check_missing_codes(rows.deaths)
        rules.check_missing_codes(rows.tmean)


def validate_table(data, outcome, **arguments):
    design = Design(data=data, outcome=outcome, **arguments)
    screening.validate_design_columns(design, ())
    screening.validate_confounders(design, {}, ())
    return len(design)


@pytest.mark.parametrize("divisor", [1, 1e3, 1e5, 1e6])
def test_dengue_passes_with_its_population_in_any_unit(shared_data, divisor):
    data = pd.read_csv(shared_data / "dengue/cases.csv")
    data["population"] /= divisor
    for rows in (data, *(rows for _, rows in data.groupby("area"))):
        row_count = validate_table(rows, "cases", area_column="area", expected="population")
        assert row_count == rows.cases.count()


@pytest.mark.slow
def test_italy_passes_combined_and_per_area(shared_data):
    data = pd.read_csv(shared_data / "italy/summers.csv.gz")
    for rows in (data, *(rows for _, rows in data.groupby("area"))):
        assert validate_table(rows, "deaths", area_column="area", columns=["tmean"]) == len(rows)


@pytest.mark.parametrize("name", ["italy/summers", "england/london_small_areas"])
def test_real_counts_pass_with_small_expected_counts(shared_data, name):
    data = pd.read_csv(shared_data / f"{name}.csv.gz")
    data["expected"] = 0.3 * data.groupby("area").deaths.transform("mean")
    assert validate_table(data, "deaths", area_column="area", expected="expected") == len(data)


@pytest.mark.parametrize("outcome", ["death", "cvd", "resp"])
def test_chicago_passes_with_its_population_in_millions(outcome):
    data = data_loaders.chicago()
    data["population"] = 5.1 + 0.3 * data.index / len(data)
    assert validate_table(data, outcome, expected="population") == len(data)
    summers = data[data.date.dt.month.between(5, 9)]
    assert validate_table(summers, outcome, expected="population") == len(summers)


def test_real_populations_and_names_of_areas_pass(shared_data):
    census = data_loaders.read_table(shared_data / "areas/nc_population_2000.csv")
    for name in census.select_dtypes("number"):
        rules.check_missing_codes(census[name])
    areas = data_loaders.read_areas(shared_data / "areas/nc_counties.geojson", "NAME")
    rules.check_spellings(areas.area)
    assert areas.area.nunique() == len(census) == 100
