"""False findings with autocorrelated residuals in each area. Usage: many_areas.py COUNT AREAS"""

import sys
from functools import partial

import numpy as np
import pandas as pd

import zoo
from validation.pooled import simulate_ar1
from validation.traps import run_replicates

DAY_COUNT = 120


def simulate_areas(area_count, seed, residual_sd=0.15):
    """Counts that ignore the exposure. Both are autocorrelated within each area."""
    rng, shape = np.random.default_rng([22, area_count, seed]), (area_count, DAY_COUNT)
    dates = pd.date_range("2012-01-01", periods=DAY_COUNT)
    keys = pd.MultiIndex.from_product([range(area_count), dates], names=["area", "date"])
    exposure = 20 + 6 * simulate_ar1(rng, shape, 0.8)
    counts = rng.poisson(20 * np.exp(residual_sd * simulate_ar1(rng, shape, 0.9)))
    data = pd.DataFrame({"pm": exposure.ravel(), "y": counts.ravel()}, keys).reset_index()
    return zoo.DistributedLag(data, outcome="y", exposure="pm", area="area", confounders="1")


def compute_score(area_count, seed):
    fit = simulate_areas(area_count, seed).fit(250, random_seed=seed, progressbar=False)
    row = zoo.relative_risk(fit, per=10).table.iloc[-1]
    return (row["mean"] - 1) / row["sd"], not row.lower < 1 < row.upper


def main(count, *area_counts):
    for area_count in area_counts:
        scores, is_false = run_replicates(partial(compute_score, area_count), count).T
        rms = np.sqrt(np.mean(scores**2))
        print(f"{area_count} areas: {is_false.mean():.1%} false, rms of z {rms:.2f}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
