"""NumPy versions of the distributions that the default priors of hyperparameters use.

With these, a default fit builds no PyTensor function for a prior and does not import
``scipy.stats``. Their draws, transforms and densities equal PyMC's.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np

from zoo.priors.mixing import MixingDensity
from zoo.priors.prior import Prior


class _OnLogScale:
    is_transformed = True

    def compute_coordinates(self, natural: Any) -> Any:
        return np.log(natural)


@dataclass(frozen=True)
class Exponential(_OnLogScale):
    lam: float

    def draw_values(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.exponential(1 / self.lam, shape)

    def evaluate(self, coordinates: Any) -> tuple[Any, Any]:
        """Return the natural values, and the log density of `coordinates`."""
        natural = np.exp(coordinates)
        return natural, np.log(self.lam) - self.lam * natural + coordinates


@dataclass(frozen=True)
class HalfNormal(_OnLogScale):
    sigma: float

    def draw_values(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return self.sigma * np.abs(rng.standard_normal(shape))

    def evaluate(self, coordinates: Any) -> tuple[Any, Any]:
        """Return the natural values, and the log density of `coordinates`."""
        natural = np.exp(coordinates)
        log_constant = np.log(np.sqrt(2 / np.pi) / self.sigma)
        return natural, log_constant - (natural / self.sigma) ** 2 / 2 + coordinates


@dataclass(frozen=True)
class LogNormal(_OnLogScale):
    mu: float
    sigma: float

    def draw_values(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.lognormal(self.mu, self.sigma, shape)

    def evaluate(self, coordinates: Any) -> tuple[Any, Any]:
        """Return the natural values, and the log density of `coordinates`."""
        log_constant = -np.log(np.sqrt(2 * np.pi) * self.sigma)
        return np.exp(coordinates), log_constant - ((coordinates - self.mu) / self.sigma) ** 2 / 2


@dataclass(frozen=True)
class Uniform:
    """On the logit scale."""

    lower: float
    upper: float
    is_transformed = True

    def draw_values(self, rng: np.random.Generator, shape: tuple[int, ...]) -> np.ndarray:
        return rng.uniform(self.lower, self.upper, shape)

    def compute_coordinates(self, natural: Any) -> Any:
        return np.log(natural - self.lower) - np.log(self.upper - natural)

    def evaluate(self, coordinates: Any) -> tuple[Any, Any]:
        """Return the natural values, and the log density of `coordinates`."""
        log_fraction = -np.logaddexp(0, -coordinates)
        natural = self.lower + (self.upper - self.lower) * np.exp(log_fraction)
        return natural, 2 * log_fraction - coordinates


type ClosedForm = Exponential | HalfNormal | LogNormal | MixingDensity | Uniform


def find_closed_form(prior: Prior) -> ClosedForm | None:
    """Return None for any other distribution, and for parameters that PyMC must validate."""
    if prior.distribution == "PCMixing":
        return MixingDensity(float(prior.parameters["rate"]), prior.parameters["eigenvalues"])
    if prior.is_nested or any(x.ndim or np.isinf(x) for x in prior.parameters.values()):
        return None
    values = {name: float(value) for name, value in prior.parameters.items()}
    match prior.distribution, sorted(values):
        case "Exponential", ["lam"] if values["lam"] > 0:
            return Exponential(**values)
        case "HalfNormal", ["sigma"] if values["sigma"] > 0:
            return HalfNormal(**values)
        case "LogNormal", ["mu", "sigma"] if values["sigma"] > 0:
            return LogNormal(**values)
        case "Uniform", ["lower", "upper"] if values["lower"] < values["upper"]:
            return Uniform(**values)
    return None
