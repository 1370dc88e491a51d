"""The ratio of gamma functions in a negative binomial."""

from typing import Any

import numpy as np

from zoo.ops.base import compiled, operator

STIRLING_MIN = 14


@compiled
def _evaluate_stirling(z: float) -> tuple[float, float]:
    """Return log Γ(z) minus its constant, and its derivative, to 1e-13 for z >= STIRLING_MIN."""
    log, inverse = np.log(z), 1 / z
    s = inverse * inverse
    series = inverse * (1 / 12 - s * (1 / 360 - s * (1 / 1260 - s / 1680)))
    slope = s * (1 / 12 - s * (1 / 120 - s * (1 / 252 - s / 240)))
    return (z - 0.5) * log - z + series, log - inverse / 2 - slope


@operator(1, 1)
def compute_log_rising_factorial(
    x: np.ndarray, counts: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return ``log Γ(x + n) - log Γ(x)`` for integer ``n = counts``, and its derivative.

    It evaluates one or two logs.
    """
    values, slopes = np.empty(len(x)), np.empty(len(x))
    for row in range(len(x)):
        base, remaining = x[row], counts[row]
        product, derivative = 1.0, 0.0
        while (
            remaining > 0 and (base < STIRLING_MIN or remaining < STIRLING_MIN) and product < 1e100
        ):
            product, derivative = product * base, derivative * base + product
            base, remaining = base + 1, remaining - 1
        values[row], slopes[row] = (
            (np.log(product), derivative / product) if remaining < counts[row] else (0.0, 0.0)
        )
        if remaining > 0:
            (upper, upper_slope), (lower, lower_slope) = (
                _evaluate_stirling(base + remaining),
                _evaluate_stirling(base),
            )
            values[row] += upper - lower
            slopes[row] += upper_slope - lower_slope
    return values, slopes


@compute_log_rising_factorial.gradient
def _(inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
    if cotangents[1] is not None:
        raise NotImplementedError("The negative binomial has no second derivative here.")
    return [cotangents[0] * outputs[1]]
