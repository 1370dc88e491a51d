"""Recursions over days that factorise and solve a tridiagonal matrix."""

from typing import Any

import numpy as np

from zoo.ops.base import operator


@operator(1)
def solve_upper_bidiagonal(x: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
    """``out[i] = x[i] + multipliers[i] * out[i + 1]``."""
    out = x.copy()
    for index in range(len(x) - 2, -1, -1):
        out[index] += multipliers[index] * out[index + 1]
    return out


@operator(1)
def solve_lower_bidiagonal(x: np.ndarray, multipliers: np.ndarray) -> np.ndarray:
    """``out[i + 1] = x[i + 1] + multipliers[i] * out[i]``."""
    out = x.copy()
    for index in range(len(x) - 1):
        out[index + 1] += multipliers[index] * out[index]
    return out


@operator(1)
def compute_pivots(diagonal: np.ndarray, off_diagonal: np.ndarray) -> np.ndarray:
    """Return D in the LDLᵀ factorisation of a symmetric tridiagonal matrix."""
    out = diagonal.copy()
    for index in range(len(off_diagonal)):
        out[index + 1] -= off_diagonal[index] ** 2 / out[index]
    return out


@solve_upper_bidiagonal.gradient
def _(inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
    adjoint = solve_lower_bidiagonal(cotangents[0], inputs[1])
    return [adjoint, adjoint[:-1] * outputs[0][1:]]


@solve_lower_bidiagonal.gradient
def _(inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
    adjoint = solve_upper_bidiagonal(cotangents[0], inputs[1])
    return [adjoint, adjoint[1:] * outputs[0][:-1]]


@compute_pivots.gradient
def _(inputs: Any, outputs: Any, cotangents: Any) -> list[Any]:
    ratios = inputs[1] / outputs[0][:-1]
    adjoint = solve_upper_bidiagonal(cotangents[0], ratios**2)
    return [adjoint, -2 * ratios * adjoint[1:]]
