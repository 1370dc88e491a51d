"""A named prior, declared where it is used."""

from collections.abc import Sequence
from typing import Any

from zoo.graph.declaration import get_current_declaration
from zoo.priors import Parameter, Prior


def prior(
    name: str,
    default: Prior | float,
    meaning: str,
    *,
    units: str = "",
    dim: str | None = None,
    labels: Sequence[Any] = (),
    lower: float | None = None,
    upper: float | None = None,
) -> Any:
    """A parameter that appears in ``model.priors``, and whose prior the user can replace.

    Args:
        name: Its name in the posterior and in ``with_priors``.
        default: Its prior, unless the user gives another.
        meaning: A short description.
        units: Its units.
        dim: For a vector, the name of its dimension.
        labels: For a vector, a label for each element.
        lower: The lower bound, at which a user's prior is truncated. A bounded parameter may also
            be fixed at a constant.
        upper: The upper bound, with the same behaviour.
    """
    names = [str(label) for label in labels]
    # Only the model's author knows what the parameter multiplies, so it may be a slope.
    parameter = Parameter(name, meaning, units, dim, names, lower, upper, unit_slope=1)
    return get_current_declaration().prior(parameter, Prior.from_value(default))
