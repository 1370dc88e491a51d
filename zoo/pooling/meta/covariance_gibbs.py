"""Draws of each level's covariance between groups, by parameter-expanded Gibbs sampling.

A deviation is ``tau × loadings @ factors``. The loadings are normal and the factors' covariance is
inverse Wishart, which makes the product matrix-F. Updating the loadings mixes well when the
heterogeneity is small, and updating the factors' covariance when it is large.
"""

import numpy as np

from zoo.pooling.meta.hierarchy import MarginalPrecision, compute_information, sum_by_group
from zoo.pooling.meta.regression import CHAINS, MetaRegression, compute_cdf

WARMUP_STEP_COUNT = 100
# The shape of the heterogeneity has the tails of a t distribution with these degrees of freedom.
SHAPE_DF = 4


class _Level:
    """One level's state in every chain."""

    def __init__(
        self,
        codes: np.ndarray,
        y: np.ndarray,
        tau_grid: tuple[np.ndarray, np.ndarray],
        rng: np.random.Generator,
    ) -> None:
        self.codes, self._rng, (self._grid, self._log_prior) = codes, rng, tau_grid
        self._size = size = y.shape[1]
        # This makes the shape's prior mean the identity.
        self.loading_variance = (SHAPE_DF - 2) / size
        initial_scale = np.sqrt(y.var(axis=0).mean()).clip(self._grid[0])
        self._draw_tau(-(np.log(self._grid / initial_scale) ** 2) / 2)
        self.loadings = np.sqrt(self.loading_variance) * rng.standard_normal((CHAINS, size, size))
        self._factor_scale = np.tile(np.eye(size), (CHAINS, 1, 1))
        self.factors = np.zeros((CHAINS, len(y), size))

    @property
    def covariance_factor(self) -> np.ndarray:
        return self.tau * self.loadings @ self._factor_scale

    def update_factors(self, standard_normals: np.ndarray, residuals: np.ndarray) -> None:
        """Draw the factors by Matheron's rule, and then their covariance."""
        totals = sum_by_group(residuals, self.codes, 1)
        factors = (standard_normals + totals @ self.covariance_factor) @ self._factor_scale.mT
        scatter = np.eye(self._size) + factors.mT @ factors
        df = SHAPE_DF + self._size - 1 + factors.shape[1]
        self._factor_scale = _draw_inverse_wishart_factor(df, scatter, self._rng)
        self.factors = factors[:, self.codes]

    def update_tau(self, residuals: np.ndarray, precisions: np.ndarray) -> np.ndarray:
        """Draw tau given the loadings. `residuals` have this level removed, as the result does."""
        shape = self.factors @ self.loadings.mT
        weighted, partial_residuals = np.matvec(precisions, shape), residuals + self.tau * shape
        score = np.sum(weighted * partial_residuals, axis=(1, 2))[:, None]
        curvature = np.sum(weighted * shape, axis=(1, 2))[:, None]
        self._draw_tau(score * self._grid - curvature * self._grid**2 / 2)
        return partial_residuals - self.tau * shape

    def resample_decomposition(self) -> None:
        """Resample tau, the loadings and the factors' covariance, given their product."""
        covariance_factor, size = self.covariance_factor, self._size
        inverse = np.linalg.inv(covariance_factor)
        scatter = inverse.mT @ inverse + np.eye(size) / (self.loading_variance * self.tau**2)
        root = _draw_inverse_wishart_factor(SHAPE_DF + 2 * size - 1, scatter, self._rng)
        product = np.linalg.inv(root).mT
        squares = np.sum(product**2, axis=(1, 2))[:, None] / self.loading_variance
        self._draw_tau(-(size**2) * np.log(self._grid) - squares / self._grid**2 / 2)
        self.loadings = product / self.tau
        self._factor_scale = np.linalg.solve(product, covariance_factor)

    def _draw_tau(self, log_likelihood: np.ndarray) -> None:
        is_below = compute_cdf(self._log_prior + log_likelihood) < self._rng.random((CHAINS, 1))
        self.tau = self._grid[is_below.sum(axis=1), None, None]


