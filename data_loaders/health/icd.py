"""Diagnosis codes of the International Classification of Diseases, and ranges of them."""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache
from importlib.resources import files
from typing import NamedTuple, Self

from data_loaders.parsing.text import as_list

# Groups are the category and subdivision. Without a dot, some E and V codes fit both revisions.
CODE_PATTERNS = {
    9: re.compile(r"(\d{3}|V\d\d)\.?(\d{0,2})|(E0[0-3]\d|E[89]\d\d)\.?(\d?)"),
    10: re.compile(r"([A-Z]\d[0-9A-W]|QA\d)\.?([0-9A-Z]{0,4})"),
}
# The category that each lettered one follows in the ICD-10-CM tabular list of April 2026.
LISTED_AFTER = {
    "C4A": "C43",
    "C7A": "C75",
    "C7B": "C75",
    "D3A": "D36",
    "I1A": "I16",
    "I5A": "I52",
    "J4A": "J44",
    "M1A": "M08",
    "O9A": "O99",
    "QA0": "Q99",
    "Z3A": "Z36",
}
# Chapters that ICD-10-CM has extended beyond 99, by the range under which they are usually cited.
EXTENDED_CHAPTERS = {"O9A": ("O00", "O99"), "QA0": ("Q00", "Q99")}


class Code(NamedTuple):
    """A code in a form that sorts as the tabular list does."""

    category: str
    subdivision: str

    @classmethod
    def parse(cls, text: str, revision: int) -> Self | None:
        """Return None unless ``text`` is valid for ``revision``, including the index of any dot."""
        if re.fullmatch(r"\d{1,2}\.\d+", text):  # the dot shows how many leading zeros were lost
            text = text.rjust(len(text) + 3 - text.index("."), "0")
        # Strip trailing placeholders (x, dash) and dual-coding symbols (dagger, asterisk).
        text = re.sub(r"(?<=...)[-X †*+]+$", "", text.upper())
        if not (match := CODE_PATTERNS[revision].fullmatch(text)):
            return None
        category, subdivision = (part for part in match.groups() if part is not None)
        return cls(LISTED_AFTER.get(category, "") + category, subdivision)

    def truncate_to(self, other: Code) -> Code:
        """Return this code with its subdivision truncated to the length of ``other``'s."""
        return Code(self.category, self.subdivision[: len(other.subdivision)])


@dataclass(frozen=True)
class CodeRanges:
    """Inclusive ranges. Each end covers its subdivisions, so that 519 includes 519.9."""

    bounds: list[tuple[Code, Code]]

    @classmethod
    def parse(cls, ranges: str | Iterable[str], revision: int) -> Self:
        texts = (part for item in as_list(ranges) for part in str(item).split(","))
        bounds = [_parse_range(text, revision) for text in texts]
        for extra_category, (first, last) in EXTENDED_CHAPTERS.items():
            if any(low <= (first, "") and high >= (last, "") for low, high in bounds):
                bounds.append(_parse_range(extra_category, 10))
        return cls(bounds)

    def covers(self, code: Code) -> bool:
        """Return whether the ranges include ``code`` and all of its subdivisions."""
        if not self._overlaps(code):
            return False
        for low, high in self.bounds:
            is_partial_at_high = high != code and high.truncate_to(code) == code
            if low <= code and code.truncate_to(high) <= high and not is_partial_at_high:
                return True
        # The union of several ranges may cover it, as with I50.0-I50.4 and I50.5-I50.9.
        subcodes = (Code(code.category, code.subdivision + digit) for digit in "0123456789")
        return all(map(self.covers, subcodes))

    def partially_covers(self, code: Code) -> bool:
        """Return whether only some subdivisions of ``code`` are covered, as I50.1 does for I50."""
        return self._overlaps(code) and not self.covers(code)

    def _overlaps(self, code: Code) -> bool:
        return any(
            low.truncate_to(code) <= code and code.truncate_to(high) <= high
            for low, high in self.bounds
        )


def _parse_range(text: str, revision: int) -> tuple[Code, Code]:
    ends = [end.strip() for end in re.split("[-–—]", re.sub(r"\.[-–](?!\s*\w)", "", text))]
    low, high = Code.parse(ends[0], revision), Code.parse(ends[-1], revision)
    # Within a code, upper-case X is a literal, and lower-case x is an unsupported wildcard.
    has_inner_wildcard = any(re.match(r"[A-Z].*x\d", end) for end in ends)
    if (
        low is None
        or high is None
        or len(ends) > 2
        or low.truncate_to(high) > high
        or has_inner_wildcard
    ):
        raise ValueError(
            f"{text!r} is not an ICD-{revision} code or a range from low to high. "
            "Write ranges as in icd9='460-519' and icd10='J00-J99'. An x may only end a code."
        )
    # The tabular list's block "J40-J4A" continues after J4A, through asthma to J47.
    if low <= ("J40", "") and high == Code.parse("J4A", 10):
        high = Code("J47", "")
    # An upper bound of .9 includes the rest of its category, even letters, as in I21.A1.
    while high.subdivision.endswith("9") and low < high:
        parent = Code(high.category, high.subdivision[:-1])
        if low > Code(high.category, parent.subdivision + "0" * 4):
            break
        high = parent
    return low, high


@cache
def load_leading_zero_codes() -> dict[str, str]:
    """Return the ICD-9 codes that start with 0, keyed by the code without its leading zeros."""
    lines = (files("data_loaders") / "data" / "icd9_leading_zeros.txt").read_text().splitlines()
    codes = [code for line in lines if not line.startswith("#") for code in line.split()]
    return {code.lstrip("0"): code for code in codes}
