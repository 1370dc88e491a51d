"""Generalised least squares for the readings under one covariance."""

from functools import cached_property
from typing import Any

import numpy as np
import scipy

from zoo.spatial.covariance import Covariance
from zoo.spatial.monitors.network import Network


class DailyProducts:
    """Inner products of the design under each day's covariance of field and monitor error.

    The design's columns are the covariates, an indicator for each site if sites have effects, and
    the transformed reading minus ``centre``.

    Attributes:
        inverses: For each of the network's batches, the inverse covariance of each pattern.
        solved: By reading, its day's inverse covariance times (covariates, reading).
        gram: The Gram matrix of the columns, summed over days.
        by_day: Shape (day, column): the inner product with a column of ones.
    """

    def __init__(self, network: Network, covariance: Covariance) -> None:
        self.centre = network.transformed.mean()
        self.columns = np.column_stack(
            [network.covariates.values, network.transformed - self.centre]
        )
        site_covariance = covariance.compute_reading_covariance(network)
        self.inverses: list[np.ndarray] = []
        self.solved = np.empty_like(self.columns)
        self.by_day = np.zeros((len(network.days), self.columns.shape[1]))
        self.log_determinant = 0.0
        for days, rows, patterns, pattern_indices in network.batches:
            pattern_covariances = site_covariance[patterns[:, :, None], patterns[:, None]]
            self.inverses.append(np.linalg.inv(pattern_covariances))
            self.solved[rows] = solved = self.inverses[-1][pattern_indices] @ self.columns[rows]
            self.by_day[days] = solved.sum(axis=1)
            cholesky_diagonals = np.linalg.cholesky(pattern_covariances).diagonal(0, 1, 2)
            self.log_determinant += 2 * np.log(cholesky_diagonals)[pattern_indices].sum()
        self.gram = self.columns.T @ self.solved
        if covariance.site_sd is not None:
            self._add_site_columns(network)

    def _add_site_columns(self, network: Network) -> None:
        site_count = len(network.sites)
        site_gram = np.zeros(site_count * site_count)
        for batch, inverses in zip(network.batches, self.inverses, strict=True):
            cells = batch.patterns[:, :, None] * site_count + batch.patterns[:, None]
            totals = inverses * np.bincount(batch.pattern_indices)[:, None, None]
            site_gram += np.bincount(cells.ravel(), totals.ravel(), len(site_gram))
        cross_block = np.column_stack(
            [np.bincount(network.site, x, site_count) for x in self.solved.T]
        )
        gram = np.block(
            [[self.gram, cross_block.T], [cross_block, site_gram.reshape(site_count, site_count)]]
        )
        # The intercept is the first covariate, so its solved column is that of the ones.
        by_day = np.hstack([self.by_day, network.scatter_by_day_and_site(self.solved[:, 0])])
        reading_index = len(self.gram) - 1
        order = np.r_[:reading_index, reading_index + 1 : len(gram), reading_index]
        self.gram, self.by_day = gram[np.ix_(order, order)], by_day[:, order]


