"""The few effects by which analyses are compared, at contrasts that the main analysis fixes."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from zoo.arguments import validate_number
from zoo.effects.increments import get_default_increment, resolve_increment
from zoo.effects.lags.relative_risk import relative_risk
from zoo.effects.lags.response import exposure_response
from zoo.effects.main import compute_main_effects
from zoo.effects.mediation.natural import mediation_effects
from zoo.effects.precision import SUMMARIES, format_row_labels
from zoo.effects.result import Effects
from zoo.fits.record import get_cached_model
from zoo.terms.lags import CrossBasis, LagTerms
from zoo.terms.mediator import Exposure, MediatorTerm

CURVE_QUANTILES, MEDIATION_QUANTILE = (0.01, 0.99), 0.95
MEDIATION_EFFECTS = {"PNDE": "Direct (PNDE)", "TNIE": "Indirect (TNIE)", "TE": "Total (TE)"}


@dataclass(frozen=True)
class Contrast:
    """Exposures against a reference. ``is_curve`` is false if only their distance matters."""

    values: tuple[float, ...]
    reference: float
    is_curve: bool
    label: str
    unit: str

    @classmethod
    def from_values(
        cls, model: Any, name: str, values: np.ndarray, quantiles: Any, per: float | None = None
    ) -> Contrast:
        """Without `quantiles`, the contrast is a rise of `per` from the lower quartile."""
        names = model.display.get_label(name), model.display.get_unit(name)
        reference = float(np.median(values))
        if quantiles is None:
            increment = resolve_increment(name, values, per or get_default_increment(values))
            start = float(np.quantile(values, 0.25))
            return cls((start + increment,), start, False, *names)
        levels = np.setdiff1d(np.quantile(values, quantiles), reference).tolist()
        return cls(tuple(levels or [float(values.max())]), reference, True, *names)

    def format_labels(self) -> list[str]:
        if not self.is_curve:
            return [f"{self.label}, per {self.values[0] - self.reference:.4g} {self.unit}"]
        return [
            f"{self.label} at {x:.4g} against {self.reference:.4g} {self.unit}" for x in self.values
        ]

    def compute_effects(self, idata: xr.DataTree, exposure: str) -> Effects:
        """Return the cumulative effects of the lagged `exposure` at this contrast."""
        if self.is_curve:
            effects = exposure_response(
                idata, values=list(self.values), reference_value=self.reference, exposure=exposure
            )
        else:
            effects = relative_risk(idata, per=self.values[0] - self.reference, exposure=exposure)
        return relabel_effects(effects, _select_cumulative(effects.table), self.format_labels())


@dataclass(frozen=True)
class Headline:
    """The contrast of each exposure of the main analysis."""

    contrasts: Mapping[str, Contrast]

    @classmethod
    def from_model(
        cls, model: Any, per: float | None = None, variants: Iterable[Any] = ()
    ) -> Headline:
        """If any of `variants` has a curve, a line too is reported at a curve's contrast."""
        curves = {x.exposure for m in (model, *variants) for x in m.declaration.find(CrossBasis)}
        declaration, contrasts = model.declaration, {}
        if declaration.responses["outcome"].family.link.ratio_name is None:
            return cls({})
        for terms in declaration.find(LagTerms):
            quantiles = CURVE_QUANTILES if terms.exposure in curves else None
            name = terms.exposure
            contrasts[name] = Contrast.from_values(model, name, terms.values, quantiles, per)
        for x in declaration.find(Exposure):
            contrasts[x.name] = Contrast.from_values(model, x.name, x.values, [MEDIATION_QUANTILE])
        if per is not None:
            validate_number("per", per, above=0)
            if all(contrast.is_curve for contrast in contrasts.values()):
                raise ValueError(f"per={per!r} requires a line in every analysis. Use effect=.")
        return cls(contrasts)

    def compute_effects(self, idata: xr.DataTree) -> Effects:
        """An exposure that the main analysis lacks has a contrast of its own."""
        model = get_cached_model(idata)
        variant_contrasts = Headline.from_model(model).contrasts
        contrasts = {name: self.contrasts.get(name, x) for name, x in variant_contrasts.items()}
        if not contrasts:
            return compute_main_effects(idata)
        if mediators := model.declaration.find(MediatorTerm):
            contrast = contrasts[mediators[0].exposure.name]
            effects = mediation_effects(
                idata, values=list(contrast.values), reference_value=contrast.reference
            )
            table = effects.table[effects.table["effect"].isin(MEDIATION_EFFECTS)]
            return relabel_effects(effects, table, table["effect"].map(MEDIATION_EFFECTS))
        parts = [contrast.compute_effects(idata, name) for name, contrast in contrasts.items()]
        return replace(
            parts[0],
            table=pd.concat([part.table for part in parts], ignore_index=True),
            draws=xr.concat([part.draws for part in parts], "effect"),
            description=" ".join(part.description for part in parts),
        )


def summarize_effects(
    compute_effects: Callable[[xr.DataTree], Effects], idata: xr.DataTree
) -> Effects:
    """Return a helper's effects under the one label ``effect``, without those at single lags."""
    effects = compute_effects(idata)
    if not isinstance(effects, Effects):
        raise ValueError(f"effect must return Effects; got {type(effects).__name__}.")
    table = _select_cumulative(effects.table)
    is_cumulative = "lag" in table and (table["lag"] == "cumulative").all()
    labelled = table.drop(columns="lag") if is_cumulative else table
    if "per" in table and labelled.columns.difference([*SUMMARIES, "per"]).empty:
        return relabel_effects(effects, table, [f"per {x:.4g}" for x in table["per"]])
    return relabel_effects(effects, table, format_row_labels(labelled))


def _select_cumulative(table: pd.DataFrame) -> pd.DataFrame:
    if "lag" in table and (is_cumulative := table["lag"] == "cumulative").any():
        return table[is_cumulative]
    return table


def relabel_effects(effects: Effects, table: pd.DataFrame, labels: Any) -> Effects:
    """Return the rows `table` of `effects`, with `labels` as their only label."""
    values = effects.draws.values.reshape(*effects.draws.shape[:2], -1)[..., table.index]
    coords = {"chain": effects.draws.chain, "draw": effects.draws.draw, "effect": list(labels)}
    summaries = table[list(dict.fromkeys([*SUMMARIES, effects.centre]))].reset_index(drop=True)
    summaries.insert(0, "effect", list(labels))
    layout = {"x": "effect", "x_label": "", "y_label": effects.layout["y_label"]}
    return replace(
        effects,
        table=summaries,
        draws=xr.DataArray(values, coords, list(coords)),
        description=effects.description.replace(
            "at each lag and over all of them", "over all lags"
        ),
        layout=layout,
        influence=None,
    )
