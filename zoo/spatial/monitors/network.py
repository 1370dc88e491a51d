"""Monitors, areas and the covariates of a surface over them, as arrays."""

from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from data_loaders.geography import compute_great_circle_km
from zoo.design import columns
from zoo.design.matrix import Matrix
from zoo.spatial.monitors.pairs import PairMeans
from zoo.spatial.monitors.transforms import Transform


class Batch(NamedTuple):
    """The days that have the same count of reporting monitors."""

    days: np.ndarray
    readings: np.ndarray  # day by monitor
    patterns: np.ndarray  # each distinct set of sites
    pattern_indices: np.ndarray  # by day


@dataclass(frozen=True)
class Network:
    days: pd.DatetimeIndex
    areas: list[str]
    sites: list[str]
    site_coordinates: np.ndarray
    points: np.ndarray
    weights: np.ndarray  # area by point; each row sums to 1
    # One element per reading, sorted by day and site.
    day: np.ndarray
    site: np.ndarray
    value: np.ndarray
    covariates: Matrix  # the intercept first
    area_covariates: np.ndarray  # day by area by covariate
    # Site covariates by label, with their centred values at the points.
    point_covariates: dict[str, np.ndarray] = field(default_factory=dict)
    transform: Transform = field(default_factory=Transform)

    @cached_property
    def transformed(self) -> np.ndarray:
        """The readings on the scale on which the surface is Gaussian."""
        return self.transform.forward(self.value)

    @cached_property
    def observed_sites(self) -> np.ndarray:
        return np.unique(self.site)

    @cached_property
    def point_offsets(self) -> np.ndarray:
        """Shape (point, covariate): the deviation from the mean over the point's area."""
        offsets = np.zeros((len(self.points), len(self.covariates.labels)))
        for label, values in self.point_covariates.items():
            means = (self.weights @ values)[self.weights.argmax(axis=0)]
            offsets[:, self.covariates.labels.index(label)] = values - means
        return offsets

    def get_covariates(self, coordinates: np.ndarray, day: int) -> np.ndarray:
        """Return the nearest area point's covariates, with lon and lat from ``coordinates``."""
        nearest = find_nearest_point(coordinates, self.points, self.weights)
        area = self.weights.argmax(axis=0)[nearest]
        covariates = self.area_covariates[day, area] + self.point_offsets[nearest]
        for label, offsets in zip(
            ("lon", "lat"), (coordinates - self.points[nearest]).T, strict=True
        ):
            if label in self.point_covariates:
                covariates[:, self.covariates.labels.index(label)] += offsets
        return covariates

    @cached_property
    def batches(self) -> list[Batch]:
        counts = np.bincount(self.day, minlength=len(self.days))
        starts, batches = np.cumsum(counts) - counts, []
        for count in np.unique(counts):
            days = np.flatnonzero(counts == count)
            readings = starts[days, None] + np.arange(count)
            patterns, pattern_indices = np.unique(self.site[readings], axis=0, return_inverse=True)
            batches.append(Batch(days, readings, patterns, pattern_indices))
        return batches

    @cached_property
    def distances(self) -> np.ndarray:
        """The distance matrix of the sites and then the points, in km."""
        coordinates = np.vstack([self.site_coordinates, self.points])
        return compute_great_circle_km(coordinates, coordinates)

    @property
    def site_distances(self) -> np.ndarray:
        return self.distances[: len(self.sites), : len(self.sites)]

    @cached_property
    def pair_means(self) -> PairMeans:
        """`PairMeans` with one group per site and then one per area."""
        site_count = len(self.sites)
        group = np.r_[:site_count, site_count + self.weights.argmax(axis=0)]
        return PairMeans.from_distances(
            self.distances, group, np.r_[np.ones(site_count), self.weights.max(axis=0)]
        )

    @property
    def extent(self) -> float:
        """The maximum distance, in km."""
        return max(float(self.distances.max()), 1.0)

    def scatter_by_day_and_site(self, values: np.ndarray) -> np.ndarray:
        """Scatter one value per reading into a (day, site) array of zeros."""
        table = np.zeros((len(self.days), len(self.sites)), values.dtype)
        table[self.day, self.site] = values
        return table

    @cached_property
    def gaps(self) -> np.ndarray:
        """Days from each modelled day to the next."""
        return np.diff(self.days) / np.timedelta64(1, "D")

    @property
    def unobserved_day_count(self) -> int:
        return len(self.days) - len(np.unique(self.day))

    @property
    def keys(self) -> pd.MultiIndex:
        sites, dates = np.array(self.sites)[self.site], self.days[self.day]
        return pd.MultiIndex.from_arrays([sites, dates], names=["site", "date"])

    def get_cell_indices(self, table: pd.DataFrame) -> np.ndarray:
        """Return each row's index in the flattened (day, area) array."""
        day = self.days.get_indexer(table["date"])
        area = pd.Index(self.areas).get_indexer(table["area"])
        columns.raise_for_invalid_rows(
            table["area"], area < 0, "names an area that is not in health", "Drop it."
        )
        is_unmodelled = (day < 0) | np.isnan(self.area_covariates[day, area]).any(axis=1)
        columns.raise_for_invalid_rows(
            table["date"], is_unmodelled, "is not a modelled day", "Drop those measurements."
        )
        return day * len(self.areas) + area

    def select_readings(self, readings: np.ndarray) -> Network:
        covariates = replace(self.covariates, values=self.covariates.values[readings])
        kept = {name: getattr(self, name)[readings] for name in ("day", "site", "value")}
        return replace(self, **kept, covariates=covariates)


def find_nearest_point(
    coordinates: np.ndarray, points: np.ndarray, weights: np.ndarray
) -> np.ndarray:
    """Return the index of the nearest point with nonzero weight."""
    weighted_indices = np.flatnonzero(weights.any(axis=0))
    return weighted_indices[
        compute_great_circle_km(coordinates, points[weighted_indices]).argmin(axis=1)
    ]
