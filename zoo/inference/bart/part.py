"""Select the sampler for a model part that contains a sum of trees."""

from math import ceil

import numpy as np
import xarray as xr

from zoo.graph.declaration import Declaration
from zoo.inference.bart import conjugate, forests
from zoo.inference.bart.backfitting import Backfitting
from zoo.inference.bart.variable import get_bart
from zoo.inference.mcmc import gibbs
from zoo.inference.partition import Part
from zoo.inference.settings import Sampling

# Trees mix slowly, so by default short chains are thinned to approach TARGET_SWEEP_COUNT.
MAX_THINNING, TARGET_SWEEP_COUNT = 4, 4000
# An autoregression is redrawn before every sweep, and takes up much of the trees' slow variation.
AUTOREGRESSION_THINNING_DIVISOR = 2


def sample_trees(
    declaration: Declaration, part: Part, sampling: Sampling
) -> tuple[dict[str, np.ndarray], xr.Dataset, str]:
    """Return the other variables' draws (chain, draw, ...), the forests and the sampler name."""
    term, *others = part.trees
    response = declaration.responses[term.response]
    if others or not response.family.is_gaussian:
        raise ValueError(
            "terms.sum_of_trees requires a response with family='normal' and no other sum of "
            f"trees; got {len(part.trees)} in the mean of {term.response!r}, with "
            f"family={response.family.name!r}."
        )
    bart = get_bart(declaration.pymc[term.name])
    title = "Trees" + term.response.removeprefix("mediator").removeprefix("outcome")
    thin = sampling.thin or _choose_thinning(sampling.draws, bool(response.autoregressions))
    is_fast = sampling.bart_sampler == "conjugate" and part.is_one_regression
    variance_prior = gibbs.get_conjugate_prior(response)
    sampler = "backfitting"
    if is_fast and variance_prior and response.terms == [term] and not response.offset.any():
        sigma, forest_draws = conjugate.sample(bart, *variance_prior, sampling, thin, title)
        draws = {str(response.scale): sigma}
    elif is_fast and (backfitting := Backfitting(response, bart)).is_applicable:
        draws, forest_draws = backfitting.sample(title, sampling, thin)
    else:
        from zoo.inference.bart import general
        from zoo.inference.reparameterization.transforms import apply_transforms

        if sampling.bart_sampler == "pgbart" and bart.k != conjugate.Bart.k:
            raise ValueError(
                f"bart_sampler='pgbart' requires a BART prior with the default k; got k={bart.k}."
            )
        if sampling.thin not in (None, 1):
            raise ValueError(
                f"thin={sampling.thin} requires bart_sampler='conjugate' and priors that are not "
                "nested."
            )
        names = [name for name in part.free if name != term.name]
        draws, forest_draws = general.sample(
            apply_transforms(declaration), term.name, names, sampling
        )
        draws = {n: x for n, x in draws.items() if n not in [t.name for t in response.daily_terms]}
        sampler = f"{sampling.bart_sampler} step"
    return (
        draws,
        forests.add_response_prefix(
            forest_draws.assign_coords(input=term.input_names), term.response
        ),
        sampler,
    )


def _choose_thinning(draws: int, has_autoregression: bool) -> int:
    sweeps_per_draw = min(MAX_THINNING, TARGET_SWEEP_COUNT / draws)
    return ceil(sweeps_per_draw / (AUTOREGRESSION_THINNING_DIVISOR if has_autoregression else 1))
