"""First-stage estimates as a plain table, which partners can exchange in place of their data."""

import json
import re
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from data_loaders.parsing.text import as_list
from zoo.arguments import format_values
from zoo.design import columns
from zoo.pooling.city_summary import CitySummary, encode_summary, summarize_fit

CURVE_COLUMN = "curve"
MAX_ROW_COUNT, MAX_COEFFICIENT_COUNT = 10_000, 50


class Estimates:
    """Log ratios and their sampling covariances, with a row for each city or stratum.

    Pass it to `pool`, which takes the rows' errors to be independent.

    Args:
        table: The estimates, with any columns that name levels or hold predictors. A row that has
            no estimate and no variance is left out, with a warning.
        estimate: The column of log relative risks, or a list of columns for a curve's coefficients.
            By default it is ``coef``, or ``coef1``, ``coef2`` and so on.
        variance: The column of their variances, which are squared standard errors. For a curve, it
            lists the lower triangle of the covariance matrix, column by column, as mixmeta does. By
            default it is ``vcov``, or ``vcov1``, ``vcov2`` and so on.
        city: The column that names each row's city.
        contrasts: For a curve, the log ratios to report, as weights on the coefficients by name. By
            default each coefficient is reported. A table from `from_fits` describes its own curve.

    Attributes:
        table: That table.
    """

    def __init__(
        self,
        table: Any,
        estimate: Any = None,
        variance: Any = None,
        *,
        city: str = "city",
        contrasts: Mapping[str, Any] | None = None,
    ) -> None:
        self.table, self.city = columns.as_frame(table).copy(), city
        if not 0 < len(self.table) <= MAX_ROW_COUNT:
            raise ValueError(f"table must have 1 to {MAX_ROW_COUNT:,} rows; got {len(table):,}.")
        names = self._find_columns(estimate, "coef")
        if len(names) > MAX_COEFFICIENT_COUNT:
            raise ValueError(f"estimate takes at most {MAX_COEFFICIENT_COUNT} columns.")
        variance_names = self._find_columns(variance, "vcov")
        self._drop_empty_rows([*names, *variance_names])
        self.means = self._read_columns(names)
        self.covariances = self._read_covariances(variance_names)
        self.contrasts = _parse_contrasts(contrasts, names)
        self.has_curves = CURVE_COLUMN in self.table and contrasts is None

    @classmethod
    def from_fits(cls, fits: Mapping[Any, xr.DataTree], exposure: str | None = None) -> Estimates:
        """Export each fit's cumulative curve or slope. ``table.to_csv`` gives a file to send.

        The table holds coefficients and covariances. Its column ``curve`` holds the knots, the
        exposure's quantiles, the number of rows and the model's arguments. It holds no count and
        no date.

        Args:
            fits: Fits of a measured exposure with lags, by city.
            exposure: For fits of several exposures, the one to export.
        """
        if not isinstance(fits, Mapping) or not all(
            isinstance(x, xr.DataTree) for x in fits.values()
        ):
            raise ValueError("fits must be a dictionary of fits by city, such as {'London': fit}.")
        summaries = {str(x): summarize_fit(str(x), fit, exposure, False) for x, fit in fits.items()}
        return cls(pd.DataFrame([_build_row(*item) for item in summaries.items()]))

    def _find_columns(self, names: Any, prefix: str) -> list[str]:
        if names is not None:
            return as_list(names)
        numbered = [x for x in self.table if re.fullmatch(rf"{prefix}\d+", str(x))]
        return sorted(numbered, key=lambda x: int(x[len(prefix) :])) or [prefix]

    def _drop_empty_rows(self, names: list[str]) -> None:
        is_empty = np.all([columns.get_column(self.table, x).isna() for x in names], axis=0)
        if is_empty.any() and not is_empty.all():
            labels = self.table.get(self.city, self.table.index)[is_empty]
            warnings.warn(
                f"{is_empty.sum():,} rows have no estimate and are left out: "
                f"{format_values(list(labels), 10)}.",
                stacklevel=3,
            )
            self.table = self.table[~is_empty]

    def _read_columns(self, names: list[str]) -> np.ndarray:
        return np.column_stack([columns.parse_required_numeric(self.table, x) for x in names])

    def _read_covariances(self, names: list[str]) -> np.ndarray:
        row_count, size = self.means.shape
        first, second = np.triu_indices(size)
        if len(names) != len(first):
            raise ValueError(
                f"For {size} coefficients, variance must list {len(first)} columns, which are the "
                f"lower triangle of their covariance matrix; got {len(names)}."
            )
        covariances = np.empty((row_count, size, size))
        covariances[:, first, second] = covariances[:, second, first] = self._read_columns(names)
        columns.raise_for_invalid_rows(
            self.table[names[0]],
            np.linalg.eigvalsh(covariances)[:, 0] <= 0,
            "begins a variance or a covariance matrix that is not positive definite",
            "List the lower triangle column by column, and do not round it.",
        )
        return covariances

    def __repr__(self) -> str:
        return f"Estimates of {self.means.shape[1]} coefficients in {len(self.table):,} rows."


def _parse_contrasts(contrasts: Any, names: list[str]) -> pd.DataFrame:
    """Return the weights by contrast and coefficient."""
    if contrasts is None:
        return pd.DataFrame(np.eye(len(names)), names)
    if isinstance(contrasts, Mapping) and contrasts:
        weights = [np.array(as_list(x), dtype=float) for x in contrasts.values()]
        if all(x.shape == (len(names),) and np.isfinite(x).all() for x in weights):
            return pd.DataFrame(weights, list(map(str, contrasts)))
    raise ValueError(
        f"contrasts must map each name to {len(names)} finite weights; got {contrasts!r}."
    )


def _build_row(name: str, summary: CitySummary) -> dict[str, Any]:
    mean, covariance = summary.curve.mean, summary.curve.covariance
    row: dict[str, Any] = {"city": name}
    for prefix, values in {"coef": mean, "vcov": covariance[np.triu_indices(len(mean))]}.items():
        suffixes = [""] if len(mean) == 1 else range(1, len(values) + 1)
        row |= {f"{prefix}{suffix}": x for suffix, x in zip(suffixes, values, strict=True)}
    return row | {CURVE_COLUMN: json.dumps(encode_summary(summary))}
