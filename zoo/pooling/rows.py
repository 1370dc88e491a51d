"""The levels and the predictors of each row that `pool` is given."""

from typing import Any, NamedTuple

import pandas as pd

from data_loaders.parsing.text import as_list
from zoo.arguments import format_values
from zoo.design import columns
from zoo.design.validation.rules import check_spellings
from zoo.effects.lags.curve import POOLED, TOTAL
from zoo.pooling.estimates import Estimates
from zoo.pooling.meta.hierarchy import Hierarchy


class Rows(NamedTuple):
    """``names`` are distinct, and ``predictors`` has a row for each."""

    names: list[str]
    hierarchy: Hierarchy
    predictors: pd.DataFrame


def describe_city_rows(cities: list[str], predictors: Any, levels: Any) -> Rows:
    """Describe one row for each of `cities`. `levels` name columns of `predictors`."""
    table = _select_cities(predictors, cities)
    outer = [name for name in as_list(levels or ()) if name != "city"]
    if outer and predictors is None:
        raise ValueError(f"levels={levels!r} must name columns of the table predictors=.")
    labels = _parse_levels(table, outer).assign(city=cities)
    return Rows(cities, Hierarchy.from_labels(labels), table.drop(columns=outer))


def describe_estimate_rows(estimates: Estimates, predictors: Any, levels: Any) -> Rows:
    """`levels` name columns of the estimates' table, as `predictors` may."""
    table, names = estimates.table.reset_index(drop=True), as_list(levels or ())
    city = estimates.city if estimates.city in table or not names else names[-1]
    labels = _parse_levels(table, list(dict.fromkeys([*names, city])))
    if city not in names and (is_repeated := labels.duplicated()).any():
        repeated = format_values(labels[city][is_repeated].unique(), 3)
        raise ValueError(
            f"The table has several rows for {repeated}. "
            "Taken as separate cities, they would make the intervals too narrow. Pass "
            f"levels={[*names, city]}, so that they share their city's effect."
        )
    hierarchy = Hierarchy.from_labels(labels)
    if {POOLED, TOTAL} & set(hierarchy.cities):
        raise ValueError(f"No city may be named {POOLED!r} or {TOTAL!r}. Drop any row of totals.")
    if isinstance(predictors, str | list | tuple):
        by_row = pd.DataFrame(
            {x: columns.get_column(table, x) for x in as_list(predictors)}, table.index
        )
    else:
        by_row = _select_cities(predictors, labels[city].tolist())
    row_names = [hierarchy.cities[code] for code in hierarchy.codes[-1]]
    if hierarchy.has_repeated_rows:
        row_names = [f"{name}, row {index}" for index, name in enumerate(row_names)]
    return Rows(row_names, hierarchy, by_row)


def _parse_levels(table: pd.DataFrame, names: list[str]) -> pd.DataFrame:
    labels = {name: columns.parse_labels(columns.get_column(table, name)) for name in names}
    for values in labels.values():
        check_spellings(values)
    return pd.DataFrame(labels, table.index)


def _select_cities(predictors: Any, cities: list[str]) -> pd.DataFrame:
    if predictors is None:
        return pd.DataFrame(index=cities)
    table = columns.as_frame(predictors).rename(index=str)
    counts = table.index.value_counts()
    if missing := [city for city in dict.fromkeys(cities) if counts.get(city) != 1]:
        raise ValueError(
            f"The index of predictors must name {format_values(missing, 5)} once each."
        )
    return table.loc[cities]
