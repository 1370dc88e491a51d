"""Simulation studies of bias and interval coverage, on a fit's own covariates."""

import hashlib
import json
import os
from collections.abc import Callable, Collection, Mapping
from concurrent.futures import Executor
from contextlib import closing
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import pandas as pd
import xarray as xr

from zoo.arguments import validate_integer
from zoo.checks.study_result import Study, score_replicates
from zoo.effects.main import compute_main_effects
from zoo.effects.result import Effects
from zoo.fits.draws import get_draws, reduce_to_posterior_mean
from zoo.fits.record import compute_fingerprint, get_cached_model
from zoo.fits.simulation import simulate
from zoo.inference.settings import create_rng
from zoo.io import storage
from zoo.model import Model
from zoo.parallel import workers
from zoo.terms.random_slopes import AreaSlopes

type Candidate = Model | Callable[[Any], Model]


def simulation_study(
    truth: xr.DataTree,
    models: Candidate | Mapping[str, Candidate],
    replicates: int = 500,
    *,
    effect: Callable[[xr.DataTree], Effects] = compute_main_effects,
    folder: str | os.PathLike[str] | None = None,
    executor: Executor | None = None,
    cores: int | None = None,
    random_seed: int = 0,
    progressbar: bool = True,
    **fit: Any,
) -> Study:
    """Simulate from a fit on its own covariates, fit models to each data set, and score them.

    Args:
        truth: A fit. Its posterior mean makes the data, with its family and dispersion.
        models: One or more declared models, by name. In place of a model, a function may make
            one from the truth's declaration on each simulated data set.
        replicates: How many data sets. Each has its own seed, so workers make no difference.
        effect: The helper that turns a fit into effects. By default, the model's main effects.
        folder: Where to keep finished replicates, so that a stopped study resumes.
        executor: Any ``concurrent.futures`` executor, or a Dask client. By default, local cores.
        cores: How many local cores to use. By default, all.
        random_seed: A whole number.
        progressbar: Whether to show progress.
        **fit: Other arguments of ``fit``.

    Raises:
        KeyboardInterrupt: On Ctrl-C. Its ``finished`` is the `Study` of the completed replicates,
            or None if no fit has succeeded.
    """
    validate_integer("replicates", replicates, 2)
    named = dict(models) if isinstance(models, Mapping) else {"model": models}
    job = _Replicate(
        reduce_to_posterior_mean(truth),
        {str(k): v for k, v in named.items()},
        effect,
        random_seed,
        fit,
    )
    target = effect(job.truth)
    if "area" in target.draws.dims:
        # The truth is each area's own effect, so its slope must not be redrawn.
        slopes = get_cached_model(job.truth).declaration.find(AreaSlopes)
        job = replace(job, fixed_names=[term.name for x in slopes for term in x.terms])
    # Declare the first replicate here, so that invalid input raises once, not once per replicate.
    fingerprints = {
        name: compute_fingerprint(job.declare(name, job.simulate(0))) for name in job.models
    }
    store = _ReplicateStore(
        folder,
        [
            fingerprints,
            target.table.to_csv(float_format="%.6g"),
            target.description,
            target.ci_prob,
            random_seed,
            fit,
        ],
    )
    results = store.load_finished(replicates)
    missing = [index for index in range(replicates) if index not in results]
    completed = workers.run(job, missing, executor, cores, "Replicates", progressbar)
    try:
        with closing(completed):
            for position, result in completed:
                if isinstance(result, workers.Failure):
                    result = dict.fromkeys(job.models, result.message)
                results[missing[position]] = result
                store.save(missing[position], result)
    except KeyboardInterrupt as interrupt:
        fits = [result for by_model in results.values() for result in by_model.values()]
        has_estimates = any(not isinstance(result, str) for result in fits)
        finished = (
            score_replicates(target, dict(sorted(results.items()))) if has_estimates else None
        )
        workers.attach_finished(interrupt, finished)
        raise
    return score_replicates(target, dict(sorted(results.items())))


