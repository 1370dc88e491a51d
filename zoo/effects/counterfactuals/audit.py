"""Finding the terms of a user's model that depend on an exposure without declaring it.

A model is a function of its tables once its knots are fixed. So it is declared again with the
exposure permuted, which also detects a term that is computed in NumPy.
"""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr

from zoo.design.design import History
from zoo.effects.counterfactuals.redeclaration import declare_counterfactual, list_source_columns
from zoo.effects.counterfactuals.summands import (
    Summand,
    Summands,
    evaluate_summands,
    list_changed_summands,
    select_points,
)
from zoo.fits.draws import compute_draws_digest
from zoo.graph.declaration import Declaration
from zoo.graph.evaluation import find_free_ancestors
from zoo.graph.points import Point
from zoo.graph.term import Linear, Trees
from zoo.recorded import is_user_class
from zoo.terms.lags import LagTerms, LatentHistory
from zoo.terms.mediator import MediatorTerm
from zoo.terms.random_slopes import AreaSlopes

# A term may read this many rows before the last lag, as a heat wave of several days does.
EXTRA_LAG_COUNT = 7

# By model, then by the digest of the draws and the kind of effect: labels, or an error message.
_results: WeakKeyDictionary[Any, dict[Any, list[str] | str]] = WeakKeyDictionary()


class UnsupportedTermError(ValueError):
    """A term depends on the exposure or a mediator in a way that effects cannot evaluate."""


def find_exposure_terms(model: Any, draws: xr.Dataset, kind: type) -> list[str]:
    """Return labels of the user's terms that read the exposures of the `kind` features.

    `kind` is `LagTerms` or `MediatorTerm`. `zoo.check_model` covers the shipped classes.

    Raises:
        UnsupportedTermError: If the change in one of those terms cannot be evaluated.
    """
    if not is_user_class(type(model)):
        return []
    results, key = _results.setdefault(model, {}), (compute_draws_digest(draws), kind)
    if key not in results:
        try:
            audit = _audit_lags if kind is LagTerms else _audit_mediation
            results[key] = audit(model, draws)
        except UnsupportedTermError as error:
            results[key] = str(error)
    if isinstance(result := results[key], str):
        raise UnsupportedTermError(
            f"Cannot compute effects for {type(model).__name__}: {result}. zoo.parameters(fit) "
            "still reports its coefficients."
        )
    return result


def compute_window_length(model: Any) -> int:
    """Return the number of earlier rows of its own area that a user's term may read."""
    max_lag = max((terms.lags.max() for terms in model.declaration.find(LagTerms)), default=0)
    for term in model.declaration.find(MediatorTerm):
        max_lag = max(max_lag, *map(max, model.design.get_sources(term.exposure.name).values()))
    spacing = model.design.table.time_index.get_spacing(model.design.lag_unit)
    return math.ceil(max_lag / spacing) + EXTRA_LAG_COUNT


def compute_area_row_indices(model: Any) -> np.ndarray:
    """Return each table row's zero-based index within its area."""
    return model.design.table.keys.to_frame(index=False).groupby("area").cumcount().to_numpy()


def _audit_lags(model: Any, draws: xr.Dataset) -> list[str]:
    design, features = model.design, model.declaration.find(LagTerms)
    for history in (terms.source for terms in features if isinstance(terms.source, History)):
        if history.name not in design.lags or not np.array_equal(
            history.values, design.history(history.name).values
        ):
            raise UnsupportedTermError(
                f"its terms.lagged is not of the unchanged d.history({history.name!r})"
            )
    names = [terms.exposure for terms in features]
    excluded = [term.name for terms in features for term in terms.summands]
    excluded += [term.name for x in model.declaration.find(AreaSlopes) for term in x.terms]
    audit = _Audit(model, draws, {"outcome": excluded})
    changed = audit.find_changed_summands(names)
    if not changed:
        return []
    if not all(terms.is_measured and terms.exposure in design.table for terms in features):
        raise audit.create_error(changed, names, "which is not a column of the data")
    return audit.validate_evaluable(changed, names)


