"""`benchmark`: plan the cells, and time each one."""

import math
import numbers
import statistics
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any

from svm_cvx.errors import InfeasibleError, InvalidProblemError, UnsupportedError
from svm_cvx.forms.catalogue import FORMS
from svm_cvx.forms.declaration import Declaration
from svm_cvx.pipeline.jobs import run_jobs
from svm_cvx.pipeline.plan import Reduce
from svm_cvx.pipeline.solution import Attempt
from svm_cvx.pipeline.solve import checked_time_limit, instance_behind, make_settings
from svm_cvx.problems.base import Problem
from svm_cvx.solvers.ledger import Ledger
from svm_cvx.solvers.run import Plan
from svm_cvx.solvers.scope import among
from svm_cvx.studies import cells
from svm_cvx.studies.benchmarking.record import make_record
from svm_cvx.studies.benchmarking.result import SHIFT, Benchmark
from svm_cvx.studies.benchmarking.watchdog import watched
from svm_cvx.studies.cells import PASSED, Result, Solvable


@dataclass(frozen=True, kw_only=True)
class _Timed:
    """The worst of a cell's timed runs, and the columns that its times give."""

    result: Result
    times: dict[str, Any]


def benchmark(
    problems: Mapping[str, Solvable],
    *,
    solvers: Iterable[str] | None = None,
    forms: Iterable[str] | None = None,
    tol: float = 1e-6,
    time_limit: float | None = 10.0,
    repeats: int = 3,
    reduce: Reduce = False,
    n_jobs: int | None = None,
) -> Benchmark:
    """Time each form on each solver over several problems, and certify every answer.

    Each cell has one warm-up and then its timed runs, with no polish. A run that crashes or
    outlasts the limit is still a row, and is not repeated.

    Parameters
    ----------
    problems : dict
        Each problem or `Declaration`, under its name.
    solvers, forms : list of str, optional
        As in `compare`. A named solver that cannot take one of the problems gets a row there, with
        the status "unsupported".
    tol, time_limit, reduce
        As in `compare`. By default every solver gets all the rows.
    repeats : int
        The number of timed runs. A row has their median times, and the worst of their answers.
    n_jobs : int, optional
        How many cells to run at once, through joblib. They then compete for the machine.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> study = svm_cvx.benchmark({"line": problem}, solvers=["ipm", "libsvm"])
    >>> study.table[["problem", "solver", "status"]].values.tolist()
    [['line', 'ipm', 'certified'], ['line', 'libsvm', 'certified']]
    """
    import pandas as pd

    named = _checked_problems(problems)
    if isinstance(repeats, bool) or not isinstance(repeats, numbers.Integral) or repeats < 1:
        raise InvalidProblemError(f"repeats must be a whole number of at least 1, not {repeats!r}.")
    for problem in named.values():
        make_settings(instance_behind(problem), tol, time_limit)
    if forms is not None:
        forms = list(among("forms", cells.names_of("forms", forms), FORMS))
    if solvers is not None:
        solvers = [entry.name for entry in cells.named_solvers(solvers)]
    planned = {name: _plan(name, p, forms, solvers, reduce) for name, p in named.items()}
    _require_each_runs(planned)

    tasks = [
        (named[name], plan, tol, time_limit, repeats)
        for name, plans in planned.items()
        for plan in plans
        if isinstance(plan, Plan)
    ]
    finished = iter(run_jobs(_time_cell, tasks, n_jobs, len(tasks)))
    rows = []
    for name, plans in planned.items():
        timed = [next(finished) if isinstance(plan, Plan) else plan for plan in plans]
        figures = cells.rows_of(named[name], [cell.result for cell in timed])
        rows += [{"problem": name} | row | t.times for row, t in zip(figures, timed, strict=True)]

    options = {"solvers": solvers, "forms": forms, "tol": tol, "time_limit": time_limit}
    options |= {"repeats": int(repeats), "reduce": reduce, "n_jobs": n_jobs, "shift": SHIFT}
    entries = [plan.solver for _, plan, *_ in tasks]
    return Benchmark(table=pd.DataFrame(rows), record=make_record(named, entries, options))


