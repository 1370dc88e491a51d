"""A checksum of a whole file, appended to its NetCDF content, where other readers ignore it.

HDF5's own checksums omit text and attributes, and accept a block that has become all zeros.
"""

import hashlib
from pathlib import Path

TRAILER_PREFIX = b"\nexposure-zoo sha256 "
TRAILER_BYTES = len(TRAILER_PREFIX) + 64


def build_trailer(content: bytes | memoryview) -> bytes:
    return TRAILER_PREFIX + hashlib.sha256(content).hexdigest().encode()


def verify_file(path: Path) -> None:
    """Raise OSError unless the checksum matches or the file was written without one."""
    file_bytes = memoryview(path.read_bytes())
    content, trailer = file_bytes[:-TRAILER_BYTES], bytes(file_bytes[-TRAILER_BYTES:])
    if trailer.startswith(TRAILER_PREFIX):
        if trailer != build_trailer(content):
            raise OSError("its checksum does not match")
    elif _read_netcdf_size(path) != len(file_bytes):
        raise OSError("its checksum is unreadable")


def _read_netcdf_size(path: Path) -> int:
    """Return the content's length, which distinguishes a missing trailer from a corrupt one."""
    import h5py

    with h5py.File(path) as file:
        return len(file.id.get_file_image())
