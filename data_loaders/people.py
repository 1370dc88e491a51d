"""Activity diaries and census counts, from which the exposure simulator draws its people."""

import re
from collections.abc import Mapping
from typing import Any

import pandas as pd

from data_loaders.parsing.column import SKIP_HINT
from data_loaders.parsing.options import Options
from data_loaders.parsing.table import Table, TableSource
from data_loaders.parsing.text import format_list

LOCATIONS = ["outdoors", "residential", "office", "school", "store", "vehicle", "restaurant", "bar"]
SOURCES = ["smoking", "cooking"]
MINUTES_PER_DAY = 1440
MAX_AGE = 120

SEX = ("sex", "gender")
SEXES = {
    **dict.fromkeys(["female", "f", "woman", "women"], "female"),
    **dict.fromkeys(["male", "m", "man", "men"], "male"),
}
YES_OR_NO = {
    **dict.fromkeys(["yes", "y", "true", "1"], True),
    **dict.fromkeys(["no", "n", "false", "0"], False),
}
EMPLOYMENT = {
    **YES_OR_NO,
    **dict.fromkeys(["employed", "in armed forces"], True),
    **dict.fromkeys(["not employed", "unemployed", "not in labor force"], False),
}
SEASONS = {name: name for name in ("winter", "spring", "summer", "autumn")} | {"fall": "autumn"}
DAY_TYPES: dict[str, Mapping[str, Any]] = {"weekend": YES_OR_NO, "season": SEASONS}
AGE_BAND = re.compile(
    r"(?P<first>\d+) ?(?:(?:-|–|to|and) ?(?P<last>\d+))? ?(?:years?)? ?"
    r"(?P<open>\+|(?:and|or) (?:over|older))?"
)


def read_diaries(
    path: TableSource, *, places: Mapping[Any, str] | None = None, **options: Any
) -> pd.DataFrame:
    """Read activity diaries, as one row a person-day.

    Returns ``sex``, ``age``, ``employed``, the minutes in each of eight places, which sum to a
    day, and the minutes of ``smoking`` and ``cooking``, which overlap those. The file has the same
    columns, or a row an event: ``diary``, ``sex``, ``age``, ``employed``, ``location``,
    ``minutes``, and yes or no for ``smoking`` and ``cooking``. ``places`` then maps the codes in
    ``location`` to the eight places. Columns ``weekend`` and ``season`` are kept if present.
    """
    expected = [*SEX, "age", "employed", "diary", "location", "minutes", *LOCATIONS, *SOURCES]
    table = Table.open(path, expected, Options(**options))
    table.options.check_replaced_columns(table.names)
    people = pd.DataFrame(
        {
            "sex": table.get_column(*SEX).map_categories(SEXES),
            "age": table.parse_bounded_floats("age", high=MAX_AGE) // 1,
            "employed": table.get_column("employed").map_categories(EMPLOYMENT),
        }
    ).astype({"age": int})
    for name in filter(table.find_column, DAY_TYPES):
        people[name] = table.get_column(name).map_categories(DAY_TYPES[name])
    if places is not None or table.find_column("location"):
        diaries, label = _aggregate_events(table, people, places), "diary"
    else:
        # A location without a column is zero. The other locations must then sum to a day.
        minutes = {
            name: _parse_minutes(table, name) if table.find_column(name) else 0.0
            for name in LOCATIONS
        }
        sources = {name: _parse_minutes(table, name) for name in SOURCES}
        diaries, label = people.assign(**minutes, **sources), "row"
    totals = diaries[LOCATIONS].sum(axis=1)
    if len(errors := totals[(totals - MINUTES_PER_DAY).abs() > 0.01]):
        raise ValueError(
            f"{table.source}: the minutes in {format_list(LOCATIONS, 8)} must sum to "
            f"{MINUTES_PER_DAY}, but "
            f"{format_list((f'{label} {name} has {total:g}' for name, total in errors.items()), 3)}"
            ". Use minutes, not hours, and complete or remove those diaries."
        )
    return diaries.reset_index(drop=True)


