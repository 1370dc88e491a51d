"""Scalar parameters, such as an sd or a correlation, in unconstrained coordinates."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo.priors import Prior, Priors
from zoo.priors.unconstrained import get_unconstrained_prior


class Hyperparameters:
    """The parameters in ``guesses``. Each sampled one has a coordinate, which is 0 near its guess.

    Attributes:
        names: The names of the sampled parameters.
        fixed_values: The values of the others. One with a nested prior is fixed near its guess.
        exact: Whether there is no such nested prior, so that this density is the declared one.
        spreads: The change in PyMC's transformed value per unit of each coordinate.
    """

    def __init__(self, priors: Priors, guesses: Mapping[str, float]) -> None:
        initial_values = {
            name: priors.find_nearest_draws(name, guess).item() for name, guess in guesses.items()
        }
        sampled = [name for name in guesses if priors.get_fixed_value(name) is None]
        self.names = [name for name in sampled if _is_one_variable(priors[name])]
        self.exact = self.names == sampled
        self.fixed_values = {
            name: value for name, value in initial_values.items() if name not in self.names
        }
        self._priors = [get_unconstrained_prior(priors[name]) for name in self.names]
        self.spreads = np.array([prior.spread for prior in self._priors])
        self._starts = [
            prior.coordinate(initial_values[name])
            for name, prior in zip(self.names, self._priors, strict=True)
        ]

    def evaluate_parameter(self, index: int, coordinate: Any) -> tuple[Any, Any]:
        """A parameter's value, and its log prior density up to a constant."""
        return self._priors[index](self._starts[index] + self.spreads[index] * coordinate)

    def evaluate(self, coordinates: np.ndarray) -> tuple[dict[str, float], float]:
        """Every parameter's value, and the log prior density of these coordinates."""
        return self.evaluate_points(coordinates[None])[0]

    def evaluate_points(self, points: np.ndarray) -> list[tuple[dict[str, float], float]]:
        """`evaluate` for each row of ``points``."""
        values, log_densities = np.empty(points.shape), np.zeros(len(points))
        for index, coordinates in enumerate(points.T):
            values[:, index], log_density = self.evaluate_parameter(index, coordinates)
            log_densities += log_density
        return [
            (self.fixed_values | dict(zip(self.names, row, strict=True)), log_density)
            for row, log_density in zip(values, log_densities, strict=True)
        ]


def _is_one_variable(prior: Prior) -> bool:
    return prior.centered and (not prior.is_nested or prior.distribution == "Truncated")
