"""A test of whether an exposure still predicts the counts after the last fitted lag.

The exposure's means over a few windows of later lags are added, one at a time, to the fit's working
regression. Each area and month gets an intercept and standard errors are clustered by month, so
neither season nor autocorrelation, within or between areas, is mistaken for a delayed effect.
For weekly rows a cluster is 7 months, and for monthly rows a year.
"""

from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from zoo.design import columns
from zoo.design.design import Design
from zoo.design.formula.expressions import MAX_LAG
from zoo.design.splines import LINE
from zoo.design.time_index import DAYS_PER_YEAR, STEPS_PER_YEAR, TimeIndex
from zoo.families.links import Link
from zoo.fits.draws import compute_draws_digest, get_draws, thin_draws
from zoo.graph.draws import Draws
from zoo.graph.response import Response
from zoo.graph.term import Intercept, LatentEffect, Linear
from zoo.terms.lags import LagTerms

# In time steps after the last fitted lag.
WINDOW_LENGTHS = (2, 7, 14)
# For all windows together.
SIGNIFICANCE_LEVEL = 0.002
# In a large study, an omitted effect can be significant but negligible relative to the fitted one.
MIN_OMITTED_RATIO = 0.2
MIN_CLUSTER_COUNT = 5
HARMONIC_COUNT = 3
INTERCEPT_ITERATION_COUNT = 8
# A group with no case would otherwise have an infinite intercept.
MAX_LINEAR_PREDICTOR = 30
ELEMENTS_PER_CHUNK = 2_000_000


class LagWindowTest(NamedTuple):
    """``finding`` describes the window with the strongest evidence."""

    is_truncated: bool
    finding: str
    advice: str


class _Estimate(NamedTuple):
    slope: float
    z_score: float
    p_value: float


_cache: WeakKeyDictionary[Any, tuple[str, list[LagWindowTest]]] = WeakKeyDictionary()


def run_lag_window_tests(model: Any, idata: xr.DataTree) -> list[LagWindowTest]:
    """Test each measured exposure that has enough data at later lags, if effects are ratios."""
    outcome = model.declaration.responses["outcome"]
    exposures = [
        terms
        for terms in model.declaration.find(LagTerms)
        if terms.is_measured and terms.exposure in model.design.lags
    ]
    if not exposures or outcome.family.link.ratio_name is None:
        return []
    draws = get_draws(idata)
    digest = compute_draws_digest(draws)
    if model not in _cache or _cache[model][0] != digest:
        tests = [_test_exposure(model, terms, draws) for terms in exposures]
        _cache[model] = digest, [test for test in tests if test is not None]
    return _cache[model][1]


def _test_exposure(model: Any, terms: LagTerms, draws: xr.Dataset) -> LagWindowTest | None:
    design, outcome = model.design, model.declaration.responses["outcome"]
    index, unit, last_lag = design.table.time_index, design.lag_unit, int(terms.lags[-1])
    source_lags = set().union(*design.get_sources(terms.exposure).values())
    if last_lag == max(source_lags) == 0 and not index.has_fixed_spacing:
        unit = index.step
    if index.step == "month" and unit == "day":
        return None
    step = index.get_spacing(unit)
    # The next lags of a running mean overlap the values that were fitted.
    last_lag += max(source_lags) - min(source_lags)
    exposure = columns.parse_numeric(design.get_table_column(terms.exposure)).to_numpy()
    features = [exposure]
    if terms.exposure_basis != LINE:
        # The effects of cold and heat differ in duration, and their slopes could cancel.
        median = np.median(terms.values)
        features = [np.minimum(exposure, median), np.maximum(exposure, median)]
    windows = np.hstack([_average_later_lags(design, x, last_lag, step, unit) for x in features])
    rows = outcome.training_rows[np.isfinite(windows[outcome.training_rows]).all(axis=1)]
    clusters = _assign_clusters(design.date[rows], index)
    if len(np.unique(clusters)) < MIN_CLUSTER_COUNT:
        return None
    areas = design.rows.keys.codes[0][rows].astype(int)
    groups = outcome.strata[0].codes[rows] if outcome.strata else areas * len(rows) + clusters
    estimates = _estimate_slopes(outcome, draws, rows, windows[rows], groups, clusters)

    fitted = terms.exposure_basis(terms.values) @ terms.compute_cumulative_coefficients(draws).mean(
        axis=0
    )
    candidates = []
    for column_index, estimate in estimates.items():
        feature_index, window_index = divmod(column_index, len(WINDOW_LENGTHS))
        omitted_sd = abs(estimate.slope) * np.nanstd(features[feature_index][design.rows.positions])
        is_truncated = bool(
            estimate.p_value < SIGNIFICANCE_LEVEL / windows.shape[1]
            and omitted_sd > MIN_OMITTED_RATIO * fitted.std()
        )
        candidates.append((is_truncated, abs(estimate.z_score), WINDOW_LENGTHS[window_index]))
    if not candidates:
        return None
    is_truncated, z_score, length = max(candidates)
    verb = "still predicts" if is_truncated else "shows no clear further effect on"
    unit_text = "" if unit == "day" else f" {unit}s"
    finding = (
        f"After the last fitted lag, {model.display.get_label(terms.exposure)} at lags "
        f"{last_lag + step} to {last_lag + length * step}{unit_text} {verb} "
        f"{model.display.get_label(model.outcome)} (|z| = {z_score:.1f})."
    )
    suggested_last_lag = min(last_lag + max(length, 7) * step, MAX_LAG)
    suggestion = (
        str(suggested_last_lag) if step == 1 else f"range(0, {suggested_last_lag + 1}, {step})"
    )
    unit_argument = "" if unit == design.lag_unit else f"lag_unit={unit!r} and "
    advice = (
        f"The cumulative effect omits those lags. Fit again with {unit_argument}lags={suggestion} "
        "or more, unless the cause is a confounder whose own lags are missing."
    )
    return LagWindowTest(is_truncated, finding, advice)


