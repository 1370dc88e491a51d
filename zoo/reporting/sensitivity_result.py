"""The result of a sensitivity analysis."""

import html
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pandas as pd

from zoo.effects.result import NULL_VALUES, Effects
from zoo.effects.spreadsheet import PublishedTable
from zoo.plots.forest import plot_analyses
from zoo.plots.intervals import write_cautions
from zoo.printing import make_printable
from zoo.reporting.negative_control import CONTROL

MAIN = "main analysis"


@dataclass(frozen=True, eq=False, repr=False)
class Sensitivity:
    """The same effects from several analyses.

    Attributes:
        table: By ``analysis`` and ``effect``, the summaries of `Effects`, then ``is_main`` and the
            number of ``rows`` fitted. ``elpd_diff`` is the LOO score less the main analysis's, so
            positive is better, and ``dse`` is its standard error. Both are missing if the rows
            differ by over 2%. ``loo_warning`` is true if a Pareto k is too high.
        effects: Each analysis's `Effects`, with their draws.
    """

    table: pd.DataFrame
    effects: Mapping[str, Effects]
    cautions: Sequence[str]

    @classmethod
    def from_effects(
        cls, effects: Mapping[str, Effects], details: pd.DataFrame, cautions: Sequence[str]
    ) -> Sensitivity:
        """`details` has further columns of the table, indexed by analysis."""
        if CONTROL in effects and effects[CONTROL].ci_prob != (ci_prob := effects[MAIN].ci_prob):
            control = effects[CONTROL]
            summary = Effects.summarise(control.draws, control.description, ci_prob, control.layout)
            effects = {**effects, CONTROL: summary}
        table = pd.concat({name: x.table for name, x in effects.items()}, names=["analysis"])
        table = table.reset_index("analysis").reset_index(drop=True)
        table = table.assign(is_main=table.analysis == MAIN).join(details, on="analysis")
        cautions = [*cautions, *(f"[{k}] {x}" for k, v in effects.items() for x in v.cautions)]
        if ((table.analysis == CONTROL) & ((table.lower > 1) | (table.upper < 1))).any():
            cautions.append(
                "an interval of the negative control excludes 1, which suggests confounding or a "
                f"misspecified effect. By chance alone, {1 - effects[MAIN].ci_prob:.0%} do."
            )
        return cls(table, effects, cautions)

    def wide(self, digits: int | None = None) -> pd.DataFrame:
        """A table to publish, with a row for each analysis and a column for each effect."""
        main = self.effects[MAIN]
        summaries = self.table[["analysis", *main.table.columns]]
        estimates = replace(main, table=summaries).wide(digits)
        details = self.table.drop_duplicates("analysis").set_index("analysis")
        table = estimates.reindex(details.index).fillna("").assign(Rows=details["rows"])
        if len(scored := details[~details.is_main].dropna(subset="elpd_diff")):
            texts = {
                x.Index: f"{x.elpd_diff:+.1f} ({x.dse:.1f}){', unreliable' * x.loo_warning}"
                for x in scored.itertuples()
            }
            table["LOO against main (se)"] = [texts.get(name, "") for name in table.index]
        return PublishedTable(table)

    def plot(self, ax: Any = None) -> Any:
        """A forest plot, with the main analysis's interval behind the others."""
        main = self.effects[MAIN]
        table = self.table.assign(mean=self.table[main.centre])
        name = main.ratio_name if main.scale == "ratio" else main.layout["y_label"]
        label = f"{name} ({100 * main.ci_prob:g}% interval)"
        axes = plot_analyses(table, MAIN, CONTROL, label, NULL_VALUES[main.scale], ax)
        return write_cautions(axes, self.cautions)

    @property
    def caption(self) -> str:
        return make_printable(" ".join(self._format_paragraphs()))

    def _format_paragraphs(self) -> list[str]:
        main = self.effects[MAIN]
        heading = (
            f"{main.description} {main.estimates}, with {100 * main.ci_prob:g}% intervals. Each "
            "analysis differs from the main one in one way."
        )
        if CONTROL in self.effects:
            heading += (
                f" Negative control, which should be null: {self.effects[CONTROL].description}"
            )
        return [heading, *(f"Caution: {note}" for note in self.cautions)]

    def __repr__(self) -> str:
        return make_printable("\n".join([*self._format_paragraphs(), "", self.wide().to_string()]))

    def _repr_html_(self) -> str:
        text = "".join(f"<p>{html.escape(x)}</p>" for x in self._format_paragraphs())
        return f"<div class='tex2jax_ignore'>{text}{self.wide().to_html()}</div>"
