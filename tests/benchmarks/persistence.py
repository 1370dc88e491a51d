"""The latent autoregression versus glmmTMB, and on long series. Usage: persistence.py r|scaling"""

import sys
import tempfile
from pathlib import Path

from timing import RSCRIPT, TESTS, run_median_of_three, run_process

import data_loaders
from outside import shared

CONFOUNDERS = "ns(time, df=98) + ns(temp, df=6) + C(weekday)"
FIT_SCRIPT = f"""
import sys, pandas, zoo
model = zoo.DistributedLag(
    pandas.read_csv(sys.argv[1]), outcome="death", exposure="o3", confounders="{CONFOUNDERS}",
    {{}}
)
print(zoo.relative_risk(model.fit(random_seed=1, progressbar=False, {{}}), per=10))
"""
# The arguments of the model, and those of its fit.
JOBS = {
    "The same model": ('family="poisson", autocorrelation="ar1"', ""),
    "The defaults": ("", ""),
    "The defaults by MCMC": ("", 'method="mcmc"'),
}
SCALING_SCRIPT = """
import sys, time, numpy as np, pandas as pd, zoo
from synthetic import persistent

def seconds(days):
    rng = np.random.default_rng(0)
    data = pd.DataFrame({"date": pd.date_range("1920", periods=days)})
    data["x"] = persistent(rng, days, 0.6)
    data["y"] = rng.poisson(100 * np.exp(0.05 * persistent(rng, days, 0.75)))
    start = time.perf_counter()
    model = zoo.DistributedLag(data, outcome="y", exposure="x", confounders="C(weekday)")
    model.fit(method=sys.argv[2], random_seed=1, progressbar=False)
    return time.perf_counter() - start

seconds(400)
print(seconds(int(sys.argv[1]) * 365))
"""


def compare_with_r():
    with tempfile.TemporaryDirectory() as directory:
        data, out = Path(directory, "chicago.csv"), Path(directory, "out.csv")
        data_loaders.chicago().to_csv(data, index=False)
        script = shared().parent / "peers/persistent_lags.R"
        r_time, *_ = run_median_of_three(
            RSCRIPT, script, data, out, "death", "o3", CONFOUNDERS, 3, 10
        )
        print(f"glmmTMB: {r_time:.1f} s\n{out.read_text()}")
        for name, arguments in JOBS.items():
            zoo_time, _, stdout = run_median_of_three(
                sys.executable, "-c", FIT_SCRIPT.format(*arguments), data
            )
            print(f"{name}: {zoo_time:.1f} s, {r_time / zoo_time:.2f} times as fast\n{stdout}")


def benchmark_scaling():
    for method in ("auto", "mcmc"):
        for years in (10, 30, 100):
            command = sys.executable, "-c", SCALING_SCRIPT, years, method
            _, peak, stdout = run_process(*command, PYTHONPATH=str(TESTS))
            print(f"{method}, {years} years: {float(stdout):.1f} s, {peak:.2f} GB", flush=True)


if __name__ == "__main__":
    {"r": compare_with_r, "scaling": benchmark_scaling}[sys.argv[1]]()
