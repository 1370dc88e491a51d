"""The inputs of a formula's smooths, random walks and spatial effects."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import scipy

from zoo.arguments import validate_integer
from zoo.design import columns
from zoo.design.formula.syntax import Expression, get_call_arguments
from zoo.design.shapes import build_uniform_basis
from zoo.design.time_index import DAYS_PER_YEAR
from zoo.recorded import Choices

MAX_NODE_COUNT = 1_000
DEFAULT_SMOOTH_DF, TIME_DF_PER_YEAR = 10, 8
# The first value and the length of each calendar cycle. `weekday` counts from 0.
CYCLES = {"month": (1, 12), "doy": (1, 366), "weekday": (0, 7)}


@dataclass(frozen=True, eq=False, kw_only=True)
class StructuredTerm:
    """One of ``s``, ``rw1``, ``rw2`` and ``bym2``, at the rows used.

    Attributes:
        values: The first argument: numbers, or for ``bym2`` the areas' labels.
        groups: The levels of ``by``, each of which has effects of its own.
        knots: The knots of a smooth, or the values at which a walk has a level.
        period: The length of the cycle, if the term is cyclic.
    """

    function: str
    text: str
    values: pd.Series
    groups: pd.Series | None
    knots: np.ndarray
    period: float | None

    @property
    def order(self) -> int:
        """The order of the differences that a smooth or a walk penalises."""
        return 1 if self.function == "rw1" else 2

    @property
    def has_free_slope(self) -> bool:
        """Whether the prior leaves a line unpenalised, which is then an ordinary column."""
        return self.function in ("s", "rw2") and self.period is None

    def build_design_matrix(self) -> Any:
        """Return the sparse map from one group's levels to the rows, for a smooth or a walk."""
        # Only a prediction has values beyond the knots.
        x = self.values.to_numpy().clip(self.knots[0], self.knots[-1])
        if self.function != "s":
            entries = np.ones(len(x)), self.knots.searchsorted(x), np.arange(len(x) + 1)
            return scipy.sparse.csr_array(entries, (len(x), len(self.knots)))
        basis = build_uniform_basis(x, self.knots)
        if self.period is None:
            return basis
        size = len(self.knots) - 1
        return scipy.sparse.csr_array(
            (basis.data, basis.indices % size, basis.indptr), (len(x), size)
        )

    def build_slope_columns(self) -> dict[str, np.ndarray]:
        """Return the unpenalised line of each group, by label."""
        centred = self.values.to_numpy() - self.knots.mean()
        if self.groups is None:
            return {f"{self.text}[slope]": centred}
        levels = self.groups.cat.categories
        return {
            f"{self.text}[slope in {x}]": centred * (self.groups == x).to_numpy() for x in levels
        }


def create_structured_term(
    call: Expression, values: pd.Series, groups: pd.Series | None, choices: Choices, scope: str
) -> StructuredTerm:
    """`values` and `groups` are those of the first argument and of ``by``, at the rows used."""
    options, knots, period = get_call_arguments(call), np.empty(0), None
    if call.head == "bym2":
        values = columns.parse_labels(values)
    else:
        if not isinstance(options["cyclic"], bool):
            raise ValueError(f"cyclic in {call.text} must be True or False.")
        values = _parse_positions(values)
        start, period = _find_cycle(values) if options["cyclic"] else (None, None)
        recorded = choices.get_or_compute(
            "knots", scope + call.text, lambda: _compute_knots(call, values, start, period).tolist()
        )
        knots = np.array(recorded)
    if groups is not None:
        groups = pd.Series(columns.to_categorical(groups), name=groups.name)
    return StructuredTerm(
        function=call.head, text=call.text, values=values, groups=groups, knots=knots, period=period
    )


def _parse_positions(values: pd.Series) -> pd.Series:
    is_categorical = isinstance(values.dtype, pd.CategoricalDtype)
    if not columns.is_non_numeric_text(values):
        return columns.parse_numeric(values)
    if not (is_categorical and (values.cat.ordered or values.name == "weekday")):
        raise ValueError(
            f"A smooth or a random walk of {values.name!r} requires numbers, or an ordered "
            "pandas Categorical."
        )
    return values.cat.codes.astype(float).rename(values.name)


def _find_cycle(values: pd.Series) -> tuple[float, float]:
    """Return the start and the period: a calendar's, or the range plus the shortest step."""
    distinct = np.unique(values)
    start, period = CYCLES.get(str(values.name), (np.inf, 0))
    if start <= distinct[0] and distinct[-1] < start + period:
        return start, period
    return distinct[0], np.ptp(distinct) + np.diff(distinct).min()


def _compute_knots(
    call: Expression, values: pd.Series, start: float | None, period: float | None
) -> np.ndarray:
    distinct, min_count = np.unique(values), 2 if call.head == "rw1" else 3
    if len(distinct) < min_count:
        raise ValueError(f"{call.text} requires {min_count} distinct values; got {len(distinct)}.")
    if call.head != "s":
        if len(distinct) > MAX_NODE_COUNT or np.diff(distinct).min() < 1e-5 * np.ptp(distinct):
            raise ValueError(
                f"{call.text} has {len(distinct):,} distinct values. A random walk takes at most "
                f"{MAX_NODE_COUNT:,}, which must not be nearly equal. Round them, or use "
                f"s({values.name})."
            )
        return distinct
    if (df := get_call_arguments(call)["df"]) is None:
        # A smooth of time must follow the seasons, however long the series is.
        year_count = np.ptp(distinct) / DAYS_PER_YEAR if values.name == "time" else 0
        df = max(DEFAULT_SMOOTH_DF, round(TIME_DF_PER_YEAR * year_count))
    validate_integer(f"df in {call.text}", df, 4, MAX_NODE_COUNT)
    if start is None or period is None:
        return np.linspace(distinct[0], distinct[-1], df - 1)
    return np.linspace(start, start + period, df + 2)
