"""The clock behind every `seconds` and `time_limit`. It stands still while code is compiled."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

_PER_SECOND = 2e9  # multiplications in compiled code that is not a matrix product, on a slow core
_MOMENT = 0.05  # seconds; work as short as this may run past a deadline

_lock = threading.Lock()
_pauses = 0  # that are under way, in any thread
_paused_at = 0.0
_lost = 0.0  # seconds, in the pauses that are over
_this_thread = threading.local()  # `forgotten` holds the seconds that it has taken back


class OutOfTimeError(Exception):
    """A deadline passed in the middle of work that has no partial result."""


def now() -> float:
    """Return the seconds since some moment, without the pauses."""
    forgotten: float = getattr(_this_thread, "forgotten", 0.0)
    with _lock:
        return (_paused_at if _pauses else time.perf_counter()) - _lost - forgotten


def forget_since(moment: float) -> None:
    """Set this thread's clock back. Unlike a pause, this lets the work have its own deadline."""
    _this_thread.forgotten = getattr(_this_thread, "forgotten", 0.0) + now() - moment


def work_until(deadline: float) -> float:
    """Estimate the multiplications that fit before a deadline, for work that cannot be stopped."""
    return max(deadline - now(), _MOMENT) * _PER_SECOND


def pause() -> None:
    """Stop the clock, until every `pause` has had its `resume`."""
    global _pauses, _paused_at
    with _lock:
        if not _pauses:
            _paused_at = time.perf_counter()
        _pauses += 1


def resume() -> None:
    """End one pause."""
    global _pauses, _lost
    with _lock:
        _pauses -= 1
        if not _pauses:
            _lost += time.perf_counter() - _paused_at


@contextmanager
def paused() -> Iterator[None]:
    """Stop the clock for a block of code."""
    pause()
    try:
        yield
    finally:
        resume()
