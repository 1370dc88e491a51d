"""Point estimates of a surface's hyperparameters, and the choice of which to fix or sample."""

import hashlib
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from cachetools import LRUCache, cached

from zoo.priors import Priors
from zoo.spatial.covariance import Covariance
from zoo.spatial.monitors.network import Network
from zoo.spatial.reml import QUANTILE_LEVELS, RemlFit, SplitNormalPenalty, guess_covariance
from zoo.spatial.settings import SurfaceSettings

MIN_CONCURRENT_SITES = 3
# Up to this `RemlFit.kriging_sensitivity`, fixing the covariance barely narrows any interval.
MAX_KRIGING_SENSITIVITY = 0.01
# The first two are cheap to sample. site_smoothness has no prior, so it is always estimated.
ALWAYS_SAMPLED, ALWAYS_FIXED = {"monitor_variance", "site_sd"}, {"site_smoothness"}


class Estimate(NamedTuple):
    sampled: bool  # whether the hyperparameters with default priors are sampled
    reml: RemlFit  # fit of the sampled hyperparameters, with the others at their fixed values


def build_initial_covariance(network: Network, settings: SurfaceSettings) -> Covariance:
    """Return the initial covariance, by default with site effects if their sd is identifiable."""
    site_effects = settings.site_effects
    if site_effects is None:
        site_effects = count_concurrent_sites(network) >= MIN_CONCURRENT_SITES
    return guess_covariance(
        network, settings.kernel, daily_level=settings.daily_level, site_effects=site_effects
    )


def estimate_covariance(
    network: Network,
    start: Covariance,
    priors: Priors,
    get_user_prior: set[str],
    sampled: bool | None,
) -> Estimate:
    """Estimate the covariance. ``get_user_prior`` names the priors from the user or the preset."""
    names, concurrent_count = start.hyperparameter_names, count_concurrent_sites(network)
    spatial = {"surface_variance", "surface_range", "monitor_variance"}
    if concurrent_count < MIN_CONCURRENT_SITES and not spatial <= get_user_prior:
        raise ValueError(
            f"At most {concurrent_count} sites report together in monitors; separating "
            "surface_variance from monitor_variance, which scales the effect, requires "
            f"{MIN_CONCURRENT_SITES}. Pass both covariance={{'variance': ..., 'range_km': ...}} "
            "and priors={'monitor_variance': ...}."
        )
    fixed_values: dict[str, Any] = {
        n: x for n, x in priors.get_fixed_values().items() if n in get_user_prior
    }
    unfixed_names = [name for name in names if name not in fixed_values]
    penalties = {
        name: SplitNormalPenalty.from_quantiles(
            name, priors.compute_quantiles(name, QUANTILE_LEVELS)
        )
        for name in unfixed_names
        if name in get_user_prior
    }
    # Fixed values are estimated from the readings alone, unless too few sites identify them.
    required_penalties = penalties if concurrent_count < MIN_CONCURRENT_SITES else {}
    readings_fit = get_cached_fit(
        network, replace(start, **fixed_values), unfixed_names, required_penalties
    )
    optional = set(names) - get_user_prior - ALWAYS_SAMPLED - ALWAYS_FIXED
    if sampled is None:
        sampled = bool(optional) and readings_fit.kriging_sensitivity > MAX_KRIGING_SENSITIVITY
    fixed_names = ALWAYS_FIXED if sampled else ALWAYS_FIXED | optional
    free = [name for name in unfixed_names if name not in fixed_names]
    return Estimate(sampled, get_cached_fit(network, readings_fit.best, free, penalties))


def count_concurrent_sites(network: Network) -> int:
    """Return the maximum number of distinct locations with a reading on one day."""
    first_colocated_site = (network.site_distances < 1e-6).argmax(axis=1)
    is_observed = np.zeros((len(network.days), len(network.sites)), dtype=bool)
    is_observed[network.day, first_colocated_site[network.site]] = True
    return int(is_observed.sum(axis=1).max())


def _compute_cache_key(network: Network, *arguments: Any) -> bytes:
    digest = hashlib.sha256(repr([network.transform, *arguments]).encode())
    geometry = network.site_coordinates, network.points, network.weights
    readings = network.value, network.day, network.site, network.gaps, network.covariates.values
    for array in (*geometry, *readings):
        digest.update(np.ascontiguousarray(array))
    return digest.digest()


# Cached because each change of a prior redeclares the model and would repeat the optimisation.
@cached(LRUCache(12), key=_compute_cache_key)
def get_cached_fit(network: Network, *arguments: Any) -> RemlFit:
    return RemlFit(network, *arguments)
