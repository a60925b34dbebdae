"""`compare`: every form on every solver, and whether they agree."""

import itertools
import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from svm_cvx.data import clock, inputs
from svm_cvx.errors import InvalidProblemError
from svm_cvx.forms.catalogue import forms_of, require_form
from svm_cvx.model.instance import Instance
from svm_cvx.pipeline.abilities import able_solvers, require_able
from svm_cvx.pipeline.attempts import try_plans
from svm_cvx.pipeline.jobs import run_jobs
from svm_cvx.pipeline.plan import Reduce, make_plans, should_collapse
from svm_cvx.pipeline.polynomials import starts_on_monomials
from svm_cvx.pipeline.solution import Attempt, Solution, answer_of, record_of
from svm_cvx.pipeline.solve import make_settings
from svm_cvx.problems.svc import SVCProblem, instance_of
from svm_cvx.solvers.registry import find_solver
from svm_cvx.solvers.run import Plan
from svm_cvx.studies.distance import weight_distance
from svm_cvx.studies.tables import Study

if TYPE_CHECKING:
    import pandas as pd

_FEWEST_ROWS_TO_COLLAPSE = 2_000  # with fewer, every solver is quick enough on all of them
_FIGURES = (
    "reported",
    "primal_objective",
    "dual_objective",
    "relative_gap",
    "kkt_max",
    "w_distance",
)


@dataclass(frozen=True, eq=False, repr=False)
class Comparison(Study):
    """The result of `compare`.

    Attributes
    ----------
    table : pandas.DataFrame
        One row per form and solver. `reported` is the objective that the solver claimed,
        `w_distance` is to the row with the smallest gap, and `rows` is how many the solver saw.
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
    problem: SVCProblem,
    *,
    forms: Iterable[str] | None = None,
    solvers: Iterable[str] | None = None,
    tol: float = 1e-6,
    time_limit: float | None = 10.0,
    reduce: Reduce = "auto",
    polish: bool = False,
    n_jobs: int | None = None,
) -> Comparison:
    """Solve each form on each solver and check that the answers agree.

    Parameters
    ----------
    problem : SVCProblem
    forms, solvers : list of str, optional
        By default, all that are installed and can take the problem.
    tol, reduce, polish
        As in `solve`. Polish is off, since it would make all rows agree whatever the solvers did,
        and "auto" collapses only from 2,000 rows.
    time_limit : float
        Seconds for each row. A solver that crashes or runs out of time is still a row.
    n_jobs : int, optional
        How many rows to run at once, through joblib.

    Examples
    --------
    >>> problem = svm_cvx.SVCProblem([[0], [1], [3], [5]], [0, 0, 1, 1])
    >>> svm_cvx.compare(problem, solvers=["clarabel", "osqp"]).agree
    True
    """
    import pandas as pd

    instance = instance_of(problem)
    polish = inputs.as_flag("polish", polish)
    make_settings(instance, tol, time_limit)
    plans = _plans(instance, forms, solvers, reduce)
    tasks = [(problem, plan, tol, time_limit, polish) for plan in plans]
    results = run_jobs(_run, tasks, n_jobs, len(tasks))
    solutions = {(a.form, a.solver): solution for solution, a in results if solution}
    best = min(solutions.values(), key=_rank, default=None)
    table = pd.DataFrame(_row(instance, solution, attempt, best) for solution, attempt in results)
    compared = list(dict.fromkeys(plan.form for plan in plans))
    fault = _disagreement(instance, compared, list(solutions.values()))
    return Comparison(
        table=table,
        solutions=solutions,
        agree=fault is None,
        _verdict=fault or _agreement(compared, table),
    )


def _plans(
    instance: Instance, forms: Iterable[str] | None, solvers: Iterable[str] | None, reduce: Reduce
) -> list[Plan]:
    monomials = starts_on_monomials(instance, reduce)
    instance = instance.on_monomials if monomials else instance
    chosen = forms_of(instance) if forms is None else _names("forms", forms)
    for form in chosen:
        require_form(instance, form)
    if solvers is None:
        make_plans(instance, "auto", "auto", reduce)  # explains itself if no solver can
        entries = able_solvers(instance, chosen)
    else:
        by_name = {entry.name: entry for entry in map(find_solver, _names("solvers", solvers))}
        entries = list(by_name.values())
    for entry in entries:
        require_able(entry, instance, chosen)
    for form in chosen if forms is not None else ():
        if not any(form in entry.forms for entry in entries):
            require_able(entries[0] if entries else find_solver("clarabel"), instance, [form])
    collapse = should_collapse(instance, reduce, _FEWEST_ROWS_TO_COLLAPSE)
    return [
        Plan(form=form, solver=entry, monomials=monomials, collapse=collapse)
        for form in chosen
        for entry in entries
        if form in entry.forms
    ]


def _names(argument: str, given: Iterable[str]) -> list[str]:
    names = [given] if isinstance(given, str) else list(dict.fromkeys(given))
    if not names:
        raise InvalidProblemError(f"{argument} is empty. Name some, or leave it out for all.")
    return names


def _run(
    problem: SVCProblem, plan: Plan, tol: float, time_limit: float | None, polish: bool
) -> tuple[Solution | None, Attempt]:
    settings = make_settings(instance_of(problem), tol, time_limit)
    began = clock.now()
    solution, attempts = try_plans(
        problem, [plan], settings, polished=polish, began=began, stand_in=False
    )
    return solution, attempts[0]


def _rank(solution: Solution) -> tuple[bool, float]:
    return not solution.certificate.holds, abs(solution.certificate.relative_gap)


def _row(
    instance: Instance, solution: Solution | None, attempt: Attempt, best: Solution | None
) -> dict[str, Any]:
    figures = dict.fromkeys(_FIGURES, math.nan)
    if solution and best:
        proof = solution.certificate
        figures.update(
            reported=record_of(solution).reported,
            primal_objective=proof.primal_objective,
            dual_objective=proof.dual_objective,
            relative_gap=proof.relative_gap,
            kkt_max=max(proof.kkt.values(), default=math.nan),
            w_distance=_distance(instance, solution, best),
        )
    return {
        "form": attempt.form,
        "solver": attempt.solver,
        "solver_status": attempt.solver_status,
        "status": attempt.status,
        **figures,
        "rows": attempt.rows,
        "seconds": attempt.seconds,
    }


def _distance(instance: Instance, first: Solution, second: Solution) -> float:
    return weight_distance(instance.terms.signs, answer_of(first), first.margins, second)


def _disagreement(instance: Instance, forms: list[str], solutions: list[Solution]) -> str | None:
    certified = [solution for solution in solutions if solution.certificate.holds]
    if missing := [form for form in forms if all(s.form != form for s in certified)]:
        return f"No agreement shown: no solver certified the {' or the '.join(missing)} form."
    if max(s.certificate.dual_objective for s in solutions) > min(s.objective for s in solutions):
        return "The rows disagree: one's lower bound exceeds another's upper bound."
    for first, second in itertools.combinations(certified, 2):
        allowed = first.certificate.w_distance_bound + second.certificate.w_distance_bound
        if _distance(instance, first, second) > allowed:
            return f"The rows disagree: w differs between {first.solver} and {second.solver}."
    return None


def _agreement(forms: list[str], table: "pd.DataFrame") -> str:
    certified = table[table["status"] == "certified"]
    subject = {1: f"The rows of the {forms[0]} form", 2: "Both forms", 3: "All three forms"}
    return (
        f"{subject[len(forms)]} agree: the optimum is {certified['primal_objective'].min():.9g}, "
        f"and {len(certified)} of {len(table)} rows are certified."
    )
