"""The replicates of a simulation study, scored against its truth."""

import html
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from zoo.effects.precision import select_labels
from zoo.effects.result import Effects
from zoo.plots.intervals import plot_intervals
from zoo.plots.style import get_axes

_FLOAT_FORMAT = "{:.4g}".format


@dataclass(frozen=True, eq=False, repr=False)
class Study:
    """The result of `simulation_study`.

    Attributes:
        table: A row for each model and effect: ``truth``, ``bias``, ``relative_bias`` (percent of
            the truth), ``rmse`` and ``coverage`` (a share), each with a Monte Carlo error
            ``_mcse``, and how many ``replicates`` finished, ``failed`` and were ``unconverged``.
        estimates: Every replicate's ``mean``, ``lower`` and ``upper``.
        failures: The ``replicate``, ``model`` and ``error`` of each fit that failed.
        ci_prob: The coverage that the intervals claim.
    """

    table: pd.DataFrame
    estimates: pd.DataFrame
    failures: pd.DataFrame
    ci_prob: float

    def plot(self, ax: Any = None) -> Any:
        """Relative bias, RMSE and coverage, with 95% Monte Carlo intervals. Returns the axes."""
        labels = (
            self.table.loc[:, :"truth"]
            .iloc[:, 1:-1]
            .drop(columns=["exposure", "per"], errors="ignore")
        )
        names = labels.map(lambda x: f"{x:.3g}" if isinstance(x, float) else x).agg(
            " ".join, axis=1
        )
        axes = get_axes(3, ax, across=1, sharex=True, figsize=(max(6, 0.55 * names.nunique()), 7.5))
        metrics = {
            "relative_bias": ("Relative bias (%)", 0),
            "rmse": ("RMSE", 0),
            "coverage": ("Coverage", self.ci_prob),
        }
        for axis, (name, (label, target_value)) in zip(axes, metrics.items(), strict=True):
            mean, half_width = self.table[name], 1.96 * self.table[f"{name}_mcse"]
            part = self.table.assign(
                name=names, mean=mean, lower=mean - half_width, upper=mean + half_width
            )
            plot_intervals(
                part,
                x="name",
                x_label="",
                y_label=label,
                null=target_value,
                series="model",
                ax=axis,
            )
        for axis in axes[1:]:
            axis.get_legend().remove()
        return axes

    def _format_failures(self) -> str:
        if self.failures.empty:
            return "No fit failed."
        return (
            f"{len(self.failures):,} fits FAILED and are not in these figures; see `failures`. "
            f"The first: {self.failures.error.iloc[0]}"
        )

    def __repr__(self) -> str:
        return f"{self._format_failures()}\n{self.table.to_string(float_format=_FLOAT_FORMAT)}"

    def _repr_html_(self) -> str:
        return (
            f"<p>{html.escape(self._format_failures())}</p>"
            f"{self.table.to_html(float_format=_FLOAT_FORMAT)}"
        )


def score_replicates(target: Effects, results: Mapping[int, Mapping[str, Any]]) -> Study:
    labels = select_labels(target.table)
    # An increment such as the interquartile range may differ slightly between data sets.
    keys = [name for name in labels if name in target.draws.dims]
    truths = labels.assign(truth=target.table["mean"])
    estimate_tables, failed = [], []
    for index, by_model in results.items():
        for name, result in by_model.items():
            if isinstance(result, str):
                failed.append((index, name, result))
            else:
                estimate_tables.append(pd.DataFrame(result).assign(replicate=index, model=name))
    failures = pd.DataFrame(failed, columns=["replicate", "model", "error"])
    if not estimate_tables:
        raise ValueError(f"Every fit failed. The first: {failures.error.iloc[0]}")
    estimates = pd.concat(estimate_tables)
    replicate_increment = estimates.pop("per").to_numpy() if "per" in estimates else None
    estimates = estimates.drop(columns=[n for n in labels if n in estimates and n not in keys])
    estimates = estimates.merge(truths, how="left", on=keys)
    if replicate_increment is not None:
        estimates[["mean", "lower", "upper"]] **= (
            estimates["per"] / replicate_increment
        ).to_numpy()[:, None]
    estimates = estimates.dropna(subset="truth")
    if estimates.empty:
        raise ValueError("The models' effects have none of the truth's labels.")

    def summarise(rows: pd.DataFrame) -> pd.Series:
        truth, sqrt_count = rows.truth.iloc[0], np.sqrt(len(rows))
        errors, covered = rows["mean"] - truth, (rows.lower <= truth) & (truth <= rows.upper)
        rmse, percent = np.sqrt(np.mean(errors**2)), 100 / abs(truth) if truth else np.nan
        return pd.Series(
            {
                "truth": truth,
                "bias": errors.mean(),
                "bias_mcse": errors.std() / sqrt_count,
                "relative_bias": percent * errors.mean(),
                "relative_bias_mcse": percent * errors.std() / sqrt_count,
                "rmse": rmse,
                "rmse_mcse": (errors**2).std() / sqrt_count / (2 * rmse) if rmse else 0,
                "coverage": covered.mean(),
                "coverage_mcse": covered.std(ddof=0) / sqrt_count,
                "replicates": len(rows),
                "unconverged": rows.unconverged.sum(),
            }
        )

    table = estimates.groupby(["model", *labels], sort=False).apply(summarise).reset_index()
    table = table.astype({"replicates": int, "unconverged": int})
    table["failed"] = table["model"].map(failures.model.value_counts()).fillna(0).astype(int)
    return Study(table, estimates.reset_index(drop=True), failures, target.ci_prob)
