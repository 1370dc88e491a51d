"""Every Python example in the README and the manual runs, a page at a time."""

import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import data_loaders
import zoo

ROOT = Path(__file__).parents[1]
EXAMPLE = re.compile(r"^```python\n(.*?)^```", re.DOTALL | re.MULTILINE)
PAGES = [
    p
    for p in [ROOT / "README.md", *sorted(ROOT.glob("docs/**/*.md"))]
    if EXAMPLE.search(p.read_text())
]


def write_example_inputs(directory, shared_data):
    shutil.copy(shared_data / "aqs/daily_88101_1999.zip", directory)
    shutil.copy(shared_data / "areas/nc_counties.geojson", directory / "counties.geojson")
    city = data_loaders.chicago().rename(
        columns={"date": "Date", "death": "Deaths", "o3": "O3 (ppb)"}
    )
    city.to_csv(
        directory / "my_city.csv",
        index=False,
        sep=";",
        decimal=",",
        float_format="%.1f",
        date_format="%d.%m.%Y",
    )
    (directory / "stations.csv").write_text(
        "STATION,LATITUDE,LONGITUDE,DATE,TMAX,AWND\nA,35.9,-78.8,1999-01-01,50,4\n"
    )
    (directory / "deaths.csv").write_text(
        "date,county,cause\n1999-01-01,Wake,I21\n1999-01-01,Durham,C34\n"
    )
    (directory / "visits.csv").write_text(
        "date,dx1,dx2,dx3\n2015-09-30,493.90,250.00,401.9\n2015-10-01,J45.9,E11.9,I10\n"
    )


@pytest.mark.slow
@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_a_pages_examples_run_without_a_warning(page, tmp_path, shared_data):
    write_example_inputs(tmp_path, shared_data)
    (tmp_path / "page.py").write_text("\n".join(EXAMPLE.findall(page.read_text())))
    result = subprocess.run(
        [sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True, check=False
    )
    assert result.returncode == 0, result.stderr[-3000:]
    assert "Warning" not in result.stderr


def test_the_reference_lists_every_public_name():
    documented = set(re.findall(r"^::: (\S+)", (ROOT / "docs/api.md").read_text(), re.MULTILINE))
    public = {
        f"{package.__name__}.{name}" for package in (zoo, data_loaders) for name in package.__all__
    }
    assert public <= documented


@pytest.mark.parametrize("package", [zoo, data_loaders])
def test_public_signatures_can_be_inspected(package):
    """Reading a signature evaluates its annotations, which fails on a name that only mypy sees."""
    unreadable = []
    for item in filter(callable, (getattr(package, name) for name in package.__all__)):
        try:
            inspect.signature(item)
        except NameError:
            unreadable.append(item)
    assert not unreadable
