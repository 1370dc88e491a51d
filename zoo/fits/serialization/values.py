"""Ordinary Python, NumPy and pandas values as JSON, with their types."""

import datetime
from typing import Any

import numpy as np
import pandas as pd


def encode_value(value: Any) -> Any:
    """Return `value` as JSON data, or raise TypeError."""
    match value:
        case np.datetime64():
            return {"datetime64": str(value)}
        case np.timedelta64() | datetime.timedelta():
            return {"timedelta": str(pd.Timedelta(value))}
        case np.integer() | np.floating() | np.bool_():
            return value.item()
        case None | bool() | int() | float() | str():
            return value
        case datetime.datetime():
            # A fixed offset is in the ISO text. A named zone is not.
            return {"timestamp": value.isoformat(), "zone": getattr(value.tzinfo, "key", None)}
        case datetime.date():
            return {"date": value.isoformat()}
        case pd.Period():
            return {"period": str(value), "frequency": value.freqstr}
        case pd.Interval():
            return {"interval": _encode_items([value.left, value.right]), "closed": value.closed}
        case tuple():
            return {"tuple": _encode_items(value)}
        case set() | frozenset():
            return {"set": sorted(_encode_items(value), key=repr)}
        case np.ndarray() if value.dtype.kind in "biufUOMm":
            items = _encode_items(value.ravel())
            return {"array": items, "dtype": str(value.dtype), "shape": list(value.shape)}
        case pd.CategoricalIndex():
            return encode_value(value.astype(value.categories.dtype))
        case pd.Index() if value.nlevels == 1:
            return {"index": _encode_items(value), "dtype": str(value.dtype)}
    raise TypeError(f"a value of type {type(value).__name__}")


def decode_value(data: Any) -> Any:
    match data:
        case {"datetime64": text}:
            return np.datetime64(text)
        case {"timedelta": text}:
            return pd.Timedelta(text)
        case {"timestamp": text, "zone": zone}:
            return pd.Timestamp(text) if zone is None else pd.Timestamp(text).tz_convert(zone)
        case {"date": text}:
            return datetime.date.fromisoformat(text)
        case {"period": text, "frequency": frequency}:
            return pd.Period(text, frequency)
        case {"interval": bounds, "closed": closed}:
            return pd.Interval(*_decode_items(bounds), closed=closed)
        case {"tuple": items}:
            return tuple(_decode_items(items))
        case {"set": items}:
            return set(_decode_items(items))
        case {"array": items, "dtype": dtype, "shape": shape}:
            return np.array(_decode_items(items), dtype).reshape(shape)
        case {"index": items, "dtype": dtype}:
            return pd.Index(_decode_items(items), dtype=dtype)
    return data


def _encode_items(items: Any) -> list[Any]:
    return [encode_value(item) for item in items]


def _decode_items(items: list[Any]) -> list[Any]:
    return [decode_value(item) for item in items]
