"""Pooling of outside coefficients, which are reported through the user's contrasts."""

import numpy as np
import pandas as pd

from zoo.pooling.common_basis import compute_typical_covariance
from zoo.pooling.estimates import Estimates
from zoo.pooling.first_stage import CityMetadata
from zoo.pooling.meta.posterior import sample_multivariate
from zoo.pooling.pooled_effects import (
    HETEROGENEITY_DESCRIPTION,
    PREDICTORS_DESCRIPTION,
    Pooled,
    PooledBuilder,
    PoolingMetadata,
    compute_normal_intervals,
)
from zoo.pooling.second_stage import (
    Estimate,
    SecondStage,
    SecondStageResult,
    compute_heterogeneity,
    compute_typical_variance,
)


class EstimatesReducer:
    """Pools in coordinates in which the typical error is spherical, with its mean variance."""

    sampler = staticmethod(sample_multivariate)

    def __init__(self, estimates: Estimates, stage: SecondStage) -> None:
        self._estimates, self._stage = estimates, stage
        typical = compute_typical_covariance(estimates.covariances)
        self._from_standard = np.linalg.cholesky(typical / typical.diagonal().mean())
        metadata = CityMetadata(
            model_outline="", variables=[], ratio_name="Relative risk", cautions=[]
        )
        self.city_metadata = dict.fromkeys(stage.row_names, metadata)

    def compute_estimates(self) -> list[Estimate]:
        if len(self._from_standard) > 1 and self._stage.regression.prior_mean.any():
            raise ValueError("For a curve, the priors 'mean' and 'predictors' must have mu=0.")
        to_standard = np.linalg.inv(self._from_standard)
        rows = zip(self._estimates.means, self._estimates.covariances, strict=True)
        return [Estimate(*row, None).transform(to_standard) for row in rows]

    def build_result(self, result: SecondStageResult, pooling: PoolingMetadata) -> Pooled:
        draws, cities = result.draws, self._stage.regression.hierarchy.cities
        names = list(self._estimates.contrasts.index)
        weights = self._estimates.contrasts.to_numpy() @ self._from_standard
        builder = PooledBuilder(
            builder=pooling.create_builder({}),
            ci_prob=pooling.ci_prob,
            dims=["effect"],
            labels={"effect": names},
            layout={"x": "effect", "x_label": "", "y_label": pooling.ratio_name},
        )
        log_ratios = np.concatenate([draws.slopes[:, :1], draws.city_effects], axis=1) @ weights.T
        description = f"{pooling.description}; then each city's shrunken effect."
        city_estimates = [estimate.transform(weights) for estimate in result.city_estimates]
        intervals = compute_normal_intervals(
            np.concatenate([x.mean for x in city_estimates]),
            np.concatenate([x.covariance.diagonal() for x in city_estimates]),
            pooling.ci_prob,
        )
        keys = pd.MultiIndex.from_product([cities, names], names=["city", "effect"])
        within = compute_typical_variance(np.linalg.diagonal(result.covariances)).mean()
        heterogeneity = compute_heterogeneity(draws.between.mean(axis=2), within)
        return Pooled.from_effects(
            builder.build_city_effects(log_ratios, cities, description),
            heterogeneity=pooling.build_heterogeneity(
                builder.builder, heterogeneity, HETEROGENEITY_DESCRIPTION
            ),
            predictors=builder.build_predictor_effects(
                draws.slopes[:, 1:] @ weights.T, pooling.predictor_names, PREDICTORS_DESCRIPTION
            ),
            unpooled=pd.DataFrame(intervals, keys).reset_index(),
            predictor_coding=pooling.predictor_coding,
        )
