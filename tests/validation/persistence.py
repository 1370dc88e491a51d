"""The costs and benefits of the latent autoregressions. Usage: persistence.py STUDY [REPLICATES]"""

import sys
from functools import partial

import numpy as np
import pandas as pd

import zoo
from outside import shared
from synthetic import LATENT, counts, persistent, simulate_small_region
from validation import placebo, traps
from zoo.checks.placebo import PlaceboFactory

FIT = {"draws": 500, "chains": 1, "progressbar": False}
# The injected log relative risk, over all its lags, for each sd of the exposure.
EFFECT = 0.06
estimate_cumulative_effect = partial(
    traps.estimate_cumulative_effect, method="laplace", draws=500, tune=None
)


def inject_effect(model, lags, rng):
    """Keep each real death with a probability that rises with the exposure, equally by lag."""
    data = model.data
    slope = EFFECT / data.x.std()
    log_risk = slope * data.x.rolling(lags + 1, min_periods=1).mean()
    kept = rng.binomial(data.deaths, np.exp(log_risk - log_risk.max()))
    return model.replace_without_validation(data=data.assign(deaths=kept)), slope


def run_injection_study(count=20):
    """Lags 0 to 3 are fitted. The truth is the injected effect over all its lags."""
    single, _ = placebo.load_series(shared())
    rng, rows = np.random.default_rng(0), []
    for name, data in single.items():
        placebos = PlaceboFactory(placebo.declare_model("3 lags", data))
        for length in placebos.choose_shifts(count):
            for lags in (3, 11):
                model, truth = inject_effect(placebos.build_shifted_model(length), lags, rng)
                for setting in (True, False):
                    mean, lower, upper = estimate_cumulative_effect(
                        model.replace_without_validation(autocorrelation=setting), 0
                    )
                    rows.append([lags, setting, name, mean / truth, lower < truth < upper])
    table = pd.DataFrame(rows, columns=["lags", "autocorrelation", "series", "share", "covered"])
    for by in (["lags", "autocorrelation"], ["lags", "autocorrelation", "series"]):
        print(table.groupby(by)[["share", "covered"]].agg(["mean", "sem"]).round(3))


def simulate_independent_model(seed, days, level):
    rng = np.random.default_rng([21, seed])
    x = persistent(rng, days, 0.6)
    deaths = counts(rng, level * np.exp(0.02 * x), 1.3)
    data = pd.DataFrame({"date": pd.date_range("2001", periods=days), "x": x, "deaths": deaths})
    return placebo.declare_model("3 lags", data)


def compute_width_ratio(seed, days, level):
    model = simulate_independent_model(seed, days, level)
    models = model, model.replace(autocorrelation=False)
    on, off = (np.diff(estimate_cumulative_effect(m, seed, draws=4000)[1:])[0] for m in models)
    return on / off


def run_width_study(count=10):
    for days, level in ((730, 5), (730, 100), (3652, 5), (3652, 100)):
        ratio = np.mean([compute_width_ratio(seed, days, level) for seed in range(count)])
        print(f"{days} days of {level} deaths: intervals are {ratio - 1:.1%} wider", flush=True)


def has_false_indirect_effect(seed, **arguments):
    """Return whether TNIE is a false positive. The mediator is independent of the exposure."""
    rng, days = np.random.default_rng([22, seed]), 365
    x, m = persistent(rng, days, 0.8), persistent(rng, days, 0.7)
    deaths = rng.poisson(100 * np.exp(0.02 * x + 0.1 * m))
    data = pd.DataFrame({"date": pd.date_range("2001", periods=days), "x": x, "m": m})
    names = {"outcome": "deaths", "exposure": "x", "mediator": "m", "confounders": "C(weekday)"}
    model = zoo.Mediation(data.assign(deaths=deaths), **names, **arguments)
    fit = model.fit(**FIT, **placebo.TREES, method="laplace", random_seed=seed)
    (row,) = zoo.mediation_effects(fit, quantiles=0.95).table.query("effect == 'TNIE'").itertuples()
    return not row.lower < 1 < row.upper


def has_false_cumulative_risk(seed, **arguments):
    """Return whether the cumulative risk is a false positive, for autocorrelated null counts."""
    rng, days = np.random.default_rng([23, seed]), 120
    health, monitors, areas = simulate_small_region(seed, days=days, areas=1)
    health["deaths"] = rng.poisson(100 * np.exp(0.1 * persistent(rng, days, 0.8)))
    model = zoo.LatentExposure(health, monitors, areas, **LATENT, **arguments)
    _, lower, upper = traps.estimate_cumulative_effect(model, seed)
    return not lower < 0 < upper


def report_false_positive_rate(study, count=200):
    for setting in (True, False):
        share = np.mean([study(seed, autocorrelation=setting) for seed in range(count)])
        print(f"autocorrelation={setting}: {share:.1%} of {count} are false findings", flush=True)


STUDIES = {
    "planted": run_injection_study,
    "width": run_width_study,
    "mediator": partial(report_false_positive_rate, has_false_indirect_effect),
    "latent": partial(report_false_positive_rate, has_false_cumulative_risk),
}

if __name__ == "__main__":
    STUDIES[sys.argv[1]](*map(int, sys.argv[2:]))
