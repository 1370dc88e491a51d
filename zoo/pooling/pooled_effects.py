"""The result of pooling ratios, and the construction of its `Effects`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, fields
from statistics import NormalDist
from typing import Any

import numpy as np
import pandas as pd

from data_loaders.parsing.text import as_list
from zoo.effects.builder import EffectsBuilder, replace_layout_labels
from zoo.effects.lags.curve import POOLED
from zoo.effects.result import Effects
from zoo.plots.forest import plot_forest
from zoo.plots.intervals import format_panel_title, plot_intervals
from zoo.pooling.meta.regression import CHAINS, DRAWS
from zoo.pooling.predictors import PredictorCoding

HETEROGENEITY_DESCRIPTION = "Heterogeneity between cities."
PREDICTORS_DESCRIPTION = "The factor by which one unit of each predictor multiplies the ratio."


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Pooled(Effects):
    """Effects with a ``city`` label: ``"pooled"`` first, then each city's shrunken effect.

    Attributes:
        heterogeneity: ``tau``, the sd of the true log ratios between cities, and ``I2``, its share
            of their estimates' variance. With several ``levels``, each also has its own ``tau``.
        predictors: The factor by which one unit of each predictor multiplies the ratio, or None.
        unpooled: Each city's table before pooling.
    """

    heterogeneity: Effects
    predictors: Effects | None
    unpooled: pd.DataFrame
    predictor_coding: PredictorCoding | None = None

    @classmethod
    def from_effects(cls, effects: Effects, **extra_fields: Any) -> Pooled:
        return cls(
            **{item.name: getattr(effects, item.name) for item in fields(effects)}, **extra_fields
        )

    def predict(self, values: Any) -> Effects:
        """The pooled effect at chosen values of the predictors, such as ``{"age": [60, 85]}``.

        `values` is a dictionary or a table. A predictor that it omits is at its mean.
        """
        x, points = parse_predictor_values(self.predictor_coding, values)
        assert self.predictors is not None
        pooled = self.draws.sel(city=[POOLED]).isel(city=0, drop=True)
        log_ratios = np.log(np.concatenate([pooled.values[:, :, None], self.predictors.draws], 2))
        log_ratios = np.einsum("pc,hdc...->hdp...", x, log_ratios)
        labels = {str(k): v.variable for k, v in pooled.drop_vars(["chain", "draw"]).coords.items()}
        builder = EffectsBuilder(
            sample_coords={"chain": pooled.chain, "draw": pooled.draw},
            attributes=pooled.attrs,
            cautions=self.cautions,
            ratio_name=self.ratio_name,
            ratio_centre=self.centre,
        )
        return builder.build(
            np.exp(log_ratios.reshape(-1, *log_ratios.shape[2:])),
            ["predictors", *map(str, pooled.dims[2:])],
            {"predictors": points, **labels},
            f"{self.description} Here the pooled effect is at chosen values of the predictors.",
            self.ci_prob,
            **{**self.layout, "series": "predictors"},
        )

    def plot(self, effects: Any = None, ax: Any = None, **labels: Any) -> Any:
        """A curve, with the cities' shrunken curves behind it, or else a forest plot.

        ``labels`` select a forest plot's point, as in ``lag="0"`` or ``exposure_quantile=0.99``.
        For relative risks by lag, it shows the cumulative one by default.
        """
        dims = [str(dim) for dim in self.draws.dims if dim not in ("chain", "draw", "city")]
        x = self.layout["x"]
        x_dim = str(self.draws[x].dims[-1])
        last_labels = {name: self.table[name].iloc[-1] for name in dims if name != "effect"}
        is_curve = self.draws.sizes[x_dim] > 1 and last_labels.get(x_dim) != "cumulative"
        is_curve = is_curve and x_dim != "effect" and x_dim not in labels
        selection = dict(labels) if is_curve else last_labels | labels
        title = "\n".join(format_panel_title(name, value) for name, value in selection.items())
        if effects is not None:
            selection["effect"] = effects
        table, unpooled = (
            part.assign(mean=part[self.centre]) for part in (self.table, self.unpooled)
        )
        for name, requested in selection.items():
            if name not in table or not table[name].isin(as_list(requested)).any():
                raise ValueError(f"No pooled effect has {name}={requested!r}.")
            table, unpooled = (
                part[part[name].isin(as_list(requested))] for part in (table, unpooled)
            )
        if not is_curve:
            titles = self.layout.get("titles")
            axes = plot_forest(table, unpooled, POOLED, title, self._axis_label, titles, ax)
            return self._add_cautions(axes)
        layout = self._get_plot_layout()
        is_pooled = table.city == POOLED
        axes = plot_intervals(table[is_pooled], **layout, behind=table[~is_pooled], ax=ax)
        return self._add_cautions(axes)


def parse_predictor_values(
    coding: PredictorCoding | None, values: Any
) -> tuple[np.ndarray, list[str]]:
    if coding is None:
        raise ValueError("This result was saved without its predictors' means. Pool it again.")
    return coding.parse_points(values)


def compute_normal_intervals(
    mean: np.ndarray, variance: np.ndarray, ci_prob: float
) -> dict[str, np.ndarray]:
    """Return the summaries of ratios whose logs are normal."""
    half_width = NormalDist().inv_cdf((1 + ci_prob) / 2) * np.sqrt(variance)
    logs = {
        "mean": mean + variance / 2,
        "median": mean,
        "lower": mean - half_width,
        "upper": mean + half_width,
    }
    return {name: np.exp(log) for name, log in logs.items()}


@dataclass(frozen=True, kw_only=True)
class PoolingMetadata:
    """What every `Effects` of one pooled result has in common.

    Attributes:
        model_outline: The first city's class and arguments, as text.
        origin: A digest of the second stage's inputs, which identifies its draws.
    """

    model_outline: str
    description: str
    origin: str
    predictor_names: list[str]
    predictor_coding: PredictorCoding | None
    level_names: list[str]
    cautions: list[str]
    ci_prob: float
    ratio_name: str

    def create_builder(
        self, attributes: Mapping[Any, Any], ratio_centre: str = "median"
    ) -> EffectsBuilder:
        return EffectsBuilder(
            sample_coords={"chain": range(CHAINS), "draw": range(DRAWS)},
            attributes={**attributes, "model": self.model_outline, "origin": self.origin},
            cautions=self.cautions,
            ratio_name=self.ratio_name,
            ratio_centre=ratio_centre,
        )

    def build_heterogeneity(
        self, builder: EffectsBuilder, measures: np.ndarray, description: str
    ) -> Effects:
        """Summarize the `measures` of a heterogeneity that all quantities share."""
        layout = {"x": "measure", "x_label": ""}
        pooled_builder = PooledBuilder(builder=builder, ci_prob=self.ci_prob, layout=layout)
        return pooled_builder.build_heterogeneity(measures, self.level_names, description)


@dataclass(frozen=True, kw_only=True)
class PooledBuilder:
    """Builds the parts of a `Pooled` from draws of the same quantities.

    Each method takes draws whose axis 0 is the draw and whose axis 1 is its own new dimension.

    Attributes:
        dims: The dimensions of the quantities.
        labels: Their coordinates that every city shares.
        city_labels: Their coordinates that differ by city, such as the exposure at a quantile.
        layout: The plot layout of the effects by city.
    """

    builder: EffectsBuilder
    ci_prob: float
    dims: Sequence[str] = ()
    labels: Mapping[str, Any] = field(default_factory=dict)
    city_labels: Mapping[str, Any] = field(default_factory=dict)
    layout: Mapping[str, Any]

    def build_city_effects(
        self, log_ratios: np.ndarray, cities: Sequence[str], description: str
    ) -> Effects:
        """`log_ratios` has the pooled effect, followed by each of `cities`."""
        labels = {"city": [POOLED, *cities], **self.labels, **self.city_labels}
        # Cities share a panel, but each keeps its own positions along the x axis.
        layout = self._get_shared_layout() | {key: self.layout[key] for key in ("x", "x_label")}
        return self._build(np.exp(log_ratios), "city", labels, description, layout)

    def build_predictor_effects(
        self, log_factors: np.ndarray, names: Sequence[str], description: str
    ) -> Effects | None:
        if not names:
            return None
        labels = {"predictor": list(names), **self.labels}
        layout = self._get_shared_layout() | {"y_label": "Factor"}
        return self._build(np.exp(log_factors), "predictor", labels, description, layout)

    def build_heterogeneity(
        self, measures: np.ndarray, level_names: Sequence[str], description: str
    ) -> Effects:
        by_level = [f"tau[{name}]" for name in level_names] if len(level_names) > 1 else []
        labels = {"measure": ["tau", "I2", *by_level], **self.labels}
        layout = self._get_shared_layout() | {"y_label": "Heterogeneity", "scale": "difference"}
        return self._build(measures, "measure", labels, description, layout)

    def _get_shared_layout(self) -> dict[str, Any]:
        dims = {name: dims[1] for name, (dims, _) in self.city_labels.items() if len(dims) > 1}
        return replace_layout_labels(self.layout, dims)

    def _build(
        self,
        values: np.ndarray,
        dim: str,
        labels: Mapping[str, Any],
        description: str,
        layout: Mapping[str, Any],
    ) -> Effects:
        if dim != layout["x"]:
            layout = {**layout, "series": dim}
        dims = [dim, *self.dims]
        return self.builder.build(values, dims, labels, description, self.ci_prob, **layout)
