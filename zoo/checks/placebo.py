"""Placebo test: the false positive rate when the exposure is shifted in time."""

import html
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
import scipy
import xarray as xr

from zoo.arguments import validate_integer
from zoo.checks.placebo_exposures import PlaceboFactory
from zoo.effects.lags.relative_risk import relative_risk
from zoo.effects.lags.response import exposure_response
from zoo.effects.mediation.natural import mediation_effects
from zoo.effects.result import Effects
from zoo.fits.record import get_cached_model
from zoo.model import Model
from zoo.parallel.batch import FitsFailed, fit_many
from zoo.plots.placebo import plot_placebo
from zoo.spatial.monitors.design import MonitoredDesign
from zoo.terms.lags import CrossBasis
from zoo.terms.mediator import MediatorTerm

# The test fails if the one-sided p-value of the false positive count is below this level.
SIGNIFICANCE = 0.025


@dataclass(frozen=True, eq=False, repr=False)
class Placebo:
    """The result of `placebo_test`.

    Attributes:
        table: A row for each shift and effect: the ``shift`` in monitored dates, the effect's
            labels, its ``mean``, ``lower`` and ``upper``, its ``z`` score, and whether it is a
            ``false_finding``.
        ci_prob: The probability that the intervals claim.
    """

    table: pd.DataFrame
    ci_prob: float

    @property
    def false_findings(self) -> float:
        """The share of intervals that exclude no effect. It should be 5%."""
        return float(self.table["false_finding"].mean())

    @property
    def z_sd(self) -> float:
        """The spread of the z-scores about zero. It should be 1."""
        return float(np.sqrt(np.mean(self.table["z"] ** 2)))

    @property
    def effective_shifts(self) -> float:
        """The effective number of independent shifts, given that adjacent ones are correlated."""
        z = self.table["z"].to_numpy().reshape(self.table["shift"].nunique(), -1)
        shift_count, inflation = len(z), 1.0
        for lag in range(1, shift_count // 4 + 1):
            # For normals, corr(x², y²) = corr(x, y)². Sampling error adds 1 / n to its estimate.
            correlation = np.mean(z[lag:] * z[:-lag], axis=0) / np.mean(z**2, axis=0)
            inflation += 2 * (np.mean(correlation**2) - 1 / (shift_count - lag))
        return shift_count / max(1.0, inflation)

    @property
    def interval(self) -> tuple[float, float]:
        """Clopper and Pearson's 95% interval for the share, from the effective number of shifts."""
        shift_count = self.effective_shifts
        false_count = self.false_findings * shift_count
        low = (
            scipy.special.betaincinv(false_count, shift_count - false_count + 1, SIGNIFICANCE)
            if false_count
            else 0.0
        )
        high = scipy.special.betaincinv(
            false_count + 1, shift_count - false_count, 1 - SIGNIFICANCE
        )
        return float(low), float(high if false_count < shift_count else 1.0)

    @property
    def ok(self) -> bool:
        """Whether chance could explain the share of false findings."""
        return self.interval[0] <= 1 - self.ci_prob

    def plot(self, ax: Any = None) -> Any:
        """The z-scores by shift, and beside a standard normal's. Returns the two axes."""
        return plot_placebo(self.table["shift"], self.table["z"], self.ci_prob, ax)

    def __repr__(self) -> str:
        low, high = self.interval
        verdict = "That is within chance, so this test finds no fault in the intervals."
        if not self.ok:
            verdict = (
                "That is more than chance allows, so the intervals are too narrow or the estimate "
                "is confounded by season. Keep autocorrelation=True, and give time and season more "
                "terms."
            )
        return (
            f"With the exposure moved to {self.table['shift'].nunique()} other times (worth "
            f"{self.effective_shifts:.0f} independent ones), {self.false_findings:.0%} of the "
            f"{self.ci_prob:.0%} intervals exclude no effect (95% interval {low:.0%} to "
            f"{high:.0%}), where {1 - self.ci_prob:.0%} should. The z-scores have an sd of "
            f"{self.z_sd:.2f}, where 1 is right. {verdict}"
        )

    def _repr_html_(self) -> str:
        return f"<p>{html.escape(repr(self))}</p>"


def placebo_test(
    model: Model,
    shifts: int = 80,
    *,
    effect: Callable[[xr.DataTree], Effects] | None = None,
    **options: Any,
) -> Placebo:
    """Refit the model repeatedly, with its exposure shifted in time.

    The exposure, less three annual harmonics, is moved through time by at least 100 days. Mediators
    move with it. It cannot have caused the counts, so 5% of its 95% intervals should exclude no
    effect. Months with no exposure are skipped. If the exposure's knots are fixed values, the
    shifted exposure is mapped onto the original's quantiles.

    Args:
        model: A declared model.
        shifts: How many shifts, evenly spaced over the series.
        effect: The helper that turns a fit into ratios. By default it takes the cumulative relative
            risk, a curve at the 0.05 and 0.95 quantiles, or the direct and indirect effects at
            0.95.
        **options: Arguments of `fit_many` and ``fit``. By default each fit is one chain of 1,000
            draws, by ``method="laplace"`` where the model allows that.

    Raises:
        KeyboardInterrupt: On Ctrl-C. Its ``finished``, like that of `FitsFailed`, is the `Placebo`
            of the completed shifts, or None if there are none.
    """
    if not isinstance(model, Model):
        raise ValueError("placebo_test takes a declared model, and not a fit.")
    validate_integer("shifts", shifts, 10)
    placebos = PlaceboFactory(model)
    lengths = placebos.choose_shifts(shifts)
    is_latent = isinstance(model.design, MonitoredDesign)
    defaults: dict[str, Any] = {
        "chains": 1,
        "method": "auto" if is_latent else "laplace",
        "random_seed": 0,
    }
    # Each model is declared in the worker that fits it.
    models: Any = {str(length): partial(placebos.build_shifted_model, length) for length in lengths}
    try:
        results = fit_many(models, effect=partial(_compute_z_scores, effect), **defaults | options)
    except (KeyboardInterrupt, FitsFailed) as error:
        finished = vars(error).get("finished")
        vars(error)["finished"] = _combine_shifts(finished) if finished else None
        raise
    return _combine_shifts(results)


def _combine_shifts(results: Mapping[str, tuple[pd.DataFrame, float]]) -> Placebo:
    table = pd.concat({int(name): rows for name, (rows, _) in results.items()}, names=["shift"])
    _, ci_prob = next(iter(results.values()))
    return Placebo(table.reset_index("shift").reset_index(drop=True), ci_prob)


def _compute_z_scores(effect: Any, fit: xr.DataTree) -> tuple[pd.DataFrame, float]:
    declaration, row_filter = get_cached_model(fit).declaration, None
    if effect is not None:
        effects = effect(fit)
    elif declaration.find(MediatorTerm):
        effects, row_filter = mediation_effects(fit, quantiles=0.95), "effect in ['PNDE', 'TNIE']"
    elif curves := declaration.find(CrossBasis):
        effects = exposure_response(fit, quantiles=[0.05, 0.95], exposure=curves[0].exposure)
    else:
        effects, row_filter = relative_risk(fit), "lag == 'cumulative'"
    if effects.scale != "ratio":
        raise ValueError("The placebo test takes ratios, such as those of zoo.relative_risk.")
    log_ratios = np.log(effects.draws.values.reshape(-1, len(effects.table)))
    table = effects.table.assign(z=log_ratios.mean(axis=0) / log_ratios.std(axis=0).clip(1e-300))
    table["false_finding"] = (table.lower > 1) | (table.upper < 1)
    table = table[table.sd > 0]
    if row_filter is not None:
        table = table.query(row_filter)
    return table.drop(columns=["median", "sd", "p_above_null", "ess", "r_hat"]), effects.ci_prob
