import re
import shutil
from io import StringIO
from pathlib import Path

import nbformat
import numpy as np
import pandas as pd
import pytest
from nbclient import NotebookClient

from zoo.inference.convergence import MIN_ESS

NOTEBOOKS = sorted((Path(__file__).parents[1] / "notebooks").glob("*.ipynb"))
# The files that a notebook asks its reader to download.
DOWNLOADS = {"pm25-exposure": ["aqs/daily_88101_1999.zip", "areas/cook_county.geojson"]}
NUMBER = r"(-?\d+(?:\.\d+)?)"
ESTIMATE = re.compile(rf"{NUMBER} \({NUMBER}, {NUMBER}\)")
# Another machine may draw other values from the same seed. In posterior sds, these are three
# standard errors of the difference between two runs at the minimum ESS for convergence.
MEAN_ERROR = 3 * np.sqrt(2 / MIN_ESS)
INTERVAL_ERROR = 2.7 * MEAN_ERROR


def get_outputs(notebook):
    return [output for cell in notebook.cells for output in cell.get("outputs", [])]


def extract_estimates(notebook):
    """Return each estimate, interval bound and LOO score with its Monte Carlo tolerance."""
    estimates = []
    for output in get_outputs(notebook):
        html = output.get("data", {}).get("text/html", "")
        for cell in ESTIMATE.findall(html or output.get("text", "")):
            estimate, lower, upper = map(float, cell)
            sd, rounding = (upper - lower) / 3.92, 10.0 ** -len(cell[0].partition(".")[2])
            estimates.append((estimate, MEAN_ERROR * sd + rounding))
            estimates += [(end, INTERVAL_ERROR * sd + rounding) for end in (lower, upper)]
        for table in pd.read_html(StringIO(html)) if "<table" in html else []:
            table.columns = table.columns.get_level_values(0)
            for estimate, spread in (("mean", "sd"), ("elpd", "se")):
                if {estimate, spread} <= set(table):
                    # Models that are nearly tied may be ranked in either order.
                    ordered = table.sort_values(table.columns[0])
                    estimates += zip(ordered[estimate], MEAN_ERROR * ordered[spread], strict=True)
    return np.reshape(estimates, (-1, 2))


def find_differences(expected, actual):
    assert expected.shape == actual.shape
    tolerance = np.maximum(expected[:, 1], actual[:, 1])
    exceeds_tolerance = np.abs(expected[:, 0] - actual[:, 0]) > tolerance
    return list(zip(expected[exceeds_tolerance, 0], actual[exceeds_tolerance, 0], strict=True))


def test_stale_estimate_is_detected():
    text = (NOTEBOOKS[0].parent / "comparing-models.ipynb").read_text()
    estimate, _, upper = ESTIMATE.search(text).groups()
    stale = text.replace(f"{estimate} (", f"{upper} (", 1)
    expected, changed = (extract_estimates(nbformat.reads(x, as_version=4)) for x in (text, stale))
    assert find_differences(expected, changed) == [(float(estimate), float(upper))]


@pytest.mark.slow
@pytest.mark.parametrize("path", NOTEBOOKS, ids=lambda path: path.stem)
def test_notebook_runs_without_warnings_and_reproduces_outputs(
    path, tmp_path, monkeypatch, request
):
    for name in DOWNLOADS.get(path.stem, []):
        shutil.copy(request.getfixturevalue("shared_data") / name, tmp_path)
    monkeypatch.delenv("MPLBACKEND")
    committed, rerun = (nbformat.read(path, as_version=4) for _ in range(2))
    NotebookClient(rerun, timeout=1200, resources={"metadata": {"path": tmp_path}}).execute()
    assert not [output.text for output in get_outputs(rerun) if output.get("name") == "stderr"]
    mime_types = [
        [sorted(x.data) for x in get_outputs(notebook) if "data" in x]
        for notebook in (committed, rerun)
    ]
    assert mime_types[0] == mime_types[1]
    assert not find_differences(extract_estimates(committed), extract_estimates(rerun))
