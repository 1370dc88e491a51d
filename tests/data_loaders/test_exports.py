import numpy as np
import pandas as pd
import pytest

from data_loaders import read_daily, read_table

DAYS = list(pd.date_range("2021-06-01", periods=2))
WONDER = (
    '"Notes"\t"State"\t"Month Day, Year"\t"Month Day, Year Code"\tAvg Fine Particulate Matter\r\n'
    '\t"Ohio"\t"Jun 01, 2021"\t"2021/06/01"\t12.50\r\n'
    '\t"Ohio"\t"Jun 02, 2021"\t"2021/06/02"\tMissing\r\n'
    '"Total"\t"Ohio"\t\t\t12.50\r\n'
    '"---"\r\n"Dataset: Fine particles (µg/m³)"\r\n"---"\r\nCaveats:\r\n"1. See ""Help""."\r\n'
)
UK_AIR = (
    "Daily Mean data supplied by UK-air on 2/7/2021\nAll Data GMT hour ending\n"
    "Status: V=Verified P=Provisionaly Verified N=Not Verified S=Suspect\n"
    ',"Hill",,"{other}",\nDate,"Ozone",Status,"{pollutant}",Status\n'
    "2021-06-01,61,V ugm-3,20,P ugm-3\n2021-06-02,No data,,21,P ugm-3\n\nEnd\n"
)
LOCATION = "latitude,longitude,elevation,utc_offset_seconds,timezone,timezone_abbreviation\n"


@pytest.mark.parametrize("delimiter", ["\t", ","])
def test_cdc_wonder(write_file, delimiter):
    path = write_file(WONDER.replace("\t", delimiter), "export.txt", "cp1252")
    table = read_daily(path, date="Month Day, Year Code")
    assert table.date.tolist() == DAYS
    np.testing.assert_equal(table["Avg Fine Particulate Matter"].to_numpy(), [12.5, np.nan])
    assert len(read_table(path)) == 2


def test_notes_column_without_wonder_footer_keeps_all_rows(write_file):
    assert read_table(write_file("Notes,n\nTotal,1\nPart,2\n")).n.tolist() == [1, 2]


@pytest.mark.parametrize(
    ("other", "pollutant", "names"),
    [("", "PM10", ["Ozone", "PM10"]), ("Vale", "Ozone", ["Hill Ozone", "Vale Ozone"])],
)
@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_uk_air(write_file, other, pollutant, names, delimiter):
    text = UK_AIR.format(other=other, pollutant=pollutant).replace(",", delimiter)
    table = read_daily(write_file(text))
    assert table.date.tolist() == DAYS
    np.testing.assert_equal(table[names].to_numpy(), [[61, 20], [np.nan, 21]])
    assert table[f"{names[1]} status"].tolist() == ["P ugm-3"] * 2


def test_open_meteo(write_file):
    text = LOCATION + "40.4,-3.7,650.0,7200,Europe/Madrid,CEST\n\ntime,temperature_2m_max (°C)\n"
    path = write_file(text + "2021-06-01,29.5\n2021-06-02,31.0\n")
    assert read_daily(path, date="time").to_numpy().tolist() == [[DAYS[0], 29.5], [DAYS[1], 31]]
    assert read_table(path).shape == (2, 2)
    with pytest.raises(ValueError, match=r"no column 'date' among \['time', 'temperature"):
        read_daily(path)
    with pytest.raises(ValueError, match=r"row 6 \('hot'\)"):
        read_daily(write_file(text + "2021-06-01,29.5\n2021-06-02,hot\n"), date="time")


def test_open_meteo_utc_times_require_timezone(write_file):
    path = write_file(
        LOCATION + "41.9,-87.6,180.0,0,GMT,GMT\n\ntime,rain (mm)\n2021-06-02T03:00,0.5\n"
    )
    with pytest.raises(ValueError, match=r"time in UTC.*timezone="):
        read_daily(path, date="time")
    assert read_daily(path, date="time", timezone="America/Chicago").date[0] == DAYS[0]


@pytest.mark.parametrize(
    ("location", "time", "timezone"),
    [
        ("-21600,America/Chicago,GMT-6", "2021-06-01T23:00", "America/Chicago"),
        ("0,Europe/London,GMT", "2021-06-01T23:00", "Europe/London"),
        ("34200,Australia/Darwin,GMT+9:30", "2021-06-01T23:45", "Australia/Brisbane"),
    ],
)
def test_open_meteo_times_are_at_a_fixed_offset(write_file, location, time, timezone):
    path = write_file(f"{LOCATION}41.9,-87.6,180.0,{location}\n\ntime,t\n{time},31.1\n")
    assert read_daily(path, date="time", timezone=timezone).date[0] == DAYS[1]
    assert read_daily(path, date="time").date[0] == DAYS[0]


@pytest.mark.parametrize(("title", "line_end"), [("Weather in Chicago\n\n", "\n"), ("", "\r")])
def test_open_meteo_keeps_its_offset_after_editing(write_file, title, line_end):
    location = "41.9,-87.6,180.0,-21600,America/Chicago,GMT-6"
    content = f"{title}{LOCATION}{location}\n\ntime,t\n2021-06-01T23:00,31.1\n"
    path = write_file(content.replace("\n", line_end))
    assert read_daily(path, date="time", timezone="America/Chicago").date[0] == DAYS[1]


@pytest.mark.parametrize("delimiter", [",", ";", "\t"])
def test_open_meteo_offset_is_per_location(write_file, delimiter):
    content = (
        f"location_id,{LOCATION}0,5.6,-0.2,9.0,0,GMT,GMT\n"
        "1,41.9,-87.6,180.0,-21600,America/Chicago,GMT-6\n\n"
        "location_id,time,t\n0,2021-06-02T02:00,25.0\n1,2021-06-02T02:00,31.1\n"
    )
    path = write_file(content.replace(",", delimiter))
    assert read_daily(path, date="time", timezone="America/Chicago").date.tolist() == DAYS


@pytest.mark.parametrize(
    ("content", "date"),
    [(WONDER, "Month Day, Year Code"), ("day\tn\n2021-06-01\t1\n2021-06-02\t2\n", "day")],
    ids=["wonder", "plain"],
)
def test_delimited_text_named_xls(write_file, content, date):
    assert read_daily(write_file(content, "export.xls"), date=date).date.tolist() == DAYS
