"""The checks of a newly declared model. Saved fits and simulated data are exempt from them."""

from typing import Any

import pandas as pd

from zoo.design import columns
from zoo.design.design import Design
from zoo.design.formula.syntax import parse
from zoo.design.validation import screening
from zoo.families import get_family
from zoo.fits import record
from zoo.graph.declaration import Declaration
from zoo.recorded import is_user_class
from zoo.terms.mediator import MediatorTerm


def screen_tables(model: Any, design: Design) -> None:
    """Apply the validation rules to the model's tables, before any row is selected."""
    tables = list(record.get_tables(model).values())
    known_columns = dict.fromkeys(name for table in tables for name in table.columns)
    for name in (*model.missing, *model.as_given):
        columns.get_column(pd.DataFrame(columns=list(known_columns)), name)
    screening.validate_design_columns(design, model.as_given)
    other_tables = [x for x in tables if x is not design.data and x is not design.adjacency]
    screening.validate_other_tables(other_tables, design, model.as_given)


def screen_declaration(model: Any) -> None:
    design = model.design
    if is_user_class(type(model)):
        record.raise_for_unstorable_arguments(model)
    _raise_for_ignored_arguments(model)
    screening.validate_confounders(design, _get_column_roles(model.declaration), model.as_given)
    labelled = set(model.labels) - {*design.columns, *design.lags}
    for name in sorted({*model.units, *labelled} - {"value", *design.table.sources}):
        columns.get_column(design.data, name)


def _raise_for_ignored_arguments(model: Any) -> None:
    """Raise ValueError if `declare` ignores an argument, since the result would mislead."""
    design, outcome = model.design, model.declaration.responses["outcome"]
    class_name, required_calls = type(model).__name__, {}
    if parse(model.confounders) and not any(model.confounders in x for x in design.formulas_read):
        required_calls["confounders"] = "terms.linear('confounders', d.matrix(self.confounders))"
    offsets = {"log_expected"} if model.expected else {"log_expected", "log_area_means"}
    if design.needs_offset and not offsets & set(vars(design)):
        if model.expected is None:
            raise ValueError(
                f"{class_name} would ignore the unequal lengths of the rows' months. Add "
                "terms.offset(d.log_expected) in its `declare`."
            )
        required_calls["expected"] = "terms.offset(d.log_expected)"
    if model.family is not None or model.trials is not None:
        requested = get_family(model.setting("family"))
        # Beside a term with no hint, a quasi-likelihood is replaced.
        replacement = requested.get_normalized_family() if outcome.unhinted else requested
        if outcome.family not in (requested, replacement):
            required_calls["family"] = "self.setting('family') in terms.observe"
    if model.autocorrelation and not (outcome.autoregressions or outcome.unhinted):
        required_calls["autocorrelation"] = "terms.date_effects(self.setting('autocorrelation'))"
    for name, required_call in required_calls.items():
        alternative = "write confounders='1'" if name == "confounders" else f"leave {name} out"
        raise ValueError(
            f"{class_name} would ignore {name}={getattr(model, name)!r}. "
            f"Use {required_call} in its `declare`, or {alternative}."
        )


def _get_column_roles(declaration: Declaration) -> dict[str, str]:
    """Return the role of each column whose effect is estimated."""
    roles = dict.fromkeys(declaration.design.lags, "the exposure")
    for term in declaration.find(MediatorTerm):
        roles |= {term.exposure.name: "the exposure", term.column: "the mediator"}
    return roles
