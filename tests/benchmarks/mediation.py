"""The ozone paper's job as a whole process, versus the same job in R."""

import sys
import tempfile

from timing import LA_CONFOUNDERS, RSCRIPT, run_median_of_three, run_process

from outside import shared

JOB = """
import sys, pandas, zoo
model = zoo.Mediation(
    pandas.read_csv(sys.argv[1]), outcome="visits", exposure="tmax", mediator="ozone",
    confounders=sys.argv[2], {}
)
print(zoo.mediation_effects(model.fit(random_seed=1, progressbar=False, {})))
"""
# By the peer's draws and burn-in: the arguments of our model, and those of its fit.
JOBS = {
    (20_000, 5000): {"The paper's job": ('preset="paper"', "draws=10_000, tune=5000, chains=2")},
    (4000, 1000): {"The paper's model": ('preset="paper"', ""), "The defaults": ("", "")},
}


def main():
    data = shared() / "la_sample.csv"
    for draws, jobs in JOBS.items():
        with tempfile.NamedTemporaryFile() as out:
            r_time, memory, _ = run_process(
                *(RSCRIPT, shared().parent / "peers/mediation.R", data, out.name),
                *("visits", "tmax", "ozone", LA_CONFOUNDERS, "bart", 0, *draws),
            )
        print(f"R, {draws[0]:,} draws: {r_time:.0f} s and {memory:.2f} GB", flush=True)
        for name, arguments in jobs.items():
            command = sys.executable, "-c", JOB.format(*arguments), data, LA_CONFOUNDERS
            zoo_time, memory, _ = run_median_of_three(*command)
            print(
                f"{name}: {zoo_time:.1f} s and {memory:.2f} GB, ratio {r_time / zoo_time:.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main()
