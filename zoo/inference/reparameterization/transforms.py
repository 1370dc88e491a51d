"""Transforms under which plain ``pm.sample`` can sample a declared model.

PyMC starts each chain up to 1 away from the prior's centre, on the transformed scale. For a slope
per ppb of ozone that would be a relative risk of e to the 40. These transforms put every
coefficient on about its posterior's scale. They change no density and no name.
"""

from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pymc.distributions.transforms import Transform
from pymc.model.fgraph import fgraph_from_model, model_from_fgraph
from pymc.model.transform.conditioning import change_value_transforms
from pytensor.compile.builders import OpFromGraph

from zoo.graph.declaration import Declaration
from zoo.graph.evaluation import find_free_ancestors
from zoo.graph.response import Response
from zoo.graph.term import GroupEffect, Intercept, LatentNormal, Linear, PenalisedLinear
from zoo.precisions.autoregression import (
    compute_innovation_parameters,
    compute_tridiagonal_precision,
)

# If a column's mean is this many sds from zero, as with kelvins, its slope is so correlated with
# the intercept that a sampler with a diagonal mass matrix cannot mix.
MAX_MEAN_TO_SD_RATIO = 10
# The index of the mean among a normal variable's inputs.
MEAN_INPUT_INDEX = -2


class Rescaled(Transform):
    """The value is ``factor`` times the transformed value. A scalar ``factor`` scales any shape."""

    name = "scaled"

    def __init__(self, factor: np.ndarray) -> None:
        self._factor, self.ndim_supp = factor, factor.ndim // 2

    def forward(self, value: Any, *inputs: Any) -> Any:
        return np.linalg.inv(self._factor) @ value if self.ndim_supp else value / self._factor

    def backward(self, value: Any, *inputs: Any) -> Any:
        return pt.dot(self._factor, value) if self.ndim_supp else value * self._factor

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        if self.ndim_supp:
            return pt.as_tensor(np.linalg.slogdet(self._factor)[1])
        return pt.zeros_like(value) + np.log(self._factor)


class AtColumnMeans(Rescaled):
    """An intercept, evaluated at the column means. See `_attach_intercept_shifts`."""

    def forward(self, value: Any, *inputs: Any) -> Any:
        return super().forward(value + inputs[MEAN_INPUT_INDEX].owner.inputs[1])

    def backward(self, value: Any, *inputs: Any) -> Any:
        return super().backward(value) - inputs[MEAN_INPUT_INDEX].owner.inputs[1]


class PartlyNonCentred(Transform):
    """A normal variable: centred where the data are informative, and non-centred elsewhere."""

    name, ndim_supp = "standard", 0

    def __init__(self, information: np.ndarray | float) -> None:
        self._information = information

    def _compute_centre_and_sd(self, inputs: Any) -> tuple[Any, Any]:
        mean, sd = inputs[-2:]
        return mean, 1 / pt.sqrt(self._information + sd**-2)

    def forward(self, value: Any, *inputs: Any) -> Any:
        centre, sd = self._compute_centre_and_sd(inputs)
        return (value - centre) / sd

    def backward(self, value: Any, *inputs: Any) -> Any:
        centre, sd = self._compute_centre_and_sd(inputs)
        return centre + sd * value

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return pt.zeros_like(value) + pt.log(self._compute_centre_and_sd(inputs)[1])


class PartlyNonCentredAR1(Transform):
    """`PartlyNonCentred` for an autoregression."""

    name, ndim_supp = "standard", 1

    def __init__(self, information: np.ndarray) -> None:
        self._information = information

    def _compute_factors(self, inputs: Any) -> tuple[Any, Any]:
        from zoo.ops.recursions import compute_pivots

        sd, persistence, gaps, gap_types = inputs[-4:]
        diagonal, off_diagonal = compute_tridiagonal_precision(
            *compute_innovation_parameters(sd, persistence, gaps, pt), gap_types, pt
        )
        diagonal = compute_pivots(diagonal + self._information, off_diagonal)
        return pt.sqrt(diagonal), -off_diagonal / diagonal[:-1]

    def forward(self, value: Any, *inputs: Any) -> Any:
        factor, multipliers = self._compute_factors(inputs)
        return value[:-1].inc(-multipliers * value[1:]) * factor

    def backward(self, value: Any, *inputs: Any) -> Any:
        from zoo.ops.recursions import solve_upper_bidiagonal

        factor, multipliers = self._compute_factors(inputs)
        return pt.specify_shape(
            solve_upper_bidiagonal(value / factor, multipliers), value.type.shape
        )

    def log_jac_det(self, value: Any, *inputs: Any) -> Any:
        return -pt.log(self._compute_factors(inputs)[0]).sum()