class Readings:
    """GLS fit of the readings, with the field, daily level and site effects integrated out.

    ``daily`` may be reused from a covariance with the same field and monitor variance.
    """

    def __init__(
        self, network: Network, covariance: Covariance, daily: DailyProducts | None = None
    ) -> None:
        self.network, self.covariance = network, covariance
        self.daily = daily or DailyProducts(network, covariance)
        term_count = len(network.covariates.labels)
        self.site_columns = slice(term_count, -1)
        self._other_columns = np.r_[:term_count, -1]

    @cached_property
    def _level_cholesky(self) -> np.ndarray:
        """The upper Cholesky factor, in banded form, of the daily level's posterior precision."""
        ar_coefficient, innovation = self.covariance.compute_level_innovations(self.network.gaps)
        diagonal = 1 / innovation + np.roll(ar_coefficient**2 / innovation, -1)
        bands = [-ar_coefficient / innovation, diagonal + self.daily.by_day[:, 0]]
        return scipy.linalg.cholesky_banded(np.array(bands))

    @cached_property
    def level_response(self) -> np.ndarray:
        """Shape (day, column): the daily level's posterior mean with each column as response."""
        if self.covariance.level_variance is None:
            return np.zeros_like(self.daily.by_day)
        return scipy.linalg.cho_solve_banded((self._level_cholesky, False), self.daily.by_day)

    @cached_property
    def level_variances(self) -> np.ndarray:
        """The daily level's posterior variance, given the coefficients and the site effects."""
        if self.covariance.level_variance is None:
            return np.zeros(len(self.network.days))
        superdiagonal, diagonal = self._level_cholesky
        variances = diagonal**-2.0
        for day in range(len(diagonal) - 2, -1, -1):
            variances[day] += (superdiagonal[day + 1] / diagonal[day]) ** 2 * variances[day + 1]
        return variances

    @cached_property
    def gram(self) -> np.ndarray:
        """The Gram matrix of the design's columns, with the daily level integrated out."""
        return self.daily.gram - self.daily.by_day.T @ self.level_response

    @cached_property
    def _site_posterior(self) -> tuple[np.ndarray, float]:
        """Given the coefficients: the site effects' covariance, and their log determinant term."""
        if self.covariance.site_sd is None:
            return np.zeros((0, 0)), 0.0
        factor = self.covariance.site_sd * self.covariance.compute_site_factor(
            self.network, with_areas=False
        )
        information = self.gram[self.site_columns, self.site_columns]
        precision = np.eye(len(factor)) + factor.T @ information @ factor
        return factor @ np.linalg.solve(precision, factor.T), np.linalg.slogdet(precision)[1]

    @cached_property
    def _reduction(self) -> np.ndarray:
        """Map from weights on (covariates, reading) to design weights that remove site effects."""
        reduction = np.eye(len(self.gram))[:, self._other_columns]
        cross_block = self.gram[self.site_columns, self._other_columns]
        reduction[self.site_columns] = -self._site_posterior[0] @ cross_block
        return reduction

    @cached_property
    def _marginal_gram(self) -> np.ndarray:
        """The Gram matrix of (covariates, reading), with the site effects also integrated out."""
        return self.gram[self._other_columns] @ self._reduction

    def estimate_coefficients(
        self, prior_mean: Any = 0, prior_precision: Any = 0
    ) -> tuple[Any, Any]:
        """Return the mean and precision of the surface's coefficients."""
        gram = self._marginal_gram
        score = gram[:-1, -1] + self.daily.centre * gram[:-1, 0]
        precision = gram[:-1, :-1] + np.eye(len(score)) * prior_precision
        return np.linalg.solve(precision, score + prior_precision * prior_mean), precision

    @cached_property
    def contrast(self) -> np.ndarray:
        """The weights that turn the design's columns into residuals about the best fit."""
        coefficients = self.estimate_coefficients()[0]
        return self._reduction @ np.r_[self.daily.centre - coefficients[0], -coefficients[1:], 1]

    def compute_fit_variance(self, rows: np.ndarray) -> np.ndarray:
        """Return each row's fitted-value variance due to the coefficients and site effects."""
        at_sites, at_terms = rows[:, self.site_columns], rows @ self._reduction[:, :-1]
        site_variance = np.vecdot(at_sites @ self._site_posterior[0], at_sites)
        return site_variance + np.vecdot(
            at_terms, np.linalg.solve(self.estimate_coefficients()[1], at_terms.T).T
        )

    @property
    def residual_squares(self) -> float:
        """The generalised residual sum of squares."""
        return float(
            self.contrast[self._other_columns] @ self.gram[self._other_columns] @ self.contrast
        )

    def compute_log_likelihood(self) -> float:
        """Return the restricted log-likelihood, up to a constant."""
        total = self.daily.log_determinant + self._site_posterior[1] + self.residual_squares
        total += np.linalg.slogdet(self.estimate_coefficients()[1])[1]
        if self.covariance.level_variance is not None:
            _, innovation = self.covariance.compute_level_innovations(self.network.gaps)
            total += np.log(innovation).sum() + 2 * np.log(self._level_cholesky[1]).sum()
        return -total / 2

    @cached_property
    def anomalies(self) -> np.ndarray:
        """By day and area, the kriged daily level and field."""
        network, daily = self.network, self.daily
        level = self.level_response @ self.contrast
        residuals = daily.columns @ self.contrast[self._other_columns] - level[network.day]
        if self.covariance.site_sd is not None:
            residuals += self.contrast[self.site_columns][network.site]
        solved = np.empty_like(residuals)
        for batch, inverses in zip(network.batches, daily.inverses, strict=True):
            solved[batch.readings] = np.vecdot(
                inverses[batch.pattern_indices], residuals[batch.readings][:, None]
            )
        site_count = len(network.sites)
        cross_block = (
            self.covariance.evaluate(network.distances[:site_count, site_count:])
            @ network.weights.T
        )
        return level[:, None] + network.scatter_by_day_and_site(solved) @ cross_block

    @cached_property
    def estimated_ambient(self) -> np.ndarray:
        """The ambient level by (day, area), estimated from the readings alone, in their units."""
        network, covariance, coefficients = (
            self.network,
            self.covariance,
            self.estimate_coefficients()[0],
        )
        means = np.nan_to_num(network.area_covariates) @ coefficients + self.anomalies
        if covariance.site_sd is not None:
            factor, site_count = (
                covariance.site_sd * covariance.compute_site_factor(network),
                len(network.sites),
            )
            means += (
                factor[site_count:]
                @ factor[:site_count].T
                @ self.gram[self.site_columns]
                @ self.contrast
            )
        return network.transform.compute_mean(
            means, covariance.compute_within_area_variance(network, coefficients)
        )
