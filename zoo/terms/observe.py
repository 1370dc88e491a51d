"""The likelihood of a column, given the sum of the terms of its mean."""

from functools import partial
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt
from pytensor.graph.traversal import ancestors

from zoo.design import columns
from zoo.design.design import Design
from zoo.design.matrix import Matrix, check_rank, check_size
from zoo.families import IDENTITY, Family, get_family
from zoo.graph.declaration import Declaration, Observations, get_current_declaration
from zoo.graph.draws import Draws
from zoo.graph.evaluation import evaluate_constant, find_free_ancestors, iterate_summands
from zoo.graph.response import Response
from zoo.graph.term import Intercept, Linear, Term, Trees
from zoo.inference.latent_gaussian.dispersion import compute_pearson_dispersion, pop_pearson_fit
from zoo.priors import Prior
from zoo.priors.relative_risk import contains_relative_risk, format_relative_risk_error
from zoo.recorded import is_user_class
from zoo.terms import defaults


def observe(name: str, family: str | Family, mean: Any, column: str) -> Any:
    """Declare the likelihood of `column`, whose linear predictor is a sum of terms.

    Args:
        name: The response's name. Every model has one that is named ``"outcome"``.
        family: A `zoo.Family`, or the name of a built-in one such as ``"quasipoisson"``.
        mean: The linear predictor: the log of a mean count, the logit of a binomial
            probability, or for the normal family the mean itself.
        column: The column of observed values.
    """
    family = get_family(family)
    if not isinstance(column, str):
        raise ValueError(
            "terms.observe takes the name of a column, such as self.outcome; got column of type "
            f"{type(column).__name__}."
        )
    declaration, mean = get_current_declaration(), pt.as_tensor(mean)
    design, training = declaration.design, declaration.design.training_rows
    if family.is_count and (column != design.outcome or not design.outcome_is_count):
        columns.parse_counts(design.table[column])
    trials = _read_trials(design, family, column) if family.has_trials else None
    values = design[column] if trials is None else design[column] / trials
    if not design.is_counterfactual and np.ptp(values[training]) == 0:
        ratio = "" if trials is None else f" divided by {design.trials!r}"
        raise ValueError(f"The {name} {column!r}{ratio} is constant in the rows used.")
    terms, offset, texts = _decompose_mean(declaration, mean)
    scale = None if family.scale_name is None else _add_prefix(name, family.scale_name)
    if scale not in declaration.priors.chosen and any(type(term) is Term for term in terms):
        # Pearson's estimate for a quasi-likelihood needs every term's structure.
        family = family.get_normalized_family()
    response = Response(
        name=name,
        column=column,
        family=family,
        observed=design[column],
        training_rows=training,
        days=design.date.to_numpy("datetime64[D]").astype(int),
        offset=offset,
        terms=terms,
        scale=scale,
        priors=declaration.priors,
        evaluate=declaration.evaluate,
        row_trials=trials,
    )
    _check_strata(response)
    _check_relative_risk_priors(response)
    # A counterfactual's exposure may be constant, and only its terms are evaluated.
    if not design.is_counterfactual:
        _check_columns(response)
        defaults.scale_default_priors(response, declaration)

    mean = mean if mean.ndim else pt.full(len(design), mean)
    if len(training) < len(design):
        mean = mean[pm.Data(f"{name}_rows", training)]
    mean_name = "mu" if family.link == IDENTITY else f"{family.link.name}_mean"
    mean = pm.Deterministic(_add_prefix(name, mean_name), mean, dims="row")
    observed = response.observed[training].astype(np.int64 if family.is_count else float)
    variable = family.declare(
        name,
        mean,
        _declare_scale(declaration, response),
        1.0 if trials is None else pm.Data(f"{name}_trials", trials[training]),
        pm.Data(f"{name}_values", observed),
    )
    if is_user_class(type(family)) and not design.is_counterfactual:
        _check_support(response, design)
    declaration.responses[name] = response
    declaration.unstored.add(mean.name)
    declaration.observations[name] = Observations("row", design.rows.keys, response.observed)
    declaration.simulation.append(partial(_simulate, response))
    declaration.equations += _format_equations(response, texts, design)
    return variable


def _add_prefix(response_name: str, name: str) -> str:
    return name if response_name == "outcome" else f"{response_name}_{name}"


def _read_trials(design: Design, family: Family, column: str) -> np.ndarray:
    """Return each row's number of trials, which must be whole, positive and at least `column`."""
    if design.trials is None:
        raise ValueError(f"family={family.name!r} requires the model's argument trials=.")
    if design.trials == column:
        raise ValueError(f"trials={column!r} must be another column than the observations.")
    trials = design[design.trials]
    labelled = design.get_table_column(design.trials).iloc[design.rows.positions]
    columns.raise_for_invalid_rows(
        labelled,
        (trials < 0) | (trials % 1 != 0),
        "has negative or fractional trials",
        "trials= takes whole numbers.",
    )
    columns.raise_for_invalid_rows(
        labelled,
        trials < design[column],
        f"has fewer trials than {column!r} has cases",
        "trials= is the total of cases and non-cases.",
    )
    columns.raise_for_invalid_rows(
        labelled,
        trials == 0,
        "has zero trials",
        "Replace those zeros with NaN: the rows then supply only lagged values.",
    )
    return trials


