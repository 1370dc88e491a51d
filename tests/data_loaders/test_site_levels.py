import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from data_loaders import area_means, read_aqs

DATES = pd.date_range("2012-01-01", periods=360)
AMBIENT = pd.Series(np.random.default_rng(0).lognormal(3, 0.4, len(DATES)), DATES)


def make_monitors(**sites):
    readings = pd.concat(sites, names=["site", "date"]).rename("value")
    return readings.reset_index().assign(county="x")


def test_site_with_an_offset_adds_no_periodic_error():
    monitors = make_monitors(background=AMBIENT, roadside=AMBIENT[::3] + 20)
    assert_allclose(area_means(monitors).value, AMBIENT + 10 / 3)


def test_simple_method_averages_the_sites_that_report():
    monitors = make_monitors(background=AMBIENT, roadside=AMBIENT[::3] + 20)
    assert_allclose(area_means(monitors, method="simple").value, AMBIENT + np.tile([10, 0, 0], 120))
    with pytest.raises(ValueError, match="method must be"):
        area_means(monitors, method="median")


def test_proportional_sites_that_open_and_close_add_no_step():
    monitors = make_monitors(a=AMBIENT[:130], b=2 * AMBIENT[120:250], c=0.5 * AMBIENT[240:])
    simple_mean = area_means(monitors, method="simple").value.mean()
    assert_allclose(area_means(monitors).value, AMBIENT * simple_mean / AMBIENT.mean())


def test_result_is_invariant_to_row_order_units_and_other_areas():
    monitors = make_monitors(a=AMBIENT[:200], b=1.5 * AMBIENT[::3] + 4, c=AMBIENT[100:] - 2)
    monitors["value"] += np.random.default_rng(1).normal(size=len(monitors))
    other = make_monitors(a=AMBIENT[50:] * 3, d=AMBIENT[::6]).assign(county="w")
    changed = pd.concat([monitors.assign(value=monitors.value / 1000), other])
    result = area_means(changed.sample(frac=1, random_state=0)).query("area == 'x'")
    assert_allclose(result.value * 1000, area_means(monitors).value)


def test_one_shared_day_does_not_calibrate_a_site():
    successor = AMBIENT[180:].copy()
    successor.iloc[0] += 100
    result = area_means(make_monitors(a=AMBIENT[:181], b=successor))
    assert_allclose(result.value.drop(180), AMBIENT.drop(DATES[180]))


@pytest.mark.parametrize("is_first", [np.arange(360) < 180, np.arange(360) % 2 == 0])
def test_different_levels_without_shared_days_raise(is_first):
    monitors = make_monitors(a=AMBIENT[is_first], b=AMBIENT[~is_first] + 20)
    with pytest.raises(ValueError, match=r"In x.*share fewer than 5 days.*method='simple'"):
        area_means(monitors)


def test_adjustment_reduces_the_error_on_thinned_real_monitors(shared_data):
    monitors = read_aqs(shared_data / "aqs/daily_88101_2012_montana.csv.gz")
    complete = monitors.pivot_table(index="date", columns="site", values="value")
    complete = complete.loc[:, complete.count() > 330].dropna()
    sites = {site: complete[site][::3] for site in complete}
    errors = {"simple": 0, "adjusted": 0}
    for daily_site in complete:
        thinned = make_monitors(**sites | {daily_site: complete[daily_site]})
        for method in errors:
            means = area_means(thinned, method=method).value.to_numpy()
            errors[method] += np.var(means - complete.mean(axis=1))
    assert errors["adjusted"] < errors["simple"]
