"""One prior distribution, as plain data."""

from collections.abc import Mapping
from numbers import Real
from statistics import NormalDist
from types import MappingProxyType
from typing import Any

import numpy as np
import pytensor

from zoo.priors.distributions import LOCATION_SCALE, check_parameter_names, find_distribution
from zoo.priors.mixing import find_rate

_INTEGER_PARAMETERS = ("constant", "ar_order", "n_zerosum_axes")


class Prior:
    """Any PyMC distribution, by name. A parameter is a number, a list, or another prior.

    >>> Prior("Normal", mu=0, sigma=Prior("HalfNormal", sigma=0.1))
    Normal(mu=0, sigma=HalfNormal(sigma=0.1))

    Four more names are known: ``"InverseChi"`` (``nu``, ``scale``), for a standard deviation;
    ``"BART"`` (``alpha``, ``beta``, ``k``), for a sum of trees; ``"Horseshoe"`` (``scale``,
    ``slab_scale``, ``slab_df``), Piironen and Vehtari's regularised horseshoe; and ``"PCMixing"``
    (``threshold``, ``probability``), the penalised-complexity prior under which the mixing
    parameter of a BYM2 effect is below ``threshold`` with that probability.

    The call has the shape of ``pymc_extras.prior.Prior``. ``dims`` gives a nested prior one value
    for each coefficient. ``centered=False`` declares a standard variable, ``name_offset``, which is
    then shifted and scaled. That changes the PyMC graph, and not the distribution.
    """

    def __init__(
        self,
        distribution: str,
        *,
        dims: Any = None,
        centered: bool = True,
        transform: str | None = None,
        **parameters: Any,
    ) -> None:
        if distribution != "BART":
            check_parameter_names(distribution, parameters)
        if not centered and (distribution not in LOCATION_SCALE or {"tau", "lam"} & {*parameters}):
            raise ValueError(
                f"centered=False requires one of {', '.join(LOCATION_SCALE)}, parameterised by "
                f"location and scale; got {distribution} with {list(parameters)}."
            )
        if transform is not None:
            raise ValueError(
                f"Prior does not support transform={transform!r}. Pass the transformed "
                "distribution, such as LogNormal."
            )
        self._distribution, self._centered = distribution, bool(centered)
        self._dims = (dims,) if isinstance(dims, str) else tuple(dims or ())
        self._parameters = {key: _parse_parameter(key, value) for key, value in parameters.items()}
        self._per: float | None = None

    @property
    def distribution(self) -> str:
        return self._distribution

    @property
    def centered(self) -> bool:
        return self._centered

    @property
    def dims(self) -> tuple[str, ...]:
        return self._dims

    @property
    def parameters(self) -> Mapping[str, Any]:
        return MappingProxyType(self._parameters)

    @property
    def per(self) -> float | None:
        """The exposure increment of a prior from `relative_risk`. None for any other prior."""
        return self._per

    @property
    def is_nested(self) -> bool:
        return any(isinstance(value, Prior) for value in self._parameters.values())

    @classmethod
    def relative_risk(cls, lower: float, upper: float, *, per: float, prob: float = 0.95) -> Prior:
        """The normal prior on a slope under which, with probability ``prob``, the relative risk
        for a rise of ``per`` units lies between ``lower`` and ``upper``.

        On a lagged exposure it holds at each lag. That includes a spline over lags, to within 5%
        of its sd, and a cross-basis, to within about 10% for a rise from any value. A parameter
        that is not a log relative risk per unit raises a ValueError.

        >>> Prior.relative_risk(0.95, 1.05, per=10)
        Normal(mu=-0.0001252, sigma=0.002553)
        """
        if not (0 < lower < upper < np.inf and 0 < per < np.inf and 0 < prob < 1):
            raise ValueError(
                "Prior.relative_risk requires 0 < lower < upper, per > 0 and 0 < prob < 1; got "
                f"lower={lower}, upper={upper}, per={per}, prob={prob}."
            )
        low, high = np.log([lower, upper]) / per
        z_score = NormalDist().inv_cdf((1 + prob) / 2)
        prior = cls("Normal", mu=(low + high) / 2, sigma=(high - low) / (2 * z_score))
        prior._per = float(per)
        return prior

    @classmethod
    def from_value(cls, value: Any) -> Prior:
        """Convert a `Prior`, a pymc-extras prior or a number (a fixed value) to a `Prior`."""
        if isinstance(value, Prior):
            return value
        if isinstance(value, Real):
            return cls("DiracDelta", c=value)
        if hasattr(value, "distribution") and hasattr(value, "parameters"):
            options: dict[str, Any] = {
                key: getattr(value, key, None) for key in ("dims", "transform")
            }
            options["centered"] = getattr(value, "centered", True)
            return cls(value.distribution, **options, **value.parameters)
        raise ValueError(
            f"{value!r} is not a prior. Write, for example, zoo.Prior('Normal', mu=0, sigma=1)."
        )

    def dist(self) -> Any:
        arguments = {key: as_tensor(key, value) for key, value in self._parameters.items()}
        return find_distribution(self._distribution).dist(**arguments)

    def to_dict(self) -> dict[str, Any]:
        parameters = {
            key: value.to_dict() if isinstance(value, Prior) else value.tolist()
            for key, value in self._parameters.items()
        }
        if not self._centered:
            parameters["centered"] = False
        if self._per is not None:
            parameters["per"] = self._per
        return {"distribution": self._distribution, "dims": list(self._dims), **parameters}

    @classmethod
    def from_dict(cls, record: Mapping[str, Any]) -> Prior:
        arguments: dict[str, Any] = {
            key: cls.from_dict(value) if isinstance(value, dict) else value
            for key, value in record.items()
        }
        per = arguments.pop("per", None)
        prior = cls(**arguments)
        prior._per = per
        return prior

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Prior) and self.to_dict() == other.to_dict()

    def __hash__(self) -> int:
        return hash(repr(self))

    def __repr__(self) -> str:
        if self._distribution == "DiracDelta":
            return f"fixed at {_format_value(self._parameters.get('c'))}"
        arguments_text = ", ".join(
            f"{key}={_format_value(value)}" for key, value in self._parameters.items()
        )
        if not self._centered:
            arguments_text += ", centered=False"
        return f"{self._distribution}({arguments_text})"


