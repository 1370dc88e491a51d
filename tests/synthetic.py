"""Small synthetic studies with known truths, written without the package."""

import numpy as np
import pandas as pd

SHORT_FIT_OPTIONS = {"draws": 300, "chains": 2, "random_seed": 1, "progressbar": False}
NORMAL_DRAWS = SHORT_FIT_OPTIONS | {"method": "laplace"}
MCMC_OPTIONS = SHORT_FIT_OPTIONS | {"method": "mcmc"}
MEDIATION = {
    "outcome": "visits",
    "exposure": "heat",
    "mediator": "ozone",
    "confounders": "damp + C(weekday)",
    "exposure_df": 3,
    "trees": 30,
}


def counts(rng, mean, dispersion):
    excess = dispersion - 1
    return rng.poisson(rng.gamma(mean / excess, excess) if excess else mean)


def simulate_heat_and_ozone(seed=0, days=500, dispersion=1.5, crossed=0.0, level=60):
    """Ozone is 40 + 1.5 heat + 3 damp + crossed * heat * damp + N(0, 6), with heat less 25."""
    rng = np.random.default_rng(seed)
    damp = rng.normal(size=days)
    heat = 4 * rng.normal(size=days) + damp
    ozone = 40 + 1.5 * heat + 3 * damp + crossed * heat * damp + 6 * rng.normal(size=days)
    mean = level * np.exp(0.01 * heat + 0.008 * (ozone - 40) + 0.05 * damp)
    return pd.DataFrame(
        {
            "date": pd.date_range("2001-01-01", periods=days),
            "visits": counts(rng, mean, dispersion),
            "heat": 25 + heat,
            "ozone": ozone,
            "damp": damp,
        }
    )


def simulate_ozone_surface(seed, days=1000):
    """Inputs, a non-additive mean and a noisy response, shaped like the paper's mediator."""
    rng = np.random.default_rng([7, seed])
    doy, year = rng.uniform(0, 1, days), rng.integers(0, 6, days)
    heat, damp = np.sin(np.pi * doy) + rng.normal(size=days), rng.normal(size=days)
    weekend = rng.random(days) < 2 / 7
    mean = (
        np.tanh(heat - 0.5) * (0.8 - 0.25 * damp)
        + 0.5 * np.cos(2 * np.pi * (doy - 0.4))
        + 0.2 * weekend
        + rng.normal(0, 0.15, 6)[year]
    )
    inputs = np.column_stack([heat, damp, doy, weekend, np.eye(6)[year]])
    return inputs, mean, mean + 0.4 * rng.normal(size=days)


LATENT = {"outcome": "deaths", "confounders": "1", "lags": 1, "surface": "1"}
KERNEL = {"variance": 20.0, "range_km": 80.0}


def simulate_small_region(
    seed=0, days=60, sites=5, areas=2, level=30, effect=(0.01, 0.02), **overrides
):
    """Health, monitors and areas within about 100 km. Each area is two points.

    The surface is 15 + an AR(1) level + a field with covariance KERNEL, and exposure equals it.
    """
    truth = {"reporting": 0.6, "dispersion": 1.0, "shock": 0.0} | overrides
    rng = np.random.default_rng([11, seed])
    dates = pd.date_range("2001-01-01", periods=days)
    coordinates = np.array([-80, 36]) + rng.uniform(0, 1, (sites + 2 * areas, 2))
    distances = np.linalg.norm((coordinates[:, None] - coordinates) * [89.4, 111.2], axis=2)
    covariance = KERNEL["variance"] * np.exp(-distances / KERNEL["range_km"])
    field = rng.multivariate_normal(np.zeros(len(coordinates)), covariance, days)
    surface = 15 + 4 * persistent(rng, days, 0.6)[:, None] + field
    readings = surface[:, :sites] + rng.normal(0, 2**0.5, (days, sites))
    reported = rng.random((days, sites)) < truth["reporting"]
    reported[[0, -1]] = True
    day, site = np.nonzero(reported)
    monitors = pd.DataFrame({"date": dates[day], "site": site, "value": readings[reported]})
    monitors[["lon", "lat"]] = coordinates[site]
    names = [f"area {index}" for index in range(areas)]
    ambient = surface[:, sites:].reshape(days, areas, 2).mean(axis=2)
    log_risk = sum(b * (np.roll(ambient, lag, axis=0) - 15) for lag, b in enumerate(effect))
    log_risk += truth["shock"] * rng.normal(size=(days, 1))
    deaths = counts(rng, level * np.exp(log_risk), truth["dispersion"])
    health = pd.DataFrame({"date": dates.repeat(areas), "area": names * days})
    health = health.assign(deaths=deaths.ravel(), ambient=ambient.ravel())
    points = pd.DataFrame(coordinates[sites:], columns=["lon", "lat"]).assign(
        area=np.repeat(names, 2)
    )
    return health, monitors, points


def persistent(rng, days, correlation):
    """A stationary AR(1) of unit variance."""
    series = rng.normal(size=days)
    for day in range(1, days):
        series[day] = correlation * series[day - 1] + (1 - correlation**2) ** 0.5 * series[day]
    return series


PAPER_CONFOUNDERS = "C(weekday) + ns(time, df=22, knots='even') + " + " + ".join(
    f"ns(lag({weather}, {lag}), df=6, knots='even')"
    for weather in ("tmax", "rhum")
    for lag in range(4)
)
