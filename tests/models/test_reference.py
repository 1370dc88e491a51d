"""The mediation model against R's numbers for the same analyses."""

import pandas as pd
import pytest

import data_loaders
import zoo
from marks import mark_slow

SEASONS = "C(weekday) + ns(doy, df=6)*C(year)"


def declare_model(city, shared_data):
    if city == "la":
        return zoo.Mediation(
            pd.read_csv(shared_data / "la_sample.csv"),
            outcome="visits",
            exposure="tmax",
            mediator="ozone",
            confounders=f"ns(humidity, df=6) + C(holiday) + {SEASONS}",
            preset="paper",
        )
    return zoo.Mediation(
        data_loaders.chicago(),
        outcome="death",
        exposure="temp",
        mediator="o3",
        months=range(5, 11),
        confounders=f"ns(dptp, df=6) + {SEASONS}",
        autocorrelation=False,
        mediator_origin="median",
    )


@pytest.mark.parametrize("method", mark_slow(["mcmc", "laplace"], "mcmc"))
@pytest.mark.parametrize("mediator_model", ["bart", "linear"])
@pytest.mark.parametrize(("city", "dispersion"), [("la", 2.793), ("chicago", 1.405)])
def test_matches_r(shared_data, city, dispersion, mediator_model, method):
    model = declare_model(city, shared_data).replace(mediator_model=mediator_model)
    fit = model.fit(random_seed=1, method=method, progressbar=False)
    actual = zoo.mediation_effects(fit).table
    r = pd.read_csv(shared_data.parent / f"reference/{city}_{mediator_model}.csv")

    assert fit.constant_data.dispersion.item() == pytest.approx(dispersion, abs=5e-4)
    labels = ["effect", "exposure_quantile", "exposure"]
    pd.testing.assert_frame_equal(actual[labels], r[labels], rtol=1e-6)
    by_trees = r.effect.isin(["PNIE", "TNIE", "TE"]) & (mediator_model == "bart")
    tolerance = (0.25 * r.sd).mask(by_trees, (0.5 * r.sd).clip(lower=0.0005))
    assert ((actual["mean"] - r["mean"]).abs() <= tolerance).all()
    width_error = ((actual.upper - actual.lower) / (r.upper - r.lower) - 1).abs()
    assert width_error[~by_trees].max() <= 0.10
    assert (width_error[by_trees & (r.exposure_quantile == 0.95)] <= 0.25).all()
