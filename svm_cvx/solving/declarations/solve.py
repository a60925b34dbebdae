"""Solving a `Declaration` as it stands, on the solvers that can take it."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.reductions.solvers.defines import SOLVER_MAP_CONIC, SOLVER_MAP_QP

from svm_cvx.certificate.evaluation import Evaluation
from svm_cvx.certificate.infeasibility.dual_ray import is_infeasible
from svm_cvx.core.conic import cones_of
from svm_cvx.core.problem import program_of
from svm_cvx.core.solution import PASSED, Solution
from svm_cvx.errors import InfeasibleError, InvalidProblemError, SVMError, UnsupportedError
from svm_cvx.runtime import clock
from svm_cvx.solvers.cvxpy_solvers import CvxpyRun
from svm_cvx.solvers.entry import NoPointError, Settings, Solver
from svm_cvx.solvers.registry import SOLVERS, find_solver
from svm_cvx.solvers.transforms import Plan, crashes_as_failures
from svm_cvx.solving.advice import no_point_error
from svm_cvx.solving.attempts import Outcome, package, try_in_turn
from svm_cvx.solving.declarations.check import Check, ConeProgram, check, conclude_check
from svm_cvx.solving.declarations.declaration import Declaration, source_of
from svm_cvx.solving.declarations.reading import Reading, read_declared
from svm_cvx.solving.history import History
from svm_cvx.solving.plan import Reduce, require_valid_reduce

_AUTOMATIC = ("clarabel", "piqp", "ecos", "scs")  # the interior-point solvers come first

_ADVICE = (
    "A declaration is solved in your own units, so bring its numbers near 1, or try another "
    "solver. If the optimum is 0, add a constant to the objective, since the gap is relative."
)


def require_solvable(declaration: Declaration, forms: Iterable[str], reduce: Reduce) -> None:
    """Refuse a declaration that gives no model or cannot be checked, and options that it lacks."""
    own_form = source_of(declaration).form
    program = declaration.program
    if other := [form for form in forms if form != own_form]:
        raise UnsupportedError(
            f"This declaration is the {own_form} form, and cannot be solved as the {other[0]}."
        )
    require_valid_reduce(reduce)
    if reduce is True:
        raise UnsupportedError(
            "A declaration cannot be collapsed, since its rows may have changed. If only the part "
            "in w and b did, use SVCProblem(penalty=..., constraints=...)."
        )
    if program.is_mixed_integer():
        raise UnsupportedError(
            "The 0/1 loss is not convex, so its declaration has no KKT conditions to check. Use "
            "solve(problem), or declaration.program.solve()."
        )
    needed = "alpha" if own_form == "dual" else "w"
    if needed not in declaration.variables:
        raise InvalidProblemError(f"The declaration no longer uses {needed}, so it gives no model.")
    if unset := [parameter.name() for parameter in program.parameters() if parameter.value is None]:
        raise InvalidProblemError(f"The parameter {unset[0]!r} has no value. Give it one.")


class DeclaredSolvers:
    """The registry, as it looks to one declaration."""

    def __init__(self, declaration: Declaration) -> None:
        self._form = source_of(declaration).form
        objective = declaration.program.objective
        to_minimise = objective.expr if objective.NAME == "minimize" else -objective.expr
        self._cones = cones_of(to_minimise, declaration.program.constraints)

    def able(self) -> list[Solver]:
        """Return the installed solvers that can take it."""
        return [
            entry for entry in SOLVERS.values() if entry.installed and not self.objection(entry)
        ]

    def automatic(self) -> list[Solver]:
        """Return those that "auto" tries, in order."""
        by_name = {entry.name: entry for entry in self.able()}
        return [by_name[name] for name in _AUTOMATIC if name in by_name]

    def named(self, solver: str | Solver) -> Solver:
        """Return this solver, or refuse it and name those that can."""
        entry = find_solver(solver)
        if reason := self.objection(entry):
            able = ", ".join(sorted(other.name for other in self.able()))
            raise UnsupportedError(
                f"{entry.name} cannot solve {reason}. Installed solvers that can: {able}."
            )
        return entry

    def objection(self, entry: Solver) -> str | None:
        """Name what this solver cannot take, if anything."""
        if not entry.takes_declarations:
            return "a declaration, which needs a CVXPY solver that takes one"
        if self._form not in entry.forms:
            return f"the {self._form} form, only the {' or '.join(entry.forms)}"
        if missing := self._cones - (entry.cones or frozenset()):
            return f"this declaration, which needs the {min(missing)} cone"
        return None


@dataclass(frozen=True, kw_only=True)
class _Checked(Evaluation):
    """A solver's point of a declaration, and the model that was read off it."""

    reading: Reading
    values: Any  # CVXPY's `Solution` of the declaration's program
    check: Check

    @cached_property
    def error(self) -> float:
        return self.check.error