def _audit_mediation(model: Any, draws: xr.Dataset) -> list[str]:
    declaration, features = model.declaration, model.declaration.find(MediatorTerm)
    exposure, mediators = features[0].exposure.name, [term.column for term in features]
    lagged = [term for terms in declaration.find(LagTerms) for term in terms.summands]
    pathway_terms = [
        term
        for term in declaration.terms.values()
        if isinstance(term, Linear) and term.input_columns and term not in lagged
    ]
    responses = [declaration.responses[x] for x in ("outcome", *(t.name for t in features))]
    excluded_terms = [*pathway_terms, *(t for r in responses[1:] for t in r.get_terms(Trees))]
    # The g-formula takes its terms out of the sum, so each must be a summand.
    for term in declaration.terms.values():
        is_summand = any(term in response.terms for response in declaration.responses.values())
        if (term in pathway_terms or isinstance(term, Trees)) and not is_summand:
            raise UnsupportedTermError(f"the term {term.name} is not a plain summand")
    excluded = {
        response.name: [term.name for term in excluded_terms if term in response.terms]
        for response in responses
    }
    audit = _Audit(model, draws, excluded)
    if not audit.find_changed_summands([exposure, *mediators]):
        return []
    if changed := audit.find_changed_summands(mediators):
        raise audit.create_error(
            changed, mediators, "over whose distribution it cannot be averaged"
        )
    return audit.validate_evaluable(audit.find_changed_summands([exposure]), [exposure])


