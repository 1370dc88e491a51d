"""Decimal counts for reported effects, and checks for Monte Carlo error at that precision."""

import numpy as np
import pandas as pd

from zoo.inference.convergence import MAX_R_HAT, MIN_ESS

SUMMARIES = ["mean", "median", "sd", "lower", "upper", "p_above_null", "ess", "r_hat"]
# A further summary of effects by area.
OVERALL_PROBABILITY = "p_above_overall"
MAX_LISTED_ROWS = 4
MAX_WIDTH_RATIO = 30


def compute_decimal_counts(table: pd.DataFrame) -> pd.Series:
    """Return each row's decimal count: 4, adjusted to show 2 to 4 significant digits.

    The digits are those of the effect's widest interval. A row over `MAX_WIDTH_RATIO` times the
    effect's median width sets only its own count.
    """
    widths = table.upper - table.lower
    # An effect that cannot vary, such as the reference's, has a width of rounding error at most.
    widths = widths.where(widths > 1e-12)
    effects = table["effect"].to_numpy() if "effect" in table else np.zeros(len(table))
    median_widths = widths.groupby(effects).transform("quantile", 0.5, interpolation="lower")
    is_outlier = widths > MAX_WIDTH_RATIO * median_widths
    max_widths = widths.mask(is_outlier).groupby(effects).transform("max").mask(is_outlier, widths)
    exponent = np.floor(np.log10(max_widths.fillna(1e-3)))
    effect_decimals = np.maximum(np.clip(3 - exponent, 0, 4), 1 - exponent)
    # Every interval keeps two significant digits of its width, or one beyond the fourth decimal.
    row_exponent = np.floor(np.log10(widths))
    row_decimals = np.maximum(np.minimum(1 - row_exponent, 4), -row_exponent)
    # The lower limit of a very uncertain ratio must not round to zero.
    is_skewed = (table.lower > 0) & (table.upper > 10 * table["median"])
    lower_limit_decimals = np.minimum(1 - np.floor(np.log10(table.lower.where(is_skewed))), 4)
    return np.fmax(effect_decimals, np.fmax(row_decimals, lower_limit_decimals)).astype(int)


def select_labels(table: pd.DataFrame) -> pd.DataFrame:
    """Return the columns of an effects table that are not summaries of the draws."""
    return table.drop(columns=[*SUMMARIES, OVERALL_PROBABILITY], errors="ignore")


def format_row_labels(table: pd.DataFrame) -> list[str]:
    """Return each row's labels as text, such as "TNIE, exposure 31"."""
    labels = select_labels(table).drop(columns="per", errors="ignore")
    names = []
    for _, row in labels.astype(object).iterrows():
        parts = [f"{k} {v:.4g}" if isinstance(v, float) else f"{k} {v}" for k, v in row.items()]
        names.append(", ".join(parts).removeprefix("effect ") or "the effect")
    return names


def select_unconverged_rows(table: pd.DataFrame) -> pd.DataFrame:
    """Return the rows whose poor mixing affects the reported digits, lowest ESS first."""
    ess, r_hat = table.ess.fillna(1), table.r_hat.fillna(np.inf)
    mixes_poorly = (table.sd > 0) & ((r_hat > MAX_R_HAT) | (ess < MIN_ESS))
    if not mixes_poorly.any():
        return table.iloc[:0]
    # Chains that disagree in spread have a high R-hat but may keep a high bulk ESS.
    ess_from_r_hat = MIN_ESS * (MAX_R_HAT**2 - 1) / (r_hat**2 - 1).clip(lower=1e-9)
    error = table.sd / np.sqrt(np.minimum(ess, ess_from_r_hat).clip(lower=1))
    # The second bound applies if every effect is tiny, as per-unit effects are.
    tolerance = np.minimum(
        10.0 ** -compute_decimal_counts(table), table.sd.max() / np.sqrt(MIN_ESS)
    )
    unconverged_rows = table.assign(ess=ess, r_hat=r_hat)[mixes_poorly & (error > tolerance)]
    return unconverged_rows.sort_values("ess")


def format_worst_rows(unconverged_rows: pd.DataFrame) -> str:
    """Format the first rows of `select_unconverged_rows`, with their R-hat and ESS."""
    worst = unconverged_rows.head(MAX_LISTED_ROWS)
    descriptions = [
        f"{name} (R-hat {r_hat:.2f}, ESS {ess:.0f})"
        for name, r_hat, ess in zip(format_row_labels(worst), worst.r_hat, worst.ess, strict=True)
    ]
    if len(unconverged_rows) > len(worst):
        return "above all " + "; ".join(descriptions)
    return "; ".join(descriptions)


def format_draw_count_advice(ess: float, draw_count: int) -> str:
    """Return advice on the draw count that would raise `ess` to twice the minimum ESS."""
    multiplier = int(np.clip(np.ceil(2 * MIN_ESS / max(ess, 1)), 2, 10))
    return f"Fit again with draws={max(multiplier * draw_count, 200)}."


def collect_convergence_cautions(table: pd.DataFrame, draw_count: int) -> list[str]:
    unconverged_rows = select_unconverged_rows(table)
    if unconverged_rows.empty:
        return []
    return [
        f"the draws have not converged for {len(unconverged_rows):,} of these {len(table):,} "
        f"effects: {format_worst_rows(unconverged_rows)}. "
        f"{format_draw_count_advice(unconverged_rows.ess.min(), draw_count)}"
    ]
