"""Column parsing and validation. Each error names the column and the first invalid rows."""

from typing import Any

import numpy as np
import pandas as pd

from data_loaders.local_dates import lacks_local_date
from zoo.arguments import format_suggestion, format_values


def as_frame(data: Any, date: str | None = None) -> pd.DataFrame:
    """Return a pandas copy of any table. A date index becomes the column ``date``."""
    if not isinstance(data, pd.DataFrame):
        import narwhals as nw

        table = nw.from_native(data, eager_only=True, pass_through=True)
        if not isinstance(table, nw.DataFrame):
            raise ValueError(
                f"Expected a pandas, Polars or Arrow table, not a {type(data).__name__}. "
                "To read a file, use data_loaders.read_daily."
            )
        data = table.to_pandas()
    if data.empty:
        raise ValueError("The table has no rows.")
    if isinstance(data.columns, pd.MultiIndex):
        raise ValueError(
            f"The table's columns have names in several levels, such as {data.columns[0]!r}, as "
            "agg() gives for a list of functions. Give each column one name, as in "
            "agg(deaths=('deaths', 'sum'))."
        )
    if date is not None and date not in data.columns:
        if date in data.index.names:
            return data.reset_index()
        if isinstance(data.index, pd.DatetimeIndex | pd.PeriodIndex):
            return data.rename_axis(date).reset_index()
    return data.copy()


def get_column(frame: pd.DataFrame, name: str) -> pd.Series:
    if not isinstance(name, str):
        raise ValueError(f"Name a column with text, not {name!r}.")
    if name not in frame.columns:
        raise ValueError(
            f"There is no column {name!r}.{format_suggestion(name, frame.columns)} "
            f"The columns are {format_values(frame.columns)}."
        )
    if list(frame.columns).count(name) > 1:
        raise ValueError(f"Two columns are named {name!r}. Rename or drop one.")
    return frame[name]


def raise_for_invalid_rows(values: pd.Series, is_invalid: Any, problem: str, advice: str) -> None:
    """Raise a ValueError that lists the first rows where `is_invalid` is true, if any."""
    invalid = values[np.asarray(is_invalid, dtype=bool)]
    if len(invalid):
        first_rows = zip(invalid.index[:3], invalid.iloc[:3].tolist(), strict=True)
        rows = ", ".join(
            f"row {_format_value(row)}: {_format_value(value, repr)}" for row, value in first_rows
        )
        suffix = f" and {len(invalid) - 3:,} more" if len(invalid) > 3 else ""
        raise ValueError(f"Column {values.name!r} {problem} ({rows}{suffix}). {advice}")


def _format_value(value: Any, formatter: Any = str) -> str:
    return f"{value:%Y-%m-%d}" if isinstance(value, pd.Timestamp) else formatter(value)


def coerce_to_floats(values: pd.Series) -> np.ndarray:
    """Convert `values` to floats, with NaN for non-numeric values."""
    convertible = values if values.dtype.kind in "biuf" else values.astype(object)
    return pd.to_numeric(convertible, errors="coerce").to_numpy(float, na_value=np.nan)


def is_non_numeric_text(values: pd.Series) -> bool:
    """Return whether no value is numeric. Text among numbers is a typo, not a category."""
    return values.dtype.kind in "OSU" and bool(np.isnan(coerce_to_floats(values)).all())


def is_categorical(values: pd.Series) -> bool:
    return is_non_numeric_text(values) or isinstance(values.dtype, pd.CategoricalDtype)


def parse_numeric(values: pd.Series) -> pd.Series:
    """Parse `values` as floats, with NaN for missing values."""
    if values.dtype.kind in "mM":
        raise ValueError(
            f"Column {values.name!r} holds dates or times, not numbers. For a trend, use `time`."
        )
    parsed = pd.Series(coerce_to_floats(values), values.index, name=values.name)
    raise_for_invalid_rows(
        values,
        parsed.isna() & values.notna(),
        "has text where numbers are needed",
        "Correct those values or leave them empty. For categories in a formula, use C(...).",
    )
    raise_for_invalid_rows(
        values, np.isinf(parsed), "is infinite", "Correct those values or leave them empty."
    )
    return parsed


