"""The keys under which a file stores a pooled result. docs/file-format.md lists them.

Every key is written out here, so that renaming a class or a field cannot change the format.
"""

from typing import Any

import xarray as xr

from zoo.design.shapes import decode_basis, encode_basis
from zoo.effects.burden.days import Days
from zoo.effects.result import Effects
from zoo.fits.serialization.codec import (
    Groups,
    StoredGroups,
    decode,
    encode,
    store_array,
    store_table,
)
from zoo.pooling.pooled_curves import CityCurve, CurveMetadata, PooledCurves
from zoo.pooling.pooled_effects import Pooled, PoolingMetadata
from zoo.pooling.predictors import PredictorCoding

type Record = dict[str, Any]

# The key in a file of each argument of `plot_intervals`.
LAYOUT_KEYS = {
    "x": "x",
    "x_label": "x_label",
    "y_label": "y_label",
    "panel": "panel",
    "series": "series",
    "share_y": "share_y",
    "titles": "titles",
}


def encode_pooled(pooled: Pooled | PooledCurves, groups: Groups) -> Record:
    """Return `pooled` as JSON data, and add its arrays and tables to `groups`."""
    if isinstance(pooled, PooledCurves):
        return {"kind": "curves", **_encode_curves(pooled, groups)}
    predictors = pooled.predictors
    return {
        "kind": "effects",
        "effects": _encode_effects(pooled, groups),
        "heterogeneity": _encode_effects(pooled.heterogeneity, groups),
        "predictors": None if predictors is None else _encode_effects(predictors, groups),
        "unpooled": store_table(pooled.unpooled, groups),
        "predictor_coding": _encode_coding(pooled.predictor_coding),
    }


def decode_pooled(record: Record, groups: StoredGroups) -> Pooled | PooledCurves:
    if record["kind"] == "curves":
        return _decode_curves(record, groups)
    if record["kind"] != "effects":
        raise ValueError(f"The file's pooled result is of an unknown kind, {record['kind']!r}.")
    predictors = record["predictors"]
    return Pooled.from_effects(
        _decode_effects(record["effects"], groups),
        heterogeneity=_decode_effects(record["heterogeneity"], groups),
        predictors=None if predictors is None else _decode_effects(predictors, groups),
        unpooled=decode(record["unpooled"], groups),
        predictor_coding=_decode_coding(record["predictor_coding"]),
    )


def _encode_effects(effects: Effects, groups: Groups) -> Record:
    draws = effects.draws
    return {
        "table": store_table(effects.table, groups),
        "draws": store_array(draws.values, groups),
        "dims": list(draws.dims),
        "coords": {name: [x.dims, x.values.tolist()] for name, x in draws.coords.items()},
        "attributes": encode(draws.attrs, groups),
        "description": effects.description,
        "ci_prob": float(effects.ci_prob),
        "layout": {LAYOUT_KEYS[name]: encode(x, groups) for name, x in effects.layout.items()},
        "cautions": list(effects.cautions),
        "scale": effects.scale,
        "ratio_name": effects.ratio_name,
        "estimate_column": effects.centre,
        "estimate_label": effects.estimates,
    }


def _decode_effects(record: Record, groups: StoredGroups) -> Effects:
    draws = xr.DataArray(
        decode(record["draws"], groups),
        coords={name: (dims, values) for name, (dims, values) in record["coords"].items()},
        dims=record["dims"],
        attrs=decode(record["attributes"], groups),
    )
    layout_names = {key: name for name, key in LAYOUT_KEYS.items()}
    return Effects(
        table=decode(record["table"], groups),
        draws=draws,
        description=record["description"],
        ci_prob=record["ci_prob"],
        layout={layout_names[key]: decode(x, groups) for key, x in record["layout"].items()},
        cautions=record["cautions"],
        scale=record["scale"],
        ratio_name=record["ratio_name"],
        centre=record["estimate_column"],
        estimates=record["estimate_label"],
    )


