import arviz as az
import numpy as np
import pytest

import examples
import inside
import zoo
from synthetic import MEDIATION, NORMAL_DRAWS, SHORT_FIT_OPTIONS, counts, simulate_heat_and_ozone
from zoo.checks.loo.score import compute_log_predictive_density
from zoo.fits.draws import get_draws
from zoo.inference.psis import compute_smoothed_weights


@pytest.mark.slow
@pytest.mark.parametrize("kind", examples.MODEL_NAMES)
def test_psis_agrees_with_exact_refits(kind):
    """Each estimate is repeated under three seeds, whose spread gives the Monte Carlo error."""
    model = examples.model(kind)
    if kind == "latent":
        # A holdout drops a whole date, so with one area it drops one area-day.
        model = model.replace(health=examples.HEALTH[::2], areas=examples.AREAS[:2])
    else:
        model = model.with_priors(dispersion=model.priors["dispersion"])
    settings = SHORT_FIT_OPTIONS | {
        "draws": 1500,
        "chains": 1,
        "method": "auto" if kind == "latent" else "laplace",
    }
    rows = [3, 11, 20, 31]
    scores = [zoo.loo(model.fit(**settings | {"random_seed": seed})) for seed in range(3)]
    smoothed = np.array([score.elpd_i.iloc[rows] for score in scores])
    exact = np.zeros_like(smoothed)
    for seed, index in np.ndindex(exact.shape):
        reduced = model.replace(holdout=model.rows.dates[rows[index]])
        draws = get_draws(reduced.fit(**settings | {"random_seed": seed}))
        for name in inside.observed(model):
            exact[seed, index] += compute_log_predictive_density(
                reduced.declaration.responses[name], draws, [rows[index]]
            )[0]
    difference = (smoothed - exact).sum(axis=1).mean()
    error = np.sqrt((smoothed.var(0, ddof=1) + exact.var(0, ddof=1)).sum() / 3)
    assert abs(difference) < 4 * error
    # Negative control: the in-sample density fails the same tolerance.
    assert scores[0].pointwise.lpd.iloc[rows].sum() - exact.sum(axis=1).mean() > 4 * error


def is_significantly_best(table, name):
    return table.index[0] == name and (table.elpd_diff[1:] < -2 * table.dse[1:]).all()


@pytest.mark.slow
def test_compare_prefers_bart_when_the_mediator_is_not_additive():
    model = zoo.Mediation(simulate_heat_and_ozone(crossed=1.5), **MEDIATION)
    fits = {
        name: model.replace(mediator_model=name).fit(**NORMAL_DRAWS) for name in ("linear", "bart")
    }
    assert is_significantly_best(zoo.compare(fits), "bart")
    # The two share their model of the outcome, and differ there by Monte Carlo error alone.
    outcomes = zoo.compare(fits, on="outcome")
    assert outcomes.elpd_diff.abs().max() < 4 * np.sqrt(2 * outcomes.p.max() / 600)


def test_compare_prefers_an_overdispersed_family_for_overdispersed_counts():
    model = zoo.DistributedLag(
        simulate_heat_and_ozone(dispersion=3), **examples.LAGS, autocorrelation=False
    )
    fits = {
        name: model.replace(family=name).fit(**NORMAL_DRAWS)
        for name in ("poisson", "quasipoisson", "negbinomial")
    }
    for name in ("quasipoisson", "negbinomial"):
        assert is_significantly_best(
            zoo.compare({key: fits[key] for key in ("poisson", name)}), name
        )


@pytest.mark.parametrize(
    "options",
    [{}, pytest.param({"folds": 5, "progressbar": False}, marks=pytest.mark.slow)],
    ids=["psis", "folds"],
)
def test_compare_prefers_sufficient_lags_and_counts_excluded_rows(options):
    data = simulate_heat_and_ozone()
    data["visits"] = counts(
        np.random.default_rng(0), 40 * np.exp(0.01 * data.ozone.shift(3).fillna(40)), 1.2
    )
    model = zoo.DistributedLag(data, **examples.LAGS)
    table = zoo.compare(
        {lags: model.replace(lags=lags).fit(**NORMAL_DRAWS) for lags in (1, 3)}, **options
    )
    assert is_significantly_best(table, 3)
    assert table.rows.tolist() == [497, 497]
    assert table.rows_left_out.tolist() == [0, 2]


@pytest.mark.slow
def test_blocked_folds_agree_with_psis_where_days_are_independent():
    fit = examples.fit("linear")
    kfold_score = zoo.loo(fit, folds=25, block_days=2, progressbar=False)
    assert kfold_score.elpd == pytest.approx(zoo.loo(fit).elpd, abs=0.15 * kfold_score.p)


