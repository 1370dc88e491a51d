"""The additive terms of a model, for use inside `zoo.Model.declare`.

Each term names its priors, and returns a tensor with a value for every row of the design.
"""

from zoo.terms.distributed_lag import lagged
from zoo.terms.gmrf import gmrf
from zoo.terms.groups import autoregression, date_effects, random_intercept, within_strata
from zoo.terms.latent import latent_normal, measured
from zoo.terms.linear import intercept, linear, offset
from zoo.terms.modifier import modified
from zoo.terms.observe import observe
from zoo.terms.parameters import prior
from zoo.terms.trees import sum_of_trees

__all__ = [
    "autoregression",
    "date_effects",
    "gmrf",
    "intercept",
    "lagged",
    "latent_normal",
    "linear",
    "measured",
    "modified",
    "observe",
    "offset",
    "prior",
    "random_intercept",
    "sum_of_trees",
    "within_strata",
]
