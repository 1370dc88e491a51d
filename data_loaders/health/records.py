"""Aggregation of individual deaths or visits to daily counts."""

from collections.abc import Iterable
from typing import Any

import numpy as np
import pandas as pd

from data_loaders.health.icd import CODE_PATTERNS, Code, CodeRanges, load_leading_zero_codes
from data_loaders.health.reporting_gaps import find_reporting_gaps, raise_for_gaps
from data_loaders.parsing.column import Column
from data_loaders.parsing.dates import parse_dates
from data_loaders.parsing.options import Options
from data_loaders.parsing.table import Table, TableSource
from data_loaders.parsing.text import as_list

MAX_AREA_DAYS = 50_000_000
GAP_ACTIONS = ("raise", "drop", "zero")


def daily_counts(
    records: TableSource,
    codes: str | Iterable[str],
    *,
    icd9: str | Iterable[str] | None = None,
    icd10: str | Iterable[str] | None = None,
    icd10_from: str | None = None,
    date: str = "date",
    area: str | None = None,
    days: Iterable[object] | None = None,
    gaps: str = "raise",
    zeros_kept: bool = False,
    **options: Any,
) -> pd.DataFrame:
    """Count the records of each day that have a diagnosis in the given ranges.

    ``records`` is a file or a DataFrame with a row for each death or visit, and ``codes`` names
    its columns of diagnoses. A record counts once, however many of them match. ``icd9="460-519"``
    and ``icd10="J00-J99"`` are inclusive ranges. A code's form shows its revision, except for some
    that start with E or V: those are ICD-10 from the date ``icd10_from`` on.

    Returns ``date``, ``area`` (if given) and ``count``, which is zero on a day without a case.
    ``days`` are the dates that the records cover; by default, all from the first to the last.
    ``zeros_kept=True`` disables the check for ICD-9 codes that have lost a leading zero.

    A run of days on which an area has no record of any cause, but should have had over 25, is a
    reporting gap. ``gaps="raise"`` raises an error, ``"drop"`` omits those rows, and ``"zero"``
    counts them as days without a case.
    """
    if gaps not in GAP_ACTIONS:
        raise ValueError(f"gaps must be one of {GAP_ACTIONS}, not {gaps!r}.")
    range_arguments = {9: icd9, 10: icd10}
    ranges = {
        revision: CodeRanges.parse(text, revision)
        for revision, text in range_arguments.items()
        if text
    }
    codes = as_list(codes)
    if not ranges or not codes:
        raise ValueError("codes= and one of icd9= and icd10= are required, as in icd10='I00-I99'.")
    expected = [date, *codes, *filter(None, [area])]
    table = Table.open(records, expected, Options(**options), only_expected=True)
    table.options.check_replaced_columns(table.names)
    dates = table.parse_dates(date)
    in_icd10_era = (
        None if icd10_from is None else dates >= _parse_date_argument(icd10_from, "icd10_from")[0]
    )
    is_case = np.zeros(len(dates), bool)
    columns = [table.get_column(name) for name in codes]
    if not any(text for column in columns for text in column.texts):
        raise ValueError(f"{table.source} has no code in {codes}. Check the names in codes=.")
    for column in columns:
        is_case |= _match_ranges(column, ranges, in_icd10_era)
    if 9 in ranges and not zeros_kept:
        _check_leading_zeros(columns, ranges[9])

    calendar = (
        pd.date_range(dates.min(), dates.max())
        if days is None
        else _parse_date_argument(days, "days")
    )
    area_index, areas = (
        pd.factorize(table.parse_areas(area), sort=True) if area else (0, pd.Index([""]))
    )
    size = len(areas) * len(calendar)
    if size > MAX_AREA_DAYS:
        raise ValueError(
            f"{len(areas):,} areas on {len(calendar):,} days are over the limit of "
            f"{MAX_AREA_DAYS:,} rows. Check area= and the dates, or count fewer at a time."
        )
    day = calendar.get_indexer(dates)
    if (day < 0).all():
        raise ValueError(f"No record is on one of days=. They run from {dates.min():%Y-%m-%d}.")
    area_day = area_index * len(calendar) + day
    counts = pd.DataFrame({"date": np.tile(calendar, len(areas))})
    if area:
        counts["area"] = np.repeat(areas, len(calendar))
    counts["count"] = np.bincount(area_day[is_case & (day >= 0)], minlength=size)
    if gaps == "zero":
        return counts

    all_causes = np.bincount(area_day[day >= 0], minlength=size).reshape(len(areas), -1)
    # Records outside days= reveal an area that reported only at other times.
    record_counts = np.bincount(np.broadcast_to(area_index, len(dates)))
    day_count = len(calendar.union(pd.date_range(dates.min(), dates.max())))
    is_gap = find_reporting_gaps(all_causes, record_counts / day_count)
    if gaps == "raise":
        raise_for_gaps(is_gap, calendar, areas)
    return counts[~is_gap.ravel()].reset_index(drop=True) if is_gap.any() else counts


