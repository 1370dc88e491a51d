"""Other decompositions of a total effect, each computed per draw.

They take the contrast as `mediation_effects` does: ``quantiles`` or ``values``, and
``reference_quantile`` or ``reference_value``.
"""

from dataclasses import replace

import numpy as np
import xarray as xr

from zoo.arguments import format_values
from zoo.effects.contrasts import FloatValues
from zoo.effects.mediation.pathways import TITLES, MediationContext
from zoo.effects.result import Effects


def proportion_mediated(
    idata: xr.DataTree,
    quantiles: FloatValues = None,
    *,
    ci_prob: float = 0.95,
    **contrast: FloatValues,
) -> Effects:
    """The share of the excess risk that is mediated: ``(TE - PNDE) / (TE - 1)``.

    Its estimate is the ``median``: one draw with a total effect near 1 can dominate the mean.
    If the total effect's interval includes 1, a caution says that the share is meaningless.
    """
    context = MediationContext(idata, quantiles=quantiles, **contrast)
    if (context.x == context.r).any():
        raise ValueError(
            "At the reference there is no effect, and so no proportion of it. Pass quantiles= or "
            f"values= that exclude the reference, {context.contrasts.reference:g}."
        )
    logs = context.compute_natural_effects()
    total, direct = np.expm1(logs["TE"]), np.expm1(logs["PNDE"])
    description = (
        f"Share of the excess risk at {context.contrasts} that runs through "
        f"{context.mediator_names}."
    )
    share = {"proportion mediated": 1 - direct / total}
    effects = context.stack_effects(
        share, description, ci_prob, scale="difference", y_label="Proportion mediated"
    )
    effects = replace(effects, centre="median", estimates="Posterior medians")
    low, high = np.quantile(total, [(1 - ci_prob) / 2, (1 + ci_prob) / 2], axis=0)
    if not (includes_null := (low < 0) & (high > 0)).any():
        return effects
    levels = format_values([float(f"{level:.4g}") for level in context.x[includes_null]])
    caution = (
        f"the total effect may be 1 at {context.exposure.name} {levels}, so the proportion is "
        "meaningless there. Report the indirect effect itself."
    )
    return replace(effects, cautions=[*effects.cautions, caution])


def four_way_decomposition(
    idata: xr.DataTree,
    quantiles: FloatValues = None,
    *,
    mediator_value: FloatValues = None,
    ci_prob: float = 0.95,
    **contrast: FloatValues,
) -> Effects:
    """The excess relative risk, ``TE - 1``, as four parts that sum to it.

    ``CDE`` needs neither mediation nor interaction, ``INTref`` interaction alone, ``INTmed`` both,
    and ``PIE`` mediation alone. The mediator is held at ``mediator_value``, by default its median.
    """
    context = MediationContext(idata, quantiles=quantiles, **contrast)
    logs = context.compute_natural_effects()
    at_reference, at_levels, condition_text = context.compute_controlled_log_means(mediator_value)
    controlled = np.exp(at_levels - logs["baseline"]) - np.exp(at_reference - logs["baseline"])
    direct, indirect, total = (np.expm1(logs[name]) for name in ("PNDE", "PNIE", "TE"))
    components = {
        "CDE": controlled,
        "INTref": direct - controlled,
        "INTmed": total - direct - indirect,
        "PIE": indirect,
        "total": total,
    }
    description = (
        f"Excess relative risk of {context.outcome_name} at {context.contrasts}, in four parts, "
        f"with {condition_text}."
    )
    return context.stack_effects(
        components, description, ci_prob, scale="difference", y_label="Excess relative risk"
    )


def interventional_effects(
    idata: xr.DataTree,
    quantiles: FloatValues = None,
    *,
    ci_prob: float = 0.95,
    **contrast: FloatValues,
) -> Effects:
    """Each mediator's share of the joint indirect effect, as a ratio.

    With the exposure raised, one mediator's distribution moves as the exposure would move it, and
    the others' stay as at the reference. That needs no causal order among them. Their product
    times ``remainder`` is the joint ``TNIE``.
    """
    context = MediationContext(idata, quantiles=quantiles, **contrast)
    names = [f"through {term.column}" for term in context.terms]
    shift_indicators = np.vstack([np.zeros(len(names)), np.eye(len(names)), np.ones(len(names))])
    levels = np.where(
        shift_indicators[:, None] > 0, context.x[:, None], context.r[:, None]
    ).reshape(-1, len(names))
    means = context.counterfactuals.compute_nested_log_means(
        np.tile(context.x, len(shift_indicators)), levels, reference=context.contrasts.reference
    )
    none_shifted, *single_shifted, all_shifted = np.split(means, len(shift_indicators), axis=1)
    logs = {name: log - none_shifted for name, log in zip(names, single_shifted, strict=True)}
    logs |= {
        "remainder": all_shifted - none_shifted - sum(logs.values()),
        "TNIE": all_shifted - none_shifted,
    }
    description = (
        f"Indirect relative risk of {context.outcome_name} at {context.contrasts}, by mediator."
    )
    ratios = {name: np.exp(log) for name, log in logs.items()}
    titles = {
        f"through {t.column}": f"Through {context.model.display.get_label(t.column)}"
        for t in context.terms
    }
    return context.stack_effects(ratios, description, ci_prob, titles=TITLES | titles)
