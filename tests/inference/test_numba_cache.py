import os
import subprocess
import sys

import pytest

CALLEE = """
from zoo.ops.base import inlined

@inlined
def get_factor():
    return {factor}
"""
OPERATOR = """
import pytensor, pytensor.tensor as pt
from callee import get_factor
from zoo.ops.base import operator

@operator(1)
def scale_vector(x):
    scaled = x.copy()
    scaled[0] *= get_factor()
    return scaled

def compute_factor():
    x = pt.dvector()
    return pytensor.function([x], scale_vector(x), mode="NUMBA")([1.0])[0]
"""
FUNCTION = """
from kernels import callee
from zoo.ops.base import compiled

@compiled
def compute_factor():
    return callee.get_factor()
"""


def run_caller(directory, expression):
    environment = os.environ | {
        "PYTHONDONTWRITEBYTECODE": "1",
        "NUMBA_CACHE_DIR": str(directory / "numba"),
        "PYTENSOR_FLAGS": f"base_compiledir={directory / 'pytensor'}",
    }
    command = [sys.executable, "-c", f"from caller import *; print({expression})"]
    return subprocess.check_output(command, cwd=directory, env=environment, text=True).strip()


@pytest.mark.slow
@pytest.mark.parametrize(
    ("caller", "callee_path"),
    [(OPERATOR, "callee.py"), (FUNCTION, "kernels/callee.py")],
    ids=["operator and sibling file", "function and another directory"],
)
def test_editing_a_callee_invalidates_the_callers_cache(caller, callee_path, tmp_path):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "caller.py").write_text(caller)
    for factor in (2.0, 3.0):
        (tmp_path / callee_path).write_text(CALLEE.format(factor=factor))
        assert float(run_caller(tmp_path, "compute_factor()")) == factor


@pytest.mark.slow
def test_unchanged_code_is_loaded_from_the_cache(tmp_path):
    (tmp_path / "kernels").mkdir()
    (tmp_path / "caller.py").write_text(FUNCTION)
    (tmp_path / "kernels/callee.py").write_text(CALLEE.format(factor=2.0))
    expression = "compute_factor(), len(compute_factor.stats.cache_hits)"
    assert [run_caller(tmp_path, expression) for _ in range(2)] == ["2.0 0", "2.0 1"]
