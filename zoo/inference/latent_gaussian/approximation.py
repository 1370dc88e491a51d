"""The mode of a latent Gaussian response, and the marginal posterior of its hyperparameters.

Given the hyperparameters (sds, correlations and the dispersion), the other unknowns are integrated
out by Laplace's method. The likelihood is expanded about the mode, and again when the mode moves.
"""

from collections.abc import Mapping
from functools import cached_property
from typing import ClassVar, NamedTuple

import numpy as np

from zoo.families import IDENTITY
from zoo.graph.response import Response
from zoo.inference.latent_gaussian.expansion import Expansion, Quadratic
from zoo.inference.latent_gaussian.factor import Factor
from zoo.inference.latent_gaussian.hyperparameters import Hyperparameters
from zoo.inference.latent_gaussian.prior import JointPrior
from zoo.inference.latent_gaussian.quasi_newton import estimate_covariance_factor, maximise
from zoo.inference.latent_gaussian.structure import Structure

# Newton's method stops when the next step's squared length, in posterior sds, is below this.
FINE_TOLERANCE, COARSE_TOLERANCE = 1e-6, 0.1
# The likelihood is re-expanded while any row's linear predictor moves by more than this many sds.
REEXPANSION_THRESHOLD = 0.25
# The correction for skewness is first-order in a row's variance, and diverges for a larger one.
MAX_CORRECTED_VARIANCE = 2.0


class Solution(NamedTuple):
    """The Gaussian approximation at given hyperparameter values.

    Attributes:
        factor: The distribution of the unknowns minus the expansion's origin.
        log_density: That of the hyperparameters' coordinates under ``quadratic``, up to a constant.
    """

    parameter_values: Mapping[str, float]
    quadratic: Quadratic
    factor: Factor
    log_density: float


