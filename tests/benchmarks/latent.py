"""Default fits of `LatentExposure`, in ESS per second of the worst parameter.

Usage: latent.py small|small_sampled|paper|counties [DRAWS [CHAINS [TIMES_THE_DAYS]]]

A short fit comes first, so that warm-up is timed and compiling is not. To time another release,
put it on PYTHONPATH.
"""

import sys

import arviz as az
import numpy as np
import pandas as pd
from timing import get_peak_gigabytes, time_call

import data_loaders
import zoo
from outside import shared
from synthetic import PAPER_CONFOUNDERS, simulate_small_region


def small(scale, **arguments):
    tables = simulate_small_region(days=900 * scale, sites=14, areas=4, level=10, reporting=0.5)
    confounders = "ns(time, df=17) + C(weekday)"
    return zoo.LatentExposure(*tables, outcome="deaths", confounders=confounders, **arguments)


def small_sampled(scale):
    """By default the small study's covariance is sampled here, and was held in release 0.1.0."""
    return small(scale, sample_covariance=True)


def paper(scale, **arguments):
    study = data_loaders.north_carolina(days=1096 * scale)
    return zoo.LatentExposure(
        *(study.health, study.monitors, study.areas),
        outcome="deaths",
        confounders=PAPER_CONFOUNDERS,
        surface="tmax + wind + season(doy)",
        exposure_model=zoo.Simulator(study.diaries, study.census),
        **arguments,
    )


def counties(_):
    """North Carolina's real monitors of 1999, with synthetic deaths in all 100 counties."""
    monitors = data_loaders.read_aqs(shared() / "aqs/daily_88101_1999.zip", state="37")
    areas = data_loaders.read_areas(shared() / "areas/nc_counties.geojson", "NAME")
    keys = [areas.area.unique(), pd.date_range("1999-01-01", "1999-12-31")]
    health = pd.MultiIndex.from_product(keys, names=["area", "date"]).to_frame(index=False)
    health["deaths"] = np.random.default_rng(0).poisson(2, len(health))
    return zoo.LatentExposure(
        health, monitors, areas, outcome="deaths", confounders="ns(time, df=7) + C(weekday)"
    )


def main(study, draws=1000, chains=4, scale=1):
    model = {f.__name__: f for f in (small, small_sampled, paper, counties)}[study](int(scale))
    model.fit(1, 20, 1, progressbar=False)
    seconds, fit = time_call(
        model.fit, int(draws), chains=int(chains), random_seed=1, progressbar=False
    )
    sampled = fit.posterior.to_dataset()[[name for name in model.priors if name in fit.posterior]]
    ess = {name: float(values.min()) for name, values in az.ess(sampled).items()}
    for name in (min(ess, key=ess.get), "lag_effect"):
        print(f"{name}: ESS {ess[name]:.0f} in {seconds:.0f} s, {ess[name] / seconds:.2f} a second")
    r_hat = max(float(values.max()) for values in az.rhat(sampled).values())
    print(f"Largest R-hat {r_hat:.3f}, {int(fit.sample_stats.diverging.sum())} divergences")
    print(f"{fit.sample_stats.n_steps.mean():.1f} gradients a draw, {get_peak_gigabytes():.2f} GB")


if __name__ == "__main__":
    main(*sys.argv[1:])
