"""The default models of counts in several areas, against their density in dense algebra."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
from scipy import stats

import zoo
from synthetic import KERNEL, LATENT, simulate_small_region

PROCESSES = {"date": (0.2, 0.5), "slow": (0.1, 0.95), "area_date": (0.15, 0.7)}
INTERCEPTS, SLOPES, DISPERSION = np.array([2.0, 3.5, 2.8]), np.array([0.01, 0.02]), 1.7


def declare_model(kind):
    """Three areas with missing rows, and monitors that report on one day in three."""
    health, monitors, areas = simulate_small_region(days=22, areas=3, dispersion=1.5, shock=0.1)
    health = health[health.date != "2001-01-09"].drop(index=[7, 40]).sample(frac=1, random_state=0)
    if kind == "latent":
        monitors = monitors[monitors.date.dt.day % 3 == 1]
        return zoo.LatentExposure(health, monitors, areas, **LATENT, covariance=KERNEL), health
    arguments = {"outcome": "deaths", "confounders": "1", "lags": 1, "family": "negbinomial"}
    return zoo.DistributedLag(health, exposure="ambient", area="area", **arguments), health


def evaluate_log_density(graph, name, value, point):
    inputs = {graph[key]: item for key, item in point.items() if key != name}
    log_density = pm.logp(graph[name], value).sum()
    return log_density.eval(inputs, mode="FAST_COMPILE", on_unused_input="ignore")


@pytest.mark.parametrize("kind", ["measured", "latent"])
def test_counts_and_shared_shocks_have_the_dense_density(kind):
    model, health = declare_model(kind)
    graph, rng = model.declaration.pymc, np.random.default_rng(0)
    rows = model.rows.keys.to_frame(index=False).merge(health)
    day = (rows.date - rows.date.min()).dt.days.to_numpy()
    area = rows.area.str[-1].astype(int).to_numpy()
    point = {"intercept": INTERCEPTS, "lag_effect": SLOPES, "dispersion": DISPERSION}

    exposure = health.pivot(index="date", columns="area", values="ambient")
    if kind == "latent":
        dates = pd.DatetimeIndex(graph.coords["date"])
        exposure = pd.DataFrame(rng.normal(15, 4, (len(dates), 3)), dates, exposure.columns)
        point["personal_exposure"] = exposure.to_numpy()
    log_mean = INTERCEPTS[area]
    for lag, slope in enumerate(SLOPES):
        positions = exposure.index.get_indexer(rows.date - pd.Timedelta(days=lag))
        log_mean = log_mean + slope * exposure.to_numpy()[positions, area]

    for name, (sd, persistence) in PROCESSES.items():
        groups = area if name == "area_date" else np.zeros_like(area)
        levels, codes = np.unique(np.c_[groups, day], axis=0, return_inverse=True)
        distances = np.abs(levels[:, 1, None] - levels[:, 1])
        covariance = sd**2 * persistence**distances * (levels[:, 0, None] == levels[:, 0])
        values = rng.normal(0, sd, len(levels))
        point |= {f"{name}_sd": sd, f"{name}_persistence": persistence, f"{name}_effect": values}
        actual = evaluate_log_density(graph, f"{name}_effect", values, point)
        assert actual == pytest.approx(stats.multivariate_normal(cov=covariance).logpdf(values))
        log_mean = log_mean + values[codes]

    size = np.exp(log_mean) / (DISPERSION - 1)
    expected = stats.nbinom.logpmf(rows.deaths, size, 1 / DISPERSION).sum()
    actual = evaluate_log_density(graph, "outcome", rows.deaths.to_numpy(), point)
    assert actual == pytest.approx(expected)