def create_mixing_prior(prior: Prior, eigenvalues: np.ndarray) -> Prior:
    """Complete a ``"PCMixing"`` prior for the graph whose covariance has `eigenvalues`."""
    values = {key: prior.parameters.get(key) for key in ("threshold", "probability")}
    if not all(isinstance(x, np.ndarray) and not x.ndim and 0 < x < 1 for x in values.values()):
        raise ValueError(
            f"PCMixing requires a threshold and a probability between 0 and 1; got {prior!r}."
        )
    settings: Any = {key: float(prior.parameters[key]) for key in values}
    rate = find_rate(**settings, eigenvalues=eigenvalues)
    return Prior("PCMixing", **settings, rate=rate, eigenvalues=eigenvalues)


def _parse_parameter(key: str, value: Any) -> Prior | np.ndarray:
    if hasattr(value, "distribution"):
        return Prior.from_value(value)
    if hasattr(value, "coords") or hasattr(value, "iloc"):
        raise ValueError(
            f"The labels of {key} would be ignored. Give a list, in the order of "
            "model.priors.parameters[name].labels."
        )
    array = np.array(value)
    if array.dtype.kind not in "biuf" or np.isnan(array).any():
        raise ValueError(f"{key} must be a number, a list of numbers or a Prior, not {value!r}.")
    array = array.astype(float)
    array.flags.writeable = False
    return array


def as_tensor(key: str, value: Prior | np.ndarray) -> Any:
    if isinstance(value, Prior):
        return value.dist()
    if key in _INTEGER_PARAMETERS:
        return int(value)
    # PyMC reads an infinite bound as no bound only if it is a constant.
    if np.isinf(value).any():
        return value
    # A shared variable lets other hyperparameter values reuse the compiled model.
    return pytensor.shared(value.copy(), shape=value.shape)


def _format_value(value: Any) -> str:
    if not isinstance(value, np.ndarray):
        return repr(value)
    if np.ptp(value) == 0 or value.size == 1:
        return f"{value.flat[0]:.4g}"
    if value.size > 4:
        return f"[{value.min():.4g} to {value.max():.4g}]"
    return f"[{', '.join(f'{item:.4g}' for item in value.flat)}]"
