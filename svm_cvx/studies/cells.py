"""One cell of a comparison or a benchmark: a form on a solver, with no fallback, and its row."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace
from typing import Any, TypeAlias

import cvxpy as cp
import numpy as np

from svm_cvx.core.answer import Answer
from svm_cvx.core.problem import Problem, program_of
from svm_cvx.core.program import Program
from svm_cvx.core.solution import CERTIFIED, Attempt, Solution, answer_of, record_of
from svm_cvx.data.arrays import Array
from svm_cvx.errors import InvalidProblemError
from svm_cvx.runtime import clock
from svm_cvx.solvers.entry import Ledger, Solver
from svm_cvx.solvers.registry import find_solver
from svm_cvx.solvers.transforms import Plan
from svm_cvx.solving.attempts import try_in_turn
from svm_cvx.solving.batch import solve_by_plans
from svm_cvx.solving.declarations.declaration import Declaration, source_of
from svm_cvx.solving.history import Race
from svm_cvx.solving.plan import (
    Reduce,
    able_solvers,
    as_it_is,
    make_plans,
    reduce_for,
    require_able,
    should_collapse,
    starts_on_monomials,
)
from svm_cvx.solving.programs.workbench import ConicWorkbench
from svm_cvx.solving.request import checked_options, checked_request

Solvable: TypeAlias = Problem | Declaration | cp.Problem


_FEWEST_ROWS_TO_COLLAPSE = 2_000  # with fewer, every solver is quick enough on all of them
_FIGURES = (
    "reported",
    "primal_objective",
    "dual_objective",
    "relative_gap",
    "kkt_max",
    "w_distance",
)


@dataclass(frozen=True, kw_only=True)
class CellResult:
    """What came of a cell. There is no solution if no point came back."""

    solution: Solution | None
    attempt: Attempt
    ledger: Ledger


def plan_cells(
    problem: Solvable, forms: Iterable[str] | None, solvers: Iterable[str] | None, reduce: Reduce
) -> list[Plan]:
    """Return a plan for each form and solver. A named one that cannot take part is refused."""
    chosen = None if forms is None else names_of("forms", forms)
    named = None if solvers is None else named_solvers(solvers)
    if program := with_formulas(problem):
        return _plans(program, chosen, named, reduce)
    return ConicWorkbench(problem, reduce).cells(chosen, named)


def with_formulas(problem: Solvable) -> Program | None:
    """Return the program of a problem of ours, unless it is solved as a cone program."""
    if isinstance(problem, Declaration | cp.Problem) or program_of(problem).is_written:
        return None
    return program_of(problem)


def program_behind(problem: Solvable) -> Program | None:
    """Return the program of a problem of ours, or of the one that a declaration came from."""
    source = source_of(problem).problem if isinstance(problem, Declaration) else problem
    return None if isinstance(source, cp.Problem) else program_of(source)


def names_of(argument: str, given: Iterable[str]) -> list[str]:
    """Return the distinct names in an argument that is one name or several."""
    names = [given] if isinstance(given, str) else list(dict.fromkeys(given))
    if not names:
        raise InvalidProblemError(f"{argument} is empty. Name some, or leave it out for all.")
    return names


def named_solvers(names: Iterable[str]) -> list[Solver]:
    """Return the distinct solvers of these names."""
    by_name = {entry.name: entry for entry in map(find_solver, names_of("solvers", names))}
    return list(by_name.values())


def options_by_solver(given: Any, solvers: Iterable[Solver]) -> dict[str, list[dict[str, Any]]]:
    """Check each solver's options, or list of them, and return a list for each one that has any."""
    by_name = {solver.name: solver for solver in solvers}
    given = {} if given is None else given
    if not isinstance(given, Mapping) or not all(str(name).lower() in by_name for name in given):
        raise InvalidProblemError(
            "solver_options must be a dict of each solver's own options, under its name, not "
            f"{given!r}. The solvers compared are {', '.join(by_name)}."
        )
    return {
        name.lower(): [
            checked_options(options, by_name[name.lower()])
            for options in (own if isinstance(own, list) and own else [own])
        ]
        for name, own in given.items()
    }


def run_cell(
    problem: Solvable,
    plan: Plan,
    tol: float,
    time_limit: float | None,
    polish: bool = False,
    options: Mapping[str, Any] | None = None,
    *,
    is_race: bool = False,
) -> CellResult:
    """Run one plan, with these options for its solver. A race ends at a certified iterate."""
    request = checked_request(tol=tol, time_limit=time_limit, polish=polish)
    settings = replace(request.settings(program_behind(problem)), options=options or {})
    began = clock.now()
    if program := with_formulas(problem):
        race = Race(began) if is_race else None
        solution, outcomes = solve_by_plans(
            program, [plan], settings, began=began, estimate=False, history=race
        )
        tried = outcomes[0]
    else:
        bench = ConicWorkbench(problem)
        [tried] = try_in_turn([plan], bench.solve, settings)
        solution = None
        if tried.evaluation:
            solution, _ = bench.solution(tried, [tried], settings, began=began)
    return CellResult(solution=solution, attempt=tried.attempt, ledger=tried.ledger)


