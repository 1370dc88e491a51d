"""Accessors for a fit's draws and sampling settings."""

import hashlib
import json
from typing import Any

import xarray as xr

from zoo.fits.serialization.file_format import LAZY_VARIABLES_ATTRIBUTE
from zoo.fits.serialization.migration import read_attributes


def reduce_to_posterior_mean(idata: xr.DataTree) -> xr.DataTree:
    """Return a one-draw fit at the posterior mean, whose effects weight all days equally."""
    draws, sample_coords = get_draws(idata), {"chain": [0], "draw": [0]}
    groups = {
        name: node.to_dataset() for name, node in idata.children.items() if "draw" not in node.dims
    }
    groups["posterior"] = get_stored_draws(idata).mean(sample_coords).expand_dims(sample_coords)
    if "forests" in idata.children:
        from zoo.inference.bart.forests import (
            add_response_prefix,
            average_forests,
            list_response_names,
            select_response,
        )

        thinned = thin_draws(draws, 400)
        means = [
            add_response_prefix(average_forests(select_response(thinned, name)), name)
            for name in list_response_names(thinned)
        ]
        groups["forests"] = xr.merge(means, join="exact", compat="override")
    return remove_seed(xr.DataTree.from_dict(groups))


def remove_seed(idata: xr.DataTree) -> xr.DataTree:
    """Return `idata` without its seeds, so that its effects use no bootstrap weights."""
    sampling = json.loads(read_attributes(idata)["sampling"]) | {"seed": None, "stream_seed": None}
    result = idata.copy()
    declaration = idata["declaration"].to_dataset()
    result["declaration"] = declaration.assign_attrs(sampling=json.dumps(sampling))
    return result


def get_fit_settings(idata: xr.DataTree) -> dict[str, Any]:
    """Return the arguments of `fit` that reproduce `idata`."""
    settings = json.loads(read_attributes(idata)["sampling"])
    del settings["stream_seed"], settings["samplers"]
    settings.pop("approximations", None)
    return {"random_seed": settings.pop("seed"), **settings}


def is_prior(idata: xr.DataTree) -> bool:
    return "posterior" not in idata.children and "prior" in idata.children


def get_stored_draws(idata: xr.DataTree) -> xr.Dataset:
    """Return the posterior, or else the prior, without the lazy variables."""
    draws = idata["prior" if is_prior(idata) else "posterior"].to_dataset()
    lazy_dims = json.loads(draws.attrs.get(LAZY_VARIABLES_ATTRIBUTE, "{}"))
    return draws.drop_vars(lazy_dims, errors="ignore").drop_attrs(deep=False)


def get_draws(idata: xr.DataTree) -> xr.Dataset:
    """Return the stored draws merged with the constants and forests, aligned by chain and draw."""
    seed = json.loads(read_attributes(idata)["sampling"])["stream_seed"]
    posterior = get_stored_draws(idata)
    if not {"chain", "draw"} <= set(posterior.dims):
        raise ValueError(
            "The fit has no chain or draw dimension. Select with a list, as in chain=[0]."
        )
    parts = [idata[name].to_dataset() for name in ("constant_data", "forests") if name in idata]
    sample_coords = {"chain": posterior.chain, "draw": posterior.draw}
    merged = xr.merge(
        [posterior, *(p.sel(sample_coords) if "draw" in p.dims else p for p in parts)],
        join="exact",
        compat="override",
    )
    return merged.assign_attrs(seed=seed)


def compute_draws_digest(draws: xr.Dataset) -> str:
    """Return a hash that identifies `draws`, from the first 100 values of each float variable."""
    digest = hashlib.sha256(draws.chain.values.tobytes() + draws.draw.values.tobytes())
    for name in sorted(map(str, draws.data_vars)):
        if draws[name].dtype.kind == "f":
            digest.update(draws[name].values.flat[:100].tobytes())
    return digest.hexdigest()


def thin_draws(draws: xr.Dataset, target_count: int) -> xr.Dataset:
    """Thin every chain by the same step, to a total of approximately `target_count` draws."""
    step = max(1, draws.sizes["chain"] * draws.sizes["draw"] // target_count)
    return draws.isel(draw=slice(None, None, step))
