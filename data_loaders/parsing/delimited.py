"""Parsing of CSV and TSV text into cells, indexed by spreadsheet row number."""

import csv
import io
import re
from collections.abc import Collection, Sequence
from itertools import islice
from typing import Any

import numpy as np
import pandas as pd

from data_loaders.parsing.header import HEADER_SEARCH_ROWS, find_header, normalize_name
from data_loaders.parsing.text import format_list

DELIMITERS = [",", ";", "\t", "|"]
SNIFFED_BYTES = 3_000
HEAD_BYTES = 100_000


def sniff_delimiter(data: bytes) -> str:
    from clevercsv import Sniffer

    sample = data[:SNIFFED_BYTES].decode(errors="ignore")
    dialect = Sniffer().sniff(sample, delimiters=DELIMITERS)
    return (dialect and dialect.delimiter) or ","


def read_cells(
    data: bytes,
    source: str,
    delimiter: str,
    expected: Collection[str],
    skip_rows: Collection[int],
    only_expected: bool,
    has_header: bool,
) -> tuple[pd.DataFrame, str]:
    """Return the cells below the header as text, and the title above it. ``data`` is UTF-8.

    Without a header, ``expected`` names the columns in their order.
    """
    if (spaced := f'{delimiter} "'.encode()) in data[:HEAD_BYTES]:
        data = data.replace(spaced, f'{delimiter}"'.encode())  # Arrow ignores quotes after spaces
    head = data[:HEAD_BYTES].decode(errors="ignore")
    lines = io.StringIO(head, newline="")
    reader = csv.reader(lines, delimiter=delimiter)
    rows = [(row, lines.tell()) for row in islice(reader, HEADER_SEARCH_ROWS)] or [([], 0)]
    header_index = find_header([row for row, _ in rows], expected) if has_header else -1
    names, header_end = rows[header_index] if has_header else (list(expected), 0)
    if not "".join(names).strip():
        raise ValueError(f"{source} is empty, or has no column names. Export or download it again.")
    title = head[: rows[header_index - 1][1]] if header_index > 0 else ""

    expected_keys = set(map(normalize_name, expected))
    column_indices = [
        i for i, name in enumerate(names) if only_expected and normalize_name(name) in expected_keys
    ]
    body = memoryview(data)[len(head[:header_end].encode()) :] or memoryview(b"\n")
    cells, ragged = _parse_rows(body, delimiter, len(names), column_indices or range(len(names)))
    first_row, row_count = header_index + 2, len(cells) + len(ragged)
    if _count_lines(body) > row_count:  # a cell spans lines
        _check_quotes(str(body, "utf-8"), source, delimiter, first_row)

    errors = [
        f"row {row} has {line.actual_columns}"
        for line in ragged
        if (row := first_row + line.number - 1) not in skip_rows and re.search(r"\w", line.text)
    ]
    if errors:
        raise ValueError(
            f"{source}: there are {len(names)} columns from row {max(header_index + 1, 1)} on, but "
            f"{format_list(errors, 3)}. Check that the file is complete, and that any cell with a "
            f"{delimiter!r} in it is quoted. Exclude notes with skip_rows=[...]."
        )
    cells.index = pd.RangeIndex(first_row, first_row + row_count).delete(
        [line.number - 1 for line in ragged]
    )
    return cells.rename(columns=lambda index: names[int(index)]), title


def _parse_rows(
    body: memoryview, delimiter: str, width: int, column_indices: Sequence[int]
) -> tuple[pd.DataFrame, list[Any]]:
    """Return the rows that have ``width`` cells, and Arrow's records of the other rows."""
    import pyarrow as pa
    from pyarrow import csv as arrow_csv

    columns = list(map(str, column_indices))
    ragged = []

    def record_invalid_row(line: Any) -> str:
        ragged.append(line)
        return "skip"

    table = arrow_csv.read_csv(
        pa.BufferReader(pa.py_buffer(body)),
        # Arrow reports the numbers of invalid rows only when single-threaded.
        arrow_csv.ReadOptions(use_threads=False, column_names=list(map(str, range(width)))),
        arrow_csv.ParseOptions(
            delimiter=delimiter,
            ignore_empty_lines=False,
            newlines_in_values=True,
            invalid_row_handler=record_invalid_row,
        ),
        arrow_csv.ConvertOptions(
            include_columns=columns,
            column_types=dict.fromkeys(columns, pa.large_string()),
            check_utf8=False,
        ),
    )
    return table.to_pandas(), ragged


def _count_lines(body: memoryview) -> int:
    """Count lines in cache-sized chunks, which is several times faster than a single pass."""
    chunks = np.array_split(np.frombuffer(body[:-1], np.uint8), 1 + len(body) // 500_000)
    return 1 + sum(int(np.count_nonzero(chunk == ord("\n"))) for chunk in chunks)


def _check_quotes(body: str, source: str, delimiter: str, row: int) -> None:
    """Raise for an unclosed quote, after which Arrow silently merges rows into one cell."""
    try:
        for _ in csv.reader(io.StringIO(body, newline=""), delimiter=delimiter, strict=True):
            row += 1
    except csv.Error as error:
        raise ValueError(
            f"{source}: a quote that opens in row {row} does not close. Close it or delete it."
        ) from error
