"""Readers for the formats that store column types: Excel, Parquet, Stata, SAS and R."""

import io
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import pandas as pd

from data_loaders.parsing.files import File, TooLargeError, check_unzipped_size
from data_loaders.parsing.header import HEADER_SEARCH_ROWS, find_header, normalize_name
from data_loaders.parsing.optional import import_optional
from data_loaders.parsing.options import Options
from data_loaders.parsing.text import format_list

type Tables = dict[str, pd.DataFrame]

WORKBOOKS = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
R_DATA_FRAMES = ("tbl_df", "spec_tbl_df", "grouped_df", "data.table")
BYTES_PER_CELL = 8
# OLE, zip, and XML or HTML.
XLS_SIGNATURES = (b"\xd0\xcf\x11\xe0", b"PK", b"<")


def has_typed_format(file: File) -> bool:
    """Check the suffix, and for ``.xls`` the signature: CDC WONDER and others use it for text."""
    if file.suffix == ".xls":
        return file.content.startswith(XLS_SIGNATURES)
    return file.suffix in TYPED_READERS


def read_typed(file: File, expected: Collection[str], options: Options) -> tuple[pd.DataFrame, str]:
    """Return the cells of the only table, or of ``sheet``, and any title above the header."""
    try:
        tables = TYPED_READERS[file.suffix](file, options)
    except ModuleNotFoundError, TooLargeError:
        raise
    except Exception as error:  # each library has its own exceptions for a damaged file
        raise ValueError(
            f"{file.name} cannot be read as a {file.suffix} file ({error}). Check that its "
            "extension matches its format, or export it again."
        ) from error
    tables = {name: cells for name, cells in tables.items() if not cells.empty}
    if not tables:
        raise ValueError(f"{file.name} contains no table with data. Export it again.")
    if options.sheet is None:  # a sheet of notes has none of the expected names
        candidates = [
            name for name in tables if _has_expected_name(tables[name], expected)
        ] or list(tables)
    else:
        candidates = [name for name in tables if name == options.sheet]
    if len(candidates) != 1:
        raise ValueError(
            f"{file.name} contains {format_list(map(repr, tables), 20)}. Select one with sheet=."
        )
    (name,) = candidates
    cells = tables[name].set_axis(pd.RangeIndex(1, len(tables[name]) + 1))
    if file.suffix not in WORKBOOKS:
        return cells, ""
    head = cells.iloc[:HEADER_SEARCH_ROWS].to_numpy()
    header_index = find_header(head.tolist(), expected)
    title = " ".join(map(str, head[:header_index].ravel()))
    return cells.iloc[header_index + 1 :].set_axis(head[header_index], axis=1), title


def _has_expected_name(cells: pd.DataFrame, expected: Collection[str]) -> bool:
    head = [*cells.columns, *cells.iloc[:HEADER_SEARCH_ROWS].to_numpy().ravel()]
    return not set(map(normalize_name, head)).isdisjoint(map(normalize_name, expected))


def _read_workbook(file: File, options: Options) -> Tables:
    import_optional("python_calamine")
    raw_options = {"header": None, "dtype": object, "na_filter": False}
    return pd.read_excel(
        io.BytesIO(file.content), sheet_name=None, engine="calamine", **raw_options
    )


def _read_parquet(file: File, options: Options) -> Tables:
    from pyarrow import parquet

    metadata = parquet.read_metadata(io.BytesIO(file.content))
    check_unzipped_size(file.name, metadata.num_rows * metadata.num_columns * BYTES_PER_CELL)
    return {file.name: reset_named_index(pd.read_parquet(io.BytesIO(file.content)))}


def _read_stata_or_sas(file: File, options: Options) -> Tables:
    reader = {".dta": "read_dta", ".xpt": "read_xport", ".sas7bdat": "read_sas7bdat"}[file.suffix]
    read = getattr(import_optional("pyreadstat"), reader)
    # Stata stores a category as a labelled number, which would be read as a measurement.
    labels = {"apply_value_formats": True} if file.suffix == ".dta" else {}
    return {file.name: read(io.BytesIO(file.content), encoding=options.encoding, **labels)[0]}


def _read_r_data(file: File, options: Options) -> Tables:
    rdata = import_optional("rdata")
    classes = dict(rdata.conversion.DEFAULT_CLASS_MAP)
    classes |= {
        "Date": _convert_r_dates,
        "IDate": _convert_r_dates,
        "POSIXct": _convert_r_times,
        "integer64": _convert_r_int64,
    }
    classes |= dict.fromkeys(R_DATA_FRAMES, classes["data.frame"])
    parsed = rdata.parser.parse_data(file.content, extension=file.suffix)
    content = rdata.conversion.convert(
        parsed, classes, default_encoding=options.encoding or "utf-8"
    )
    objects = content if isinstance(content, dict) else {file.name: content}
    return {str(name): item for name, item in objects.items() if isinstance(item, pd.DataFrame)}


def _convert_r_dates(days: Any, attributes: Any) -> pd.DatetimeIndex:
    return pd.to_datetime(np.ma.filled(days.astype(float), np.nan), unit="D")


def _convert_r_times(seconds: Any, attributes: Any) -> pd.DatetimeIndex:
    zone = next(iter(attributes.get("tzone", [])), "") or "UTC"
    return pd.to_datetime(seconds, unit="s", utc=True).tz_convert(str(zone))


def _convert_r_int64(doubles: Any, attributes: Any) -> pd.arrays.IntegerArray:
    """Decode integer64, which R stores in the bits of a double. The minimum integer is NA."""
    integers = np.ma.getdata(doubles).astype(np.float64).view(np.int64)
    return pd.arrays.IntegerArray(integers, integers == np.iinfo(np.int64).min)


def reset_named_index(frame: pd.DataFrame) -> pd.DataFrame:
    """Move named index levels, such as dates, into columns."""
    named = [name for name in frame.index.names if name is not None and name not in frame]
    return frame.reset_index(named) if named else frame


TYPED_READERS: dict[str, Callable[[File, Options], Tables]] = {
    **dict.fromkeys(WORKBOOKS, _read_workbook),
    **dict.fromkeys([".parquet", ".pq"], _read_parquet),
    **dict.fromkeys([".dta", ".xpt", ".sas7bdat"], _read_stata_or_sas),
    **dict.fromkeys([".rds", ".rda", ".rdata"], _read_r_data),
}
