import pandas as pd
import pytest

from data_loaders import north_carolina, read_census, read_diaries

MINUTES = (
    "Sex,Age,Employed,Residential,Outdoors,Vehicle,Smoking,Cooking\nF,34,yes,1300,100,40,0,60\n"
)
EVENTS = (
    "diary,sex,age,employed,location,minutes,smoking,cooking\n"
    "a,F,34,Y,30120,1240,N,N\n"
    "a,F,34,Y,30121,60,N,Y\n"
    "a,F,34,Y,31110,40,N,N\n"
    "a,F,34,Y,35000,100,N,N\n"
)
LOCATION_MAP = {30120: "residential", "30121": "residential", 31110: "vehicle", 35000: "outdoors"}
CENSUS = (
    "area,sex,age,employed,count\n"
    'Wake,Male,25 to 64 years,Employed,"12,000"\n'
    "Wake,Male,65 years and over,Unemployed,5.0\n"
    "Wake,Male,65+,Not in labor force,300\n"
)


def test_synthetic_tables_round_trip(write_file):
    study = north_carolina(days=1)
    diaries = read_diaries(write_file(study.diaries.to_csv(index=False)))
    pd.testing.assert_frame_equal(diaries, study.diaries, check_dtype=False)
    census = read_census(write_file(study.census.to_csv(index=False)))
    pd.testing.assert_frame_equal(census, study.census)


def test_event_format_equals_minutes_format(write_file):
    diary = read_diaries(write_file(EVENTS), places=LOCATION_MAP)
    pd.testing.assert_frame_equal(diary, read_diaries(write_file(MINUTES)))
    assert diary.iloc[0].tolist() == ["female", 34, True, 100, 1300, 0, 0, 0, 40, 0, 0, 0, 60]


@pytest.mark.parametrize(("text", "places"), [(MINUTES, None), (EVENTS, LOCATION_MAP)])
def test_weekend_and_season_columns_are_preserved(write_file, text, places):
    header, *rows = text.splitlines()
    text = "\n".join([f"{header},Weekend,Season", *(f"{row},Yes,Fall" for row in rows)])
    diaries = read_diaries(write_file(text), places=places)
    assert diaries[["weekend", "season"]].values.tolist() == [[True, "autumn"]]


def test_replace_maps_coded_responses(write_file):
    path = write_file(MINUTES.replace("F,34", "2,2"))
    with pytest.raises(ValueError, match=r"replace=\{'Sex'"):
        read_diaries(path)
    diary = read_diaries(path, replace={"sex": {1: "male", 2: "female"}}).iloc[0]
    assert (diary.sex, diary.age) == ("female", 2)


@pytest.mark.parametrize(
    ("text", "places", "message"),
    [
        (MINUTES.replace("1300", "1200"), None, "row 2 has 1340"),
        (MINUTES.replace("Vehicle", "Car"), None, "row 2 has 1400"),
        (MINUTES.replace(",0,", ",,"), None, "'Smoking' has no value"),
        (MINUTES.replace("Cooking", "Other"), None, "no column named 'cooking'"),
        (MINUTES.replace("yes", "-1"), None, "'Employed' has an unknown value"),
        (EVENTS.replace("1240", "1000"), LOCATION_MAP, "diary a has 1200"),
        (EVENTS.replace("35000", "36000"), LOCATION_MAP, r"row 5 \('36000'\). Map every code"),
        (EVENTS.replace("34,Y,35000", "35,Y,35000"), LOCATION_MAP, "changes in row 5"),
        (EVENTS, LOCATION_MAP | {35000: "park"}, "maps to park"),
    ],
)
def test_invalid_diaries_raise(write_file, text, places, message):
    with pytest.raises(ValueError, match=message):
        read_diaries(write_file(text), places=places)


def test_census_age_bands_and_employment_labels_are_parsed(write_file):
    assert read_census(write_file(CENSUS)).to_numpy().tolist() == [
        ["Wake", "male", 25, 64, True, 12_000],
        ["Wake", "male", 65, 120, False, 305],
    ]


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ("Wake,Male,64-70,Employed,1", "overlap at Wake, male, 64 to 70"),
        ("Wake,M,65+,unemployed,1", "row 5 repeats"),
        ("Wake,Total,65+,Employed,1", r"unknown value in row 5 \('Total'\)"),
        ("Wake,F,All ages,Employed,1", "invalid age band"),
        ("Wake,F,70-65,Employed,1", "maximum is below its minimum"),
        ("Wake,F,65+,Employed,-3", "not between 0 and inf"),
    ],
)
def test_invalid_census_rows_raise(write_file, row, message):
    with pytest.raises(ValueError, match=message):
        read_census(write_file(CENSUS + row))
