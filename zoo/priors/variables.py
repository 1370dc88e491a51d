"""Declaration of a prior as variables of the PyMC model in context."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt

from zoo.priors.distributions import LOCATION_SCALE, find_distribution
from zoo.priors.prior import Prior, as_tensor

# These arguments of Truncated, Mixture and the like take a distribution, not a random value.
_DISTRIBUTION_ARGUMENTS = ("dist", "comp_dists", "init_dist", "innovation_dist")
SLAB_DF = 4


@dataclass(frozen=True)
class Declared:
    """A parameter in the graph.

    Attributes:
        tensor: Its value.
        free: The variable that is sampled for it: itself, or its standardised offset.
        arguments: The tensor of each of its prior's parameters.
        normal: Its mean and sd, if it is normal once its hyperparameters are given.
    """

    tensor: Any
    free: Any
    arguments: dict[str, Any] = field(default_factory=dict)
    normal: tuple[Any, Any] | None = None


def declare(prior: Prior, name: str, dim: str | None) -> Declared:
    """Declare `prior` as the variable `name`. A nested prior is named ``name_parameter``."""
    arguments = {
        key: _declare_argument(prior, key, f"{name}_{key}", dim) for key in prior.parameters
    }
    if prior.distribution == "Horseshoe":
        return _declare_horseshoe(name, dim, **arguments)
    distribution = find_distribution(prior.distribution)
    is_normal = prior.distribution == "Normal" and "tau" not in arguments
    normal = (arguments.get("mu", 0.0), arguments.get("sigma", 1.0)) if is_normal else None
    if prior.centered:
        variable = distribution(name, **arguments, dims=dim)
        return Declared(variable, variable, arguments, normal)
    location, scale = LOCATION_SCALE[prior.distribution]
    offset = distribution(f"{name}_offset", **arguments | {location: 0, scale: 1}, dims=dim)
    value = arguments.get(location, 0.0) + arguments.get(scale, 1.0) * offset
    return Declared(pm.Deterministic(name, value, dims=dim), offset, arguments, normal)


def _declare_argument(prior: Prior, key: str, name: str, dim: str | None) -> Any:
    value = prior.parameters[key]
    if isinstance(value, Prior) and key not in _DISTRIBUTION_ARGUMENTS:
        return declare(value, name, dim if value.dims else None).tensor
    if dim and prior.distribution == "Normal":
        # Broadcast, so that scalar and vector values of any size share one compiled graph.
        size = len(pm.modelcontext(None).coords[dim])
        if value.shape in ((), (size,)):
            return pytensor.shared(np.full(size, value))
    return as_tensor(key, value)


def _declare_horseshoe(
    name: str, dim: str | None, *, scale: Any, slab_scale: Any, slab_df: Any = SLAB_DF
) -> Declared:
    """Piironen and Vehtari (2017). Large coefficients are shrunk only by the slab."""
    global_scale = pm.HalfCauchy(f"{name}_global", scale)
    local_scale = pm.HalfCauchy(f"{name}_local", 1, dims=dim)
    slab = pm.InverseGamma(f"{name}_slab", slab_df / 2, slab_df * slab_scale**2 / 2)
    sd = 1 / pt.sqrt((global_scale * local_scale) ** -2 + 1 / slab)
    offset = pm.Normal(f"{name}_offset", dims=dim)
    return Declared(pm.Deterministic(name, sd * offset, dims=dim), offset, {}, (0.0, sd))
