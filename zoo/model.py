"""The base class of built-in and user-defined models."""

import dataclasses
import inspect
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, ClassVar, Self, dataclass_transform

import pandas as pd
import pymc as pm
import xarray as xr

from zoo.arguments import validate_choice, validate_integer
from zoo.design import cleaning
from zoo.design.daily import Rows
from zoo.design.design import Design
from zoo.design.formula.expressions import list_formula_columns
from zoo.design.labels import Labels
from zoo.effects.main import compute_default_effects
from zoo.effects.result import Effects
from zoo.families import LOGIT, Family, get_family
from zoo.fits import fitting, record, round_trip, screening, simulation
from zoo.graph.declaration import Declaration
from zoo.graph.display import format_html, format_text
from zoo.graph.signature import compute_signature
from zoo.priors import Prior, Priors
from zoo.recorded import Choices, Recorded
from zoo.terms.groups import AUTOCORRELATIONS

_DATACLASS_OPTIONS = {"frozen": True, "kw_only": True, "eq": False, "repr": False}


@dataclass_transform(frozen_default=True, kw_only_default=True, field_specifiers=(field,))
class _Arguments(Recorded):
    """Makes each subclass a dataclass whose fields are keyword-only, except ``data``."""

    def __init_subclass__(cls) -> None:
        if "data" in inspect.get_annotations(cls) and "data" not in vars(cls):
            cls.data = field(kw_only=False)  # type: ignore[attr-defined]
        dataclass(**_DATACLASS_OPTIONS)(cls)
        super().__init_subclass__()


