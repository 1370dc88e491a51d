"""Each summand of a linear predictor at a few draws, to find those that an input changes."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from zoo.graph.declaration import Declaration
from zoo.graph.evaluation import find_free_ancestors
from zoo.graph.points import Point, compile_point_function
from zoo.graph.response import Response
from zoo.graph.term import GroupEffect, Intercept, LatentEffect, Term, Trees

DRAW_COUNT = 3
TOLERANCE = 1e-9


class Summand(NamedTuple):
    """``is_evaluable`` says whether its change follows from the draws and a counterfactual."""

    label: str
    is_evaluable: bool


# Values with shape (point, row).
type Summands = dict[Summand, np.ndarray]


def select_points(declaration: Declaration, draws: xr.Dataset) -> list[Point]:
    """Select only free variables: a stored deterministic would not respond to the exposure."""
    # These need not be stored. Any distinct values show whether a row's level has changed.
    placeholders = {}
    for term in declaration.terms.values():
        if isinstance(term, GroupEffect | Trees):
            (size,) = declaration.get_variable_shape(term.name)
            placeholders[term.name] = np.sin(np.arange(1.0, size + 1))
    free_names = {variable.name for variable in declaration.pymc.free_RVs}
    names = sorted((free_names & set(map(str, draws))) - set(placeholders))
    points: list[Point] = []
    for index in np.unique(np.linspace(0, draws.sizes["draw"] - 1, DRAW_COUNT).astype(int)):
        draw = draws[names].isel(chain=0, draw=index)
        points.append(placeholders | {name: draw[name].values for name in names})
    return points


def evaluate_summands(
    declaration: Declaration, response_name: str, points: list[Point], excluded: Collection[str]
) -> Summands:
    """Return the response's linear predictor minus the declared terms named in `excluded`."""
    response = declaration.responses[response_name]
    tensors: dict[Summand, Any] = {}
    for summand, tensor in _iterate_tensors(declaration, response, excluded):
        tensors[summand] = tensors.get(summand, 0) + tensor
    evaluate = compile_point_function(declaration.pymc, [*tensors.values()], points[0])
    by_point = [evaluate(point) for point in points]
    shape = len(points), len(response.offset)
    values = {Summand(_describe_offset(declaration), True): np.broadcast_to(response.offset, shape)}
    for index, summand in enumerate(tensors):
        values[summand] = np.array([np.broadcast_to(x[index], shape[1:]) for x in by_point])
    for term in response.get_terms(Trees):
        # The g-formula sets the first input of a mediator's trees to the exposure.
        first = int(term.name in excluded)
        for name, column in zip(term.input_names[first:], term.inputs.T[first:], strict=True):
            summand = Summand(f"the input {name!r} of {term.name}", False)
            values[summand] = np.broadcast_to(column, shape)
    return values


def list_changed_summands(
    before: Mapping[Summand, np.ndarray], after: Mapping[Summand, np.ndarray], rows: Any = ...
) -> list[Summand]:
    """Return the summands that differ at `rows`, unless their differences cancel."""
    zeros = np.zeros_like(next(iter(before.values())))

    def is_equal(first: Any, second: Any) -> bool:
        first, second = first.T[rows], second.T[rows]
        return np.allclose(first, second, rtol=TOLERANCE, atol=TOLERANCE, equal_nan=True)

    if is_equal(sum(before.values()), sum(after.values())):
        return []
    summands = list({**before, **after})
    changed = [x for x in summands if not is_equal(before.get(x, zeros), after.get(x, zeros))]
    return changed or summands


def _iterate_tensors(
    declaration: Declaration, response: Response, excluded: Collection[str]
) -> Iterator[tuple[Summand, Any]]:
    for term in declaration.terms.values():
        if term.name in excluded and term not in response.terms:
            yield Summand(f"the rescaled or unused term {term.name}", True), -term.tensor
    for term in response.terms:
        if type(term) is Term or term.name not in excluded:
            is_evaluable = not isinstance(term, LatentEffect | Intercept | Trees)
            yield Summand(f"the term {term.name}", is_evaluable), term.tensor
    # The exposure can also act through the prior of a latent variable with one value per row.
    for term in response.unhinted:
        for variable in find_free_ancestors(declaration.pymc, term.tensor):
            if variable.name in declaration.float32_variables:
                continue
            for argument in variable.owner.inputs:
                if getattr(argument.type, "shape", None) == response.offset.shape:
                    yield Summand(f"the prior of {variable.name}", False), argument


def _describe_offset(declaration: Declaration) -> str:
    names = [term.name for term in declaration.terms.values() if type(term) is Term]
    return f"the offset ({', '.join(names)})" if names else "the offset"
