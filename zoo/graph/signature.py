"""A numeric signature of a declared model, which changes if the model's code is edited.

It summarises each linear predictor, and the log density of whatever is written in plain PyMC, at
one point. Named priors are left out, because a saved fit restores them.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.distribution import support_point
from pytensor.graph import graph_replace
from pytensor.graph.traversal import ancestors

from zoo.graph.declaration import Declaration
from zoo.graph.evaluation import find_free_ancestors
from zoo.graph.points import Point, evaluate_at_point
from zoo.graph.response import Response
from zoo.graph.term import LatentEffect, Linear, Trees
from zoo.recorded import is_user_class

# Relative to an array's norm. It allows for terms that are computed in single precision.
TOLERANCE = 1e-6
PROJECTION_COUNT = 3
JITTER_SCALE = 0.1

type Signature = Mapping[str, Any]


def compute_signature(declaration: Declaration) -> dict[str, Any]:
    """Return the point and the summaries at it, as JSON values."""
    point = _choose_point(declaration)
    return {
        "point": {name: values.tolist() for name, values in point.items()},
        "summaries": _compute_summaries(declaration, point),
    }


def find_signature_difference(
    declaration: Declaration, signature: Signature, tolerance: float = TOLERANCE
) -> str | None:
    """Describe the first part of `declaration` that does not match `signature`, if any."""
    point = {name: np.array(values) for name, values in signature["point"].items()}
    names = {variable.name for variable in _list_parameters(declaration)}
    if unmatched := sorted(names ^ set(point)):
        return ", ".join(unmatched)
    try:
        summaries = _compute_summaries(declaration, point)
    except TypeError, ValueError, IndexError, AssertionError:
        return "the shapes of their parameters"
    for key in signature["summaries"] | summaries:
        expected, actual = signature["summaries"].get(key), summaries.get(key)
        if expected is None or actual is None:
            return f"the {key}"
        if not np.allclose(actual, expected, rtol=0, atol=tolerance * expected[0]):
            return f"the {key}"
    return None


def _list_latent_names(declaration: Declaration) -> set[str]:
    """The package's own latent arrays, which are large and have dimensions but no bounds."""
    terms = [term for term in declaration.terms.values() if isinstance(term, LatentEffect | Trees)]
    return (
        {term.name for term in terms} | declaration.collapsed | set(declaration.float32_variables)
    )


def _list_parameters(declaration: Declaration) -> list[Any]:
    latent_names = _list_latent_names(declaration)
    return [variable for variable in declaration.pymc.free_RVs if variable.name not in latent_names]


def _create_sequence(shape: tuple[int, ...], frequency: float) -> np.ndarray:
    """Aperiodic values in [-1, 1]. Unlike random numbers, they do not depend on NumPy's version."""
    return np.sin(frequency * np.arange(1, np.prod(shape) + 1)).reshape(shape)


def _create_latent_point(declaration: Declaration) -> dict[str, np.ndarray]:
    names = _list_latent_names(declaration) & set(declaration.pymc.named_vars_to_dims)
    return {
        name: _create_sequence(declaration.get_variable_shape(name), len(name)) for name in names
    }


def _choose_point(declaration: Declaration) -> dict[str, np.ndarray]:
    """Return values near each prior's centre, jittered so that no term is zero."""
    model, latent = declaration.pymc, _create_latent_point(declaration)
    linear_terms = [term for term in declaration.terms.values() if isinstance(term, Linear)]
    column_scales = {term.name: term.matrix.scales for term in linear_terms}
    point: dict[str, np.ndarray] = {}
    for index, variable in enumerate(_list_parameters(declaration), start=1):
        transform, inputs = model.rvs_to_transforms[variable], variable.owner.inputs
        value = _compute_centre(model, variable, latent | point)
        jitter = JITTER_SCALE * (1 + _create_sequence(value.shape, index) / 2)
        if variable.name in column_scales:
            jitter = jitter / column_scales[variable.name].reshape(value.shape)
        value = np.asarray(value + jitter)
        if transform is not None:
            bounded = transform.backward(pt.as_tensor(value), *inputs)
            (value,) = evaluate_at_point(model, [bounded], latent | point)
        point[variable.name] = value
    return point