def _encode_curves(curves: PooledCurves, groups: Groups) -> Record:
    pooling, metadata = curves.pooling, curves.metadata
    return {
        "model": pooling.model_outline,
        "description": pooling.description,
        "origin": pooling.origin,
        "predictor_names": pooling.predictor_names,
        "predictor_coding": _encode_coding(pooling.predictor_coding),
        "level_names": pooling.level_names,
        "cautions": pooling.cautions,
        "ci_prob": pooling.ci_prob,
        "ratio_name": pooling.ratio_name,
        "outcome": metadata.outcome,
        "exposure_column": metadata.exposure_column,
        "exposure_name": metadata.exposure_name,
        "exposure_label": metadata.exposure_label,
        "exposure_unit": metadata.exposure_unit,
        "condition": metadata.condition,
        "is_classical": metadata.is_classical,
        "cities": {name: _encode_city(city, groups) for name, city in curves.cities.items()},
        "basis": encode_basis(curves.basis),
        "exposure_values": store_array(curves.exposure_values, groups),
        "regression_draws": store_array(curves.regression_draws, groups),
        "city_draws": store_array(curves.city_draws, groups),
        "heterogeneity_draws": store_array(curves.heterogeneity_draws, groups),
    }


def _decode_curves(record: Record, groups: StoredGroups) -> PooledCurves:
    return PooledCurves(
        pooling=PoolingMetadata(
            model_outline=record["model"],
            description=record["description"],
            origin=record["origin"],
            predictor_names=record["predictor_names"],
            predictor_coding=_decode_coding(record["predictor_coding"]),
            level_names=record["level_names"],
            cautions=record["cautions"],
            ci_prob=record["ci_prob"],
            ratio_name=record["ratio_name"],
        ),
        metadata=CurveMetadata(
            outcome=record["outcome"],
            exposure_column=record["exposure_column"],
            exposure_name=record["exposure_name"],
            exposure_label=record["exposure_label"],
            exposure_unit=record["exposure_unit"],
            condition=record["condition"],
            is_classical=record["is_classical"],
        ),
        cities={name: _decode_city(city, groups) for name, city in record["cities"].items()},
        basis=decode_basis(record["basis"]),
        exposure_values=decode(record["exposure_values"], groups),
        regression_draws=decode(record["regression_draws"], groups),
        city_draws=decode(record["city_draws"], groups),
        heterogeneity_draws=decode(record["heterogeneity_draws"], groups),
    )


def _encode_city(city: CityCurve, groups: Groups) -> Record:
    record = {
        "basis": encode_basis(city.basis),
        "mean": store_array(city.mean, groups),
        "covariance": store_array(city.covariance, groups),
    }
    if (days := city.days) is None:
        return record | {"exposure_values": store_array(city.exposure_values, groups)}
    exposure_column, date_column, area_column = days.names
    return record | {
        "rows": store_table(days.table, groups),
        "lags": store_array(days.lags, groups),
        "lag_unit": days.lag_unit,
        "exposure_column": exposure_column,
        "date_column": date_column,
        "area_column": area_column,
    }


def _decode_city(record: Record, groups: StoredGroups) -> CityCurve:
    days = None
    if "rows" in record:
        days = Days(
            table=decode(record["rows"], groups),
            lags=decode(record["lags"], groups),
            names=(record["exposure_column"], record["date_column"], record["area_column"]),
            lag_unit=record["lag_unit"],
        )
    return CityCurve(
        basis=decode_basis(record["basis"]),
        exposure_values=days.fitted_values if days else decode(record["exposure_values"], groups),
        mean=decode(record["mean"], groups),
        covariance=decode(record["covariance"], groups),
        days=days,
    )


def _encode_coding(coding: PredictorCoding | None) -> Record | None:
    if coding is None:
        return None
    return {"levels": dict(coding.levels), "centres": dict(coding.centres)}


def _decode_coding(record: Record | None) -> PredictorCoding | None:
    return None if record is None else PredictorCoding(record["levels"], record["centres"])
