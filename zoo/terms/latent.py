"""A latent normal variable, and direct measurements of it."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm

from zoo.graph.declaration import Observations, get_current_declaration
from zoo.graph.term import LatentNormal


def latent_normal(
    name: str,
    mean: Any,
    sd: Any,
    *,
    dims: tuple[str, ...],
    about: str,
    undefined: np.ndarray | None = None,
) -> Any:
    """A normal variable that the data only weakly identify, such as an unmeasured exposure.

    It is sampled non-centred, and a simulation redraws it. A fit holds NaN where ``undefined``.
    ``about`` describes its mean and sd, for the printed equations.
    """
    declaration, variable = get_current_declaration(), pm.Normal(name, mean, sd, dims=dims)
    declaration.features.append(LatentNormal(name, mean, sd))
    declaration.equations.append(f"{name}[{', '.join(dims)}] ~ Normal({about})")
    declaration.float32_variables[name] = undefined
    declaration.redraw(variable)
    return variable


def measured(name: str, mean: Any, sd: Any, values: np.ndarray) -> Any:
    """Normal measurements that are not rows of the design. LOO does not score them."""
    declaration = get_current_declaration()
    variable = pm.Normal(name, mean, sd, observed=pm.Data(f"{name}_values", values))
    index = pd.RangeIndex(len(values))
    declaration.observations[name] = Observations(f"{name}_measurement", index, values)
    declaration.redraw(variable)
    return variable
