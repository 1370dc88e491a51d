import pickle
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import examples
import zoo
from synthetic import MEDIATION, NORMAL_DRAWS, counts, simulate_heat_and_ozone

MEAN, TAU, PER_DEGREE = 0.02, 0.01, 0.002
PER_TEN = partial(zoo.relative_risk, per=10)


def simulate_city(index):
    """Return a synthetic city's model, its latitude, and its true log relative risk per 10."""
    rng = np.random.default_rng([15, index])
    latitude = rng.uniform(-8, 8)
    effect = rng.normal(MEAN + PER_DEGREE * latitude, TAU)
    data = simulate_heat_and_ozone(index, days=730)
    data["visits"] = counts(rng, rng.uniform(10, 100) * np.exp(effect * data.ozone / 10), 1.3)
    return zoo.DistributedLag(data, **examples.LAGS, autocorrelation=False), latitude, effect


def fit_cities(city_count, executor=None):
    models, latitudes, truths = zip(*map(simulate_city, range(city_count)), strict=True)
    effects = zoo.fit_many(
        dict(enumerate(models)), effect=PER_TEN, executor=executor, **NORMAL_DRAWS
    )
    return effects, pd.DataFrame({"latitude": latitudes}), np.array(truths)


@pytest.fixture(scope="module")
def city_effects():
    with ThreadPoolExecutor(1) as executor:
        return fit_cities(6, executor)[0]


@pytest.mark.slow
def test_pooling_100_cities_recovers_mean_heterogeneity_and_predictor():
    effects, predictors, truths = fit_cities(100)
    pooled = zoo.pool(effects, predictors)
    logs = np.log(pooled.draws.sel(lag="cumulative")).values.reshape(4000, -1)
    draws_by_truth = {
        MEAN + PER_DEGREE * predictors.latitude.mean(): logs[:, 0],
        TAU: pooled.heterogeneity.draws.sel(measure="tau", lag="cumulative"),
        PER_DEGREE: np.log(pooled.predictors.draws.sel(lag="cumulative")),
    }
    for truth, draws in draws_by_truth.items():
        print(f"truth {truth:.4f}: {draws.mean():.4f} (sd {draws.std():.4f})")
        assert abs(draws.mean() - truth) < 3 * draws.std() < truth / 2
    unpooled = np.log(pooled.unpooled.query("lag == 'cumulative'")["mean"])
    assert np.std(logs[:, 1:].mean(0) - truths) < np.std(unpooled - truths)
    assert len(pooled.plot().get_yticks()) == 101
    plt.close("all")


def test_the_draws_agree_with_brute_force_integration(city_effects):
    five_cities = {name: city_effects[name] for name in range(5)}
    logs = np.array(
        [np.log(item.draws.sel(lag="cumulative")).values.ravel() for item in five_cities.values()]
    )
    y, variance = logs.mean(1), logs.var(1)
    mu, tau = np.meshgrid(np.linspace(-0.2, 0.2, 801), np.linspace(0, 0.15, 601)[1:] - 0.000125)
    total = variance + tau[..., None] ** 2
    mass = np.exp(
        -0.5
        * (np.sum((y - mu[..., None]) ** 2 / total + np.log(total), axis=2) + (tau / 0.03) ** 2)
    )
    first = (y[0] * tau**2 + mu * variance[0]) / total[..., 0]
    pooled = zoo.pool(
        five_cities, priors={"tau": zoo.Prior("HalfNormal", sigma=0.03)}, independent=True
    )
    draws = np.log(pooled.draws.sel(lag="cumulative")).values.reshape(4000, -1)
    tau_draws = pooled.heterogeneity.draws.sel(measure="tau", lag="cumulative").values
    for expected, actual in ((mu, draws[:, 0]), (tau, tau_draws), (first, draws[:, 1])):
        assert abs(actual.mean() - np.average(expected, weights=mass)) < 4 * actual.std() / np.sqrt(
            4000
        )
    assert draws[:, 0].var() == pytest.approx(np.cov(mu.ravel(), aweights=mass.ravel()), rel=0.12)


