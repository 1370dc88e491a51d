"""The cumulative curve of an exposure: from one fit, or from pooling."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from zoo.design.splines import Basis
from zoo.effects.context import Exposure, LaggedFitContext
from zoo.effects.contrasts import Contrasts
from zoo.effects.lags.log_ratios import PredictorLogRatios
from zoo.effects.result import Effects
from zoo.terms.lags import LagTerms

CURVE_QUANTILES = np.r_[1, 2, 3, 5, 7, 10, 15, 20:990:20, 985, 990, 993, 995, 997, 998, 999] / 1000
# Few days inform a spline's tails, so the search for the minimum is limited to these quantiles.
SEARCH_QUANTILES = (0.01, 0.99)
LEAST_RISK = "least_risk"
POOLED, TOTAL = "pooled", "total"


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BaseCurve(ABC):
    """The log ratio over all lags, as a function of the exposure.

    Attributes:
        create_effects: Builds a result from draws, as `FitContext.create_effects` does.
        is_classical: Whether the analysis makes R's assumptions, so that burdens follow R too.
        ratio_name: What the ratio is, such as "Odds ratio".
    """

    outcome: str
    exposure: Exposure
    create_effects: Callable[..., Effects]
    is_classical: bool
    ratio_name: str = "Relative risk"

    GRID_SIZE: ClassVar[int] = 400

    @abstractmethod
    def compute_log_ratios(self, x: np.ndarray, reference: float) -> np.ndarray:
        """Return the log ratios of `x` against `reference`, with shape (draw, value)."""

    def compute_mean_log_ratios(self, x: np.ndarray, reference: float) -> np.ndarray:
        return self.compute_log_ratios(x, reference).mean(axis=0)

    def compute_error_curves(self, x: np.ndarray) -> np.ndarray:
        """Return draws of the estimation error that biases a search for the minimum over `x`."""
        log_ratios = self.compute_log_ratios(x, x[0])
        return log_ratios - log_ratios.mean(axis=0)

    def create_search_grid(self, between: Any = SEARCH_QUANTILES) -> np.ndarray:
        low, high = Contrasts.choose(self.exposure, between).values[[0, -1]]
        return np.linspace(low, high, self.GRID_SIZE)

    def find_least_risk(self, between: Any = SEARCH_QUANTILES) -> tuple[float, list[str]]:
        """Return the minimum of the posterior mean curve, and a caution if it is at a limit."""
        x = self.create_search_grid(between)
        index = np.argmin(self.compute_mean_log_ratios(x, x[0]))
        if 0 < index < len(x) - 1:
            return float(x[index]), []
        name = self.exposure.name
        caution = f"the risk is lowest at an end of the search, {name} of {x[index]:.4g}."
        return float(x[index]), [caution]

    def __repr__(self) -> str:
        return (
            f"A cumulative curve of {self.outcome} against {self.exposure.name}. Give it to "
            "zoo.exposure_response, zoo.least_risk or zoo.attributable."
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Curve(BaseCurve):
    """A curve in the span of ``basis``, whose ``coefficients`` have shape (draw, column)."""

    basis: Basis
    coefficients: np.ndarray

    def compute_log_ratios(self, x: np.ndarray, reference: float) -> np.ndarray:
        return self.coefficients @ self.basis.evaluate_difference(x, reference).T

    def compute_mean_log_ratios(self, x: np.ndarray, reference: float) -> np.ndarray:
        return self.basis.evaluate_difference(x, reference) @ self.coefficients.mean(axis=0)

    def compute_error_curves(self, x: np.ndarray) -> np.ndarray:
        return self.compute_estimation_errors() @ self.basis(x).T

    def compute_estimation_errors(self) -> np.ndarray:
        """Return draws of the coefficients' estimation error."""
        return self.coefficients - self.coefficients.mean(axis=0)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PredictorCurve(BaseCurve):
    """A curve from the whole linear predictor, which is declared again at each exposure."""

    column: str
    log_ratios: PredictorLogRatios

    GRID_SIZE: ClassVar[int] = 100

    def compute_log_ratios(self, x: np.ndarray, reference: float) -> np.ndarray:
        sustained = self.log_ratios.compute_sustained(self.column, np.r_[reference, x])
        return sustained[:, 1:] - sustained[:, :1]


def create_curve(context: LaggedFitContext, terms: LagTerms | None = None) -> BaseCurve:
    """Return a fit's cumulative curve, for `terms` or else its one selected exposure."""
    terms = terms or context.only_terms
    fields: dict[str, Any] = {
        "outcome": context.outcome_name,
        "exposure": context.create_exposure(terms.exposure, terms.values),
        "create_effects": context.create_effects,
        "is_classical": is_classical(context.model),
        "ratio_name": context.ratio_name,
    }
    if isinstance(context.log_ratios, PredictorLogRatios):
        return PredictorCurve(column=terms.exposure, log_ratios=context.log_ratios, **fields)
    coefficients = terms.compute_cumulative_coefficients(context.draws, context.modifiers)
    return Curve(basis=terms.exposure_basis, coefficients=coefficients, **fields)


class CurveCollection(ABC):
    """A pooled curve and each city's curve. `zoo.pool` returns an implementation."""

    @abstractmethod
    def __getitem__(self, city: Any) -> Curve:
        """Return a city's curve, or for `POOLED` the pooled curve."""

    @abstractmethod
    def __iter__(self) -> Iterator[str]:
        """Iterate over the cities' names."""

    @abstractmethod
    def effects(self, subject: str, *arguments: Any, **layout: Any) -> Effects:
        """As `FitContext.create_effects`. `subject` names the curve in the description."""


type HasCurve = xr.DataTree | CurveCollection | Curve


def get_curve(
    item: HasCurve, modifier_value: float | str | None = None, exposure: str | None = None
) -> BaseCurve:
    """Return a fit's cumulative curve, the pooled one, or a city's shrunken one."""
    if not isinstance(item, CurveCollection | Curve):
        return create_curve(LaggedFitContext(item, modifier_value, exposure))
    return get_pooled_curve(item, modifier_value, exposure)


def get_pooled_curve(
    item: CurveCollection | Curve, modifier_value: float | str | None, exposure: str | None
) -> Curve:
    if modifier_value is not None or exposure is not None:
        raise ValueError(
            "Pooled curves have one exposure and no modifier, so they take no exposure or "
            "modifier_value."
        )
    return item[POOLED] if isinstance(item, CurveCollection) else item


def is_classical(model: Any) -> bool:
    """Return whether `model` takes days to be independent, as R and the papers do."""
    return not model.setting("autocorrelation")