def sample_covariance_factors(
    regression: MetaRegression,
    y: np.ndarray,
    within: np.ndarray,
    step_count: int,
    rng: np.random.Generator,
) -> np.ndarray:
    """Return square roots of the covariances, with shape (level, chain × step, size, size)."""
    x, hierarchy, size = regression.x, regression.hierarchy, y.shape[1]
    if regression.tau == 0:
        return np.zeros((len(hierarchy.codes), CHAINS * step_count, size, size))
    tau_grid = regression.create_tau_grid(y, np.linalg.diagonal(within))
    precisions, error_cholesky = np.linalg.inv(within), np.linalg.cholesky(within)
    levels, trace = [_Level(codes, y, tau_grid, rng) for codes in hierarchy.codes], []
    loading_count = size * len(levels)
    prior_mean = np.r_[regression.prior_mean, np.zeros(loading_count)]
    loading_precisions = np.full(loading_count, 1 / levels[0].loading_variance)
    prior = prior_mean, np.r_[regression.prior_precision, loading_precisions]
    for _ in range(WARMUP_STEP_COUNT + step_count):
        # The factors, with the slopes integrated out.
        trace.append(roots := [level.covariance_factor for level in levels])
        normals = [rng.standard_normal((CHAINS, x.codes.max() + 1, size)) for x in levels]
        perturbed = y - np.matvec(error_cholesky, rng.standard_normal((CHAINS, *y.shape)))
        for level, root, standard in zip(levels, roots, normals, strict=True):
            perturbed -= (standard @ root.mT)[:, level.codes]
        precision = MarginalPrecision(hierarchy, within, [root @ root.mT for root in roots])
        residuals = regression.draw_slopes(perturbed, precision, rng)[1]
        for level, standard in zip(levels, normals, strict=True):
            level.update_factors(standard, residuals)

        # Given the factors, the slopes and loadings are those of one linear regression.
        blocks = [np.tile(x, (CHAINS, 1, 1)), *(level.tau * level.factors for level in levels)]
        columns = np.concatenate(blocks, axis=2)
        samples = _draw_coefficients(columns, y, precisions, *prior, rng)
        residuals = y - columns @ samples
        by_level = np.split(samples[:, -loading_count:], len(levels), axis=1)
        for level, loadings in zip(levels, by_level, strict=True):
            level.loadings = loadings.mT
            residuals = level.update_tau(residuals, precisions)
            level.resample_decomposition()
    by_level_and_chain = np.moveaxis(np.array(trace[WARMUP_STEP_COUNT:]), 0, 2)
    return by_level_and_chain.reshape(len(levels), -1, size, size)


def _draw_coefficients(
    x: np.ndarray,
    y: np.ndarray,
    precisions: np.ndarray,
    prior_mean: np.ndarray,
    prior_precision: np.ndarray,
    rng: np.random.Generator,
) -> np.ndarray:
    """Draw regression coefficients, with shape (chain, column of ``x``, quantity)."""
    information = compute_information(x, precisions, prior_precision)
    score = x.mT @ np.matvec(precisions, y) + (prior_precision * prior_mean)[:, None]
    noise = np.linalg.cholesky(information) @ rng.standard_normal((*information.shape[:2], 1))
    return np.linalg.solve(information, score.reshape(noise.shape) + noise).reshape(score.shape)


def _draw_inverse_wishart_factor(
    df: int, scatter: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Draw a factor of an inverse Wishart matrix by Bartlett's decomposition."""
    size = scatter.shape[-1]
    chi = np.sqrt(rng.chisquare(df - np.arange(size), scatter.shape[:2]))
    bartlett = np.tril(rng.standard_normal(scatter.shape), -1) + chi[..., None] * np.eye(size)
    return np.linalg.cholesky(scatter) @ np.linalg.inv(bartlett).mT
