"""Independent effects with one sd."""

import scipy

from zoo.precisions.precision import Precision


class Independent(Precision):
    """``size`` independent values, each with the standard deviation ``sd``."""

    def __init__(self, size: int) -> None:
        super().__init__([scipy.sparse.eye_array(size)])
