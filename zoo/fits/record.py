"""Serialization of a declaration to and from the JSON and tables that a fit stores."""

import dataclasses
import json
import platform
from collections.abc import Collection, Mapping, Sequence
from importlib.metadata import version
from typing import Any

import numpy as np
import pandas as pd
import pymc
import pytensor
import xarray as xr
from cachetools import LRUCache

from zoo.design.design import RowRoles
from zoo.fits.protocol import DeclaredModel
from zoo.fits.serialization import file_format
from zoo.fits.serialization.codec import decode, encode
from zoo.fits.serialization.digests import compute_digest, drop_defaults
from zoo.fits.serialization.edits import find_edit
from zoo.fits.serialization.extra_tables import reduce_tables
from zoo.fits.serialization.migration import read_attributes
from zoo.priors import Priors
from zoo.recorded import Choices, get_recorded_class, is_user_argument, is_user_class

# These arguments control how a table is cleaned. The stored table already reflects them.
CLEANING_ARGUMENTS = ("missing", "timezone", "as_given")
# These arguments only label tables and plots.
DISPLAY_ARGUMENTS = ("units", "labels")
# `model_from` passes the inferred year_start explicitly, and its model must have the same seed.
SEED_EXCLUDED_ARGUMENTS = (*CLEANING_ARGUMENTS, *DISPLAY_ARGUMENTS, "year_start")

