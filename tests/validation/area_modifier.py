"""Intervals for a modifier that is constant within areas, whose slopes also vary at random.

Run it as ``python -m validation.area_modifier [replicates] [setting ...]``. It prints the share of
95% intervals that exclude the true contrast between the modifier's extremes. It fails if, with
random slopes, that share is significantly above 5% for a cumulative effect.
"""

import sys
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import stats

import zoo
from synthetic import persistent

AREA_COUNT, DAY_COUNT = 10, 200
MEAN_SLOPE, SLOPE_SD = 0.005, 0.003
EXPOSURE_MEAN, EXPOSURE_SD, INCREMENT = 20, 6, 10
# A curve is flat up to the threshold, and is this many times steeper than a line beyond it.
THRESHOLD, CURVE_FACTOR = 24, 4
DECAYING_WEIGHTS = (8 / 15, 4 / 15, 2 / 15, 1 / 15)
# The simulated days are independent, and such a model is several times faster to fit.
INDEPENDENT_DAYS = {"autocorrelation": False, "date_effect": False, "random_slopes": "iid"}
CURVE = {"exposure_shape": zoo.Spline(quantiles=[0.5, 0.9])}
FIT_OPTIONS = {"draws": 500, "chains": 1, "cores": 1, "progressbar": False}


@dataclass(frozen=True)
class Setting:
    """``modification`` is the true change in the cumulative slope over the modifier's range."""

    lag_weights: tuple[float, ...] = (1,)
    exposure_correlation: float = 0
    modification: float = 0
    model_class: type = zoo.DistributedLag
    arguments: dict = field(default_factory=dict)

    @property
    def is_curve(self):
        return "exposure_shape" in self.arguments


SETTINGS = {
    "null": Setting(),
    "fixed": Setting(arguments=INDEPENDENT_DAYS | {"random_slopes": False}),
    "lags": Setting(DECAYING_WEIGHTS, 0.7),
    "modified": Setting(DECAYING_WEIGHTS, 0.7, 0.01, arguments=INDEPENDENT_DAYS),
    "crossover": Setting(DECAYING_WEIGHTS, 0.7, 0, zoo.CaseCrossover, INDEPENDENT_DAYS),
    "curve": Setting(DECAYING_WEIGHTS, 0.7, arguments=INDEPENDENT_DAYS | CURVE),
}


def simulate_areas(setting, rng):
    tables, dates = [], pd.date_range("2012-01-01", periods=DAY_COUNT)
    for index, deprivation in enumerate(np.linspace(0, 1, AREA_COUNT)):
        slope = rng.normal(MEAN_SLOPE, SLOPE_SD) + setting.modification * (deprivation - 0.5)
        pm = EXPOSURE_MEAN + EXPOSURE_SD * persistent(rng, DAY_COUNT, setting.exposure_correlation)
        dose = CURVE_FACTOR * (pm - THRESHOLD).clip(0) if setting.is_curve else pm - EXPOSURE_MEAN
        log_risk = slope * np.convolve(dose, setting.lag_weights)[:DAY_COUNT]
        columns = {"date": dates, "area": f"a{index}", "deprivation": deprivation, "pm": pm}
        tables.append(pd.DataFrame(columns | {"cases": rng.poisson(200 * np.exp(log_risk))}))
    return pd.concat(tables, ignore_index=True)


def run_replicate(name, seed):
    """Return each contrast's label, estimate, interval and true value, as log ratios."""
    setting = SETTINGS[name]
    data = simulate_areas(setting, np.random.default_rng([list(SETTINGS).index(name), seed]))
    model = setting.model_class(
        data,
        outcome="cases",
        exposure="pm",
        area="area",
        lags=len(setting.lag_weights) - 1,
        modifier="deprivation",
        confounders="1",
        **setting.arguments,
    )
    fit = model.fit(random_seed=seed, **FIT_OPTIONS)
    if setting.is_curve:
        quantiles = [0.01, 0.9, 0.975, 0.99]
        effects = [zoo.exposure_response(fit, quantiles, modifier_value=x) for x in (1, 0)]
        labels, truths = quantiles, 0
    else:
        effects = [zoo.relative_risk(fit, per=INCREMENT, modifier_value=x) for x in (1, 0)]
        labels = effects[0].table.lag
        truths = INCREMENT * setting.modification * np.r_[setting.lag_weights, 1]
    table = np.log(zoo.contrast(*effects).table[["median", "lower", "upper"]])
    return table.assign(contrast=labels, truth=truths)


def summarize_setting(name, replicate_count):
    rows = pd.concat([run_replicate(name, seed) for seed in range(replicate_count)])
    rows["misses"] = (rows.truth < rows.lower) | (rows.truth > rows.upper)
    rows["excludes zero"] = (rows.lower > 0) | (rows.upper < 0)
    by_contrast = rows.groupby("contrast", sort=False)
    summary = by_contrast[["misses", "excludes zero", "truth", "median"]].mean()
    return summary.assign(mcse=by_contrast["median"].sem())


if __name__ == "__main__":
    replicate_count, has_failed = int(sys.argv[1]) if sys.argv[1:] else 200, False
    max_miss_fraction = stats.binom.ppf(0.99, replicate_count, 0.05) / replicate_count
    for name in sys.argv[2:] or SETTINGS:
        summary = summarize_setting(name, replicate_count)
        print(f"{name}, {replicate_count} replicates\n{summary.round(4)}", flush=True)
        if name != "fixed":
            contrast = 0.975 if SETTINGS[name].is_curve else "cumulative"
            has_failed |= bool(summary.misses[contrast] > max_miss_fraction)
    sys.exit(has_failed)
