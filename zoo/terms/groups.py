"""Effects that rows share: random intercepts, autoregressions by date, and strata."""

from typing import Any

import numpy as np
import pandas as pd
import pymc as pm
import pytensor.tensor as pt

from zoo.arguments import validate_choice
from zoo.design import columns
from zoo.design.design import PROCESS_AREAS_KEY, Design
from zoo.graph.declaration import get_current_declaration
from zoo.graph.draws import Draws
from zoo.graph.term import AreaClusters, GroupEffect
from zoo.precisions.autoregression import ANY_PERSISTENCE
from zoo.priors import Parameter, Prior
from zoo.priors.variables import Declared
from zoo.terms import ar1
from zoo.terms.defaults import create_date_effect_sd_prior, create_random_effect_sd_prior

AUTOCORRELATIONS = (True, "ar1", False)
# Fit time is quadratic in the number of areas that have their own process.
MAX_PROCESS_AREA_COUNT = 24
# From this effective number of areas, the sandwich estimate is reliable without any such process.
MIN_SANDWICH_AREA_COUNT = 50
# Disjoint ranges prevent label switching, which would make the posterior bimodal.
FAST_PERSISTENCE, SLOW_PERSISTENCE = (
    Prior("Uniform", lower=0, upper=0.8),
    Prior("Uniform", lower=0.8, upper=0.995),
)


def random_intercept(name: str, groups: Any) -> Any:
    """A normal effect for each group, as ``(1|g)`` in a formula gives.

    The effects are named ``{name}_effect`` and their sd ``{name}_sd``.

    Args:
        name: What the groups are, such as ``"year"``.
        groups: Each row's group, such as ``design.categories("year")``.
    """
    levels = columns.to_categorical(pd.Series(groups))
    labels = [str(level) for level in levels.categories]
    return _declare_independent_effects(
        name, levels.codes.astype(int), f"{name}_level", labels, name
    )


def _declare_independent_effects(
    name: str, codes: np.ndarray, dim: str, labels: Any, index: str, is_by_date: bool = False
) -> Any:
    declaration = get_current_declaration()
    sd = declaration.prior(
        Parameter(f"{name}_sd", f"sd of the effect of each {name}", lower=0),
        create_date_effect_sd_prior() if is_by_date else create_random_effect_sd_prior(),
    )
    declaration.pymc.add_coord(dim, labels)
    effect = pm.Normal(f"{name}_effect", 0, sd, dims=dim)
    declaration.declared[effect.name] = Declared(effect, effect, {}, (0.0, sd))
    note = f"{effect.name}[{index}] ~ Normal(0, {name}_sd)"
    return _register_group_effect(
        effect, codes, len(labels), index, note, sd=f"{name}_sd", is_by_date=is_by_date
    )


