"""Attributable cases by draw and range, backwards and forwards (Gasparrini and Leone, 2014)."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, cast

import numpy as np

from zoo.design.shapes import HingeBasis
from zoo.effects.burden.days import Days
from zoo.effects.burden.odds import compute_fractions
from zoo.effects.burden.optimism import OptimismCorrection
from zoo.effects.context import LaggedFitContext
from zoo.effects.counterfactuals.differences import PredictorDifference
from zoo.effects.counterfactuals.redeclaration import declare_counterfactual
from zoo.effects.lags.curve import Curve
from zoo.effects.lags.log_ratios import PredictorLogRatios
from zoo.graph.draws import Draws

type Range = tuple[float, float]
# Indices of counted rows, their cases, and for odds ratios their probabilities. The last two have
# shape (row,) or (draw, row).
type CaseChunks = Iterable[tuple[np.ndarray, np.ndarray, np.ndarray | None]]

ELEMENTS_PER_CHUNK = 5_000_000
NODE_COUNT = 250


@dataclass(frozen=True)
class Reference:
    """The exposure to compare with, and any correction for choosing it on the same data."""

    value: float
    correction: OptimismCorrection | None = None


class BackwardAttribution:
    """Attributes each row's cases to the exposures at its lags.

    `reference` and the ranges are those of the context's first selected exposure. Any others are
    set to their values in `other_references`.
    """

    direction = "backward"

    def __init__(
        self, context: LaggedFitContext, reference: Reference, other_references: Sequence[float]
    ) -> None:
        self.context, self.reference, self._draws = context, reference, Draws(context.draws)
        self.terms, *other_terms = context.selected
        self._other_references = dict(zip(other_terms, other_references, strict=True))
        array_count = min(4, len(self.terms.lags))
        self.draw_count = self._draws.count
        self.chunk_size = max(1, ELEMENTS_PER_CHUNK // (self.draw_count * array_count))

    def compute_log_risks(self, days: Days, indices: np.ndarray) -> np.ndarray:
        history = self._get_history(days, indices)
        return self._sum_over_lags(history, indices) + self._sum_deviations(days, history, indices)

    def sum_attributable_cases(
        self, days: Days, chunks: CaseChunks, ranges: Sequence[Range]
    ) -> np.ndarray:
        """Return sum(cases * (1 - 1 / RR)), with shape (draw, range)."""
        attributable_cases = np.zeros((self._draws.count, len(ranges)))
        for indices, cases, probabilities in chunks:
            history = self._get_history(days, indices)
            for range_index, (low, high) in enumerate(ranges):
                in_range = (low <= history) & (history < high)
                restricted_history = np.where(in_range, history, self.reference.value)
                log_ratios = self._compute_range_log_ratios(
                    restricted_history, indices, (low, high)
                )
                if self.context.area_slopes:
                    log_ratios += self._sum_deviations(days, restricted_history, indices)
                if (correction := self.reference.correction) is not None:
                    profile = correction.evaluate_profile(restricted_history).mean(axis=-1)
                    log_ratios -= correction.optimism[:, None] * profile
                fractions = compute_fractions(log_ratios, probabilities)
                attributable_cases[:, range_index] += np.vecdot(fractions, cases)
        return attributable_cases

    def _compute_range_log_ratios(
        self, restricted_history: np.ndarray, indices: np.ndarray, bounds: Range
    ) -> np.ndarray:
        return self._sum_over_lags(restricted_history, indices)

    def _get_history(self, days: Days, indices: np.ndarray) -> np.ndarray:
        if self.terms.is_measured:
            return days.exposure[days.lag_rows[indices]]
        return self.terms.get_history(self._draws, self.context.design.training_rows[indices])

    def _sum_over_lags(self, history: np.ndarray, indices: np.ndarray) -> np.ndarray:
        if self.context.modifier is None and not self._other_references:
            # Only here may the rows be those of a new series.
            return self.terms.compute_log_ratios(self._draws, history, self.reference.value)
        rows = self.context.design.training_rows[indices]
        total: Any = 0
        for terms, reference in {
            self.terms: self.reference.value,
            **self._other_references,
        }.items():
            modifiers = {name: values[rows] for name, values in terms.modifiers.items()}
            values = history if terms is self.terms else terms.get_history(self._draws, rows)
            total += terms.compute_log_ratios(self._draws, values, reference, modifiers)
        return total

    def _sum_deviations(self, days: Days, history: np.ndarray, indices: np.ndarray) -> Any:
        """Return the random slopes' part of the log ratios, or 0 if there are none."""
        total: Any = 0
        for terms, slopes in self.context.area_slopes.items():
            if terms is self.terms:
                columns = slopes.build_columns(history, self.reference.value)
            else:
                observed = terms.get_history(rows=self.context.design.training_rows[indices])
                columns = slopes.build_columns(observed, self._other_references[terms])
            areas = days.get_areas(days.counted_rows[indices])
            total += slopes.compute_log_ratios(self._draws, columns, areas)
        return total