def _compute_centre(model: pm.Model, variable: Any, point: Point) -> np.ndarray:
    """Return the support point on the unconstrained scale, or zeros if there is none."""
    try:
        centre = support_point(variable)
    except NotImplementedError:
        centre = pt.zeros_like(variable)
    if (transform := model.rvs_to_transforms[variable]) is not None:
        centre = transform.forward(centre, *variable.owner.inputs)
    # A custom distribution's support point can refer to the variable itself, for its shape.
    if variable in ancestors([centre]):
        shape = variable.type.shape
        if None in shape:
            shape = variable.shape.eval(mode="FAST_COMPILE")
        point = {**point, variable.name: np.zeros(shape)}
    (value,) = evaluate_at_point(model, [centre], point)
    return np.where(np.isfinite(value), value, 0.0)


def _compute_summaries(declaration: Declaration, parameters: Point) -> dict[str, list[float]]:
    model, point = declaration.pymc, _create_latent_point(declaration) | dict(parameters)
    arrays: dict[str, np.ndarray] = {}
    tensors = _build_density_tensors(declaration, point)
    for name, response in declaration.responses.items():
        arrays[f"{response.family.name} observations of {name}"] = response.observed
        if response.family.has_trials:
            arrays[f"trials of {name}"] = response.trials
        if is_user_class(type(response.family)):
            arrays[f"family of {name}"] = _evaluate_family(response, point)
        tensors[f"linear predictor of {name}"] = sum(
            (term.tensor for term in response.terms), start=pt.as_tensor(response.offset)
        )
        for term in response.get_terms(Trees):
            arrays[f"inputs of {term.name}"] = term.inputs
    arrays.update(zip(tensors, evaluate_at_point(model, [*tensors.values()], point), strict=True))
    return {key: _summarize_array(values) for key, values in arrays.items()}


def _evaluate_family(response: Response, point: Point) -> np.ndarray:
    """Return each observation's log density at a linear predictor that no term affects."""
    family, y, trials = response.family, response.observed, response.trials
    # A fixed or nested prior leaves no value of the scale in `point`.
    scale = 1.0 if response.scale is None else point.get(response.scale)
    if scale is None:
        scale = response.priors.compute_quantiles(str(response.scale), [0.5])[0]
    return family.compute_log_density(y, family.compute_initial_eta(y, trials), scale, trials)


def _build_density_tensors(declaration: Declaration, point: Point) -> dict[str, Any]:
    """The log density of each potential, variable and measurement that the subclass declares."""
    model, excluded = declaration.pymc, _list_latent_names(declaration)
    excluded |= set(declaration.responses)
    for declared in declaration.declared.values():
        excluded |= {variable.name for variable in find_free_ancestors(model, declared.tensor)}
    tensors = {f"potential {potential.name}": potential for potential in model.potentials}
    values = {x: point.get(x.name, model.rvs_to_values[x]) for x in model.basic_RVs}
    for variable in (x for x in model.basic_RVs if x.name not in excluded):
        # A derived density, such as a random walk's, would clone its parents and draw from them.
        parents = (set(ancestors([variable])) - {variable}) & set(values)
        constants = {x: pt.as_tensor(values[x]).astype(x.type.dtype) for x in parents}
        conditional = graph_replace(variable, constants, strict=False) if constants else variable
        tensors[f"density of {variable.name}"] = pm.logp(conditional, values[variable])
    return tensors


def _summarize_array(array: np.ndarray) -> list[float]:
    """Return the norm and a few projections, with 1 in place of values that are not finite."""
    values = np.where(np.isfinite(array), array, 1.0).ravel()
    weights = [_create_sequence(values.shape, index + 1) for index in range(PROJECTION_COUNT)]
    return [float(np.linalg.norm(values)), *(np.array(weights) @ values).tolist()]
