import pytest


def mark_slow(values, *slow_values):
    """Return `values` as test parameters, with the `slow` marker on `slow_values`."""
    return [pytest.param(x, marks=pytest.mark.slow) if x in slow_values else x for x in values]
