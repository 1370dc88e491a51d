"""Checks that results from different fits refer to one exposure in one unit."""

import json
import re
import unicodedata
from collections.abc import Mapping, Sequence
from itertools import combinations, pairwise
from typing import Any, NamedTuple

import numpy as np

from zoo.arguments import format_values
from zoo.design.labels import UNDECLARED_UNIT
from zoo.design.time_index import TimeIndex, format_duration
from zoo.terms.lags import LagTerms
from zoo.terms.mediator import MediatorTerm

UNIT_SYMBOLS = {"celsius": "c", "fahrenheit": "f", "kelvin": "k"}
OVERRIDE_HINT = "If they are one quantity in one unit, pass check_exposures=False."
# The sd of PM2.5 differs about 20-fold between the cleanest and the most polluted cities.
MAX_SD_RATIO = 50
# Fahrenheit multiplies the sd by 1.8, whereas a hotter climate usually has a smaller sd.
MIN_RESCALED_SD_RATIO = 1.3
# Gaps between two groups' values, as fractions of the lower group's range.
MIN_RESCALED_GAP, MIN_SHIFTED_GAP = 0.25, 0.75
# The keys under which pooled files store the fields of `Variable`, in order.
VARIABLE_KEYS = (
    *("column", "label", "unit", "minimum", "upper_quartile", "maximum", "sd"),
    *("time_step", "lag_unit"),
)


class Variable(NamedTuple):
    """An exposure or a mediator: its column, label and unit, and a summary of its values.

    `time_step` is the period of one row, such as "a week". It and `lag_unit` are None if unknown.
    """

    column: str
    label: str
    unit: str
    minimum: float
    upper_quartile: float
    maximum: float
    sd: float
    time_step: str | None = None
    lag_unit: str | None = None

    @classmethod
    def from_values(cls, column: str, label: str, unit: str, values: np.ndarray) -> Variable:
        minimum, upper_quartile, maximum = np.quantile(values, [0, 0.75, 1]).tolist()
        return cls(column, label, unit, minimum, upper_quartile, maximum, float(values.std()))

    def with_time_units(self, time_index: TimeIndex, lag_unit: str) -> Variable:
        # A sample of every third day has the same period as a daily series.
        stride = 1 if time_index.step == "day" else time_index.stride
        return self._replace(time_step=format_duration(stride, time_index.step), lag_unit=lag_unit)


def describe_variables(model: Any, include_mediators: bool = False) -> list[Variable]:
    """Return the model's exposure, followed by its mediators if `include_mediators` is true."""
    mediators = model.declaration.find(MediatorTerm)
    values = {term.exposure: term.values for term in model.declaration.find(LagTerms)}
    for term in mediators:
        values[term.exposure.name] = term.exposure.values
        if include_mediators:
            values[term.column] = term.values
    variables = [
        Variable.from_values(
            column, model.display.get_label(column), model.display.get_unit(column), column_values
        )
        for column, column_values in values.items()
    ]
    return [x.with_time_units(model.design.outcome_time_index, model.lag_unit) for x in variables]


def encode_variables(variables: Sequence[Variable]) -> str:
    """Return JSON for the attribute ``variables`` of an effect's draws."""
    return json.dumps([dict(zip(VARIABLE_KEYS, variable, strict=True)) for variable in variables])


def decode_variables(attributes: Mapping[str, Any]) -> list[Variable]:
    records = json.loads(attributes.get("variables", "[]"))
    return [Variable._make(record.get(key) for key in VARIABLE_KEYS) for record in records]


def check_variables(
    variables_by_result: Mapping[str, Sequence[Variable]], compare_scales: bool
) -> None:
    """Raise if names or units differ or, with `compare_scales`, if values or time steps do."""
    for variables in zip(*variables_by_result.values(), strict=False):
        by_result = dict(zip(variables_by_result, variables, strict=True))
        _check_names_and_units(by_result)
        _check_same_time_unit("lag_unit", {name: x.lag_unit for name, x in by_result.items()})
        if compare_scales:
            steps = {name: x.time_step for name, x in by_result.items()}
            _check_same_time_unit("The rows' time step", steps)
            _check_scales(by_result)


