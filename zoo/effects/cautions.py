"""Cautions and advice on sampler failures and truncated lag windows."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from zoo.arguments import format_values
from zoo.effects.lags.lag_window import run_lag_window_tests
from zoo.fits.draws import get_fit_settings, get_stored_draws
from zoo.graph.draws import Draws
from zoo.inference.convergence import compute_split_r_hat

TARGET_ACCEPT_LEVELS = (0.95, 0.99)
# A looser bound than for effects, since it applies to the maximum over hundreds of coefficients.
MAX_PARAMETER_R_HAT = 1.1
MAX_CAUTIONED_CITIES = 3


def list_sampled_parameters(model: Any, posterior: xr.Dataset) -> list[str]:
    stored = [name for name in model.priors if name in posterior]
    return [name for name in stored if model.priors[name].distribution != "BART"]


def compute_identified_draws(model: Any, posterior: xr.Dataset) -> dict[str, np.ndarray]:
    """Return the draws of the identified parameters, with shape (chain, draw, element).

    An autoregression with near-zero persistence is white noise, so its variance and a normal
    error's are not separately identified. The total residual sd and autocorrelation replace them.
    """
    draws = Draws(posterior)
    draws_by_name = {name: draws[name] for name in list_sampled_parameters(model, posterior)}
    for response in model.declaration.responses.values():
        series = response.autoregressions
        component_names = [
            response.scale,
            *(name for term in series for name in (term.sd, term.persistence)),
        ]
        are_sampled = set(component_names) <= set(draws_by_name)
        if not (response.family.is_gaussian and series and are_sampled):
            continue
        variance = draws[response.scale] ** 2 + sum(draws[term.sd] ** 2 for term in series)
        covariance = sum(draws[term.sd] ** 2 * draws[term.persistence] for term in series)
        draws_by_name = {
            name: values for name, values in draws_by_name.items() if name not in component_names
        }
        draws_by_name[f"the residual sd of {response.column}"] = np.sqrt(variance)
        draws_by_name[f"the autocorrelation of {response.column}"] = covariance / variance
    shape = posterior.sizes["chain"], posterior.sizes["draw"], -1
    return {name: values.reshape(shape) for name, values in draws_by_name.items()}


def count_divergences(idata: xr.DataTree) -> int | None:
    """Return the number of divergences, or None if the sampler does not record them."""
    if "sample_stats" not in idata.children or "diverging" not in idata["sample_stats"]:
        return None
    return int(idata["sample_stats"]["diverging"].sum())


def format_divergence_advice(idata: xr.DataTree) -> str:
    target_accept = get_fit_settings(idata).get("target_accept") or 0
    if higher_targets := [target for target in TARGET_ACCEPT_LEVELS if target > target_accept]:
        return f"Fit again with target_accept={higher_targets[0]}."
    return (
        f"Smaller steps are unlikely to help, as target_accept was already {target_accept}. "
        "Loosen a prior that fights the data, or hold a variance that the data cannot estimate by "
        "giving it a number in with_priors."
    )


def format_longer_run_advice(idata: xr.DataTree) -> str:
    tune = max(2000, 2 * (get_fit_settings(idata).get("tune") or 0))
    draws = max(1000, 2 * get_stored_draws(idata).sizes["draw"])
    return f"Fit again with draws={draws} and tune={tune}."


def collect_sampling_cautions(model: Any, idata: xr.DataTree) -> list[str]:
    cautions = []
    if count := count_divergences(idata):
        cautions.append(
            f"the sampler had {count:,} divergences, so it may not have converged. "
            + format_divergence_advice(idata)
        )
    by_chain = compute_identified_draws(model, get_stored_draws(idata))
    unconverged_names = [
        name
        for name, values in by_chain.items()
        if (compute_split_r_hat(values) > MAX_PARAMETER_R_HAT).any()
    ]
    if unconverged_names:
        cautions.append(
            f"the fit has not converged (R-hat above {MAX_PARAMETER_R_HAT} for "
            f"{', '.join(unconverged_names)}). " + format_longer_run_advice(idata)
        )
    for test in run_lag_window_tests(model, idata):
        if test.is_truncated:
            cautions.append(f"the effect outlasts the fitted lags. {test.finding} {test.advice}")
    return cautions


def merge_city_cautions(cautions: Mapping[str, Sequence[str]]) -> list[str]:
    """Return the cautions of the first `MAX_CAUTIONED_CITIES` cities, and list the others."""
    cautioned_cities = [city for city, city_cautions in cautions.items() if city_cautions]
    notes = [
        f"[{city}] {note}"
        for city in cautioned_cities[:MAX_CAUTIONED_CITIES]
        for note in cautions[city]
    ]
    if others := cautioned_cities[MAX_CAUTIONED_CITIES:]:
        notes.append(
            f"there are also cautions for {format_values(others)}. Print each one's own result."
        )
    return notes
