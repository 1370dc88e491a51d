"""The effect of a lagged exposure: its bases, and its log ratios between any two histories."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from zoo.design.design import History
from zoo.design.matrix import Matrix, check_size
from zoo.design.shapes import HingeBasis
from zoo.design.splines import LINE, Basis
from zoo.graph.draws import Draws
from zoo.graph.term import Inputs, Linear
from zoo.priors import Parameter, Prior

# The default prior's scale for a random walk's step, in log relative risk per sd of exposure.
STEP_PRIOR_SCALE = 0.05
POINTS_PER_KNOT = 8


class LatentHistory(NamedTuple):
    """An exposure that is a variable of the model.

    Attributes:
        variable: The PyMC variable.
        cells: By row and lag, an index into the flattened variable.
        values: By row and lag, an estimate of the exposure, which helps the sampler.
        typical: Representative exposure values, from which increments and quantiles are taken.
    """

    name: str
    lags: np.ndarray
    values: np.ndarray
    variable: Any
    cells: np.ndarray
    typical: np.ndarray


class Block(NamedTuple):
    """One vector of coefficients.

    Attributes:
        default: Its prior, or None for the weak normal.
        penalties: For "exposure" and "lag", each coefficient's weight in any roughness penalty.
    """

    parameter: Parameter
    matrix: Matrix
    default: Prior | None
    lag_basis: np.ndarray
    penalties: Mapping[str, np.ndarray]


@dataclass(frozen=True, eq=False)
class LagTerms:
    """A slope at each lag: free, on a spline, or on a random walk.

    Attributes:
        bases: For each kind of block, the map from its coefficients to the slopes at the lags.
        suffix: What distinguishes this exposure's names: "" for the first, then "2" and so on.
        unit_slope: That of `Parameter`, if a spline was adapted to a relative-risk prior.
        penalties: The eigenvalues of any roughness penalty, over the "exposure" and the "lag".
        lag_basis: The basis over the lags, if they have one.
        summands: The declared terms that carry the effect: each block, then any modifier.
    """

    source: History | LatentHistory
    bases: Mapping[str, np.ndarray]
    suffix: str = field(default="", kw_only=True)
    unit_slope: tuple[float, ...] | None = field(default=None, kw_only=True)
    penalties: Mapping[str, np.ndarray] = field(default_factory=dict, kw_only=True)
    lag_basis: Basis | None = field(default=None, kw_only=True)
    summands: list[Linear] = field(default_factory=list, kw_only=True)

    @property
    def exposure(self) -> str:
        """The exposure's name in tables and plots."""
        return self.source.name

    @property
    def lags(self) -> np.ndarray:
        return self.source.lags

    @property
    def values(self) -> np.ndarray:
        """The exposure's observed values, from which increments and quantiles are taken."""
        if isinstance(self.source, LatentHistory):
            return self.source.typical
        return self.source.values[:, 0]

    @property
    def is_measured(self) -> bool:
        return not isinstance(self.source, LatentHistory)

    @property
    def exposure_basis(self) -> Basis:
        return LINE

    @property
    def is_curve(self) -> bool:
        return isinstance(self, CrossBasis)

    @property
    def modifiers(self) -> Inputs:
        """The `Modifier.values` of each column that modifies the effect."""
        inputs = {name: x for term in self.summands for name, x in term.inputs.items()}
        return {name: values for name, values in inputs.items() if name != self.exposure}

    def format_name(self, kind: str) -> str:
        """Return a parameter's name, such as ``lag_effect`` or ``lag2_effect``."""
        return f"lag{self.suffix}_{kind}"

    def get_history(self, draws: Draws | None = None, rows: Any = slice(None)) -> np.ndarray:
        """Return the exposure with shape (row, lag).

        A latent exposure has shape (draw, row, lag) if `draws` is given, and is otherwise a point
        estimate.
        """
        if draws is None or not isinstance(self.source, LatentHistory):
            return self.source.values[rows]
        exposure = draws[self.source.variable.name]
        return exposure.reshape(len(exposure), -1)[:, self.source.cells[rows]]

    def build_columns(self, lag_basis: np.ndarray, inputs: Inputs) -> np.ndarray:
        """Return the design matrix of the block that has `lag_basis`."""
        return inputs[self.exposure] @ lag_basis

    def list_blocks(self) -> list[Block]:
        # Only a counterfactual exposure can be constant, and its priors are not used.
        exposure_sd = self.values.std() or 1.0
        step = Prior(
            "Normal", mu=0, sigma=Prior("HalfNormal", sigma=STEP_PRIOR_SCALE / exposure_sd)
        )
        descriptions = {
            "effect": ("slope of {} at each lag", "lag", self.lags, None),
            "curve": ("spline of the slope of {} over lags", "lag_basis", None, None),
            "level": ("slope of {} at the first lag", "first_lag", self.lags[:1], None),
            "step": ("change in the slope of {} per lag", "to_lag", self.lags[1:], step),
        }
        blocks = []
        for kind, basis in self.bases.items():
            meaning, dim, labels, prior = descriptions[kind]
            names = [str(x) for x in (range(1, basis.shape[1] + 1) if labels is None else labels)]
            columns = self.build_columns(basis, {self.exposure: self.get_history()})
            matrix = Matrix(columns, names, np.full(len(names), exposure_sd))
            if kind in ("curve", "step") and self.unit_slope is None:
                matrix = replace(matrix, column_types=dict.fromkeys(names, "basis"))
            parameter = Parameter(
                self.format_name(kind),
                meaning.format(self.exposure),
                f"per unit of {self.exposure}",
                dim + self.suffix,
                names,
                unit_slope=1 if kind in ("effect", "level") else self.unit_slope,
            )
            blocks.append(Block(parameter, matrix, prior, basis, self.penalties))
        return blocks

    def compute_log_ratios(
        self,
        draws: Mapping[str, np.ndarray],
        history: np.ndarray,
        reference: float,
        modifiers: Mapping[str, Any] | None = None,
    ) -> np.ndarray:
        """Return the linear predictor at `history` minus that at a constant `reference`.

        `history` has shape (row, lag) or (draw, row, lag), and the result (draw, row). Each of
        `modifiers` has one row of values, or one for each row of `history`;
        by default it is at its mean.
        """
        means = {name: values.mean(axis=0) for name, values in self.modifiers.items()}
        inputs = {**means, **(modifiers or {})}
        baseline = np.full((1, len(self.lags)), reference)
        total: Any = 0
        for term in self.summands:
            columns = term.build_columns(inputs | {self.exposure: history})
            columns = columns - term.build_columns(inputs | {self.exposure: baseline})
            coefficients = term.get_coefficients(draws)
            is_by_draw = history.ndim == 3
            total += np.matvec(columns, coefficients) if is_by_draw else coefficients @ columns.T
        return total

    def compute_cumulative_coefficients(
        self, draws: xr.Dataset, modifiers: Mapping[str, Any] | None = None
    ) -> np.ndarray:
        """Return, by draw, the coefficients of `exposure_basis` in the log ratio over all lags."""
        knots = self.exposure_basis.knots
        x = np.unique(np.linspace(knots[:-1], knots[1:], POINTS_PER_KNOT))
        sustained = np.repeat(x[:, None], len(self.lags), axis=1)
        log_ratios = self.compute_log_ratios(Draws(draws), sustained, x[0], modifiers)
        # The log ratios lie in the span of the basis, so this regression is exact.
        return log_ratios @ np.linalg.pinv(self.exposure_basis.evaluate_difference(x, x[0])).T


