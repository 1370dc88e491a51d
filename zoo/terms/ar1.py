"""The stationary first-order autoregression, which decays over any gap in its series."""

from typing import Any

import numpy as np
import pytensor.tensor as pt
from pytensor import shared

from zoo.precisions.autoregression import compute_innovation_parameters, index_distinct_gaps
from zoo.priors.custom import CustomDistribution


def declare(name: str, sd: Any, persistence: Any, steps: np.ndarray, dim: str) -> Any:
    """Declare an AR(1). ``steps`` is each value's distance from the previous one, or infinity."""
    gaps, gap_indices = map(shared, index_distinct_gaps(steps))
    return CustomDistribution(
        *(name, sd, persistence, gaps, gap_indices),
        logp=_compute_logp,
        random=draw_series,
        support_point=_build_support_point,
        signature="(),(),(gaps),(n)->(n)",
        class_name="AR1",
        dims=dim,
    )


def _build_support_point(
    rv: Any, size: Any, sd: Any, persistence: Any, gaps: Any, gap_indices: Any
) -> Any:
    return pt.zeros(gap_indices.shape)


def _compute_logp(value: Any, sd: Any, persistence: Any, gaps: Any, gap_indices: Any) -> Any:
    coefficient, variance = compute_innovation_parameters(sd, persistence, gaps, pt)
    errors = value[1:].inc(-coefficient[gap_indices[1:]] * value[:-1])
    counts = pt.zeros(gaps.shape[0] + 1)[gap_indices].inc(1)
    squares = (errors**2 * (1 / variance)[gap_indices]).sum()
    return -(squares + (counts * pt.log(2 * np.pi * variance)).sum()) / 2


def draw_series(
    sd: Any, persistence: Any, gaps: np.ndarray, gap_indices: np.ndarray, rng: Any, size: Any = None
) -> np.ndarray:
    from zoo.ops.recursions import solve_lower_bidiagonal

    gaps, gap_indices = (x.reshape(-1)[: x.shape[-1]] for x in (gaps, gap_indices))
    shape = np.broadcast_shapes(np.shape(sd), np.shape(persistence), tuple(size or ()))
    sd, persistence = np.broadcast_to(sd, shape), np.broadcast_to(persistence, shape)
    series = rng.standard_normal((*shape, len(gap_indices)))
    for index in np.ndindex(shape):
        coefficient, variance = compute_innovation_parameters(sd[index], persistence[index], gaps)
        errors = series[index] * np.sqrt(variance)[gap_indices]
        series[index] = solve_lower_bidiagonal.loop(errors, coefficient[gap_indices[1:]])
    return series
