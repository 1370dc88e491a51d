"""The context that every effect helper reads from a fit: model, draws and cautions."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
import xarray as xr

from data_loaders.parsing.text import as_list
from zoo.arguments import format_values, validate_choice
from zoo.effects.builder import EffectsBuilder
from zoo.effects.burden.days import Days
from zoo.effects.cautions import collect_sampling_cautions
from zoo.effects.counterfactuals.audit import find_exposure_terms
from zoo.effects.influence import Influence
from zoo.effects.lags.log_ratios import LogRatios, MatrixLogRatios, PredictorLogRatios
from zoo.effects.result import Effects, get_ratio_centre
from zoo.effects.units import describe_variables, encode_variables
from zoo.families.links import LOG
from zoo.fits.draws import compute_draws_digest, get_draws, is_prior, thin_draws
from zoo.fits.predictions import Predictions
from zoo.fits.record import format_arguments, get_arguments, get_cached_model, resolve_settings
from zoo.graph.draws import Draws
from zoo.terms.lags import LagTerms
from zoo.terms.mediator import MediatorTerm
from zoo.terms.modifier import Modifier
from zoo.terms.random_slopes import AreaSlopes

MAX_PRIOR_MAGNITUDE = 1e100
# With fewer degrees of freedom, an sd's posterior under a flat prior has no finite mean.
MIN_SLOPE_DEGREES_OF_FREEDOM = 3


class Exposure(NamedTuple):
    """An exposure's names and unit, and the values from which its quantiles are taken."""

    name: str  # as captions give it
    label: str  # includes the unit
    unit: str
    values: np.ndarray


class FitContext:
    """A fit, or draws from the prior, with its model."""

    def __init__(self, idata: xr.DataTree) -> None:
        self.model, self.draws = get_cached_model(idata), get_draws(idata)
        self.declaration, self.design = self.model.declaration, self.model.design
        self.outcome, self.is_prior = self.declaration.responses["outcome"], is_prior(idata)
        self.outcome_name = self.model.display.get_label(self.model.outcome)
        self.ratio_name = self.outcome.family.link.ratio_name or "Ratio"
        self.cautions = [] if self.is_prior else collect_sampling_cautions(self.model, idata)
        self.held_exposures: list[str] = []  # those that the effects hold constant
        # Identifies one fit's draws. The seed cannot, since old fits may share one.
        self.origin = compute_draws_digest(self.draws)

    def require_features[T](self, kind: type[T], error_suffix: str) -> list[T]:
        """Return the model's features of type `kind`. Raise ValueError if there are none."""
        if not (features := self.declaration.find(kind)):
            raise ValueError(f"This is a fit of {type(self.model).__name__}, {error_suffix}")
        return features

    def describe_conditions(self) -> str:
        """Return sentences for a caption, on what the effects include and are conditional on."""
        return ""

    def create_exposure(self, column: str, values: np.ndarray) -> Exposure:
        model = self.model
        return Exposure(
            model.display.get_label(column),
            model.display.format_with_unit(column),
            model.display.get_unit(column),
            values,
        )

    def create_effects(
        self,
        values: np.ndarray,
        dims: list[str],
        labels: Mapping[str, Any],
        description: str,
        ci_prob: float,
        contrast: Mapping[str, Any] | None = None,
        **layout: Any,
    ) -> Effects:
        """Call `EffectsBuilder.build`, with this fit's attributes and cautions."""
        contrast = contrast or {}
        in_mediator_units = "mediator" in contrast or isinstance(
            contrast.get("mediator_value"), list
        )
        described = describe_variables(self.model, in_mediator_units)
        variables = encode_variables([x for x in described if x.column not in self.held_exposures])
        attributes = {
            "model": format_arguments(self.model),
            "origin": self.origin,
            "variables": variables,
        }
        builder = EffectsBuilder(
            sample_coords={"chain": self.draws.chain, "draw": self.draws.draw},
            attributes=attributes,
            cautions=self.cautions,
            ratio_name=self.ratio_name,
            ratio_centre=get_ratio_centre(self.model),
        )
        if self.is_prior:
            # Weak priors give ratios that overflow, and whose mean is uninformative.
            values = np.nan_to_num(values, nan=MAX_PRIOR_MAGNITUDE)
            values = values.clip(-MAX_PRIOR_MAGNITUDE, MAX_PRIOR_MAGNITUDE)
        description += self.describe_conditions()
        effects = builder.build(values, dims, labels, description, ci_prob, contrast, **layout)
        if self.is_prior:
            return replace(effects, centre="median", estimates="Prior medians", cautions=[])
        rows = f"{len(self.design.training_rows):,} of {len(self.design.table):,} rows"
        effects = replace(effects, fitted_to=rows, origin=self.origin)
        if effects.scale != "ratio":
            return effects
        ratios = values.reshape(len(values), -1)
        influence = Influence.from_draws(self.model, self.draws, lambda: np.log(ratios))
        return replace(effects, influence=influence)


