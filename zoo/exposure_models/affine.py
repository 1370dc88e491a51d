"""Exposure models: an area's mean exposure as an affine function of its ambient level."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zoo.arguments import format_values
from zoo.design import columns
from zoo.priors import Prior
from zoo.recorded import Recorded


@dataclass(frozen=True)
class Setting:
    """The areas, days and monitor metadata for which an exposure model is evaluated."""

    areas: list[str]
    days: pd.DatetimeIndex
    metadata: Mapping[str, str]  # the monitors' pollutant and units, if their table has them
    default_min_age: int = 0

    def require_pm25(self, subject: str, advice: str) -> None:
        normalised = {
            name: "".join(c for c in text.lower() if c.isalnum()).translate(_ASCII_TRANSLATION)
            for name, text in self.metadata.items()
        }
        is_micrograms = normalised.get("units", "ugm3").startswith(
            ("ugm3", "microgramscubic", "microgramspercubic")
        )
        if not (is_micrograms and "pm25" in normalised.get("pollutant", "pm25")):
            raise ValueError(
                f"{subject} are valid only for PM2.5 in µg/m³, but monitors has "
                f"{format_values(self.metadata.values())}. {advice}"
            )


_ASCII_TRANSLATION = str.maketrans("µμ³₂₅", "uu325")


class ExposureModel(Recorded, ABC):
    @abstractmethod
    def compute_lines(self, setting: Setting) -> tuple[np.ndarray, np.ndarray]:
        """Return the intercept and slope, each broadcastable to shape (day, area)."""

    def compute_demographics(self, setting: Setting) -> pd.DataFrame:
        """Return the available demographic summaries, with a row per area."""
        return pd.DataFrame(index=setting.areas)


@dataclass(frozen=True)
class Ambient(ExposureModel):
    """Personal exposure equals the ambient level plus an error."""

    def compute_lines(self, setting: Setting) -> tuple[np.ndarray, np.ndarray]:
        return np.zeros(1), np.ones(1)


@dataclass(frozen=True, eq=False, repr=False)
class Affine(ExposureModel):
    """Your own model, as a table of ``area``, ``intercept`` and ``slope``."""

    coefficients: Any

    def __post_init__(self) -> None:
        frame = columns.as_frame(self.coefficients)
        areas = columns.parse_labels(columns.get_column(frame, "area"))
        columns.raise_for_invalid_rows(
            areas, areas.duplicated(), "repeats an area", "Pass one row per area."
        )
        lines = {
            name: columns.parse_required_numeric(frame, name) for name in ("intercept", "slope")
        }
        advice = "Exposure must increase with the ambient level."
        columns.raise_for_invalid_rows(
            lines["slope"], lines["slope"] <= 0, "is not positive", advice
        )
        self._set_fields(coefficients=pd.DataFrame({"area": areas, **lines}))

    def compute_lines(self, setting: Setting) -> tuple[np.ndarray, np.ndarray]:
        require_areas(setting.areas, self.coefficients["area"], "the table of coefficients")
        table = self.coefficients.set_index("area").loc[setting.areas]
        return table["intercept"].to_numpy(), table["slope"].to_numpy()

    def declared_tables(self) -> dict[str, Any]:
        return {"coefficients": self.coefficients}

    def __repr__(self) -> str:
        return f"Affine({len(self.coefficients)} areas)"


def require_areas(required: list[str], available: Any, table: str) -> None:
    if missing := sorted(set(required) - set(available)):
        raise ValueError(f"The area {format_values(missing, 5)} is in health but not in {table}.")


def monitor_variance_prior(measured: Any, reference: Any = 0, *, collocated: bool = False) -> Prior:
    """The prior of ``monitor_variance``, from precision checks: InverseGamma(1, 1), updated.

    Args:
        measured: The monitors' readings in the checks, or their errors.
        reference: The true values.
        collocated: Whether ``reference`` is from a second monitor, whose error is as large.
    """
    errors = np.ravel(np.asarray(measured, dtype=float) - np.asarray(reference, dtype=float))
    errors = errors[~np.isnan(errors)]
    if not len(errors) or np.isinf(errors).any():
        raise ValueError(
            "measured and reference must have at least 1 pair without NaN, and no infinite value; "
            f"got {len(errors)} pairs, of which {np.isinf(errors).sum()} are infinite."
        )
    sum_of_squares = errors @ errors / (2 if collocated else 1)
    return Prior("InverseGamma", alpha=1 + len(errors) / 2, beta=1 + sum_of_squares / 2)
