"""The default method against long NUTS runs. Usage: laplace.py DIRECTORY [CASE ...]

The NUTS fits are saved in DIRECTORY, and reused if they are there.
"""

import sys
from pathlib import Path

import arviz as az
import numpy as np
import pandas as pd

import data_loaders
import zoo
from outside import shared
from user_precisions import SmoothTrend
from zoo import Prior

PROBABILITIES = (0.025, 0.5, 0.975)


def thin_counts(data, daily_mean):
    rng = np.random.default_rng(0)
    return data.assign(death=rng.binomial(data.death, daily_mean / data.death.mean()))


def declare_model(case):
    """All but the ten regions use Chicago's deaths from 1996, which may be thinned at random."""
    days = data_loaders.chicago().query("date >= '1996'").iloc[:730]
    common = {"outcome": "death", "exposure": "o3"}
    confounders = {"confounders": "ns(time, df=14) + C(weekday)"}
    match case:
        case "0.2 cases a day":
            return zoo.DistributedLag(thin_counts(days, 0.2), **common, confounders="season(doy)")
        case "60 days":
            return zoo.DistributedLag(days.iloc[:60], **common, confounders="time")
        case "case-crossover":
            return zoo.CaseCrossover(days, **common, confounders="ns(temp, df=3)")
        case "cross-basis":
            shapes = {"lags": 21, "lag_shape": "spline", "exposure_shape": "spline"}
            return zoo.DistributedLag(
                days, **common | {"exposure": "temp"}, **confounders, **shapes
            )
        case "at a bound":
            priors = {
                "date_sd": Prior("Uniform", lower=0, upper=0.02),
                "slow_persistence": Prior("Uniform", lower=0.98, upper=0.995),
            }
            return zoo.DistributedLag(days, **common, **confounders, priors=priors)
        case "negbinomial2":
            return zoo.DistributedLag(days, **common, **confounders, family="negbinomial2")
        case "random walk":
            options = {"confounders": "time", "autocorrelation": False}
            return SmoothTrend(days.iloc[:210], **common, **options)
    regions = pd.read_csv(shared() / "england/regions.csv.gz", parse_dates=["date"])
    return zoo.DistributedLag(
        regions[regions.date.dt.year == 2003],
        outcome="deaths",
        exposure="tmean",
        area="region",
        confounders="ns(time, df=7) + C(weekday)",
    )


CASES = [
    "0.2 cases a day",
    "60 days",
    "cross-basis",
    "at a bound",
    "case-crossover",
    "ten regions",
    "negbinomial2",
    "random walk",
]


def collect_quantities(case, fit):
    """Return the effects and the hyperparameters, each by chain, draw and quantity."""
    if case == "cross-basis":
        effects = zoo.exposure_response(fit, values=[-20, -10, 0, 10, 25, 29], reference=20)
    else:
        effects = zoo.relative_risk(fit, per=10)
    scalars = [x.values for name, x in fit.posterior.items() if x.ndim == 2 and name != "intercept"]
    logs = np.log(effects.draws.values)
    return logs.reshape(*logs.shape[:2], -1), np.stack(scalars, axis=-1)


def compare_quantiles(actual, expected):
    """Return the largest difference in sds, and the largest beyond two Monte Carlo errors."""
    differences, excesses = [], []
    for index in range(actual.shape[2]):
        pair, sd = (actual[..., index], expected[..., index]), expected[..., index].std()
        for probability in PROBABILITIES:
            difference = abs(np.subtract(*(np.quantile(x, probability) for x in pair))) / sd
            error = np.hypot(*(az.mcse(x, method="quantile", prob=probability) for x in pair)) / sd
            differences.append(difference)
            excesses.append(difference - 2 * error)
    return f"{max(differences):.2f} sd ({max(0, *excesses):.2f} beyond Monte Carlo error)"


def main(directory, *cases):
    for case in cases or CASES:
        model, path = declare_model(case), Path(directory, f"{case}.nc")
        options = {"random_seed": 1, "progressbar": False}
        if not path.exists():
            zoo.save(model.fit(1500, method="nuts", **options), path)
        fits = model.fit(10_000, **options), zoo.load(path)
        effects, scalars = zip(*(collect_quantities(case, fit) for fit in fits), strict=True)
        elpd_difference = np.subtract(*(zoo.loo(fit).elpd for fit in fits))
        print(
            f"{case}: effects {compare_quantiles(*effects)}; hyperparameters "
            f"{compare_quantiles(*scalars)}; elpd {elpd_difference:+.2f}; "
            f"{zoo.sampling_report(fits[0]).iloc[0].to_dict()}",
            flush=True,
        )


if __name__ == "__main__":
    main(*sys.argv[1:])
