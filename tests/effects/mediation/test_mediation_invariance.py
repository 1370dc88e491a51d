"""No mediation helper depends on row order, area names or units."""

from functools import cache, partial

import pandas as pd
import pytest
import xarray as xr

import mediator_studies as studies
import zoo
from comparing import assert_same_posterior
from synthetic import NORMAL_DRAWS

HELPERS = {
    "natural": partial(zoo.mediation_effects, quantiles=[0.8, 0.95]),
    "controlled": partial(zoo.controlled_direct_effect, quantiles=[0.1, 0.95]),
    "response": zoo.mediator_response,
    "proportion": partial(zoo.proportion_mediated, quantiles=0.95),
    "four-way": partial(zoo.four_way_decomposition, quantiles=0.95),
    "interventional": partial(zoo.interventional_effects, quantiles=0.95),
    "sensitivity": partial(zoo.mediation_sensitivity, risk_ratio=1.2, correlations=[-0.3, 0.3]),
}


class MediationByArea(zoo.Mediation):
    def select(self, data, **reads):
        return super().select(data, area="area", **reads)


@cache
def get_fits():
    data = pd.concat(
        studies.simulate_study(studies.compute_skewed, seed, day_count=400).assign(area=area)
        for seed, area in enumerate(["a", "b"])
    ).reset_index(drop=True)
    variants = {
        "original": data,
        "shuffled": data.sample(frac=1, random_state=0),
        "renamed": data.assign(area=data.area.map({"a": "west", "b": "east"})),
        "rescaled": data.assign(x=1.8 * data.x + 32, m=data.m / 1000, season=7 * data.season + 3),
    }
    arguments = studies.ROLES | {"confounders": "season + C(area)", "mediator_model": "linear"}
    settings = NORMAL_DRAWS | {"draws": 1000}
    return {
        name: MediationByArea(table, **arguments, exposure_df=3).fit(**settings)
        for name, table in variants.items()
    }


@cache
def compute_draws(helper, variant):
    return HELPERS[helper](get_fits()[variant]).draws


@pytest.mark.parametrize("helper", HELPERS)
def test_row_order_changes_no_draw(helper):
    expected, actual = (compute_draws(helper, name) for name in ("original", "shuffled"))
    xr.testing.assert_equal(actual, expected)


@pytest.mark.parametrize("variant", ["renamed", "rescaled"])
@pytest.mark.parametrize("helper", HELPERS)
def test_area_names_and_units_change_no_posterior(helper, variant):
    """The data enter the seed, so these draws differ by Monte Carlo error."""
    expected, actual = (compute_draws(helper, name) for name in ("original", variant))
    if helper == "interventional":
        # With one mediator the remainder is exactly 1, and has no Monte Carlo error.
        expected, actual = (draws.drop_sel(effect="remainder") for draws in (expected, actual))
    assert_same_posterior(actual, expected)
