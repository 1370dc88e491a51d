"""The ozone paper's Table 1, on its sample data. Usage: table_one.py FOLDER [REPLICATES]"""

import sys
import time
from functools import partial
from pathlib import Path

import pandas as pd

import zoo
from outside import shared

FIT = {"method": "laplace", "draws": 1000, "tune": 500, "chains": 1, "thin": 1}
EFFECT = partial(zoo.mediation_effects, quantiles=[0.75, 0.85, 0.95])


def declare_models(shared_data):
    bart = zoo.Mediation(
        pd.read_csv(shared_data / "la_sample.csv"),
        outcome="visits",
        exposure="tmax",
        mediator="ozone",
        confounders="ns(humidity, df=6) + C(holiday) + C(weekday) + ns(doy, df=6)*C(year)",
        preset="paper",
    )
    return {"linear": bart.replace(mediator_model="linear"), "BART": bart}


def fit_true_model(model):
    return model.replace(family="negbinomial").fit(
        random_seed=1, method="laplace", progressbar=False
    )


def compute_doubled_shift_effect(fit):
    """Inject a fault: double the mediator's response to heat in a fitted linear model."""
    if fit.posterior.sizes["draw"] > 1 and "mediator_exposure_effect" in fit.posterior:
        fit = fit.copy()
        fit.posterior["mediator_exposure_effect"] = 2 * fit.posterior.mediator_exposure_effect
    return EFFECT(fit)


def find_failed_checks(table):
    """Return the names of the checks that `table` fails."""
    table = table[table.effect != "TNDE"]
    contains_truth = (table["truth model"] == "linear") | (table.model == "BART")
    return [
        name
        for name, passed in {
            "mean coverage": 0.93 <= table.coverage.mean() <= 0.97,
            "lowest coverage": table.coverage.min() >= 0.89,
            "bias": (table.bias.abs() < table.rmse / 4)[contains_truth].all(),
            "failed fits": not table.failed.any(),
        }.items()
        if not passed
    ]


def main(output_directory, count=500):
    models, start = declare_models(shared()), time.perf_counter()
    truths = {name: fit_true_model(model) for name, model in models.items()}
    tables = {
        name: zoo.simulation_study(
            truth, models, count, effect=EFFECT, folder=output_directory / name, **FIT
        ).table
        for name, truth in truths.items()
    }
    table = pd.concat(tables, names=["truth model"]).reset_index(0).query("effect != 'TNDE'")
    table = table.assign(bias_over_rmse=table.bias / table.rmse)
    columns = ["truth model", "model", "effect", "exposure_quantile", "relative_bias", "rmse"]
    print(table[[*columns, "coverage", "bias_over_rmse", "unconverged"]].to_string(index=False))
    print(
        f"{(time.perf_counter() - start) / 60:.1f} minutes; mean coverage "
        f"{table.coverage.mean():.4f}"
    )
    print("Checks failed:", find_failed_checks(table))
    faulty_table = zoo.simulation_study(
        truths["linear"], models["linear"], 100, effect=compute_doubled_shift_effect, **FIT
    ).table
    print(
        "With a doubled shift:",
        find_failed_checks(faulty_table.assign(**{"truth model": "linear"})),
        faulty_table.coverage.min(),
    )


if __name__ == "__main__":
    main(Path(sys.argv[1]), *map(int, sys.argv[2:]))
