"""The labels and units of columns, for captions and axes."""

import re
from collections.abc import Mapping
from dataclasses import dataclass

from zoo.design.design import Design
from zoo.design.formula.expressions import is_lagged

UNDECLARED_UNIT = "units"


@dataclass(frozen=True, eq=False)
class Labels:
    """A model's arguments ``labels`` and ``units``. ``common_unit`` overrides all the latter."""

    design: Design
    labels: Mapping[str, str]
    units: Mapping[str, str]
    common_unit: str | None = None

    def get_label(self, column: str) -> str:
        """Return the label of `column`. In an average, each column that it reads is labelled."""
        if column in self.labels or not is_lagged(column):
            return self.labels.get(column, column)
        label = column
        for source in self.design.get_sources(column).keys() & self.labels.keys():
            pieces = re.split(rf"(?<![\w.])`?{re.escape(source)}`?(?![\w.(])", label)
            label = self.labels[source].join(pieces)
        return label

    def get_unit(self, column: str) -> str:
        """Return the unit of `column`, or of the column that it lags or averages."""
        source = next(iter(self.design.get_sources(column)), column)
        return self.common_unit or self.units.get(source, UNDECLARED_UNIT)

    def format_with_unit(self, column: str) -> str:
        label, unit = self.get_label(column), self.get_unit(column)
        has_unit = label.endswith((f" {unit}", f"({unit})", f"[{unit}]"))
        return label if unit == UNDECLARED_UNIT or has_unit else f"{label} ({unit})"