@pytest.mark.slow
def test_mediation_effects_pool_by_quantile():
    settings = NORMAL_DRAWS | {"draws": 1000}
    fits = {
        seed: zoo.Mediation(
            simulate_heat_and_ozone(seed), **MEDIATION, mediator_model="linear"
        ).fit(**settings)
        for seed in range(4)
    }
    pooled = zoo.pool(fits, pd.DataFrame({"coast": [True, False, False, True]}))
    row = pooled.table.query(
        "city == 'pooled' and effect == 'TNIE' and exposure_quantile == 0.95"
    ).iloc[0]
    assert abs(row["mean"] - np.exp(0.012 * 1.645 * np.sqrt(17))) < 3 * row.sd
    for result in (pooled, pooled.predictors):
        ratio = result.draws.to_dataset("effect")
        np.testing.assert_allclose(ratio.PNDE * ratio.TNIE, ratio.TE)
        np.testing.assert_allclose(ratio.TNDE * ratio.PNIE, ratio.TE)
    assert pooled.plot("TE").get_xlabel() == "Quantile of heat"
    assert len(pooled.plot(["PNDE", "TNIE"], exposure_quantile=0.9)) == 2
    plt.close("all")
    with pytest.raises(ValueError, match="differ in 'mediator_value'"):
        zoo.pool(
            {
                name: zoo.controlled_direct_effect(fits[name], mediator_value=40 + name)
                for name in (0, 1)
            }
        )
    with pytest.raises(ValueError, match="differ in their reference"):
        zoo.pool(
            {
                name: zoo.mediation_effects(fits[name], reference_quantile=0.3 + name / 10)
                for name in (0, 1)
            }
        )


def test_every_city_with_a_caution_is_named(city_effects):
    effects = {f"c{i}": replace(city_effects[i], cautions=["one.", "two."][:i]) for i in range(6)}
    cautions = zoo.pool(effects).cautions
    assert cautions[:3] == ["[c1] one.", "[c2] one.", "[c2] two."]
    assert "cautions for 'c4', 'c5'." in cautions[5]


def test_pool_raises_for_different_contrasts_and_warns_for_different_models():
    first_model, second_model = (simulate_city(index)[0] for index in range(2))
    fits = {"a": first_model.fit(**NORMAL_DRAWS), "b": second_model.fit(**NORMAL_DRAWS)}
    with pytest.raises(ValueError, match="differ in 'per'"):
        zoo.pool({name: zoo.relative_risk(fit) for name, fit in fits.items()})
    with pytest.raises(ValueError, match="differ in 'lag'"):
        zoo.pool(
            {
                "a": PER_TEN(fits["a"]),
                "b": PER_TEN(second_model.replace(lags=2).fit(**NORMAL_DRAWS)),
            }
        )
    with pytest.warns(UserWarning, match="models differ.*poisson"):
        zoo.pool(
            {
                "a": PER_TEN(fits["a"]),
                "b": PER_TEN(second_model.replace(family="poisson").fit(**NORMAL_DRAWS)),
            }
        )


def test_pooled_lag_risks_multiply_to_the_cumulative_risk_and_custom_priors_apply(city_effects):
    five_cities = {name: city_effects[name] for name in range(5)}
    priors = {
        "tau": zoo.Prior("Uniform", lower=0.04, upper=0.05),
        "mean": zoo.Prior("Normal", sigma=1e-4),
    }
    pooled = zoo.pool(five_cities, priors=priors)
    np.testing.assert_allclose(pooled.draws[..., :-1].prod("lag"), pooled.draws[..., -1])
    tau = pooled.heterogeneity.draws.sel(measure="tau")
    assert 0.04 <= tau.min() < tau.max() <= 0.05
    mean = np.log(pooled.draws.sel(city="pooled", lag="cumulative"))
    assert mean.std() == pytest.approx(1e-4, rel=0.05)
    with pytest.raises(ValueError, match="must be Flat, or Normal"):
        zoo.pool(five_cities, priors={"mean": zoo.Prior("Cauchy", alpha=0, beta=1)})


@pytest.mark.parametrize(
    "kind", [pytest.param("bart", marks=pytest.mark.slow), "linear", "crossover"]
)
def test_pickled_effects_keep_the_correlation_between_duplicate_cities(kind):
    """Two copies of one city contain no more information than one."""
    fit = examples.fit(kind)
    unpooled = PER_TEN(fit) if kind == "crossover" else zoo.mediation_effects(fit, quantiles=0.9)
    duplicates = {"one": unpooled, "other": pickle.loads(pickle.dumps(unpooled))}
    pooled = zoo.pool(duplicates, priors={"tau": 0}).table.query("city == 'pooled'")
    assert pooled.sd.iloc[-1] == pytest.approx(unpooled.table.sd.iloc[-1], rel=0.12)
