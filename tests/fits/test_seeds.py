"""A stream seed depends on the data and the non-default arguments, and on nothing else."""

import pytest
import xarray as xr

import examples
import zoo
from zoo.fits.fitting import derive_stream_seed
from zoo.fits.record import compute_fingerprint, get_arguments, serialize_declaration


def create_subclass_instance(**new_arguments):
    namespace = {"__annotations__": dict.fromkeys(new_arguments, object), **new_arguments}
    cls = type("SeedExample", (zoo.DistributedLag,), namespace | {"__module__": __name__})
    return cls(**get_arguments(examples.model("lags")))


def test_new_arguments_at_their_defaults_do_not_change_the_seed():
    original = create_subclass_instance()
    extended = create_subclass_instance(weights=None, window=7, shape=zoo.Spline(df=3))
    assert derive_stream_seed(extended, 1) == derive_stream_seed(original, 1)
    assert derive_stream_seed(extended.replace(window=8), 1) != derive_stream_seed(original, 1)


def test_equation_text_changes_the_fingerprint_and_not_the_seed(monkeypatch):
    model = examples.model("lags").replace()
    seed, fingerprint = derive_stream_seed(model, 1), compute_fingerprint(model)
    monkeypatch.setattr(type(model.declaration), "equations", property(lambda _: []), raising=False)
    assert derive_stream_seed(model, 1) == seed
    assert compute_fingerprint(model) != fingerprint


@pytest.mark.parametrize("name", ["family", "autocorrelation"])
def test_explicit_default_does_not_change_the_seed(name):
    model = examples.model("lags").replace(**{name: None})
    explicit = model.replace(**{name: model.setting(name)})
    assert derive_stream_seed(explicit, 1) == derive_stream_seed(model, 1)


def test_data_and_random_seed_change_the_seed():
    model = examples.model("lags")
    other = model.replace(data=model.data.iloc[1:])
    seeds = {derive_stream_seed(x, seed) for x in (model, other) for seed in (1, 2)}
    assert len(seeds) == 4


@pytest.mark.parametrize("kind", examples.ALL_MODEL_NAMES)
def test_model_rebuilt_from_its_record_has_the_same_seed(kind):
    model = examples.model(kind)
    groups = serialize_declaration(model, {}) | {"posterior": xr.Dataset()}
    rebuilt = zoo.model_from(xr.DataTree.from_dict(groups))
    assert derive_stream_seed(rebuilt, 1) == derive_stream_seed(model, 1)