class LaggedFitContext(FitContext):
    """A fit of counts against lagged exposures.

    Attributes:
        selected: The terms of the exposures that `exposure` names, or else of all.
        modifier: What modifies their effect, or None.
        modifiers: Its encoded value, by its name.
        area_slopes: The random slopes of each selected exposure that has them. They are left out
            if a user's model rescales them, because they are then among `user_terms`.
    """

    def __init__(
        self, idata: xr.DataTree, modifier_value: Any = None, exposure: Any = None
    ) -> None:
        super().__init__(idata)
        helper = "mediation_effects" if self.declaration.find(MediatorTerm) else "parameters"
        features = self.require_features(LagTerms, f"which has no lags. Use zoo.{helper}.")
        if self.outcome.family.link.ratio_name is None:
            raise ValueError(
                f"family={self.outcome.family.name!r} has no relative risk. Use zoo.parameters."
            )
        by_name = {terms.exposure: terms for terms in features}
        names = list(by_name) if exposure is None else as_list(exposure)
        for name in names or [exposure]:
            validate_choice("exposure", name, by_name)
        self.selected = [by_name[name] for name in names]
        self.held_exposures = [name for name in by_name if name not in names]
        modifier_names = {name for terms in self.selected for name in terms.modifiers}
        modifiers = [x for x in self.declaration.find(Modifier) if x.name in modifier_names]
        if modifier_value is not None and not modifiers:
            raise ValueError("modifier_value needs a model that was declared with modifier=.")
        self.modifier, self._modifier_value = next(iter(modifiers), None), modifier_value
        self.modifiers = {x.name: x.encode_value(modifier_value) for x in modifiers[:1]}
        self.area_slopes = {
            slopes.lag_terms: slopes
            for slopes in self.declaration.find(AreaSlopes)
            if slopes.lag_terms in self.selected and slopes.terms[0] in self.outcome.terms
        }
        self.cautions += self._check_area_count()

    def _check_area_count(self) -> list[str]:
        """Return a caution if too few areas inform an sd that has its default prior."""
        if not self.area_slopes:
            return []
        area_count = self.design.area.nunique()
        degrees_of_freedom = area_count - 1
        if self.modifier is not None and self.modifier.is_constant_within(self.design.area):
            degrees_of_freedom -= len(self.modifier.labels)
        names = [
            name
            for slopes in self.area_slopes.values()
            for term in slopes.terms
            for name in term.sd_names
            if name not in self.model.priors.chosen
        ]
        if degrees_of_freedom >= MIN_SLOPE_DEGREES_OF_FREEDOM or not names:
            return []
        return [
            f"with only {area_count} areas, the intervals depend on the prior of "
            f"{' and '.join(names)}. To describe only these areas, pass random_slopes=False."
        ]

    def describe_conditions(self) -> str:
        held_labels = " and ".join(map(self.model.display.get_label, self.held_exposures))
        adjustment = f" It is adjusted for {held_labels}." if held_labels else ""
        return adjustment + self.describe_rows()

    def describe_rows(self) -> str:
        """Return sentences on how an effect that differs between rows is summarised."""
        text = " It is that of the average area." if self.area_slopes else ""
        if self.user_terms:
            text += f" It includes {' and '.join(self.user_terms)}, averaged over the rows' cases."
        elif self.modifier is not None:
            text += self.describe_modifier()
        return text

    def describe_modifier(self) -> str:
        assert self.modifier is not None
        label = self.model.display.get_label(self.modifier.name)
        return f" The modifier {label} is {self.modifier.describe_value(self._modifier_value)}."

    @property
    def only_terms(self) -> LagTerms:
        """The terms of the one selected exposure."""
        if len(self.selected) > 1:
            names = [terms.exposure for terms in self.selected]
            raise ValueError(
                f"This fit has the exposures {format_values(names)}. Choose one, as in "
                f"exposure={names[-1]!r}."
            )
        return self.selected[0]

    @property
    def exposure(self) -> Exposure:
        return self.create_exposure(self.only_terms.exposure, self.only_terms.values)

    @cached_property
    def user_terms(self) -> list[str]:
        """Labels of the user's own terms that read an exposure. Fitted values do not need them."""
        return find_exposure_terms(self.model, self.draws, LagTerms)

    @property
    def lag_terms(self) -> LagTerms:
        """`only_terms`, for a caller that needs them to be the exposure's whole effect."""
        if self.user_terms:
            raise ValueError(
                f"In {type(self.model).__name__}, {' and '.join(self.user_terms)} changes with the "
                "exposure, so the effect has no single curve to pool or to project. Pool effects "
                "such as zoo.relative_risk(fit, per=10), and attribute the observed cases."
            )
        if self.area_slopes:
            raise ValueError(
                "With random_slopes, each area has its own curve, so the fit has no single "
                "curve to pool. Pool effects such as zoo.relative_risk(fit, per=10)."
            )
        return self.only_terms

    @cached_property
    def log_ratios(self) -> LogRatios:
        if not self.user_terms:
            return MatrixLogRatios(Draws(self.draws), self.modifiers)
        labels = " and ".join(self.user_terms)
        if self._modifier_value is not None:
            raise ValueError(
                f"Since {labels} changes with the exposure, effects are averaged over the rows, "
                "and take no modifier_value."
            )
        return PredictorLogRatios(self.model, self.draws)

    def create_days(self, terms: LagTerms | None = None) -> Days:
        """Return the rows over which a burden is summed, for `terms` or else `only_terms`."""
        terms = terms or self.only_terms
        days = Days.from_design(
            self.design, terms.exposure if terms.is_measured else None, terms.lags
        )
        if (link := self.outcome.family.link) != LOG:
            # An odds ratio gives a relative risk only together with the row's probability.
            completed = Predictions(self.outcome, thin_draws(self.draws, 100)).completed
            probability = np.full(len(days.table), np.nan)
            probability[self.design.rows.positions] = link.invert(
                self.outcome.compute_predictor(completed)
            ).mean(0)
            days.table["probability"] = probability
        return days

    def compute_log_relative_risk(self, draws: xr.Dataset, rows: Any) -> np.ndarray:
        """Return log(mean / baseline) by row: the expected count, or else the area's mean count."""
        outcome, baseline = self.outcome, self.outcome.offset
        predictor = outcome.compute_predictor(Predictions(outcome, draws).completed, rows)
        if outcome.family.link != LOG:
            totals = pd.DataFrame({"events": outcome.observed, "trials": outcome.trials})
            totals = totals.groupby(self.design.area).transform("sum").iloc[rows]
            proportions = (totals.events / totals.trials).clip(lower=1e-300).to_numpy()
            return np.log(outcome.family.link.invert(predictor) / proportions)
        settings = get_arguments(self.model) | resolve_settings(self.model)
        if self.model.expected is None or settings.get("area_intercepts", True):
            rates = pd.Series(outcome.observed / np.exp(baseline))
            means = rates.groupby(self.design.area).transform("mean").clip(lower=1e-300)
            baseline = baseline + np.log(means.to_numpy())
        return predictor - baseline[rows]
