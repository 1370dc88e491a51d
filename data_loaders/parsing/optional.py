"""The libraries of the ``readers`` extra."""

from importlib import import_module
from types import ModuleType


def import_optional(name: str) -> ModuleType:
    """Import a library, or raise an error with installation instructions."""
    try:
        return import_module(name)
    except ModuleNotFoundError as error:
        raise ModuleNotFoundError(
            f"This file format requires {name}, from the optional extra 'readers'. "
            "In the exposure-zoo directory, run: pip install '.[readers]'"
        ) from error
