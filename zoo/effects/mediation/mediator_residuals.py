"""The mediators' residuals, and the weights that give their distribution at an exposure."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from zoo.effects.mediation.mediators import Mediator
from zoo.inference.threads import map_in_threads

DRAWS_PER_CHUNK = 100
# A row that determines its own fitted value has no residual to rescale.
MAX_LEVERAGE = 0.9
RANK_TOLERANCE = 1e-6


@dataclass(frozen=True)
class ExposureSmoother:
    """Least-squares weights of a regression on the exposure's spline and the covariates.

    The weights for exposure x are ``compute_coordinates(x) @ columns.T``. They sum to 1, and
    reproduce the spline at x and each covariate's overall mean. A kernel would instead be biased
    towards the centre of the data, and would attribute a confounder's effect to the exposure.

    Attributes:
        contrasts: An orthonormal basis of the spline's columns, after the covariates and the
            intercept are projected out. Its shape is (row, contrast).
    """

    spline: Callable[[np.ndarray], np.ndarray]
    spline_mean: np.ndarray
    spline_to_contrasts: np.ndarray
    contrasts: np.ndarray

    @classmethod
    def fit(
        cls,
        spline: Callable[[np.ndarray], np.ndarray],
        exposure: np.ndarray,
        covariates: np.ndarray,
    ) -> ExposureSmoother:
        basis = spline(exposure)
        centered = basis - basis.mean(axis=0)
        covariate_basis = _orthonormalize(covariates)
        adjusted = centered - covariate_basis @ (covariate_basis.T @ centered)
        left, singular_values, right = np.linalg.svd(adjusted, full_matrices=False)
        is_estimable = singular_values > RANK_TOLERANCE * np.linalg.norm(centered)
        spline_to_contrasts = right[is_estimable].T / singular_values[is_estimable]
        return cls(spline, basis.mean(axis=0), spline_to_contrasts, left[:, is_estimable])

    @property
    def columns(self) -> np.ndarray:
        """Uniform weights, followed by ``contrasts``."""
        row_count = len(self.contrasts)
        return np.column_stack([np.full(row_count, 1 / row_count), self.contrasts])

    def compute_coordinates(self, levels: np.ndarray) -> np.ndarray:
        """Return the coefficients of ``columns``, with shape (level, column)."""
        coordinates = (self.spline(levels) - self.spline_mean) @ self.spline_to_contrasts
        return np.column_stack([np.ones(len(levels)), coordinates])


def _orthonormalize(columns: np.ndarray) -> np.ndarray:
    """Return an orthonormal basis of the centered columns, whatever their rank and units."""
    varying = columns[:, np.ptp(columns, axis=0) > 0]
    standardized = (varying - varying.mean(axis=0)) / varying.std(axis=0)
    eigenvalues, eigenvectors = np.linalg.eigh(standardized.T @ standardized)
    is_independent = eigenvalues > 1e-10 * len(columns)
    return standardized @ (eigenvectors[:, is_independent] / np.sqrt(eigenvalues[is_independent]))


class Residuals(NamedTuple):
    """Residuals from the mean given exposure and covariates, with any autoregression left in.

    Attributes:
        values: By mediator and training row, corrected for leverage.
        deviations: Each draw's fitted values minus their posterior mean, projected on the
            smoother's contrasts. Its shape is (draw, mediator, contrast).
    """

    values: np.ndarray
    deviations: np.ndarray


def compute_residuals(
    mediators: Sequence[Mediator], contrasts: np.ndarray, draw_count: int
) -> Residuals:
    """Compute the residuals from the posterior mean, in one pass over the draws."""

    def summarize_chunk(start: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        fitted = _compute_fitted_values(mediators, slice(start, start + DRAWS_PER_CHUNK))
        return fitted.sum(axis=0), np.einsum("dmr,dmr->mr", fitted, fitted), fitted @ contrasts

    # The first chunk runs alone, since loading compiled code in two threads is a race.
    first, *others = range(0, draw_count, DRAWS_PER_CHUNK)
    summaries = [summarize_chunk(first), *map_in_threads(summarize_chunk, others)]
    sums, square_sums, projections = zip(*summaries, strict=True)
    mean = np.sum(sums, axis=0) / draw_count
    variance = np.maximum(np.sum(square_sums, axis=0) / draw_count - mean**2, 0)

    observed = np.array([mediator.training_values for mediator in mediators])
    residuals = observed - observed.mean(axis=1, keepdims=True) - mean
    # By the law of total variance, a residual's variance is the error's minus the posterior
    # variance of the fitted value. That holds for trees as it does for a linear model.
    error_variance = np.mean(residuals**2 + variance, axis=1, keepdims=True)
    leverage = np.minimum(variance / error_variance, MAX_LEVERAGE)
    deviations = np.concatenate(projections)
    return Residuals(residuals / np.sqrt(1 - leverage), deviations - deviations.mean(axis=0))


def _compute_fitted_values(mediators: Sequence[Mediator], chunk: slice) -> np.ndarray:
    """Return the fitted values by draw, mediator and row, centered over the rows."""
    fitted = np.stack([mediator.compute_fitted_values(chunk) for mediator in mediators], axis=1)
    fitted -= fitted.mean(axis=2, keepdims=True)
    for later, mediator in enumerate(mediators):
        for earlier in range(later):
            fitted[:, later] += mediator.links[chunk, earlier, None] * fitted[:, earlier]
    return fitted
