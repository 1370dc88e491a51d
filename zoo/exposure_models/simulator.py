"""The PM2.5 paper's exposure simulator: a time-weighted mean over microenvironments."""

import zlib
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np
import pandas as pd

from data_loaders.parsing.text import as_list
from data_loaders.people import MINUTES_PER_DAY
from zoo.arguments import format_values, validate_choice, validate_integer, validate_number
from zoo.design import columns
from zoo.exposure_models.affine import ExposureModel, Setting, require_areas
from zoo.exposure_models.people import (
    ACTIVITIES,
    SEASONS,
    validate_census,
    validate_diaries,
)

# The paper's Table 2: concentration = intercept + slope * ambient, for PM2.5 in µg/m³.
INDOOR_COEFFICIENTS = {
    "residential": (0.0049, 0.578),
    "office": (3.6, 0.18),
    "school": (6.8, 0.6),
    "store": (9.0, 0.74),
    "vehicle": (33.0, 0.26),
    "restaurant": (9.8, 1.0),
    "bar": (9.8, 1.0),
}
SOURCE_CONCENTRATIONS = dict(zip(ACTIVITIES, (10.0, 5.0), strict=True))
# Percent of the day. The totals, 87 in buildings and about 6 in vehicles, are those of the NHAPS
# survey (Klepeis and others, 2001). The split among buildings is an assumption.
NATIONAL_TIME_PERCENTAGES = {
    "outdoors": 7.6,
    "residential": 68.7,
    "office": 5.4,
    "school": 5.5,
    "store": 5.5,
    "vehicle": 5.5,
    "restaurant": 0.9,
    "bar": 0.9,
}


