import ast
import bz2
import gzip
import re
import struct
import sys
import zipfile

import numpy as np
import pandas as pd
import pyreadstat
import pytest

from data_loaders import read_daily, read_table
from data_loaders.parsing import files

CLEAN = (
    "date,area,visits,PM2.5 (µg/m³)\n"
    "2020-01-02,Doña Ana,1200,-1.5\n"
    "2020-01-13,Wake,980,\n"
    "2020-02-01,Wake,1100,12.25\n"
)
EXPECTED = pd.DataFrame(
    {
        "date": pd.to_datetime(["2020-01-02", "2020-01-13", "2020-02-01"]),
        "area": ["Doña Ana", "Wake", "Wake"],
        "visits": [1200, 980, 1100],
        "PM2.5 (µg/m³)": [-1.5, np.nan, 12.25],
    }
)
SEMICOLONS = CLEAN.replace(",", ";").replace("1.5", "1,5").replace("12.25", "12,25")


def assert_expected(table):
    pd.testing.assert_frame_equal(table, EXPECTED)


def make_date_csv(*dates):
    return "date,visits\n" + "".join(f'"{date}",1\n' for date in dates)


CSV_VARIANTS = {
    "clean": CLEAN,
    "decimal commas": SEMICOLONS,
    "thousands points": SEMICOLONS.replace("1200", "1.200"),
    "thousands spaces": SEMICOLONS.replace("1200", "1\N{NO-BREAK SPACE}200"),
    "thousands commas": CLEAN.replace("1200", '"1,200"'),
    "tabs": CLEAN.replace(",", "\t"),
    "Windows line ends": CLEAN.replace("\n", "\r\n"),
    "old Mac line ends": CLEAN.replace("\n", "\r"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 2).rstrip(),
    "title": "Daily visits\nDate,2024-05-06\n\n" + CLEAN,
    "empty rows": CLEAN.replace("980,\n", "980,\n\n  \n,,,\n") + "\n\n",
    "empty column": CLEAN.replace("\n", ",\n"),
    "case and spaces": CLEAN.replace("date", " DATE ").replace(",", ", "),
    "quotes after spaces": CLEAN.replace(",Wake", ', "Wake"'),
    "accent as two characters": CLEAN.replace("ñ", "n\N{COMBINING TILDE}"),
    "typographic minus": CLEAN.replace("-1.5", "−1.5"),
    **{
        f"missing as {mark}": CLEAN.replace("980,", f"980,{mark}")
        for mark in ["NA", "n/a", "NaN", ".", "-", "#N/A", "NULL"]
    },
}


@pytest.mark.parametrize("text", CSV_VARIANTS.values(), ids=CSV_VARIANTS)
def test_csv_variants_give_the_same_table(write_file, text):
    assert_expected(read_daily(write_file(text)))


@pytest.mark.parametrize("encoding", ["utf-8-sig", "cp1252", "utf-16"])
def test_encodings(write_file, encoding):
    assert_expected(read_daily(write_file(CLEAN, encoding=encoding)))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "cp1252", "utf-16"])
@pytest.mark.parametrize("name", ["µg/m³", "°C", "É", "São Paulo", "Gießen", "€5", "Tromsø"])
def test_single_non_ascii_value_is_decoded(write_file, encoding, name):
    path = write_file(f"BMI;label\r\n21,5;{name}\r\n", encoding=encoding)
    assert read_table(path).to_dict("list") == {"BMI": [21.5], "label": [name]}


def test_stray_quotes_in_two_rows_raise(write_file):
    text = 'date,note\n2020-01-01,"a\n2020-01-02,b\n2020-01-03,"c\n2020-01-04,d\n'
    with pytest.raises(ValueError, match="quote that opens in row 2"):
        read_daily(write_file(text))


def test_cp1252_is_detected_from_a_late_non_ascii_character(write_file):
    text = "date,area\n" + "2020-01-01,Wake\n" * 50_000 + "2020-01-01,Doña Ana\n"
    assert read_daily(write_file(text, encoding="cp1252")).area.iloc[-1] == "Doña Ana"


def test_valid_utf8_is_preferred_to_cp1252(write_file):
    text = "date,area,lon\n" + '2020-01-01,"冈傈夸雇冈傈夸雇","−81.933072"\n' * 3
    assert read_daily(write_file(text)).iloc[0, 1:].tolist() == ["冈傈夸雇冈傈夸雇", -81.933072]


