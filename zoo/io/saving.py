"""Saving and loading fits and pooled results."""

import json
import os
from typing import Any

import xarray as xr

from zoo.fits.serialization.codec import Groups
from zoo.fits.serialization.file_format import FORMAT_VERSION
from zoo.io import storage
from zoo.io.pooled_migration import migrate_pooled
from zoo.io.pooled_schema import decode_pooled, encode_pooled
from zoo.pooling.pooled_curves import PooledCurves
from zoo.pooling.pooled_effects import Pooled


def save(idata: xr.DataTree | Pooled | PooledCurves, path: str | os.PathLike[str]) -> None:
    """Write a fit, or a result of `pool`, to one NetCDF file.

    An existing file is replaced only by a complete one.
    """
    if isinstance(idata, Pooled | PooledCurves):
        groups: Groups = {}
        record = json.dumps(encode_pooled(idata, groups), default=lambda number: number.item())
        attributes = {"format_version": FORMAT_VERSION, "pooled": record}
        idata = xr.DataTree.from_dict({"declaration": xr.Dataset(attrs=attributes), **groups})
    storage.save(idata, path)


def load(path: str | os.PathLike[str]) -> Any:
    """Read a fit or a pooled result that `save` wrote. No code in the file is ever run."""
    tree = storage.load(path)
    attributes = tree["declaration"].attrs
    if "pooled" not in attributes:
        return tree
    record, groups = migrate_pooled(
        json.loads(attributes["pooled"]), tree.children, attributes["format_version"]
    )
    return decode_pooled(record, groups)
