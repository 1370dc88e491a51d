import json
import pickle
import subprocess
import sys
from dataclasses import fields
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
import xarray as xr

import examples
import zoo
from synthetic import MEDIATION, NORMAL_DRAWS, simulate_heat_and_ozone
from zoo.design.formula import formula
from zoo.effects.main import compute_main_effects
from zoo.fits import record
from zoo.fits.draws import get_stored_draws
from zoo.fits.record import compute_fingerprint
from zoo.terms import defaults

SAVED_DIRECTORY = Path(__file__).parent / "saved"


def compute_results(fit):
    """Return a result from each kind of helper."""
    results = {
        "effects": compute_main_effects(fit).table["mean"].tolist(),
        "loo": [zoo.loo(fit).elpd],
    }
    if "forests" in fit:
        results["new contrast"] = (
            zoo.mediation_effects(fit, quantiles=0.123).table["upper"].tolist()
        )
    if "ambient" in fit.posterior:
        results["map"] = zoo.surface(fit, "2001-01-09")["sd"][::500].tolist()
    return results


@pytest.mark.xdist_group("latent")
@pytest.mark.slow
def test_helper_results_match_in_new_process(tmp_path):
    for kind in examples.MODEL_NAMES:
        zoo.save(examples.fit(kind), tmp_path / f"{kind}.nc")
    code = (
        "import json, sys, zoo; from test_storage import compute_results; "
        "print(json.dumps([compute_results(zoo.load(path)) for path in sys.argv[1:]]))"
    )
    paths = [tmp_path / f"{kind}.nc" for kind in examples.MODEL_NAMES]
    result = subprocess.run(
        [sys.executable, "-c", code, *paths],
        cwd=SAVED_DIRECTORY.parent,
        capture_output=True,
        check=True,
    )
    for kind, subprocess_results in zip(
        examples.MODEL_NAMES, json.loads(result.stdout), strict=True
    ):
        for name, expected in compute_results(examples.fit(kind)).items():
            np.testing.assert_allclose(subprocess_results[name], expected, rtol=1e-12)


@pytest.mark.parametrize("kind", examples.MODEL_NAMES)
def test_file_stores_all_draws_and_arguments(kind, tmp_path):
    fit, model = examples.fit(kind), examples.model(kind)
    zoo.save(fit, tmp_path / "fit.nc")
    with xr.open_datatree(tmp_path / "fit.nc") as plain:
        stored = plain.load()
    xr.testing.assert_equal(stored.posterior.to_dataset(), get_stored_draws(fit))
    assert set(json.loads(fit.declaration.model)["arguments"]) == {
        item.name for item in fields(model)
    }
    assert compute_fingerprint(
        zoo.model_from(zoo.load(tmp_path / "fit.nc"))
    ) == compute_fingerprint(model)
    assert compute_fingerprint(pickle.loads(pickle.dumps(model))) == compute_fingerprint(model)


@pytest.mark.parametrize(
    "path",
    sorted([*SAVED_DIRECTORY.glob("*.nc"), *SAVED_DIRECTORY.glob("subclasses/*.nc")]),
    ids=lambda path: path.stem,
)
def test_fits_from_earlier_releases_reproduce_stored_results(path):
    expected = json.loads(path.with_suffix(".json").read_text())
    for name, actual in compute_results(zoo.load(path)).items():
        np.testing.assert_allclose(actual, expected[name], rtol=1e-5)


