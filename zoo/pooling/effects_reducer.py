"""Reduction of one helper's ratios in each city to their logs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
import xarray as xr

from zoo.effects.comparison import check_same_contrast
from zoo.effects.result import Effects
from zoo.effects.units import decode_variables
from zoo.pooling.first_stage import CityMetadata
from zoo.pooling.meta.posterior import sample_by_quantity
from zoo.pooling.pooled_effects import (
    HETEROGENEITY_DESCRIPTION,
    PREDICTORS_DESCRIPTION,
    Pooled,
    PooledBuilder,
    PoolingMetadata,
)
from zoo.pooling.second_stage import (
    Estimate,
    SecondStage,
    SecondStageResult,
    compute_heterogeneity,
    compute_typical_variance,
)

# At one quantile each city has a different exposure, and vice versa.
CITY_LABELS = ("exposure", "exposure_quantile")


class EffectsReducer:
    """Pools each row of the cities' tables, with a heterogeneity of its own."""

    sampler = staticmethod(sample_by_quantity)

    def __init__(self, effects_by_city: Mapping[str, Effects], stage: SecondStage) -> None:
        self._effects, self._stage = effects_by_city, stage
        self._first = next(iter(effects_by_city.values()))
        self.city_metadata: dict[str, CityMetadata] = {}
        for city, effects in effects_by_city.items():
            if effects.scale != "ratio" or {"model", "city"} & set(effects.table):
                raise ValueError(f"The effects of {city!r} must be ratios from one fit.")
            self.city_metadata[city] = CityMetadata(
                model_outline=effects.draws.attrs.get("model", ""),
                variables=decode_variables(effects.draws.attrs),
                ratio_name=effects.ratio_name,
                cautions=effects.cautions,
            )

    def compute_estimates(self) -> list[Estimate]:
        check_same_contrast(self._effects, "pooled")
        estimates = []
        for city, effects in self._effects.items():
            influence = None if self._stage.independent else effects.influence
            estimates.append(Estimate.from_draws(city, _get_log_draws(effects), influence))
        return estimates

    def build_result(self, result: SecondStageResult, pooling: PoolingMetadata) -> Pooled:
        draws, cities = result.draws, list(self._effects)
        template = self._first.draws.isel(chain=0, draw=0, drop=True)
        builder = self._create_builder(template, pooling)
        projection = _build_identity_projection(list(self._effects.values()), template)

        def unflatten(values: np.ndarray) -> np.ndarray:
            return values.reshape(*values.shape[:2], *template.shape)

        log_ratios = np.concatenate([draws.slopes[:, :1], draws.city_effects], axis=1) @ projection
        log_factors = draws.slopes[:, 1:] @ projection
        within = compute_typical_variance(np.linalg.diagonal(result.covariances))
        description = (
            f"{pooling.description}; then each city's shrunken effect. In {cities[0]}: "
            f"{self._first.description}"
        )
        tables = {city: effects.table for city, effects in self._effects.items()}
        return Pooled.from_effects(
            builder.build_city_effects(unflatten(log_ratios), cities, description),
            heterogeneity=builder.build_heterogeneity(
                unflatten(compute_heterogeneity(draws.between, within)),
                pooling.level_names,
                HETEROGENEITY_DESCRIPTION,
            ),
            predictors=builder.build_predictor_effects(
                unflatten(log_factors), pooling.predictor_names, PREDICTORS_DESCRIPTION
            ),
            unpooled=pd.concat(tables, names=["city"]).reset_index("city").reset_index(drop=True),
            predictor_coding=pooling.predictor_coding,
        )

    def _create_builder(self, template: xr.DataArray, pooling: PoolingMetadata) -> PooledBuilder:
        coords = {str(name): coord.variable for name, coord in template.coords.items()}
        varying = [name for name in CITY_LABELS if name in coords and name not in template.dims]
        return PooledBuilder(
            builder=pooling.create_builder(self._first.draws.attrs, self._first.centre),
            ci_prob=pooling.ci_prob,
            dims=list(map(str, template.dims)),
            labels={name: coord for name, coord in coords.items() if name not in varying},
            city_labels={name: _stack_labels_with_mean(self._effects, name) for name in varying},
            layout=self._first.layout,
        )


def _get_log_draws(effects: Effects) -> np.ndarray:
    return np.log(effects.draws.values.reshape(-1, len(effects.table)))


def _stack_labels_with_mean(
    effects_by_city: Mapping[str, Effects], label: str
) -> tuple[list[Any], np.ndarray]:
    city_labels = [item.draws[label] for item in effects_by_city.values()]
    return ["city", *city_labels[0].dims], np.array([np.mean(city_labels, axis=0), *city_labels])


def _build_identity_projection(cities: Sequence[Effects], template: xr.DataArray) -> np.ndarray:
    """Return a projection of log ratios onto every city's identities, such as TE = PNDE × TNIE.

    The last effect or lag is the total, and keeps its posterior. The others share the
    discrepancy in proportion to their variances.
    """
    logs = np.concatenate([_get_log_draws(city)[:100] for city in cities]).reshape(
        -1, *template.shape
    )
    full_projection: np.ndarray = np.ones((1, 1))
    for axis, (dim, size) in enumerate(template.sizes.items(), start=1):
        projection = np.eye(size)
        if dim in ("effect", "lag") and size > 1:
            samples = np.moveaxis(logs, axis, -1).reshape(-1, size)
            _, singular_values, directions = np.linalg.svd(np.linalg.qr(samples, mode="r"))
            identities = directions[np.sum(singular_values > 1e-9 * singular_values[0]) :]
            sds = np.moveaxis(logs[:100].std(axis=0), axis - 1, -1).reshape(-1, size).mean(axis=0)
            sds[-1] = 0
            projection -= sds[:, None] * np.linalg.pinv(identities * sds, 1e-9) @ identities
        full_projection = np.kron(full_projection, projection)
    return full_projection.T
