"""Timing one piece of work, under the cap that the parent process watches."""

import statistics
import time
from collections.abc import Callable
from typing import Any

Work = Callable[[], Any]


class Timer:
    """`announce(True)` starts the clock of the time cap, and `announce(False)` stops it.

    A `quick` one repeats any work only once.
    """

    def __init__(
        self, announce: Callable[[bool], None] = lambda running: None, *, quick: bool = False
    ) -> None:
        self._announce = announce
        self._quick = quick

    def uncapped(self) -> "Timer":
        """Return a timer for work that a peer is expected to need a minute for."""
        return Timer(quick=self._quick)

    def once(self, work: Work) -> tuple[float, Any]:
        """Return the seconds of one run, and its result."""
        self._announce(True)
        began = time.perf_counter()
        result = work()
        seconds = time.perf_counter() - began
        self._announce(False)
        return seconds, result

    def median(self, work: Work, first: float) -> float:
        """Repeat after a first run, which is the warm-up unless it is too slow to repeat."""
        repeats = 15 if first < 0.05 else 5 if first < 1 else 3 if first < 6 else 0
        repeats = min(repeats, 1) if self._quick else repeats
        return statistics.median([self.once(work)[0] for _ in range(repeats)] or [first])

    def seconds(self, work: Work) -> float:
        """Return the median time of work whose result is not needed."""
        first, _ = self.once(work)
        return self.median(work, first)