@pytest.mark.xdist_group("latent")
def test_compare_works_across_classes_and_raises_for_different_data():
    lagged = zoo.DistributedLag(
        examples.HEALTH,
        outcome="deaths",
        exposure="ambient",
        confounders="1",
        area="area",
        lags=0,
        date_effect=False,
    )
    fits = {"latent": examples.fit("latent"), "measured": lagged.fit(**NORMAL_DRAWS)}
    assert set(zoo.compare(fits).rows) == {80}
    scored = zoo.compare({k: examples.fit(k) for k in ("bart", "lags")}).scored
    assert all(text.startswith("outcome: ") and "mediator" not in text for text in scored)
    other = lagged.replace(
        data=examples.HEALTH.assign(deaths=examples.HEALTH.deaths + (examples.HEALTH.index == 4))
    )
    with pytest.raises(ValueError, match="different values of the outcome, on area 0 2001-01-03"):
        zoo.compare(fits | {"other": other.fit(**NORMAL_DRAWS)})


def test_score_repr_reports_high_pareto_k_day_and_underdispersion():
    model = examples.model("lags")
    with_outlier = model.data.assign(damp=model.data.damp.mask(model.data.index == 40, 80))
    score = zoo.loo(
        model.replace(data=with_outlier).with_priors(dispersion=0.9).fit(**NORMAL_DRAWS)
    )
    assert "above 0.64 on 2001-02-10" in repr(score)
    assert "Poisson, as the dispersion is not above 1" in repr(score)


def test_add_log_likelihood_enables_arviz_loo_and_compare():
    fits = {
        name: examples.model("linear")
        .replace(family="poisson", mediator_model=name, autocorrelation=False)
        .fit(**NORMAL_DRAWS | {"draws": 1000})
        for name in ("linear", "bart")
    }
    for fit in fits.values():
        zoo.add_log_likelihood(fit, on="outcome")
    assert az.loo(fits["linear"]).elpd == pytest.approx(zoo.loo(fits["linear"], on="outcome").elpd)
    assert len(az.compare(fits)) == 2


@pytest.mark.parametrize("kind", examples.MODEL_NAMES)
def test_the_log_prior_is_attached_for_power_scaling(kind):
    fit = zoo.add_log_likelihood(examples.fit(kind))
    name = "lag_effect" if "lag_effect" in fit.posterior else "mediator_effect"
    sigma = examples.model(kind).priors[name].parameters["sigma"]
    expected = -0.5 * (fit.posterior[name].values / sigma) ** 2 - np.log(sigma * np.sqrt(2 * np.pi))
    np.testing.assert_allclose(fit.log_prior[name], expected.sum(axis=2))
    assert (az.psense_summary(fit, var_names=name)["prior"] < 0.05).all()


def test_power_scaling_detects_prior_data_conflict():
    model = examples.model("lags").with_priors(
        lag_effect=zoo.Prior("Normal", mu=-0.01, sigma=0.001)
    )
    fit = zoo.add_log_likelihood(model.fit(**NORMAL_DRAWS | {"draws": 1000}))
    assert (az.psense_summary(fit, var_names="lag_effect")["prior"] > 0.05).all()


def test_an_undefined_pareto_k_is_unreliable(monkeypatch):
    fits = {lags: examples.lagged(lags=[lags]).fit(**NORMAL_DRAWS) for lags in (0, 1)}

    def fail_on_last_row(*args, **kwargs):
        weights, pareto_k = compute_smoothed_weights(*args, **kwargs)
        pareto_k[-1] = np.nan
        return weights, pareto_k

    monkeypatch.setattr("zoo.checks.loo.score.compute_smoothed_weights", fail_on_last_row)
    score, last_day = zoo.loo(fits[0]), f"{examples.DAILY.date.max():%Y-%m-%d}"
    assert f"undefined or above 0.64 on {last_day}" in repr(score)
    table = zoo.compare(fits)
    assert table.warning.all()
    assert table.max_pareto_k.isna().all()
    assert set(table.days_at_fault) == {last_day}


def test_folds_need_no_pareto_k():
    score = zoo.loo(examples.lagged().fit(**NORMAL_DRAWS), folds=2, progressbar=False)
    assert score.at_fault.empty
    assert "Pareto" not in repr(score)


@pytest.mark.parametrize(
    ("row_count", "other", "expected"),
    [
        (90, {"confounders": "1"}, "N < 100"),
        (500, {"priors": {"lag_effect": zoo.Prior("Normal", mu=0, sigma=1)}}, "|elpd_diff| < 4"),
        (500, {"confounders": "1"}, ""),
    ],
)
def test_compare_gives_the_cautions_of_arviz(row_count, other, expected):
    model = examples.lagged(examples.DAILY.head(row_count), family="poisson")
    fits = {"one": model.fit(**NORMAL_DRAWS), "other": model.replace(**other).fit(**NORMAL_DRAWS)}
    assert zoo.compare(fits).diag_diff.tolist() == ["", expected]
    with_densities = {name: zoo.add_log_likelihood(fit) for name, fit in fits.items()}
    assert az.compare(with_densities).diag_diff.tolist() == ["", expected]
