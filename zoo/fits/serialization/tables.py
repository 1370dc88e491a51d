"""Conversion of tables to and from datasets that NetCDF can store.

A column must round-trip with the same values, and as a factor with the same levels in the same
order, because the levels label the draws.
"""

import json
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr


def table_to_dataset(frame: pd.DataFrame) -> xr.Dataset:
    """Store columns under positional names, and their names, dtypes and levels as JSON."""
    arrays, column_metadata = {}, []
    for position, (name, values) in enumerate(frame.items()):
        stored, metadata = _encode(values)
        arrays[f"column_{position}"] = ("record", stored)
        column_metadata.append({"name": name, **metadata})
    return xr.Dataset(arrays, attrs={"columns": json.dumps(column_metadata)})


def table_from_dataset(dataset: xr.Dataset | xr.DataTree) -> pd.DataFrame:
    column_metadata = json.loads(dataset.attrs["columns"])
    return pd.DataFrame(
        {
            metadata["name"]: _decode(np.asarray(dataset[f"column_{position}"]), metadata)
            for position, metadata in enumerate(column_metadata)
        }
    )


def _encode(values: pd.Series) -> tuple[np.ndarray, dict[str, Any]]:
    if isinstance(values.dtype, pd.SparseDtype):
        values = values.sparse.to_dense()
    dtype = values.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biuf":
        return values.to_numpy(), {}
    if isinstance(dtype, np.dtype) and dtype.kind == "M":
        return values.to_numpy("datetime64[s]"), {}
    if dtype.kind == "f":
        return values.to_numpy(dtype.numpy_dtype, na_value=np.nan), {}

    # NetCDF has no missing value for the other types, so they are stored as codes of their levels.
    # An unused category is the label of a row that was filtered out, and may be confidential.
    categorical = values.astype("category").cat.remove_unused_categories().cat
    # Periods, intervals and the like become text, which would sort in another order.
    keeps_order = dtype.kind not in "biu" and not pd.api.types.is_string_dtype(dtype)
    metadata = {
        "categorical": keeps_order,
        "levels": [_to_json_scalar(x) for x in categorical.categories.tolist()],
    }
    if dtype.kind in "biu":
        metadata["dtype"] = str(dtype)
    return categorical.codes.to_numpy(np.int32), metadata


def _to_json_scalar(level: Any) -> bool | int | float | str:
    if isinstance(level, np.number | np.bool_):
        level = level.item()
    return level if isinstance(level, bool | int | float | str) else str(level)


def _decode(stored: np.ndarray, metadata: dict[str, Any]) -> Any:
    if "levels" not in metadata:
        return stored
    if "dtype" in metadata:
        return pd.array(metadata["levels"], dtype=metadata["dtype"]).take(stored, allow_fill=True)
    if metadata["categorical"]:
        return pd.Categorical.from_codes(stored, metadata["levels"])
    # The code of a missing value is -1. The object dtype keeps integer levels from becoming floats.
    return np.array([*metadata["levels"], np.nan], dtype=object)[stored]