@dataclass(frozen=True, eq=False)
class CrossBasis(LagTerms):
    """A curve in the exposure at each lag: the product of a basis for each.

    ``curve_factor``, if there is one, maps the sampled coefficients to those of ``curve``.
    """

    curve: Basis
    curve_factor: np.ndarray | None = None

    @property
    def exposure_basis(self) -> Basis:
        return self.curve

    def build_columns(self, lag_basis: np.ndarray, inputs: Inputs) -> np.ndarray:
        history = inputs[self.exposure]
        crossed = self.curve(history).mT @ lag_basis
        if self.curve_factor is not None:
            crossed = self.curve_factor.T @ crossed
        return crossed.reshape(len(history), -1)

    def list_blocks(self) -> list[Block]:
        history, (lag_basis,) = self.get_history(), self.bases.values()
        shape = self.curve(history[0, :1]).shape[1], lag_basis.shape[1]
        check_size(len(history), shape[0] * shape[1])
        labels = [f"{self.exposure}[{i + 1}]:lag[{j + 1}]" for i, j in np.ndindex(shape)]
        parameter = Parameter(
            self.format_name("surface"),
            f"surface of {self.exposure} over its values and lags",
            dim=f"cross_basis{self.suffix}",
            labels=labels,
            unit_slope=self.unit_slope,
        )
        # Coefficients that are slopes have columns in the exposure's units.
        are_slopes = self.unit_slope is not None or isinstance(self.curve, HingeBasis)
        scales = np.full(len(labels), (self.values.std() or 1.0) if are_slopes else 1.0)
        matrix = Matrix(self.build_columns(lag_basis, {self.exposure: history}), labels, scales)
        penalties = {
            margin: np.broadcast_to(x[:, None] if margin == "exposure" else x, shape).ravel()
            for margin, x in self.penalties.items()
        }
        return [Block(parameter, matrix, None, lag_basis, penalties)]
