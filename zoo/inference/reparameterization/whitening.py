"""A declared model in coordinates where its posterior is close to a standard normal.

Only the coordinates change. The density is the declared model's own, with every prior in it.
"""

from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
import pytensor
import pytensor.tensor as pt
import scipy
from pytensor.graph.replace import graph_replace
from pytensor.graph.traversal import ancestors

from zoo import _compat


class Normal(NamedTuple):
    """A normal approximation to the posterior of some parameters, each at its span of ``mode``.

    ``scales`` is for a posterior whose spread depends on variables assigned earlier. It maps a
    covariance factor to a rotation of that factor and the sd along each column.
    """

    spans: Mapping[str, slice]
    mode: np.ndarray
    precision: np.ndarray
    scales: Callable[[np.ndarray], tuple[np.ndarray, Callable[[Any], Any]]] | None = None


# Maps standard normal coordinates to a variable's value and the log Jacobian of that map. The
# second argument returns the value of any tensor or named variable that depends on variables
# assigned earlier.
type Reparameterisation = Callable[[Any, Callable[[Any], Any]], tuple[Any, Any]]


@dataclass(frozen=True)
class Preconditioner:
    """An approximation to a posterior's geometry. It affects speed, never correctness.

    Variables are assigned in the order of these attributes. A tuple key names variables that are
    assigned together, concatenated in one vector.

    Attributes:
        starts: Initial values.
        roots: For a group of scalars, the covariance factor of its unconstrained steps from
            ``starts``.
        warps: For a scalar in such a group, a map from the group's steps, by name, to its final
            step.
        leading: Reparameterisations applied before ``normals``.
        normals: Normal approximations, given the variables already assigned.
        trailing: Reparameterisations applied after ``normals``.
        shifts: An additive shift for a variable in ``normals``. It may depend on any variable that
            does not depend on this one, and so has a unit Jacobian.
        auxiliary: The number of extra coordinates that a reparameterisation takes for auxiliary
            variables. It adds their log density to its log Jacobian.
    """

    starts: Mapping[str, Any] = field(default_factory=dict)
    roots: Mapping[tuple[str, ...], np.ndarray] = field(default_factory=dict)
    warps: Mapping[str, Reparameterisation] = field(default_factory=dict)
    leading: Mapping[tuple[str, ...], Reparameterisation] = field(default_factory=dict)
    normals: Sequence[Normal] = ()
    trailing: Mapping[tuple[str, ...], Reparameterisation] = field(default_factory=dict)
    shifts: Mapping[str, Callable[[Callable[[Any], Any]], Any]] = field(default_factory=dict)
    auxiliary: Mapping[tuple[str, ...], int] = field(default_factory=dict)

    def __or__(self, other: Preconditioner) -> Preconditioner:
        merged = {n: {**x, **getattr(other, n)} for n, x in vars(self).items() if n != "normals"}
        return Preconditioner(normals=[*self.normals, *other.normals], **merged)


