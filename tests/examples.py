"""One small model of each kind, and its fit, for tests that apply to every model."""

from functools import cache

import user_models
import zoo
from synthetic import (
    KERNEL,
    LATENT,
    MEDIATION,
    SHORT_FIT_OPTIONS,
    simulate_heat_and_ozone,
    simulate_small_region,
)

# No model declares the column `private`.
HEALTH, MONITORS, AREAS = (table.assign(private=1.0) for table in simulate_small_region(days=40))
DAILY = simulate_heat_and_ozone()
LAGS = {"outcome": "visits", "exposure": "ozone", "confounders": "damp", "lags": 1}
MODEL_NAMES = ["bart", "linear", "lags", "crossover", "latent"]
ALL_MODEL_NAMES = [*MODEL_NAMES, "added term", "small areas"]


def lagged(data=DAILY, **arguments):
    """A lag model that is quick to declare and to fit."""
    return zoo.DistributedLag(data, **LAGS | {"autocorrelation": False} | arguments)


@cache
def model(kind):
    if kind == "latent":
        return zoo.LatentExposure(HEALTH, MONITORS, AREAS, **LATENT, covariance=KERNEL)
    if kind == "small areas":
        data, neighbours = user_models.synthetic_summer(side=2, days=60)
        names = {"outcome": "deaths", "exposure": "heat", "confounders": "1", "family": "poisson"}
        return user_models.SmallAreaHeat(data.assign(private=1.0), neighbours=neighbours, **names)
    data = simulate_heat_and_ozone(days=150).assign(private=1.0)
    if kind in ("bart", "linear"):
        return zoo.Mediation(data, **MEDIATION, mediator_model=kind)
    if kind == "added term":
        data["wave"] = data.heat > 28
        return user_models.WithHeatWaves(data, **LAGS | {"confounders": "(1|month)"}, wave="wave")
    return (zoo.DistributedLag if kind == "lags" else zoo.CaseCrossover)(data, **LAGS)


@cache
def _fit_cached(kind):
    method = "auto" if kind in ("latent", "small areas") else "laplace"
    return model(kind).fit(**SHORT_FIT_OPTIONS | {"draws": 1000}, method=method)


def fit(kind):
    return _fit_cached(kind).copy()
