"""One basis for the curves of all cities, and the scale on which its coefficients are pooled."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np

from zoo.design.splines import LINE, Basis
from zoo.pooling.pooled_curves import CityCurve

# Pooling reads the exposures at these quantiles, which an exported estimate also holds.
QUANTILE_GRID = np.linspace(0, 1, 1001)
# Two cities' knots correspond if they are this close as quantiles, or as shares of the range.
KNOT_TOLERANCE = 0.03


@dataclass(frozen=True)
class CommonBasis:
    """The pooled curve's basis, and linear maps between coefficients.

    Attributes:
        exposure_values: The values from which the pooled curve's quantiles are taken.
        from_standard: Maps standardized coordinates to the coefficients of ``basis``.
        city_to_standard: By city, maps its coefficients to standardized coordinates.
    """

    basis: Basis
    exposure_values: np.ndarray
    from_standard: np.ndarray
    city_to_standard: np.ndarray

    @classmethod
    def from_cities(cls, cities: Mapping[str, CityCurve]) -> CommonBasis:
        basis, values, to_common = _build_common_basis(cities)
        covariances = np.array([city.covariance for city in cities.values()])
        from_standard = _compute_standard_scale(
            basis, values, to_common @ covariances @ to_common.mT
        )
        return cls(basis, values, from_standard, np.linalg.inv(from_standard) @ to_common)


def _build_common_basis(cities: Mapping[str, CityCurve]) -> tuple[Basis, np.ndarray, np.ndarray]:
    """Return the pooled basis, its exposures, and each city's coefficient map to that basis."""
    (first_name, first), *_ = cities.items()
    for name, city in cities.items():
        if _get_basis_signature(city.basis) != _get_basis_signature(first.basis):
            raise ValueError(
                f"The curves of {first_name!r} and {name!r} differ in their degree or their number "
                "of knots, so they have no common basis. Use the same exposure_shape in every city."
            )
    knots = np.array([city.basis.knots for city in cities.values()])
    # Without inner knots, a line or a polynomial is on the exposure's own scale too.
    if (knots[:, 1:-1] == knots[0, 1:-1]).all():
        return _map_to_common_boundaries(list(cities.values()), knots)
    _check_knots_correspond(cities)
    # A coefficient means the same at the same point of each city's own distribution.
    basis = replace(first.basis, knots=tuple(knots.mean(axis=0).tolist()))
    values = np.mean(
        [np.quantile(city.exposure_values, QUANTILE_GRID) for city in cities.values()], axis=0
    )
    return basis, values, np.tile(np.eye(len(first.mean)), (len(cities), 1, 1))


def _get_basis_signature(basis: Basis) -> tuple[object, ...]:
    return basis == LINE, basis.degree, len(basis.knots), getattr(basis, "sides", None)


def _map_to_common_boundaries(
    cities: Sequence[CityCurve], knots: np.ndarray
) -> tuple[Basis, np.ndarray, np.ndarray]:
    """Map bases with equal inner knots to one, since coefficients depend on the boundary knots."""
    common_knots = (knots.min(), *knots[0, 1:-1], knots.max())
    basis = replace(cities[0].basis, knots=tuple(map(float, common_knots)))
    maps = []
    for city in cities:
        x = np.quantile(city.exposure_values, QUANTILE_GRID)
        common_basis, city_basis = basis(x), city.basis(x)
        maps.append(
            np.linalg.lstsq(
                common_basis - common_basis.mean(axis=0), city_basis - city_basis.mean(axis=0)
            )[0]
        )
    quantiles = np.concatenate([np.quantile(x.exposure_values, QUANTILE_GRID) for x in cities])
    weights = np.repeat([city.row_count for city in cities], len(QUANTILE_GRID))
    values = np.quantile(quantiles, QUANTILE_GRID, weights=weights, method="inverted_cdf")
    return basis, values, np.array(maps)


def _check_knots_correspond(cities: Mapping[str, CityCurve]) -> None:
    strict_cdf, inclusive_cdf, range_fractions = [], [], []
    for city in cities.values():
        low, *inner, high = city.basis.knots
        strict_cdf.append(np.mean(city.exposure_values[:, None] < inner, axis=0))
        inclusive_cdf.append(np.mean(city.exposure_values[:, None] <= inner, axis=0))
        range_fractions.append((np.array(inner) - low) / (high - low))
    quantile_gaps = np.max(strict_cdf, axis=0) - np.min(inclusive_cdf, axis=0)
    if min(quantile_gaps.max(), np.ptp(range_fractions, axis=0).max()) > KNOT_TOLERANCE:
        raise ValueError(
            "The cities' knots are neither the same values nor the same quantiles, so their curves "
            "have no common basis. Use, for example, zoo.Spline(quantiles=[0.1, 0.75, 0.9])."
        )


def _compute_standard_scale(
    basis: Basis, values: np.ndarray, covariances: np.ndarray
) -> np.ndarray:
    """Return the matrix that maps standardized coordinates to the coefficients of `basis`.

    In those coordinates the typical error is spherical, and the priors apply: standard normal
    coordinates give a log risk with a root mean square of 1. A line stays a slope per unit.
    """
    if basis == LINE:
        return np.eye(1)
    covariance_factor = np.linalg.cholesky(compute_typical_covariance(covariances))
    basis_differences = basis.evaluate_difference(values, np.median(values)) @ covariance_factor
    return covariance_factor / np.sqrt(np.sum(basis_differences**2, axis=1).mean())


def compute_typical_covariance(covariances: np.ndarray) -> np.ndarray:
    """Return the harmonic mean of `covariances`, which is robust to one imprecise city."""
    return np.linalg.inv(np.linalg.inv(covariances).mean(axis=0))
