"""Replacement of subjects' identifiers by codes, so that no fit holds one."""

import numpy as np
import pandas as pd

from zoo.design import columns

MAX_SUBJECT_COUNT = 1_000_000


def anonymise_subjects(data: pd.DataFrame, subject: str, date: str, outcome: str) -> pd.DataFrame:
    """Return `data` with `subject` numbered from 0, in an order that does not follow its values.

    The order is that of a hash of each subject's dates and outcomes, so that it is the same for any
    order of the rows, and for all models of those outcomes.
    """
    identifiers = columns.require_complete(columns.get_column(data, subject))
    codes, distinct = pd.factorize(identifiers)
    if len(distinct) > MAX_SUBJECT_COUNT:
        raise ValueError(
            f"subject={subject!r} has {len(distinct):,} subjects, and the limit is "
            f"{MAX_SUBJECT_COUNT:,}. Fit regions or periods separately, and use zoo.pool."
        )
    labels = columns.parse_labels(pd.Series(distinct, name=subject))
    codes = pd.factorize(labels.str.pad(labels.str.len().max()), sort=True)[0][codes]
    counts = columns.parse_numeric(columns.get_column(data, outcome)).to_numpy()
    days = columns.parse_dates(columns.get_column(data, date)).to_numpy().astype(np.int64)
    has_outcome = ~np.isnan(counts)
    rows = pd.DataFrame({"day": days, "count": counts})[has_outcome]
    hashes = np.zeros(codes.max(initial=0) + 1, np.uint64)
    np.add.at(hashes, codes[has_outcome], pd.util.hash_pandas_object(rows, index=False).to_numpy())
    return data.assign(**{subject: np.argsort(np.argsort(hashes, kind="stable"))[codes]})
