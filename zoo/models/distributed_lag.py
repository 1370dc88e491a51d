"""Daily counts against a measured exposure on the same and earlier days."""

from collections.abc import Callable, Mapping
from dataclasses import field
from typing import Any, ClassVar

from data_loaders.parsing.text import as_list
from zoo import terms
from zoo.arguments import validate_choice
from zoo.design.adjacency import parse_adjacency
from zoo.design.design import Design
from zoo.design.lags import DEFAULT_MAX_LAG, apply_default_lags, normalize_lags, parse_shape
from zoo.design.validation.exposures import validate_exposure_sources
from zoo.effects.lags.classical import maximum_likelihood
from zoo.families import LOG, Family, get_family
from zoo.model import Model
from zoo.priors import Prior
from zoo.recorded import is_user_argument
from zoo.terms.modifier import Modifier
from zoo.terms.random_slopes import declare_random_slopes

VAGUE_PRIOR = Prior("Normal", mu=0, sigma=10)


class LagModel(Model):
    """The arguments of every model of counts against an exposure on the same and earlier days.

    Args:
        lags: 3 means lags 0 to 3. A list names the lags.
        lag_shape: By default each lag's slope is free. ``"spline"``, a `Spline`, a `PSpline` or
            ``"random_walk"`` makes them a smooth curve. `Strata` and `Threshold` also apply.
        area_intercepts: Whether each area has its own intercept, as it does by default. With one
            intercept, an area's expected count is its mean, unless ``expected`` is given.
        date_effect: Whether several areas share an effect on each date, as they do by default.
    """

    lags: Any = DEFAULT_MAX_LAG
    lag_shape: Any = None
    area_intercepts: bool | None = None
    date_effect: bool | None = None

    DEFAULTS: ClassVar[Mapping[str, Any]] = {
        **Model.DEFAULTS,
        "area_intercepts": True,
        "date_effect": True,
    }
    PAPER: ClassVar[Mapping[str, Any]] = {
        **Model.PAPER,
        "family": "poisson",
        "area_intercepts": False,
        "date_effect": False,
    }
    PAPER_PRIORS: ClassVar[Mapping[str, Prior]] = dict.fromkeys(
        ["intercept", "confounders", *(f"lag{n}_effect" for n in ("", *range(2, 100)))], VAGUE_PRIOR
    )

    def check_family(self, family: Family) -> None:
        super().check_family(family)
        if family.link.ratio_name is None:
            raise ValueError(
                f"family must be one of those with a log or a logit link, not {family.name!r}."
            )

    def _check_area_arguments(self) -> None:
        for name in ("area_intercepts", "date_effect"):
            validate_choice(name, self.setting(name), (True, False))

    def check_arguments(self) -> None:
        self._check_area_arguments()
        self._normalize_argument("lags", normalize_lags)
        self._normalize_argument("lag_shape", lambda x: parse_shape("lag_shape", x, "random_walk"))

    def _normalize_argument(self, name: str, normalize: Callable[[Any], Any]) -> None:
        self._set_fields(**{name: normalize(getattr(self, name))})

    def build_baseline(self, d: Design) -> Any:
        """Return the offset plus the intercepts."""
        if self.setting("area_intercepts"):
            # With (1|area) or bym2(area) in the formula, those are the areas' intercepts.
            by = None if d.matrix(self.confounders).has_random_levels(d.area_column) else d.area
            return terms.offset(d.log_expected) + terms.intercept(by=by)
        if self.expected is None and get_family(self.setting("family")).link == LOG:
            return terms.offset(d.log_area_means, "log_mean_count") + terms.intercept()
        return terms.offset(d.log_expected) + terms.intercept()

    def build_confounder_terms(self, d: Design) -> Any:
        matrix = d.matrix(self.confounders)
        if self.setting("area_intercepts") and d.date.has_duplicates:
            # In `ns(time, df=7) * C(area)`, the areas' main effects are the intercepts already.
            matrix = matrix.drop_group_indicators(d.area)
        return terms.linear("confounders", matrix)


