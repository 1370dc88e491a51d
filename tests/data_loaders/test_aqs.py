import json

import pandas as pd
import pytest

from data_loaders import read_aqs

ROW = {
    "State Code": "06",
    "County Code": "037",
    "Site Num": "0002",
    "Parameter Code": "88101",
    "POC": 1,
    "Latitude": 34.1365,
    "Longitude": -117.92391,
    "Parameter Name": "PM2.5 - Local Conditions",
    "Sample Duration": "24 HOUR",
    "Pollutant Standard": "PM25 24-hour 2012",
    "Date Local": "2020-07-15",
    "Units of Measure": "Micrograms/cubic meter (LC)",
    "Event Type": "None",
    "Observation Percent": 100,
    "Arithmetic Mean": 10.0,
    "1st Max Value": 99.0,
    "State Name": "California",
    "County Name": "Los Angeles",
}
OZONE = {
    "Parameter Code": "44201",
    "Parameter Name": "Ozone",
    "Units of Measure": "Parts per million",
    "Sample Duration": "8-HR RUN AVG BEGIN HOUR",
    "Pollutant Standard": "Ozone 8-hour 2015",
    "Arithmetic Mean": 0.03,
    "1st Max Value": 0.061,
}
ONE_HOUR = {"Sample Duration": "1 HOUR", "Pollutant Standard": ""}


@pytest.fixture
def write_daily_file(write_file):
    def write(*changes, name="daily.csv"):
        return write_file(
            pd.DataFrame([ROW | change for change in changes]).to_csv(index=False), name
        )

    return write


@pytest.mark.parametrize(
    ("name", "selection", "site_days", "sites", "mean"),
    [
        ("daily_88101_1999.zip", {}, 98_396, 951, 13.76),
        ("daily_88101_1999.zip", {"state": "North Carolina"}, 4706, 35, 15.79),
        ("daily_88101_2012_excerpt.csv", {}, 832, 3, 8.09),
        ("download_pm25_nc_2018.csv", {}, 7594, 25, 7.43),
        ("api_wake_2016.json", {}, 59, 1, 10.13),
    ],
)
def test_real_pm25_files(shared_data, name, selection, site_days, sites, mean):
    monitors = read_aqs(shared_data / "aqs" / name, **selection)
    assert len(monitors) == len(monitors[["site", "date"]].drop_duplicates()) == site_days
    assert monitors.site.nunique() == sites
    assert round(monitors.value.mean(), 2) == mean
    assert set(monitors.units) == {"µg/m³"}
    assert set(monitors.pollutant) == {"PM2.5"}


def test_real_ozone_file(shared_data):
    path = shared_data / "aqs" / "download_ozone_bronx_2018.csv"
    monitors = read_aqs(path)
    assert len(monitors) == 362
    assert monitors.value.tolist() == pd.read_csv(path).iloc[:, 4].tolist()
    first = monitors.iloc[0]
    assert (first.site, first.units, first.pollutant) == ("360050133", "ppm", "Ozone")
    assert (first.date, first.measure) == (pd.Timestamp("2018-01-01"), "daily 8-hour maximum")


def test_real_cook_county(shared_data):
    cook = read_aqs(shared_data / "aqs" / "daily_88101_1999.zip", state=17, county="cook")
    assert (cook.site.nunique(), cook.date.nunique()) == (10, 104)


def test_oldest_download_header_is_parsed(write_file):
    text = (
        "Date,AQS_SITE_ID,POC,Daily Mean PM2.5 Concentration,UNITS,AQS_PARAMETER_CODE,"
        "AQS_PARAMETER_DESC,STATE_CODE,STATE,COUNTY_CODE,COUNTY,SITE_LATITUDE,SITE_LONGITUDE\n"
        "01/13/2010,06-037-0002,1,-0.5,ug/m3 LC,88101,PM2.5,06,California,037,Los Angeles,34,-118\n"
        "01/14/2010,06-037-0002,1,.,ug/m3 LC,88101,PM2.5,06,California,037,Los Angeles,34,-118\n"
    )
    monitors = read_aqs(write_file(text))
    assert monitors[["site", "fips", "value"]].to_numpy().tolist() == [["060370002", "06037", -0.5]]