# Capacity: 4 large models or up to 16 small ones, such as cities that are being pooled.
_recent: LRUCache[str, DeclaredModel] = LRUCache(16, lambda m: min(4, 1 + len(m.design) // 10_000))


def get_arguments(recorded: Any) -> dict[str, Any]:
    arguments = {item.name: getattr(recorded, item.name) for item in dataclasses.fields(recorded)}
    return {name: x.chosen if isinstance(x, Priors) else x for name, x in arguments.items()}


def get_tables(model: Any) -> dict[str, pd.DataFrame]:
    return {name: x for name, x in get_arguments(model).items() if isinstance(x, pd.DataFrame)}


def resolve_settings(model: DeclaredModel) -> dict[str, Any]:
    """Return the resolved value of each argument, where it differs from the value passed."""
    resolved = {name: model.setting(name) for name in get_arguments(model)}
    resolved["year_start"] = model.design.table.year_start
    return {name: value for name, value in resolved.items() if value is not getattr(model, name)}


def serialize_declaration(
    model: DeclaredModel, sampling: Mapping[str, Any]
) -> dict[str, xr.Dataset]:
    """Return the groups of a fit that store its declaration."""
    tables: dict[str, xr.Dataset] = {}
    serialized = {
        "model": encode(model, tables),
        "settings": encode(resolve_settings(model), tables),
        "equations": model.declaration.equations,
        "sampling": sampling,
        "versions": _get_library_versions(),
        **_get_choices(model),
    }
    if _has_user_code(model):
        serialized["signature"] = model._signature
    attributes: dict[str, Any] = {name: _to_json(value) for name, value in serialized.items()}
    attributes |= {"format_version": file_format.FORMAT_VERSION, "release": version("exposure-zoo")}
    _recent[_compute_cache_key(attributes, tables)] = model
    return {"declaration": xr.Dataset(attrs=attributes), **tables}


def _get_library_versions() -> dict[str, str]:
    libraries = {"Python": platform.python_version(), "NumPy": np.__version__}
    return libraries | {"PyTensor": pytensor.__version__, "PyMC": pymc.__version__}


def _has_user_code(model: DeclaredModel) -> bool:
    """Return whether the model's class or its family may be edited after a fit is saved."""
    families = [response.family for response in model.declaration.responses.values()]
    return any(is_user_class(type(item)) for item in (model, *families))


def _get_choices(model: DeclaredModel) -> dict[str, Any]:
    priors = {name: prior.to_dict() for name, prior in model.priors.items()}
    return model.design.choices.made | {"priors": priors}


def model_from(idata: xr.DataTree) -> Any:
    """Rebuild the model that `idata` was fitted with, including the columns that it declared."""
    attributes = read_attributes(idata)
    serialized = json.loads(attributes["model"])
    cls = get_recorded_class(serialized["class"])
    arguments = decode({"mapping": serialized["arguments"]}, idata.children)
    # Pass a saved setting as an argument only if this release's default differs from it.
    current = _create_uninitialized(cls, arguments)
    for name, saved_value in json.loads(attributes["settings"])["mapping"].items():
        if _to_json(encode(current.setting(name), {})) != _to_json(saved_value):
            arguments[name] = decode(saved_value, idata.children)
    choices = {name: json.loads(attributes[name]) for name in Choices.CATEGORIES}
    model = rebuild(cls, arguments, choices)
    _check_draws(model, idata)
    return model


def get_cached_model(idata: xr.DataTree) -> DeclaredModel:
    """Return `model_from`'s result from a cache, so that helpers do not rebuild the design."""
    attributes = read_attributes(idata)
    tables = {name: node for name, node in idata.children.items() if name.startswith("table_")}
    key = _compute_cache_key(attributes, tables)
    if (model := _recent.get(key)) is None:
        _recent[key] = model = model_from(idata)
    else:
        _check_labels(model, idata)
    return model


def trim_model_cache() -> None:
    """Shrink the cache to 3 models, to bound the memory of a worker that fits hundreds."""
    while len(_recent) > 3:
        _recent.popitem()


def rebuild(cls: type, arguments: Mapping[str, Any], choices: Mapping[str, Any] | None) -> Any:
    """Construct a model with saved `choices`, which `zoo.Model.select` passes to its design."""
    model: Any = object.__new__(cls)
    vars(model)["_saved_choices"] = choices
    cls.__init__(model, **arguments)  # type: ignore[misc]
    return model


def redeclare_model(
    model: DeclaredModel,
    arguments: Mapping[str, Any],
    shared_formulas: Sequence[str] | None = None,
    row_roles: RowRoles | None = None,
) -> DeclaredModel:
    """Declare `model` with other `arguments`, under its own knots, priors and other choices.

    With `shared_formulas`, the new model is a counterfactual of `model`, and keeps those formulas.
    """
    new_model: Any = object.__new__(type(model))
    vars(new_model).update(_saved_choices=_get_choices(model), _row_roles=row_roles)
    if shared_formulas is not None:
        vars(new_model)["_original_design"] = model.design, shared_formulas
    new_model.__init__(**get_arguments(model) | dict(arguments))
    return new_model


def reduce_extra_tables(model: DeclaredModel) -> dict[str, xr.Dataset]:
    """Return the stored form of each table or Series that a user's subclass adds."""
    builtin_class = next(cls for cls in type(model).__mro__ if not is_user_class(cls))
    excluded = {model.get_daily_table_name(), *getattr(builtin_class, "__dataclass_fields__", ())}
    if is_user_argument(type(model), "adjacency"):
        excluded.discard("adjacency")
    declared = model.declared_tables()
    tables = {
        name: value
        for name, value in get_arguments(model).items()
        if isinstance(value, pd.DataFrame | pd.Series) and name not in excluded
        # A subclass that overrides `declared_tables` has chosen that table's columns itself.
        if declared.get(name, value) is value
    }
    if not tables:
        return {}
    return reduce_tables(
        tables, lambda reduced: redeclare_model(model, reduced).declaration, model._signature
    )


def raise_for_unstorable_arguments(model: DeclaredModel) -> None:
    for name, value in get_arguments(model).items():
        if isinstance(value, pd.DataFrame | pd.Series):
            continue
        try:
            encode(value, {})
        except TypeError as error:
            raise ValueError(
                f"The argument {name} cannot be stored in a fit, because it holds {error}. Use "
                "numbers, text, dates, arrays, or lists or dictionaries of those. A table must be "
                "a pandas DataFrame or Series, and an argument of its own."
            ) from None


def _create_uninitialized(cls: type, arguments: Mapping[str, Any]) -> Any:
    """Return an instance that can resolve settings, without running ``__init__``."""
    model: Any = object.__new__(cls)
    vars(model).update(arguments)
    return model


def _check_draws(model: DeclaredModel, idata: xr.DataTree) -> None:
    """Raise ValueError if the rebuilt `model` does not match the fit `idata`."""
    attributes = read_attributes(idata)
    unmatched = set(json.loads(attributes["priors"])) ^ set(model.priors)
    difference: str | None = ", ".join(sorted(unmatched))
    if not difference and _has_user_code(model):
        difference = find_edit(model.declaration, attributes, idata)
    if difference:
        raise ValueError(
            f"This fit and the class {type(model).__name__} differ in {difference}. The class, or "
            "a value that it reads, has changed since the fit was made. Restore it, or fit again."
        )
    _check_labels(model, idata)


def _check_labels(model: DeclaredModel, idata: xr.DataTree) -> None:
    """Raise ValueError if coordinates were reordered or subset: draws are indexed by position."""
    draws = idata["posterior" if "posterior" in idata.children else "prior"]
    declaration = model.declaration
    for name in set(map(str, draws.data_vars)) & set(declaration.pymc.named_vars_to_dims):
        declared = list(declaration.pymc.named_vars_to_dims[name])
        stored = [dim for dim in draws[name].dims if dim in declared]
        mismatched_dims = [] if stored == [dim for dim in declared if dim in stored] else stored
        for dim in declared:
            labels = declaration.pymc.coords.get(dim)
            if labels is None or dim not in draws.coords:
                continue
            if not pd.Index(np.atleast_1d(draws[dim])).equals(pd.Index(labels)):
                mismatched_dims.append(dim)
        if mismatched_dims:
            raise ValueError(
                f"The draws of {name} do not match this fit's own declaration along "
                f"{mismatched_dims[0]!r}, as after sorting or selecting. "
                "Use the fit as it was returned, "
                "and select rows of the result. Only chain and draw may be selected first."
            )


def compute_fingerprint(model: DeclaredModel, excluded_names: Collection[str] = ()) -> str:
    """Return a hash of the model's settings, equations and declared columns."""
    tables: dict[str, xr.Dataset] = {}
    serialized = encode(model, tables)
    serialized["arguments"] |= encode(resolve_settings(model), tables)["mapping"]
    for name in excluded_names:
        del serialized["arguments"][name]
    return compute_digest(_to_json([serialized, model.declaration.equations]), tables)


def compute_seed_digest(model: DeclaredModel) -> str:
    """Return a hash of the declared columns and of the arguments that are not at their defaults.

    It excludes printed text and defaults, so neither rewording nor a new argument changes a seed.
    """
    tables: dict[str, xr.Dataset] = {}
    serialized = encode(model, tables)
    arguments = get_arguments(model)
    for name, value in arguments.items():
        default = _create_uninitialized(type(model), arguments | {name: None}).setting(name)
        is_default = isinstance(value, str | bool | int | float) and _are_identical(value, default)
        if is_default or name in SEED_EXCLUDED_ARGUMENTS:
            del serialized["arguments"][name]
    return compute_digest(_to_json(drop_defaults(serialized)), tables)


def _are_identical(value: Any, default: Any) -> bool:
    return type(value) is type(default) and value == default


def format_arguments(model: DeclaredModel) -> str:
    """Format the class name and the non-data arguments, which should match for pooling."""
    excluded_names = (
        "date",
        "holdout",
        "country",
        "covariance",
        "area",
        "adjacency",
        "subject",
        "year_start",
        "labels",
        *CLEANING_ARGUMENTS,
    )
    values = get_arguments(model) | resolve_settings(model)
    formatted_arguments = [
        f"{name}={value!r}"
        for name, value in values.items()
        if name not in excluded_names and not hasattr(value, "columns")
        # Pooled files store this text, so it must not contain a Series' index or any other data.
        if not isinstance(value, pd.Series | pd.Index | np.ndarray)
    ]
    return "; ".join([type(model).__name__, *formatted_arguments])


def _compute_cache_key(attributes: Mapping[str, Any], tables: Mapping[str, Any]) -> str:
    names = ("model", "settings", "equations", "signature", *Choices.CATEGORIES)
    return compute_digest("".join(attributes.get(name, "") for name in names), tables)


def _to_json(value: Any) -> str:
    return json.dumps(value, default=lambda item: item.tolist())
