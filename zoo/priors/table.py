"""The table of a model's priors, with their descriptions and the user's overrides."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from zoo.priors import variables
from zoo.priors.checking import draw_prior_samples
from zoo.priors.parameter import Parameter
from zoo.priors.prior import Prior


class Priors(Mapping[str, Prior]):
    """Each parameter's prior, by name. ``chosen`` holds those that the user gave."""

    def __init__(self, chosen: Mapping[str, Any]) -> None:
        self.chosen = {name: Prior.from_value(value) for name, value in chosen.items()}
        self.parameters: dict[str, Parameter] = {}
        self._priors: dict[str, Prior | Callable[[], Prior]] = {}

    def put(self, parameter: Parameter, prior: Prior | Callable[[], Prior]) -> None:
        """Register a prior. An expensive one may be a function, which is called on first use."""
        self.parameters[parameter.name], self._priors[parameter.name] = parameter, prior

    def __getitem__(self, name: str) -> Prior:
        prior = self._priors[name]
        if not isinstance(prior, Prior):
            prior = self._priors[name] = prior()
        return prior

    def __contains__(self, name: object) -> bool:
        return name in self._priors

    def __iter__(self) -> Iterator[str]:
        return iter(self._priors)

    def __len__(self) -> int:
        return len(self._priors)

    @property
    def table(self) -> pd.DataFrame:
        rows = {
            name: [repr(self[name]), item.meaning, item.units]
            for name, item in self.parameters.items()
        }
        return pd.DataFrame.from_dict(rows, orient="index", columns=["prior", "meaning", "units"])

    def __repr__(self) -> str:
        return "\n".join(
            f"{name} ~ {prior}\n    {meaning}" + (f" [{units}]" if units else "")
            for name, prior, meaning, units in self.table.itertuples()
        )

    def _repr_html_(self) -> str:
        return self.table.to_html(justify="left")

    def declare(self, name: str) -> variables.Declared:
        """Declare the parameter as a variable of the PyMC model in context."""
        parameter = self.parameters[name]
        if (value := self.get_fixed_value(name)) is not None:
            constant = pm.Data(name, np.array(value))
            return variables.Declared(constant, None, {"c": constant})
        if parameter.dim:
            pm.modelcontext(None).add_coord(parameter.dim, parameter.labels)
        return variables.declare(self[name], name, parameter.dim)

    def get_fixed_value(self, name: str) -> float | None:
        prior = self[name]
        return float(prior.parameters["c"]) if prior.distribution == "DiracDelta" else None

    def get_fixed_values(self) -> dict[str, float]:
        return {name: value for name in self if (value := self.get_fixed_value(name)) is not None}

    def is_normal(self, name: str) -> bool:
        prior = self[name]
        has_constant_parameters = set(prior.parameters) <= {"mu", "sigma"} and not prior.is_nested
        return prior.distribution == "Flat" or (
            prior.distribution == "Normal" and has_constant_parameters
        )

    def is_plain_normal(self, name: str) -> bool:
        """Return whether the sampled variable itself is normal, or `name` has no entry."""
        return name not in self or (self.is_normal(name) and self[name].centered)

    def approximate_as_normal(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return each coefficient's prior mean and sd, or those of a normal approximation."""
        prior, size = self[name], self.parameters[name].size
        if prior.distribution in ("Flat", "HalfFlat"):
            centre, sd = 0.0, np.inf
        elif self.is_normal(name):
            centre, sd = prior.parameters.get("mu", 0.0), prior.parameters.get("sigma", 1.0)
        else:
            low, centre, high = np.quantile(self._draw_samples(name), [0.16, 0.5, 0.84], axis=0)
            sd = (high - low) / 2
        return np.full(size, centre), np.full(size, sd)

    def compute_quantiles(self, name: str, probabilities: Sequence[float]) -> np.ndarray:
        """Return approximate quantiles of a scalar's prior."""
        if (value := self.get_fixed_value(name)) is not None:
            return np.full(len(probabilities), value)
        return np.quantile(self._draw_samples(name), probabilities)

    def find_nearest_draws(self, name: str, values: Any) -> np.ndarray:
        """Return the prior draws nearest to `values`, as initial values within the support."""
        if (value := self.get_fixed_value(name)) is not None:
            return np.array([value])
        draws = self._draw_samples(name)
        return np.take_along_axis(draws, np.abs(draws - values).argmin(0)[None], 0)[0]

    def _draw_samples(self, name: str) -> np.ndarray:
        parameter = self.parameters[name]
        return draw_prior_samples(self[name], parameter.size if parameter.dim else None)
