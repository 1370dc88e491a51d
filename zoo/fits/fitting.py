"""Samples a declared model and assembles the fit, a self-describing DataTree."""

import secrets
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import xarray as xr

from zoo.arguments import format_suggestion, validate_choice, validate_integer
from zoo.fits import lazy_variables, record
from zoo.fits.protocol import DeclaredModel
from zoo.graph.declaration import Declaration
from zoo.graph.draws import Draws
from zoo.graph.evaluation import find_free_ancestors
from zoo.graph.term import AreaClusters
from zoo.inference import planner
from zoo.inference.latent_gaussian.clusters import add_cluster_variance
from zoo.inference.settings import Sampling, create_rng
from zoo.inference.threads import count_available_cores, limit_cores

OPTIONS = ("target_accept", "bart_sampler", "thin")
FIT_ARGUMENTS = (
    "draws",
    "tune",
    "chains",
    "cores",
    "random_seed",
    "method",
    "progressbar",
    *OPTIONS,
)


def fit(
    model: DeclaredModel,
    draws: int,
    tune: int | None,
    chains: int,
    cores: int | None,
    random_seed: Any,
    method: str,
    progressbar: bool,
    options: Mapping[str, Any],
) -> xr.DataTree:
    for name in set(options) - set(OPTIONS):
        raise ValueError(f"fit has no argument {name!r}.{format_suggestion(name, FIT_ARGUMENTS)}")
    validate_choice("method", method, ("auto", "laplace", "mcmc", "nuts"))
    validate_choice(
        "bart_sampler", options.get("bart_sampler", "conjugate"), ("conjugate", "pgbart")
    )
    if options.get("thin") is not None:
        validate_integer("thin", options["thin"], 1)
    seed = resolve_seed(random_seed)
    settings = {
        "draws": validate_integer("draws", draws, 1),
        "tune": None if tune is None else validate_integer("tune", tune, 0),
        "chains": validate_integer("chains", chains, 1),
        "method": method,
        "target_accept": model.declaration.target_accept,
        **options,
    }
    cores = count_available_cores() if cores is None else validate_integer("cores", cores, 1)
    sampling = Sampling(
        **settings, cores=cores, seed=derive_stream_seed(model, seed), progressbar=progressbar
    )
    with limit_cores(cores):
        # Lazily computed priors must be in the graph before it is compiled.
        model.priors.get_fixed_values()
        sampled = planner.sample(model.declaration, sampling)
    settings |= {"seed": seed, "stream_seed": sampling.seed, "samplers": sampled.samplers}
    settings["approximations"] = sampled.approximations
    statistics = {name: (("chain", "draw"), x) for name, x in sampled.statistics.items()}
    posterior = build_dataset(model.declaration, sampled.draws, chains, draws)
    return assemble_fit(model, settings, posterior, xr.Dataset(statistics), sampled.forests)


def resolve_seed(random_seed: Any) -> int:
    if isinstance(random_seed, np.random.Generator):
        return int(random_seed.integers(2**63))
    return (
        secrets.randbits(63)
        if random_seed is None
        else validate_integer("random_seed", random_seed, 0)
    )


def derive_stream_seed(model: DeclaredModel, seed: int) -> int:
    """Mix `seed` with a hash of the declaration and data, so different fits are independent."""
    digest = int(record.compute_seed_digest(model), 16)
    return int(create_rng(seed, "declaration", digest).integers(2**63))


def build_dataset(
    declaration: Declaration, arrays: Mapping[str, np.ndarray], chains: int, draws: int
) -> xr.Dataset:
    """Convert (chain, draw, ...) `arrays` to a Dataset in the model's order and dimensions."""
    variables, coords = {}, {"chain": np.arange(chains), "draw": np.arange(draws)}
    for name in (name for name in declaration.pymc.named_vars if name in arrays):
        dims = declaration.get_variable_coords(name, arrays[name].ndim - 2)
        values = (
            arrays[name].astype(np.float32, copy=False)
            if name in declaration.float32_variables
            else arrays[name]
        )
        if (undefined := declaration.float32_variables.get(name)) is not None and undefined.any():
            values = np.where(undefined, np.nan, values)
        variables[name] = ("chain", "draw", *dims), values
        coords |= {dim: labels for dim, labels in dims.items() if labels is not None}
    return xr.Dataset(variables, coords)


def assemble_fit(
    model: DeclaredModel,
    sampling: Mapping[str, Any],
    posterior: xr.Dataset,
    statistics: xr.Dataset,
    forests: Sequence[xr.Dataset],
) -> xr.DataTree:
    declaration, sample_coords = model.declaration, {n: posterior[n] for n in ("chain", "draw")}
    posterior = _add_cluster_variance(declaration, posterior, sampling["stream_seed"])
    for response in declaration.responses.values():
        response.cache.clear()
    posterior = _add_deterministics(declaration, posterior)
    groups = {"posterior": lazy_variables.register_lazy_variables(posterior, declaration)}
    if statistics:
        groups["sample_stats"] = statistics.assign_coords(sample_coords)
    return lazy_variables.add_lazy_variables(build_tree(model, sampling, groups, forests))


def build_tree(
    model: DeclaredModel,
    sampling: Mapping[str, Any],
    groups: dict[str, xr.Dataset],
    forests: Sequence[xr.Dataset],
) -> xr.DataTree:
    """Return a DataTree of `groups`, the data and the declaration."""
    design, rows = model.design, model.design.training_rows
    observed = xr.Dataset(
        {name: ("row", r.observed[rows]) for name, r in model.declaration.responses.items()},
        coords={"row": rows, "date": ("row", design.date[rows])},
    )
    if any(areas := design.area[rows].to_numpy(str)):
        observed.coords["area"] = "row", areas
    if forests:
        groups["forests"] = xr.merge(forests, join="exact", compat="override")
    constants = xr.Dataset(model.priors.get_fixed_values())
    data = {"observed_data": observed, "constant_data": constants}
    return xr.DataTree.from_dict(groups | data | record.serialize_declaration(model, sampling))


def _add_cluster_variance(declaration: Declaration, posterior: xr.Dataset, seed: int) -> xr.Dataset:
    """Widen the outcome's coefficients, and drop the deterministics that are then out of date."""
    model, outcome = declaration.pymc, declaration.responses["outcome"]
    for clusters in declaration.find(AreaClusters)[:1]:
        draws = {str(name): values.values for name, values in posterior.items()}
        area_codes, rng = declaration.design.rows.keys.codes[0], create_rng(seed, "clusters")
        changed = add_cluster_variance(outcome, clusters.codes, area_codes.astype(int), draws, rng)
        stale_names = [
            variable.name
            for variable in model.deterministics
            if any(x.name in changed for x in find_free_ancestors(model, variable))
        ]
        variables = {name: posterior[name].copy(data=values) for name, values in changed.items()}
        posterior = posterior.assign(variables).drop_vars(stale_names, errors="ignore")
    return posterior


def _add_deterministics(declaration: Declaration, posterior: xr.Dataset) -> xr.Dataset:
    """Add the deterministics that the samplers did not compute."""
    shape = posterior.sizes["chain"], posterior.sizes["draw"]
    derived: dict[str, np.ndarray] = {}
    for variable in declaration.pymc.deterministics:
        if variable.name not in {*posterior, *declaration.unstored}:
            derived[variable.name] = declaration.evaluate(variable, Draws(posterior))
    arrays = {name: values.reshape(*shape, *values.shape[1:]) for name, values in derived.items()}
    return posterior.assign(build_dataset(declaration, arrays, *shape))
