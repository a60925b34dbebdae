"""`compare`: every form on every solver, and whether they agree."""

import itertools
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from svm_cvx.core.program import Program
from svm_cvx.core.solution import Solution
from svm_cvx.data import inputs
from svm_cvx.errors import InvalidProblemError
from svm_cvx.runtime.parallel import run_jobs
from svm_cvx.solving.plan import Reduce
from svm_cvx.solving.request import checked_request
from svm_cvx.studies.cells import (
    Solvable,
    distance_between,
    options_by_solver,
    plan_cells,
    program_behind,
    rows_of,
    run_cell,
    with_formulas,
)
from svm_cvx.studies.tables import Study

if TYPE_CHECKING:
    import pandas as pd


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Study):
    """The result of `compare`.

    Attributes
    ----------
    table : pandas.DataFrame
        One row per form and solver. `reported` is the objective that the solver claimed,
        `w_distance` is to the row with the smallest gap, `rows` is how many the solver saw, and
        `solver_gap` is the gap before any polish.
    solutions : dict
        By (form, solver), for the rows where a point came back.
    agree : bool
        Whether every form has a certified row, no lower bound exceeds an upper bound, and every
        two certified w lie within the sum of their distance bounds.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> svm_cvx.compare(problem, solvers=["piqp"]).table["status"].tolist()
    ['certified', 'certified', 'certified']
    """

    table: "pd.DataFrame"
    solutions: dict[tuple[str, str], Solution]
    agree: bool
    _verdict: str

    def _summary(self) -> str:
        return self._verdict


def compare(
    problem: Solvable,
    *,
    forms: Iterable[str] | None = None,
    solvers: Iterable[str] | None = None,
    tol: float = 1e-6,
    time_limit: float | None = 10.0,
    reduce: Reduce = "auto",
    polish: bool = False,
    n_jobs: int | None = None,
    solver_options: Mapping[str, Mapping[str, Any]] | None = None,
) -> Comparison:
    """Solve each form on each solver and check that the answers agree.

    Parameters
    ----------
    problem : SVCProblem or another problem, Declaration or cvxpy.Problem
        A CVXPY problem has the form "cone" and, if it is shaped like an SVM, the usual three. Each
        row's proof is of the problem as it was written, whose variables are left as they are.
    forms, solvers : list of str, optional
        By default, all that are installed and can take the problem, but for "libsvm" and
        "liblinear".
    tol, reduce, polish
        As in `solve`. Polish is off, since it would make all rows agree whatever the solvers did.
        "auto" collapses only from 2,000 rows, and never for those two or a registered function.
    time_limit : float
        Seconds for each row. A solver that crashes or runs out of time is still a row.
    n_jobs : int, optional
        How many rows to run at once, through joblib.
    solver_options : dict, optional
        A dict of options for each solver that it names.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> svm_cvx.compare(problem, solvers=["clarabel", "osqp"]).agree
    True
    """
    import pandas as pd

    program = program_behind(problem)
    polish = inputs.as_flag("polish", polish)
    checked_request(tol=tol, time_limit=time_limit)
    plans = plan_cells(problem, forms, solvers, reduce)
    listed = options_by_solver(solver_options, (plan.solver for plan in plans))
    if any(len(variants) > 1 for variants in listed.values()):
        raise InvalidProblemError(
            "compare takes one dict of options for a solver. benchmark takes a list."
        )
    options = {name: variants[0] for name, variants in listed.items()}
    tasks = [(problem, p, tol, time_limit, polish, options.get(p.solver.name)) for p in plans]
    results = run_jobs(run_cell, tasks, [1] * len(tasks), n_jobs)

    solutions = {(r.attempt.form, r.attempt.solver): r.solution for r in results if r.solution}
    table = pd.DataFrame(rows_of(problem, results))
    compared = list(dict.fromkeys(plan.form for plan in plans))
    fault = _disagreement(program, compared, list(solutions.values()))
    verdict = fault or _agreement(compared, table)
    if program and with_formulas(problem):
        verdict += _collapses(table, program.rows.n)
    return Comparison(table=table, solutions=solutions, agree=fault is None, _verdict=verdict)


def _disagreement(
    program: Program | None, forms: list[str], solutions: list[Solution]
) -> str | None:
    certified = [solution for solution in solutions if solution.certificate.holds]
    if missing := [form for form in forms if all(s.form != form for s in certified)]:
        return f"No agreement shown: no solver certified the {' or the '.join(missing)} form."
    if max(s.certificate.dual_objective for s in solutions) > min(s.objective for s in solutions):
        return "The rows disagree: one's lower bound exceeds another's upper bound."
    for first, second in itertools.combinations(certified, 2):
        allowed = first.certificate.w_distance_bound + second.certificate.w_distance_bound
        if distance_between(program, first, second) > allowed:
            return f"The rows disagree: w differs between {first.solver} and {second.solver}."
    return None


def _agreement(forms: list[str], table: "pd.DataFrame") -> str:
    certified = table[table["status"] == "certified"]
    subject = {
        1: f"The rows of the {forms[0]} form",
        2: "Both forms",
        3: "All three forms",
        4: "The program and its three forms",
    }
    return (
        f"{subject[len(forms)]} agree: the optimum is {certified['primal_objective'].min():.9g}, "
        f"and {len(certified)} of {len(table)} rows are certified."
    )


def _collapses(table: "pd.DataFrame", rows: int) -> str:
    """Warn where some solvers saw a collapsed problem and others the whole one."""
    collapsed = table[table["rows"] < rows]
    whole = table[(table["rows"] == rows) & ~table["solver"].isin(collapsed["solver"])]
    if collapsed.empty or whole.empty:
        return ""
    return (
        f" {', '.join(whole['solver'].unique())} got all {rows:,} rows, but the other solvers got "
        f"a collapsed problem of at most {collapsed['rows'].max():,}. For a fair race, pass "
        "reduce=False or use benchmark."
    )
