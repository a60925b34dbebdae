"""Trying plans in turn until a certificate holds, and keeping the record of each."""

from collections.abc import Iterable
from contextlib import nullcontext
from dataclasses import replace
from functools import partial

from svm_cvx.certificate.evaluation import Evaluation, best_of
from svm_cvx.certificate.infeasibility.contradiction import require_consistent
from svm_cvx.certificate.zero import flat_fit, require_nonzero_w
from svm_cvx.data import clock
from svm_cvx.data.threads import one_blas_thread
from svm_cvx.model.answer import Answer
from svm_cvx.model.instance import Instance
from svm_cvx.model.tasks import OneClass
from svm_cvx.pipeline.advice import advice_on
from svm_cvx.pipeline.effort import is_affordable
from svm_cvx.pipeline.history import History
from svm_cvx.pipeline.outcome import Outcome, attempt_of
from svm_cvx.pipeline.packaging import make_solution
from svm_cvx.pipeline.plan import make_plans
from svm_cvx.pipeline.routes import Route, route_of
from svm_cvx.pipeline.solution import Solution
from svm_cvx.pipeline.stand_in import best_outcome, better_constant, better_estimate, flat_outcome
from svm_cvx.polish.boundary import with_boundary_inside
from svm_cvx.polish.centring import centred
from svm_cvx.problems.base import Problem, instance_of
from svm_cvx.solvers.entry import NoPointError, Settings
from svm_cvx.solvers.ledger import Ledger
from svm_cvx.solvers.run import Plan

_THREADED_ENTRIES = 20_000_000  # from here on, passes over X outweigh the small BLAS calls
_TIGHTER = 0.1  # of tol, for a solve of our own, so that its gap hardly counts against an answer
_TIGHTEST = 1e-9  # but no tighter than this unless tol is, since rounding would defeat it
_ROOM_FOR_BOUNDARY = 0.01  # of tol; placing the boundary widens a gap by a few times
_LEAST_SECONDS = 10.0  # for that solve, however short the time limit of the solver is


def try_plans(
    problem: Problem,
    plans: Iterable[Plan],
    settings: Settings,
    *,
    polished: bool,
    began: float,
    stand_in: bool = True,
    automatic: bool = False,
    trace: bool = False,
) -> tuple[Solution | None, list[Outcome]]:
    """Return the best solution, if any, and what came of each attempt.

    With `stand_in`, the smoothed start competes with the solvers' answers when time runs out. If
    the choice of solver is `automatic`, so does the best constant, whenever no answer is certified.
    """
    instance = instance_of(problem)
    history = History(began) if trace else None
    entries = instance.rows.n * instance.features.width(instance.rows)
    with nullcontext() if entries > _THREADED_ENTRIES else one_blas_thread():
        require_consistent(instance, settings.deadline)
        flat = flat_fit(instance) if polished else None
        if flat and automatic:  # which leaves nothing to solve
            outcomes = [flat_outcome(instance, next(iter(plans)), flat, settings.tol)]
        else:
            outcomes = _try_in_turn(instance, plans, settings, polished, history)
        if flat and outcomes[-1].attempt.status != "certified":
            outcomes.append(flat_outcome(instance, outcomes[0].plan, flat, settings.tol))

    is_certified = outcomes[-1].attempt.status == "certified"
    if min(outcome.objective for outcome in outcomes) >= 0 and not is_certified:
        _require_a_model(outcomes)
    if stand_in and settings.expired and not is_certified:
        outcomes += better_estimate(outcomes, settings, automatic)
    candidates = [outcome for outcome in outcomes if outcome.evaluation]
    if automatic and not is_certified and (constant := better_constant(outcomes, settings)):
        outcomes.append(constant)
        candidates = [outcome for outcome in outcomes if outcome.objective <= constant.objective]
    if not candidates:
        return None, outcomes

    chosen = best_outcome(candidates)
    assert chosen.evaluation
    evaluate = partial(chosen.route.mend_and_evaluate, tol=settings.tol)
    best, b_interval = centred(chosen.route.instance, chosen.evaluation, evaluate)
    solution = make_solution(
        problem,
        best,
        b_interval=b_interval,
        chosen=chosen.attempt,
        attempts=[outcome.attempt for outcome in outcomes],
        history=history.table(best.certificate) if history else None,
        seconds=clock.now() - began,
        advice=advice_on(instance, best.certificate, settings, automatic=automatic),
    )
    return solution, outcomes


def _try_in_turn(
    instance: Instance,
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
            routes[plan.monomials] = route_of(instance.on_monomials if plan.monomials else instance)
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


def _require_a_model(outcomes: list[Outcome]) -> None:
    """Raise if an answer, before or after its polish, shows that a nu model's w is about zero."""
    for outcome in outcomes:
        found = outcome.evaluation
        for evaluation in filter(None, (found and found.unpolished, found)):
            instance = outcome.route.instance
            require_nonzero_w(instance, evaluation.answer, evaluation.certificate, tried_all=True)


def _try(route: Route, plan: Plan, settings: Settings, polished: bool) -> Outcome:
    began = clock.now()
    result: Evaluation | NoPointError
    try:
        result = route.solve(plan, settings, polished=polished)
        if isinstance(route.instance.task, OneClass):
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
        inside = route.evaluate(with_boundary_inside(route.instance, evaluation), settings.tol)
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


def _optimal_multipliers(instance: Instance, *, tol: float, seconds: float) -> Answer:
    """Solve the problem ourselves, off the clock, for the alpha that gives the best lower bound."""
    began = clock.now()
    settings = Settings(tol=tighter(tol), deadline=began + max(seconds, _LEAST_SECONDS))
    outcomes = _try_in_turn(instance, make_plans(instance, "auto", "auto", "auto"), settings, True)
    found = [outcome.evaluation for outcome in outcomes if outcome.evaluation]
    alpha = instance.terms.zeros()
    multipliers = instance.zero_multipliers()
    if found:
        best = max(found, key=lambda evaluation: evaluation.certificate.dual_objective)
        alpha = best.answer.alpha
        multipliers = dict(best.answer.multipliers)
    clock.forget_since(began)
    return Answer(w=None, b=0.0, alpha=alpha, multipliers=multipliers, borrowed_alpha=True)
