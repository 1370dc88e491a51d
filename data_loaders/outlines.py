"""Named polygons in longitude and latitude, from GeoJSON or a shapefile."""

import io
import logging
import re
from collections import Counter
from collections.abc import Mapping
from pathlib import Path, PurePath
from typing import Any

import numpy as np

from data_loaders.parsing.files import File, FilePath
from data_loaders.parsing.header import normalize_name
from data_loaders.parsing.optional import import_optional
from data_loaders.parsing.text import as_list, as_text, format_list, normalize_text

type Feature = dict[str, Any]

SHAPEFILE_PARTS = {".shp", ".dbf", ".prj", ".cpg"}
GEOGRAPHIC_CRS_CODES = ("CRS84", "4326", "4269")
MAX_DEGREES = np.array([180, 90])
# Rounding puts some vertices just beyond the antimeridian or a pole.
DEGREE_TOLERANCE = 1e-5

# pyshp logs every ring whose orientation it corrects. Without a handler, that goes to stderr.
logging.getLogger("shapefile").addHandler(logging.NullHandler())


def read_outlines(
    path: FilePath, name: str, where: Mapping[str, Any] | None = None, encoding: str | None = None
) -> dict[str, Any]:
    """Return a valid Shapely polygon, in degrees, for each value of the field ``name``.

    The file is GeoJSON or a shapefile, and ``where={"STATE": "37"}`` keeps some of its features.
    """
    source = Path(path).name
    if Path(path).suffix.lower() in {".shp", ".zip"}:
        features, crs = _read_shapefile(Path(path).expanduser(), encoding)
    else:
        features, crs = _read_geojson(File.read(path), encoding)

    for field, requested in (where or {}).items():
        values, selected = (
            _get_field_values(features, field, source),
            set(map(as_text, as_list(requested))),
        )
        if absent := sorted(selected - set(values)):
            raise ValueError(
                f"{source} has no feature whose {field} is {format_list(absent)}. "
                f"Choose from: {format_list(sorted(set(values)), 20)}."
            )
        features = [item for item, value in zip(features, values, strict=True) if value in selected]

    names = _get_field_values(features, name, source)
    if "" in names:
        raise ValueError(f"{source}: feature {names.index('') + 1} has no {name}. Add a value.")
    if repeated := [area for area, count in Counter(names).items() if count > 1]:
        raise ValueError(
            f"{source}: several features share a {name}: {format_list(repeated)}. Name the areas "
            "by a field that is unique, choose some with where={'field': 'value'}, or "
            "merge the parts."
        )
    return {
        area: _build_polygon(feature, crs, f"{source}: {area}")
        for area, feature in zip(names, features, strict=True)
    }


def _read_geojson(file: File, encoding: str | None) -> tuple[list[Feature], Any]:
    match document := file.parse_json(encoding):
        case {"features": [_, *_] as features}:
            pass
        case {"type": "Feature"}:
            features = [document]
        case _:
            raise ValueError(f"{file.name} contains no GeoJSON features. Export the areas again.")
    crs_name = (document.get("crs") or {}).get("properties", {}).get("name", "CRS84")
    is_geographic = crs_name.endswith(GEOGRAPHIC_CRS_CODES)
    return features, None if is_geographic else _create_wgs84_transformer(crs_name, file.name)


