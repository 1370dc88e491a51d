"""Migration of a fit's declaration attributes from earlier file formats to the current one."""

import json
from typing import Any

import xarray as xr

from zoo.design.design import PERIOD_OFFSET_KEY, PERSISTENCE_STEP_KEY
from zoo.fits.serialization import file_format

_AMBIENT = {"class": "Ambient", "arguments": {}}
_SIMULATOR = {
    "class": "Simulator",
    "arguments": dict.fromkeys(["diaries", "census"])
    | {"coefficients": {"mapping": {}}, "smoking": None, "cooking": None, "by": []}
    | {"people": 100, "min_age": None, "seed": 0},
}


def read_attributes(idata: xr.DataTree) -> dict[str, Any]:
    """Return the attributes of the group ``declaration``, in the current format."""
    file_format.check_is_fit(idata, "This")
    attributes = {str(name): value for name, value in idata["declaration"].attrs.items()}
    if attributes["format_version"] <= 1:
        attributes = _migrate_format_1(attributes)
    if attributes["format_version"] <= 2:
        attributes = _migrate_format_2(attributes)
    if attributes["format_version"] <= 3:
        attributes = _migrate_format_3(attributes)
    if attributes["format_version"] <= 4:
        attributes = _migrate_format_4(attributes)
    if attributes["format_version"] <= 5:
        attributes = _migrate_format_5(attributes)
    return attributes


def _migrate_format_5(attributes: dict[str, Any]) -> dict[str, Any]:
    """Up to format 5, a modifier was numeric even if its column was a pandas Categorical."""
    if not isinstance(
        modifier := json.loads(attributes["model"])["arguments"].get("modifier"), str
    ):
        return attributes
    column_types = json.loads(attributes["column_types"]) | {f"modifier {modifier}": "number"}
    return attributes | {"column_types": json.dumps(column_types)}


def _migrate_format_4(attributes: dict[str, Any]) -> dict[str, Any]:
    """Up to format 4, a modifier that is constant within areas did not imply random slopes."""
    arguments = json.loads(attributes["model"])["arguments"]
    # A subclass is saved under its own name, so its inherited arguments identify it.
    is_distributed_lag = {"modifier", "exposure_shape", "area_intercepts"} <= set(arguments)
    if not is_distributed_lag or "random_slopes" in arguments:
        return attributes
    settings = json.loads(attributes["settings"])["mapping"]
    return attributes | {"settings": json.dumps({"mapping": settings | {"random_slopes": False}})}


def _migrate_format_3(attributes: dict[str, Any]) -> dict[str, Any]:
    """Up to format 3, persistence counted days and month lengths had no offset."""
    estimates = json.loads(attributes["estimates"])
    estimates.setdefault(PERSISTENCE_STEP_KEY, "day")
    estimates.setdefault(PERIOD_OFFSET_KEY, False)
    return attributes | {"estimates": json.dumps(estimates)}


def _migrate_format_2(attributes: dict[str, Any]) -> dict[str, Any]:
    """Up to format 2, a mediation model's effects always assumed normal mediator errors."""
    arguments = json.loads(attributes["model"])["arguments"]
    # A subclass is saved under its own name, so its inherited arguments identify it.
    if not {"mediator", "mediator_model", "mediator_origin", "exposure_df"} <= set(arguments):
        return attributes
    settings = json.loads(attributes["settings"])["mapping"] | {"mediator_errors": "normal"}
    return attributes | {"settings": json.dumps({"mapping": settings})}


def _migrate_format_1(attributes: dict[str, Any]) -> dict[str, Any]:
    """Format 1 did not store its defaults, and used the seed directly as the stream seed."""
    arguments, sampling = (
        json.loads(attributes["model"])["arguments"],
        json.loads(attributes["sampling"]),
    )
    is_paper = arguments["preset"] == "paper"
    defaults: dict[str, Any] = {"family": "quasipoisson", "autocorrelation": False, "year_start": 1}
    if "mediator" in arguments:
        defaults["mediator_origin"] = 0 if is_paper else "median"
    if "lags" in arguments:
        defaults |= {"area_intercepts": not is_paper, "date_effect": not is_paper}
    if "monitors" in arguments:
        defaults |= {"family": "negbinomial", "surface": "season(doy)", "daily_level": not is_paper}
        defaults["exposure_model"] = _SIMULATOR if is_paper else _AMBIENT
        defaults["sample_covariance"] = False if is_paper else None
        defaults |= {"transform": "identity", "site_effects": False}
    if "lags" in arguments and is_paper:
        defaults["family"] = "poisson"
    settings = {name: value for name, value in defaults.items() if arguments.get(name) is None}
    return attributes | {
        "settings": json.dumps({"mapping": settings}),
        "sampling": json.dumps(sampling | {"stream_seed": sampling["seed"], "samplers": {}}),
        "equations": "[]",
        "column_types": "{}",
        "estimates": "{}",
    }