def apply_transforms(declaration: Declaration) -> pm.Model:
    """A copy of the declared model, with a transform for each hinted, unbounded variable."""
    # Any lazily computed prior must be in the graph before it is copied.
    declaration.priors.get_fixed_values()
    transforms: dict[str, Any] = {
        latent.name: PartlyNonCentred(0.0) for latent in declaration.find(LatentNormal)
    }
    for make in declaration.transforms:
        transforms |= make()
    means: dict[str, dict[str, np.ndarray]] = {}
    for response in declaration.responses.values():
        intercept = _find_collinear_intercept(response)
        if intercept is not None:
            means[intercept] = {
                name: x.mean(axis=0) for name, x in _get_training_columns(response).items()
            }
        transforms |= _build_response_transforms(
            declaration, response, means[intercept] if intercept else {}
        )
    model = _attach_intercept_shifts(declaration, means)
    unbounded = {
        model[n]: x for n, x in transforms.items() if model.rvs_to_transforms[model[n]] is None
    }
    return change_value_transforms(model, unbounded)


def _get_training_columns(response: Response) -> dict[str, np.ndarray]:
    return {t.name: t.matrix.values[response.training_rows] for t in response.get_terms(Linear)}


def _find_collinear_intercept(response: Response) -> str | None:
    """Return a normal intercept's name if a column's large mean makes them collinear, or None."""
    columns = _get_training_columns(response).values()
    if any((abs(x.mean(axis=0)) > MAX_MEAN_TO_SD_RATIO * x.std(axis=0)).any() for x in columns):
        for name in (term.name for term in response.get_terms(Intercept)):
            if response.priors.is_normal(name) and response.priors[name].centered:
                return name
    return None


def _attach_intercept_shifts(
    declaration: Declaration, means: dict[str, dict[str, np.ndarray]]
) -> pm.Model:
    """Add each shift as an unused input of the prior mean.

    A transform can read only the inputs of its variable.
    """
    if not means:
        return declaration.pymc
    graph, copies = fgraph_from_model(declaration.pymc)
    for intercept, by_term in means.items():
        shift = sum((copies[declaration.declared[n].tensor] * x).sum() for n, x in by_term.items())
        normal = copies[declaration.pymc[intercept]].owner.inputs[0].owner
        mean, unused = normal.inputs[MEAN_INPUT_INDEX].type(), pt.dscalar()
        select_first = OpFromGraph([mean, unused], [mean.copy()], on_unused_input="ignore")
        graph.change_node_input(
            normal,
            len(normal.inputs) + MEAN_INPUT_INDEX,
            select_first(normal.inputs[MEAN_INPUT_INDEX], shift),
        )
    return model_from_fgraph(graph, mutate_fgraph=True)


def _build_response_transforms(
    declaration: Declaration, response: Response, means: dict[str, np.ndarray]
) -> dict[str, Any]:
    transforms: dict[str, Any] = {}
    rows = response.training_rows
    weight = response.family.compute_typical_weight(response.observed[rows], response.trials[rows])
    for term in response.terms:
        if isinstance(term, Linear):
            x = term.matrix.values[rows] - means.get(term.name, 0)
            if isinstance(term, PenalisedLinear):
                transforms[term.name] = PartlyNonCentred(weight * np.sum(x**2, axis=0))
            else:
                information = weight * x.T @ x
                transforms |= build_coefficient_coordinates(declaration, term.name, information)
        elif isinstance(term, Intercept | GroupEffect) and term not in response.strata:
            information = weight * np.bincount(term.codes[rows] + 1, minlength=term.size + 1)[1:]
            if isinstance(term, Intercept):
                transforms |= build_coefficient_coordinates(
                    declaration, term.name, np.diag(information)
                )
                if means:
                    transforms[term.name] = AtColumnMeans(np.array(information.max() ** -0.5))
            elif term.persistence is None:
                transforms[term.name] = PartlyNonCentred(information)
            else:
                # The other terms explain part of the same rows' variation.
                transforms[term.name] = PartlyNonCentredAR1(information / 4)
    return transforms


def build_coefficient_coordinates(
    declaration: Declaration, name: str, information: np.ndarray
) -> dict[str, Any]:
    """Return transforms for a coefficient block and the hyperparameters that it depends on."""
    declared, spread = declaration.declared[name], declaration.priors.approximate_as_normal(name)[1]
    values, axes = np.linalg.eigh(information + np.diag(spread**-2.0))
    factor = axes / np.sqrt(values.clip(1e-14 * values[-1]))
    min_sd = np.array(values[-1] ** -0.5)
    transforms = {
        variable.name: Rescaled(min_sd)
        for variable in find_free_ancestors(declaration.pymc, declared.tensor)
    }
    if declared.free is not declared.tensor:
        return transforms | {declared.free.name: Rescaled(min_sd / spread.max())}
    return transforms | {name: Rescaled(factor if declared.free.ndim else min_sd)}