def _parse_date_argument(value: object, argument: str) -> pd.DatetimeIndex:
    column = Column(pd.Series(as_list(value), name=argument), "The arguments", Options())
    return pd.DatetimeIndex(parse_dates(column)).unique().sort_values()


def _match_ranges(
    column: Column, ranges: dict[int, CodeRanges], in_icd10_era: pd.Series | None
) -> np.ndarray:
    numeric_values = [value for value in column.values if not isinstance(value, str | None)]
    if all(value % 1 == 0 for value in numeric_values):
        column.raise_for_invalid_values(
            [not isinstance(value, str | None) for value in column.values],
            "has integer codes, which lose leading zeros (038.9 becomes 389),",
            "Keep the codes as text: pass the file path to daily_counts, or read it with text=.",
        )
    codes = {n: [Code.parse(text or "", n) for text in column.texts] for n in CODE_PATTERNS}
    column.raise_for_invalid_values(
        [
            bool(text) and not any(parsed)
            for text, *parsed in zip(column.texts, *codes.values(), strict=True)
        ],
        "has a value that is not a single ICD code",
        "Restore any leading zeros, and use one column per code. "
        "If it marks a missing code, pass replace={code: None}.",
    )

    def expand_mask(mask: Iterable[bool]) -> np.ndarray:
        return column.expand_to_rows(list(mask), bool).to_numpy()

    is_valid_as = {revision: expand_mask(map(bool, codes[revision])) for revision in CODE_PATTERNS}
    is_ambiguous = is_valid_as[9] & is_valid_as[10]
    matches = {
        n: expand_mask(c is not None and ranges[n].covers(c) for c in codes[n]) for n in ranges
    }
    partial_matches = {
        n: expand_mask(c is not None and ranges[n].partially_covers(c) for c in codes[n])
        for n in ranges
    }
    if in_icd10_era is not None:
        takes_icd10 = in_icd10_era.to_numpy()
    else:
        takes_icd10 = np.full(len(is_ambiguous), 10 in ranges)
        if len(ranges) > 1:
            column.raise_for_invalid_rows(
                is_ambiguous & (matches[9] != matches[10]),
                "has a code that could be ICD-9 or ICD-10",
                "Pass the transition date, such as icd10_from='2015-10-01'.",
            )
    is_revision = {
        9: is_valid_as[9] & ~(is_ambiguous & takes_icd10),
        10: is_valid_as[10] & ~(is_ambiguous & ~takes_icd10),
    }
    for revision in CODE_PATTERNS.keys() - ranges.keys():
        column.raise_for_invalid_rows(
            is_revision[revision],
            f"has an ICD-{revision} code",
            f"Also pass icd{revision}= to count these records.",
        )
    for revision in ranges:
        column.raise_for_invalid_rows(
            is_revision[revision] & partial_matches[revision],
            f"has a code of which icd{revision}= covers only some subdivisions",
            f"Widen icd{revision}= to count it, or leave it out with replace={{'code': None}}.",
        )
    return np.any([is_revision[revision] & matches[revision] for revision in ranges], axis=0)


def _check_leading_zeros(columns: list[Column], ranges: CodeRanges) -> None:
    """Raise if lost leading zeros could change a count: 04149 (E. coli) becomes 4149 (cardiac)."""
    texts = {text for column in columns for text in column.texts if text and text[0].isdigit()}
    if any(text.startswith("0") or "." in text for text in texts):
        return

    def is_covered(text: str) -> bool:
        code = Code.parse(text, 9)
        return code is not None and ranges.covers(code)

    originals = load_leading_zero_codes()
    ambiguous_codes = {
        text for text in texts & originals.keys() if is_covered(text) != is_covered(originals[text])
    }
    for column in columns:
        if example := next((text for text in column.texts if text in ambiguous_codes), None):
            column.raise_for_invalid_values(
                [text in ambiguous_codes for text in column.texts],
                f"may have lost leading zeros, so that {example} was once {originals[example]},",
                "No ICD-9 code here starts with 0, as happens when a spreadsheet saves a file. "
                "Read the original file; or, if the codes are as recorded, pass zeros_kept=True.",
            )
