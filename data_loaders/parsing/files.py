"""Reading, decompression and decoding of files, with size limits."""

import bz2
import gzip
import io
import json
import lzma
import os
import zipfile
import zlib
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path, PurePath
from typing import Any, Self

from data_loaders.parsing.text import format_list

type FilePath = str | os.PathLike[str]

MAX_FILE_BYTES = 2 * 10**9
MAX_UNZIPPED_BYTES = 2 * 10**9

# Keyed by signature, because R compresses its files without a suffix that shows it.
DECOMPRESSORS: dict[bytes, Callable[..., Any]] = {
    b"\x1f\x8b": gzip.open,
    **{b"BZh%d" % level: bz2.open for level in range(1, 10)},
    b"\xfd7zXZ": lzma.open,
}
DECOMPRESSION_ERRORS = (
    zipfile.BadZipFile,
    zlib.error,
    lzma.LZMAError,
    EOFError,
    OSError,
    RuntimeError,
)
# Among all encodings, a few accented names are too little text to tell the single-byte ones apart.
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "cp1252"]


class TooLargeError(ValueError):
    """A file is over one of the size limits."""


@dataclass(frozen=True)
class File:
    """A file's name and decompressed content."""

    name: str
    content: bytes

    @classmethod
    def read(cls, path: FilePath) -> Self:
        """Read the file at ``path``, or the only member if it is an archive."""
        files = cls.read_all(path)
        if len(files) != 1:
            raise ValueError(
                f"{Path(path).name} contains {len(files)} files "
                f"({format_list(f.name for f in files)}). "
                "Extract the archive, and pass the path of one file."
            )
        return files[0]

    @classmethod
    def read_all(cls, path: FilePath) -> list[Self]:
        """Read the file at ``path``, or all members if it is an archive."""
        path = Path(path).expanduser()
        check_size(path.name, path.stat().st_size, MAX_FILE_BYTES, "a file")
        content = path.read_bytes()
        try:
            members = _decompress_members(path, content)
        except DECOMPRESSION_ERRORS as error:
            raise ValueError(
                f"{path.name} cannot be decompressed ({error}). Download it again, or extract it."
            ) from error
        return [cls(name, content) for name, content in members.items()]

    @property
    def suffix(self) -> str:
        return PurePath(self.name).suffix.lower()

    def decode_text(self, encoding: str | None = None) -> str:
        """Return the content as text, without a byte-order mark."""
        import chardet

        codec = (
            encoding
            or chardet.detect(
                self.content,
                max_bytes=MAX_UNZIPPED_BYTES,
                include_encodings=ENCODINGS,
                no_match_encoding=None,
            )["encoding"]
        )
        if codec is None or "\0" in (text := self.content.decode(codec)):
            raise ValueError(
                f"{self.name} is not plain text in {encoding or 'UTF-8, UTF-16 or Windows-1252'}. "
                "Pass its encoding, such as encoding='cp1250', or save it as UTF-8."
            )
        return text.removeprefix("\N{BYTE ORDER MARK}")

    def encode_utf8(self, encoding: str | None = None) -> bytes:
        """Return the content as UTF-8, without a byte-order mark."""
        # ASCII is already UTF-8, and transcoding a large file takes as long as parsing it.
        if encoding is None and self.content.isascii() and b"\0" not in self.content:
            return self.content
        return self.decode_text(encoding).encode()

    def parse_json(self, encoding: str | None = None) -> Any:
        try:
            return json.loads(self.decode_text(encoding))
        except json.JSONDecodeError as error:
            raise ValueError(
                f"{self.name} is not valid JSON ({error}). Correct it, or download it again."
            ) from error


def check_size(name: str, size: int, limit: int, description: str) -> None:
    if size > limit:
        raise TooLargeError(
            f"{name} is over the limit of {limit / 1e9:g} GB for {description}. "
            "Split it, by year for example, and read the parts."
        )


def check_unzipped_size(name: str, size: int) -> None:
    check_size(name, size, MAX_UNZIPPED_BYTES, "unzipped data")


def _decompress_members(path: Path, content: bytes) -> dict[str, bytes]:
    suffix = path.suffix.lower()
    if suffix == ".zip" or content.startswith(b"PK\x03\x04"):  # a workbook is a zip file too
        with zipfile.ZipFile(io.BytesIO(content)) as archive:
            check_unzipped_size(path.name, sum(item.file_size for item in archive.infolist()))
            if suffix == ".zip":
                return {
                    name: archive.read(name) for name in archive.namelist() if _is_data_file(name)
                }
    for signature, decompress in DECOMPRESSORS.items():
        if content.startswith(signature):
            with decompress(io.BytesIO(content)) as stream:
                content = stream.read(MAX_UNZIPPED_BYTES + 1)
            check_unzipped_size(path.name, len(content))
            break
    return {path.stem if suffix in {".gz", ".bz2", ".xz"} else path.name: content}


def _is_data_file(member: str) -> bool:
    """Return False for directories, and for the hidden files that macOS adds to an archive."""
    return not member.endswith("/") and not PurePath(member).name.startswith(".")
