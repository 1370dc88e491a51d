"""The PM2.5 paper's three levels written directly in PyMC, with nothing integrated out."""

import numpy as np
import pymc as pm
import pytensor.tensor as pt

import inside
from zoo.graph.term import Intercept


def kilometres(coordinates):
    lon, lat = np.radians(coordinates).T
    points = np.c_[np.cos(lat) * np.cos(lon), np.cos(lat) * np.sin(lon), np.sin(lat)]
    return 2 * 6371 * np.arcsin(np.linalg.norm(points[:, None] - points, axis=2) / 2)


def build_direct_model(model, centred=True):
    """Build a reference PyMC model from only the validated arrays and priors of `model`.

    Days are assumed to be independent.
    """
    network, counts, priors = (
        model.design.network,
        model.declaration.responses["outcome"],
        model.priors,
    )
    days, sites = len(network.days), len(network.sites)
    distances = kilometres(np.vstack([network.site_coordinates, network.points]))
    covariates = np.zeros((days, len(distances), len(network.covariates.labels)))
    covariates[network.day, network.site] = network.covariates.values
    covariates[:, sites:] = np.nan_to_num(network.area_covariates)[:, network.weights.argmax(0)]
    intercept, slope = model.setting("exposure_model").compute_lines(model.design.exposure_setting)
    columns = inside.columns(model)
    (levels,) = counts.get_terms(Intercept)
    columns["intercept"] = np.eye(levels.size)[levels.codes]

    with pm.Model() as direct:
        p = {name: priors.get_fixed_value(name) or priors.declare(name).tensor for name in priors}
        mean = (covariates.reshape(-1, covariates.shape[2]) @ p["surface_mean"]).reshape((days, -1))
        if "level_variance" in p:
            lags, persistence = (
                np.subtract.outer(np.arange(days), np.arange(days)),
                p["level_persistence"],
            )
            innovation_variance = pt.where(np.arange(days) > 0, 1 - persistence**2, 1)
            factor = (
                (lags >= 0)
                * persistence ** np.abs(lags)
                * pt.sqrt(p["level_variance"] * innovation_variance)
            )
            mean += (factor @ pm.Normal("level", shape=days))[:, None]
        kernel = pt.exp(-distances / p["surface_range"]) + 1e-9 * np.eye(len(distances))
        factor = pt.linalg.cholesky(p["surface_variance"] * kernel)
        if centred:
            surface = pm.MvNormal("surface", mean, chol=factor, shape=(days, len(distances)))
        else:
            surface = mean + pm.Normal("field", shape=(days, len(distances))) @ factor.T
        at_monitors = surface[network.day, network.site]
        pm.Normal("readings", at_monitors, p["monitor_variance"] ** 0.5, observed=network.value)

        ambient = surface[:, sites:] @ network.weights.T
        simulated, sd = intercept + slope * ambient, p["simulator_variance"] ** 0.5
        if centred:
            exposure = pm.Normal(
                "personal_exposure", simulated, sd, shape=(days, len(network.areas))
            )
        else:
            error = pm.Normal("error", shape=(days, len(network.areas)))
            exposure = pm.Deterministic("personal_exposure", simulated + sd * error)

        log_mean = counts.offset + exposure.ravel()[model.design.cells] @ p["lag_effect"]
        log_mean += sum(columns[n] @ pt.atleast_1d(p[n]) for n in columns if n != "lag_effect")
        if "date_sd" in p:
            dates = np.unique(model.rows.dates, return_inverse=True)[1]
            log_mean += p["date_sd"] * pm.Normal("shocks", shape=len(set(dates)))[dates]
        if "dispersion" in p:
            size = pt.exp(log_mean) / (p["dispersion"] - 1)
            pm.NegativeBinomial(
                "outcome", mu=pt.exp(log_mean), alpha=size, observed=counts.observed
            )
        else:
            pm.Poisson("outcome", pt.exp(log_mean), observed=counts.observed)
    return direct
