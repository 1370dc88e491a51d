"""Results from many cities, pooled by a hierarchical normal model on the log scale."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from zoo.arguments import format_values, validate_choice, validate_integer, validate_number
from zoo.effects.lags.curve import POOLED, TOTAL
from zoo.effects.lags.relative_risk import relative_risk
from zoo.effects.main import compute_main_effects
from zoo.effects.result import Effects
from zoo.pooling.city_summary import decode_summary, has_curve, summarize_fit
from zoo.pooling.curve_reducer import CurveReducer
from zoo.pooling.effects_reducer import EffectsReducer
from zoo.pooling.estimates import CURVE_COLUMN, Estimates
from zoo.pooling.estimates_reducer import EstimatesReducer
from zoo.pooling.first_stage import Reducer, check_cities_comparable, collect_city_cautions
from zoo.pooling.pooled_curves import PooledCurves
from zoo.pooling.pooled_effects import Pooled, PoolingMetadata
from zoo.pooling.rows import describe_city_rows, describe_estimate_rows
from zoo.pooling.second_stage import Estimate, SecondStage


def pool(
    effects: Mapping[Any, Effects] | Mapping[Any, xr.DataTree] | Estimates,
    predictors: pd.DataFrame | Sequence[str] | None = None,
    *,
    levels: Sequence[str] | None = None,
    exposure: str | None = None,
    independent: bool = False,
    priors: Mapping[str, Any] | None = None,
    ci_prob: float = 0.95,
    random_seed: int = 0,
    check_exposures: bool = True,
) -> Pooled | PooledCurves:
    """Pool many cities by random-effects meta-regression.

    Fits of a measured exposure with lags give `PooledCurves`: their cumulative curves are pooled
    whole. Effects give `Pooled`, as do other fits, whose default effects are then pooled.
    `Estimates` give `Pooled`, or `PooledCurves` if they were exported from fits.

    Args:
        effects: By city, fits of one model, or one helper's ratios for one contrast. Or a table of
            `Estimates`, whose rows are independent.
        predictors: Numbers or categories by city, in its index. For `Estimates`, it may instead
            list columns of their table. The pooled effect is at the predictors' average, and the
            result's ``predict`` gives it at other values.
        levels: Nested groups that each have a random effect, from the outermost, such as
            ``["state", "city"]``. They are columns of the `Estimates`, or else of ``predictors``.
            A city with several rows must be among them.
        exposure: For fits of several exposures, the one whose curves are pooled.
        independent: Whether to take the cities' errors to be independent, as mixmeta does. By
            default, their correlation on the dates that they share is allowed for.
        priors: By name: any prior or a fixed number for ``"tau"``, and a normal prior for the
            ``"mean"`` or the ``"predictors"``. All are on the scale of log ratios. By default tau
            is half-normal, with twice the larger of the estimates' spread and their typical sd as
            its scale, and the others are flat.
        ci_prob: The probability inside each interval.
        random_seed: A non-negative integer.
        check_exposures: Whether to raise for cities whose exposures differ in name, declared
            units, time step or ``lag_unit``, or whose values lie on clearly different scales.
    """
    validate_choice("independent", independent, (True, False))
    validate_choice("check_exposures", check_exposures, (True, False))
    validate_number("ci_prob", ci_prob, above=0, below=1)
    if not isinstance(priors or {}, Mapping):
        raise ValueError(
            "priors must be a dictionary by name, such as "
            f"{{'tau': zoo.Prior('HalfNormal', sigma=1)}}; got {priors!r}."
        )
    seed = validate_integer("random_seed", random_seed, 0)
    if isinstance(effects, Estimates):
        validate_choice("For Estimates, exposure", exposure, [None])
        rows = describe_estimate_rows(effects, predictors, levels)
        stage = SecondStage(*rows, priors or {}, True, seed)
        reducer = _create_estimates_reducer(effects, stage)
    else:
        results_by_city = _parse_city_mapping(effects)
        rows = describe_city_rows(list(results_by_city), predictors, levels)
        stage = SecondStage(*rows, priors or {}, independent, seed)
        reducer = _create_reducer(results_by_city, stage, exposure)
    check_cities_comparable(reducer.city_metadata, check_exposures)
    result = stage.run(reducer.sampler, reducer.compute_estimates())
    first_city = next(iter(reducer.city_metadata.values()))
    pooling = PoolingMetadata(
        model_outline=first_city.model_outline,
        description=result.description,
        origin=result.origin,
        predictor_names=stage.predictor_names,
        predictor_coding=stage.coding,
        level_names=rows.hierarchy.names,
        cautions=[*collect_city_cautions(reducer.city_metadata), *result.cautions],
        ci_prob=float(ci_prob),
        ratio_name=first_city.ratio_name,
    )
    return reducer.build_result(result, pooling)


def _create_estimates_reducer(estimates: Estimates, stage: SecondStage) -> Reducer:
    if not estimates.has_curves:
        return EstimatesReducer(estimates, stage)
    by_row = estimates.table[CURVE_COLUMN], estimates.means, estimates.covariances
    summaries = {
        name: decode_summary(name, text, Estimate(mean, covariance, None))
        for name, text, mean, covariance in zip(stage.row_names, *by_row, strict=True)
    }
    return CurveReducer(summaries, stage)


def _create_reducer(
    results_by_city: Mapping[str, Any], stage: SecondStage, exposure: str | None
) -> Reducer:
    first = next(iter(results_by_city.values()))
    if not isinstance(first, Effects) and has_curve(first):
        summaries = {
            name: summarize_fit(name, fit, exposure, not stage.independent)
            for name, fit in results_by_city.items()
        }
        return CurveReducer(summaries, stage)
    if exposure is not None:
        raise ValueError(
            f"exposure={exposure!r} applies only to fits of measured exposures with lags. For "
            "effects, pass it to the helper, as in zoo.relative_risk(fit, exposure=...)."
        )
    if isinstance(first, Effects):
        return EffectsReducer(results_by_city, stage)
    return EffectsReducer(_compute_city_effects(results_by_city), stage)


def _parse_city_mapping(items: Any) -> dict[str, Any]:
    if not isinstance(items, Mapping) or not any(
        all(isinstance(item, kind) for item in items.values()) for kind in (Effects, xr.DataTree)
    ):
        raise ValueError(
            "effects must be a dictionary by city of only fits or only Effects, such as "
            "{'Chicago': zoo.relative_risk(fit, per=10), ...}, or zoo.Estimates."
        )
    results_by_city = {str(name): item for name, item in items.items()}
    if len(results_by_city) < max(2, len(items)) or {POOLED, TOTAL} & set(results_by_city):
        raise ValueError(
            f"effects must have two or more cities with distinct names other than {POOLED!r} and "
            f"{TOTAL!r}; got {format_values(list(items), 5)}."
        )
    return results_by_city


def _compute_city_effects(fits: Mapping[str, xr.DataTree]) -> dict[str, Effects]:
    default_effects = {city: compute_main_effects(fit) for city, fit in fits.items()}
    if not all("per" in item.table for item in default_effects.values()):
        return default_effects
    # Each city's increment is its interquartile range, and pooling needs a common increment.
    increment = float(np.mean([item.table["per"].iloc[0] for item in default_effects.values()]))
    return {city: relative_risk(fit, per=increment) for city, fit in fits.items()}