def test_column_selection_ignores_case_and_spacing(write_file):
    text = CLEAN.replace("area,visits,PM2.5 (", "AREA,Visits ,pm 2.5(")
    assert_expected(read_daily(write_file(text), columns=list(EXPECTED)))
    assert list(read_daily(write_file(text), columns="visits")) == ["date", "visits"]


def test_explicit_encoding(write_file):
    path = write_file("date,area\n2020-01-01,Łódź\n", encoding="cp1250")
    assert read_daily(path, encoding="cp1250").area.tolist() == ["Łódź"]


@pytest.mark.parametrize(
    "spelling",
    [
        *["%d/%m/%Y", "%m/%d/%Y", "%d.%m.%Y", "%Y/%m/%d", "%Y%m%d", "%d %b %Y", "%d%b%Y"],
        *["%A, %B %d, %Y", "%m/%d/%Y 11:30 PM", "%Y-%m-%dT23:30:00-05:00", "%Y-%m-%dT00:00:00Z"],
    ],
)
def test_date_formats(write_file, spelling):
    path = write_file(make_date_csv(*EXPECTED.date.dt.strftime(spelling)))
    assert read_daily(path).date.tolist() == EXPECTED.date.tolist()


@pytest.mark.parametrize(
    ("written", "message", "options", "meant"),
    [
        ("01/02/2020", "date_order='mdy' or date_order='dmy'", {"date_order": "dmy"}, "2020-02-01"),
        ("5/18/44", "two-digit year.*last_year=", {"last_year": 2025}, "1944-05-18"),
        ("5/18/44", "two-digit year.*last_year=", {"last_year": 2050}, "2044-05-18"),
        ("13-Jan-20", "'ymd'", {"date_order": "dmy", "last_year": 2025}, "2020-01-13"),
        ("43831", "date_origin='1899-12-30'", {"date_origin": "1899-12-30"}, "2020-01-01"),
    ],
)
def test_ambiguous_date_error_names_the_required_option(
    write_file, written, message, options, meant
):
    path = write_file(make_date_csv(written))
    with pytest.raises(ValueError, match=rf"row 2 \('{written}'\).*") as error:
        read_daily(path)
    error.match(message)
    assert read_daily(path, **options).date.tolist() == [pd.Timestamp(meant)]


@pytest.mark.parametrize(
    ("written", "message", "options", "meant"),
    [
        ("1,200", "decimal='.' or decimal=','", {"decimal": ","}, 1.2),
        ("1.200", "decimal='.' or decimal=','", {"decimal": ","}, 1200),
        ("<5", r"suppressed.*replace=\{'<5': None\}", {"replace": {"<5": None}}, np.nan),
        ("<5", "suppressed", {"replace": {"visits": {"<5": 2}}}, 2),
        ("-999", "code for missing", {"replace": {-999: None}}, np.nan),
        ("9999", "code for missing", {"replace": {"9999": "9999"}}, 9999),
        ("about 7", r"text=\['visits'\]", {"text": "visits"}, "about 7"),
        ("inf", "non-numeric value", {"replace": {"inf": None}}, np.nan),
    ],
)
def test_ambiguous_number_error_names_the_required_option(
    write_file, written, message, options, meant
):
    path = write_file(f"date;visits\n2020-01-01;8\n\n2020-01-02;{written}\n")
    with pytest.raises(ValueError, match=rf"'visits'.*row 4 \('{written}'\)") as error:
        read_daily(path)
    error.match(message)
    np.testing.assert_equal(read_daily(path, **options).visits.iloc[-1], meant)


@pytest.mark.parametrize("row", ["Total,,3280,", "Source: the county"])
def test_non_data_row_requires_skip_rows(write_file, row):
    path = write_file(CLEAN + row)
    with pytest.raises(ValueError, match=r"row 5.*skip_rows"):
        read_daily(path)
    assert_expected(read_daily(path, skip_rows=[5]))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "is empty"),
        ("\n,,\n", "is empty"),
        (CLEAN.replace("Wake", "Wa\0ke"), "not plain text"),
        (CLEAN.replace("Wake,11", "WAKE,11"), r"name in row 3 \('Wake'\), row 4 \('WAKE'\)"),
        ("date,rhum\n2020-01-01,80%\n", "non-numeric value"),
        ("date,visits\n", "no rows of data"),
        ("day,visits\n2020-01-01,1\n", "no column 'date' among.*'day'"),
        ("date,x,x\n2020-01-01,1,2\n", "several columns named 'x'"),
        (CLEAN.replace("-1.5", "-1,5"), "row 2 has 5"),
        (CLEAN[:-9], "row 4 has 3"),
        (SEMICOLONS.replace("1,5", "1.5"), "non-numeric value"),
        ('date,note\n2020-01-01,"open\n2020-01-02,b', "quote that opens in row 2"),
        (make_date_csv("2020-02-28", "2020-02-30"), r"invalid date.*row 3 \('2020-02-30'\)"),
        (make_date_csv("13/01/2020", "01/14/2020"), "Use one date format"),
        (make_date_csv("2020-01-01", ""), "has no value in row 3"),
        (make_date_csv("2019-12-31T23:00:00Z"), "time in UTC"),
    ],
)
def test_invalid_input_raises(write_file, text, message):
    with pytest.raises(ValueError, match=message):
        read_daily(write_file(text))


