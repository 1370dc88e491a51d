"""The lag models' defaults, where simpler ones mislead. Usage: traps.py [REPLICATES]"""

import sys
from functools import partial

import numpy as np
import pandas as pd

import data_loaders
import zoo
from outside import shared
from synthetic import counts, persistent, simulate_small_region
from zoo.parallel import workers

FIT = {"draws": 300, "tune": 150, "chains": 1, "progressbar": False}


def estimate_cumulative_effect(model, seed, **options):
    """The mean and 95% interval of the cumulative log relative risk per unit."""
    fit = model.fit(**FIT | options, random_seed=seed)
    draws = np.log(zoo.relative_risk(fit, per=1).draws[..., -1])
    return [float(draws.mean()), *np.quantile(draws, [0.025, 0.975])]


def run_null_replicate(seed):
    """50 deaths a day with a dispersion of 1.5, and no effect."""
    tables = simulate_small_region(seed, days=365, areas=1, level=50, effect=[0], dispersion=1.5)
    return estimate_cumulative_effect(
        zoo.LatentExposure(*tables, outcome="deaths", confounders="1"), seed
    )


def load_cook_county(shared_data):
    monitors = data_loaders.read_aqs(
        shared_data / "aqs/daily_88101_1999.zip", state="17", county="031"
    )
    areas = data_loaders.read_areas(shared_data / "areas/cook_county.geojson", "NAME")
    return monitors[["date", "site", "lon", "lat"]], areas


def run_sparse_replicate(monitors, areas, seed):
    """Cook County's real sites and dates, under pollution that persists. 1% a unit at lag 1."""
    rng, dates = np.random.default_rng([12, seed]), pd.date_range("1998-12-31", "1999-12-31")
    sites = monitors.groupby("site")[["lon", "lat"]].first()
    coordinates = np.vstack([sites, areas[["lon", "lat"]]])
    distances = np.linalg.norm((coordinates[:, None] - coordinates) * [83, 111], axis=2)
    field = rng.multivariate_normal(
        np.zeros(len(coordinates)), 6 * np.exp(-distances / 60), len(dates)
    )
    surface = 17 + 7 * persistent(rng, len(dates), 0.61)[:, None] + field
    indices = dates.get_indexer(monitors.date), sites.index.get_indexer(monitors.site)
    monitors = monitors.assign(value=surface[indices] + rng.normal(0, 1.5, len(monitors)))
    ambient = surface[:, len(sites) :] @ areas.weight.to_numpy()
    deaths = rng.poisson(50 * np.exp(0.01 * (ambient[:-1] - 17)))
    health = pd.DataFrame({"date": dates[1:], "area": "Cook", "deaths": deaths})
    return estimate_cumulative_effect(
        zoo.LatentExposure(health, monitors, areas, outcome="deaths", confounders="1"), seed
    )


def run_heterogeneous_replicate(seed):
    """Eight areas whose baseline rises with their exposure, a 5% daily shock, and 1% a unit."""
    rng = np.random.default_rng([13, seed])
    health, monitors, areas = simulate_small_region(seed, days=150, sites=8, areas=8)
    mean_longitude = areas.groupby("area").lon.mean()
    health["ambient"] += 20 * (health.area.map(mean_longitude) + 79.5)
    monitors = monitors.assign(value=monitors.value + 20 * (monitors.lon + 79.5), east=monitors.lon)
    health["east"] = health.area.map(mean_longitude)
    baseline = health.area.map(150 * np.exp(2 * (mean_longitude + 79.5) + rng.normal(0, 0.3, 8)))
    shock = np.repeat(rng.normal(0, 0.05, 150), 8)
    health["deaths"] = counts(rng, baseline * np.exp(0.01 * (health.ambient - 15) + shock), 1)
    common = {"outcome": "deaths", "confounders": "1", "lags": 1}
    latent = zoo.LatentExposure(health, monitors, areas, **common, surface="east")
    measured = zoo.DistributedLag(health, **common, exposure="ambient", area="area")
    return estimate_cumulative_effect(latent, seed) + estimate_cumulative_effect(measured, seed)


def run_replicates(job, count):
    results = dict(workers.run(job, range(count), None, None, "", False))
    assert not [result for result in results.values() if isinstance(result, workers.Failure)], (
        results
    )
    return np.array([results[index] for index in range(count)])


def score_estimates(results, truth):
    """Bias as a share of the truth, its Monte Carlo error, and coverage."""
    mean, lower, upper = results.T
    error = mean.std() / truth / np.sqrt(len(mean))
    return mean.mean() / truth - 1, error, np.mean((lower < truth) & (truth < upper))


def main(count=200):
    _, lower, upper = run_replicates(run_null_replicate, count).T
    print(
        f"No effect: {np.sum((lower > 0) | (upper < 0))} of {count} intervals miss zero", flush=True
    )
    report = "{}: bias {:+.1%} ± {:.1%}, coverage {:.1%}".format
    job = partial(run_sparse_replicate, *load_cook_county(shared()))
    print(
        report("Cook County's schedule", *score_estimates(run_replicates(job, count), 0.01)),
        flush=True,
    )
    results = run_replicates(run_heterogeneous_replicate, count)
    print(report("Unlike areas, LatentExposure", *score_estimates(results[:, :3], 0.01)))
    print(report("Unlike areas, DistributedLag", *score_estimates(results[:, 3:], 0.01)))


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
