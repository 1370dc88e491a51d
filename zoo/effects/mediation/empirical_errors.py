"""Expectations over the mediators' empirical residuals at each exposure: a smearing estimator.

The posterior gives a mediator's mean, and the weighted residuals give the distribution about it.
The likelihood has one variance, so each draw's deviation from the posterior mean is rescaled to the
sandwich covariance. A wild bootstrap, conditioned on that deviation, perturbs the weights, because
with skewed errors the estimates of the mean and of the spread are correlated.
"""

from collections.abc import Iterator
from functools import cached_property

import numpy as np
import scipy

from zoo.effects.mediation.mediator_residuals import ExposureSmoother, Residuals
from zoo.effects.mediation.mediators import RiskFunction
from zoo.inference.settings import create_rng
from zoo.inference.threads import map_in_threads

DRAWS_PER_CHUNK = 25
# Consecutive days share a bootstrap multiplier, since residuals are autocorrelated.
MAX_BLOCK_LENGTH, MIN_BLOCK_COUNT = 14, 100
# A variance from k rows is inflated by about 1 + 2.5 / k, as a squared Student t quantile is.
SMALL_SAMPLE_INFLATION = 2.5
# Bins are sized by the mean absolute residual, since heavy tails inflate the sd.
BINS_PER_DEVIATION, MAX_BIN_COUNT = 32, 2000


