import os

import pytest
from threadpoolctl import threadpool_limits

from outside import shared

os.environ.setdefault("MPLBACKEND", "Agg")
# Tests run in parallel, and oversubscribed BLAS threads slow them severalfold.
os.environ.setdefault("OMP_NUM_THREADS", "1")
threadpool_limits(1)

# Each of their tests runs in a process of its own, so they have nothing to share.
SUBPROCESS_MODULES = {"test_docs", "test_installed", "test_notebooks"}


@pytest.fixture(scope="session")
def shared_data():
    """The directory of third-party data files, which are not in the repository."""
    if "ZOO_SHARED_DATA" not in os.environ:
        pytest.skip("set ZOO_SHARED_DATA to the folder of outside test files")
    return shared()


def choose_group(item):
    """Name the tests that one xdist worker runs together, so that they share fits and graphs."""
    if marker := item.get_closest_marker("xdist_group"):
        return marker.args[0]
    if item.name.endswith("[latent]"):
        return "latent"
    if item.path.stem in SUBPROCESS_MODULES:
        # xdist ignores a group whose name contains "]".
        return item.name.replace("[", "-").replace("]", "")
    return item.path.stem


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    if not hasattr(config, "workerinput"):
        return
    groups = {item: choose_group(item) for item in items}
    for item, group in groups.items():
        item.add_marker(pytest.mark.xdist_group(group))
    # Long groups go first, so that the workers finish at about the same time.
    slow_groups = {group for item, group in groups.items() if item.get_closest_marker("slow")}
    items.sort(key=lambda item: (groups[item] != "latent", groups[item] not in slow_groups))


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport():
    report = yield
    if report.skipped and os.environ.get("ZOO_FORBID_SKIPS"):
        report.outcome = "failed"
        report.longrepr = f"Skips are forbidden in this run: {report.longrepr}"
    return report
