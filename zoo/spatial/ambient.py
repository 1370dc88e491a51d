"""PyMC declaration of monitor readings as noisy observations of a Gaussian surface."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor import shared

from zoo.graph.declaration import Declaration, Observations, get_current_declaration
from zoo.inference.reparameterization.preconditioning import LazyPreconditioner
from zoo.spatial import fields, scale
from zoo.spatial.monitors.design import MonitoredDesign
from zoo.spatial.monitors.network import Network
from zoo.spatial.monitors.transforms import compute_back_transformed_mean
from zoo.spatial.settings import SurfaceSettings
from zoo.spatial.surface import Surface
from zoo.spatial.terms import Field, SurfaceTerm


def declare_network(d: MonitoredDesign, settings: SurfaceSettings) -> Network:
    """Add the dimensions ``date`` and ``area``, and return the network with its transform set."""
    network = scale.transform_network(d, settings)
    get_current_declaration().pymc.add_coords({"date": network.days.values, "area": network.areas})
    return network


def observe_readings(
    d: MonitoredDesign, surface: Surface, total: SurfaceTerm, monitor_variance: Any
) -> Any:
    """Declare the transformed readings as normal about ``total``, with ``monitor_variance``.

    The field is integrated out exactly, except for its area means. Returns the ambient level by
    (day, area): the area mean of the back-transformed surface.
    """
    declaration, network, (field,) = get_current_declaration(), surface.network, total.fields

    # The transform's log Jacobians sum to zero, so this is the density of the readings themselves.
    residuals = shared(network.transformed) - _add_tensors(*total.at_readings)
    logp, field_means, field_mean_variances = _marginalise_field(
        surface, field, monitor_variance, residuals
    )
    pm.Potential("readings", logp)

    area_means = _add_tensors(*total.flat_area_means).reshape(field.standard_normals.shape)
    transform = network.transform
    ambient = compute_back_transformed_mean(
        transform.name,
        shared(np.array(transform.origin)),
        shared(np.array(transform.width)),
        _add_tensors(area_means, *total.area_means, field_means),
        _add_tensors(field.variance - field_mean_variances, *reversed(total.within_area_variances)),
        pt,
    )
    _register_hints(declaration, d, surface)
    declaration.equations += _format_equations(d, surface)
    return pm.Deterministic("ambient", ambient, dims=("date", "area"))


def _add_tensors(first: Any, *others: Any) -> Any:
    return sum(others, start=first)


def _marginalise_field(
    surface: Surface, field: Field, monitor_variance: Any, residuals: Any
) -> tuple[Any, Any, Any]:
    """Return the readings' log density, the field's area means, and their prior variances."""
    network, reference = surface.network, surface.reference
    if surface.is_kernel_fixed:
        logp, area_means = fields.marginalise_fixed_kernel(
            network, reference, monitor_variance, residuals, field.standard_normals
        )
        variances = reference.compute_field_covariance(network).diagonal()[len(network.sites) :]
        return logp, area_means, shared(variances.copy())
    joint = fields.build_joint_covariance(
        network, reference.kernel, field.variance, field.kernel_range, monitor_variance
    )
    logp, area_means = fields.marginalise_sampled_kernel(
        network, joint, residuals, field.standard_normals
    )
    area_indices = shared(np.arange(len(network.areas)))
    return logp, area_means, joint[area_indices, area_indices]


def _register_hints(declaration: Declaration, d: MonitoredDesign, surface: Surface) -> None:
    network = surface.network
    declaration.features += [
        surface,
        LazyPreconditioner("surface_mean", lambda: surface.build_preconditioner(declaration)),
    ]
    declaration.observations["readings"] = Observations("reading", network.keys, network.value)
    declaration.simulation.append(surface.simulate)
    declaration.float32_variables |= {"ambient": d.undefined, "ambient_standard": None}
    declaration.transforms.append(lambda: surface.build_transforms(declaration))
    if not surface.is_kernel_fixed:
        # The kernel's variance and range form a curved ridge, where larger step sizes diverge.
        declaration.target_accept = max(declaration.target_accept, 0.9)


def _format_equations(d: MonitoredDesign, surface: Surface) -> list[str]:
    parts, transform = [d.surface], surface.network.transform
    if surface.has_level:
        parts.append("daily_level[day]")
    if surface.has_site_effects:
        parts.append("site_effect[place]")
    lines = [f"surface[place, day] = {' + '.join(parts)} + field[place, day]"]
    if transform.name == "identity":
        return [
            *lines,
            "reading[site, day] ~ Normal(surface[site, day], monitor_variance)",
            "ambient[area, day] = the surface's mean over the area",
        ]
    return [
        *lines,
        "g(reading[site, day]) ~ Normal(surface[site, day], monitor_variance)",
        f"g(reading) = {transform}, rescaled to agree with readings near {transform.typical:.3g}",
        "ambient[area, day] = the mean over the area of the surface, turned back from g",
    ]
