"""Each area's own effect over all lags, and its comparison with the overall effect."""

from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np
import pandas as pd
import xarray as xr

from zoo.arguments import validate_choice
from zoo.effects.context import LaggedFitContext
from zoo.effects.precision import OVERALL_PROBABILITY
from zoo.effects.result import Effects
from zoo.graph.draws import Draws

MAX_AREA_ELEMENT_COUNT = 250_000_000


def is_by_area(item: Any, by: Any) -> TypeGuard[xr.DataTree]:
    """Validate the argument ``by`` for `item`, which is a fit or a pooled result."""
    validate_choice("by", by, (None, "area"))
    if by and not isinstance(item, xr.DataTree):
        raise ValueError("by='area' requires a fit. For pooled fits, pass pooled[city].")
    return by is not None


class AreaContext(LaggedFitContext):
    """A fit whose effect differs between areas, by random slopes or by a modifier of areas.

    Attributes:
        areas: The areas that have rows.
    """

    def __init__(self, idata: xr.DataTree, modifier_value: Any, exposure: Any) -> None:
        super().__init__(idata, modifier_value, exposure)
        self.areas = self.design.area.unique().sort_values()
        self._area_modifiers: dict[str, np.ndarray] = {}
        modifier = self.modifier
        if modifier and modifier_value is None and modifier.is_constant_within(self.design.area):
            by_area = pd.DataFrame(modifier.values).groupby(self.design.area).first()
            self._area_modifiers[modifier.name] = by_area.loc[self.areas].to_numpy()
        if self.user_terms:
            raise ValueError(
                f"by='area' does not support {' and '.join(self.user_terms)}, which changes with "
                "the exposure. Use zoo.attributable(fit, reference, by='area')."
            )
        if not (self.area_slopes or self._area_modifiers):
            raise ValueError(
                "by='area' requires an effect that differs between areas, but in this fit they "
                "share one. Declare the model with random_slopes='iid' or 'bym2'."
            )

    def describe_rows(self) -> str:
        if self.modifier is None:
            return ""
        if self._area_modifiers:
            return f" Each area has its own {self.model.display.get_label(self.modifier.name)}."
        return self.describe_modifier()

    def compute_area_log_ratios(
        self, x: np.ndarray, reference: float
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the log ratios of a sustained `x`: by draw, area and value, and then overall."""
        terms, draws, area_count = self.only_terms, Draws(self.draws), len(self.areas)
        if draws.count * area_count * len(x) > MAX_AREA_ELEMENT_COUNT:
            raise ValueError(
                f"{area_count:,} areas, {len(x):,} exposures and {draws.count:,} draws exceed the "
                f"limit of {MAX_AREA_ELEMENT_COUNT:,} values. Pass fewer quantiles= or values=."
            )
        history = np.repeat(x[:, None], len(terms.lags), axis=1)
        overall = terms.compute_log_ratios(draws, history, reference, self.modifiers)
        by_area = np.tile(overall, area_count)
        if self._area_modifiers:
            modifiers = {k: v.repeat(len(x), axis=0) for k, v in self._area_modifiers.items()}
            histories = np.tile(history, (area_count, 1))
            by_area = terms.compute_log_ratios(draws, histories, reference, modifiers)
        for slopes in self.area_slopes.values():
            columns = np.tile(slopes.build_columns(history, reference), (area_count, 1))
            by_area += slopes.compute_log_ratios(draws, columns, self.areas.repeat(len(x)))
        return by_area.reshape(draws.count, area_count, len(x)), overall


def add_overall_probability(effects: Effects, by_area: np.ndarray, overall: np.ndarray) -> Effects:
    """Add the probability that each area's log ratio exceeds `overall` in the same draw."""
    probabilities = np.mean(by_area > overall[:, None], axis=0).ravel()
    return replace(effects, table=effects.table.assign(**{OVERALL_PROBABILITY: probabilities}))
