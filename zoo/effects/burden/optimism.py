"""Optimism: the expected true curve minus the estimated curve, at the estimated minimum.

The estimate is Breiman's little bootstrap: perturb the curve by a fraction of an estimation error,
find its minimum, and average the error there, divided by that fraction.
"""

from dataclasses import dataclass

import numpy as np

from zoo.effects.context import LaggedFitContext
from zoo.effects.lags.curve import BaseCurve, Curve
from zoo.graph.draws import Draws
from zoo.terms.random_slopes import AreaSlopes

# In standard errors. With no true effect, it leaves 1 - 1 / sqrt(1 + 0.5**2) = 11% of the
# optimism. A smaller scale leaves less, but adds variance.
PERTURBATION_SCALE = 0.5
# The variation between draws needs fewer perturbations and grid points than the mean does.
PERTURBATIONS_PER_DRAW, GRID_STRIDE = 50, 7
# An estimated log relative risk above this multiple of the optimism takes the full correction.
SATURATION_MULTIPLE = 2


@dataclass(frozen=True)
class OptimismCorrection:
    """The term subtracted from the log relative risks against the point of least risk.

    At that point the log relative risk is exactly zero and needs no correction. So the correction
    grows in proportion to the estimate, up to a constant, and averages to the optimism.

    Attributes:
        optimism: The result of `estimate_optimism`.
        profile: The correction at each exposure of `grid`, divided by the optimism.
    """

    optimism: np.ndarray
    grid: np.ndarray
    profile: np.ndarray

    @classmethod
    def create(
        cls, curve: BaseCurve, reference: float, exposures: np.ndarray
    ) -> OptimismCorrection:
        """`exposures` are the values over which the burden is summed."""
        optimism = estimate_optimism(curve)
        grid = np.linspace(exposures.min(), exposures.max(), curve.GRID_SIZE)
        grid = np.unique([*grid, reference])
        estimate = curve.compute_mean_log_ratios(grid, reference)
        profile = estimate.clip(0, SATURATION_MULTIPLE * max(optimism.mean(), 0))
        average = np.interp(exposures, grid, profile).mean()
        return cls(optimism, grid, profile / average if average > 0 else profile)

    def evaluate_profile(self, x: np.ndarray) -> np.ndarray:
        return np.interp(x, self.grid, self.profile)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class AreaWeightedCurve(Curve):
    """The average area's curve, with the estimation error of the case-weighted mean over areas.

    A burden uses each area's own curve, in which the uncertainty between areas largely cancels.
    ``deviations`` is the weighted mean of each term of ``slopes``, with shape (draw, term).
    """

    slopes: AreaSlopes
    deviations: np.ndarray

    @classmethod
    def from_curve(
        cls, curve: Curve, context: LaggedFitContext, slopes: AreaSlopes
    ) -> AreaWeightedCurve:
        draws, codes = Draws(context.draws), slopes.areas.get_indexer(context.design.area)
        cases = np.bincount(codes, context.outcome.observed, len(slopes.areas))
        deviations = np.column_stack(
            [x @ cases / cases.sum() for x in slopes.get_deviations(draws)]
        )
        return cls(**vars(curve), slopes=slopes, deviations=deviations)

    def compute_error_curves(self, x: np.ndarray) -> np.ndarray:
        history = np.repeat(x[:, None], len(self.slopes.lag_terms.lags), axis=1)
        errors = self.deviations - self.deviations.mean(axis=0)
        return super().compute_error_curves(x) + errors @ self.slopes.build_columns(history, x[0]).T


def estimate_optimism(curve: BaseCurve) -> np.ndarray:
    """Return the optimism by draw. Its mean is the estimate at the posterior mean curve.

    The estimate depends on the curve's shape, so it is repeated at each draw's shape. Without
    that variation, intervals about a nearly flat curve cover only 80% of the time.
    """
    x = curve.create_search_grid()
    mean_curve, errors = curve.compute_mean_log_ratios(x, x[0]), curve.compute_error_curves(x)
    (estimate,) = _run_little_bootstrap(mean_curve[None], errors)
    errors = np.ascontiguousarray(errors[:, ::GRID_STRIDE])
    perturbations = errors[:: max(1, len(errors) // PERTURBATIONS_PER_DRAW)]
    by_draw = _run_little_bootstrap(mean_curve[::GRID_STRIDE] + errors, perturbations)
    return estimate + by_draw - by_draw.mean()


def _run_little_bootstrap(curves: np.ndarray, errors: np.ndarray) -> np.ndarray:
    """Return the optimism of each row of `curves`. Both arrays have the grid as their last axis."""
    total = np.zeros(len(curves))
    for error in (*errors, *-errors):
        total -= error[np.argmin(curves + PERTURBATION_SCALE * error, axis=1)]
    return total / (2 * len(errors) * PERTURBATION_SCALE)
