"""ESS per second of the lag effects, versus direct implementations of the same models.

Both sides run two chains of nutpie on two cores, and times include tuning but not compilation.
Usage: lags.py latent|bambi. The second needs Bambi: uv run --with bambi.
"""

import sys

import numpy as np
import nutpie
import pandas as pd
from threadpoolctl import threadpool_limits
from timing import get_peak_gigabytes, time_call

import data_loaders
import inside
import zoo
from direct import build_direct_model
from latent import paper
from zoo.inference.convergence import compute_ess_and_r_hat

TIMEOUT_SECONDS = 200


def report_ess_rate(name, seconds, draws):
    ess = compute_ess_and_r_hat(np.asarray(draws))[0].mean()
    print(
        f"{name}: {ess:,.0f} effective draws in {seconds:.1f} s, {ess / seconds:.2f} a second",
        flush=True,
    )
    return ess / seconds


def time_zoo(model):
    model.fit(1, 20, 1, method="mcmc", progressbar=False)
    seconds, fit = time_call(model.fit, chains=2, method="mcmc", random_seed=1, progressbar=False)
    return report_ess_rate("Ours", seconds, fit.posterior.lag_effect)


def time_nutpie(name, model, variable, draws, tune):
    compiled = nutpie.compile_pymc_model(model, var_names=[variable])
    with threadpool_limits(1):
        options = {"chains": 2, "seed": 1, "progress_bar": False, "save_warmup": False}
        sampler = nutpie.sample(compiled, draws=draws, tune=tune, blocking=False, **options)
        try:
            seconds, fit = time_call(sampler.wait, timeout=TIMEOUT_SECONDS)
        except TimeoutError:
            sampler.cancel()
            # ArviZ caps the ESS of n draws at n log10(n).
            max_rate = 2 * draws * np.log10(2 * draws) / TIMEOUT_SECONDS
            print(f"{name}: unfinished after {TIMEOUT_SECONDS} s, so under {max_rate:.2f} a second")
            return max_rate
    print(f"{name}: {fit.sample_stats.n_steps.mean():.0f} leapfrog steps a draw")
    return report_ess_rate(name, seconds, fit.posterior[variable])


def benchmark_latent():
    model = paper(1, preset="paper")
    rate = time_zoo(model)
    print(f"Peak memory {get_peak_gigabytes():.2f} GB")
    print(
        "Ratio "
        f"{rate / time_nutpie('Direct', build_direct_model(model), 'lag_effect', 150, 150):.0f}"
    )


def benchmark_bambi():
    import bambi

    confounders = "ns(time, df=98) + ns(temp, df=6) + ns(dptp, df=3) + C(weekday)"
    model = zoo.DistributedLag(
        data_loaders.chicago(),
        outcome="cvd",
        exposure="pm10",
        confounders=confounders,
        autocorrelation=False,
    )
    rate, blocks = time_zoo(model), inside.columns(model)
    columns = {
        "lags": blocks["lag_effect"],
        "others": blocks["confounders"],
    }
    data = pd.DataFrame({"cvd": model.design[model.outcome].astype(int)})
    peer = bambi.Model(
        "cvd ~ take('lags') + take('others')",
        data,
        family="negativebinomial",
        extra_namespace={"take": columns.get},
    )
    peer.build()
    bambi_rate = time_nutpie("Bambi", peer.backend.model, "take('lags')", 1000, 400)
    print(f"Ratio {rate / bambi_rate:.0f}")


if __name__ == "__main__":
    {"latent": benchmark_latent, "bambi": benchmark_bambi}[sys.argv[1]]()
