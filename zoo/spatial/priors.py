"""Declaration of a surface's parameters, given their default priors."""

from dataclasses import asdict, replace
from functools import cache
from typing import Any

import numpy as np

from zoo.graph.declaration import get_current_declaration
from zoo.priors import Parameter, Prior, Priors
from zoo.spatial.covariance import Covariance
from zoo.spatial.estimate import (
    ALWAYS_FIXED,
    ALWAYS_SAMPLED,
    build_initial_covariance,
    estimate_covariance,
)
from zoo.spatial.monitors.network import Network
from zoo.spatial.settings import SurfaceSettings
from zoo.spatial.surface import Surface
from zoo.terms.defaults import MEASUREMENT_SPREAD, compute_intercept_sd

# In sds of the transformed readings. The default of 10 back-transforms to factors of hundreds.
TRANSFORMED_PRIOR_SD = 2.5


def compute_coefficient_prior_moments(network: Network) -> tuple[np.ndarray, np.ndarray]:
    """Return the default prior mean and sd of each coefficient, scaled to the readings."""
    matrix, values = network.covariates, network.transformed
    is_identity = network.transform.name == "identity"
    prior_sd = (MEASUREMENT_SPREAD if is_identity else TRANSFORMED_PRIOR_SD) * values.std()
    mu, sigma = np.zeros_like(matrix.scales), prior_sd / matrix.scales
    mu[0] = values.mean()
    sigma[0] = compute_intercept_sd([matrix.take(np.arange(1, len(mu)))], prior_sd)
    return mu, sigma


def declare_coefficients(network: Network, units: str, default: Prior) -> Any:
    """Declare ``surface_mean``, the coefficients of the surface's covariates."""
    meaning, units = "the surface's mean, term by term", _format_units(network, f"{units} per unit")
    parameter = Parameter("surface_mean", meaning, units, "surface_term", network.covariates.labels)
    return get_current_declaration().prior(parameter, default)


def declare_covariance(
    network: Network, settings: SurfaceSettings, units: str, **default_priors: Prior
) -> tuple[dict[str, Any], Surface]:
    """Declare the hyperparameters that ``settings`` require; return them and the `Surface`.

    They are declared together because one REML fit decides whether they are sampled under
    ``default_priors`` or fixed at their estimates.
    """
    declaration, given = get_current_declaration(), settings.given
    initial = build_initial_covariance(network, settings)
    defaults = {
        parameter: default_priors[parameter.name]
        for parameter in _list_hyperparameters(network, initial, units)
    }
    priors, get_user_prior = Priors({}), set()
    for parameter, default in defaults.items():
        if user_prior := declaration.get_user_prior(parameter, default, given.get(parameter.name)):
            get_user_prior.add(parameter.name)
        priors.put(parameter, user_prior or default)
    estimate = cache(
        lambda: estimate_covariance(
            network, initial, priors, get_user_prior, settings.sample_covariance
        )
    )
    estimates, sampled = declaration.design.choices.get_or_compute(
        "estimates", "covariance", lambda: [asdict(estimate().reml.best), estimate().sampled]
    )
    reference, hyperparameters = Covariance(**estimates), {}
    for parameter, default in defaults.items():
        name = parameter.name
        if not sampled and name not in ALWAYS_SAMPLED:
            default = Prior.from_value(getattr(reference, name))
            parameter = replace(parameter, meaning=f"{parameter.meaning}, by default estimated")
        hyperparameters[name] = declaration.prior(parameter, default, given.get(name))
    fixed_values: dict[str, Any] = {
        n: x for n in hyperparameters if (x := declaration.priors.get_fixed_value(n)) is not None
    }
    return hyperparameters, Surface(
        network, replace(reference, **fixed_values), {*fixed_values, *ALWAYS_FIXED}, estimate
    )


def _list_hyperparameters(network: Network, initial: Covariance, units: str) -> list[Parameter]:
    squared_units = _format_units(network, f"({units})²")
    parameters = [
        Parameter("monitor_variance", "variance of a monitor's error", squared_units, lower=0),
        Parameter("surface_variance", "variance of the spatial field", squared_units, lower=0),
        Parameter("surface_range", f"range of the {initial.kernel} kernel", "km", lower=0),
    ]
    if initial.level_variance is not None:
        meaning = "variance of the region-wide daily level"
        parameters.append(Parameter("level_variance", meaning, squared_units, lower=0))
        meaning = "its correlation a day apart"
        parameters.append(Parameter("level_persistence", meaning, "correlation", lower=0, upper=1))
    if initial.site_sd is not None:
        meaning = "sd of the lasting differences between places"
        parameters.append(Parameter("site_sd", meaning, _format_units(network, units), lower=0))
    return parameters


def _format_units(network: Network, units: str) -> str:
    transform = network.transform
    if transform.name == "identity":
        return units
    return f"{units}, on the {transform.name} scale at a reading of {transform.typical:.3g}"