@dataclass(frozen=True, eq=False, repr=False)
class Simulator(ExposureModel):
    """Exposure from how people spend the day.

    Args:
        diaries: One row per person-day, with minutes ``outdoors`` and in each place, which sum to
            1,440, and minutes ``smoking`` and ``cooking``, which overlap those. With a census,
            also ``sex``, ``age`` and ``employed``. By default, one average American day.
        census: ``area``, ``sex``, ``age_min``, ``age_max``, ``employed`` and ``count``. Without
            it, every area gets the mean of the diaries.
        coefficients: Places to replace or add, as ``{place: (intercept, slope)}`` or a table of
            ``place``, ``intercept`` and ``slope``.
        smoking: What a smoker nearby adds to the level. By default 10 µg/m³.
        cooking: What cooking adds. By default 5 µg/m³.
        by: ``"weekend"``, ``"season"`` or both: columns of the diaries that each date is matched
            on. Seasons are those of the northern hemisphere, with winter from December.
        people: How many people to draw for each area.
        min_age: The youngest age to draw. By default none; 21 under ``preset="paper"``.
        seed: The seed for drawing people.
    """

    diaries: Any = None
    census: Any = None
    _: KW_ONLY
    coefficients: Any = None
    smoking: float | None = None
    cooking: float | None = None
    by: Any = ()
    people: int = 100
    min_age: int | None = None
    seed: int = 0

    def __post_init__(self) -> None:
        validate_integer("people", self.people, 1, 1_000_000)
        validate_integer("seed", self.seed, 0)
        self._set_fields(
            coefficients=_parse_coefficients(self.coefficients), by=tuple(as_list(self.by))
        )
        for name in self.by:
            validate_choice("by", name, ("weekend", "season"))
        if self.diaries is None and (self.census is not None or self.by):
            raise ValueError("census= and by= require diaries; got diaries=None.")
        if self.diaries is not None:
            frame, locations = (
                columns.as_frame(self.diaries),
                ["outdoors", *INDOOR_COEFFICIENTS | self.coefficients],
            )
            self._set_fields(
                diaries=validate_diaries(frame, locations, self.by, self.census is not None)
            )
        if self.census is not None:
            self._set_fields(census=validate_census(columns.as_frame(self.census)))
            # Under the preset, groups too young to be drawn need no diary.
            self._match_census_groups(
                self.census, self.min_age if self.min_age is not None else 21, {}
            )

    def compute_lines(self, setting: Setting) -> tuple[np.ndarray, np.ndarray]:
        national = pd.DataFrame([NATIONAL_TIME_PERCENTAGES]) * MINUTES_PER_DAY / 100
        diaries = national if self.diaries is None else self.diaries
        source_overrides = {name: getattr(self, name) for name in SOURCE_CONCENTRATIONS}
        given = {
            *self.coefficients,
            *(name for name, value in source_overrides.items() if value is not None),
        }
        if defaulted := [
            n
            for n in (*INDOOR_COEFFICIENTS, *SOURCE_CONCENTRATIONS)
            if n in diaries and n not in given
        ]:
            advice = f"Pass Simulator values for {format_values(defaulted)}, or use Ambient()."
            setting.require_pm25("The simulator's default coefficients", advice)
        levels = {"outdoors": (0.0, 1.0)} | INDOOR_COEFFICIENTS | self.coefficients
        levels |= {
            n: (SOURCE_CONCENTRATIONS[n] if x is None else validate_number(n, x), 0.0)
            for n, x in source_overrides.items()
        }
        minutes = diaries.reindex(columns=list(levels), fill_value=0).to_numpy(float)
        diary_lines = minutes @ np.array(list(levels.values())) / MINUTES_PER_DAY

        calendar = {
            "weekend": setting.days.day_of_week >= 5,
            "season": np.array(SEASONS)[setting.days.month // 3 % 4],
        }
        day_types = pd.DataFrame(
            {name: calendar[name] for name in self.by}, range(len(setting.days))
        )
        lines = np.empty((len(setting.days), len(setting.areas), 2))
        for day_type in day_types.drop_duplicates().to_dict("records") if self.by else [{}]:
            days = (day_types == pd.Series(day_type, dtype=object)).all(axis=1).to_numpy()
            lines[days] = [
                diary_lines[rows].mean(axis=0) for rows in self._match_diaries(setting, day_type)
            ]
        return lines[..., 0], lines[..., 1]

    def _match_diaries(self, setting: Setting, day_type: Mapping[str, Any]) -> list[Any]:
        """Return, for each area, the diary indices of its sampled people on ``day_type``."""
        min_age = setting.default_min_age if self.min_age is None else self.min_age
        if self.diaries is None:
            return [[0]] * len(setting.areas)
        if self.census is None:
            return [self._find_diaries(min_age, day_type, "anyone")] * len(setting.areas)
        census = self._select_eligible_census(setting)
        groups, matches = self._match_census_groups(census, min_age, day_type), []
        for area in setting.areas:
            rng = np.random.default_rng([self.seed, zlib.crc32(area.encode())])
            counts = census["count"][census["area"] == area]
            people = rng.choice(counts.index, self.people, p=counts / counts.sum())
            matches.append([rng.choice(groups[person]) for person in people])
        return matches

    def _select_eligible_census(self, setting: Setting) -> pd.DataFrame:
        min_age = setting.default_min_age if self.min_age is None else self.min_age
        census = self.census[(self.census["age_max"] >= min_age) & (self.census["count"] > 0)]
        require_areas(setting.areas, census["area"], "the census")
        return census[census["area"].isin(setting.areas)]

    def _match_census_groups(
        self, census: pd.DataFrame, min_age: int, day_type: Mapping[str, Any]
    ) -> dict[Any, Any]:
        """Return the indices of the diaries that match each census row."""
        diaries_by_row: dict[Any, Any] = {}
        eligible = census[(census["age_max"] >= min_age) & (census["count"] > 0)]
        for (sex, low, high, employed), rows in eligible.groupby(
            ["sex", "age_min", "age_max", "employed"]
        ):
            group_description = (
                f"the census group of {sex}, {low:g} to {high:g}, "
                f"{'' if employed else 'not '}employed"
            )
            traits = {"sex": sex, "employed": employed, **day_type}
            diaries_by_row |= dict.fromkeys(
                rows.index, self._find_diaries(max(low, min_age), traits, group_description, high)
            )
        return diaries_by_row

    def _find_diaries(
        self, low: float, traits: Mapping[str, Any], group_description: str, high: float = np.inf
    ) -> np.ndarray:
        is_match = np.ones(len(self.diaries), dtype=bool)
        if "age" in self.diaries:
            is_match &= np.floor(self.diaries["age"]).between(low, high).to_numpy()
        for name, value in traits.items():
            is_match &= (self.diaries[name] == value).to_numpy()
        if not is_match.any():
            day = "".join(f", {name} {traits[name]}" for name in self.by if name in traits)
            raise ValueError(
                f"No diary matches {group_description}{day}. Add rows to diaries, or merge "
                "groups in census."
            )
        return np.flatnonzero(is_match)

    def compute_demographics(self, setting: Setting) -> pd.DataFrame:
        if self.census is None:
            return super().compute_demographics(setting)
        census = self._select_eligible_census(setting)
        traits = {
            "percent_male": census["sex"] == "male",
            "percent_unemployed": ~census["employed"],
        }
        counts = pd.DataFrame(traits).mul(census["count"], axis=0).groupby(census["area"]).sum()
        return 100 * counts.div(census.groupby("area")["count"].sum(), axis=0)

    def declared_tables(self) -> dict[str, Any]:
        tables = {"diaries": self.diaries, "census": self.census}
        return {name: table for name, table in tables.items() if table is not None}

    def __repr__(self) -> str:
        if self.diaries is None:
            return "Simulator(an average American day)"
        drawn = f", {self.people} people an area" * (self.census is not None)
        return f"Simulator({len(self.diaries):,} diaries{drawn})"


def _parse_coefficients(coefficients: Any) -> dict[str, tuple[float, ...]]:
    if coefficients is not None and not isinstance(coefficients, Mapping):
        frame = columns.as_frame(coefficients)
        locations, *line_columns = (
            columns.get_column(frame, name) for name in ("place", "intercept", "slope")
        )
        coefficients = dict(zip(locations, zip(*line_columns, strict=True), strict=True))
    lines = {
        str(location): tuple(
            validate_number(f"A coefficient of {location}", x) for x in as_list(line)
        )
        for location, line in (coefficients or {}).items()
    }
    for location, line in lines.items():
        if location in ("outdoors", *SOURCE_CONCENTRATIONS) or len(line) != 2:
            raise ValueError(
                "coefficients must map indoor locations to (intercept, slope); got "
                f"{location!r}: {line}."
            )
    return lines
