"""The ``zoo`` command."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

import data_loaders
import zoo

HEAT_WAVE = ("1995-07-14", "1995-07-17")


def main(arguments: Sequence[str] | None = None) -> None:
    parser = argparse.ArgumentParser(prog="zoo", description=zoo.__doc__)
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    demo = commands.add_parser("demo", help="fit a paper's model and write its figure")
    demo.add_argument("paper", nargs="?", choices=_DEMOS, default="mediation")
    demo.add_argument(
        "--output", type=Path, help="the figure's file (default: a new zoo-PAPER.png here)"
    )
    demo.add_argument("--seed", type=int, default=1, help="the random seed (default: 1)")
    options = parser.parse_args(arguments)
    output = options.output or _find_unused_path(f"zoo-{options.paper}")
    if not output.parent.is_dir():
        parser.error(f"--output: the directory {output.parent} does not exist")
    if output.suffix.lower() not in (".png", ".pdf", ".svg"):
        parser.error(f"--output must end in .png, .pdf or .svg; got {output.name}")
    if options.seed < 0:
        parser.error(f"--seed must not be negative; got {options.seed}")

    import matplotlib

    matplotlib.use("Agg")
    try:
        axes = _DEMOS[options.paper](options.seed)
    except KeyboardInterrupt:
        parser.exit(130, "\nStopped.\n")
    np.ravel(axes)[0].figure.savefig(output, dpi=150)
    print(f"\nThe figure is in {output}")


def _find_unused_path(stem: str) -> Path:
    path, suffix = Path(f"{stem}.png"), 1
    while path.exists():
        suffix += 1
        path = Path(f"{stem}-{suffix}.png")
    return path


def _run_mediation_demo(seed: int) -> Any:
    data = data_loaders.chicago()
    model = zoo.Mediation(
        data,
        outcome="death",
        exposure="temp",
        mediator="o3",
        months=range(5, 11),
        labels={"temp": "temperature", "o3": "ozone"},
        units={"temp": "°C", "o3": "ppb"},
        confounders="ns(dptp, df=6) + C(weekday) + ns(doy, df=6)*C(year)",
    )
    print(f"Heat, ozone and deaths in Chicago, May to October of 1987 to 2000: {model.rows}.")
    effects = zoo.mediation_effects(model.fit(random_seed=seed))
    q95 = effects.table.query("exposure_quantile == 0.95").set_index("effect")
    print(f"\n{effects}\n")
    print(
        f"On a hot day ({q95.exposure.TE:.1f} °C, the 0.95 quantile), deaths change by "
        f"{_format_change(q95.loc['TE'])} against a median day: "
        f"{_format_change(q95.loc['PNDE'])} directly "
        f"and {_format_change(q95.loc['TNIE'])} through ozone.\n"
    )

    print("Fitting again without the heat wave of 14 to 17 July 1995.")
    reduced_model = model.replace(data=data[~data.date.between(*HEAT_WAVE)])
    reduced_effects = zoo.mediation_effects(reduced_model.fit(random_seed=seed))
    indirect = reduced_effects.table.query("exposure_quantile == 0.95 and effect == 'TNIE'").iloc[0]
    print(f"\nWithout those four days, the change through ozone is {_format_change(indirect)}.")
    combined = zoo.combine({"All days": effects, "Without the 1995 heat wave": reduced_effects})
    return combined.plot(["PNDE", "TNIE", "TE"])


def _run_exposure_demo(seed: int) -> Any:
    import matplotlib.pyplot as plt

    study = data_loaders.north_carolina()
    model = zoo.LatentExposure(
        study.health,
        study.monitors,
        study.areas,
        outcome="deaths",
        confounders="C(weekday) + ns(time, df=22)"
        " + ns(lag_mean(tmax, 0, 3), df=3) + ns(lag_mean(rhum, 0, 3), df=3)",
        surface="tmax + wind + season(doy)",
        exposure_model=zoo.Simulator(study.diaries, study.census),
    )
    print(f"Synthetic PM2.5 and deaths in seven counties of North Carolina: {model.rows}.")
    fit = model.fit(draws=500, chains=2, random_seed=seed)
    risk = zoo.relative_risk(fit, per=10)
    truth = np.exp(10 * sum(study.truth["lag_effect"])) - 1
    print(
        f"\n{risk}\n\nIn these synthetic data, 10 µg/m³ more personal exposure changes deaths by "
        f"{_format_change(risk.table.iloc[-1])} over four days. "
        f"The truth that made them is {truth:+.1%}."
    )
    figure, axes = plt.subplot_mosaic(
        "mr;sr", figsize=(12, 5.5), layout="constrained", width_ratios=[3, 2]
    )
    figure.suptitle("Synthetic data")
    zoo.plot_surface(fit, "2000-07-12", ax=[axes["m"], axes["s"]])
    return risk.plot(ax=axes["r"])


def _format_change(ratio: Any) -> str:
    median, lower, upper = (ratio[name] - 1 for name in ("median", "lower", "upper"))
    return f"{median:+.1%} (95% interval {lower:+.1%} to {upper:+.1%})"


_DEMOS = {"mediation": _run_mediation_demo, "exposure": _run_exposure_demo}
