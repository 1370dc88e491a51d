"""The quadratic expansion of a log-likelihood, under which the posterior is normal."""

from typing import NamedTuple

import numpy as np

from zoo.inference.latent_gaussian.prior import JointPrior
from zoo.inference.latent_gaussian.structure import Structure


class Quadratic(NamedTuple):
    """The expansion at one value of the family's scale.

    Attributes:
        score: Each row's first derivative.
        correction: An addend to ``score`` that accounts for the third derivative.
        weights: Each row's negative second derivative.
        matrix: The information matrix and the right-hand side, in the layout.
        log_density: The expansion plus the log prior, at the origin of the unknowns.
    """

    scale: float
    score: np.ndarray
    correction: np.ndarray
    weights: np.ndarray
    matrix: np.ndarray
    log_density: float

    def evaluate(self, change: np.ndarray) -> float:
        """Return the corrected expansion at this change in the linear predictor."""
        linear = self.score @ change + self.correction @ change
        return linear - (self.weights * change) @ change / 2


class Expansion:
    """The expansion about the linear predictor ``eta``, with unknowns measured from ``origin``.

    An origin near the mode avoids cancellation. Its latent terms are zero, so that the right-hand
    side does not depend on their hyperparameters.
    """

    def __init__(
        self,
        structure: Structure,
        prior: JointPrior,
        eta: np.ndarray,
        unknowns: np.ndarray,
        scale: float,
    ) -> None:
        self._structure, self._prior, self._family = structure, prior, structure.response.family
        self.eta, self.origin, self._scale = eta, unknowns.copy(), scale
        for term in structure.latent_terms:
            self.origin[structure.positions[term.name]] = 0
        self.origin_change = structure.offset + structure.multiply(self.origin) - eta
        self.weights = self._family.compute_curvature(structure.y, eta, scale, structure.trials)
        self.information = structure.compute_information(self.weights)
        self._shifts: np.ndarray | float = 0.0
        self._latest: Quadratic | None = None

    def correct_for_skewness(self, variances: np.ndarray) -> None:
        """Move the solution from the mode to the mean, given each row's posterior variance.

        To first order, that also accounts for the dependence of the log determinant on the mode.
        """
        structure = self._structure
        log_slopes = self._family.compute_log_curvature_slope(
            structure.y, self.eta, self._scale, structure.trials
        )
        self._shifts, self._latest = -log_slopes * variances / 2, None

    def get_quadratic(self, scale: float) -> Quadratic:
        # Read once, because threads share this object.
        quadratic = self._latest
        if quadratic is None or quadratic.scale != scale:
            quadratic = self._latest = self._compute_quadratic(scale)
        return quadratic

    def compute_log_likelihood(self, scale: float) -> float:
        """Return the log-likelihood at ``eta``."""
        structure = self._structure
        return self._family.compute_log_likelihood(structure.y, self.eta, scale, structure.trials)

    def _compute_quadratic(self, scale: float) -> Quadratic:
        structure, family, prior = self._structure, self._family, self._prior
        arguments = structure.y, self.eta, scale, structure.trials
        if scale == self._scale:
            weights, matrix = self.weights, self.information.copy()
        elif family.has_proportional_weights:
            factor = family.compute_variance_factor
            ratio = factor(self._scale) / factor(scale)
            weights, matrix = ratio * self.weights, ratio * self.information
        else:
            weights = family.compute_curvature(*arguments)
            matrix = structure.compute_information(weights)
        score, correction = family.compute_score(*arguments), weights * self._shifts
        deviations = self.origin - prior.mean
        rhs = structure.compute_totals(score + correction - weights * self.origin_change)
        structure.layout.get_border(matrix)[:, -1] = rhs - prior.precision * deviations
        quadratic = Quadratic(scale, score, correction, weights, matrix, 0.0)
        log_density = self.compute_log_likelihood(scale) + quadratic.evaluate(self.origin_change)
        return quadratic._replace(log_density=log_density - prior.precision @ deviations**2 / 2)