def _checked_problems(problems: Any) -> dict[str, Solvable]:
    if not isinstance(problems, Mapping) or not problems:
        raise InvalidProblemError(
            'problems must be a dict of at least one problem, such as {"name": SVCProblem(X, y)}.'
        )
    named = {str(name): problem for name, problem in problems.items()}
    if len(named) < len(problems):
        raise InvalidProblemError("Two of the problems' names are the same as text.")
    for name, problem in named.items():
        if not isinstance(problem, Problem | Declaration):
            raise InvalidProblemError(
                f"Problem {name!r} is a {type(problem).__name__}. Make it with SVCProblem(X, y)."
            )
    return named


def _plan(
    name: str, problem: Solvable, forms: list[str] | None, solvers: list[str] | None, reduce: Reduce
) -> list[Plan | _Timed]:
    """Return the problem's plans, and a finished row for each named solver that has none."""
    planned: list[Plan | _Timed] = []
    for solver in [None] if solvers is None else [[solver] for solver in solvers]:
        own: list[Plan] = []
        refusals = []
        for form in [None] if forms is None else [[form] for form in forms]:
            try:
                own += cells.plan_cells(problem, form, solver, reduce)
            except UnsupportedError as error:
                refusals.append(str(error))
        if not own and solver is None:
            raise UnsupportedError(f"Problem {name!r}: {refusals[0]}")
        planned += own or [_unsupported(solver, forms, refusals[0])]
    return planned


def _unsupported(solver: Any, forms: list[str] | None, reason: str) -> _Timed:
    (entry,) = cells.named_solvers(solver)
    form = next((form for form in forms or () if form in entry.forms), entry.forms[0])
    return _not_run(Plan(form=form, solver=entry), "unsupported", reason)


def _not_run(plan: Plan, status: str, reason: str) -> _Timed:
    attempt = Attempt(
        form=plan.form,
        solver=plan.solver.name,
        status=status,
        solver_status=reason,
        relative_gap=math.nan,
        rows=0,
        seconds=math.nan,
    )
    result = Result(solution=None, attempt=attempt, ledger=Ledger())
    times = {"build_seconds": math.nan, "certificate_seconds": math.nan, "timed_out": False}
    return _Timed(result=result, times=times)


def _require_each_runs(planned: dict[str, list[Plan | _Timed]]) -> None:
    """Refuse a named solver that can take none of the problems."""
    every = [plan for plans in planned.values() for plan in plans]
    running = {plan.solver.name for plan in every if isinstance(plan, Plan)}
    for refused in (plan.result.attempt for plan in every if isinstance(plan, _Timed)):
        if refused.solver not in running:
            raise UnsupportedError(refused.solver_status)


def _time_cell(
    problem: Solvable, plan: Plan, tol: float, time_limit: float | None, repeats: int
) -> _Timed:
    limit = checked_time_limit(instance_behind(problem), time_limit)
    plan = replace(plan, solver=watched(plan.solver, limit))
    runs: list[Result] = []
    for _ in range(1 + repeats):
        try:
            run = cells.run_cell(problem, plan, tol, time_limit)
        except InfeasibleError as error:  # which must not cost the other problems their rows
            return _not_run(plan, "failed", str(error))
        timed_out = run.attempt.seconds - run.ledger.certificate_seconds >= limit
        if timed_out or run.solution is None:
            runs = [run]
            break
        runs.append(run)
    runs = runs[1:] or runs  # without the warm-up

    times = {
        "seconds": statistics.median(map(_solver_seconds, runs)),
        "build_seconds": statistics.median(run.ledger.build_seconds for run in runs),
        "certificate_seconds": statistics.median(run.ledger.certificate_seconds for run in runs),
        "timed_out": timed_out,
    }
    worst = max(runs, key=lambda run: (run.attempt.status not in PASSED, run.attempt.relative_gap))
    return _Timed(result=worst, times=times)


def _solver_seconds(run: Result) -> float:
    return run.attempt.seconds - run.ledger.build_seconds - run.ledger.certificate_seconds
