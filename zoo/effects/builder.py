"""The one way to turn an array of draws into `Effects`."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import xarray as xr

from zoo.effects.result import Effects, Scale


@dataclass(frozen=True, eq=False, kw_only=True)
class EffectsBuilder:
    """What all effects of one fit, or of one pooled result, have in common.

    Attributes:
        sample_coords: The labels of ``chain`` and ``draw``.
        attributes: Attributes of the draws, which `contrast` and `pool` compare.
        ratio_name: The axis label of a ratio.
        ratio_centre: The summary that estimates a ratio: ``"median"`` or ``"mean"``.
    """

    sample_coords: Mapping[str, Any]
    attributes: Mapping[str, Any] = field(default_factory=dict)
    cautions: Sequence[str] = ()
    ratio_name: str = "Relative risk"
    ratio_centre: str = "median"

    def build(
        self,
        values: np.ndarray,
        dims: Sequence[str],
        labels: Mapping[str, Any],
        description: str,
        ci_prob: float,
        contrast: Mapping[str, Any] | None = None,
        *,
        scale: Scale = "ratio",
        **layout: Any,
    ) -> Effects:
        """Summarize `values`, which has shape (chain * draw, *dims).

        `contrast` holds what defines the effect besides its labels, such as the reference.
        `layout` holds arguments of `plot_intervals`.
        """
        sample_shape = [len(index) for index in self.sample_coords.values()]
        draws = xr.DataArray(
            values.reshape(*sample_shape, *values.shape[1:]),
            dims=[*self.sample_coords, *dims],
            coords={**self.sample_coords, **labels},
            attrs={**self.attributes, **(contrast or {})},
        )
        layout = {"y_label": self.ratio_name, **layout}
        effects = Effects.summarise(draws, description, ci_prob, layout, self.cautions, scale)
        effects = replace(effects, ratio_name=self.ratio_name)
        return effects.with_centre(self.ratio_centre) if scale == "ratio" else effects


def replace_layout_labels(layout: Mapping[str, Any], dims: Mapping[str, Any]) -> dict[str, Any]:
    """Return `layout` with each label in `dims` replaced by its dimension.

    Groups that are compared at one quantile have different exposures, so plots show the quantile.
    """
    layout = dict(layout)
    if layout["x"] in dims:
        layout |= {"x": dims[layout["x"]], "x_label": "Quantile of the exposure"}
    if layout.get("panel") in dims:
        layout["panel"] = dims[layout["panel"]]
    return layout
