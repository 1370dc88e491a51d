"""Export of a declared model to PyMC, and import of ``pm.sample`` draws as a fit."""

import numpy as np
import pymc as pm
import xarray as xr

from zoo.arguments import format_values
from zoo.fits import fitting, record
from zoo.fits.protocol import DeclaredModel
from zoo.fits.sampled_density import has_other_density, invalidate_on_extension
from zoo.graph.declaration import Declaration
from zoo.graph.draws import Draws
from zoo.graph.term import Trees
from zoo.inference.reparameterization.transforms import apply_transforms

# PyMC copies this data variable into its result, where it identifies the sampled declaration.
FINGERPRINT = "fingerprint"


def build(model: DeclaredModel) -> pm.Model:
    with apply_transforms(model.declaration) as built:
        fingerprint_data = pm.Data(FINGERPRINT, _compute_numeric_fingerprint(model))
    invalidate_on_extension(built, fingerprint_data)
    return built


def _compute_numeric_fingerprint(model: DeclaredModel) -> np.ndarray:
    return np.array(
        float(
            int(record.compute_fingerprint(model, excluded_names=record.DISPLAY_ARGUMENTS)[:12], 16)
        )
    )


def attach(model: DeclaredModel, idata: xr.DataTree) -> xr.DataTree:
    if not isinstance(idata, xr.DataTree) or "posterior" not in idata.children:
        raise ValueError("idata must be a result of pm.sample: a DataTree with a posterior group.")
    declaration, drawn = model.declaration, idata["posterior"].to_dataset()
    # Names that end in two underscores are transformed values.
    drawn = drawn.drop_vars([name for name in drawn if str(name).endswith("__")])
    drawn = drawn.transpose("chain", "draw", ...)
    model.priors.get_fixed_values()
    if difference := _find_model_difference(model, idata, drawn):
        raise ValueError(
            f"These draws are of another model: {difference}. Sample this model's own build(), "
            "unchanged. To change the model, use `replace` or a subclass."
        )
    shape = drawn.sizes["chain"], drawn.sizes["draw"]
    arrays = {str(name): drawn[name].values for name in drawn if name not in declaration.unstored}
    posterior, statistics = fitting.build_dataset(declaration, arrays, *shape), xr.Dataset()
    if "sample_stats" in idata.children:
        statistics = idata["sample_stats"].to_dataset().sel(chain=drawn.chain, draw=drawn.draw)
    forests = _extract_forests(declaration, statistics)
    if "diverging" in statistics:
        statistics = statistics[["diverging"]].any(
            set(statistics.diverging.dims) - {"chain", "draw"}
        )
        statistics = statistics.drop_vars(list(statistics.coords)).drop_attrs()
    else:
        statistics = xr.Dataset()
    sampling = {"draws": shape[1], "chains": shape[0], "seed": 0, "samplers": {"all": "pm.sample"}}
    sampling["stream_seed"] = fitting.derive_stream_seed(model, 0)
    return fitting.assemble_fit(model, sampling, posterior, statistics, forests)


def _find_model_difference(
    model: DeclaredModel, idata: xr.DataTree, drawn: xr.Dataset
) -> str | None:
    declaration, graph = model.declaration, model.declaration.pymc
    free_names = {variable.name for variable in graph.free_RVs}
    if missing := sorted(free_names - set(drawn)):
        return f"they lack {format_values(missing)}"
    if extra := sorted(map(str, set(drawn) - set(graph.named_vars))):
        return f"this one has no {format_values(extra)}"
    for name in free_names:
        for dim, labels in declaration.get_variable_coords(name, drawn[name].ndim - 2).items():
            if labels is not None and not np.array_equal(drawn.coords.get(dim, ()), labels):
                return f"{name} has other labels"
    constants = idata.children.get("constant_data")
    if constants is None or FINGERPRINT not in constants:
        return "they do not come from pm.sample on a model from build()"
    if np.isnan(constants[FINGERPRINT].item()):
        return "a potential or a random variable was added to it"
    if constants[FINGERPRINT].item() != _compute_numeric_fingerprint(model):
        return "its arguments, priors or data differ"
    for variable in graph.data_vars:
        sampled_data = constants.data_vars.get(variable.name)
        if sampled_data is not None and not np.allclose(
            sampled_data.values, variable.get_value(), equal_nan=True
        ):
            return f"its data {variable.name} were changed"
    # Detect a modified graph by recomputing the means.
    first_draws = drawn.isel(chain=[0], draw=slice(3))
    for name in declaration.unstored & set(drawn):
        expected = declaration.evaluate(graph[name], Draws(first_draws[list(free_names)]))
        if not np.allclose(expected, first_draws[name].values[0], atol=1e-6):
            return f"its {name} is another function of the parameters"
    if "sample_stats" in idata.children:
        statistics = idata["sample_stats"].to_dataset().sel(chain=drawn.chain, draw=drawn.draw)
        if has_other_density(apply_transforms(declaration), drawn, statistics):
            return "its log density is another function of the parameters"
    return None


def _extract_forests(declaration: Declaration, statistics: xr.Dataset) -> list[xr.Dataset]:
    datasets = []
    for term in (term for term in declaration.terms.values() if isinstance(term, Trees)):
        from zoo.inference.bart import forests
        from zoo.inference.bart.variable import build_forest_dataset

        if "forests" not in statistics:
            raise ValueError(
                "These draws hold no trees. Let pm.sample choose its steps, or pass it "
                "step=zoo.ConjugateBART()."
            )
        # PyMC keeps a column for each step method that reports forests.
        by_step = statistics["forests"].transpose(..., "chain", "draw").values
        texts = next(x for x in by_step if term.name in forests.from_text(x[0, 0]))
        chains = [
            forests.join([forests.from_text(text)[term.name] for text in chain]) for chain in texts
        ]
        datasets.append(build_forest_dataset(declaration, term, chains))
    return datasets
