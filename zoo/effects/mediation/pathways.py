"""The counterfactual means that every mediation helper uses."""

from typing import Any

import numpy as np
import xarray as xr

from data_loaders.parsing.text import as_list
from zoo.effects.context import FitContext
from zoo.effects.contrasts import Contrasts, FloatValues, check_within_range
from zoo.effects.counterfactuals.audit import find_exposure_terms
from zoo.effects.mediation.gformula import Counterfactuals
from zoo.effects.mediation.user_terms import UserTerms
from zoo.effects.result import Effects
from zoo.terms.mediator import MediatorTerm

UPPER_QUANTILES = np.arange(55, 100, 5) / 100
TITLES = {
    "PNDE": "Pure direct (PNDE)",
    "TNDE": "Total direct (TNDE)",
    "PNIE": "Pure indirect (PNIE)",
    "TNIE": "Total indirect (TNIE)",
    "TE": "Total effect (TE)",
    "CDE": "Controlled direct (CDE)",
    "INTref": "Interaction only (INTref)",
    "INTmed": "Mediated interaction (INTmed)",
    "PIE": "Mediation only (PIE)",
    "total": "Total",
    "remainder": "Remainder",
}


def uses_empirical_errors(model: Any, posterior: xr.Dataset) -> bool:
    """Return whether effects use the mediators' residuals in place of normal errors.

    A posterior mean has no seed. It is the truth of a simulation study, which draws normal errors.
    """
    if not hasattr(model, "mediator_errors") or posterior.attrs["seed"] is None:
        return False
    return bool(model.setting("mediator_errors") == "empirical")


class MediationContext(FitContext):
    """A fit of a mediation model, and the exposures to compare."""

    def __init__(
        self,
        idata: xr.DataTree,
        default: Any = UPPER_QUANTILES,
        *contrast_args: Any,
        **contrast_kwargs: Any,
    ) -> None:
        super().__init__(idata)
        self.terms = self.require_features(
            MediatorTerm, "which has no mediator. Use zoo.relative_risk."
        )
        use_residuals = uses_empirical_errors(self.model, self.draws) and not self.is_prior
        self._user_term_labels = find_exposure_terms(self.model, self.draws, MediatorTerm)
        user_terms = UserTerms(self.model, self.draws) if self._user_term_labels else None
        self.counterfactuals = Counterfactuals(
            self.declaration, self.draws, use_residuals, user_terms
        )
        self.exposure = self.create_exposure(
            self.terms[0].exposure.name, self.terms[0].exposure.values
        )
        self.contrasts = Contrasts.choose_against_reference(
            self.exposure, default, *contrast_args, **contrast_kwargs
        )
        self.x = self.contrasts.values
        self.r = np.full_like(self.x, self.contrasts.reference)
        self._mediator_attributes: dict[str, Any] = {}
        self.mediator_names = " and ".join(
            self.model.display.get_label(term.column) for term in self.terms
        )

    def describe_conditions(self) -> str:
        labels = " and ".join(self._user_term_labels)
        return f" It includes {labels}." if labels else ""

    def compute_natural_effects(self) -> dict[str, np.ndarray]:
        """Return the logs of the five ratios and of the reference's mean, by draw and level."""
        x, r = self.x, self.r
        means = self.counterfactuals.compute_nested_log_means(np.r_[r, x, r, x], np.r_[r, r, x, x])
        rr, xr_, rx, xx = np.split(means, 4, axis=1)
        logs = {"PNDE": xr_ - rr, "TNDE": xx - rx, "PNIE": rx - rr, "TNIE": xx - xr_, "TE": xx - rr}
        return logs | {"baseline": rr}

    def compute_controlled_log_means(
        self, mediator_value: FloatValues
    ) -> tuple[np.ndarray, np.ndarray, str]:
        """Return log means with fixed mediators at the reference and the levels, and a label."""
        terms = self.terms
        raw_values = (
            [np.median(t.values) for t in terms]
            if mediator_value is None
            else as_list(mediator_value)
        )
        if len(raw_values) != len(terms):
            raise ValueError(
                f"mediator_value must hold one number for each mediator; got {len(raw_values)} "
                f"for {len(terms)} mediators."
            )
        mediator_values = [
            check_within_range("mediator_value", m, t.column, t.values)
            for m, t in zip(raw_values, terms, strict=True)
        ]
        self._mediator_attributes = {
            "mediator_value": "median" if mediator_value is None else mediator_values
        }
        means = self.counterfactuals.compute_controlled_log_means(
            np.r_[self.r[:1], self.x], mediator_values
        )
        condition_text = " and ".join(
            f"{self.model.display.get_label(t.column)} held at {m:.5g}"
            for t, m in zip(terms, mediator_values, strict=True)
        )
        return means[:, :1], means[:, 1:], condition_text

    def stack_effects(
        self, values: dict[str, np.ndarray], description: str, ci_prob: float, **layout: Any
    ) -> Effects:
        contrasts = self.contrasts
        y_label = contrasts.format_ratio_label("Relative risk")
        return self.create_effects(
            np.stack(list(values.values()), axis=-1),
            [contrasts.dim, "effect"],
            {"effect": list(values), **contrasts.labels},
            description,
            ci_prob,
            contrasts.baseline | self._mediator_attributes,
            panel="effect",
            **{"y_label": y_label, "titles": TITLES, **contrasts.axis, **layout},
        )
