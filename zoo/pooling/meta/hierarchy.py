"""Nested groups of estimates, and the estimates' precision with those groups integrated out."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pandas as pd
import scipy

MAX_LEVEL_COUNT = 3


@dataclass(frozen=True, eq=False)
class Hierarchy:
    """The levels at which true values differ, from the outermost.

    Attributes:
        codes: For each level, each row's group, numbered in order of first appearance.
        cities: The name of each group of the innermost level.
    """

    names: list[str]
    codes: list[np.ndarray]
    cities: list[str]

    @classmethod
    def from_labels(cls, labels: pd.DataFrame) -> Hierarchy:
        """`labels` has a column of text for each level. A group lies within its outer groups."""
        names = list(labels)
        if len(names) > MAX_LEVEL_COUNT:
            raise ValueError(f"levels takes at most {MAX_LEVEL_COUNT} levels; got {names}.")
        codes = [
            labels.groupby(names[: index + 1], sort=False).ngroup().to_numpy()
            for index in range(len(names))
        ]
        for name, inner, outer in zip(names, codes, [np.zeros(1), *codes], strict=False):
            if inner.max() == outer.max():
                raise ValueError(
                    f"The level {name!r} divides no group of the levels before it. List levels "
                    "from the outermost, as in ['state', 'city'], each with two or more groups."
                )
        groups = labels.drop_duplicates()
        cities = groups[names[-1]]
        if cities.duplicated().any():
            cities = groups.agg(": ".join, axis=1)
        return cls(names, codes, cities.tolist())

    @property
    def has_repeated_rows(self) -> bool:
        return len(self.cities) < len(self.codes[-1])

    @cached_property
    def first_rows(self) -> np.ndarray:
        """The first row of each city."""
        return np.unique(self.codes[-1], return_index=True)[1]

    def average_by_city(self, x: np.ndarray) -> np.ndarray:
        return pd.DataFrame(x).groupby(self.codes[-1]).mean().to_numpy()


def sum_by_group(values: np.ndarray, codes: np.ndarray, axis: int) -> np.ndarray:
    """Sum `values` along its `axis` of rows."""
    if codes[-1] == len(codes) - 1:
        return values
    by_row = np.moveaxis(values, axis, 0)
    indicator = scipy.sparse.csc_array((np.ones(len(codes)), codes, np.arange(len(codes) + 1)))
    totals = indicator @ by_row.reshape(len(codes), -1)
    return np.moveaxis(totals.reshape(-1, *by_row.shape[1:]), 0, axis)


class MarginalPrecision:
    """The inverse covariance of all estimates, for a batch of heterogeneities, by Woodbury's rule.

    Args:
        within: Sampling covariances, with shape (row, quantity, quantity).
        between: For each level, covariances with shape (batch, quantity, quantity).
    """

    def __init__(
        self, hierarchy: Hierarchy, within: np.ndarray, between: Sequence[np.ndarray] | np.ndarray
    ) -> None:
        self.between = between
        levels = list(zip(hierarchy.codes, between, strict=True))
        # With one row in each city, its heterogeneity is more of that row's own variance.
        per_row = np.zeros_like(between[-1]) if hierarchy.has_repeated_rows else levels.pop()[1]
        self._covariances, identity = within + per_row[:, None], np.eye(within.shape[-1])
        is_scalar = len(identity) == 1
        self._weights = 1 / self._covariances if is_scalar else np.linalg.inv(self._covariances)
        self._steps, self._inflations, weights = [], [], self._weights
        for codes, covariance in reversed(levels):
            totals = sum_by_group(weights, codes, 1)
            self._inflations.append(identity + totals @ covariance[:, None])
            gain = covariance[:, None] @ np.linalg.inv(self._inflations[-1])
            self._steps.append((codes, weights, gain))
            weights = weights @ (identity - gain @ totals)[:, codes]

    def compute_log_determinant(self) -> np.ndarray:
        """Return that of the covariance."""
        matrices = np.concatenate([self._covariances, *self._inflations], axis=1)
        return np.linalg.slogdet(matrices)[1].sum(axis=1)

    def multiply(self, values: np.ndarray) -> np.ndarray:
        """Return the precision times `values`, with shape (batch, row, quantity)."""
        return self._apply_steps(np.matvec(self._weights, values)[..., None])[..., 0]

    def compute_information(self, x: np.ndarray, prior_precision: np.ndarray) -> np.ndarray:
        """Return the posterior precision of the slopes of `x`, by column and then quantity."""
        if not self._steps:
            return compute_information(x, self._weights, prior_precision)
        batch_size, row_count, quantity_count, _ = self._weights.shape
        columns = self._weights[:, :, :, None] * x[:, None, :, None]
        weighted = self._apply_steps(columns.reshape(batch_size, row_count, quantity_count, -1))
        prior = np.diag(np.repeat(prior_precision, quantity_count))
        return (x.T @ weighted.reshape(batch_size, row_count, -1)).reshape(-1, *prior.shape) + prior

    def _apply_steps(self, weighted: np.ndarray) -> np.ndarray:
        for codes, weights, gain in self._steps:
            weighted = weighted - weights @ (gain @ sum_by_group(weighted, codes, 1))[:, codes]
        return weighted


def compute_information(
    x: np.ndarray, weights: np.ndarray, prior_precision: np.ndarray
) -> np.ndarray:
    """Return the prior precision plus the sum over rows of ``kron(x x', weights)``."""
    column_count, quantity_count = x.shape[-1], weights.shape[-1]
    products = (x[..., :, None] * x[..., None, :]).reshape(*x.shape[:-1], -1)
    summed = products.mT @ weights.reshape(*weights.shape[:-2], -1)
    blocks = summed.reshape(
        -1, column_count, column_count, quantity_count, quantity_count
    ).swapaxes(2, 3)
    prior = np.diag(np.repeat(prior_precision, quantity_count))
    return blocks.reshape(-1, *prior.shape) + prior
