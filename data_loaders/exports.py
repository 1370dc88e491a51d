"""Removal of the metadata around the tables exported by CDC WONDER, UK-AIR and Open-Meteo.

The format is detected from the start of the file. Lines are blanked, not removed, so that row
numbers in errors and in ``skip_rows`` match the file.
"""

import csv
import io
import re

from data_loaders.parsing.files import File
from data_loaders.parsing.header import normalize_name

FIRST_LINE = re.compile(rb"[^\r\n]{0,1000}")
WONDER = re.compile(rb'\W*Notes[" ]*[\t,;]', re.IGNORECASE)
WONDER_FOOTER = re.compile(rb'^"?---"?[\t,;]*\r?$', re.MULTILINE)
WONDER_TOTAL = re.compile(rb'^"?Total"?[\t,;][^\r\n]*', re.MULTILINE)
UK_AIR = re.compile(rb".*data supplied by UK-AIR", re.IGNORECASE)
UK_AIR_HEADER = re.compile(rb'(?im)^([^\r\n]*)\r?\n([" ]*Date[" ]*([\t,;])[^\r\n]*)')
UK_AIR_END = re.compile(rb'^"?End"?[,;\s]*\Z', re.MULTILINE)
OPEN_METEO = re.compile(
    rb"(?i)(location_id\W+)?latitude\W+longitude\W+elevation\W+utc_offset_seconds\W*?([\t,;|])"
)
OPEN_METEO_HEADER = re.compile(rb'(?im)^[" ]*(location_id\W+)?time[" ]*[\t,;|]')
OPEN_METEO_TIME = re.compile(
    rb'(?m)^[" ]*(?:(\d+)[" ]*[\t,;|][" ]*)?[^\t,;|\n]+[T ]\d\d?:\d\d(?::\d\d)?(?=[" ]*[\t,;|])'
)


def strip_export_metadata(file: File, timezone: str | None) -> File:
    """Reduce a known export to one header and its data rows. Return other files unchanged."""
    first_line = FIRST_LINE.findall(file.content[:1000])[0]
    if WONDER.match(first_line):
        return File(file.name, _clean_wonder(file.content))
    if UK_AIR.match(first_line):
        return File(file.name, _clean_uk_air(file.content))
    # Allow a title above the signature: read as a plain table, times would lose their offsets.
    if signature := OPEN_METEO.search(file.content[:2000]):
        return File(file.name, _clean_open_meteo(file, signature[2], timezone))
    return file


def _clean_wonder(content: bytes) -> bytes:
    """Remove the footer, which starts at a line of dashes, and the rows with "Total" in Notes."""
    footer = WONDER_FOOTER.search(content)
    if footer is None:
        return content
    return WONDER_TOTAL.sub(b"", content[: footer.start()])


def _clean_uk_air(content: bytes) -> bytes:
    """Remove the final "End" line, and make the names that repeat by pollutant and site unique."""
    content = UK_AIR_END.sub(b"", content)
    match = UK_AIR_HEADER.search(content)
    if match is None:
        return content
    # Latin-1 returns every byte unchanged, so the file is still decoded only once, later.
    site_line, line, delimiter = (part.decode("latin-1") for part in match.groups())
    sites, names = csv.reader([site_line, line], delimiter=delimiter, skipinitialspace=True)
    header = io.StringIO()
    csv.writer(header, delimiter=delimiter, lineterminator="").writerow(
        _qualify_uk_air_names(sites, names)
    )
    return content[: match.start(2)] + header.getvalue().encode("latin-1") + content[match.end(2) :]


def _qualify_uk_air_names(sites: list[str], names: list[str]) -> list[str]:
    """Prefix each pollutant with its site, and each status or unit column with its pollutant.

    A site's name is in ``sites`` at the index of its first column.
    """
    sites_by_index = {i: site.strip() for i, site in enumerate(sites) if site.strip()}
    has_several_sites = len(sites_by_index) > 1 and 0 not in sites_by_index
    site, pollutant, unique_names = "", "", []
    for index, name in enumerate(names):
        site = sites_by_index.get(index, site)
        if normalize_name(name) in {"status", "unit"}:
            unique_names.append(f"{pollutant} {normalize_name(name)}")
        else:
            pollutant = f"{site} {name}" if has_several_sites and site and name else name
            unique_names.append(pollutant)
    return unique_names


def _clean_open_meteo(file: File, delimiter: bytes, timezone: str | None) -> bytes:
    """Blank the leading table of locations, and append each one's fixed UTC offset to its times."""
    content = b"\n".join(file.content.splitlines())
    header = OPEN_METEO_HEADER.search(content)
    if header is None:
        return file.content
    locations, table = content[: header.start()], content[header.start() :]
    suffixes = {}
    for line in locations.splitlines()[1:]:
        cells = [cell.strip(b'" ') for cell in line.split(delimiter)]
        location_id = cells.pop(0) if header[1] else b""
        if len(cells) < 5 or not re.fullmatch(rb"-?\d+", cells[3]):
            continue
        seconds, zone = cells[3:5]
        if zone in (b"GMT", b"UTC"):
            suffixes[location_id] = b"Z"
        else:
            suffixes[location_id] = _format_offset(int(seconds)) if timezone else b""

    def append_offset(time: re.Match[bytes]) -> bytes:
        suffix = suffixes.get(time[1] or b"")
        if suffix is None:
            raise ValueError(
                f"{file.name}: the table of locations has no utc_offset_seconds for the row "
                f"{time[0].decode()!r}. Download the file again."
            )
        return time[0] + suffix

    if timezone or any(suffixes.values()):
        table = OPEN_METEO_TIME.sub(append_offset, table)
    return b"\n" * locations.count(b"\n") + table


def _format_offset(seconds: int) -> bytes:
    hours, minutes = divmod(abs(seconds) // 60, 60)
    return f"{'-' if seconds < 0 else '+'}{hours:02}:{minutes:02}".encode()
