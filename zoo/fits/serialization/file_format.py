"""The version of the file format, and the check that a DataTree is a fit in a known version."""

from typing import Any

import xarray as xr

FORMAT_VERSION = 6
# The posterior attribute that lists the lazy variables.
LAZY_VARIABLES_ATTRIBUTE = "drawn_on_demand"


def check_is_fit(idata: Any, subject: str) -> None:
    record = idata.children.get("declaration") if isinstance(idata, xr.DataTree) else None
    if record is None or "format_version" not in record.attrs:
        type_name = "" if isinstance(idata, xr.DataTree) else f" {type(idata).__name__}"
        raise ValueError(
            f"{subject}{type_name} is not a fit from exposure-zoo, as `model.fit()` returns it."
        )
    if record.attrs["format_version"] > FORMAT_VERSION:
        raise ValueError(
            f"{subject} is a fit in format {record.attrs['format_version']}, which is newer than "
            f"this release's format {FORMAT_VERSION}. Upgrade exposure-zoo to open it."
        )
