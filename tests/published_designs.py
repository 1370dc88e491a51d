"""The published designs on their real files, for tests, validation studies and benchmarks."""

import pandas as pd

import data_loaders
import zoo
from outside import shared


def declare_penalised_surface(data, **arguments):
    """Gasparrini and others (2017), with 8 df of time a year."""
    return zoo.DistributedLag(
        data,
        outcome="deaths",
        exposure="tmean",
        lags=25,
        exposure_shape=zoo.PSpline(df=9),
        lag_shape=zoo.PSpline(df=10),
        confounders=f"ns(time, df={round(8 * len(data) / 365.25)}, knots='all') + C(weekday)",
        **arguments,
    )


def load_london():
    regions = pd.read_csv(shared() / "england/regions.csv.gz", parse_dates=["date"])
    return regions[regions.region == "London"]


def declare_italy(**arguments):
    return zoo.DistributedLag(
        data_loaders.read_daily(shared() / "italy/summers.csv.gz"),
        outcome="deaths",
        exposure="tmean",
        area="area",
        lags=0,
        exposure_shape=zoo.Threshold(24),
        random_slopes="bym2",
        adjacency=pd.read_csv(shared() / "italy/adjacency.csv"),
        confounders="ns(doy, df=4) + C(year) + C(weekday)",
        **arguments,
    )


def declare_dengue(**arguments):
    return zoo.DistributedLag(
        data_loaders.read_daily(shared() / "dengue/cases.csv"),
        outcome="cases",
        exposure="tmin",
        area="area",
        expected="population",
        lags=[1],
        lag_unit="month",
        family="negbinomial2",
        adjacency=pd.read_csv(shared() / "dengue/adjacency.csv"),
        confounders="rw1(month, cyclic=True, by=region) + (1|year) + bym2(area)",
        **arguments,
    )
