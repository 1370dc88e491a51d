from dataclasses import replace

import numpy as np
import pytest

import examples
import zoo
from synthetic import NORMAL_DRAWS, simulate_heat_and_ozone


@pytest.fixture(scope="module")
def fits():
    arguments = examples.LAGS | {"autocorrelation": False}
    return [
        zoo.DistributedLag(simulate_heat_and_ozone(seed), **arguments).fit(
            **NORMAL_DRAWS | {"draws": draws}
        )
        for seed, draws in ((0, 2000), (1, 1500))
    ]


def test_ratio_of_relative_risks_matches_the_altman_bland_interval(fits):
    old, young = (zoo.relative_risk(fit, per=10) for fit in fits)
    logs = [np.log(item.draws.sel(lag="cumulative")).values for item in (old, young)]
    mean, sd = logs[0].mean() - logs[1].mean(), np.hypot(logs[0].std(), logs[1].std())
    row = zoo.contrast(old, young).table.iloc[-1]
    expected = [mean - 1.96 * sd, mean + 1.96 * sd]
    np.testing.assert_allclose(np.log([row.lower, row.upper]), expected, atol=0.2 * sd)


def test_contrast_treats_fits_with_the_same_random_stream_as_independent(fits):
    old = zoo.relative_risk(fits[0], per=10)
    duplicate = replace(old, draws=old.draws.assign_attrs(origin="another fit"))
    sds = np.log(zoo.contrast(old, duplicate).draws).std(["chain", "draw"])
    np.testing.assert_allclose(sds, 2**0.5 * np.log(old.draws).std(["chain", "draw"]), rtol=0.06)


def test_burdens_of_one_fit_are_subtracted_within_each_draw(fits):
    capped_ozone = simulate_heat_and_ozone(0).ozone.clip(upper=45)
    observed = zoo.attributable(fits[0], 30)
    scenario = zoo.attributable(fits[0], 30, exposure=capped_ozone)
    np.testing.assert_allclose(
        zoo.contrast(observed, scenario).draws, observed.draws - scenario.draws
    )


def test_contrast_raises_for_incompatible_arguments(fits):
    with pytest.raises(ValueError, match="differ in 'per'"):
        zoo.contrast(*map(zoo.relative_risk, fits))
    with pytest.raises(ValueError, match="same helper"):
        zoo.contrast(zoo.relative_risk(fits[0]), zoo.attributable(fits[1], 30))
    with pytest.raises(ValueError, match="not fits"):
        zoo.contrast(*fits)
