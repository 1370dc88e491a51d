"""A declared surface: its network, its covariance, and hooks for sampling and simulation."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from zoo.graph.declaration import Declaration
from zoo.graph.draws import Draws
from zoo.inference.reparameterization import shrinkage, transforms
from zoo.inference.reparameterization.whitening import Normal, Preconditioner
from zoo.spatial import level
from zoo.spatial.covariance import Covariance
from zoo.spatial.estimate import Estimate
from zoo.spatial.monitors.network import Network
from zoo.spatial.readings import Readings
from zoo.spatial.site_effects import SiteEffects

# On the log scale, draws from weak priors reach levels that would overflow.
MAX_SIMULATED_LEVEL = 1e30


@dataclass(frozen=True)
class Surface:
    """``reference`` has the fixed values of the ``fixed_names``, and estimates of the rest."""

    network: Network
    reference: Covariance
    fixed_names: set[str]
    estimate: Callable[[], Estimate]

    @cached_property
    def readings(self) -> Readings:
        return Readings(self.network, self.reference)

    @cached_property
    def site_effects(self) -> SiteEffects:
        return SiteEffects(self.readings)

    @property
    def has_level(self) -> bool:
        return self.reference.level_variance is not None

    @property
    def has_site_effects(self) -> bool:
        return self.reference.site_sd is not None

    @property
    def is_kernel_fixed(self) -> bool:
        return {"surface_variance", "surface_range"} <= self.fixed_names

    @property
    def sampled(self) -> list[str]:
        """Names of the hyperparameters that are not fixed."""
        return [
            name for name in self.reference.hyperparameter_names if name not in self.fixed_names
        ]

    @property
    def variables(self) -> list[str]:
        """Names of the posterior variables needed to evaluate the surface at any location."""
        names = [*self.sampled, "surface_mean", "ambient"]
        if self.has_level:
            names.append("daily_level")
        if self.has_site_effects:
            names += ["site_effect", "area_site_effect"]
        return names

    def get_covariance(self, draw: Any) -> Covariance:
        return replace(self.reference, **{name: draw[name].item() for name in self.sampled})

    def build_preconditioner(self, declaration: Declaration) -> Preconditioner:
        priors, reml, free = declaration.priors, self.estimate().reml, self.sampled
        mean, sd = priors.approximate_as_normal("surface_mean")
        mode, precision = self.readings.estimate_coefficients(mean, sd**-2.0)
        normal = Normal({"surface_mean": slice(0, len(mode))}, mode, precision)
        trailing: dict[tuple[str, ...], Any] = {("ambient_standard",): lambda x, _: (x, 0)}
        if self.has_site_effects:
            trailing["site_standard",] = self.site_effects.reparameterise
        if self.has_level:
            trailing["daily_level",] = level.build_reparameterisation(
                self.readings, self.is_kernel_fixed
            )
        return shrinkage.build_coefficient_coordinates(
            declaration, normal, mean, sd**-2.0
        ) | Preconditioner(
            starts={
                name: priors.find_nearest_draws(name, getattr(self.reference, name))[0]
                for name in free
            },
            roots={tuple(free): reml.covariance_factor} if free and free == reml.free else {},
            trailing=trailing,
        )

    def build_transforms(self, declaration: Declaration) -> dict[str, Any]:
        precision = self.readings.estimate_coefficients()[1]
        by_name = transforms.build_coefficient_coordinates(declaration, "surface_mean", precision)
        if self.has_level:
            by_name["daily_level"] = transforms.PartlyNonCentredAR1(
                self.readings.daily.by_day[:, 0]
            )
        return by_name

    def simulate(self, draw: Draws, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Simulate readings and the surface's latent variables from one parameter draw."""
        network, covariance, simulated = self.network, self.get_covariance(draw), {}
        coefficients, site_count = draw["surface_mean"].ravel(), len(network.sites)
        ar_coefficient, innovation = covariance.compute_level_innovations(network.gaps)
        daily_levels = rng.normal(0, np.sqrt(innovation))
        for day in range(1, len(daily_levels)):
            daily_levels[day] += ar_coefficient[day] * daily_levels[day - 1]
        if self.has_level:
            simulated["daily_level"] = daily_levels

        # By day, at the sites and then over the areas.
        joint = covariance.compute_field_covariance(network)
        joint[range(site_count), range(site_count)] += covariance.monitor_variance
        field = rng.standard_normal((len(daily_levels), len(joint))) @ np.linalg.cholesky(joint).T
        anomalies = daily_levels[:, None] + field
        if covariance.site_sd is not None:
            standard_normals = rng.standard_normal(len(joint))
            site_effects = (
                covariance.site_sd * covariance.compute_site_factor(network) @ standard_normals
            )
            simulated["site_effect"], simulated["area_site_effect"] = (
                site_effects[:site_count],
                site_effects[site_count:],
            )
            anomalies += site_effects

        readings = network.covariates.values @ coefficients + anomalies[network.day, network.site]
        means = np.nan_to_num(network.area_covariates) @ coefficients + anomalies[:, site_count:]
        within_variance = covariance.compute_within_area_variance(network, coefficients)
        simulated["readings"] = network.transform.inverse(readings).clip(max=MAX_SIMULATED_LEVEL)
        simulated["ambient"] = network.transform.compute_mean(means, within_variance).clip(
            max=MAX_SIMULATED_LEVEL
        )
        return {name: values[None] for name, values in simulated.items()}
