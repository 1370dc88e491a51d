"""Each area's deviation from the common effect of a lagged exposure.

One sd for all coefficients would be spread over directions in which areas hardly differ, and would
understate the variation of the cumulative effect. So an area deviates in at most two contrasts,
each with its own sd. Contrast c acts along V @ c, where V is the inverse covariance of the lag
columns. An area's estimate along that direction is its estimate of the contrast, so the sd is
right for any true pattern over the lags, and for any parameterisation of the bases.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, cast

import numpy as np
import pandas as pd
import scipy

from zoo.design.adjacency import AreaGraph
from zoo.graph.declaration import get_current_declaration
from zoo.graph.term import LatentEffect, Linear
from zoo.precisions import Independent
from zoo.terms.gmrf import declare_field
from zoo.terms.lags import LagTerms
from zoo.terms.structured import declare_bym2

# Among the values on one side of the median: without ties, the 0.025 and 0.975 quantiles.
TAIL_PROBABILITY = 0.05
RANK_TOLERANCE = 1e-8


class ContrastText(NamedTuple):
    """Templates, in the exposure's name, for the table of priors and for the equations."""

    meaning: str
    column: str


# Keyed by the suffix of the term's name.
CONTRASTS = {
    "area": ContrastText("cumulative slope per sd of {}", "standardised {}"),
    "area_first": ContrastText("further slope per sd of {} at the first lag", "first lag of {}"),
    "area_low": ContrastText("cumulative effect of low {}", "lower curve of {}"),
    "area_high": ContrastText("cumulative effect of high {}", "upper curve of {}"),
}


@dataclass(frozen=True, eq=False)
class AreaSlopes:
    """The random slopes of one exposure. The effect helpers find it among the features.

    Attributes:
        areas: The areas of the first levels of each of `terms`.
        directions: With shape (column of the lag terms, term), the change in the coefficients for
            a deviation of 1.
    """

    lag_terms: LagTerms
    areas: pd.Index
    directions: np.ndarray
    terms: list[LatentEffect]

    def build_columns(self, history: np.ndarray, reference: float) -> np.ndarray:
        """Return, by row and term, the log ratio of `history` to `reference` per unit deviation."""
        return _build_difference_columns(self.lag_terms, history, reference) @ self.directions

    def get_deviations(self, draws: Mapping[str, np.ndarray]) -> list[np.ndarray]:
        """Return each term's deviations by draw and area."""
        return [draws[term.name][:, : len(self.areas)] for term in self.terms]

    def compute_log_ratios(
        self, draws: Mapping[str, np.ndarray], columns: np.ndarray, row_areas: Any
    ) -> np.ndarray:
        """Return the deviations by draw and row, given the result of `build_columns`."""
        codes = self.areas.get_indexer(row_areas)
        # An area that was not fitted has the prior mean of zero.
        columns = columns * (codes >= 0)[:, None]
        total: Any = 0
        for deviations, column in zip(self.get_deviations(draws), columns.T, strict=True):
            total += deviations[:, codes] * column
        return total


def declare_random_slopes(kind: str, within: np.ndarray | None = None) -> Any:
    """Declare deviations by area from each `lagged` term before it.

    Args:
        kind: ``"iid"`` for independent deviations, or ``"bym2"`` for spatially correlated ones.
        within: Each row's stratum. The columns are centred within strata, or else within areas.
    """
    declaration = get_current_declaration()
    design, areas, graph = declaration.design, declaration.design.area.unique(), None
    if len(areas) < 2:
        raise ValueError(
            f"random_slopes={kind!r} requires at least 2 areas; the rows used have {len(areas)}. "
            "Pass the column of areas as area=, or random_slopes=False."
        )
    if kind == "bym2":
        graph = design.build_area_graph(areas, "random_slopes='bym2'")
        areas = graph.areas
    codes = areas.get_indexer(design.area)
    return sum(
        _declare_exposure_slopes(terms, codes, areas, within, graph)
        for terms in declaration.find(LagTerms)
    )


def _declare_exposure_slopes(
    lag_terms: LagTerms,
    codes: np.ndarray,
    areas: pd.Index,
    strata: np.ndarray | None,
    graph: AreaGraph | None,
) -> Any:
    declaration = get_current_declaration()
    design, groups = declaration.design, codes if strata is None else strata
    lag_columns = np.hstack([block.matrix.values for block in _list_blocks(lag_terms)])
    directions = design.choices.get_or_compute(
        "estimates",
        f"random slopes of {lag_terms.exposure}",
        lambda: _compute_directions(lag_terms, lag_columns, groups),
    )
    direction_matrix = np.column_stack(list(directions.values()))
    columns = lag_columns @ direction_matrix
    # Centring makes the slopes independent of the intercepts and of the exposure's origin. In a
    # counterfactual, it would cancel the change.
    if design.centres_columns and strata is not None:
        columns = _centre_within_groups(columns, strata)
    elif design.centres_columns:
        by_area = pd.DataFrame(columns).groupby(codes)
        means = design.choices.get_or_compute(
            "estimates",
            f"area means of {lag_terms.exposure}",
            lambda: by_area.mean().reindex(range(len(areas)), fill_value=0).to_numpy().tolist(),
        )
        columns = columns - np.array(means)[codes]
    tensors = [
        _declare_deviations(lag_terms, kind, column, codes, areas, graph)
        for kind, column in zip(directions, columns.T, strict=True)
    ]
    terms = [cast(LatentEffect, declaration.terms[tensor]) for tensor in tensors]
    declaration.features.append(AreaSlopes(lag_terms, areas, direction_matrix, terms))
    return sum(tensors)


