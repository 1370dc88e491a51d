"""The result of `predict`: a table, a plot, and the excess over the prediction."""

import html
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from zoo.arguments import validate_choice
from zoo.effects.builder import EffectsBuilder
from zoo.effects.result import MAX_PRINTED_ROWS, Effects
from zoo.plots.fields import plot_series
from zoo.plots.intervals import write_cautions
from zoo.printing import make_printable


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Prediction:
    """Predicted counts, with their sampling noise.

    Attributes:
        table: By ``date`` and any ``area``, the ``observed`` count, the predicted ``mean`` and
            ``median``, the interval ``lower`` to ``upper``, and ``log_score``, which is the log of
            the predictive probability of the observed count.
        draws: Joint replicates of the table's rows, by ``chain``, ``draw`` and ``row``.
    """

    table: pd.DataFrame
    draws: xr.DataArray
    outcome: str
    ci_prob: float
    cautions: Sequence[str]
    fitted_row_count: int  # of the rows that were also in the likelihood

    def sum_excess(self, by: str | None = None) -> Effects:
        """The observed total less the predicted one, over the rows that have an observed count.

        Args:
            by: ``"area"``, the calendar ``"year"`` or ``"month"``, for a total in each.
        """
        validate_choice(
            "by", by, [None, *self.table.columns.intersection(["area"]), "year", "month"]
        )
        if self.fitted_row_count:
            raise ValueError(
                f"{self.fitted_row_count:,} of these rows were fitted, so the model has absorbed "
                "any excess in them. Declare it with their dates in holdout=, or without them."
            )
        table = self.table.dropna(subset="observed")
        if table.empty:
            raise ValueError("The excess needs observed counts. Include the outcome in new_data.")
        groups = pd.Series("excess", table.index)
        if by is not None:
            formats = {"year": "%Y", "month": "%Y-%m"}
            groups = table.area if by == "area" else table.date.dt.strftime(formats[by])
        replicates = self.draws.values.reshape(-1, len(self.table))[:, table.index]
        differences = pd.DataFrame(table.observed.to_numpy()[:, None] - replicates.T, table.index)
        totals = differences.groupby(groups).sum()
        builder = EffectsBuilder(
            sample_coords={"chain": self.draws.chain, "draw": self.draws.draw},
            cautions=self.cautions,
        )
        dim = by or "effect"
        return builder.build(
            totals.to_numpy().T,
            [dim],
            {dim: list(totals.index)},
            f"Observed less predicted {self.outcome} from {table.date.min():%Y-%m-%d} to "
            f"{table.date.max():%Y-%m-%d}. In all, {table.observed.sum():,.0f} were observed and "
            f"{table['mean'].sum():,.0f} predicted.",
            self.ci_prob,
            scale="difference",
            x=dim,
            x_label=(by or "").capitalize(),
            y_label=f"Excess {self.outcome}",
        )

    def plot(self, area: Any = None, ax: Any = None) -> Any:
        """The predictive band, with any observed counts. Areas are summed by default."""
        table, title = self.table, f"Predicted {self.outcome}"
        if area is not None:
            areas = table.get("area", pd.Series([], dtype=str))
            validate_choice("area", str(area), areas.unique())
            table, title = table[areas == str(area)], f"{title} in {area}"
        replicates = self.draws.values.reshape(-1, len(self.table))[:, table.index]
        totals = pd.DataFrame(replicates.T, table.index).groupby(table.date).sum()
        band = np.quantile(totals, [(1 - self.ci_prob) / 2, (1 + self.ci_prob) / 2], axis=1)
        axis = plot_series(
            totals.index,
            totals.mean(axis=1).to_numpy(),
            band,
            f"{title}, with {100 * self.ci_prob:g}% intervals",
            self.outcome,
            table.groupby("date")["observed"].sum(skipna=False).to_numpy(),
            ax,
        )
        return write_cautions(axis, self.cautions)

    def _format_paragraphs(self) -> list[str]:
        heading = f"Predicted {self.outcome}, with {100 * self.ci_prob:g}% intervals."
        return [heading, *(f"Caution: {note}" for note in self.cautions)]

    def __repr__(self) -> str:
        table = self.table.to_string(max_rows=MAX_PRINTED_ROWS, float_format="{:.5g}".format)
        return make_printable("\n".join([*self._format_paragraphs(), "", table]))

    def _repr_html_(self) -> str:
        text = "".join(f"<p>{html.escape(x)}</p>" for x in self._format_paragraphs())
        table = self.table.to_html(max_rows=MAX_PRINTED_ROWS, float_format="{:.5g}".format)
        return f"<div class='tex2jax_ignore'>{text}{table}</div>"
