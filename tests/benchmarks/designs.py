"""Penalised, spatial and individual designs, beside their peers and at scale.

Usage: designs.py penalised | slopes | dengue | districts | subjects
"""

import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from timing import RSCRIPT, get_peak_gigabytes, run_process, time_call

import data_loaders
import published_designs
import zoo
from outside import shared
from zoo.inference.convergence import compute_ess_and_r_hat

FIT_OPTIONS = {"random_seed": 1, "progressbar": False}
INDEPENDENT_DAYS = {"autocorrelation": False, "date_effect": False}


def compare_with_r(run_study, script, *arguments):
    """R's script prints the time of its fit alone. Ours also declares the model and reports."""
    r_time = float(
        run_process(RSCRIPT, shared().parent / "peers" / script, *arguments)[2].split()[-1]
    )
    run_study()
    zoo_time = sorted(time_call(run_study)[0] for _ in range(3))[1]
    print(f"Ours {zoo_time:.1f} s, R {r_time:.1f} s: ratio {r_time / zoo_time:.1f}")


def time_penalised_surface(directory):
    london = published_designs.load_london()
    london.to_csv(directory / "london.csv", index=False)

    def run_study():
        model = published_designs.declare_penalised_surface(london, autocorrelation=False)
        zoo.exposure_response(model.fit(**FIT_OPTIONS), [0.01, 0.1, 0.9, 0.99])

    compare_with_r(run_study, "penalised_lags.R", directory / "london.csv", directory / "out", 112)


def time_spatial_slopes(directory):
    def run_study():
        fit = published_designs.declare_italy(**INDEPENDENT_DAYS).fit(**FIT_OPTIONS)
        zoo.relative_risk(fit, per=1, by="area")

    files = shared() / "italy/summers.csv.gz", shared() / "italy/adjacency.csv", directory / "out"
    compare_with_r(run_study, "spatial_slopes.R", *files)


def build_plain_dengue_model(model):
    """The same priors, but for a uniform mixing parameter, non-centred as a PyMC user would."""
    import pymc as pm

    from zoo.precisions.intrinsic import build_car, build_random_walk, scale_field

    def build_root(field):
        eigenvalues, vectors = np.linalg.eigh(field.matrix.toarray())
        return vectors[:, 1:] / np.sqrt(eigenvalues[1:])

    design = model.design
    graph = design.build_area_graph(design.area, "bym2")
    area_root = build_root(build_car(len(graph.areas), graph.pairs))
    month_root = build_root(scale_field(build_random_walk(np.arange(12.0), 1, 12)))
    area, region, year = (design.categories(name).codes for name in ("area", "region", "year"))
    tmin = design.history("tmin").values[:, 0]
    with pm.Model() as plain:
        sds, mixing = pm.Exponential("sds", 4.605, shape=3), pm.Uniform("mixing")
        months = pm.Normal("months", shape=(4, 11)) @ month_root.T
        areas = (1 - mixing) ** 0.5 * pm.Normal("independent", shape=11)
        areas += mixing**0.5 * area_root @ pm.Normal("structured", shape=10)
        log_mean = design.log_expected + pm.Normal("intercept", -7, 17)
        log_mean += pm.Normal("lag_effect", 0, 0.87) * (tmin - tmin.mean())
        log_mean += sds[0] * months[region, design.date.month.to_numpy() - 1] + sds[1] * areas[area]
        log_mean += sds[2] * pm.Normal("years", shape=19)[year]
        size = pm.InverseGamma("size", 0.5, 0.5)
        pm.NegativeBinomial("cases", mu=pm.math.exp(log_mean), alpha=size, observed=design["cases"])
    return plain


def time_dengue(_):
    """Neither side is charged for compiling."""
    import nutpie

    def compute_rates(posterior, names, seconds):
        shape = posterior.sizes["chain"], posterior.sizes["draw"], -1
        sizes = [compute_ess_and_r_hat(posterior[x].values.reshape(shape))[0].min() for x in names]
        return np.array([sizes[0], min(sizes)]) / seconds

    model = published_designs.declare_dengue(**INDEPENDENT_DAYS)
    model.fit(**FIT_OPTIONS)
    seconds, fit = time_call(model.fit, **FIT_OPTIONS)
    ours = compute_rates(fit.posterior, ["lag_effect", *model.priors], seconds)
    compiled = nutpie.compile_pymc_model(build_plain_dengue_model(model))
    seconds, trace = time_call(
        nutpie.sample, compiled, chains=2, cores=2, seed=1, progress_bar=False
    )
    peer = compute_rates(
        trace.posterior, ["lag_effect", "intercept", "sds", "mixing", "size"], seconds
    )
    print(f"Effective draws a second of the effect and the slowest parameter: ours {ours.round()},")
    print(f"PyMC with nutpie {peer.round(1)}: ratios {(ours / peer).round(1)}")


def time_districts(_):
    districts = data_loaders.synthetic_districts(22, 25, years=19)

    def run_study():
        model = zoo.DistributedLag(
            districts.infections,
            outcome="cases",
            exposure="temp",
            area="area",
            expected="population",
            lags=6,
            lag_unit="month",
            exposure_shape=zoo.Spline(df=3),
            lag_shape=zoo.Spline(df=4),
            family="negbinomial2",
            adjacency=data_loaders.find_adjacency(districts.outlines),
            confounders="rw1(month, cyclic=True, by=region) + bym2(area, by=year)",
        )
        fit = model.fit(**FIT_OPTIONS)
        print(zoo.sampling_report(fit).T)
        return zoo.exposure_response(fit, values=[19, 22], reference_value=20)

    seconds, curve = time_call(run_study)
    print(f"{curve}\n550 areas for 19 years: {seconds:.0f} s, {get_peak_gigabytes():.2f} GB")


def time_subjects(_):
    """A case time series of 3,900 people for a year, with a cross-basis over 7 days."""
    rng, dates = np.random.default_rng(0), pd.date_range("2015-01-01", periods=365)
    keys = pd.MultiIndex.from_product([range(3900), dates], names=["id", "date"])
    pm = rng.normal(20, 5, len(keys))
    data = pd.DataFrame(
        {"pm": pm, "case": rng.poisson(0.1 * np.exp(0.01 * pm))}, keys
    ).reset_index()

    def run_study():
        model = zoo.CaseCrossover(
            data,
            outcome="case",
            exposure="pm",
            subject="id",
            strata=["year", "month"],
            lags=7,
            exposure_shape=zoo.Spline(df=3),
            lag_shape=zoo.Spline(df=4),
            confounders="ns(time, df=8) + C(weekday)",
        )
        return zoo.exposure_response(model.fit(**FIT_OPTIONS), values=30, reference_value=20)

    seconds, curve = time_call(run_study)
    print(f"{curve}\n{len(data):,} rows: {seconds:.0f} s, {get_peak_gigabytes():.2f} GB")


if __name__ == "__main__":
    commands = {
        "penalised": time_penalised_surface,
        "slopes": time_spatial_slopes,
        "dengue": time_dengue,
        "districts": time_districts,
        "subjects": time_subjects,
    }
    with tempfile.TemporaryDirectory() as name:
        commands[sys.argv[1]](Path(name))
