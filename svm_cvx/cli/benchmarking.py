"""The command that times solvers over several files."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

import svm_cvx
from svm_cvx.cli import options as shared
from svm_cvx.cli.options import ColumnOptions, FileOptions, ModelOptions
from svm_cvx.cli.output import as_json, check_target, draw, print_json, print_table, say
from svm_cvx.cli.progress import working
from svm_cvx.cli.studies import Forms, Solvers, problem_on
from svm_cvx.errors import InvalidProblemError

# The columns that fit on a terminal, with their headings there.
_COLUMNS = {
    "problem": "problem",
    "form": "form",
    "solver": "solver",
    "status": "status",
    "relative_gap": "gap",
    "iterations": "iterations",
    "build_seconds": "build",
    "seconds": "seconds",
}


def benchmark(
    files: Annotated[list[Path], Argument(help=shared.FORMATS)],
    *,
    C: shared.Cost = 1.0,
    form: Forms = None,
    solver: Solvers = None,
    tol: shared.Tol = 1e-6,
    time_limit: Annotated[float, Option(help="Seconds for each run.")] = 10.0,
    repeats: Annotated[int, Option(help="Timed runs, after one warm-up.")] = 3,
    reduce: Annotated[bool, Option("--reduce", help="Collapse each problem first.")] = False,
    n_jobs: shared.Jobs = None,
    json: shared.Json = False,
    plot: shared.Plot = None,
    csv: Annotated[Path | None, Option(help="Write the whole table here.")] = None,
    latex: Annotated[Path | None, Option(help="Write a booktabs table of seconds here.")] = None,
    record: Annotated[
        Path | None, Option(help="Write the versions, hardware, options and hashes here.")
    ] = None,
    model: ModelOptions,
    columns: ColumnOptions,
    layout: FileOptions,
) -> None:
    """Time every form on every solver, over several files, with a certificate for each answer."""
    from svm_cvx.cli.data import opened_for

    targets = [plot, csv, latex, record]
    for number, target in enumerate(targets):
        check_target(target, *files, *targets[:number], picture=number == 0)
    with ExitStack() as stack:
        problems = {}
        for name, file in _by_name(files).items():
            try:
                data = stack.enter_context(opened_for(model, file, columns, layout))
                problems[name] = problem_on(data, model, C)
            except InvalidProblemError as error:
                cause = str(error) if file.name in str(error) else f"{file}: {error}"
                raise InvalidProblemError(cause) from error
        with working("Timing"):
            study = svm_cvx.benchmark(
                problems,
                solvers=solver,
                forms=form,
                tol=tol,
                time_limit=time_limit,
                repeats=repeats,
                reduce=reduce,
                n_jobs=n_jobs,
            )

    if json:
        print_json({"table": study.table, "summary": study.summary, "record": study.record})
    else:
        status = study.table["status"].mask(study.table["timed_out"], "timed out")
        print_table(study.table.assign(status=status)[list(_COLUMNS)].rename(columns=_COLUMNS))
        say("")
        print_table(study.summary)
    study.to_csv(csv)
    study.to_latex(latex)
    if record:
        record.write_text(as_json(study.record) + "\n", encoding="utf-8")
    draw(plot, svm_cvx.plot_profile, study)


def _by_name(files: list[Path]) -> dict[str, Path]:
    """Name each file by its name or, if two share that, as it was given."""
    names = [file.name for file in files]
    return {file.name if names.count(file.name) == 1 else str(file): file for file in files}
