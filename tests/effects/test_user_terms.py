"""Effects include a user's term that reads the exposure, or else raise an error that names it."""

import numpy as np
import pandas as pd
import pymc as pm
import pytest

import examples
import zoo
from synthetic import KERNEL, LATENT, MEDIATION, NORMAL_DRAWS, simulate_heat_and_ozone
from zoo import terms
from zoo.fits.draws import get_draws
from zoo.graph.draws import flatten_draws

DATA = simulate_heat_and_ozone(days=200).assign(is_south=lambda table: table.index % 2)
LAGS = examples.LAGS | {"autocorrelation": False}
LINEAR_MEDIATION = MEDIATION | {"mediator_model": "linear", "autocorrelation": False}
TWO_AREAS = pd.concat(
    [simulate_heat_and_ozone(seed, 100).assign(area=str(seed)) for seed in (1, 2)]
)


def declare_lag_model(build_mean):
    class ExtendedLags(zoo.DistributedLag):
        def prepare(self):
            return super().prepare().including("is_south")

        def log_mean(self, d):
            return build_mean(self, d, super().log_mean(d))

    return ExtendedLags(DATA, **LAGS)


def draw_prior(model):
    """The check needs only draws of the parameters, and these need no compiled sampler."""
    return model.prior_predictive(4, random_seed=1)


@pytest.fixture(scope="module")
def regional_fit():
    def add_slope(model, d, mean):
        return mean + terms.linear("south_slope", d["ozone"] * d["is_south"])

    return declare_lag_model(add_slope).fit(**NORMAL_DRAWS)


def get_flat(fit, name):
    values = flatten_draws(get_draws(fit), name)
    return values.reshape(len(values), -1)


def get_log_draws(effects):
    return np.log(effects.draws.values.reshape(-1, len(effects.table)))


def test_lag_helpers_average_a_regional_slope_over_cases(regional_fit, tmp_path):
    zoo.save(regional_fit, tmp_path / "fit.nc")
    fit, rows = zoo.load(tmp_path / "fit.nc"), DATA[1:]
    slopes = get_flat(fit, "lag_effect").copy()
    slopes[:, :1] += get_flat(fit, "south_slope") * np.average(rows.is_south, weights=rows.visits)
    risk = zoo.relative_risk(fit, per=2)
    assert "south_slope" in risk.caption
    np.testing.assert_allclose(get_log_draws(risk), 2 * np.c_[slopes, slopes.sum(1)], atol=1e-12)
    curve = zoo.exposure_response(fit, values=[50], reference_value=40, lags=[0, 1, "cumulative"])
    np.testing.assert_allclose(get_log_draws(curve), 5 * get_log_draws(risk), atol=1e-12)
    by_lag = zoo.lag_response(fit, values=[50], reference_value=40)
    np.testing.assert_allclose(get_log_draws(by_lag), 10 * slopes, atol=1e-12)
    assert not zoo.diagnose(fit).table.empty


def test_burden_uses_each_row_slope(regional_fit):
    excess = np.c_[DATA.ozone[1:], DATA.ozone[:-1]] - 40
    visits, is_south = DATA.visits.to_numpy()[1:], DATA.is_south.to_numpy()[1:]
    fractions = zoo.attributable(regional_fit, 40).draws.sel(effect="fraction")
    for name, x in {"all": excess, "above": excess.clip(0)}.items():
        log_ratios = get_flat(regional_fit, "lag_effect") @ x.T
        log_ratios += get_flat(regional_fit, "south_slope") * is_south * x[:, 0]
        expected = -np.expm1(-log_ratios) @ visits / visits.sum()
        np.testing.assert_allclose(fractions.sel(range=name).values.ravel(), expected, atol=2e-3)


@pytest.mark.parametrize(
    "compute_effect",
    [
        lambda fit: zoo.attributable(fit, 40, direction="forward"),
        lambda fit: zoo.attributable(fit, 40, exposure=DATA.set_index("date").ozone),
        lambda fit: zoo.classical_risk(zoo.model_from(fit)),
        lambda fit: zoo.pool({"first": examples.lagged().fit(**NORMAL_DRAWS), "second": fit}),
    ],
)
def test_helpers_that_need_one_curve_name_the_term(regional_fit, compute_effect):
    with pytest.raises(ValueError, match="the term south_slope"):
        compute_effect(regional_fit)


def test_model_without_such_terms_is_audited_only_once():
    calls = []
    model = declare_lag_model(lambda model, d, mean: calls.append(model) or mean)
    fit = model.fit(**NORMAL_DRAWS)
    zoo.relative_risk(fit)
    call_count = len(calls)
    zoo.attributable(fit, 40)
    assert len(calls) == call_count


# Each term, and its change from an exposure of 40 on all days to one of 50, per unit coefficient.
EVALUABLE_TERMS = {
    "history": (lambda m, d: terms.linear("b", d.history("ozone").values.min(axis=1) > 45), 1),
    "raw_table": (lambda m, d: terms.linear("b", m.data.ozone[1:] ** 2), 900),
    "three_days": (lambda m, d: terms.linear("b", m.data.ozone.rolling(3, 1).min()[1:] > 45), 1),
    "stored": (lambda m, d: pm.Deterministic("stored", pm.Normal("b", 0, 0.01) * d["ozone"]), 10),
}


