import os
import signal
import subprocess
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import psutil
import pytest
from distributed import Client, LocalCluster

import examples
import inside
import zoo
from marks import mark_slow
from synthetic import NORMAL_DRAWS, SHORT_FIT_OPTIONS, simulate_small_region
from zoo.fits.draws import get_draws, reduce_to_posterior_mean
from zoo.fits.simulation import simulate
from zoo.inference.settings import create_rng
from zoo.parallel.batch import FitsFailed

LAGS = examples.model("lags").replace(autocorrelation=False)
FIT = {"draws": 400, "chains": 1, "method": "laplace", "progressbar": False}
STUDY_SCRIPT = """
import sys, examples, zoo
from synthetic import NORMAL_DRAWS
LAGS = examples.model("lags").replace(autocorrelation=False)
TRUTH = LAGS.fit(**NORMAL_DRAWS | dict(draws=1000))
zoo.simulation_study(TRUTH, LAGS, 120, folder=sys.argv[1], **{})
"""


@cache
def get_truth():
    return LAGS.fit(**NORMAL_DRAWS | {"draws": 1000})


def run_study(models=LAGS, replicates=120, **options):
    return zoo.simulation_study(get_truth(), models, replicates, **FIT | options)


@pytest.fixture(scope="module")
def baseline():
    return run_study()


def wait_for_replicates(directory, count):
    for _ in range(6000):
        if len(list(directory.glob("replicate-*.json"))) >= count:
            return
        time.sleep(0.02)
    raise TimeoutError


@pytest.mark.slow
def test_metrics_match_definitions_and_known_sampling_distribution(baseline):
    row = baseline.table.set_index("lag").loc["0"]
    rows = baseline.estimates.query("lag == '0'")
    slope = get_truth().posterior.lag_effect.mean(["chain", "draw"])[0].item()
    assert row.truth == pytest.approx(np.exp(slope * row.per))
    assert row.relative_bias == pytest.approx(100 * (rows["mean"].mean() / row.truth - 1))
    assert row.coverage == np.mean((rows.lower <= row.truth) & (row.truth <= rows.upper))
    assert abs(row.rmse - zoo.classical_risk(LAGS).table.sd[0]) < 3 * row.rmse_mcse
    assert abs(row.bias) < 3 * row.bias_mcse
    assert abs(row.coverage - 0.95) < 3 * np.sqrt(0.95 * 0.05 / 120)
    assert baseline.plot()[2].get_ylabel() == "Coverage"
    plt.close("all")


@pytest.mark.slow
def test_threads_give_the_same_results_as_processes(baseline):
    with ThreadPoolExecutor(3) as threads:
        threaded = run_study(replicates=5, executor=threads)
    pd.testing.assert_frame_equal(threaded.estimates, baseline.estimates[:15], check_exact=True)


@pytest.mark.slow
def test_killed_study_resumes_with_identical_results(baseline, tmp_path):
    command = [sys.executable, "-c", STUDY_SCRIPT.format(FIT), tmp_path]
    with subprocess.Popen(
        command, cwd=Path(__file__).parents[1], stderr=subprocess.DEVNULL
    ) as child:
        wait_for_replicates(tmp_path, 30)
        for process in [psutil.Process(child.pid), *psutil.Process(child.pid).children(True)]:
            process.kill()
    modification_times = {
        path: path.stat().st_mtime_ns for path in tmp_path.glob("replicate-*.json")
    }
    assert 30 <= len(modification_times) < 120
    pd.testing.assert_frame_equal(
        run_study(folder=tmp_path).table, baseline.table, check_exact=True
    )
    assert modification_times == {path: path.stat().st_mtime_ns for path in modification_times}
    for other in ({"random_seed": 1}, {"draws": 500}, {"models": LAGS.with_priors(dispersion=2)}):
        with pytest.raises(ValueError, match="other settings"):
            run_study(folder=tmp_path, **other)


