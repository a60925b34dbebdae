"""What the command prints and draws: results on standard output, and all else on standard error."""

import json
import math
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, redirect_stdout
from pathlib import Path
from typing import TYPE_CHECKING, Any

from svm_cvx.errors import InvalidProblemError
from svm_cvx.runtime.parallel import reporting_to
from svm_cvx.studies.tables import cells

if TYPE_CHECKING:
    import pandas as pd

WIDTH = 100  # columns; a table is the same on a terminal and in a file

_DPI = 150  # sharp on a slide
_STYLES = {"certified": "green", "uncertified": "yellow", "failed": "red"}

Listener = Callable[[int, int], None]  # is told how many jobs are done, and of how many

_FIRST_LINE = 2.0  # seconds; shorter work needs no word
_LONGEST_SILENCE = 60.0  # the pauses double up to this, so that a long run's log stays short


def say(message: str, *, aside: bool = False) -> None:
    """Print text as it is, but for control characters, which a terminal would obey."""
    print(_printable(message), file=sys.stderr if aside else sys.stdout)


def print_table(frame: "pd.DataFrame") -> None:
    """Print a table within 100 columns."""
    from rich.console import Console
    from rich.table import Table
    from rich.text import Text

    header, *rows = cells(frame)
    table = Table(box=None, padding=(0, 1, 0, 0), pad_edge=False, header_style="bold")
    for name, kind in zip(header, frame.dtypes, strict=True):
        table.add_column(
            Text(name), justify="right" if kind.kind in "iuf" else "left", overflow="fold"
        )
    for row in rows:
        table.add_row(*(Text(_printable(cell), _STYLES.get(cell, "")) for cell in row))
    Console(width=WIDTH).print(table)


def print_json(content: Any) -> None:
    """Print `as_json` of the content."""
    print(as_json(content))


def as_json(content: Any) -> str:
    """Return strict JSON, in which a number that is not finite is null."""

    def plain(value: Any) -> Any:
        if hasattr(value, "to_dict"):
            value = value.to_dict("records")
        if isinstance(value, dict):
            return {key: plain(item) for key, item in value.items()}
        if isinstance(value, list):
            return [plain(item) for item in value]
        return None if isinstance(value, float) and not math.isfinite(value) else value

    return json.dumps(plain(content), indent=2, allow_nan=False)


def check_target(path: Path | None, *sources: Path | None, picture: bool = False) -> None:
    """Refuse, before any work, a file that cannot or should not be written."""
    if path is None:
        return
    if not path.parent.is_dir() or path.is_dir():
        raise InvalidProblemError(f"Cannot write {path}: give a file in a folder that exists.")
    if any(source and source.resolve() == path.resolve() for source in sources):
        raise InvalidProblemError(f"Writing {path} would overwrite another file of this command.")
    if picture and path.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise InvalidProblemError(f"--plot needs a .png, .svg or .pdf file, not {path}.")


def draw(path: Path | None, picture: Callable[..., Any], *subjects: Any) -> None:
    """Save `picture(*subjects)` to `path`, if one was asked for."""
    if path is not None:
        from matplotlib.figure import Figure

        figure = Figure(layout="constrained")
        picture(*subjects, ax=figure.subplots())
        figure.savefig(path, dpi=_DPI)


def _printable(text: str) -> str:
    return "".join(c if c.isprintable() or c == "\n" else repr(c)[1:-1] for c in text)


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
