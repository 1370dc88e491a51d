import numpy as np
import pandas as pd
import pytest

from data_loaders import daily_counts

RESPIRATORY = {"icd9": "460-519", "icd10": "J00-J99"}


def make_records(*codes, date="2015-09-30"):
    return pd.DataFrame({"date": date, "dx": codes})


def test_ozone_paper_case_definition(write_file):
    path = write_file(
        "id,Visit date,county,dx1,dx2\n"
        "1,2015-09-29 23:10,A,4660,486\n"
        "2,2015-09-29 08:00,B,0389,519.9\n"
        "3,2015-09-30 12:00,A,4599,5200\n"
        "4,2015-10-02 00:30,A,I10,j45.901\n"
        "5,2015-10-02 01:00,A,J00,\n"
        "6,2015-10-02 02:00,B,K00,NA\n"
    )
    counts = daily_counts(path, ["dx1", "dx2"], **RESPIRATORY, date="visit date", area="county")
    assert counts.date.tolist() == list(pd.date_range("2015-09-29", "2015-10-02")) * 2
    assert counts.area.tolist() == list("AAAABBBB")
    assert counts["count"].tolist() == [1, 0, 0, 2, 1, 0, 0, 0]


def test_counts_equal_a_direct_calculation():
    rng = np.random.default_rng(0)
    code_values = rng.integers(0, 1000, (5000, 2))
    times = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 24 * 50, 5000), "h")
    table = pd.DataFrame(code_values, columns=["a", "b"]).map("I{:03}".format).assign(date=times)
    is_case = ((code_values >= 200) & (code_values <= 259) | (code_values == 501)).any(axis=1)
    counts = daily_counts(table, ["a", "b"], icd10="I20-I25, I50.1")
    assert counts["count"].tolist() == pd.Series(is_case).groupby(times.date).sum().tolist()


def test_icd10_from_resolves_ambiguous_codes():
    # V20 is a child's check-up in ICD-9, and a motorcycle crash in ICD-10.
    table = make_records("V202", "V202", "E8120", date=["2015-09-30", "2015-10-01", "2015-09-30"])
    crashes = {"icd9": "E810-E819", "icd10": "V20-V79"}
    with pytest.raises(ValueError, match=r"ICD-9 or ICD-10 in row 0.*icd10_from="):
        daily_counts(table, "dx", **crashes)
    assert daily_counts(table, "dx", **crashes, icd10_from="2015-10-01")["count"].tolist() == [1, 1]


def test_decimal_point_restores_leading_zeros():
    assert daily_counts(make_records(38.9, 389.0), "dx", icd9="038")["count"].tolist() == [1]


def test_months_without_any_record_do_not_become_zeros():
    summers = pd.date_range("2014-05-01", "2015-10-31")
    summers = summers[summers.month.isin(range(5, 11))]
    table = pd.DataFrame({"date": summers[1:], "dx": "486"})
    with pytest.raises(ValueError, match=r"any cause from 2014-11-01 to 2015-04-30.*days="):
        daily_counts(table, "dx", icd9="486")
    counts = daily_counts(table, "dx", icd9="486", days=summers[:-1])
    assert counts["count"].tolist() == [0] + [1] * (len(summers) - 2)


@pytest.mark.parametrize(
    ("table", "arguments", "message"),
    [
        (make_records("J45", "486"), {"icd10": "J00-J99"}, r"ICD-9 code in row 1 \('486'\).*icd9="),
        (make_records(486, 389), RESPIRATORY, "integer codes"),
        (make_records("486", "42"), RESPIRATORY, r"single ICD code in row 1 \('42'\)"),
        (make_records("J45 I10"), RESPIRATORY, "one column per code"),
        (make_records("486 4280"), RESPIRATORY, "one column per code"),
        (make_records("J45"), {"icd10": "J00-99"}, "not an ICD-10 code"),
        (make_records("J45"), {"icd10": "J99-J00"}, "from low to high"),
        (make_records("NA"), {"icd10": "J45"}, r"no code in \['dx'\]"),
        (make_records("J45"), {}, "icd9= and icd10= are required"),
        (
            make_records("J45"),
            {"icd10": "J45", "days": ["2020-01-01"]},
            "No record is on one of days=",
        ),
    ],
)
def test_invalid_codes_and_ranges_raise(table, arguments, message):
    with pytest.raises(ValueError, match=message):
        daily_counts(table, "dx", **arguments)


def test_area_day_count_over_limit_raises():
    table = pd.DataFrame({"date": "2000-01-01", "dx": "J45", "id": range(20_000)})
    with pytest.raises(ValueError, match="over the limit of 50,000,000 rows"):
        daily_counts(table, "dx", icd10="J45", area="id", days=pd.date_range("2000", "2010"))


