"""Calibration of pooled intervals.

python tests/validation/pooled.py placebo LAGS SHIFTS YEARS   # on the ten regions' real deaths
python tests/validation/pooled.py coverage STUDIES            # on synthetic studies
"""

import sys

import numpy as np
import pandas as pd
from scipy.signal import lfilter

import zoo
from outside import shared

FIT = {"draws": 250, "random_seed": 1, "progressbar": False}


def shift_temperature(region, days):
    """Shift the temperature by `days`, except for its mean and three annual harmonics."""
    angles = np.outer(np.arange(len(region)), 2 * np.pi * np.arange(1, 4) / 365.25)
    harmonics = np.column_stack([np.ones(len(region)), np.sin(angles), np.cos(angles)])
    season = harmonics @ np.linalg.lstsq(harmonics, region.tmean)[0]
    return region.assign(tmean=season + np.roll(region.tmean - season, days))


def run_placebo_study(lags, shifts, years):
    """The z-score of the pooled cumulative effect. The shifts cycle through the segments."""
    path = shared() / "england/regions.csv.gz"
    regions = pd.read_csv(path, parse_dates=["date"]).groupby("region")
    for index, days in enumerate(np.linspace(100, 5113 - 100, shifts).astype(int)):
        start = 1993 + years * (index % (14 // years))
        fits = {}
        for name, region in regions:
            data = shift_temperature(region, days)
            fits[name] = zoo.DistributedLag(
                data[data.date.dt.year.between(start, start + years - 1)],
                outcome="deaths",
                exposure="tmean",
                confounders=f"ns(time, df={7 * years}) + C(weekday)",
                lags=lags,
                lag_shape="spline" if lags > 3 else None,
            ).fit(**FIT)
        scores = {}
        for label, independent in {"default": False, "independent": True}.items():
            logs = np.log(zoo.relative_risk(zoo.pool(fits, independent=independent), per=1).draws)
            low, high = np.quantile(logs, [0.025, 0.975])
            scores |= {f"{label} z": float(logs.mean() / logs.std()), label: low * high > 0}
        yield scores


def simulate_ar1(rng, shape, persistence):
    noise = rng.normal(size=(*shape[:-1], shape[-1] + 100)) * np.sqrt(1 - persistence**2)
    return lfilter([1], [1, -persistence], noise)[..., 100:]


def simulate_study(seed, cities=5, days=1096):
    """Cities that share weather and epidemics, and each one's true cold and heat coefficients."""
    rng = np.random.default_rng([15, seed])
    season = -np.cos(2 * np.pi * np.arange(days) / 365.25)
    weather = 2.7 * simulate_ar1(rng, (days,), 0.8) + 1.3 * simulate_ar1(rng, (cities, days), 0.6)
    epidemics = 0.035 * simulate_ar1(rng, (days,), 0.85) + 0.02 * simulate_ar1(
        rng, (cities, days), 0.7
    )
    for city in range(cities):
        x = rng.uniform(9, 12) + 6 * season + weather[city]
        slope, curvature = rng.normal(-0.008, 0.002), rng.normal(0.001, 0.0002)

        def log_risk(value, centre=np.median(x), slope=slope, curvature=curvature):  # noqa: B008
            return slope * (value - centre) + curvature * (value - centre) ** 2

        lagged = np.convolve(log_risk(x), [0.4, 0.3, 0.2, 0.1])[:days]
        mean = rng.uniform(40, 200) * np.exp(lagged - 0.1 * season + epidemics[city])
        dates = pd.date_range("2001-01-01", periods=days)
        yield pd.DataFrame({"date": dates, "deaths": rng.poisson(mean), "temp": x}), log_risk


def run_coverage_study(studies):
    """Yield the interval coverage of each city's curve at two points, and the total fraction."""
    for seed in range(studies):
        tables, truths = zip(*simulate_study(seed), strict=True)
        fits = {
            city: zoo.DistributedLag(
                data,
                outcome="deaths",
                exposure="temp",
                confounders="season(doy, harmonics=2)",
                lags=3,
                exposure_shape=zoo.Spline(quantiles=[0.5], degree=2),
            ).fit(**FIT)
            for city, data in enumerate(tables)
        }
        attributable_counts = []
        for data, truth in zip(tables, truths, strict=True):
            forward_mean_deaths = np.convolve(data.deaths, np.ones(4) / 4, "valid")
            share = 1 - np.exp(truth(15.0) - truth(data.temp[:-3]))
            attributable_counts.append(
                np.average(share, weights=forward_mean_deaths) * data.deaths.sum()
            )
        fraction = sum(attributable_counts) / sum(data.deaths.sum() for data in tables)
        pooled, is_covered = zoo.pool(fits), []
        for city, truth in enumerate(truths):
            x = np.quantile(tables[city].temp, [0.01, 0.99])
            low, high = np.quantile(
                pooled[city].compute_log_ratios(x, 15.0), [0.025, 0.975], axis=0
            )
            is_covered.append((low < truth(x) - truth(15.0)) & (truth(x) - truth(15.0) < high))
        cold, heat = np.mean(is_covered, axis=0)
        total = zoo.attributable(pooled, 15, {"all": (None, None)}).table.iloc[-1]
        yield {"cold": cold, "heat": heat, "total": total.lower < fraction < total.upper}


if __name__ == "__main__":
    study = {"placebo": run_placebo_study, "coverage": run_coverage_study}[sys.argv[1]]
    results = pd.DataFrame(study(*map(int, sys.argv[2:]))).astype(float)
    print(results.agg(["mean", "std", "count"]).T.round(3))
