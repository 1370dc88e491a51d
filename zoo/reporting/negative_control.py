"""A negative control: the next row's exposure, added to a model.

It cannot have caused the present count. Given the present and past exposures, any association
therefore points to confounding, or to a misspecified effect (Flanders and others, 2011).
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from data_loaders.parsing.text import as_list
from zoo.design.time_index import format_duration
from zoo.effects.context import FitContext
from zoo.effects.result import Effects
from zoo.graph.draws import Draws
from zoo.graph.term import Linear
from zoo.models.distributed_lag import DistributedLag, select_for_exposure
from zoo.reporting.headline import Contrast, Headline, relabel_effects

CONTROL = "negative control"
COLUMN = "negative_control_exposure"


@dataclass(frozen=True, eq=False)
class NegativeControl:
    """``model`` has ``column`` as a further exposure, or else as a linear confounder."""

    model: Any
    contrast: Contrast
    column: str = COLUMN

    def compute_effects(self, idata: xr.DataTree) -> Effects:
        if isinstance(self.model, DistributedLag):
            return self.contrast.compute_effects(idata, self.column)
        context = FitContext(idata)
        (term,) = (x for x in context.outcome.get_terms(Linear) if self.column in x.matrix.labels)
        slopes = term.get_coefficients(Draws(context.draws))[
            :, term.matrix.labels.index(self.column)
        ]
        labels = self.contrast.format_labels()
        effects = context.create_effects(
            np.exp(np.outer(slopes, np.subtract(self.contrast.values, self.contrast.reference))),
            ["effect"],
            {"effect": labels},
            f"{context.ratio_name} for a line in {context.model.display.get_label(self.column)}.",
            0.95,
            x="effect",
            x_label="",
        )
        # A control's association is part of the total, so it shares that panel.
        return relabel_effects(effects, effects.table, ["Total (TE)"] * len(labels))


def declare_negative_control(model: Any, headline: Headline) -> NegativeControl:
    """Declare the control for the model's first exposure. Raise ValueError if it can have none."""
    design = model.design
    name = next(iter(headline.contrasts), None)
    source = None if name is None else next(iter(design.get_sources(name)))
    if name is None or source not in design.table:
        raise ValueError("The model has no measured exposure.")
    previous_rows = design.table.time_index.find_previous_rows()
    has_previous, following = previous_rows >= 0, np.full(len(previous_rows), np.nan)
    following[previous_rows[has_previous]] = design.table.get_floats(source)[has_previous]
    if design.subject_column is not None and design.outcome_time_index.median_gap_days > 1:
        raise ValueError("A line list does not hold the day after each referent day.")
    index = design.table.time_index
    label = f"{model.display.get_label(source)} {format_duration(index.stride, index.step)} later"
    table = design.data.assign(**{COLUMN: design.table.restore_order(following)})
    arguments = {
        model.get_daily_table_name(): table,
        "labels": {**model.labels, COLUMN: label},
        "units": {**model.units, COLUMN: model.display.get_unit(source)},
        # Its values have passed the validation rules as those of the exposure.
        "as_given": [*model.as_given, COLUMN],
    }
    if isinstance(model, DistributedLag):
        arguments |= _add_exposure(model, name)
    else:
        arguments["confounders"] = f"{model.confounders} + {COLUMN}"
    return NegativeControl(model.replace(**arguments), headline.contrasts[name])


def _add_exposure(model: DistributedLag, name: str) -> dict[str, Any]:
    """Return the arguments that add the control at one lag, with the shape of exposure `name`."""
    names = as_list(model.exposure)
    shape = select_for_exposure(model.exposure_shape, name)
    arguments: dict[str, Any] = {"exposure": [*names, COLUMN]}
    for argument, value in {"lags": 0, "lag_shape": None, "exposure_shape": shape}.items():
        by_exposure = {x: select_for_exposure(getattr(model, argument), x) for x in names}
        arguments[argument] = by_exposure | {COLUMN: value}
    return arguments
