"""Why PNIE is low under a BART truth: the estimated shift of the mediator, versus the true one."""

from functools import partial

import numpy as np

from outside import shared
from validation import table_one, traps
from zoo.effects.mediation.gformula import Counterfactuals
from zoo.fits.draws import get_draws, reduce_to_posterior_mean, thin_draws
from zoo.fits.record import get_cached_model
from zoo.fits.simulation import simulate
from zoo.inference.settings import create_rng

QUANTILES = [0.5, 0.55, 0.75, 0.85, 0.95]


def compute_mediator_shifts(fit):
    """The mediator's mean at each quantile, minus that at the median."""
    model = get_cached_model(fit)
    (mediator,) = Counterfactuals(model.declaration, thin_draws(get_draws(fit), 100)).mediators
    means = mediator.create_mean_function(np.quantile(model.design[model.exposure], QUANTILES))
    levels = means(slice(None)).mean(axis=(0, 2))
    return levels[1:] - levels[0]


def refit_simulated_data(truth, index):
    model = get_cached_model(truth)
    model = model.replace_observations(
        simulate(model, get_draws(truth), create_rng(0, "data", index))
    ).replace(family="quasipoisson")
    common = {
        "draws": 100,
        "chains": 1,
        "method": "laplace",
        "random_seed": index,
        "progressbar": False,
    }
    return [
        compute_mediator_shifts(model.fit(**common, tune=tune, thin=thin))
        for tune, thin in ((500, 10), (3000, 30))
    ]


if __name__ == "__main__":
    bart = table_one.declare_models(shared())["BART"]
    truth = reduce_to_posterior_mean(table_one.fit_true_model(bart))
    shares = traps.run_replicates(
        partial(refit_simulated_data, truth), 40
    ) / compute_mediator_shifts(truth)
    print(
        f"At quantiles {QUANTILES[1:]}, the true shift is {compute_mediator_shifts(truth).round(3)}"
    )
    for name, ratios in zip(("1,500 sweeps", "6,000 sweeps"), shares.swapaxes(0, 1), strict=True):
        print(
            f"{name}: estimate over truth {ratios.mean(0).round(2)} ± "
            f"{(ratios.std(0) / 40**0.5).round(2)}"
        )
