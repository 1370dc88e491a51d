import numpy as np
import pytest
from scipy import stats

from zoo.spatial.monitors.transforms import Transform

READINGS = np.r_[-1.5, 0, np.random.default_rng(0).lognormal(2, 0.6, 50)]
each_transform = pytest.mark.parametrize(("name", "power"), [("sqrt", 0.5), ("log", 0)])


@each_transform
def test_transform_matches_box_cox_and_log_jacobians_sum_to_zero(name, power):
    transform = Transform.from_readings(name, READINGS, 0.1)
    values = transform.forward(READINGS)
    expected = stats.boxcox(READINGS - transform.origin, power)
    assert np.corrcoef(values, expected)[0, 1] == pytest.approx(1)
    slopes = (transform.forward(READINGS + 1e-6) - transform.forward(READINGS - 1e-6)) / 2e-6
    assert np.log(slopes).sum() == pytest.approx(0, abs=1e-6)
    np.testing.assert_allclose(transform.inverse(values), READINGS, atol=1e-12)


@each_transform
def test_transform_is_equivariant_to_unit_changes(name, power):
    converted = 1.8 * READINGS + 32
    np.testing.assert_allclose(
        Transform.from_readings(name, converted, 0.1).forward(converted),
        1.8 * Transform.from_readings(name, READINGS, 0.1).forward(READINGS) + 32,
    )


@each_transform
def test_the_moments_of_a_back_transformed_normal_agree_with_quadrature(name, power):
    transform, normal = Transform.from_readings(name, READINGS, 0.1), stats.norm(12, 3)
    mean = normal.expect(transform.inverse, lb=-20, ub=50)
    variance = normal.expect(lambda x: (transform.inverse(x) - mean) ** 2, lb=-20, ub=50)
    assert transform.compute_mean(12, 9) == pytest.approx(mean)
    assert transform.compute_variance(12, 9) == pytest.approx(variance)
    assert transform.invert_mean(mean, 9) == pytest.approx(12)