def autoregression(
    name: str, dates: pd.DatetimeIndex, *, by: Any = None, persistence: Prior = ANY_PERSISTENCE
) -> Any:
    """A latent first-order autoregression by calendar date, which decays over any gap.

    Its values are named ``{name}_effect``, their sd ``{name}_sd``, and their correlation one step
    apart ``{name}_persistence``. A step is that of the rows: a day, a week or a month.

    Args:
        name: A name for the process.
        dates: Each row's date: ``design.date``.
        by: Each row's group, if every group has a process of its own. A row whose group is
            missing has none. By default all rows share one process.
        persistence: The default prior of the correlation.
    """
    declaration = get_current_declaration()
    design = declaration.design
    axis = design.outcome_time_index.build_axis(dates, design.persistence_step)
    groups = np.zeros(len(dates), dtype=int) if by is None else pd.factorize(by)[0]
    span = np.ptp(axis.positions) + 1
    keys, has_group = groups * span + axis.positions - axis.positions.min(), groups >= 0
    levels = np.unique(keys[has_group])
    codes = np.where(has_group, np.searchsorted(levels, keys), -1)
    distances = np.diff(levels) / axis.spacing
    steps = np.r_[np.inf, np.where(np.diff(levels // span), np.inf, distances)]

    description = f"the latent effect {name}_effect"
    sd = declaration.prior(
        Parameter(f"{name}_sd", f"sd of {description}", lower=0), create_date_effect_sd_prior()
    )
    meaning = f"correlation of {description}, {axis.spacing_text} apart"
    correlation = declaration.prior(
        Parameter(f"{name}_persistence", meaning, "correlation", lower=0, upper=1), persistence
    )
    unit = design.lag_unit
    dim, index = ("outcome_date", unit) if by is None else (f"{name}_day", f"area, {unit}")
    labels = np.arange(len(levels))
    if by is None:
        labels = pd.Series(dates).groupby(codes).min().to_numpy()
    declaration.pymc.add_coord(dim, labels)
    effect = ar1.declare(f"{name}_effect", sd, correlation, steps, dim)
    note = f"{effect.name}[{index}] ~ AR1({name}_sd, {name}_persistence)"
    hints = {"sd": f"{name}_sd", "persistence": f"{name}_persistence", "steps": steps}
    return _register_group_effect(
        effect, codes, len(levels), index, note, is_by_date=by is None, **hints
    )


def _register_group_effect(
    effect: Any, codes: np.ndarray, size: int, index: str, note: str, **hints: Any
) -> Any:
    declaration = get_current_declaration()
    indices = pm.Data(f"{effect.name}_index", codes)
    tensor = effect[indices]
    if codes.min() < 0:
        tensor = tensor * (indices >= 0)
    declaration.redraw(effect)
    # The sd is often near zero, where the posterior is far from normal.
    declaration.target_accept = max(declaration.target_accept, 0.9)
    declaration.terms[tensor] = GroupEffect(
        name=effect.name,
        tensor=tensor,
        text=f"{effect.name}[{index}]",
        notes=(note,),
        row_data=(indices,),
        codes=codes,
        size=size,
        **hints,
    )
    return tensor


def date_effects(autocorrelation: bool | str = True, shared: bool = True) -> Any:
    """Residual effects by date, as the built-in models declare them.

    Args:
        autocorrelation: True gives the sum of a fast and a slow autoregression, ``"ar1"`` a single
            one, and False independent days. Of several areas, each of the 24 with the most
            cases also has an autoregression of its own, unless the cases are spread as
            evenly as over 50 equal areas. A fit allows for the other areas' autocorrelation by a
            sandwich estimate, clustered by area. Subjects have no autoregression, and are the
            clusters if there is only one area.
        shared: Whether several areas share an effect on each date.
    """
    validate_choice("autocorrelation", autocorrelation, AUTOCORRELATIONS)
    design = get_current_declaration().design
    dates, has_multiple_areas = design.date, design.date.has_duplicates
    if not autocorrelation:
        if not (has_multiple_areas and shared):
            return 0
        codes, labels = pd.factorize(dates, sort=True)
        return _declare_independent_effects(
            "date", codes, "outcome_date", labels.values, design.lag_unit, is_by_date=True
        )
    if design.persistence_step != "day" or design.subject_column:
        # Areas whose weeks start on different weekdays have no date in common.
        has_multiple_areas = design.area.nunique() > 1
    total: Any = 0
    if shared or not (has_multiple_areas or design.subject_column):
        if autocorrelation == "ar1":
            total += autoregression("date", dates)
        else:
            total += autoregression("date", dates, persistence=FAST_PERSISTENCE)
            total += autoregression("slow", dates, persistence=SLOW_PERSISTENCE)
    if has_multiple_areas:
        process_areas = design.choices.get_or_compute(
            "estimates", PROCESS_AREAS_KEY, lambda: _find_largest_areas(design)
        )
        has_process = design.area.isin(process_areas)
        if process_areas:
            total += autoregression("area_date", dates, by=design.area.where(has_process))
        if not has_process.all():
            clusters = AreaClusters(pd.factorize(design.area.where(~has_process))[0])
            get_current_declaration().features.append(clusters)
    elif design.subject_column:
        get_current_declaration().features.append(
            AreaClusters(design.rows.keys.codes[0].astype(int))
        )
    return total


def _find_largest_areas(design: Design) -> list[str]:
    cases = pd.Series(design[design.outcome]).groupby(design.area).sum()
    if cases.sum() ** 2 >= MIN_SANDWICH_AREA_COUNT * (cases**2).sum():
        return []
    return cases.nlargest(MAX_PROCESS_AREA_COUNT).index.tolist()


def within_strata(log_mean: Any, strata: np.ndarray, counts: np.ndarray) -> Any:
    """Each stratum's level, which scales the stratum's means to its total count.

    Added to ``log_mean``, it turns a Poisson likelihood into the multinomial one of a conditional
    Poisson regression. A fit then draws the levels from their exact posterior under a flat prior.
    """
    declaration = get_current_declaration()
    training, size = declaration.design.training_rows, int(strata.max()) + 1
    declaration.pymc.add_coord("stratum", np.arange(size))
    totals = pm.Data(
        "stratum_totals", np.bincount(strata[training], counts[training], size).clip(1e-12)
    )
    indices = training_indices = pm.Data("stratum_index", strata)
    if len(training) < len(strata):
        rows = pm.Data("stratum_training_rows", training)
        log_mean, training_indices = log_mean[rows], indices[rows]
    sums = pt.full_like(totals, 1e-200)[training_indices].inc(pt.exp(log_mean))
    level = pm.Deterministic("stratum_level", pt.log(totals) - pt.log(sums), dims="stratum")
    tensor = level[indices]

    def simulate_levels(draw: Draws, _: np.random.Generator) -> dict[str, np.ndarray]:
        return {level.name: declaration.evaluate(level, draw)}

    declaration.simulation.append(simulate_levels)
    declaration.unstored.add(level.name)
    declaration.terms[tensor] = GroupEffect(
        name=level.name,
        tensor=tensor,
        text="stratum_level[stratum]",
        notes=(f"stratum = {', '.join(declaration.design.strata_columns)}",),
        row_data=(indices,),
        codes=strata,
        size=size,
        sd=None,
    )
    return tensor
