"""Numba's disk cache, invalidated by a change in any source file that a function may call into.

By itself, Numba notices a change only in the file that defines the function.
"""

import inspect
import zlib
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

from numba import njit
from numba.core.dispatcher import Dispatcher

from zoo._compat import extend_numba_cache_stamp


def compile_with_cache(**options: Any) -> Callable[[Any], Any]:
    """Return a decorator like ``njit(cache=True, **options)``."""

    def decorate(function: Any) -> Any:
        dispatcher = njit(cache=True, **options)(function)
        extend_numba_cache_stamp(dispatcher, compute_source_checksum(function))
        return dispatcher

    return decorate


def compute_source_checksum(function: Any) -> int:
    """Checksum of whole directories, because Numba also freezes constants from sibling files."""
    # This directory holds the compiler options.
    directories = {path.parent for path in (Path(__file__), *find_source_files(function))}
    sources = [path for directory in sorted(directories) for path in sorted(directory.glob("*.py"))]
    return zlib.crc32(b"".join(path.read_bytes() for path in sources))


def find_source_files(function: Any) -> set[Path]:
    """The file of ``function``, and those of the jitted functions that it imports, transitively."""
    paths, pending = set(), [function]
    while pending:
        current = pending.pop()
        if (path := Path(inspect.getfile(current))) not in paths:
            paths.add(path)
            pending.extend(_find_jitted_functions(current.__globals__))
    return paths


def _find_jitted_functions(namespace: Mapping[str, Any]) -> Iterator[Any]:
    for value in namespace.values():
        candidates = vars(value).values() if inspect.ismodule(value) else [value]
        yield from (x.py_func for x in candidates if issubclass(type(x), Dispatcher))