class Model(_Arguments, ABC):
    """An immutable declaration. The constructor validates the data and does not sample.

    To write a model, subclass this one, annotate its arguments, and implement `prepare` and
    `declare`. Priors, fitting, effects, LOO, diagnosis, simulation and saving then follow.

    Args:
        outcome: The column of counts.
        confounders: A formula, such as ``"ns(time, df=28) + C(weekday)"``.
        date: The column of dates.
        months: The months to keep, after lags are taken.
        expected: A column of expected counts or populations.
        country: The country whose holidays ``holiday`` indicates, such as ``"US"``.
        family: ``"quasipoisson"``, ``"negbinomial"``, ``"negbinomial2"``, ``"poisson"``,
            ``"binomial"`` or a `Family`. A user-defined model may also be ``"normal"``.
        trials: For ``family="binomial"``, the column with each row's number of trials.
        lag_unit: What lags count: ``"day"``, or for such rows ``"week"`` or ``"month"``.
        autocorrelation: By default, the residual variation is serially correlated, as
            the sum of a fast and a slow autoregression. ``"ar1"`` takes one autoregression, and
            False takes days to be independent, as R's ``glm`` does.
        year_start: The month in which ``year`` and ``doy`` begin. By default it is January, or the
            first month of a season that spans New Year.
        priors: Priors by name, as for `with_priors`.
        preset: ``"paper"`` for the paper's choices. An explicit argument overrides it.
        holdout: Dates that are used for lags and knots, but excluded from the likelihood.
        units: Units by column, such as ``{"temp": "°C"}``. They only label tables and plots.
        labels: Labels by column, such as ``{"o3": "ozone"}``, to use in captions and on axes.
        missing: Missing-value codes by column, such as ``{"pm25": [-999]}``.
        timezone: The local zone, such as ``"Australia/Sydney"``, if dates are times in UTC.
        as_given: Columns to exempt from the validation rules for common data errors.
    """

    outcome: str
    confounders: str
    date: str = "date"
    months: Any = None
    expected: str | None = None
    country: str | None = None
    family: Any = None
    trials: str | None = None
    lag_unit: str = "day"
    autocorrelation: bool | str | None = None
    year_start: int | None = None
    priors: Priors = field(default_factory=dict)  # type: ignore[assignment]
    preset: str | None = None
    holdout: Any = ()
    units: Mapping[str, str] | None = None
    labels: Mapping[str, str] | None = None
    missing: Any = None
    timezone: str | None = None
    as_given: Any = ()

    # Values of arguments that are None, by default and under the preset.
    DEFAULTS: ClassVar[Mapping[str, Any]] = {"family": "quasipoisson", "autocorrelation": True}
    PAPER: ClassVar[Mapping[str, Any]] = {"autocorrelation": False}
    PAPER_PRIORS: ClassVar[Mapping[str, Prior]] = {}

    # Subclass hooks.

    @abstractmethod
    def prepare(self) -> Design:
        """Return the validated design. Call `select` with every column that the model reads."""

    @abstractmethod
    def declare(self, d: Any) -> None:
        """Declare the PyMC variables on the design `d`, ending with `zoo.terms.observe`."""

    def effects(self, fit: xr.DataTree) -> Effects:
        """Return the effects for diagnosis and studies: by default, a lagged exposure's."""
        return compute_default_effects(fit)

    def check_arguments(self) -> None:
        """Raise ValueError for invalid arguments, before any data are read."""

    def check_family(self, family: Family) -> None:
        """Raise ValueError if the model cannot have this family."""
        if family.has_trials != (self.trials is not None):
            raise ValueError(
                "family='binomial' and trials=, the column with each row's number of trials, "
                f"require each other; got family={family.name!r} and trials={self.trials!r}."
            )
        if (family.has_trials or family.link == LOGIT) and self.expected is not None:
            raise ValueError(
                f"family={family.name!r} models a proportion, so it takes no expected=."
            )

    def select(self, data: pd.DataFrame, kind: type[Design] = Design, **reads: Any) -> Any:
        """Create a design for the outcome and the confounders, applying the common arguments.

        Args:
            data: The table, with a row for each day or each area-day.
            kind: A subclass of `Design`, for a model with more tables than one.
            **reads: Other inputs: ``area`` (a column), ``columns`` (a list of them),
                ``lags`` (a dictionary from columns to their lags), ``formulas``, ``strata``, and
                ``adjacency`` (a table of neighbouring areas).
        """
        design = kind(
            data=data,
            outcome=self.outcome,
            formulas=[self.confounders, *reads.pop("formulas", ())],
            date_column=self.date,
            area_column=reads.pop("area", None),
            subject_column=reads.pop("subject", None),
            strata_columns=reads.pop("strata", ()),
            expected=self.expected,
            months=self.months,
            holdout=self.holdout,
            country=self.country,
            year_start=self.year_start,
            outcome_is_count=get_family(self.setting("family")).is_count,
            trials=self.trials,
            lag_unit=self.lag_unit,
            is_counterfactual="_original_design" in vars(self),
            row_roles=vars(self).get("_row_roles"),
            choices=Choices(self.__dict__.get("_saved_choices")),
            **reads,
        )
        if self._needs_screening:
            screening.screen_tables(self, design)
        return design

    # Public API.

    def replace(self, **arguments: Any) -> Self:
        """Return a copy with `arguments` replaced."""
        if set(arguments) <= {"holdout", "priors"}:
            return self.replace_without_validation(**arguments)
        return dataclasses.replace(self, **arguments)

    def with_priors(self, **priors: Any) -> Self:
        """Return a copy with other priors. `priors` lists their names; None restores a default."""
        merged = self.priors.chosen | priors
        overrides = {k: v for k, v in merged.items() if v is not None or k not in self.priors}
        return self.replace(priors=overrides)

    def build(self) -> pm.Model:
        """Return the full PyMC model, for ``pm.sample()``. Pass its draws to `attach`."""
        return round_trip.build(self)

    def attach(self, idata: xr.DataTree) -> xr.DataTree:
        """Convert the result of ``pm.sample`` on `build` to a fit that every helper accepts."""
        return round_trip.attach(self, idata)

    def prior_predictive(self, draws: int = 500, random_seed: int | None = None) -> xr.DataTree:
        """Draw parameters and data from the priors. The effect helpers and plots accept them."""
        return simulation.prior_predictive(self, validate_integer("draws", draws, 1), random_seed)

    def fit(
        self,
        draws: int = 1000,
        tune: int | None = None,
        chains: int = 4,
        cores: int | None = None,
        random_seed: int | None = None,
        method: str = "auto",
        progressbar: bool = True,
        **options: Any,
    ) -> xr.DataTree:
        """Sample the posterior.

        Args:
            draws: Draws kept from each chain.
            tune: Steps discarded from each chain: by default 200 for split Hamiltonian Monte
                Carlo, 300 for NUTS and 1,000 for trees.
            chains: Independent chains.
            cores: Threads for each sampler. The result does not depend on it.
            random_seed: An integer. By default a seed is generated and stored in the fit. With
                other data or another declaration, the same seed gives an independent stream.
            method: ``"auto"`` uses a nested Laplace approximation if it passes its check against
                the declared density, and otherwise ``"mcmc"``. ``"mcmc"`` uses split Hamiltonian
                Monte Carlo, and NUTS if the posterior is too far from normal for that. ``"nuts"``
                uses NUTS. ``"laplace"`` is like ``"auto"``, but raises an error if a term or a
                prior of the outcome rules out the approximation.
            progressbar: Whether to show progress.
            **options: ``target_accept``; and for trees, ``bart_sampler`` and ``thin``.

        Returns:
            An ArviZ DataTree that also holds the declaration, the data and the seed.
        """
        return fitting.fit(
            self, draws, tune, chains, cores, random_seed, method, progressbar, options
        )

    # Initialization and derived attributes.

    def __post_init__(self) -> None:
        validate_choice("preset", self.preset, (None, "paper"))
        self.check_family(get_family(self.setting("family")))
        validate_choice("autocorrelation", self.setting("autocorrelation"), AUTOCORRELATIONS)
        self._set_fields(**cleaning.clean_arguments(record.get_arguments(self)))
        self.check_arguments()
        self._set_fields(priors=self.declaration.priors)
        if self._needs_screening:
            screening.screen_declaration(self)

    @property
    def _needs_screening(self) -> bool:
        """False after `record.rebuild`: saved fits and simulated data must never be rejected."""
        return "_saved_choices" not in vars(self)

    @cached_property
    def design(self) -> Any:
        """The cached result of `prepare`."""
        if not isinstance(design := self.prepare(), Design):
            raise ValueError("`prepare` must return a design: `return self.select(self.data)`.")
        if original := vars(self).get("_original_design"):
            design.share_formulas(*original)
        return design

    @cached_property
    def declaration(self) -> Declaration:
        """The result of `declare`: the PyMC model, its priors and its terms' hints."""
        user_priors = self.priors.chosen if isinstance(self.priors, Priors) else self.priors or {}
        declaration = Declaration(
            self.design, user_priors, self.PAPER_PRIORS if self.preset else {}
        )
        with declaration.open():
            self.declare(self.design)
        return declaration

    @cached_property
    def _signature(self) -> dict[str, Any]:
        # Lazily computed priors must be in the graph before it is evaluated.
        self.priors.get_fixed_values()
        return compute_signature(self.declaration)

    @cached_property
    def _extra_tables(self) -> dict[str, xr.Dataset]:
        return record.reduce_extra_tables(self)

    @property
    def rows(self) -> Rows:
        """The number of rows used, and the reasons why the others were dropped."""
        return self.design.rows

    def setting(self, name: str) -> Any:
        """Return the value of the argument `name`, after applying the preset and the default."""
        if (value := getattr(self, name)) is not None:
            return value
        return {**self.DEFAULTS, **(self.PAPER if self.preset else {})}.get(name)

    @cached_property
    def display(self) -> Labels:
        """The labels and units of the columns."""
        return Labels(self.design, self.labels or {}, self.units or {})

    def replace_observations(self, simulated: Mapping[str, pd.Series]) -> Self:
        """Return a copy with the observed values replaced by `simulated`."""
        return self.replace_without_validation(**self._build_simulated_tables(simulated))

    def replace_without_validation(self, **arguments: Any) -> Self:
        """Like `replace`, but skip screening: for simulated or already validated data."""
        estimates = self.design.get_structural_choices()
        return record.rebuild(
            type(self), record.get_arguments(self) | arguments, {"estimates": estimates}
        )

    def _build_simulated_tables(
        self, simulated: Mapping[str, pd.Series]
    ) -> dict[str, pd.DataFrame]:
        values_by_column = {
            r.column: simulated[name] for name, r in self.declaration.responses.items()
        }
        for name in (name for text in self.design.formulas for name in list_formula_columns(text)):
            if name in values_by_column:
                raise ValueError(
                    f"A formula reads earlier values of {name!r}, so new values of it cannot be "
                    "simulated on the same covariates."
                )
        return {self.get_daily_table_name(): self.design.table.with_values(values_by_column)}

    def get_daily_table_name(self) -> str:
        """Return the name of the argument whose table contains the outcome."""
        for name in record.get_arguments(self):
            if getattr(self, name) is self.design.data:
                return name
        raise ValueError("`prepare` must give `select` one of the model's own tables, unchanged.")

    def declared_tables(self) -> dict[str, pd.DataFrame]:
        """Return the tables to store in a fit. An unmodified one is reduced to the parts read."""
        return record.get_tables(self) | {
            self.get_daily_table_name(): self.design.table.get_declared_frame()
        }

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle only the arguments, which are far smaller than the design."""
        return record.rebuild, (
            type(self),
            record.get_arguments(self),
            vars(self).get("_saved_choices"),
        )

    def __repr__(self) -> str:
        return format_text(type(self).__name__, self.declaration)

    def _repr_html_(self) -> str:
        return format_html(type(self).__name__, self.declaration)
