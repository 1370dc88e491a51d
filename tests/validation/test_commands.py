"""The validation studies take too long for CI, so these tests only keep their code working."""

from importlib import import_module
from pathlib import Path

import numpy as np
import pytest

from validation import sparse_monitors

STUDY_PATHS = [path for path in Path(__file__).parent.glob("*.py") if path != Path(__file__)]


@pytest.mark.parametrize("name", sorted(path.stem for path in STUDY_PATHS))
def test_study_module_imports_and_has_docstring(name):
    assert import_module(f"validation.{name}").__doc__


@pytest.mark.slow
def test_a_study_compares_models_of_different_classes():
    table = sparse_monitors.compare_models(6, 0.5, 2)
    assert set(table.index) == {"three-level", "averages"}
    assert np.isfinite(table["rmse (% of excess risk)"]).all()
    assert not table.failed.any()