def _decompose_mean(
    declaration: Declaration, mean: Any
) -> tuple[list[Term], np.ndarray, list[str]]:
    """Return the terms with parameters, the sum of the constant terms, and the text of each."""
    terms: list[Term] = []
    offset, texts = np.zeros(len(declaration.design)), []
    for tensor in iterate_summands(mean, declaration.terms):
        term = declaration.terms.get(tensor)
        is_random = set(ancestors([tensor])) & set(declaration.pymc.basic_RVs)
        if not is_random:
            values = evaluate_constant(tensor)
            if values.ndim > 1 or values.size not in (1, len(offset)):
                raise ValueError(f"A term has {values.size:,} values for {len(offset):,} rows.")
            offset = offset + values
            texts.append(term.text if term else "an offset" if values.any() else "")
            continue
        if term is None or term in terms:
            names = [variable.name for variable in find_free_ancestors(declaration.pymc, tensor)]
            text = tensor.name or f"f({', '.join(names)})"
            term = Term(name=text, tensor=tensor, text=text)
        terms.append(term)
        texts.append(term.text)
    return terms, offset, [text for text in texts if text]


def _check_columns(response: Response) -> None:
    """Raise if the columns of the linear terms are too many or collinear."""
    matrices = [term.identified_matrix for term in response.get_terms(Linear)]
    intercepts, row_count = response.get_terms(Intercept), len(response.offset)
    if not matrices:
        return
    check_size(row_count, sum(len(m.labels) for m in matrices) + min(len(intercepts), 1))
    if intercepts and intercepts[0].size > 1:
        check_rank(Matrix.join(matrices).centre_within(intercepts[0].codes, "each area"))
    else:
        ones = [Matrix.from_unitless(np.ones((row_count, 1)), ["Intercept"]) for _ in intercepts]
        check_rank(Matrix.join([*ones, *matrices]))


def _check_strata(response: Response) -> None:
    if response.strata and not response.family.supports_strata:
        raise ValueError(
            "terms.within_strata requires a Poisson likelihood, such as family='quasipoisson'; "
            f"got family={response.family.name!r}."
        )


def _check_support(response: Response, design: Design) -> None:
    """Raise if an observation has zero density under a user's family."""
    family, y, trials = response.family, response.observed, response.trials
    scale = (
        1.0
        if response.scale is None
        else response.priors.compute_quantiles(response.scale, [0.5])[0]
    )
    with np.errstate(all="ignore"):
        eta = family.compute_initial_eta(y, trials)
    columns.raise_for_invalid_rows(
        design.get_table_column(response.column).iloc[design.rows.positions],
        ~np.isfinite(family.compute_log_density(y, eta, scale, trials)),
        f"has values outside the support of family={family.name!r}",
        "Correct those values, or use another family.",
    )


def _check_relative_risk_priors(response: Response) -> None:
    if response.family.link.ratio_name is not None:
        return
    for term in response.get_terms(Linear):
        if contains_relative_risk(response.priors.chosen.get(term.name)):
            reason = f"{response.column!r} is a measurement, which has no relative risk"
            raise ValueError(format_relative_risk_error(term.name, reason))


def _declare_scale(declaration: Declaration, response: Response) -> Any:
    name, family = response.scale, response.family
    if name is None:
        return 1.0
    parameter = family.create_scale_parameter(name, response.column)
    if declaration.design.is_counterfactual:
        # The fitted model's prior applies, and a hypothetical response may have no residuals.
        return declaration.prior(parameter, Prior.from_value(1.0))
    default = family.create_scale_prior(partial(_create_residual_sd_prior, response))
    scale = declaration.prior(parameter, default)
    if family.is_quasi:
        declaration.revise_default(
            name, lambda: Prior.from_value(compute_pearson_dispersion(response))
        )
        if name not in declaration.priors.chosen:
            response.warm_starts.append(partial(pop_pearson_fit, response))
    return scale


def _create_residual_sd_prior(response: Response) -> Prior:
    inputs = [term.inputs for term in response.get_terms(Trees)]
    inputs += [term.matrix.values for term in response.get_terms(Linear)]
    rows = response.training_rows
    stacked = np.hstack([np.ones((len(response.offset), 1)), *inputs])[rows]
    return defaults.create_residual_sd_prior(
        response.column, stacked, (response.observed - response.offset)[rows]
    )


def _simulate(response: Response, draw: Draws, rng: np.random.Generator) -> dict[str, np.ndarray]:
    return {response.name: response.predictive(draw).draw(rng)}


def _format_equations(response: Response, texts: list[str], design: Design) -> list[str]:
    index = design.row_index_text
    family, mean = response.family, "probability" if response.family.has_trials else "mean"
    arguments = [f"{design.trials}[{index}]"] if family.has_trials else []
    arguments.append(f"{mean}[{index}]")
    if response.scale is not None:
        arguments.append(response.scale)
    lhs = mean if family.link == IDENTITY else f"{family.link.name} {mean}"
    first, *others = texts or ["0"]
    return [
        f"{response.column}[{index}] ~ {family.title}({', '.join(arguments)})",
        f"{lhs} = {first}",
        *(f"{' ' * len(lhs)} + {text}" for text in others),
        *(note for term in response.terms for note in term.notes),
    ]
