"""Expectations over mediator errors that are normal with one variance, as in equation 3."""

from collections.abc import Iterator, Sequence

import numpy as np

from zoo.effects.mediation.mediators import Mediator, RiskFunction

# The quadrature's resolution, and its half-width, in sds of the mediator's error.
POINTS_PER_SD, HALF_WIDTH = 16, 9
MAX_POINT_COUNT = 20_000


class NormalErrors:
    """The fitted normal distribution, which is the same at every exposure."""

    def __init__(self, mediators: Sequence[Mediator]) -> None:
        self._mediators = mediators

    def compute_log_mgf(self, slopes: np.ndarray, levels: np.ndarray) -> np.ndarray:
        """Return ``log E[exp(slopes @ errors)]`` by draw and case: half the variance.

        ``slopes`` has shape (draw, case, mediator), and ``levels`` has each case's exposure.
        """
        loadings, total = slopes.copy(), np.zeros(slopes.shape[:2])
        for index, mediator in reversed(list(enumerate(self._mediators))):
            total += (loadings[..., index] * mediator.sd[:, None]) ** 2 / 2
            loadings[..., :index] += loadings[..., index, None] * mediator.links[:, None]
        return total

    def integrate_risks(
        self,
        chunk: slice,
        compute_risks: RiskFunction,
        mean_range: tuple[float, float],
        levels: np.ndarray,
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """For each case, yield a grid of means and the expected risk there, by draw and point.

        The integral over one mediator's error uses the trapezoid rule.
        """
        from scipy.ndimage import gaussian_filter1d

        sds = self._mediators[0].sd[chunk]
        margin = HALF_WIDTH * sds.max()
        low, high = mean_range[0] - margin, mean_range[1] + margin
        step = max(sds.min() / POINTS_PER_SD, (high - low) / MAX_POINT_COUNT)
        grid = np.arange(low, high + step, step)
        expected = np.array(
            [
                gaussian_filter1d(risks, sd / step, truncate=HALF_WIDTH)
                for risks, sd in zip(compute_risks(grid), sds, strict=True)
            ]
        )
        for case in range(len(levels)):
            yield np.broadcast_to(grid, (len(sds), len(grid))), expected[:, case]
