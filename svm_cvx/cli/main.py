"""The entry point: the commands, and the rule that bad input is one line and exit status 2."""

import atexit
import functools
import gc
import io
import sys
import warnings
from collections.abc import Callable
from typing import Annotated, Any

from typer import Exit, Option, Typer

import svm_cvx
from svm_cvx.cli import exchange, models, predicting, studies, tuning
from svm_cvx.cli.options import CommandWithoutRepeats, with_groups
from svm_cvx.cli.output import say
from svm_cvx.cli.wording import in_flags
from svm_cvx.errors import SolverFailedError, SVMError

_OBJECTS_BETWEEN_COLLECTIONS = 100_000  # about as many as one large import makes

app = Typer(
    help="Support vector machines with a proof for every answer.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)


def _print_version(asked: bool) -> None:
    if asked:
        say(f"svm-cvx {svm_cvx.__version__}")
        raise Exit


@app.callback()
def _before_any_command(
    version: Annotated[
        bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")
    ] = False,
) -> None:
    pass


def _plainly(command: Callable[..., None]) -> Callable[..., None]:
    @functools.wraps(command)
    def guarded(**options: Any) -> None:
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_, **__: say(
                    f"Warning: {in_flags(message)}", aside=True
                )
                command(**options)
        except BrokenPipeError:
            raise
        except (SVMError, OSError, MemoryError) as error:
            say(f"Error: {in_flags(error) or 'out of memory.'}", aside=True)
            raise Exit(1 if isinstance(error, SolverFailedError) else 2) from error

    return guarded


for _command in (
    studies.compare,
    models.fit,
    tuning.tune,
    predicting.predict,
    models.verify,
    exchange.export,
    exchange.audit,
    studies.path,
    studies.benchmark,
    studies.solvers,
):
    app.command(cls=CommandWithoutRepeats)(_plainly(with_groups(_command)))


def main() -> None:
    """Run the command."""
    # Looking for cycles among all that scikit-learn imports would take a quarter of a short run.
    gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
    atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):  # labels may be in any script, as in the files
            stream.reconfigure(encoding="utf-8", errors="backslashreplace")
    app(prog_name="svm-cvx")
