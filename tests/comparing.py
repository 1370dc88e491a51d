import numpy as np

from zoo.inference.convergence import compute_ess_and_r_hat


def assert_same_posterior(first, second):
    """Means within 4.5 Monte Carlo errors, and sds within 15%, by chain, draw and quantity."""
    first, second = (np.reshape(np.asarray(x), (*x.shape[:2], -1)) for x in (first, second))
    error = np.sqrt(sum(x.var((0, 1)) / compute_ess_and_r_hat(x)[0] for x in (first, second)))
    np.testing.assert_array_less(np.abs(first.mean((0, 1)) - second.mean((0, 1))) / error, 4.5)
    np.testing.assert_allclose(first.std((0, 1)), second.std((0, 1)), rtol=0.15)


def assert_recovers(effects, truth):
    """Effects, or their table, lie within 3.5 posterior sds of the truth."""
    table = getattr(effects, "table", effects)
    np.testing.assert_array_less(np.abs(table["mean"] - truth), 3.5 * table.sd)
