"""The result type that every effect helper returns."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal

import numpy as np
import pandas as pd
import xarray as xr

from data_loaders.parsing.text import as_list
from zoo.arguments import format_values, validate_number
from zoo.effects.influence import Influence
from zoo.effects.precision import (
    SUMMARIES,
    collect_convergence_cautions,
    compute_decimal_counts,
    select_labels,
)
from zoo.effects.spreadsheet import PublishedTable
from zoo.inference.convergence import compute_ess_and_r_hat
from zoo.plots.intervals import plot_intervals, write_cautions
from zoo.printing import make_printable

MAX_PRINTED_ROWS = 60
MARKED_PERCENTILES = (1, 10, 25, 50, 75, 90, 99)

type Scale = Literal["ratio", "difference", "value"]
# The value of an effect that means no effect. A plain value, such as a temperature, has none.
NULL_VALUES: dict[Scale, float] = {"ratio": 1, "difference": 0, "value": np.nan}


@dataclass(frozen=True, eq=False, repr=False)
class Effects:
    """Posterior effects.

    Attributes:
        table: One row per effect: its labels, then ``mean``, ``median``, ``sd``, the equal-tailed
            interval ``lower`` to ``upper``, ``p_above_null``, ``ess`` and ``r_hat``. Ratios by area
            also have ``p_above_overall``, the probability that they exceed the overall one.
        draws: Every draw, by ``chain``, ``draw`` and the labels.
        description: A description of the contrast.
        cautions: Warnings about the estimates' reliability, shown with every table and plot.
        scale: ``"ratio"``, for which no effect is 1; ``"difference"``, for which it is 0; or
            ``"value"``, such as the temperature of least risk.
        centre: The column of ``table`` that is shown and plotted as the estimate. For a ratio it
            is the median, or under ``preset="paper"`` the mean.
        fitted_to: The number of rows that the fit used, as text.
        origin: A digest of the fit's draws, by which `diagnose` matches effects to their fit.
        ratio_name: What a ratio from this model is: ``"Relative risk"`` or ``"Odds ratio"``.
    """

    table: pd.DataFrame
    draws: xr.DataArray
    description: str
    ci_prob: float
    layout: Mapping[str, Any]
    cautions: Sequence[str] = field(default=())
    scale: Scale = "ratio"
    estimates: str = "Posterior means"
    centre: str = "mean"
    fitted_to: str = ""
    origin: str | None = None
    ratio_name: str = "Relative risk"
    influence: Influence | None = None  # on the log ratios, if they come directly from a fit
    percentiles: Mapping[float, float] | None = None  # of the exposure, for plots

    @classmethod
    def summarise(
        cls,
        draws: xr.DataArray,
        description: str,
        ci_prob: float,
        layout: Mapping[str, Any],
        cautions: Sequence[str] = (),
        scale: Scale = "ratio",
    ) -> Effects:
        """``layout`` holds the arguments of `plot_intervals`."""
        tail = (1 - validate_number("ci_prob", ci_prob, above=0, below=1)) / 2
        one_draw = draws.isel(chain=0, draw=0, drop=True)
        labels = {
            name: label.broadcast_like(one_draw).transpose(*one_draw.dims).values.ravel()
            for name, label in one_draw.coords.items()
        }
        table = pd.DataFrame(labels)
        by_chain = draws.values.reshape(draws.sizes["chain"], draws.sizes["draw"], -1)
        if not np.isfinite(by_chain).all():
            raise ValueError("Some draws of this effect overflow. Check the units and the priors.")
        values = by_chain.reshape(-1, len(table))
        lower, median, upper = np.quantile(values, [tail, 0.5, 1 - tail], axis=0)
        null = NULL_VALUES[scale]
        p_above_null = np.where(np.isnan(null), np.nan, np.mean(values > null, axis=0))
        summaries = [values.mean(0), median, values.std(0), lower, upper, p_above_null]
        table[SUMMARIES] = np.column_stack([*summaries, *compute_ess_and_r_hat(by_chain)])
        cautions = [*cautions, *collect_convergence_cautions(table, draws.sizes["draw"])]
        effects = cls(table, draws, description, ci_prob, layout, cautions, scale)
        # A ratio is skewed, so only its median inverts with it and matches R's exp(coefficient).
        return effects.with_centre("median") if scale == "ratio" else effects

    def with_centre(self, centre: str) -> Effects:
        """Return a copy that prints and plots the ``"mean"`` or the ``"median"``."""
        return replace(self, centre=centre, estimates=f"Posterior {centre}s")

    def with_percentiles(self, exposures: np.ndarray) -> Effects:
        """Return a copy whose plot marks percentiles of `exposures` along its x axis."""
        return replace(self, percentiles=compute_percentiles(exposures))

    def wide(self, digits: int | None = None) -> pd.DataFrame:
        """A table to publish: ``estimate (lower, upper)`` as text, with one column per effect.

        By default it has 4 decimals: fewer if an effect's intervals are wide, and more if they
        are so narrow that they would round to zero width. `caption` describes it.
        Its ``to_csv`` marks names that Excel would convert, such as 01001, as text.
        """
        table = self.table
        values = table[[self.centre, "lower", "upper"]].to_numpy()
        decimal_counts = compute_decimal_counts(table) if digits is None else [digits] * len(table)
        rows = zip(values, decimal_counts, strict=True)
        text = [
            f"{estimate:.{n}f} ({low:.{n}f}, {high:.{n}f})" for (estimate, low, high), n in rows
        ]
        # Omit a `per` that all rows share (the heading states it) and quantiles not requested.
        omitted_columns = ["per"] * (table.get("per", table.index).nunique() == 1)
        omitted_columns += ["exposure_quantile"] * ("exposure" in self.draws.dims)
        cells = select_labels(table).drop(columns=[self.centre, *omitted_columns], errors="ignore")
        cells = cells.map(lambda x: float(f"{x:.5g}") if isinstance(x, float) else x)
        labels = [name for name in cells if name != "effect"]
        if "effect" not in cells or not labels:
            return PublishedTable(cells.assign(**{self._axis_label: text}).set_index(list(cells)))
        cells["estimate"] = text
        by_effect = cells.set_index(labels).groupby("effect", sort=False).estimate
        return PublishedTable(pd.concat(dict(list(by_effect)), axis=1))

    def plot(self, effects: str | Sequence[str] | None = None, ax: Any = None) -> Any:
        """Plot estimates and intervals, of all ``effects`` or those named, and return the axes."""
        table = self.table
        if effects is not None:
            effect_names = list(table["effect"].unique()) if "effect" in table else []
            if unknown := set(as_list(effects)) - set(effect_names):
                raise ValueError(
                    f"There is no effect {format_values(unknown)} among "
                    f"{format_values(effect_names)}."
                )
            table = pd.concat([table[table["effect"] == name] for name in as_list(effects)])
        layout = self._get_plot_layout()
        table = table.assign(mean=table[self.centre])
        return self._add_cautions(
            plot_intervals(table, **layout, percentiles=self.percentiles, ax=ax)
        )

    @property
    def caption(self) -> str:
        """Text for a table or figure: the contrast, the kind of estimate and any cautions."""
        return make_printable(" ".join(self._format_paragraphs()))

    @property
    def _axis_label(self) -> str:
        return f"{self.layout['y_label']} ({self._ci_percent} interval)"

    def _get_plot_layout(self) -> dict[str, Any]:
        return {**self.layout, "null": NULL_VALUES[self.scale], "y_label": self._axis_label}

    def _add_cautions(self, axes: Any) -> Any:
        return write_cautions(axes, self.cautions)

    @property
    def _ci_percent(self) -> str:
        return f"{100 * self.ci_prob:g}%"

    def _format_paragraphs(self) -> list[str]:
        heading = f"{self.description} {self.estimates}, with {self._ci_percent} intervals."
        if self.fitted_to:
            heading += f" Fitted to {self.fitted_to}."
        return [heading, *(f"Caution: {note}" for note in self.cautions)]

    def __repr__(self) -> str:
        table = self.wide().to_string(max_rows=MAX_PRINTED_ROWS)
        return make_printable("\n".join([*self._format_paragraphs(), "", table]))

    def _repr_html_(self) -> str:
        text = "".join(
            f"<p>{html.escape(paragraph)}</p>" for paragraph in self._format_paragraphs()
        )
        return (
            f"<div class='tex2jax_ignore'>{text}"
            f"{self.wide().to_html(max_rows=MAX_PRINTED_ROWS)}</div>"
        )


def compute_percentiles(exposures: np.ndarray) -> dict[float, float]:
    values = np.nanpercentile(exposures, MARKED_PERCENTILES).tolist()
    return dict(zip(MARKED_PERCENTILES, values, strict=True))


def get_ratio_centre(model: Any) -> str:
    """Return the summary that estimates a ratio. The papers report means."""
    return "mean" if model.preset == "paper" else "median"


def combine(effects: Mapping[str, Effects]) -> Effects:
    """Combine several results of one helper into one table and plot, with a ``model`` label."""
    if not isinstance(effects, Mapping) or not effects:
        raise ValueError(
            "effects must be a non-empty dictionary, such as {'bart': ..., 'linear': ...}."
        )
    if not all(isinstance(item, Effects) for item in effects.values()):
        raise ValueError(
            "Each value of effects must be Effects, such as zoo.mediation_effects(fit), not a fit."
        )
    effects_by_name = {str(name): item for name, item in effects.items()}
    first = next(iter(effects_by_name.values()))
    for name, item in effects_by_name.items():
        same_kind = list(item.table) == list(first.table) and item.draws.dims == first.draws.dims
        same_kind = same_kind and item.scale == first.scale
        if "model" in item.table or not same_kind or item.ci_prob != first.ci_prob:
            raise ValueError(f"{name!r} must come from the same helper and ci_prob as the others.")
    tables = pd.concat(
        {name: item.table for name, item in effects_by_name.items()}, names=["model"]
    )
    draws = xr.concat(
        [item.draws for item in effects_by_name.values()],
        pd.Index(effects_by_name, name="model", dtype=object),
        join="outer",
        coords="different",
        compat="equals",
    )
    description = first.description
    if any(item.description != description for item in effects_by_name.values()):
        description = " ".join(
            f"[{name}] {item.description}" for name, item in effects_by_name.items()
        )
    fitted_to = first.fitted_to
    if any(item.fitted_to != fitted_to for item in effects_by_name.values()):
        row_count_texts = [
            f"{item.fitted_to} [{name}]" for name, item in effects_by_name.items() if item.fitted_to
        ]
        fitted_to = "; ".join(row_count_texts)
    if any(item.centre != first.centre for item in effects_by_name.values()):
        # One column is shown for every row, and only the preset shows a ratio's mean.
        effects_by_name = {
            name: item.with_centre("median") if item.centre == "mean" else item
            for name, item in effects_by_name.items()
        }
        first = next(iter(effects_by_name.values()))
    layout = dict(first.layout, series="model")
    for key in ("x_label", "y_label"):
        layout[key] = " / ".join(
            dict.fromkeys(item.layout[key] for item in effects_by_name.values())
        )
    return replace(
        first,
        table=tables.reset_index("model").reset_index(drop=True),
        draws=draws.transpose("chain", "draw", ...),
        description=description,
        layout=layout,
        fitted_to=fitted_to,
        origin=None,
        percentiles=first.percentiles
        if all(x.percentiles == first.percentiles for x in effects.values())
        else None,
        ratio_name=" / ".join(dict.fromkeys(x.ratio_name for x in effects_by_name.values())),
        estimates=" or ".join(
            dict.fromkeys(item.estimates for item in effects_by_name.values())
        ).capitalize(),
        cautions=[
            f"[{name}] {note}" for name, item in effects_by_name.items() for note in item.cautions
        ],
    )
