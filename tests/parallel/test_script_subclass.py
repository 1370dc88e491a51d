"""A class from a script or a notebook reaches the workers by value, not by its name."""

import subprocess
import sys
from pathlib import Path

import cloudpickle

import examples
import zoo
from zoo.fits.fitting import derive_stream_seed


def test_class_that_is_pickled_by_value_has_the_same_seed_in_a_new_process():
    class Local(zoo.DistributedLag):
        threshold: float = 2.0

    model = Local(examples.DAILY, **examples.LAGS, autocorrelation=False)
    code = (
        "import pickle, sys; from zoo.fits.fitting import derive_stream_seed; "
        "print(derive_stream_seed(pickle.load(sys.stdin.buffer), 0))"
    )
    result = subprocess.run(
        [sys.executable, "-c", code],
        input=cloudpickle.dumps(model),
        cwd=Path(zoo.__file__).parents[1],
        capture_output=True,
        check=True,
    )
    assert int(result.stdout) == derive_stream_seed(model, 0)
