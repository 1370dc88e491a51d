"""A lagged effect that changes with time, with a covariate, or between categories."""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from zoo.arguments import validate_choice, validate_number
from zoo.design import columns
from zoo.design.design import Design
from zoo.design.matrix import Matrix
from zoo.graph.declaration import get_current_declaration
from zoo.graph.term import Inputs, Intercept, Linear
from zoo.terms.distributed_lag import declare_block
from zoo.terms.lags import LagTerms
from zoo.terms.linear import centre_within_strata, linear

MAX_LEVEL_COUNT = 50
RELATIVE_TOLERANCE = 1e-8


@dataclass(frozen=True, eq=False)
class Modifier:
    """A modifier at the rows used.

    Attributes:
        values: With shape (row, column): its numbers, or an indicator of each level but the first.
        levels: Its categories, or None if it is numeric.
    """

    name: str
    values: np.ndarray
    levels: list[str] | None

    @classmethod
    def from_design(cls, design: Design, name: str) -> Modifier:
        def infer_type() -> str:
            is_categorical = columns.is_categorical(design.get_table_column(name))
            return "category" if is_categorical else "number"

        if (
            design.choices.get_or_compute("column_types", f"modifier {name}", infer_type)
            == "number"
        ):
            return cls(name, design[name][:, None], None)
        categories = design.categories(name)
        if (count := len(categories.categories)) > MAX_LEVEL_COUNT:
            raise ValueError(
                f"The modifier {name!r} has {count:,} levels, and the limit is {MAX_LEVEL_COUNT}. "
                "For an effect by area, use random_slopes=."
            )
        return cls(name, np.eye(count)[categories.codes, 1:], list(map(str, categories.categories)))

    @property
    def labels(self) -> list[str]:
        if self.levels is None:
            return [self.name]
        return [f"{self.name}[{level}]" for level in self.levels[1:]]

    def encode_value(self, value: Any) -> np.ndarray:
        """Return the row of `values` for the argument ``modifier_value``, by default their mean."""
        if value is None:
            return self.values.mean(axis=0)
        if self.levels is not None:
            validate_choice("modifier_value", str(value), self.levels)
            return np.eye(len(self.levels))[self.levels.index(str(value)), 1:]
        if not self.values.min() <= validate_number("modifier_value", value) <= self.values.max():
            raise ValueError(
                f"modifier_value has {value:g}, which is outside the data: {self.name!r} runs "
                f"from {self.values.min():g} to {self.values.max():g} in the rows used."
            )
        return np.array([value], float)

    def describe_value(self, value: Any) -> str:
        if self.levels is None:
            return f"at {self.encode_value(value)[0]:.5g}"
        return "averaged over the rows" if value is None else f"at {value}"

    def is_constant_within(self, areas: pd.Index) -> bool:
        """Return whether it varies between `areas`, and only by rounding error within them."""
        by_area = pd.DataFrame(self.values).groupby(areas)
        ranges = (by_area.max() - by_area.min()).to_numpy()
        return bool(ranges.size and ranges.max() < RELATIVE_TOLERANCE * np.ptp(self.values))


def modified(column: str, confounders: Matrix, *, within: np.ndarray | None = None) -> Any:
    """The product of a column and each `lagged` term before it, and the column's own main effect.

    Args:
        column: A declared column of numbers or categories, or a calendar variable such as
            ``"time"``.
        confounders: ``design.matrix(formula)``. The main effect is omitted if these columns and
            the areas or strata already span it.
        within: Each row's stratum. The columns are then centred within strata.
    """
    declaration = get_current_declaration()
    modifier = Modifier.from_design(declaration.design, column)
    if not modifier.values.size or np.ptp(modifier.values) == 0:
        raise ValueError(f"The modifier {column!r} is constant in the rows used.")
    unmodified = [terms for terms in declaration.find(LagTerms) if not terms.modifiers]
    if not unmodified:
        raise ValueError("terms.modified must follow a terms.lagged that has no modifier yet.")
    declaration.features.append(modifier)
    total = sum(_declare_product(terms, modifier, within) for terms in unmodified)
    return total + _declare_main_effect(modifier, confounders, within)


def _get_modifier_means(modifier: Modifier) -> np.ndarray:
    return _get_column_means(modifier.name, modifier.values)