def _declare_deviations(
    lag_terms: LagTerms,
    kind: str,
    column: np.ndarray,
    codes: np.ndarray,
    areas: pd.Index,
    graph: AreaGraph | None,
) -> Any:
    declaration, name = get_current_declaration(), lag_terms.format_name(kind)
    priors, sd_name, shape = declaration.priors, f"{name}_sd", (len(codes), len(areas))
    matrix = scipy.sparse.csr_array((column, codes, np.arange(len(codes) + 1)), shape=shape)
    text = f"{name}_effect[area] × {CONTRASTS[kind].column.format(lag_terms.exposure)}"
    if graph is None:
        note = f"{name}_effect[area] ~ Normal(0, {sd_name})"
        tensor = declare_field(name, matrix, Independent(len(areas)), areas, text, note)
        declaration.redraw(declaration.pymc[f"{name}_effect"])
    else:
        tensor = declare_bym2(name, matrix, graph, text)
    meaning = f"sd between areas of the {CONTRASTS[kind].meaning.format(lag_terms.exposure)}"
    priors.put(replace(priors.parameters[sd_name], meaning=meaning), priors[sd_name])
    return tensor


def _list_blocks(lag_terms: LagTerms) -> list[Linear]:
    """Return the exposure's terms, without any product with a modifier."""
    return [term for term in lag_terms.summands if term.input_columns == {lag_terms.exposure}]


def _build_difference_columns(
    lag_terms: LagTerms, history: np.ndarray, reference: float
) -> np.ndarray:
    """Return the lag columns at `history` minus those at a constant `reference`."""
    histories = np.vstack([np.full(len(lag_terms.lags), reference), history])
    inputs = {lag_terms.exposure: histories}
    columns = np.hstack([block.build_columns(inputs) for block in _list_blocks(lag_terms)])
    return columns[1:] - columns[0]


def _centre_within_groups(columns: np.ndarray, groups: np.ndarray) -> np.ndarray:
    return columns - pd.DataFrame(columns).groupby(groups).transform("mean").to_numpy()


def _compute_directions(
    lag_terms: LagTerms, lag_columns: np.ndarray, groups: np.ndarray
) -> dict[str, list[float]]:
    """Return, for each contrast, coefficients at which it is 1 and any other contrast is 0."""
    centred = _centre_within_groups(lag_columns, groups)
    norms = np.linalg.norm(centred, axis=0)
    if (norms <= 1e-12 * np.linalg.norm(lag_columns, axis=0)).any():
        raise ValueError(
            f"random_slopes= requires the exposure {lag_terms.exposure!r} to vary within "
            "areas. Pass random_slopes=False."
        )
    # Collinear columns are reported later, by `terms.observe`.
    correlations = centred.T @ centred / np.outer(norms, norms)
    covariance = np.linalg.pinv(correlations, hermitian=True) / np.outer(norms, norms)

    contrasts = _build_contrasts(lag_terms)
    if len(contrasts) == 2:
        (_, first), (second_kind, second) = contrasts.items()
        residual = second - first * (first @ covariance @ second) / (first @ covariance @ first)
        if residual @ covariance @ residual <= RANK_TOLERANCE * (second @ covariance @ second):
            del contrasts[second_kind]
        elif not lag_terms.is_curve:
            # The first lag's deviations must leave the cumulative effect to the first term.
            contrasts[second_kind] = residual
    matrix = np.array(list(contrasts.values()))
    directions = np.linalg.solve(matrix @ covariance @ matrix.T, matrix @ covariance)
    return dict(zip(contrasts, directions.tolist(), strict=True))


def _build_contrasts(lag_terms: LagTerms) -> dict[str, np.ndarray]:
    """Return the weights of the coefficients in each contrast, keyed as `CONTRASTS`."""
    values, lag_count = lag_terms.values, len(lag_terms.lags)
    histories, reference = {}, 0.0
    if lag_terms.is_curve:
        reference = float(np.median(values))
        if len(low := values[values < reference]):
            histories["area_low"] = np.full(lag_count, np.quantile(low, TAIL_PROBABILITY))
        if len(high := values[values > reference]):
            histories["area_high"] = np.full(lag_count, np.quantile(high, 1 - TAIL_PROBABILITY))
    else:
        histories["area"] = np.full(lag_count, values.std())
        histories["area_first"] = values.std() * np.eye(lag_count)[0]
    weights = _build_difference_columns(lag_terms, np.array(list(histories.values())), reference)
    contrasts = {kind: x for kind, x in zip(histories, weights, strict=True) if x.any()}
    if contrasts:
        return contrasts
    # A threshold or a step lies beyond both quantiles, so the extremes replace them.
    extremes = np.outer([values.min(), values.max()], np.ones(lag_count))
    weights = _build_difference_columns(lag_terms, extremes, reference)
    return {kind: x for kind, x in zip(("area_low", "area_high"), weights, strict=True) if x.any()}
