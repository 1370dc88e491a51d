import numpy as np
import pandas as pd
import pytest

from data_loaders import read_noaa

STATION = "USW00013722"
ARCHIVE = {
    "wide.csv": (
        '"STATION","DATE","TMAX","TMAX_ATTRIBUTES","AWND","SNOW"\n'
        f'"{STATION}","2021-02-01","  -50",",,W,2400","   35","   20"\n'
        f'"{STATION}","2021-02-02","  990",",X,W,2400","-9999",""\n'
    ),
    "long.csv": (
        f"{STATION},20210201,TMAX,-50,,,W,2400\n{STATION},20210201,AWND,35,,,W,\n"
        f"{STATION},20210201,SNOW,20,,,W,\n{STATION},20210202,TMAX,990,,X,W,2400\n"
    ),
    "station.dly": (
        f"{STATION}202102TMAX  -50  W  990 XW{'-9999   ' * 29}\n"
        f"{STATION}202102AWND   35  W{'-9999   ' * 30}\n"
        f"{STATION}202102SNOW   20  W{'-9999   ' * 30}".rstrip()
    ),
}
STANDARD = f"STATION,DATE,TMAX,AWND,PRCP\n{STATION},2021-07-01,95,10,1\n"
PAST_WEATHER = f'"RALEIGH, NC US ({STATION})"\nDate,TMAX (Degrees Celsius)\n2021-07-02,30\n'


@pytest.mark.parametrize(
    ("name", "options", "days", "station", "first", "last", "first_tmax"),
    [
        ("cdo_sitka.csv", {}, 405, "USW00025333", "2018-01-01", "2019-02-11", 48),
        (
            "cdo_los_angeles_resaved.csv",
            {"last_year": 2025},
            *(4748, "USW00093134", "2010-01-01", "2022-12-31", 70),
        ),
        (
            "past_weather_raleigh_resaved.csv",
            {"last_year": 2025, "units": None},
            *(29_482, STATION, "1944-05-18", "2025-02-03", 89),
        ),
    ],
)
def test_real_files(shared_data, name, options, days, station, first, last, first_tmax):
    weather = read_noaa(shared_data / "noaa" / name, **{"units": "standard"} | options)
    assert (len(weather), set(weather.station), weather.tmax[0]) == (days, {station}, first_tmax)
    assert weather.date.iloc[[0, -1]].tolist() == [pd.Timestamp(first), pd.Timestamp(last)]
    assert weather.attrs["units"]["tmax"] == "°F"


@pytest.mark.parametrize("name", ARCHIVE)
def test_three_archive_formats_give_equal_results(write_file, name):
    with pytest.warns(UserWarning, match="1 values of TMAX failed"):
        weather = read_noaa(write_file(ARCHIVE[name], name), units="ghcn")
    assert weather.iloc[0].tolist() == [pd.Timestamp("2021-02-01"), STATION, -5, 3.5, 20]
    assert weather[["tmax", "wind", "snow"]].iloc[1:].isna().all(axis=None)


def test_units_convert_in_both_directions(write_file):
    metric = read_noaa(write_file(STANDARD), units="standard", to="metric")
    np.testing.assert_allclose(metric[["tmax", "wind", "prcp"]], [[35, 4.4704, 25.4]])
    assert metric.attrs["units"] == {"tmax": "°C", "wind": "m/s", "prcp": "mm"}
    standard = read_noaa(write_file(PAST_WEATHER), to="standard")
    assert standard[["station", "tmax"]].to_numpy().tolist() == [[STATION, 86]]


def test_multiple_files_require_consistent_units_and_values(write_file):
    standard = write_file(STANDARD, "a.csv")
    archive = write_file(f"{STATION},20210702,TMAX,300,,,W,\n", "b.csv")
    with pytest.raises(ValueError, match="mix metric and standard"):
        read_noaa([standard, archive], units="standard")
    weather = read_noaa([standard, archive, standard], units="standard", to="metric")
    assert weather.tmax.tolist() == [35, 30]
    with pytest.raises(ValueError, match=f"different values for {STATION} on 2021-07-01"):
        read_noaa([standard, write_file(STANDARD.replace("95", "94"))], units="standard")


@pytest.mark.parametrize(
    ("text", "name", "units", "message"),
    [
        (STANDARD, "a.csv", None, "does not state its units"),
        (STANDARD, "a.csv", "metric", r"impossible in metric units in row 2 \('95'\)"),
        (STANDARD.replace("95", "35.5"), "a.csv", "ghcn", "impossible in ghcn units"),
        (PAST_WEATHER, "a.csv", "standard", "differ from units='standard'"),
        ("date,deaths\n2020-01-01,3\n", "a.csv", "metric", "none of NOAA's columns"),
        (ARCHIVE["station.dly"][:400], "a.dly", None, "line 2 is truncated"),
    ],
)
def test_invalid_units_or_files_raise(write_file, text, name, units, message):
    with pytest.raises(ValueError, match=message):
        read_noaa(write_file(text, name), units=units)


@pytest.mark.parametrize("again", ["", ".1"], ids=["as exported", "saved by pandas"])
def test_legacy_quality_flags_apply_to_preceding_element(write_file, again):
    path = write_file(
        "STATION,DATE,TMAX,Measurement Flag,Quality Flag,Source Flag,PRCP,"
        f"TMIN,Measurement Flag{again},Quality Flag{again},Time of Observation\n"
        f"GHCND:{STATION},20100101,440, ,O,0,10,-20, , ,0700\n"
        f"GHCND:{STATION},20100102,120,H, ,0,20,300, ,I,0700\n"
    )
    with pytest.warns(UserWarning, match="quality checks"):
        weather = read_noaa(path, units="ghcn")
    np.testing.assert_equal(
        weather[["tmax", "tmin", "prcp"]].to_numpy(), [[np.nan, -2, 1], [12, np.nan, 2]]
    )


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("BR00C7-0120,20210201,TMAX,300,,,I,\n", "a.csv"),
        (f"BR00C7-0120202102TMAX  300  I{'-9999   ' * 30}", "a.dly"),
        ('"RECIFE, BR (BR00C7-0120)"\nDate,TMAX (Degrees Celsius)\n2021-02-01,30\n', "a.csv"),
    ],
)
def test_a_station_id_may_have_a_hyphen(write_file, text, name):
    first = read_noaa(write_file(text, name)).iloc[0]
    assert (first.station, first.tmax) == ("BR00C7-0120", 30)


def test_replace_applies_only_to_the_named_element(write_file):
    path = write_file(f"{STATION},20200101,AWND,-8,,,W,\n{STATION},20200101,TMIN,-8,,,W,\n")
    with pytest.raises(ValueError, match=r"replace=\{'AWND': \{value: None\}\}"):
        read_noaa(path)
    weather = read_noaa(path, replace={"AWND": {-8: None}})
    np.testing.assert_equal(weather[["tmin", "wind"]].to_numpy(), [[-0.8, np.nan]])


def test_quality_flag_without_preceding_element_raises(write_file):
    path = write_file(f"STATION,DATE,Quality Flag,TMAX\n{STATION},20100101,O,440\n")
    with pytest.raises(ValueError, match="'Quality Flag' in column 3 does not follow"):
        read_noaa(path, units="ghcn")
