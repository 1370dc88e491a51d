"""A block of lag coefficients with roughness penalties, whose strengths are parameters."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from zoo.design.matrix import Matrix
from zoo.graph.declaration import get_current_declaration
from zoo.graph.term import PenalisedLinear, Role
from zoo.precisions import Hyperparameter
from zoo.precisions.penalty import DiagonalPenalty
from zoo.priors import Parameter, Prior
from zoo.priors.variables import Declared
from zoo.terms.defaults import COUNT_SPREAD
from zoo.terms.gmrf import declare_hyperparameters
from zoo.terms.linear import create_matrix_data


def declare_penalised_block(
    parameter: Parameter, matrix: Matrix, penalties: Mapping[str, np.ndarray], **fields: Any
) -> Any:
    """Declare the coefficients `parameter` as a `PenalisedLinear` term with any further `fields`.

    Args:
        penalties: For "exposure", "lag" or both, each coefficient's weight in that penalty.
    """
    declaration, name = get_current_declaration(), parameter.name
    # The weak prior on every coefficient makes the unpenalised lines proper.
    weights = {"sd": np.ones(len(matrix.labels))}
    hyperparameters = {"sd": Hyperparameter("weak prior's sd", Prior.from_value(COUNT_SPREAD))}
    for margin, eigenvalues in penalties.items():
        weights[f"{margin}_sd"] = eigenvalues
        hyperparameters[f"{margin}_sd"] = Hyperparameter(f"roughness over the {margin}")
    diagonals = {key: x * matrix.scales**2 for key, x in weights.items()}
    precision = DiagonalPenalty(diagonals, hyperparameters)
    names, values = declare_hyperparameters(name, precision, name)

    declaration.pymc.add_coord(parameter.dim, parameter.labels)
    sd = precision.compute_diagonal(values, pt) ** -0.5
    coefficients = pm.Normal(name, 0, sd, dims=parameter.dim)
    declaration.declared[name] = Declared(coefficients, coefficients, {}, (0.0, sd))
    declaration.target_accept = max(declaration.target_accept, 0.9)
    data = create_matrix_data(f"{name}_design", matrix)
    tensor = data @ coefficients
    declaration.terms[tensor] = PenalisedLinear(
        name=name,
        tensor=tensor,
        role=Role.EXPOSURE,
        row_data=(data,),
        matrix=matrix,
        size=len(matrix.labels),
        precision=precision,
        parameter_names=names,
        unpenalised_columns=np.flatnonzero(sum(penalties.values()) == 0),
        **fields,
    )
    return tensor
