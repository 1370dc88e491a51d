"""The three-level model versus simple monitor averages, on increasingly sparse networks."""

import sys
from functools import partial

import pandas as pd

import zoo
from synthetic import simulate_small_region

COMMON = {"outcome": "deaths", "confounders": "1", "lags": 1}
# The number of sites, and each site's daily reporting probability.
NETWORKS = [(12, 1.0), (6, 0.5), (4, 0.25)]


def declare_averages_model(simulated):
    """Every area gets the mean of the day's readings, and days without one are lost."""
    means = simulated.monitors.groupby("date", as_index=False).value.mean()
    data = simulated.health.merge(means, how="left")
    return zoo.DistributedLag(data, **COMMON, exposure="value", area="area")


def compare_models(sites, reporting, count):
    tables = simulate_small_region(days=365, sites=sites, areas=3, level=100, reporting=reporting)
    model = zoo.LatentExposure(*tables, **COMMON, surface="1")
    truth = model.fit(300, chains=1, random_seed=1, progressbar=False)
    study = zoo.simulation_study(
        truth,
        {"three-level": model, "averages": declare_averages_model},
        count,
        effect=partial(zoo.relative_risk, per=5),
        draws=300,
        tune=150,
        chains=1,
        progressbar=False,
    )
    table = study.table.query("lag == 'cumulative'").set_index("model")
    excess = (table.truth - 1) / 100
    scaled = (
        table[["bias", "bias_mcse", "rmse"]].div(excess, axis=0).add_suffix(" (% of excess risk)")
    )
    return scaled.join(table[["coverage", "coverage_mcse", "failed"]])


def main(count=100):
    tables = {network: compare_models(*network, count) for network in NETWORKS}
    print(pd.concat(tables, names=["sites", "reporting"]).round(3).to_string())


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
