"""Digests of encoded declarations."""

import dataclasses
import hashlib
from typing import Any

import numpy as np

from zoo.fits.serialization.codec import StoredGroups, encode
from zoo.recorded import get_recorded_class


def compute_digest(text: str, tables: StoredGroups) -> str:
    digest = hashlib.sha256(text.encode())
    for name in sorted(tables):
        digest.update(tables[name].attrs["columns"].encode())
        digest.update(tables[name].attrs.get("layout", "").encode())
        for column in sorted(map(str, tables[name].data_vars)):
            digest.update(np.asarray(tables[name][column]).tobytes())
    return digest.hexdigest()


def drop_defaults(data: Any) -> Any:
    """Remove from encoded `data` each argument that is None, empty or its field's default."""
    match data:
        case {"class": str(name), "arguments": dict(arguments)}:
            fields = {item.name: item for item in dataclasses.fields(get_recorded_class(name))}
            retained = {
                key: drop_defaults(value)
                for key, value in sorted(arguments.items())
                if value not in (None, [], {"mapping": {}}, _encode_default(fields[key]))
            }
            return {"class": name, "arguments": retained}
        case dict():
            return {key: drop_defaults(value) for key, value in data.items()}
        case list():
            return [drop_defaults(item) for item in data]
    return data


def _encode_default(field: dataclasses.Field[Any]) -> Any:
    # A class that cloudpickle sent to a worker has a copy of MISSING, so identity would not hold.
    if callable(field.default_factory):
        return encode(field.default_factory(), {})
    is_required = isinstance(field.default, type(dataclasses.MISSING))
    return None if is_required else encode(field.default, {})
