"""Checks that plain PyMC sampled the density of `Model.build`, unchanged."""

from typing import Any

import numpy as np
import pymc as pm
import pytensor
import xarray as xr
from pymc.util import treelist

from zoo._compat import PYTHON_MODE
from zoo.graph.points import compile_point_function

DRAW_COUNT = 10
ABSOLUTE_TOLERANCE, RELATIVE_TOLERANCE = 1e-4, 1e-9
# With another step method beside NUTS, the recorded log density is of an intermediate state.
COMPOUND_STEP_STATISTICS = {"forests", "variable_inclusion", "accept", "nstep_in"}


def invalidate_on_extension(model: pm.Model, fingerprint_data: Any) -> None:
    """Set `fingerprint_data` to NaN once a potential or a random variable is added to `model`.

    PyMC copies data variables into its result, so this holds for every sampler.
    """
    model.potentials = _WatchedList(model.potentials, fingerprint_data)
    model.observed_RVs = _WatchedList(model.observed_RVs, fingerprint_data)
    model.free_RVs = _WatchedList(model.free_RVs, fingerprint_data)


class _WatchedList(treelist):
    def __init__(self, items: list[Any], fingerprint_data: Any) -> None:
        super().__init__(items)
        self._fingerprint = fingerprint_data

    def append(self, item: Any) -> None:
        self._fingerprint.set_value(np.array(np.nan))
        super().append(item)

    def __reduce__(self) -> tuple[Any, ...]:
        """By default, unpickling a list appends its items."""
        return type(self), (list(self), self._fingerprint)


def has_other_density(built: pm.Model, draws: xr.Dataset, statistics: xr.Dataset) -> bool:
    """Compare the sampler's log density with that of `built`, up to a constant, if it has one."""
    name = "lp" if "lp" in statistics else "logp"
    if name not in statistics or statistics[name].ndim != 2:
        return False
    if COMPOUND_STEP_STATISTICS & set(statistics):
        return False
    unconstrained = []
    for variable in built.free_RVs:
        transform = built.rvs_to_transforms[variable]
        inputs = variable.owner.inputs
        unconstrained.append(transform.forward(variable, *inputs) if transform else variable)
    names = [variable.name for variable in built.free_RVs]
    value_variables = [built.rvs_to_values[variable] for variable in built.free_RVs]
    transform_point = compile_point_function(built, unconstrained, names)
    compute_log_density = pytensor.function(
        value_variables,
        built.logp(),
        mode=PYTHON_MODE,
        on_unused_input="ignore",
        allow_input_downcast=True,
    )

    indices = np.linspace(0, draws.sizes["draw"] - 1, DRAW_COUNT).astype(int)
    recorded, expected = statistics[name].isel(chain=0, draw=indices).values, []
    for index in indices:
        values = transform_point({key: draws[key].values[0, index] for key in names})
        expected.append(compute_log_density(*values))
    # A value that was rounded to its bound has no finite unconstrained value.
    differences = (recorded - np.array(expected))[np.isfinite(expected)]
    tolerance = ABSOLUTE_TOLERANCE + RELATIVE_TOLERANCE * np.abs(recorded).max()
    return bool(len(differences) and np.ptp(differences) > tolerance)
