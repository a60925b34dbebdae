"""The commands that study problems and solvers: compare, path, benchmark and solvers."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Exit, Option

import svm_cvx
from svm_cvx.cli import options as shared, tasks
from svm_cvx.cli.options import ColumnOptions, FileOptions, ModelOptions, SolveOptions
from svm_cvx.cli.output import as_json, check_target, draw, print_json, print_table, say, working
from svm_cvx.errors import InvalidProblemError, marked
from svm_cvx.studies.tables import summary_of

# The columns of a comparison that fit on a terminal, with their headings there.
_COMPARISON_COLUMNS = {
    "form": "form",
    "solver": "solver",
    "solver_status": "solver says",
    "status": "status",
    "primal_objective": "objective",
    "relative_gap": "gap",
    "kkt_max": "kkt_max",
    "rows": "rows",
    "seconds": "seconds",
}
_STATUS_WIDTH = 18  # which holds "optimal_inaccurate", and the start of an error
_SECONDS_DIGITS = 3  # finer timings are noise

Forms = Annotated[list[str] | None, Option(help="primal, hinge or dual; repeatable.")]
Solvers = Annotated[list[str] | None, Option(help="Only this solver; repeatable.")]
File = Annotated[
    Path | None,
    Argument(help=f"{shared.FORMATS} By default, a demonstration."),
]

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


def compare(
    file: File = None,
    *,
    C: shared.Cost = 1.0,
    form: Forms = None,
    solver: Solvers = None,
    tol: shared.Tol = 1e-6,
    time_limit: Annotated[float, Option(help="Seconds for each row.")] = 10.0,
    n_jobs: shared.Jobs = None,
    json: shared.Json = False,
    plot: shared.Plot = None,
    scheduler: shared.Scheduler = None,
    model: ModelOptions,
    columns: ColumnOptions,
    layout: FileOptions,
) -> None:
    """Solve every form on every solver, and say whether they agree (exit 0) or not (exit 1)."""
    from svm_cvx.cli.data import opened_for

    check_target(plot, file, picture=True)
    with (
        opened_for(model, file, columns, layout, scheduler) as data,
        working("Comparing"),
    ):
        problem = problem_on(data, model, C)
        result = svm_cvx.compare(
            problem, forms=form, solvers=solver, tol=tol, time_limit=time_limit, n_jobs=n_jobs
        )
    if json:
        print_json(
            {
                "problem": repr(problem),
                "agree": result.agree,
                "verdict": summary_of(result),
                "table": result.table,
            }
        )
    else:
        shown = result.table[list(_COMPARISON_COLUMNS)].round({"seconds": _SECONDS_DIGITS})
        shown["solver_status"] = shown["solver_status"].str[:_STATUS_WIDTH]
        say(repr(problem))
        print_table(shown.rename(columns=_COMPARISON_COLUMNS))
        say(summary_of(result))
    draw(plot, svm_cvx.plot_comparison, result)
    raise Exit(0 if result.agree else 1)


def path(
    file: File = None,
    *,
    Cs: Annotated[
        str, Option("--Cs", help=f"{shared.GRID} Or exact, for every breakpoint.")
    ] = "1e-3:1e2:11",
    cv: Annotated[
        int | None, Option(help="Choose C by cross-validation in this many folds.")
    ] = None,
    seed: Annotated[int, Option(help="Shuffles the rows into folds.")] = 0,
    scoring: shared.Scoring = None,
    n_jobs: shared.Jobs = None,
    json: shared.Json = False,
    plot: shared.Plot = None,
    scheduler: shared.Scheduler = None,
    solving: SolveOptions,
    model: ModelOptions,
    columns: ColumnOptions,
    layout: FileOptions,
) -> None:
    """Solve over a range of C. Exits 1 if any answer is not certified."""
    from svm_cvx.cli.data import opened_for
    from svm_cvx.cli.preparing import steps_for
    from svm_cvx.studies.path import EXACT, Preprocessing, path_of

    check_target(plot, file, picture=True)
    tasks.require_cost(model, "path")
    values: Any = Cs if Cs == EXACT else shared.grid("--Cs", Cs)
    with opened_for(model, file, columns, layout, scheduler) as data:
        with working("Solving"):
            problem = problem_on(data, model, 1.0)
            search = {"cv": cv, "n_jobs": n_jobs, "scoring": scoring, "random_state": seed}
            in_folds = steps_for(data, standardize=model.standardize, in_folds=True)
            steps = Preprocessing(steps=in_folds, X=data.X)
            result = path_of(problem, values, vars(solving), search, steps)
        draw(plot, svm_cvx.plot_path, result)
    if json:
        print_json({"best_C": result.best_C, "table": result.table})
    else:
        print_table(
            result.table.rename(columns={"relative_gap": "gap", "support_vectors": "support"})
        )
        if summary := summary_of(result):
            say(summary)
    raise Exit(0 if all(solution.certificate.holds for solution in result.solutions) else 1)


def solvers(json: shared.Json = False) -> None:
    """List the solvers and what each can take."""
    table = svm_cvx.list_solvers()
    if json:
        print_json(table)
        return
    version = table["version"].where(table["installed"], "missing")
    print_table(table.assign(version=version).drop(columns=["installed", "install"]))
    for row in table[~table["installed"]].itertuples():
        say(f"To add {row.solver}: {row.install}")


def problem_on(data: "svm_cvx.Dataset", model: ModelOptions, C: float) -> Any:
    """Return the problem that the options state on these rows."""
    from svm_cvx.cli.preparing import prepared

    tasks.require_classes(model, data)
    return tasks.problem_of(model, data, prepared(data, standardize=model.standardize), C)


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
                cause = marked(error) if file.name in str(error) else f"{file}: {marked(error)}"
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