def test_unusual_columns_priors_and_seeds_round_trip(tmp_path):
    data = simulate_heat_and_ozone().rename(columns={"ozone": "O₃ (µg/m3)", "heat": "temp.max"})
    data = data.assign(
        visits=data.visits.astype("Int64").mask(data.index == 3),
        wind=pd.Categorical(np.array(["S", "N", "É"])[data.index % 3], ["S", "N", "É"]),
        sky=pd.Series(np.array(["", "clear"])[data.index % 2]).mask(data.index == 5),
        band=pd.cut(data.damp, 3),
        period=pd.Series(data.index // 7 % 11 + 1, dtype=object).mask(data.index == 9, None),
        unused="private",
    )
    arguments = {
        "mediator": "O₃ (µg/m3)",
        "exposure": "temp.max",
        "confounders": "C(period) + wind + sky + band + holiday",
    }
    model = zoo.Mediation(
        data, **MEDIATION | arguments, country="US", months=np.arange(1, 12), holdout="2001-02-03"
    )
    model = model.with_priors(mediator_effect=zoo.Prior("Normal", mu=[0, 0, 0, 0.01], sigma=0.1))
    settings = NORMAL_DRAWS | {"random_seed": 2**127 + 1}
    zoo.save(fit := model.fit(**settings), tmp_path / "fit.nc")
    rebuilt = zoo.model_from(zoo.load(tmp_path / "fit.nc"))
    assert "unused" not in rebuilt.data
    assert str(rebuilt.rows) == str(model.rows)
    xr.testing.assert_allclose(
        rebuilt.fit(**settings).posterior.to_dataset(), fit.posterior.to_dataset()
    )


@pytest.mark.parametrize(
    "form",
    [
        pl.from_pandas,
        pa.Table.from_pandas,
        lambda data: data.set_index("date"),
        lambda data: data.set_index("date").rename_axis(None),
        lambda data: data.assign(date=data.date.dt.strftime("%Y/%m/%d")),
        lambda data: data.assign(date=data.date.dt.date),
        lambda data: data.assign(
            date=(data.date + pd.Timedelta(hours=23)).dt.tz_localize("America/Chicago")
        ),
    ],
)
def test_equivalent_table_formats_have_same_fingerprint(form):
    model = examples.model("lags")
    assert compute_fingerprint(model.replace(data=form(model.data))) == compute_fingerprint(model)


def test_a_failed_save_leaves_the_old_file(tmp_path):
    path, fit = tmp_path / "fit.nc", examples.fit("lags")
    zoo.save(fit, path)
    before = path.read_bytes()
    fit["zzz"] = xr.Dataset({"bad": ("x", np.array([{}, []], dtype=object))})
    with pytest.raises(ValueError, match="bad"):
        zoo.save(fit, path)
    assert path.read_bytes() == before
    assert list(tmp_path.iterdir()) == [path]


def test_load_raises_for_truncated_corrupt_foreign_or_newer_file(tmp_path):
    path, fit = tmp_path / "fit.nc", examples.fit("lags")
    zoo.save(fit, path)
    file_bytes = path.read_bytes()
    offset = file_bytes.index(fit.posterior.intercept.values[0, :4].tobytes())
    for content in (
        file_bytes[:-100],
        file_bytes[:offset] + b"12345678" + file_bytes[offset + 8 :],
        b"a,b\n1,2\n",
        b"",
    ):
        path.write_bytes(content)
        with pytest.raises(ValueError, match="truncated, damaged or not a NetCDF"):
            zoo.load(path)
    fit.posterior.to_dataset().to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="not a fit from exposure-zoo"):
        zoo.load(path)
    fit.declaration.attrs["format_version"] = 99
    fit.to_netcdf(path, engine="h5netcdf")
    with pytest.raises(ValueError, match="Upgrade exposure-zoo"):
        zoo.load(path)


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ('"damp"', "\"damp.to_csv('ran')\""),
        ('"damp"', "\"open('ran', 'w')\""),
        ("DistributedLag", "Path"),
    ],
)
def test_a_file_cannot_name_code_to_run(old, new, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    fit = examples.fit("lags")
    fit.declaration.attrs["model"] = fit.declaration.model.replace(old, new)
    zoo.save(fit, "fit.nc")
    with pytest.raises(ValueError, match=r"no function|does not have"):
        zoo.relative_risk(zoo.load("fit.nc"))
    assert not Path("ran").exists()


def test_a_later_change_of_default_cannot_alter_a_saved_fit(monkeypatch, tmp_path):
    data = examples.model("lags").data.assign(kind=lambda table: table.index % 3)
    shapes = {"lags": 4, "lag_shape": zoo.Spline(df=3), "exposure_shape": "spline"}
    model = zoo.DistributedLag(
        data, **examples.LAGS | shapes | {"confounders": "ns(damp, df=3) + kind"}
    )
    zoo.save(fit := model.fit(**NORMAL_DRAWS), tmp_path / "fit.nc")
    expected = compute_results(fit)
    record._recent.clear()
    new_defaults = {**zoo.DistributedLag.DEFAULTS, "family": "poisson", "autocorrelation": False}
    monkeypatch.setattr(zoo.DistributedLag, "DEFAULTS", new_defaults)
    monkeypatch.setattr(defaults, "COUNT_SPREAD", 0.01)
    monkeypatch.setattr(zoo.Spline, "_compute_spaced_knots", None)
    monkeypatch.setattr(zoo.Spline, "compute_knots", None)
    monkeypatch.setattr(formula, "_infer_column_type", lambda _: "category")
    loaded = zoo.load(tmp_path / "fit.nc")
    assert compute_results(loaded) == expected
    assert dict(zoo.model_from(loaded).priors) == dict(model.priors)


@pytest.mark.parametrize(
    "path", sorted(SAVED_DIRECTORY.glob("format-1-*.nc")), ids=lambda path: path.stem
)
def test_format_1_defaults_persist_after_replace(path):
    model = zoo.model_from(zoo.load(path))
    changed = model.replace(holdout=model.design.date[3])
    assert changed.setting("autocorrelation") is False
    assert set(changed.priors) == set(model.priors)
    # With those settings, the current code computes the priors that the file stores.
    rebuilt = model.replace()
    for name, prior in model.priors.items():
        for key, value in prior.parameters.items():
            np.testing.assert_allclose(
                rebuilt.priors[name].parameters[key], value, rtol=2e-3, atol=1e-9
            )
