"""Reading and atomically writing a fit's NetCDF file."""

import errno
import json
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import xarray as xr

from zoo.fits.lazy_variables import add_lazy_variables
from zoo.fits.serialization.file_format import LAZY_VARIABLES_ATTRIBUTE, check_is_fit
from zoo.io import checksum

# These checksums are for other NetCDF readers. Floats compress too little to justify the cost.
_CHECKSUM_ENCODING: dict[str, Any] = {"fletcher32": True}
_COMPRESSION_ENCODING = {"zlib": True, "complevel": 1}


def save(idata: xr.DataTree, path: str | os.PathLike[str]) -> None:
    """Write a whole fit to one NetCDF file. An existing file is replaced only by a complete one."""
    check_is_fit(idata, "This")
    idata = _drop_lazy_variables(idata)
    target = Path(path).expanduser().resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(
            f"Cannot save to {path}: the directory {target.parent} does not exist."
        )
    encoding = {
        node.path: {
            name: _CHECKSUM_ENCODING
            if array.dtype.kind == "f"
            else _CHECKSUM_ENCODING | _COMPRESSION_ENCODING
            for name, array in node.data_vars.items()
            if array.ndim and array.size and array.dtype.kind in "iuf"
        }
        for node in idata.subtree
    }
    # HDF5 crashes the interpreter when one of its writes fails, so it only ever writes to memory.
    content = idata.to_netcdf(None, engine="h5netcdf", encoding=encoding)
    try:
        with replace_atomically(target) as temporary_path, temporary_path.open("wb") as file:
            file.write(content)
            file.write(checksum.build_trailer(content))
    except OSError as error:
        raise OSError(
            error.errno,
            f"Cannot save to {path}: {error.strerror}. Any earlier file there is unchanged, and "
            "the fit is still in memory, so save it to another path.",
        ) from None


def _drop_lazy_variables(idata: xr.DataTree) -> xr.DataTree:
    if "posterior" not in idata.children:
        return idata
    posterior, stored = idata["posterior"].to_dataset(), idata.copy()
    lazy = json.loads(posterior.attrs.get(LAZY_VARIABLES_ATTRIBUTE, "{}"))
    stored["posterior"] = posterior.drop_vars(lazy, errors="ignore")
    return stored


@contextmanager
def replace_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path, then fsync it and atomically rename it to ``target``."""
    # On Windows, a file in a directory from tempfile.mkdtemp inherits an owner-only ACL, and keeps
    # it when it is renamed. A sibling of the target inherits the ACL of the target's directory.
    temporary_path = target.with_name(f".saving-{secrets.token_hex(8)}")
    try:
        if target.exists():
            _check_replaceable(target)
            _create_with_same_access(temporary_path, target)
        yield temporary_path
        with temporary_path.open("r+b") as file:
            os.fsync(file)
        temporary_path.replace(target)
    finally:
        temporary_path.unlink(missing_ok=True)


def _check_replaceable(target: Path) -> None:
    """Check that `target` is a writable file: a rename checks only the directory's permissions."""
    if not target.is_file():
        raise OSError(errno.EEXIST, "it is a directory or a device, not a file", str(target))
    has_write_bit = target.stat().st_mode & (stat.S_IWUSR | stat.S_IWGRP | stat.S_IWOTH)
    if not (has_write_bit and os.access(target, os.W_OK)):
        raise OSError(errno.EACCES, "the file is write-protected", str(target))


def _create_with_same_access(new: Path, old: Path) -> None:
    """Create `new` with the permissions and ownership of `old`, since a fit holds health data."""
    # Restrict access to the owner until the old mode is copied. Windows ignores these mode bits.
    new.touch(mode=0o600, exist_ok=False)
    if hasattr(os, "chown"):
        # Any group member can set the group, but only an administrator can change the owner.
        with suppress(OSError):
            os.chown(new, -1, old.stat().st_gid)
            os.chown(new, old.stat().st_uid, -1)
    # Some network and removable drives have no permissions to set.
    with suppress(PermissionError):
        shutil.copystat(old, new)


def load(path: str | os.PathLike[str]) -> xr.DataTree:
    """Read a fit that `save` wrote. No code in the file is ever run."""
    source = Path(path).expanduser()
    if not source.is_file():
        raise FileNotFoundError(f"There is no file {path}.")
    try:
        checksum.verify_file(source)
        with xr.open_datatree(source, engine="h5netcdf", phony_dims="sort") as tree:
            check_is_fit(tree, str(path))
            return add_lazy_variables(tree.load())
    except PermissionError:
        raise
    except (OSError, KeyError, RuntimeError) as error:
        raise ValueError(f"{path} is truncated, damaged or not a NetCDF file ({error}).") from None
