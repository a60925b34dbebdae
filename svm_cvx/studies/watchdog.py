"""Stopping a registered function that ignores its time limit, so that a benchmark can go on."""

import functools
import math
import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from svm_cvx.solvers.custom import FunctionRun
from svm_cvx.solvers.entry import NoPointError, Solver

# A function that looks at the clock only now and then should still get to return its point.
_PATIENCE = 2.0  # times the limit
_GRACE = 1.0  # seconds more


class _Overdue(BaseException):
    """Like an interrupt, it passes the function's own `except Exception`."""


def watched(solver: Solver, time_limit: float) -> Solver:
    """Return the same solver. If it is a function, it is interrupted well after the limit."""
    if not isinstance(solver.run, FunctionRun) or time_limit == math.inf:
        return solver
    function = solver.run.function
    seconds = _PATIENCE * time_limit + _GRACE

    @functools.wraps(function)
    def interruptible(*arguments: Any, **options: Any) -> Any:
        try:
            with _alarm(seconds):
                return function(*arguments, **options)
        except _Overdue:
            raise NoPointError(f"timed out, and was stopped after {seconds:.3g} s") from None

    return replace(solver, run=FunctionRun(interruptible))


@contextmanager
def _alarm(seconds: float) -> Iterator[None]:
    """Raise `_Overdue` after so many seconds. Only the main thread on Unix can be woken."""
    if not hasattr(signal, "setitimer") or threading.current_thread() != threading.main_thread():
        yield
        return

    def interrupt(*_: Any) -> None:
        raise _Overdue

    former_handler = signal.signal(signal.SIGALRM, interrupt)
    former_timer = signal.setitimer(signal.ITIMER_REAL, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_REAL, *former_timer)
        signal.signal(signal.SIGALRM, former_handler)