@dataclass(frozen=True)
class _Replicate:
    truth: xr.DataTree
    models: Mapping[str, Candidate]
    effect: Callable[[xr.DataTree], Effects]
    seed: int
    fit: Mapping[str, Any]
    fixed_names: Collection[str] = ()

    def simulate(self, index: int) -> dict[str, pd.Series]:
        return simulate(
            get_cached_model(self.truth),
            get_draws(self.truth),
            create_rng(self.seed, "data", index),
            self.fixed_names,
        )

    def declare(self, name: str, simulated: Mapping[str, pd.Series]) -> Model:
        model = self.models[name]
        if not isinstance(model, Model):
            return model(get_cached_model(self.truth).replace_observations(simulated))
        if missing_names := set(model.declaration.observations) - set(simulated):
            raise ValueError(
                f"{name!r} needs {', '.join(missing_names)}, which the truth does not model."
            )
        # Simulated outcomes with the original exposure would appear as bias towards the null.
        columns = {
            name: r.column for name, r in get_cached_model(self.truth).declaration.responses.items()
        }
        for other in set(simulated) - set(model.declaration.observations):
            if other == "readings" or columns.get(other) in model.design.table.sources:
                raise ValueError(
                    f"{name!r} would not see the simulated {other}. Give a function that makes it "
                    "from the truth's declaration on the simulated data."
                )
        return model.replace_observations(simulated)

    def __call__(self, index: int) -> dict[str, Any]:
        """Return each model's effects as a dict of lists, or its error message."""
        simulated, results = self.simulate(index), {}
        for name in self.models:
            try:
                seed = int(create_rng(self.seed, f"fit {name}", index).integers(2**63))
                idata = self.declare(name, simulated).fit(
                    **self.fit, random_seed=seed, progressbar=False
                )
                effects = self.effect(idata)
                table = effects.table.assign(mean=effects.table[effects.centre])
                table = table.drop(columns=["median", "p_above_null", "ess", "r_hat"])
                is_unconverged = any("converged" in note for note in effects.cautions)
                results[name] = table.assign(unconverged=is_unconverged).to_dict("list")
            except Exception as error:
                results[name] = f"{type(error).__name__}: {error}"
        return results


class _ReplicateStore:
    """One JSON file per replicate, plus a digest of the settings that determine the results."""

    def __init__(self, path: str | os.PathLike[str] | None, settings: Any) -> None:
        self._path = None if path is None else Path(path).expanduser()
        if self._path is None:
            return
        digest = hashlib.sha256(
            json.dumps(settings, sort_keys=True, default=str).encode()
        ).hexdigest()
        digest_path = self._path / "study.sha256"
        self._path.mkdir(parents=True, exist_ok=True)
        if not digest_path.exists() and not any(self._path.glob("replicate-*.json")):
            with storage.replace_atomically(digest_path) as temporary_path:
                temporary_path.write_text(digest)
        if not digest_path.exists() or digest_path.read_text() != digest:
            raise ValueError(
                f"{path} holds a study with other settings: its truth, models, effect, seed or fit "
                "arguments differ. Pass another folder=."
            )

    def load_finished(self, replicates: int) -> dict[int, Any]:
        """Return the saved replicates, except those with a failed fit, which are retried."""
        files = (
            {index: self._path / f"replicate-{index}.json" for index in range(replicates)}
            if self._path
            else {}
        )
        saved = {
            index: json.loads(file.read_text()) for index, file in files.items() if file.exists()
        }
        return {i: x for i, x in saved.items() if not any(isinstance(y, str) for y in x.values())}

    def save(self, index: int, result: Any) -> None:
        if self._path is not None:
            with storage.replace_atomically(
                self._path / f"replicate-{index}.json"
            ) as temporary_path:
                temporary_path.write_text(json.dumps(result))