def test_leading_zeros_of_site_codes_are_restored(write_daily_file):
    path = write_daily_file({"State Code": 6, "County Code": 37, "Site Num": 2, "Event Type": ""})
    assert read_aqs(path).site.tolist() == ["060370002"]


def test_float_parameter_code_is_recognized(write_daily_file):
    monitors = read_aqs(write_daily_file(OZONE | {"Parameter Code": 44201.0}))
    assert monitors.value.tolist() == [0.061]
    assert read_aqs(write_daily_file({"Parameter Code": 88101.0})).pollutant.tolist() == ["PM2.5"]


def test_instruments_have_equal_weight_and_events_are_included(write_daily_file):
    path = write_daily_file(
        {},
        {"POC": 3, "Event Type": "Included", "Arithmetic Mean": 50} | ONE_HOUR,
        {"POC": 3, "Event Type": "Included", "Arithmetic Mean": 50},
        {"POC": 3, "Event Type": "Excluded", "Arithmetic Mean": 5},
    )
    assert read_aqs(path).value.tolist() == [30]


def test_ozone_is_the_8_hour_maximum_of_the_latest_standard(write_daily_file):
    path = write_daily_file(
        OZONE | ONE_HOUR | {"1st Max Value": 0.09},
        OZONE | {"Pollutant Standard": "Ozone 8-Hour 2008", "1st Max Value": 0.063},
        OZONE,
    )
    assert read_aqs(path).value.tolist() == [0.061]


def test_pollutants_and_units_are_never_averaged_together(write_daily_file):
    in_ppb = OZONE | {"POC": 2, "Units of Measure": "Parts per billion", "1st Max Value": 60}
    paths = [write_daily_file({}, name="pm.csv"), write_daily_file(OZONE, in_ppb, name="ozone.csv")]
    assert dict(read_aqs(paths)[["units", "value"]].to_numpy()) == {
        "µg/m³": 10,
        "ppm": 0.061,
        "ppb": 60,
    }
    assert read_aqs(paths, pollutant="pm2.5").value.tolist() == [10]


def test_overlapping_files_give_unique_rows_and_coordinates(write_daily_file):
    later = write_daily_file({}, {"Date Local": "2020-07-16", "Latitude": 34.2}, name="later.csv")
    monitors = read_aqs([write_daily_file({}), later])
    assert monitors[["value", "lat"]].to_numpy().tolist() == [[10, 34.2], [10, 34.2]]


def test_min_percent_excludes_incomplete_days(write_daily_file):
    path = write_daily_file({}, {"POC": 2, "Observation Percent": 13, "Arithmetic Mean": 40})
    assert read_aqs(path).value.tolist() == [25]
    assert read_aqs(path, min_percent=75).value.tolist() == [10]


@pytest.fixture
def three_counties(write_daily_file):
    orange = {"County Code": "059", "County Name": "Orange", "Arithmetic Mean": 20}
    florida = {"State Code": "12", "State Name": "Florida", "County Code": "095"}
    return write_daily_file({}, orange, orange | florida | {"Arithmetic Mean": 30})


@pytest.mark.parametrize(
    ("selection", "values"),
    [
        ({"state": 6}, [10, 20]),
        ({"state": ["florida", "06"]}, [10, 20, 30]),
        ({"county": 6059}, [20]),
        ({"county": "12095"}, [30]),
        ({"state": "California", "county": ["Orange", 37]}, [10, 20]),
        ({"site": "06-037-0002"}, [10]),
        ({"site": 60370002}, [10]),
    ],
)
def test_selection_by_name_or_code(three_counties, selection, values):
    assert read_aqs(three_counties, **selection).value.tolist() == values


