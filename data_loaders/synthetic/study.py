"""Simulation of the PM2.5 paper's three-level model from the estimates in its Table 3."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from data_loaders.geography import compute_great_circle_km
from data_loaders.synthetic.coordinates import (
    COUNTIES,
    POPULATION,
    create_area_points,
    create_monitor_sites,
)
from data_loaders.synthetic.people import (
    compute_exposure_coefficients,
    simulate_census,
    simulate_diaries,
)

type Weather = dict[str, pd.DataFrame]  # each variable has shape (date, county)

LAG_EFFECT = (0.0025, 0.0039, 0.0108, -0.0011)
SURFACE_MEAN = {
    "intercept": 9.6856,
    "tmax": 0.0879,
    "wind": -0.0799,
    "sine": -0.8764,
    "cosine": -1.3451,
}
MONITOR_VARIANCE = 1.6495
SIMULATOR_VARIANCE = 20.2853
SURFACE_VARIANCE, RANGE_KM = 54.0, 610.0

MAX_LAG = len(LAG_EFFECT) - 1
MISSING_PROBABILITY = 0.07
DEATHS_PER_PERSON_DAY = 0.003 / 365.25
TYPICAL_EXPOSURE = 13.0
# (reference value, slopes at lags 0 to 3). Any spline basis can represent a linear effect.
WEATHER_EFFECTS = {
    "tmax": (70, [0.003, -0.001, -0.0015, -0.001]),
    "rhum": (70, [0.001, 0.0005, -0.0003, 0.0002]),
}
WEEKDAY_EFFECTS = np.array([0.04, 0.01, 0.0, -0.01, 0.0, -0.01, -0.03])


@dataclass(frozen=True, repr=False, eq=False)
class SyntheticStudy:
    """The tables of a simulated study, and the values from which they were drawn."""

    health: pd.DataFrame
    monitors: pd.DataFrame
    areas: pd.DataFrame
    diaries: pd.DataFrame
    census: pd.DataFrame
    truth: dict[str, Any]

    def __repr__(self) -> str:
        return (
            f"Synthetic study (simulated, not observed): {self.health.area.nunique()} counties, "
            f"{self.health.date.nunique():,} days, {self.monitors.site.nunique()} monitors.\n"
            "See .health, .monitors, .areas, .diaries, .census and .truth."
        )


def north_carolina(seed: int = 0, *, days: int = 1096) -> SyntheticStudy:
    """A synthetic study of PM2.5 and cardiovascular deaths in seven counties, from 1999 on.

    Only the counties' names, centres and populations are real. The rest is drawn from the model
    of the PM2.5 paper, with its Table 3 as ``truth``. Results do not apply to the real state.
    """
    if days < 1:
        raise ValueError(f"days must be at least 1, not {days}.")
    rng = np.random.default_rng(seed)
    diaries, census = simulate_diaries(rng), simulate_census(rng)
    coefficients = compute_exposure_coefficients(diaries, census)
    points, sites = create_area_points(), create_monitor_sites()
    # Add MAX_LAG earlier days, because deaths depend on lagged values.
    dates = pd.date_range("1999-01-01", periods=days + MAX_LAG, name="date").shift(-MAX_LAG)
    weather = _simulate_weather(dates, rng)

    locations = pd.concat([points.rename(columns={"area": "county"}), sites])
    point_levels, site_levels = np.split(
        _simulate_surface(locations, weather, rng), [len(points)], axis=1
    )
    ambient = pd.DataFrame(point_levels.T, points.area, dates).groupby("area").mean().T
    noise = rng.normal(0, np.sqrt(SIMULATOR_VARIANCE), ambient.shape)
    exposure = coefficients.intercept + coefficients.slope * ambient + noise

    tables = {
        "health": _simulate_health(exposure, weather, rng),
        "monitors": _simulate_monitors(sites, site_levels, weather, rng),
        "areas": points,
        "diaries": diaries,
        "census": census,
    }
    levels = {
        "ambient": _stack_area_days(value=ambient),
        "exposure": _stack_area_days(value=exposure),
    }
    for table in (tables | levels).values():
        table.attrs["synthetic"] = True
    truth = {
        "synthetic": True,
        "lag_effect": list(LAG_EFFECT),
        "surface_mean": dict(SURFACE_MEAN),
        "monitor_variance": MONITOR_VARIANCE,
        "simulator_variance": SIMULATOR_VARIANCE,
        "covariance": {"kernel": "exponential", "variance": SURFACE_VARIANCE, "range_km": RANGE_KM},
    }
    return SyntheticStudy(**tables, truth=truth | levels)


def _compute_season_angle(dates: pd.DatetimeIndex) -> np.ndarray:
    """Return the day of the year as an angle in radians, with shape (date, 1)."""
    return 2 * np.pi * dates.day_of_year.to_numpy()[:, None] / 365.25


def _simulate_weather(dates: pd.DatetimeIndex, rng: np.random.Generator) -> Weather:
    def simulate_anomaly(
        statewide_sd: float, local_sd: float, autocorrelation: float = 0.6
    ) -> pd.DataFrame:
        statewide = rng.normal(0, statewide_sd, (len(dates), 1))
        for day in range(1, len(dates)):
            statewide[day] *= np.sqrt(1 - autocorrelation**2)
            statewide[day] += autocorrelation * statewide[day - 1]
        local = rng.normal(0, local_sd, (len(dates), len(COUNTIES)))
        return pd.DataFrame(statewide + local, dates, list(COUNTIES))

    winter = np.cos(_compute_season_angle(dates) - 0.3)
    return {
        "tmax": (simulate_anomaly(7.5, 1.5) + 70.5 - 19 * winter).round(1),
        "wind": (6.5 * np.exp(simulate_anomaly(0.35, 0.15) + 0.15 * winter)).round(1),
        "rhum": (100 / (1 + np.exp(simulate_anomaly(0.6, 0.15) - 0.9 + 0.25 * winter))).round(1),
    }


def _simulate_surface(
    locations: pd.DataFrame, weather: Weather, rng: np.random.Generator
) -> np.ndarray:
    """Level 1: simulate ambient levels of shape (date, location), independently for each day."""
    season = _compute_season_angle(weather["tmax"].index)
    covariates = {
        "intercept": 1,
        "tmax": weather["tmax"][locations.county].to_numpy(),
        "wind": weather["wind"][locations.county].to_numpy(),
        "sine": np.sin(season),
        "cosine": np.cos(season),
    }
    mean = sum(SURFACE_MEAN[name] * values for name, values in covariates.items())
    coordinates = locations[["lon", "lat"]]
    covariance = SURFACE_VARIANCE * np.exp(
        -compute_great_circle_km(coordinates, coordinates) / RANGE_KM
    )
    compute_innovation_parameters = rng.standard_normal((len(season), len(locations)))
    return mean + compute_innovation_parameters @ np.linalg.cholesky(covariance).T


def _simulate_monitors(
    sites: pd.DataFrame, surface: np.ndarray, weather: Weather, rng: np.random.Generator
) -> pd.DataFrame:
    dates = weather["tmax"].index
    day = np.arange(len(dates))[:, None] - MAX_LAG
    scheduled = (day >= 0) & (day % sites.interval.to_numpy() == 0)
    day_index, site_index = np.nonzero(
        scheduled & (rng.random(surface.shape) > MISSING_PROBABILITY)
    )
    readings = sites.iloc[site_index].reset_index(drop=True)
    readings = readings.assign(
        date=dates[day_index],
        value=rng.normal(surface[day_index, site_index], np.sqrt(MONITOR_VARIANCE)).round(2),
        units="µg/m³",
        pollutant="PM2.5",
        **{
            name: weather[name][sites.county].to_numpy()[day_index, site_index]
            for name in ("tmax", "wind")
        },
    )
    order = ["date", "site", "lon", "lat", "value", "units", "pollutant", "county", "tmax", "wind"]
    return readings[order]


def _simulate_health(
    exposure: pd.DataFrame, weather: Weather, rng: np.random.Generator
) -> pd.DataFrame:
    """Level 3: simulate Poisson death counts, and return them with their confounders."""
    dates = exposure.index
    weather = {name: values[exposure.columns] for name, values in weather.items()}
    log_risk = _compute_lagged_sum(exposure - TYPICAL_EXPOSURE, LAG_EFFECT)
    for name, (typical, effects) in WEATHER_EFFECTS.items():
        log_risk += _compute_lagged_sum(weather[name] - typical, effects)
    calendar = WEEKDAY_EFFECTS[dates.day_of_week] + np.linspace(0.03, -0.03, len(dates))
    log_risk = log_risk.add(
        calendar + 0.12 * np.cos(_compute_season_angle(dates)[:, 0] - 0.35), axis=0
    )

    expected = (DEATHS_PER_PERSON_DAY * pd.Series(POPULATION)).round(3)
    health = _stack_area_days(mean=expected * np.exp(log_risk), **weather)
    health.insert(2, "deaths", rng.poisson(health.pop("mean")))
    return health.assign(expected=health.area.map(expected))


def _compute_lagged_sum(values: pd.DataFrame, effects: Any) -> pd.DataFrame:
    return sum(effect * values.shift(lag) for lag, effect in enumerate(effects))


def _stack_area_days(**columns: pd.DataFrame) -> pd.DataFrame:
    """Stack tables of shape (date, area) in long format, without the first ``MAX_LAG`` days."""
    long = pd.DataFrame({name: wide.iloc[MAX_LAG:].unstack() for name, wide in columns.items()})
    return long.rename_axis(["area", "date"]).swaplevel().reset_index()
