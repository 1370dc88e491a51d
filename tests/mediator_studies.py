"""Simulated studies with mediators that are not normal, and their true indirect effects."""

import numpy as np
import pandas as pd
from scipy import special, stats

from synthetic import persistent

ROLES = {"outcome": "y", "exposure": "x", "mediator": "m", "confounders": "season"}
SLOPE, REFERENCE = 0.01, 25.0


def compute_normal(x, season, z):
    return 40 + 2 * (x - 25) + 10 * z


def compute_zero_inflated(probability, z):
    """Gamma(2, 20) with this probability and otherwise zero, as a function of normal `z`."""
    return stats.gamma.isf(np.minimum(stats.norm.sf(z) / probability, 1), 2, scale=20)


def compute_smoke(x, season, z):
    return compute_zero_inflated(special.expit(-1.5 + 0.25 * (x - 25)), z)


def compute_seasonal_smoke(x, season, z):
    """The season confounds it, and the exposure has no effect on it."""
    return compute_zero_inflated(0.05 + 0.5 * season, z)


def compute_skewed(x, season, z):
    """Gamma with shape 2, whose mean and sd grow by 8% per unit of exposure."""
    return stats.gamma.isf(stats.norm.sf(z), 2, scale=12 * np.exp(0.08 * (x - 25)))


def simulate_study(compute_mediator, seed, day_count=3000, persistence=0.0, seasonality=0.0):
    """`persistence` is the lag-1 correlation of the exposure and of the mediator's normal score."""
    rng = np.random.default_rng([20, seed])
    season = np.arange(day_count) // 60 % 2
    x = 25 + seasonality * (season - 0.5) + 4 * persistent(rng, day_count, persistence)
    m = compute_mediator(x, season, persistent(rng, day_count, persistence))
    y = rng.poisson(25 * np.exp(SLOPE * m))
    dates = pd.date_range("2010-01-01", periods=day_count)
    return pd.DataFrame({"date": dates, "season": season, "x": x, "m": m, "y": y})


def compute_true_indirect_effect(compute_mediator, level):
    z = np.linspace(-8, 8, 16_001)
    means = [
        sum(stats.norm.pdf(z) @ np.exp(SLOPE * compute_mediator(x, season, z)) for season in (0, 1))
        for x in (level, REFERENCE)
    ]
    return means[0] / means[1]