def test_custom_date_columns(write_file):
    path = write_file("Day of visit,Year,Month,Day\n2020-03-04,2021,1,2\n")
    assert read_daily(path, date="day of visit").date[0] == pd.Timestamp("2020-03-04")
    assert read_daily(path, date=["year", "month", "day"]).date[0] == pd.Timestamp("2021-01-02")


def test_code_boolean_and_text_columns_are_preserved(write_file):
    text = 'A title\narea,tract,wet,note\n37183,00420,TRUE,"two\nlines"\n37001,10420,FALSE,None\n'
    assert read_table(write_file(text)).to_numpy().tolist() == [
        ["37183", "00420", True, "two lines"],
        ["37001", "10420", False, "None"],
    ]


@pytest.mark.parametrize("text", ["zip,,people\n90001,a,5\n", ",people\n1,5\n"])
def test_header_with_unnamed_column_is_detected(write_file, text):
    assert read_table(write_file(text)).people.tolist() == [5]


def test_real_tables(shared_data):
    path = shared_data / "la_sample.csv"
    pd.testing.assert_frame_equal(read_daily(path), pd.read_csv(path, parse_dates=["date"]))
    counties = read_table(shared_data / "areas" / "nc_population_2000.csv").set_index("fips")
    assert (len(counties), counties.pop2000["37183"]) == (100, 627_846)


def test_excel(tmp_path):
    path = tmp_path / "book.XLSX"
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        EXPECTED.to_excel(book, sheet_name="Data", index=False, startrow=2, startcol=1)
        book.sheets["Data"]["A1"] = "Daily visits"
        pd.DataFrame({"Notes": ["none"]}).to_excel(book, sheet_name="About")
    assert_expected(read_daily(path))
    with pd.ExcelWriter(path, engine="openpyxl", mode="a") as book:
        EXPECTED.iloc[:1].to_excel(book, sheet_name="More", index=False)
    with pytest.raises(ValueError, match=r"'Data', 'About', 'More'.*sheet="):
        read_daily(path)
    assert len(read_daily(path, sheet="More")) == 1


def test_parquet_with_a_date_index(tmp_path):
    EXPECTED.set_index("date").to_parquet(tmp_path / "table.parquet")
    assert_expected(read_daily(tmp_path / "table.parquet"))


@pytest.mark.parametrize(
    ("suffix", "writer"), [("dta", "dta"), ("xpt", "xport"), ("sas7bdat", "sas7bdat")]
)
def test_stata_and_sas(tmp_path, suffix, writer):
    table = EXPECTED.set_axis(["date", "area", "visits", "pm"], axis=1).assign(zero=0)
    path = tmp_path / f"table.{suffix}"
    getattr(pyreadstat, f"write_{writer}")(table.assign(date=table.date.dt.date), path)
    pd.testing.assert_frame_equal(read_daily(path), table)


def test_stata_value_labels_are_applied(tmp_path):
    pd.DataFrame({"season": pd.Categorical(["warm", "cold"])}).to_stata(tmp_path / "table.dta")
    assert read_table(tmp_path / "table.dta").season.tolist() == ["warm", "cold"]


def test_r(write_file):
    # From R's saveRDS(ascii = TRUE), with its line ends written as spaces.
    saved = (
        r"A 3 263681 197888 5 UTF-8 787 5 782 2 18274 18275 1026 1 262153 5 class 16 1 262153 4 "
        r"Date 254 13 2 1200 NA 14 2 -1.5 NA 16 2 32777 9 Do\303\261a\040Ana 9 -1 781 2 1 2 1026 1 "
        r"262153 6 levels 16 2 262153 1 1 262153 1 2 1026 511 16 1 262153 6 factor 254 1026 1 "
        r"262153 5 names 16 5 262153 4 date 262153 6 deaths 262153 4 temp 262153 4 town 262153 6 "
        r"season 1026 511 16 1 262153 10 data.frame 1026 1 262153 9 row.names 13 2 NA -2 254 "
    )
    table = read_daily(write_file(gzip.compress(saved.replace(" ", "\n").encode()), "table.rds"))
    assert table.iloc[0].tolist() == [pd.Timestamp("2020-01-13"), 1200, -1.5, "Doña Ana", "1"]
    assert table.iloc[1].isna().tolist() == [False, True, True, True, False]


