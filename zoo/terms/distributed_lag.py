"""The declaration of a distributed-lag term: an exposure's effect over the following days."""

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from typing import Any, cast

import numpy as np
import pymc as pm
import pytensor

from zoo.design.design import History
from zoo.design.lags import parse_shape
from zoo.design.shapes import HingeBasis, PSpline, Shape, Strata, Threshold
from zoo.design.splines import Basis, Spline
from zoo.graph.declaration import get_current_declaration
from zoo.graph.term import LatentColumns, Linear, Role
from zoo.terms.defaults import create_weak_normal
from zoo.terms.lags import Block, CrossBasis, LagTerms, LatentHistory
from zoo.terms.linear import centre_within_strata, create_matrix_data, declare_linear_block
from zoo.terms.penalised import declare_penalised_block
from zoo.terms.slope_basis import compute_covariance_factor, compute_mean_slopes, compute_unit_slope

LAG_SHAPE_TEXTS: dict[type, str] = {
    str: "a random walk",
    Spline: "a spline",
    PSpline: "a penalised spline",
    Strata: "strata",
    Threshold: "a threshold",
}


def lagged(
    exposure: History | LatentHistory,
    lag_shape: Shape | str | None = None,
    exposure_shape: Shape | str | None = None,
    *,
    within: np.ndarray | None = None,
) -> Any:
    """The sum over lags of an exposure's effect. The helpers for relative risks then work.

    A model may have several. The coefficients of the second are named ``lag2_effect`` and so on.

    Args:
        exposure: ``design.history(column)``.
        lag_shape: By default each lag's slope is free. ``"spline"``, a `Spline`, a `PSpline` or
            ``"random_walk"`` makes them a smooth curve. `Strata` and `Threshold` also apply.
        exposure_shape: By default the effect is a line. ``"spline"``, a `Spline`, a `PSpline`, a
            `Threshold` or `Strata` makes it a curve at each lag: a cross-basis.
        within: Each row's stratum. The columns are then centred within strata.
    """
    declaration = get_current_declaration()
    if not isinstance(exposure, History | LatentHistory):
        raise ValueError("terms.lagged takes an exposure at each of its lags: d.history(column).")
    lag_shape = parse_shape("lag_shape", lag_shape, "random_walk")
    terms = _create_lag_terms(exposure, lag_shape, parse_shape("exposure_shape", exposure_shape))
    declaration.features.append(terms)

    total: Any = 0
    for index, block in enumerate(terms.list_blocks()):
        block = block._replace(matrix=centre_within_strata(block.matrix, within))
        fields = {
            "inputs": {exposure.name: exposure.values},
            "build_design_matrix": partial(terms.build_columns, block.lag_basis),
            **({"text": ""} if index else _format_equation(terms, lag_shape)),
        }
        if isinstance(exposure, LatentHistory):
            tensor = _declare_latent_block(exposure, block, fields)
        else:
            data_name = f"exposure{terms.suffix}" + ("_steps" if index else "")
            if data_name in declaration.pymc.named_vars:
                data_name = f"{block.parameter.name}_design"
            tensor = declare_block(block, data_name, **fields)
        terms.summands.append(cast(Linear, declaration.terms[tensor]))
        total += tensor
    return total


def declare_block(block: Block, data_name: str | None = None, **fields: Any) -> Any:
    """Declare a block of a measured exposure, with `fields` of its `Linear` term."""
    if block.penalties:
        return declare_penalised_block(block.parameter, block.matrix, block.penalties, **fields)
    data = create_matrix_data(data_name, block.matrix) if data_name else None
    return declare_linear_block(
        block.parameter, block.matrix, default=block.default, data=data, **fields
    )


def _create_lag_terms(
    exposure: History | LatentHistory, lag_shape: Shape | str | None, curve: Shape | None
) -> LagTerms:
    declaration = get_current_declaration()
    earlier_names = [terms.exposure for terms in declaration.find(LagTerms)]
    if exposure.name in earlier_names:
        raise ValueError(
            f"terms.lagged is called twice for {exposure.name!r}. Call it once, and use its "
            "result twice, or pass a modifier."
        )
    suffix = str(len(earlier_names) + 1) if earlier_names else ""
    if isinstance(lag_shape, PSpline) and isinstance(exposure, LatentHistory):
        raise ValueError(
            "lag_shape=PSpline requires a measured exposure. Use lag_shape='random_walk', whose "
            "smoothness is also estimated."
        )
    bases, penalties, lag_basis = _build_lag_bases(exposure, lag_shape)
    fields: dict[str, Any] = {"suffix": suffix, "lag_basis": lag_basis}
    terms = LagTerms(exposure, bases, penalties=penalties, **fields)
    if np.ptp(terms.values) == 0 and not declaration.design.is_counterfactual:
        raise ValueError(f"The exposure {exposure.name!r} is constant in the rows used.")
    if curve is not None:
        if lag_shape == "random_walk" or isinstance(exposure, LatentHistory):
            raise ValueError(
                "With an exposure_shape, lag_shape must be a spline or None, and the exposure "
                "must be measured."
            )
        span = exposure.values.min(), exposure.values.max()
        basis = curve.fit(declaration.design.choices, exposure.name, terms.values, span)
        factor = None
        if isinstance(curve, PSpline):
            factor, eigenvalues = curve.compute_penalty(basis)
            penalties = {"exposure": eigenvalues, **penalties}
        terms = CrossBasis(exposure, bases, basis, factor, penalties=penalties, **fields)
    # Steps and penalised coefficients are not slopes, and a threshold's lags have unequal slopes.
    if penalties or isinstance(curve, Strata) or isinstance(lag_shape, Threshold):
        return terms
    return _adapt_to_relative_risk_prior(terms)


