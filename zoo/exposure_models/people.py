"""Validation of diary and census tables."""

from collections.abc import Collection

import pandas as pd

from data_loaders.people import MINUTES_PER_DAY
from zoo.arguments import format_values
from zoo.design import columns

ACTIVITIES = ("smoking", "cooking")
SEASONS = ("winter", "spring", "summer", "autumn")


def validate_diaries(
    frame: pd.DataFrame, known_locations: list[str], by: Collection[str], with_traits: bool
) -> pd.DataFrame:
    """``known_locations`` are the microenvironments; ``by`` names the required day-type columns."""
    locations = [name for name in known_locations if name in frame]
    validated = {
        n: columns.parse_required_numeric(frame, n) for n in (*locations, *ACTIVITIES) if n in frame
    }
    for minutes in validated.values():
        columns.raise_for_invalid_rows(
            minutes,
            ~minutes.between(0, MINUTES_PER_DAY),
            "is not between 0 and 1,440",
            "Pass minutes per day.",
        )
    total = (
        pd.DataFrame(validated, index=frame.index)[locations]
        .sum(axis=1)
        .rename(" + ".join(locations))
    )
    columns.raise_for_invalid_rows(
        total,
        (total - MINUTES_PER_DAY).abs() > 1,
        "of the diaries does not sum to a day of 1,440 minutes",
        f"The known locations are {', '.join(known_locations)}; add others with coefficients=.",
    )
    if with_traits or "age" in frame:
        validated["age"] = columns.parse_required_numeric(frame, "age")
    if with_traits:
        validated |= _parse_traits(frame)
    if "weekend" in by:
        validated["weekend"] = _parse_booleans(columns.get_column(frame, "weekend"))
    if "season" in by:
        season = columns.parse_labels(columns.get_column(frame, "season")).str.lower()
        validated["season"] = season = season.replace("fall", "autumn")
        columns.raise_for_invalid_rows(
            season, ~season.isin(SEASONS), "is not a season", f"Use {format_values(SEASONS)}."
        )
    # Sorted, so that the same people are drawn in whatever order the rows came.
    return pd.DataFrame(validated).sort_values(list(validated)).reset_index(drop=True)


def _parse_booleans(values: pd.Series) -> pd.Series:
    advice = "Use true and false, or 1 and 0."
    columns.raise_for_invalid_rows(
        values, ~values.astype(object).isin([True, False]), "is not true or false", advice
    )
    return values.astype(bool)


def _parse_traits(frame: pd.DataFrame) -> dict[str, pd.Series]:
    sex = columns.parse_labels(columns.get_column(frame, "sex")).str.lower()
    sex = sex.replace({"f": "female", "m": "male"})
    return {"sex": sex, "employed": _parse_booleans(columns.get_column(frame, "employed"))}


def validate_census(frame: pd.DataFrame) -> pd.DataFrame:
    validated = {
        "area": columns.parse_labels(columns.get_column(frame, "area")),
        **_parse_traits(frame),
    }
    validated |= {
        name: columns.parse_required_numeric(frame, name)
        for name in ("age_min", "age_max", "count")
    }
    columns.raise_for_invalid_rows(
        validated["count"], validated["count"] < 0, "is negative", "Pass population counts."
    )
    return pd.DataFrame(validated).sort_values(list(validated)).reset_index(drop=True)
