"""The error of the Gaussian approximation, at the hyperparameters' mode.

Weights on joint draws degenerate as the number of unknowns grows, while each reported quantity
stays accurate. So these checks take one direction at a time.
"""

from collections.abc import Iterator

import numpy as np
import scipy

from zoo.graph.term import NUISANCE_ROLES, Linear
from zoo.inference.latent_gaussian.approximation import Approximation
from zoo.inference.latent_gaussian.layout import ROWS_PER_CHUNK
from zoo.inference.latent_gaussian.structure import ELEMENTS_PER_CHUNK

PROBABILITIES = [0.025, 0.5, 0.975]
# In sds: where the exact density is evaluated, and where it is integrated.
NODES, GRID = np.array([-3, -1.5, 0, 1.5, 3]), np.linspace(-5, 5, 501)
# Contrasts with a term's most extreme rows rest on the fewest cases.
EXTREME_ROW_COUNT, MAX_CANDIDATE_ROW_COUNT = 4, 50_000
# Of a term's coefficients, only this many are checked: those with the most skewness.
MAX_CHECKED_COEFFICIENT_COUNT = 6


def compute_skewness(approximation: Approximation) -> np.ndarray:
    """Return the absolute skewness of each unknown, from the likelihood's third derivatives."""
    structure, (variances, row_variances) = approximation.structure, approximation.variances
    weights = approximation.weights
    weight_slopes = weights * approximation.family.compute_log_curvature_slope(
        structure.y, approximation.eta, approximation.scale, structure.trials
    )
    # A level's own rows dominate its skewness, so its variance is at most theirs. The excess is
    # shared with other terms, such as an intercept, and cancels in the linear predictor.
    information = approximation.expansion.information[structure.layout.diagonal]
    variances = np.minimum(variances, 1 / information.clip(1e-300))
    skewness, design = np.zeros(structure.size), structure.sparse_design
    for start in range(0, len(weights), ROWS_PER_CHUNK):
        rows = slice(start, start + ROWS_PER_CHUNK)
        chunk = design[rows].tocoo()
        squares = np.minimum(chunk.data**2 * variances[chunk.col], row_variances[rows][chunk.row])
        cubes = np.sign(chunk.data) * squares.clip(0) ** 1.5
        skewness += np.bincount(chunk.col, weight_slopes[rows][chunk.row] * cubes, structure.size)
    # The strata's levels are skewed too, but they are drawn exactly afterwards.
    for strata in approximation.response.strata:
        skewness[structure.positions[strata.name]] = 0
    for term in approximation.response.get_terms(Linear):
        positions = structure.positions[term.name]
        by_chunk = _iterate_loadings(approximation, positions, np.eye(len(positions)))
        skewness[positions] = np.concatenate([weight_slopes @ (x * x * x) for x in by_chunk])
    return np.abs(skewness)


def estimate_quantile_error(approximation: Approximation, skewness: np.ndarray) -> float:
    """Return the largest error, in sds, of the median and the limits of a reported quantity.

    Along each direction, the log ratio of the exact to the approximate density is averaged over
    the other directions, and interpolated by a polynomial. It then reweights the normal density.
    """
    structure, family = approximation.structure, approximation.family
    solution = approximation.solve_at(approximation.coordinates)
    quadratic, mean_change = solution.quadratic, approximation.compute_change(solution)
    row_variances = approximation.compute_conditional_row_variances()
    interpolation = np.vander(GRID, len(NODES)) @ np.linalg.inv(np.vander(NODES))

    def compute_error(loadings: np.ndarray) -> float:
        # The log-likelihood is a sum over rows, so two points for each row give its expectation.
        sds, log_ratios = np.sqrt((row_variances - loadings**2).clip(0)), []
        for node in NODES:
            change = mean_change + node * loadings
            etas = (approximation.eta + change + x for x in (sds, -sds))
            exact = sum(approximation.compute_log_kernel(x, quadratic.scale) for x in etas) / 2
            log_ratios.append(exact - quadratic.evaluate(change))
        masses = scipy.special.softmax(interpolation @ log_ratios - GRID**2 / 2)
        quantiles = np.interp(PROBABILITIES, masses.cumsum() - masses / 2, GRID)
        return np.abs(quantiles - scipy.special.ndtri(PROBABILITIES)).max()

    errors = [0.0]
    for term in approximation.response.get_terms(Linear):
        if term.role not in NUISANCE_ROLES and not family.is_gaussian:
            positions = structure.positions[term.name]
            contrasts = _select_contrasts(approximation, term, skewness[positions])
            for chunk in _iterate_loadings(approximation, positions, contrasts):
                with np.errstate(all="ignore"):
                    errors += map(compute_error, np.ascontiguousarray(chunk.T))
    return float(np.nan_to_num(np.max(errors), nan=np.inf))


def _select_contrasts(
    approximation: Approximation, term: Linear, skewness: np.ndarray
) -> np.ndarray:
    """Return rows of weights on the coefficients of ``term``."""
    size, columns = len(skewness), term.matrix.values[approximation.structure.rows]
    contrasts = [np.eye(size)[np.argsort(-skewness)[:MAX_CHECKED_COEFFICIENT_COUNT]]]
    if size > 1:
        candidates = columns[:: len(columns) // MAX_CANDIDATE_ROW_COUNT + 1]
        candidates = (candidates - candidates.mean(axis=0)) / term.matrix.scales
        leverages = np.vecdot(candidates @ np.linalg.pinv(candidates.T @ candidates), candidates)
        extremes = candidates[np.argsort(-leverages)[:EXTREME_ROW_COUNT]] * term.matrix.scales
        # For free lags, the sum of the coefficients is the cumulative effect.
        contrasts += [extremes, term.matrix.scales[None]]
    return np.vstack(contrasts)


def _iterate_loadings(
    approximation: Approximation, positions: np.ndarray, contrasts: np.ndarray
) -> Iterator[np.ndarray]:
    """Yield the change in each row's linear predictor per sd of each contrast, in column chunks."""
    structure = approximation.structure
    step = max(1, ELEMENTS_PER_CHUNK // max(structure.size, len(structure.y)))
    for start in range(0, len(contrasts), step):
        chunk = contrasts[start : start + step].T
        directions = np.zeros((structure.size, chunk.shape[1]))
        directions[positions] = chunk
        covariances = approximation.factor.solve(directions)
        sds = np.sqrt(np.vecdot(chunk.T, covariances[positions].T).clip(1e-300))
        yield structure.multiply(covariances / sds)