class PredictorAttribution(BackwardAttribution):
    """Backward attribution from the whole linear predictor, for terms that a user wrote."""

    def __init__(
        self, context: LaggedFitContext, reference: Reference, other_references: Sequence[float]
    ) -> None:
        super().__init__(context, reference, other_references)
        self._predictor = cast(PredictorLogRatios, context.log_ratios)
        self._differences: dict[Range, PredictorDifference] = {}

    def _compute_range_log_ratios(
        self, restricted_history: np.ndarray, indices: np.ndarray, bounds: Range
    ) -> np.ndarray:
        if bounds not in self._differences:
            name = self.terms.exposure
            values = self.context.design.table.get_floats(name)
            in_range = (bounds[0] <= values) & (values < bounds[1])
            columns: dict[str, Any] = {t.exposure: x for t, x in self._other_references.items()}
            columns[name] = np.where(in_range, self.reference.value, values)
            counterfactual = declare_counterfactual(self.context.model, columns)
            self._differences[bounds] = PredictorDifference(
                self._predictor.observed, counterfactual
            )
        return self._differences[bounds].evaluate(self._predictor.draws, indices)


class ForwardAttribution:
    """Attributes the cases that follow each row to its exposure, through the cumulative curve.

    The curve has no lags, so a row's cases and its log risk are divided equally among them.
    """

    direction = "forward"

    def __init__(self, curve: Curve, reference: Reference) -> None:
        self.curve, self.reference = curve, reference
        self.draw_count = len(curve.coefficients)
        self.chunk_size = max(1, ELEMENTS_PER_CHUNK // self.draw_count)

    def compute_log_risks(self, days: Days, indices: np.ndarray) -> np.ndarray:
        rows, positions = np.unique(days.lag_rows[indices], return_inverse=True)
        basis = self.curve.basis.evaluate_difference(days.exposure[rows], self.reference.value)
        return self.curve.coefficients @ basis[positions].mean(axis=1).T

    def sum_attributable_cases(
        self, days: Days, chunks: CaseChunks, ranges: Sequence[Range]
    ) -> np.ndarray:
        """Return sum(following cases * (1 - 1 / RR)), with shape (draw, range)."""
        basis = self.curve.basis
        if "probability" in days.table or basis.degree == 0 or isinstance(basis, HingeBasis):
            return self._sum_by_row(days, chunks, ranges)
        # The curve is smooth, so linear interpolation between nodes works for any row count.
        x = days.exposure[days.history_rows]
        even_nodes = np.linspace(x.min(), x.max(), NODE_COUNT)
        quantile_nodes = np.quantile(x, np.linspace(0, 1, NODE_COUNT))
        nodes = np.unique([*even_nodes, *quantile_nodes, self.reference.value])
        fractions = compute_fractions(self._compute_corrected_log_ratios(nodes), None)
        node_cases = np.zeros((len(ranges), 1, len(nodes)))
        for indices, cases, _ in chunks:
            rows, lag_matrix = _build_lag_matrix(days, indices)
            node_cases = node_cases + _distribute_to_nodes(
                np.atleast_2d(cases) @ lag_matrix, days.exposure[rows], nodes, ranges
            )
        return np.vecdot(node_cases, fractions).T

    def _sum_by_row(self, days: Days, chunks: CaseChunks, ranges: Sequence[Range]) -> np.ndarray:
        """Use no interpolation, for a fraction that is not a smooth function of the exposure."""
        total = np.zeros((len(self.curve.coefficients), len(ranges)))
        for indices, cases, probabilities in chunks:
            rows, lag_matrix = _build_lag_matrix(days, indices)
            x, following_cases = days.exposure[rows], cases @ lag_matrix
            following = None
            if probabilities is not None:
                # With odds ratios, the fraction depends on the following rows' probability.
                following = (cases * probabilities) @ lag_matrix / following_cases.clip(1e-300)
            fractions = compute_fractions(self._compute_row_log_ratios(days, rows), following)
            in_range = np.column_stack([(low <= x) & (x < high) for low, high in ranges])
            total += (fractions * following_cases) @ in_range
        return total

    def _compute_row_log_ratios(self, days: Days, rows: np.ndarray) -> np.ndarray:
        return self._compute_corrected_log_ratios(days.exposure[rows])

    def _compute_corrected_log_ratios(self, x: np.ndarray) -> np.ndarray:
        log_ratios = self.curve.compute_log_ratios(x, self.reference.value)
        if (correction := self.reference.correction) is not None:
            log_ratios -= correction.optimism[:, None] * correction.evaluate_profile(x)
        return log_ratios


class AreaForwardAttribution(ForwardAttribution):
    """Forward attribution in which each area's curve deviates from `curve` by its random slopes."""

    def __init__(self, context: LaggedFitContext, curve: Curve, reference: Reference) -> None:
        super().__init__(curve, reference)
        self._slopes, self._draws = context.area_slopes[context.only_terms], Draws(context.draws)

    def compute_log_risks(self, days: Days, indices: np.ndarray) -> np.ndarray:
        rows, positions = np.unique(days.lag_rows[indices], return_inverse=True)
        columns = self._build_sustained_columns(days, rows)[positions].mean(axis=1)
        areas = days.get_areas(days.counted_rows[indices])
        deviations = self._slopes.compute_log_ratios(self._draws, columns, areas)
        return super().compute_log_risks(days, indices) + deviations

    def sum_attributable_cases(
        self, days: Days, chunks: CaseChunks, ranges: Sequence[Range]
    ) -> np.ndarray:
        return self._sum_by_row(days, chunks, ranges)

    def _compute_row_log_ratios(self, days: Days, rows: np.ndarray) -> np.ndarray:
        columns = self._build_sustained_columns(days, rows)
        deviations = self._slopes.compute_log_ratios(self._draws, columns, days.get_areas(rows))
        return super()._compute_row_log_ratios(days, rows) + deviations

    def _build_sustained_columns(self, days: Days, rows: np.ndarray) -> np.ndarray:
        history = np.repeat(days.exposure[rows, None], len(days.lags), axis=1)
        return self._slopes.build_columns(history, self.reference.value)


def _build_lag_matrix(days: Days, indices: np.ndarray) -> tuple[np.ndarray, Any]:
    """Return the rows at the lags of `indices`, and a sparse map that shares cases among them."""
    from scipy import sparse

    rows, positions = np.unique(days.lag_rows[indices], return_inverse=True)
    lag_shares = np.full(positions.size, 1 / len(days.lags))
    row_starts = np.arange(0, positions.size + 1, len(days.lags))
    return rows, sparse.csr_array((lag_shares, positions.ravel(), row_starts))


def _distribute_to_nodes(
    cases: np.ndarray, x: np.ndarray, nodes: np.ndarray, ranges: Sequence[Range]
) -> np.ndarray:
    """Split each row's cases between the nodes around its `x`. Returns (range, draw, node)."""
    from scipy import sparse

    position = np.interp(x, nodes, np.arange(len(nodes)))
    neighbors = np.column_stack([np.floor(position), np.ceil(position)]).astype(int).ravel()
    shares = np.column_stack([1 - position % 1, position % 1])
    row_starts = np.arange(0, len(neighbors) + 1, 2)
    by_range = []
    for low, high in ranges:
        in_range = (low <= x) & (x < high)
        values = (shares * in_range[:, None]).ravel()
        matrix = sparse.csr_array((values, neighbors, row_starts), shape=(len(x), len(nodes)))
        by_range.append(cases @ matrix)
    return np.array(by_range)
