"""The result of pooling many cities' exposure-response curves."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from zoo.arguments import format_suggestion
from zoo.design.splines import LINE, Basis
from zoo.effects.builder import EffectsBuilder
from zoo.effects.burden.days import Days
from zoo.effects.burden.shrunken_curve import ShrunkenCurve
from zoo.effects.context import Exposure
from zoo.effects.contrasts import Contrasts
from zoo.effects.increments import format_increment, resolve_increment
from zoo.effects.lags.curve import CURVE_QUANTILES, POOLED, Curve, CurveCollection
from zoo.effects.result import SUMMARIES, Effects, compute_percentiles
from zoo.effects.units import Variable, encode_variables
from zoo.plots.intervals import plot_intervals, write_cautions
from zoo.pooling.pooled_effects import (
    HETEROGENEITY_DESCRIPTION,
    PREDICTORS_DESCRIPTION,
    Pooled,
    PooledBuilder,
    PoolingMetadata,
    compute_normal_intervals,
    parse_predictor_values,
)

TABLE_QUANTILES = [0.01, 0.1, 0.9, 0.99]


@dataclass(frozen=True, eq=False)
class CityCurve:
    """A city's first-stage estimate, as coefficients of ``basis``. An export has no ``days``."""

    basis: Basis
    exposure_values: np.ndarray
    mean: np.ndarray
    covariance: np.ndarray
    days: Days | None
    row_count: int = 1  # its weight in the pooled quantiles, which only pooling reads