@dataclass(frozen=True)
class _Audit:
    """``excluded`` names, by response, the terms whose change the effect helpers compute."""

    model: Any
    draws: xr.Dataset
    excluded: Mapping[str, list[str]]

    def find_changed_summands(self, names: list[str]) -> list[Summand]:
        """Return the summands that change when the columns `names` are permuted."""
        design, points = self.model.design, self._points
        columns, tables = {}, {}
        if (latent := _get_latent_exposure(self.model.declaration)) is None:
            # Permuting the used rows separately from the rest preserves their quantiles.
            is_used = np.isin(np.arange(len(design.table)), design.rows.positions)
            for name in list_source_columns(design, names):
                columns[name] = values = design.table.get_floats(name).copy()
                values[is_used] = _permute_by_rank(values[is_used])
                values[~is_used] = _permute_by_rank(values[~is_used])
        else:
            points = [_permute_latent(self.model.declaration, latent, x) for x in points]
            if hasattr(design, "monitors"):
                readings = design.monitors["value"].to_numpy(float, na_value=np.nan)
                tables["monitors"] = design.monitors.assign(value=_permute_by_rank(readings))
        permuted = self._evaluate_summands(self._declare_counterfactual(columns, tables), points)
        return list_changed_summands(self._observed, permuted)

    def validate_evaluable(self, changed: list[Summand], names: list[str]) -> list[str]:
        """Return the labels of `changed`, or raise if a counterfactual would misstate one."""
        if unsupported := [summand for summand in changed if not summand.is_evaluable]:
            raise self.create_error(unsupported, names, "other than through its design matrix")
        if nonlocal_summands := self._find_nonlocal_summands(names):
            raise self.create_error(
                nonlocal_summands,
                names,
                "on other rows than its own, as with a mean or a quantile. Compute that statistic "
                "before you declare the model, and pass it as an argument",
            )
        return [summand.label for summand in changed]

    def create_error(
        self, summands: list[Summand], names: list[str], reason: str
    ) -> UnsupportedTermError:
        labels = " and ".join(summand.label for summand in summands)
        inputs = " or ".join(map(repr, names))
        return UnsupportedTermError(f"{labels} changes with {inputs}, {reason}")

    def _find_nonlocal_summands(self, names: list[str]) -> list[Summand]:
        """Set some rows to each extreme. No row may depend on whether distant rows are set.

        A threshold that is a quantile of the exposure would otherwise move with the counterfactual.
        """
        design = self.model.design
        observed = {x: design.table.get_floats(x) for x in list_source_columns(design, names)}
        original = self._evaluate_summands(self.model.declaration)
        graph_labels = {
            self._format_label(name, f"the term {term.name}")
            for name in self.excluded
            for term in self.model.declaration.responses[name].unhinted
        }
        # A counterfactual does not centre its columns, which only a linear term can ignore.
        changed = list_changed_summands(original, self._observed)
        found = [summand for summand in changed if summand.label in graph_labels]
        for find_extreme in (np.nanmin, np.nanmax):
            extremes = {name: find_extreme(values) for name, values in observed.items()}
            constant = self._evaluate_summands(self._declare_counterfactual(extremes))
            for is_set, is_tested in self._iterate_row_patterns():
                columns = {x: np.where(is_set, extremes[x], observed[x]) for x in observed}
                mixed = self._evaluate_summands(self._declare_counterfactual(columns))
                for expected, is_alike in ((self._observed, ~is_set), (constant, is_set)):
                    rows = (is_tested & is_alike)[design.rows.positions]
                    found += list_changed_summands(expected, mixed, rows)
        return list(dict.fromkeys(found))

    def _iterate_row_patterns(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield masks of the table rows to set, and of those whose earlier rows are set alike."""
        design, window = self.model.design, compute_window_length(self.model)
        # No row may read later dates, which tests a series of any length.
        is_early = (design.table.dates < design.date.sort_values()[len(design) // 2]).to_numpy()
        yield is_early, is_early
        yield ~is_early, is_early
        block, index = np.divmod(compute_area_row_indices(self.model), 2 * window)
        if block.any():
            yield block % 2 == 1, index >= window

    @cached_property
    def _points(self) -> list[Point]:
        return select_points(self.model.declaration, self.draws)

    @cached_property
    def _observed(self) -> Summands:
        return self._evaluate_summands(self._declare_counterfactual({}))

    def _declare_counterfactual(
        self, columns: Mapping[str, Any], tables: Mapping[str, Any] | None = None
    ) -> Declaration:
        inputs = " or ".join(map(repr, columns or ["the exposure"]))
        try:
            counterfactual = declare_counterfactual(self.model, columns, tables)
        except ValueError as error:
            raise UnsupportedTermError(
                f"with other values of {inputs}, its declaration fails ({str(error).rstrip('.')})"
            ) from None
        if difference := _find_structural_difference(self.model.declaration, counterfactual):
            raise UnsupportedTermError(f"{difference} depends on the values of {inputs}")
        return counterfactual

    def _evaluate_summands(
        self, declaration: Declaration, points: list[Point] | None = None
    ) -> Summands:
        values = {}
        for name, excluded in self.excluded.items():
            summands = evaluate_summands(declaration, name, points or self._points, excluded)
            for summand, by_row in summands.items():
                values[summand._replace(label=self._format_label(name, summand.label))] = by_row
        return values

    @staticmethod
    def _format_label(response_name: str, label: str) -> str:
        return label if response_name == "outcome" else f"{label} of the {response_name}"


def _find_structural_difference(first: Declaration, second: Declaration) -> str | None:
    if not first.design.rows.keys.equals(second.design.rows.keys):
        return "its set of rows"
    shapes = [
        {(variable.name, x.get_variable_shape(variable.name)) for variable in x.pymc.free_RVs}
        for x in (first, second)
    ]
    if different := shapes[0] ^ shapes[1]:
        return f"the size of {min(different)[0]}"
    return None


def _permute_by_rank(values: np.ndarray) -> np.ndarray:
    """Rotate the ranks by a third, so that every value in either tail moves out of that tail."""
    present = np.flatnonzero(~np.isnan(values))
    # Ties are shuffled, or the result could be collinear with a trend.
    shuffled = np.random.default_rng(0).permutation(present)
    order = shuffled[np.argsort(values[shuffled], kind="stable")]
    permuted = values.copy()
    permuted[order] = values[np.roll(order, -(len(order) // 3))]
    return permuted


def _get_latent_exposure(declaration: Declaration) -> Any:
    for terms in declaration.find(LagTerms):
        if isinstance(terms.source, LatentHistory):
            return terms.source.variable
    return None


def _permute_latent(declaration: Declaration, exposure: Any, point: Point) -> Point:
    """Permute a latent exposure, and the arrays from which it is derived."""
    permuted = dict(point)
    for variable in find_free_ancestors(declaration.pymc, exposure):
        if (values := point.get(variable.name)) is not None:
            permuted[variable.name] = _permute_by_rank(values.ravel()).reshape(values.shape)
    return permuted
