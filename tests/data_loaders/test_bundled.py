import subprocess
import sys

import pandas as pd
import pytest

import data_loaders


def test_chicago_summary_statistics_match_r():
    data = data_loaders.chicago().set_index("date")
    assert list(data) == ["death", "cvd", "resp", "temp", "dptp", "rhum", "pm10", "o3"]
    assert list(data.index) == list(pd.date_range("1987-01-01", "2000-12-31"))
    assert data.death["1995-07-15"] == 411
    assert data[["rhum", "pm10", "o3"]].isna().sum().tolist() == [1096, 251, 0]
    assert data.o3.mean() == pytest.approx(20.143, abs=5e-4)


def test_importing_loads_no_reader_library():
    libraries = {"shapely", "pyproj", "pyreadstat", "rdata", "python_calamine", "holidays"}
    code = f"import sys, data_loaders; assert not {libraries} & set(sys.modules)"
    subprocess.run([sys.executable, "-c", code], check=True)


def test_loading_data_does_not_load_pymc():
    code = "import sys, data_loaders; data_loaders.chicago(); assert 'pymc' not in sys.modules"
    subprocess.run([sys.executable, "-c", code], check=True)