class DistributedLag(LagModel):
    """A time-series regression in one or many areas. Besides the arguments of `LagModel`:

    Args:
        data: A table with a row for each day, or each area-day.
        exposure: The exposure's column, or an average such as ``"lag_mean(pm10, 0, 1)"``, whose
            ``lags`` default to 0. With a list of several, ``lags``, ``lag_shape`` and
            ``exposure_shape`` may each be a dictionary by exposure, and the priors of the second
            are named ``lag2_effect`` and so on. None gives a baseline for `predict`.
        area: The column that names each row's area, if there are several.
        exposure_shape: By default the effect is linear. ``"spline"``, a `Spline`, a `PSpline`, a
            `Threshold` or `Strata` makes it a curve at each lag: a cross-basis.
        modifier: A numeric column, or ``"time"``, that modifies the effect linearly, or a column of
            categories that each have their own effect. The helpers then take a ``modifier_value``.
        random_slopes: ``"iid"`` lets each area's effect deviate from the common one, by independent
            normal effects, and ``"bym2"`` by effects that are more alike between neighbours. False
            gives every area the same effect. By default it is ``"iid"`` if the modifier is constant
            within areas, unless ``autocorrelation=False``.
        adjacency: For ``"bym2"``, here or in the formula, a table with two columns of areas and a
            row for each pair of neighbours.
    """

    data: Any = field(kw_only=False)
    exposure: Any
    lags: Any = None
    area: str | None = None
    exposure_shape: Any = None
    modifier: str | None = None
    random_slopes: str | bool | None = None
    adjacency: Any = None

    PAPER: ClassVar[Mapping[str, Any]] = {**LagModel.PAPER, "random_slopes": False}

    @property
    def exposures(self) -> list[str]:
        return [] if self.exposure is None else as_list(self.exposure)

    def declare(self, d: Design) -> None:
        terms.observe("outcome", self.setting("family"), self.log_mean(d), self.outcome)

    def log_mean(self, d: Design) -> Any:
        return (
            self.build_baseline(d)
            + self.build_lag_terms(d)
            + self.build_modifier_terms(d)
            + self.build_confounder_terms(d)
            + terms.date_effects(self.setting("autocorrelation"), self.setting("date_effect"))
        )

    def build_lag_terms(self, d: Design, within: Any = None) -> Any:
        total: Any = 0
        for name in self.exposures:
            lag_shape = select_for_exposure(self.lag_shape, name)
            exposure_shape = select_for_exposure(self.exposure_shape, name)
            total += terms.lagged(d.history(name), lag_shape, exposure_shape, within=within)
        if kind := self._resolve_random_slopes(d):
            total += declare_random_slopes(str(kind), within)
        return total

    def _resolve_random_slopes(self, d: Design) -> str | bool:
        if (setting := self.setting("random_slopes")) is not None:
            return setting

        def choose_default() -> str | bool:
            modifier = Modifier.from_design(d, str(self.modifier))
            return "iid" if modifier.is_constant_within(d.area) else False

        return d.choices.get_or_compute("estimates", "random slopes", choose_default)

    def setting(self, name: str) -> Any:
        """``random_slopes`` stays None if its default depends on the modifier's values."""
        value = super().setting(name)
        if name != "random_slopes" or value is not None:
            return value
        is_eligible = self.modifier and self.area and self.setting("autocorrelation")
        return None if is_eligible else False

    def build_modifier_terms(self, d: Design, within: Any = None) -> Any:
        if self.modifier is None:
            return 0
        return terms.modified(self.modifier, d.matrix(self.confounders), within=within)

    def prepare(self, **reads: Any) -> Design:
        if self.modifier is not None:
            reads["columns"] = [*reads.get("columns", ()), self.modifier]
        lags = {name: select_for_exposure(self.lags, name) for name in self.exposures}
        d = self.select(self.data, area=self.area, lags=lags, adjacency=self.adjacency, **reads)
        validate_exposure_sources(d, self.confounders, self.modifier)
        return d

    def check_arguments(self) -> None:
        names = self.exposures
        if self.exposure is None:
            for name in ("lags", "lag_shape", "exposure_shape", "modifier", "random_slopes"):
                validate_choice(f"With exposure=None, {name}", getattr(self, name), [None])
        elif not names or len(set(names)) < len(names):
            raise ValueError(f"exposure must name one or more different columns, not {names!r}.")
        if self.outcome in names:
            raise ValueError(
                f"outcome and exposure must be different columns; got {self.outcome!r}."
            )
        if self.modifier in (self.outcome, *names):
            raise ValueError(
                f"modifier must be neither the outcome nor the exposure; got {self.modifier!r}."
            )
        validate_choice("random_slopes", self.random_slopes, (None, "iid", "bym2", False))
        if self.adjacency is not None and not is_user_argument(type(self), "adjacency"):
            self._set_fields(adjacency=parse_adjacency(self.adjacency))
        if self.exposure is None:
            self._check_area_arguments()
            return
        if not isinstance(self.exposure, str):
            self._set_fields(exposure=tuple(names))
        self._set_fields(lags=apply_default_lags(self.lags, names))
        super().check_arguments()
        self._normalize_argument("exposure_shape", lambda x: parse_shape("exposure_shape", x))

    def _normalize_argument(self, name: str, normalize: Callable[[Any], Any]) -> None:
        if not isinstance(by_exposure := getattr(self, name), Mapping):
            return super()._normalize_argument(name, normalize)
        for exposure in by_exposure:
            validate_choice(f"Each key of {name}", exposure, self.exposures)
        return self._set_fields(**{name: {key: normalize(x) for key, x in by_exposure.items()}})

    def maximum_likelihood(self) -> Any:
        """The classical fit of the same design, with no priors, as a statsmodels result.

        It takes days to be independent, as R's ``glm`` does. The lag coefficients are named
        ``lag_effect[0]`` and so on. Standard errors clustered by date substitute for a date
        effect that areas share.
        """
        if self._resolve_random_slopes(self.design):
            raise ValueError(
                "The classical fit does not support random_slopes. They are the default for "
                "a modifier that is constant within areas. Use model.fit(), or pass "
                "random_slopes=False to assume that the areas' slopes do not otherwise differ."
            )
        return maximum_likelihood(self.declaration.responses["outcome"])


def select_for_exposure(value: Any, exposure: str) -> Any:
    return value.get(exposure) if isinstance(value, Mapping) else value
