import os
import signal
import threading

import pytest
from loky import ProcessPoolExecutor

import examples
import zoo
from zoo.parallel import workers


def test_killed_worker_fails_only_one_fit():
    model = examples.model("lags")
    models = {days: model.replace(data=model.data.head(days)) for days in (100, 101, 102)}

    def effect(fit):
        if fit.observed_data.sizes["row"] == 100:
            os.kill(os.getpid(), signal.SIGKILL)
        return zoo.relative_risk(fit)

    with pytest.raises(RuntimeError, match=r"101: .*memory") as caught:
        zoo.fit_many(models, effect=effect, cores=1, method="laplace", progressbar=False)
    assert list(caught.value.finished) == [100, 102]


def test_broken_executor_keeps_completed_results(monkeypatch):
    def job(key):
        if key == 2:
            os._exit(9)
        return threading.Lock() if key == 1 else key  # a lock cannot be sent back

    monkeypatch.setattr(workers, "MAX_QUEUED_TASKS", 1)
    with ProcessPoolExecutor(1) as executor:
        results = dict(workers.run(job, range(4), executor, None, "", progressbar=False))
    assert results[0] == 0
    assert "pickle" in results[1].message
    assert all("ended abruptly" in results[key].message for key in (2, 3))
