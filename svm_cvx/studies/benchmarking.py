"""`benchmark`: time each cell, and record what a reader needs to repeat that."""

import functools
import hashlib
import importlib.metadata
import math
import numbers
import os
import platform
import signal
import statistics
import threading
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

import cvxpy as cp
import numpy as np
import scipy.sparse as sp

from svm_cvx.core.cone_program import Compiled
from svm_cvx.core.problem import Problem, program_of
from svm_cvx.core.program import FORMS
from svm_cvx.core.solution import CERTIFIED, Attempt
from svm_cvx.data.arrays import is_lazy
from svm_cvx.errors import InfeasibleError, InvalidProblemError, UnsupportedError, marked
from svm_cvx.runtime.parallel import run_jobs
from svm_cvx.solvers.custom import FunctionRun, among
from svm_cvx.solvers.entry import Ledger, NoPointError, Solver
from svm_cvx.solvers.transforms import Plan
from svm_cvx.solving.declarations.declaration import Declaration, source_of
from svm_cvx.solving.plan import Reduce
from svm_cvx.solving.programs.statements import AS_WRITTEN
from svm_cvx.solving.request import checked_request
from svm_cvx.studies import cells
from svm_cvx.studies.cells import CellResult, Solvable
from svm_cvx.studies.tables import Study, as_shown, deliver, latex_text

if TYPE_CHECKING:
    import pandas as pd

# Seconds that are added before the mean is taken, so that the tiniest problems do not decide it.
# The usual 10 s would flatten solvers that take milliseconds.
SHIFT = 0.01

_SHOWN = ["problem", "form", "solver", "status", "relative_gap", "seconds", "build_seconds"]

_PACKAGES = ("svm_cvx", "numpy", "scipy", "numba", "cvxpy")
_STORED = ("data", "indices", "indptr")  # of a sparse matrix
_PIECE_ROWS = 10_000  # hashed at a time, so that X is never copied whole
_PROCESSORS = Path("/proc/cpuinfo")  # on Linux, where `platform` does not know the model

# A function that looks at the clock only now and then should still get to return its point.
_PATIENCE = 2.0  # times the limit
_GRACE = 1.0  # seconds more


@dataclass(frozen=True, kw_only=True, eq=False, repr=False)
class Benchmark(Study):
    """The result of `benchmark`.

    Attributes
    ----------
    table : pandas.DataFrame
        One row per problem, form and solver, with `problem` and the columns of `compare`. Here
        `seconds` is the solver's own time, apart from `build_seconds` and `certificate_seconds`.
        `timed_out` says whether building and solving outlasted the limit.
    summary : pandas.DataFrame
        For each form and solver, fastest first: how many problems it `solved`, which is certified
        in time, the `shifted_geometric_mean` of its seconds, and that mean's `ratio` to
        the best. The shift is 0.01 s, and an unsolved problem counts as the time limit.
    record : dict
        The date, versions, hardware and options, and each problem with a hash of its data.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> svm_cvx.benchmark({"line": problem}, solvers=["ipm"]).summary["solved"].tolist()
    [1]
    """

    table: "pd.DataFrame"
    record: dict[str, Any]

    @property
    def summary(self) -> "pd.DataFrame":
        import pandas as pd

        seconds = solved_seconds(self)
        means = _shifted_means(self, seconds)
        columns = {"solved": seconds.count(), "shifted_geometric_mean": means}
        summary = pd.DataFrame(columns | {"ratio": means / means.min()})
        return summary.sort_values("ratio", kind="stable").reset_index()

    def to_latex(self, path: str | Path | None = None) -> str:
        """Return a booktabs table of seconds, with a row for each problem and the best in bold.

        A dash marks a problem that was not solved. The table is also written to `path` if given.
        """
        seconds = solved_seconds(self)
        header = ["Problem", *map(latex_text, labels_of(seconds))]
        body = [[latex_text(name), *_with_best_in_bold(row)] for name, row in seconds.iterrows()]
        totals = [
            ["Solved", *map(str, seconds.count())],
            ["Shifted geometric mean", *_with_best_in_bold(_shifted_means(self, seconds))],
        ]
        lines = [rf"\begin{{tabular}}{{l{'r' * seconds.shape[1]}}}", r"\toprule"]
        for rows, rule in (([header], "mid"), (body, "mid"), (totals, "bottom")):
            lines += [" & ".join(row) + r" \\" for row in rows] + [rf"\{rule}rule"]
        return deliver("\n".join([*lines, r"\end{tabular}"]) + "\n", path)

    def __repr__(self) -> str:
        tables = (self.table[_SHOWN], self.summary)
        return "\n\n".join(as_shown(table).to_string(index=False) for table in tables)


def solved_seconds(study: Benchmark) -> "pd.DataFrame":
    """Return the seconds by problem and by (form, solver), with NaN where it was not solved."""
    table = study.table
    is_solved = (table["status"] == CERTIFIED) & ~table["timed_out"]
    seconds = table.assign(seconds=table["seconds"].where(is_solved))
    pivoted = seconds.pivot(index="problem", columns=["form", "solver"], values="seconds")
    return pivoted.loc[table["problem"].unique()]