def parse_counts(values: pd.Series) -> pd.Series:
    parsed = parse_numeric(values)
    raise_for_invalid_rows(
        values, parsed < 0, "has negative counts", "Leave a missing count empty."
    )
    raise_for_invalid_rows(
        values,
        parsed % 1 > 0,
        "has fractional counts",
        "Give whole counts, not rates; a population goes in expected=.",
    )
    return parsed


def require_complete(values: pd.Series) -> pd.Series:
    raise_for_invalid_rows(
        values, values.isna(), "has missing values", "Fill them in or drop those rows."
    )
    return values


def parse_required_numeric(frame: pd.DataFrame, name: str) -> pd.Series:
    return require_complete(parse_numeric(get_column(frame, name)))


def parse_labels(values: pd.Series) -> pd.Series:
    """Convert area or site names to strings, so that 37183, 37183.0 and "37183" are equal."""
    require_complete(values)
    if values.dtype.kind == "f" and _is_integer_valued(values):
        values = values.astype(int)
    return values.astype(str).str.strip()


def parse_dates(values: pd.Series) -> pd.Series:
    """Parse `values` as calendar dates, in their own time zone."""
    require_complete(values)
    if isinstance(values.dtype, pd.PeriodDtype):
        values = values.dt.to_timestamp()
    if isinstance(values.dtype, pd.ArrowDtype) and values.dtype.kind == "M":
        values = pd.Series(pd.DatetimeIndex(values), values.index, name=values.name)
    # Text is slow to parse, and the areas of a table share their dates.
    codes, distinct = np.arange(len(values)), values
    if values.dtype.kind != "M":
        codes, text = pd.factorize(values.astype(str))
        distinct = pd.Series(text)
    if (in_utc := lacks_local_date(distinct)[codes]).any():
        raise_for_invalid_rows(
            values.astype(str),
            in_utc,
            "has times in UTC, which may fall on another day locally",
            "Give the model the local zone, such as timezone='Australia/Sydney', or give plain "
            "dates. If days do begin at midnight in UTC, pass timezone='UTC'.",
        )
    parsed = values
    if values.dtype.kind != "M":
        # Accept only year-month-day: other orders are ambiguous, and a wrong one shifts lags.
        text = distinct.str.strip()
        is_year_first = text.str.match(r"\d{4}([-/.]\d\d?[-/.]\d\d?|\d{4})($|[ T])")
        day = text.str.replace(r"[ T].*", "", regex=True).where(is_year_first)
        parsed = pd.to_datetime(day, format="ISO8601", errors="coerce", cache=False).iloc[codes]
        raise_for_invalid_rows(
            values,
            parsed.isna().to_numpy(),
            "has values that are not year-month-day dates",
            "Read the file with data_loaders.read_daily, or use pandas.to_datetime(format=...).",
        )
    return pd.Series(
        pd.DatetimeIndex(parsed).tz_localize(None).normalize().as_unit("s"),
        index=values.index,
        name=values.name,
    )


def to_categorical(values: pd.Series) -> pd.Categorical:
    """Keep a categorical's level order, or else sort. The first level is the reference."""
    if isinstance(values.dtype, pd.CategoricalDtype):
        return values.array.remove_unused_categories()
    values = values.infer_objects()
    if values.dtype.kind == "f" and _is_integer_valued(values):
        values = values.astype(int)
    return pd.Categorical(values.astype(str) if values.dtype == object else values)


def _is_integer_valued(values: pd.Series) -> bool:
    return bool(np.all(values.to_numpy(float, na_value=np.nan) % 1 == 0))
