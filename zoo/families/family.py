"""The base class of built-in and user-defined response families."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, dataclass_transform

import numpy as np
import pandas as pd
import pymc as pm

from zoo.families.derived import get_derived_functions
from zoo.families.links import IDENTITY, LOG, Link
from zoo.families.predictive import Integrated, Pointwise, Predictive
from zoo.priors import Parameter, Prior
from zoo.recorded import Recorded

# Where a log-likelihood is not concave, a row keeps its Fisher information divided by this.
CURVATURE_FLOOR_DIVISOR = 10
# Under weak priors, a larger linear predictor overflows a count or rounds a probability to 1.
MAX_DRAWN_ETA = 30


@dataclass_transform(frozen_default=True)
class _Arguments(Recorded):
    """Makes each subclass a frozen dataclass, whose fields a fit saves."""

    def __init_subclass__(cls) -> None:
        dataclass(frozen=True)(cls)
        super().__init_subclass__()


class Family(_Arguments, ABC):
    """The distribution of a response, given its linear predictor.

    To write a family, subclass this one, set the attributes, and implement `create_distribution`
    and `compute_variance`. The density, draws and derivatives are derived from those. A subclass
    is a frozen dataclass, so an annotated attribute is an argument, which a fit saves.

    Attributes:
        link: ``LOG``, ``LOGIT`` or ``IDENTITY``, from `zoo.families`.
        scale_name: The name of the family's one parameter besides the mean, or None.
        scale_prior: The default prior of that parameter.
        scale_meaning: Its description in the table of priors.
        scale_bounds: Its lower and upper bounds, which truncate a prior that a user chooses.
        has_trials: Whether each row has a number of trials, from the model's ``trials`` column.
    """

    # Both default to the name of the class.
    name: ClassVar[str]
    title: ClassVar[str]
    link: ClassVar[Link] = LOG
    has_trials: ClassVar[bool] = False
    scale_name: ClassVar[str | None] = None
    scale_prior: ClassVar[Prior | None] = None
    scale_meaning: ClassVar[str] = "scale parameter of the family"
    scale_units: ClassVar[str] = ""
    scale_bounds: ClassVar[tuple[float | None, float | None]] = (0, None)

    # The log-likelihood is quadratic in the linear predictor.
    is_gaussian: ClassVar[bool] = False
    # The likelihood is not normalised, so the scale is by default fixed at Pearson's estimate.
    is_quasi: ClassVar[bool] = False
    # The scale divides the weights of all rows by one number: see `compute_variance_factor`.
    has_proportional_weights: ClassVar[bool] = False
    # Conditioning on a stratum's total eliminates the stratum's level.
    supports_strata: ClassVar[bool] = False

    def __init_subclass__(cls) -> None:
        cls.name = vars(cls).get("name", cls.__name__)
        cls.title = vars(cls).get("title", cls.__name__)
        super().__init_subclass__()

    def __post_init__(self) -> None:
        if not isinstance(self.link, Link):
            raise ValueError(
                f"{self.title}.link must be LOG, LOGIT or IDENTITY from zoo.families; "
                f"got {self.link!r}."
            )

    # Required methods. Their arguments are PyTensor variables.

    @abstractmethod
    def create_distribution(self, mean: Any, scale: Any, trials: Any) -> Any:
        """Return a PyMC distribution, from ``.dist``.

        ``mean`` is that of one trial. ``scale`` and ``trials`` are 1 if the family has none.
        """

    @abstractmethod
    def compute_variance(self, mean: Any, scale: Any, trials: Any) -> Any:
        """Return the variance of that distribution, using operators and ``pm.math``."""

    # Declaration.

    @property
    def is_count(self) -> bool:
        """Whether the observations are counts."""
        return get_derived_functions(self).is_discrete

    def declare(self, name: str, eta: Any, scale: Any, trials: Any, observed: Any) -> Any:
        """Declare and return the observed PyMC variable, whose linear predictor is `eta`."""
        distribution = self.create_distribution(self.link.invert_tensor(eta), scale, trials)
        model = pm.modelcontext(None)
        return model.register_rv(distribution, name, observed=observed, dims=("row",))

    def create_scale_parameter(self, name: str, column: str) -> Parameter:
        lower, upper = self.scale_bounds
        return Parameter(name, self.scale_meaning, self.scale_units, lower=lower, upper=upper)

    def create_scale_prior(self, create_residual_sd_prior: Callable[[], Prior]) -> Prior:
        """Return the scale's default prior. The argument returns one in the response's units."""
        if not isinstance(self.scale_prior, Prior):
            raise ValueError(
                f"{self.title} has scale_name={self.scale_name!r}, so its scale_prior must be a "
                f"zoo.Prior; got {self.scale_prior!r}."
            )
        return self.scale_prior

    def get_normalized_family(self) -> Family:
        """Return a family with the same mean and variance, whose scale can be sampled."""
        return self

    def get_dispersion_advice(self) -> str | None:
        """Return advice for when the residual variance is not the model's, if there is any."""
        return None

    def fit_maximum_likelihood(
        self,
        y: np.ndarray,
        x: pd.DataFrame,
        offset: np.ndarray,
        trials: np.ndarray,
        options: Mapping[str, Any],
    ) -> Any:
        """Return a statsmodels result. `options` are passed to its ``fit``."""
        raise ValueError(
            f"family={self.name!r} has no classical fit. Use model.fit(method='laplace')."
        )

    # Functions of NumPy arrays, which broadcast. The built-in families have closed forms.

    def compute_log_density(self, y: Any, eta: Any, scale: Any, trials: Any) -> np.ndarray:
        return get_derived_functions(self).compute_derivative(0, y, eta, scale, trials)

    def compute_score(self, y: Any, eta: Any, scale: Any, trials: Any) -> np.ndarray:
        """Return the derivative of each row's log-likelihood with respect to `eta`."""
        return get_derived_functions(self).compute_derivative(1, y, eta, scale, trials)

    def compute_curvature(self, y: Any, eta: Any, scale: Any, trials: Any) -> np.ndarray:
        """Return the negative derivative of the score, bounded below by a positive value."""
        curvature = -get_derived_functions(self).compute_derivative(2, y, eta, scale, trials)
        variance = self.compute_moments(eta, scale, trials)[1].clip(1e-300)
        information = (trials * self.link.differentiate(eta)) ** 2 / variance
        return np.maximum(curvature, information / CURVATURE_FLOOR_DIVISOR)

    def compute_log_curvature_slope(self, y: Any, eta: Any, scale: Any, trials: Any) -> Any:
        """Return the derivative of the log of the curvature, which determines the skewness."""
        slope = -get_derived_functions(self).compute_derivative(3, y, eta, scale, trials)
        return slope / self.compute_curvature(y, eta, scale, trials).clip(1e-300)

    def compute_score_and_weight(
        self, y: Any, eta: Any, scale: Any, trials: Any
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the score and the curvature, or a cheaper approximation to use at every draw."""
        arguments = y, eta, scale, trials
        return self.compute_score(*arguments), self.compute_curvature(*arguments)

    def compute_moments(self, eta: Any, scale: Any, trials: Any) -> tuple[np.ndarray, np.ndarray]:
        """Return the mean and the variance of each observation."""
        variance = get_derived_functions(self).compute_variance(eta, scale, trials)
        return trials * self.link.invert(eta), variance

    def draw_values(self, eta: Any, scale: Any, trials: Any, rng: np.random.Generator) -> Any:
        if self.link != IDENTITY:
            eta = np.clip(eta, -MAX_DRAWN_ETA, MAX_DRAWN_ETA)
        return get_derived_functions(self).draw_values(eta, scale, trials, rng)

    def create_predictive(self, eta: Any, scale: Any, trials: Any) -> Predictive:
        return Pointwise(self, eta, scale, trials)

    def create_integrated_predictive(
        self, eta_mean: Any, eta_variance: Any, scale: Any, trials: Any
    ) -> Predictive | Integrated:
        """Return the distribution of observations whose linear predictor is itself normal."""
        return Integrated(self, eta_mean, eta_variance, scale, trials)

    def compute_log_likelihood(self, y: Any, eta: Any, scale: float, trials: Any) -> float:
        return float(self.create_predictive(eta, np.array(scale), trials).log_likelihood(y).sum())

    def compute_log_kernel(self, y: Any, eta: Any, scale: float, trials: Any) -> float:
        """Return the log-likelihood, which may omit terms that do not depend on `eta`."""
        return self.compute_log_likelihood(y, eta, scale, trials)

    # Initial values and step sizes, which affect only the speed of a fit.

    def compute_variance_factor(self, scale: Any) -> Any:
        """Return the divisor of every row's weight at `scale`, if `has_proportional_weights`."""
        raise NotImplementedError

    def compute_initial_eta(self, y: np.ndarray, trials: np.ndarray) -> np.ndarray:
        """Return the initial linear predictor for Newton's method."""
        return self.link.apply((y + y.mean() / trials.mean()) / (trials + 1))

    def compute_initial_scale(self, y: np.ndarray) -> float | None:
        """Return the scale's initial value, or None for the median of its prior."""
        return None

    def compute_typical_weight(self, y: np.ndarray, trials: np.ndarray) -> float:
        """Return a row's approximate information, if the model explains half of the variance."""
        mean = y.mean() / trials.mean()
        slope = trials.mean() * self.link.differentiate(self.link.apply(mean))
        return float(2 * slope**2 / np.var(y - trials * mean))

    def compute_max_step(self, eta: Any, scale: Any, trials: Any) -> Any:
        """Return the limit of one Newton step in `eta`. Only the identity link has units."""
        if self.link != IDENTITY:
            return 1.0
        return np.sqrt(self.compute_moments(eta, scale, trials)[1])
