"""The helpers' effects, against the PyMC graph of the model declared on a counterfactual table."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
import pytensor.tensor as pt
import scipy

from zoo.checks.conformance.sample import Comparison, Sample
from zoo.effects.context import LaggedFitContext
from zoo.effects.counterfactuals.redeclaration import declare_counterfactual, list_source_columns
from zoo.effects.lags.curve import create_curve
from zoo.effects.mediation.pathways import MediationContext
from zoo.fits.draws import remove_seed
from zoo.graph.declaration import Declaration
from zoo.graph.draws import Draws
from zoo.graph.points import Point, compile_point_function
from zoo.graph.term import Trees
from zoo.terms.lags import LagTerms, LatentHistory
from zoo.terms.mediator import MediatorTerm


def compare_effects(sample: Sample) -> Iterator[Comparison]:
    if sample.declaration.responses["outcome"].family.link.ratio_name is None:
        return
    for terms in sample.declaration.find(LagTerms):
        yield _compare_curve(sample, terms)
    if sample.declaration.find(MediatorTerm):
        yield from _compare_mediation(sample)


def _compare_curve(sample: Sample, terms: LagTerms) -> Comparison:
    """Compare the log ratio of a sustained exposure at its maximum to one at its median."""
    context = LaggedFitContext(sample.fit, exposure=terms.exposure)
    levels, predictors = [], []
    for quantile in (1, 0.5):
        declaration, points = sample.declaration, sample.points
        if isinstance(terms.source, LatentHistory):
            level, name = np.quantile(terms.values, quantile), terms.source.variable.name
            points = [{**point, name: np.full_like(point[name], level)} for point in points]
        else:
            declaration = _declare_at_quantiles(sample, {terms.exposure: quantile})
            level = declaration.design.history(terms.exposure).values[0, 0]
        levels.append(level)
        predictors.append(_evaluate_predictor(declaration, "outcome", points))
    outcome, weights = context.outcome, np.ones(len(context.design))
    if context.user_terms:
        weights = outcome.observed * np.isin(np.arange(len(weights)), outcome.training_rows)
    differences = np.subtract(*predictors)
    # The curve is that of the average area, so the deviations that burdens use are subtracted.
    for slopes in context.area_slopes.values():
        columns = slopes.build_columns(np.full((1, len(terms.lags)), levels[0]), levels[1])
        differences -= slopes.compute_log_ratios(Draws(context.draws), columns, context.design.area)
    expected = np.average(differences, axis=1, weights=weights)
    actual = create_curve(context).compute_log_ratios(np.array(levels[:1]), levels[1])[:, 0]
    return Comparison.from_values(f"cumulative effect of {terms.exposure}", actual, expected)


def _compare_mediation(sample: Sample) -> Iterator[Comparison]:
    """Compare the two ingredients of every mediation effect, at two exposures."""
    # Without a seed, the g-formula weights all rows equally.
    context = MediationContext(remove_seed(sample.fit))
    counterfactuals, exposure = context.counterfactuals, context.terms[0].exposure.name
    rows, mediators = context.design.training_rows, [term.column for term in context.terms]
    for quantile in (0.5, 1):
        fixed = _declare_at_quantiles(sample, {exposure: quantile} | dict.fromkeys(mediators, 0.75))
        x, values = fixed.design[exposure][:1], [fixed.design[name][0] for name in mediators]
        predictor = _evaluate_predictor(fixed, "outcome", sample.points)[:, rows]
        yield Comparison.from_values(
            f"controlled mean at {exposure} {x[0]:.4g}",
            counterfactuals.compute_controlled_log_means(x, values)[:, 0],
            scipy.special.logsumexp(predictor, axis=1) - np.log(len(rows)),
        )
        # The graph has the values of trees only at the observed inputs.
        term, mediator = context.terms[0], counterfactuals.mediators[0]
        if not fixed.responses[term.name].get_terms(Trees):
            means = counterfactuals.create_joint_mean_function(x)(slice(0, len(sample.points)))
            expected = _evaluate_predictor(fixed, term.name, sample.points)[:, rows]
            sd = term.values.std()
            yield Comparison.from_values(
                f"mean of {term.column} at {exposure} {x[0]:.4g}",
                means[0][:, 0] / sd,
                (expected - mediator.centre) / sd,
            )


def _declare_at_quantiles(sample: Sample, quantiles: Mapping[str, float]) -> Declaration:
    design, columns = sample.model.design, {}
    for name, quantile in quantiles.items():
        for source in list_source_columns(design, [name]):
            columns[source] = np.nanquantile(design.table.get_floats(source), quantile)
    return declare_counterfactual(sample.model, columns)


def _evaluate_predictor(declaration: Declaration, name: str, points: list[Point]) -> Any:
    """Return the graph's linear predictor by draw and row, without daily effects and strata."""
    response = declaration.responses[name]
    tensors = [term.tensor for term in response.terms if term not in response.daily_terms]
    total = sum(tensors, start=pt.as_tensor(response.offset))
    evaluate = compile_point_function(declaration.pymc, [total], points[0])
    return np.array([evaluate(point)[0] for point in points])
