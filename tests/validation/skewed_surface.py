"""A synthetic log-normal surface on real monitoring schedules. Usage: skewed_surface.py [COUNT]"""

import sys
from functools import partial

import numpy as np
import pandas as pd

import data_loaders
import zoo
from direct import kilometres
from outside import shared
from synthetic import persistent
from validation import traps

EFFECT = 0.01
# The state, the file of outlines and the counties.
SCHEDULES = {
    "Cook County": ("17", "cook_county", ["Cook"]),
    "Three North Carolina counties": ("37", "nc_counties", ["Chatham", "Durham", "Wake"]),
}


def load_schedule(shared_data, name):
    """Real sites and dates, the areas' default points, and a finer grid for the true level."""
    state, outlines, counties = SCHEDULES[name]
    monitors = data_loaders.read_aqs(shared_data / "aqs/daily_88101_1999.zip", state=state)
    path, where = shared_data / f"areas/{outlines}.geojson", {"NAME": counties}
    areas, fine = (data_loaders.read_areas(path, "NAME", where=where, grid=n) for n in (3, 8))
    return monitors[monitors.county.isin(counties)][["date", "site", "lon", "lat"]], areas, fine


def simulate_tables(monitors, fine, seed):
    """Health and monitors. Deaths rise 1% per unit of the area's mean on the day before."""
    rng, dates = np.random.default_rng([15, seed]), pd.date_range("1998-12-31", "1999-12-31")
    sites = monitors.groupby("site")[["lon", "lat"]].first()
    distances = kilometres(np.vstack([sites, fine[["lon", "lat"]]]))
    zeros = np.zeros(len(distances))
    field = rng.multivariate_normal(zeros, 0.05 * np.exp(-distances / 60), len(dates))
    site_effects = rng.multivariate_normal(zeros, 0.01 * np.exp(-distances / 20)) + rng.normal(
        zeros, 0.1
    )
    surface = 14 * np.exp(0.5 * persistent(rng, len(dates), 0.6)[:, None] + field + site_effects)

    indices = dates.get_indexer(monitors.date), sites.index.get_indexer(monitors.site)
    readings = surface[indices] * rng.normal(1, 0.06, len(monitors)) + rng.normal(
        0, 0.7, len(monitors)
    )
    weighted = pd.DataFrame(surface[:, len(sites) :] * fine.weight.to_numpy(), columns=fine.area)
    ambient = weighted.T.groupby("area").sum().T
    deaths = rng.poisson(50 * np.exp(EFFECT * (ambient[:-1] - 16)))
    health = pd.DataFrame(deaths, dates[1:].rename("date"), ambient.columns).stack()
    return health.rename("deaths").reset_index(), monitors.assign(value=readings)


def estimate_cumulative_effect(monitors, areas, fine, seed):
    tables = simulate_tables(monitors, fine, seed)
    model = zoo.LatentExposure(*tables, areas, outcome="deaths", confounders="1")
    return traps.estimate_cumulative_effect(model, seed)


def run_study(shared_data, name, count):
    """Bias as a share of the truth, its Monte Carlo error, and coverage."""
    job = partial(estimate_cumulative_effect, *load_schedule(shared_data, name))
    return traps.score_estimates(traps.run_replicates(job, count), EFFECT)


def main(count=200):
    for name in SCHEDULES:
        bias, error, coverage = run_study(shared(), name, count)
        print(f"{name}: bias {bias:+.1%} ± {error:.1%}, coverage {coverage:.1%}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
