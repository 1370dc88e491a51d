"""A default analysis must not pay for libraries that it does not need."""

import subprocess
import sys

SCRIPT = """
import gc, sys
import data_loaders, zoo

def list_imported(*names):
    return [name for name in names if name in sys.modules]

assert gc.isenabled()
assert not (imported := list_imported("numba", "scipy.linalg", "scipy.sparse")), imported
model = zoo.DistributedLag(
    data_loaders.chicago()[:400], outcome="death", exposure="o3", confounders="ns(temp, df=3)"
)
zoo.relative_risk(model.fit(100, method="laplace", random_seed=1, progressbar=False), per=10)
slow_modules = ["arviz_stats", "matplotlib", "scipy.stats"]
backends = ["pytensor.link.c.cvm", "pytensor.link.numba.dispatch"]
assert not (imported := list_imported(*slow_modules, *backends)), imported
"""


def test_default_analysis_imports_no_slow_module():
    subprocess.run([sys.executable, "-c", SCRIPT], check=True)
