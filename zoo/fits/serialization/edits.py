"""Detecting that a user's subclass was edited after its fit was made."""

import json
import re
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
import xarray as xr

from zoo.graph.declaration import Declaration
from zoo.graph.evaluation import find_free_ancestors
from zoo.graph.points import evaluate_at_point
from zoo.graph.signature import TOLERANCE, find_signature_difference
from zoo.graph.term import Intercept, Linear


def find_edit(
    declaration: Declaration, attributes: Mapping[str, Any], idata: xr.DataTree
) -> str | None:
    """Describe what differs between `declaration` and the fit's record, if anything does."""
    if "signature" in attributes:
        return find_signature_difference(declaration, json.loads(attributes["signature"]))
    # Format 2 has no signature, and format 1 has no equations either.
    equations = json.loads(attributes["equations"])
    if not equations:
        return None
    if changed := _normalize_equations(equations) ^ _normalize_equations(declaration.equations):
        return f"the term {min(changed)!r}"
    if term_name := _find_changed_columns(declaration):
        return f"the values of the term {term_name}"
    # A fit that is reduced to its posterior mean has no seed, and its deterministics are means.
    if "posterior" in idata.children and json.loads(attributes["sampling"])["seed"] is not None:
        return _find_changed_deterministic(declaration, idata["posterior"].to_dataset())
    return None


def _normalize_equations(lines: Iterable[str]) -> set[str]:
    """Strip what depends on the order of the terms."""
    return {re.sub(r"^\s*((log )?mean =|\+) ", "", line) for line in lines}


def _find_changed_columns(declaration: Declaration) -> str | None:
    """A default prior is scaled to its columns, so the saved one records their sds and means."""
    terms = declaration.terms.values()
    names = [term.name for term in terms if isinstance(term, Linear)]
    names += [term.name for term in terms if isinstance(term, Intercept)]
    for name in names:
        if name not in declaration.scaled_defaults:
            continue
        saved = declaration.priors[name].parameters
        for key, value in declaration.scaled_defaults[name].parameters.items():
            if not np.allclose(value, saved.get(key, np.nan), rtol=TOLERANCE, atol=0):
                return name
    return None


def _find_changed_deterministic(declaration: Declaration, posterior: xr.Dataset) -> str | None:
    model = declaration.pymc
    first = posterior.isel(chain=0, draw=0, missing_dims="ignore")
    # Reading a lazy variable would rebuild this model, and large ones are stored as float32.
    excluded = declaration.unstored | set(declaration.float32_variables) | declaration.collapsed
    excluded |= {term.name for x in declaration.responses.values() for term in x.daily_terms}
    available = set(map(str, first.data_vars)) - excluded
    for variable in model.deterministics:
        names = {parent.name for parent in find_free_ancestors(model, variable)}
        if {variable.name, *names} <= available:
            point = {name: first[name].values for name in names}
            (actual,) = evaluate_at_point(model, [variable], point)
            expected = first[variable.name].values
            tolerance = TOLERANCE * np.abs(expected).max()
            if actual.shape != expected.shape or np.abs(actual - expected).max() > tolerance:
                return f"the values of {variable.name}"
    return None
