"""Time-constant site effects: a spatially correlated component plus an independent one."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor import shared

from zoo.spatial.readings import Readings


@dataclass(frozen=True)
class SiteEffects:
    readings: Readings

    @cached_property
    def basis(self) -> tuple[np.ndarray, np.ndarray]:
        """A factor of the effects' correlation, and the readings' information per column.

        The columns' coefficients are independent under both the prior and the posterior.
        """
        readings, network = self.readings, self.readings.network
        factor = readings.covariance.compute_site_factor(network)
        at_sites = factor[: len(network.sites)]
        information = readings.gram[readings.site_columns, readings.site_columns]
        values, vectors = np.linalg.eigh(at_sites.T @ information @ at_sites)
        return factor @ vectors, values.clip(0)

    def declare(self, sd: Any) -> tuple[Any, Any]:
        """Declare and return the effects at the sites, and their area means."""
        network, (basis, _) = self.readings.network, self.basis
        coords = {"site": network.sites, "site_component": np.arange(len(basis))}
        pm.modelcontext(None).add_coords(coords)
        scaled = sd * pm.Normal("site_standard", dims="site_component")
        at_sites, over_areas = (
            shared(rows.copy()) for rows in np.split(basis, [len(network.sites)])
        )
        return (
            pm.Deterministic("site_effect", at_sites @ scaled, dims="site"),
            pm.Deterministic("area_site_effect", over_areas @ scaled, dims="area"),
        )

    def reparameterise(self, standard_normals: Any, get_value: Any) -> tuple[Any, Any]:
        """Approximately whiten the effects' conditional posterior, which removes the funnel."""
        readings, (basis, information) = self.readings, self.basis
        products = basis[: len(readings.network.sites)].T @ readings.gram[readings.site_columns]
        score_offset = shared(products[:, -1] + readings.daily.centre * products[:, 0])
        per_term = shared(products[:, : readings.site_columns.start].copy())
        sd = get_value("site_sd")
        precision = 1 + sd**2 * shared(information)
        mean = sd * (score_offset - per_term @ get_value("surface_mean")) / precision
        return mean + standard_normals / pt.sqrt(precision), -pt.log(precision).sum() / 2
