"""Every public feature, as users call it: the first and second call, and peak memory.

Usage: features.py [PART ...], where a part is start, readers or one of the cases below.
"""

import os
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path

import numpy as np
from timing import run_process, time_call

from outside import shared
from synthetic import simulate_heat_and_ozone, simulate_small_region

SEASONS = "ns(damp, df=6) + C(weekday) + ns(doy, df=6) + C(year)"


def mediation(zoo, scale):
    data = simulate_heat_and_ozone(41, days=2208 * scale)
    names = {"outcome": "visits", "exposure": "heat", "mediator": "ozone", "confounders": SEASONS}
    helpers = [
        zoo.mediation_effects,
        zoo.four_way_decomposition,
        zoo.proportion_mediated,
        zoo.interventional_effects,
        zoo.controlled_direct_effect,
        zoo.mediator_response,
    ]
    return partial(zoo.Mediation, data, **names), {}, helpers


def long_lags(zoo, scale):
    """Under one case a day, and a surface over 40 lags."""
    data = simulate_heat_and_ozone(42, days=5000 * scale, level=0.7)
    shapes = {"lags": 40, "lag_shape": "spline", "exposure_shape": "spline"}
    declare = partial(
        zoo.DistributedLag,
        data,
        outcome="visits",
        exposure="heat",
        confounders="season(doy) + C(weekday)",
        **shapes,
    )

    def attributable(fit):
        return zoo.attributable(fit, 25)

    return (
        declare,
        {},
        [
            zoo.exposure_response,
            zoo.lag_response,
            zoo.least_risk,
            attributable,
            zoo.plot_lag_surface,
        ],
    )


def many_areas(zoo, scale):
    data = simulate_small_region(43, days=365 * scale, areas=20, level=3, shock=0.05)[0]
    declare = partial(
        zoo.DistributedLag,
        data,
        outcome="deaths",
        exposure="ambient",
        area="area",
        confounders="season(doy) + C(weekday)",
    )
    return declare, {"draws": 500, "chains": 2}, [zoo.relative_risk, zoo.plot_risk]


def crossover(zoo, scale):
    data = simulate_heat_and_ozone(44, days=5000 * scale)
    return (
        partial(
            zoo.CaseCrossover,
            data,
            outcome="visits",
            exposure="ozone",
            confounders="ns(heat, df=4)",
        ),
        {},
        [zoo.relative_risk],
    )


def latent(zoo, scale, days=1096, sites=35, **arguments):
    tables = simulate_small_region(
        45, days=days * scale, sites=sites, areas=7, level=2, reporting=0.4
    )

    def plot_surface(fit):
        return zoo.plot_surface(fit, "2001-02-02")

    declare = partial(
        zoo.LatentExposure,
        *tables,
        outcome="deaths",
        confounders="season(doy) + C(weekday)",
        **arguments,
    )
    return (
        declare,
        {"draws": 60, "tune": 60, "chains": 2},
        [zoo.relative_risk, zoo.area_exposures, plot_surface, zoo.plot_ambient_risk],
    )


def few_monitors(zoo, scale):
    return latent(zoo, scale, days=365, sites=6, sample_covariance=True)


CASES = {
    case.__name__: case
    for case in (mediation, long_lags, many_areas, crossover, latent, few_monitors)
}


def measure_call(name, function, *arguments, twice=True, **options):
    Path("/proc/self/clear_refs").write_text("5")
    first, result = time_call(function, *arguments, **options)
    second = f"{time_call(function, *arguments, **options)[0]:7.2f} s" if twice else " " * 9
    peak = int(Path("/proc/self/status").read_text().split("VmHWM:")[1].split()[0]) / 2**20
    print(f"  {name:26} {first:7.2f} s {second} {peak:6.2f} GB", flush=True)
    return result


def run_case(name, scale):
    import zoo

    declare, settings, helpers = CASES[name](zoo, scale)
    print(f"{name}, size {scale}")
    run = partial(measure_call, twice=scale == 1)
    model = run("declare", declare)
    fit = run("fit", model.fit, **settings, random_seed=1, progressbar=False)
    if scale == 1:
        wider = model.with_priors(confounders=zoo.Prior("Normal", mu=0, sigma=7))
        measure_call(
            "fit, other prior numbers", wider.fit, **settings, progressbar=False, twice=False
        )
    results = [
        run(helper.__name__, helper, fit)
        for helper in (*helpers, zoo.loo, zoo.diagnose, zoo.plot_predictive)
    ]
    run("plot", lambda: np.ravel(results[0].plot())[0].figure.canvas.draw())
    with tempfile.TemporaryDirectory() as directory:
        run("save", zoo.save, fit, Path(directory, "fit.nc"))
        run("load", zoo.load, Path(directory, "fit.nc"))


def benchmark_readers():
    import data_loaders as loaders

    print("readers")
    measure_call("chicago", loaders.chicago)
    study = measure_call("north_carolina", loaders.north_carolina)
    monitors = measure_call("read_aqs", loaders.read_aqs, shared() / "aqs/daily_88101_1999.zip")
    measure_call("area_means", loaders.area_means, monitors, by="fips")
    measure_call("read_noaa", loaders.read_noaa, shared() / "noaa/cdo_sitka.csv", units="standard")
    measure_call("read_areas", loaders.read_areas, shared() / "areas/nc_counties.geojson", "NAME")
    tables = {"daily": study.health, "diaries": study.diaries, "census": study.census}
    with tempfile.TemporaryDirectory() as directory:
        for name, table in tables.items():
            table.to_csv(path := Path(directory, f"{name}.csv"), index=False)
            measure_call(f"read_{name}", getattr(loaders, f"read_{name}"), path)


def benchmark_startup():
    imports = {
        name: np.median([run_process(sys.executable, "-c", f"import {name}")[0] for _ in range(5)])
        for name in ("pymc", "zoo")
    }
    print(
        f"import zoo {imports['zoo']:.2f} s, {imports['zoo'] / imports['pymc']:.2f} times import "
        "pymc"
    )
    with tempfile.TemporaryDirectory() as directory:
        caches = {"NUMBA_CACHE_DIR": directory, "PYTENSOR_FLAGS": f"base_compiledir={directory}"}
        for paper in ("mediation", "exposure"):
            command = sys.executable, "-c", "from zoo.cli import main; main()", "demo", paper
            cold, warm = (
                run_process(*command, "--output", f"{directory}/a.png", **caches) for _ in range(2)
            )
            print(
                f"zoo demo {paper}: first {cold[0]:.0f} s, then {warm[0]:.0f} s and {warm[1]:.2f} "
                f"GB; ratio {cold[0] / warm[0]:.1f}",
                flush=True,
            )


if __name__ == "__main__":
    os.environ["MPLBACKEND"] = "Agg"
    if sys.argv[1:2] == ["--case"]:
        run_case(sys.argv[2], int(sys.argv[3]))
        sys.exit()
    for part in sys.argv[1:] or ["start", *CASES, "readers"]:
        if part not in CASES:
            {"start": benchmark_startup, "readers": benchmark_readers}[part]()
        for scale in ("1", "10") * (part in CASES):
            subprocess.run([sys.executable, __file__, "--case", part, scale], check=True)
