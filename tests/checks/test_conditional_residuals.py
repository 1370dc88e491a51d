"""Residual checks of a conditional model with many small strata."""

import numpy as np
import pandas as pd
import pytest

import zoo
from synthetic import NORMAL_DRAWS


def diagnose_line_list(offsets, shared_sd=0.0, case_count=5000):
    rng = np.random.default_rng(0)
    days = rng.integers(0, 30, (case_count, 1)) * 28 + rng.integers(0, 7, (case_count, 1)) + offsets
    pm = rng.normal(20, 5, days.shape)
    shared = rng.normal(0, shared_sd, days.max() + 1)[days]
    utility = 0.01 * pm + shared + rng.gumbel(size=days.shape)
    data = pd.DataFrame(
        {
            "id": np.arange(case_count).repeat(len(offsets)),
            "date": pd.Timestamp("2015-01-01") + pd.to_timedelta(days.ravel(), "D"),
            "pm": pm.ravel(),
            "case": (utility == utility.max(axis=1, keepdims=True)).ravel().astype(int),
        }
    )
    model = zoo.CaseCrossover(
        data,
        outcome="case",
        exposure="pm",
        area="id",
        strata="id",
        lags=0,
        confounders="1",
        family="poisson",
        autocorrelation=False,
    )
    return zoo.diagnose(model.fit(**NORMAL_DRAWS))


@pytest.mark.parametrize("offsets", [[0, 7, 14, 21], [0, 1, 2]], ids=["weekly", "adjacent"])
def test_correct_line_list_model_passes_all_checks(offsets):
    assert list(diagnose_line_list(offsets).problems.index) == []


def test_a_real_same_day_effect_is_still_reported():
    assert "same-day correlation" in diagnose_line_list([0, 7, 14, 21], 0.7).problems.index
