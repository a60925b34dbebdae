"""The loop over attempts, and the `Solution` that is made of the best one."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from svm_cvx.certificate.evaluation import Evaluation, best_of
from svm_cvx.core.answer import Answer
from svm_cvx.core.problem import Problem, data_of, program_of
from svm_cvx.core.program import OneClass, Program, row_margins, view_of
from svm_cvx.core.report import status_of
from svm_cvx.core.scoring import INLIER_LABELS, Predictor
from svm_cvx.core.solution import Attempt, Known, Record, Solution
from svm_cvx.data.arrays import Array, RowVector
from svm_cvx.models.nu import OneClassProblem
from svm_cvx.runtime import clock
from svm_cvx.solvers.entry import Ledger, NoPointError, Settings
from svm_cvx.solvers.transforms import Plan
from svm_cvx.solving.boundary import with_boundary_inside
from svm_cvx.solving.effort import is_affordable
from svm_cvx.solving.history import History
from svm_cvx.solving.plan import make_plans
from svm_cvx.solving.routes import Route, route_of

if TYPE_CHECKING:
    import pandas as pd

_TIGHTER = 0.1  # of tol, for a solve of our own, so that its gap hardly counts against an answer
_TIGHTEST = 1e-9  # but no tighter than this unless tol is, since rounding would defeat it
_ROOM_FOR_BOUNDARY = 0.01  # of tol; placing the boundary widens a gap by a few times
_LEAST_SECONDS = 10.0  # for that solve, however short the time limit of the solver is


@dataclass(frozen=True, kw_only=True)
class Outcome:
    """A plan, its record, and its answer as the route certified it."""

    plan: Plan
    route: Route
    attempt: Attempt
    evaluation: Evaluation | None  # None if no point came back
    ledger: Ledger
    failure: NoPointError | None = None  # which says why, and has any exception as its cause

    @property
    def error(self) -> float:
        return self.evaluation.error if self.evaluation else math.inf

    @property
    def objective(self) -> float:
        return self.evaluation.certificate.primal_objective if self.evaluation else math.inf


def attempt_of(
    plan: Plan, result: Evaluation | NoPointError, ledger: Ledger, *, rows: int, seconds: float
) -> Attempt:
    """Return the record that users see."""
    facts: dict[str, Any]
    if isinstance(result, NoPointError):
        facts = {"status": "failed", "solver_status": str(result), "relative_gap": math.nan}
    else:
        own = (result.unpolished or result).certificate
        facts = {
            "status": status_of(result.certificate),
            "solver_status": result.answer.status,
            "relative_gap": result.certificate.relative_gap,
            "solver_gap": own.relative_gap,
            "polished": result.unpolished is not None and not own.holds,
        }
    return Attempt(
        form=plan.form,
        solver=plan.solver.name,
        rows=rows,
        seconds=seconds,
        unit_scale=plan.unit_scale,
        iterations=ledger.iterations,
        extras=ledger.extras,
        **facts,
    )


def try_in_turn(
    program: Program,
    plans: Iterable[Plan],
    settings: Settings,
    polished: bool,
    history: History | None = None,
) -> list[Outcome]:
    routes: dict[bool, Route] = {}
    outcomes: list[Outcome] = []
    find_multipliers = partial(
        _optimal_multipliers, tol=settings.tol, seconds=settings.seconds_left
    )
    for plan in plans:
        if plan.monomials not in routes:
            routes[plan.monomials] = route_of(program.on_monomials if plan.monomials else program)
        route = routes[plan.monomials]
        if outcomes and not is_affordable(plan, route, settings):
            continue
        lacks_start = plan.monomials and settings.start and settings.start.w is None
        start = None if lacks_start else settings.start
        own = replace(settings, start=start, ledger=Ledger(), find_multipliers=find_multipliers)
        if history:
            evaluate = partial(route.mend_and_evaluate, tol=settings.tol)
            own = replace(own, listener=history.listener(plan.solver.name, own.ledger, evaluate))
        outcomes.append(_try(route, plan, own, polished))
        if outcomes[-1].attempt.status == "certified" or settings.expired:
            break
    return outcomes


def _try(route: Route, plan: Plan, settings: Settings, polished: bool) -> Outcome:
    began = clock.now()
    result: Evaluation | NoPointError
    try:
        result = route.solve(plan, settings, polished=polished)
        if isinstance(route.program.task, OneClass):
            result = _with_boundary_inside(route, plan, settings, polished, result)
    except NoPointError as error:
        result = error
    ledger = settings.ledger
    return Outcome(
        plan=plan,
        route=route,
        attempt=attempt_of(plan, result, ledger, rows=route.rows_seen, seconds=clock.now() - began),
        evaluation=result if isinstance(result, Evaluation) else None,
        ledger=ledger,
        failure=result if isinstance(result, NoPointError) else None,
    )


def _with_boundary_inside(
    route: Route, plan: Plan, settings: Settings, polished: bool, found: Evaluation
) -> Evaluation:
    """Certify the one-class model that will predict. If the gap has no room for it, solve on."""

    def placed(evaluation: Evaluation) -> Evaluation:
        began = clock.now()
        inside = route.evaluate(with_boundary_inside(route.program, evaluation), settings.tol)
        settings.ledger.certificate_seconds += clock.now() - began
        return replace(inside, unpolished=evaluation.unpolished)

    first = placed(found)
    if first.certificate.holds or not found.certificate.holds or settings.expired:
        return first
    closer = replace(settings, tol=_ROOM_FOR_BOUNDARY * settings.tol, start=found.answer)
    return best_of(first, placed(route.solve(plan, closer, polished=polished)))


def tighter(tol: float) -> float:
    """Return the tolerance of a solve whose multipliers will judge another's answer."""
    return max(_TIGHTER * tol, min(tol, _TIGHTEST))


