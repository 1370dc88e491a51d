import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest

import zoo
from synthetic import MEDIATION, NORMAL_DRAWS, simulate_heat_and_ozone

DATA = simulate_heat_and_ozone(days=2001)
SUMMARIES = ["mean", "median", "sd", "lower", "upper", "p_above_null", "ess", "r_hat"]


@pytest.fixture(scope="module")
def fits():
    model = zoo.Mediation(DATA, **MEDIATION | {"trees": 200})
    settings = NORMAL_DRAWS | {"draws": 1000}
    linear = model.replace(mediator_model="linear", interaction="quartiles")
    return {"bart": model.fit(**settings), "linear": linear.fit(**settings)}


@pytest.mark.parametrize("name", ["bart", "linear"])
def test_the_known_truth_is_recovered_and_both_decompositions_hold_in_every_draw(fits, name):
    effects = zoo.mediation_effects(fits[name])
    table = effects.table
    assert list(table) == ["effect", "exposure_quantile", "exposure", *SUMMARIES]
    slope = table.effect.map(
        {"PNDE": 0.01, "TNDE": 0.01, "PNIE": 0.012, "TNIE": 0.012, "TE": 0.022}
    )
    truth = np.exp(slope * (table.exposure - DATA.heat.median()))
    assert ((table["mean"] - truth).abs() < 3.5 * table.sd).all()
    pnde, tnde, pnie, tnie, te = effects.draws.transpose("effect", ...).values
    np.testing.assert_allclose(pnde * tnie, te, rtol=1e-12)
    np.testing.assert_allclose(tnde * pnie, te, rtol=1e-12)


def test_bands_are_closed_on_the_left(fits):
    draws = zoo.mediation_effects(fits["linear"], quantiles=[0.749, 0.75 - 1e-16]).draws
    gap = np.abs(draws.sel(effect="PNDE") - draws.sel(effect="TNDE")).max(["chain", "draw"])
    assert gap[0] < 1e-12 < 1e-3 < gap[1]


def test_contrast_by_value_matches_contrast_by_quantile(fits):
    expected = zoo.mediation_effects(fits["bart"]).table.query("exposure_quantile == 0.9")
    low, high = DATA.heat.quantile([0.5, 0.9])
    actual = zoo.mediation_effects(fits["bart"], values=[high, 20], reference_value=low).table[:5]
    np.testing.assert_allclose(actual[SUMMARIES[:5]], expected[SUMMARIES[:5]], rtol=1e-4)
    at_reference = zoo.mediation_effects(fits["bart"], quantiles=0.3, reference_quantile=0.3)
    assert (at_reference.draws == 1).all()
    assert not at_reference.cautions


def test_a_selection_of_draws_keeps_each_forest_with_its_draw(fits):
    subset = fits["bart"].copy()
    subset["posterior"] = subset.posterior.to_dataset().isel(chain=[1], draw=slice(0, None, 2))
    expected = zoo.mediation_effects(fits["bart"], quantiles=0.6).draws.sel(effect="PNIE")
    actual = zoo.mediation_effects(subset, quantiles=0.6).draws.sel(effect="PNIE")
    assert np.corrcoef(actual.values.ravel(), expected[1, ::2].values.ravel())[0, 1] > 0.99


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"values": [300]}, "outside the data: 'heat' runs from"),
        ({"reference_value": -5}, "outside the data"),
        ({"quantiles": [95]}, "from 0 to 1"),
        ({"quantiles": [np.nan]}, "finite number"),
        ({"quantiles": []}, "from 1 to"),
        ({"quantiles": [0.9], "values": [25]}, "not both"),
        ({"reference_quantile": [0.1, 0.2]}, "one reference"),
        ({"ci_prob": 95}, "below 1"),
    ],
)
def test_invalid_contrast_raises(fits, arguments, message):
    with pytest.raises(ValueError, match=message):
        zoo.mediation_effects(fits["linear"], **arguments)


def test_the_outcome_models_two_curves_recover_the_truth(fits):
    controlled = zoo.controlled_direct_effect(fits["linear"]).table
    truth = np.exp(0.01 * (controlled.exposure - DATA.heat.median()))
    assert ((controlled["mean"] - truth).abs() <= 3.5 * controlled.sd).all()
    per_iqr = zoo.mediator_response(fits["linear"])
    increment = DATA.ozone.quantile(0.75) - DATA.ozone.quantile(0.25)
    np.testing.assert_allclose(
        per_iqr.draws, np.exp(increment * fits["linear"].posterior.mediator_effect)
    )
    with pytest.warns(UserWarning, match="exceeds the whole observed range"):
        zoo.mediator_response(fits["linear"], per=1000)


def test_combined_effects_plot_matches_the_table(fits):
    effects_by_model = {name: zoo.mediation_effects(fit) for name, fit in fits.items()}
    combined = zoo.combine(effects_by_model)
    linear = combined.table.query("model == 'linear'").drop(columns="model").reset_index(drop=True)
    pd.testing.assert_frame_equal(linear, effects_by_model["linear"].table)
    axes = combined.plot(["TE", "TNIE"])
    assert [axis.get_title() for axis in axes] == ["Total effect (TE)", "Total indirect (TNIE)"]
    displayed = linear.query("effect == 'TNIE'")
    np.testing.assert_array_equal(axes[1].lines[-1].get_ydata(), displayed["median"])
    bars = axes[1].lines[-2].get_ydata().reshape(-1, 3)[:, :2]
    np.testing.assert_array_equal(bars, displayed[["lower", "upper"]])
    plt.close("all")
    with pytest.raises(ValueError, match="same helper"):
        zoo.combine({"a": effects_by_model["bart"], "b": zoo.mediator_response(fits["bart"])})


def test_the_wide_table_has_the_papers_shape(fits):
    effects = zoo.mediation_effects(fits["linear"])
    last = effects.table.iloc[-1]
    assert effects.wide().shape == (9, 5)
    assert (
        effects.wide().TE.iloc[-1] == f"{last['median']:.4f} ({last.lower:.4f}, {last.upper:.4f})"
    )


def test_convergence_caution_appears_in_repr_html_and_plot(fits):
    unconverged_fit = fits["linear"].copy(deep=True)
    unconverged_fit.posterior.mediator_effect[0] += 0.01
    effects = zoo.mediation_effects(unconverged_fit)
    for displayed in (effects, zoo.combine({"a": effects})):
        assert "not converged" in repr(displayed)
        assert "not converged" in displayed._repr_html_()
        assert "not converged" in displayed.plot()[0].figure.get_supxlabel()
    assert "Caution" not in repr(zoo.mediation_effects(fits["linear"]))
    plt.close("all")
