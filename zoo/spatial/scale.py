"""Box-Cox selection of a surface's transform, by restricted likelihood."""

from collections.abc import Sequence
from dataclasses import asdict, replace

import numpy as np

from zoo.arguments import format_values
from zoo.spatial import estimate
from zoo.spatial.covariance import Covariance
from zoo.spatial.monitors.design import MonitoredDesign
from zoo.spatial.monitors.network import Network
from zoo.spatial.monitors.transforms import TRANSFORMS, Transform
from zoo.spatial.readings import Readings
from zoo.spatial.settings import SurfaceSettings

# See `Transform.from_readings`. As the shift tends to 0, the likelihood is unbounded.
SHIFTS = (0.05, 0.1, 0.2, 0.4, 0.8, 1.6)
# Log-likelihood gain over the identity transform that is required to select a transform (a 5% test
# with two degrees of freedom), and to warn about a model that stays on the identity.
MIN_SELECTION_GAIN, MIN_WARNING_GAIN = 3.0, 20.0
MAX_ITERATION_COUNT = 4


def transform_network(d: MonitoredDesign, settings: SurfaceSettings) -> Network:
    """Set the transform. Unless one is named, priors in the readings' units imply the identity."""
    names: Sequence[str] = TRANSFORMS
    if settings.transform is not None:
        names = [settings.transform]
    elif settings.scale_dependent_priors:
        names = ["identity"]
    chosen = d.choices.get_or_compute(
        "estimates", "transform", lambda: asdict(select_transform(d.network, names, settings))
    )
    return replace(d.network, transform=Transform(**chosen))


def format_prior_warning(network: Network, settings: SurfaceSettings) -> str | None:
    """Return a warning if the user's priors may not match the transform, else None."""
    if not (priors := settings.scale_dependent_priors):
        return None
    if (transform := network.transform).name != "identity":
        return (
            f"The priors or values of {format_values(priors)} apply on the transformed scale "
            f"{transform}, rescaled to the readings' units at a reading of {transform.typical:.3g}."
        )
    if (
        settings.transform is not None
        or estimate.count_concurrent_sites(network) < estimate.MIN_CONCURRENT_SITES
    ):
        return None
    best = select_transform(network, TRANSFORMS, settings, MIN_WARNING_GAIN)
    if best.name == "identity":
        return None
    return (
        f"The priors or values of {format_values(priors)} are in the readings' units, so transform "
        "defaults to 'identity'. The readings are skewed, so intervals will be too narrow at high "
        f"levels. Omit those priors, or pass transform={best.name!r} or transform='identity'."
    )


def select_transform(
    network: Network,
    names: Sequence[str],
    settings: SurfaceSettings,
    min_gain: float = MIN_SELECTION_GAIN,
) -> Transform:
    """Alternate between estimating the covariance and selecting the best transform under it."""
    with_duplicates = [
        Transform.from_readings(name, network.value, shift) for name in names for shift in SHIFTS
    ]
    candidates = list(dict.fromkeys(with_duplicates))
    best = candidates[0]
    if len(candidates) == 1:
        return best
    for _ in range(MAX_ITERATION_COUNT):
        current = replace(network, transform=best)
        initial = estimate.build_initial_covariance(current, settings)
        covariance = estimate.get_cached_fit(
            current, initial, initial.hyperparameter_names, {}
        ).best
        best = max(
            candidates,
            key=lambda candidate: _compute_profile_likelihood(
                network, candidate, covariance, min_gain
            ),
        )
        if best == current.transform:
            break
    return best


def _compute_profile_likelihood(
    network: Network, transform: Transform, covariance: Covariance, min_gain: float
) -> float:
    """Profile out the scale of ``covariance``, omitting terms common to all transforms."""
    residual_squares = Readings(replace(network, transform=transform), covariance).residual_squares
    degrees_of_freedom = len(network.value) - len(network.covariates.labels)
    penalty = 0 if transform.name == "identity" else min_gain
    return -degrees_of_freedom * np.log(residual_squares) / 2 - penalty
