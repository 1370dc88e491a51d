import numpy as np
import pytest
from scipy import special

from zoo.spatial.covariance import KERNELS, compute_correlation
from zoo.spatial.monitors.pairs import PairMeans


@pytest.mark.parametrize(("kernel", "order"), list(zip(KERNELS, [0.5, 1.5, 2.5], strict=True)))
def test_pair_means_match_exact_bessel_matern_sums(kernel, order):
    rng = np.random.default_rng(0)
    coordinates, group = 300 * rng.random(60) ** 4, np.r_[0, 1, rng.integers(2, 5, 58)]
    coordinates[1] = coordinates[0]
    averaging_matrix = np.eye(5)[group].T * rng.random(60)
    averaging_matrix /= averaging_matrix.sum(axis=1, keepdims=True)
    distances = np.abs(coordinates[:, None] - coordinates)
    pairs = PairMeans.from_distances(distances, group, averaging_matrix.max(axis=0))
    for kernel_range in np.geomspace(0.01, 1e4, 13):
        x = (np.sqrt(2 * order) * distances / kernel_range).clip(1e-15)
        matern = 2 ** (1 - order) / special.gamma(order) * x**order * special.kv(order, x)
        actual = (pairs.weights @ compute_correlation(kernel, pairs.distances / kernel_range))[
            pairs.pair_indices
        ]
        np.testing.assert_allclose(
            actual, averaging_matrix @ matern @ averaging_matrix.T, rtol=0, atol=2e-11
        )
