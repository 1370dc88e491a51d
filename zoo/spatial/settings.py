"""User settings of a surface."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

from zoo.arguments import format_values, validate_choice
from zoo.priors import Prior
from zoo.spatial.covariance import KERNELS
from zoo.spatial.monitors.transforms import TRANSFORMS

_PARAMETER_BY_KEY = {"variance": "surface_variance", "range_km": "surface_range"}


def parse_covariance(covariance: Mapping[str, Any] | None) -> tuple[str, dict[str, Prior]]:
    """Return the kernel name and the priors that ``covariance`` sets."""
    valid_keys = {*_PARAMETER_BY_KEY, "kernel"}
    if not isinstance(covariance or {}, Mapping) or set(covariance or {}) - valid_keys:
        raise ValueError(
            f"covariance must be a dictionary with keys among {format_values(sorted(valid_keys))}; "
            f"got {covariance!r}."
        )
    given = dict(covariance or {})
    validate_choice("kernel", kernel := given.pop("kernel", "exponential"), KERNELS)
    return kernel, {_PARAMETER_BY_KEY[key]: Prior.from_value(value) for key, value in given.items()}


@dataclass(frozen=True, kw_only=True)
class SurfaceSettings:
    """None means chosen from the readings. ``named_priors`` come from the user or the preset."""

    covariance: Mapping[str, Any] | None
    sample_covariance: bool | None
    daily_level: bool
    transform: str | None
    site_effects: bool | None
    named_priors: Collection[str]

    def __post_init__(self) -> None:
        validate_choice("daily_level", self.daily_level, (True, False))
        validate_choice("sample_covariance", self.sample_covariance, (None, True, False))
        validate_choice("transform", self.transform, (None, *TRANSFORMS))
        validate_choice("site_effects", self.site_effects, (None, True, False))

    @property
    def kernel(self) -> str:
        return parse_covariance(self.covariance)[0]

    @property
    def given(self) -> dict[str, Prior]:
        return parse_covariance(self.covariance)[1]

    @property
    def scale_dependent_priors(self) -> list[str]:
        """Names of the priors that were specified in the readings' units."""
        names = ["surface_mean", "surface_variance", "level_variance", "monitor_variance"]
        if not self.daily_level:
            # A prior with this name then belongs to one of the user's terms.
            names.remove("level_variance")
        return [name for name in names if name in {*self.named_priors, *self.given}]