def _check_same_time_unit(subject: str, units: Mapping[str, str | None]) -> None:
    known = [(name, unit) for name, unit in units.items() if unit is not None]
    for (first_name, first), (second_name, second) in pairwise(known):
        if first != second:
            raise ValueError(
                f"{subject} is {first!r} in {first_name!r} and {second!r} in {second_name!r}, so "
                "their effects cover different periods. Use the same for both, or pass "
                "check_exposures=False."
            )


def _check_names_and_units(variables: Mapping[str, Variable]) -> None:
    for (first_name, first), (second_name, second) in combinations(variables.items(), 2):
        if first[:3] == second[:3]:
            continue
        if not _get_aliases(first) & _get_aliases(second):
            raise ValueError(
                f"{first_name!r} has the exposure {first.label!r} and {second_name!r} has "
                f"{second.label!r}. {OVERRIDE_HINT}"
            )
        if UNDECLARED_UNIT in (first.unit, second.unit):
            continue
        if _normalize_unit(first.unit) != _normalize_unit(second.unit):
            raise ValueError(
                f"The units of {first.label!r} differ: {first_name!r} declares {first.unit!r} and "
                f"{second_name!r} declares {second.unit!r}. Convert the column, and fit again with "
                f"the same units=. {OVERRIDE_HINT}"
            )


def _get_aliases(variable: Variable) -> set[str]:
    return {variable.column.casefold(), variable.label.casefold()}


def _normalize_unit(unit: str) -> str:
    """Map spellings such as "µg/m³" and "ug/m^3", or "°C" and "deg C", to one string."""
    text = unicodedata.normalize("NFKC", unit.replace("º", "°")).casefold()
    text = re.sub(r"degrees?|deg|[\s°^_]", "", text)
    text = re.sub(r"[.·]?m[-−]3", "/m3", text.replace("μ", "u"))
    return UNIT_SYMBOLS.get(text, text)


def _check_scales(variables: Mapping[str, Variable]) -> None:
    """Raise if the results split into two groups whose values cannot share a unit."""
    by_sd = sorted(variables, key=lambda name: variables[name].sd)
    for index, (smaller, larger) in enumerate(pairwise(by_sd), start=1):
        if variables[larger].sd > MAX_SD_RATIO * variables[smaller].sd:
            raise _create_scale_error(variables, by_sd[:index], by_sd[index:])
    by_level = sorted(variables, key=lambda name: variables[name].upper_quartile)
    for index in range(1, len(by_level)):
        lower = [variables[name] for name in by_level[:index]]
        upper = [variables[name] for name in by_level[index:]]
        if _are_on_different_scales(lower, upper):
            raise _create_scale_error(variables, by_level[:index], by_level[index:])


def _are_on_different_scales(lower: Sequence[Variable], upper: Sequence[Variable]) -> bool:
    minimum, maximum = _get_range(lower)
    gap = (upper[0].upper_quartile - maximum) / (maximum - minimum)
    if gap <= MIN_RESCALED_GAP:
        return False
    sd_ratio = np.median([x.sd for x in upper]) / np.median([x.sd for x in lower])
    return gap > MIN_SHIFTED_GAP or sd_ratio > MIN_RESCALED_SD_RATIO


def _get_range(variables: Sequence[Variable]) -> tuple[float, float]:
    return min(x.minimum for x in variables), max(x.maximum for x in variables)


def _create_scale_error(variables: Mapping[str, Variable], *groups: Sequence[str]) -> ValueError:
    ranges = []
    for names in groups:
        minimum, maximum = _get_range([variables[name] for name in names])
        ranges.append(f"from {minimum:.4g} to {maximum:.4g} in {format_values(names, 5)}")
    label = next(iter(variables.values())).label
    return ValueError(
        f"The scales of {label!r} differ: it runs {', but '.join(ranges)}. Convert it to the same "
        f"units everywhere, and fit again. {OVERRIDE_HINT}"
    )
