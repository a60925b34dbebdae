"""Trying plans in turn until a certificate holds, and keeping the record of each."""

import math
from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import dataclass, replace

import numpy as np

from svm_cvx.certificate.evaluation import Evaluation
from svm_cvx.certificate.infeasibility.contradiction import require_consistent
from svm_cvx.certificate.report import status_of
from svm_cvx.data import clock
from svm_cvx.data.arrays import Array
from svm_cvx.data.threads import one_blas_thread
from svm_cvx.model.instance import Instance
from svm_cvx.pipeline.advice import advice_on
from svm_cvx.pipeline.effort import is_affordable
from svm_cvx.pipeline.packaging import make_solution
from svm_cvx.pipeline.routes import Route, route_of
from svm_cvx.pipeline.solution import Attempt, Solution
from svm_cvx.pipeline.stand_in import CONSTANT, STAND_IN, as_answer, best_constant, objective_in_use
from svm_cvx.polish.intercept import Interval, is_pinned, optimal_intercepts
from svm_cvx.problems.svc import SVCProblem, instance_of
from svm_cvx.solvers.entry import TIME_LIMIT, NoPointError, Settings
from svm_cvx.solvers.run import Plan

_THREADED_ENTRIES = 20_000_000  # from here on, passes over X outweigh the small BLAS calls


@dataclass(frozen=True, kw_only=True)
class _Outcome:
    plan: Plan
    route: Route
    attempt: Attempt
    evaluation: Evaluation | None  # None if no point came back

    @property
    def error(self) -> float:
        return self.evaluation.error if self.evaluation else math.inf

    @property
    def objective(self) -> float:
        return self.evaluation.certificate.primal_objective if self.evaluation else math.inf


def try_plans(
    problem: SVCProblem,
    plans: Iterable[Plan],
    settings: Settings,
    *,
    polished: bool,
    began: float,
    stand_in: bool = True,
    automatic: bool = False,
) -> tuple[Solution | None, list[Attempt]]:
    """Return the best solution, if any, and the record of attempts.

    With `stand_in`, the smoothed start competes with the solvers' answers when time runs out. If
    the choice of solver is `automatic`, so does the best constant, whenever no answer is certified.
    """
    instance = instance_of(problem)
    entries = instance.rows.n * instance.features.width(instance.rows)
    with nullcontext() if entries > _THREADED_ENTRIES else one_blas_thread():
        require_consistent(instance, settings.deadline)
        outcomes = _try_in_turn(instance, plans, settings, polished)

    is_certified = outcomes[-1].attempt.status == "certified"
    if stand_in and settings.expired and not is_certified:
        estimate = _stand_in(outcomes, outcomes[-1].route.first_estimate, TIME_LIMIT, settings.tol)
        if all(estimate.error < outcome.error for outcome in outcomes if outcome.evaluation):
            outcomes.append(estimate)
    candidates = [outcome for outcome in outcomes if outcome.evaluation]
    if automatic and not is_certified and (constant := _better_constant(outcomes, settings)):
        outcomes.append(constant)
        candidates = [outcome for outcome in outcomes if outcome.objective <= constant.objective]
    attempts = [outcome.attempt for outcome in outcomes]
    if not candidates:
        return None, attempts

    chosen = min(candidates, key=_rank)
    assert chosen.evaluation
    best, b_interval = _centre_intercept(chosen.route, chosen.evaluation, settings.tol)
    solution = make_solution(
        problem,
        best,
        b_interval=b_interval,
        chosen=chosen.attempt,
        attempts=attempts,
        seconds=clock.now() - began,
        advice=advice_on(instance, best.certificate, settings, automatic=automatic),
    )
    return solution, attempts


def _try_in_turn(
    instance: Instance, plans: Iterable[Plan], settings: Settings, polished: bool
) -> list[_Outcome]:
    routes: dict[bool, Route] = {}
    outcomes: list[_Outcome] = []
    for plan in plans:
        if plan.monomials not in routes:
            routes[plan.monomials] = route_of(instance.on_monomials if plan.monomials else instance)
        route = routes[plan.monomials]
        if outcomes and not is_affordable(plan, route, settings):
            continue
        lacks_start = plan.monomials and settings.start and settings.start.w is None
        own = replace(settings, start=None) if lacks_start else settings
        outcomes.append(_try(route, plan, own, polished))
        if outcomes[-1].attempt.status == "certified" or settings.expired:
            break
    return outcomes


def _try(route: Route, plan: Plan, settings: Settings, polished: bool) -> _Outcome:
    began = clock.now()
    evaluation = None
    try:
        evaluation = route.solve(plan, settings, polished=polished)
    except NoPointError as error:
        failure = str(error)
    attempt = _record(plan, evaluation, rows=route.rows_seen, seconds=clock.now() - began)
    if evaluation is None:
        attempt = replace(attempt, solver_status=failure)
    return _Outcome(plan=plan, route=route, attempt=attempt, evaluation=evaluation)


def _rank(outcome: _Outcome) -> tuple[float, float]:
    """Order answers by their certificate error and, where no lower bound is known, by objective."""
    return outcome.error, outcome.objective


def _record(plan: Plan, evaluation: Evaluation | None, *, rows: int, seconds: float) -> Attempt:
    return Attempt(
        form=plan.form,
        solver=plan.solver.name,
        status=status_of(evaluation.certificate) if evaluation else "failed",
        solver_status=evaluation.answer.status if evaluation else "",
        relative_gap=evaluation.certificate.relative_gap if evaluation else math.nan,
        rows=rows,
        seconds=seconds,
        unit_scale=plan.unit_scale,
    )


def _stand_in(outcomes: list[_Outcome], z: Array, status: str, tol: float) -> _Outcome:
    """Certify z = (w, b), which no solver gave, on the route of the last attempt."""
    last = outcomes[-1]
    instance = last.route.instance
    rivals = [outcome.evaluation for outcome in outcomes if outcome.evaluation]
    evaluation = last.route.evaluate(as_answer(instance, z, status, rivals), tol)
    attempt = _record(outcomes[0].plan, evaluation, rows=instance.rows.n, seconds=0.0)
    return replace(last, attempt=replace(attempt, solver=STAND_IN), evaluation=evaluation)


def _better_constant(outcomes: list[_Outcome], settings: Settings) -> _Outcome | None:
    """Return the best constant, if it is feasible and beats the answer that would be chosen."""
    instance = outcomes[-1].route.instance
    leader = min(outcomes, key=_rank).evaluation
    to_beat = objective_in_use(instance, leader) if leader else math.inf
    found = best_constant(instance)
    if found is None or to_beat <= found.objective:
        return None
    z = np.append(np.zeros(instance.rows.d), found.b)
    constant = _stand_in(outcomes, z, TIME_LIMIT if settings.expired else CONSTANT, settings.tol)
    return constant if constant.objective < to_beat else None


def _centre_intercept(
    route: Route, evaluation: Evaluation, tol: float
) -> tuple[Evaluation, Interval]:
    """Where a range of intercepts is optimal, take its middle, as LIBSVM does."""
    b = float(evaluation.answer.b)
    if is_pinned(route.instance, evaluation):
        return evaluation, (b, b)
    low, high = optimal_intercepts(route.instance, evaluation.answer, evaluation.margins)
    if evaluation.certificate.holds and 0 < high - low < np.inf:
        middle = replace(evaluation.answer, b=(low + high) / 2, slack=None)
        centred = route.mend_and_evaluate(middle, tol)
        evaluation = centred if centred.certificate.holds else evaluation
    b = float(evaluation.answer.b)
    return evaluation, (min(low, b), max(high, b))
