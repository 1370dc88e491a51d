"""How often `zoo.diagnose` reports a problem in a correctly specified model.

Run it as ``python tests/validation/false_alarms.py [replicates] [model ...]``. It fails if any
model has a problem in more than a tenth of its fits.
"""

import sys
from pathlib import Path

sys.path.insert(0, str(Path(__file__).parents[1]))

import zoo
from synthetic import simulate_heat_and_ozone, simulate_small_region

COUNTS = {"outcome": "visits", "exposure": "ozone", "confounders": "heat + damp", "lags": 1}
MODELS = {
    "DistributedLag": lambda seed: zoo.DistributedLag(
        simulate_heat_and_ozone(seed, days=200), **COUNTS
    ),
    "CaseCrossover": lambda seed: zoo.CaseCrossover(
        simulate_heat_and_ozone(seed, days=200), **COUNTS
    ),
    "Mediation": lambda seed: zoo.Mediation(
        simulate_heat_and_ozone(seed, days=200),
        outcome="visits",
        exposure="heat",
        mediator="ozone",
        confounders="damp",
        trees=30,
    ),
    "LatentExposure": lambda seed: zoo.LatentExposure(
        *simulate_small_region(seed, days=50),
        outcome="deaths",
        confounders="1",
        lags=1,
        surface="1",
    ),
}


def find_problems(name, seed):
    fit = MODELS[name](seed).fit(random_seed=seed, cores=1, progressbar=False)
    return zoo.diagnose(fit).problems.finding.to_dict()


if __name__ == "__main__":
    replicates = int(sys.argv[1]) if sys.argv[1:] else 100
    false_positive_counts = dict.fromkeys(sys.argv[2:] or MODELS, 0)
    for seed in range(replicates):
        for name in false_positive_counts:
            if problems := find_problems(name, seed):
                false_positive_counts[name] += 1
                print(f"  {name}, seed {seed}: {problems}")
        print(f"Fits with a problem, of {seed + 1}: {false_positive_counts}", flush=True)
    sys.exit(max(false_positive_counts.values()) > replicates / 10)
