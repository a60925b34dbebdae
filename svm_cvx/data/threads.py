"""Where threads are spent: on tiles of kernel values, and not on a solve's many small BLAS calls.

As many are allowed as BLAS would use, so OMP_NUM_THREADS, threadpoolctl and joblib all limit them.
"""

import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

T = TypeVar("T")

_lock = threading.Lock()
_holders = 0
_allowed = 1  # BLAS's threads before the limit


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
