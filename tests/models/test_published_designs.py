"""The published designs on real data, against mgcv and INLA."""

import numpy as np
import pandas as pd
import pytest

import published_designs
import zoo

FIT_OPTIONS = {"random_seed": 1, "progressbar": False}
INDEPENDENT_DAYS = {"autocorrelation": False, "date_effect": False}
SARDINIA = ["Cagliari", "Nuoro", "Oristano", "Sassari", "Sud Sardegna"]


def read_reference(shared_data, name, **options):
    return pd.read_csv(shared_data.parent / "reference" / name, **options)


def assert_matches(estimates, widths, expected_estimates, expected_widths, expected_sds):
    """Programs differ in their penalties, so the limits are 0.5 sd and 25% of a width."""
    errors = np.abs(np.asarray(estimates) - np.asarray(expected_estimates))
    np.testing.assert_array_less(errors, 0.5 * np.asarray(expected_sds))
    np.testing.assert_allclose(widths, expected_widths, rtol=0.25)


def assert_tables_match(table, expected):
    widths = [x.upper - x.lower for x in (table, expected)]
    assert_matches(table["median"], widths[0], expected["median"], widths[1], expected.sd)


def test_penalised_surface_matches_mgcv_in_london(shared_data):
    london = published_designs.load_london()
    fit = published_designs.declare_penalised_surface(london, autocorrelation=False).fit(
        **FIT_OPTIONS
    )
    expected = read_reference(shared_data, "london_penalised.csv")
    curve = zoo.exposure_response(fit, expected.exposure_quantile, reference_quantile=0.75)
    assert_tables_match(curve.table, expected)


@pytest.mark.parametrize(
    ("priors", "excluded"),
    [
        # BYM2 scales each connected component on its own, and the reference does not.
        ({}, SARDINIA),
        ({"lag_area_high_mixing": 0.999}, []),
    ],
)
def test_spatial_slopes_match_mgcv_in_italy(shared_data, priors, excluded):
    fit = published_designs.declare_italy(priors=priors, **INDEPENDENT_DAYS).fit(**FIT_OPTIONS)
    expected = read_reference(shared_data, "italy_slopes.csv", index_col="area").drop(excluded)
    table = zoo.relative_risk(fit, per=1, by="area").table.set_index("area")
    assert_tables_match(table.loc[expected.index], expected)


def test_dengue_model_matches_inla(shared_data):
    fit = published_designs.declare_dengue(**INDEPENDENT_DAYS).fit(**FIT_OPTIONS)
    assert zoo.sampling_report(fit).sampler.tolist() == ["laplace"]
    expected, posterior = read_reference(shared_data, "dengue_inla.csv"), fit.posterior
    by_term = [
        posterior.lag_effect,
        posterior.bym2_area_effect[..., :11],
        posterior.year_effect,
        posterior.rw1_month_region_effect,
    ]
    draws = np.concatenate(by_term, axis=2).reshape(-1, len(expected))
    assert_matches(
        draws.mean(axis=0), draws.std(axis=0), expected["mean"], expected.sd, expected.sd
    )