def _assign_clusters(dates: pd.DatetimeIndex, index: TimeIndex) -> np.ndarray:
    """Group the dates into whole months that hold about 30 rows of an area, or 12 monthly rows."""
    month_count = index.get_spacing("day")
    if index.step == "month":
        month_count = STEPS_PER_YEAR["month"] * index.stride
    return pd.factorize(dates.to_numpy("datetime64[M]").astype(int) // month_count)[0]


def _average_later_lags(
    design: Design, values: np.ndarray, last_lag: int, step: int, unit: str
) -> np.ndarray:
    """Return means of non-missing `values` by row and window, lagged by date within an area."""
    index, positions = design.table.time_index, design.rows.positions
    total, count = np.zeros((2, len(positions)))
    means = []
    for length in range(1, max(WINDOW_LENGTHS) + 1):
        earlier_rows = index.find_earlier_rows(last_lag + length * step, unit)[positions]
        lagged = np.where(earlier_rows >= 0, values[earlier_rows], np.nan)
        total += np.nan_to_num(lagged)
        count += np.isfinite(lagged)
        if length in WINDOW_LENGTHS:
            means.append(total / np.where(count > 0, count, np.nan))
    return np.column_stack(means)


def _compute_linear_predictor(outcome: Response, draws: xr.Dataset) -> np.ndarray:
    """Return the posterior mean of the linear predictor, without autoregressions and strata."""
    arrays, total = Draws(draws), outcome.offset.copy()
    for term in outcome.terms:
        if term in outcome.daily_terms:
            continue
        # Hinted terms need no compiled graph, which would cost more than the whole test.
        if isinstance(term, Linear) and term.name in arrays:
            total += term.matrix.values @ np.atleast_1d(arrays[term.name].mean(axis=0))
        elif isinstance(term, LatentEffect) and term.name in arrays:
            total += term.design_matrix @ arrays[term.name].mean(axis=0)
        elif isinstance(term, Intercept) and term.name in arrays:
            total += np.atleast_1d(arrays[term.name].mean(axis=0))[term.codes]
        else:
            total += outcome.evaluate_term(term, Draws(thin_draws(draws, 20)), slice(None)).mean(0)
    return total


def _fit_group_intercepts(
    link: Link, eta: np.ndarray, counts: np.ndarray, trials: np.ndarray, groups: np.ndarray
) -> np.ndarray:
    """Shift `eta` in each group to match its total count. One iteration is exact for a log link."""
    trial_totals = np.bincount(groups, trials).clip(1e-100)

    def apply_link_to_totals(values: np.ndarray) -> np.ndarray:
        with np.errstate(divide="ignore"):
            linked = link.apply(np.bincount(groups, values) / trial_totals)
        return linked.clip(-MAX_LINEAR_PREDICTOR, MAX_LINEAR_PREDICTOR)[groups]

    target = apply_link_to_totals(counts)
    eta = eta - (np.bincount(groups, eta) / np.bincount(groups))[groups]
    for _ in range(INTERCEPT_ITERATION_COUNT):
        step = target - apply_link_to_totals(trials * link.invert(eta))
        eta = eta + step
        if np.abs(step).max() < 1e-12:
            break
    return eta


def _estimate_slopes(
    outcome: Response,
    draws: xr.Dataset,
    rows: np.ndarray,
    windows: np.ndarray,
    groups: np.ndarray,
    clusters: np.ndarray,
) -> dict[int, _Estimate]:
    """Take one scoring step for each column of ``windows`` that the model's columns do not span."""
    groups, counts, trials = pd.factorize(groups)[0], outcome.observed[rows], outcome.trials[rows]
    link, eta = outcome.family.link, _compute_linear_predictor(outcome, draws)[rows]
    eta = _fit_group_intercepts(link, eta, counts, trials, groups)
    weights = (trials * link.differentiate(eta)).clip(1e-12)
    working_residuals = (counts - trials * link.invert(eta)) / weights
    targets = np.column_stack([working_residuals, windows - windows.mean(axis=0)])
    adjusted = _residualize(outcome, rows, targets, weights, groups)
    residuals, estimates = adjusted[:, 0], {}
    for index, column in enumerate(adjusted[:, 1:].T):
        by_cluster = np.bincount(clusters, weights * column**2)
        information = by_cluster.sum()
        if information <= 1e-6 * weights @ targets[:, index + 1] ** 2:
            continue
        # Satterthwaite's approximation: a rare exposure informs only a few clusters.
        cluster_count = information**2 / np.sum(by_cluster**2)
        if cluster_count < 2:
            continue
        slope = weights * column @ residuals / information
        errors = residuals - slope * column
        scores = np.bincount(clusters, weights * column * errors)
        robust_variance = scores @ scores * cluster_count / (cluster_count - 1)
        dispersion = weights**2 @ errors**2 / weights.sum()
        z_score = slope * information / np.sqrt(max(robust_variance, dispersion * information))
        p_value = 2 * scipy.special.stdtr(cluster_count - 1, -abs(z_score))
        estimates[index] = _Estimate(slope, z_score, p_value)
    return estimates


def _residualize(
    outcome: Response,
    rows: np.ndarray,
    targets: np.ndarray,
    weights: np.ndarray,
    groups: np.ndarray,
) -> np.ndarray:
    """Return weighted residuals on the model's columns, annual harmonics and group intercepts."""
    blocks = [term.matrix.values for term in outcome.get_terms(Linear)]
    angles = 2 * np.pi / DAYS_PER_YEAR * np.outer(outcome.days, np.arange(1, HARMONIC_COUNT + 1))
    blocks += [np.sin(angles), np.cos(angles)]
    width = sum(block.shape[1] for block in blocks)
    # Chunks hold whole groups, so that no copy of the whole design matrix is needed.
    chunk_of_group = np.cumsum(np.bincount(groups)) * width // ELEMENTS_PER_CHUNK
    chunks = list(pd.Series(groups).groupby(chunk_of_group[groups]).indices.values())

    def center_chunk(chunk: np.ndarray) -> np.ndarray:
        values = np.hstack([*(block[rows[chunk]] for block in blocks), targets[chunk]])
        codes = pd.factorize(groups[chunk])[0]
        shares = weights[chunk] / np.bincount(codes, weights[chunk])[codes]
        averaging = scipy.sparse.csr_array((shares, (codes, np.arange(len(chunk)))))
        centered = values - (averaging @ values)[codes]
        # Rounding error in a column that is constant within groups must not act as a covariate.
        centered[np.abs(centered) < 1e-11 * np.abs(values)] = 0
        return centered

    gram = np.zeros((width + targets.shape[1],) * 2)
    for chunk in chunks:
        weighted = center_chunk(chunk) * np.sqrt(weights[chunk])[:, None]
        gram += weighted.T @ weighted
    norms = np.sqrt(gram.diagonal()[:width]).clip(1e-100)[:, None]
    correlations = gram[:width, :width] / norms / norms.T + 1e-10 * np.eye(width)
    coefficients = np.linalg.solve(correlations, gram[:width, width:] / norms) / norms
    # Centring is linear, so it can follow the subtraction, on far fewer columns.
    by_block = np.split(coefficients, np.cumsum([block.shape[1] for block in blocks])[:-1])
    fitted: Any = sum(block @ slopes for block, slopes in zip(blocks, by_block, strict=True))
    residuals, totals = targets - fitted[rows], np.bincount(groups, weights)
    means = np.column_stack([np.bincount(groups, weights * x) / totals for x in residuals.T])
    return residuals - means[groups]
