"""The public conformance check of a model."""

import pandas as pd
import xarray as xr

from zoo.checks.conformance import counterfactuals, densities, simulation
from zoo.checks.conformance.sample import Comparison, Sample
from zoo.fits.record import get_cached_model
from zoo.inference.planner import supports_laplace
from zoo.model import Model

CHECKS = {
    "log density": densities.compare_log_densities,
    "pointwise likelihood": densities.compare_pointwise_likelihoods,
    "simulation": simulation.compare_simulations,
    "counterfactual effects": counterfactuals.compare_effects,
}
# The draws only have to be plausible, and need not have converged.
FIT_OPTIONS = {"draws": 100, "chains": 1, "progressbar": False}


def check_model(model: Model | xr.DataTree, random_seed: int = 0) -> pd.DataFrame:
    """Compare what the samplers and helpers compute for a model with plain PyMC, at the same draws.

    Run it on a small table after you write a model, a term or a family. It checks the log density,
    the pointwise likelihood, simulation, and counterfactual effects.

    Args:
        model: A declared model, which is then fitted briefly, or a fit of one.
        random_seed: The seed of that fit and of the simulations.

    Returns:
        A row for each ``check`` and ``quantity``, with its ``error`` and ``tolerance``.

    Raises:
        AssertionError: If any error exceeds its tolerance. The message lists those rows.
    """
    fit = model
    if isinstance(model, Model):
        method = "laplace" if supports_laplace(model.declaration) else "auto"
        fit = model.fit(**FIT_OPTIONS, method=method, random_seed=random_seed)  # type: ignore[arg-type]
    elif not (isinstance(model, xr.DataTree) and "posterior" in model.children):
        raise ValueError(f"model must be a declared model or a fit, not a {type(model).__name__}.")
    assert isinstance(fit, xr.DataTree)
    sample = Sample(get_cached_model(fit), fit, random_seed)
    rows = [(name, *result) for name, compare in CHECKS.items() for result in compare(sample)]
    table = pd.DataFrame(rows, columns=["check", *Comparison._fields])
    table = table.set_index(["check", "quantity"])
    if len(failures := table[~(table.error <= table.tolerance)]):
        raise AssertionError(
            f"{type(sample.model).__name__} disagrees with its PyMC model:\n{failures.to_string()}"
        )
    return table
