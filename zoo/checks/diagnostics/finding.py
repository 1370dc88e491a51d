"""The result of one check of a fit."""

from typing import NamedTuple


class Finding(NamedTuple):
    check: str
    ok: bool
    finding: str
    advice: str
