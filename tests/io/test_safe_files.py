"""Saving must not lose a fit or expose it, and loading must detect corruption anywhere."""

import datetime
import decimal
import os
import stat
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import xarray as xr

import examples
import zoo
from synthetic import NORMAL_DRAWS, simulate_heat_and_ozone
from zoo.io import storage

FULL_DISK = """
import resource, sys, zoo
fit = zoo.load(sys.argv[1])
for room in (0, 20_000):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, resource.RLIM_INFINITY))
    try:
        zoo.save(fit, sys.argv[1])
    except OSError as error:
        print(error)
"""


@pytest.fixture
def saved_path(tmp_path):
    zoo.save(examples.fit("lags"), tmp_path / "fit.nc")
    return tmp_path / "fit.nc"


def test_a_full_disk_is_an_error_that_keeps_the_old_file(saved_path):
    before = saved_path.read_bytes()
    result = subprocess.run(
        [sys.executable, "-c", FULL_DISK, saved_path], capture_output=True, text=True
    )
    assert result.returncode == 0
    assert result.stdout.count("still in memory") == 2
    assert saved_path.read_bytes() == before
    assert list(saved_path.parent.iterdir()) == [saved_path]


@pytest.mark.parametrize("mode", [0o600, 0o660])
def test_overwrite_preserves_mode_and_group(saved_path, mode):
    group = 12345 if os.geteuid() == 0 else max([os.getegid(), *os.getgroups()])
    os.chown(saved_path, -1, group)
    saved_path.chmod(mode)
    zoo.save(examples.fit("crossover"), saved_path)
    assert (stat.S_IMODE(saved_path.stat().st_mode), saved_path.stat().st_gid) == (mode, group)
    assert isinstance(zoo.model_from(zoo.load(saved_path)), zoo.CaseCrossover)


def test_save_writes_in_the_target_directory_so_that_windows_inherits_its_acl(tmp_path):
    with storage.replace_atomically(tmp_path / "fit.nc") as partial:
        partial.write_text("content")
        assert partial.parent == tmp_path
    assert list(tmp_path.iterdir()) == [tmp_path / "fit.nc"]


def test_new_file_has_the_default_permissions(saved_path):
    saved_path.with_name("other").touch()
    assert saved_path.stat().st_mode == saved_path.with_name("other").stat().st_mode


def test_save_raises_for_read_only_file_or_symlink_to_it(saved_path):
    before, link = saved_path.read_bytes(), saved_path.with_name("link.nc")
    link.symlink_to(saved_path)
    saved_path.chmod(0o444)
    for path in (saved_path, link):
        with pytest.raises(PermissionError, match="write-protected"):
            zoo.save(examples.fit("crossover"), path)
    assert saved_path.read_bytes() == before


def test_save_raises_if_target_is_not_a_regular_file(tmp_path):
    os.mkfifo(tmp_path / "pipe")
    with pytest.raises(OSError, match="not a file"):
        zoo.save(examples.fit("lags"), tmp_path / "pipe")


def test_load_detects_corruption_at_any_offset(saved_path):
    file_bytes = saved_path.read_bytes()
    days = file_bytes.index(np.arange(20, 30).tobytes())
    offsets = [days, file_bytes.index(b"days since 2001") + 14, file_bytes.index(b'"damp"') + 1]
    corrupted = [file_bytes[:-10], file_bytes[:-4096] + bytes(4096)]
    for offset in [
        *offsets,
        *range(0, len(file_bytes), len(file_bytes) // 50),
        len(file_bytes) - 1,
    ]:
        corrupted.append(
            file_bytes[:offset] + bytes([file_bytes[offset] ^ 1]) + file_bytes[offset + 1 :]
        )
    for content in corrupted:
        saved_path.write_bytes(content)
        with pytest.raises(ValueError, match="damaged"):
            zoo.load(saved_path)


def test_file_rewritten_by_xarray_loads(saved_path):
    copy = saved_path.with_name("copy.nc")
    with xr.open_datatree(saved_path) as tree:
        tree.to_netcdf(copy, engine="h5netcdf")
    xr.testing.assert_identical(zoo.load(copy), zoo.load(saved_path))


def test_every_released_file_opens():
    paths = list((Path(__file__).parents[1] / "saved").glob("*.nc"))
    assert paths
    assert all("posterior" in zoo.load(path) for path in paths)


# 10 sorts after 2 as a number, and before it as text.
INTEGERS = pd.Series([1, 2, 10])
DAYS = pd.Timestamp("2020-01-01") + pd.to_timedelta(INTEGERS, "D")
LEVELS = {
    "boolean": (INTEGERS > 1).astype("boolean"),
    "Arrow boolean": (INTEGERS > 1).astype("bool[pyarrow]"),
    "object boolean": (INTEGERS > 1).astype(object),
    "categorical boolean": (INTEGERS > 1).astype("category"),
    "long integer": (INTEGERS + 2**60).astype("Int64"),
    "Arrow integer": INTEGERS.astype("uint8[pyarrow]"),
    "NumPy scalars": pd.Series(list(INTEGERS.to_numpy()), dtype=object),
    "Float32": (INTEGERS / 10).astype("Float32"),
    "Arrow float": (INTEGERS / 10).astype("double[pyarrow]"),
    "sparse": INTEGERS.astype("Sparse[float]"),
    "decimal": INTEGERS.map(decimal.Decimal),
    "string": INTEGERS.astype("string"),
    "mixed": pd.Series([1, "b", 2.5]),
    "interval": pd.Series(pd.IntervalIndex.from_breaks([1, 2, 10, 20])),
    "duration": pd.to_timedelta(INTEGERS, "D"),
    "period": DAYS.dt.to_period("D"),
    "datetime": DAYS,
    "zoned datetime": DAYS.dt.tz_localize("Europe/Rome"),
    "Arrow date": DAYS.dt.date.astype("date32[pyarrow]"),
    "time of day": INTEGERS.map(datetime.time),
}


@pytest.mark.parametrize("kind", LEVELS)
def test_a_factor_of_any_type_keeps_its_labels(kind, tmp_path):
    data = simulate_heat_and_ozone(days=60)
    codes = np.where(data.index == 7, -1, data.index % 3)
    data["group"] = pd.Series(LEVELS[kind].array.take(codes, allow_fill=True))
    fit = zoo.DistributedLag(data, **examples.LAGS | {"confounders": "C(group)"}).fit(
        **NORMAL_DRAWS
    )
    zoo.save(fit, tmp_path / "fit.nc")
    refit = zoo.model_from(zoo.load(tmp_path / "fit.nc")).fit(**NORMAL_DRAWS)
    np.testing.assert_array_equal(refit.posterior.confounder, fit.posterior.confounder)
    assert refit.observed_data.equals(fit.observed_data)
