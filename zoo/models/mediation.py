"""Temperature, ozone and emergency visits: natural direct and indirect effects on daily counts."""

from collections.abc import Mapping
from dataclasses import field
from typing import Any, ClassVar

import numpy as np
import xarray as xr

from data_loaders.parsing.text import as_list
from zoo import terms
from zoo.arguments import validate_choice, validate_integer, validate_number
from zoo.design.design import Design
from zoo.effects.mediation.natural import mediation_effects
from zoo.effects.result import Effects
from zoo.families import Family
from zoo.families.links import LOG
from zoo.model import Model
from zoo.terms import mediator as mediation

MAX_TREE_COUNT = 2000


class Mediation(Model):
    """An exposure that acts on daily counts directly and through a mediator.

    Besides the arguments of every `Model`, and ``fit(bart_sampler=..., thin=...)``:

    Args:
        data: A table with a row for each day.
        exposure: The exposure's column, such as temperature, or a lag or an average of one, as in
            ``"lag(temp, 1)"`` and ``"lag_mean(temp, 0, 3)"``.
        mediator: The mediator's column, such as ozone, or a list of several. The priors of the
            second are named ``mediator2_effect`` and so on.
        mediator_model: ``"bart"`` or ``"linear"``.
        mediator_errors: The distribution of a mediator about its mean, in the effects.
            ``"empirical"`` uses the residuals at each exposure, and ``"normal"`` one normal
            distribution, as the paper's equation 3 does. By default it is ``"empirical"``, or
            ``"normal"`` under ``preset="paper"`` or ``autocorrelation=False``.
        mediator_covariates: A formula of extra terms for the mediator's regression only.
        mediator_origin: A value of the mediator, or ``"median"``, at which the paper's quartile
            bands meet. Giving it selects the paper's equation 2, whose results depend on it. Under
            ``preset="paper"`` it is zero. Several mediators may have one each.
        mediator_df: Degrees of freedom of a spline for the mediator's effect, in place of a line.
        interaction: How the mediator's slope varies with the exposure: ``"spline"``,
            ``"quartiles"``, ``"linear"`` or None. By default it is a spline, or quartiles if the
            mediator has an origin.
        exposure_df: Degrees of freedom of the exposure's natural spline.
        trees: The number of BART trees.
    """

    data: Any = field(kw_only=False)
    exposure: str
    mediator: Any
    mediator_model: str = "bart"
    mediator_errors: str | None = None
    mediator_covariates: str | None = None
    mediator_origin: Any = None
    mediator_df: int | None = None
    interaction: str | None = "default"
    exposure_df: int = 6
    trees: int = 200

    PAPER: ClassVar[Mapping[str, Any]] = {**Model.PAPER, "mediator_origin": 0}

    def declare(self, d: Design) -> None:
        exposure = mediation.Exposure.declare(
            self.exposure, self.exposure_df, self.setting("interaction")
        )
        # Equation 2: the counts, given the exposure and the mediators.
        log_mean = self.log_mean(d, exposure)
        # Equations 4 and 5: each mediator, given the exposure and the mediators before it.
        mediators = list(self._mediators.items())
        for index, (name, column) in enumerate(mediators):
            mean = self.mediator_mean(d, exposure, name) + mediation.declare_links(
                name, mediators[:index]
            )
            if self.setting("autocorrelation"):
                mean += terms.autoregression(f"{name}_date", d.date)
            terms.observe(name, "normal", mean, column)
        terms.observe("outcome", self.setting("family"), log_mean, self.outcome)

    def log_mean(self, d: Design, exposure: mediation.Exposure) -> Any:
        total = terms.offset(d.log_expected) + terms.intercept()
        total += mediation.declare_exposure_curve("exposure_effect", exposure)
        if exposure.interaction == "quartiles" and self.setting("mediator_origin") is None:
            total += mediation.declare_band_effects(exposure)
        for (name, column), origin in zip(self._mediators.items(), self._origins, strict=True):
            total += mediation.declare_mediator_effect(
                name, column, exposure, origin, self.mediator_df
            )
        total += terms.linear("confounders", d.matrix(self.confounders))
        return total + terms.date_effects(self.setting("autocorrelation"))

    def mediator_mean(self, d: Design, exposure: mediation.Exposure, name: str) -> Any:
        # Trees use the formula's raw columns, but building its matrix validates every term.
        covariates = d.matrix(self._covariates)
        if self.mediator_model == "bart":
            inputs = {self.exposure: exposure.values} | d.get_raw_inputs(self._covariates)
            return terms.sum_of_trees(name, self._mediators[name], inputs, self.trees)
        return (
            terms.intercept(f"{name}_intercept")
            + mediation.declare_exposure_curve(f"{name}_exposure_effect", exposure)
            + terms.linear(
                f"{name}_confounders", covariates, "each covariate's term", dim="covariate"
            )
        )

    def effects(self, fit: xr.DataTree) -> Effects:
        return mediation_effects(fit)

    # The arguments.

    def prepare(self) -> Design:
        mediators = as_list(self.mediator)
        formulas = [text for text in (self.mediator_covariates, self._covariates) if text]
        d = self.select(self.data, columns=[self.exposure, *mediators], formulas=formulas)
        for role, names in {"exposure": [self.exposure], "mediator": mediators}.items():
            for name in names:
                for source, lags in d.get_sources(name).items():
                    if source != name and (
                        role == "mediator" or source in (self.outcome, *mediators)
                    ):
                        raise ValueError(
                            f"Only the exposure can be lagged, and {name!r} reads a mediator or "
                            "the outcome."
                        )
                    d.table.get_floats(source)
                    d.formula(self._covariates).raise_if_uses_column(source, f"the {role}", lags)
                if np.ptp(d[name]) == 0 and not d.is_counterfactual:
                    raise ValueError(f"The {role} {name!r} is constant in the rows used.")
        return d

    def setting(self, name: str) -> Any:
        if name == "interaction" and self.interaction == "default":
            return "spline" if self.setting("mediator_origin") is None else "quartiles"
        if name == "mediator_errors" and self.mediator_errors is None:
            # These two settings reproduce the paper and R, which both assume normal errors.
            is_classical = self.preset == "paper" or not self.setting("autocorrelation")
            return "normal" if is_classical else "empirical"
        return super().setting(name)

    def check_family(self, family: Family) -> None:
        if family.link != LOG:
            raise ValueError(
                f"family must be one of those with a log link, not {family.name!r}, because "
                "natural effects are ratios of means. For a proportion, pass the number of trials "
                "as expected=, with the default family."
            )
        super().check_family(family)

    def check_arguments(self) -> None:
        if not isinstance(self.mediator, str):
            self._set_fields(mediator=tuple(as_list(self.mediator)))
        if np.ndim(self.mediator_origin):
            self._set_fields(mediator_origin=tuple(self.mediator_origin))
        validate_choice("mediator_model", self.mediator_model, ("bart", "linear"))
        validate_choice("mediator_errors", self.setting("mediator_errors"), ("empirical", "normal"))
        validate_choice("interaction", self.setting("interaction"), mediation.INTERACTIONS)
        validate_integer("exposure_df", self.exposure_df, 1)
        validate_integer("trees", self.trees, 1, MAX_TREE_COUNT)
        names = [self.outcome, self.exposure, *as_list(self.mediator)]
        if len(names) < 3 or len(set(names)) < len(names):
            raise ValueError(
                f"outcome, exposure and mediator must be three different columns; got {names}."
            )
        if self.mediator_df is not None and len(names) > 3:
            raise ValueError(
                f"mediator_df={self.mediator_df} requires one mediator; got {self.mediator!r}."
            )

    @property
    def _mediators(self) -> dict[str, str]:
        """Each mediator's column, by its name in the model."""
        first, *others = as_list(self.mediator)
        return {"mediator": first} | {f"mediator{i}": m for i, m in enumerate(others, start=2)}

    @property
    def _origins(self) -> list[float | None]:
        """Each mediator's origin. None means the median."""
        setting, count = self.setting("mediator_origin"), len(self._mediators)
        origins = setting if isinstance(setting, tuple) else [setting] * count
        if len(origins) != count:
            raise ValueError(
                f"mediator_origin must be one number, or one for each of the {count} mediators; "
                f"got {setting!r}."
            )
        return [
            None if x in (None, "median") else validate_number("mediator_origin", x)
            for x in origins
        ]

    @property
    def _covariates(self) -> str:
        """The formula of the mediators' regressions."""
        if self.mediator_covariates is None:
            return self.confounders
        return f"{self.confounders} + {self.mediator_covariates}"
