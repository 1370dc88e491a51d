"""Evaluation of formula expressions on a daily table, and the columns and lags they read."""

import operator
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import pandas as pd

from zoo.arguments import validate_integer
from zoo.design import columns
from zoo.design.daily import DailyTable
from zoo.design.formula.syntax import RANDOM_FUNCTIONS, Expression, parse

MAX_LAG = 366
BASIS_FUNCTIONS = ("C", "ns", "season", "crossbasis", *RANDOM_FUNCTIONS)
_EQUALITIES = {"==": operator.eq, "!=": operator.ne}
_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "**": operator.pow,
    "<": operator.lt,
    "<=": operator.le,
    ">": operator.gt,
    ">=": operator.ge,
    "log": np.log,
    "sqrt": np.sqrt,
    "I": operator.pos,
}


def evaluate(expression: Expression, table: DailyTable) -> pd.Series:
    head, arguments = expression.head, expression.arguments
    if head == "column":
        return table[arguments[0]]
    if head == "literal":
        return pd.Series(arguments[0], index=table.dates.index, name=expression.text)
    if head in BASIS_FUNCTIONS:
        raise ValueError(
            f"{expression.text} cannot go inside another function. Turn it inside out, "
            "as in ns(lag(x, 1), df=3)."
        )
    if head in ("lag", "lag_mean"):
        values = evaluate(arguments[0], table)
        if head == "lag":
            return table.lag(values, _get_call_lags(expression)[0]).rename(expression.text)
        means = evaluate_history(expression, table).mean(axis=1)
        return pd.Series(means, values.index, name=expression.text)
    operands = [evaluate(argument, table) for argument in arguments]
    present = np.all([operand.notna() for operand in operands], axis=0)
    if head in _EQUALITIES and all(map(is_text, operands)):
        result = _EQUALITIES[head](*(operand.astype(str).to_numpy() for operand in operands))
    else:
        with np.errstate(all="ignore"):
            function = (_ARITHMETIC | _EQUALITIES)[head]
            result = function(*(columns.parse_numeric(operand).to_numpy() for operand in operands))
    # Infinity marks an undefined result, which is an error only in a row that is used.
    result = np.where(present, np.where(np.isfinite(result), result, np.inf), np.nan)
    return pd.Series(result, operands[0].index, name=expression.text)


def is_lagged(name: Any) -> bool:
    """Return whether the column name `name` is a call of ``lag`` or ``lag_mean``."""
    return isinstance(name, str) and re.fullmatch(r"lag(_mean)?\(.*\)", name) is not None


def parse_single_expression(text: str) -> Expression:
    (expression, *factors), *terms = parse(text)
    if factors or terms:
        raise ValueError(f"{text!r} must be one column, or one call of lag or lag_mean.")
    return expression


def list_formula_columns(formula: str) -> list[str]:
    factors = [factor for term in parse(formula) for factor in term]
    return list(dict.fromkeys(name for factor in factors for name in iterate_columns(factor)))


def iterate_columns(expression: Expression) -> Iterator[str]:
    if expression.head == "column":
        yield expression.arguments[0]
    elif expression.head != "literal":
        for argument in expression.arguments:
            yield from iterate_columns(argument)


def is_text(values: pd.Series) -> bool:
    return values.dtype.kind in "OSU"


def get_call_options(call: Expression) -> list[Any]:
    return [setting.arguments[0] for setting in call.arguments[1:]]


def evaluate_history(call: Expression, table: DailyTable) -> np.ndarray:
    """Evaluate the first argument of `call` at each lag, with shape (row, lag)."""
    values = columns.parse_numeric(evaluate(call.arguments[0], table))
    return np.column_stack([table.lag(values, k) for k in _get_call_lags(call)])


def _get_call_lags(call: Expression) -> range:
    if call.head == "crossbasis":
        return range(
            validate_integer(f"lags in {call.text}", get_call_options(call)[0], 1, MAX_LAG) + 1
        )
    lags = [
        validate_integer(f"A lag in {call.text}", k, 0, MAX_LAG) for k in get_call_options(call)
    ]
    if lags[0] > lags[-1]:
        raise ValueError(f"In {call.text}, the first lag must not exceed the last.")
    return range(lags[0], lags[-1] + 1)


def get_column_lags(expression: Expression, name: str) -> set[int]:
    if expression.head in ("column", "literal"):
        return {0} if (expression.head, *expression.arguments) == ("column", name) else set()
    inner = {lag for argument in expression.arguments for lag in get_column_lags(argument, name)}
    shifts = (
        _get_call_lags(expression) if expression.head in ("lag", "lag_mean", "crossbasis") else [0]
    )
    return {lag + shift for lag in inner for shift in shifts}


def iterate_sources(expression: Expression) -> Iterator[Expression]:
    if expression.head in ("column", "lag", "lag_mean"):
        yield expression
    elif expression.head != "literal":
        for argument in expression.arguments:
            yield from iterate_sources(argument)