@pytest.mark.slow
def test_dask_worker_failure_does_not_change_results(baseline, tmp_path):
    options = {
        "n_workers": 2,
        "threads_per_worker": 1,
        "host": "127.0.0.1",
        "dashboard_address": None,
    }
    with LocalCluster(**options) as cluster, Client(cluster) as client:
        worker_pid, finished_before = min(client.run(os.getpid).values()), []

        def kill_worker():
            wait_for_replicates(tmp_path, 30)
            os.kill(worker_pid, signal.SIGKILL)
            finished_before.append(len(list(tmp_path.glob("replicate-*.json"))))

        threading.Thread(target=kill_worker).start()
        result = run_study(folder=tmp_path, executor=client)
        fits = zoo.fit_many({"a": LAGS}, executor=client, random_seed=1, **FIT)
    assert finished_before[0] < 120
    pd.testing.assert_frame_equal(result.table, baseline.table, check_exact=True)
    assert fits["a"].identical(zoo.fit_many({"b": LAGS, "a": LAGS}, random_seed=1, **FIT)["a"])


def test_a_failed_replicate_is_reported():
    def declare_failing_model(simulated):
        is_odd = inside.observed(simulated)["outcome"].sum() % 2
        return (
            simulated.with_priors(lag_effect=zoo.Prior("Laplace", mu=0, b=1))
            if is_odd
            else simulated
        )

    with ThreadPoolExecutor(1) as executor:
        result = run_study({"plain": LAGS, "fussy": declare_failing_model}, 10, executor=executor)
    counts = result.table.groupby("model")[["replicates", "failed"]].first()
    assert counts.sum(axis=1).tolist() == [10, 10]
    assert counts.failed["plain"] == 0 < counts.failed["fussy"] == len(result.failures)
    assert "FAILED" in repr(result)
    assert "requires Gaussian latent terms" in repr(result)


@pytest.mark.parametrize("kind", mark_slow(examples.MODEL_NAMES, "latent"))
def test_simulated_data_match_observed_mean_and_sd(kind):
    model, fit = examples.model(kind), examples.fit(kind)
    if kind == "latent":
        # Use as many days as the other examples, or the observed sd is too uncertain.
        health, monitors, areas = simulate_small_region(days=150)
        model = model.replace(health=health, monitors=monitors, areas=areas)
        fit = model.fit(**SHORT_FIT_OPTIONS)
    truth = get_draws(reduce_to_posterior_mean(fit))
    rng = create_rng(0, "unlike the stream that made the covariates")
    simulations = [simulate(model, truth, rng) for _ in range(100)]
    for name, observed in inside.observed(model).items():
        values = np.array([simulation[name] for simulation in simulations])
        assert values.mean() == pytest.approx(observed.mean(), rel=0.03)
        assert values.std(axis=1).mean() == pytest.approx(observed.std(), rel=0.2)
        np.testing.assert_array_equal(
            inside.observed(model.replace_observations(simulations[0]))[name], values[0]
        )


def test_a_formula_that_reads_earlier_outcomes_cannot_be_simulated():
    with pytest.raises(ValueError, match="earlier values of 'visits'"):
        run_study(LAGS.replace(confounders="lag(visits, 1)"))


def test_prior_sensitivity_gives_one_table():
    sceptic = {"lag_effect": zoo.Prior.relative_risk(0.9999, 1.0001, per=10)}
    result = zoo.prior_sensitivity(
        LAGS.fit(**NORMAL_DRAWS), {"sceptic": sceptic}, progressbar=False
    )
    means = result.table.query("lag == 'cumulative'").set_index("model")["mean"]
    assert means["sceptic"] == pytest.approx(1, abs=1e-3)
    assert means["as declared"] == pytest.approx(
        zoo.classical_risk(LAGS).table["mean"].iloc[-1], abs=0.005
    )


def test_fits_that_finish_are_kept_when_another_fails():
    models = {"good": LAGS, "bad": LAGS.with_priors(lag_effect=zoo.Prior("Laplace", mu=0, b=1))}
    with (
        ThreadPoolExecutor(1) as executor,
        pytest.raises(FitsFailed, match=r"bad: .*requires Gaussian latent terms") as caught,
    ):
        zoo.fit_many(models, executor=executor, **FIT)
    assert list(caught.value.finished) == ["good"]


@pytest.mark.parametrize("truth", ["linear", "latent"])
def test_study_raises_if_model_ignores_simulated_exposure(truth):
    with pytest.raises(ValueError, match="would not see the simulated"):
        zoo.simulation_study(examples.fit(truth), LAGS, 2, **FIT)
