"""Conversion of `Prior.relative_risk` to a prior on a parameter's own coefficients."""

import numpy as np

from zoo.priors.parameter import Parameter
from zoo.priors.prior import Prior


def contains_relative_risk(prior: Prior | None) -> bool:
    if prior is None:
        return False
    nested = [value for value in prior.parameters.values() if isinstance(value, Prior)]
    return prior.per is not None or any(map(contains_relative_risk, nested))


def format_relative_risk_error(name: str, reason: str) -> str:
    return (
        f"Prior.relative_risk cannot be the prior of {name}: {reason}. Pass a distribution of its "
        f"own values in priors=, such as {{{name!r}: zoo.Prior('Normal', sigma=...)}}."
    )


def convert_relative_risk(prior: Prior, parameter: Parameter) -> Prior:
    """Convert a relative-risk prior to the coefficients of `parameter`. Others are unchanged."""
    if not contains_relative_risk(prior) or parameter.unit_slope == 1:
        return prior
    if parameter.unit_slope is None:
        reason = f"it is not a log relative risk per unit ({parameter.meaning})"
        raise ValueError(format_relative_risk_error(parameter.name, reason))
    if prior.per is None:
        reason = "on a spline it cannot be nested in another prior"
        raise ValueError(format_relative_risk_error(parameter.name, reason))
    mean = prior.parameters["mu"] * np.array(parameter.unit_slope)
    return Prior("Normal", mu=mean, sigma=prior.parameters["sigma"])
