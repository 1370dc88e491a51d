"""The prior of a scalar parameter on the unconstrained scale."""

from functools import lru_cache
from typing import Any, overload

import numpy as np
import pymc as pm
import pytensor.tensor as pt
import scipy
from pytensor.graph import vectorize_graph

from zoo._compat import INTERPRETED_MODE
from zoo.priors import variables
from zoo.priors.checking import draw_prior_samples
from zoo.priors.closed_forms import find_closed_form
from zoo.priors.prior import Prior

# In units of the prior's spread: dense near the centre, and extending to about 1,500 on each side.
_GRID = np.sinh(np.linspace(-8, 8, 4001))


class GraphDensity:
    """The transform and the density of any prior, from its PyMC graph."""

    def __init__(self, prior: Prior) -> None:
        with pm.Model(model=None) as model:
            variable = variables.declare(prior, "parameter", None).tensor
        value, transform = model.rvs_to_values[variable], model.rvs_to_transforms[variable]
        self.is_transformed = transform is not None
        graphs = [*model.replace_rvs_by_values([variable]), model.logp()]
        graphs.append(
            value if transform is None else transform.forward(value, *variable.owner.inputs)
        )
        values = pt.vector()
        natural, log_density, forward = vectorize_graph(graphs, {value: values})
        log_density = log_density + pt.zeros_like(values)
        self.compute_coordinates = pm.compile([values], forward, mode=INTERPRETED_MODE)
        self.evaluate = pm.compile([values], [natural, log_density], mode=INTERPRETED_MODE)


class UnconstrainedPrior:
    """A prior on the scale to which PyMC transforms it.

    A PyMC graph is tabulated once as a spline, because a fit evaluates it hundreds of times.
    """

    def __init__(self, prior: Prior) -> None:
        self._density = density = find_closed_form(prior) or GraphDensity(prior)
        _, median, _ = quantiles = np.quantile(draw_prior_samples(prior), [0.16, 0.5, 0.84])
        low, middle, high = map(self.coordinate, quantiles)
        self.spread = min(1.0, (high - low) / 2) if high > low else 1.0
        grid = np.clip(middle, -20, 20) if density.is_transformed else middle
        grid = grid + self.spread * _GRID
        with np.errstate(all="ignore"):
            table = np.array(density.evaluate(grid))
        # In the tails, values overflow or round to their bound.
        increases = table[0, 1:] > table[0, :-1]
        is_increasing = np.r_[False, increases] & np.r_[increases, False]
        limits = 1e12 * np.array([[np.clip(abs(median), 1, 1e50)], [1]])
        is_valid = (
            (np.abs(table) < limits).all(axis=0) & is_increasing & (np.abs(table[0]) > 1e-100)
        )
        self._range = grid[is_valid][[0, -1]]
        self._evaluate = (
            scipy.interpolate.CubicSpline(grid[is_valid], table[:, is_valid], axis=1)
            if isinstance(density, GraphDensity)
            else density.evaluate
        )

    def coordinate(self, natural: float) -> float:
        with np.errstate(all="ignore"):
            return float(self._density.compute_coordinates(np.array([natural], float))[0])

    @overload
    def __call__(self, coordinate: float) -> tuple[float, float]: ...

    @overload
    def __call__(self, coordinate: np.ndarray) -> tuple[np.ndarray, np.ndarray]: ...

    def __call__(self, coordinate: Any) -> tuple[Any, Any]:
        """Return the natural value and the log density of a coordinate, or of an array of them."""
        clipped = np.minimum(np.maximum(coordinate, self._range[0]), self._range[1])
        natural, log_density = self._evaluate(clipped)
        log_density = log_density - 1e6 * np.abs(coordinate - clipped)
        if np.ndim(coordinate):
            return natural, log_density
        return float(natural), float(log_density)


get_unconstrained_prior = lru_cache(64)(UnconstrainedPrior)
