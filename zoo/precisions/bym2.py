"""The BYM2 prior of areas' effects (Riebler, Sørbye, Simpson and Rue, 2016)."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import scipy

from zoo.precisions.intrinsic import IntrinsicField
from zoo.precisions.precision import Hyperparameter, Precision
from zoo.priors.prior import Prior, create_mixing_prior

# The default prior puts this probability on a mixing parameter below this threshold.
MIXING_THRESHOLD, MIXING_PROBABILITY = 0.5, 2 / 3


class Bym2(Precision):
    """The areas' total effects in each of `count` groups, and then their structured parts.

    The structured part is `field` with the variance ``sd**2 * mixing``. The total adds independent
    effects with the variance ``sd**2 * (1 - mixing)``. Only the totals enter the likelihood.
    """

    def __init__(self, field: IntrinsicField, count: int) -> None:
        matrix, constraints = field.replicate(count)
        self._effect_count = matrix.shape[0]
        identity = scipy.sparse.eye_array(self._effect_count)
        super().__init__(
            [
                scipy.sparse.kron([[1, -1], [-1, 1]], identity, "coo"),
                scipy.sparse.kron([[0, 0], [0, 1]], matrix, "coo"),
            ],
            np.hstack([np.zeros_like(constraints), constraints]),
        )
        prior = Prior("PCMixing", threshold=MIXING_THRESHOLD, probability=MIXING_PROBABILITY)
        self.hyperparameters = {
            "sd": Hyperparameter("sd"),
            "mixing": Hyperparameter(
                "spatial share of the variance", create_mixing_prior(prior, field.eigenvalues), 0, 1
            ),
        }

    def compute_weights(self, values: Mapping[str, Any], library: Any) -> Any:
        variance, mixing = values["sd"] ** 2, values["mixing"]
        return [1 / (variance * (1 - mixing)), 1 / (variance * mixing)]

    def compute_log_determinant(self, values: Mapping[str, Any], library: Any) -> Any:
        independent, structured = map(library.log, self.compute_weights(values, library))
        return self._effect_count * independent + (self.rank - self._effect_count) * structured
