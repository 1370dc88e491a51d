"""The placebo test on real deaths.

Usage: placebo.py whole|pieces True|False|ar1 [SHIFTS [DESIGN ...]]
"""

import sys

import numpy as np
import pandas as pd

import data_loaders
import zoo
from outside import shared

SHIFTS, DAYS_PER_SEGMENT = 80, 730
FIT = {"draws": 500, "progressbar": False}
# Fewer sweeps than a real analysis would take, since each fit is one of thousands.
TREES = {"tune": 300, "thin": 1}


def load_series(shared_data):
    """Tables of ``date``, ``deaths``, the exposure ``x`` and a mediator ``m``."""
    regions = pd.read_csv(shared_data / "england/regions.csv.gz", parse_dates=["date"])
    regions = regions.rename(columns={"tmean": "x"})
    by_region = regions.pivot(index="date", columns="region", values="x")
    london = regions[regions.region == "London"].set_index("date")
    total = regions.groupby("date").agg({"deaths": "sum", "x": "mean"})
    chicago = data_loaders.chicago().rename(columns={"death": "deaths", "o3": "x", "temp": "m"})
    # The English file has no pollutant, so another region's temperature is used as the mediator.
    least_correlated = by_region[by_region.corrwith(london.x).idxmin()]
    return {
        "Chicago": chicago[["date", "deaths", "x", "m"]],
        "London": london.assign(m=least_correlated).reset_index(),
        "England and Wales": total.assign(m=least_correlated).reset_index(),
    }, regions


def declare_model(design, data, **arguments):
    years = round(data.date.nunique() / 365.25)
    common = {"outcome": "deaths", "exposure": "x", **arguments}
    common["confounders"] = f"ns(time, df={7 * years}) + C(weekday)"
    long = {"lags": 21, "lag_shape": zoo.Spline(df=5)}
    match design:
        case "3 lags":
            return zoo.DistributedLag(data, **common)
        case "21 lags":
            return zoo.DistributedLag(data, **common, **long)
        case "cross-basis":
            return zoo.DistributedLag(data, **common, **long, exposure_shape="spline")
        case "ten regions":
            return zoo.DistributedLag(data, **common, area="region")
        case "case-crossover":
            return zoo.CaseCrossover(data, **common | {"confounders": "1"})
        case "mediation":
            return zoo.Mediation(data, **common, mediator="m")
    summer = {"confounders": "ns(doy, df=4) + C(year) + C(weekday)", "months": range(5, 10)}
    return zoo.Mediation(data, **common | summer, mediator="m")


DESIGNS = [
    "3 lags",
    "21 lags",
    "cross-basis",
    "case-crossover",
    "mediation",
    "summer mediation",
    "ten regions",
]


def select_segments(data):
    """The first, third, fifth and seventh pair of years."""
    segment = (data.date - data.date.min()).dt.days // DAYS_PER_SEGMENT
    return [data[segment == index] for index in (0, 2, 4, 6)]


def compute_scores(design, data, use_segments, shifts=SHIFTS, **arguments):
    tables = select_segments(data) if use_segments else [data]
    options = FIT | (TREES if "mediation" in design else {})
    models = [declare_model(design, table, **arguments) for table in tables]
    return pd.concat(zoo.placebo_test(m, shifts // len(models), **options).table for m in models)


def format_summary(table):
    return f"{table.false_finding.mean():.1%} (sd {np.sqrt(np.mean(table.z**2)):.2f})"


def main(span, autocorrelation, shifts=SHIFTS, *designs):
    single, regions = load_series(shared())
    setting = {"True": True, "False": False}.get(autocorrelation, autocorrelation)
    for design in designs or DESIGNS:
        tables = {"Ten regions": regions} if design == "ten regions" else single
        results = {
            name: compute_scores(
                design, data, span == "pieces", int(shifts), autocorrelation=setting
            )
            for name, data in tables.items()
        }
        details = "; ".join(f"{name} {format_summary(table)}" for name, table in results.items())
        print(f"{design}: {format_summary(pd.concat(results))}. {details}", flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
