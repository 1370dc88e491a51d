"""The columns of a meta-regression's predictors, at the cities or at chosen values."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zoo.arguments import format_values, validate_choice
from zoo.design import columns
from zoo.design.matrix import Matrix, check_rank


@dataclass(frozen=True)
class PredictorCoding:
    """How predictors become centred columns.

    Attributes:
        levels: For each predictor, its categories, or None if it is numeric.
        centres: The mean of each column, by the column's name.
    """

    levels: Mapping[str, list[str] | None]
    centres: Mapping[str, float]

    @classmethod
    def from_table(cls, table: pd.DataFrame) -> PredictorCoding:
        levels: dict[str, list[str] | None] = {}
        for name, values in table.items():
            levels[str(name)] = None
            if columns.is_categorical(columns.require_complete(values)):
                levels[str(name)] = list(map(str, columns.to_categorical(values).categories))
                if values.nunique() == 1:
                    raise ValueError(
                        f"The predictor {name!r} is the same in every city. Remove it."
                    )
        encoded = cls(levels, {})._encode_predictors(table.rename(columns=str))
        if len(encoded) > max(len(table) - 2, 0):
            raise ValueError(
                f"The predictors need {len(encoded)} slopes, and so at least "
                f"{len(encoded) + 2} cities."
            )
        coding = cls(levels, {name: float(values.mean()) for name, values in encoded.items()})
        check_rank(Matrix.from_unitless(coding.build_matrix(table), ["Intercept", *encoded]))
        return coding

    def build_matrix(self, table: pd.DataFrame) -> np.ndarray:
        """Return an intercept and the centred columns. An omitted predictor is at its mean."""
        encoded, zeros = self._encode_predictors(table.rename(columns=str)), np.zeros(len(table))
        centred = [encoded[k] - x if k in encoded else zeros for k, x in self.centres.items()]
        return np.column_stack([zeros + 1, *centred])

    def parse_points(self, values: Any) -> tuple[np.ndarray, list[str]]:
        """Return the design matrix and a label for each row of the argument of ``predict``."""
        if not self.levels:
            raise ValueError("predict requires a result of zoo.pool(..., predictors=).")
        if isinstance(values, Mapping) and not any(map(np.ndim, values.values())):
            values = [values]
        if not isinstance(values, Mapping | list | pd.DataFrame) or pd.DataFrame(values).empty:
            raise ValueError(
                f"values must be a table or a dictionary of {format_values(self.levels)}; got "
                f"{values!r}."
            )
        table = pd.DataFrame(values).drop_duplicates()
        labels = [
            ", ".join(
                f"{name} {x:g}" if isinstance(x, float) else f"{name} {x}"
                for name, x in row.items()
            )
            for row in table.to_dict("records")
        ]
        return self.build_matrix(table), labels

    def _encode_predictors(self, table: pd.DataFrame) -> dict[str, np.ndarray]:
        encoded = {}
        for name, values in table.items():
            validate_choice("Each predictor", name, self.levels)
            if (levels := self.levels[name]) is None:
                encoded[name] = columns.parse_required_numeric(table, name).to_numpy()
                continue
            labels = np.asarray(columns.to_categorical(values).astype(str))
            for label in np.unique(labels).tolist():
                validate_choice(name, label, levels)
            encoded |= {f"{name}[{level}]": 1.0 * (labels == level) for level in levels[1:]}
        return encoded