def _read_shapefile(path: Path, encoding: str | None) -> tuple[list[Feature], Any]:
    shapefile = import_optional("shapefile")
    files = File.read_all(path)
    if path.suffix.lower() == ".shp":
        siblings = [other for other in path.parent.iterdir() if other.stem == path.stem]
        files += [File.read(o) for o in siblings if o.suffix.lower() in SHAPEFILE_PARTS - {".shp"}]
    stems = [PurePath(file.name).stem for file in files if file.suffix == ".shp"]
    parts = {file.suffix: file for file in files if [PurePath(file.name).stem] == stems}
    if not {".shp", ".dbf", ".prj"} <= parts.keys():
        raise ValueError(
            f"{path.name} needs one .shp file, with its .dbf (the names) and its .prj (the "
            "coordinate system) in the same directory or archive."
        )
    declared_encoding = _get_codec_name(parts[".cpg"].decode_text()) if ".cpg" in parts else "utf-8"
    try:
        reader = shapefile.Reader(
            shp=io.BytesIO(parts[".shp"].content),
            dbf=io.BytesIO(parts[".dbf"].content),
            encoding=encoding or declared_encoding,
        )
        shapes = list(reader.iterShapes())
        # Read by index, because pyshp before 3.2 skips a deleted record but not its shape.
        records = [reader.record(index) for index in range(reader.numRecords or 0)]
    except Exception as error:  # pyshp raises struct, codec and custom exceptions
        raise ValueError(
            f"{path.name} cannot be read as a shapefile ({error}). If its names have accents, "
            "pass their encoding, such as encoding='cp1252'. Otherwise download it again."
        ) from error
    if len(shapes) != len(records):
        raise ValueError(
            f"{path.name} has {len(shapes)} outlines but {len(records)} rows in its .dbf, so they "
            "cannot be paired. Download or export it again."
        )
    features = [
        {"properties": record.as_dict(), "geometry": shape}
        for shape, record in zip(shapes, records, strict=True)
        if record is not None
    ]
    return features, _create_wgs84_transformer(parts[".prj"].decode_text(), path.name)


def _get_codec_name(code_page: str) -> str:
    """Translate Esri's spellings in a .cpg file, such as 88591, ANSI 1252 and 65001."""
    code_page = code_page.strip()
    if iso_part := re.fullmatch(r"(?i)(?:ISO ?)?8859-?(\d+)", code_page):
        return f"iso8859-{iso_part[1]}"
    if number := re.fullmatch(r"(?i)(?:ANSI |OEM )?(\d+)", code_page):
        return f"cp{number[1]}"
    return code_page or "utf-8"


def _create_wgs84_transformer(crs_name: str, source: str) -> Any:
    """Return a transformer from ``crs_name`` to longitude and latitude."""
    pyproj = import_optional("pyproj")
    try:
        return pyproj.Transformer.from_crs(crs_name, "EPSG:4326", always_xy=True)
    except pyproj.exceptions.ProjError as error:
        raise ValueError(
            f"{source} has an unknown coordinate system. Export it in WGS 84 (EPSG:4326)."
        ) from error


def _get_field_values(features: list[Feature], field: str, source: str) -> list[str]:
    records = [{"id": item.get("id")} | (item.get("properties") or {}) for item in features]
    fields = list(dict.fromkeys(name for record in records for name in record))
    matches = (
        [field]
        if field in fields
        else [name for name in fields if normalize_name(name) == normalize_name(field)]
    )
    if len(matches) != 1:
        raise ValueError(
            f"{source} has no field {field!r}. Choose from: {format_list(fields, 30)}."
        )
    values = [record.get(matches[0]) for record in records]
    return ["" if value is None else normalize_text(as_text(value)) for value in values]


def _build_polygon(feature: Feature, transformer: Any, label: str) -> Any:
    import shapely

    try:
        outline = shapely.force_2d(shapely.geometry.shape(feature["geometry"]))
    except Exception as error:  # Shapely and pyshp raise many exception types
        raise ValueError(f"{label} has no readable outline. Export the areas again.") from error
    if transformer:
        outline = shapely.transform(outline, transformer.transform, interleaved=False)
    if not (np.abs(shapely.get_coordinates(outline)) <= MAX_DEGREES + DEGREE_TOLERANCE).all():
        raise ValueError(
            f"{label} is not in degrees of longitude and then latitude. "
            "Export the areas in WGS 84 (EPSG:4326)."
        )
    outline = shapely.transform(outline, lambda points: points.clip(-MAX_DEGREES, MAX_DEGREES))
    outline = shapely.make_valid(outline, method="structure", keep_collapsed=False)
    if not outline.area:
        raise ValueError(f"{label} is not a polygon. Export the outlines of the areas.")
    return outline