class EmpiricalErrors:
    """The distribution of the mediators' errors, by draw and exposure."""

    def __init__(
        self, residuals: Residuals, smoother: ExposureSmoother, days: np.ndarray, seed: int
    ) -> None:
        self._residuals, self._smoother = residuals.values, smoother
        self._columns = smoother.columns
        self._blocks = _assign_blocks(days)
        rescaled = _rescale_deviations(residuals, smoother.contrasts)
        self._corrections = rescaled - residuals.deviations
        self._multipliers = self._draw_multipliers(rescaled, create_rng(seed, "wild bootstrap"))

    def compute_weights(self, chunk: slice, level: float) -> np.ndarray:
        """Return each residual's weight at an exposure, by draw and row. Each draw's sum to 1."""
        weights = self._columns @ self._smoother.compute_coordinates(np.array([level]))[0]
        multipliers = self._multipliers[chunk][:, self._blocks]
        return weights * (1 + multipliers - (multipliers @ weights)[:, None])

    def compute_offsets(self, levels: np.ndarray) -> np.ndarray:
        """Return what is added to every residual, with shape (draw, mediator, level).

        It replaces their weighted mean with the sandwich correction to the posterior's mean.
        """
        coordinates = self._smoother.compute_coordinates(levels)
        return self._compute_mean_corrections(coordinates) - self._compute_means(coordinates)

    def compute_log_mgf(self, slopes: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return ``log E[exp(slopes @ errors)]`` by draw and case.

        ``slopes`` has shape (draw, case, mediator), and ``levels`` has each case's exposure.
        """
        coordinates = self._smoother.compute_coordinates(levels)
        cases_by_slope: dict[bytes, list[int]] = {}
        for case in range(len(levels)):
            cases_by_slope.setdefault(slopes[:, case].tobytes(), []).append(case)
        residuals, columns = self._residuals.astype(np.float32), self._columns.astype(np.float32)
        weight_changes = self._weight_changes @ coordinates.T

        def compute_chunk(start: int) -> np.ndarray:
            chunk = slice(start, start + DRAWS_PER_CHUNK)
            multipliers = self._multipliers[chunk].astype(np.float32)[:, self._blocks]
            logs = np.empty((len(multipliers), len(levels)))
            for cases in cases_by_slope.values():
                exponents = np.dot(slopes[chunk, cases[0]].astype(np.float32), residuals)
                maximum = exponents.max(axis=1, keepdims=True)
                exponents -= maximum
                risks = np.exp(exponents, out=exponents)
                means = (risks @ columns) @ coordinates[cases].T
                means *= 1 - weight_changes[chunk, cases]
                risks *= multipliers
                means += (risks @ columns) @ coordinates[cases].T
                with np.errstate(divide="ignore"):
                    logs[:, cases] = np.log(np.maximum(means, 0)) + maximum
            return logs

        logs = np.concatenate(map_in_threads(compute_chunk, range(0, len(slopes), DRAWS_PER_CHUNK)))
        logs -= np.einsum("dcm,dmc->dc", slopes, self._compute_means(coordinates))
        # Weights can be negative, but by Jensen's inequality a centered log MGF cannot.
        logs = np.maximum(logs, 0)
        return logs + np.einsum("dcm,dmc->dc", slopes, self._compute_mean_corrections(coordinates))

    def integrate_risks(
        self,
        chunk: slice,
        compute_risks: RiskFunction,
        mean_range: tuple[float, float],
        levels: np.ndarray,
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each case, yield a grid of means and the expected risk there, by draw and point.

        One mediator's residuals are binned linearly, which makes the expectation a convolution.
        """
        (residuals,) = self._residuals
        offsets = self.compute_offsets(levels)[chunk, 0]
        low, high = mean_range[0] + offsets.min(), mean_range[1] + offsets.max()
        min_step = (high - low + np.ptp(residuals)) / MAX_BIN_COUNT
        step = max(np.abs(residuals).mean() / BINS_PER_DEVIATION, min_step)
        binning = _build_binning_matrix((residuals - residuals.min()) / step)
        grid = low + step * np.arange(np.ceil((high - low) / step) + 1)
        point_count = len(grid) + binning.shape[1] - 1
        risks = compute_risks(low + residuals.min() + step * np.arange(point_count))
        histograms = {x: self.compute_weights(chunk, x) @ binning for x in np.unique(levels)}
        for case, level in enumerate(levels):
            pairs = zip(risks[:, case], histograms[level], strict=True)
            expected = np.array([np.correlate(risk, histogram) for risk, histogram in pairs])
            # Weights can be negative, but an expectation cannot be below the minimum.
            expected = np.maximum(expected, risks[:, case].min(axis=1, keepdims=True))
            yield grid - offsets[:, case, None], expected

    def _compute_mean_corrections(self, coordinates: np.ndarray) -> np.ndarray:
        return self._corrections @ coordinates[:, 1:].T

    def _compute_means(self, coordinates: np.ndarray) -> np.ndarray:
        """Return the weighted means of the residuals, with shape (draw, mediator, level)."""
        means = self._residuals @ self._columns @ coordinates.T
        weight_changes = self._weight_changes @ coordinates.T
        return means * (1 - weight_changes[:, None]) + self._residual_changes @ coordinates.T

    @cached_property
    def _weight_changes(self) -> np.ndarray:
        """The sums over rows of multiplier * column, with shape (draw, column)."""
        return self._multipliers @ self._sum_by_block(self._columns)

    @cached_property
    def _residual_changes(self) -> np.ndarray:
        """The sums over rows of multiplier * residual * column: (draw, mediator, column)."""
        scores = self._sum_by_block(self._residuals.T[..., None] * self._columns[:, None])
        return np.tensordot(self._multipliers, scores, axes=1)

    def _sum_by_block(self, values: np.ndarray) -> np.ndarray:
        sums = np.zeros((self._blocks.max() + 1, *values.shape[1:]))
        np.add.at(sums, self._blocks, values)
        return sums

    def _draw_multipliers(self, deviations: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        """Draw standard normals by draw and block, given that they reproduce ``deviations``."""
        # In sds, so that the ridge below does not depend on the mediators' units.
        sds = self._residuals.std(axis=1, keepdims=True)
        products = (self._residuals / sds).T[..., None] * self._smoother.contrasts[:, None]
        scores = self._sum_by_block(products.reshape(len(products), -1))
        targets = (deviations / sds).reshape(len(deviations), -1)
        normals = rng.standard_normal((len(targets), len(scores)))
        # A contrast that only a few blocks inform would otherwise need enormous multipliers.
        gram = scores.T @ scores + 0.01 * np.eye(scores.shape[1])
        return normals + (targets - normals @ scores) @ np.linalg.solve(gram, scores.T)


def _assign_blocks(days: np.ndarray) -> np.ndarray:
    """Return each row's block index. All areas on one date are in the same block."""
    length = np.clip(len(np.unique(days)) // MIN_BLOCK_COUNT, 1, MAX_BLOCK_LENGTH)
    return np.unique((days - days.min()) // length, return_inverse=True)[1]


def _rescale_deviations(residuals: Residuals, contrasts: np.ndarray) -> np.ndarray:
    """Multiply the deviations by the square root of the sandwich over the pooled variance.

    That matrix is near the identity if the variance is constant. The draws then keep the
    posterior's covariance, with its allowance for priors and autocorrelation.
    """
    inflation = np.minimum(SMALL_SAMPLE_INFLATION * np.sum(contrasts**2, axis=1), 1)
    rescaled = np.empty_like(residuals.deviations)
    for index, values in enumerate(residuals.values):
        relative_variances = values**2 / np.mean(values**2) + inflation
        sandwich = contrasts.T @ (relative_variances[:, None] * contrasts)
        eigenvalues, eigenvectors = np.linalg.eigh(sandwich)
        square_root = (eigenvectors * np.sqrt(eigenvalues)) @ eigenvectors.T
        rescaled[:, index] = residuals.deviations[:, index] @ square_root
    return rescaled


def _build_binning_matrix(positions: np.ndarray) -> scipy.sparse.csr_array:
    """Return the (row, bin) matrix that splits each position between its two nearest integers."""
    lower = np.floor(positions).astype(int)
    fractions = positions - lower
    rows = np.tile(np.arange(len(positions)), 2)
    return scipy.sparse.csr_array(
        (np.r_[1 - fractions, fractions], (rows, np.r_[lower, lower + 1]))
    )
