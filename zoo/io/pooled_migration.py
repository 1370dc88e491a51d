"""Migration of a pooled result's record from earlier file formats to the current one.

Formats 2 and 3 stored ``{"class": ..., "fields": ...}`` under the Python names of their releases.
"""

import copy
from typing import Any

from zoo.fits.serialization.codec import StoredGroups
from zoo.fits.serialization.tables import table_from_dataset, table_to_dataset

type Record = dict[str, Any]


def migrate_pooled(
    record: Record, groups: StoredGroups, format_version: int
) -> tuple[Record, StoredGroups]:
    """Return `record` and `groups` in the current format. Neither argument is modified."""
    if format_version <= 2:
        record, groups = _migrate_format_2(record, groups)
    if format_version <= 3:
        record = _migrate_format_3(record)
    if format_version <= 5:
        record = record | {"predictor_coding": None}
        if record["kind"] == "curves":
            record["level_names"] = ["city"]
    return record, groups


def _migrate_format_2(record: Record, groups: StoredGroups) -> tuple[Record, StoredGroups]:
    """Format 2 lacks the exposure's column, ``is_classical`` and the rows' ``incomplete`` flag."""
    if record["class"] != "PooledCurves":
        return record, groups
    record, migrated_groups = copy.deepcopy(record), dict(groups)
    metadata = record["fields"]["about"]["fields"]
    metadata["is_classical"] = (
        "autocorrelation=False" in metadata["model"]
        and "taken to be independent" in metadata["words"]
    )
    for city in record["fields"]["cities"]["mapping"].values():
        days = city["fields"]["days"]["fields"]
        metadata.setdefault("column", days["names"]["tuple"][0])
        name = days["table"]["table"]
        rows = table_from_dataset(groups[name]).assign(incomplete=False)
        migrated_groups[name] = table_to_dataset(rows)
    return record, migrated_groups


def _migrate_format_3(record: Record) -> Record:
    fields = record["fields"]
    if record["class"] == "PooledCurves":
        return {"kind": "curves", **_migrate_curves(fields)}
    predictors = fields["predictors"]
    return {
        "kind": "effects",
        "effects": _migrate_effects(fields),
        "heterogeneity": _migrate_effects(fields["heterogeneity"]["fields"]),
        "predictors": None if predictors is None else _migrate_effects(predictors["fields"]),
        "unpooled": fields["unpooled"],
    }


def _migrate_effects(fields: Record) -> Record:
    draws, layout = fields["draws"], dict(fields["layout"]["mapping"])
    null_value = layout.pop("null")
    return {
        "table": fields["table"],
        "draws": _migrate_array(draws["draws"]),
        "dims": draws["dims"],
        "coords": draws["labels"],
        "attributes": {"mapping": draws["attrs"]},
        "description": fields["description"],
        "ci_prob": fields["ci_prob"],
        "layout": layout,
        "cautions": fields["cautions"],
        "scale": "ratio" if null_value == 1 else "difference",
        "ratio_name": "Relative risk",
        "estimate_column": fields["centre"],
        "estimate_label": fields["estimates"],
    }


def _migrate_curves(fields: Record) -> Record:
    metadata, cities = fields["about"]["fields"], fields["cities"]["mapping"]
    return {
        "model": metadata["model"],
        "description": metadata["words"],
        "origin": metadata["origin"],
        "predictor_names": metadata["predictors"],
        "cautions": metadata["cautions"],
        "ci_prob": metadata["ci_prob"],
        "ratio_name": "Relative risk",
        "outcome": metadata["outcome"],
        "exposure_column": metadata["column"],
        "exposure_name": metadata["exposure"],
        "exposure_label": metadata["label"],
        "exposure_unit": metadata["unit"],
        "condition": "",
        "is_classical": metadata["is_classical"],
        "cities": {name: _migrate_city(city["fields"]) for name, city in cities.items()},
        "basis": _migrate_basis(fields["basis"]["fields"]),
        "exposure_values": _migrate_array(fields["values"]),
        "regression_draws": _migrate_array(fields["slopes"]),
        "city_draws": _migrate_array(fields["shrunken"]),
        "heterogeneity_draws": _migrate_array(fields["spread"]),
    }


def _migrate_city(fields: Record) -> Record:
    days = fields["days"]["fields"]
    exposure_column, date_column, area_column = days["names"]["tuple"]
    return {
        "basis": _migrate_basis(fields["basis"]["fields"]),
        "mean": _migrate_array(fields["own_mean"]),
        "covariance": _migrate_array(fields["own_covariance"]),
        "rows": days["table"],
        "lags": _migrate_array(days["lags"]),
        "lag_unit": "day",
        "exposure_column": exposure_column,
        "date_column": date_column,
        "area_column": area_column,
    }


def _migrate_basis(fields: Record) -> Record:
    return fields | {"knots": fields["knots"]["tuple"]}


def _migrate_array(reference: Record) -> Record:
    return {"stored_array": reference["array"]}