def labels_of(seconds: "pd.DataFrame") -> list[str]:
    """Name each column by its solver and, if that ran on several forms, its form."""
    solvers = [solver for _, solver in seconds.columns]
    return [s if solvers.count(s) == 1 else f"{s} ({form})" for form, s in seconds.columns]


def _shifted_means(study: Benchmark, seconds: "pd.DataFrame") -> "pd.Series":
    limit = study.record["options"]["time_limit"]
    if limit is None or limit == math.inf:  # then no run counts as slower than a failure
        limit = study.table["seconds"].max()
    return np.exp(np.log(seconds.fillna(limit) + SHIFT).mean()) - SHIFT


def _with_best_in_bold(seconds: "pd.Series") -> list[str]:
    def cell(value: float) -> str:
        if math.isnan(value):
            return "--"
        text = np.format_float_positional(value, precision=3, fractional=False, trim="-")
        return rf"\textbf{{{text}}}" if value == seconds.min() else text

    return [cell(value) for value in seconds]


@dataclass(frozen=True, kw_only=True)
class _Timed:
    """The worst of a cell's timed runs, and the columns that its times give."""

    result: CellResult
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
    solver_options: Mapping[str, Any] | None = None,
) -> Benchmark:
    """Time each form on each solver over several problems, and certify every answer.

    Each cell has one warm-up and then its timed runs, with no polish. A solver that reports its
    iterates is timed up to the first that is certified. A run that crashes or outlasts the limit is
    still a row, and is not repeated.

    Parameters
    ----------
    problems : dict
        Each problem, `Declaration` or `cvxpy.Problem`, under its name.
    solvers, forms : list of str, optional
        As in `compare`. A named solver that cannot take one of the problems gets a row there, with
        the status "unsupported".
    tol, time_limit, reduce
        As in `compare`. By default every solver gets all the rows.
    repeats : int
        The number of timed runs. A row has their median times, and the worst of their answers.
    n_jobs : int, optional
        How many cells to run at once, through joblib. They then compete for the machine.
    solver_options : dict, optional
        A dict of options for each solver that it names. A list of dicts enters that solver once
        with each, under a name such as "pegasos (batch=8)".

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
        raise InvalidProblemError(
            f"⟦repeats⟧ must be a whole number of at least 1, not {repeats!r}."
        )
    checked_request(tol=tol, time_limit=time_limit)
    if forms is not None:
        forms = list(among("forms", cells.names_of("forms", forms), (*FORMS, AS_WRITTEN)))
    if solvers is not None:
        solvers = [entry.name for entry in cells.named_solvers(solvers)]
    planned = {name: _plan(name, p, forms, solvers, reduce) for name, p in named.items()}
    _require_each_runs(planned)

    entries = [
        plan.solver for plans in planned.values() for plan in plans if isinstance(plan, Plan)
    ]
    by_solver = cells.options_by_solver(solver_options, entries)
    entrants = {name: list(_entrants(plans, by_solver)) for name, plans in planned.items()}

    tasks = [
        (named[name], plan, options, tol, time_limit, repeats)
        for name, own in entrants.items()
        for _, plan, options in own
        if isinstance(plan, Plan)
    ]
    finished = iter(run_jobs(_time_cell, tasks, [1] * len(tasks), n_jobs))
    rows = []
    for name, own in entrants.items():
        timed = [next(finished) if isinstance(plan, Plan) else plan for _, plan, _ in own]
        figures = cells.rows_of(named[name], [cell.result for cell in timed])
        for (label, _, _), row, cell in zip(own, figures, timed, strict=True):
            rows.append({"problem": name} | row | {"solver": label} | cell.times)

    options = {"solvers": solvers, "forms": forms, "tol": tol, "time_limit": time_limit}
    options |= {"repeats": int(repeats), "reduce": reduce, "n_jobs": n_jobs, "shift": SHIFT}
    if by_solver:
        options["solver_options"] = {
            name: list(map(_as_text, own)) for name, own in by_solver.items()
        }
    return Benchmark(table=pd.DataFrame(rows), record=make_record(named, entries, options))


def _entrants(
    plans: list[Plan | _Timed], by_solver: dict[str, list[dict[str, Any]]]
) -> Iterator[tuple[str, Plan | _Timed, dict[str, Any]]]:
    """Yield each plan with each of its solver's options, after a name that tells them apart."""
    for plan in plans:
        name = plan.solver.name if isinstance(plan, Plan) else plan.result.attempt.solver
        variants = by_solver.get(name, [{}])
        if len(set(map(_as_text, variants))) < len(variants):
            raise InvalidProblemError(f"solver_options lists the same options twice for {name}.")
        for options in variants:
            is_one_of_several = options and len(variants) > 1
            yield f"{name} ({_as_text(options)})" if is_one_of_several else name, plan, options


