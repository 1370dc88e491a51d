"""Intervals of the penalised and spatial designs, under the defaults.

python -m validation.designs placebo london|chicago|italy|dengue SHIFTS   # on real counts
python -m validation.designs lags REPLICATES       # an effect of 12 lags, fitted over 21
python -m validation.designs areas REPLICATES [SD] # SD is that of each area's own autoregression
"""

import sys
from functools import partial

import numpy as np
import pandas as pd

import data_loaders
import published_designs
import zoo
from validation.placebo import format_summary
from validation.pooled import simulate_ar1
from validation.traps import run_replicates

FIT_OPTIONS = {"draws": 1000, "chains": 1, "progressbar": False}
LAG_WEIGHTS = np.arange(12, 0, -1) / 78


def run_placebo_test(name, shifts):
    if name in ("london", "chicago"):
        chicago = data_loaders.chicago().rename(columns={"death": "deaths", "temp": "tmean"})
        data = published_designs.load_london() if name == "london" else chicago
        model, effect = published_designs.declare_penalised_surface(data), None
    else:
        model = getattr(published_designs, f"declare_{name}")()
        effect = partial(zoo.relative_risk, per=1)
    table = zoo.placebo_test(model, int(shifts), effect=effect, **FIT_OPTIONS).table
    print(f"{name}: {format_summary(table[table.lag == 'cumulative'])}")


def compute_true_log_risk(temp):
    return 0.001 * (temp - 18) ** 2


def run_lag_replicate(seed):
    """Return whether the intervals at a cold and a hot value cover, and the shares recovered."""
    rng, day_count = np.random.default_rng([23, seed]), 1096
    season = np.cos(2 * np.pi * np.arange(day_count) / 365.25)
    temp = 15 - 6 * season + 3.5 * simulate_ar1(rng, (day_count,), 0.7)
    log_rate = np.convolve(compute_true_log_risk(temp), LAG_WEIGHTS)[:day_count]
    log_rate += np.log(150) + 0.1 * season + 0.03 * simulate_ar1(rng, (day_count,), 0.8)
    dates = pd.date_range("2001", periods=day_count)
    data = pd.DataFrame({"date": dates, "tmean": temp, "deaths": rng.poisson(np.exp(log_rate))})
    model = published_designs.declare_penalised_surface(data).replace(lags=21)
    fit = model.fit(**FIT_OPTIONS, random_seed=seed)
    table = zoo.exposure_response(fit, [0.01, 0.99], reference_value=18).table
    truth = np.exp(compute_true_log_risk(table.exposure))
    is_covered = (table.lower < truth) & (truth < table.upper)
    return [*is_covered, *(np.log(table["median"]) / np.log(truth))]


def run_lag_study(count):
    results = run_replicates(run_lag_replicate, int(count))
    coverage, shares = np.split(results.mean(axis=0), 2)
    errors = results[:, 2:].std(axis=0) / np.sqrt(len(results))
    print(
        f"Cold and heat: coverage {coverage.round(3)}, share {shares.round(2)} ± {errors.round(2)}"
    )


def run_area_replicate(residual_sd, seed):
    """Return the coverage in all areas, and in the fifth with the most extreme slopes."""
    districts = data_loaders.synthetic_districts(8, 8, 2, seed)
    rng = np.random.default_rng([24, seed])
    data, slopes = districts.summers, districts.heat_slopes.to_numpy()
    if residual_sd:
        log_rates = slopes[:, None] * np.maximum(data.temp.to_numpy().reshape(64, -1) - 24, 0)
        log_rates += 3 + residual_sd * simulate_ar1(rng, log_rates.shape, 0.8)
        data = data.assign(deaths=rng.poisson(np.exp(log_rates)).ravel())
    model = zoo.DistributedLag(
        data,
        outcome="deaths",
        exposure="temp",
        area="area",
        lags=0,
        confounders="1",
        exposure_shape=zoo.Threshold(24),
        random_slopes="bym2",
        adjacency=data_loaders.find_adjacency(districts.outlines),
    )
    table = zoo.relative_risk(model.fit(**FIT_OPTIONS, random_seed=seed), per=1, by="area").table
    is_covered = ((table.lower < np.exp(slopes)) & (np.exp(slopes) < table.upper)).to_numpy()
    return is_covered.mean(), is_covered[np.argsort(np.abs(slopes - slopes.mean()))[-13:]].mean()


def run_area_study(count, residual_sd=0):
    results = run_replicates(partial(run_area_replicate, float(residual_sd)), int(count))
    errors = results.std(axis=0) / np.sqrt(len(results))
    print(f"All areas, and the extreme fifth: {results.mean(axis=0).round(3)} ± {errors.round(3)}")


if __name__ == "__main__":
    studies = {"placebo": run_placebo_test, "lags": run_lag_study, "areas": run_area_study}
    studies[sys.argv[1]](*sys.argv[2:])