@pytest.mark.parametrize(
    ("selection", "message"),
    [
        ({"county": "Orange"}, "California, Florida. Add state="),
        ({"state": ["Florida", "Oregon"]}, "state='Oregon'.*California, Florida"),
    ],
)
def test_ambiguous_or_unknown_selection_raises(three_counties, selection, message):
    with pytest.raises(ValueError, match=message):
        read_aqs(three_counties, **selection)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"Event Type": "Partly"}, r"'Event Type' has an unknown value in row 2 \('Partly'\)"),
        ({"Site Num": "3.7E+08"}, "invalid AQS code"),
        ({"Latitude": -117.9}, "'Latitude' is not between -90 and 90"),
        (OZONE | ONE_HOUR, "Ozone needs 8-hour rows"),
    ],
)
def test_invalid_rows_raise(write_daily_file, change, message):
    with pytest.raises(ValueError, match=message):
        read_aqs(write_daily_file(change))


def test_response_without_data_raises(write_file):
    write_response = {"Header": [{"status": "No data matched your selection"}], "Data": []}
    with pytest.raises(ValueError, match=r"No data matched.*Request dailyData again"):
        read_aqs(write_file(json.dumps(write_response), "reply.json"))


BLOCK_AVERAGE = {"Sample Duration": "24-HR BLK AVG"}


@pytest.mark.parametrize("duration", ["24-HR BLK AVG", "8-HR RUN AVG END HOUR"])
def test_completeness_of_average_comes_from_hourly_rows(write_daily_file, duration):
    average, next_day = {"Sample Duration": duration}, {"Date Local": "2020-07-16"}
    path = write_daily_file(
        ONE_HOUR | {"Observation Percent": 75}, average, ONE_HOUR | next_day, average | next_day
    )
    assert len(read_aqs(path, min_percent=75)) == 2
    assert read_aqs(path, min_percent=90).date.tolist() == [pd.Timestamp("2020-07-16")]


def test_min_percent_on_a_real_file_equals_a_direct_count(shared_data):
    path = shared_data / "aqs" / "daily_88101_2012_excerpt.csv"
    rows = pd.read_csv(path, keep_default_na=False)
    rows = rows[(rows["Sample Duration"] != "24-HR BLK AVG") & (rows["Event Type"] != "Excluded")]
    complete = rows[rows["Observation Percent"] >= 90]
    site_days = complete[["State Code", "County Code", "Site Num", "Date Local"]].drop_duplicates()
    assert len(read_aqs(path, min_percent=90)) == len(site_days)


def test_min_percent_raises_without_hourly_counts(write_daily_file, shared_data):
    for path in (
        write_daily_file(BLOCK_AVERAGE),
        shared_data / "aqs" / "download_pm25_nc_2018.csv",
    ):
        assert len(read_aqs(path, min_percent=75)) == len(read_aqs(path))
        with pytest.raises(ValueError, match=r"cannot be applied.*min_percent=75"):
            read_aqs(path, min_percent=90)


@pytest.mark.parametrize(
    "selection", [{"state": "CC"}, {"state": "cc"}, {"county": "CC040"}, {"site": "CC-040-0002"}]
)
def test_canadian_sites_are_selected_by_code(write_daily_file, selection):
    path = write_daily_file({}, {"State Code": "CC", "County Code": "040", "State Name": "Canada"})
    assert read_aqs(path, **selection).site.tolist() == ["CC0400002"]


def test_empty_response_is_skipped_and_failed_response_raises(write_daily_file, write_file):
    def write_response(**header):
        return write_file(json.dumps({"Header": [header], "Data": []}), "reply.json")

    for status in ("No data matched your selection", "Success"):
        assert read_aqs(
            [write_response(status=status, rows=0), write_daily_file({})]
        ).value.tolist() == [10]
    with pytest.raises(ValueError, match="'Failed': the key is invalid"):
        read_aqs(
            [write_daily_file({}), write_response(status="Failed", error=["the key is invalid"])]
        )
