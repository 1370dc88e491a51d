"""Natural direct and indirect effects, and the two curves of the outcome model."""

import numpy as np
import xarray as xr

from zoo.arguments import validate_choice
from zoo.effects.contrasts import ALL_QUANTILES, FloatValues
from zoo.effects.increments import resolve_increment
from zoo.effects.mediation.pathways import UPPER_QUANTILES, MediationContext
from zoo.effects.result import Effects


def mediation_effects(
    idata: xr.DataTree,
    quantiles: FloatValues = None,
    values: FloatValues = None,
    reference_quantile: float | None = None,
    reference_value: float | None = None,
    ci_prob: float = 0.95,
) -> Effects:
    """Five ratios of mean counts, at each exposure against a reference. Nothing is refitted.

    With ``Y(a, b)`` the mean count at exposure ``a`` and the mediator as it would be at ``b``:
    PNDE is ``Y(x, r) / Y(r, r)``, TNDE is ``Y(x, x) / Y(r, x)``, PNIE is ``Y(r, x) / Y(r, r)``,
    TNIE is ``Y(x, x) / Y(x, r)`` and TE is ``Y(x, x) / Y(r, r)``. Several mediators move together.

    Args:
        idata: A fit of `Mediation`.
        quantiles: Exposures, as quantiles. By default 0.55, 0.60, ..., 0.95. An indicator compares
            1 with 0, and if all these tie with the reference, they are taken among the other days.
        values: Exposures in their own units, instead.
        reference_quantile: The reference, as a quantile. By default the median.
        reference_value: The reference in the exposure's units, instead.
        ci_prob: The probability inside each interval.
    """
    context = MediationContext(
        idata, UPPER_QUANTILES, quantiles, values, reference_quantile, reference_value
    )
    with np.errstate(over="ignore"):
        ratios = {
            name: np.exp(log)
            for name, log in context.compute_natural_effects().items()
            if name != "baseline"
        }
    return context.stack_effects(
        ratios,
        f"Relative risk of {context.outcome_name} at {context.contrasts}: direct (PNDE, TNDE), "
        f"through {context.mediator_names} (PNIE, TNIE) and in total (TE).",
        ci_prob,
    )


def controlled_direct_effect(
    idata: xr.DataTree,
    quantiles: FloatValues = None,
    values: FloatValues = None,
    reference_quantile: float | None = None,
    reference_value: float | None = None,
    mediator_value: FloatValues = None,
    ci_prob: float = 0.95,
) -> Effects:
    """Relative risk as a function of the exposure, with the mediator fixed.

    It is fixed at ``mediator_value``, by default its median. The default quantiles are 0.05, 0.10,
    ..., 0.95, and the other arguments are those of `mediation_effects`.
    """
    context = MediationContext(
        idata, ALL_QUANTILES, quantiles, values, reference_quantile, reference_value
    )
    at_reference, at_levels, condition_text = context.compute_controlled_log_means(mediator_value)
    return context.stack_effects(
        {"CDE": np.exp(at_levels - at_reference)},
        f"Relative risk of {context.outcome_name} at {context.contrasts}, with {condition_text}.",
        ci_prob,
    )


def mediator_response(
    idata: xr.DataTree, per: float | str = "iqr", mediator: str | None = None, ci_prob: float = 0.95
) -> Effects:
    """Relative risk for a rise in a mediator, in each quartile band of the exposure.

    The rise is ``per`` units, or by default the mediator's interquartile range, and is centred
    between its quartiles. Without bands in the model, each quartile is represented by its middle.
    """
    context = MediationContext(idata)
    model, terms = context.model, {term.column: term for term in context.terms}
    validate_choice("mediator", mediator := mediator or next(iter(terms)), terms)
    term = terms[mediator]
    increment = resolve_increment(mediator, term.values, per)
    midpoint = np.quantile(term.values, [0.25, 0.75]).mean()
    # With ties, a band's midpoint can be the next band's edge, but its lower edge is always in it.
    x = np.quantile(
        context.exposure.values, np.arange(4) / 4 + (term.exposure.interaction != "quartiles") / 8
    )
    low, high = (
        term.compute_log_risk(context.draws, x, midpoint + side * increment / 2) for side in (-1, 1)
    )
    cutpoints = ", ".join(
        f"{cutpoint:.4g}" for cutpoint in np.quantile(context.exposure.values, [0.25, 0.5, 0.75])
    )
    unit_text = f"{model.display.get_unit(mediator)} of {model.display.get_label(mediator)}"
    return context.create_effects(
        np.exp(high - low),
        ["band"],
        {"band": ["Q1", "Q2", "Q3", "Q4"], "per": increment},
        f"Relative risk of {context.outcome_name} per {increment:.4g} {unit_text}, "
        f"in each quartile of {context.exposure.label}, cut at {cutpoints}.",
        ci_prob,
        {"mediator": mediator},
        x="band",
        x_label=f"Quartile of {context.exposure.name}",
        y_label=f"Relative risk per {increment:.3g} {unit_text}",
    )
