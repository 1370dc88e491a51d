"""The costs around the sampler. Usage: overhead.py imports | checks | memory [FIT_COUNT]"""

import gc
import sys
from statistics import median

from timing import run_process, time_call

CONFOUNDERS = "ns(time, df=98) + ns(temp, df=6) + C(weekday)"


def time_import(name):
    return run_process(sys.executable, "-c", f"import {name}")[0]


def compare_imports():
    pairs = [(time_import("pymc"), time_import("zoo")) for _ in range(9)]
    pymc_time, zoo_time = map(median, zip(*pairs, strict=True))
    print(f"pymc {pymc_time:.2f} s, zoo {zoo_time:.2f} s: ratio {zoo_time / pymc_time:.2f}")


def time_checks():
    import data_loaders
    import zoo

    import_time = median(time_import("pymc") for _ in range(3))
    model = zoo.DistributedLag(
        data_loaders.chicago(), outcome="death", exposure="o3", confounders=CONFOUNDERS
    )
    fit, other_fit = (
        variant.fit(random_seed=1, progressbar=False) for variant in (model, model.replace(lags=2))
    )
    checks = {
        zoo.loo: fit,
        zoo.diagnose: fit,
        zoo.compare: {"3 lags": fit, "2 lags": other_fit},
        zoo.add_log_likelihood: fit,
    }
    for check, argument in checks.items():
        seconds, _ = time_call(check, argument)
        print(f"{check.__name__}: {seconds:.1f} s, {seconds / import_time:.1f} times import pymc")


def measure_memory_growth(fit_count=2000):
    """Fit new data each time. The first reports include the filling of bounded caches."""
    import numpy as np
    import pandas as pd
    import psutil

    import zoo

    rng, fit_count = np.random.default_rng(0), int(fit_count)
    for index in range(1, fit_count + 1):
        day_count = rng.integers(150, 250)
        data = pd.DataFrame({"date": pd.date_range("2001", periods=day_count)})
        data["x"], data["y"] = rng.normal(size=day_count), rng.poisson(30, day_count)
        family = ("quasipoisson", "poisson")[index % 2]
        model = zoo.DistributedLag(
            data, outcome="y", exposure="x", confounders="C(weekday)", family=family
        )
        zoo.relative_risk(model.fit(100, random_seed=index, progressbar=False), per=1)
        if index % max(1, fit_count // 10) == 0:
            gc.collect()
            megabytes = psutil.Process().memory_info().rss / 2**20
            print(f"{index} fits: {megabytes:.1f} MB, {len(gc.get_objects()):,} objects")


if __name__ == "__main__":
    commands = {"imports": compare_imports, "checks": time_checks, "memory": measure_memory_growth}
    commands[sys.argv[1]](*sys.argv[2:])
