"""Pooling of the cities' cumulative curves."""

from collections.abc import Mapping
from dataclasses import replace
from functools import cached_property

import numpy as np

from zoo.design.splines import LINE
from zoo.pooling.city_summary import CitySummary
from zoo.pooling.common_basis import CommonBasis, compute_typical_covariance
from zoo.pooling.meta.posterior import sample_multivariate
from zoo.pooling.pooled_curves import CityCurve, PooledCurves
from zoo.pooling.pooled_effects import PoolingMetadata
from zoo.pooling.second_stage import Estimate, SecondStage, SecondStageResult, compute_heterogeneity


class CurveReducer:
    """Pools the coefficients of the rows' curves, on a common basis in standardized form."""

    sampler = staticmethod(sample_multivariate)

    def __init__(self, summaries: Mapping[str, CitySummary], stage: SecondStage) -> None:
        self._stage, self._summaries = stage, summaries
        self.city_metadata = {name: x.city_metadata for name, x in summaries.items()}

    @cached_property
    def _common(self) -> CommonBasis:
        return CommonBasis.from_cities({name: x.curve for name, x in self._summaries.items()})

    def compute_estimates(self) -> list[Estimate]:
        if self._common.basis != LINE and self._stage.regression.prior_mean.any():
            raise ValueError("For a curve, the priors 'mean' and 'predictors' must have mu=0.")
        pairs = zip(self._summaries.values(), self._common.city_to_standard, strict=True)
        return [summary.estimate.transform(matrix) for summary, matrix in pairs]

    def build_result(self, result: SecondStageResult, pooling: PoolingMetadata) -> PooledCurves:
        common, draws, summaries = self._common, result.draws, list(self._summaries.values())
        hierarchy = self._stage.regression.hierarchy
        to_cities = np.linalg.inv(common.city_to_standard)[hierarchy.first_rows]
        cities: dict[str, CityCurve] = {}
        for index, (name, row) in enumerate(
            zip(hierarchy.cities, hierarchy.first_rows, strict=True)
        ):
            unpooled = result.city_estimates[index].transform(to_cities[index])
            cities[name] = replace(
                summaries[row].curve, mean=unpooled.mean, covariance=unpooled.covariance
            )
        are_classical = all(summary.curve_metadata.is_classical for summary in summaries)
        metadata = summaries[-1].curve_metadata
        within = compute_typical_covariance(result.covariances).diagonal().mean()
        return PooledCurves(
            pooling=pooling,
            metadata=replace(metadata, is_classical=are_classical and self._stage.independent),
            cities=cities,
            basis=common.basis,
            exposure_values=common.exposure_values,
            regression_draws=draws.slopes @ common.from_standard.T,
            city_draws=np.matvec(to_cities, draws.city_effects),
            heterogeneity_draws=compute_heterogeneity(draws.between.mean(axis=2), within),
        )
