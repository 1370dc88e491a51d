"""Default mediation effects against the truth, for non-normal mediators and rare exposures."""

import numpy as np
import pandas as pd
import pytest

import mediator_studies as studies
import zoo
from comparing import assert_recovers
from synthetic import NORMAL_DRAWS
from zoo.effects.context import Exposure
from zoo.effects.contrasts import Contrasts

DAY_COUNT = 2900


def compute_heteroscedastic(x, season, z):
    """Only its sd depends on the exposure, so equation 3 gives no indirect effect."""
    return 100 + 25 * np.exp(0.1 * np.clip(x - 25, -8, 8)) * z


@pytest.mark.parametrize(
    ("compute_mediator", "day_count"),
    [(studies.compute_smoke, 40_000), (compute_heteroscedastic, 20_000)],
    ids=["smoke", "unequal variance"],
)
@pytest.mark.slow
def test_indirect_effect_of_a_non_normal_mediator(compute_mediator, day_count):
    data = studies.simulate_study(compute_mediator, seed=0, day_count=day_count)
    model = zoo.Mediation(data, **studies.ROLES, mediator_model="linear", interaction=None)
    fit = model.fit(**NORMAL_DRAWS | {"draws": 200})
    table = zoo.mediation_effects(fit, values=31, reference_value=studies.REFERENCE).table
    truth = studies.compute_true_indirect_effect(compute_mediator, 31)
    assert_recovers(table.query("effect == 'TNIE'"), truth)


def simulate_episodes(share, is_binary):
    """The log total effect is 0.15 per unit of `episode`, of which 0.05 is through ozone."""
    rng = np.random.default_rng(0)
    size = 1 if is_binary else rng.uniform(0.5, 3, DAY_COUNT)
    episode = rng.permutation(np.arange(DAY_COUNT) < share * DAY_COUNT) * size
    ozone = 30 + 10 * episode + rng.normal(0, 6, DAY_COUNT)
    deaths = rng.poisson(80 * np.exp(0.1 * episode + 0.005 * (ozone - 30)))
    dates = pd.date_range("2012-01-01", periods=DAY_COUNT)
    return pd.DataFrame({"date": dates, "episode": episode, "ozone": ozone, "deaths": deaths})


def fit_episodes(share, is_binary):
    model = zoo.Mediation(
        simulate_episodes(share, is_binary),
        outcome="deaths",
        exposure="episode",
        mediator="ozone",
        confounders="1",
        mediator_model="linear",
        exposure_df=1,
    )
    return model.fit(**NORMAL_DRAWS)


@pytest.mark.parametrize("share", [0.03, 0.5, 0.7])
def test_an_indicator_compares_one_with_zero(share):
    fit = fit_episodes(share, is_binary=True)
    for effects in (zoo.mediation_effects(fit), zoo.mediation_effects(fit, values=1)):
        total = effects.table.query("effect == 'TE'")
        assert total.exposure.tolist() == [1]
        assert effects.draws.attrs["reference"] == 0
        assert_recovers(total, np.exp(0.15))


def test_every_helper_compares_exposed_days_with_zero_for_a_rare_exposure():
    fit = fit_episodes(0.03, is_binary=False)
    total = zoo.mediation_effects(fit).table.query("effect == 'TE'")
    assert total.exposure.nunique() == 9
    assert_recovers(total, np.exp(0.15 * total.exposure))
    for effects in (
        zoo.mediation_effects(fit),
        zoo.controlled_direct_effect(fit),
        zoo.proportion_mediated(fit),
        zoo.four_way_decomposition(fit),
        zoo.interventional_effects(fit),
        zoo.mediation_sensitivity(fit, 1.1),
    ):
        assert effects.draws.attrs["reference"] == 0
        assert (effects.draws.exposure >= 0.5).all()
    assert (zoo.mediation_effects(fit, quantiles=0.9).draws == 1).all()


def test_a_lag_response_compares_one_with_zero_for_a_very_rare_indicator():
    data = simulate_episodes(0.008, is_binary=True)
    model = zoo.DistributedLag(data, outcome="deaths", exposure="episode", confounders="1", lags=1)
    table = zoo.lag_response(model.fit(**NORMAL_DRAWS)).table.query("exposure == 1")
    assert table.lag.tolist() == ["0", "1"]
    assert_recovers(table, np.exp([0.15, 0]))


def test_quantiles_against_a_reference_quantile_are_kept_for_pooling():
    exposure = Exposure("smoke", "smoke", "units", np.r_[np.zeros(97), 1, 2, 3])
    contrasts = Contrasts.choose(exposure, [0.9], reference_quantile=0.5)
    assert (contrasts.values.tolist(), contrasts.quantiles.tolist()) == ([0], [0.9])


def test_a_default_level_that_is_the_chosen_reference_raises():
    exposure = Exposure("heat", "heat", "units", np.arange(100.0))
    with pytest.raises(ValueError, match="Pass quantiles= or values="):
        Contrasts.choose_against_reference(exposure, 0.95, reference_quantile=0.95)
