"""The validation rules, applied to every column that a model declares."""

from collections.abc import Collection, Iterable, Mapping

import numpy as np
import pandas as pd

from zoo.design import columns
from zoo.design.design import REFERENT_ADVICE, Design
from zoo.design.validation import count_rules, offset_rules, rules

# Columns of the monitor, area and personal exposure tables, besides the formulas' columns.
MEASUREMENT_COLUMNS, LABEL_COLUMNS = ("value", "weight"), ("site", "area")
# Enough rows to detect that one column is a function of another, and few enough to sort quickly.
MAX_SORTED_ROW_COUNT = 20_000


def validate_design_columns(design: Design, as_given: Collection[str]) -> None:
    """Validate the columns before row selection, so that an error reports the root cause."""
    table = design.table
    inputs = [item for text in design.formulas for item in design.formula(text).list_inputs()]
    factors = {*design.strata_columns, *(item.factor_column for item in inputs)}
    if design.subject_column is not None:
        factors |= {design.area_column, design.subject_column}
    exposures = [source for name in design.lags for source in design.get_sources(name)]
    numeric_names = {design.outcome, *exposures}
    for name in (name for name in table.sources if name in table and name not in as_given):
        values = table[name]
        is_text = columns.is_non_numeric_text(values) and name not in numeric_names
        if is_text or name in factors:
            rules.check_spellings(values)
            rules.check_blank_category(values[_get_outcome_mask(design)])
        elif values.dtype.kind not in "mM":
            rules.check_missing_codes(values)
    if design.area_column is not None and design.area_column not in as_given:
        # Check the parsed labels, which are already stripped of whitespace.
        rules.check_spellings(columns.parse_labels(table[design.area_column].dropna()))
    if design.subject_column is not None:
        _validate_referent_rows(design)
    if design.outcome_is_count and design.outcome not in as_given:
        counts = columns.parse_counts(table[design.outcome]).where(_get_outcome_mask(design))
        trials: np.ndarray | float = np.inf
        if design.trials is not None:
            trials = np.nan_to_num(table.get_floats(design.trials), nan=np.inf)
        count_rules.check_not_cumulative(counts, table.keys, trials)
        count_rules.check_low_counts(counts, table.keys, trials)
    if design.outcome_is_count and design.expected and design.expected not in as_given:
        expected = columns.parse_numeric(table[design.expected])
        offset_rules.check_offset_values(expected[_get_outcome_mask(design)].dropna())
    if design.date_column not in as_given:
        lags = [lag for item in inputs for lag in item.lags]
        for name in (*design.lags, *design.columns):
            lags += sorted(set().union(*design.get_source_lags(name).values()))
        rules.check_lag_spacing(table.time_index, lags, design.lag_unit, design.date_column)
        if design.outcome_is_count and design.trials is None:
            _validate_period_lengths(design)


def _validate_referent_rows(design: Design) -> None:
    index = design.table.time_index
    lags = [lag for name in design.lags for x in design.get_source_lags(name).values() for lag in x]
    has_referents = len(index.compute_gaps("day")) >= len(index) / 2
    if not has_referents or (index.step == "day" and any(lag % index.stride for lag in lags)):
        raise ValueError(
            f"The table lacks rows for subject={design.subject_column!r}. {REFERENT_ADVICE}"
        )


def _validate_period_lengths(design: Design) -> None:
    table, positions = design.table, design.outcome_positions
    expected = None if design.expected is None else table.get_floats(design.expected)[positions]
    is_used = _get_outcome_mask(design)[positions]
    rules.check_period_lengths(
        table.dates.iloc[positions], design.outcome_time_index, is_used, expected
    )


def _get_outcome_mask(design: Design) -> np.ndarray:
    """Return a mask of the table's rows that have an outcome and are in `design.months`."""
    table = design.table
    kept = table.select({design.outcome: table[design.outcome].to_numpy()}, design.months)
    return np.isin(np.arange(len(table)), kept.positions)


def validate_other_tables(
    tables: Iterable[pd.DataFrame], design: Design, as_given: Collection[str]
) -> None:
    measured = [*MEASUREMENT_COLUMNS, *design.table.sources]
    for frame in tables:
        for name in (name for name in frame.columns if name not in as_given):
            if name in LABEL_COLUMNS:
                rules.check_spellings(columns.parse_labels(columns.get_column(frame, name)))
            elif name in measured:
                rules.check_missing_codes(columns.get_column(frame, name))


def validate_confounders(
    design: Design, roles: Mapping[str, str], as_given: Collection[str]
) -> None:
    """``roles`` maps each column whose effect is estimated to its role, such as "the exposure"."""
    subsample = slice(None, None, 1 + len(design) // MAX_SORTED_ROW_COUNT)
    inputs = [item for text in design.formulas for item in design.formula(text).list_inputs()]
    for name, role in roles.items():
        lagged = design.history(name).values if name in design.lags else design[name][:, None]
        running_means = lagged.cumsum(axis=1) / np.arange(1, lagged.shape[1] + 1)
        variants = [lagged, running_means[:, 1:], *_list_source_values(design, name)]
        exposure_variants = np.column_stack(variants)[subsample]
        for item in inputs:
            source_columns = [
                c for c in item.columns if c in design.table and c != design.area_column
            ]
            if source_columns and not set(source_columns) & set(as_given):
                values = item.values.iloc[design.rows.positions[subsample]]
                rules.check_not_function_of_exposure(
                    values, exposure_variants, f"{role} {name!r}", source_columns[0]
                )
    _validate_offset(design, roles, as_given)


def _list_source_values(design: Design, name: str) -> list[np.ndarray]:
    """Return the columns that the expression `name` reads, at each lag and at the rows used."""
    table, values = design.table, []
    for source, lags in design.get_source_lags(name).items():
        if source != name and not columns.is_categorical(table[source]):
            numeric = columns.parse_numeric(table[source])
            values += [table.lag(numeric, lag).to_numpy()[design.rows.positions] for lag in lags]
    return values


def _validate_offset(design: Design, exposures: Iterable[str], as_given: Collection[str]) -> None:
    """Compare the counts with ``expected``, adjusted for the exposures and confounders."""
    if not design.outcome_is_count or design.expected is None or design.expected in as_given:
        return
    expected = pd.Series(design[design.expected], name=design.expected)
    if not offset_rules.could_be_logarithm(expected):
        return
    covariates = [np.eye(7)[design.date.day_of_week]]
    for name in exposures:
        covariates.append(design.history(name).values if name in design.lags else design[name])
    covariates += [design.matrix(text).values for text in sorted(design.formulas_read)]
    offset_rules.check_offset_slope(
        expected, design[design.outcome], design.rows.keys, np.column_stack(covariates)
    )
