"""Pooled results that earlier releases saved must open and give the numbers stored beside them."""

import json
from pathlib import Path

import numpy as np
import pytest

import zoo
from zoo.io import storage
from zoo.io.pooled_migration import migrate_pooled

SAVED_DIRECTORY = Path(__file__).parents[1] / "saved" / "pooled"


def compute_results(pooled):
    results = {"table": pooled.table, "heterogeneity": pooled.heterogeneity.table}
    if pooled.predictors is not None:
        results["predictors"] = pooled.predictors.table
    if not isinstance(pooled, zoo.Effects):
        results["pooled curve"] = zoo.exposure_response(pooled, quantiles=[0.05, 0.95]).table
        results["city curve"] = zoo.exposure_response(pooled["B"], quantiles=[0.05, 0.95]).table
        results["least risk"] = zoo.least_risk(pooled).table
        results["burden"] = zoo.attributable(pooled, 25).table
        results["least risk burden"] = zoo.attributable(pooled, "least_risk").table
    columns = ["mean", "median", "lower", "upper"]
    values = {name: table[columns].to_numpy().tolist() for name, table in results.items()}
    return values | {"unpooled": pooled.unpooled[["mean", "lower", "upper"]].to_numpy().tolist()}


@pytest.mark.parametrize("path", sorted(SAVED_DIRECTORY.glob("*.nc")), ids=lambda path: path.stem)
def test_earlier_formats_reproduce_stored_results(path, tmp_path):
    expected = json.loads(path.with_suffix(".json").read_text())
    pooled = zoo.load(path)
    zoo.save(pooled, tmp_path / "resaved.nc")
    for loaded in (pooled, zoo.load(tmp_path / "resaved.nc")):
        actual = compute_results(loaded)
        assert actual.keys() == expected.keys()
        for name, values in actual.items():
            np.testing.assert_allclose(values, expected[name], rtol=1e-9, atol=1e-12, err_msg=name)
        assert "Pooled over" in loaded.caption
        assert loaded.heterogeneity.scale == "difference"
        assert zoo.contrast(*[getattr(loaded, "summary", loaded)] * 2).scale == "ratio"


def list_keys(record):
    return {key: list_keys(x) for key, x in record.items()} if isinstance(record, dict) else None


@pytest.mark.parametrize("kind", ["curves", "risks"])
def test_saving_writes_the_keys_that_the_migration_produces(kind, tmp_path):
    path = SAVED_DIRECTORY / f"format-3-{kind}.nc"
    zoo.save(zoo.load(path), tmp_path / "resaved.nc")
    old, new = (
        json.loads(storage.load(file)["declaration"].attrs["pooled"])
        for file in (path, tmp_path / "resaved.nc")
    )
    assert list_keys(new) == list_keys(migrate_pooled(old, {}, 3)[0])
    assert '"class"' not in json.dumps(new)
