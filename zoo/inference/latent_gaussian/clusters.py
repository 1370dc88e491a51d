"""A sandwich correction for areas whose residuals have no autoregression in the model.

Such residuals may be correlated in time, and between the areas of one region, and the posterior
allows for neither. The scores are clustered two ways to measure the missing variance: by area, and
by block of dates (Cameron, Gelbach and Miller, 2011).
"""

import warnings
from collections.abc import Mapping

import numpy as np
import scipy

from zoo.graph.response import Response
from zoo.graph.term import NUISANCE_ROLES, Linear, build_indicator_matrix
from zoo.inference.latent_gaussian.approximation import Approximation
from zoo.inference.latent_gaussian.influence import compute_covariances

# With n effective clusters, the variance is multiplied by 1 + 3.5 / n. That allows for the
# clusters' leverage (1 / n), and for a Student t in place of a normal 95% limit (2.5 / n).
SMALL_SAMPLE_FACTOR, MIN_CLUSTER_COUNT = 3.5, 5
DATE_BLOCK_COUNT = 40


def add_cluster_variance(
    response: Response,
    codes: np.ndarray,
    area_codes: np.ndarray,
    draws: Mapping[str, np.ndarray],
    rng: np.random.Generator,
) -> dict[str, np.ndarray]:
    """Return the variables of ``draws`` that change, with the missing variance added as noise.

    The noise is that of the exposure's coefficients. Other terms follow by their posterior
    regression on those, so that the fitted values change as little as possible.

    Args:
        codes: Each row's cluster, or -1 if the model describes its autocorrelation.
        area_codes: Each row's area or subject.
        draws: Arrays by chain and draw.
    """
    reported = [x for x in response.get_terms(Linear) if x.role not in NUISANCE_ROLES]
    # Noise would violate the bounds or the shrinkage of any other prior.
    held = [term for term in reported if not response.priors.is_plain_normal(term.name)]
    widened = [term for term in reported if term not in held]
    if response.unhinted or (held and not widened):
        obstacle = (
            f"term {response.unhinted[0].text}" if response.unhinted else f"prior of {held[0].name}"
        )
        warnings.warn(
            "The intervals may be too narrow: they do not allow for autocorrelation in the areas "
            f"that have no autoregression of their own, because of the {obstacle}. Fit each area "
            "and use zoo.pool.",
            stacklevel=2,
        )
    if response.unhinted or not widened:
        return {}
    approximation = Approximation.get_cached(response)
    structure = approximation.structure
    positions = np.concatenate([structure.positions[term.name] for term in (*held, *widened)])
    # In these coordinates, the coefficients' posterior covariance is the identity. The last ones
    # are conditional on the held terms, so a random walk's level moves the whole effect.
    covariances = compute_covariances(approximation, positions)
    root = np.linalg.cholesky(covariances[positions])
    directions = scipy.linalg.solve_triangular(root, covariances.T, lower=True).T
    directions = directions[:, sum(len(term.matrix.labels) for term in held) :]
    loadings = structure.multiply(directions)
    between_areas = _compute_between_area_covariance(
        approximation, loadings, area_codes[structure.rows], response.days[structure.rows]
    )
    within_areas = _compute_within_area_excess(approximation, loadings, codes[structure.rows])
    excess = np.hstack([_factor_positive_part(x) for x in (within_areas, between_areas)])

    noise = rng.standard_normal((*draws[widened[0].name].shape[:2], excess.shape[1])) @ excess.T
    changed = {}
    for term in structure.terms:
        if term.name in draws and response.priors.is_plain_normal(term.name):
            change = noise @ directions[structure.positions[term.name]].T
            changed[term.name] = draws[term.name] + change.reshape(draws[term.name].shape)
    return changed


def _compute_between_area_covariance(
    approximation: Approximation, loadings: np.ndarray, area_codes: np.ndarray, days: np.ndarray
) -> np.ndarray:
    """Return the sum of the products of different areas' scores within each block of dates."""
    distinct_days, day_indices = np.unique(days, return_inverse=True)
    blocks = day_indices * DATE_BLOCK_COUNT // len(distinct_days)
    cells = np.unique(area_codes * DATE_BLOCK_COUNT + blocks, return_inverse=True)[1]
    by_block, by_cell = (
        build_indicator_matrix(x, int(x.max()) + 1).T.multiply(approximation.score) @ loadings
        for x in (blocks, cells)
    )
    # An informative prior, balanced by the sum of the scores, is no evidence of correlation.
    by_block -= by_block.mean(axis=0)
    inflation = 1 + SMALL_SAMPLE_FACTOR / min(DATE_BLOCK_COUNT, len(distinct_days))
    return inflation * (by_block.T @ by_block - by_cell.T @ by_cell)


def _compute_within_area_excess(
    approximation: Approximation, loadings: np.ndarray, codes: np.ndarray
) -> np.ndarray:
    """Return the variance clustered by area minus the modelled one. It overwrites `loadings`."""
    loadings[codes < 0] = 0
    sum_by_cluster = build_indicator_matrix(codes, codes.max() + 1).T
    scores = sum_by_cluster.multiply(approximation.score) @ loadings
    loadings *= np.sqrt(approximation.weights)[:, None]
    shares = sum_by_cluster @ np.vecdot(loadings, loadings)
    # An informative prior, balanced by the sum of the scores, is no evidence of autocorrelation.
    scores -= np.outer(shares / max(shares.sum(), 1e-300), scores.sum(axis=0))
    cluster_count = max(MIN_CLUSTER_COUNT, shares.sum() ** 2 / max(shares @ shares, 1e-300))
    clustered = (1 + SMALL_SAMPLE_FACTOR / cluster_count) * scores.T @ scores
    return clustered - loadings.T @ loadings


def _factor_positive_part(matrix: np.ndarray) -> np.ndarray:
    eigenvalues, axes = np.linalg.eigh(matrix)
    return axes * np.sqrt(eigenvalues.clip(0))
