"""Detection of the header row, tolerant of preceding rows and of spelling differences."""

import re
from collections.abc import Collection, Sequence

HEADER_SEARCH_ROWS = 50
NOT_ALPHANUMERIC = re.compile(r"[\W_]+")


def normalize_name(name: object) -> str:
    """Return ``name`` casefolded, without spaces or punctuation."""
    return NOT_ALPHANUMERIC.sub("", str(name).casefold())


def find_header(rows: Sequence[Sequence[object]], expected: Collection[str]) -> int:
    """Return the index of the row with the most ``expected`` names, or of the first full row."""
    expected_keys = set(map(normalize_name, expected))
    nonblank_rows = [
        [cell for cell in row if str(cell).strip()] for row in rows[:HEADER_SEARCH_ROWS]
    ]
    keys = [set(map(normalize_name, row)) for row in nonblank_rows]
    if any(expected_keys & row for row in keys):
        max_match_count = max(len(expected_keys & row) for row in keys)
        candidates = [
            i for i, row in enumerate(keys) if len(expected_keys & row) == max_match_count
        ]
        # Counting alphabetic cells separates the header from a title such as "Date, 2024-01-31".
        return max(candidates, key=lambda i: sum(name[:1].isalpha() for name in keys[i]))
    max_width = max(map(len, nonblank_rows))

    def is_header_candidate(row: Sequence[object], cells: list[object]) -> bool:
        # Columns may lack a name, as the first does in files from R and pandas.
        is_alphabetic = all(normalize_name(cell)[:1].isalpha() for cell in cells)
        width = len(cells) + (bool(cells) and row[0] == "")
        return len(cells) == max_width or (is_alphabetic and width > max_width / 2)

    return next(i for i, cells in enumerate(nonblank_rows) if is_header_candidate(rows[i], cells))
