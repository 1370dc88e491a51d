"""Benchmark utilities. Run on an idle machine; set RSCRIPT if Rscript is not on PATH."""

import compileall
import os
import resource
import subprocess
import sys
import time
from pathlib import Path

TESTS = Path(__file__).parents[1]
RSCRIPT = os.environ.get("RSCRIPT", "Rscript")
LA_CONFOUNDERS = "ns(humidity, df=6) + C(holiday) + C(weekday) + ns(doy, df=6)*C(year)"
sys.path.insert(0, str(TESTS))
# An installed package has bytecode, which PYTHONDONTWRITEBYTECODE would deny to a checkout.
for package in ("zoo", "data_loaders"):
    compileall.compile_dir(TESTS.parent / package, quiet=1)


def run_process(*command, **environment):
    """Run `command` and return its wall time in seconds, peak memory in GB and stdout."""
    start = time.perf_counter()
    with subprocess.Popen(
        list(map(str, command)), stdout=subprocess.PIPE, text=True, env=os.environ | environment
    ) as child:
        stdout = child.stdout.read()
        _, status, usage = os.wait4(child.pid, 0)
    if status:
        raise SystemExit(f"{command} failed")
    return time.perf_counter() - start, usage.ru_maxrss / 2**20, stdout


def run_median_of_three(*command):
    """Return the median of three runs, after one warm-up run that fills the caches."""
    run_process(*command)
    return sorted(run_process(*command) for _ in range(3))[1]


def get_peak_gigabytes():
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def time_call(function, *arguments, **options):
    start = time.perf_counter()
    result = function(*arguments, **options)
    return time.perf_counter() - start, result
