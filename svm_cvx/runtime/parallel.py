"""Where work runs: in threads on tiles of kernel values, and in joblib's workers on whole fits.

As many are allowed as BLAS would use, so OMP_NUM_THREADS, threadpoolctl and joblib all limit them.
"""

import numbers
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from functools import cache
from itertools import accumulate, repeat, starmap
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from svm_cvx.errors import InvalidProblemError

T = TypeVar("T")

_lock = threading.Lock()
_holders = 0
_allowed = 1  # BLAS's threads before the limit

_listener: ContextVar[Callable[[int, int], None] | None] = ContextVar("listener", default=None)


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, unless it has just one already.

    The solve that sets the limit lifts it, even if others are still running, since threadpoolctl
    ignores a change that comes from another thread.
    """
    global _holders, _allowed
    limit = ExitStack()
    with _lock:
        counts = [library.num_threads for library in _blas().lib_controllers]
        if not _holders:
            _allowed = min(counts, default=1)
        if max(counts, default=1) > 1:
            limit.enter_context(_blas().limit(limits=1))
        _holders += 1
    try:
        yield
    finally:
        with _lock:
            _holders -= 1
            limit.close()


def for_each(work: Callable[[T], None], parts: Sequence[T], *, threaded: bool) -> None:
    """Call `work` on each part; if `threaded`, in as many threads as are allowed."""
    if threaded:
        with one_blas_thread():
            if _allowed > 1:
                with ThreadPoolExecutor(_allowed) as pool:
                    list(pool.map(work, parts))
                return
    for part in parts:
        work(part)


@cache
def _blas() -> Any:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def reporting_to(listener: Callable[[int, int], None]) -> Iterator[None]:
    """Have `listener(done, total)` called as work finishes."""
    token = _listener.set(listener)
    try:
        yield
    finally:
        _listener.reset(token)


def is_reported() -> bool:
    """Say whether anyone listens for progress."""
    return _listener.get() is not None


def counted(items: Iterable[T], total: int, counts: Iterable[int] | None = None) -> Iterator[T]:
    """Yield the items, telling the listener of each. An item counts as one, or as in `counts`."""
    listener = _listener.get()
    if listener is None:
        return iter(items)

    def telling() -> Iterator[T]:
        listener(0, total)
        for item, done in zip(items, accumulate(counts or repeat(1)), strict=False):
            listener(done, total)
            yield item

    return telling()


def is_serial(n_jobs: int | None) -> bool:
    """Check `n_jobs`, and say whether the jobs will run here, one after another."""
    from joblib import effective_n_jobs

    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise InvalidProblemError(
            f"⟦n_jobs⟧ must be None, a number of jobs, or -1 for all cores, not {n_jobs!r}."
        )
    return bool(effective_n_jobs(n_jobs) == 1)


def run_jobs(
    work: Callable[..., T], tasks: Iterable[tuple[Any, ...]], counts: list[int], n_jobs: int | None
) -> list[T]:
    """Return `work(*task)` for each task, in order. `counts` says how many fits each one is."""
    if is_serial(n_jobs):
        return list(counted(starmap(work, tasks), sum(counts), counts))
    from joblib import Parallel, delayed

    calls = (delayed(work)(*task) for task in tasks)
    if not is_reported():
        return list(Parallel(n_jobs)(calls))
    return list(counted(Parallel(n_jobs, return_as="generator")(calls), sum(counts), counts))
