"""One city's cumulative curve: from its fit, or from the record that it exported."""

import json
from dataclasses import dataclass
from typing import Any

import numpy as np
import xarray as xr

from zoo.arguments import validate_integer
from zoo.design.shapes import decode_basis, encode_basis
from zoo.effects.context import LaggedFitContext
from zoo.effects.influence import Influence
from zoo.effects.lags.curve import is_classical
from zoo.effects.units import decode_variables, describe_variables, encode_variables
from zoo.fits.record import format_arguments, get_cached_model
from zoo.pooling.common_basis import QUANTILE_GRID
from zoo.pooling.first_stage import CityMetadata
from zoo.pooling.pooled_curves import CityCurve, CurveMetadata
from zoo.pooling.second_stage import Estimate
from zoo.terms.lags import LagTerms


@dataclass(frozen=True, eq=False)
class CitySummary:
    curve: CityCurve
    estimate: Estimate
    city_metadata: CityMetadata
    curve_metadata: CurveMetadata


def has_curve(idata: xr.DataTree) -> bool:
    """Return whether `idata` is a fit of a measured exposure with lags."""
    return any(terms.is_measured for terms in get_cached_model(idata).declaration.find(LagTerms))


def summarize_fit(
    name: str, fit: xr.DataTree, exposure: str | None, needs_influence: bool
) -> CitySummary:
    context = _create_context(name, fit, exposure)
    terms, model = context.lag_terms, context.model
    draws = terms.compute_cumulative_coefficients(context.draws)
    influence = (
        Influence.from_draws(model, context.draws, lambda: draws) if needs_influence else None
    )
    estimate, days = Estimate.from_draws(name, draws, influence), context.create_days()
    values = days.fitted_values
    return CitySummary(
        CityCurve(
            terms.exposure_basis, values, estimate.mean, estimate.covariance, days, len(values)
        ),
        estimate,
        CityMetadata(
            model_outline=format_arguments(model),
            variables=[x for x in describe_variables(model) if x.column == terms.exposure],
            ratio_name=context.ratio_name,
            cautions=context.cautions,
        ),
        CurveMetadata(
            outcome=context.outcome_name,
            exposure_column=terms.exposure,
            exposure_name=context.exposure.name,
            exposure_label=context.exposure.label,
            exposure_unit=context.exposure.unit,
            condition=context.describe_conditions(),
            is_classical=is_classical(model),
        ),
    )


def _create_context(name: str, fit: xr.DataTree, exposure: str | None) -> LaggedFitContext:
    if not has_curve(fit):
        raise ValueError(f"The fit of {name!r} has no measured exposure with lags, so no curve.")
    try:
        context = LaggedFitContext(fit, exposure=exposure)
        # This raises for several exposures, or for a user's term that reads the exposure.
        terms = context.lag_terms
    except ValueError as error:
        raise ValueError(f"In {name}: {error}") from None
    if context.is_prior:
        raise ValueError(f"The draws of {name!r} are from the prior, so they cannot be pooled.")
    if terms.modifiers:
        raise ValueError(
            f"The fit of {name!r} has a modifier, so it has no single curve. Pool effects that "
            "are computed at one modifier_value."
        )
    return context


def encode_summary(summary: CitySummary) -> dict[str, Any]:
    """Return all but the estimate as JSON data, under fixed keys, and with no count or date."""
    city, metadata, curve = summary.city_metadata, summary.curve_metadata, summary.curve
    return {
        "basis": encode_basis(curve.basis),
        "exposure_quantiles": np.quantile(curve.exposure_values, QUANTILE_GRID).tolist(),
        "row_count": curve.row_count,
        "variables": json.loads(encode_variables(city.variables)),
        "model": city.model_outline,
        "ratio_name": city.ratio_name,
        "cautions": list(city.cautions),
        "outcome": metadata.outcome,
        "exposure_label": metadata.exposure_label,
        "condition": metadata.condition,
        "is_classical": metadata.is_classical,
    }


def decode_summary(name: str, text: Any, estimate: Estimate) -> CitySummary:
    """Return the summary of a row of `Estimates`, whose column ``curve`` holds `text`."""
    try:
        record = json.loads(text)
        (variable,) = decode_variables({"variables": json.dumps(record["variables"])})
        basis = decode_basis(record["basis"])
        values, row_count = np.array(record["exposure_quantiles"], float), record["row_count"]
        validate_integer("row_count", row_count, 1)
        if (column_count := basis(values[:1]).shape[1]) != len(estimate.mean):
            raise ValueError(f"it has {column_count} coefficients, not {len(estimate.mean)}")
        return CitySummary(
            CityCurve(basis, values, estimate.mean, estimate.covariance, None, row_count),
            estimate,
            CityMetadata(
                model_outline=record["model"],
                variables=[variable],
                ratio_name=record["ratio_name"],
                cautions=record["cautions"],
            ),
            CurveMetadata(
                outcome=record["outcome"],
                exposure_column=variable.column,
                exposure_name=variable.label,
                exposure_label=record["exposure_label"],
                exposure_unit=variable.unit,
                condition=record["condition"],
                is_classical=record["is_classical"],
            ),
        )
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(
            f"The column 'curve' of {name!r} is not as Estimates.from_fits wrote it ({error}). "
            "Export it again, or drop that column to pool the coefficients alone."
        ) from None
