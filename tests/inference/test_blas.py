import inspect
import io
import os
import pickle
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import examples
import zoo
from synthetic import NORMAL_DRAWS
from zoo.effects.lags import relative_risk
from zoo.fits import record
from zoo.inference.latent_gaussian import laplace
from zoo.inference.threads import count_available_cores


def get_thread_counts():
    return {info["num_threads"] for info in threadpool_info() if info["user_api"] == "blas"}


@pytest.fixture
def two_blas_threads():
    """Set the count as an environment variable would: with no limit open in this thread."""
    limiter = threadpool_limits(2, "blas")
    with threadpool_limits(None):
        pass
    yield
    limiter.restore_original_limits()


def record_thread_counts(monkeypatch, owner, name):
    counts, original = set(), getattr(owner, name)

    def record_call(*args, **kwargs):
        counts.update(get_thread_counts())
        return original(*args, **kwargs)

    monkeypatch.setattr(owner, name, record_call)
    return counts


@pytest.mark.usefixtures("two_blas_threads")
def test_declaring_and_laplace_run_with_one_thread(monkeypatch):
    declaring = record_thread_counts(monkeypatch, zoo.DistributedLag, "declare")
    sampling = record_thread_counts(monkeypatch, laplace, "sample")
    examples.lagged().fit(**NORMAL_DRAWS)
    assert declaring == sampling == {1}
    assert get_thread_counts() == {2}


@pytest.mark.usefixtures("two_blas_threads")
@pytest.mark.parametrize("name", ["relative_risk", "exposure_response", "loo", "diagnose"])
def test_helpers_run_with_one_thread(name, monkeypatch):
    fit = examples.lagged().fit(**NORMAL_DRAWS)
    counts = record_thread_counts(monkeypatch, record, "read_attributes")
    getattr(zoo, name)(fit)
    assert counts == {1}
    assert get_thread_counts() == {2}


@pytest.mark.usefixtures("two_blas_threads")
def test_an_error_restores_the_thread_count():
    with pytest.raises(ValueError, match="not a fit"):
        zoo.relative_risk(examples.lagged())
    assert get_thread_counts() == {2}


@pytest.mark.usefixtures("two_blas_threads")
def test_the_limit_lasts_until_the_last_thread_exits():
    from zoo.inference.blas import single_blas_thread

    entered, released = threading.Event(), threading.Event()

    def hold_limit():
        with single_blas_thread():
            entered.set()
            released.wait(60)
            return get_thread_counts()

    with ThreadPoolExecutor(1) as pool:
        with single_blas_thread():
            with single_blas_thread():
                future = pool.submit(hold_limit)
                entered.wait(60)
            after_inner_exit = get_thread_counts()
        released.set()
        assert future.result() == after_inner_exit == {1}
        assert get_thread_counts() == {2}


def test_public_functions_keep_their_identity():
    assert zoo.relative_risk.__doc__ == relative_risk.relative_risk.__doc__
    assert inspect.signature(zoo.relative_risk) == inspect.signature(relative_risk.relative_risk)
    exports = [getattr(zoo, name) for name in zoo.__all__ if name != "terms"]
    for export in (*exports, relative_risk.relative_risk, zoo.Model.fit):
        assert pickle.loads(pickle.dumps(export)) is export


def test_warnings_point_at_the_caller():
    model = examples.lagged()
    fit = model.fit(**NORMAL_DRAWS)
    with pytest.warns(UserWarning, match="per=10000") as from_helper:
        zoo.relative_risk(fit, per=10_000)
    other = model.replace(confounders="1").fit(**NORMAL_DRAWS)
    with pytest.warns(UserWarning, match="models differ") as from_pool:
        zoo.pool({"a": fit, "b": other})
    assert from_helper[0].filename == from_pool[0].filename == __file__


@pytest.mark.parametrize(
    "files",
    [
        {"/sys/fs/cgroup/cpu.max": "300000 100000"},
        {
            "/sys/fs/cgroup/cpu/cpu.cfs_quota_us": "300000",
            "/sys/fs/cgroup/cpu/cpu.cfs_period_us": "100000",
        },
    ],
    ids=["cgroup v2", "cgroup v1"],
)
def test_the_core_count_respects_a_container_quota(files, monkeypatch):
    from loky.backend import context

    monkeypatch.setattr(os, "cpu_count", lambda: 64)
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: set(range(64)), raising=False)
    monkeypatch.setattr(context, "open", lambda path: io.StringIO(files[path]), raising=False)
    with monkeypatch.context() as patch:
        patch.setattr(os.path, "exists", files.__contains__)
        core_count = count_available_cores()
    assert core_count == 3
