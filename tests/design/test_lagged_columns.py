import numpy as np
import pytest

import data_loaders
import zoo
from synthetic import MEDIATION, NORMAL_DRAWS, simulate_heat_and_ozone


def test_cross_basis_of_a_confounder_matches_dlnm():
    """Expected values are from `glm` with `crossbasis(temp, lag=21, argvar=list(df=4),
    arglag=list(knots=logknots(21, 2)))`, in dlnm 2.4.10."""
    model = zoo.DistributedLag(
        data_loaders.chicago(),
        outcome="death",
        exposure="o3",
        lags=0,
        confounders="crossbasis(temp, lags=21, df=4, lag_df=4) + C(weekday) + season(doy)",
        autocorrelation=False,
    )
    classical = model.maximum_likelihood()
    assert classical.nobs == 5114 - 21
    assert classical.params["lag_effect[0]"] == pytest.approx(
        0.00092740951, abs=0.02 * 0.00024308292
    )
    assert classical.bse["lag_effect[0]"] == pytest.approx(0.00024308292, rel=0.01)
    with pytest.raises(ValueError, match="already the exposure"):
        model.replace(exposure="temp", lags=[5])


def test_lag_mean_exposure_in_mediation_matches_precomputed_column(tmp_path):
    data = simulate_heat_and_ozone().drop(index=100)
    by_date = data.set_index("date").heat.asfreq("D")
    data["mean_heat"] = by_date.rolling(3).mean()[data.date].to_numpy()
    arguments = MEDIATION | {"mediator_model": "linear", "autocorrelation": False}
    precomputed = zoo.Mediation(data, **arguments | {"exposure": "mean_heat"})
    averaged = precomputed.replace(exposure="lag_mean(heat, 0, 2)", units={"heat": "°C"})
    np.testing.assert_allclose(averaged.design[averaged.exposure], precomputed.design["mean_heat"])

    zoo.save(fit := averaged.fit(**NORMAL_DRAWS), tmp_path / "fit.nc")
    assert zoo.model_from(zoo.load(tmp_path / "fit.nc")).design.date.equals(precomputed.design.date)
    actual, expected = (
        zoo.mediation_effects(x, 0.9) for x in (fit, precomputed.fit(**NORMAL_DRAWS))
    )
    assert ((actual.table["mean"] - expected.table["mean"]).abs() < 0.3 * expected.table.sd).all()
    assert "°C" in actual.caption
    with pytest.raises(ValueError, match="already the exposure"):
        averaged.replace(confounders="lag(heat, 2)")
    with pytest.raises(ValueError, match="Only the exposure can be lagged"):
        averaged.replace(exposure="lag(ozone, 1)")
