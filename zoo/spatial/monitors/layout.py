"""The tables of health, monitors and areas, checked against each other."""

from dataclasses import replace

import numpy as np
import pandas as pd

from zoo.arguments import format_values
from zoo.design import calendar, columns
from zoo.design.daily import DailyTable
from zoo.design.formula.expressions import get_column_lags, list_formula_columns
from zoo.design.formula.formula import Formula
from zoo.design.formula.syntax import parse
from zoo.design.matrix import Matrix
from zoo.spatial.monitors import geography
from zoo.spatial.monitors.network import Network, find_nearest_point

MAX_SITE_COUNT, MAX_POINT_COUNT, MAX_ELEMENT_COUNT = 400, 6_000, 150_000_000
MIN_READING_COUNT = 10
METADATA_COLUMNS = ("pollutant", "measure", "units")


class Layout:
    """All areas and sites by day, from ``max_lag`` days before health and monitors overlap."""

    def __init__(
        self,
        health: DailyTable,
        monitors: pd.DataFrame,
        areas: pd.DataFrame,
        surface: str,
        max_lag: int,
    ) -> None:
        self._read_areas(areas, health)
        self._read_monitors(monitors, health.date, surface)
        geography.check_monitor_distance(self.site_coordinates, self.points, areas["area"])
        reading_dates = self._readings.dates[np.isfinite(self._readings.get_floats("value"))]
        self.first, self.last = reading_dates.min(), reading_dates.max()
        if not health.dates.between(self.first, self.last).any():
            raise ValueError(
                f"monitors ({self.first:%Y-%m-%d} to {self.last:%Y-%m-%d}) and health "
                f"({health.dates.min():%Y-%m-%d} to {health.dates.max():%Y-%m-%d}) have no dates "
                "in common."
            )
        start = max(self.first, health.dates.min()) - pd.Timedelta(days=max_lag)
        self.days = pd.date_range(start, min(self.last, health.dates.max()), unit="s")
        if (
            len(self.days) * (len(self.areas) + len(self.sites)) * (len(self.areas) + 10)
            > MAX_ELEMENT_COUNT
        ):
            raise ValueError(
                f"The model is too large: {len(self.areas):,} areas and {len(self.sites):,} sites "
                f"over {len(self.days):,} days. Split the region, and pool the results."
            )
        self._read_site_covariates(health, areas, surface)
        table = DailyTable(
            *(self._build_location_table(health, surface), "date", "place", health.country),
            reads=list_formula_columns(surface),
            choices=health.choices,
        )
        self.formula = Formula(surface, table, scope="surface: ")
        self.sources = table.sources | dict.fromkeys(
            self.at_points, "a site covariate, less its mean over the sites"
        )
        complete = table.select(self.formula.get_required_values(), None).positions
        self._has_covariates = np.isin(np.arange(len(table)), complete).reshape(-1, len(self.days))

    def _read_areas(self, areas: pd.DataFrame, health: DailyTable) -> None:
        names = columns.parse_labels(columns.get_column(areas, "area"))
        self.areas = sorted(set(names))
        for present_in, absent_from, missing in (
            ("health", "areas", set(health.keys.unique("area")) - set(names)),
            ("areas", "health", set(names) - set(health.keys.unique("area"))),
        ):
            if missing:
                raise ValueError(
                    f"The area {format_values(sorted(missing), 5)} is in {present_in} but not in "
                    f"{absent_from}. Check its spelling, or drop it."
                )
        if len(areas) > MAX_POINT_COUNT:
            raise ValueError(f"areas has {len(areas):,} points; the limit is {MAX_POINT_COUNT:,}.")
        self.points = geography.parse_coordinates(areas, "areas")
        weight = pd.Series(1.0, areas.index, name="weight")
        if "weight" in areas:
            weight = columns.parse_required_numeric(areas, "weight")
        totals = weight.groupby(names.to_numpy()).transform("sum")
        advice = "Each area's weights must have a positive sum."
        columns.raise_for_invalid_rows(
            weight, (weight < 0) | (totals <= 0), "is negative or sums to zero", advice
        )
        self.weights = (np.array(self.areas)[:, None] == names.to_numpy(str)) * (
            weight / totals
        ).values

    def _read_monitors(self, monitors: pd.DataFrame, date: str, surface: str) -> None:
        self.metadata = {}
        for name in METADATA_COLUMNS:
            distinct_values = list(monitors[name].dropna().unique()) if name in monitors else []
            if len(distinct_values) > 1:
                raise ValueError(
                    f"Column {name!r} of monitors must have one value; got "
                    f"{format_values(distinct_values)}. Select the rows of one."
                )
            if distinct_values:
                self.metadata[name] = str(distinct_values[0])
        extra_columns = [
            name for name in (*METADATA_COLUMNS, *list_formula_columns(surface)) if name in monitors
        ]
        table = self._readings = DailyTable(
            monitors,
            date if date in monitors else "date",
            "site",
            reads=["value", "lon", "lat", *extra_columns],
        )
        if not np.isfinite(table.get_floats("value")).any():
            raise ValueError("Column 'value' of monitors has no finite value.")
        names = table.keys.get_level_values("area")
        coordinates = geography.parse_coordinates(
            pd.DataFrame({n: table[n] for n in ("lon", "lat")}), "monitors"
        )
        by_site = pd.DataFrame(coordinates, index=names).groupby(level=0)
        # About a kilometre: agencies round a site's position in more than one way.
        has_moved = np.abs(coordinates - by_site.transform("median").to_numpy()).max(axis=1) > 0.01
        advice = "Use a distinct site name for each (lon, lat)."
        columns.raise_for_invalid_rows(
            table["site"], has_moved, "has one name with several coordinates", advice
        )
        self.sites, self.site_coordinates = list(by_site.groups), by_site.median().to_numpy()
        if len(self.sites) > MAX_SITE_COUNT:
            raise ValueError(
                f"monitors has {len(self.sites):,} sites; the limit is {MAX_SITE_COUNT}. Keep "
                "those in and around the areas."
            )

    def _read_site_covariates(self, health: DailyTable, areas: pd.DataFrame, surface: str) -> None:
        """Read time-constant columns of ``areas`` and ``monitors``, such as longitude."""
        self.at_points: dict[str, np.ndarray] = {}
        self._at_sites: dict[str, np.ndarray] = {}
        for name in list_formula_columns(surface):
            if name in health or name in calendar.VARIABLE_DESCRIPTIONS:
                continue
            if name not in areas and name not in self._readings:
                continue
            if name not in areas or name not in self._readings:
                raise ValueError(
                    f"health has no column {name!r}. If it is a site covariate, give it in both "
                    "monitors and areas."
                )
            _require_plain_term(surface, name)
            at_points, at_sites = self._read_site_covariate(areas, name)
            # Centred; otherwise the intercept would be the level at lon = lat = 0.
            centre = at_sites.mean()
            self.at_points[name], self._at_sites[name] = at_points - centre, at_sites - centre

    def _read_site_covariate(self, areas: pd.DataFrame, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the values of covariate ``name`` at the areas' points and at the sites."""
        if name in ("lon", "lat"):
            axis = ("lon", "lat").index(name)
            return self.points[:, axis], self.site_coordinates[:, axis]
        sites = self._readings.keys.get_level_values("area")
        by_site = pd.Series(self._readings.get_floats(name), sites).groupby(level=0)
        if invalid_sites := [site for site, count in by_site.nunique().items() if count != 1]:
            raise ValueError(
                f"The site covariate {name!r} is missing or changes at "
                f"{format_values(invalid_sites, 5)}. "
                "Give each site one value, or give a daily covariate in health."
            )
        at_points = columns.parse_required_numeric(areas, name).to_numpy()
        return at_points, by_site.first()[self.sites].to_numpy()

    def _reindex_to_grid(self, table: DailyTable, name: str, locations: list[str]) -> pd.Series:
        grid_index = pd.MultiIndex.from_product([locations, self.days])
        return table[name].set_axis(table.keys).reindex(grid_index).reset_index(drop=True)

    def _build_location_table(self, health: DailyTable, surface: str) -> pd.DataFrame:
        """Return the surface's columns, with a row per day for each area and then each site."""
        location_count = len(self.areas) + len(self.sites)
        location_ids = np.repeat([f"{index:05}" for index in range(location_count)], len(self.days))
        frame = pd.DataFrame({"place": location_ids, "date": np.tile(self.days, location_count)})
        points = find_nearest_point(self.site_coordinates, self.points, self.weights)
        nearest = [self.areas[area] for area in self.weights.argmax(axis=0)[points]]
        for name in list_formula_columns(surface):
            if name in calendar.VARIABLE_DESCRIPTIONS and name not in health:
                continue
            if name in self.at_points:
                by_location = np.r_[self.weights @ self.at_points[name], self._at_sites[name]]
                frame[name] = np.repeat(by_location, len(self.days))
                continue
            at_sites = self._reindex_to_grid(health, name, nearest)
            if name in self._readings:
                at_sites = self._reindex_to_grid(self._readings, name, self.sites).fillna(at_sites)
            frame[name] = pd.concat(
                [self._reindex_to_grid(health, name, self.areas), at_sites]
            ).array
        return frame

    def get_indices(self, keys: pd.MultiIndex, lags: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each health row's day index by lag (-1 if not covered), and its area index."""
        area = pd.Index(self.areas).get_indexer(keys.get_level_values("area"))
        dates = keys.get_level_values("date")
        day = np.column_stack([self.days.get_indexer(dates - pd.Timedelta(days=k)) for k in lags])
        is_covered = (day >= 0) & self._has_covariates[area[:, None], day]
        return np.where(
            is_covered & (dates >= self.first)[:, None] & (dates <= self.last)[:, None], day, -1
        ), area

    def build_network(self, days: np.ndarray) -> Network:
        """Return the readings and covariates on the day indices ``days``."""
        area_count = len(self.areas)
        values = columns.parse_numeric(
            self._reindex_to_grid(self._readings, "value", self.sites)
        ).to_numpy()
        values = values.reshape(len(self.sites), -1)
        used = self._has_covariates & np.isin(np.arange(len(self.days)), days)
        used[area_count:] &= np.isfinite(values)
        used_values = values[used[area_count:]]
        if len(used_values) < MIN_READING_COUNT:
            raise ValueError(
                f"monitors has {len(used_values)} usable readings on the dates of health; at least "
                f"{MIN_READING_COUNT} are required."
            )
        if np.ptp(used_values) == 0:
            raise ValueError(
                f"Column 'value' of monitors is constant ({used_values[0]:g}) on the dates of "
                "health."
            )
        terms = self.formula.matrix(np.flatnonzero(used))
        terms = Matrix.join([Matrix.from_unitless(np.ones((used.sum(), 1)), ["Intercept"]), terms])
        grid = np.full((*used.shape, len(terms.labels)), np.nan)
        grid[used] = terms.values
        day, site = np.nonzero(used[area_count:, days].T)
        return Network(
            *(
                self.days[days],
                self.areas,
                self.sites,
                self.site_coordinates,
                self.points,
                self.weights,
            ),
            *(day, site, values[site, days[day]]),
            replace(terms, values=grid[area_count + site, days[day]]),
            grid[:area_count, days].swapaxes(0, 1),
            self.at_points,
        )

    def get_declared_monitors(self) -> pd.DataFrame:
        return self._readings.get_declared_frame()

    def replace_monitor_readings(self, readings: pd.Series) -> pd.DataFrame:
        return self._readings.with_values({"value": readings})


def _require_plain_term(surface: str, name: str) -> None:
    """Require a linear main effect, so that its area mean is the term at the area's mean."""
    for term in parse(surface):
        is_main_effect = len(term) == 1 and term[0].head == "column"
        if not is_main_effect and any(get_column_lags(factor, name) for factor in term):
            raise ValueError(
                f"surface: the site covariate {name!r} must be a linear main effect; got "
                f"{':'.join(factor.text for factor in term)!r}. Add that term as a new column "
                "of both monitors and areas."
            )


def validate_personal_measurements(frame: pd.DataFrame) -> pd.DataFrame:
    """Return a validated table of personal exposures, sorted by date and area."""
    checked = pd.DataFrame(
        {
            "date": columns.parse_dates(columns.get_column(frame, "date")),
            "area": columns.parse_labels(columns.get_column(frame, "area")),
            "value": columns.parse_required_numeric(frame, "value"),
        }
    )
    if (distinct_count := checked["value"].nunique()) < 2:
        raise ValueError(
            f"Column 'value' of personal requires 2 or more distinct values; got {distinct_count}."
        )
    return checked.sort_values(list(checked)).reset_index(drop=True)
