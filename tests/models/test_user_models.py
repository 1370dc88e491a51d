"""Models written outside the package, and the terms that they are made of."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest
import statsmodels.api as sm
import statsmodels.formula.api as smf

import examples
import zoo
from comparing import assert_same_posterior
from inside import samplers
from marks import mark_slow
from synthetic import MEDIATION, NORMAL_DRAWS, SHORT_FIT_OPTIONS, simulate_heat_and_ozone
from zoo import Prior, terms

DATA = simulate_heat_and_ozone(days=400)
INDEPENDENT = examples.LAGS | {"autocorrelation": False}


class Measured(zoo.Model):
    data: pd.DataFrame

    def prepare(self):
        return self.select(self.data)

    def declare(self, d):
        mean = terms.intercept() + terms.linear("confounders", d.matrix(self.confounders))
        terms.observe("outcome", self.setting("family"), mean, self.outcome)


def test_a_normal_model_agrees_with_least_squares_and_has_the_helpers():
    model = Measured(DATA, outcome="ozone", confounders="heat + damp", family="normal")
    fit, ols = (
        model.fit(**SHORT_FIT_OPTIONS | {"draws": 2000}),
        smf.ols("ozone ~ heat + damp", DATA).fit(),
    )
    table = zoo.parameters(fit, ["intercept", "confounders"])
    np.testing.assert_allclose((table["mean"] - ols.params.values) / ols.bse.values, 0, atol=0.07)
    np.testing.assert_allclose(table.sd, ols.bse, rtol=0.05)
    assert zoo.diagnose(fit).ok
    assert zoo.loo(fit).p == pytest.approx(4, abs=0.7)


@pytest.mark.parametrize("method", mark_slow(["mcmc", "laplace"], "mcmc"))
@pytest.mark.parametrize("groups", [12, 130])
def test_random_intercepts_agree_with_a_mixed_model(groups, method):
    rng = np.random.default_rng(0)
    data = DATA.assign(g=rng.integers(groups, size=len(DATA)))
    data["ozone"] += rng.normal(0, 5, groups)[data.g]
    model = Measured(data, outcome="ozone", confounders="heat + damp + (1|g)", family="normal")
    fit = model.fit(**SHORT_FIT_OPTIONS | {"draws": 2000, "method": method})
    mixed = smf.mixedlm("ozone ~ heat + damp", data, groups="g").fit()
    table = zoo.parameters(fit, ["confounders", "g_sd"])
    np.testing.assert_allclose(
        (table["mean"][:2] - mixed.params.values[1:3]) / table.sd[:2], 0, atol=0.1
    )
    np.testing.assert_allclose(table.sd[:2], mixed.bse[1:3], rtol=0.06)
    assert table["median"].g_sd == pytest.approx(
        mixed.cov_re.values.item() ** 0.5, abs=0.5 * table.sd.g_sd
    )
    effects = fit.posterior.g_effect
    predicted = [effect.item() for effect in mixed.random_effects.values()]
    assert (
        np.abs((effects.mean(["chain", "draw"]) - predicted) / effects.std(["chain", "draw"])).max()
        < 0.2
    )


class InPlainPyMC(zoo.DistributedLag):
    """Its confounder is a term that leaves no hint."""

    def prepare(self):
        return super().prepare().including("damp")

    def log_mean(self, d):
        return super().log_mean(d) + pm.Normal("slope", 0, 2.5) * d["damp"]


def test_unhinted_term_gives_same_posterior():
    hinted = zoo.DistributedLag(DATA, **INDEPENDENT, family="negbinomial")
    unhinted = InPlainPyMC(DATA, **INDEPENDENT | {"confounders": "1"})
    assert "NegBinomial" in repr(unhinted)
    fits = [model.fit(**SHORT_FIT_OPTIONS | {"draws": 1000}) for model in (hinted, unhinted)]
    assert_same_posterior(fits[0].posterior.confounders, fits[1].posterior.slope)
    assert_same_posterior(*(fit.posterior.lag_effect for fit in fits))
    assert zoo.compare(dict(enumerate(fits))).elpd_diff.min() > -0.5
    with pytest.raises(ValueError, match="requires Gaussian latent terms"):
        unhinted.fit(**NORMAL_DRAWS)


@pytest.mark.slow
def test_potential_disables_fast_path():
    class Pulled(Measured):
        def declare(self, d):
            super().declare(d)
            pm.Potential("pull", -(((pm.modelcontext(None)["confounders"] - 9) / 1e-2) ** 2).sum())

    fit = Pulled(DATA, outcome="ozone", confounders="damp", family="normal").fit(
        **SHORT_FIT_OPTIONS
    )
    assert fit.posterior.confounders.mean() == pytest.approx(9, abs=0.01)
    assert samplers(fit)["outcome"] != "gibbs"


def test_autoregression_used_by_potential_is_not_lazy():
    class Watched(Measured):
        def declare(self, d):
            daily = terms.autoregression("date", d.date)
            pm.Potential("pull", -(daily[0] ** 2))
            terms.observe("outcome", "normal", terms.intercept() + daily, self.outcome)

    model = Watched(DATA, outcome="ozone", confounders="1", family="normal")
    assert not model.declaration.responses["outcome"].daily_terms


def test_user_class_does_not_shadow_builtin_class(tmp_path):
    zoo.save(examples.fit("lags"), tmp_path / "fit.nc")

    class DistributedLag(zoo.DistributedLag):
        def log_mean(self, d):
            return super().log_mean(d) + terms.linear("trend", d["time"])

    assert type(zoo.model_from(zoo.load(tmp_path / "fit.nc"))) is zoo.DistributedLag
    user_fit = DistributedLag(DATA, **INDEPENDENT).fit(**NORMAL_DRAWS)
    assert type(zoo.model_from(user_fit)) is DistributedLag

    class DistributedLag(zoo.DistributedLag):
        """The same name, with the trend taken out again."""

    with pytest.raises(ValueError, match="differ in trend"):
        zoo.model_from(user_fit)


def test_invalid_declare_raises_descriptive_errors():
    class Silent(Measured):
        def declare(self, d):
            terms.intercept()

    with pytest.raises(ValueError, match=r"must call zoo\.terms\.observe"):
        Silent(DATA, outcome="visits", confounders="1")
    with pytest.raises(ValueError, match="only inside"):
        terms.intercept()


def test_prior_can_target_one_confounder_term():
    model = zoo.DistributedLag(
        DATA, **INDEPENDENT | {"confounders": "damp + C(weekday) + ns(heat, df=2)"}
    )
    tight = Prior("Normal", mu=0.3, sigma=1e-5)
    fit = model.with_priors(**{"confounders[C(weekday)]": tight}).fit(
        **NORMAL_DRAWS | {"draws": 2000}
    )
    np.testing.assert_allclose(fit.posterior["confounders[C(weekday)]"], 0.3, atol=1e-4)
    assert list(fit.posterior.confounder.values) == [
        "damp",
        "ns(heat, df=2)[1]",
        "ns(heat, df=2)[2]",
    ]
    d = model.design
    x = np.c_[
        d.history("ozone").values, np.ones(len(d)), d.matrix(model.confounders).values[:, [0, 7, 8]]
    ]
    glm = sm.GLM(d["visits"], x, sm.families.Poisson(), offset=0.3 * (d.date.day_of_week > 0)).fit()
    slopes = fit.posterior.lag_effect.mean(["chain", "draw"])
    np.testing.assert_allclose((slopes - glm.params[:2]) / glm.bse[:2], 0, atol=0.1)
    with pytest.raises(ValueError, match=r"names no term.*C\(weekday\)"):
        model.with_priors(**{"confounders[weekday]": tight})


class MediationWithinMonths(zoo.Mediation):
    def select(self, data, **reads):
        return super().select(data, strata=["year", "month"], **reads)

    def log_mean(self, d, exposure):
        log_mean = super().log_mean(d, exposure)
        return log_mean + terms.within_strata(log_mean, d.strata, d[self.outcome])


def test_a_mediation_within_strata_has_effects_when_days_are_held_out():
    arguments = MEDIATION | {"confounders": "1", "mediator_model": "linear"}
    model = MediationWithinMonths(DATA, **arguments, autocorrelation=False)
    full, with_holdout = (
        zoo.mediation_effects(m.fit(**NORMAL_DRAWS), quantiles=0.9).table
        for m in (model, model.replace(holdout=DATA.date[100:103]))
    )
    np.testing.assert_array_less(np.abs(full["mean"] - with_holdout["mean"]), full.sd)


class Careless(zoo.Model):
    data: pd.DataFrame

    def prepare(self):
        return self.select(self.data, columns=["ozone"])

    def declare(self, d):
        mean = terms.intercept() + terms.linear("ozone", d["ozone"])
        terms.observe("outcome", "poisson", mean, self.outcome)


@pytest.mark.parametrize(
    "argument",
    [
        {"confounders": "C(weekday)"},
        {"expected": "heat"},
        {"family": "negbinomial"},
        {"autocorrelation": True},
    ],
    ids=lambda argument: next(iter(argument)),
)
def test_argument_ignored_by_declare_raises(argument):
    with pytest.raises(ValueError, match=f"would ignore {next(iter(argument))}="):
        Careless(DATA, **{"outcome": "visits", "confounders": "1", **argument})


def test_relative_risk_without_lags_suggests_parameters():
    fit = Careless(DATA, outcome="visits", confounders="1").fit(**NORMAL_DRAWS)
    assert list(zoo.parameters(fit).index) == ["intercept", "ozone"]
    with pytest.raises(ValueError, match=r"Use zoo\.parameters"):
        zoo.relative_risk(fit)
