"""The same effects under other priors."""

from collections.abc import Callable, Mapping
from typing import Any

import xarray as xr

from zoo.effects.main import compute_main_effects
from zoo.effects.result import Effects, combine
from zoo.fits.draws import get_fit_settings
from zoo.fits.record import model_from
from zoo.model import Model
from zoo.parallel.batch import fit_many


def prior_sensitivity(
    model: Model | xr.DataTree,
    priors: Mapping[str, Mapping[str, Any]],
    effect: Callable[[xr.DataTree], Effects] = compute_main_effects,
    **options: Any,
) -> Effects:
    """The effects under a model's own priors and under others, as one table and one plot.

    Args:
        model: A declared model, or a fit, whose settings are then used again.
        priors: For each name, the priors to swap in: ``{"sceptic": {"lag_effect": Prior(...)}}``.
        effect: The helper that turns a fit into effects. By default, the model's main effects.
        **options: Arguments of `fit_many` and ``fit``.
    """
    if isinstance(model, xr.DataTree):
        model, options = model_from(model), get_fit_settings(model) | options
    if "as declared" in priors or not all(isinstance(p, Mapping) for p in priors.values()):
        raise ValueError(
            "priors must map names to dictionaries of priors, as in "
            "{'sceptic': {'lag_effect': zoo.Prior(...)}}, and no name may be 'as declared'."
        )
    assert isinstance(model, Model)
    variants = {name: model.with_priors(**overrides) for name, overrides in priors.items()}
    return combine(fit_many({"as declared": model, **variants}, effect=effect, **options))
