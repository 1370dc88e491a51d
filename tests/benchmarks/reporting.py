"""Predictions, outside estimates, sensitivity analyses and methods, on small and large inputs."""

from functools import partial

import numpy as np
import pandas as pd
from timing import time_call

import data_loaders
import zoo

FIT_OPTIONS = {"random_seed": 1, "progressbar": False}


def print_time(name, function, *arguments, **options):
    print(f"{name}: {time_call(function, *arguments, **options)[0]:.1f} s", flush=True)


def time_single_city(years):
    data = data_loaders.chicago()
    past, future = data[: 365 * years], data[365 * years : 365 * (years + 1)]
    confounders = f"ns(time, df={7 * years}) + C(weekday)"
    model = zoo.DistributedLag(past, outcome="death", exposure="temp", confounders=confounders)
    fit = model.fit(**FIT_OPTIONS)
    print_time(f"{years} years, predict a year", zoo.predict, fit, future)
    print_time(f"{years} years, describe_methods", zoo.describe_methods, fit)
    analyze = partial(zoo.run_sensitivity_analysis, lags=[1, 7], **FIT_OPTIONS)
    print_time(f"{years} years, four analyses", analyze, model)


def time_estimates(city_count, coefficient_count):
    rng, lower = np.random.default_rng(0), np.triu_indices(coefficient_count)
    coefficients = rng.normal(0, 0.2, (city_count, coefficient_count))
    table = pd.DataFrame(coefficients).rename(columns=lambda index: f"coef{index + 1}")
    for index, value in enumerate(0.02 * np.eye(coefficient_count)[lower]):
        table[f"vcov{index + 1}"] = value
    estimates = zoo.Estimates(table.assign(city=range(city_count), state=lambda x: x.city // 5))
    name = f"Pool {city_count} cities in states, {coefficient_count} coefficients"
    print_time(name, zoo.pool, estimates, levels=["state", "city"])


def time_trees(years):
    model = zoo.Mediation(
        data_loaders.chicago()[: 365 * years],
        outcome="death",
        exposure="temp",
        mediator="o3",
        confounders="season(doy) + C(weekday)",
    )
    fit = model.fit(**FIT_OPTIONS)
    for helper in (zoo.partial_dependence, zoo.variable_inclusion):
        print_time(f"{years} years, {helper.__name__}", helper, fit)


if __name__ == "__main__":
    for years in (2, 13):
        time_single_city(years)
        time_trees(years)
    for sizes in ((20, 1), (1000, 1), (20, 4), (500, 4)):
        time_estimates(*sizes)