def solve_declared(
    declaration: Declaration, solvers: Iterable[Solver], settings: Settings, *, trace: bool
) -> Solution:
    """Try the solvers until one's point passes, and give the variables the best point's values."""
    began = clock.now()
    plans = (Plan(form=source_of(declaration).form, solver=solver) for solver in solvers)
    outcomes = []
    for outcome in try_in_turn(plans, partial(attempt_declared, declaration), settings):
        outcomes.append(outcome)
        if "infeasible" in outcome.attempt.solver_status and not settings.expired:
            _raise_if_infeasible(declaration)

    # Once a solver has found no optimum, another's rough point is not worth returning.
    best = min(outcomes, key=lambda outcome: (outcome.evaluation is None, outcome.error))
    claims = (outcome.attempt.solver_status for outcome in outcomes)
    claim = next((claim for claim in claims if claim in cp.settings.INF_OR_UNB), None)
    if not isinstance(best.evaluation, _Checked) or (claim and best.attempt.status not in PASSED):
        raise _without_point(outcomes, claim) from getattr(best.failure, "__cause__", None)
    declaration.program.unpack(best.evaluation.values)
    return package_declared(declaration, best, outcomes, began=began, trace=trace)


def attempt_declared(declaration: Declaration, plan: Plan, settings: Settings) -> Evaluation:
    """Run one solver, and check its point. The declaration's variables are left as they are."""
    run = plan.solver.run
    assert isinstance(run, CvxpyRun)
    ledger = settings.ledger
    ledger.rows = program_of(source_of(declaration).problem).rows.n
    with crashes_as_failures(settings):
        with ledger.building():
            conic = ConeProgram(declaration.program, quadratic=_takes_squares(run.solver))
        status = run.run(conic.for_solver, settings)

        began = clock.now()
        point = conic.solved_point()
        if not (np.isfinite(point.x).all() and np.isfinite(point.y).all()):
            raise NoPointError(f"{status}, but not finite")
        checked = check(conic, point)
        values = conic.in_users_terms(point, conic.for_solver.solution.opt_val)
        ledger.certificate_seconds += clock.now() - began

    reading, margins = read_declared(declaration, values)
    return _Checked(
        answer=replace(reading.answer, status=status, reported=float(values.opt_val)),
        certificate=conclude_check(checked, settings.tol),
        margins=margins,
        penalty=math.nan,
        reading=reading,
        values=values,
        check=checked,
    )


def package_declared(
    declaration: Declaration,
    chosen: Outcome,
    outcomes: list[Outcome],
    *,
    began: float,
    trace: bool = False,
) -> Solution:
    """Return the `Solution` of a try that has a point."""
    evaluation = chosen.evaluation
    assert isinstance(evaluation, _Checked)
    history = History(began, [outcome.ledger for outcome in outcomes]) if trace else None
    reading = evaluation.reading
    return package(
        program_of(source_of(declaration).problem),
        evaluation,
        chosen,
        outcomes,
        {"advice": _ADVICE, "known": reading.known, "slack": reading.slack},
        b_interval=(evaluation.answer.b, evaluation.answer.b),
        seconds=clock.now() - began,
        history=history.table(evaluation.certificate) if history else None,
    )


def _takes_squares(solver: Any) -> bool:
    """Say whether a CVXPY solver, or the one of this name, takes a quadratic objective."""
    if isinstance(solver, str):
        solver = SOLVER_MAP_QP.get(solver) or SOLVER_MAP_CONIC[solver]
    return bool(solver.supports_quad_obj())


def _raise_if_infeasible(declaration: Declaration) -> None:
    if is_infeasible(declaration.program.constraints):
        raise InfeasibleError(
            "The declaration is infeasible: no point satisfies the constraints "
            f"{list(declaration.constraints)}. Relax or remove one."
        )


def _without_point(outcomes: list[Outcome], claim: str | None) -> SVMError:
    advice = _ADVICE
    if claim:
        advice = (
            f"The declaration seems to be {claim.removesuffix('_inaccurate').replace('_', ' ')}. "
            "That is a solver's word and is not proved, since very large or small numbers can "
            "make it say so too."
        )
    return no_point_error([outcome.attempt for outcome in outcomes], advice)
