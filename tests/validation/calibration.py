"""Simulation-based calibration. Usage: calibration.py [REPLICATES [METHOD [MODEL ...]]]

If the sampler is right, a parameter drawn from the prior has a uniform rank among the posterior
draws for data simulated from it. So has the log-likelihood of those data.
"""

import sys
from functools import partial

import numpy as np
import xarray as xr
from scipy import stats

import inside
import zoo
from synthetic import KERNEL, simulate_small_region
from validation.traps import run_replicates
from zoo import Prior
from zoo.fits.draws import get_draws
from zoo.fits.simulation import convert_to_series
from zoo.graph.draws import flatten_draws

RANK_DRAW_COUNT, THIN, BINS = 99, 4, 10
HEALTH, MONITORS, AREAS = simulate_small_region(days=40)
COMMON = {"outcome": "deaths", "confounders": "1", "lags": 1, "family": "negbinomial"}
QUANTITIES = ["lag 0", "lag 1", "date_sd", "date_persistence", "log-likelihood"]
SDS = ["date_sd", "slow_sd", "area_date_sd"]
PRIORS = {
    "intercept": Prior("Normal", mu=3, sigma=0.3),
    "lag_effect": Prior("Normal", mu=0, sigma=0.02),
    "dispersion": Prior("Uniform", lower=1.5, upper=5),
    **dict.fromkeys(SDS, Prior("HalfNormal", sigma=0.15)),
}
SURFACE_PRIORS = {
    "surface_mean": Prior("Normal", mu=15, sigma=2),
    "monitor_variance": Prior("InverseGamma", alpha=10, beta=20),
    "simulator_variance": Prior("Uniform", lower=0, upper=4),
    "level_variance": 16,
    "level_persistence": 0.6,
}


def declare_model(name):
    if name == "DistributedLag":
        return zoo.DistributedLag(HEALTH, **COMMON, exposure="ambient", area="area", priors=PRIORS)
    surface = {"surface": "1", "covariance": KERNEL, "priors": PRIORS | SURFACE_PRIORS}
    return zoo.LatentExposure(HEALTH, MONITORS, AREAS, **COMMON, **surface, site_effects=False)


def compute_ranks(model, method, misspecified, seed):
    """Return the ranks of `QUANTITIES`. If `misspecified`, fit independent Poisson counts."""
    drawn = model.prior_predictive(1, seed)
    truth, new = get_draws(drawn), drawn.prior_predictive.isel(chain=0, draw=0)
    fitted = model.replace_observations(
        convert_to_series(model.declaration, {n: x.values for n, x in new.items()})
    )
    if misspecified:
        fitted = fitted.with_priors(dispersion=1.0001, **dict.fromkeys(SDS, 1e-4))
    fit = fitted.fit(
        RANK_DRAW_COUNT * THIN,
        tune=150,
        chains=1,
        method=method,
        random_seed=seed,
        progressbar=False,
    )

    def compute_quantities(draws: xr.Dataset):
        log_likelihood = inside.predictive(fitted, draws).log_score(new.outcome.values).sum(axis=1)
        scalars = [
            flatten_draws(draws, name) for name in ("lag_effect", "date_sd", "date_persistence")
        ]
        return np.column_stack([*scalars, log_likelihood])

    return np.sum(compute_quantities(get_draws(fit))[::THIN] < compute_quantities(truth), axis=0)


def compute_p_values(name, count, method="auto", misspecified=False):
    bin_indices = (
        run_replicates(partial(compute_ranks, declare_model(name), method, misspecified), count)
        * BINS
        // (RANK_DRAW_COUNT + 1)
    )
    return [stats.chisquare(np.bincount(column, minlength=BINS)).pvalue for column in bin_indices.T]


def main(count=200, method="auto", *model_names):
    count = int(count)
    print(", ".join(QUANTITIES))
    for name in model_names or ("DistributedLag", "LatentExposure"):
        for misspecified, replicates in ((False, count), (True, count // 2)):
            summary = ", ".join(
                f"{p:.2g}" for p in compute_p_values(name, replicates, method, misspecified)
            )
            print(
                f"{name}{', wrong' if misspecified else ''}, {replicates} replicates: "
                f"p = {summary}",
                flush=True,
            )


if __name__ == "__main__":
    main(*sys.argv[1:])