@pytest.mark.parametrize("suffix", ["xlsx", "parquet", "dta", "sas7bdat", "rds", "zip"])
def test_corrupt_file_raises(write_file, suffix):
    with pytest.raises(ValueError, match=rf"table.{suffix} cannot be"):
        read_daily(write_file(CLEAN, f"table.{suffix}"))


def test_missing_library_error_has_install_command(write_file, monkeypatch):
    monkeypatch.setitem(sys.modules, "python_calamine", None)
    with pytest.raises(ModuleNotFoundError, match=r"pip install '\.\[readers\]'"):
        read_daily(write_file(b"", "book.xlsx"))


def write_zip(path, members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, text in members.items():
            archive.writestr(name, text)
    return path


def test_compressed_files(write_file, tmp_path):
    assert_expected(read_daily(write_file(gzip.compress(CLEAN.encode()), "table.csv.gz")))
    assert_expected(read_daily(write_zip(tmp_path / "a.zip", {"a.csv": CLEAN, "__MACOSX/._a": ""})))
    with pytest.raises(ValueError, match=r"contains 2 files \(a.csv, b.csv\)"):
        read_daily(write_zip(tmp_path / "b.zip", {"a.csv": CLEAN, "b.csv": CLEAN}))


def test_file_over_size_limit_raises(write_file):
    path = write_file("")
    with path.open("r+b") as file:
        file.truncate(2 * 10**9 + 1)
    with pytest.raises(ValueError, match="limit of 2 GB for a file"):
        read_daily(path)


def test_decompressed_size_over_limit_raises(write_file, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_UNZIPPED_BYTES", 10_000)
    long = "0\n" * 10_000
    pd.DataFrame({"x": np.zeros(10_000)}).to_parquet(tmp_path / "a.parquet")
    for path in [
        write_zip(tmp_path / "a.zip", {"a.csv": long}),
        write_zip(tmp_path / "a.xlsx", {"sheet1.xml": long}),
        write_file(gzip.compress(long.encode()), "a.csv.gz"),
        tmp_path / "a.parquet",
    ]:
        with pytest.raises(ValueError, match=rf"^{path.name} is over the limit .* unzipped data"):
            read_table(path)


@pytest.mark.parametrize("written", ["999", "999.0", "999,00", "9.99e2"])
@pytest.mark.parametrize("code", [999, 999.0, "999", "999.0"])
def test_replace_matches_by_numeric_value(write_file, code, written):
    path = write_file(f"date;pm\n2020-01-01;410\n2020-01-02;{written}\n")
    for replace in ({code: None}, {"PM": {code: None}}):
        np.testing.assert_equal(read_daily(path, replace=replace).pm.to_numpy(), [410, np.nan])


def test_replace_applies_once_and_skips_zero_padded_codes(write_file):
    path = write_file("site,n,sex\n001,1.00,1.0\n002,2.00,2.0\n")
    table = read_table(path, replace={1: 2, 2: 3, "sex": {1: "male", 2: "female"}})
    assert table.to_numpy().tolist() == [["001", 2, "male"], ["002", 3, "female"]]


def test_a_code_in_single_precision_is_found_and_replaced(tmp_path):
    path = tmp_path / "table.parquet"
    pd.DataFrame({"rain": np.float32([0.5, 99.99])}).to_parquet(path)
    with pytest.raises(ValueError, match="code for missing"):
        read_table(path)
    np.testing.assert_equal(read_table(path, replace={99.99: None}).rain.to_numpy(), [0.5, np.nan])
    assert read_table(path, replace={99.99: 99.99}).rain.tolist() == [0.5, 99.99]


@pytest.mark.parametrize("code", ["99.99", "8888", "-32768", "9.96921e36"])
def test_replace_suggested_by_missing_code_error_works(write_file, code):
    path = write_file(f"date,rain\n2020-01-01,0.12\n2020-01-02,{code}\n")
    with pytest.raises(ValueError, match="code for missing") as error:
        read_daily(path)
    drop, keep = map(ast.literal_eval, re.findall(r"replace=(\{.*?\}\})", str(error.value)))
    assert read_daily(path, replace=drop).rain.isna().tolist() == [False, True]
    assert read_daily(path, replace=keep).rain[1] == float(code)


@pytest.mark.parametrize("read", [read_daily, read_table])
def test_replace_raises_for_unknown_column(write_file, read):
    with pytest.raises(ValueError, match=r"replace= names 'vists'.*visits"):
        read(write_file(CLEAN), replace={"vists": {980: None}})


@pytest.mark.parametrize("written", ["utf-8", "utf-8-sig"])
@pytest.mark.parametrize("named", ["utf-8-sig", "UTF_8_SIG", "utf8"])
def test_utf8_encoding_aliases(write_file, written, named):
    assert_expected(read_daily(write_file(CLEAN, encoding=written), encoding=named))


@pytest.mark.parametrize("level", [1, 5, 9])
def test_bzip2_at_any_level(write_file, level):
    assert_expected(read_daily(write_file(bz2.compress(CLEAN.encode(), level), "table.csv.bz2")))


def serialize_r_integer64(values):
    """Serialise a data frame with one column ``n`` in the binary format of R's saveRDS."""

    def pack_integers(*integers):
        return struct.pack(f">{len(integers)}i", *integers)

    def pack_string(string):
        return pack_integers(0x40009, len(string)) + string.encode()

    def pack_attribute(name, string):
        return (
            pack_integers(0x402, 1) + pack_string(name) + pack_integers(16, 1) + pack_string(string)
        )

    column = pack_integers(0x30E, len(values)) + struct.pack(f">{len(values)}q", *values)
    column += pack_attribute("class", "integer64") + pack_integers(254)
    rows = (
        pack_integers(0x402, 1)
        + pack_string("row.names")
        + pack_integers(13, 2, -(2**31), -len(values))
    )
    frame = (
        pack_attribute("names", "n")
        + pack_attribute("class", "data.frame")
        + rows
        + pack_integers(254)
    )
    return b"X\n" + pack_integers(2, 0x40400, 0x20300, 0x313, 1) + column + frame


def test_r_integer64(write_file):
    counts = read_table(write_file(serialize_r_integer64([5, -1, 0, -(2**63)]), "table.rds")).n
    assert counts.tolist() == [5, -1, 0]  # the last is NA, which leaves its row empty
    identifiers = read_table(write_file(serialize_r_integer64([2**60 + 1, 7]), "table.rds")).n
    assert identifiers.tolist() == [str(2**60 + 1), "7"]


def test_a_year_and_a_day_of_the_year(write_file):
    path = write_file("Daily data\nYEAR,DOY,MO\n2020,60,2\n2020,366,12\n")
    dates = read_daily(path, date=["YEAR", "DOY"]).date
    assert dates.tolist() == [pd.Timestamp("2020-02-29"), pd.Timestamp("2020-12-31")]
    with pytest.raises(ValueError, match="does not identify a day"):
        read_daily(path, date=["YEAR", "MO"])
    with pytest.raises(ValueError, match="not a day of its year in row 2"):
        read_daily(write_file("year,yday\n2021,366\n"), date=["year", "yday"])


def test_british_winter_time_is_not_treated_as_utc(write_file, tmp_path):
    path = write_file(make_date_csv("2020-03-28T23:30:00+00:00", "2020-03-30T00:30:00+01:00"))
    assert read_daily(path).date.dt.day.tolist() == [28, 30]
    winter = pd.DataFrame(
        {"date": pd.date_range("2020-01-05 12:00", periods=2, tz="Europe/London")}
    )
    winter.to_parquet(tmp_path / "winter.parquet")
    assert read_daily(tmp_path / "winter.parquet").date.dt.day.tolist() == [5, 6]


def test_timezone_converts_utc_times_to_local_dates(write_file):
    path = write_file(make_date_csv("2019-12-31T13:00:00Z", "2020-06-30 14:00:00 UTC"))
    with pytest.raises(ValueError, match="timezone="):
        read_daily(path)
    dates = read_daily(path, timezone="Australia/Sydney").date
    assert dates.tolist() == [pd.Timestamp("2020-01-01"), pd.Timestamp("2020-07-01")]
    with pytest.raises(ValueError, match="timezone='Sydney' is unknown"):
        read_daily(path, timezone="Sydney")
    assert_expected(read_daily(write_file(CLEAN), timezone="America/Chicago"))