def _get_column_means(label: str, values: np.ndarray) -> np.ndarray:
    """Return the means in the fitted rows, which new rows must not move."""
    choices, key = get_current_declaration().design.choices, f"means of {label}"
    means = choices.get_or_compute("estimates", key, lambda: values.mean(axis=0).tolist())
    if len(means) != values.shape[1]:
        raise ValueError(f"The modifier {label!r} has other categories than in the fitted rows.")
    return np.array(means)


def _declare_main_effect(modifier: Modifier, confounders: Matrix, within: np.ndarray | None) -> Any:
    centred, groups = modifier.values - _get_modifier_means(modifier), _get_baseline_groups(within)
    kept: list[int] = []
    for index, column in enumerate(centred.T):
        if not _is_spanned(column, np.hstack([confounders.values, centred[:, kept]]), groups):
            kept.append(index)
    if not kept:
        return 0
    main_columns: Any = centred[:, 0]
    if modifier.levels is not None:
        main_columns = Matrix.from_unitless(centred, modifier.labels).take(kept)
    return linear("modifier_effect", main_columns, f"main effect of {modifier.name}", within=within)


def _declare_product(terms: LagTerms, modifier: Modifier, within: np.ndarray | None) -> Any:
    if (column := modifier.name) == terms.exposure:
        raise ValueError(f"The modifier {column!r} must differ from the exposure.")
    block, *other_blocks = terms.list_blocks()
    if other_blocks:
        raise ValueError("With a modifier, lag_shape must not be 'random_walk'.")
    declaration, name = get_current_declaration(), terms.format_name("modifier")
    means, centres = _get_modifier_means(modifier), np.zeros(1)
    # Centring both factors makes the product invariant to the origin of either. A counterfactual
    # keeps the origin, since its own mean would cancel its change.
    if declaration.design.centres_columns:
        centres = _get_column_means(f"columns of {block.parameter.name}", block.matrix.values)

    def build_design_matrix(inputs: Inputs) -> np.ndarray:
        lag_columns = terms.build_columns(block.lag_basis, inputs) - centres
        factors = np.reshape(inputs[column], (-1, len(means))) - means
        return np.concatenate([lag_columns * x[:, None] for x in factors.T], axis=-1)

    inputs = {terms.exposure: terms.get_history(), column: modifier.values}
    labels = [f"{label}:{level}" for level in modifier.labels for label in block.matrix.labels]
    scales = modifier.values.std(axis=0) if modifier.levels is None else np.ones(len(means))
    product = Matrix(
        build_design_matrix(inputs),
        labels,
        np.kron(scales, block.matrix.scales),
        column_types=dict.fromkeys(labels, "product"),
    )
    change = f"change in {block.parameter.name}"
    parameter = replace(block.parameter, name=name, meaning=f"{change} for one unit of {column}")
    text = f"Σ {name} × ({column} − {means[0]:.4g})"
    if modifier.levels is not None:
        meaning = f"{change} from {modifier.levels[0]} to each other {column}"
        parameter = replace(parameter, meaning=meaning, dim=f"{name}_column", labels=labels)
        text = f"Σ {name}[{column}]"
    product_block = block._replace(
        parameter=parameter,
        matrix=centre_within_strata(product, within),
        penalties={margin: np.tile(x, len(means)) for margin, x in block.penalties.items()},
    )
    tensor = declare_block(
        product_block, text=text, inputs=inputs, build_design_matrix=build_design_matrix
    )
    terms.summands.append(cast(Linear, declaration.terms[tensor]))
    return tensor


def _get_baseline_groups(strata: np.ndarray | None) -> np.ndarray:
    """Return each row's stratum, or else the index of its intercept."""
    if strata is not None:
        return strata
    intercepts = [
        term for term in get_current_declaration().terms.values() if isinstance(term, Intercept)
    ]
    return intercepts[-1].codes if intercepts else np.zeros(len(get_current_declaration().design))


def _is_spanned(values: np.ndarray, others: np.ndarray, groups: np.ndarray) -> bool:
    table = pd.DataFrame(np.column_stack([values, others]))
    centred = (table - table.groupby(groups).transform("mean")).to_numpy()
    target, x = centred[:, 0], centred[:, 1:] / np.linalg.norm(others, axis=0).clip(1e-150)
    return bool((target - x @ np.linalg.lstsq(x, target)[0]).std() < 1e-6 * values.std())
