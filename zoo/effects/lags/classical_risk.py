"""Relative risks by maximum likelihood, with Wald intervals."""

from collections.abc import Mapping
from dataclasses import replace
from statistics import NormalDist
from typing import Any

import numpy as np

from zoo.arguments import validate_choice
from zoo.effects.builder import EffectsBuilder
from zoo.effects.counterfactuals.audit import find_exposure_terms
from zoo.effects.increments import Per, parse_per, resolve_increment
from zoo.effects.lags.lag_table import describe_lag_table
from zoo.effects.lags.log_ratios import MatrixLogRatios, list_lags
from zoo.effects.result import Effects
from zoo.fits.draws import get_draws
from zoo.fits.fitting import derive_stream_seed
from zoo.inference.settings import create_rng
from zoo.recorded import is_user_class
from zoo.terms.lags import LagTerms

DRAW_COUNT = 4000
DRAWS_PER_AUDIT = 3


def classical_risk(
    model: Any, per: Per = "iqr", ci_prob: float = 0.95, *, exposure: str | None = None
) -> Effects:
    """`relative_risk` by maximum likelihood, from a declared `DistributedLag` and statsmodels.

    It takes days to be independent, as R's ``glm`` does. ``mean`` is the estimate and the interval
    is Wald's. The draws are from its normal sampling distribution, and ``p_above_null`` is 1 minus
    the one-sided p-value. Of several exposures, name one, or give ``per`` as a dictionary.
    """
    if not hasattr(model, "maximum_likelihood"):
        raise ValueError("classical_risk takes a declared DistributedLag, and not a fit.")
    by_name = {terms.exposure: terms for terms in model.declaration.find(LagTerms)}
    if exposure is None and len(by_name) == 1 and not isinstance(per, Mapping):
        (exposure,) = by_name
    increments = {}
    for name, amount in parse_per(per, exposure).items():
        validate_choice("exposure", name, by_name)
        increments[by_name[name]] = resolve_increment(name, by_name[name].values, amount)
    _raise_for_user_terms(model)

    result = model.maximum_likelihood()
    block_names = result.params.index.str.split("[").str[0]
    is_used = block_names.isin([term.name for terms in increments for term in terms.summands])
    # The log ratios are linear in the coefficients, so unit vectors give that map.
    unit_vectors, used_names = np.eye(is_used.sum()), block_names[is_used]
    blocks = {name: unit_vectors[:, used_names == name] for name in set(used_names)}
    to_log_ratios = MatrixLogRatios(blocks).compute_for_increments(increments)
    estimate = result.params.to_numpy()[is_used] @ to_log_ratios
    variances, axes = np.linalg.eigh(np.asarray(result.cov_params())[np.ix_(is_used, is_used)])
    covariance_factor = (axes * np.sqrt(variances.clip(0))).T @ to_log_ratios

    rng = create_rng(derive_stream_seed(model, 0), "classical")
    draws = estimate + rng.standard_normal((DRAW_COUNT, len(axes))) @ covariance_factor
    labels, description, layout = describe_lag_table(
        model, list_lags(increments), {terms.exposure: x for terms, x in increments.items()}
    )
    builder = EffectsBuilder(
        sample_coords={"chain": [0], "draw": range(DRAW_COUNT)},
        ratio_name=model.declaration.responses["outcome"].family.link.ratio_name,
    )
    effects = builder.build(np.exp(draws), ["lag"], labels, description, ci_prob, **layout)
    summaries = _summarize_wald(estimate, np.linalg.norm(covariance_factor, axis=0), ci_prob)
    return replace(
        effects, table=effects.table.assign(**summaries), estimates="Maximum-likelihood estimates"
    )


def _raise_for_user_terms(model: Any) -> None:
    if not is_user_class(type(model)):
        return
    draws = get_draws(model.prior_predictive(DRAWS_PER_AUDIT, random_seed=0))
    if labels := find_exposure_terms(model, draws, LagTerms):
        raise ValueError(
            f"classical_risk would omit {' and '.join(labels)}, which changes with the exposure. "
            "Use zoo.relative_risk on a fit."
        )


def _summarize_wald(
    estimate: np.ndarray, standard_error: np.ndarray, ci_prob: float
) -> dict[str, Any]:
    half_width = NormalDist().inv_cdf((1 + ci_prob) / 2) * standard_error
    return {
        "mean": np.exp(estimate),
        "median": np.exp(estimate),
        "sd": np.exp(estimate) * standard_error,
        "lower": np.exp(estimate - half_width),
        "upper": np.exp(estimate + half_width),
        "p_above_null": list(map(NormalDist().cdf, estimate / standard_error)),
        "ess": np.nan,
        "r_hat": np.nan,
    }
