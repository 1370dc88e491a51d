"""The additive terms of a surface on its transformed scale."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from pytensor import shared

from zoo.graph.declaration import get_current_declaration
from zoo.spatial.surface import Surface
from zoo.terms import ar1


class Field(NamedTuple):
    """A Gaussian process. It has no value at the readings, where it is integrated out."""

    variance: Any
    kernel_range: Any
    standard_normals: Any  # by (day, area); they determine its area means, given the readings


@dataclass(frozen=True)
class SurfaceTerm:
    """One term of a surface, or a sum of terms. Each attribute is a tuple of summands.

    Attributes:
        at_readings: Values by reading.
        flat_area_means: Means over each area by (day, area), flattened.
        area_means: Means over each area that broadcast to shape (day, area).
        within_area_variances: Variances about each area's mean.
        fields: Gaussian processes, whose share of the above depends on the readings.
    """

    at_readings: tuple[Any, ...] = ()
    flat_area_means: tuple[Any, ...] = ()
    area_means: tuple[Any, ...] = ()
    within_area_variances: tuple[Any, ...] = ()
    fields: tuple[Field, ...] = ()

    def __add__(self, other: SurfaceTerm) -> SurfaceTerm:
        return SurfaceTerm(
            self.at_readings + other.at_readings,
            self.flat_area_means + other.flat_area_means,
            self.area_means + other.area_means,
            self.within_area_variances + other.within_area_variances,
            self.fields + other.fields,
        )


def build_mean(surface: Surface, coefficients: Any) -> SurfaceTerm:
    """Return the regression on the surface's covariates."""
    network = surface.network
    covariates = np.nan_to_num(network.area_covariates).reshape(-1, len(network.covariates.labels))
    within_area_variances = []
    if network.point_covariates:
        deviations = shared(network.point_offsets) @ coefficients
        within_area_variances.append(shared(network.weights) @ deviations**2)
    return SurfaceTerm(
        at_readings=(shared(network.covariates.values) @ coefficients,),
        flat_area_means=(shared(covariates) @ coefficients,),
        within_area_variances=tuple(within_area_variances),
    )


def declare_field(variance: Any, kernel_range: Any) -> SurfaceTerm:
    """Declare a Gaussian process with the surface's kernel, independent between days."""
    standard_normals = pm.Normal("ambient_standard", dims=("date", "area"))
    _register_collapsed(standard_normals.name)
    return SurfaceTerm(fields=(Field(variance, kernel_range, standard_normals),))


def declare_daily_level(surface: Surface, variance: Any, persistence: Any) -> SurfaceTerm:
    """Declare a stationary AR(1) over days, common to all locations."""
    steps = np.r_[np.inf, surface.network.gaps]
    level = ar1.declare("daily_level", variance**0.5, persistence, steps, "date")
    _register_collapsed(level.name)
    return SurfaceTerm(
        at_readings=(level[shared(surface.network.day)],), area_means=(level[:, None],)
    )


def declare_site_effects(surface: Surface, sd: Any) -> SurfaceTerm:
    """Declare time-invariant differences between locations, which sum to zero over the sites."""
    network = surface.network
    by_site, by_area = surface.site_effects.declare(sd)
    _register_collapsed("site_standard")
    correlation = surface.reference.compute_site_correlation(network)
    area_mean_variances = correlation.diagonal()[len(network.sites) :]
    return SurfaceTerm(
        at_readings=(by_site[shared(network.site)],),
        area_means=(by_area,),
        within_area_variances=(sd**2 * shared(1 - area_mean_variances),),
    )


def _register_collapsed(name: str) -> None:
    """Record that `Surface.simulate`, and not PyMC, simulates the variable ``name``."""
    declaration = get_current_declaration()
    declaration.collapsed.add(name)
    declaration.redrawn.add(name)
