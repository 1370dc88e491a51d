"""Odds ratios as relative risks. Without probabilities, a ratio is a relative risk already."""

import numpy as np


def compute_fractions(log_ratios: np.ndarray, probabilities: np.ndarray | None) -> np.ndarray:
    """Return 1 - 1 / RR, given the `probabilities` under the exposure."""
    if probabilities is None:
        return -np.expm1(-log_ratios)
    excess = (1 - probabilities) * np.expm1(log_ratios)
    return excess / (1 + excess)


def compute_risk_ratios(log_ratios: np.ndarray, probabilities: np.ndarray | None) -> np.ndarray:
    """Return the factor by which `log_ratios` multiply `probabilities`, and so the cases."""
    ratios = np.exp(log_ratios)
    return ratios if probabilities is None else ratios / (1 + probabilities * (ratios - 1))
