"""The time-stratified case-crossover design, as a conditional Poisson regression."""

from typing import Any

from data_loaders.parsing.text import as_list
from zoo import terms
from zoo.arguments import validate_choice
from zoo.design.design import Design
from zoo.design.subjects import anonymise_subjects
from zoo.families import Family
from zoo.models.distributed_lag import DistributedLag
from zoo.recorded import is_user_argument


class CaseCrossover(DistributedLag):
    """Compares days only within strata, which controls for season and trend.

    It takes the arguments of `DistributedLag`, and:

    Args:
        strata: The columns or calendar variables whose values days in a stratum share. Strata lie
            within subjects if there are any, and otherwise within areas.
        subject: The column that identifies each row's person. Each has an exposure history of
            their own, and the default family is ``"poisson"``. The model replaces the identifiers
            with arbitrary numbers, so that no fit holds them.
    """

    strata: Any = ("year", "month", "weekday")
    subject: str | None = None

    def declare(self, d: Design) -> None:
        log_mean = self.log_mean(d)
        log_mean += terms.within_strata(log_mean, d.strata, d[self.outcome])
        terms.observe("outcome", self.setting("family"), log_mean, self.outcome)

    def log_mean(self, d: Design) -> Any:
        """Return the linear predictor without the stratum levels, which are conditioned out."""
        return (
            terms.offset(d.log_expected)
            + self.build_lag_terms(d, within=d.strata)
            + self.build_modifier_terms(d, within=d.strata)
            + terms.linear("confounders", d.matrix(self.confounders), within=d.strata)
            + terms.date_effects(self.setting("autocorrelation"), self.setting("date_effect"))
        )

    def prepare(self, **reads: Any) -> Design:
        return super().prepare(strata=self.strata, subject=self._subject_column, **reads)

    def setting(self, name: str) -> Any:
        """With independent days, ``date_effect`` defaults to False, as in R's gnm."""
        if name == "date_effect" and self.date_effect is None:
            return bool(super().setting(name) and self.setting("autocorrelation"))
        if name == "family" and self.family is None and self._subject_column is not None:
            return "poisson"
        return super().setting(name)

    @property
    def _subject_column(self) -> str | None:
        return None if is_user_argument(type(self), "subject") else self.subject

    def check_family(self, family: Family) -> None:
        """Only a Poisson likelihood is multinomial given each stratum's total."""
        validate_choice("family", family.name, ("quasipoisson", "poisson"))
        super().check_family(family)

    def check_arguments(self) -> None:
        super().check_arguments()
        self._set_fields(strata=tuple(as_list(self.strata)))
        if not self.strata:
            raise ValueError(f"strata must name at least one variable, not {self.strata!r}.")
        if (subject := self._subject_column) is None:
            return
        if subject in (self.area, self.outcome, self.date, self.modifier, *as_list(self.exposure)):
            raise ValueError(f"subject={subject!r} must be a column that has no other role.")
        if self._needs_screening:
            self._set_fields(data=anonymise_subjects(self.data, subject, self.date, self.outcome))

    def maximum_likelihood(self) -> Any:
        raise ValueError(
            "The classical fit requires a DistributedLag. For a CaseCrossover, use model.fit()."
        )