@pytest.mark.parametrize(
    ("ranges", "inside", "outside"),
    [
        ({"icd10": "J45.x"}, "J45 J45.0 J45909", "J44.9 J46"),
        ({"icd10": "I21.x-I22.x"}, "I21 I21.0 I21.A1 I22.9", "I20.9 I23"),
        ({"icd10": "I21.- - I22.-, J45.XX"}, "I21.4 I22 J45.20", "I23.0"),
        ({"icd9": "493.xx, 428.x"}, "493 493.92 4280", "494 427.9"),
        ({"icd9": "486.0-486.9"}, "486 486.0", "485 487.0"),
        ({"icd9": "250.00-250.99"}, "250 250.0 250.93", "251"),
        ({"icd10": "I10.0-I15.9"}, "I10 I10X I15 I15.9", "I09.9 I16.0 I1A.0"),
        ({"icd10": "I21.0-I21.9"}, "I21 I21.A1", "I22"),
        ({"icd10": "I50.0-I50.4, I50.5-I50.9"}, "I50 I50.9", "I51"),
        ({"icd10": "I21.9, J09.X1"}, "I21.9 J09X1", "I21.4 I21.A1 J09.X2"),
        ({"icd10": "C43-C44"}, "C4A.0", "C45"),
        ({"icd10": "C45-C49, C76-C80, D37-D48"}, "C49.A0", "C4A.0 C7A.00 C7B.1 D3A.00"),
        ({"icd10": "C00-C97, D00-D48"}, "C4A.0 C7A.00 C7B.1 D3A.00", "D49"),
        ({"icd10": "M05-M14"}, "M1A.00X0", "M15"),
        ({"icd10": "M15-M25"}, "M19.9", "M1A.00X0"),
        ({"icd10": "J40-J47"}, "J4A.0", "J60"),
        ({"icd10": "J40-J4A"}, "J44 J4A.0 J45.909 J47.9", "J60"),
        ({"icd10": "J45-J60"}, "J45", "J4A.0"),
        ({"icd10": "Z30-Z39"}, "Z3A.20", "Z40"),
        ({"icd10": "O00-O99"}, "O9A.111", "P00"),
        ({"icd10": "Q00-Q99"}, "QA0.0101 QA00101", "R00"),
        ({"icd10": "Q90-Q99"}, "Q99.9", "QA0.0101"),
        ({"icd10": "QA0"}, "QA0.8", "Q99.9"),
        ({"icd9": "276.5", "icd10": "E86"}, "E86.0 276.51", "E860.0"),
        ({"icd9": "E860-E869", "icd10": "E10-E14"}, "E860.0 E119", "E86.0"),
    ],
)
def test_ranges_follow_the_tabular_list(ranges, inside, outside):
    codes = [*inside.split(), *outside.split()]
    table = make_records(*codes, date=pd.date_range("2015-01-01", periods=len(codes)))
    counts = daily_counts(table, "dx", **ranges)["count"]
    assert [code for code, count in zip(codes, counts, strict=True) if count] == inside.split()


def test_decimal_point_overrides_icd10_from():
    table = make_records("E86.0", "E860.0", date=["2015-09-30", "2015-10-01"])
    counts = daily_counts(table, "dx", icd9="E860", icd10="E86", icd10_from="2015-10-01")
    assert counts["count"].tolist() == [1, 1]


@pytest.mark.parametrize("ranges", ["I2x", "I21.x1"])
def test_unsupported_wildcard_raises(ranges):
    with pytest.raises(ValueError, match="not an ICD-10 code"):
        daily_counts(make_records("I21.01"), "dx", icd10=ranges)


def test_partially_covered_code_raises():
    table = make_records("I48", "I48.0")
    with pytest.raises(ValueError, match=r"only some subdivisions in row 0 \('I48'\)"):
        daily_counts(table, "dx", icd10="I48.0-I48.2")
    counts = daily_counts(table, "dx", icd10="I48.0-I48.2", replace={"I48": None})
    assert counts["count"].tolist() == [1]


@pytest.mark.parametrize(
    ("code", "original", "ranges"), [("4149", "04149", "390-459"), ("389", "0389", "320-389")]
)
def test_possibly_stripped_leading_zeros_raise(write_file, code, original, ranges):
    path = write_file(f"date,dx,dx2\n2015-01-01,{code},\n2015-01-01,486,\n")
    with pytest.raises(ValueError, match=f"{code} was once {original}.*zeros_kept=True"):
        daily_counts(path, "dx", icd9=ranges)
    assert daily_counts(path, "dx", icd9=ranges, zeros_kept=True)["count"].tolist() == [1]
    assert daily_counts(path, "dx", icd9="480-486")["count"].tolist() == [1]
    with_a_zero = write_file(f"date,dx,dx2\n2015-01-01,{code},0088\n")
    assert daily_counts(with_a_zero, ["dx", "dx2"], icd9=ranges)["count"].tolist() == [1]
