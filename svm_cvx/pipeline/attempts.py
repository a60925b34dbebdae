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
from svm_cvx.data.threads import one_blas_thread
from svm_cvx.model.answer import Answer
from svm_cvx.pipeline.packaging import make_solution
from svm_cvx.pipeline.routes import Route, route_of
from svm_cvx.pipeline.solution import Attempt, Solution
from svm_cvx.polish.intercept import Interval, is_pinned, optimal_intercepts
from svm_cvx.problems.svc import SVCProblem, instance_of
from svm_cvx.solvers.entry import TIME_LIMIT, NoPointError, Settings
from svm_cvx.solvers.run import Plan

STAND_IN = "stand-in"  # in place of a solver's name, for an answer that no solver gave

_THREADED_ENTRIES = 20_000_000  # from here on, passes over X outweigh the small BLAS calls


@dataclass(frozen=True, kw_only=True)
class _Outcome:
    plan: Plan
    attempt: Attempt
    evaluation: Evaluation | None  # None if no point came back


def try_plans(
    problem: SVCProblem,
    plans: Iterable[Plan],
    settings: Settings,
    *,
    polished: bool,
    began: float,
    stand_in: bool = True,
) -> tuple[Solution | None, list[Attempt]]:
    """Return the best solution, if any, and the record of attempts.

    With `stand_in`, the smoothed start competes with the solvers' answers when time runs out.
    """
    instance = instance_of(problem)
    route = route_of(instance)
    entries = instance.rows.n * instance.features.width(instance.rows)
    outcomes = []
    with nullcontext() if entries > _THREADED_ENTRIES else one_blas_thread():
        require_consistent(instance, settings.deadline)
        for plan in plans:
            outcomes.append(_try(route, plan, settings, polished))
            is_certified = outcomes[-1].attempt.status == "certified"
            if is_certified or settings.expired:
                break

    answered = {outcome.attempt: outcome.evaluation for outcome in outcomes if outcome.evaluation}
    attempts = [outcome.attempt for outcome in outcomes]
    if stand_in and settings.expired and not is_certified:
        estimate = route.evaluate(_stand_in(route), settings.tol)
        if all(estimate.error < evaluation.error for evaluation in answered.values()):
            attempt = _record(outcomes[0].plan, estimate, rows=instance.rows.n, seconds=0.0)
            attempts.append(replace(attempt, solver=STAND_IN))
            answered[attempts[-1]] = estimate
    if not answered:
        return None, attempts

    chosen = min(answered, key=lambda attempt: answered[attempt].error)
    best, b_interval = _centre_intercept(route, answered[chosen], settings.tol)
    solution = make_solution(
        problem,
        best,
        b_interval=b_interval,
        chosen=chosen,
        attempts=attempts,
        seconds=clock.now() - began,
    )
    return solution, attempts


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
    return _Outcome(plan=plan, attempt=attempt, evaluation=evaluation)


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


def _stand_in(route: Route) -> Answer:
    """Return the first estimate, with multipliers of zero."""
    instance = route.instance
    z = route.first_estimate
    answer = Answer(
        w=z[:-1],
        b=z[-1],
        alpha=instance.terms.zeros(),
        multipliers=instance.zero_multipliers(),
        status=TIME_LIMIT,
    )
    return instance.features.own_answer(answer.uncentred(instance.rows.centre))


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
