"""Bias and coverage of the burden about the point of least risk, with and without the correction.

Usage: python -m validation.least_risk REPLICATE_COUNT
"""

import sys
from functools import partial

import numpy as np
import pandas as pd

import zoo

DAY_COUNT, DAILY_MEAN, TRUE_MINIMUM, CITY_COUNT = 1461, 50, 18, 4
FIT_OPTIONS = {"method": "laplace", "draws": 300, "chains": 2, "random_seed": 1}


def compute_log_risk(temperature, curvature):
    return curvature * (temperature - TRUE_MINIMUM) ** 2


def simulate_model(seed, curvature):
    rng = np.random.default_rng([5, seed])
    season = np.cos(np.arange(DAY_COUNT) * 2 * np.pi / 365.25)
    temperature = 12 - 10 * season + rng.normal(0, 3, DAY_COUNT)
    deaths = rng.poisson(DAILY_MEAN * np.exp(compute_log_risk(temperature, curvature)))
    dates = pd.date_range("2012-01-01", periods=DAY_COUNT)
    return zoo.DistributedLag(
        pd.DataFrame({"date": dates, "temp": temperature, "deaths": deaths}),
        outcome="deaths",
        exposure="temp",
        lags=0,
        confounders="ns(time, df=8)",
        exposure_shape=zoo.Spline(quantiles=[0.1, 0.75, 0.9]),
    )


def score_result(result, tables, curvature):
    risks = np.exp(compute_log_risk(pd.concat(tables).temp, curvature))
    truth = 1 - 1 / risks.mean()
    rows = []
    for is_corrected in (False, True):
        burden = zoo.attributable(result, "least_risk", correct_optimism=is_corrected)
        row, *sides = burden.table.query("effect == 'fraction'").tail(3).itertuples()
        rows.append(
            {
                "corrected": is_corrected,
                "truth": truth,
                "estimate": row.mean,
                "covered": row.lower < truth < row.upper,
                "above truth": row.lower > truth,
                "cold or heat protective": np.mean([side.upper < 0 for side in sides]),
            }
        )
    return pd.DataFrame(rows)


def run_study(curvature, replicate_count):
    models = {seed: partial(simulate_model, seed, curvature) for seed in range(replicate_count)}
    fits = zoo.fit_many(models, **FIT_OPTIONS)
    tables = {seed: zoo.model_from(fit).data for seed, fit in fits.items()}
    scores = {"one city": [score_result(fits[i], [tables[i]], curvature) for i in fits]}
    scores["pooled"] = [
        score_result(zoo.pool({i: fits[i] for i in seeds}), [tables[i] for i in seeds], curvature)
        for seeds in np.arange(replicate_count).reshape(-1, CITY_COUNT).tolist()
    ]
    for design, rows in scores.items():
        grouped = pd.concat(rows).groupby("corrected")
        summary = grouped.mean().assign(error=grouped.estimate.sem())
        print(f"curvature {curvature}, {design}, {len(rows)} replicates")
        print((100 * summary).round(2).to_string(), flush=True)


if __name__ == "__main__":
    for curvature in (0, 0.0001, 0.0008):
        run_study(curvature, int(sys.argv[1]))
