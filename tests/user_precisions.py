"""A latent term as a user would write it, from the public interface alone."""

import numpy as np
import pandas as pd
import scipy

import zoo
from zoo import terms


def create_second_order_walk(size):
    differences = scipy.sparse.diags_array([1.0, -2, 1], offsets=[0, 1, 2], shape=(size - 2, size))
    return zoo.Precision([differences.T @ differences], [np.ones(size), np.arange(size)])


class SmoothTrend(zoo.DistributedLag):
    """The log rate of each week follows a second-order random walk about a linear trend."""

    def log_mean(self, d):
        weeks = (d.date - d.date.min()).days // 7
        indicators = pd.get_dummies(pd.Categorical(weeks, range(weeks.max() + 1))).to_numpy()
        walk = create_second_order_walk(indicators.shape[1])
        return super().log_mean(d) + terms.gmrf("trend", indicators, walk)


class Leroux(zoo.Precision):
    """A mixture of independent and spatially structured precisions."""

    hyperparameters = {  # noqa: RUF012
        "sd": zoo.Hyperparameter("conditional sd"),
        "mixing": zoo.Hyperparameter("spatial fraction", zoo.Prior("Beta", alpha=2, beta=2), 0, 1),
    }

    def __init__(self, laplacian):
        super().__init__([np.eye(len(laplacian)), laplacian])
        self.eigenvalues = np.linalg.eigvalsh(laplacian)

    def compute_weights(self, values, library):
        return [x / values["sd"] ** 2 for x in (1 - values["mixing"], values["mixing"])]

    def compute_log_determinant(self, values, library):
        independent, spatial = self.compute_weights(values, library)
        return library.log(independent + spatial * self.eigenvalues).sum()
