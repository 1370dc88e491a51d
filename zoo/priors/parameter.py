"""The description of a parameter that takes a prior."""

from collections.abc import Sequence
from dataclasses import dataclass, field


@dataclass(frozen=True)
class Parameter:
    name: str
    meaning: str
    units: str = ""
    dim: str | None = None
    labels: Sequence[str] = field(default=(), repr=False)
    # A scale has bounds, which truncate its prior, and may be fixed at a constant.
    lower: float | None = None
    upper: float | None = None
    # The values that give a log relative risk of 1 per unit: 1 for plain slopes, and a vector for
    # a spline. If it is None, `Prior.relative_risk` does not apply.
    unit_slope: float | tuple[float, ...] | None = field(default=None, repr=False)

    @property
    def size(self) -> int:
        return len(self.labels) if self.dim else 1