@pytest.mark.parametrize("name", EVALUABLE_TERMS)
def test_curve_includes_the_term(name):
    build_term, change = EVALUABLE_TERMS[name]
    model = declare_lag_model(lambda model, d, mean: mean + build_term(model, d))
    prior = draw_prior(model)
    expected = 10 * get_flat(prior, "lag_effect").sum(1) + change * get_flat(prior, "b")[:, 0]
    curve = zoo.exposure_response(prior, values=[50], reference_value=40)
    np.testing.assert_allclose(get_log_draws(curve)[:, 0], expected)


def test_offset_that_reads_the_exposure_is_included():
    model = declare_lag_model(lambda m, d, mean: mean + terms.offset(0.01 * d["ozone"], "known"))
    prior = draw_prior(model)
    expected = get_flat(prior, "lag_effect") + np.array([0.01, 0])
    np.testing.assert_allclose(get_log_draws(zoo.relative_risk(prior, per=1))[:, :2], expected)


UNSUPPORTED_TERMS = {
    "maximum": lambda d: terms.linear("maximum", d["ozone"] == d["ozone"].max()),
    "nonzero": lambda d: terms.linear("nonzero", d["ozone"] > d["ozone"].min()),
    "tail": lambda d: terms.linear("tail", d["ozone"] < np.quantile(d["ozone"], 0.02)),
    "centred": lambda d: terms.linear("centred", (d["ozone"] - d["ozone"].mean()) ** 2),
    "noise": lambda d: pm.Normal("noise", 0.01 * d["ozone"], 0.1),
    "band": lambda d: terms.random_intercept("band", d["ozone"] > 45),
}


@pytest.mark.parametrize("name", UNSUPPORTED_TERMS)
def test_error_names_the_term_that_cannot_be_evaluated(name):
    model = declare_lag_model(lambda model, d, mean: mean + UNSUPPORTED_TERMS[name](d))
    with pytest.raises(ValueError, match=rf"Cannot compute effects.*{name}"):
        zoo.relative_risk(draw_prior(model))


