"""Prior distributions, and a model's table of them."""

from zoo.priors.parameter import Parameter
from zoo.priors.prior import Prior
from zoo.priors.table import Priors

__all__ = ["Parameter", "Prior", "Priors"]
