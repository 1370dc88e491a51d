"""Monitors, an ambient surface, personal exposure and deaths, as one joint posterior."""

import warnings
from collections.abc import Mapping
from dataclasses import field
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt
import xarray as xr

from zoo import terms
from zoo.design import columns
from zoo.design.labels import Labels
from zoo.design.lags import parse_lags
from zoo.exposure_models.affine import Affine, Ambient, ExposureModel
from zoo.exposure_models.simulator import Simulator
from zoo.models.distributed_lag import VAGUE_PRIOR, LagModel
from zoo.priors import Prior, Priors
from zoo.spatial import cross_validation, scale
from zoo.spatial import priors as surface_priors
from zoo.spatial import terms as surface_terms
from zoo.spatial.ambient import declare_network, observe_readings
from zoo.spatial.estimate import ALWAYS_FIXED
from zoo.spatial.monitors.design import MonitoredDesign
from zoo.spatial.monitors.layout import validate_personal_measurements
from zoo.spatial.reml import compute_site_sd_scale
from zoo.spatial.settings import SurfaceSettings, parse_covariance
from zoo.spatial.surface import Surface
from zoo.terms.lags import LatentHistory


class LatentExposure(LagModel):
    """Counts against an unmeasured exposure. Besides the arguments of `LagModel`:

    Args:
        health: ``date``, ``area``, the outcome and the confounders.
        monitors: ``date``, ``site``, ``lon``, ``lat`` and ``value``, on any schedule.
        areas: ``area``, ``lon``, ``lat`` and optionally ``weight``: one or more points per area.
        surface: A formula for the surface's mean, by default ``"season(doy)"``. Its columns come
            from ``health``; a monitor takes the nearest area's, unless it has its own. ``lon``,
            ``lat`` and other columns of both ``monitors`` and ``areas`` are site covariates.
        exposure_model: `Ambient`, the default; `Simulator`; or `Affine` or its table.
        covariance: A dictionary with any of ``kernel`` (``"exponential"``, ``"matern32"`` or
            ``"matern52"``), ``variance`` and ``range_km``. A number is fixed, a prior is sampled,
            and an omitted parameter is estimated from the monitors.
        sample_covariance: Whether the estimated covariance parameters are sampled or fixed. By
            default they are sampled, unless their uncertainty is negligible.
        daily_level: Whether a region-wide level persists from day to day, as it does by default.
        transform: The scale on which the surface is Gaussian: ``"log"``, ``"sqrt"`` or
            ``"identity"``. By default it is chosen by maximum likelihood. If you give a value or a
            prior for a variance or the surface's mean, the default is ``"identity"``, their scale.
            Results are always in the readings' units.
        site_effects: Whether locations have time-invariant effects. By default they do, if three
            or more sites report together.
        personal: Measured personal exposures: ``date``, ``area`` and ``value``, by person-day.
    """

    health: Any = field(kw_only=False)
    monitors: Any = field(kw_only=False)
    areas: Any = field(kw_only=False)
    surface: str | None = None
    exposure_model: Any = None
    covariance: Mapping[str, Any] | None = None
    sample_covariance: bool | None = None
    daily_level: bool | None = None
    transform: str | None = None
    site_effects: bool | None = None
    personal: Any = None

    DEFAULTS: ClassVar[Mapping[str, Any]] = {
        **LagModel.DEFAULTS,
        "family": "negbinomial",
        "surface": "season(doy)",
        "exposure_model": Ambient(),
        "daily_level": True,
    }
    PAPER: ClassVar[Mapping[str, Any]] = {
        **LagModel.PAPER,
        "exposure_model": Simulator(),
        "daily_level": False,
        "sample_covariance": False,
        "transform": "identity",
        "site_effects": False,
    }
    PAPER_PRIORS: ClassVar[Mapping[str, Prior]] = {
        **LagModel.PAPER_PRIORS,
        "surface_mean": VAGUE_PRIOR,
        "monitor_variance": Prior("InverseGamma", alpha=649, beta=1433.405),
        "simulator_variance": Prior("Uniform", lower=0, upper=25),
    }

    def declare(self, d: MonitoredDesign) -> None:
        # Level 1: monitor readings about a Gaussian surface, and its mean over each area.
        ambient, surface = self._declare_ambient_levels(d)

        # Level 2: personal exposure, given the ambient level.
        intercept, slope = d.exposure_lines
        measurement_variance = 0 if self.personal is None else self.personal["value"].var(ddof=0)
        default_prior = Prior(
            "Uniform", lower=0, upper=d.typical_exposures.var() / 2 + measurement_variance
        )
        description, squared_units = "variance of the exposure model's error", f"({d.units})²"
        variance = terms.prior(
            "simulator_variance", default_prior, description, units=squared_units, lower=0
        )
        exposure = terms.latent_normal(
            "personal_exposure",
            pm.Data("exposure_intercept", intercept) + pm.Data("exposure_slope", slope) * ambient,
            pt.sqrt(variance),
            dims=("date", "area"),
            about=f"{d.exposure_model!r} at ambient, simulator_variance",
            undefined=d.undefined,
        )
        if self.personal is not None:
            default_prior = Prior("HalfNormal", sigma=4 * measurement_variance)
            description = "variance of one person's measurement about the area's mean"
            variance = terms.prior(
                "personal_variance", default_prior, description, units=squared_units, lower=0
            )
            cells = pm.Data("personal_cells", d.network.get_cell_indices(self.personal))
            values = self.personal["value"].to_numpy()
            terms.measured("personal", exposure.ravel()[cells], pt.sqrt(variance), values)

        # Level 3: deaths, given the exposure at each lag.
        estimated_exposure = (intercept + slope * surface.readings.estimated_ambient).ravel()[
            d.cells
        ]
        history = LatentHistory(
            "exposure",
            parse_lags(self.lags),
            estimated_exposure,
            exposure,
            d.cells,
            d.typical_exposures,
        )
        terms.observe("outcome", self.setting("family"), self.log_mean(d, history), self.outcome)

    def _declare_ambient_levels(self, d: MonitoredDesign) -> tuple[Any, Surface]:
        """Declare level 1, for a location s and the transform g of the readings.

        surface(s, day) = mean(s, day) + field(s, day) + daily_level(day) + site_effect(s)
        g(reading(site, day)) ~ Normal(surface(site, day), monitor_variance)
        ambient(area, day) = the area's mean of the back-transformed surface
        """
        settings = self._build_surface_settings()
        network = declare_network(d, settings)

        # The priors. Where the readings determine the kernel and the daily level's parameters
        # precisely, those four are fixed at their estimates instead.
        mu, sigma = surface_priors.compute_coefficient_prior_moments(network)
        coefficients = surface_priors.declare_coefficients(
            network, d.units, Prior("Normal", mu=mu, sigma=sigma)
        )
        reading_variance = network.transformed.var()
        parameters, surface = surface_priors.declare_covariance(
            network,
            settings,
            d.units,
            surface_variance=Prior("HalfNormal", sigma=reading_variance),
            surface_range=Prior("LogNormal", mu=np.log(network.extent), sigma=1.5),
            level_variance=Prior("HalfNormal", sigma=reading_variance),
            level_persistence=Prior("Uniform", lower=0, upper=1),
            site_sd=Prior("HalfNormal", sigma=compute_site_sd_scale(network)),
            monitor_variance=Prior("HalfNormal", sigma=reading_variance),
        )

        # The mean: a regression on the formula `self.surface`.
        total = surface_terms.build_mean(surface, coefficients)
        # The field: covariance = surface_variance * kernel(distance / surface_range) on each day.
        total += surface_terms.declare_field(
            parameters["surface_variance"], parameters["surface_range"]
        )
        # The daily level: an AR(1) that all locations share.
        if surface.has_level:
            total += surface_terms.declare_daily_level(
                surface, parameters["level_variance"], parameters["level_persistence"]
            )
        # The site effects: differences between locations, constant in time.
        if surface.has_site_effects:
            total += surface_terms.declare_site_effects(surface, parameters["site_sd"])
        # The monitors' error: independent and normal.
        ambient = observe_readings(d, surface, total, parameters["monitor_variance"])
        return ambient, surface

    def log_mean(self, d: MonitoredDesign, exposure: LatentHistory) -> Any:
        return (
            self.build_baseline(d)
            + terms.lagged(exposure, self.lag_shape)
            + self.build_confounder_terms(d)
            + terms.date_effects(self.setting("autocorrelation"), self.setting("date_effect"))
        )

    @property
    def ambient_surface(self) -> Surface:
        """Level 1: the readings on their transformed scale, and the estimated covariance."""
        return self.declaration.find(Surface)[0]

    def leave_monitors_out(self) -> pd.DataFrame:
        """Predict each site's readings from the other sites, re-estimating the covariance.

        Returns one row per reading: ``site``, ``date``, ``value``, the prediction's ``mean`` and
        ``sd``, and its 95% interval from ``lower`` to ``upper``, all in the readings' units. It
        uses only level 1, on the model's transformed scale, so it needs no fit.
        """
        surface = self.ambient_surface
        specified = {*self.priors.chosen, *self._build_surface_settings().given} - ALWAYS_FIXED
        free_names = [
            name for name in surface.reference.hyperparameter_names if name not in specified
        ]
        return cross_validation.leave_sites_out(surface.network, surface.reference, free_names)

    def fit(self, *arguments: Any, **options: Any) -> xr.DataTree:
        """Sample the posterior, as `zoo.Model.fit` does."""
        missing_day_count = self.design.network.unobserved_day_count
        if missing_day_count and not self.setting("daily_level"):
            warnings.warn(
                f"{missing_day_count:,} days have no reading, and with daily_level=False days are "
                "independent. That can spread one lag's effect over the others and inflate their "
                "sum. Use daily_level=True.",
                stacklevel=2,
            )
        network, settings = self.ambient_surface.network, self._build_surface_settings()
        if message := scale.format_prior_warning(network, settings):
            warnings.warn(message, stacklevel=2)
        return super().fit(*arguments, **options)

    # The arguments and the tables.

    def prepare(self) -> MonitoredDesign:
        d = self.select(
            self.health,
            MonitoredDesign,
            area="area",
            monitors=self.monitors,
            areas=self.areas,
            surface=self.setting("surface"),
            exposure_lags=self.lags,
            exposure_model=self.setting("exposure_model"),
            given_units=(self.units or {}).get("value"),
            default_min_age=21 if self.preset else 0,
        )
        if self.preset:
            d.exposure_setting.require_pm25("The paper's priors", "Omit preset='paper'.")
        return d

    def check_arguments(self) -> None:
        if self.lag_unit != "day":
            raise ValueError(
                "LatentExposure requires lag_unit='day', because its surface is daily; got "
                f"{self.lag_unit!r}. For weekly or monthly rows, use DistributedLag."
            )
        super().check_arguments()
        self._set_fields(
            health=columns.as_frame(self.health, self.date),
            monitors=columns.as_frame(self.monitors, "date"),
            areas=columns.as_frame(self.areas),
        )
        if self.personal is not None:
            self._set_fields(
                personal=validate_personal_measurements(columns.as_frame(self.personal, "date"))
            )
        if self.exposure_model is not None and not isinstance(self.exposure_model, ExposureModel):
            self._set_fields(exposure_model=Affine(self.exposure_model))
        if self.covariance is not None:
            kernel, _ = parse_covariance(self.covariance)
            specified = {
                key: Prior.from_value(x) for key, x in self.covariance.items() if key != "kernel"
            }
            self._set_fields(covariance=specified | {"kernel": kernel})

    def _build_surface_settings(self) -> SurfaceSettings:
        user_priors = self.priors.chosen if isinstance(self.priors, Priors) else self.priors or {}
        return SurfaceSettings(
            covariance=self.covariance,
            sample_covariance=self.setting("sample_covariance"),
            daily_level=self.setting("daily_level"),
            transform=self.setting("transform"),
            site_effects=self.setting("site_effects"),
            named_priors={*user_priors, *(self.PAPER_PRIORS if self.preset else ())},
        )

    def replace(self, **arguments: Any) -> Self:
        """Priors override ``covariance``, so drop those that a new ``covariance`` specifies."""
        overridden = parse_covariance(arguments.get("covariance"))[1]
        priors = {
            name: prior for name, prior in self.priors.chosen.items() if name not in overridden
        }
        return super().replace(**{"priors": priors, **arguments})

    @cached_property
    def display(self) -> Labels:
        """The exposure and the ambient level are in the readings' units."""
        return Labels(self.design, self.labels or {}, {}, common_unit=self.design.units)

    def declared_tables(self) -> dict[str, pd.DataFrame]:
        point_columns = ["area", "lon", "lat", "weight", *self.design.layout.at_points]
        return super().declared_tables() | {
            "monitors": self.design.layout.get_declared_monitors(),
            "areas": self.areas.filter(dict.fromkeys(point_columns)),
        }

    def _build_simulated_tables(
        self, simulated: Mapping[str, pd.Series]
    ) -> dict[str, pd.DataFrame]:
        tables = {"monitors": self.design.layout.replace_monitor_readings(simulated["readings"])}
        if self.personal is not None:
            tables["personal"] = self.personal.assign(value=simulated["personal"])
        return super()._build_simulated_tables(simulated) | tables
