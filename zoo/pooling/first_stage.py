"""The interface between an input of `zoo.pool` and the second stage, and the checks across cities.

Each kind of input has a `Reducer`, which gives an `Estimate` for each city and then labels the
second stage's draws. Everything between those two steps is the same for all inputs.
"""

import re
import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Protocol

from zoo.arguments import format_values
from zoo.effects.cautions import merge_city_cautions
from zoo.effects.comparison import check_same_ratio
from zoo.effects.units import Variable, check_variables
from zoo.pooling.pooled_curves import PooledCurves
from zoo.pooling.pooled_effects import Pooled, PoolingMetadata
from zoo.pooling.second_stage import Estimate, Sampler, SecondStageResult


@dataclass(frozen=True, kw_only=True)
class CityMetadata:
    """What must be compared across cities before their estimates are pooled."""

    model_outline: str
    variables: Sequence[Variable]
    ratio_name: str
    cautions: Sequence[str]


class Reducer(Protocol):
    """One kind of input. Its mappings and sequences are all in the order of the cities."""

    @property
    def city_metadata(self) -> Mapping[str, CityMetadata]: ...

    @property
    def sampler(self) -> Sampler: ...

    def compute_estimates(self) -> Sequence[Estimate]:
        """Return each city's estimate of the same quantities, on the scale of log ratios."""

    def build_result(
        self, result: SecondStageResult, pooling: PoolingMetadata
    ) -> Pooled | PooledCurves: ...


def check_cities_comparable(cities: Mapping[str, CityMetadata], check_exposures: bool) -> None:
    check_same_ratio({name: city.ratio_name for name, city in cities.items()}, "pooled")
    if check_exposures:
        variables = {name: city.variables for name, city in cities.items()}
        check_variables(variables, compare_scales=True)


def collect_city_cautions(cities: Mapping[str, CityMetadata]) -> list[str]:
    """Return each city's cautions, and one with a warning if their models' arguments differ."""
    cautions = merge_city_cautions({name: city.cautions for name, city in cities.items()})
    arguments = [_list_arguments(city) for city in cities.values()]
    if differences := set.union(*arguments) - set.intersection(*arguments):
        caution = (
            f"the cities' models differ ({format_values(sorted(differences), 4)}), which adds "
            "heterogeneity."
        )
        warnings.warn(caution[0].upper() + caution[1:], stacklevel=3)
        cautions.append(caution)
    return cautions


def _list_arguments(city: CityMetadata) -> set[str]:
    steps = {f"rows of {variable.time_step}" for variable in city.variables if variable.time_step}
    return steps | set(map(_mask_knot_values, city.model_outline.split("; ")))


def _mask_knot_values(argument: str) -> str:
    """Replace the exposure's knot values, which may differ between cities, with their count."""
    if not argument.startswith("exposure_shape="):
        return argument
    return re.sub(r"knots=\((.*?),?\)", lambda match: f"{match[1].count(',') + 1} knots", argument)
