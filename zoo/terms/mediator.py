"""The terms of a mediation model: the exposure's curve, and each mediator's effect and links."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr

from zoo.design.matrix import Matrix
from zoo.design.splines import Basis, Spline
from zoo.graph.declaration import Declaration, get_current_declaration
from zoo.graph.draws import flatten_draws
from zoo.graph.term import Inputs, Linear, Role
from zoo.priors import Parameter
from zoo.terms.lags import LagTerms
from zoo.terms.linear import declare_linear_block

# For each interaction type: the dimension and the description of its coefficients.
INTERACTIONS = {
    "spline": ("slope_knot", "at each knot of a spline of {}"),
    "quartiles": ("band", "in each quartile of {}"),
    "linear": ("slope", "at the median of {}, and its change per unit"),
    None: (None, "at every {}"),
}
BANDS = ["Q1", "Q2", "Q3", "Q4"]
SLOPE_DF = 3


def _fit_spline(column: str, df: int, argument: str) -> Basis:
    """Fit a column's spline. An error names ``argument``, the model's argument that sets ``df``."""
    design = get_current_declaration().design
    try:
        return Spline(df).fit_as_in_r(design.choices, f"ns({column})", column, design[column], "")
    except ValueError as error:
        if df <= 1:
            raise
        raise ValueError(
            f"{argument}={df} needs more distinct values of {column!r} than the rows used have. "
            f"Lower it: {argument}=1 is a line, which suits an indicator or a column that is "
            "zero on most days."
        ) from error


@dataclass(frozen=True)
class Exposure:
    """An exposure's natural spline, and how a mediator's slope varies with the exposure."""

    name: str
    values: np.ndarray
    spline: Basis
    interaction: str | None
    quartiles: np.ndarray

    @classmethod
    def declare(cls, column: str, df: int, interaction: str | None) -> Exposure:
        declaration = get_current_declaration()
        design, spline = declaration.design, _fit_spline(column, df, "exposure_df")
        values = design[column]
        quartiles = design.choices.get_or_compute(
            "estimates",
            f"quartiles of {column}",
            lambda: np.quantile(values, [0.25, 0.5, 0.75]).tolist(),
        )
        exposure = cls(column, values, spline, interaction, np.array(quartiles))
        has_empty_band = not exposure.compute_slope_weights(values).any(axis=0).all()
        if has_empty_band and not design.is_counterfactual:
            raise ValueError(
                f"{column!r} has so many ties that one of its quartile bands is empty. "
                "Use interaction='spline', 'linear' or None."
            )
        declaration.features.append(exposure)
        return exposure

    def compute_band_indicators(self, x: np.ndarray) -> np.ndarray:
        """Return indicators with shape (value, band). Bands are left-closed, also in contrasts."""
        return np.eye(4)[np.searchsorted(self.quartiles, x, side="right")]

    @property
    def _slope_knots(self) -> np.ndarray:
        """A subset of the spline's knots, so it can absorb a shift of the mediator's origin."""
        knots = np.array(self.spline.knots)
        indices = np.linspace(0, len(knots) - 1, min(SLOPE_DF + 1, len(knots))).round().astype(int)
        return np.unique(knots[indices])

    @property
    def slope_labels(self) -> list[str]:
        if self.interaction == "spline":
            return [f"at {knot:.6g}" for knot in self._slope_knots]
        return {"quartiles": BANDS, "linear": ["at median", "change"], None: ["all"]}[
            self.interaction
        ]

    def compute_slope_weights(self, x: np.ndarray) -> np.ndarray:
        """Return weights (value, coefficient) that map coefficients to the mediator's slope."""
        if self.interaction == "spline":
            # In this basis each coefficient is the slope at one knot, so priors read as slopes.
            spline = Basis(tuple(self._slope_knots), intercept=True)
            return spline(x) @ np.linalg.inv(spline(spline.knots))
        if self.interaction == "quartiles":
            return self.compute_band_indicators(x)
        if self.interaction == "linear":
            return np.column_stack([np.ones_like(x), x - self.quartiles[1]])
        return np.ones((len(x), 1))


def declare_exposure_curve(name: str, exposure: Exposure) -> Any:
    """Declare the exposure's natural spline, with coefficients named `name`."""
    matrix = Matrix.from_spline(f"ns({exposure.name})", exposure.spline, exposure.values)
    model = get_current_declaration().pymc
    data = model.named_vars.get("exposure")
    if data is None:
        data = pm.Data("exposure", matrix.values)
    elif not np.array_equal(data.get_value(), matrix.values):
        data = None  # a lagged term has taken the name
    return declare_linear_block(
        Parameter(name, f"spline of {exposure.name}", "", "exposure_basis", matrix.labels),
        matrix,
        text=f"ns({exposure.name}, df={len(matrix.labels)})",
        data=data,
        inputs={exposure.name: exposure.values},
        build_design_matrix=lambda inputs: exposure.spline(inputs[exposure.name]),
    )


