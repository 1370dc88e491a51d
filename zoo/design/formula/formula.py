"""A formula's design matrix. Lags use all rows; knots and levels use only the selected rows."""

import re
from collections.abc import Collection
from dataclasses import replace
from math import prod
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from zoo.arguments import validate_choice, validate_integer
from zoo.design import columns
from zoo.design.daily import DailyTable
from zoo.design.formula.expressions import (
    BASIS_FUNCTIONS,
    evaluate,
    evaluate_history,
    get_call_options,
    get_column_lags,
    is_text,
    iterate_columns,
    iterate_sources,
)
from zoo.design.formula.structured import StructuredTerm, create_structured_term
from zoo.design.formula.syntax import RANDOM_FUNCTIONS, STRUCTURED_FUNCTIONS, Expression, parse
from zoo.design.matrix import ColumnType, Matrix, check_size, compute_partial_sds
from zoo.design.splines import Basis, Spline
from zoo.design.time_index import DAYS_PER_YEAR


class Input(NamedTuple):
    """The input of one factor of a formula, before basis expansion."""

    values: pd.Series
    columns: list[str]
    lags: set[int]
    factor_column: str | None  # the column whose values are the factor's levels, if any


class Formula:
    """A parsed formula. ``scope`` namespaces recorded knots, for formulas on different rows."""

    def __init__(self, text: str, table: DailyTable, scope: str = "") -> None:
        self.text = text
        self._table, self._scope = table, scope
        terms = parse(text)
        self._terms = [term for term in terms if term[0].head not in RANDOM_FUNCTIONS]
        self._factors = list(dict.fromkeys(factor for term in terms for factor in term))
        self._values = {factor: evaluate(_get_argument(factor), table) for factor in self._factors}
        self._groups = {
            name: table[name] for factor in self._factors for name in _list_group_columns(factor)
        }
        self._histories = {
            factor: evaluate_history(factor, table)
            for factor in self._factors
            if factor.head == "crossbasis"
        }

    def get_required_values(self) -> dict[str, np.ndarray]:
        """Return the values that must be non-missing in a selected row, keyed by label."""
        required = {
            _get_argument(key).text: values.to_numpy() for key, values in self._values.items()
        }
        required |= {name: values.to_numpy() for name, values in self._groups.items()}
        return required | {f"a lag of {key.text}": x for key, x in self._histories.items()}

    def list_inputs(self) -> list[Input]:
        inputs = []
        for factor, values in self._values.items():
            names = list(dict.fromkeys(iterate_columns(_get_argument(factor))))
            lags = {lag for name in names for lag in get_column_lags(factor, name)}
            inner = _get_argument(factor)
            while inner.head == "lag":
                inner = inner.arguments[0]
            is_factor = inner.head == "column" and self._is_categorical(factor)
            inputs.append(Input(values, names, lags, names[0] if is_factor else None))
        return inputs + [Input(x, [name], {0}, name) for name, x in self._groups.items()]

    def list_smooth_inputs(self, rows: np.ndarray) -> list[tuple[str, pd.Series, list[pd.Series]]]:
        """Return each smooth's text, its input at `rows`, and the inputs that it interacts with."""
        inputs = []
        for factor in (x for x in self._factors if x.head in ("ns", "s", "rw1", "rw2")):
            if self._is_categorical(factor):
                continue
            others = [self._values[x] for t in self._terms if factor in t for x in t if x != factor]
            others += [self._groups[name] for name in _list_group_columns(factor)]
            values = columns.parse_numeric(self._values[factor].iloc[rows])
            inputs.append((factor.text, values, [other.iloc[rows] for other in others]))
        return inputs

    def raise_if_uses_column(self, name: str, role: str, lags: Collection[int] = (0,)) -> None:
        """Raise if a term reads the column `name` at any of `lags`.

        Effects hold the formula's terms constant, so those must not depend on the exposure.
        """
        for factor in self._factors:
            if get_column_lags(factor, name).intersection(lags):
                raise ValueError(
                    f"The term {factor.text!r} uses {name!r}, which is already {role} and so would "
                    f"be collinear with itself. Remove it, or use an earlier row's value, such as "
                    f"lag({name}, {max(lags) + 1})."
                )

    def matrix(self, rows: np.ndarray) -> Matrix:
        """Return the design matrix at ``rows``, without the intercept."""
        parts = [self._expand_factor(factor, rows) for factor in self._factors]
        groups = {
            factor.text[3:-1]: part
            for factor, part in zip(self._factors, parts, strict=True)
            if factor.head == "|"
        }
        structured_terms = [part for part in parts if isinstance(part, StructuredTerm)]
        matrix = self._build_fixed_columns(parts, len(rows))
        for term in (term for term in structured_terms if term.has_free_slope):
            matrix = _append_slopes(matrix, term)
        return replace(matrix, formula=self.text, groups=groups, structured_terms=structured_terms)

    def _build_fixed_columns(self, parts: list[Any], row_count: int) -> Matrix:
        from formulae import design_matrices
        from formulae.environment import Environment

        if not self._terms:
            return Matrix(np.empty((row_count, 0)), [], np.empty(0))
        index = {factor: position for position, factor in enumerate(self._factors)}
        # Sort each term's factors, or formulae treats a:b and b:a as different products.
        terms = [sorted(index[factor] for factor in term) for term in self._terms]
        check_size(row_count, sum(prod(_count_columns(parts[i]) for i in term) for term in terms))

        # formulae codes the contrasts. It receives only placeholder names, never the user's text.
        names = [f"part({i})" for i in range(len(parts))]
        design = design_matrices(
            " + ".join(":".join(names[i] for i in term) for term in terms),
            pd.DataFrame(index=range(row_count)),
            na_action="pass",
            env=Environment([]),
            extra_namespace={"part": lambda i: _create_placeholder(parts[i])},
        ).common.as_dataframe()
        descriptions = [self._describe_column(label, parts) for label in design.columns[1:]]
        values, scales = (
            design.to_numpy(float)[:, 1:],
            np.array([scale for _, scale in descriptions]),
        )
        if (has_units := scales != 1).any():
            # Powers of kelvins are nearly collinear, and need large coefficients that cancel.
            scales[has_units] = compute_partial_sds(values)[has_units]
        labels = [label for label, _ in descriptions]
        column_types = {
            label: self._classify_column(column, parts)
            for label, column in zip(labels, design.columns[1:], strict=True)
        }
        return Matrix(values, labels, scales, column_types=column_types)

    def _classify_column(self, label: str, parts: list[Any]) -> ColumnType:
        """Return the type of a column that formulae labels ``part(0)[2]:part(1)``."""
        indices = [int(index) for index in re.findall(r"part\((\d+)\)", label)]
        if len(indices) > 1:
            return "product"
        if not isinstance(parts[indices[0]], Matrix):
            return "indicator"
        return "basis" if self._factors[indices[0]].head in BASIS_FUNCTIONS else "slope"

    def get_raw_inputs(self, rows: np.ndarray) -> dict[str, np.ndarray]:
        """Return the inputs before any basis expansion or transform, with factors as indicators."""
        inputs: dict[str, np.ndarray] = {}
        for factor in self._factors:
            if self._is_categorical(factor):
                inputs |= _build_indicators(
                    self._values[factor].iloc[rows], _get_argument(factor).text
                )
                continue
            for source in iterate_sources(_get_argument(factor)):
                # Text can only be used in a comparison, so the comparison is the input.
                expression = (
                    _get_argument(factor) if is_text(evaluate(source, self._table)) else source
                )
                inputs[expression.text] = columns.parse_numeric(
                    evaluate(expression, self._table).iloc[rows]
                ).to_numpy()
            if factor in self._histories:
                inputs[f"mean of {factor.text}"] = self._histories[factor][rows].mean(axis=1)
        for name, values in self._groups.items():
            inputs |= _build_indicators(values.iloc[rows], name)
        return inputs

    def _is_categorical(self, factor: Expression) -> bool:
        if factor.head in BASIS_FUNCTIONS:
            is_walk_over_levels = factor.head in STRUCTURED_FUNCTIONS and columns.is_categorical(
                self._values[factor]
            )
            return factor.head in ("C", "|", "bym2") or is_walk_over_levels
        column_type = self._table.choices.get_or_compute(
            "column_types",
            self._scope + factor.text,
            lambda: _infer_column_type(self._values[factor]),
        )
        return column_type == "category"

    def _expand_factor(self, factor: Expression, rows: np.ndarray) -> Any:
        """Return the factor's columns, its categories or its `StructuredTerm`."""
        values = self._values[factor].iloc[rows]
        if values.dtype.kind == "f":
            undefined_advice = "Look for a log, root or division of zero or a negative number."
            columns.raise_for_invalid_rows(
                values, np.isinf(values), "is infinite or undefined", undefined_advice
            )
        groups = [self._groups[name].iloc[rows] for name in _list_group_columns(factor)]
        if factor.head == "|" and groups:
            return _combine_levels([values, *groups])
        if values.nunique() == 1:
            raise ValueError(f"The term {factor.text!r} is constant in the rows used. Remove it.")
        if factor.head in STRUCTURED_FUNCTIONS:
            by = groups[0] if groups else None
            return create_structured_term(factor, values, by, self._table.choices, self._scope)
        if self._is_categorical(factor):
            return columns.to_categorical(values)
        x = columns.parse_numeric(values).to_numpy()
        if factor.head == "ns":
            (df, knots), knot_values = get_call_options(factor), x
            if knots == "all":
                all_values = columns.parse_numeric(self._values[factor].replace(np.inf, np.nan))
                knots, knot_values = "quantile", all_values.dropna().to_numpy()
            if isinstance(knots, tuple):
                df = len(knots) + 1
            else:
                validate_choice("Unless it is 'all' or a list, knots", knots, ("quantile", "even"))
            validate_integer(f"df of the spline of {_get_argument(factor).text}", df, 1)
            spline = self._fit_spline(factor, Spline(df, knots), knot_values, ", or use C(...)")
            return Matrix.from_spline(factor.text, spline, x)
        if factor.head == "crossbasis":
            return self._build_cross_basis(factor, self._histories[factor][rows])
        if factor.head == "season":
            return _build_season_basis(
                factor.text, x, validate_integer("harmonics", get_call_options(factor)[0], 1, 182)
            )
        return Matrix(x[:, None], [factor.text], np.array([x.std()]))

    def _fit_spline(
        self, factor: Expression, spline: Spline, x: np.ndarray, alternative: str = ""
    ) -> Basis:
        label, name = self._scope + factor.text, _get_argument(factor).text
        advice = f"Add knots='even' to {factor.text}{alternative}."
        return spline.fit_as_in_r(self._table.choices, label, name, x, advice)

    def _build_cross_basis(self, factor: Expression, history: np.ndarray) -> Matrix:
        """Return the tensor product of natural splines in value and in lag (log-spaced knots)."""
        _, df, lag_df, spacing = get_call_options(factor)
        if isinstance(spacing, tuple):
            df = len(spacing) + 1
        else:
            validate_choice(f"knots in {factor.text}", spacing, ("quantile", "even"))
        if not np.isfinite(history).all():
            raise ValueError(f"{factor.text} is infinite or undefined at some lag.")
        lags, label = np.arange(history.shape[1]), self._scope + factor.text
        validate_integer(f"lag_df in {factor.text}", lag_df, 2, len(lags))
        check_size(len(history), validate_integer(f"df in {factor.text}", df, 1) * lag_df)
        curve = self._fit_spline(factor, Spline(df, spacing), history[:, 0])
        lag_basis = Spline(lag_df).fit(
            self._table.choices, f"lags of {label}", lags, (0, lags[-1]), intercept=True
        )
        crossed = curve(history).mT @ lag_basis(lags)
        labels = [f"{factor.text}[{i + 1},{j + 1}]" for i, j in np.ndindex(df, lag_df)]
        return Matrix.from_unitless(crossed.reshape(len(history), -1), labels)

    def _describe_column(self, label: str, parts: list[Any]) -> tuple[str, float]:
        """Return the display label and scale of the formulae column ``part(0)[2]:part(1)``."""
        names, scale = [], 1.0
        for component in label.split(":"):
            position, _, subscript = component.removeprefix("part(").partition(")")
            part, column_index = parts[int(position)], int(subscript.strip("[]") or 0)
            if isinstance(part, Matrix):
                names.append(part.labels[column_index])
                scale *= part.scales[column_index]
            else:
                names.append(
                    f"{self._factors[int(position)].text}[{part.categories[column_index]}]"
                )
        return ":".join(names), scale