def rows_of(problem: Solvable, results: list[CellResult]) -> list[dict[str, Any]]:
    """Return the row of each result. Distances are to the one with the smallest gap."""
    solutions = [result.solution for result in results if result.solution]
    best = min(solutions, key=_rank, default=None)
    return [_row(program_behind(problem), result, best) for result in results]


def distance_between(program: Program | None, first: Solution, second: Solution) -> float:
    """Return the distance between two solutions' w, or NaN if their rows do not give it."""
    if program is None or not len(first.alpha):
        return math.nan
    if program.features.scored and program.features.scored.further.shape[0]:
        return math.nan
    return weight_distance(program, answer_of(first), record_of(first).margins, second)


def _plans(
    program: Program, forms: list[str] | None, named: list[Solver] | None, reduce: Reduce
) -> list[Plan]:
    monomials = starts_on_monomials(program, reduce)
    solved = program.on_monomials if monomials else program
    chosen = forms or solved.forms
    for form in chosen:
        solved.require_form(form)
    if named is None:
        make_plans(solved, "auto", "auto", reduce)  # explains itself if no solver can
    entries = named or able_solvers(solved, chosen)

    def keeps_kernel(entry: Solver) -> bool:
        return entry.is_peer and reduce is not True

    def plan_for(form: str, entry: Solver) -> Plan:
        # Someone else's code is compared on the problem as it is, unless the user says otherwise.
        is_whole = reduce == "auto" and (entry.is_function or entry.is_peer)
        own_reduce = as_it_is(solved) if is_whole else reduce_for(entry, solved, reduce)
        collapse = should_collapse(solved, own_reduce, _FEWEST_ROWS_TO_COLLAPSE)
        on_monomials = monomials and not keeps_kernel(entry)
        return Plan(form=form, solver=entry, monomials=on_monomials, collapse=collapse)

    for entry in entries:
        require_able(entry, program if keeps_kernel(entry) else solved, chosen)
    for form in forms or ():
        if not any(form in entry.forms for entry in entries):
            require_able(entries[0] if entries else find_solver("clarabel"), solved, [form])
    return [plan_for(form, entry) for form in chosen for entry in entries if form in entry.forms]


def _rank(solution: Solution) -> tuple[bool, float]:
    return solution.status != CERTIFIED, abs(solution.certificate.relative_gap)


def _row(program: Program | None, result: CellResult, best: Solution | None) -> dict[str, Any]:
    attempt = result.attempt
    figures = dict.fromkeys(_FIGURES, math.nan)
    if result.solution and best:
        proof = result.solution.certificate
        figures.update(
            reported=record_of(result.solution).reported,
            primal_objective=proof.primal_objective,
            dual_objective=proof.dual_objective,
            relative_gap=proof.relative_gap,
            kkt_max=max(proof.kkt.values(), default=math.nan),
            w_distance=distance_between(program, result.solution, best),
        )
    return {
        "form": attempt.form,
        "solver": attempt.solver,
        "solver_status": attempt.solver_status,
        "status": attempt.status,
        **figures,
        "rows": attempt.rows,
        "seconds": attempt.seconds,
        "iterations": math.nan if attempt.iterations is None else attempt.iterations,
        "solver_gap": attempt.solver_gap,
    }


@np.errstate(all="ignore")
def weight_distance(program: Program, answer: Answer, margins: Array, other: Solution) -> float:
    """Return the distance between two w, which with a kernel is in feature space.

    The first answer and its margins are stated ones, as a solution's are.
    """
    other_w = answer_of(other).w
    if answer.w is not None and other_w is not None:
        return float(np.linalg.norm(answer.w - other_w))
    if program.is_joint:
        change = program.coefficients(answer.alpha - other.alpha)
        return float(np.sqrt(max(float(np.vdot(change, program.gram.product(change))), 0.0)))
    # K (alpha y) is each row's x.w, so this needs no kernel values.
    signs = program.row_signs
    view = record_of(other).view
    other_products = view.products(record_of(other).margins, signs, other.b)
    changes = view.products(margins, signs, answer.b) - other_products
    square = (signs * (answer.alpha - other.alpha)) @ changes
    return float(np.sqrt(max(square, 0.0)))
