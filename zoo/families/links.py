"""Link functions, which map a response's mean to its linear predictor."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy


@dataclass(frozen=True)
class Link:
    """A link function. For a family with trials, the mean is that of one trial.

    Attributes:
        ratio_name: What ``exp`` of a difference in the linear predictor is, if it is a ratio.
        apply: Maps the mean to the linear predictor.
        invert: Maps the linear predictor to the mean.
        differentiate: Maps the linear predictor to the derivative of the mean.
        invert_tensor: `invert` for PyTensor variables.
    """

    name: str
    ratio_name: str | None
    apply: Callable[[Any], Any] = field(compare=False)
    invert: Callable[[Any], Any] = field(compare=False)
    differentiate: Callable[[Any], Any] = field(compare=False)
    invert_tensor: Callable[[Any], Any] = field(compare=False)


def _compute_logit(probability: Any) -> Any:
    return scipy.special.logit(probability)


def _compute_logistic(eta: Any) -> Any:
    return scipy.special.expit(eta)


def _differentiate_logistic(eta: Any) -> Any:
    return _compute_logistic(eta) * _compute_logistic(-eta)


LOG = Link("log", "Relative risk", np.log, np.exp, np.exp, pt.exp)
LOGIT = Link(
    "logit", "Odds ratio", _compute_logit, _compute_logistic, _differentiate_logistic, pt.sigmoid
)
IDENTITY = Link("identity", None, np.positive, np.positive, np.ones_like, pt.as_tensor)
