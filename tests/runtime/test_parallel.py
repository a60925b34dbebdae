import threading
from contextlib import contextmanager

from threadpoolctl import threadpool_info, threadpool_limits

from svm_cvx.runtime.parallel import one_blas_thread

PATIENCE = 30  # seconds


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


@contextmanager
def two_blas_threads():
    """Leave no thread in control of the limit, as in a program that has never set one."""
    original = threadpool_info()

    def set_limit(limits):
        setter = threading.Thread(target=threadpool_limits, args=[limits])
        setter.start()
        setter.join()

    set_limit({"blas": 2})
    yield
    set_limit(original)


def test_solves_that_overlap_on_threads_restore_blas():
    """The first one in is the first one out, so the second finds the limit already set."""
    entered = threading.Event()
    may_leave = threading.Event()

    def second_solve():
        with one_blas_thread():
            entered.set()
            may_leave.wait(PATIENCE)

    with two_blas_threads():
        before = blas_threads()
        second = threading.Thread(target=second_solve)
        with one_blas_thread():
            second.start()
            entered.wait(PATIENCE)
            during = blas_threads()
        may_leave.set()
        second.join()
        assert 2 in before
        assert 1 in during
        assert blas_threads() == before
