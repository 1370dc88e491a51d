"""The power and the false positive rate of the test for an effect that outlasts the fitted lags.

Run it as ``python tests/validation/lag_window.py [replicates]``. Real counts are paired with an
exposure from other years, which keeps its season and has no effect. An effect is then injected by
binomial thinning. It fails if more than 2% of the fits with adequate lags are reported.
"""

import sys
from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd

sys.path.insert(0, str(Path(__file__).parents[1]))

import data_loaders
import zoo
from outside import shared
from synthetic import persistent
from zoo.effects.lags.lag_window import run_lag_window_tests

DAY_COUNT = 2000
# The log relative risk per sd of the exposure, and the number of lags over which it is spread.
EFFECTS = {"none": (0, 1), "lags 0-3": (0.08, 4), "lags 0-11": (0.08, 12), "weak": (0.03, 12)}
CITIES = [data_loaders.chicago().rename(columns={"death": "deaths", "o3": "x"})]
REGIONS = pd.read_csv(shared() / "england/regions.csv.gz").rename(columns={"tmean": "x"})
CITIES += [rows for _, rows in REGIONS.groupby("region")]


def simulate_series(rng):
    counts = rng.poisson(120 * np.exp(0.04 * persistent(rng, DAY_COUNT, 0.8)))
    return counts, persistent(rng, DAY_COUNT, 0.6)


def select_real_series(rng):
    city = CITIES[rng.integers(len(CITIES))]
    starts = (365.25 * rng.choice(9, 2, replace=False)).astype(int)
    exposure = city.x.to_numpy()[starts[1] :][:DAY_COUNT]
    return city.deaths.to_numpy()[starts[0] :][:DAY_COUNT], exposure / exposure.std()


def is_reported(create_series, effect, seed):
    rng, (slope, lag_count) = np.random.default_rng(seed), EFFECTS[effect]
    counts, exposure = create_series(rng)
    log_risk = slope * pd.Series(exposure).rolling(lag_count, min_periods=1).mean()
    cases = rng.binomial(counts, np.exp(log_risk - log_risk.max()))
    dates = pd.date_range("2001-01-01", periods=DAY_COUNT)
    data = pd.DataFrame({"date": dates, "x": exposure, "cases": cases})
    kind = zoo.CaseCrossover if seed % 3 == 2 else zoo.DistributedLag
    model = kind(
        data,
        outcome="cases",
        exposure="x",
        confounders=["ns(time, df=38) + C(weekday)", "ns(time, df=8)", "1"][seed % 3],
        autocorrelation=seed % 4 == 0,
    )
    fit = model.fit(100, chains=2, cores=1, random_seed=seed, method="laplace", progressbar=False)
    (test,) = run_lag_window_tests(model, fit)
    return test.is_truncated


if __name__ == "__main__":
    replicate_count, reports = int(sys.argv[1]) if sys.argv[1:] else 100, Counter()
    for effect in EFFECTS:
        for create_series in (simulate_series, select_real_series):
            count = sum(is_reported(create_series, effect, seed) for seed in range(replicate_count))
            print(f"{effect}, {create_series.__name__}: {count} of {replicate_count}", flush=True)
            reports[effect] += count
    sys.exit(reports["none"] + reports["lags 0-3"] > 0.02 * 4 * replicate_count)
