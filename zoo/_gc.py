"""A pause of the cyclic garbage collector, for the duration of the package's imports."""

import gc
from collections.abc import Iterator
from contextlib import contextmanager


@contextmanager
def pause_garbage_collection() -> Iterator[None]:
    """Imports create long-lived objects, which the collector would traverse again and again."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if not gc.get_freeze_count():
            # Move the new objects to the oldest generation, without a traversal.
            gc.freeze()
            gc.unfreeze()
        if was_enabled:
            gc.enable()
