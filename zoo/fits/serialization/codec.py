"""The JSON codec of fits and pooled results. Tables and large arrays go to NetCDF groups."""

import dataclasses
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from zoo.fits.serialization.extra_tables import decode_table
from zoo.fits.serialization.tables import table_from_dataset, table_to_dataset
from zoo.fits.serialization.values import decode_value, encode_value
from zoo.priors import Prior, Priors
from zoo.recorded import Recorded, get_recorded_class, get_serialized_name

type Groups = dict[str, xr.Dataset]
type StoredGroups = Mapping[str, xr.Dataset | xr.DataTree]


def encode(value: Any, groups: Groups) -> Any:
    """Return `value` as JSON data, or raise TypeError. A model's tables are added to `groups`."""
    match value:
        case Prior():
            return {"prior": value.to_dict()}
        case Priors():
            return encode(value.chosen, groups)
        case Mapping() if all(isinstance(key, str) for key in value):
            return {"mapping": {key: encode(item, groups) for key, item in value.items()}}
        case Mapping():
            return {"pairs": [[encode_value(key), encode(x, groups)] for key, x in value.items()]}
        case list() | tuple() | range():
            return [encode(item, groups) for item in value]
        case Recorded():
            arguments = _encode_arguments(value, groups)
            return {"class": get_serialized_name(type(value)), "arguments": arguments}
    return encode_value(value)


def store_table(table: pd.DataFrame, groups: Groups, name: str | None = None) -> dict[str, str]:
    """Add `table` to `groups`, and return the reference that `decode` resolves."""
    return {"table": _add_group(table_to_dataset(table), groups, name)}


def store_array(array: np.ndarray, groups: Groups) -> dict[str, str]:
    """Add `array` to `groups`, and return the reference that `decode` resolves."""
    return {"stored_array": _add_group(xr.DataArray(array).to_dataset(name="values"), groups)}


def decode(data: Any, groups: StoredGroups) -> Any:
    match data:
        case {"prior": prior}:
            return Prior.from_dict(prior)
        case {"mapping": items}:
            return {key: decode(item, groups) for key, item in items.items()}
        case {"pairs": pairs}:
            return {decode_value(key): decode(item, groups) for key, item in pairs}
        case {"table": name}:
            return table_from_dataset(groups[name])
        case {"extra_table": name}:
            return decode_table(groups[name])
        case {"stored_array": name}:
            return groups[name]["values"].values
        case {"class": name, "arguments": arguments}:
            return get_recorded_class(name)(**decode({"mapping": arguments}, groups))
        case list():
            return [decode(item, groups) for item in data]
    return decode_value(data)


def _encode_arguments(recorded: Any, groups: Groups) -> dict[str, Any]:
    declared_tables = recorded.declared_tables()
    extra_tables = getattr(recorded, "_extra_tables", {})
    arguments = {}
    for name in (field.name for field in dataclasses.fields(recorded)):
        group_name = f"table_{name}"
        if name in extra_tables:
            arguments[name] = {"extra_table": _add_group(extra_tables[name], groups, group_name)}
        elif name in declared_tables:
            arguments[name] = store_table(declared_tables[name], groups, group_name)
        else:
            arguments[name] = encode(getattr(recorded, name), groups)
    return arguments


def _add_group(dataset: xr.Dataset, groups: Groups, name: str | None = None) -> str:
    name = name or f"part_{len(groups)}"
    groups[name] = dataset
    return name