def _list_group_columns(factor: Expression) -> list[str]:
    """Return the column of ``by``, or the columns after the first in ``(1|a:b)``."""
    arguments = factor.arguments[1:] if factor.head in RANDOM_FUNCTIONS else ()
    return [x.arguments[0] for x in arguments if x.head == "column"]


def _combine_levels(factors: list[pd.Series]) -> pd.Categorical:
    """Return a level for each combination of `factors` that occurs, labelled as "a:b"."""
    keys = pd.MultiIndex.from_arrays([columns.to_categorical(x) for x in factors])
    codes, combinations = keys.factorize(sort=True)
    return pd.Categorical.from_codes(codes, [":".join(map(str, x)) for x in combinations])


def _build_indicators(values: pd.Series, name: str) -> dict[str, np.ndarray]:
    levels = columns.to_categorical(values)
    # A two-level factor needs only one indicator.
    codes = range(len(levels.categories) == 2, len(levels.categories))
    return {f"{name}[{levels.categories[x]}]": (levels.codes == x).astype(float) for x in codes}


def _append_slopes(matrix: Matrix, term: StructuredTerm) -> Matrix:
    """Append the term's unpenalised lines, less one if the formula has that line already."""
    group_count = 1 if term.groups is None else len(term.groups.cat.categories)
    check_size(len(matrix.values), len(matrix.labels) + group_count)
    slopes = list(term.build_slope_columns().items())[term.values.name in matrix.labels :]
    parts = [Matrix(x[:, None], [label], np.array([term.values.std()])) for label, x in slopes]
    return replace(Matrix.join([matrix, *parts]), column_types=matrix.column_types)


def _count_columns(part: Matrix | pd.Categorical) -> int:
    return len(part.labels) if isinstance(part, Matrix) else len(part.categories) - 1


def _infer_column_type(values: pd.Series) -> str:
    return "category" if columns.is_categorical(values) else "number"


def _create_placeholder(part: Matrix | pd.Categorical) -> np.ndarray | pd.Series:
    if isinstance(part, Matrix):
        return part.values
    codes = [str(code) for code in range(len(part.categories))]
    return pd.Series(pd.Categorical.from_codes(part.codes, codes, ordered=True))


def _build_season_basis(label: str, day_of_year: np.ndarray, harmonics: int) -> Matrix:
    angle = 2 * np.pi * day_of_year / DAYS_PER_YEAR
    fourier_terms = {
        f"{label}[{wave.__name__}{order if harmonics > 1 else ''}]": wave(order * angle)
        for order in range(1, harmonics + 1)
        for wave in (np.sin, np.cos)
    }
    return Matrix.from_unitless(np.column_stack(list(fourier_terms.values())), list(fourier_terms))


def _get_argument(factor: Expression) -> Expression:
    return factor.arguments[0] if factor.head in BASIS_FUNCTIONS else factor
