"""The distributions that a prior may name."""

import inspect
from collections.abc import Collection
from functools import cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.dist_math import check_parameters

from zoo.arguments import format_suggestion
from zoo.priors.custom import CustomDistribution
from zoo.priors.mixing import PCMixing

# The names of the location and the scale, in each family that can be declared non-centred.
LOCATION_SCALE = {
    "Normal": ("mu", "sigma"),
    "StudentT": ("mu", "sigma"),
    "Laplace": ("mu", "b"),
    "Logistic": ("mu", "s"),
    "Cauchy": ("alpha", "beta"),
}


class InverseChi:
    """A standard deviation whose square is scaled inverse chi-square: ``nu * scale**2 / chi2``."""

    def __new__(cls, name: str, *, nu: Any, scale: Any, **options: Any) -> Any:
        log = pm.distributions.transforms.log
        return CustomDistribution(name, nu, scale, **_INVERSE_CHI, default_transform=log, **options)

    @classmethod
    def dist(cls, *, nu: Any, scale: Any, **options: Any) -> Any:
        return CustomDistribution.dist(nu, scale, **_INVERSE_CHI, **options)


def _draw_inverse_chi(nu: Any, scale: Any, rng: np.random.Generator, size: Any) -> Any:
    size = np.broadcast_shapes(np.shape(nu), np.shape(scale)) if size is None else size
    return scale * np.sqrt(nu / rng.chisquare(nu, size))


def _build_inverse_chi_logp(value: Any, nu: Any, scale: Any) -> Any:
    variance = pm.InverseGamma.dist(alpha=nu / 2, beta=nu * scale**2 / 2)
    density = pt.switch(value > 0, pm.logp(variance, value**2) + pt.log(2 * value), -pt.inf)
    return check_parameters(density, nu > 0, scale > 0, msg="nu > 0, scale > 0")


def _build_inverse_chi_support_point(rv: Any, size: Any, nu: Any, scale: Any) -> Any:
    return pt.full_like(rv, scale)


_INVERSE_CHI: dict[str, Any] = {
    "random": _draw_inverse_chi,
    "logp": _build_inverse_chi_logp,
    "support_point": _build_inverse_chi_support_point,
    "class_name": "InverseChi",
}


@cache
def find_distribution(name: str) -> Any:
    known = {key: getattr(pm.distributions, key) for key in pm.distributions.__all__}
    known = {key: value for key, value in known.items() if hasattr(value, "dist")}
    known |= {"InverseChi": InverseChi, "PCMixing": PCMixing}
    if name not in known:
        hint = format_suggestion(name, [*known, "Horseshoe"])
        raise ValueError(f"{name!r} is not the name of a PyMC distribution.{hint}")
    return known[name]


def _get_parameter_names(distribution: str) -> list[str]:
    if distribution == "Horseshoe":
        return ["scale", "slab_scale", "slab_df"]
    distribution_class = find_distribution(distribution)
    # A random walk's `dist` only forwards its arguments.
    signature = inspect.signature(
        getattr(distribution_class, "get_dists", distribution_class.dist)
    ).parameters.values()
    return [
        item.name for item in signature if item.kind not in (item.VAR_KEYWORD, item.VAR_POSITIONAL)
    ]


def check_parameter_names(distribution: str, names: Collection[str]) -> None:
    """Raise on unknown `names`. PyMC ignores them, so ``sd=5`` would silently mean ``sigma=1``."""
    known = _get_parameter_names(distribution)
    if unknown := [name for name in names if name not in known]:
        raise ValueError(
            f"{distribution} has no parameter {unknown[0]!r}. It has {', '.join(known)}."
        )
    if distribution == "Horseshoe" and not {"scale", "slab_scale"} <= set(names):
        raise ValueError(
            "A Horseshoe prior requires scale, the size of a typical coefficient, and slab_scale, "
            f"the size of a large one; got {list(names)}."
        )