def test_statistic_of_the_exposure_raises_in_a_short_panel():
    class Hinge(zoo.DistributedLag):
        def log_mean(self, d):
            return super().log_mean(d) + terms.linear("hinge", d["ozone"] > np.median(d["ozone"]))

    panel = DATA.assign(area=DATA.index // 10, date=np.tile(DATA.date[:10], 20))
    model = Hinge(panel, **LAGS, area="area", date_effect=False)
    with pytest.raises(ValueError, match=r"hinge.*on other rows"):
        zoo.relative_risk(draw_prior(model))


def declare_scaled_model(build_term):
    class Scaled(zoo.Model):
        data: pd.DataFrame

        def prepare(self):
            return self.select(self.data, columns=["is_south"], lags={"ozone": 1})

        def declare(self, d):
            terms.observe("outcome", "poisson", terms.intercept() + build_term(d), self.outcome)

    return Scaled(DATA, outcome="visits", confounders="1")


def test_rescaled_lag_term_has_rescaled_effects():
    prior = draw_prior(declare_scaled_model(lambda d: 0.5 * terms.lagged(d.history("ozone"))))
    slopes = 0.5 * get_flat(prior, "lag_effect")
    expected = np.c_[slopes, slopes.sum(1)]
    np.testing.assert_allclose(get_log_draws(zoo.relative_risk(prior, per=1)), expected)


def test_lag_term_of_a_changed_history_raises():
    def build_term(d):
        return terms.lagged(d.history("ozone")._replace(values=d.history("ozone").values / 10))

    with pytest.raises(ValueError, match=r"unchanged d\.history"):
        zoo.relative_risk(draw_prior(declare_scaled_model(build_term)))


def test_case_crossover_includes_a_term_that_is_centred_within_strata():
    class Squared(zoo.CaseCrossover):
        def log_mean(self, d):
            return super().log_mean(d) + terms.linear("square", d["ozone"] ** 2, within=d.strata)

    fit = Squared(DATA, **LAGS).fit(**NORMAL_DRAWS)
    expected = 10 * get_flat(fit, "lag_effect").sum(1) + 900 * get_flat(fit, "square")[:, 0]
    curve = zoo.exposure_response(fit, values=[50], reference_value=40)
    np.testing.assert_allclose(get_log_draws(curve)[:, 0], expected, atol=1e-12)


def remove_added_term(fit, base_fit):
    """Return the draws of `fit` as a fit of the model without the added term."""
    reduced = base_fit.copy()
    for group in ("posterior", "forests"):
        if group in fit.children:
            reduced[group] = fit[group].to_dataset().drop_vars("added", errors="ignore")
    return reduced


@pytest.mark.parametrize("mediator_df", [None, pytest.param(2, marks=pytest.mark.slow)])
def test_mediation_includes_a_heat_wave_in_the_outcome(mediator_df):
    class HeatWave(zoo.Mediation):
        def log_mean(self, d, exposure):
            return super().log_mean(d, exposure) + terms.linear("added", d["heat"] > 26)

    arguments = LINEAR_MEDIATION | {"confounders": "1", "mediator_df": mediator_df}
    fit = HeatWave(DATA, **arguments).fit(**NORMAL_DRAWS)
    reduced = remove_added_term(fit, zoo.Mediation(DATA, **arguments).fit(**NORMAL_DRAWS))
    contrast = {"values": [24, 28], "reference_value": 20}
    is_direct = {zoo.mediation_effects: [1, 1, 0, 0, 1], zoo.controlled_direct_effect: [1]}
    for helper, mask in is_direct.items():
        change = get_log_draws(helper(fit, **contrast)) - get_log_draws(helper(reduced, **contrast))
        expected = get_flat(fit, "added") * np.kron([0, 1], mask)
        np.testing.assert_allclose(change, expected, atol=1e-4)


@pytest.mark.parametrize("mediator_model", ["linear", "bart"])
def test_mediation_includes_a_term_in_the_mediator_model(mediator_model):
    class Stagnation(zoo.Mediation):
        def mediator_mean(self, d, exposure, name):
            added = terms.linear("added", exposure.values > 26)
            return super().mediator_mean(d, exposure, name) + added

    settings = {"mediator_model": mediator_model, "interaction": None, "exposure_df": 1, "trees": 1}
    prior = draw_prior(Stagnation(DATA, **LINEAR_MEDIATION | settings))
    # The levels are so close that only the added step lies between them.
    effects = zoo.mediation_effects(prior, values=26 + 1e-7, reference_value=26 - 1e-7)
    expected = get_flat(prior, "added") * get_flat(prior, "mediator_effect")
    np.testing.assert_allclose(get_log_draws(effects)[:, 3:4], expected, atol=1e-3)


def test_mediation_raises_for_a_term_that_reads_the_mediator():
    class Episode(zoo.Mediation):
        def log_mean(self, d, exposure):
            return super().log_mean(d, exposure) + terms.linear("episode", d["ozone"] > 55)

    fit = Episode(DATA, **LINEAR_MEDIATION).fit(**NORMAL_DRAWS)
    with pytest.raises(ValueError, match="the term episode changes with 'ozone'"):
        zoo.mediation_effects(fit)
    assert not zoo.diagnose(fit).table.empty


@pytest.mark.parametrize("reads_variable", [True, False])
def test_term_that_reads_a_latent_exposure_raises(reads_variable):
    class Curved(zoo.LatentExposure):
        def log_mean(self, d, exposure):
            values = (
                exposure.variable.ravel()[exposure.cells] if reads_variable else exposure.values
            )
            added = pm.Normal("curvature", 0, 1e-4) * values[:, 0] ** 2
            return super().log_mean(d, exposure) + added

    model = Curved(examples.HEALTH, examples.MONITORS, examples.AREAS, **LATENT, covariance=KERNEL)
    with pytest.raises(ValueError, match=r"Cannot compute effects.*curvature"):
        zoo.relative_risk(draw_prior(model))


SHIPPED_MODELS = {
    **{kind: lambda kind=kind: examples.model(kind) for kind in examples.MODEL_NAMES},
    "earlier lags": lambda: examples.lagged(confounders="lag(ozone, 5)", holdout="2001-02-03"),
    "random walk": lambda: examples.lagged(lags=4, lag_shape="random_walk", months=[6, 7, 8]),
    "modifier": lambda: examples.lagged(exposure_shape="spline", modifier="heat"),
    "strata": lambda: zoo.CaseCrossover(TWO_AREAS, **examples.LAGS, area="area", modifier="heat"),
    "quartiles": lambda: zoo.Mediation(DATA, **MEDIATION, interaction="quartiles", mediator_df=2),
    "two mediators": lambda: zoo.Mediation(
        DATA,
        outcome="visits",
        exposure="lag_mean(heat, 0, 2)",
        mediator=["ozone", "damp"],
        confounders="lag(heat, 4)",
        mediator_covariates="lag(ozone, 1)",
        trees=5,
    ),
}


@pytest.mark.parametrize("name", SHIPPED_MODELS)
def test_unchanged_subclass_of_a_shipped_model_has_effects(name):
    shipped = SHIPPED_MODELS[name]()

    class Unchanged(type(shipped)):
        pass

    model = Unchanged(**zoo.fits.record.get_arguments(shipped))
    assert not model.effects(draw_prior(model)).table.empty


def test_lag_term_inside_a_deterministic_has_effects():
    model = declare_lag_model(lambda model, d, mean: pm.Deterministic("whole_mean", mean))
    prior = draw_prior(model)
    risks = zoo.relative_risk(prior, per=1).draws
    np.testing.assert_allclose(np.log(risks[..., :2]), prior.prior.lag_effect)
