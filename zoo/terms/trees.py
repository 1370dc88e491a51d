"""Bayesian additive regression trees (BART), as the mean of a measurement."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from zoo.graph.declaration import get_current_declaration
from zoo.graph.term import Trees
from zoo.priors import Parameter, Prior

DEFAULT_PRIOR = Prior("BART", alpha=0.95, beta=2, k=2)


def sum_of_trees(
    response: str, column: str, inputs: Mapping[str, np.ndarray], trees: int = 200
) -> Any:
    """A sum of trees under Chipman, George and McCulloch's prior, named ``{response}_mean``.

    Args:
        response: The name under which `observe` will take the measurement.
        column: The measurement's column, whose range scales the prior.
        inputs: The values that the trees may split on, by name.
        trees: The number of trees.
    """
    from zoo.inference.bart import forests, variable

    declaration, name = get_current_declaration(), f"{response}_mean"
    design, training = declaration.design, declaration.design.training_rows
    meaning = f"mean of {column}, a sum of {trees} trees"
    prior = declaration.resolve(Parameter(name, meaning, f"units of {column}"), DEFAULT_PRIOR)
    names = design.choices.get_or_compute(
        "estimates",
        f"inputs of {name}",
        lambda: [key for key, values in inputs.items() if np.ptp(values[training])],
    )
    values = np.column_stack([inputs[key] for key in names])
    hyperparameters = {key: float(number) for key, number in prior.parameters.items()}
    tensor = variable.declare(
        name, values[training], design[column][training], trees, "row", **hyperparameters
    )
    if len(training) < len(design):
        # A held-out row is predicted from the stored forests, and never from this tensor.
        tensor = pt.zeros(len(design))[pm.Data(f"{name}_rows", training)].set(tensor)
    inputs_text = ", ".join(dict.fromkeys(key.split("[")[0] for key in names))
    declaration.terms[tensor] = Trees(
        name=name,
        tensor=tensor,
        text=f"BART({inputs_text})",
        response=response,
        inputs=values,
        input_names=names,
        predictor=lambda draws, *rest: forests.create_predictor(
            forests.select_response(draws, response), *rest
        ),
    )
    return tensor
