"""Our own threads: when they join in, that they change no answer, and that Ctrl-C stops them."""

import _thread
import importlib
import os
import threading
import time

import numpy as np
import pytest
from joblib import Parallel, delayed
from threadpoolctl import threadpool_limits

import svm_cvx
from svm_cvx.kernels import products
from svm_cvx.runtime import parallel
from svm_cvx.runtime.parallel import in_threads, interruptible
from svm_cvx.solvers import smo_loops
from tests.support import blobs

pytestmark = pytest.mark.skipif(os.cpu_count() < 2, reason="needs two cores")


def rows():
    return svm_cvx.CertifiedSVC(kernel="rbf").fit(*blobs(4_000)).dual_coef_


def pairs():
    X, _ = blobs(5_000)
    y = np.digitize(X[:, 0], np.quantile(X[:, 0], np.arange(1, 6) / 6))
    return svm_cvx.CertifiedSVC(kernel="rbf").fit(X, y).dual_coef_


def cells():
    search = svm_cvx.CertifiedSearchCV(svm_cvx.CertifiedSVC(kernel="rbf"), Cs=[1, 9], refit=False)
    return search.fit(*blobs(800)).cv_results_["mean_test_score"]


@pytest.mark.parametrize(
    ("fit", "holder", "loop"),
    [
        (rows, products, "multiply"),
        (pairs, smo_loops, "run_rounds"),
        (cells, smo_loops, "run_rounds"),
    ],
)
def test_the_allowed_threads_are_used_and_change_no_digit(fit, holder, loop, monkeypatch):
    threads, compiled = set(), getattr(holder, loop)

    def recording(*arguments):
        threads.add(threading.current_thread() is threading.main_thread())
        return compiled(*arguments)

    monkeypatch.setattr(holder, loop, recording)
    monkeypatch.setattr(products, "_PIECE_WORK", 10**6)
    with threadpool_limits(1):
        expected = fit()
    assert threads == {True}
    with threadpool_limits(2):
        np.testing.assert_array_equal(fit(), expected)
    assert False in threads


def test_the_blas_that_comes_with_scs_takes_no_thread_away():
    importlib.import_module("scs")
    parallel._blas.cache_clear()
    together = threading.Barrier(2, timeout=10)
    with threadpool_limits(2):
        assert set(in_threads(lambda _: together.wait(), range(2))) == {0, 1}


def test_jobs_on_threads_share_one_allowance():
    together, threads = threading.Barrier(2), set()

    def job():
        with parallel.one_blas_thread():
            together.wait()
            in_threads(lambda _: threads.add(threading.get_ident()) or time.sleep(0.01), range(5))
            together.wait()

    with threadpool_limits(2):
        Parallel(2, backend="threading")(delayed(job)() for _ in range(2))
    assert len(threads) == 2


def test_the_first_error_is_raised():
    def work(number):
        time.sleep(0.05 * (number == 0))
        raise ValueError(number)

    with threadpool_limits(2), pytest.raises(ValueError, match="0"):
        in_threads(work, range(4))


def test_ctrl_c_ends_the_helpers_too():
    has_begun, has_ended = threading.Event(), threading.Event()

    def work(_):
        if threading.current_thread() is threading.main_thread():
            has_begun.wait(30)
            raise KeyboardInterrupt
        has_begun.set()
        try:
            for _ in range(30_000):
                parallel.stop_if_abandoned()
                time.sleep(0.001)
        except BaseException:
            has_ended.set()
            raise

    with threadpool_limits(2), pytest.raises(KeyboardInterrupt):
        in_threads(work, range(2))
    assert has_ended.wait(30)


@pytest.mark.skipif(threading.current_thread() is not threading.main_thread(), reason="signals")
def test_ctrl_c_does_not_wait_for_a_library():
    may_end = threading.Event()

    def call():
        _thread.interrupt_main()
        may_end.wait(30)
        may_end.set()

    with pytest.raises(KeyboardInterrupt):
        interruptible(call)
    assert not may_end.is_set()
    may_end.set()