class Approximation:
    """Laplace approximation to the declared model, or a preconditioner if that is not Gaussian.

    Attributes:
        coordinates: The hyperparameters' posterior mode, in the coordinates of ``hyperparameters``.
        parameter_values: Their values there.
        mode: The unknowns' posterior mode at those values.
        factor: The factorised posterior precision there.
    """

    EXPANSION_TYPE: ClassVar[type[Expansion]] = Expansion
    CORRECTS_SKEWNESS: ClassVar[bool] = True

    expansion: Expansion
    parameter_values: Mapping[str, float]
    factor: Factor

    def __init__(self, structure: Structure, start: Approximation | None = None) -> None:
        self.structure, self.response = structure, structure.response
        self.family = self.response.family
        self.prior = JointPrior(structure, self._get_coefficient_priors())
        guesses = self._compute_initial_values()
        self.mode = self.prior.mean.copy()
        if start is not None:
            guesses |= start.parameter_values
            for name, positions in structure.positions.items():
                self.mode[positions] = start.mode[start.structure.positions[name]]
        self.hyperparameters = self._create_hyperparameters(guesses)
        self.coordinates = np.zeros(len(self.hyperparameters.names))
        if start is None:
            self._expand_likelihood(self.family.compute_initial_eta(structure.y, structure.trials))
            self.mode = self.expansion.origin + self.solve_at(self.coordinates).factor.mean
        # A level with no cases needs many steps. With a warm start, a coarse mode suffices while
        # the hyperparameters are optimised.
        is_coarse = start is not None and len(self.coordinates)
        self._find_mode(COARSE_TOLERANCE if is_coarse else FINE_TOLERANCE)
        self.approximate_covariance = self._get_initial_covariance(start)
        for attempt in range(10 if len(self.coordinates) else 0):
            previous_mean = self.solve_at(self.coordinates).factor.mean
            self.coordinates, self.approximate_covariance = maximise(
                self.compute_log_densities,
                self.coordinates,
                self.approximate_covariance,
                is_trusted=attempt > 0 or start is not None,
                should_stop=self._should_stop,
            )
            change = structure.multiply(self.solve_at(self.coordinates).factor.mean - previous_mean)
            largest_change = np.abs(change * np.sqrt(self.weights)).max()
            self._find_mode(COARSE_TOLERANCE)
            if largest_change < REEXPANSION_THRESHOLD:
                break

    @classmethod
    def get_cached(cls, response: Response) -> Approximation:
        if "approximation" not in response.cache:
            start = response.warm_starts[0]() if response.warm_starts else None
            response.cache["approximation"] = cls(Structure.get_cached(response), start)
        return response.cache["approximation"]

    @property
    def eta(self) -> np.ndarray:
        """The linear predictor about which the likelihood is expanded."""
        return self.expansion.eta

    @property
    def weights(self) -> np.ndarray:
        return self.expansion.weights

    @property
    def scale(self) -> float:
        return self.response.get_scale(self.parameter_values)

    @property
    def score(self) -> np.ndarray:
        """Each training row's score at `eta`."""
        return self.expansion.get_quadratic(self.scale).score

    @cached_property
    def covariance_factor(self) -> np.ndarray:
        """L such that L @ L.T is the inverse negative Hessian at `coordinates`."""
        return estimate_covariance_factor(
            self.compute_log_densities, self.coordinates, self.approximate_covariance
        )

    @cached_property
    def variances(self) -> tuple[np.ndarray, np.ndarray]:
        """The posterior variance of each unknown, and of each row's linear predictor."""
        covariances = self.factor.compute_covariances()
        by_row = self.structure.compute_row_variances(covariances)
        return covariances[self.structure.layout.diagonal], by_row

    def compute_conditional_row_variances(self) -> np.ndarray:
        """Return the rows' variances without the strata's levels, which are integrated exactly."""
        variances = self.variances[1]
        for strata in self.response.strata:
            codes = strata.codes[self.structure.rows]
            precisions = self.prior.precision[self.structure.positions[strata.name]]
            precisions += np.bincount(codes, self.weights, strata.size)
            variances = variances - 1 / precisions[codes]
        return variances.clip(0, MAX_CORRECTED_VARIANCE)

    def solve_at(self, coordinates: np.ndarray) -> Solution:
        return self.solve_for(*self.hyperparameters.evaluate(coordinates))

    def solve_for(self, parameter_values: Mapping[str, float], log_prior: float) -> Solution:
        """Raise LinAlgError if the values are so extreme that the precision is singular."""
        quadratic = self.expansion.get_quadratic(self.response.get_scale(parameter_values))
        matrix = quadratic.matrix.copy()
        self.prior.add_to(matrix, parameter_values)
        factor = Factor(self.structure.layout, matrix, self.structure.constraints)
        log_ratio = self.prior.compute_log_determinant(parameter_values) - factor.log_determinant
        squares = factor.whitened_mean @ factor.whitened_mean
        log_density = log_prior + quadratic.log_density + (squares + log_ratio) / 2
        return Solution(parameter_values, quadratic, factor, log_density)

    def compute_log_density(self, solution: Solution) -> float:
        """Return the approximate log posterior density of the hyperparameters' coordinates."""
        if self.family.has_proportional_weights:
            return solution.log_density
        # The expansion can exceed the saturated log-likelihood, and then grows without bound as
        # the scale makes the family more precise. So the exact value replaces it.
        quadratic, change = solution.quadratic, self.compute_change(solution)
        exact = self.compute_log_kernel(self.eta + change, quadratic.scale)
        exact -= self.compute_log_kernel(self.eta, quadratic.scale)
        expanded = quadratic.evaluate(change) - quadratic.correction @ change
        return solution.log_density + exact - expanded

    def compute_log_densities(self, points: np.ndarray) -> np.ndarray:
        """Return `compute_log_density` for each row of coordinates, or -inf where it fails."""

        def evaluate_point(point: tuple[Mapping[str, float], float]) -> float:
            try:
                with np.errstate(all="ignore"):
                    return self.compute_log_density(self.solve_for(*point))
            except np.linalg.LinAlgError:
                return -np.inf

        values = self.structure.map_points(
            evaluate_point, self.hyperparameters.evaluate_points(points)
        )
        return np.nan_to_num(values, nan=-np.inf, posinf=-np.inf, neginf=-np.inf)

    def compute_change(self, solution: Solution) -> np.ndarray:
        """Return the mean linear predictor under ``solution``, minus `eta`."""
        return self.expansion.origin_change + self.structure.multiply(solution.factor.mean)

    def compute_log_kernel(self, eta: np.ndarray, scale: float) -> float:
        return self.family.compute_log_kernel(self.structure.y, eta, scale, self.structure.trials)

    def _should_stop(self, coordinates: np.ndarray) -> bool:
        """Return whether the search for the hyperparameters' mode can end early."""
        return False

    def _get_coefficient_priors(self) -> dict[str, tuple[np.ndarray, np.ndarray]]:
        """Return each block's prior mean and precision, or those of a similar normal."""
        priors, normals = self.response.priors, {}
        for name in (name for name in self.structure.positions if name in priors):
            mean, sd = priors.approximate_as_normal(name)
            normals[name] = mean, sd**-2.0
        return normals

    def _compute_initial_values(self) -> dict[str, float]:
        response, y, guesses = self.response, self.structure.y, {}
        for term in self.structure.latent_terms:
            for name in term.parameter_names.values():
                if name in term.sd_names:
                    guesses[name] = y.std() / 2 if self.family.link == IDENTITY else 0.03
                else:
                    guesses[name] = response.priors.compute_quantiles(name, [0.5])[0]
        if response.scale is not None:
            scale = self.family.compute_initial_scale(y)
            if scale is None:
                scale = response.priors.compute_quantiles(response.scale, [0.5])[0]
            guesses[response.scale] = scale
        return guesses

    def _create_hyperparameters(self, guesses: Mapping[str, float]) -> Hyperparameters:
        return Hyperparameters(self.response.priors, guesses)

    def _get_initial_covariance(self, start: Approximation | None) -> np.ndarray:
        names = self.hyperparameters.names
        if start is not None and set(names) <= set(start.hyperparameters.names):
            indices = [start.hyperparameters.names.index(name) for name in names]
            precision = np.linalg.inv(start.approximate_covariance)
            return np.linalg.inv(precision[np.ix_(indices, indices)])
        row_count, scale = len(self.structure.y), self.response.scale
        return np.diag([2 / row_count if x == scale else 30 / (row_count + 30) for x in names])

    def _expand_likelihood(self, eta: np.ndarray) -> None:
        self.parameter_values = self.hyperparameters.evaluate(self.coordinates)[0]
        self.expansion = self.EXPANSION_TYPE(self.structure, self.prior, eta, self.mode, self.scale)

    def _find_mode(self, tolerance: float) -> None:
        """Run Newton's method, halving any step that decreases the log joint density."""
        structure = self.structure
        eta = structure.offset + structure.multiply(self.mode)
        for _ in range(200):
            self._expand_likelihood(eta)
            solution = self.solve_at(self.coordinates)
            step = self.expansion.origin + solution.factor.mean - self.mode
            change = self.compute_change(solution)
            # The quadratic expansion of a normal likelihood is exact.
            if self.family.is_gaussian or self.weights @ change**2 < tolerance:
                break
            log_joint = self._compute_log_joint(self.mode, eta)
            for _ in range(60):
                new_log_joint = self._compute_log_joint(self.mode + step, eta + change)
                if new_log_joint >= log_joint - 1e-9 * abs(log_joint):
                    break
                step, change = step / 2, change / 2
            self.mode, eta = self.mode + step, eta + change
        else:
            raise ValueError(
                f"Newton's method found no posterior mode for {self.response.column!r} with "
                f"family={self.family.name!r}. Check its terms for extreme values, and its priors "
                "for conflict with the data."
            )
        self.mode, self.factor = self.mode + step, solution.factor
        vars(self).pop("variances", None)
        if self.CORRECTS_SKEWNESS and not self.family.is_gaussian:
            self.expansion.correct_for_skewness(self.compute_conditional_row_variances())

    def _compute_log_joint(self, unknowns: np.ndarray, eta: np.ndarray) -> float:
        with np.errstate(all="ignore"):
            log_likelihood = self.compute_log_kernel(eta, self.scale)
        squares = self.prior.compute_quadratic_form(unknowns, self.parameter_values)
        return log_likelihood - squares / 2