def declare_band_effects(exposure: Exposure) -> Any:
    """Declare the main effect of each quartile band, relative to the first."""

    def build_design_matrix(inputs: Inputs) -> np.ndarray:
        return exposure.compute_band_indicators(inputs[exposure.name])[:, 1:]

    inputs = {exposure.name: exposure.values}
    matrix = Matrix.from_unitless(build_design_matrix(inputs), BANDS[1:])
    meaning = f"step at each quartile of {exposure.name}, against the first"
    parameter = Parameter("band_effect", meaning, "", "upper_band", matrix.labels)
    return declare_linear_block(
        parameter,
        matrix,
        text=f"band_effect[{exposure.name}]",
        inputs=inputs,
        build_design_matrix=build_design_matrix,
    )


@dataclass(frozen=True)
class MediatorTerm:
    """A mediator in the outcome: a line or a natural spline, which is zero at ``origin``."""

    name: str  # "mediator", then "mediator2" and so on
    column: str
    values: np.ndarray
    origin: float
    spline: Basis | None
    exposure: Exposure

    def evaluate_basis(self, m: np.ndarray) -> np.ndarray:
        if self.spline is None:
            return (m - self.origin)[:, None]
        return self.spline(m) - self.spline(self.origin)

    @property
    def parameter_name(self) -> str:
        return f"{self.name}_effect"

    def build_design_matrix(self, inputs: Inputs) -> np.ndarray:
        weights = self.exposure.compute_slope_weights(inputs[self.exposure.name])
        basis = self.evaluate_basis(inputs[self.column])
        return (weights[..., None] * basis[:, None]).reshape(len(basis), -1)

    def compute_coefficients(self, draws: xr.Dataset, x: np.ndarray) -> np.ndarray:
        """Return coefficients with shape (draw, exposure, basis). A line has only its slope."""
        weights, values = (
            self.exposure.compute_slope_weights(x),
            flatten_draws(draws, self.parameter_name),
        )
        return weights @ values.reshape(len(values), weights.shape[1], -1)

    def compute_log_risk(
        self, draws: xr.Dataset, x: np.ndarray, m: np.ndarray | float
    ) -> np.ndarray:
        """Return the log risk by draw, at each pair of exposure `x` and mediator value `m`."""
        return np.vecdot(
            self.compute_coefficients(draws, x), self.evaluate_basis(np.broadcast_to(m, x.shape))
        )


def declare_mediator_effect(
    name: str, column: str, exposure: Exposure, origin: float | None, df: int | None
) -> Any:
    """Declare a mediator's effect on the outcome, relative to ``origin`` (default: its median)."""
    declaration = get_current_declaration()
    values, choices = declaration.design[column], declaration.design.choices
    spline = None if df is None else _fit_spline(column, df, "mediator_df")
    if origin is None:
        origin = choices.get_or_compute(
            "estimates", f"origin of {column}", lambda: float(np.median(values))
        )
    term = MediatorTerm(name, column, values, origin, spline, exposure)
    declaration.features.append(term)

    (dim, description_template), labels = INTERACTIONS[exposure.interaction], exposure.slope_labels
    scales = np.full((len(labels), df or 1), 1.0 if df else values.std())
    if exposure.interaction == "linear":
        scales[1] = scales[1] * exposure.values.std()
    shape, units, basis_text = "slope", f"per unit of {column}", f"({column} − {origin:.4g})"
    if df is not None:
        shape, units, dim = "spline", "", f"{name}_basis"
        labels = [f"{label}:ns[{i + 1}]" for label, i in product(labels, range(df))]
        basis_text = f"(ns({column}, df={df}) − its value at {origin:.4g})"
    meaning = f"{shape} of {column} {description_template.format(exposure.name)}"
    subscript = "" if exposure.interaction is None else f"[{exposure.name}]"
    inputs = {exposure.name: exposure.values, column: values}
    return declare_linear_block(
        Parameter(term.parameter_name, meaning, units, dim, labels),
        Matrix(term.build_design_matrix(inputs), labels, scales.ravel()),
        text=f"{name}_effect{subscript} × {basis_text}",
        are_slopes=df is None and exposure.interaction != "linear",
        role=Role.MEDIATOR,
        inputs=inputs,
        build_design_matrix=term.build_design_matrix,
        simulated_inputs={column: name},
    )


def declare_links(name: str, earlier: Sequence[tuple[str, str]]) -> Any:
    """Declare a mediator's slopes on the `earlier` mediators, given as (name, column) pairs.

    That gives their errors a full covariance matrix, while the regressions share no parameter.
    """
    if not earlier:
        return 0
    observed = {column: get_current_declaration().design[column] for _, column in earlier}
    columns = list(observed)

    def build_design_matrix(inputs: Inputs) -> np.ndarray:
        return np.column_stack([inputs[column] - observed[column].mean() for column in columns])

    values = build_design_matrix(observed)
    meaning = "slope on each earlier mediator's error"
    return declare_linear_block(
        Parameter(f"{name}_link", meaning, "per unit", f"{name}_earlier", columns),
        Matrix(values, columns, values.std(axis=0)),
        text=" + ".join(columns),
        are_slopes=True,
        role=Role.MEDIATOR,
        inputs=observed,
        build_design_matrix=build_design_matrix,
        simulated_inputs={column: response for response, column in earlier},
    )


def list_pathway_terms(declaration: Declaration, response_name: str) -> list[Linear]:
    """Return the response's terms from this module, which read the exposure or a mediator."""
    lagged = [term for terms in declaration.find(LagTerms) for term in terms.summands]
    terms = declaration.responses[response_name].get_terms(Linear)
    return [term for term in terms if term.input_columns and term not in lagged]
