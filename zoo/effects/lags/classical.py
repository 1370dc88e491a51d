"""The maximum-likelihood fit of a regression on lags, with no priors."""

from typing import Any

import numpy as np
import pandas as pd

from zoo.graph.response import Response
from zoo.graph.term import GroupEffect, Intercept, Linear


def maximum_likelihood(response: Response) -> Any:
    """Return a statsmodels result whose columns are named as in ``lag_effect[0]``."""
    rows, options = response.training_rows, {}
    columns: dict[str, np.ndarray] = {}
    for term in response.terms:
        if isinstance(term, Intercept | Linear) and term.name in response.priors:
            parameter = response.priors.parameters[term.name]
            values = (
                term.matrix.values if isinstance(term, Linear) else np.eye(term.size)[term.codes]
            )
            names = (
                [f"{term.name}[{x}]" for x in parameter.labels] if parameter.dim else [term.name]
            )
            columns |= dict(zip(names, values[rows].T, strict=True))
        elif not (isinstance(term, GroupEffect) and (term.persistence or term.is_by_date)):
            raise ValueError(
                f"The classical fit does not support the term {term.text}. Use model.fit()."
            )
        elif term.is_by_date and term.size < len(term.codes):
            options = {"cov_type": "cluster", "cov_kwds": {"groups": term.codes[rows]}}
    x, y, offset = pd.DataFrame(columns), response.observed[rows], response.offset[rows]
    return response.family.fit_maximum_likelihood(y, x, offset, response.trials[rows], options)
