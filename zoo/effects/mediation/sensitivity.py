"""Sensitivity of effects to unmeasured confounding."""

import numpy as np
import pandas as pd
import xarray as xr

from data_loaders.parsing.text import as_list
from zoo.arguments import validate_choice, validate_number
from zoo.effects.contrasts import FloatValues
from zoo.effects.mediation.pathways import TITLES, MediationContext
from zoo.effects.precision import SUMMARIES
from zoo.effects.result import Effects
from zoo.families import LOG


def e_values(effects: Effects, *, rare: bool | None = None) -> pd.DataFrame:
    """For each ratio, the minimum confounder association with cause and outcome to explain it.

    ``e_value`` is for the estimate, and ``e_value_interval`` for the end of the interval nearer 1.
    For a direct or indirect effect, the confounder is of the mediator and the outcome.

    Odds ratios need ``rare``: whether under 15% of trials are cases. If not, their square roots
    stand in for relative risks.
    """
    if not isinstance(effects, Effects) or effects.scale != "ratio":
        raise ValueError("E-values are for ratios, such as those of zoo.mediation_effects(fit).")
    is_odds_ratio = effects.ratio_name != LOG.ratio_name
    if is_odds_ratio:
        validate_choice("For odds ratios, rare", rare, (True, False))
    exponent = 0.5 if is_odds_ratio and not rare else 1

    def compute_e_value(ratio: pd.Series) -> pd.Series:
        ratio = np.maximum(ratio, 1 / ratio) ** exponent
        return ratio + np.sqrt(ratio * (ratio - 1))

    table = effects.table
    nearest_limit = pd.Series(1.0, table.index).clip(table.lower, table.upper)
    estimates = table.drop(columns=list(set(SUMMARIES) - {"mean", "median", "lower", "upper"}))
    return estimates.assign(
        e_value=compute_e_value(table[effects.centre]),
        e_value_interval=compute_e_value(nearest_limit),
    )


def mediation_sensitivity(
    idata: xr.DataTree,
    risk_ratio: float,
    correlations: FloatValues = None,
    *,
    ci_prob: float = 0.95,
    **contrast: FloatValues,
) -> Effects:
    """PNDE and TNIE, adjusted for an unmeasured confounder of the mediator and the outcome.

    The confounder is normal, and independent of the exposure and the measured confounders.

    Args:
        idata: A fit of `Mediation`, with one mediator whose effect is a line.
        risk_ratio: The confounder's own relative risk, per standard deviation.
        correlations: Its correlations with the mediator's residual. By default -0.5 to 0.5.
        ci_prob: The probability inside each interval.
        **contrast: One exposure, as for `mediation_effects`. By default the 0.95 quantile.
    """
    context = MediationContext(idata, 0.95, **contrast)
    raw_correlations = np.arange(-5, 6) / 10 if correlations is None else correlations
    if len(context.terms) > 1 or context.terms[0].spline or len(context.x) > 1:
        raise ValueError(
            "The sensitivity curve takes one exposure, and one mediator with no spline."
        )
    rho = np.array(
        [
            validate_number("Each correlation", r, above=-1, below=1)
            for r in as_list(raw_correlations)
        ]
    )
    # The fitted slope includes the confounder's effect times its regression on the mediator.
    bias = (
        np.log(validate_number("risk_ratio", risk_ratio, above=0))
        * rho
        / context.counterfactuals.mediators[0].sd[:, None]
    )
    x, r = (np.repeat(level, len(rho)) for level in (context.x, context.r))
    means = context.counterfactuals.compute_nested_log_means(
        np.r_[r, x, x], np.r_[r, r, x], np.tile(bias, 3)
    )
    rr, xr_, xx = np.split(means, 3, axis=1)
    return context.create_effects(
        np.exp(np.stack([xr_ - rr, xx - xr_], axis=-1)),
        ["correlation", "effect"],
        {"effect": ["PNDE", "TNIE"], "correlation": rho, "exposure": context.x[0]},
        f"Relative risk of {context.outcome_name} at {context.contrasts}, had a confounder with a "
        f"relative risk of {risk_ratio:g} per sd been correlated with {context.mediator_names}.",
        ci_prob,
        context.contrasts.baseline | {"risk_ratio": risk_ratio},
        panel="effect",
        titles=TITLES,
        x="correlation",
        x_label=f"Correlation with {context.mediator_names}",
    )