def _as_text(options: dict[str, Any]) -> str:
    return ", ".join(f"{key}={getattr(value, '__name__', value)}" for key, value in options.items())


def _checked_problems(problems: Any) -> dict[str, Solvable]:
    if not isinstance(problems, Mapping) or not problems:
        raise InvalidProblemError(
            'problems must be a dict of at least one problem, such as {"name": SVCProblem(X, y)}.'
        )
    named = {str(name): problem for name, problem in problems.items()}
    if len(named) < len(problems):
        raise InvalidProblemError("Two of the problems' names are the same as text.")
    for name, problem in named.items():
        if not isinstance(problem, Problem | Declaration | cp.Problem):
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
                refusals.append(marked(error))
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
    result = CellResult(solution=None, attempt=attempt, ledger=Ledger())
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
    problem: Solvable,
    plan: Plan,
    options: dict[str, Any],
    tol: float,
    time_limit: float | None,
    repeats: int,
) -> _Timed:
    program = cells.program_behind(problem)
    usual_limit = program.loss.default_seconds if program else math.inf
    limit = usual_limit if time_limit is None else time_limit
    plan = replace(plan, solver=watched(plan.solver, limit))
    runs: list[CellResult] = []
    for _ in range(1 + repeats):
        try:
            run = cells.run_cell(problem, plan, tol, time_limit, options=options, is_race=True)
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
    worst = max(runs, key=lambda run: (run.attempt.status != CERTIFIED, run.attempt.relative_gap))
    return _Timed(result=worst, times=times)


def _solver_seconds(run: CellResult) -> float:
    return run.attempt.seconds - run.ledger.build_seconds - run.ledger.certificate_seconds


def make_record(
    problems: Mapping[str, Solvable], solvers: Iterable[Solver], options: dict[str, Any]
) -> dict[str, Any]:
    """Return the record, as plain values that JSON can hold."""
    versions = {"python": platform.python_version()}
    versions |= {name: importlib.metadata.version(name) for name in _PACKAGES}
    versions |= {entry.distribution or entry.module: entry.version for entry in solvers}
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "versions": versions,
        "hardware": hardware(),
        "options": options,
        "problems": {name: _described(problem) for name, problem in problems.items()},
    }


def hardware() -> dict[str, Any]:
    """Describe the machine, without naming it."""
    from threadpoolctl import threadpool_info

    lines = _PROCESSORS.read_text().splitlines() if _PROCESSORS.exists() else []
    models = (line.partition(": ")[2] for line in lines if line.startswith("model name"))
    return {
        "processor": next(models, platform.processor() or platform.machine()),
        "cores": os.cpu_count(),
        "system": platform.system(),
        "threads": max((pool["num_threads"] for pool in threadpool_info()), default=1),
    }


def _described(problem: Solvable) -> dict[str, Any]:
    if isinstance(problem, Declaration):
        return _described(source_of(problem).problem) | {"declaration": str(problem)}
    if isinstance(problem, cp.Problem):
        own = Compiled(problem).program
        parts = [own.q, own.c, *(getattr(M, name) for M in (own.P, own.A) for name in _STORED)]
        digest = hashlib.sha256(b"".join(np.asarray(part, "<f8").tobytes() for part in parts))
        model = f"A cone program of {len(own.c):,} rows and {len(own.q):,} unknowns"
        return {"model": model, "sha256": digest.hexdigest()}
    described: dict[str, Any] = {"model": repr(problem), "sha256": _data_hash(problem)}
    if isinstance(problem.kernel, str) and problem.kernel not in ("linear", "precomputed"):
        described["kernel"] = {
            name: getattr(problem, name) for name in ("gamma", "degree", "coef0")
        }
    return described


def _data_hash(problem: Problem) -> str:
    """Hash the shape, the nonzero entries, the signs or targets, and the costs."""
    X = problem.X
    lengths, columns, values = (hashlib.sha256() for _ in range(3))
    for rows in _in_pieces(X):
        piece = sp.csr_array(rows, copy=True)
        piece.sum_duplicates()
        piece.eliminate_zeros()
        lengths.update(np.diff(piece.indptr).astype("<i8"))
        columns.update(piece.indices.astype("<i8"))
        values.update(piece.data.astype("<f8"))
    digest = hashlib.sha256(
        str(X.shape[1]).encode() + lengths.digest() + columns.digest() + values.digest()
    )
    program = program_of(problem)
    labels = program.terms.signs if program.model.y is None else program.model.y
    labels = program.model.labels if program.is_joint else labels
    for vector in (labels, problem.costs):
        digest.update(np.array(vector, "<f8").tobytes())
    return digest.hexdigest()


def _in_pieces(X: Any) -> Iterator[Any]:
    if is_lazy(X):
        return (block.compute() for block in X.blocks)
    return (X[start : start + _PIECE_ROWS] for start in range(0, X.shape[0], _PIECE_ROWS))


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
