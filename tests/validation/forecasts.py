"""Forecasts of real deaths 28 days ahead, from 20 origins. Usage: forecasts.py [YEARS]"""

import sys

import numpy as np
import pandas as pd

import data_loaders
import zoo
from published_designs import load_london

ORIGIN_COUNT, HORIZON_DAYS = 20, 28


def forecast_deaths(data, origin, years, autocorrelation):
    """Fit the `years` before row `origin`, and predict the following days at their real weather."""
    model = zoo.DistributedLag(
        data[origin - 365 * years : origin],
        outcome="deaths",
        exposure="temp",
        exposure_shape="spline",
        confounders=f"ns(time, df={7 * years}) + C(weekday)",
        autocorrelation=autocorrelation,
    )
    fit = model.fit(1000, chains=1, random_seed=origin, progressbar=False)
    return zoo.predict(fit, data[origin : origin + HORIZON_DAYS]).table


def main(years=4):
    cities = {
        "Chicago": data_loaders.chicago().rename(columns={"death": "deaths"}),
        "London": load_london().rename(columns={"tmean": "temp"}),
    }
    for name, data in cities.items():
        origins = np.linspace(365 * years, len(data) - HORIZON_DAYS, ORIGIN_COUNT).astype(int)
        for autocorrelation in (True, False):
            tables = [forecast_deaths(data, int(x), years, autocorrelation) for x in origins]
            table = pd.concat(tables)
            is_covered = (table.lower <= table.observed) & (table.observed <= table.upper)
            widths = (table.upper - table.lower) / (3.92 * np.sqrt(table["mean"]))
            print(
                f"{name}, autocorrelation={autocorrelation}: coverage {is_covered.mean():.1%}, "
                f"width over Poisson's {widths.mean():.2f} (at most {widths.max():.2f}), "
                f"log score {table.log_score.sum():.1f}",
                flush=True,
            )


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
