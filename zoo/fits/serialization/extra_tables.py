"""The tables and Series that a subclass adds as arguments, reduced to what its model reads.

The subclass may read them in any way. So a part is removed, the model is declared again, and the
part stays removed if the model's signature is unchanged.
"""

import json
import warnings
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from zoo.fits.serialization.values import decode_value, encode_value
from zoo.graph.declaration import Declaration
from zoo.graph.signature import Signature, find_signature_difference

# Both declarations run on one machine, so only the order of a sum can differ.
SAME_MACHINE_TOLERANCE = 1e-12

type Table = pd.DataFrame | pd.Series


class Part(NamedTuple):
    """A removable part of a table. "categories" means a column's unused categories."""

    kind: Literal["column", "index", "categories", "index categories"]
    position: int


def reduce_tables(
    tables: Mapping[str, Table],
    declare: Callable[[dict[str, Table]], Declaration],
    signature: Signature,
) -> dict[str, xr.Dataset]:
    """Return the stored form of each table. `declare` declares the model with other tables."""
    reduced, datasets = dict(tables), {}
    for name, table in tables.items():

        def is_equivalent(candidate: Table, name: str = name) -> bool:
            return _has_signature(lambda: declare(reduced | {name: candidate}), signature)

        removed = _find_unread_parts(table, _list_parts(table), [], is_equivalent)
        try:
            datasets[name] = _encode_table(_remove_parts(table, removed))
        except TypeError as error:
            raise ValueError(
                f"The argument {name} cannot be stored in a fit: the model reads {error} in it. "
                "Convert that column to numbers, text or dates."
            ) from None
        reduced[name] = decode_table(datasets[name])
        if not is_equivalent(reduced[name]):
            raise ValueError(
                f"The argument {name} cannot be stored in a fit: declared again from its stored "
                "columns and index, the model differs. `declare` must not read its attrs, or use "
                "random numbers without a seed."
            )
    return datasets


def _has_signature(declare: Callable[[], Declaration], signature: Signature) -> bool:
    try:
        with warnings.catch_warnings(action="ignore"):
            declaration = declare()
    except Exception:
        # The subclass can raise any error when a part that it reads is absent.
        return False
    return find_signature_difference(declaration, signature, SAME_MACHINE_TOLERANCE) is None


def _list_parts(table: Table) -> list[Part]:
    frame = pd.DataFrame(table)
    parts = [Part("column", position) for position in range(frame.shape[1])]
    parts += [Part("index", level) for level in range(frame.index.nlevels)]
    for position, dtype in enumerate(frame.dtypes):
        if isinstance(dtype, pd.CategoricalDtype):
            parts.append(Part("categories", position))
    for level in range(frame.index.nlevels):
        if isinstance(frame.index.get_level_values(level), pd.CategoricalIndex):
            parts.append(Part("index categories", level))
    return parts


def _find_unread_parts(
    table: Table, parts: list[Part], removed: list[Part], is_equivalent: Callable[[Table], bool]
) -> list[Part]:
    """Extend `removed` by bisection, so that a wide table takes few declarations."""
    if is_equivalent(_remove_parts(table, removed + parts)):
        return removed + parts
    if len(parts) == 1:
        return removed
    middle = len(parts) // 2
    removed = _find_unread_parts(table, parts[:middle], removed, is_equivalent)
    return _find_unread_parts(table, parts[middle:], removed, is_equivalent)


def _remove_parts(table: Table, parts: Sequence[Part]) -> Table:
    frame = pd.DataFrame(table).copy()
    levels = []
    for position in range(frame.index.nlevels):
        level = frame.index.get_level_values(position)
        if Part("index categories", position) in parts:
            level = level.remove_unused_categories()
        if Part("index", position) not in parts:
            levels.append(level)
    for position in (part.position for part in parts if part.kind == "categories"):
        frame.isetitem(position, frame.iloc[:, position].cat.remove_unused_categories())
    column_indices = [
        index for index in range(frame.shape[1]) if Part("column", index) not in parts
    ]
    frame = frame.iloc[:, column_indices].set_axis(_build_index(levels, len(frame)))
    return _convert_to_series(frame, table.name) if isinstance(table, pd.Series) else frame


def _build_index(levels: Sequence[pd.Index], row_count: int) -> pd.Index:
    if not levels:
        return pd.RangeIndex(row_count)
    return levels[0] if len(levels) == 1 else pd.MultiIndex.from_arrays(levels)


def _convert_to_series(frame: pd.DataFrame, name: Any) -> pd.Series:
    values = frame.iloc[:, 0] if frame.shape[1] else pd.Series(np.nan, frame.index)
    return values.rename(name)


def _encode_table(table: Table) -> xr.Dataset:
    frame = pd.DataFrame(table)
    columns = [(name, values, False) for name, values in frame.items()]
    if frame.index.names != [None] or not frame.index.equals(pd.RangeIndex(len(frame))):
        for level, name in enumerate(frame.index.names):
            columns.append((name, pd.Series(frame.index.get_level_values(level)), True))
    arrays, column_metadata = {}, []
    for position, (name, values, is_index) in enumerate(columns):
        stored, metadata = _encode_column(values)
        arrays[f"column_{position}"] = ("record", stored)
        column_metadata.append({"name": encode_value(name), "is_index": is_index, **metadata})
    layout: dict[str, Any] = {"row_count": len(frame)}
    if isinstance(table, pd.Series):
        layout["series_name"] = encode_value(table.name)
    return xr.Dataset(
        arrays, attrs={"columns": json.dumps(column_metadata), "layout": json.dumps(layout)}
    )


def decode_table(dataset: xr.Dataset | xr.DataTree) -> Table:
    layout = json.loads(dataset.attrs["layout"])
    frame, levels = pd.DataFrame(index=pd.RangeIndex(layout["row_count"])), []
    for position, metadata in enumerate(json.loads(dataset.attrs["columns"])):
        values = _decode_column(np.asarray(dataset[f"column_{position}"]), metadata)
        name = decode_value(metadata["name"])
        if metadata["is_index"]:
            levels.append(pd.Index(values, name=name))
        else:
            frame.insert(frame.shape[1], name, values, allow_duplicates=True)
    frame = frame.set_axis(_build_index(levels, len(frame)))
    if "series_name" in layout:
        return _convert_to_series(frame, decode_value(layout["series_name"]))
    return frame


def _encode_column(values: pd.Series) -> tuple[np.ndarray, dict[str, Any]]:
    """Unlike the daily table's columns, these keep their exact type."""
    if isinstance(values.dtype, np.dtype) and values.dtype.kind in "biuf":
        return values.to_numpy(), {}
    if isinstance(values.dtype, pd.CategoricalDtype):
        metadata = {
            "levels": encode_value(values.cat.categories),
            "ordered": bool(values.cat.ordered),
        }
        return values.cat.codes.to_numpy(np.int32), metadata
    codes, levels = pd.factorize(values)
    return codes.astype(np.int32), {"levels": encode_value(pd.Index(levels, dtype=values.dtype))}


def _decode_column(stored: np.ndarray, metadata: Mapping[str, Any]) -> pd.Series:
    if "levels" not in metadata:
        return pd.Series(stored)
    levels = decode_value(metadata["levels"])
    if "ordered" in metadata:
        return pd.Series(pd.Categorical.from_codes(stored, levels, metadata["ordered"]))
    return pd.Series(levels.array.take(stored, allow_fill=True), dtype=levels.dtype)
