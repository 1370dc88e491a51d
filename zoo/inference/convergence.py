"""R-hat and effective sample size, as defined by Vehtari et al. (2021).

The results equal ArviZ's, whose import would take a quarter of the time of a default analysis.
"""

import numpy as np
import scipy

MAX_R_HAT = 1.05
MIN_ESS = 100
ELEMENTS_PER_CHUNK = 200_000


def compute_split_r_hat(draws: np.ndarray) -> np.ndarray:
    """Return the basic split R-hat, which is fast enough for every parameter on every call."""
    half = draws.shape[1] // 2
    if half < 4:
        return np.full(draws.shape[2:], np.nan)
    halves = np.concatenate([draws[:, :half], draws[:, -half:]])
    within = halves.var(axis=1, ddof=1).mean(axis=0)
    between = halves.mean(axis=1).var(axis=0, ddof=1)
    with np.errstate(divide="ignore", invalid="ignore"):
        return np.sqrt((half - 1) / half + between / within)


def compute_ess_and_r_hat(draws: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return bulk ESS and rank-normalised split R-hat of ``draws`` (chain, draw, quantity).

    Both are NaN for a constant quantity. For a single chain, R-hat compares its two halves.
    """
    ess, r_hat = np.full((2, draws.shape[2]), np.nan)
    chain_count, draw_count = draws.shape[:2]
    if draw_count < 8:
        return ess, r_hat
    varying = np.flatnonzero(np.ptp(draws, axis=(0, 1)) > 0)
    chunk_size = max(1, ELEMENTS_PER_CHUNK // (chain_count * draw_count))
    for start in range(0, len(varying), chunk_size):
        columns = varying[start : start + chunk_size]
        series = np.moveaxis(draws[..., columns], 2, 0)
        halves = _split_chains(series)
        scores = _compute_normal_scores(halves)
        ess[columns] = _compute_ess(scores)
        if chain_count == 1:
            halves = _split_chains(series[..., : draw_count // 2 * 2].reshape(len(series), 2, -1))
            scores = _compute_normal_scores(halves)
        with np.errstate(invalid="ignore", divide="ignore"):
            deviations = np.abs(halves - np.median(halves, axis=(1, 2), keepdims=True))
            tail_r_hat = _compute_r_hat(_compute_normal_scores(deviations))
            r_hat[columns] = np.fmax(_compute_r_hat(scores), tail_r_hat)
    return ess, r_hat


def compute_mean_ess(draws: np.ndarray) -> np.ndarray:
    """Return the ESS of the mean of ``draws`` (chain, draw, quantity)."""
    if draws.shape[1] < 4:
        return np.full(draws.shape[2], np.nan)
    return _compute_ess(_split_chains(np.moveaxis(draws, 2, 0)).astype(float))


# The functions below take arrays of shape (quantity, chain, draw).


def _split_chains(series: np.ndarray) -> np.ndarray:
    half = series.shape[2] // 2
    return np.concatenate([series[..., :half], series[..., -half:]], axis=1)


def _compute_normal_scores(series: np.ndarray) -> np.ndarray:
    """Replace each value with the normal quantile of its rank. Ties share their mean rank."""
    values = series.reshape(len(series), -1)
    count, order = values.shape[1], np.argsort(values, axis=1)
    ordered, indices = np.take_along_axis(values, order, axis=1), np.arange(count)
    is_boundary = np.ones((len(values), count + 1), bool)
    is_boundary[:, 1:-1] = ordered[:, 1:] != ordered[:, :-1]
    # The first and the last index of each value's run of ties.
    first = np.maximum.accumulate(np.where(is_boundary[:, :-1], indices, 0), axis=1)
    last = np.minimum.accumulate(np.where(is_boundary[:, 1:], indices, count)[:, ::-1], axis=1)
    mean_ranks = 1 + np.arange(2 * count - 1) / 2
    quantiles = scipy.special.ndtri((mean_ranks - 3 / 8) / (count + 1 / 4))
    scores = np.empty(values.shape)
    np.put_along_axis(scores, order, quantiles[first + last[:, ::-1]], axis=1)
    return scores.reshape(series.shape)


def _compute_r_hat(series: np.ndarray) -> np.ndarray:
    within = series.var(axis=2, ddof=1).mean(axis=1)
    between = series.mean(axis=2).var(axis=1, ddof=1)
    return np.sqrt(1 - 1 / series.shape[2] + between / within)


def _compute_ess(series: np.ndarray) -> np.ndarray:
    """Sum the autocorrelations by Geyer's initial monotone sequence."""
    draw_count, total_count = series.shape[2], series[0].size
    with np.errstate(invalid="ignore", divide="ignore"):
        correlations = _compute_autocorrelations(series)
    pair_count = max(1, (draw_count - 1) // 2)
    even = correlations[:, : 2 * pair_count : 2]
    pairs = even + correlations[:, 1 : 2 * pair_count : 2]
    is_summed = np.logical_and.accumulate(pairs > 0, axis=1)
    is_summed[:, -1] = False
    total = np.minimum.accumulate(pairs, axis=1).sum(axis=1, where=is_summed)
    # The even lag of the first excluded pair is added, which helps antithetic chains.
    excluded = np.arange(len(series)), is_summed.sum(axis=1)
    remainder = np.where(pairs[excluded] >= 0, even[excluded], np.maximum(even[excluded], 0))
    autocorrelation_time = np.maximum(2 * total - 1 + remainder, 1 / np.log10(total_count))
    ess = np.where(np.isnan(pairs[:, 0]), np.nan, total_count / autocorrelation_time)
    resolution = np.finfo(float).resolution * np.abs(series).max(axis=(1, 2))
    return np.where(np.ptp(series, axis=(1, 2)) <= resolution, total_count, ess)


def _compute_autocorrelations(series: np.ndarray) -> np.ndarray:
    """Return the autocorrelations over all chains, with shape (quantity, lag)."""
    draw_count, means = series.shape[2], series.mean(axis=2)
    padded_length = 1 << (2 * draw_count - 1).bit_length()
    spectra = np.fft.rfft(series - means[..., None], padded_length)
    power = (spectra.real**2 + spectra.imag**2).mean(axis=1)
    covariances = np.fft.irfft(power, padded_length)[:, :draw_count] / draw_count
    within = covariances[:, :1] * draw_count / (draw_count - 1)
    total_variance = covariances[:, :1] + means.var(axis=1, ddof=1, keepdims=True)
    correlations = 1 - (within - covariances) / total_variance
    correlations[:, 0] = 1
    return correlations
