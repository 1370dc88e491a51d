"""The sampling errors of cities' estimates, which are correlated if the cities share dates."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

# Longer blocks capture more autocorrelation, and more blocks reduce the estimate's variance.
WEEKS_BETWEEN_BLOCKS = (4, 2, 1)
TARGET_BLOCK_COUNT = 40
MIN_EIGENVALUE = 1e-10


@dataclass(frozen=True)
class SamplingErrors:
    """Normal errors by city and quantity: a component per block of dates, and a remainder.

    Each city's covariance is exactly its posterior's. Between cities, the correlation is that of
    the blocks' contributions to their estimates.
    """

    covariances: np.ndarray  # by city, quantity and quantity
    shared: np.ndarray  # loadings by block, city and quantity
    residual_factors: np.ndarray  # for each city, a factor of the remaining covariance

    @classmethod
    def independent(cls, covariances: np.ndarray) -> SamplingErrors:
        factors = np.array([factor_covariance(covariance) for covariance in covariances])
        return cls(covariances, np.empty((0, *covariances.shape[:2])), factors)

    @classmethod
    def from_influence(
        cls, covariances: np.ndarray, influences: Sequence[pd.DataFrame]
    ) -> SamplingErrors:
        """Each influence has a row for each week number, and a column for each quantity."""
        by_block = _sum_by_block(influences)
        blocks = np.unique(np.concatenate([table.index for table in by_block]))
        shared = np.zeros((len(blocks), *covariances.shape[:2]))
        residual_factors = np.empty_like(covariances)
        for city_index, table in enumerate(by_block):
            factor = factor_covariance(covariances[city_index])
            sd = _compute_sds(covariances[city_index])
            whitened = (table.to_numpy() / sd) @ np.linalg.pinv(factor / sd[:, None], 1e-8).T
            # The nearest orthonormal columns keep the pattern over blocks, with unit variance.
            left, singular_values, right = np.linalg.svd(whitened, full_matrices=False)
            is_retained = singular_values > 1e-6 * singular_values.max()
            left, right = left[:, is_retained], right[is_retained]
            shared[np.searchsorted(blocks, table.index), city_index] = left @ right @ factor.T
            residual_factors[city_index] = factor - factor @ right.T @ right
        return cls(covariances, shared, residual_factors)

    @property
    def correlation(self) -> np.ndarray:
        """For each quantity, the correlation between two cities' errors, averaged over pairs."""
        standardized = self.shared / _compute_sds(self.covariances)
        city_count = standardized.shape[1]
        pair_sums = np.sum(standardized.sum(axis=1) ** 2, axis=0) - np.sum(
            standardized**2, axis=(0, 1)
        )
        return pair_sums / (city_count * (city_count - 1))

    def draw(self, draw_count: int, rng: np.random.Generator) -> np.ndarray:
        """Draw errors with shape (draw, city, quantity)."""
        block_count, city_count, quantity_count = self.shared.shape
        residual = (
            rng.standard_normal((city_count, draw_count, quantity_count)) @ self.residual_factors.mT
        )
        shared = np.tensordot(rng.standard_normal((draw_count, block_count)), self.shared, axes=1)
        return shared + residual.swapaxes(0, 1)


def factor_covariance(covariance: np.ndarray) -> np.ndarray:
    """Return L with L @ L.T == `covariance`, which may be singular or badly scaled."""
    sd = _compute_sds(covariance)
    values, vectors = np.linalg.eigh(covariance / np.outer(sd, sd))
    return sd[:, None] * vectors * np.sqrt(np.where(values > MIN_EIGENVALUE, values, 0))


def _compute_sds(covariances: np.ndarray) -> np.ndarray:
    return np.sqrt(np.linalg.diagonal(covariances)).clip(1e-12)


def _sum_by_block(influences: Sequence[pd.DataFrame]) -> list[pd.DataFrame]:
    for stride in WEEKS_BETWEEN_BLOCKS:
        block_counts = [(table.index // stride).nunique() for table in influences]
        if np.median(block_counts) >= TARGET_BLOCK_COUNT:
            break
    return [_sum_tapered_blocks(table, stride) for table in influences]


def _sum_tapered_blocks(influence: pd.DataFrame, stride: int) -> pd.DataFrame:
    """Sum over sine windows of 2 * `stride` weeks, whose squares add to 1 in each week.

    Noise that cancels between adjacent weeks would not cancel at a sharp edge, and would lower the
    estimated correlation between cities.
    """
    blocks, offsets = np.divmod(influence.index.to_numpy(), stride)
    angles = np.pi * (offsets + 0.5) / (2 * stride)
    first_halves = influence.mul(np.sin(angles), axis=0).set_axis(blocks + 1)
    second_halves = influence.mul(np.cos(angles), axis=0).set_axis(blocks)
    return pd.concat([first_halves, second_halves]).groupby(level=0).sum()
