"""Solving a cone program in turn on the solvers that can take it, and judging a point of one."""

import math
from collections.abc import Iterable
from typing import Any

import cvxpy as cp
import numpy as np

from svm_cvx.certificate.conic.proof import Proof, prove_given
from svm_cvx.certificate.infeasibility.rays import is_infeasible, is_unbounded
from svm_cvx.core.solution import Solution
from svm_cvx.errors import InfeasibleError, SolverFailedError, SVMError
from svm_cvx.runtime import clock
from svm_cvx.runtime.parallel import one_blas_thread
from svm_cvx.solvers.entry import Settings
from svm_cvx.solving.advice import no_point_error
from svm_cvx.solving.attempts import Outcome, try_in_turn
from svm_cvx.solving.programs.statements import Stated
from svm_cvx.solving.programs.workbench import ConicWorkbench, Proved
from svm_cvx.solving.request import Request

_NO_POINT = "Bring its numbers nearer to 1, or allow more time."


@np.errstate(all="ignore")
def solve_stated(stated: Stated, request: Request) -> Solution:
    """Try the solvers until a point is certified, and give the variables the best values."""
    began = clock.now()
    settings = request.settings()
    bench = ConicWorkbench(stated, request.reduce)
    outcomes = _attempts(bench, request.form, request.solver, settings)
    best = _best(bench, outcomes)
    solution, values = bench.solution(best, outcomes, settings, began=began, trace=request.trace)
    values.status = cp.OPTIMAL if solution.certificate.holds else cp.OPTIMAL_INACCURATE
    bench.statement.problem.unpack(values)
    return solution


@np.errstate(all="ignore")
def judge(bench: ConicWorkbench, values: Iterable[tuple[cp.Variable, Any]], tol: float) -> Proof:
    """Certify these values of some variables. The multipliers come from a solve of our own."""
    optimum = None
    try:
        found = _best(bench, _attempts(bench, "auto", "auto", Settings(tol=tol))).evaluation
        optimum = found.proof.dual if isinstance(found, Proved) else None
    except (InfeasibleError, SolverFailedError):
        pass  # which leaves no multipliers, and so no lower bound
    return prove_given(bench.compiled, list(values), optimum, tol)


def _attempts(bench: ConicWorkbench, form: str, solver: Any, settings: Settings) -> list[Outcome]:
    """Make them in turn. Raises as soon as a solver's claim that there is no optimum is proved."""
    statement = bench.statement
    outcomes = []
    claims = set()
    with one_blas_thread():
        for outcome in try_in_turn(bench.plans(form, solver), bench.solve, settings):
            outcomes.append(outcome)
            claim = _claim(outcome)
            if claim in claims or not claim or settings.expired:
                continue
            claims.add(claim)
            if is_infeasible(bench.compiled.program):
                names = f" {list(statement.named)}" if statement.noun != "program" else ""
                raise InfeasibleError(
                    f"The {statement.noun} is infeasible, and that is proved: no point satisfies "
                    f"its constraints{names}. Relax or remove one."
                )
            if is_unbounded(bench.compiled.program):
                raise SolverFailedError(
                    f"The {statement.noun} is unbounded, and that is proved: from a feasible "
                    "point, the objective improves for ever along a line. Add a penalty or a "
                    "constraint."
                )
    return outcomes


def _claim(outcome: Outcome) -> str | None:
    status = outcome.attempt.solver_status
    return status.removesuffix("_inaccurate") if status in cp.settings.INF_OR_UNB else None


def _best(bench: ConicWorkbench, outcomes: list[Outcome]) -> Outcome:
    """Once a solver has found no optimum, another's point counts only if it has both bounds."""

    def rank(outcome: Outcome) -> tuple[float, float]:
        return (
            outcome.evaluation.rank if isinstance(outcome.evaluation, Proved) else (math.inf,) * 2
        )

    best = min(outcomes, key=lambda outcome: (outcome.evaluation is None, rank(outcome)))
    claim = next(filter(None, map(_claim, outcomes)), None)
    if best.evaluation is None or (claim and best.error == math.inf):
        raise _without_point(bench, outcomes, claim) from getattr(best.failure, "__cause__", None)
    return best


def _without_point(bench: ConicWorkbench, outcomes: list[Outcome], claim: str | None) -> SVMError:
    advice = _NO_POINT
    if claim:
        advice = (
            f"The {bench.statement.noun} seems to be {claim.replace('_', ' ')}. That is a solver's "
            "word and is not proved, since very large or small numbers can make it say so too."
        )
    return no_point_error([outcome.attempt for outcome in outcomes], advice)
