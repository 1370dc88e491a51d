"""A design whose exposure comes from monitors."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from zoo.design import calendar
from zoo.design.design import Design
from zoo.design.formula.expressions import list_formula_columns
from zoo.design.lags import parse_lags
from zoo.exposure_models.affine import ExposureModel, Setting
from zoo.spatial.monitors.layout import Layout
from zoo.spatial.monitors.network import Network


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class MonitoredDesign(Design):
    """A design restricted to rows whose lags all fall on days that the surface covers."""

    monitors: pd.DataFrame
    areas: pd.DataFrame
    surface: str
    exposure_lags: Any
    exposure_model: ExposureModel
    given_units: str | None
    default_min_age: int

    @cached_property
    def layout(self) -> Layout:
        max_lag = parse_lags(self.exposure_lags)[-1]
        layout = Layout(self.table, self.monitors, self.areas, self.surface, max_lag)
        layout.formula.raise_if_uses_column(self.outcome, "the outcome")
        return layout

    @cached_property
    def network(self) -> Network:
        if missing_areas := sorted(set(self.layout.areas) - set(self.area)):
            raise ValueError(
                f"The area {missing_areas[0]!r} has no usable row ({self.rows}). Drop it from "
                "health and areas."
            )
        return self.layout.build_network(
            np.unique(self._get_day_and_area_indices(self.rows.keys)[0])
        )

    @cached_property
    def cells(self) -> np.ndarray:
        """Shape (row, lag): indices into the flattened (day, area) exposure array."""
        days, area = self._get_day_and_area_indices(self.rows.keys)
        return np.unique(days, return_inverse=True)[1] * len(self.network.areas) + area[:, None]

    @property
    def undefined(self) -> np.ndarray:
        """By day and area, whether a covariate of the surface is missing."""
        return np.isnan(self.network.area_covariates).any(axis=2)

    @property
    def units(self) -> str:
        """The units of the readings, the ambient level and the exposure."""
        return self.layout.metadata.get("units") or self.given_units or "units"

    @cached_property
    def exposure_setting(self) -> Setting:
        metadata = self.layout.metadata | ({} if self.units == "units" else {"units": self.units})
        return Setting(self.network.areas, self.network.days, metadata, self.default_min_age)

    @cached_property
    def exposure_lines(self) -> np.ndarray:
        """Exposure's intercept and slope in the ambient level, each by day and area."""
        shape = len(self.network.days), len(self.network.areas)
        lines = self.exposure_model.compute_lines(self.exposure_setting)
        return np.array([np.broadcast_to(part, shape) for part in lines])

    @property
    def typical_exposures(self) -> np.ndarray:
        """The exposure implied by each reading, at the mean intercept and slope."""
        intercept, slope = self.exposure_lines.mean(axis=(1, 2))
        return intercept + slope * self.network.value

    def format_summary(self) -> dict[str, list[str]]:
        network = self.network
        unused_count = self.monitors["value"].notna().sum() - len(network.value)
        monitors = [
            f"{len(network.value):,} readings at {len(set(network.site))} sites used, "
            f"{unused_count:,} not (no row needs their date, or they lack a covariate)",
            f"{network.unobserved_day_count:,} of {len(network.days):,} days have no reading",
            *(f"{name}: {source}" for name, source in self.layout.sources.items()),
        ]
        return super().format_summary() | {"Monitors": monitors}

    def _get_day_and_area_indices(self, keys: pd.MultiIndex) -> tuple[np.ndarray, np.ndarray]:
        return self.layout.get_indices(keys, parse_lags(self.exposure_lags))

    def _list_source_columns(self) -> list[str]:
        # A site covariate is a column of the monitors and the areas, which the layout checks.
        site_columns = (
            {*self.monitors, *self.areas} - {*self.data} - {*calendar.VARIABLE_DESCRIPTIONS}
        )
        daily = [name for name in list_formula_columns(self.surface) if name not in site_columns]
        return [*super()._list_source_columns(), *daily]

    def _get_required_values(self) -> dict[str, np.ndarray]:
        days = self._get_day_and_area_indices(self.table.keys)[0]
        return super()._get_required_values() | {
            "monitors or surface covariates": np.where(days < 0, np.nan, days)
        }