def read_census(path: TableSource, **options: Any) -> pd.DataFrame:
    """Read counts of people by area, sex, age and employment.

    Returns ``area``, ``sex``, ``age_min``, ``age_max``, ``employed`` and ``count``. Both ages are
    inclusive. The file may instead have a column ``age`` of bands such as ``25-34`` and ``65+``.
    """
    expected = ["area", *SEX, "age", "age_min", "age_max", "employed", "count"]
    table = Table.open(path, expected, Options(**options))
    table.options.check_replaced_columns(table.names)
    age_min, age_max = _parse_age_bands(table)
    groups = table.require_unique_rows(
        area=table.parse_areas(),
        sex=table.get_column(*SEX).map_categories(SEXES),
        age_min=age_min,
        age_max=age_max,
        employed=table.parse_labels("employed").str.casefold(),
    )
    employed = table.get_column("employed").map_categories(EMPLOYMENT)
    rows = groups.assign(
        employed=employed, count=table.parse_bounded_floats("count").round().astype(int)
    )
    # The unemployed and those outside the labour force become one group.
    census = rows.groupby(list(groups), as_index=False)["count"].sum()
    previous_max = census.groupby(["area", "sex", "employed"]).age_max.shift()
    if len(overlaps := census[census.age_min <= previous_max]):
        bands = (f"{g.area}, {g.sex}, {g.age_min} to {g.age_max}" for g in overlaps.itertuples())
        raise ValueError(
            f"{table.source}: age bands overlap at {format_list(bands, 3)}, which would count "
            f"people twice. Both ends of a band are inclusive. {SKIP_HINT}"
        )
    return census


def _parse_minutes(table: Table, name: str) -> pd.Series:
    return table.parse_bounded_floats(name, high=MINUTES_PER_DAY)


def _aggregate_events(
    table: Table, people: pd.DataFrame, location_map: Mapping[Any, str] | None
) -> pd.DataFrame:
    location_map = location_map or {name: name for name in LOCATIONS}
    if unknown := set(location_map.values()) - set(LOCATIONS):
        raise ValueError(
            f"places= maps to {format_list(unknown)}. Use only {format_list(LOCATIONS, 8)}."
        )
    diary, minutes = table.parse_labels("diary"), _parse_minutes(table, "minutes")
    location = table.get_column("location").map_categories(
        location_map, "Map every code to a place, as in places={'30120': 'residential'}."
    )
    table.get_column("diary").raise_for_invalid_rows(
        (people != people.groupby(diary).transform("first")).any(axis=1),
        "names a diary whose sex, age, employment or day type changes",
        "Use a unique diary identifier for each person-day.",
    )
    indicators = {name: location == name for name in LOCATIONS}
    indicators |= {name: table.get_column(name).map_categories(YES_OR_NO) for name in SOURCES}
    totals = pd.DataFrame(indicators).mul(minutes, axis=0).groupby(diary, sort=False).sum()
    return people.groupby(diary, sort=False).first().join(totals)


def _parse_age_bands(table: Table) -> tuple[pd.Series, pd.Series]:
    if table.find_column("age_min") or not table.find_column("age"):
        column = table.get_column("age_max")
        first, last = (
            table.parse_bounded_floats(name, high=200) for name in ("age_min", "age_max")
        )
    else:
        column = table.get_column("age").require_values()
        bands = [AGE_BAND.fullmatch(str(text).casefold()) for text in column.texts]
        column.raise_for_invalid_values(
            [band is None for band in bands],
            "has an invalid age band",
            f"Write bands such as '25 to 34' and '65+'. {SKIP_HINT}",
        )
        ends = [(b["first"], MAX_AGE if b["open"] else b["last"] or b["first"]) for b in bands if b]
        first, last = (
            column.expand_to_rows(list(map(int, ages)), int) for ages in zip(*ends, strict=True)
        )
    column.raise_for_invalid_rows(
        last < first, "has an age band whose maximum is below its minimum", "Correct it."
    )
    return first.astype(int), last.astype(int)
