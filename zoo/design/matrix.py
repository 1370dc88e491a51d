"""A labelled design matrix, and checks of its size and rank."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import pandas as pd
import scipy

from zoo.arguments import format_values
from zoo.design.formula.structured import StructuredTerm
from zoo.design.splines import Basis

MAX_COLUMN_COUNT = 3_000
MAX_ELEMENT_COUNT = 250_000_000

type ColumnType = Literal["slope", "indicator", "basis", "product"]


@dataclass(frozen=True)
class Matrix:
    values: np.ndarray
    labels: list[str]
    # The scale of each column: its sd if it has units, or 1 for a basis or an indicator.
    # Default priors divide by it, which makes them invariant to units.
    scales: np.ndarray
    # The source formula, and the levels of each of its random intercepts.
    formula: str = ""
    groups: dict[str, pd.Categorical] = field(default_factory=dict)
    # Keyed by label. The default is "slope".
    column_types: dict[str, ColumnType] = field(default_factory=dict)
    structured_terms: Sequence[StructuredTerm] = ()

    def has_random_levels(self, column: str | None) -> bool:
        """Return whether the formula gives each level of `column` a random intercept."""
        spatial = [x.values.name for x in self.structured_terms if x.function == "bym2"]
        return column in (*self.groups, *spatial)

    @classmethod
    def from_unitless(cls, values: np.ndarray, labels: Sequence[str]) -> Matrix:
        return cls(np.asarray(values, dtype=float), list(labels), np.ones(len(labels)))

    @classmethod
    def from_spline(cls, label: str, spline: Basis, x: np.ndarray) -> Matrix:
        values = spline(x)
        labels = [f"{label}[{index + 1}]" for index in range(values.shape[1])]
        return cls(
            values, labels, np.ones(len(labels)), column_types=dict.fromkeys(labels, "basis")
        )

    @classmethod
    def join(cls, parts: Sequence[Matrix]) -> Matrix:
        return cls(
            np.hstack([part.values for part in parts]),
            [label for part in parts for label in part.labels],
            np.concatenate([part.scales for part in parts]),
        )

    def take(self, columns: Sequence[int] | np.ndarray) -> Matrix:
        labels = [self.labels[column] for column in columns]
        return replace(
            self, values=self.values[:, columns], labels=labels, scales=self.scales[columns]
        )

    def drop_group_indicators(self, groups: pd.Index) -> Matrix:
        """Drop each indicator of a single group, which is collinear with per-group intercepts."""
        codes = pd.factorize(groups)[0]
        kept = [
            index
            for index, column in enumerate(self.values.T)
            if not np.array_equal(column, codes == codes[column.argmax()])
        ]
        return self if len(kept) == len(self.labels) else self.take(kept)

    def centre_within(self, codes: np.ndarray, groups: str) -> Matrix:
        """Subtract each group's mean. Raise if a column is constant within groups."""
        codes = pd.factorize(codes)[0]
        shares, starts = 1 / np.bincount(codes)[codes], np.arange(len(codes) + 1)
        centred = (scipy.sparse.csc_array((shares, codes, starts)) @ self.values)[codes]
        np.subtract(self.values, centred, out=centred)
        squares, totals = (np.einsum("ij,ij->j", x, x) for x in (centred, self.values))
        for index in np.flatnonzero(squares < 1e-18 * totals):
            label = self.labels[index]
            raise ValueError(f"The term {label!r} is constant within {groups}. Remove it.")
        return replace(self, values=centred)


def compute_partial_sds(values: np.ndarray) -> np.ndarray:
    """Return each column's residual sd after regression on the others and an intercept."""
    sds = values.std(axis=0).clip(1e-150)
    r_factor = np.linalg.qr((values - values.mean(axis=0)) / sds, mode="r")
    # The design may be collinear here; `check_rank` rejects it later.
    norms = np.linalg.norm(np.linalg.pinv(r_factor), axis=1).clip(1e-150)
    return sds / norms / np.sqrt(len(values))


def check_size(row_count: int, column_count: int) -> None:
    if column_count >= row_count:
        raise ValueError(
            f"Too few rows: {row_count:,} remain for {column_count:,} coefficients. Give more "
            "days or fewer terms, and check that no C(...) is of a column with many values."
        )
    if column_count > MAX_COLUMN_COUNT or row_count * column_count > MAX_ELEMENT_COUNT:
        raise ValueError(
            f"The model is too large: {row_count:,} rows by {column_count:,} coefficients. The "
            f"limits are {MAX_COLUMN_COUNT:,} coefficients and {MAX_ELEMENT_COUNT:,} cells. "
            "Fit areas apart."
        )


def check_rank(matrix: Matrix) -> None:
    """Raise if a column is constant or collinear with earlier columns, which the error names."""
    check_size(*matrix.values.shape)
    gram = matrix.values.T @ matrix.values
    norms = np.sqrt(gram.diagonal())
    # The least eigenvalue bounds the squared diagonal of R, at a fraction of the cost of QR.
    is_scalable = np.all((norms > 1e-100) & (norms < 1e100))
    if is_scalable and np.all(np.linalg.eigvalsh(gram / np.outer(norms, norms)) > 1e-9):
        return
    r_factor = np.linalg.qr(matrix.values / np.where(norms > 0, norms, 1), mode="r")
    # The tolerance of R's lm, which would silently drop the column.
    redundant = np.flatnonzero(np.abs(np.diag(r_factor)) < 1e-7)
    if not len(redundant):
        return
    first = redundant[0]
    label = matrix.labels[first]
    if np.ptp(matrix.values[:, first]) <= 1e-7 * norms[first]:
        raise ValueError(f"The term {label!r} is constant in the rows used. Remove it.")
    weights = np.abs(np.linalg.solve(r_factor[:first, :first], r_factor[:first, first]))
    related_labels = [matrix.labels[i] for i in np.argsort(-weights) if weights[i] > 1e-6]
    raise ValueError(
        f"The term {label!r} is collinear with {format_values(related_labels, max_count=5)}, "
        "so their effects cannot be told apart. Remove one, or lower a spline's df."
    )