def _optimal_multipliers(program: Program, *, tol: float, seconds: float) -> Answer:
    """Solve the problem ourselves, off the clock, for the alpha that gives the best lower bound."""
    began = clock.now()
    settings = Settings(tol=tighter(tol), deadline=began + max(seconds, _LEAST_SECONDS))
    outcomes = try_in_turn(program, make_plans(program, "auto", "auto", "auto"), settings, True)
    found = [outcome.evaluation for outcome in outcomes if outcome.evaluation]
    alpha = program.terms.zeros()
    multipliers = program.zero_multipliers()
    if found:
        best = max(found, key=lambda evaluation: evaluation.certificate.dual_objective)
        alpha = best.answer.alpha
        multipliers = dict(best.answer.multipliers)
    clock.forget_since(began)
    return Answer(w=None, b=0.0, alpha=alpha, multipliers=multipliers, borrowed_alpha=True)


def make_solution(
    problem: Problem,
    evaluation: Evaluation,
    *,
    b_interval: tuple[float, float],
    chosen: Attempt,
    attempts: list[Attempt],
    seconds: float,
    advice: str,
    history: "pd.DataFrame | None",
    known: Known = "all",
    slack: Array | None = None,
) -> Solution:
    """Package an answer. The result keeps no training rows but a kernel's support vectors."""
    program = program_of(problem)
    task = program.task
    answer = task.stated(evaluation.answer)
    implied = program.constraints.implied if program.constraints else ()
    record = Record(
        margins=row_margins(task, program.terms.targets, evaluation.answer, evaluation.margins),
        costs=problem.costs,
        signs=row_signs(program),
        piecewise_linear=program.loss.piecewise_linear,
        predictor=predictor_of(problem, answer),
        reported=answer.reported,
        advice=advice,
        view=view_of(task, evaluation.answer),
        known=known,
        slack=slack,
    )
    return Solution(
        w=None if program.features.kernel else answer.w,
        b=float(answer.b),
        alpha=answer.alpha,
        certificate=evaluation.certificate,
        form=chosen.form,
        solver=chosen.solver,
        solver_status=chosen.solver_status,
        attempts=tuple(attempts),
        seconds=seconds,
        b_interval=b_interval,
        multipliers={name: m for name, m in answer.multipliers.items() if name not in implied},
        history=history,
        _record=record,
    )


def row_signs(program: Program) -> RowVector:
    """Return what each row's stated alpha is multiplied by in w: its label, or else 1."""
    signs = program.terms.signs
    return signs[: program.rows.once.n] if program.rows.repeats else signs


def _classes(problem: Problem) -> Array | None:
    if isinstance(problem, OneClassProblem):
        return INLIER_LABELS
    return getattr(problem, "classes", None)


def predictor_of(problem: Problem, answer: Answer) -> Predictor:
    """Return what scores new rows for this stated answer."""
    program = program_of(problem)
    answered = program.as_answered(answer)
    kernel = answered.features.kernel
    if kernel:
        used = np.flatnonzero(answer.alpha)
        weights = (answer.alpha * row_signs(program))[used]
        references = kernel.references(problem.X)[used]
    else:
        weights = answer.weights
        references = None
    return Predictor(
        classes=_classes(problem),
        columns=program.rows.d,
        feature_names=data_of(problem).feature_names,
        weights=weights,
        b=answer.b,
        centre=answered.rows.centre,
        kernel=kernel,
        references=references,
        monomials=None if kernel else program.features.monomials,
    )
