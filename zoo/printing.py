"""Text that prints in any encoding, such as the cp1252 of redirected output on Windows."""

import sys
import unicodedata

# Symbols in the package's equations. Always transliterated, since the text may go to any file.
TRANSLITERATIONS = str.maketrans({"−": "-", "Σ": "sum", "σ": "sigma"})
NEAREST_ASCII = {"×": "*", "–": "-", "°": "deg ", "µ": "u", "μ": "u", "±": "+/-"}


def make_printable(text: str) -> str:
    """Return `text` with a substitute for each character that standard output cannot encode."""
    encoding = getattr(sys.stdout, "encoding", None) or "utf-8"
    return "".join(
        _make_encodable(character, encoding) for character in text.translate(TRANSLITERATIONS)
    )


def _make_encodable(character: str, encoding: str) -> str:
    if character.encode(encoding, "ignore"):
        return character
    # Decomposition turns ₃ into 3, and ő into o and an accent.
    substitute = NEAREST_ASCII.get(character) or unicodedata.normalize("NFKD", character)
    encoded = substitute.encode(encoding, "ignore") or character.encode(
        encoding, "backslashreplace"
    )
    return encoded.decode(encoding)
