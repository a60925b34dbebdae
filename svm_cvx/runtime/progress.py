"""What `verbose` shows: a line a second, from a thread of its own, so that no solver need ask."""

import numbers
import sys
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from svm_cvx.errors import InvalidProblemError
from svm_cvx.runtime.parallel import is_reported, reporting_to

_INTERVAL = 1.0  # seconds between lines


@dataclass
class _Board:
    """The latest news of a fit."""

    began: float
    done: int = 0
    total: int = 0
    describe: Callable[[], str] = str  # the attempt that began last

    def count(self, done: int, total: int) -> None:
        self.done = done
        self.total = total

    def show(self, *, is_over: bool = False) -> None:
        parts = [f"{time.perf_counter() - self.began:.1f} s"]
        if self.total > 1:
            parts.append(f"{self.done:,} of {self.total:,} done")
        parts.append("finished" if is_over else self.describe())
        print("svm_cvx:", ", ".join(filter(None, parts)), file=sys.stderr, flush=True)


_board: ContextVar[_Board | None] = ContextVar("board", default=None)


def follow(describe: Callable[[], str]) -> None:
    """Let any display of progress speak of this work from now on."""
    if board := _board.get():
        board.describe = describe


@contextmanager
def showing_progress(verbose: Any) -> Iterator[None]:
    """Show the progress of a block of code, for a `verbose` that is true."""
    if not (isinstance(verbose, numbers.Integral | np.bool_) and int(verbose) > 0):
        raise InvalidProblemError(f"verbose must be True, False or a level, not {verbose!r}.")
    board = _Board(began=time.perf_counter())
    is_over = threading.Event()

    def keep_showing() -> None:
        while not is_over.wait(_INTERVAL):
            board.show()

    display = threading.Thread(target=keep_showing, daemon=True)
    token = _board.set(board)
    display.start()
    try:
        with nullcontext() if is_reported() else reporting_to(board.count):
            yield
    finally:
        is_over.set()
        display.join()
        _board.reset(token)
    board.show(is_over=True)
