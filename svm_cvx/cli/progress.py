"""Progress: a bar on a terminal, and an occasional line anywhere else."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout

from svm_cvx.cli.output import say
from svm_cvx.pipeline.jobs import reporting_to

Listener = Callable[[int, int], None]  # is told how many jobs are done, and of how many

_FIRST_LINE = 2.0  # seconds; shorter work needs no word
_LONGEST_SILENCE = 60.0  # the pauses double up to this, so that a long run's log stays short


@contextmanager
def working(description: str) -> Iterator[None]:
    """Show progress, and keep the solvers' chatter out of the results."""
    display = _bar if sys.stderr.isatty() else _lines
    with display(description) as listener, reporting_to(listener), redirect_stdout(sys.stderr):
        yield


@contextmanager
def _bar(description: str) -> Iterator[Listener]:
    from rich import progress
    from rich.console import Console

    columns = (
        progress.SpinnerColumn(),
        description,
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), transient=True) as bar:
        task = bar.add_task(description, total=None)
        yield lambda done, total: bar.update(task, completed=done, total=total)


@contextmanager
def _lines(description: str) -> Iterator[Listener]:
    began = time.monotonic()
    due = _FIRST_LINE

    def listener(done: int, total: int) -> None:
        nonlocal due
        elapsed = time.monotonic() - began
        if 0 < done < total and elapsed >= due:
            say(f"{description}: {done:,} of {total:,} after {elapsed:.0f} s.", aside=True)
            due = elapsed + min(elapsed, _LONGEST_SILENCE)

    yield listener
