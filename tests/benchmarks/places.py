"""Studies of many locations, versus R and at scale.

Usage: places.py two_stage
       places.py small_areas
       places.py many_areas [COUNT [METHOD [DRAWS]]]
       places.py many_places [COUNT [local|dask [METHOD]]]
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import RSCRIPT, get_peak_gigabytes, run_median_of_three, run_process, time_call

from outside import shared
from synthetic import persistent

TWO_STAGE = """
import sys, numpy as np, pandas as pd, zoo
regions = pd.read_csv(sys.argv[1]).groupby("region")
fits = {
    name: zoo.DistributedLag(
        days, outcome="deaths", exposure="tmean", lags=21, lag_shape=zoo.Spline(df=5),
        exposure_shape=zoo.Spline(quantiles=[0.1, 0.75, 0.9], degree=2),
        confounders="ns(time, df=112, knots='all') + C(weekday)", autocorrelation=False,
    ).fit(random_seed=1, progressbar=False)
    for name, days in regions
}
pooled = zoo.pool(fits, regions.tmean.agg(["mean", np.ptp]), independent=True)
for name in fits:
    zoo.exposure_response(pooled[name], quantiles=[0.01, 0.1, 0.9, 0.99], reference_quantile=0.75)
print(zoo.attributable(pooled, "least_risk"))
"""
SMALL_AREAS = """
import sys, time, pandas as pd, zoo
for _ in range(int(sys.argv[2])):
    start = time.perf_counter()
    model = zoo.CaseCrossover(
        pd.read_csv(sys.argv[1]), outcome="deaths", exposure="tmean", area="area",
        strata=["year", "month"], confounders="ns(doy, df=3, knots='all'):C(year) + C(weekday)",
        lags=3, lag_shape=zoo.Spline(knots=[1]), exposure_shape=zoo.Spline(quantiles=[0.5, 0.9]),
        autocorrelation=False,
    )
    fit = model.fit(random_seed=1, progressbar=False)
    zoo.exposure_response(fit, values=[12, 20, 24, 26], reference_value=16)
print(time.perf_counter() - start)
"""
R_LIBRARIES = "suppressMessages({library(dlnm); library(gnm); library(splines)})"


def two_stage():
    data, script = shared() / "england/regions.csv.gz", shared().parent / "peers/two_stage.R"
    with tempfile.TemporaryDirectory() as directory:
        outputs = Path(directory, "curves.csv"), Path(directory, "fractions.csv")
        r_time, *_ = run_median_of_three(RSCRIPT, script, data, *outputs)
    zoo_time, peak, _ = run_median_of_three(sys.executable, "-c", TWO_STAGE, data)
    print(
        f"Ours {zoo_time:.1f} s in {peak:.2f} GB, R {r_time:.1f} s: ratio {r_time / zoo_time:.2f}"
    )


def small_areas():
    data = shared() / "england/london_small_areas.csv.gz"
    with tempfile.NamedTemporaryFile() as out:
        *_, stdout = run_median_of_three(
            RSCRIPT, shared().parent / "peers/small_areas.R", data, out.name
        )
    # The script says when its first model ends.
    r_time = float(stdout.split()[-2])
    zoo_time, peak, _ = run_median_of_three(sys.executable, "-c", SMALL_AREAS, data, 1)
    print(
        f"Ours {zoo_time:.1f} s in {peak:.2f} GB, R {r_time:.1f} s: ratio {r_time / zoo_time:.2f}"
    )
    r_time -= run_median_of_three(RSCRIPT, "-e", R_LIBRARIES)[0]
    zoo_time = float(run_process(sys.executable, "-c", SMALL_AREAS, data, 2)[2])
    print(
        f"With libraries loaded: ours {zoo_time:.1f} s, R {r_time:.1f} s: "
        f"ratio {r_time / zoo_time:.2f}"
    )


def simulate_areas(count, years, level):
    """Deaths rise 1% per degree. Areas share most of their weather, and their epidemics."""
    rng, days = np.random.default_rng(0), 365 * years
    weather, epidemics = 4 * persistent(rng, days, 0.7), 0.04 * persistent(rng, days, 0.8)
    heat = 20 + weather + 2 * rng.normal(size=(count, days))
    return pd.DataFrame(
        {
            "date": np.tile(pd.date_range("2001", periods=days), count),
            "area": np.arange(count).repeat(days),
            "heat": heat.ravel(),
            "deaths": rng.poisson(level * np.exp(0.01 * (heat - 20) + epidemics)).ravel(),
        }
    )


def many_areas(count=1000, method="auto", draws=1000):
    import zoo

    def run_study(data):
        names = {"outcome": "deaths", "exposure": "heat", "area": "area"}
        model = zoo.DistributedLag(data, **names, confounders="season(doy) + C(weekday)")
        fit = model.fit(int(draws), method=method, random_seed=1, progressbar=False)
        print(fit.declaration.sampling)
        return zoo.relative_risk(fit, per=1)

    seconds, risk = time_call(run_study, simulate_areas(int(count), 10, 0.5))
    print(f"{risk}\n{count} areas for ten years: {seconds:.0f} s, {get_peak_gigabytes():.2f} GB")


def many_places(count=500, executor_kind="local", method="auto"):
    from functools import partial

    import zoo

    executor = None
    if executor_kind == "dask":
        from distributed import Client

        executor = Client(threads_per_worker=1, dashboard_address=None)

    def run_study(data):
        names = {"outcome": "deaths", "exposure": "heat", "confounders": "season(doy) + C(weekday)"}
        models = {name: partial(zoo.DistributedLag, x, **names) for name, x in data.groupby("area")}
        options = {"method": method, "executor": executor, "progressbar": False}
        return zoo.fit_many(models, effect=partial(zoo.relative_risk, per=1), **options)

    fitting, effects = time_call(run_study, simulate_areas(int(count), 20, 20))
    pooling, pooled = time_call(zoo.pool, effects)
    print(pooled.table.iloc[-1])
    print(f"{count} places for 20 years: {fitting:.0f} s to fit, {pooling:.0f} s to pool")


if __name__ == "__main__":
    studies = {study.__name__: study for study in (two_stage, small_areas, many_areas, many_places)}
    studies[sys.argv[1]](*sys.argv[2:])
