"""Where work runs: in our own threads, on programs or on rows of K, and in joblib's workers.

As many threads are allowed as BLAS would use, so OMP_NUM_THREADS, threadpoolctl and joblib all
limit them. That allowance is for the whole process, and solves that run at once share it.
"""

import numbers
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from functools import cache
from itertools import accumulate, repeat
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

from svm_cvx.errors import InvalidProblemError

T = TypeVar("T")
R = TypeVar("R")

_PATIENCE = 0.1  # seconds of waiting between looks for Ctrl-C, which wakes no thread on Windows

_lock = threading.Lock()
_telling = threading.Lock()  # so that a listener hears one count after another
_working = 0  # threads that are in a solve
_allowed = 1  # BLAS's threads before the limit
_this_thread = threading.local()  # `is_working` says whether it is one of them

_listener: ContextVar[Callable[[int, int], None] | None] = ContextVar("listener", default=None)
_stops: ContextVar[tuple[threading.Event, ...]] = ContextVar("stops", default=())


class _Abandoned(BaseException):
    """The thread that wanted this work has been interrupted."""


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Limit BLAS to one thread, unless it has just one already.

    The solve that sets the limit lifts it, even if others are still running, since threadpoolctl
    ignores a change that comes from another thread.
    """
    global _working, _allowed
    if getattr(_this_thread, "is_working", False):
        yield
        return
    limit = ExitStack()
    with _lock:
        # SCS brings a BLAS that was built without threads, and says nothing of what is allowed.
        counts = [
            library.num_threads
            for library in _blas().lib_controllers
            if getattr(library, "threading_layer", None) != "disabled"
        ]
        if not _working:
            _allowed = min(counts, default=1)
        if max(counts, default=1) > 1:
            limit.enter_context(_blas().limit(limits=1))
        _working += 1
    _this_thread.is_working = True
    try:
        yield
    finally:
        _this_thread.is_working = False
        with _lock:
            _working -= 1
            limit.close()


def in_threads(work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Return `work(item)` for each item. This thread is joined by any that are spare.

    If several items fail, the error is that of the first.
    """
    if len(items) < 2:
        return list(map(work, items))
    results: list[Any] = [None] * len(items)
    errors: dict[int, Exception] = {}
    waiting = iter(range(len(items)))
    stop = threading.Event()

    def take_items(before_each: Callable[[], None]) -> None:
        while not errors and (number := next(waiting, None)) is not None:
            before_each()
            try:
                results[number] = work(items[number])
            except Exception as error:
                errors[number] = error

    def help_out() -> None:
        _stops.set((*_stops.get(), stop))
        with one_blas_thread():
            started.release()
            take_items(stop_if_abandoned)

    def call_for_help() -> None:
        stop_if_abandoned()
        while _working < _allowed and len(helpers) < min(len(items), _allowed) - 1:
            helpers.append(_started(help_out))
            started.acquire()  # so that it is counted

    helpers: list[Future[None]] = []
    started = threading.Semaphore(0)
    with one_blas_thread():
        try:
            take_items(call_for_help)
            _wait_idly(helpers)
        finally:
            stop.set()
    if errors:
        raise errors[min(errors)]
    return results


def stop_if_abandoned() -> None:
    """End a helping thread's work, if nobody waits for it any longer."""
    if any(map(threading.Event.is_set, _stops.get())):
        raise _Abandoned


def interruptible(work: Callable[[], R]) -> R:
    """Run a long call into a library so that Ctrl-C need not wait for it. It ends unheard."""
    if threading.current_thread() is not threading.main_thread():
        return work()
    return _result_of(_started(work))


def _started(work: Callable[[], R]) -> Future[R]:
    """Begin work in a thread that does not keep the process from ending."""
    future: Future[R] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except BaseException as error:
            future.set_exception(error)

    threading.Thread(target=copy_context().run, args=[run], daemon=True).start()
    return future


def _result_of(future: Future[R]) -> R:
    while wait([future], _PATIENCE).not_done:
        stop_if_abandoned()
    return future.result()


def _wait_idly(helpers: list[Future[None]]) -> None:
    """Wait for the helpers, who may meanwhile give this thread's place to one of their own."""
    global _working
    with _lock:
        _working -= bool(helpers)
    try:
        for helper in helpers:
            _result_of(helper)
    finally:
        with _lock:
            _working += bool(helpers)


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
    work: Callable[..., R],
    tasks: Sequence[tuple[Any, ...]],
    counts: list[int] | None,
    n_jobs: int | None,
    *,
    threaded: bool = False,
    prepare: Callable[..., tuple[Any, ...]] = lambda *task: task,
) -> list[R]:
    """Return `work(*prepare(*task))` for each task, in order. `prepare` runs in this process.

    With `counts`, which says how many fits each one is, any listener hears of them. Where joblib
    has only one job, the tasks are `threaded` or else run in turn.
    """
    listener = _listener.get() if counts else None
    total = sum(counts or ())
    done = 0

    def tell(number: int | None) -> None:
        nonlocal done
        if listener and counts:
            with _telling:
                done += 0 if number is None else counts[number]
                listener(done, total)

    def run(number: int) -> R:
        result = work(*prepare(*tasks[number]))
        tell(number)
        return result

    tell(None)
    if (n_jobs is None and len(tasks) == 1) or is_serial(n_jobs):
        numbers = range(len(tasks))
        return in_threads(run, numbers) if threaded else list(map(run, numbers))
    from joblib import Parallel, delayed

    calls = (delayed(work)(*prepare(*task)) for task in tasks)
    if not listener:
        return list(Parallel(n_jobs)(calls))
    return list(counted(Parallel(n_jobs, return_as="generator")(calls), total, counts))