class Whitened:
    """``logp`` and ``outputs`` are graphs of the one vector ``position``.

    Args:
        factors: The variables and potentials whose densities are summed. The free ones are sampled.
        outputs: The names of the variables to store.
        float32_names: The outputs that are stored in single precision.

    Attributes:
        unhinted: The vector variables that ``preconditioner`` does not cover.
    """

    def __init__(
        self,
        model: pm.Model,
        factors: Sequence[Any],
        preconditioner: Preconditioner,
        outputs: Sequence[str],
        float32_names: Collection[str] = (),
    ) -> None:
        self._model, self.float32_names, self._auxiliary_sizes = (
            model,
            float32_names,
            preconditioner.auxiliary,
        )
        free = [variable.name for variable in model.free_RVs if variable in factors]
        starts = {name: value for name, value in preconditioner.starts.items() if name in free}
        point = _compat.initial_point(model, starts)
        self._start = {name: point[model.rvs_to_values[model[name]].name] for name in free}
        self.size = sum(value.size for value in self._start.values()) + sum(
            self._auxiliary_sizes.values()
        )
        self.position = pt.vector("position")
        self._segment_sizes: dict[Any, int] = {}
        self._assigned: dict[Any, Any] = {}

        leading, trailing = preconditioner.leading, preconditioner.trailing
        grouped = {name for group in (*preconditioner.roots, *leading, *trailing) for name in group}
        unbounded = {name for name in free if model.rvs_to_transforms[model[name]] is None}
        in_normals = {name for normal in preconditioner.normals for name in normal.spans}
        whitened = (unbounded & in_normals) - grouped
        others = [name for name in free if name not in grouped | whitened]
        self.unhinted = [name for name in others if self._start[name].size > 1]

        jacobian = 0
        for group, covariance_factor in preconditioner.roots.items():
            steps = pytensor.shared(covariance_factor) @ self._allocate_coordinates(group)
            by_name = {name: steps[index : index + 1] for index, name in enumerate(group)}
            for name in sorted(group, key=lambda name: name in preconditioner.warps):
                step = by_name[name]
                if name in preconditioner.warps:
                    step, log_jacobian = preconditioner.warps[name](by_name, self._get_value)
                    jacobian += log_jacobian
                self._step_from_start([name], step)
        for name in others:
            self._step_from_start([name], self._allocate_coordinates([name]))
        jacobian += self._apply_reparameterisations(leading)
        for normal in preconditioner.normals:
            jacobian += self._whiten(normal, whitened)
        # Placeholders, because a shift may depend on variables that are assigned later.
        shifts = {
            name: self._create_shift_placeholder(name)
            for name in preconditioner.shifts
            if name in whitened
        }
        jacobian += self._apply_reparameterisations(trailing)

        values = model.replace_rvs_by_values([model[name] for name in outputs])
        logp, *output_graphs = graph_replace(
            [_build_logp(model, factors), *values], self._assigned, strict=False
        )
        shift_values = {
            x: preconditioner.shifts[name](self._get_value) for name, x in shifts.items()
        }
        logp, *output_graphs = graph_replace(
            [logp + jacobian, *output_graphs], shift_values, strict=False
        )
        segments = zip(
            self._segment_sizes,
            _split_vector(self.position, [*self._segment_sizes.values()]),
            strict=True,
        )
        self.logp, *output_graphs = graph_replace([logp, *output_graphs], dict(segments))
        self.outputs = dict(zip(outputs, output_graphs, strict=True))

    def _allocate_coordinates(self, names: Sequence[str]) -> Any:
        """Return a placeholder for the coordinates of the variables ``names``."""
        self._segment_sizes[segment := pt.vector()] = sum(
            self._start[name].size for name in names
        ) + self._auxiliary_sizes.get(tuple(names), 0)
        return segment

    def _create_shift_placeholder(self, name: str) -> Any:
        variable, shift = self._model.rvs_to_values[self._model[name]], pt.vector()
        self._assign_values([name], self._assigned[variable].ravel() + shift)
        return shift

    def _step_from_start(self, names: Sequence[str], step: Any) -> None:
        start = np.concatenate([self._start[name].ravel() for name in names])
        self._assign_values(names, pytensor.shared(start) + step)

    def _apply_reparameterisations(
        self, reparameterisations: Mapping[tuple[str, ...], Reparameterisation]
    ) -> Any:
        total = 0
        for names, reparameterise in reparameterisations.items():
            values, log_jacobian = reparameterise(
                self._allocate_coordinates(names), self._get_value
            )
            self._assign_values(names, values)
            total += log_jacobian
        return total

    def _assign_values(self, names: Sequence[str], values: Any) -> None:
        sizes = [self._start[name].size for name in names]
        parts = values if isinstance(values, list) else _split_vector(values, sizes)
        for name, value in zip(names, parts, strict=True):
            variable, shape = self._model.rvs_to_values[self._model[name]], self._start[name].shape
            if len(shape) != 1:
                value = value.reshape([-1, *map(pytensor.shared, shape[1:])]) if shape else value[0]
            self._assigned[variable] = (
                pt.specify_shape(value, variable.type.shape) if shape else value
            )

    def _get_value(self, tensor: Any) -> Any:
        tensor = self._model[tensor] if isinstance(tensor, str) else pt.as_tensor(tensor)
        (value,) = self._model.replace_rvs_by_values([tensor])
        if value in self._assigned:
            return self._assigned[value]
        return graph_replace(value, self._assigned, strict=False)

    def _whiten(self, normal: Normal, whitened: set[str]) -> Any:
        """Whiten the unbounded variables, given the bounded ones, which keep their transforms."""
        names = [name for name in normal.spans if name in whitened]
        if not names:
            return 0
        is_whitened = np.zeros(len(normal.mode), dtype=bool)
        for name in names:
            is_whitened[normal.spans[name]] = True
        factor = scipy.linalg.cholesky(normal.precision[np.ix_(is_whitened, is_whitened)])
        covariance_factor = np.ascontiguousarray(
            scipy.linalg.solve_triangular(factor, np.eye(len(factor)))
        )
        standard, log_jacobian = self._allocate_coordinates(names), 0
        if normal.scales is not None:
            padded_factor = np.zeros((len(is_whitened), len(covariance_factor)))
            padded_factor[is_whitened] = covariance_factor
            rotation, sds = normal.scales(padded_factor)
            covariance_factor, standard = (
                covariance_factor @ rotation,
                standard * sds(self._get_value),
            )
            log_jacobian = pt.log(sds(self._get_value)).sum()
        values = (
            pytensor.shared(normal.mode[is_whitened])
            + pytensor.shared(covariance_factor) @ standard
        )
        if not is_whitened.all():
            others = [
                self._get_value(name).ravel() for name in normal.spans if name not in whitened
            ]
            regression_matrix = scipy.linalg.cho_solve(
                (factor, False), normal.precision[np.ix_(is_whitened, ~is_whitened)]
            )
            deviations = pt.concatenate(others) - pytensor.shared(normal.mode[~is_whitened])
            values -= pytensor.shared(regression_matrix) @ deviations
        self._assign_values(names, values)
        return log_jacobian


def _build_logp(model: pm.Model, factors: Sequence[Any]) -> Any:
    """Like ``model.logp``, but a normal variable reuses the graph of its deterministic mean.

    PyMC would rewrite its own copy of the mean, so all its ancestors would be computed twice.
    """
    total, other_factors = 0, []
    for factor in factors:
        is_normal = factor in model.free_RVs and isinstance(factor.owner.op, pm.Normal)
        if (
            is_normal
            and model.rvs_to_transforms[factor] is None
            and set(ancestors(factor.owner.inputs, model.basic_RVs)) & set(model.deterministics)
        ):
            mean, sd = model.replace_rvs_by_values(factor.owner.op.dist_params(factor.owner))
            errors = (model.rvs_to_values[factor] - mean) / sd
            total += -(errors**2 / 2 + pt.log(sd) + np.log(2 * np.pi) / 2).sum()
        else:
            other_factors.append(factor)
    return total + model.logp(other_factors)


def _split_vector(vector: Any, sizes: list[int]) -> list[Any]:
    """Split ``vector``. ``sizes`` is a shared variable, so other sizes need no recompilation."""
    if len(sizes) == 1:
        return [vector]
    return list(pt.split(vector, pytensor.shared(np.array(sizes)), n_splits=len(sizes)))
