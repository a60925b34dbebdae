"""Running independent fits through joblib, on whichever backend is active."""

import numbers
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from itertools import starmap
from typing import Any, TypeVar

from svm_cvx.errors import InvalidProblemError

T = TypeVar("T")

_listener: ContextVar[Callable[[int, int], None] | None] = ContextVar("listener", default=None)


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


def counted(items: Iterable[T], total: int) -> Iterator[T]:
    """Yield the items, telling the listener of each."""
    listener = _listener.get() or (lambda done, total: None)
    listener(0, total)
    for done, item in enumerate(items, start=1):
        listener(done, total)
        yield item


def is_serial(n_jobs: int | None) -> bool:
    """Check `n_jobs`, and say whether the jobs will run here, one after another."""
    from joblib import effective_n_jobs

    if n_jobs is not None and (not isinstance(n_jobs, numbers.Integral) or n_jobs == 0):
        raise InvalidProblemError(
            f"n_jobs must be None, a number of jobs, or -1 for all cores, not {n_jobs!r}."
        )
    return bool(effective_n_jobs(n_jobs) == 1)


def run_jobs(
    work: Callable[..., T], tasks: Iterable[tuple[Any, ...]], n_jobs: int | None, total: int
) -> list[T]:
    """Return `work(*task)` for each task, in order."""
    from joblib import Parallel, delayed

    if is_serial(n_jobs):
        return list(counted(starmap(work, tasks), total))
    calls = (delayed(work)(*task) for task in tasks)
    if not is_reported():
        return list(Parallel(n_jobs)(calls))
    return list(counted(Parallel(n_jobs, return_as="generator")(calls), total))