@dataclass(frozen=True, kw_only=True)
class CurveMetadata:
    """The names that pooled curves display, and whether the analysis makes R's assumptions."""

    outcome: str
    exposure_column: str
    exposure_name: str
    exposure_label: str  # with its unit
    exposure_unit: str
    condition: str  # a sentence that names the other exposures in the model, if any
    is_classical: bool


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class PooledCurves(CurveCollection):
    """The pooled cumulative curve, and with ``pooled[city]`` each city's shrunken one.

    Both can replace a fit in `exposure_response`, `least_risk` and `attributable`, and a line
    can in `relative_risk`. The table shows four quantiles against the median, or a line's relative
    risk for an interquartile range. ``heterogeneity`` and ``predictors`` are as in `Pooled`.
    """

    pooling: PoolingMetadata
    metadata: CurveMetadata
    cities: Mapping[str, CityCurve]
    basis: Basis  # of the pooled curve
    exposure_values: np.ndarray  # from which the pooled curve's quantiles are taken
    regression_draws: np.ndarray  # by draw, intercept or predictor, and coefficient
    city_draws: np.ndarray  # by draw, city and coefficient of that city's basis
    heterogeneity_draws: np.ndarray  # tau and I2, by draw

    def __getitem__(self, city: Any) -> Curve:
        name, metadata = str(city), self.metadata
        create_exposure = partial(
            Exposure, metadata.exposure_name, metadata.exposure_label, metadata.exposure_unit
        )
        common_fields: dict[str, Any] = {
            "outcome": metadata.outcome,
            "is_classical": metadata.is_classical,
            "ratio_name": self.pooling.ratio_name,
        }
        if name == POOLED:
            return Curve(
                exposure=create_exposure(self.exposure_values),
                basis=self.basis,
                coefficients=self.regression_draws[:, 0],
                create_effects=partial(self.effects, "The pooled curve."),
                **common_fields,
            )
        if name not in self.cities:
            raise KeyError(f"No city is named {name!r}.{format_suggestion(name, self.cities)}")
        city_curve = self.cities[name]
        return ShrunkenCurve(
            exposure=create_exposure(city_curve.exposure_values),
            basis=city_curve.basis,
            coefficients=self.city_draws[:, list(self.cities).index(name)],
            create_effects=partial(self.effects, f"The shrunken curve of {name}."),
            days=city_curve.days,
            pooled_slopes=self.regression_draws,
            **common_fields,
        )

    def __iter__(self) -> Any:
        return iter(self.cities)

    def effects(
        self,
        subject: str,
        values: np.ndarray,
        dims: list[str],
        labels: Mapping[str, Any],
        description: str,
        ci_prob: float,
        contrast: Mapping[str, Any] | None = None,
        **layout: Any,
    ) -> Effects:
        """As `FitContext.create_effects`. ``subject`` names the curve in the description."""
        description = self._format_description(subject, description)
        return self._builder.build(values, dims, labels, description, ci_prob, contrast, **layout)

    def _format_description(self, subject: str, description: str) -> str:
        return f"{self.pooling.description}. {subject} {description}{self.metadata.condition}"

    @cached_property
    def _builder(self) -> EffectsBuilder:
        metadata = self.metadata
        variable = Variable.from_values(
            metadata.exposure_column,
            metadata.exposure_name,
            metadata.exposure_unit,
            self.exposure_values,
        )
        if days := next(iter(self.cities.values())).days:
            variable = variable.with_time_units(days.time_index, days.lag_unit)
        return self.pooling.create_builder({"variables": encode_variables([variable])})

    @cached_property
    def summary(self) -> Pooled:
        """The effects that the table shows."""
        return self._summarize_by_city(TABLE_QUANTILES, 0.5)

    @property
    def table(self) -> pd.DataFrame:
        return self.summary.table

    @property
    def draws(self) -> xr.DataArray:
        return self.summary.draws

    @property
    def unpooled(self) -> pd.DataFrame:
        return self.summary.unpooled

    @property
    def predictors(self) -> Effects | None:
        return self.summary.predictors

    @property
    def caption(self) -> str:
        return self.summary.caption

    @property
    def cautions(self) -> list[str]:
        return self.pooling.cautions

    @cached_property
    def heterogeneity(self) -> Effects:
        description = (
            "Tau is the root mean square, over exposures, of a city's departure in log risk."
        )
        if self.basis == LINE:
            description = (
                f"Tau is the sd of the log {self.pooling.ratio_name.lower()} per unit of "
                f"{self.metadata.exposure_name}."
            )
        return self.pooling.build_heterogeneity(
            self._builder,
            self.heterogeneity_draws,
            self._format_description(HETEROGENEITY_DESCRIPTION, description),
        )

    def predict(self, values: Any) -> Effects:
        """The pooled rows of the table at chosen values of the predictors, as `Pooled.predict`."""
        return self.summary.predict(values)

    def predict_curve(self, values: Any) -> Curve:
        """The pooled curve at one value of the predictors, for `exposure_response` and the like."""
        x, labels = parse_predictor_values(self.pooling.predictor_coding, values)
        if len(x) > 1:
            raise ValueError(f"predict_curve takes one value of each predictor; got {values!r}.")
        return replace(
            self[POOLED],
            coefficients=x[0] @ self.regression_draws,
            create_effects=partial(self.effects, f"The pooled curve at {labels[0]}."),
        )

    def wide(self, digits: int | None = None) -> pd.DataFrame:
        return self.summary.wide(digits)

    def plot(
        self,
        exposure_quantile: float | None = None,
        reference_quantile: float = 0.5,
        ax: Any = None,
    ) -> Any:
        """The pooled curve over the shrunken ones, or a forest plot of one quantile or a line."""
        if self.basis == LINE and exposure_quantile is None:
            return self.summary.plot(ax=ax)
        if exposure_quantile is not None:
            point = self._summarize_by_city([exposure_quantile], reference_quantile, as_line=False)
            return point.plot(ax=ax)
        lines = {}
        for name in [*self.cities, POOLED]:
            curve = self[name]
            contrasts = Contrasts.choose(
                curve.exposure, CURVE_QUANTILES, None, None, reference_quantile
            )
            risks = np.exp(curve.compute_log_ratios(contrasts.values, contrasts.reference))
            medians = np.median(risks, axis=0)
            lines[name] = pd.DataFrame(
                {"city": name, "exposure": contrasts.values, "mean": medians}
            )
        tail = (1 - self.pooling.ci_prob) / 2
        lower, upper = np.quantile(risks, [tail, 1 - tail], axis=0)
        y_label = contrasts.format_ratio_label(self.pooling.ratio_name)
        axis = plot_intervals(
            lines.pop(POOLED).assign(lower=lower, upper=upper),
            x="exposure",
            x_label=contrasts.label,
            y_label=f"{y_label} ({100 * self.pooling.ci_prob:g}% interval)",
            null=1,
            series="city",
            behind=pd.concat(lines),
            percentiles=compute_percentiles(self.exposure_values),
            ax=ax,
        )
        return write_cautions(axis, self.cautions)

    def _summarize_by_city(
        self, quantiles: Any, reference_quantile: float, as_line: bool = True
    ) -> Pooled:
        pooling, curves = self.pooling, [self[name] for name in (POOLED, *self.cities)]
        if self.basis == LINE and as_line:
            builder, differences, contrast_text = self._define_increment_contrasts()
        else:
            builder, differences, contrast_text = self._define_quantile_contrasts(
                curves, quantiles, reference_quantile
            )
        description = (
            f"{pooling.ratio_name} of {self.metadata.outcome} over all lags, {contrast_text}."
        )
        pairs = zip(curves, differences, strict=True)
        log_ratios = np.stack([curve.coefficients @ rows.T for curve, rows in pairs], axis=1)
        subject = "The pooled effect, then each city's shrunken one."
        city_effects = builder.build_city_effects(
            log_ratios, list(self.cities), self._format_description(subject, description)
        )
        predictors = builder.build_predictor_effects(
            self.regression_draws[:, 1:] @ differences[0].T,
            pooling.predictor_names,
            self._format_description(PREDICTORS_DESCRIPTION, description),
        )
        labels = city_effects.table[city_effects.table.city != POOLED].drop(columns=SUMMARIES)
        intervals = self._compute_unpooled_intervals(differences[1:])
        return Pooled.from_effects(
            city_effects,
            heterogeneity=self.heterogeneity,
            predictors=predictors,
            unpooled=labels.reset_index(drop=True).assign(**intervals),
            predictor_coding=pooling.predictor_coding,
        )

    def _define_increment_contrasts(self) -> tuple[PooledBuilder, list[np.ndarray], str]:
        """Return the builder, each curve's basis differences, and text, for a rise of one IQR."""
        name, unit = self.metadata.exposure_name, self.metadata.exposure_unit
        increment = resolve_increment(name, self.exposure_values, "iqr")
        y_label = f"{self.pooling.ratio_name} per {format_increment(increment, unit, 3)}"
        builder = PooledBuilder(
            builder=self._builder,
            ci_prob=self.pooling.ci_prob,
            dims=["lag"],
            labels={"lag": ["cumulative"], "per": increment},
            layout={"x": "lag", "x_label": "Lag", "y_label": y_label},
        )
        differences = [np.array([[increment]])] * (len(self.cities) + 1)
        return builder, differences, f"for a rise in {name} of {format_increment(increment, unit)}"

    def _define_quantile_contrasts(
        self, curves: list[Curve], quantiles: Any, reference_quantile: float
    ) -> tuple[PooledBuilder, list[np.ndarray], str]:
        """As `_define_increment_contrasts`, for the `quantiles` of each of `curves`."""
        differences, exposures = [], []
        for curve in curves:
            contrasts = Contrasts.choose(curve.exposure, quantiles, None, None, reference_quantile)
            differences.append(
                curve.basis.evaluate_difference(contrasts.values, contrasts.reference)
            )
            exposures.append(contrasts.values)
        dim, y_label = "exposure_quantile", contrasts.format_ratio_label(self.pooling.ratio_name)
        builder = PooledBuilder(
            builder=self._builder,
            ci_prob=self.pooling.ci_prob,
            dims=[dim],
            labels={dim: contrasts.quantiles},
            city_labels={"exposure": (("city", dim), exposures)},
            layout={"x": dim, "x_label": "Exposure quantile", "y_label": y_label},
        )
        text = (
            f"at each city's quantiles of {self.metadata.exposure_label} against its "
            f"{contrasts.reference_rank_text}"
        )
        return builder, differences, text

    def _compute_unpooled_intervals(
        self, basis_differences: list[np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Return each city's unpooled ratios, from the normal posterior that was pooled."""
        pairs = list(zip(self.cities.values(), basis_differences, strict=True))
        mean = np.concatenate([rows @ city.mean for city, rows in pairs])
        variance = np.concatenate([np.vecdot(rows @ c.covariance, rows) for c, rows in pairs])
        return compute_normal_intervals(mean, variance, self.pooling.ci_prob)

    def __repr__(self) -> str:
        return repr(self.summary)

    def _repr_html_(self) -> str:
        return self.summary._repr_html_()
