"""Coverage and width of the indirect effect's 95% interval, with empirical and normal errors.

Run it as ``python tests/validation/mediator_errors.py [replicates] [scenario ...]``. It fails if
coverage at the first level is under 90%, or a normal mediator's interval widens by over 10%.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import numpy as np

import mediator_studies as studies
import zoo
from zoo.effects.mediation.gformula import Counterfactuals
from zoo.fits.draws import get_draws

# The 0.93 and 0.99 quantiles of the exposure.
LEVELS = np.array([31.0, 34.3])
# Each scenario's mediator, its arguments to `simulate_study`, and the mediator's model.
SCENARIOS = {
    "smoke": (studies.compute_smoke, {}, "linear"),
    "normal": (studies.compute_normal, {}, "linear"),
    "persistent-skewed": (studies.compute_skewed, {"persistence": 0.7}, "linear"),
    "persistent-normal": (studies.compute_normal, {"persistence": 0.7}, "linear"),
    "seasonal-smoke": (studies.compute_seasonal_smoke, {"seasonality": 5.0}, "linear"),
    "bart-smoke": (studies.compute_smoke, {}, "bart"),
    "bart-normal": (studies.compute_normal, {}, "bart"),
}
FIT = {"method": "laplace", "draws": 600, "chains": 1, "cores": 1, "progressbar": False}


def estimate_indirect_effects(scenario, seed):
    """Return the log TNIE by (empirical, normal), (lower, median, upper) and level."""
    compute_mediator, arguments, mediator_model = SCENARIOS[scenario]
    data = studies.simulate_study(compute_mediator, seed, **arguments)
    model = zoo.Mediation(data, **studies.ROLES, mediator_model=mediator_model)
    fit = model.fit(**FIT, random_seed=seed)
    effects = zoo.mediation_effects(fit, values=LEVELS, reference_value=studies.REFERENCE)
    empirical = np.log(effects.draws.sel(effect="TNIE").values[0])
    # The same draws with normal errors, so that the two widths share their Monte Carlo error.
    counterfactuals = Counterfactuals(model.declaration, get_draws(fit), use_residuals=False)
    references = np.full_like(LEVELS, studies.REFERENCE)
    normal = counterfactuals.compute_nested_log_means(
        LEVELS, LEVELS
    ) - counterfactuals.compute_nested_log_means(LEVELS, references)
    return [np.quantile(draws, [0.025, 0.5, 0.975], axis=0) for draws in (empirical, normal)]


def run_scenario(scenario, replicate_count):
    """Print a line for each level, and return whether the scenario meets its targets."""
    compute_mediator = SCENARIOS[scenario][0]
    truth = np.log([studies.compute_true_indirect_effect(compute_mediator, x) for x in LEVELS])
    results = [estimate_indirect_effects(scenario, seed) for seed in range(replicate_count)]
    lower, median, upper = np.moveaxis(results, 2, 0)
    coverage = np.mean((lower < truth) & (truth < upper), axis=0)
    estimate, width = np.exp(median.mean(axis=0)), np.mean(upper - lower, axis=0)
    width_ratio = width[0] / width[1]
    for index, level in enumerate(LEVELS):
        print(
            f"{scenario}, {replicate_count} replicates, x = {level:g}: "
            f"truth {np.exp(truth[index]):.3f}; "
            f"empirical {estimate[0, index]:.3f} covers {coverage[0, index]:.1%}; "
            f"normal {estimate[1, index]:.3f} covers {coverage[1, index]:.1%}; "
            f"width ratio {width_ratio[index]:.3f}",
            flush=True,
        )
    is_too_wide = compute_mediator is studies.compute_normal and width_ratio.max() > 1.1
    return coverage[0, 0] >= 0.9 and not is_too_wide


if __name__ == "__main__":
    replicate_count = int(sys.argv[1]) if sys.argv[1:] else 200
    passed = [run_scenario(name, replicate_count) for name in sys.argv[2:] or SCENARIOS]
    sys.exit(not all(passed))
