"""Decoding of a NetCDF variable's stored values, with NaN for those that CF defines as missing."""

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

type Attributes = Mapping[Hashable, Any]

# What the NetCDF library stores in an element that was never written. Bytes have no such value.
DEFAULT_FILL_VALUES = {
    "i2": -32767,
    "u2": 65535,
    "i4": -2147483647,
    "u4": 4294967295,
    "i8": -9223372036854775806,
    "u8": 18446744073709551614,
    "f4": 9.969209968386869e36,
    "f8": 9.969209968386869e36,
}


def decode_values(stored: np.ndarray, attributes: Attributes) -> np.ndarray:
    """Return unpacked floats. xarray applies neither default fill values nor valid ranges."""
    import xarray as xr

    limits = _get_valid_range(attributes)
    integers = _apply_signedness(stored, attributes, limits[1])
    is_valid = np.ones(stored.shape, bool)
    for fill_value in _get_fill_values(stored.dtype, attributes):
        # A fill value may be declared with either signedness.
        is_valid &= stored != fill_value
        if integers.dtype != stored.dtype:
            is_valid &= integers != fill_value

    packing = {key: attributes[key] for key in ("scale_factor", "add_offset") if key in attributes}
    unpacked = integers
    if packing:
        packed = xr.Dataset({"values": (("step", "cell"), integers, packing)})
        unpacked = xr.decode_cf(packed)["values"].to_numpy()
    values = unpacked.astype(float)

    for limit, sign in zip(limits, (-1, 1), strict=True):
        if limit is None:
            continue
        if stored.dtype.kind == "f":
            excess = stored - stored.dtype.type(limit)
        elif isinstance(limit, int):
            if limit < 0 and stored.dtype.kind == "i" and integers.dtype.kind == "u":
                limit += 2 ** (8 * stored.itemsize)
            excess = integers - float(limit)
        else:
            # A float limit on integer data is in unpacked units, so allow for the quantisation.
            excess = values - limit - sign * abs(packing.get("scale_factor", 1)) / 2
        is_valid &= sign * excess <= 0
    return np.where(is_valid & np.isfinite(values), values, np.nan)


def _get_valid_range(attributes: Attributes) -> list[int | float | None]:
    limits = attributes.get("valid_range")
    if limits is None or np.size(limits) != 2:
        limits = [attributes.get("valid_min"), attributes.get("valid_max")]
    return [None if isinstance(limit, str | None) else np.asarray(limit).item() for limit in limits]


def _get_fill_values(dtype: np.dtype, attributes: Attributes) -> list[Any]:
    declared = [
        value
        for name in ("_FillValue", "missing_value")
        for value in np.atleast_1d(attributes.get(name, [])).tolist()
        if isinstance(value, int | float) and not np.isnan(value)
    ]
    default = DEFAULT_FILL_VALUES.get(dtype.str[1:])
    # If another fill value is declared, packed data may use the default integer as a real value.
    if default is None or (dtype.kind != "f" and "_FillValue" in attributes):
        return declared
    return [*declared, default]


def _apply_signedness(
    stored: np.ndarray, attributes: Attributes, valid_max: float | None
) -> np.ndarray:
    """NetCDF 3 has no unsigned types, so `_Unsigned` or a byte's valid range declares them."""
    declared = str(attributes.get("_Unsigned", "")).lower()
    exceeds_int8 = stored.itemsize == 1 and isinstance(valid_max, int) and valid_max > 127
    if stored.dtype.kind == "i" and (declared == "true" or exceeds_int8):
        return stored.astype(f"u{stored.itemsize}")
    if stored.dtype.kind == "u" and declared == "false":
        return stored.astype(f"i{stored.itemsize}")
    return stored
