"""The summands of a linear predictor, with the structure that samplers and effects use."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from enum import Enum, auto
from typing import Any, NamedTuple

import numpy as np
import scipy

from zoo.design.matrix import Matrix
from zoo.precisions import Autoregression, Independent, Precision

# Values by column name. An exposure with lags has shape (row, lag), and any other column (row,).
type Inputs = Mapping[str, np.ndarray]

# An alias is lazy. A dataclass evaluates its annotations, which would import scipy.sparse.
type SparseMatrix = scipy.sparse.csr_array


class Role(Enum):
    """What a term does in its model. Helpers select terms by role, and never by name."""

    EXPOSURE = auto()
    MEDIATOR = auto()
    CONFOUNDER = auto()  # from the formula `confounders`, or from one that extends it
    BASELINE = auto()  # an intercept or an offset
    LATENT = auto()
    OTHER = auto()


# Reported effects do not depend on the coefficients of these terms.
NUISANCE_ROLES = (Role.BASELINE, Role.CONFOUNDER)


@dataclass(frozen=True, eq=False, kw_only=True)
class Term:
    """One summand of a response's mean. A plain `Term` has a graph but no structural hint.

    Attributes:
        name: The name of its parameter.
        tensor: Its value at every row.
        text: Its text in the printed equation.
        notes: Further lines of the printed equations.
        row_data: The data variables that have a row for each of its rows.
    """

    name: str
    tensor: Any
    text: str
    role: Role = Role.OTHER
    notes: tuple[str, ...] = ()
    row_data: tuple[Any, ...] = ()


class LatentColumns(NamedTuple):
    """Columns that are a latent variable's elements at each lag, times a basis over the lags."""

    variable: str
    cells: np.ndarray
    basis: np.ndarray


@dataclass(frozen=True, eq=False, kw_only=True)
class Linear(Term):
    """Columns times the coefficients ``name``.

    Attributes:
        matrix: The columns, or an estimate of them if they are ``latent``.
        inputs: The observed values from which the columns are built. It is empty unless the term
            reads an exposure or a mediator, and can build its columns at other values of them.
        build_design_matrix: Maps inputs, for any number of rows, to columns. They may differ from
            ``matrix`` by a constant in each row, such as a stratum's mean.
        simulated_inputs: For each input that is itself a response, the name of that response.
    """

    matrix: Matrix
    latent: LatentColumns | None = None
    inputs: Inputs = field(default_factory=dict)
    build_design_matrix: Callable[[Inputs], np.ndarray] | None = None
    simulated_inputs: Mapping[str, str] = field(default_factory=dict)

    @property
    def input_columns(self) -> frozenset[str]:
        return frozenset(self.inputs)

    @property
    def identified_matrix(self) -> Matrix:
        """The columns that the data alone must identify."""
        return self.matrix

    def build_columns(self, inputs: Inputs) -> np.ndarray:
        """Return the design matrix at `inputs`. Any that are omitted take their observed values."""
        if self.build_design_matrix is None:
            return self.matrix.values
        return self.build_design_matrix({**self.inputs, **inputs})

    def get_coefficients(self, draws: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return the coefficients, with shape (draw, column)."""
        return draws[self.name].reshape(-1, len(self.matrix.labels))


@dataclass(frozen=True, eq=False, kw_only=True)
class Intercept(Term):
    """One coefficient for each group of rows. ``codes`` gives each row's group."""

    role: Role = Role.BASELINE
    codes: np.ndarray
    size: int


@dataclass(frozen=True, eq=False, kw_only=True)
class GaussianEffect(Term):
    """A term whose ``size`` coefficients have a joint normal prior with a mean of zero.

    Attributes:
        precision: The vector's prior precision, or None for a flat prior.
        parameter_names: The name in the model of each of the precision's hyperparameters.
    """

    size: int
    precision: Precision | None
    parameter_names: Mapping[str, str]

    @property
    def sd_names(self) -> list[str]:
        """The hyperparameters that are sds in the units of the linear predictor."""
        hyperparameters = {} if self.precision is None else self.precision.hyperparameters
        return [self.parameter_names[key] for key, x in hyperparameters.items() if x.prior is None]

    def select_hyperparameters[T](self, parameter_values: Mapping[str, T]) -> dict[str, T]:
        """Return the values of the precision's hyperparameters, under the precision's names."""
        return {key: parameter_values[name] for key, name in self.parameter_names.items()}


@dataclass(frozen=True, eq=False, kw_only=True)
class PenalisedLinear(Linear, GaussianEffect):
    """Columns whose coefficients have a ``precision``, and so no entry in the table of priors."""

    unpenalised_columns: np.ndarray

    @property
    def identified_matrix(self) -> Matrix:
        return self.matrix.take(self.unpenalised_columns)


@dataclass(frozen=True, eq=False, kw_only=True)
class LatentEffect(GaussianEffect):
    """A sparse ``design_matrix``, with shape (row, level), times the coefficients."""

    role: Role = Role.LATENT
    design_matrix: SparseMatrix


@dataclass(frozen=True, eq=False, kw_only=True)
class GroupEffect(LatentEffect):
    """A normal effect for each level of a factor, such as the date.

    Attributes:
        codes: Each row's level, or -1 if it has none.
        sd: The name of the effects' sd. Without one they have a flat prior, as strata do.
        is_by_date: Whether its levels are the dates, which all areas share.
        persistence: The name of the correlation of levels that are one step apart, if they have
            one.
        steps: For each level, the steps since the level before, or infinity where a series begins.
    """

    codes: np.ndarray
    sd: str | None
    is_by_date: bool = False
    persistence: str | None = None
    steps: np.ndarray | None = None
    design_matrix: SparseMatrix = field(init=False)
    precision: Precision | None = field(init=False)
    parameter_names: Mapping[str, str] = field(init=False)

    def __post_init__(self) -> None:
        names = {"sd": self.sd, "persistence": self.persistence}
        precision = Independent(self.size) if self.steps is None else Autoregression(self.steps)
        vars(self).update(
            design_matrix=build_indicator_matrix(self.codes, self.size),
            precision=None if self.sd is None else precision,
            parameter_names={key: name for key, name in names.items() if name},
        )


def build_indicator_matrix(codes: np.ndarray, size: int) -> scipy.sparse.csr_array:
    """Return the (row, level) indicator matrix. A row whose code is -1 has no level."""
    has_level = codes >= 0
    indices, starts = codes[has_level].astype(np.int32), np.r_[0, has_level.cumsum()]
    return scipy.sparse.csr_array(
        (np.ones(len(indices)), indices, starts.astype(np.int32)), (len(codes), size)
    )


@dataclass(frozen=True, eq=False, kw_only=True)
class Trees(Term):
    """A sum of trees on ``inputs``, whose forests a fit stores under the name ``response``.

    ``predictor`` is `create_predictor` of `zoo.inference.bart.forests`, for those forests.
    """

    response: str
    inputs: np.ndarray
    input_names: list[str]
    predictor: Callable[..., Callable[[slice], np.ndarray]]


class LatentNormal(NamedTuple):
    """A latent normal variable with mean ``mean``, which the data only weakly identify."""

    name: str
    mean: Any
    sd: Any


class AreaClusters(NamedTuple):
    """Each row's area or subject, or -1 if its area has an autoregression of its own."""

    codes: np.ndarray
