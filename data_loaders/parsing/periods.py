"""Parsing of ISO weeks and of months, each of which becomes its first day."""

import re
from datetime import date

from data_loaders.parsing.column import Column

MONTH_NAMES = (
    "january february march april may june july august september october november december"
)
MONTHS = {
    name[:length]: number
    for number, name in enumerate(MONTH_NAMES.split(), start=1)
    for length in (3, 4, None)
}
YEAR = r"(?P<year>(?:1[7-9]|2[01])\d\d)"
ISO_WEEK = re.compile(rf"{YEAR}[- ]?w(?P<week>\d\d?)(?:-?(?P<weekday>[1-7]))?")
MONTH_PATTERNS = (
    re.compile(rf"{YEAR}[-/ m](?P<month>\d\d?|[a-z]+)"),
    re.compile(rf"(?P<month>\d\d?(?=[-/.])|[a-z]+)[-/. ]?{YEAR}"),
)


def parse_period_texts(column: Column) -> list[date | None] | None:
    """Return the first day of each value, or None unless most values are weeks or months."""
    texts = [str(text).casefold() for text in column.texts]
    weeks = [ISO_WEEK.fullmatch(text) for text in texts]
    if 2 * sum(map(bool, weeks)) > len(texts):
        days = [match and _build_week(match) for match in weeks]
        column.raise_for_invalid_values(
            [day is None for day in days],
            "has an invalid ISO week",
            "Write weeks as 2024-W05. If they are not ISO weeks, as CDC's weeks from Sunday are "
            "not, give the date of each week's first day.",
        )
        return days
    months = [MONTH_PATTERNS[0].fullmatch(x) or MONTH_PATTERNS[1].fullmatch(x) for x in texts]
    if 2 * sum(map(bool, months)) > len(texts):
        days = [match and _build_month(match) for match in months]
        column.raise_for_invalid_values(
            [day is None for day in days],
            "has an invalid month",
            "Write months as 2024-01, and ISO weeks as 2024-W05.",
        )
        return days
    return None


def _build_week(match: re.Match[str]) -> date | None:
    try:
        return date.fromisocalendar(
            int(match["year"]), int(match["week"]), int(match["weekday"] or 1)
        )
    except ValueError:
        return None


def _build_month(match: re.Match[str]) -> date | None:
    try:
        return date(int(match["year"]), MONTHS.get(match["month"]) or int(match["month"]), 1)
    except ValueError:
        return None
