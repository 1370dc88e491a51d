"""Time `read_aqs` against a bare `pandas.read_csv`, and `daily_counts` as the records grow.

ZOO_SHARED_DATA=directory python tests/benchmarks/readers.py
"""

import tempfile
import zipfile
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv
from timing import get_peak_gigabytes, time_call

from data_loaders import daily_counts, read_aqs
from outside import shared

REPEATS = 5


def compare_with_pandas(label, path):
    times = [
        (time_call(read_aqs, path)[0], time_call(pd.read_csv, path)[0]) for _ in range(REPEATS)
    ]
    aqs_time, csv_time = np.median(times, axis=0)
    print(
        f"{label}: read_aqs {aqs_time:.2f} s, read_csv {csv_time:.2f} s, "
        f"ratio {aqs_time / csv_time:.2f}"
    )


def write_replicated_archive(national_year, directory, instruments):
    """The network has grown since 1999. Repeat each reading under further instrument numbers."""
    with zipfile.ZipFile(national_year) as archive:
        header, rows = archive.read(archive.namelist()[0]).split(b"\n", 1)
    copies = (rows.replace(b'"88101",', b'"88101",%d' % (i + 1)) for i in range(instruments))
    path = directory / "larger_year.zip"
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("larger_year.csv", header + b"\n" + b"".join(copies))
    return path


def write_records(path, count):
    """Visits in 20 areas over 12 years, with three diagnoses each from 8,000 codes."""
    rng = np.random.default_rng(0)
    codes = [f"{letter}{number:03}" for letter in "ACFIJKNR" for number in range(1000)]
    choices = {
        "date": pd.date_range("2005-01-01", "2016-12-31").strftime("%Y-%m-%d").tolist(),
        "area": [f"area {number}" for number in range(20)],
        **dict.fromkeys(["dx1", "dx2", "dx3"], codes),
    }
    columns = {
        name: pa.array(values).take(rng.integers(len(values), size=count))
        for name, values in choices.items()
    }
    csv.write_csv(pa.table({"id": np.arange(count), **columns}), path)


def count_records(path):
    """Seconds, and peak gigabytes above those of the idle process."""
    idle = get_peak_gigabytes()
    elapsed, _ = time_call(daily_counts, path, ["dx1", "dx2", "dx3"], icd10="J00-J99", area="area")
    return elapsed, get_peak_gigabytes() - idle


def run_in_new_process(function, *arguments):
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        return executor.submit(function, *arguments).result()


def main(directory):
    # These come first, because a new process inherits the peak memory of this one.
    for millions in (1, 2.5, 5, 10):
        run_in_new_process(write_records, directory / "records.csv", int(millions * 1e6))
        elapsed, memory = run_in_new_process(count_records, directory / "records.csv")
        print(f"{millions:4} million records: {elapsed:.2f} s, {memory:.2f} GB")

    national_year = shared() / "aqs" / "daily_88101_1999.zip"
    compare_with_pandas("1999, 103,210 rows", national_year)
    compare_with_pandas("6 times the rows", write_replicated_archive(national_year, directory, 6))


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as temporary_directory:
        main(Path(temporary_directory))
