"""A model's table as validated arrays: the selected rows, and the column values at those rows."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd

from data_loaders.parsing.text import as_list
from zoo.arguments import validate_choice
from zoo.design import calendar, columns, periods
from zoo.design.adjacency import AreaGraph, build_area_graph
from zoo.design.daily import DailyTable, Rows
from zoo.design.formula.expressions import (
    evaluate,
    get_column_lags,
    is_lagged,
    list_formula_columns,
    parse_single_expression,
)
from zoo.design.formula.formula import Formula
from zoo.design.lags import parse_lags
from zoo.design.matrix import Matrix
from zoo.design.time_index import DAYS_PER_STEP, TimeIndex
from zoo.recorded import Choices

MIN_ROW_COUNT = 10
REFERENT_ADVICE = (
    "Each subject needs rows for referent days, and for the days at their lags. For a list of "
    "cases, use data_loaders.add_referent_days with the model's lags=."
)
# The keys under which a fit records the estimates that decide its structure.
PROCESS_AREAS_KEY = "areas with a process"
PERSISTENCE_STEP_KEY = "step of the persistence"
PERIOD_OFFSET_KEY = "offset for period lengths"


class History(NamedTuple):
    """An exposure by row and lag."""

    name: str
    lags: np.ndarray
    values: np.ndarray


class RowRoles(NamedTuple):
    """For predictions, the keys of the rows in a fit's likelihood, and of those to predict."""

    fitted: pd.MultiIndex
    predicted: pd.MultiIndex


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Design:
    """The rows at which every declared column is present, and the values there.

    `zoo.Model.select` creates one. ``design[name]`` returns a declared column as floats. An
    undeclared column cannot be read, so it is never stored in a saved fit.
    """

    data: pd.DataFrame
    outcome: str
    columns: Sequence[str] = ()
    formulas: Sequence[str] = ()
    lags: Mapping[str, Any] = field(default_factory=dict)
    strata_columns: Sequence[str] = ()
    date_column: str = "date"
    area_column: str | None = None
    # Lags and strata lie within subjects if there are any, and otherwise within areas.
    subject_column: str | None = None
    adjacency: pd.DataFrame | None = None
    expected: str | None = None
    trials: str | None = None
    lag_unit: str = "day"
    months: Sequence[int] | None = None
    holdout: Sequence[str] = ()
    country: str | None = None
    year_start: int | None = None
    outcome_is_count: bool = True
    choices: Choices = field(default_factory=Choices)
    # Whether the exposures are hypothetical, and so may be constant or collinear.
    is_counterfactual: bool = False
    # If there are any, rows to predict need no outcome, and terms keep the fit's centring.
    row_roles: RowRoles | None = None

    def including(self, *names: str) -> Self:
        """Return a copy that also declares the columns in `names`."""
        return replace(self, columns=[*self.columns, *names])

    # Accessors for `declare`.

    def __getitem__(self, name: str) -> np.ndarray:
        return columns.parse_numeric(self._get_selected_values(name)).to_numpy()

    def __len__(self) -> int:
        return len(self.rows)

    def categories(self, name: str) -> pd.Categorical:
        """Return a declared column, or a calendar variable such as ``"year"``, as categories."""
        return columns.to_categorical(self._get_selected_values(name))

    def matrix(self, formula: str) -> Matrix:
        """Return the design matrix of a declared formula, without an intercept."""
        self.formulas_read.add(formula)
        if formula not in self._matrices:
            self._matrices[formula] = self.formula(formula).matrix(self.rows.positions)
        return self._matrices[formula]

    def get_raw_inputs(self, formula: str) -> dict[str, np.ndarray]:
        """Return a declared formula's inputs before basis expansion, with factors as indicators."""
        self.formulas_read.add(formula)
        return self.formula(formula).get_raw_inputs(self.rows.positions)

    def history(self, name: str) -> History:
        """Return the column `name` at each of its declared lags."""
        validate_choice("A column with declared lags", name, self.lags)
        return History(name, parse_lags(self.lags[name]), self._lagged[name][self.rows.positions])

    @cached_property
    def date(self) -> pd.DatetimeIndex:
        """Each row's date."""
        return self.rows.dates

    @cached_property
    def area(self) -> pd.Index:
        """Each row's area, as text."""
        if self.subject_column is None:
            return self.rows.areas
        if self.area_column is None:
            return pd.Index([""]).repeat(len(self))
        return pd.Index(columns.parse_labels(self._get_selected_values(self.area_column)))

    def build_area_graph(self, areas: pd.Index | pd.Series, term: str) -> AreaGraph:
        """Return the neighbours of `areas`, for the spatial effect that `term` describes."""
        return build_area_graph(self.adjacency, pd.Index(areas).unique(), term)

    @property
    def row_index_text(self) -> str:
        """The indices of a row in the printed equations."""
        if self.subject_column is not None:
            return f"subject, {self.lag_unit}"
        return f"area, {self.lag_unit}" if self.date.has_duplicates else self.lag_unit

    @cached_property
    def strata(self) -> np.ndarray:
        """Each row's stratum, as a zero-based integer code."""
        return pd.factorize(self._stratum[self.rows.positions])[0]

    @cached_property
    def log_expected(self) -> np.ndarray:
        """The log of the expected counts plus any offset for month lengths, or else zeros."""
        if self.expected is None:
            return self._compute_period_offset()
        expected = columns.parse_numeric(self._get_selected_values(self.expected))
        columns.raise_for_invalid_rows(
            expected, expected <= 0, "is not above zero", "Drop those rows."
        )
        return np.log(expected.to_numpy()) + self._compute_period_offset()

    @cached_property
    def log_area_means(self) -> np.ndarray:
        """The log of the mean count in each row's area, plus any offset for month lengths."""
        training = self.training_rows
        outcomes = pd.Series(self[self.outcome][training])
        means = pd.Series(
            self.choices.get_or_compute(
                "estimates",
                "mean count by area",
                lambda: outcomes.groupby(self.area[training]).mean().to_dict(),
            )
        )
        if len(empty_areas := self.area.unique().difference(means.index[means > 0])):
            raise ValueError(f"The area {empty_areas[0]!r} has no {self.outcome}. Drop it.")
        return np.log(means[self.area].to_numpy()) + self._compute_period_offset()

    @property
    def needs_offset(self) -> bool:
        """Whether a model must add `log_expected`, because it is not zero."""
        return self.expected is not None or self.has_period_offset

    @cached_property
    def formulas_read(self) -> set[str]:
        """The formulas that have been passed to `matrix` or `get_raw_inputs`."""
        return set()

    # The rows' periods.

    @cached_property
    def outcome_positions(self) -> np.ndarray:
        """Indices into `table` of the rows that have an outcome, whether or not they are used."""
        return np.flatnonzero(self.table[self.outcome].notna() | self._is_predicted)

    @cached_property
    def outcome_time_index(self) -> TimeIndex:
        """The dates at `outcome_positions`, which tell the period that an outcome covers."""
        return TimeIndex.from_keys(self.table.keys[self.outcome_positions])

    @property
    def persistence_step(self) -> str:
        """The calendar unit in which an autoregression counts distances."""
        return self.choices.get_or_compute(
            "estimates", PERSISTENCE_STEP_KEY, lambda: self.outcome_time_index.step
        )

    @property
    def has_period_offset(self) -> bool:
        """Whether the offset includes log(days in the month / their mean)."""
        if not self.outcome_is_count or self.trials is not None:
            return False
        return self.choices.get_or_compute(
            "estimates", PERIOD_OFFSET_KEY, self._needs_period_offset
        )

    def get_structural_choices(self) -> dict[str, Any]:
        """Return the estimates to keep for simulated data, which must not change the structure."""
        keys = (PROCESS_AREAS_KEY, PERSISTENCE_STEP_KEY, PERIOD_OFFSET_KEY)
        return {key: x for key, x in self.choices.made["estimates"].items() if key in keys}

    def _needs_period_offset(self) -> bool:
        if self.outcome_time_index.step != "month":
            return False
        positions, expected = self.outcome_positions, None
        index, counts = self.outcome_time_index, self.table.get_floats(self.outcome)
        if np.nanmax(counts) <= 1:
            return False  # a binary outcome, whose link need not be a log
        if self.expected is not None:
            expected = self.table.get_floats(self.expected)
            positions = positions[expected[positions] > 0]
            index, expected = TimeIndex.from_keys(self.table.keys[positions]), expected[positions]
        return periods.needs_month_offset(index, counts[positions], expected)

    def _compute_period_offset(self) -> np.ndarray:
        if not self.has_period_offset:
            return np.zeros(len(self))
        index = self.outcome_time_index
        days = index.period_days[np.searchsorted(self.outcome_positions, self.rows.positions)]
        return np.log(days / (index.stride * DAYS_PER_STEP["month"]))

    # Row selection.

    @cached_property
    def table(self) -> DailyTable:
        """The full table, including rows that only supply lagged values."""
        table = DailyTable(
            *(self.data, self.date_column, self.subject_column or self.area_column, self.country),
            reads=self._list_source_columns(),
            lag_unit=self.lag_unit,
            choices=self.choices,
        )
        table.year_start = self.year_start or self._find_year_start(table)
        return table

    @cached_property
    def rows(self) -> Rows:
        required = self._get_required_values()
        if self.strata_columns:
            required["a case or a second day in its stratum"] = self._mask_uninformative_strata(
                required
            )
        rows = self.table.select(required, self.months)
        rows.require_min_count(MIN_ROW_COUNT, self._format_row_count_advice())
        return rows

    @cached_property
    def training_rows(self) -> np.ndarray:
        """Indices into `rows` of the rows in the likelihood: all except those in `holdout`."""
        held_out = pd.DatetimeIndex(self.holdout)
        if len(unknown := held_out.difference(self.table.dates)):
            raise ValueError(f"holdout has a date that is not in the data: {unknown[0]:%Y-%m-%d}.")
        if self.row_roles is not None:
            return np.flatnonzero(self.rows.keys.isin(self.row_roles.fitted))
        training = np.flatnonzero(~self.date.isin(held_out))
        if len(training) < MIN_ROW_COUNT:
            raise ValueError(f"Too few rows: holdout leaves {len(training)} to fit.")
        return training

    @cached_property
    def _is_predicted(self) -> np.ndarray:
        """For each row of `table`, whether it is to be predicted."""
        if self.row_roles is None:
            return np.zeros(len(self.table), bool)
        return self.table.keys.isin(self.row_roles.predicted)

    def count_unusable_rows(self, keys: pd.MultiIndex) -> dict[str, int]:
        """Return how many of the table's rows at `keys` are not used, by reason."""
        is_listed = self.table.keys.isin(keys)
        return self.table.select(self._get_required_values(), self.months, is_listed).dropped_counts

    @property
    def centres_columns(self) -> bool:
        """False for a counterfactual whose change the centring of a term would cancel."""
        return not self.is_counterfactual or self.row_roles is not None

    @property
    def training_keys(self) -> pd.MultiIndex:
        return self.rows.keys[self.training_rows]

    def get_area_training_rows(self, area: object = None) -> tuple[str, np.ndarray]:
        """Return the name and training rows of `area`, which defaults to the first area."""
        if self.subject_column is not None:
            raise ValueError(
                f"With subject={self.subject_column!r}, the rows are not one series of an area."
            )
        areas = self.area[self.training_rows]
        validate_choice("area", name := areas[0] if area is None else str(area), areas.unique())
        return name, self.training_rows[areas == name]

    def formula(self, text: str) -> Formula:
        validate_choice("A formula that `prepare` declares", text, self._formulas)
        return self._formulas[text]

    def is_confounder_formula(self, text: str) -> bool:
        """Return whether `text` is the model's ``confounders``, or adds terms to them."""
        return text == self.formulas[0] or text.startswith(f"{self.formulas[0]} + ")

    def share_formulas(self, original: Design, texts: Sequence[str]) -> None:
        """Take the formulas `texts` and their matrices from `original`, which has the same rows."""
        for text in texts:
            self._formulas[text] = original._formulas[text]
            self._matrices.pop(text, None)
            if text in original._matrices:
                self._matrices[text] = original._matrices[text]

    def get_sources(self, name: str) -> dict[str, set[int]]:
        """Return the lags read from each source column of `name`, e.g. ``lag_mean(temp, 0, 3)``."""
        if not is_lagged(name) or name in self.data:
            return {name: {0}}
        return {
            source: get_column_lags(parse_single_expression(name), source)
            for source in list_formula_columns(name)
        }

    def get_source_lags(self, name: str) -> dict[str, set[int]]:
        """Like `get_sources`, but over all the lags at which `name` is declared."""
        shifts = parse_lags(self.lags.get(name, 0)).tolist()
        return {
            source: {lag + shift for lag in lags for shift in shifts}
            for source, lags in self.get_sources(name).items()
        }

    def format_summary(self) -> dict[str, list[str]]:
        """Return the lines of a model's display, keyed by heading."""
        rows = str(self.rows)
        if held_out := len(self) - len(self.training_rows):
            rows += f"; {held_out:,} of those used are held out"
        span = f"{self.date.min():%Y-%m-%d} to {self.date.max():%Y-%m-%d}"
        sources = [f"{name}: {source}" for name, source in self.table.sources.items()]
        return {"Data": [rows, span, *self._describe_periods(), *sources]}

    def _describe_periods(self) -> list[str]:
        lines = [] if self.lag_unit == "day" else [f"lags count {self.lag_unit}s"]
        if self.has_period_offset:
            lines.append("month lengths: the offset includes log(days / mean days)")
        elif self.outcome_is_count and self.outcome_time_index.step == "month":
            lines.append("month lengths: no offset is added")
        return lines

    def _list_source_columns(self) -> list[str]:
        formula_columns = [name for text in self.formulas for name in list_formula_columns(text)]
        names = [*self.columns, *self.lags, *self._list_subject_areas()]
        source_columns = [source for name in names for source in self.get_sources(name)]
        return [
            self.outcome,
            *self._list_denominators(),
            *source_columns,
            *self.strata_columns,
            *formula_columns,
        ]

    def _list_subject_areas(self) -> list[str]:
        """Return the column of areas, if it is not a key of the table."""
        return [self.area_column] if self.subject_column and self.area_column else []

    def _list_denominators(self) -> list[str]:
        return [name for name in (self.expected, self.trials) if name is not None]

    def _find_year_start(self, table: DailyTable) -> int:
        has_outcome = table[self.outcome].notna().to_numpy()
        months = set(table.dates.dt.month[has_outcome].unique().tolist())
        return calendar.find_year_start(
            months if self.months is None else months & set(self.months)
        )

    def _get_selected_values(self, name: str) -> pd.Series:
        return self.get_table_column(name).iloc[self.rows.positions]

    def get_table_column(self, name: str) -> pd.Series:
        """Return a column, or an expression such as ``lag_mean(x, 0, 1)``, at all table rows."""
        if is_lagged(name) and name not in self.data:
            return evaluate(parse_single_expression(name), self.table)
        return self.table[name]

    def _get_required_values(self) -> dict[str, np.ndarray]:
        """Return the values that a row requires, keyed by the label that reports a missing one."""
        parse_outcome = columns.parse_counts if self.outcome_is_count else columns.parse_numeric
        outcomes = parse_outcome(self.table[self.outcome]).to_numpy()
        required = {self.outcome: np.where(self._is_predicted, 0, outcomes)}
        for name in (*self._list_denominators(), *self.columns, *self._list_subject_areas()):
            required[name] = self.get_table_column(name).to_numpy()
        required |= {f"{name} at some lag": values for name, values in self._lagged.items()}
        if self.strata_columns:
            required["a stratum"] = self._stratum
        for formula in self._formulas.values():
            formula.raise_if_uses_column(self.outcome, "the outcome")
            required |= formula.get_required_values()
        return required

    def _format_row_count_advice(self) -> str:
        if self.subject_column is not None:
            return REFERENT_ADVICE
        if not self.lags:
            return "Give more rows or fewer terms."
        if self.table.time_index.step != "day":
            return f"Give more rows or fewer lags; lags are in lag_unit={self.lag_unit!r}."
        return (
            "If the exposure is read only every third or sixth day, no day has consecutive lags: "
            "use a single lag, such as lags=[1], or zoo.LatentExposure, which fills the gaps."
        )

    @cached_property
    def _formulas(self) -> dict[str, Formula]:
        return {text: Formula(text, self.table) for text in self.formulas}

    @cached_property
    def _matrices(self) -> dict[str, Matrix]:
        return {}

    @cached_property
    def _lagged(self) -> dict[str, np.ndarray]:
        lagged = {}
        for name, lags in self.lags.items():
            values = columns.parse_numeric(self.get_table_column(name))
            lagged[name] = np.column_stack(
                [self.table.lag(values, lag) for lag in parse_lags(lags)]
            )
        return lagged

    @cached_property
    def _stratum(self) -> np.ndarray:
        """The stratum code of every row of `table`. Strata are nested within areas."""
        keys = [self.table[name].to_numpy() for name in as_list(self.strata_columns)]
        frame = pd.DataFrame(dict(enumerate([self.table.keys.codes[0], *keys])))
        return frame.groupby(list(frame)).ngroup().to_numpy(float)

    def _mask_uninformative_strata(self, required: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return NaN for rows whose stratum has no case or only one usable day, else 0."""
        usable = self.table.select(required, self.months).positions
        counts = pd.Series(required[self.outcome][usable]).groupby(self._stratum[usable])
        informative = (counts.transform("size") > 1) & (counts.transform("sum") > 0)
        flags = np.zeros(len(self.table))
        flags[usable[~informative.to_numpy()]] = np.nan
        return flags
