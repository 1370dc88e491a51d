"""Parsing of numeric columns, with checks for missing-value codes."""

import numpy as np
import pandas as pd

from data_loaders.missing_codes import find_suspected_codes
from data_loaders.parsing.floats import parse_replacement
from data_loaders.parsing.options import DECIMAL_SEPARATORS, Options
from data_loaders.parsing.table import Table
from data_loaders.parsing.text import as_text

MISSING_CODE_MESSAGE = "has a suspected code for missing values"


def raise_for_missing_codes(table: Table, name: str, values: pd.Series) -> None:
    """Raise for a suspected code in ``values``, and suggest ``replace`` to drop or keep it."""
    column = table.get_column(name)
    for code in find_unhandled_codes(values.to_numpy(), table.options, name):
        column_name = repr(column.cells.name)
        column.raise_for_invalid_rows(
            values == code,
            MISSING_CODE_MESSAGE,
            f"replace={{{column_name}: {{{as_text(code)}: None}}}} makes it missing, and "
            f"replace={{{column_name}: {{{as_text(code)}: {as_text(code)}}}}} keeps it.",
        )


def find_unhandled_codes(values: np.ndarray, options: Options, name: str) -> list[float]:
    """Return the suspected codes, except those that are replacement values in ``replace``."""
    replacement_values = options.get_replacements(name).values()
    allowed = {
        parse_replacement(new, separator)
        for new in replacement_values
        for separator in DECIMAL_SEPARATORS
    }
    allowed |= {float(np.float32(number)) for number in allowed if number is not None}
    return [code for code in find_suspected_codes(values) if code not in allowed]


def parse_measurements(table: Table, name: str) -> pd.Series:
    """Parse a DataFrame column, and raise for missing-value codes, which averaging would hide."""
    values = table.parse_floats(name)
    # Callers have no ``replace`` option, so plausible values such as 99.9 must be accepted.
    codes = [code for code in find_suspected_codes(values.to_numpy()) if not 0 < code < 999]
    table.get_column(name).raise_for_invalid_rows(
        values.isin(codes), MISSING_CODE_MESSAGE, "Set those values to NaN."
    )
    return values
