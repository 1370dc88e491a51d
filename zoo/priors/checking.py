"""Validation of a prior against its parameter, using draws from the prior."""

from functools import lru_cache
from typing import Any

import numpy as np
import pymc as pm
import pytensor
from pymc.distributions.shape_utils import change_dist_size
from pymc.logprob.utils import ParameterValueError

from zoo._compat import INTERPRETED_MODE
from zoo.priors import variables
from zoo.priors.closed_forms import find_closed_form
from zoo.priors.parameter import Parameter
from zoo.priors.prior import Prior, create_mixing_prior
from zoo.priors.relative_risk import convert_relative_risk

_PRIOR_DRAW_COUNT = 1000


@lru_cache(64)
def draw_prior_samples(prior: Prior, size: int | None = None) -> np.ndarray:
    """Return draws with shape (draw, coefficient). This also checks that PyMC accepts `prior`."""
    if prior.distribution in ("Flat", "HalfFlat"):
        grid = np.geomspace(1e-9, 1e9, _PRIOR_DRAW_COUNT)[:, None] * np.ones(size or 1)
        return grid if prior.distribution == "HalfFlat" else np.vstack([-grid, grid])
    if closed_form := find_closed_form(prior):
        # The generator that `pm.draw` derives from random_seed=0.
        rng = np.random.default_rng(0).spawn(1)[0]
        return closed_form.draw_values(rng, (_PRIOR_DRAW_COUNT, size or 1)).clip(-1e150, 1e150)
    return draw_from_graph(prior, size)


def draw_from_graph(prior: Prior, size: int | None) -> np.ndarray:
    with (
        pm.Model(coords={"value": range(size or 1)}, model=None) as model,
        pytensor.config.change_flags(mode=INTERPRETED_MODE),
        # Very vague priors, such as InverseGamma(0.001, 0.001), overflow in many of their draws.
        np.errstate(all="ignore"),
    ):
        variable = variables.declare(prior, "parameter", "value" if size else None).tensor
        if model.discrete_value_vars:
            raise ValueError("it must be continuous")
        if model.free_RVs != [variable]:
            draws = pm.draw(variable, _PRIOR_DRAW_COUNT, random_seed=0)
        else:
            batched = change_dist_size(variable, _PRIOR_DRAW_COUNT, expand=True)
            draws = pm.draw(batched, random_seed=0)
            density = pm.logp(batched, draws).eval().reshape(_PRIOR_DRAW_COUNT, -1)
            if not np.isfinite(density).any(axis=0).all():
                raise ValueError("its density is not finite; check that each scale is positive")
    draws = draws.reshape(_PRIOR_DRAW_COUNT, -1).clip(-1e150, 1e150)
    if draws.shape[1] != (size or 1):
        raise ValueError(f"its size is {draws.shape[1]}; expected {size or 1}")
    return draws


def validate_prior(prior: Prior, parameter: Parameter, default: Prior) -> Prior:
    """Validate `prior`, and return it truncated to the parameter's bounds if it exceeds them."""
    name, lower, upper = parameter.name, parameter.lower, parameter.upper
    if "BART" in (prior.distribution, default.distribution):
        return _validate_bart_prior(prior, name, default)
    if prior.distribution == "PCMixing":
        if default.distribution != prior.distribution:
            raise ValueError(f"PCMixing is for the mixing parameter of a BYM2 effect, not {name}.")
        return create_mixing_prior(prior, default.parameters["eigenvalues"])
    prior = convert_relative_risk(prior, parameter)
    bounds: dict[str, Any] = {
        key: x for key, x in {"lower": lower, "upper": upper}.items() if x is not None
    }
    low, high = bounds.get("lower", -np.inf), bounds.get("upper", np.inf)
    if prior.distribution == "DiracDelta":
        value = prior.parameters.get("c", np.array(np.nan))
        if not bounds or parameter.dim:
            raise ValueError(
                f"{name} cannot be fixed at a constant; got {prior!r}. Use a Normal prior with a "
                "small sigma."
            )
        if prior.is_nested or value.ndim or not low < value < high:
            raise ValueError(
                f"{name} must be one number between {low:g} and {high:g}; got {prior!r}."
            )
        return prior
    size = parameter.size if parameter.dim else None
    try:
        draws = draw_prior_samples(prior, size)
        outside_fraction = np.mean((draws < low) | (draws > high))
        if outside_fraction == 1:
            raise ValueError(f"{name} must be between {low:g} and {high:g}, and no prior draw is")
        if outside_fraction:
            if prior.is_nested:
                raise ValueError(f"a nested prior must keep {name} between {low:g} and {high:g}")
            prior = Prior("Truncated", dist=prior, **bounds)
            draw_prior_samples(prior, size)
    except (TypeError, ValueError, AssertionError, NotImplementedError, ParameterValueError) as e:
        subject = f"{name}, which has {size} values" if size else name
        reason = str(e).split("\n")[0]
        raise ValueError(f"{prior!r} cannot be the prior of {subject}: {reason}") from None
    return prior


def _validate_bart_prior(prior: Prior, name: str, default: Prior) -> Prior:
    if prior.distribution != default.distribution:
        raise ValueError(
            f"The prior of {name} must be of the same kind as {default!r}; got {prior!r}."
        )
    settings = {**default.parameters, **prior.parameters}
    is_scalar = not prior.is_nested and all(value.ndim == 0 for value in settings.values())
    if not is_scalar or set(settings) != set(default.parameters):
        raise ValueError(
            f"A BART prior takes only the scalars alpha, beta and k; got {prior!r}. Set the "
            "tree count with trees=."
        )
    # Deeper trees than these could exceed the sampler's limit of 128 leaves.
    if not (0 < settings["alpha"] < 1 and settings["beta"] >= 0.5 and 0 < settings["k"] < np.inf):
        raise ValueError(
            f"A BART prior requires 0 < alpha < 1, beta >= 0.5 and k > 0; got {prior!r}."
        )
    return Prior("BART", **settings)