def _format_equation(terms: LagTerms, lag_shape: Shape | str | None) -> dict[str, Any]:
    """Return the fields ``text`` and ``notes`` of the exposure's first term."""
    design, index = get_current_declaration().design, f"l{terms.suffix}"
    at_lag = f"{terms.exposure}[{design.row_index_text} − {index}]"
    text = f"Σ {terms.format_name('effect')}[{index}] × {at_lag}"
    if isinstance(terms, CrossBasis):
        text = f"Σ {terms.format_name('surface')}({at_lag}, {index})"
    note = f"{index} = {', '.join(map(str, terms.lags))}"
    if lag_shape is not None:
        note += f", with {LAG_SHAPE_TEXTS[type(lag_shape)]} over {index}"
    return {"text": text, "notes": (note,)}


def _adapt_to_relative_risk_prior(terms: LagTerms) -> LagTerms:
    """Change a spline's coordinates so that a `Prior.relative_risk` holds at every lag and value.

    The splines span the same functions, and independent normal priors keep the fast samplers.
    """
    declaration = get_current_declaration()
    name = terms.format_name("surface" if isinstance(terms, CrossBasis) else "curve")
    prior = declaration.priors.chosen.get(name)
    if prior is None or prior.per is None or len(terms.bases) > 1:
        return terms

    def get_factor(label: str, slopes: np.ndarray) -> np.ndarray:
        recorded = declaration.design.choices.get_or_compute(
            "estimates",
            f"prior factor of {label}",
            lambda: compute_covariance_factor(slopes).tolist(),
        )
        return np.array(recorded)

    ((key, lag_basis),) = terms.bases.items()
    if key == "curve":
        lag_basis = lag_basis @ get_factor(f"lags of {terms.exposure}", lag_basis)
    unit_slope = compute_unit_slope(lag_basis)
    if isinstance(basis := terms.exposure_basis, HingeBasis):
        unit_slope = np.kron(basis.signs, unit_slope)
    elif isinstance(terms, CrossBasis):
        if prior.per > (span := np.ptp(terms.curve.knots)):
            raise ValueError(
                f"The prior of {name} has per={prior.per:g}, but {terms.exposure!r} spans only "
                f"{span:.4g}. Pass a smaller per= to Prior.relative_risk."
            )
        slopes = compute_mean_slopes(terms.curve, prior.per)
        factor = get_factor(terms.exposure, slopes)
        unit_slope = np.kron(compute_unit_slope(slopes @ factor), unit_slope)
        terms = replace(terms, curve_factor=factor)
    return replace(terms, bases={key: lag_basis}, unit_slope=tuple(unit_slope.tolist()))


def _declare_latent_block(exposure: LatentHistory, block: Block, fields: Mapping[str, Any]) -> Any:
    declaration, name = get_current_declaration(), block.parameter.name
    slopes = pytensor.shared(block.lag_basis) @ declaration.prior(
        block.parameter, block.default or create_weak_normal(block.matrix)
    )
    cells = pm.Data(f"{name}_cells", exposure.cells)
    tensor = exposure.variable.ravel()[cells] @ slopes
    declaration.terms[tensor] = Linear(
        name=name,
        tensor=tensor,
        role=Role.EXPOSURE,
        row_data=(cells,),
        matrix=block.matrix,
        latent=LatentColumns(exposure.variable.name, exposure.cells, block.lag_basis),
        **fields,
    )
    return tensor


def _build_lag_bases(
    exposure: History | LatentHistory, shape: Shape | str | None
) -> tuple[dict[str, np.ndarray], dict[str, np.ndarray], Basis | None]:
    """Return the fields ``bases``, ``penalties`` and ``lag_basis`` of `LagTerms`."""
    lags = exposure.lags
    if shape is None:
        return {"effect": np.eye(len(lags))}, {}, None
    if len(lags) < 2:
        raise ValueError("A smooth lag_shape needs more than one lag.")
    if isinstance(shape, str):
        steps = np.tri(len(lags), len(lags) - 1, -1) * np.sqrt(np.diff(lags))
        return {"level": np.ones((len(lags), 1)), "step": steps}, {}, None
    choices, label = get_current_declaration().design.choices, f"lags of {exposure.name}"
    basis = shape.fit(choices, label, lags, (lags[0], lags[-1]), intercept=True)
    if isinstance(shape, PSpline):
        factor, eigenvalues = shape.compute_penalty(basis)
        return {"curve": basis(lags) @ factor}, {"lag": eigenvalues}, basis
    if basis(lags).shape[1] > len(lags):
        raise ValueError(f"lag_shape has more coefficients than the {len(lags)} lags. Lower df.")
    return {"curve": basis(lags)}, {}, basis
