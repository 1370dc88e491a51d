import os
import pickle
import signal
from concurrent.futures import Executor, Future

import pytest

import examples
import zoo
from synthetic import NORMAL_DRAWS
from zoo.parallel.batch import FitsFailed

OPTIONS = {"method": "laplace", "draws": 100, "chains": 1, "progressbar": False}


class InterruptedExecutor(Executor):
    """Runs `job_count` jobs synchronously, and then raises as Ctrl-C does."""

    def __init__(self, job_count):
        self.remaining = job_count

    def submit(self, function, /, *args):
        if not self.remaining:
            raise KeyboardInterrupt
        self.remaining -= 1
        future = Future()
        future.set_result(function(*args))
        return future


def test_sigint_keeps_the_fits_that_local_workers_finished():
    model, parent_pid = examples.lagged(), os.getpid()

    def send_interrupt():
        os.kill(parent_pid, signal.SIGINT)
        return model

    models = {"a": model, "b": model, "c": send_interrupt, "d": model}
    previous = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt) as caught:
            zoo.fit_many(models, cores=1, random_seed=1, **OPTIONS)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert list(caught.value.finished) == ["a", "b"]
    assert caught.value.finished["b"].posterior.sizes["draw"] == 100


def test_an_interrupt_during_submission_keeps_the_results_and_omits_failures():
    model = examples.lagged()
    models = {"a": model, "bad": lambda: 1 / 0, "c": model, "d": model}
    with pytest.raises(KeyboardInterrupt) as caught:
        zoo.fit_many(models, executor=InterruptedExecutor(3), **OPTIONS)
    assert list(pickle.loads(pickle.dumps(caught.value)).finished) == ["a", "c"]


def test_an_interrupted_study_equals_a_shorter_study():
    model = examples.lagged()
    truth = model.fit(**NORMAL_DRAWS)
    with pytest.raises(KeyboardInterrupt) as caught:
        zoo.simulation_study(truth, model, 5, executor=InterruptedExecutor(2), **OPTIONS)
    expected = zoo.simulation_study(truth, model, 2, executor=InterruptedExecutor(2), **OPTIONS)
    assert caught.value.finished.table.equals(expected.table)


def test_an_interrupted_placebo_test_keeps_its_shifts():
    with pytest.raises(KeyboardInterrupt) as caught:
        zoo.placebo_test(examples.lagged(), 11, executor=InterruptedExecutor(3), **OPTIONS)
    assert caught.value.finished.table["shift"].tolist() == [100, 130, 160]
    assert "3 other times" in repr(caught.value.finished)


def test_an_interrupt_before_any_result_has_none_finished():
    model = examples.lagged()
    truth, options = model.fit(**NORMAL_DRAWS), OPTIONS | {"executor": InterruptedExecutor(0)}
    with pytest.raises(KeyboardInterrupt) as from_study:
        zoo.simulation_study(truth, model, 2, **options)
    with pytest.raises(KeyboardInterrupt) as from_placebo:
        zoo.placebo_test(model, 10, **options)
    assert from_study.value.finished is from_placebo.value.finished is None


def test_fits_failed_survives_pickling():
    error = FitsFailed({"a": "error"}, {"b": 1})
    error.add_note("note")
    copy = pickle.loads(pickle.dumps(error))
    assert (copy.failures, copy.finished) == ({"a": "error"}, {"b": 1})
    assert (str(copy), copy.__notes__) == (str(error), ["note"])


def test_a_pickled_failure_keeps_usable_fits():
    models = {"good": examples.lagged(), "bad": lambda: 1 / 0}
    with pytest.raises(FitsFailed) as caught:
        zoo.fit_many(models, executor=InterruptedExecutor(2), **OPTIONS)
    copy = pickle.loads(pickle.dumps(caught.value))
    expected = zoo.relative_risk(caught.value.finished["good"]).table
    assert zoo.relative_risk(copy.finished["good"]).table.equals(expected)
