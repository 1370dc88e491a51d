"""The tree sampler versus dbarts, on one core: accuracy, time per sweep and ESS per second."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import RSCRIPT, TESTS, run_process, time_call

from outside import shared
from synthetic import simulate_ozone_surface
from zoo.inference.bart import conjugate, forests
from zoo.inference.convergence import compute_ess_and_r_hat
from zoo.inference.settings import Sampling
from zoo.terms.defaults import create_residual_sd_prior


def run_dbarts(inputs, response, *arguments):
    with tempfile.TemporaryDirectory() as directory:
        data, out = Path(directory, "data.csv"), Path(directory, "out.csv")
        np.savetxt(data, np.column_stack([response, inputs]), delimiter=",")
        _, _, seconds_per_sweep = run_process(RSCRIPT, TESTS / "r/dbarts.R", data, out, *arguments)
        return np.loadtxt(out, delimiter=","), float(seconds_per_sweep)


def run_conjugate_sampler(inputs, response, tune, draws):
    prior = create_residual_sd_prior("", inputs, response).parameters
    settings = Sampling(draws, tune, 1, 1, 1, "", False)
    return conjugate.sample(conjugate.Bart(inputs, response), **prior, sampling=settings)[1]


def benchmark_accuracy():
    rows = []
    for seed in range(10):
        inputs, truth, response = simulate_ozone_surface(seed)
        draws = forests.create_predictor(
            run_conjugate_sampler(inputs, response, 1000, 2000), inputs
        )(slice(None))[:, 0]
        summaries = {
            "ours": [draws.mean(0), *np.quantile(draws, [0.025, 0.975], axis=0)],
            "dbarts": run_dbarts(inputs, response, "fit", 1000, 2000)[0].T,
        }
        for name, (mean, lower, upper) in summaries.items():
            covered = np.mean((lower < truth) & (truth < upper))
            rows.append((name, np.sqrt(np.mean((mean - truth) ** 2)), covered))
    print(pd.DataFrame(rows, columns=["sampler", "rmse", "coverage"]).groupby("sampler").mean())


def benchmark_speed(tune=2000, draws=30_000):
    data = pd.read_csv(shared() / "la_sample.csv", parse_dates=["date"])
    day = data.date.dt
    inputs = np.column_stack(
        [data.tmax, data.humidity, data.holiday, day.day_of_year]
        + [pd.get_dummies(factor) for factor in (day.day_of_week, day.year)]
    ).astype(float)
    levels = np.quantile(data.tmax, [0.5, 0.95])
    run_conjugate_sampler(inputs, data.ozone.values, 1, 1)
    seconds, drawn = time_call(run_conjugate_sampler, inputs, data.ozone.values, tune, draws)
    shifts = np.diff(
        forests.create_predictor(drawn, inputs[::11], levels)(slice(None)).mean(2)
    ).ravel()
    results = {
        "ours": (shifts, seconds / (tune + draws)),
        "dbarts": run_dbarts(inputs, data.ozone, "shift", tune, draws, *levels),
    }
    # Only the sweeps are timed. Including prediction would penalize dbarts more.
    table = pd.DataFrame(
        {
            name: {
                "ms a sweep": 1000 * sweep,
                "mean shift": shifts.mean(),
                "ESS a second": compute_ess_and_r_hat(shifts[None, :, None])[0][0]
                / (sweep * draws),
            }
            for name, (shifts, sweep) in results.items()
        }
    )
    print(table.assign(ratio=table.ours / table.dbarts))


if __name__ == "__main__":
    benchmark_accuracy()
    benchmark_speed()
